"""What a station is fed, from a socket or from files alike."""

from dataclasses import dataclass

from boltsight.copyable import Copyable
from boltsight.formats.wire_options import ProfileOptions
from boltsight.frame import Frame


@dataclass(frozen=True, eq=False)
class Arrival(Copyable):
    """A frame or a single profile. With a `refusal`, it has only as much of its header as could be read."""

    message: Frame
    received_ns: int
    refusal: str | None = None
    #: How to stack it, if it is a profile.
    stacking: ProfileOptions = ProfileOptions()  # noqa: RUF009
    #: The file that it was read from.
    file: str | None = None
    #: Whether it showed only its scanner's background when it was recorded. Others like it may be left out before it.
    was_idle: bool = False
    #: Whether other passes of its recording were passed over before it, so that no sender's numbers go on.
    follows_skip: bool = False


@dataclass(frozen=True)
class Cut:
    """Messages are missing here, or may be."""

    reason: str


@dataclass(frozen=True)
class Stop:
    """The run that was recorded stopped listening."""

    time_ns: int


@dataclass(frozen=True, eq=False)
class TagMessage(Frame):
    """A tag reader's. It has no points."""


def is_tag(message: Frame) -> bool:
    return isinstance(message, TagMessage)


def in_file(frame: Frame, file: str) -> Frame:
    """With the file as its source. A topic goes into the header."""
    topic = {} if frame.source in (None, file) else {"topic": frame.source}
    return frame.but(source=file, header={**topic, **frame.header})
