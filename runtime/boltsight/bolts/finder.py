"""The two networks that find fasteners, as a model file carries them."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from boltsight.bolts.classify.identify import Identifier, IdentifySettings, Identity
from boltsight.bolts.propose.proposals import Proposals, covered, first_in_each_place
from boltsight.bolts.propose.search import Search, SearchSettings
from boltsight.errors import InputError
from boltsight.geometry.poses import Pose
from boltsight.geometry.survey import Survey
from boltsight.inference import Model

Settings = TypeVar("Settings")

# Neighbouring sizes differ by more than this share.
_SAME_WIDTH = 0.06
_SURE_LOGIT = 1.0
# Over this logit, a second proposal for a fastener has nothing to add.
_SETTLED_LOGIT = 3.0
# A proposal whose logit is within this of the least is mostly clutter. It gets a look only where the frame may have a
# fastener of about its width: within this logarithmic ratio, as the search is rough.
_WEAK, _PROPOSED_WIDTH = 1.0, 0.4


class Finder:
    def __init__(self, model: Model) -> None:
        entries, classes = model.metadata.preprocessing, model.metadata.classes
        if set(model.parts) != {"search", "identify"} or classes[0] != "none":
            raise InputError(f"{model.path}: lacks the search that a bolt model has from format 2 on")
        searching = settings_from(SearchSettings, entries.get("search", {}), model)
        self.search, self._weak_logit = Search(model.parts["search"], searching), searching.least_logit + _WEAK
        settings = settings_from(IdentifySettings, entries.get("identify", {}), model)
        self.identifier, self._kin = Identifier(model.parts["identify"], classes, settings), settings.kin

    def find(self, survey: Survey, viewpoint: np.ndarray | None, *, may_reject: bool = True) -> list[Identity]:
        """One for each place. Unless `may_reject`, also those that the identifying network turns down."""
        proposals = self.search.propose(survey, viewpoint)
        found = (
            self._sift(survey, proposals)
            if may_reject
            else self.identifier.identify(survey, proposals.poses, may_reject=False)
        )
        found = _one_for_each_place([each for each in found if _faces(each.pose, viewpoint)])
        return [each for each in with_same_size_prior(found, self._kin) if each.logit > 0 or not may_reject]

    def _sift(self, survey: Survey, proposals: Proposals) -> list[Identity]:
        """A look costs far more than a proposal. So the best of each place go first, and settle what they can."""
        is_strong = proposals.logits > self._weak_logit
        is_first = is_strong & first_in_each_place(proposals)
        found = self.identifier.identify(survey, proposals.only(is_first).poses)
        settled = _table([each for each in found if each.logit > _SETTLED_LOGIT])
        radii = np.array([each.pose.radius for each in found if each.logit + self._kin > 0])
        has_kin = (abs(np.log(proposals.radii[:, None] / radii)) < _PROPOSED_WIDTH).any(axis=1)
        left = proposals.only(~is_first & (is_strong | has_kin) & ~covered(settled, proposals))
        return found + self.identifier.identify(survey, left.poses)


def with_same_size_prior(found: Sequence[Identity], gain: float) -> list[Identity]:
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


def _table(identities: Sequence[Identity]) -> Proposals:
    return Proposals.of([each.pose for each in identities])


def _one_for_each_place(identities: Sequence[Identity]) -> list[Identity]:
    """The surest of each."""
    surest_first = sorted(identities, key=lambda each: -each.logit)
    return list(compress(surest_first, first_in_each_place(_table(surest_first))))


def _faces(pose: Pose, viewpoint: np.ndarray | None) -> bool:
    return viewpoint is None or bool((viewpoint - pose.center) @ pose.axis > 0)
