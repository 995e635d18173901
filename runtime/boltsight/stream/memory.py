"""When the daemon's memory goes back to the system. This tunes glibc, and leaves any other allocator as it is.

glibc would hand back each frame's arrays, to be paged in again for the next; and keep for ever what a burst has left.
"""

import ctypes
import threading
import time

from boltsight.config import MB

# M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX.
_MALLOC_OPTIONS = {-1: 1 << 30, -3: 32 << 20, -8: 1}
# So much stays paged in between trains. It is about what two workers need.
_RESERVE_MB = 96
_TRIM_S = 10.0
# Under this share of a core, the daemon has time to spare.
_IDLE_SHARE = 0.5

_libc = ctypes.CDLL(None)
_is_glibc = hasattr(_libc, "malloc_trim")


def keep_freed_memory() -> None:
    """Call it before a second thread starts. That would get an arena of its own, which heeds none of this."""
    for option, value in _MALLOC_OPTIONS.items() if _is_glibc else ():
        _libc.mallopt(option, value)


def start_trimming() -> None:
    """Now, and from now on whenever there is time to spare."""
    if _is_glibc:
        _trim()
        threading.Thread(target=_trim_while_idle, name="trim", daemon=True).start()


def _trim_while_idle() -> None:
    while True:
        before_s = time.process_time()
        time.sleep(_TRIM_S)
        if time.process_time() - before_s < _IDLE_SHARE * _TRIM_S:
            _trim()


def _trim() -> None:
    """Hand back all that is free, but for the reserve."""
    reserve = [bytearray(MB) for _ in range(_RESERVE_MB)]
    _libc.malloc_trim(0)
    reserve.clear()
