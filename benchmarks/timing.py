"""The stopwatch, and the tables."""

import time
from collections.abc import Callable, Iterable, Sequence

import numpy as np


def race(*calls: Callable[[], object], runs: int = 7) -> list[float]:
    """Each call's median wall time in ms, after one run to warm up. They take turns, so a busy spell hits them all."""
    times = np.empty((runs + 1, len(calls)))
    for row in times:
        for i, call in enumerate(calls):
            if len(calls) > 1:
                time.sleep(0.02)  # OpenMP threads spin for a while after a peer's call
            start = time.perf_counter()
            call()
            row[i] = time.perf_counter() - start
    return (1000 * np.median(times[1:], axis=0)).tolist()


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *([_cell(value) for value in row] for row in rows)]
    return f"### {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: object) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"
    return f"{value:,}" if isinstance(value, int | np.integer) else str(value)
