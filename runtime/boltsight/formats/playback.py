"""A recording's messages, decoded as the run that made it decoded them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from boltsight.errors import InputError
from boltsight.formats.options import ReadOptions
from boltsight.formats.recording import next_file, read_messages, recording_settings
from boltsight.formats.wire.decoder import Decoder, recorded_decoder
from boltsight.frame import Frame

_SAMPLED_MESSAGES = 3


def read_recording(path: Path, options: ReadOptions) -> Iterator[Frame | InputError]:
    """Each frame has its topic in its header. A message that cannot be decoded gives an error in its place."""
    decoder, topic = _decoder(path, options), (options.topic or "").encode()
    try:
        for file in (path, *continuations(path, options)):
            for message in read_messages(file):
                try:
                    if not topic or (message.parts and message.parts[0].startswith(topic)):
                        yield from map(_with_topic, decoder.decode(message.parts, message.received_ns))
                except InputError as error:
                    yield error
    except InputError as damage:
        yield damage
    yield from map(_with_topic, decoder.flush())


def continuations(path: Path, options: ReadOptions) -> list[Path]:
    """The later files that are read as part of this one: those of a run of profiles, whose frames span its files."""
    later = []
    if (following := next_file(path)) and _holds_profiles(path, options):
        while following:
            later.append(following)
            following = next_file(following)
    return later


def _holds_profiles(path: Path, options: ReadOptions) -> bool:
    decoder = _decoder(path, options)
    for message in islice(read_messages(path), _SAMPLED_MESSAGES):
        with suppress(InputError):
            if (frame := decoder.read(message.parts)) and frame.points.shape[1] == 2:
                return True
    return False


def _decoder(path: Path, options: ReadOptions) -> Decoder:
    settings = recording_settings(path)
    return recorded_decoder(settings, options.wire, options.units, options.viewpoint, options.max_points)


def _with_topic(frame: Frame) -> Frame:
    return replace(frame, header={"topic": frame.source, **frame.header}) if frame.source else frame
