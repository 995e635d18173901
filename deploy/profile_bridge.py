"""From a scanner SDK's profile callback to boltsight. It needs only NumPy and pyzmq, and knows nothing of trains.

    bridge = Bridge("tcp://127.0.0.1:5555", scale=(0.4, 0.5, 0.01), offset=(-320, 0, 0))
    sdk.on_profiles(lambda block: bridge.send(block.heights, block.stamps_ns[0]))

The second line is the one to adapt: each SDK has its own names for these.
"""

import json
import threading
from collections.abc import Sequence

import numpy as np
import zmq


class Bridge:
    def __init__(self, endpoint: str, scale: Sequence[float], offset: Sequence[float], **more: object) -> None:
        """`scale` and `offset` are x, y, z in mm. The y of `scale` is the travel between profiles at the usual speed.

        `more` goes into each header: `sensor`, `invalid`, `encoder_mm`, or `channels` for (x, z) pairs in one array.
        """
        self.socket = zmq.Context.instance().socket(zmq.PUB)
        # The mark counts blocks. Past it a PUB drops, and boltsight reports the gap in `seq`.
        self.socket.sndhwm, self.socket.linger = 250, 5000
        self.socket.bind(endpoint)
        self._header = {"content": "profiles", "units": "mm", "scale": scale, "offset": offset, **more}
        self._seq = 0
        # An SDK may call from several threads, and a socket must not be used by two at once.
        self._lock = threading.Lock()

    def send(
        self, profiles: np.ndarray, stamp_ns: int, xs: np.ndarray | None = None, **for_each_row: Sequence[int]
    ) -> None:
        """`profiles` has a raw row for each, and `stamp_ns` is the time of the first. It never blocks.

        Add `xs` where the SDK gives each point's x in an array of its own, and `encoder_counts` or `stamps_ns` where it
        has them. Blocks of about 200 profiles are best.
        """
        block = np.atleast_2d(profiles if xs is None else np.rec.fromarrays([xs, profiles], names="x,z"))
        data = block.tobytes()  # a copy, since an SDK reuses its buffer once the callback returns
        dtype = block.dtype.descr if block.dtype.names else block.dtype.str
        header = self._header | {"dtype": dtype, "shape": block.shape, "stamp_ns": stamp_ns}
        with self._lock:
            text = json.dumps(header | for_each_row | {"seq": self._seq}, default=lambda values: values.tolist())
            self.socket.send_multipart([b"scan", text.encode(), data], copy=False)
            self._seq += 1

    def send_tag(self, vehicle: str, stamp_ns: int) -> None:
        """From a tag reader, if there is one. `stamp_ns` is when it read the tag, on the scanner's clock."""
        with self._lock:
            self.socket.send_multipart([b"tag", json.dumps({"vehicle": vehicle, "stamp_ns": int(stamp_ns)}).encode()])
