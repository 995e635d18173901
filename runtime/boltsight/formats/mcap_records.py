"""An MCAP file's records in order, with no chunk unpacked before its size is known to be allowed."""

from collections.abc import Iterator
from typing import Any

from mcap import records
from mcap.stream_reader import StreamReader, breakup_chunk

from boltsight.formats.options import check_unpacked
from boltsight.frame import MAX_POINTS


def mcap_records(file: Any, max_points: int = MAX_POINTS) -> Iterator[records.McapRecord]:
    for record in StreamReader(file, emit_chunks=True, validate_crcs=True).records:
        if not isinstance(record, records.Chunk):
            yield record
            continue
        if record.compression:
            check_unpacked(record.uncompressed_size, None, max_points)
        yield from breakup_chunk(record, validate_crc=True)
