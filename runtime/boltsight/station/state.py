"""What a station knows of its passes and senders, in plain records that outlive the process."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Literal

from boltsight.frame import Units
from boltsight.inspection.fusion import Symptom
from boltsight.inspection.recognition.recognise import Recognition
from boltsight.result import Change
from boltsight.tags import Label

#: A topic and a sensor. Either is None where it does not tell senders apart.
SenderKey = tuple[str | None, str | None]
Ended = Literal["flag", "passed", "timeout", "shutdown", "restart", "too many open passes", "end of input"]


@dataclass
class PartState:
    """Its fields' names are the keys under which the history stores it."""

    label: Label | None
    name: str | None
    reference_name: str
    reference_sha256: str | None
    units: Units
    frames: int = 0
    #: Frames that named this part and were not inspected, and whether any of them did not align.
    lost: int = 0
    misfit: bool = False
    #: Frames that were not all on the reference. They are lost, unless the others have gone over the `whole` of it.
    adrift: int = 0
    whole: bool = False
    #: The senders whose frames still fit in several places.
    undecided: list[SenderKey] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    vehicle: str | None = None
    #: Whether its frames named no vehicle, and later ones did. It then gets no summary.
    superseded: bool = False
    #: The surface that was compared, packed.
    covered: str = ""
    #: What its frames have shown to be wrong with the whole pass.
    symptoms: list[Symptom] = field(default_factory=list)

    @property
    def frames_lost(self) -> int:
        return self.lost + self.adrift * (not self.whole)


@dataclass
class PassageState:
    """Of one vehicle in a train."""

    #: From 1, in the order of passing.
    position: int
    #: None until one of its frames has a result.
    recognition: Recognition | None = None
    tags: list[str] = field(default_factory=list)


@dataclass
class TrainState:
    """Of a pass whose profiles are cut into vehicles. Those have passes of their own."""

    vehicles: int = 0
    #: How many of its lost frames count against those.
    lost_in_vehicles: int = 0
    #: Whether some of its profiles wait to be cut. They do not outlive the process.
    is_held: bool = True


@dataclass
class PassState:
    key: str
    #: None for the pass that frames without an id make up.
    label: Label | None
    pass_id: str | None
    start_ns: int
    end_ns: int
    models: dict[str, str]
    header: dict[str, Any] = field(default_factory=dict)
    parts: list[PartState] = field(default_factory=list)
    #: Frames that could have been of any of its parts; and single profiles whose loss hid nothing.
    lost: int = 0
    profiles_lost: int = 0
    #: The part that its frames named, where none led to a reference.
    unknown_part: Label | None = None
    #: The senders that have flagged its end.
    finished: list[SenderKey] = field(default_factory=list)
    #: Senders that were not listened to for a while, and whose numbers may yet show that nothing was lost.
    unconfirmed: list[SenderKey] = field(default_factory=list)
    #: Whether it is certain that nothing will show that.
    broken: bool = False
    revision: int = 0
    #: Both are None while it is open.
    ended: Ended | None = None
    carried_on_until_ns: int | None = None
    #: Whether it has ended, but its summaries never reached the history.
    unstored: bool = False
    #: Whether its frames named no pass, and the station gave them this one.
    is_made_up: bool = False
    train: TrainState | None = None
    passage: PassageState | None = None

    def copy(self) -> "PassState":
        """Its changes are frozen, and may be hundreds, so those are shared."""
        return deepcopy(self, {id(change): change for part in self.parts for change in part.changes})


@dataclass(frozen=True)
class SenderState:
    key: SenderKey
    #: The highest number up to which all its frames are accounted for.
    seq: int | None
    #: The keys of the passes that it is in, and of those that its companions have had without it.
    passes: tuple[str, ...]
    bypassed: tuple[str, ...]
    companions: tuple[SenderKey, ...]
