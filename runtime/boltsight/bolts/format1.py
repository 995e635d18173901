"""Running a bolt model of format 1, whose one network judged a crop by its points and by 28 numbers from the fits.

Such a model has no search, so it judges what the shipped one proposes. All numbers here are what its weights expect.
"""

from dataclasses import replace

import numpy as np

from boltsight.bolts.classify.identify import Identity
from boltsight.bolts.fit.outlines import Outline, fit_outline
from boltsight.bolts.fit.tops import Top, level_top
from boltsight.bolts.segment.crops import Crop, cut_crop
from boltsight.bolts.segment.levels import Levels
from boltsight.bolts.segment.segmenter import Segmentation, Segmenter
from boltsight.fasteners import KINDS, ROUND, nearest_size
from boltsight.geometry.poses import Pose
from boltsight.geometry.survey import Survey
from boltsight.inference.session import Arrays

CLASSES = ("none", "hex_head", "nut", "socket_cap")
#: The length of the network's input `evidence`.
EVIDENCE = 28

_SLOPE, _PRIOR = 0.82, -0.81
# It never learnt from the shipped search's proposals. So it may overrule the shipped model's doubt, but not its
# certainty: what the shipped logit lacks of this is taken off its own.
_DOUBTING_LOGIT = -7.0
_MOST_POINTS = 14_000
# It was only ever shown outlines of which this share was seen, and a hexagon had to beat a circle by this much.
_LEAST_SUPPORT, _LEAST_LOG_LIKELIHOOD_RATIO = 0.4, 1.5


class Format1Segmenter(Segmenter):
    judges = True

    def _cut(self, survey: Survey, identity: Identity) -> Crop | None:
        """None where there is neither a hexagonal outline, nor a round one about a recess."""
        _, local = survey.facing(identity.pose, 2.3, 5.2, 5)
        if len(local) > 2 * _MOST_POINTS:
            local = local[np.linspace(0, len(local) - 1, _MOST_POINTS).astype(int)]
        top = level_top(identity.pose, local, KINDS["nut"].flat)
        outline = _best_outline(top) if top else None
        if top is None or outline is None or outline.support < _LEAST_SUPPORT:
            return None
        pose = top.pose_of(outline)
        recess = top.fit_recess(outline, "socket_cap") if outline.sides == ROUND else None
        if (outline.sides == ROUND and not recess) or (crop := cut_crop(survey, pose, self._settings)) is None:
            return None
        evidence = _evidence(top, outline, recess, _levels(identity.pose, local, pose, top.pitch))
        return replace(crop, inputs=crop.inputs | {"evidence": evidence})

    def _read(self, identity: Identity, crop: Crop, said: Arrays) -> Segmentation:
        logits = said["kind"]
        logit = _SLOPE * float(np.logaddexp.reduce(logits[1:]) - logits[0]) + _PRIOR
        logit += min(0.0, identity.logit - _DOUBTING_LOGIT)
        judged = replace(identity, pose=crop.pose, logit=logit, kind=CLASSES[1 + logits[1:].argmax()], shoulder=0.0)
        return super()._read(judged, crop, said)


def _levels(frame: Pose, local: np.ndarray, pose: Pose, spacing: float) -> Levels:
    return Levels(frame.reframe(local, pose) / np.float32(pose.radius), spacing / pose.radius)


def _best_outline(top: Top) -> Outline | None:
    """A hexagon, unless a circle fits better; or nearly as well, about an empty middle."""
    rim, radius = top.rim(), top.frame.radius
    hexagon = fit_outline(rim, 6, np.zeros(2), radius)
    if hexagon is None:
        return None
    hollow = len(top.ring(0, 0.4 * radius, -0.15 * radius, np.inf)) < 0.1 * (radius / top.pitch) ** 2
    if hexagon.log_likelihood_ratio(ROUND) > (5 if hollow else _LEAST_LOG_LIKELIHOOD_RATIO):
        return hexagon if hexagon.log_likelihood_ratio(4) > -4 else None
    return fit_outline(rim, ROUND, hexagon.shape[:2], 1.04 * hexagon.shape[2]) if hollow else None


def _evidence(top: Top, outline: Outline, recess: Outline | None, levels: Levels) -> np.ndarray:
    """Numbers of about unit size."""
    hexagon, radius, middle = recess or outline, outline.shape[2], levels.between(0, 0.4, np.inf)
    kind = "socket_cap" if recess else "hex_head"
    size = nearest_size(kind, 2 * radius)
    misfits = [
        min((2 * radius / width - 1 for width in size.widths(kind)), key=abs) * 30,
        (2 * recess.shape[2] / size.socket_flats - 1) * 15 if recess else 0,
        *((-levels.beside.height * radius / size.height(each) - 1) * 8 for each in CLASSES[1:]),
    ]
    ratios = [hexagon.log_likelihood_ratio(sides) for sides in (ROUND, 4, 5, 8)]
    ratios.append(outline.log_likelihood_ratio(6) if recess else 0)
    shares = [level.share for level in (levels.beside, levels.near, levels.around, middle)]
    shares += [outline.support, hexagon.support, (top.face.counts > 0.3 * top.face.counts.max()).mean(), bool(recess)]
    lengths = [radius / 12, 15 * top.pitch / radius, 100 * top.face.noise / radius, 60 * outline.scatter / radius]
    lengths += [4 * outline.scatter / top.pitch, 4 * hexagon.scatter / top.pitch]
    parts = (
        [*levels.heights, middle.height],
        np.arcsinh(misfits),
        np.arcsinh(np.divide(ratios, 3)) / 2,
        np.multiply(shares, 2) - 1,
        np.log(lengths) / 2,
    )
    return np.concatenate(parts).astype(np.float32)
