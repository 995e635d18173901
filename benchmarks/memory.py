"""Whether a process's resident memory stays flat over a long run."""

import statistics

import psutil

_MOST_GROWTH = 0.05


class Memory:
    """The first quarter of a run fills the caches, so the last quarter is held against the second."""

    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)
        self._samples = list[tuple[float, int]]()

    def sample(self, share_of_run: float) -> None:
        self._samples.append((share_of_run, self._process.memory_info().rss))

    @property
    def is_flat(self) -> bool:
        return self._megabytes(3) <= (1 + _MOST_GROWTH) * self._megabytes(1)

    @property
    def rows(self) -> dict[str, str]:
        early, late = self._megabytes(1), self._megabytes(3)
        return {
            "Memory, second and last quarter": f"{early:,.0f} MB, {late:,.0f} MB ({late / early - 1:+.1%})",
            "Peak memory": f"{max(size for _, size in self._samples) / 1e6:,.0f} MB",
        }

    def _megabytes(self, quarter: int) -> float:
        return statistics.median(size for share, size in self._samples if int(4 * share) == quarter) / 1e6
