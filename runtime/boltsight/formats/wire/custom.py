"""A user's own decoder: one function, from a message's parts to points, or to points and a header."""

import pkgutil
import runpy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.wire.arrays import Packet
from boltsight.formats.wire.header import Part

UserDecoder = Callable[[list[bytes]], Any]


def load_decoder(name: str) -> UserDecoder:
    """`name` is `module:function` or `file.py:function`."""
    home, _, attribute = name.rpartition(":")
    try:
        function = runpy.run_path(home)[attribute] if home.endswith(".py") else pkgutil.resolve_name(name)
    except Exception as error:
        raise InputError(f"the decoder {name} cannot be loaded: {type(error).__name__}: {error}") from None
    if not callable(function):
        raise InputError(f"the decoder {name} is not a function")
    return function


def unpack_custom(parts: Sequence[Part], function: UserDecoder) -> Packet | None:
    """None where the function returns None, for a message that is not a frame."""
    try:
        if (decoded := function([bytes(part) for part in parts])) is None:
            return None
        points, header = decoded if isinstance(decoded, tuple) else (decoded, {})
        # A copy, since the frame waits in a queue while the function may fill the same buffer again.
        array = np.array(points)
    except Exception as error:
        raise InputError(f"the decoder failed: {type(error).__name__}: {error}") from None
    if not isinstance(header, Mapping):
        raise InputError("the decoder must return points, or (points, header) with the header a dict")
    return Packet(None, dict(header), lambda: array)
