import random
import re

import pytest
from fuzz.targets import TARGETS, feed

WORDS = [b"", b"0", b"-1", b"99999999999999999999", b"1e999", b"nan", b"[]", b"null", b"\xff\xff\xff\x7f", b'"', b"\n"]


def mutate(data, rng):
    """Flip a byte, cut, repeat a stretch, or put an awkward word in the place of one."""
    start, end = sorted(rng.choices(range(len(data) + 1), k=2))
    words = [match.span() for match in re.finditer(rb"[\w.]+", data[:400])] or [(0, 0)]
    first, last = rng.choice(words)
    return rng.choice(
        [
            data[:start] + rng.randbytes(1) + data[start + 1 :],
            data[:start] + data[end:],
            data[:end] + data[start:],
            data[:first] + rng.choice(WORDS) + data[last:],
        ]
    )


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_input_gives_points_or_a_clear_error(name):
    rng, seeds, refused = random.Random(name), TARGETS[name][1], 0
    assert all(feed(name, seed) for seed in seeds)
    for _ in range(300):
        data = rng.choice(seeds)
        for _ in range(rng.randint(1, 3)):
            data = mutate(data, rng)
        refused += not feed(name, data)
    assert refused
