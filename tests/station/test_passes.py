"""Which pass a frame or a loss belongs to, and when a pass ends or is carried on."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest
from inspection.plates import plate, points_of
from station.depot import LOOSE, NOTHING, OTHER, SOUND, Depot, RememberingEngine

WHOLE, ONE_LOST = (True, 0), (False, 1)


@pytest.fixture
def depot(engine, tmp_path):
    yield (depot := Depot(engine, tmp_path))
    depot.close()


def test_a_summary_says_when_against_what_and_by_which_model(depot, cover):
    start_ns = depot.now_ns + 1000
    depot.send(SOUND, 1, 17, vehicle="A", sensor="left")
    depot.wait(2)
    depot.send(NOTHING, 2, 17.0, True, part=None, track=3, sensor="left")
    (summary,) = depot.summaries
    assert (summary["pass"], summary["sound"], summary["ended"], summary["revision"]) == (17, True, "flag", 1)
    assert (summary["start_ns"], summary["end_ns"]) == (start_ns, depot.now_ns)
    assert summary["header"] == {"track": 3, "vehicle": "A"}
    assert summary["reference"] == {"name": "cover.yaml", "sha256": hashlib.sha256(cover.read_bytes()).hexdigest()}
    assert summary["models"] == {"bolts": depot.engine.pipeline.models["bolts"].sha256}


@pytest.mark.parametrize(
    "wrong", [{"pass_end": "false"}, {"pass_end": 2}, {"pass": ["A"]}, {"pass": True}, {"part": {"name": "cover"}}]
)
def test_a_key_of_the_wrong_type_is_an_error_that_counts_against_the_pass(depot, wrong):
    depot.send(SOUND, 1, "A", **wrong)
    depot.send(SOUND, 2, "A", True)
    assert depot.results[0].error.startswith(f"{next(iter(wrong))} must be")
    assert depot.told("A") == [ONE_LOST]


def test_a_gap_counts_against_the_passes_on_both_sides_but_not_one_that_its_sender_ended(depot):
    depot.send(SOUND, 1, "A", True)
    depot.send(SOUND, 3, "B")
    depot.send(SOUND, 5, "C", True)
    depot.send(SOUND, 6, "D", True)
    depot.wait(31)
    assert [depot.told(name) for name in "ABCD"] == [[WHOLE], [(False, 2)], [ONE_LOST], [WHOLE]]


def test_a_gap_that_shows_only_the_next_day_revises_the_pass_before_it(depot):
    depot.send(SOUND, 1, "A")
    depot.wait(86_400)
    depot.start()
    depot.send(SOUND, 3, "B", True)
    assert (depot.told("A"), [each["revision"] for each in depot.of("A")]) == ([WHOLE, ONE_LOST], [1, 2])


@pytest.mark.parametrize("apart", [{"topic": "other"}, {"sensor": "right"}])
def test_one_senders_losses_do_not_count_against_anothers_pass(depot, apart):
    depot.send(SOUND, 1, "A", sensor="left")
    depot.send(SOUND, 1, "B", **apart)
    depot.send(SOUND, 3, "B", **apart)
    depot.send(OTHER, 4, "B", **apart)
    depot.send(SOUND, 5, None, refusal="too short", **apart)
    depot.wait(31)
    assert (depot.told("A"), depot.told("B")) == ([WHOLE], [(False, 3)])


def test_an_unreadable_message_counts_against_what_it_could_have_been(depot):
    depot.send(SOUND, None, "A", topic="a")
    depot.send(SOUND, None, "B", topic="b")
    depot.send(SOUND, 1, "C", True, topic="c")
    depot.garbage("a")
    depot.garbage()
    depot.send(SOUND, 2, "D", True, topic="c")
    depot.send(SOUND, None, "E", True, topic="e")
    depot.wait(31)
    depot.send(SOUND, None, "F", True, topic="f")
    assert [depot.told(name) for name in "ABCDEF"] == [[(False, 2)], [ONE_LOST], [WHOLE], [WHOLE], [ONE_LOST], [WHOLE]]


def test_a_frame_without_a_part_takes_its_passs_and_a_misspelt_one_is_lost(depot):
    depot.send(SOUND, 1, "A")
    depot.send(LOOSE, 2, "A", True, part=None)
    depot.send(LOOSE, 3, "B", part="Cover")
    depot.send(LOOSE, 4, "B", part=None)
    depot.send(SOUND, 5, "B", True)
    assert (depot.of("A")[0]["counts"]["loose"], depot.told("A"), depot.told("B")) == (1, [(False, 0)], [(False, 2)])
    assert len(depot.summaries) == 2


def test_under_a_default_reference_the_first_frame_may_omit_its_part_too(engine):
    depot = Depot(RememberingEngine(engine.pipeline, {None: engine.references["cover"]}))
    depot.send(LOOSE, 1, "A", part=None)
    depot.send(SOUND, 2, "A", True)
    assert [(each["part"], each["counts"]["loose"]) for each in depot.summaries] == [("cover", 1)]


def test_each_part_of_a_pass_has_its_own_summary_and_its_own_failures(depot):
    depot.send(SOUND, 1, "A")
    depot.send(OTHER, 2, "A", part="lid")
    depot.send(NOTHING, 3, "A", True, part=None)
    assert (depot.told("A"), depot.told("A", "lid")) == ([WHOLE], [ONE_LOST])
    assert {each["cause"] for each in depot.of("A", "lid")[0]["inspection"]} == {"unaligned"}


def test_a_pass_whose_frames_were_all_refused_has_a_summary(depot):
    depot.send(SOUND, 1, "A", True, refusal="too short")
    depot.send(SOUND, 2, "B", True, part="wheel")
    (refused,), (unknown,) = depot.of("A"), depot.of("B", "wheel")
    assert (refused["sound"], refused["counts"]["unseen"], refused["counts"]["frames_lost"]) == (False, 6, 1)
    assert (unknown["sound"], unknown["inspection"], "'wheel'" in unknown["error"]) == (False, None, True)


def test_a_frame_of_no_pass_lists_every_bolt_and_spoils_its_senders_pass_only_by_an_alarm(depot):
    half = SOUND[SOUND[:, 0] < 25]
    for seq, (points, name) in enumerate([(half, "A"), (half, None), (SOUND, "A")]):
        depot.send(points, seq, name, seq == 2)
    for seq, (points, name) in enumerate([(SOUND, "B"), (LOOSE, None), (SOUND, "B")], 3):
        depot.send(points, seq, name, seq == 5)
    assert [len(result.inspection) for result in depot.results[:2]] == [4, 6]
    assert (depot.told("A"), depot.told("B")) == ([WHOLE], [ONE_LOST])


@pytest.mark.parametrize(
    ("end", "pause_s", "carried_on"), [(True, 29, True), (True, 31, False), (None, 620, True), (None, 640, False)]
)
@pytest.mark.parametrize("restart", [False, True])
def test_a_pass_is_carried_on_for_a_while_and_forgets_no_verdict(depot, end, pause_s, carried_on, restart):
    depot.send(LOOSE, 1, "A", end)
    depot.wait(pause_s)
    if restart:
        depot.start()
    depot.send(SOUND, 2, "A", True)
    told = [(each["revision"], each["counts"]["loose"], each["counts"]["frames"]) for each in depot.of("A")]
    assert told == [(1, 1, 1), (2, 1, 2) if carried_on else (1, 0, 1)]


def test_a_frame_that_was_overtaken_is_not_lost_and_a_second_end_mark_is_no_news(depot):
    depot.send(SOUND, 1, "A")
    depot.send(SOUND, 3, "A", True)
    depot.send(SOUND, 2, "A")
    depot.wait(1.1)
    depot.send(NOTHING, 4, "A", True)
    assert (depot.told("A"), depot.of("A")[1]["ended"]) == ([ONE_LOST, WHOLE], "flag")


def test_an_end_waits_a_moment_for_the_sensors_that_have_not_flagged_it(depot):
    for seq, name in enumerate("AB"):
        depot.send(SOUND, 2 * seq, name, sensor="left")
        if name == "A":
            depot.send(SOUND, 0, name, sensor="right")
        depot.send(SOUND, 2 * seq + 1, name, True, sensor="left")
        assert depot.of(name) == []
    depot.send(LOOSE, 1, "B", True, sensor="right")
    assert (depot.told("A"), depot.told("B")) == ([], [(False, 0)])
    depot.wait(1.1)
    assert (depot.told("A"), depot.of("A")[0]["ended"]) == ([WHOLE], "flag")


def test_a_senders_restart_within_a_pass_interrupts_it_but_one_between_passes_does_not(depot):
    for seq, name in ((7, "A"), (0, "B"), (1, "B"), (0, "B")):
        depot.send(SOUND, seq, name)
    depot.wait(31)
    assert [(each["sound"], each["interrupted"]) for each in depot.summaries] == [(True, False), (False, True)]


@pytest.mark.parametrize(("seqs", "last"), [((1, 2), WHOLE), ((1, 3), ONE_LOST), ((None, None), (False, 0))])
@pytest.mark.parametrize("graceful", [False, True])
def test_a_pass_is_sound_across_a_restart_only_where_its_numbers_vouch(depot, seqs, last, graceful):
    depot.send(SOUND, seqs[0], "A")
    if graceful:
        depot.stop()
    depot.start()
    depot.send(SOUND, seqs[1], "A", True)
    assert depot.told("A") == [(False, 0)] * graceful + [last]


def test_a_frame_that_was_in_the_queue_at_a_kill_is_not_forgotten(engine, tmp_path):
    depot = Depot(engine, tmp_path, held=True)
    depot.send(SOUND, 1, "A")
    depot.work()
    depot.send(LOOSE, 2, "A", True)
    depot.start()
    depot.wait(1)
    depot.wait(31)
    assert [(each["ended"], each["sound"], each["interrupted"]) for each in depot.summaries] == [
        ("restart", False, True)
    ]
    depot.close()


@pytest.mark.parametrize("references", ["changed", "gone"])
def test_an_alarm_outlives_its_reference(depot, references):
    depot.send(LOOSE, 1, "A")
    cover, pipeline = depot.engine.references["cover"], depot.engine.pipeline
    others = {"lid": cover} if references == "gone" else {"cover": replace(cover, sha256="0")}
    depot.engine = RememberingEngine(pipeline, others)
    depot.start()
    depot.send(NOTHING, 2, "A", True)
    (summary,) = depot.summaries
    assert (summary["counts"]["loose"], summary["interrupted"]) == (1, True)


def test_the_oldest_of_too_many_open_passes_is_ended(depot):
    for seq in range(257):
        depot.send(SOUND, seq, f"P{seq}", refusal="too short")
    assert [(each["pass"], each["ended"]) for each in depot.summaries] == [("P0", "too many open passes")]


def profiles(points, sensors=("left", "right"), step=0.6):
    """A scan as rows of x and z, each cut in two for two scanners that overlap."""
    rows = np.floor(points[:, 0] / step)
    for row in np.unique(rows):
        line = points[rows == row][:, 1:] * np.float32([-1, 1])
        halves = (line[line[:, 0] > -12], line[line[:, 0] < 12]) if len(sensors) == 2 else (line,)
        yield step * (float(row) + 0.5), dict(zip(sensors, halves, strict=True))


def roll(depot, lost=(), refused=(), pause_at=None, sensors=("left",), enders=("left",)):
    """The part travels along its x. Returns its summaries."""

    pose = [[0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    scan = points_of(plate(), 1, heading_deg=90, tilt_deg=0)
    rows = list(profiles(scan, sensors))
    for seq, (y, lines) in enumerate(rows):
        depot.wait(2 * (seq == pause_at))
        for sensor, line in lines.items() if seq not in lost else ():
            end, refusal = seq == len(rows) - 1 and sensor in enders, "too short" if seq in refused else None
            depot.send(
                line, seq, "A", end, refusal=refusal, sensor=sensor, y=y, pose=pose, part=None if seq % 2 else "cover"
            )
    depot.wait(1.1)
    return depot.of("A")


@pytest.mark.parametrize(
    ("fault", "frames_lost", "profiles_lost"),
    [
        ({"lost": [50, 51, 52, 110]}, 0, 4),
        ({"refused": [110, 111]}, 0, 2),
        ({"lost": range(100, 120)}, 20, 0),
        ({"refused": range(100, 109), "lost": [109]}, 10, 0),
        ({"pause_at": 12}, 0, 0),
    ],
    ids=["a few lost", "a few refused", "a wide hole", "a wide hole of both", "a pause before the first bolt"],
)
def test_missing_profiles_spoil_a_pass_only_where_they_could_hide_a_bolt(engine, fault, frames_lost, profiles_lost):
    (summary,) = roll(Depot(engine), **fault)
    assert (summary["counts"]["ok"], summary["sound"]) == (6, not frames_lost)
    assert (summary["counts"]["frames_lost"], summary["profiles_lost"]) == (frames_lost, profiles_lost)


@pytest.mark.parametrize("enders", [("right",), ("left", "right")], ids=["the last one ends it", "both do"])
def test_the_end_of_a_pass_takes_in_every_sensors_profiles(engine, enders):
    summaries = roll(Depot(engine), sensors=("left", "right"), enders=enders)
    assert [(each["sound"], each["counts"]["ok"]) for each in summaries] == [(True, 6)]
