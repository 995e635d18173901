"""A simulated scan with its answers, and which of its fasteners show well enough to be taught."""

import numpy as np
from numpy.random import Generator

from boltsight.fasteners import KINDS
from boltsight_training.bolts.marked import MARK, NONE, MarkedScan
from boltsight_training.simulator import Camera, Fastener, Part, Scan, Scanner, TrueBolt, hard_scan, random_scan
from boltsight_training.simulator.rare import rare_scan

_RAYS_A_SCAN = 56_000
# A fastener is taught where this share of its top was seen.
_CLEAR_SHARE = 0.4
# The points across a head that show its flats.
_CLEAR_HEAD = 9.0
# The points across a recess that tell it from a bore.
_CLEAR_RECESS = 4.3
# A flush head has nothing but its recess, which must be that much clearer.
_CLEAR_FLUSH_RECESS = 6.5
# A camera rounds the corners off a head with fewer points across than this.
_CLEAR_SMOOTHED_HEAD = 10.5
# With fewer than this, a camera shows a head as any knob or bush, and it is taught as one.
_BLURRED_HEAD = 8.0
# A square that is stretched by more than this is any block.
_CLEAR_STRETCH = 0.1
# Of twelve about a cap nut.
_CLEAR_SECTORS = 7
# In widths from a square head's axis: a spanner's jaws lie beyond this, beside the flats.
_JAWS_FROM = 0.58
# In widths: the circle of its corners, within which any counterbore leaves room.
_CORNERS = 0.71
# Over half of that place must be free for this share of the head's height.
_SPANNER_DEPTH = 0.3


def simulate(rng: Generator) -> MarkedScan:
    part, scanner, scan = random_scan(rng, most_rays=_RAYS_A_SCAN)
    return marked(part, scanner, None, scan)


def simulate_hard(rng: Generator) -> MarkedScan:
    return marked(*hard_scan(rng, most_rays=_RAYS_A_SCAN))


def simulate_rare(rng: Generator) -> MarkedScan:
    part, scanner, scan = rare_scan(rng, most_rays=_RAYS_A_SCAN)
    return marked(part, scanner, None, scan)


def marked(part: Part, scanner: Scanner, camera: Camera | None, scan: Scan) -> MarkedScan:
    marks: list[tuple[object, ...]] = []
    for place, bolt in enumerate(scan.bolts, 1):
        fastener = bolt.fastener
        clear = bolt.seen >= _CLEAR_SHARE and _shows(fastener, scanner, camera, part.rust)
        if clear and fastener.kind == "cap_nut":
            clear = _shows_flats(bolt, scan.points[scan.instance == place])
        if clear and fastener.kind == "square_head":
            clear = _can_be_gripped(bolt, scan.points)
        radius = fastener.width / 2 * np.sqrt(scanner.stretch)
        if camera and fastener.width < _BLURRED_HEAD * camera.spacing:
            marks.append((NONE, bolt.center, bolt.axis, radius, np.nan, np.nan, True, False))
            continue
        marks.append((fastener.kind, bolt.center, bolt.axis, radius, fastener.height, fastener.shoulder, clear, True))
    for each in part.lookalikes:
        top = scan.T_scan_part @ each.T_part_top
        marks.append((NONE, top[:3, 3], _unit(top[:3, 2]), each.width / 2, np.nan, np.nan, True, False))
    toward = _unit(scan.T_scan_part[:3, :3] @ scanner.T_part_scanner[:3, 2])
    return MarkedScan(scan.points, scan.instance > 0, np.array(marks, MARK), toward)


def _shows_flats(bolt: TrueBolt, points: np.ndarray) -> bool:
    """Without its hexagon, a cap nut is any ball."""
    x, y, z = ((points - bolt.center) @ bolt.T_scan_top[:3, :3]).T
    on_flats = (z < -0.95 * bolt.fastener.shoulder) & (z > -0.95 * bolt.fastener.head)
    return len(np.unique(np.arctan2(y, x)[on_flats] // (np.pi / 6))) >= _CLEAR_SECTORS


def _can_be_gripped(bolt: TrueBolt, points: np.ndarray) -> bool:
    """Where the scan shows no room for a spanner, a square head is any tile or block."""
    x, y, z = ((points - bolt.center) @ bolt.T_scan_top[:3, :3]).T
    width = bolt.fastener.width
    # A corner is on the x axis.
    across_flats = (abs(x) + abs(y)) / np.sqrt(2)
    heights = z[(across_flats > _JAWS_FROM * width) & (np.hypot(x, y) < _CORNERS * width)]
    return 2 * int(np.count_nonzero(heights < -_SPANNER_DEPTH * bolt.fastener.head)) > len(heights)


def _shows(fastener: Fastener, scanner: Scanner, camera: Camera | None, rust: float) -> bool:
    """Whether the scan can tell it from a look-alike. To teach one that it cannot would be to teach guessing."""
    shape = KINDS[fastener.kind]
    pitch = camera.spacing if camera else float(np.sqrt(np.prod(scanner.pitch)))
    blur = max(pitch, 2.5 * scanner.ragged, 1.5 * float(np.linalg.norm([scanner.noise, scanner.ripple, rust])))
    if shape.sides == 4 and abs(np.log(scanner.stretch)) > _CLEAR_STRETCH:
        return False
    if shape.middle != "recess":
        return fastener.width >= (_CLEAR_SMOOTHED_HEAD if camera else _CLEAR_HEAD) * pitch
    recess = fastener.form.recess * fastener.width or fastener.size.socket_flats
    return recess >= (_CLEAR_FLUSH_RECESS if fastener.kind == "countersunk" else _CLEAR_RECESS) * blur


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)
