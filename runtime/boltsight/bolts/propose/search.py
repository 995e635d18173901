"""Where in a frame a fastener may be: the search network, run over tiles of the frame's height maps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from boltsight.bolts.propose.channels import MEASURED, SLOPE_X, SLOPE_Y, GridBounds, channels, extent
from boltsight.bolts.propose.overhangs import view_under_overhangs
from boltsight.bolts.propose.proposals import STRIDE, Proposals, merged, peaks
from boltsight.bolts.propose.views import CLOSED_PART_SHARE, LineOfSight, cells_about, find_views
from boltsight.geometry.survey import Survey
from boltsight.geometry.tiles import Tile, tiles_of
from boltsight.inference import Graph
from boltsight.inference.session import Arrays
from boltsight.threads import parallel_map

#: In pixels. The network takes images whose sides are multiples of this.
GRAIN = 2 * STRIDE

# An image is made only if the widest fastener that it can show would have this many points across.
_LEAST_POINTS_ACROSS = 8.0
# In widths of the widest fastener: a later view shows so much about the surfaces that it is needed for.
_SURROUNDING_WIDTHS = 0.85
# This many tiles of a view vote on the side that the scanner is on. Only they may have to be searched twice.
_VOTING_TILES = 6
# A cell's vote is what its logit has over this, so that a cell in doubt has no vote.
_LEAST_VOTING_LOGIT = 1.5
# A slope of about 30°, as the channels give it. A steeper surface belongs to another view, and does not vote.
_STEEPEST_VOTING_SLOPE = 0.65
# All that one scanner saw faces it. So this share of the first view's majority counts in each later view.
_CARRIED_VOTE_SHARE = 0.4
# If this share of the votes is for the far side, the vote is not clear. Its tiles are then searched from there too.
_UNCLEAR_VOTE_SHARE = 0.1
# A side is searched if it has this share of the other side's votes, as it does where pieces face opposite ways.
_SEARCHED_VOTE_SHARE = 0.25


@dataclass(frozen=True)
class SearchSettings:
    """What the search network's weights depend on. The fields' names are keys in a model's metadata."""

    #: The side of a pixel, for each of the images that are made.
    pixels_mm: Sequence[float] = (1.0, 2.3)
    #: In pixels: the least and the greatest width of a fastener that the network knows.
    widths: Sequence[float] = (8.5, 28.0)
    #: In pixels: a tile's side.
    tile: int = 192
    #: In pixels: a tile's border. It proposes nothing, and only shows the network the surroundings of the rest.
    margin: int = 16
    #: The least logit of a proposal.
    least_logit: float = -1.6


class _TileImage(NamedTuple):
    """The part of a tile's height map that is searched."""

    tile: Tile
    #: The row and the column of the tile at which it begins.
    top: int
    left: int
    heights: np.ndarray
    #: For each cell, whether it votes.
    is_voting: np.ndarray


@dataclass(frozen=True, eq=False)
class _TileResult:
    proposals: Proposals
    #: How strongly the tile looks like the front of a surface, and how strongly like its back.
    front_votes: float = 0.0
    back_votes: float = 0.0


_EMPTY_TILE = _TileResult(Proposals.of([]))


@dataclass(eq=False)
class _SideVote:
    """One view's vote on the side that the scanner is on. The near side is the one that is likelier at first."""

    #: It points to the near side, which the tiles face.
    axis: np.ndarray
    tiles: list[Tile]
    #: The first view's votes for the near side.
    carried_votes: float
    needs_both_sides: bool
    #: The results of the voting tiles.
    near_results: list[_TileResult] = field(default_factory=list)
    #: Their results from the far side. Empty where the vote was clear without them.
    far_results: list[_TileResult] = field(default_factory=list)

    @property
    def voting_tiles(self) -> list[Tile]:
        return self.tiles[:_VOTING_TILES]

    @property
    def other_tiles(self) -> list[Tile]:
        return self.tiles[_VOTING_TILES:]

    @property
    def near_votes(self) -> float:
        return self.carried_votes + sum(each.front_votes for each in self.near_results)

    @property
    def far_votes(self) -> float:
        if self.far_results:
            return sum(each.front_votes for each in self.far_results)
        return sum(each.back_votes for each in self.near_results)

    @property
    def is_unclear(self) -> bool:
        return self.far_votes >= _UNCLEAR_VOTE_SHARE * (self.near_votes + self.far_votes)

    @property
    def searches_near_side(self) -> bool:
        return self._is_enough(self.near_votes)

    @property
    def searches_far_side(self) -> bool:
        return bool(self.far_results) and self._is_enough(self.far_votes)

    @property
    def winning_results(self) -> list[_TileResult]:
        near = self.near_results if self.searches_near_side else []
        far = self.far_results if self.searches_far_side else []
        return near + far

    @property
    def tiles_to_search(self) -> list[Tile]:
        """The other tiles, from each side that has won."""
        near = self.other_tiles if self.searches_near_side else []
        far = [tile.reversed() for tile in self.other_tiles] if self.searches_far_side else []
        return near + far

    @property
    def majority(self) -> np.ndarray:
        """A vector toward the side that has won, as long as its lead."""
        if self.far_results and self.searches_near_side != self.searches_far_side:
            # That the losing side looks like a back is evidence too. So this is the mean of both sides' opinions.
            return (self.carried_votes + (_lead(self.near_results) - _lead(self.far_results)) / 2) * self.axis
        return (self.near_votes - self.far_votes) * self.axis

    def _is_enough(self, votes: float) -> bool:
        return self.needs_both_sides or votes >= _SEARCHED_VOTE_SHARE * max(self.near_votes, self.far_votes)


