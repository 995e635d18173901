"""Where in a frame a fastener may be: the search network, run over tiles of the frame's height images."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from boltsight.bolts.propose.channels import channels, extent
from boltsight.bolts.propose.proposals import STRIDE, Proposals, merged, peaks
from boltsight.bolts.propose.views import find_views
from boltsight.geometry.survey import Survey
from boltsight.geometry.tiles import LineOfSight, Tile, tiles_of
from boltsight.inference import Graph
from boltsight.inference.session import Arrays
from boltsight.threads import parallel_map

#: The network takes images whose sides are multiples of this.
GRAIN = 2 * STRIDE


@dataclass(frozen=True)
class SearchSettings:
    """What the search network's weights depend on."""

    #: The side of a pixel in each image, and the widths in pixels that the network knows.
    pixels_mm: Sequence[float] = (1.0, 2.3)
    widths: Sequence[float] = (8.5, 28.0)
    #: In pixels: a tile's side, and the border of it that only gives the rest its surroundings.
    tile: int = 192
    margin: int = 16
    #: The least logit of a proposal.
    least_logit: float = -1.6


@dataclass(frozen=True)
class _SearchRules:
    #: An image is made if its widest fastener would have so many points across.
    least_across: float = 8.0
    #: So many tiles vote on the scanner's side, each place in them with what its logit has over this.
    voters: int = 6
    vote_logit: float = 1.5
    #: In the channels' own measure, a slope of about 30°. A steeper surface is another view's.
    voting_slope: float = 0.65
    #: The share of the first view's majority that counts in a later one.
    carried_votes: float = 0.4
    #: The voters are turned round where this share of their votes says that they were seen from behind.
    doubting_votes: float = 0.1
    #: A side is searched if it has this share of the other's votes, as where pieces face opposite ways.
    least_votes: float = 0.25
    #: Both are searched where this share of the surface is hidden by the rest. Of a closed part, nearly half is.
    closed_share: float = 0.38


_RULES = _SearchRules()


@dataclass(frozen=True, eq=False)
class _Answer:
    proposals: Proposals
    #: How strongly the tile looks like a surface's front, and like its back.
    front: float = 0.0
    back: float = 0.0


_NOTHING = _Answer(Proposals.of([]))


class _Picture(NamedTuple):
    """The part of a tile's image that is searched, from its row `top` and its column `left` on."""

    tile: Tile
    top: int
    left: int
    heights: np.ndarray
    is_voting: np.ndarray


@dataclass(eq=False)
class _Poll:
    """One view's vote on the scanner's side. Its tiles face the likelier one, which is side 0."""

    axis: np.ndarray
    tiles: list[Tile]
    carried: float
    #: The voters' answers for each side, as far as they were asked.
    answers: list[list[_Answer]] = field(default_factory=list)
    needs_both: bool = False

    @property
    def voters(self) -> list[Tile]:
        return self.tiles[: _RULES.voters]

    @property
    def votes(self) -> tuple[float, float]:
        """For each side. Until the voters are turned round, the first side's answers speak for both."""
        near, far = self.answers
        return self.carried + sum(each.front for each in near), sum([a.front for a in far] or [a.back for a in near])

    @property
    def sides(self) -> list[int]:
        enough = 0 if self.needs_both else _RULES.least_votes * max(self.votes)
        return [side for side in (0, 1) if self.votes[side] >= enough and self.answers[side]]

    @property
    def toward(self) -> np.ndarray:
        return (self.votes[0] - self.votes[1]) * self.axis


