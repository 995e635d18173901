"""Where in a frame a fastener may be: the search network, run over tiles of the frame's height images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from boltsight import geometry
from boltsight.bolts.images import channels, height_image
from boltsight.bolts.layers import count_hidden
from boltsight.bolts.pose import Pose, basis_about
from boltsight.bolts.survey import VOXEL_MM, Survey
from boltsight.bolts.views import LineOfSight, find_views
from boltsight.inference import Graph
from boltsight.threads import parallel_map

#: The network answers once for so many pixels each way.
STRIDE = 4


@dataclass(frozen=True)
class SearchSettings:
    """What the search network's weights depend on."""

    #: The side of a pixel in each image, and the widths in pixels that the network knows.
    pixels_mm: Sequence[float] = (1.0, 2.3)
    widths: Sequence[float] = (8.5, 28.0)
    #: In pixels: a tile's side, and the border of it that only gives the rest its surroundings.
    tile: int = 192
    margin: int = 16
    #: The least logit of a proposal. It is low, as identifying one costs little.
    least_logit: float = -2.0


@dataclass(frozen=True)
class _Rules:
    #: A tile with fewer voxels than this holds no fastener.
    fewest_voxels: int = 30
    #: An image is made if its widest fastener would have so many points across.
    least_across: float = 8.0
    #: So many tiles vote on the scanner's side, each place in them with what its logit has over this.
    voters: int = 6
    vote_logit: float = 1.5
    #: In the channels' own measure, a slope of about 30°. A steeper surface is another view's.
    voting_slope: float = 0.65
    #: The share of the first view's majority that counts in a later one.
    carried_votes: float = 0.4
    #: A side is searched if it has this share of the other's votes, as where pieces face opposite ways.
    least_votes: float = 0.25
    #: Both are searched where this share of the surface is hidden by the rest. Of a closed part, nearly half is.
    closed_share: float = 0.38


_RULES = _Rules()


@dataclass(frozen=True, eq=False)
class Proposal:
    pose: Pose
    logit: float


@dataclass(frozen=True, eq=False)
class _Tile:
    """`corner` is the image's origin, and the rows of `basis` are its axes, the last toward the viewer."""

    voxels: np.ndarray
    corner: np.ndarray
    basis: np.ndarray
    pixel_mm: float
    #: How unevenly its voxels are spread: walls and shadows are what tell the two sides apart.
    relief: float

    def reversed(self, side: int) -> "_Tile":
        """Seen from behind. `side` is in pixels."""
        corner = self.corner + side * self.pixel_mm * self.basis[0]
        return replace(self, corner=corner, basis=self.basis * [[-1], [1], [-1]])


@dataclass(frozen=True, eq=False)
class _Answer:
    proposals: list[Proposal]
    #: How strongly the tile looks like a surface's front.
    votes: float


