import base64
import io
import struct
import tracemalloc
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

from boltsight import InputError
from boltsight.reference import storage

LINES, _, PACKED = (Path(__file__).parents[1] / "released/cover.yaml").read_text().partition("measured: |")
BLOB = base64.b64decode(PACKED)


def read(folder, blob):
    (folder / "a.yaml").write_text(f"{LINES}measured: {base64.b64encode(blob).decode()}")
    return storage.read(folder / "a.yaml")[0]


def test_a_changed_byte_in_any_header_is_refused_or_changes_nothing(tmp_path):
    sound = read(tmp_path, BLOB).surface.tiles
    for place in (*range(60), *range(len(BLOB) - 140, len(BLOB))):
        for bits in (0x01, 0x60):
            blob = bytearray(BLOB)
            blob[place] ^= bits
            with suppress(InputError):
                assert read(tmp_path, blob).surface.tiles == sound


@pytest.mark.parametrize("stated", [400 << 20, 2400])
def test_a_small_block_is_never_unpacked_to_a_huge_one(tmp_path, stated):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("facts.json", zipfile.ZipFile(io.BytesIO(BLOB)).read("facts.json"))
        archive.writestr("points", bytes(400 << 20))
    blob = buffer.getvalue().replace(struct.pack("<I", 400 << 20), struct.pack("<I", stated))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="damaged"):
            read(tmp_path, blob)
        assert tracemalloc.get_traced_memory()[1] < 300e6
    finally:
        tracemalloc.stop()
