"""What a proposal is, and exactly where. The identifying network moves onto it in a few steps, and classifies it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from statistics import fmean, mode

import numpy as np

from boltsight.bolts.classify.patches import cut_patch, turn_about_z, unroll
from boltsight.bolts.propose.proposals import Proposals
from boltsight.geometry.poses import Pose
from boltsight.geometry.survey import Survey
from boltsight.inference import Graph
from boltsight.inference.session import Arrays
from boltsight.threads import parallel_map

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
# The patch as it is, and its mirror image. The steps take them in turn.
_PLAIN = turn_about_z(0, mirrored=False)
_MIRRORED = turn_about_z(0, mirrored=True)
# The network's logit varies by about 1 with where its samples fall. So each further look at a doubtful fastener has
# its own turn in degrees, mirror, and factor on the radius. The turns fill the 30° after which the network repeats.
_FURTHER_LOOKS = (
    (2, False, 0.95),
    (17, True, 1.05),
    (22, False, 1.01),
    (7, True, 0.99),
    (12, False, 1.03),
    (27, True, 0.97),
)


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
            turn = _MIRRORED if step % 2 == 0 else _PLAIN
            for pose, estimate in self.step(survey, list(earlier_logits), turn).items():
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

    def look_again(self, survey: Survey, identities: Sequence[Identity]) -> dict[Identity, Identity]:
        """For each, the mean of several new estimates. One with too few points is left out.

        Its own logit has no part in that mean. It is too high on average, as it was chosen for being the highest.
        """

        def look(angle_deg: float, mirrored: bool, scale: float) -> list[tuple[Identity, Identity]]:
            owners = {replace(each.pose, radius=scale * each.pose.radius): each for each in identities}
            turn = turn_about_z(np.radians(angle_deg), mirrored=mirrored)
            return [(owners[pose], estimate) for pose, estimate in self.step(survey, list(owners), turn).items()]

        estimates = defaultdict[Identity, list[Identity]](list)
        for identity, estimate in chain(*parallel_map(lambda each: look(*each), _FURTHER_LOOKS)):
            estimates[identity].append(estimate)
        means = {identity: _mean(own) for identity, own in estimates.items()}
        return {identity: self._calibrated(mean, mean.logit) for identity, mean in means.items()}

    def step(self, survey: Survey, poses: Sequence[Pose], turn: np.ndarray = _PLAIN) -> dict[Pose, Identity]:
        """Run the network once on each pose. The logits are its own. A pose with too few points is left out."""

        def prepare(pose: Pose) -> tuple[Arrays, float] | None:
            points = cut_patch(survey, pose, turn)
            return unroll(points, pose.radius) if len(points) >= _FEWEST_POINTS else None

        def with_level(level: float, outputs: Arrays) -> Arrays:
            return {**outputs, "level": np.array(level)}

        results = self._network.run_each(poses, prepare, with_level, cpu_batch=_CPU_BATCH)
        by_pose = {pose: outputs for pose, outputs in zip(poses, results, strict=True) if outputs}
        if not by_pose:
            return {}
        rows = list(by_pose.values())
        stacked = {name: np.array([row[name] for row in rows], float) for name in rows[0]}
        return dict(zip(by_pose, self._read(list(by_pose), turn, stacked), strict=True))

    def _calibrated(self, estimate: Identity, logit: float) -> Identity:
        """The estimate with this logit, after the prior is added and the penalty for a vague centre is taken off."""
        settings = self._settings
        error_ratio = estimate.center_sigma / estimate.pose.radius / settings.vague_from
        penalty = settings.vagueness * float(np.log(max(1.0, error_ratio)))
        return replace(estimate, logit=logit + settings.prior - penalty)

    def _read(self, poses: Sequence[Pose], turn: np.ndarray, outputs: Arrays) -> list[Identity]:
        """Each output has a row for each pose. Its lengths are in that pose's radii, and in its frame after `turn`."""
        before = Proposals.of(poses)
        bases = turn @ np.array([pose.basis for pose in poses])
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


def _mean(estimates: Sequence[Identity]) -> Identity:
    """Of several estimates of one fastener. Its kind is their commonest."""
    poses = Proposals.of([each.pose for each in estimates])
    axis = poses.axes.sum(axis=0)
    return Identity(
        pose=Pose(poses.centers.mean(axis=0), axis / np.linalg.norm(axis), fmean(poses.radii)),
        logit=fmean(each.logit for each in estimates),
        kind=mode(each.kind for each in estimates),
        height=fmean(each.height for each in estimates),
        shoulder=fmean(each.shoulder for each in estimates),
        center_sigma=fmean(each.center_sigma for each in estimates),
        radius_sigma=fmean(each.radius_sigma for each in estimates),
        height_sigma=fmean(each.height_sigma for each in estimates),
    )
