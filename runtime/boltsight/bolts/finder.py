"""The two networks that find fasteners, as a model file carries them."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, TypeVar

import numpy as np

from boltsight.bolts.identify import Identifier, IdentifySettings, Identity
from boltsight.bolts.pose import Pose
from boltsight.bolts.search import Search, SearchSettings
from boltsight.bolts.survey import Survey
from boltsight.errors import InputError
from boltsight.inference import Model

Settings = TypeVar("Settings")

# In radii: how far beside and along its axis a fastener's flats, stud and recess reach.
_BESIDE, _ALONG = 1.25, 4.0
# Neighbouring sizes differ by more than this share.
_SAME_WIDTH = 0.06
_SURE_LOGIT = 1.0


class Finder:
    def __init__(self, model: Model) -> None:
        entries, classes = model.metadata.preprocessing, model.metadata.classes
        if set(model.parts) != {"search", "identify"} or classes[0] != "none":
            raise InputError(f"{model.path}: lacks the search of a bolt model of format 2")
        self.search = Search(model.parts["search"], settings_from(SearchSettings, entries.get("search", {}), model))
        settings = settings_from(IdentifySettings, entries.get("identify", {}), model)
        self.identifier, self._kin = Identifier(model.parts["identify"], classes, settings), settings.kin

    def find(self, survey: Survey, viewpoint: np.ndarray | None, *, doubting: bool = True) -> list[Identity]:
        """One for each place. Unless `doubting`, also those that the identifying network turns down."""
        proposals = self.search.propose(survey, viewpoint)
        found = self.identifier.identify(survey, [each.pose for each in proposals], doubting=doubting)
        found = _one_for_each_place([each for each in found if _faces(each.pose, viewpoint)])
        return [each for each in with_kin(found, self._kin) if each.logit > 0 or not doubting]


def with_kin(found: Sequence[Identity], gain: float) -> list[Identity]:
    """Fasteners come in sets, so one that is like a sure one in kind and width is likelier by `gain`."""
    sure = [each for each in found if each.logit > _SURE_LOGIT]

    def has_kin(one: Identity) -> bool:
        widths = (each.pose.radius / one.pose.radius for each in sure if each.kind == one.kind and each is not one)
        return any(abs(ratio - 1) < _SAME_WIDTH for ratio in widths)

    return [replace(each, logit=each.logit + gain * has_kin(each)) for each in found]


def settings_from(record: type[Settings], entries: Mapping[str, Any], model: Model) -> Settings:
    """One of the records that a model's metadata holds."""
    if set(entries) != {entry.name for entry in fields(record)}:  # type: ignore[arg-type]
        raise InputError(f"{model.path}: its preprocessing ({', '.join(entries)}) is not that of a bolt model")
    return record(**entries)


def covers(fasteners: Sequence[Pose], pose: Pose) -> bool:
    """Whether a pose is on one of these fasteners. The far end of a bolt through a thin plate is not."""
    if not fasteners:
        return False
    axes, radii = np.array([each.axis for each in fasteners]), np.array([each.radius for each in fasteners])
    offsets = (pose.center - [each.center for each in fasteners]) / radii[:, None]
    along = (offsets * axes).sum(axis=1)
    on_it = ((offsets**2).sum(axis=1) - along**2 < _BESIDE**2) & (abs(along) < _ALONG)
    return bool(np.any(on_it & ((axes @ pose.axis > -0.5) | (along > -1))))


def _one_for_each_place(identities: Sequence[Identity]) -> list[Identity]:
    """The surest of each."""
    kept = list[Identity]()
    for identity in sorted(identities, key=lambda each: -each.logit):
        if not covers([each.pose for each in kept], identity.pose):
            kept.append(identity)
    return kept


def _faces(pose: Pose, viewpoint: np.ndarray | None) -> bool:
    return viewpoint is None or bool((viewpoint - pose.center) @ pose.axis > 0)
