"""What the commands say on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from boltsight.errors import printable

_QUIET_S = 5.0


def complain(text: str) -> None:
    """One line, whatever a file's name or contents have put into the text."""
    print("boltsight:", printable(text), file=sys.stderr, flush=True)


def describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


@contextmanager
def showing_compiles(*, inspecting: bool = False) -> Iterator[None]:
    """Account for the wait while kernels are compiled: a line at the first, and then one every few seconds."""
    from boltsight.cli.ahead import helped_compiles

    names, say = list[str](), _now_and_then(at_first=True)

    def show(name: str) -> None:
        names.append(name)
        say(f"compiling kernel {len(names)} ({name.removeprefix('boltsight.')}); only the first run waits for this")

    with helped_compiles(show, inspecting=inspecting):
        yield


@contextmanager
def progress(total: int) -> Iterator[Callable[[], None]]:
    """Yields what to call after each scan. A terminal gets a bar, and a log a line every few seconds."""
    if total > 1 and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        # Results pass above the bar only where they share its terminal; otherwise they are not touched.
        console = Console(stderr=True, soft_wrap=True)
        with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
            task = bar.add_task("scans", total=total)
            yield lambda: bar.advance(task)
    else:
        done, say = iter(range(1, total + 1)), _now_and_then(at_first=False)
        yield lambda: say(f"{next(done):,} of {total:,} scans done") if total > 1 else None


def _now_and_then(at_first: bool) -> Callable[[str], None]:
    due = time.monotonic() + (0 if at_first else _QUIET_S)

    def say(text: str) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _QUIET_S
            complain(text)

    return say
