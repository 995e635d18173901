"""Pictures of a reference: of all of it, in strips where it is long, and of one bolt."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from boltsight.frame import MM_PER_UNIT, NO_POINTS
from boltsight.geometry.poses import basis_about
from boltsight.geometry.transforms import corners_of
from boltsight.inspection import Verdicts
from boltsight.reference import Reference
from boltsight.reference.heads import MeasuredHead, points_of
from boltsight.reference.surface import SURFACE_VOXEL_MM, PartSurface
from boltsight.report.marks import Mark, annotate, box, ring
from boltsight.report.picture import BOLT, SIZE, body_of, part_axes, ring_around, view_of
from boltsight.report.render import STEEL, Backdrop, Colour, View, look_along, render
from boltsight.report.words import bolt_name, change, change_name, counted
from boltsight.threads import parallel_map

VERDICT_COLOURS: Mapping[str, Colour] = {
    "ok": (70, 200, 140),
    "loose": (255, 176, 46),
    "missing": (255, 84, 96),
    "unlocked": (250, 232, 110),
    "unseen": (110, 170, 255),
    "unexpected": (206, 130, 255),
}
_CHANGE: Colour = (255, 130, 210)
_ZONE: Colour = (90, 220, 230)


@dataclass(frozen=True)
class _Strips:
    """In pixels."""

    most_a_mm: float = 1.25
    highest: int = 420
    #: Of all together, which is the most that WebP holds.
    total_height: int = 16_000
    #: About the part, and under it for the legend.
    margin: int = 14
    footer: int = 34
    #: With more bolts than this in it, a strip of a reference has no room for their ids.
    most_ids: int = 70


_STRIPS = _Strips()


@dataclass(frozen=True, eq=False)
class _Marked:
    center: np.ndarray
    mark: Mark
    #: What the legend counts it as, and the head whose points take its colour.
    name: str
    head: MeasuredHead | None = None


def reference_picture(reference: Reference, verdicts: Verdicts | None = None) -> Image.Image:
    """The reference's bolts with their ids: as they were stored, or coloured by a pass's verdicts."""
    things = [*(_findings(reference, verdicts) if verdicts else _contents(reference)), *_zones(reference)]
    if reference.is_long:
        return _in_strips(reference, things)
    surface = reference.surface.about(reference.surface.bounds, 0)
    body = body_of(surface.points)
    axes = part_axes(body, [bolt.head for bolt in reference.bolts], None)
    return _drawn(reference, surface, view_of(body, axes, [each.mark for each in things]), things)


def close_up(offsets: np.ndarray, head: MeasuredHead, size: int = 260, up: np.ndarray | None = None) -> Image.Image:
    """Points about a head's center, nearly from above. The same `head` and `up` always give the same view."""
    _, up, axis = basis_about(head.axis) if up is None else look_along(head.axis, up)
    view = View(-0.3 * head.depth * axis, look_along(axis - 0.25 * up, up), size / 2.3 / head.width, (size, size))
    # Lighter with height, so that the hexagon's outline stands out from a seat that faces the same way.
    rise = np.clip(1 + offsets @ axis / head.depth, 0, 1)[:, None]
    return render(offsets, view, (0.75 + 0.7 * rise) * STEEL)


def flat_axes(reference: Reference) -> np.ndarray:
    """From the side that its bolts face, with the travel from left to right."""
    along = np.eye(3)[reference.travel]
    facing = np.sum([bolt.head.axis for bolt in reference.bolts], axis=0) * (1 - along) + 1e-6 * np.roll(along, 1)
    return look_along(facing, np.cross(facing, along))


def plain_picture(reference: Reference, view: View, corners: np.ndarray) -> Image.Image:
    """What lies about a box, with nothing marked."""
    middle, reach = corners.mean(axis=0), float(np.linalg.norm(np.ptp(corners, axis=0))) / 2 + 100
    points = reference.surface.about(corners, _STRIPS.margin).points
    inside = abs((points - middle) @ view.axes[0]) < view.size[0] / 2 / view.pixels_per_mm + _STRIPS.margin
    heads = [*reference.seats.within(middle, reach), *reference.struck.within(middle, reach)]
    patches = _patches(reference, view, heads)
    return render(patches, view, backdrop=_backdrop(PartSurface(points[inside]), patches))


def _contents(reference: Reference) -> Iterator[_Marked]:
    for site in reference.vacancies:
        outline = ring(site.center, site.axis, 1.5 * site.radius)
        yield _Marked(site.center, Mark(outline, VERDICT_COLOURS["missing"], f"{site.kind}?"), "place")
    for bolt, head in ((bolt, bolt.head) for bolt in reference.bolts):
        label = bolt.id if reference.is_long else f"{bolt.id}  {bolt_name(head)}"
        yield _Marked(head.center, Mark(ring_around(head), BOLT, label), "bolt", head)


def _zones(reference: Reference) -> Iterator[_Marked]:
    for zone in reference.zones:
        low, high = np.clip(zone.bounds, *reference.surface.bounds)
        middle = (low + high) / 2
        yield _Marked(middle, Mark(box(middle, np.eye(3), high - low), _ZONE, zone.name or ""), "unwatched zone")


