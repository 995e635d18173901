"""What a proposal is, and exactly where. The identifying network moves onto it in a few steps, and classifies it."""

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

#: No step moves a pose farther than this: in radii, in the slope of its axis, and in the logarithm of its radius.
LONGEST_STEP = 0.6

# A patch with fewer points cannot show a head.
_FEWEST_POINTS = 40
# The network gives its mean error. The standard deviation of a Laplace distribution is this many times that.
_SIGMA_PER_MEAN_ERROR = 2**0.5
# As `Pose.steps_to` measures it. After a shorter step, the patch was centred well enough for its logit to count.
_CENTRED_STEP = 0.16
# The network is small, so a run of several patches saves a fifth of its time. More would not fit in the cache.
_CPU_BATCH = 6
# The output `shift` of a mirrored patch is multiplied by this. It turns round the y of the centre and of the axis.
_UNMIRROR = (1, -1, 1, -1)


@dataclass(frozen=True)
class IdentifySettings:
    """What goes with the identifying network's weights. The fields' names are keys in a model's metadata."""

    #: For each step, the network's own logit under which a proposal is rejected.
    least_logits: Sequence[float] = (-4.0, -3.0, -2.5, -2.0, -1.0)
    #: Over this logit, one centred patch is enough.
    sure_logit: float = 6.0
    #: Under it, the logits of this many centred patches are averaged. Every second one is mirrored.
    looks: int = 2
    #: In radii. If the network expects a larger error of the centre, the thing is like none that it has learnt.
    vague_from: float = 0.04
    #: The logit then loses this many times the logarithm of the ratio of the two.
    vagueness: float = 3.0
    #: Added to every logit.
    prior: float = 0.0
    #: The same-size prior: added as well where the frame has a sure fastener of the same kind and width.
    kin: float = 0.0


@dataclass(frozen=True, eq=False)
class Identity:
    """The network's estimate of a fastener. Lengths are in mm."""

    pose: Pose
    #: The logit that it is a fastener at all.
    logit: float
    #: Its likeliest kind.
    kind: str
    #: From its top down to its seat.
    height: float
    #: From its top down to the start of the outline that gives its width.
    shoulder: float
    #: The standard deviations that the network expects of its own estimates.
    center_sigma: float
    radius_sigma: float
    height_sigma: float


class Identifier:
    """`classes` is the network's: first "none", and then its kinds."""

    def __init__(self, network: Graph, classes: Sequence[str], settings: IdentifySettings) -> None:
        self._network = network
        self._kinds = classes[1:]
        self._settings = settings

    def identify(self, survey: Survey, poses: Sequence[Pose], *, may_reject: bool = True) -> list[Identity]:
        """Those that may be fasteners. Without `may_reject`, all that have points about them."""
        settings = self._settings
        found = []
        # For each pose that needs another step: the logits of the centred patches that have led to it.
        unsettled: dict[Pose, list[float]] = {pose: [] for pose in poses}
        for step, least_logit in enumerate(settings.least_logits, 1):
            is_last_step = step == len(settings.least_logits)
            earlier_logits = unsettled
            unsettled = {}
            for pose, estimate in self.step(survey, list(earlier_logits), mirrored=step % 2 == 0).items():
                if pose.steps_to(estimate.pose) < _CENTRED_STEP:
                    logits = [*earlier_logits[pose], estimate.logit]
                    logit = fmean(logits)
                else:
                    logits = []
                    logit = estimate.logit
                if may_reject and logit < least_logit:
                    continue
                patches_needed = 1 if logit > settings.sure_logit else settings.looks
                if len(logits) >= patches_needed or is_last_step:
                    found.append(self._calibrated(estimate, logit))
                else:
                    unsettled[estimate.pose] = logits
        return found

    def step(self, survey: Survey, poses: Sequence[Pose], *, mirrored: bool = False) -> dict[Pose, Identity]:
        """Run the network once on each pose. The logits are its own. A pose with too few points is left out."""

        def prepare(pose: Pose) -> tuple[Arrays, float] | None:
            points = cut_patch(survey, pose, mirrored=mirrored)
            return unroll(points, pose.radius) if len(points) >= _FEWEST_POINTS else None

        def with_level(level: float, outputs: Arrays) -> Arrays:
            return {**outputs, "level": np.array(level)}

        results = self._network.run_each(poses, prepare, with_level, cpu_batch=_CPU_BATCH)
        by_pose = {pose: outputs for pose, outputs in zip(poses, results, strict=True) if outputs}
        if not by_pose:
            return {}
        rows = list(by_pose.values())
        stacked = {name: np.array([row[name] for row in rows], float) for name in rows[0]}
        if mirrored:
            stacked["shift"] *= _UNMIRROR
        return dict(zip(by_pose, self._read(list(by_pose), stacked), strict=True))

    def _calibrated(self, estimate: Identity, logit: float) -> Identity:
        """The estimate with this logit, after the prior is added and the penalty for a vague centre is taken off."""
        settings = self._settings
        error_ratio = estimate.center_sigma / estimate.pose.radius / settings.vague_from
        penalty = settings.vagueness * float(np.log(max(1.0, error_ratio)))
        return replace(estimate, logit=logit + settings.prior - penalty)

    def _read(self, poses: Sequence[Pose], outputs: Arrays) -> list[Identity]:
        """Each output has a row for each pose. Its lengths are in that pose's radii, and in its frame."""
        before = Proposals.of(poses)
        bases = np.array([pose.basis for pose in poses])
        top, log_radius, height, shoulder = outputs["sizes"].T
        x, y, slope_x, slope_y = outputs["shift"].clip(-LONGEST_STEP, LONGEST_STEP).T
        local_shifts = [x, y, outputs["level"] + top]
        local_axes = [slope_x, slope_y, np.ones(len(poses))] / np.sqrt(slope_x * slope_x + slope_y * slope_y + 1)
        none_logits = outputs["kind"][:, 0]
        kind_logits = outputs["kind"][:, 1:]
        after = Proposals(
            centers=before.centers + np.einsum("in,nij->nj", local_shifts, bases) * before.radii[:, None],
            axes=np.einsum("in,nij->nj", local_axes, bases),
            radii=before.radii * np.exp(log_radius.clip(-LONGEST_STEP, LONGEST_STEP)),
            logits=np.logaddexp.reduce(kind_logits, 1) - none_logits,
        )
        kinds = [self._kinds[best] for best in kind_logits.argmax(axis=1)]
        center_sigma, radius_sigma, height_sigma = _SIGMA_PER_MEAN_ERROR * np.exp(outputs["log_errors"].T)
        lengths_mm = before.radii * [height, shoulder.clip(0), center_sigma, radius_sigma, height_sigma]
        return list(map(Identity, after.poses, after.logits.tolist(), kinds, *lengths_mm.tolist()))