class Search:
    def __init__(self, network: Graph, settings: SearchSettings) -> None:
        self._network = network
        self._settings = settings

    def propose(self, survey: Survey, viewpoint: np.ndarray | None, *, both_sides: bool = False) -> Proposals:
        """The likeliest first. Without a viewpoint, the scanner's side is taken from how the surface looks."""
        views = find_views(survey)
        if viewpoint is None:
            (first,) = self._vote(survey, views[:1], np.zeros(3), both_sides)
            votes = [first, *self._vote(survey, views[1:], _CARRIED_VOTE_SHARE * first.majority, both_sides)]
            results = [result for vote in votes for result in vote.winning_results]
            tiles = [tile for vote in votes for tile in vote.tiles_to_search]
            views = [view.facing(vote.majority) for view, vote in zip(views, votes, strict=True)]
        else:
            results = []
            tiles = [tile.facing(viewpoint) for view in views for tile in self._tiles(survey, view)]
            views = [view.facing(viewpoint - view.anchors.mean(axis=0)) for view in views]
        if aslant := view_under_overhangs(survey, views):
            tiles += self._tiles(survey, aslant)
        (more_results,) = self._search_tiles(survey, [tiles])
        return merged([each.proposals for each in results + more_results])

    def toward_scanner(self, survey: Survey) -> np.ndarray:
        """The first view's axis, pointing to the side that looks more like a front."""
        (vote,) = self._vote(survey, find_views(survey)[:1], np.zeros(3), both_sides=True)
        return vote.axis if vote.near_votes >= vote.far_votes else -vote.axis

    def _vote(self, survey: Survey, views: list[LineOfSight], carried: np.ndarray, both_sides: bool) -> list[_SideVote]:
        """`carried` is the majority that an earlier vote adds to these."""
        votes = parallel_map(lambda view: self._begin_vote(survey, view, carried, both_sides), views)
        near_tiles = [vote.voting_tiles for vote in votes]
        for vote, results in zip(votes, self._search_tiles(survey, near_tiles), strict=True):
            vote.near_results = results
        open_votes = [vote for vote in votes if vote.needs_both_sides or vote.is_unclear]
        far_tiles = [[tile.reversed() for tile in vote.voting_tiles] for vote in open_votes]
        for vote, results in zip(open_votes, self._search_tiles(survey, far_tiles), strict=True):
            vote.far_results = results
        return votes

    def _begin_vote(self, survey: Survey, view: LineOfSight, carried: np.ndarray, both_sides: bool) -> _SideVote:
        carried_votes = float(carried @ view.axis)
        # Where nothing is carried, the upper side is the likelier one.
        axis = view.axis * np.copysign(1, carried_votes or view.axis[2])
        tiles = self._tiles(survey, view._replace(axis=axis))
        if len(tiles) > _VOTING_TILES:
            tiles.sort(key=lambda tile: -tile.roughness(survey))
        needs_both_sides = both_sides or _is_closed(survey, tiles[:_VOTING_TILES])
        return _SideVote(axis, tiles, abs(carried_votes), needs_both_sides)

    def _tiles(self, survey: Survey, view: LineOfSight) -> list[Tile]:
        settings = self._settings
        _, widest = settings.widths
        finest_pixel_mm = _LEAST_POINTS_ACROSS * survey.finest_spacing / widest
        tiles = []
        for pixel_mm in settings.pixels_mm:
            if pixel_mm >= finest_pixel_mm:
                reach_mm = _SURROUNDING_WIDTHS * widest * pixel_mm
                only = None if view.is_first else cells_about(survey, view.anchors, reach_mm)
                tiles += tiles_of(survey, view.axis, pixel_mm, settings.tile, settings.margin, only)
        return tiles

    def _search_tiles(self, survey: Survey, groups: list[list[Tile]]) -> list[list[_TileResult]]:
        """Run the network on all groups together, and give the results group by group."""
        tiles = [tile for group in groups for tile in group]
        results = iter(self._network.run_each(tiles, partial(self._prepare, survey), self._read))
        return [[result or _EMPTY_TILE for result in islice(results, len(group))] for group in groups]

    def _prepare(self, survey: Survey, tile: Tile) -> tuple[Arrays, _TileImage] | None:
        """The network's inputs. None where the tile has points only in its margins."""
        margin = self._settings.margin
        heights = tile.heights(survey)
        filled = extent(heights)
        if max(filled.top, filled.left) >= self._settings.tile - margin or min(filled.bottom, filled.right) <= margin:
            return None
        top = left = 0
        if self._network.takes_smaller:
            top, left, bottom, right = _with_empty_border(filled)
            heights = np.ascontiguousarray(heights[top:bottom, left:right])
        image = channels(heights)
        return {"image": image}, _TileImage(tile, top, left, heights, voting(image))

    def _read(self, image: _TileImage, outputs: Arrays) -> _TileResult:
        tile = image.tile
        own = self._own_cells(image)
        in_pixels = peaks(outputs["center"], outputs["pose"], image.heights, own, self._settings.least_logit)
        proposals = Proposals(
            centers=tile.corner + tile.pixel_mm * np.add(in_pixels.centers, (image.left, image.top, 0)) @ tile.basis,
            axes=in_pixels.axes @ tile.basis,
            radii=in_pixels.radii * tile.pixel_mm,
            logits=in_pixels.logits,
        )
        window = np.s_[own.top : own.bottom, own.left : own.right]
        front_logits = outputs["front"][window][image.is_voting[window]]
        return _TileResult(proposals, front_votes=_count_votes(front_logits), back_votes=_count_votes(-front_logits))

    def _own_cells(self, image: _TileImage) -> GridBounds:
        """The image's cells that are not in the margin, and one more each way, so that no fastener falls between."""
        first = self._settings.margin - STRIDE
        end = self._settings.tile - self._settings.margin + STRIDE
        rows, columns = image.heights.shape
        return GridBounds(
            top=max(0, first - image.top) // STRIDE,
            left=max(0, first - image.left) // STRIDE,
            bottom=min(end - image.top, rows) // STRIDE,
            right=min(end - image.left, columns) // STRIDE,
        )


