"""Teaching what a proposal is: patches about fasteners, about look-alikes, and about what a model wrongly proposes."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from boltsight import geometry
from boltsight.bolts.classify.identify import LONGEST_STEP
from boltsight.bolts.classify.patches import cut_patch, unroll
from boltsight.bolts.finder import Finder
from boltsight.fasteners import KINDS
from boltsight.geometry.poses import Pose, basis_about
from boltsight.geometry.survey import Survey
from boltsight.inference import Backend, Model
from boltsight_training.bolts.corpus import Arrays
from boltsight_training.bolts.degradation import unroll_degraded
from boltsight_training.bolts.marked import ANY_KIND, NONE, MarkedScan, pose_of
from boltsight_training.bolts.stages.stage import Tensors, random_turn, share, weighted_mean

_FEWEST_POINTS = 60
# Points are kept as int16, in this part of a radius.
_UNIT = 1 / 4096
# A rough proposal's errors: of the middle in radii, of the axis in radians, and of the radius's logarithm.
_SHIFT, _TILT, _SCALE = 0.17, 0.13, 0.15
# The targets that one step moves only so far.
_STEPPED = [0, 1, 2, 3, 5]
_FASTENER_SHARE = 0.56
# The search is most of the cost of mining, so it runs on only some of the scans.
_MINED_SHARE, _MINED_A_SCAN, _ROUGH_A_SCAN = 0.4, 7, 3
# A proposal that is further off than this is one that varying a record does not imitate.
_ROUGH = 0.4
# The logit of a record that no model has judged.
_UNJUDGED = -3.0
_ROUGH_WRONGNESS = -4.0


class IdentifyStage:
    inputs: Sequence[str] = ("rings", "scales")
    per_crop = 8

    def __init__(self, classes: Sequence[str], miner: Path | None) -> None:
        """The mistakes of the model `miner` join the look-alikes, and what it finds hard is drawn more often."""
        self._classes, self._miner = list(classes), miner
        self.key = repr(("patches", 2, miner and Model(miner, "bolts", Backend("cpu")).sha256))

    def records(self, rng: Generator, scan: MarkedScan) -> list[Arrays]:
        survey, marks = Survey(scan.points), scan.marks[scan.marks["clear"]]
        marks = marks[
            (marks["kind"] != NONE) | np.array([_led_to(pose_of(mark), scan) is None for mark in marks], bool)
        ]
        records = [_record(survey, pose_of(mark), mark) for mark in marks]
        if self._miner is None:
            # Without a model to mine, fasteners from behind and any place at all stand in for its mistakes.
            poses = [
                Pose(each.center, -each.axis, each.radius * rng.uniform(0.5, 1)) for each in map(pose_of, marks[:2])
            ]
            anywhere = Pose(rng.choice(scan.points).astype(float), scan.toward, rng.uniform(5, 20))
            records += [_record(survey, pose) for pose in (*poses, anywhere) if _led_to(pose, scan) is None]
        else:
            records = self._judged(survey, marks, records)
            records += self._mined(survey, scan) if rng.random() < _MINED_SHARE else []
        return [
            each
            for each in records
            if np.count_nonzero(abs(each["points"][:, :2]).max(1) < 1 / _UNIT) > _FEWEST_POINTS // 2
        ]

    def _judged(self, survey: Survey, marks: np.ndarray, records: list[Arrays]) -> list[Arrays]:
        for mark, record in zip(marks, records, strict=True):
            for judged in _finder(self._miner).identifier.step(survey, [pose_of(mark)]).values():
                record["wrongness"] = np.array(judged.logit * (1 if mark["kind"] == NONE else -1))
        return records

    def _mined(self, survey: Survey, scan: MarkedScan) -> list[Arrays]:
        """The proposals that it takes for fasteners, and those that are on one but far from its pose."""
        finder = _finder(self._miner)
        proposed = finder.search.propose(survey, None, both_sides=True).poses
        leads = [(pose, _led_to(pose, scan)) for pose in proposed]
        found = finder.identifier.step(survey, [pose for pose, mark in leads if mark is None][: 3 * _MINED_A_SCAN])
        found = finder.identifier.step(survey, [each.pose for each in found.values() if each.logit > -6])
        astray = (each for each in found.values() if _led_to(each.pose, scan) is None)
        worst = sorted(astray, key=lambda each: -each.logit)
        rough = [
            _record(survey, pose, mark) | {"wrongness": np.array(_ROUGH_WRONGNESS)}
            for pose, mark in leads
            if mark is not None and mark["clear"] and pose.steps_to(pose_of(mark)) > _ROUGH
        ]
        wrong = [_record(survey, each.pose) | {"wrongness": np.array(each.logit)} for each in worst[:_MINED_A_SCAN]]
        return wrong + rough[:_ROUGH_A_SCAN]

    def drawer(self, records: Sequence[Arrays], simulated: bool) -> Callable[[Generator], Arrays]:
        pools = []
        for is_fastener in (False, True):
            pool = [each for each in records if (each["kind"] != NONE) == is_fastener]
            hardness = 1 / (1 + np.exp(-2 - np.clip([each["wrongness"] for each in pool], -20, 20)))
            pools.append((pool, np.cumsum(hardness + (0.5 if is_fastener else 0.12))))
        return partial(self._draw, pools, simulated)

    def _draw(self, pools: Sequence[tuple[list[Arrays], np.ndarray]], simulated: bool, rng: Generator) -> Arrays:
        """A record as a proposal would show it: a little off, and turned."""
        is_fastener = bool(pools[1][0]) and (rng.random() < _FASTENER_SHARE or not pools[0][0])
        pool, cumulated = pools[is_fastener]
        record = pool[np.searchsorted(cumulated, cumulated[-1] * rng.random())]
        off = np.exp(rng.uniform(np.log(0.12), 0)) * np.clip(rng.normal(size=6), -2.5, 2.5)
        axis, center, scale = np.append(_TILT * off[:2], 1), _SHIFT * off[2:5], np.exp(_SCALE * off[5])
        basis = random_turn(rng) @ basis_about(axis / np.linalg.norm(axis))
        points = geometry.transform(
            record["points"].astype(np.float32), basis.T * _UNIT / scale, -basis @ center / scale
        )
        radius_mm = float(record["radius"]) * scale
        inputs, level = unroll_degraded(rng, points, radius_mm) if simulated else unroll(points, radius_mm)
        (x, y, z), (nx, ny, nz) = basis @ (record["center"] - center) / scale, basis @ record["axis"]
        radius, height, shoulder = record["lengths"] / scale
        targets = np.array([x, y, nx / nz, ny / nz, z - level, np.log(radius), height, shoulder], np.float32)
        targets[_STEPPED] = targets[_STEPPED].clip(-LONGEST_STEP, LONGEST_STEP)
        known = np.isfinite(targets) & record["exact"]
        allowed = self._allowed(str(record["kind"]), simulated)
        return inputs | {"targets": np.nan_to_num(targets), "known": known.astype(np.float32), "allowed": allowed}

    def _allowed(self, kind: str, simulated: bool) -> np.ndarray:
        """The classes that are right. A simulated look-alike may well be what a user calls a kind."""
        if kind == ANY_KIND:
            return np.array([name != NONE for name in self._classes])
        taught = simulated and kind == NONE
        return np.array([name == kind or (taught and name not in KINDS) for name in self._classes])

    def loss(self, said: Tensors, batch: Tensors) -> Tensor:
        likelihoods, allowed, known = said["kind"].float().log_softmax(-1), batch["allowed"], batch["known"]
        named = -likelihoods.masked_fill(~allowed, -1e4).logsumexp(-1)
        # Whether it is a fastener at all matters most, so that is counted again.
        found = torch.where(allowed[:, 0], 1.5 * named, -likelihoods[:, 1:].logsumexp(-1))
        errors = (torch.cat([said["shift"], said["sizes"]], 1).float() - batch["targets"]).abs()
        placed = (errors * known * torch.tensor([2.5, 2.5, 3, 3, 1, 7, 1.5, 1]).to(errors)).sum() / known[
            :, 0
        ].sum().clamp(min=1)
        # The likelihood of each error under a Laplace distribution of the expected width.
        made, expected = (
            torch.stack([errors[:, :2].norm(dim=1), errors[:, 5], errors[:, 6]], 1).detach(),
            said["log_errors"],
        )
        foreseen = weighted_mean((made + 2e-3) * (-expected).exp() + expected, known[:, [0, 5, 6]])
        return (0.6 * named + found).mean() + placed + 0.1 * foreseen

    def scores(self, said: Tensors, batch: Tensors) -> dict[str, float]:
        logits, allowed, known = said["kind"], batch["allowed"], batch["known"]
        found, is_fastener = logits[:, 1:].logsumexp(-1) > logits[:, 0], ~allowed[:, 0]
        recall, precision = share(found, is_fastener), share(is_fastener, found)
        kind = share(allowed[:, 1:].gather(1, logits[:, 1:].argmax(1, keepdim=True))[:, 0], is_fastener)
        errors = (said["sizes"] - batch["targets"][:, 4:]).abs()
        radius, seat = (weighted_mean(errors[:, i], known[:, 4 + i]).item() for i in (1, 2))
        scores = {"patch_recall": recall, "patch_precision": precision, "kind": kind, "radius_error": radius}
        return {"identify": (recall + precision + kind) / 3 - radius, **scores, "seat_error": seat}


@cache
def _finder(model: Path) -> Finder:
    return Finder(Model(model, "bolts", Backend("cpu")))


def _led_to(pose: Pose, scan: MarkedScan) -> np.void | None:
    """The fastener that is so near to this pose that a few steps should lead to it."""
    marks = scan.fasteners
    offsets = (pose.center - marks["center"]) / marks["radius"][:, None]
    along = (offsets * marks["axis"]).sum(axis=1)
    beside = np.sqrt(np.maximum((offsets**2).sum(axis=1) - along**2, 0))
    return next(iter(marks[(beside < 0.95) & (abs(along) < 3.5) & (marks["axis"] @ pose.axis > 0.7)]), None)


def _record(survey: Survey, pose: Pose, mark: np.void | None = None) -> Arrays:
    """The patch about a pose, and the mark in that pose's frame and radii."""
    truth = pose if mark is None else pose_of(mark)
    depths = (np.nan, np.nan) if mark is None else (mark["height"], mark["shoulder"])
    return {
        "points": np.round(cut_patch(survey, pose) / _UNIT).astype(np.int16),
        "radius": np.array(pose.radius),
        "kind": np.array(NONE if mark is None else mark["kind"], "U32"),
        "center": pose.to_local(truth.center) / pose.radius,
        "axis": pose.basis @ truth.axis,
        "lengths": np.divide((truth.radius, *depths), pose.radius),
        "exact": np.array(mark is not None and mark["exact"]),
        "wrongness": np.array(_UNJUDGED),
    }
