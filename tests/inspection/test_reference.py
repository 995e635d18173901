"""The stored reference, as a user edits it."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from inspection.plates import SCATTERED, by_place, changed, inspected, plate, points_of, verdicts, without

from boltsight.errors import InputError
from boltsight.frame import Frame
from boltsight.inspection import load_reference, make_reference
from boltsight.reference import save_reference
from boltsight_training.simulator.fittings import locking_wire, sunk


@pytest.fixture
def edit(tmp_path, pipeline, reference):
    """Stores a reference, passes its text through a change, and loads it."""

    def edit(change, stored=reference, encoding="utf-8"):
        save_reference(stored, path := tmp_path / "part.yaml")
        path.write_bytes(change(path.read_text("utf-8")).encode(encoding))
        return load_reference(path, pipeline)

    return edit


def id_at(reference, index):
    return min(
        reference.bolts, key=lambda b: np.hypot(*np.subtract(reference.to_input(b.head.center)[:2], SCATTERED[index]))
    ).id


def line_of(name):
    return re.compile(rf'  - {{id: "{name}".*\n')


def add(line):
    return lambda text: text.replace("bolts:\n", f"bolts:\n  - {line}\n")


def overlook_one(pipeline, monkeypatch):
    def overlook(frame, **options):
        result = detect(frame, **options)
        return replace(
            result, bolts=[b for b in result.bolts if np.hypot(*np.subtract(b.center[:2], SCATTERED[1])) > 5]
        )

    detect = pipeline.find_bolts
    monkeypatch.setattr(pipeline, "find_bolts", overlook)


def test_a_stored_reference_is_compact_and_gives_the_same_verdicts(edit, tmp_path, pipeline, reference, first, faulty):
    stored = edit(str)
    assert (tmp_path / "part.yaml").stat().st_size < first.nbytes / 3
    for ours, theirs in zip(
        *(inspected(pipeline, each, faulty).all_findings for each in (reference, stored)), strict=True
    ):
        assert (ours.id, ours.verdict, ours.center) == (theirs.id, theirs.verdict, theirs.center)
        assert ours.lift_mm == pytest.approx(theirs.lift_mm, abs=0.01)


def test_a_file_of_the_first_version_still_opens(pipeline):
    stored = load_reference(Path(__file__).with_name("version-1.yaml"), pipeline)
    places = [(-14, -8), (14, -10), (2, 14)]
    # The stored third head has a dished top, which lies 0.1 mm under this flat one on average.
    part = changed(plate(places, size="M8", extent=(60, 50)), {0: (0, 1.0), 2: (0, -0.1)})
    later = points_of(part, 1, pitch=(0.3, 0.3))
    assert verdicts(inspected(pipeline, stored, later).all_findings, places) == ["loose", "ok", "ok"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_names_stay_text_however_the_file_is_saved(edit, reference, encoding):
    names = ["007", "no", "1e3", "12:30", "Achslager süd", "B6"]

    def rename(text):
        for bolt, name in zip(reference.bolts, names, strict=True):
            text = text.replace(f'"{bolt.id}"', name)
        return text.replace("\n", "\r\n")

    assert [bolt.id for bolt in edit(str, edit(rename, encoding=encoding)).bolts] == names


def test_a_struck_out_bolt_is_neither_expected_nor_unexpected(edit, pipeline, reference, sound):
    stored = edit(lambda text: line_of(id_at(reference, 0)).sub("", text))
    assert verdicts(inspected(pipeline, edit(str, stored), sound).all_findings, SCATTERED[1:]) == ["ok"] * 5


def test_limits_for_the_part_and_for_one_bolt(edit, pipeline, reference, faulty):
    lenient = edit(lambda text: text.replace("turn_deg: 8.0", "turn_deg: 25"))
    assert by_place(inspected(pipeline, lenient, faulty).all_findings)[1].verdict == "ok"
    name = id_at(reference, 1)
    strict = edit(lambda text: text.replace(f'"{name}",', f'"{name}", turn_deg: off, lift_mm: 0.05,'), lenient)
    assert "limit 0.05 mm" in by_place(inspected(pipeline, edit(str, strict), faulty).all_findings)[1].reason


@pytest.mark.parametrize(("kind", "vacancy"), [("hex_head", "empty hole"), ("nut", "bare stud")])
def test_a_bolt_that_was_already_missing_is_listed_and_can_be_added(edit, pipeline, kind, vacancy):
    part = plate(kind=kind)
    lacking = changed(part, {2: None})
    made = make_reference(pipeline, [Frame(without(points_of(lacking, 0), SCATTERED[3], 14), "mm")])
    listed = {site.kind: made.to_input(site.center)[:2] for site in made.vacancies}
    assert listed == {
        vacancy: pytest.approx(SCATTERED[2], abs=1),
        "gap in the scan": pytest.approx(SCATTERED[3], abs=2),
    }

    stored = edit(add("{id: absent, center: [-6, -34, 0]}\n  - {id: shaded, center: [3, 27, 10]}"), made)
    assert [found.verdict for found in inspected(pipeline, stored, points_of(lacking, 1)).all_findings[:2]] == [
        "missing",
        "unseen",
    ]
    repaired = points_of(part, 2)
    assert [found.verdict for found in inspected(pipeline, stored, repaired).all_findings] == ["unseen"] * 2 + [
        "ok"
    ] * 4
    renewed = make_reference(pipeline, [Frame(repaired + 9, "mm")], earlier=stored)
    assert [bolt.id for bolt in renewed.bolts] == [bolt.id for bolt in stored.bolts]
    assert verdicts(inspected(pipeline, renewed, points_of(part, 3)).all_findings) == ["ok"] * 6


@pytest.mark.parametrize(
    ("kind", "size", "is_sunk"),
    [
        ("countersunk", "M12", True),
        ("socket_cap", "M12", True),
        ("button_head", "M8", False),
        ("socket_cap", "M6", False),
        ("twelve_point", "M12", False),
    ],
)
def test_a_listed_bolt_that_was_not_measured_is_not_missing_from_its_own_scan(
    edit, pipeline, monkeypatch, kind, size, is_sunk
):
    odd = plate(kind=kind, size=size).fasteners[1]
    odd, cuts = sunk(np.random.default_rng(1), odd, 3) if is_sunk else (odd, [])
    points = points_of(replace(plate().with_fastener(1, odd), body=(*plate().body, *cuts)), 0)
    overlook_one(pipeline, monkeypatch)
    line = f"{{id: odd, center: {odd.T_part_top[:3, 3].round().tolist()}}}"
    stored = edit(add(line), make_reference(pipeline, [Frame(points, "mm")]))
    assert (stored.bolts[0].measured, inspected(pipeline, stored, points).all_findings[0].verdict) == (False, "unseen")


def test_renewing_keeps_what_moved_or_was_not_seen_unless_it_is_accepted(edit, pipeline, reference, sound):
    worn = without(points_of(changed(plate(), {0: (20, None), 1: (6, None), 2: None}), 1), SCATTERED[3])
    renewed = make_reference(pipeline, [Frame(worn, "mm")], earlier=reference)
    assert {bolt.id for bolt in renewed.bolts if bolt.retained} == {id_at(reference, index) for index in range(4)}
    assert verdicts(inspected(pipeline, edit(str, renewed), worn).all_findings)[:3] == ["loose", "ok", "missing"]
    assert verdicts(inspected(pipeline, edit(str, renewed), sound).all_findings) == ["ok"] * 6

    accepted = make_reference(pipeline, [Frame(worn, "mm")], earlier=reference, accepted=[id_at(reference, 0)])
    assert verdicts(inspected(pipeline, accepted, worn).all_findings)[:3] == ["ok", "ok", "missing"]
    with pytest.raises(InputError, match="no bolt 'B9' to accept"):
        make_reference(pipeline, [Frame(worn, "mm")], earlier=reference, accepted=["B9"])


def wired_scans(*seeds_and_glare):
    """Of a plate whose first two heads are wired together. Glare hides the second one's end of the wire."""
    part = plate()
    part = replace(
        part,
        body=(
            *part.body,
            locking_wire(np.random.default_rng(0), *part.fasteners[:2], thinnest=2.0),
        ),
    )
    for seed, has_glare in seeds_and_glare:
        points = points_of(part, seed)
        is_in_glare = abs(np.linalg.norm(points[:, :2] - SCATTERED[1], axis=1) - 17) < 7
        yield Frame(points[~(has_glare & is_in_glare & (points[:, 2] > 3))], "mm")


