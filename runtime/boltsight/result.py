"""What is said about a frame. Lengths are in the input's units, but for names that end in `_mm`.

Detections are in the input's frame, unless their result has a `pose`.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cache
from typing import Any, Literal

import numpy as np

Vector = tuple[float, float, float]
Verdict = Literal["ok", "loose", "missing", "unseen", "unexpected", "unlocked"]
#: Why a bolt is `unseen`.
Cause = Literal["outside", "hidden", "imprecise", "unaligned", "doubted", "no_baseline", "conflict"]
#: What can be wrong with a whole pass.
DiagnosisCause = Literal[
    "upside_down", "wrong_type", "other_specimen", "frozen", "dirty_window", "height_scale", "identity"
]
#: `faults`: an alarming verdict or a change. `incomplete`: neither, but not all was seen.
Outcome = Literal["sound", "faults", "incomplete"]

SCHEMA = 1
#: The verdicts which say that something has changed.
ALARMS: Sequence[Verdict] = ("missing", "loose", "unlocked", "unexpected")

_NOT_PUBLISHED = {"publish": "never"}
_ONLY_WHEN_SET = {"publish": "when set"}


@dataclass(frozen=True)
class Uncertainty:
    """One standard deviation of a bolt's measurements."""

    center_mm: float | None = None
    height_mm: float | None = None
    angle_deg: float | None = None


@dataclass(frozen=True)
class Bolt:
    """A fastener of any kind. A measurement is None where the scan does not support it."""

    center: Vector
    score: float
    points: int
    axis: Vector | None = None
    #: One of `fasteners.KINDS`, or a kind that the model was taught.
    kind: str | None = None
    size: str | None = None
    width_mm: float | None = None
    height_mm: float | None = None
    angle_deg: float | None = None
    #: For a nut: from its top face to the tip of its stud.
    stud_mm: float | None = None
    sigma: Uncertainty = Uncertainty()
    #: The input rows that belong to it.
    rows: np.ndarray = field(
        default_factory=lambda: np.empty(0, np.int64), repr=False, compare=False, metadata=_NOT_PUBLISHED
    )


@dataclass(frozen=True)
class DetectedObject:
    """A thing that stands on a surface, with its box: `extent` runs along the three unit vectors of `axes`."""

    label: str
    score: float
    center: Vector
    extent: Vector
    axes: tuple[Vector, Vector, Vector]
    points: int
    #: The input rows that belong to it.
    rows: np.ndarray = field(
        default_factory=lambda: np.empty(0, np.int64), repr=False, compare=False, metadata=_NOT_PUBLISHED
    )


@dataclass(frozen=True)
class FindingSigma:
    """One standard deviation of a finding's measurements."""

    turn_deg: float | None = None
    lift_mm: float | None = None


@dataclass(frozen=True)
class Finding:
    """The verdict on one expected or unexpected bolt. `center` is in the reference's frame."""

    id: str
    center: Vector
    verdict: Verdict
    lift_mm: float | None = None
    turn_deg: float | None = None
    reason: str = ""
    cause: Cause | None = None
    sigma: FindingSigma = FindingSigma()
    #: In a summary that went through a history: the turn since the baseline, followed past the head's symmetry.
    total_turn_deg: float | None = None
    #: The names of the reference's stretches that it lies in.
    stretch: str | None = field(default=None, metadata=_ONLY_WHEN_SET)


@dataclass(frozen=True)
class Change:
    """A thing that has come or gone, and its box along the reference's axes."""

    change: Literal["added", "removed"]
    center: Vector
    extent: Vector
    label: str = "unknown"
    stretch: str | None = field(default=None, metadata=_ONLY_WHEN_SET)
    #: For the one box about all those that were too many to list: how many they are.
    count: int | None = field(default=None, metadata=_ONLY_WHEN_SET)
    #: Its surface, packed, by which a later pass knows it again.
    cells: str = field(default="", repr=False, compare=False, metadata=_NOT_PUBLISHED)


@dataclass(frozen=True)
class Coverage:
    """The shares of the fasteners that got a verdict other than `unseen`, and of the surface that was compared."""

    fasteners: float = 0.0
    surface: float = 0.0


