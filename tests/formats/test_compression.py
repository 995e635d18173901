import msgpack
import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from boltsight import InputError
from boltsight.formats.compression import Packer, unpack


def heights(dtype):
    return (3000 + np.cumsum(np.random.default_rng(0).normal(0, 3, 50_000))).astype(dtype).tobytes()


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.sampled_from(["<u2", "<f4", ">i4", "<f8"]), st.lists(st.integers(0, 20_000), max_size=3))
def test_parts_of_any_length_come_back_unchanged(dtype, lengths):
    parts = [heights(dtype)[:length] for length in lengths]
    assert unpack(Packer().pack(list(map(memoryview, parts)))) == parts


def test_heights_shrink_more_than_by_zstd_alone():
    assert len(Packer().pack([heights("<u2")])) < 0.6 * len(zstandard.compress(heights("<u2"), 1))


def test_a_message_that_would_unpack_to_too_much_is_refused():
    stream = zstandard.ZstdCompressor(1).compressobj(size=2 * 10**9)
    claim = stream.compress(bytes(1 << 20)) + stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    with pytest.raises(InputError, match="would unpack to 2,000,000,000 bytes"):
        unpack(msgpack.packb([msgpack.ExtType(1, b"\0" + claim)]))
