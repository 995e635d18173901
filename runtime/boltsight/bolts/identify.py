"""What a proposal is, and exactly where: the identifying network, which centres itself on it in a few steps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boltsight.bolts.patches import cut_patch, unroll
from boltsight.bolts.pose import Pose
from boltsight.bolts.survey import Survey
from boltsight.inference import Graph
from boltsight.threads import parallel_map

_FEWEST_POINTS = 40
# One step moves no further than training ever set a pose off, in radii and in the radius's logarithm.
_LONGEST_STEP = 0.6
# The network gives the mean error. For a Laplace distribution the standard deviation is so many times that.
_SIGMAS = 2**0.5


@dataclass(frozen=True)
class IdentifySettings:
    """What goes with the identifying network's weights."""

    #: For each step, the network's own logit under which a proposal is given up.
    least_logits: Sequence[float] = (-5.0, -3.0, -3.0)
    #: The line that turns the network's logit into one for a searched frame.
    slope: float = 1.0
    prior: float = 0.0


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
        found = list[Identity]()
        for least_logit in self._settings.slope * np.array(self._settings.least_logits) + self._settings.prior:
            found = [each for each in self.step(survey, poses) if each.logit > least_logit or not doubting]
            poses = [each.pose for each in found]
        return found

    def step(self, survey: Survey, poses: Sequence[Pose]) -> list[Identity]:
        """One batch. A pose with too few points about it gives nothing."""

        def prepare(pose: Pose) -> tuple[Pose, dict[str, np.ndarray], float] | None:
            points = cut_patch(survey, pose)
            return (pose, *unroll(points, pose.radius)) if len(points) >= _FEWEST_POINTS else None

        patches = [patch for patch in parallel_map(prepare, poses) if patch]
        if not patches:
            return []
        said = self._network.run({name: np.stack([inputs[name] for _, inputs, _ in patches]) for name in patches[0][1]})
        return [
            self._read(pose, level, {name: array[place].astype(np.float64) for name, array in said.items()})
            for place, (pose, _, level) in enumerate(patches)
        ]

    def _read(self, pose: Pose, level: float, said: dict[str, np.ndarray]) -> Identity:
        logits, scale = said["kind"], pose.radius
        logit = self._settings.slope * float(np.logaddexp.reduce(logits[1:]) - logits[0]) + self._settings.prior
        x, y, nx, ny = np.clip(said["shift"], -_LONGEST_STEP, _LONGEST_STEP)
        top, log_radius, height, shoulder = said["sizes"].tolist()
        axis = np.array([nx, ny, 1]) @ pose.basis
        radius = scale * float(np.exp(np.clip(log_radius, -_LONGEST_STEP, _LONGEST_STEP)))
        moved = Pose(pose.from_local(scale * np.array([x, y, level + top])), axis / np.linalg.norm(axis), radius)
        lengths = scale * height, scale * max(0.0, shoulder), *(scale * _SIGMAS * np.exp(said["log_errors"])).tolist()
        return Identity(moved, logit, self._kinds[int(logits[1:].argmax())], *lengths)
