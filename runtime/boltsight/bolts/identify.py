"""What a proposal is, and exactly where: the identifying network, which centres itself on it in a few steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from boltsight.bolts.patches import cut_patch, unroll
from boltsight.bolts.pose import Pose
from boltsight.bolts.survey import Survey
from boltsight.inference import Graph
from boltsight.threads import parallel_map

#: One step moves no further than this, in radii and in the radius's logarithm.
LONGEST_STEP = 0.6

_FEWEST_POINTS = 40
# The network gives the mean error. For a Laplace distribution the standard deviation is so many times that.
_SIGMAS = 2**0.5
# A step that moves a pose by less than this, in radii, has looked at the thing squarely.
_SQUARELY = 0.16
_MIRROR = np.array([1, -1, 1], np.float32)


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

    def identify(self, survey: Survey, poses: Sequence[Pose], *, doubting: bool = True) -> list[Identity]:
        """Those that may be fasteners. Unless `doubting`, all that have points about them."""
        settings, found = self._settings, list[Identity]()
        looks: dict[Pose, list[float]] = {pose: [] for pose in poses}
        for count, least_logit in enumerate(settings.least_logits, 1):
            earlier, looks = looks, {}
            for pose, said in self.step(survey, list(earlier), mirrored=count % 2 == 0).items():
                logits = [*earlier[pose], said.logit] if pose.steps_to(said.pose) < _SQUARELY else []
                logit = fmean(logits or [said.logit])
                if doubting and logit < least_logit:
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

        def prepare(pose: Pose) -> tuple[Pose, dict[str, np.ndarray], float] | None:
            points = cut_patch(survey, pose)
            points = points * _MIRROR if mirrored else points
            return (pose, *unroll(points, pose.radius)) if len(points) >= _FEWEST_POINTS else None

        patches = [patch for patch in parallel_map(prepare, poses) if patch]
        if not patches:
            return {}
        said = self._network.run({name: np.stack([inputs[name] for _, inputs, _ in patches]) for name in patches[0][1]})
        if mirrored:
            said["shift"] = said["shift"] * (1, -1, 1, -1)
        return {
            pose: self._read(pose, level, {name: array[place].astype(np.float64) for name, array in said.items()})
            for place, (pose, _, level) in enumerate(patches)
        }

    def _read(self, pose: Pose, level: float, said: dict[str, np.ndarray]) -> Identity:
        logits, scale = said["kind"], pose.radius
        logit = float(np.logaddexp.reduce(logits[1:]) - logits[0])
        x, y, nx, ny = np.clip(said["shift"], -LONGEST_STEP, LONGEST_STEP)
        top, log_radius, height, shoulder = said["sizes"].tolist()
        axis = np.array([nx, ny, 1]) @ pose.basis
        radius = scale * float(np.exp(np.clip(log_radius, -LONGEST_STEP, LONGEST_STEP)))
        moved = Pose(pose.from_local(scale * np.array([x, y, level + top])), axis / np.linalg.norm(axis), radius)
        lengths = scale * height, scale * max(0.0, shoulder), *(scale * _SIGMAS * np.exp(said["log_errors"])).tolist()
        return Identity(moved, logit, self._kinds[int(logits[1:].argmax())], *lengths)
