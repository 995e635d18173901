"""The report on a period never counts as checked what was not."""

import time

from fleet.yard import cover, entry, same_cover, turned

from boltsight.history.periods import report_of


def test_a_report_has_what_was_checked_what_was_not_and_how_alarms_ended(yard):
    yard.roll("gone", same_cover(1))
    yard.roll("A", same_cover(1))
    whole = yard.roll("A", same_cover(1))
    since_ns = time.time_ns()
    for _ in range(2):
        hidden = entry(yard.roll("A", cover(1, turned(20, 1) | turned(20, 2) | turned(20, 3), hidden=0)), 0)["id"]
    yard.act("dismiss")
    yard.act("accept")

    report = report_of(yard.rows, since_ns, time.time_ns())
    gone, own = report.vehicles
    assert (gone.vehicle, gone.passes, gone.checked, gone.longest_unchecked.was_checked) == ("gone", 0, 0, False)
    assert (own.passes, own.checked, own.fasteners, own.opened, own.still_open) == (2, 5, 6, 3, 1)
    assert (own.longest_unchecked.bolt, own.longest_unchecked.since_ns) == (hidden, whole["start_ns"])
    assert {name: count for name, count in report.total.ended.items() if count} == {"dismissed": 1, "repair_awaited": 1}
    assert (report.total.checked, report.total.fasteners, report.total.longest_unchecked.vehicle) == (5, 12, "gone")

    earlier = report_of(yard.rows, 0, since_ns).total
    assert (earlier.checked, earlier.opened, sum(earlier.ended.values())) == (6, 0, 0)
    assert not report_of(yard.rows, 0, 1).vehicles
