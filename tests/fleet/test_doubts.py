"""A pass that is in doubt as a whole: its one alarm, and what the station shows of it."""

from fleet.yard import counts_of, cover, same_cover, turned


def cause_of(summary):
    return summary.get("diagnosis", {}).get("cause")


def test_another_specimen_under_a_name_is_one_alarm_that_its_own_return_closes(yard):
    yard.roll("A", same_cover(1))
    for _ in range(2):
        summary = yard.roll("A", same_cover(2))
        assert (cause_of(summary), counts_of(summary), yard.causes) == ("other_specimen", {"unseen": 6}, ["doubted"])
    assert "another specimen" in yard.alarms()[0].reason
    assert (yard.roll("A", same_cover(1))["sound"], yard.causes) == (True, [])


def test_another_specimen_neither_enrols_nor_creeps_nor_becomes_overdue(yard):
    yard.roll("A", same_cover(1))
    for _ in range(6):
        yard.roll("A", same_cover(2))
    assert yard.causes == ["doubted"]
    assert counts_of(yard.roll("A", cover(1, turned(20)))) == {"ok": 5, "loose": 1}
    assert yard.causes == ["loose"]


def test_the_very_same_frame_in_pass_after_pass_is_not_sound(yard):
    yard.roll("A", same_cover(1))
    stuck = same_cover(1)
    said = [yard.roll("A", points) for points in (stuck, stuck, stuck, stuck, same_cover(1))]
    assert [cause_of(each) for each in said] == [None, None, "frozen", "frozen", None]
    assert [each["sound"] for each in said] == [True, True, False, False, True]


def test_a_frozen_frame_still_tells_of_its_fault(yard):
    yard.roll("A", same_cover(1))
    stuck = cover(1, turned(20))
    *_, last = (yard.roll("A", stuck) for _ in range(3))
    assert (cause_of(last), counts_of(last), yard.causes) == ("frozen", {"loose": 1, "unseen": 5}, ["loose"])


def test_a_restart_in_a_pass_keeps_what_its_diagnosis_rests_on(yard):
    yard.roll("A", same_cover(1))
    names = {"vehicle": "A", "pass": "long"}
    assert yard.send(same_cover(2), **names) == []
    yard.start()
    (summary,) = yard.send(same_cover(2)[:0], pass_end=True, **names)
    assert (cause_of(summary), yard.causes) == ("other_specimen", ["doubted"])
