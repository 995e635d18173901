"""From a scanner SDK's height-map callback to boltsight. It needs only NumPy and pyzmq.

    bridge = Bridge("tcp://127.0.0.1:5555", sensor="left")
    sdk.on_surface(lambda s: bridge.send(s.heights, (s.x_step, s.y_step, s.z_step), (s.x0, s.y0, s.z0)))

The second line is the one to adapt: each SDK has its own names for these.
"""

import json
import threading
import time
from collections.abc import Sequence

import numpy as np
import zmq


class Bridge:
    def __init__(self, endpoint: str, sensor: str) -> None:
        self.socket = zmq.Context.instance().socket(zmq.PUB)
        # The mark counts frames. Past it a PUB drops, and boltsight reports the gap in `seq`.
        self.socket.sndhwm, self.socket.linger = 16, 5000
        self.socket.bind(endpoint)
        self._sensor, self._seq = sensor, 0
        # An SDK may call from several threads, and a socket must not be used by two at once.
        self._lock = threading.Lock()

    def send(self, heights: np.ndarray, scale: Sequence[float], offset: Sequence[float], **more: object) -> None:
        """`heights` is the raw (rows, columns) grid; `scale` and `offset` are x, y, z in mm. Never blocks.

        `more` goes into the header: `part`, `pass`, `pass_end`, `invalid`, or keys of your own.
        """
        data = heights.tobytes()  # a copy, since an SDK reuses its buffer once the callback returns
        header = {
            "content": "height_map",
            "dtype": heights.dtype.str,
            "shape": heights.shape,
            "scale": [float(step) for step in scale],
            "offset": [float(start) for start in offset],
            "units": "mm",
            "sensor": self._sensor,
            "stamp_ns": time.time_ns(),
            **more,
        }
        with self._lock:
            self.socket.send_multipart([b"scan", json.dumps(header | {"seq": self._seq}).encode(), data], copy=False)
            self._seq += 1
