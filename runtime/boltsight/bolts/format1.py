"""Running a bolt model of format 1. Its one network classifies a crop by its points and by 28 numbers from the fits.

Such a model has no search, so it classifies what the shipped model proposes. Its weights expect every number here.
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
from boltsight.geometry.survey import Survey
from boltsight.inference.session import Arrays

#: The network's classes, in the order of its output `kind`.
CLASSES = ("none", "hex_head", "nut", "socket_cap")
#: The length of the network's input `evidence`.
EVIDENCE = 28

# The calibration multiplies the network's logit by this.
_CALIBRATION_SLOPE = 0.82
# It then adds this.
_CALIBRATION_OFFSET = -0.81
# The network never learnt from the shipped search's proposals. So it may overrule the shipped model's doubt, but not
# its certainty. Where the shipped logit is under this, the difference is taken off the network's own.
_CERTAINLY_NONE_LOGIT = -7.0

# In radii: the radius of the cylinder whose points are fitted. It holds the outermost ring of the levels.
_REACH = 2.3
# In radii: its depth below the pose.
_BELOW = 5.2
# In radii: its height above the pose.
_ABOVE = 5
# More than twice this many points are thinned to this many, which bounds the time.
_MOST_POINTS = 14_000
# The network was only trained on outlines of which this share was seen.
_LEAST_SUPPORT = 0.4
# In radii: the middle of a head, where a socket cap has its recess.
_MIDDLE_REACH = 0.4
# In radii. A point in the middle that is no deeper than this is on the top face.
_TOP_DEPTH = 0.15
# In squared radii. A middle whose points on the top face cover less is hollow. That is a fifth of its area.
_HOLLOW_AREA = 0.1
# About a solid middle, a hexagon must beat a circle by this log-likelihood ratio.
_HEXAGON_OVER_CIRCLE = 1.5
# About a hollow middle it must do so by this, because a round socket cap is then likely.
_HOLLOW_HEXAGON_OVER_CIRCLE = 5
# A hexagon with a lower log-likelihood ratio over a square is a square. The network knows no square heads.
_HEXAGON_OVER_SQUARE = -4
# In apothems of a hexagon that was fitted to a circle: the radius of that circle.
_CIRCLE_FROM_HEXAGON = 1.04
# A sector of the top face counts as seen if it has this share of the fullest one's points.
_SEEN_SECTOR_SHARE = 0.3


class Format1Segmenter(Segmenter):
    classifies = True

    def _cut(self, survey: Survey, identity: Identity) -> Crop | None:
        """None where there is neither a hexagonal outline, nor a round one about a recess."""
        _, local = survey.facing(identity.pose, _REACH, _BELOW, _ABOVE)
        if len(local) > 2 * _MOST_POINTS:
            local = local[np.linspace(0, len(local) - 1, _MOST_POINTS).astype(int)]
        top = level_top(identity.pose, local, KINDS["nut"].flat)
        if top is None:
            return None
        outline = _best_outline(top)
        if outline is None or outline.support < _LEAST_SUPPORT:
            return None
        recess = None
        if outline.sides == ROUND:
            recess = top.fit_recess(outline, "socket_cap")
            if recess is None:
                return None
        pose = top.pose_of(outline)
        crop = cut_crop(survey, pose, self._settings)
        if crop is None:
            return None
        in_radii = identity.pose.reframe(local, pose) / np.float32(pose.radius)
        levels = Levels(in_radii, top.spacing / pose.radius)
        return replace(crop, inputs=crop.inputs | {"evidence": _evidence(top, outline, recess, levels)})

    def _read(self, identity: Identity, crop: Crop, outputs: Arrays) -> Segmentation:
        none_logit = outputs["kind"][0]
        kind_logits = outputs["kind"][1:]
        logit = _CALIBRATION_SLOPE * float(np.logaddexp.reduce(kind_logits) - none_logit) + _CALIBRATION_OFFSET
        logit += min(0.0, identity.logit - _CERTAINLY_NONE_LOGIT)
        kind = CLASSES[1 + kind_logits.argmax()]
        classified = replace(identity, pose=crop.pose, logit=logit, kind=kind, shoulder=0.0)
        return super()._read(classified, crop, outputs)


def _best_outline(top: Top) -> Outline | None:
    """A hexagon if that fits clearly better than a circle. Else a circle, if the head's middle is hollow."""
    rim = top.head_rim()
    radius = top.frame.radius
    hexagon = fit_outline(rim, 6, np.zeros(2), radius)
    if hexagon is None:
        return None
    in_middle = top.ring(0, _MIDDLE_REACH * radius, -_TOP_DEPTH * radius, np.inf)
    is_hollow = len(in_middle) < _HOLLOW_AREA * (radius / top.spacing) ** 2
    least_ratio = _HOLLOW_HEXAGON_OVER_CIRCLE if is_hollow else _HEXAGON_OVER_CIRCLE
    if hexagon.log_likelihood_ratio(ROUND) > least_ratio:
        return hexagon if hexagon.log_likelihood_ratio(4) > _HEXAGON_OVER_SQUARE else None
    if not is_hollow:
        return None
    return fit_outline(rim, ROUND, hexagon.shape.center, _CIRCLE_FROM_HEXAGON * hexagon.shape.apothem)


def _evidence(top: Top, outline: Outline, recess: Outline | None, levels: Levels) -> np.ndarray:
    """(EVIDENCE,) float32. The factors here only bring each number to about unit size."""
    hexagon = recess or outline
    radius = outline.shape.apothem
    middle = levels.between(0, _MIDDLE_REACH, np.inf)
    ratios = [hexagon.log_likelihood_ratio(sides) for sides in (ROUND, 4, 5, 8)]
    ratios.append(outline.log_likelihood_ratio(6) if recess else 0)
    is_seen = top.face.counts > _SEEN_SECTOR_SHARE * top.face.counts.max()
    shares = [
        levels.beside.share,
        levels.near.share,
        levels.around.share,
        middle.share,
        outline.support,
        hexagon.support,
        is_seen.mean(),
        1.0 if recess else 0.0,
    ]
    lengths = [
        radius / 12,
        15 * top.spacing / radius,
        100 * top.face.noise / radius,
        60 * outline.scatter / radius,
        4 * outline.scatter / top.spacing,
        4 * hexagon.scatter / top.spacing,
    ]
    parts = (
        [*levels.heights, middle.height],
        np.arcsinh(_deviations_from_standard(radius, recess, levels)),
        np.arcsinh(np.divide(ratios, 3)) / 2,
        np.multiply(shares, 2) - 1,
        np.log(lengths) / 2,
    )
    return np.concatenate(parts).astype(np.float32)


def _deviations_from_standard(radius: float, recess: Outline | None, levels: Levels) -> list[float]:
    """From the nearest standard size, scaled: of the width, of the recess, and of the height for each kind."""
    kind = "socket_cap" if recess else "hex_head"
    size = nearest_size(kind, 2 * radius)
    of_width = min((2 * radius / width - 1 for width in size.widths(kind)), key=abs)
    of_recess = 2 * recess.shape.apothem / size.socket_flats - 1 if recess else 0
    height = -levels.beside.height * radius
    of_heights = [height / size.height(each) - 1 for each in CLASSES[1:]]
    return [30 * of_width, 15 * of_recess, *(8 * each for each in of_heights)]
