"""Propose, and then classify: the two networks that find fasteners, as a model file carries them."""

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

#: The lowest and the highest y, where a whole frame is searched.
ALL_YS = -np.inf, np.inf

# In radii: no proposal that leads to a fastener lies farther from its centre.
_PROPOSAL_REACH = 2.0
# Widths that differ by less than this share are of one size. Neighbouring sizes differ by more.
_SAME_WIDTH_SHARE = 0.06
# Over this logit, a fastener is sure enough to make others of its kind and size likelier.
_SURE_LOGIT = 1.0
# Over this logit, a second proposal for the same fastener has nothing to add.
_SETTLED_LOGIT = 3.0
# Further looks seldom change a logit by more than this. So only one that is nearer to 0 gets them.
_DOUBTFUL_LOGIT = 2.0
# A proposal is weak if its logit is within this of the least that is proposed. Most weak ones are clutter.
_WEAK_LOGIT_RANGE = 1.0
# A weak proposal is classified only beside a fastener of about its width. This is the logarithm of the largest ratio
# of the two widths. It is large, because the search's widths are rough.
_SIMILAR_WIDTH_LOG_RATIO = 0.4


class Finder:
    def __init__(self, model: Model) -> None:
        entries = model.metadata.preprocessing
        classes = model.metadata.classes
        if set(model.parts) != {"search", "identify"} or classes[0] != "none":
            raise InputError(f"{model.path}: lacks the search that a bolt model has from format 2 on")
        search_settings = settings_from(SearchSettings, entries.get("search", {}), model)
        self.search = Search(model.parts["search"], search_settings)
        self._weak_logit = search_settings.least_logit + _WEAK_LOGIT_RANGE
        identify_settings = settings_from(IdentifySettings, entries.get("identify", {}), model)
        self.identifier = Identifier(model.parts["identify"], classes, identify_settings)
        self._same_size_prior = identify_settings.kin

    def find(
        self, survey: Survey, viewpoint: np.ndarray | None, ys: tuple[float, float] = ALL_YS, *, may_reject: bool = True
    ) -> list[Identity]:
        """One for each place that reaches into `ys`.

        Without `may_reject`, also those that the identifying network takes for no fastener.
        """
        proposals = self.search.propose(survey, viewpoint)
        proposals = proposals.only(_reach_into(proposals, ys, _PROPOSAL_REACH))
        if may_reject:
            found = self._identify_best_first(survey, proposals)
        else:
            found = self.identifier.identify(survey, proposals.poses, may_reject=False)
        found = [each for each in found if _faces(each.pose, viewpoint)]
        found = _one_for_each_place(found)
        found = self._settle_doubts(survey, found)
        found = with_same_size_prior(found, self._same_size_prior)
        found = list(compress(found, _reach_into(_as_table(found), ys, 1.0)))
        return [each for each in found if each.logit > 0 or not may_reject]

    def _identify_best_first(self, survey: Survey, proposals: Proposals) -> list[Identity]:
        """Classifying costs far more than proposing. So the best proposal of each place goes first.

        Its result then shows which of the others are still worth that cost.
        """
        is_strong = proposals.logits > self._weak_logit
        is_first = is_strong & first_in_each_place(proposals)
        found = self.identifier.identify(survey, proposals.only(is_first).poses)

        settled = _as_table([each for each in found if each.logit > _SETTLED_LOGIT])
        likely_radii = np.array([each.pose.radius for each in found if each.logit + self._same_size_prior > 0])
        log_ratios = np.log(proposals.radii[:, None] / likely_radii)
        has_similar_width = (abs(log_ratios) < _SIMILAR_WIDTH_LOG_RATIO).any(axis=1)
        is_second = ~is_first & (is_strong | has_similar_width) & ~covered(settled, proposals)
        return found + self.identifier.identify(survey, proposals.only(is_second).poses)

    def _settle_doubts(self, survey: Survey, found: list[Identity]) -> list[Identity]:
        """Look again at those that could fall on either side of the threshold. They are few, so it costs little."""
        logits = [each.logit for each in with_same_size_prior(found, self._same_size_prior)]
        doubtful = [each for each, logit in zip(found, logits, strict=True) if abs(logit) < _DOUBTFUL_LOGIT]
        if not doubtful:
            return found
        settled = self.identifier.look_again(survey, doubtful)
        return _one_for_each_place([settled.get(each, each) for each in found])


def with_same_size_prior(found: Sequence[Identity], prior: float) -> list[Identity]:
    """Fasteners come in sets. So `prior` is added to the logit of each that has the kind and width of a sure one."""
    sure = [each for each in found if each.logit > _SURE_LOGIT]

    def with_prior(one: Identity) -> Identity:
        ratios = (other.pose.radius / one.pose.radius for other in sure if other.kind == one.kind and other is not one)
        if any(abs(ratio - 1) < _SAME_WIDTH_SHARE for ratio in ratios):
            return replace(one, logit=one.logit + prior)
        return one

    return [with_prior(each) for each in found]


def settings_from(record: type[Settings], entries: Mapping[str, Any], model: Model) -> Settings:
    """Read one of the records in a model's metadata. The entries must be exactly the record's fields."""
    if set(entries) != {entry.name for entry in fields(record)}:  # type: ignore[arg-type]
        raise InputError(f"{model.path}: its preprocessing ({', '.join(entries)}) is not that of a bolt model")
    return record(**entries)


def _as_table(identities: Sequence[Identity]) -> Proposals:
    return Proposals.of([each.pose for each in identities])


def _reach_into(table: Proposals, ys: tuple[float, float], radii: float) -> np.ndarray:
    """A mask of those whose centres lie within so many radii of a span of y."""
    low, high = ys
    own_ys, reaches = table.centers[:, 1], radii * table.radii
    return (low - reaches < own_ys) & (own_ys < high + reaches)


def _one_for_each_place(identities: Sequence[Identity]) -> list[Identity]:
    """The one with the highest logit."""
    surest_first = sorted(identities, key=lambda each: -each.logit)
    return list(compress(surest_first, first_in_each_place(_as_table(surest_first))))


def _faces(pose: Pose, viewpoint: np.ndarray | None) -> bool:
    return viewpoint is None or bool((viewpoint - pose.center) @ pose.axis > 0)
