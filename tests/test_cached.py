import threading
from concurrent.futures import ThreadPoolExecutor

from boltsight.cached import cached


def test_threads_that_work_it_out_at_once_all_get_the_same_object():
    both_have_begun = threading.Barrier(2, timeout=30)

    class Scan:
        @cached
        def moves(self):
            both_have_begun.wait()
            return {}

    scan = Scan()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: scan.moves, range(2))
    assert first is second is scan.moves