class Search:
    def __init__(self, network: Graph, settings: SearchSettings) -> None:
        self._network, self._settings = network, settings

    def propose(self, survey: Survey, viewpoint: np.ndarray | None, *, both_sides: bool = False) -> Proposals:
        """The likeliest first. Without a viewpoint, the scanner's side is taken from how the surface looks."""
        views, answers = find_views(survey), list[_Answer]()
        if viewpoint is None:
            polls = self._polls(survey, views[:1], np.zeros(3), both_sides)
            # What one scanner saw all faces it, so the first view's votes count in the others too.
            polls += self._polls(survey, views[1:], _RULES.carried_votes * polls[0].toward, both_sides)
            answers = [each for poll in polls for side in poll.sides for each in poll.answers[side]]
            rest = [(tile, side) for poll in polls for side in poll.sides for tile in poll.tiles[_RULES.voters :]]
            tiles = [tile.reversed() if side else tile for tile, side in rest]
        else:
            tiles = [tile.facing(viewpoint) for view in views for tile in self._tiles(survey, view)]
        return merged([each.proposals for each in (*answers, *self._read(survey, [tiles])[0])])

    def toward_scanner(self, survey: Survey) -> np.ndarray:
        """The first view's axis, on the side that looks more like a front."""
        (poll,) = self._polls(survey, find_views(survey)[:1], np.zeros(3), both_sides=True)
        return poll.axis * (1 if poll.votes[0] >= poll.votes[1] else -1)

    def _polls(self, survey: Survey, views: list[LineOfSight], toward: np.ndarray, both_sides: bool) -> list[_Poll]:
        def begin(view: LineOfSight) -> _Poll:
            lean = float(toward @ view.axis)
            view = LineOfSight(view.axis * np.copysign(1, lean or view.axis[2]), view.anchors)
            tiles = self._tiles(survey, view)
            if len(tiles) > _RULES.voters:
                tiles.sort(key=lambda tile: -tile.roughness(survey))
            poll = _Poll(view.axis, tiles, abs(lean))
            poll.needs_both = both_sides or _is_closed(survey, poll.voters)
            return poll

        polls = parallel_map(begin, views)
        for poll, answers in zip(polls, self._read(survey, [poll.voters for poll in polls]), strict=True):
            poll.answers = [answers, []]
        unsure = [poll for poll in polls if poll.needs_both or poll.votes[1] >= _RULES.doubting_votes * sum(poll.votes)]
        turned = [[tile.reversed() for tile in poll.voters] for poll in unsure]
        for poll, answers in zip(unsure, self._read(survey, turned), strict=True):
            poll.answers[1] = answers
        return polls

    def _tiles(self, survey: Survey, view: LineOfSight) -> list[Tile]:
        settings = self._settings
        finest = _RULES.least_across * survey.finest_spacing / settings.widths[1]
        pixels_mm = [mm for mm in settings.pixels_mm if mm >= finest]
        return [tile for mm in pixels_mm for tile in tiles_of(survey, view, mm, settings.tile, settings.margin)]

    def _read(self, survey: Survey, groups: list[list[Tile]]) -> list[list[_Answer]]:
        tiles = [each for some in groups for each in some]
        answers = iter(self._network.run_each(tiles, partial(self._picture, survey), self._answer))
        return [[each or _NOTHING for each in islice(answers, len(some))] for some in groups]

    def _picture(self, survey: Survey, tile: Tile) -> tuple[Arrays, _Picture] | None:
        """None where it has nothing but its margins."""
        heights, side, margin = tile.heights(survey), self._settings.tile, self._settings.margin
        top, left, bottom, right = extent(heights)
        if max(top, left) >= side - margin or min(bottom, right) <= margin:
            return None
        if self._network.takes_smaller:
            # Some of the emptiness stays, so that the surface does not seem to go on beyond the image.
            top, left = max(0, (top - STRIDE) // GRAIN * GRAIN), max(0, left - GRAIN)
            heights = np.ascontiguousarray(heights[top : -(-(bottom + STRIDE) // GRAIN) * GRAIN, left : right + GRAIN])
        else:
            top = left = 0
        image = channels(heights)
        return {"image": image}, _Picture(tile, top, left, heights, voting(image))

    def _answer(self, picture: _Picture, said: Arrays) -> _Answer:
        (tile, top, left, heights, is_voting), settings = picture, self._settings
        # One row more than its own, so that no fastener falls between two tiles.
        first, last = settings.margin - STRIDE, settings.tile - settings.margin + STRIDE
        i, j = max(0, first - top) // STRIDE, max(0, first - left) // STRIDE
        rows, columns = min(last - top, heights.shape[0]) // STRIDE, min(last - left, heights.shape[1]) // STRIDE
        found = peaks(said["center"], said["pose"], heights, (i, j, rows, columns), settings.least_logit)
        centers = tile.corner + tile.pixel_mm * np.add(found.centers, (left, top, 0)) @ tile.basis
        found = Proposals(centers, found.axes @ tile.basis, found.radii * tile.pixel_mm, found.logits)
        logits = said["front"][i:rows, j:columns][is_voting[i:rows, j:columns]]
        return _Answer(found, *(float(np.maximum(sign * logits - _RULES.vote_logit, 0).sum()) for sign in (1, -1)))


def voting(image: np.ndarray) -> np.ndarray:
    """The cells that have a say in the scanner's side: those on a surface that faces this view."""
    cells = image[:, STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]
    return (cells[0] >= 0) & (cells[1] ** 2 + cells[2] ** 2 < _RULES.voting_slope**2)


def _is_closed(survey: Survey, tiles: Sequence[Tile]) -> bool:
    """Whether they show a part from two opposite sides, so that both are fronts."""
    counts = parallel_map(lambda tile: tile.hidden(survey), tiles)
    return sum(hidden for hidden, _ in counts) > _RULES.closed_share * sum(count for _, count in counts)
