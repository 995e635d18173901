"""The second process that shortens a command's first run."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress


@contextmanager
def helped_compiles(listener: Callable[[str], object], *, inspecting: bool) -> Iterator[None]:
    """`watch_compiles`. At the first, another process starts on the kernels that a run needs last.

    Numba compiles in one thread only. What the other process has finished in time is found in the cache.
    """
    from boltsight.jit import watch_compiles
    from boltsight.threads import thread_count

    def heard(name: str) -> None:
        listener(name)
        if wanted and wanted.pop():
            code = f"from {__name__} import warm_up_ahead; warm_up_ahead(inspecting={inspecting})"
            with suppress(OSError):
                helper = subprocess.Popen([sys.executable, "-Pc", code], stdin=silent, stdout=silent, stderr=silent)
                helpers.callback(helper.wait)
                helpers.callback(helper.kill)

    wanted, silent = [thread_count() > 1], subprocess.DEVNULL
    with ExitStack() as helpers, watch_compiles(heard):
        yield


def warm_up_ahead(*, inspecting: bool) -> None:
    from boltsight.inspection.warm_up import warm_up_inspection
    from boltsight.pipeline import Pipeline

    if inspecting:
        warm_up_inspection(Pipeline("inspect", device="cpu"), [], {})
    else:
        Pipeline("objects", device="cpu").warm_up()
