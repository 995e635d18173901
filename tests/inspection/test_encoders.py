"""A vehicle whose profiles come with encoder counts or time stamps, or as (x, z) pairs."""

import json

import numpy as np
import pytest
from inspection.vehicles import by_fastener, heights_of, messages, roll, vehicle, worn

from boltsight.config import Config
from boltsight.formats.wire.decoder import Decoder
from boltsight.formats.wire_options import WireOptions
from boltsight.inspection import make_reference
from boltsight.pipeline import Pipeline
from boltsight.station import Engine, PassSummary, Station

SOUND = vehicle()
WORN, VERDICTS, _ = worn(SOUND)
ROWS = 200


@pytest.fixture(scope="module")
def share_right(pipeline):
    """Of the verdicts that a station gives for a pass. Each array of `for_each_row` is cut as the blocks are."""
    car = make_reference(pipeline, [roll(SOUND).frame()], with_sites=False)
    engine, decoder = Engine(Pipeline("inspect", device="cpu"), {None: car}), Decoder(WireOptions())

    def share_right(rolled, heights, for_each_row=(), **header):
        feed = []
        for at, (topic, text, data) in enumerate(messages(heights, rolled, ROWS, **header)):
            own = {key: values[at * ROWS :][:ROWS].tolist() for key, values in dict(for_each_row).items()}
            feed.append(decoder.arrival([topic, json.dumps(json.loads(text) | own).encode(), data], at * 10**8))
        *_, summary = (event for event in Station(engine, Config()).run(feed) if isinstance(event, PassSummary))
        return np.mean(np.equal([each.verdict for each in by_fastener(SOUND, car, summary.findings)], VERDICTS))

    return share_right


@pytest.fixture(scope="module")
def crawl():
    rolled = roll(WORN, 1, speed=0.15, lead_mm=100)
    return rolled, heights_of(rolled)


def counts_of(rolled, encoder_mm):
    """From a counter of 16 bits, on a wheel that is 2% too small."""
    return {"encoder_counts": np.floor(rolled._places[:, 1] * 1.02 / encoder_mm).astype(int) % 65536}


def test_an_encoder_follows_a_crawl_that_tracking_alone_loses(share_right, crawl):
    assert share_right(*crawl) < 0.8
    for encoder_mm in (0.002, -0.002, 1.0):
        assert share_right(*crawl, counts_of(crawl[0], encoder_mm), encoder_mm=abs(encoder_mm)) == 1


def test_time_stamps_follow_a_rate_that_keeps_changing(share_right, crawl):
    (rolled, heights), rng = crawl, np.random.default_rng(0)
    intervals = [np.full(rng.integers(30, 120), interval) for interval in (2, 9, 3, 8, 1, 7) * 20]
    ticks = np.cumsum(np.concatenate([np.full(ROWS, 6), *intervals]))
    ticks = ticks[ticks < len(heights)]
    assert share_right(rolled, heights[ticks]) < 0.8
    assert share_right(rolled, heights[ticks], {"stamps_ns": 10**18 + 50_000 * ticks}) == 1


@pytest.mark.parametrize(
    "motion", [{"stop": 0.45, "back_mm": 150, "standing": 6000}, {"stop": 0.3, "back_mm": 18, "backward": True}]
)
def test_with_an_encoder_a_halt_and_a_roll_back_cost_no_verdict(share_right, motion):
    rolled = roll(WORN, 3, lead_mm=200, sway_mm=2, **motion)
    assert share_right(rolled, heights_of(rolled), counts_of(rolled, 0.01), encoder_mm=0.01) == 1


def test_an_encoder_that_is_dead_or_dies_does_not_blind_the_scanner(share_right):
    heights = heights_of(rolled := roll(WORN, 2, lead_mm=100))
    counts = counts_of(rolled, 0.1)["encoder_counts"]
    assert share_right(rolled, heights, {"encoder_counts": 0 * counts}, encoder_mm=0.1) == 1
    counts[300:] = counts[300]
    assert share_right(rolled, heights, {"encoder_counts": counts}, encoder_mm=0.1) > 0.4


def test_pairs_at_uneven_x_with_intensities_give_the_verdicts_of_a_height_map(share_right):
    heights, rng = heights_of(rolled := roll(WORN, 2, speed=1.2, lead_mm=100)), np.random.default_rng(0)
    columns = np.sort(rng.random(heights.shape).argsort()[:, :360])
    zs = np.take_along_axis(heights, columns, axis=1)
    xs = np.where(np.isnan(zs), -32768, columns * 10)
    block = np.stack([rng.integers(0, 255, xs.shape), xs, np.nan_to_num(zs * 100).round()], axis=-1).astype("<i2")
    header = {"dtype": "<i2", "channels": ["intensity", "x", "z"], "scale": (0.055, 0.55, 0.01)}
    assert share_right(rolled, block, **header) == 1