class Search:
    def __init__(self, network: Graph, settings: SearchSettings) -> None:
        self._network, self._settings = network, settings

    def propose(self, survey: Survey, viewpoint: np.ndarray | None, *, both_sides: bool = False) -> list[Proposal]:
        """The likeliest first. Without a viewpoint, the scanner's side is taken from how the surface looks."""
        answers, toward = list[_Answer](), None
        for view in find_views(survey):
            pairs = self._pairs(survey, view)
            if viewpoint is not None:
                answers += self._read(survey, [self._facing(survey, pair, viewpoint) for pair in pairs])
                continue
            both = self._read(survey, [tile for pair in pairs[: _RULES.voters] for tile in pair])
            votes = _votes(both)
            if toward is None:
                toward = (votes[0] - votes[1]) * view.axis
            # What one scanner saw all faces it, so the first view's votes count in the others too.
            votes += _RULES.carried_votes * np.maximum((toward @ view.axis) * np.array([1, -1]), 0)
            is_closed = _is_closed(survey, [tile for tile, _ in pairs[: _RULES.voters]])
            for side in np.flatnonzero((both_sides or is_closed) | (votes >= _RULES.least_votes * votes.max())):
                answers += both[side::2] + self._read(survey, [pair[side] for pair in pairs[_RULES.voters :]])
        return _distinct([each for answer in answers for each in answer.proposals])

    def toward_scanner(self, survey: Survey) -> np.ndarray:
        """The first view's axis, on the side that looks more like a front."""
        view = find_views(survey)[0]
        both = self._read(survey, [tile for pair in self._pairs(survey, view)[: _RULES.voters] for tile in pair])
        return view.axis * (1 - 2 * np.argmax(_votes(both)))

    def _pairs(self, survey: Survey, view: LineOfSight) -> list[tuple[_Tile, _Tile]]:
        """Each tile from both sides, those with most relief first."""
        finest = _RULES.least_across * survey.finest_pitch / self._settings.widths[1]
        tiles = [tile for mm in self._settings.pixels_mm if mm >= finest for tile in self._tiles(survey, view, mm)]
        return [(tile, tile.reversed(self._settings.tile)) for tile in sorted(tiles, key=lambda tile: -tile.relief)]

    def _tiles(self, survey: Survey, view: LineOfSight, pixel_mm: float) -> list[_Tile]:
        """The frame is sorted into cells as wide as a margin, and a tile is a square of those."""
        basis, cell_mm = basis_about(view.axis), self._settings.margin * pixel_mm
        flat, step = basis * [[1], [1], [0]], self._settings.tile // self._settings.margin - 2
        cells = geometry.voxel_grid(geometry.transform(survey.voxels.centroids, flat.T), cell_mm)
        places = np.floor(cells.centroids[:, :2].astype(np.float64) / cell_mm)
        origin = places[cells.counts >= np.median(cells.counts) / 4].min(axis=0)
        wanted = places if view.anchors is None else np.floor(view.anchors @ basis[:2].T / cell_mm)
        tiles = []
        for first in origin + step * np.unique((wanted - origin) // step, axis=0):
            beyond = abs(places - first - (step - 1) / 2).max(axis=1) - step / 2
            own = cells.counts[beyond < 0]
            if own.sum() >= _RULES.fewest_voxels:
                voxels = cells.members(beyond < 1)
                depth = survey.voxels.centroids[voxels[len(voxels) // 2]] @ basis[2]
                corner = np.append((first - 1) * cell_mm, depth) @ basis
                tiles.append(_Tile(voxels, corner, basis, pixel_mm, float(own.std() * len(own) / pixel_mm**2)))
        return tiles

    @staticmethod
    def _facing(survey: Survey, pair: tuple[_Tile, _Tile], viewpoint: np.ndarray) -> _Tile:
        tile = pair[0]
        return pair[int((viewpoint - survey.voxels.centroids[tile.voxels].mean(axis=0)) @ tile.basis[2] < 0)]

    def _read(self, survey: Survey, tiles: list[_Tile]) -> list[_Answer]:
        def read(tile: _Tile) -> _Answer:
            side = self._settings.tile
            heights = render(survey, tile.voxels, tile.corner, tile.basis / tile.pixel_mm, (side, side))
            image, border = channels(heights), self._settings.margin // STRIDE
            said = {name: array[0] for name, array in self._network.run({"image": image[None]}).items()}
            votes = np.maximum(said["front"] - _RULES.vote_logit, 0) * voting(image)
            return _Answer(self._peaks(tile, heights, said), float(votes[border:-border, border:-border].sum()))

        return parallel_map(read, tiles)

    def _peaks(self, tile: _Tile, heights: np.ndarray, said: dict[str, np.ndarray]) -> list[Proposal]:
        # One row more than its own, so that no fastener falls between two tiles.
        border, logits, proposals = self._settings.margin // STRIDE - 1, said["center"], []
        for i, j in border + np.argwhere(logits[border:-border, border:-border] > self._settings.least_logit):
            if logits[i, j] < logits[i - 1 : i + 2, j - 1 : j + 2].max():
                continue
            dx, dy, log_radius, nx, ny = said["pose"][:, i, j].tolist()
            x, y, radius, axis = STRIDE * (j + dx), STRIDE * (i + dy), np.exp(log_radius), _leaning(nx, ny)
            if (z := _top(heights, x, y, radius, axis)) is not None:
                center = tile.corner + tile.pixel_mm * np.array([x, y, z]) @ tile.basis
                proposals.append(Proposal(Pose(center, axis @ tile.basis, radius * tile.pixel_mm), float(logits[i, j])))
        return proposals


def voting(image: np.ndarray) -> np.ndarray:
    """The cells that have a say in the scanner's side: those on a surface that faces this view."""
    cells = image[:, STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]
    return (cells[0] >= 0) & (np.hypot(cells[1], cells[2]) < _RULES.voting_slope)


def render(
    survey: Survey, voxels: np.ndarray, corner: np.ndarray, to_pixels: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """The height image of some voxels' points. Their centroids do for pixels that are wider than they are."""
    is_fine = np.linalg.norm(to_pixels[0]) * VOXEL_MM > 0.75
    points = survey.points.take(survey.voxels.members(voxels), 0) if is_fine else survey.voxels.centroids[voxels]
    return height_image(geometry.transform(points, to_pixels.T, -to_pixels @ corner), *shape)


def _is_closed(survey: Survey, tiles: Sequence[_Tile]) -> bool:
    """Whether they show a part from two opposite sides, so that both are fronts."""
    spacing = max(VOXEL_MM, survey.finest_pitch)
    views = [geometry.transform(survey.voxels.centroids[tile.voxels], tile.basis.T) for tile in tiles]
    return sum(count_hidden(each, spacing) for each in views) > _RULES.closed_share * sum(map(len, views))


def _votes(both: Sequence[_Answer]) -> np.ndarray:
    """For each side, from answers that alternate between them."""
    return np.array([sum(answer.votes for answer in both[side::2]) for side in (0, 1)], np.float64)


def _leaning(x: float, y: float) -> np.ndarray:
    axis = np.array([x, y, np.sqrt(max(0.2, 1 - x * x - y * y))])
    return axis / np.linalg.norm(axis)


def _top(heights: np.ndarray, x: float, y: float, radius: float, axis: np.ndarray) -> float | None:
    """The middle height on a ring about (x, y) that leans as the axis does. None where it is all but empty."""
    turns = np.arange(48) * np.pi / 24
    ring = (radius * np.tile([0.65, 0.85], 24) * np.array([np.cos(turns), np.sin(turns)])).T @ basis_about(axis)[:2]
    columns, rows = np.clip(ring[:, :2] + (x, y), 0, len(heights) - 1).astype(int).T
    found = heights[rows, columns] - ring[:, 2]
    found = np.sort(found[np.isfinite(found)])
    return float(found[len(found) // 2]) if len(found) >= 3 else None


def _distinct(proposals: list[Proposal]) -> list[Proposal]:
    """Without those that a likelier one repeats, from another tile, image or view."""
    proposals = sorted(proposals, key=lambda each: -each.logit)
    if not proposals:
        return proposals
    centers = np.array([each.pose.center for each in proposals])
    kept = []
    for place, others in enumerate(geometry.knn(centers, 6)[0]):
        pose = proposals[place].pose
        rivals = (proposals[other].pose for other in others if other < place)
        if not any(pose.is_near(rival, 0.35) and pose.axis @ rival.axis > 0.85 for rival in rivals):
            kept.append(proposals[place])
    return kept