@dataclass(frozen=True)
class Diagnosis:
    """What is wrong with a whole pass."""

    cause: DiagnosisCause
    reason: str
    #: How many alarming verdicts and changes it is told in place of.
    withheld: int = 0


@dataclass(frozen=True)
class Result:
    """One frame's outcome. A task's list is None where it did not run, and `skipped` says why."""

    source: str | None = None
    seq: int | None = None
    stamp_ns: int | None = None
    status: Literal["ok", "error", "dropped"] = "ok"
    error: str | None = field(default=None, metadata=_ONLY_WHEN_SET)
    #: For `dropped`: how many frames from `seq` on, and why.
    frames: int | None = field(default=None, metadata=_ONLY_WHEN_SET)
    reason: str | None = field(default=None, metadata=_ONLY_WHEN_SET)
    units: str | None = None
    #: The 4 x 4 pose that has been applied to `bolts` and `objects`.
    pose: Sequence[Sequence[float]] | None = field(default=None, metadata=_ONLY_WHEN_SET)
    #: The frame's usable points, and the rows that were left out as invalid.
    points: int | None = None
    invalid: int | None = None
    bolts: Sequence[Bolt] | None = None
    #: With `bolts`: the usual distance between points, and the smallest size that it shows. Smaller bolts were not
    #: searched. None where only parts of the frame were fine enough for any size.
    pitch_mm: float | None = None
    smallest_bolt: str | None = None
    objects: Sequence[DetectedObject] | None = None
    inspection: Sequence[Finding] | None = field(default=None, metadata=_ONLY_WHEN_SET)
    changes: Sequence[Change] | None = field(default=None, metadata=_ONLY_WHEN_SET)
    #: With `inspection`: what is wrong with all of it, and the reason of that.
    diagnosis: Diagnosis | None = field(default=None, metadata=_ONLY_WHEN_SET)
    warning: str | None = field(default=None, metadata=_ONLY_WHEN_SET)
    #: As in a summary, for a lone scan whose result stands for one.
    outcome: Outcome | None = field(default=None, metadata=_ONLY_WHEN_SET)
    coverage: Coverage | None = field(default=None, metadata=_ONLY_WHEN_SET)
    uncompared: Sequence[tuple[float, float]] | None = field(default=None, metadata=_ONLY_WHEN_SET)
    skipped: Mapping[str, str] = field(default_factory=dict)
    header: Mapping[str, Any] | None = field(default=None, metadata=_ONLY_WHEN_SET)
    timings_ms: Mapping[str, float] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """The published form, in plain types."""
        return {"schema": SCHEMA, **published(self)}

    @property
    def without_rows(self) -> "Result":
        """All that is published. Which rows belong to a detection takes far more memory than that."""
        none = np.empty(0, np.int64)
        bolts = self.bolts and [replace(bolt, rows=none) for bolt in self.bolts]
        return replace(self, bolts=bolts, objects=self.objects and [replace(o, rows=none) for o in self.objects])

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), allow_nan=False)

    def labels(self) -> dict[str, np.ndarray]:
        """`bolt` and `object`, one entry an input row: 0, or the 1-based place in this result's list."""
        lists: dict[str, Sequence[Bolt | DetectedObject] | None] = {"bolt": self.bolts, "object": self.objects}
        labels = {}
        for name, detections in lists.items():
            labels[name] = np.zeros((self.points or 0) + (self.invalid or 0), np.int32)
            for place, detection in enumerate(detections or (), 1):
                labels[name][detection.rows] = place
        return labels


def published(value: Any) -> Any:
    """A record, or any nest of them, in JSON's types."""
    kind: Any = type(value)
    if kind in (float, str, int, bool) or value is None:
        return value
    if isinstance(value, list | tuple):
        return [published(item) for item in value]
    if is_dataclass(value):
        entries = ((name, getattr(value, name), is_always) for name, is_always in _published_fields(kind))
        return {name: published(item) for name, item, is_always in entries if is_always or item is not None}
    if isinstance(value, Mapping):
        return {key: published(item) for key, item in value.items()}
    return value


@cache
def _published_fields(record: Any) -> list[tuple[str, bool]]:
    """Each one's name, and whether it is published even when it is not set."""
    return [(each.name, each.metadata != _ONLY_WHEN_SET) for each in fields(record) if each.metadata != _NOT_PUBLISHED]
