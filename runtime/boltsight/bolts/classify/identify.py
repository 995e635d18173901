"""What a proposal is, and exactly where: the identifying network, which centres itself on it in a few steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from boltsight.bolts.classify.patches import cut_patch, unroll
from boltsight.bolts.propose.proposals import Proposals
from boltsight.geometry.poses import Pose
from boltsight.geometry.survey import Survey
from boltsight.inference import Graph
from boltsight.inference.session import Arrays

#: One step moves no further than this, in radii and in the radius's logarithm.
LONGEST_STEP = 0.6

_FEWEST_POINTS = 40
# The network gives the mean error. For a Laplace distribution the standard deviation is so many times that.
_SIGMAS = 2**0.5
# A step that moves a pose by less than this, in radii, has looked at the thing squarely.
_SQUARELY = 0.16


@dataclass(frozen=True)
class IdentifySettings:
    """What goes with the identifying network's weights."""

    #: For each step, the network's own logit under which a proposal is given up.
    least_logits: Sequence[float] = (-4.0, -3.0, -2.5, -2.0, -1.0)
    #: One square look is enough over this logit. Under it, so many are averaged, every other one in a mirror.
    sure_logit: float = 6.0
    looks: int = 2
    #: Where it expects to have missed the middle by more than this many radii, the thing is like none it has learnt.
    #: Its logit then loses so many times the logarithm of the excess.
    vague_from: float = 0.04
    vagueness: float = 3.0
    #: What is added to that logit in a searched frame; and what more, where the frame has a sure one of the same make.
    prior: float = 0.0
    kin: float = 0.0


@dataclass(frozen=True, eq=False)
class Identity:
    """The network's estimate of a fastener. Lengths are in mm."""

    pose: Pose
    #: That it is a fastener at all, and its likeliest kind.
    logit: float
    kind: str
    #: From its top down to its seat, and down to where the outline that gives its width begins.
    height: float
    shoulder: float
    #: The standard deviations that the network expects of itself.
    center_sigma: float
    radius_sigma: float
    height_sigma: float


class Identifier:
    """`classes` is the network's: none, and then its kinds."""

    def __init__(self, network: Graph, classes: Sequence[str], settings: IdentifySettings) -> None:
        self._network, self._kinds, self._settings = network, classes[1:], settings

    def identify(self, survey: Survey, poses: Sequence[Pose], *, may_reject: bool = True) -> list[Identity]:
        """Those that may be fasteners. Unless `may_reject`, all that have points about them."""
        settings, found = self._settings, list[Identity]()
        looks: dict[Pose, list[float]] = {pose: [] for pose in poses}
        for count, least_logit in enumerate(settings.least_logits, 1):
            earlier, looks = looks, {}
            for pose, said in self.step(survey, list(earlier), mirrored=count % 2 == 0).items():
                logits = [*earlier[pose], said.logit] if pose.steps_to(said.pose) < _SQUARELY else []
                logit = fmean(logits or [said.logit])
                if may_reject and logit < least_logit:
                    continue
                is_settled = len(logits) >= (1 if logit > settings.sure_logit else settings.looks)
                if is_settled or count == len(settings.least_logits):
                    excess = float(np.log(max(1.0, said.center_sigma / said.pose.radius / settings.vague_from)))
                    found.append(replace(said, logit=logit + settings.prior - settings.vagueness * excess))
                else:
                    looks[said.pose] = logits
        return found

    def step(self, survey: Survey, poses: Sequence[Pose], *, mirrored: bool = False) -> dict[Pose, Identity]:
        """One batch, with the network's own logits. A pose with too few points about it gives nothing."""

        def prepare(pose: Pose) -> tuple[Arrays, float] | None:
            points = cut_patch(survey, pose, mirrored=mirrored)
            return unroll(points, pose.radius) if len(points) >= _FEWEST_POINTS else None

        outputs = self._network.run_each(poses, prepare, lambda level, said: {**said, "level": np.array(level)})
        if not (seen := {pose: said for pose, said in zip(poses, outputs, strict=True) if said}):
            return {}
        said = {name: np.array([each[name] for each in seen.values()], float) for name in next(iter(seen.values()))}
        if mirrored:
            said["shift"] *= 1, -1, 1, -1
        return dict(zip(seen, self._read(list(seen), said), strict=True))

    def _read(self, poses: Sequence[Pose], said: Arrays) -> list[Identity]:
        kinds, (top, log_radius, height, shoulder) = said["kind"], said["sizes"].T
        x, y, nx, ny = said["shift"].clip(-LONGEST_STEP, LONGEST_STEP).T
        before, bases = Proposals.of(poses), np.array([pose.basis for pose in poses])
        shifts = np.einsum("in,nij->nj", [x, y, said["level"] + top], bases) * before.radii[:, None]
        axes = np.einsum("in,nij->nj", [nx, ny, np.ones(len(poses))] / np.sqrt(nx * nx + ny * ny + 1), bases)
        radii = before.radii * np.exp(log_radius.clip(-LONGEST_STEP, LONGEST_STEP))
        after = Proposals(before.centers + shifts, axes, radii, np.logaddexp.reduce(kinds[:, 1:], 1) - kinds[:, 0])
        names = [self._kinds[place] for place in kinds[:, 1:].argmax(axis=1)]
        lengths = before.radii * [height, shoulder.clip(0), *(_SIGMAS * np.exp(said["log_errors"].T))]
        return list(map(Identity, after.poses, after.logits.tolist(), names, *lengths.tolist()))