def voting(image: np.ndarray) -> np.ndarray:
    """From an image's channels, a mask of the cells that vote on the scanner's side: those that face this view."""
    cells = image[:, STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]
    has_height = cells[MEASURED] >= 0
    is_level = cells[SLOPE_X] ** 2 + cells[SLOPE_Y] ** 2 < _STEEPEST_VOTING_SLOPE**2
    return has_height & is_level


def _lead(results: Sequence[_TileResult]) -> float:
    """How much more the tiles look like a front than like a back."""
    return sum(each.front_votes - each.back_votes for each in results)


def _count_votes(logits: np.ndarray) -> float:
    return float(np.maximum(logits - _LEAST_VOTING_LOGIT, 0).sum())


def _with_empty_border(filled: GridBounds) -> GridBounds:
    """In whole grains. Without a border, the network would take the surface to go on beyond the image."""
    return GridBounds(
        top=max(0, (filled.top - STRIDE) // GRAIN * GRAIN),
        left=max(0, filled.left - GRAIN),
        bottom=(filled.bottom + STRIDE + GRAIN - 1) // GRAIN * GRAIN,
        right=filled.right + GRAIN,
    )


def _is_closed(survey: Survey, tiles: Sequence[Tile]) -> bool:
    """Whether the tiles show a part from two opposite sides, so that both are fronts."""
    counts = parallel_map(lambda tile: tile.hidden(survey), tiles)
    return sum(each.hidden for each in counts) > CLOSED_PART_SHARE * sum(each.total for each in counts)
