import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from boltsight.station.sequencer import SequencedWork


def chained(count, work):
    chain = []
    for number in range(count):
        chain.append(
            SequencedWork(
                lambda behind, in_order, n=number: work(n, in_order), chain[-1] if chain else None, "given up"
            )
        )
    return chain


@pytest.mark.parametrize("seed", range(5))
def test_sections_are_entered_in_order_whatever_order_the_threads_take_them_in(seed):
    entered = []

    def work(number, in_order):
        with in_order:
            entered.append(number)
        return number

    chain, order = chained(40, work), np.random.default_rng(seed).permutation(40).tolist()
    chain[7].give_up()
    with ThreadPoolExecutor(3) as threads:
        outcomes = list(threads.map(lambda at: chain[at](False), order))
    assert entered == [number for number in range(40) if number != 7]
    assert outcomes == [at if at != 7 else "given up" for at in order]


def test_what_follows_a_section_does_not_hold_up_the_next():
    has_left, second_is_done = threading.Event(), threading.Event()

    def work(number, in_order):
        with in_order:
            pass
        has_left.set()
        return second_is_done.set() if number else second_is_done.wait(20)

    first, second = chained(2, work)
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(first, False)
        has_left.wait(20)
        second(False)
        assert waiting.result()
