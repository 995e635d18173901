import math
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from boltsight.threads import at_work, begun, cpu_quota, free_threads, parallel_map, spans, thread_count


def test_items_run_at_once_and_return_in_order(use_threads):
    use_threads(3)
    together = threading.Barrier(3, timeout=30)

    def square(number):
        together.wait()
        return number**2

    assert thread_count() == 3
    assert parallel_map(square, range(9)) == [number**2 for number in range(9)]


def test_a_nested_map_stays_in_its_thread(use_threads):
    use_threads(2)

    def threads_used(_):
        return set(parallel_map(lambda _: threading.get_ident(), range(50))) - {threading.get_ident()}, spans(99, 1)

    assert parallel_map(threads_used, range(4)) == [(set(), [(0, 99)])] * 4


def test_a_busy_pool_does_not_stall_another_caller(use_threads):
    use_threads(2)
    started, release = threading.Barrier(3, timeout=30), threading.Event()
    hog = threading.Thread(target=parallel_map, args=(lambda _: (started.wait(), release.wait(30)), range(2)))
    hog.start()
    started.wait()
    assert parallel_map(lambda _: threading.get_ident(), range(4)) == [threading.get_ident()] * 4
    release.set()
    hog.join()


def test_the_earliest_failure_is_raised(use_threads):
    use_threads(2)
    with pytest.raises(KeyError, match="3"):
        parallel_map(lambda number: {0: 0, 1: 1, 2: 2}[number], range(50))
    assert len(spans(100, 1)) > 1  # the caller is not left marked as inside a map


@pytest.mark.parametrize("count", [0, 1, 19, 20, 1001])
def test_spans_cover_the_range_once(use_threads, count):
    use_threads(4)
    pieces = spans(count, 10)
    assert [i for piece in pieces for i in range(*piece)] == list(range(count))
    assert all(stop - start >= min(10, count) for start, stop in pieces)


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000", "cpu.max": "400000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("3:cpu,cpuacct:/x", {"cpu,cpuacct/cpu.cfs_quota_us": "2000\n", "cpu,cpuacct/cpu.cfs_period_us": "1000"}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1000"}, math.inf),
        ("", {}, math.inf),
    ],
)
def test_the_quota_is_the_tightest_of_the_control_groups(tmp_path, membership, files, quota):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path / "membership", tmp_path) == quota


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs fork and CPU affinity")
def test_a_forked_child_gets_its_own_pool_and_budget():
    script = """
import os, sys, threading
from boltsight.threads import *
def meet():
    barrier = threading.Barrier(2, timeout=30)
    parallel_map(lambda _: barrier.wait(), range(2))
set_thread_count(2)
meet()
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
meet()
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
set_thread_count(None)
print(thread_count())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120) == "1\n"


def test_a_thread_at_work_takes_its_share_of_the_budget_until_it_waits(use_threads):
    def free_elsewhere():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(free_threads).result()

    use_threads(3)
    with at_work():
        assert (free_threads(), free_elsewhere()) == (3, 2)
        with at_work(is_working=False):
            assert free_elsewhere() == 3
        assert free_elsewhere() == 2
    assert free_elsewhere() == 3


def test_the_first_item_is_begun_before_it_is_asked_for_and_fails_in_its_place(use_threads):
    use_threads(2)
    started = threading.Event()

    def failing():
        started.set()
        yield 1 / 0

    items = begun(failing())
    assert started.wait(30)
    with pytest.raises(ZeroDivisionError):
        next(items)
    assert [list(begun(range(count))) for count in (0, 3)] == [[], [0, 1, 2]]