def _findings(reference: Reference, verdicts: Verdicts) -> Iterator[_Marked]:
    """Those whose labels matter most come first."""
    to_mm = MM_PER_UNIT[reference.units]
    for each in verdicts.changes:
        center = np.multiply(each.center, to_mm) - reference.origin_mm
        outline = box(center, np.eye(3), np.multiply(each.extent, to_mm) + 2 * SURFACE_VOXEL_MM)
        yield _Marked(center, Mark(outline, _CHANGE, change_name(each)), "change")
    for finding, head in ((seen.finding, seen.in_reference) for seen in verdicts.worst_first):
        label = f"{finding.id}  {finding.verdict}" + (f"  {change(finding)}" if finding.verdict == "loose" else "")
        is_plain = reference.is_long and (finding.verdict == "ok" or finding.cause in ("outside", "unaligned"))
        mark = Mark(ring_around(head), VERDICT_COLOURS[finding.verdict], "" if is_plain else label)
        yield _Marked(head.center, mark, finding.verdict, head)


def _in_strips(reference: Reference, things: Sequence[_Marked]) -> Image.Image:
    """One under the other, each with the travel from left to right."""
    along, bounds, axes = np.eye(3)[reference.travel], reference.surface.bounds, flat_axes(reference)
    (start, low, _), (end, high, _) = np.sort(corners_of(bounds) @ axes.T, axis=0)[[0, -1]]
    scale, room = min(_STRIPS.most_a_mm, _STRIPS.highest / (high - low)), SIZE[0] - 2 * _STRIPS.margin
    while (count := int(np.ceil((end - start) * scale / room))) * (
        height := int((high - low) * scale) + 2 * _STRIPS.margin + _STRIPS.footer
    ) > _STRIPS.total_height:
        scale *= 0.95
    length = (end - start) / count

    def strip(first: float) -> np.ndarray:
        window = bounds * (1 - along) + np.outer(
            [first - _STRIPS.margin / scale, first + length + _STRIPS.margin / scale], along
        )
        view = View(window.mean(axis=0) - _STRIPS.footer / 2 / scale * axes[1], axes, scale, (SIZE[0], height))
        own = [each for each in things if first <= np.clip(each.center @ along, start, end - 1e-3) < first + length]
        ends = ((first + step + reference.origin_mm @ along) / 1000 for step in (0, length))
        names = dict.fromkeys(
            filter(None, (reference.stretch_at(along * at) for at in first + np.linspace(0, length, 9)))
        )
        caption = "; ".join([" to ".join(f"{at:z.1f}" for at in ends) + " m", *names])
        points = reference.surface.about(window, 0).points
        inside = PartSurface(points[(window[0] @ along < points @ along) & (points @ along < window[1] @ along)])
        return np.asarray(_drawn(reference, inside, view, own, caption))

    return Image.fromarray(np.concatenate(parallel_map(strip, start + length * np.arange(count))))


def _drawn(
    reference: Reference, surface: PartSurface, view: View, things: Sequence[_Marked], caption: str = ""
) -> Image.Image:
    points = _patches(reference, view, [each.head for each in things if each.head])
    paints, order = np.full((len(points), 3), STEEL, np.uint8), np.argsort(points[:, reference.travel])
    for head, colour in ((each.head, each.mark.colour) for each in things if each.head):
        reach = head.center[reference.travel] + np.array([-1, 1]) * head.width * (1 + abs(head.axis[reference.travel]))
        near = order[slice(*np.searchsorted(points[:, reference.travel], reach.astype(np.float32), sorter=order))]
        paints[near[head.holds(points[near])]] = colour
    counts, colours = Counter(each.name for each in things), {each.name: each.mark.colour for each in things}
    legend = {
        _counted(counts[name], name): colours[name]
        for name in ("bolt", "place", *VERDICT_COLOURS, "change", "unwatched zone")
        if counts[name]
    }
    has_room = not caption or counts["bolt"] <= _STRIPS.most_ids
    marks = [e.mark if has_room or e.name != "bolt" else Mark(e.mark.outline, e.mark.colour, "") for e in things]
    return annotate(render(points, view, paints, _backdrop(surface, points)), view, marks, legend, caption)


def _patches(reference: Reference, view: View, heads: Sequence[MeasuredHead]) -> np.ndarray:
    """As many of their points as the view can show."""
    step = max(1, int((reference.spacing * view.pixels_per_mm + 0.05) ** -2 / 3))
    return np.concatenate([NO_POINTS, *(points_of(head)[::step] for head in heads)])


def _backdrop(surface: PartSurface, patches: np.ndarray) -> Backdrop:
    """The coarse surface, wherever there is no patch."""
    is_bare = ~PartSurface(patches).reaches(surface.points, SURFACE_VOXEL_MM / 2)
    return Backdrop(surface.points[is_bare], surface.normals[is_bare])


def _counted(count: int, name: str) -> str:
    return f"{count} {name}" if name in VERDICT_COLOURS else counted(count, name) + " to check" * (name == "place")