def test_a_lock_that_glare_hid_is_listed_as_likely_and_a_later_scan_brings_it_in(pipeline):
    def locks(*scans):
        made = make_reference(pipeline, wired_scans(*scans), with_sites=False)
        return [(made.by_id[id_at(made, at)].lock, bool(made.by_id[id_at(made, at)].note)) for at in (0, 1, 5)]

    assert locks((0, True)) == [("checked", False), ("likely", True), (None, False)]
    assert locks((0, True), (1, False)) == [("checked", False), ("checked", False), (None, False)]


def test_a_renewal_does_not_lose_a_lock_to_glare(pipeline):
    earlier = make_reference(pipeline, wired_scans((0, False)), with_sites=False)
    renewed = make_reference(pipeline, wired_scans((1, True)), earlier=earlier, with_sites=False)
    assert renewed.by_id[id_at(earlier, 1)].lock == "checked"


def test_a_bolt_that_the_search_missed_is_measured_when_it_is_added(edit, pipeline, first, sound, faulty, monkeypatch):
    overlook_one(pipeline, monkeypatch)
    stored = edit(add("{id: overlooked, center: [-54, 31, 10]}"), make_reference(pipeline, [Frame(first, "mm")]))
    assert [inspected(pipeline, stored, points).all_findings[0].verdict for points in (sound, faulty)] == [
        "ok",
        "loose",
    ]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda text: text.replace("reference: 4", "reference: 5\nnovelty: 1"), "newer than this release"),
        (lambda text: text.replace('"B2"', '"B1"'), "2 bolts have the id 'B1'"),
        (lambda text: text.replace("lift_mm: 0.3", "lift: 0.3"), "line 6.*did you mean lift_mm"),
        (lambda text: text.replace("lift_mm: 0.3", "lift_mm: 0,3"), "line 6"),
        (lambda text: text.replace("turn_deg: 8.0", "turn_deg: -5"), "greater than 0"),
        (lambda text: text.replace("units: mm", "units: m"), "was made in mm"),
        (lambda text: re.sub(r"  - {.*\n", "", text), "bolts"),
        (lambda text: text[:-3000], "damaged or cut short"),
        (lambda text: text[:-3000] + "A" * 60 + text[-2940:], "damaged|line"),
        (lambda text: "", "boltsight_reference"),
        (lambda text: text.replace("d: []", "d: [{name: a, center: [0, 0, 0], extent: [9, 0, 9]}]"), "line 8.*extent"),
        (add("{id: far, center: [900, 0, 0]}"), "far is over 68 mm from the part"),
        (add("{id: twin, center: [3, 27, 10]}"), "in the same place"),
        (add("{id: flat, center: [3, 27]}"), "line 10.*center"),
        (add("{id: odd, center: [30, 0, 0], size: M13}"), "must be one of M6"),
    ],
)
def test_a_bad_edit_is_refused_with_its_cause(edit, change, complaint):
    with pytest.raises(InputError, match=rf"part\.yaml.*({complaint})"):
        edit(change)


def test_a_scan_with_no_bolts_is_no_reference(pipeline):
    with pytest.raises(InputError, match="no bolts were found"):
        make_reference(pipeline, [Frame(points_of(plate([]), 0), "mm")])


def test_an_empty_seat_is_pointed_out_however_far_it_is_from_the_first_bolt(pipeline):
    near, far = (points_of(each, 0) for each in (plate(), changed(plate(), {2: None})))
    points = np.concatenate([near, far + np.float32([0, 5000, 0])])
    reference = make_reference(pipeline, [Frame(points, "mm")])
    (site,) = reference.vacancies
    assert reference.to_input(site.center)[:2] == pytest.approx((-4, 4964), abs=2)
