import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from fleet.editor import edit_of, rename_in_step
from fleet.yard import cover, same_cover
from stream.rig import PATIENCE_S

from boltsight.config import load_config
from boltsight.console.editing import Fastener, FastenerEdit
from boltsight.console.site import Depot
from boltsight.errors import InputError
from boltsight.history.seats import list_seats
from boltsight.history.stations import list_edits
from boltsight.inspection.building.editing import edit_reference
from boltsight.reference import Limits
from boltsight.reference.edits import Edits, OwnLimits, comments_of
from boltsight.reference.storage import IgnoredEntry

ODD = 'a "b", {c}: # ü'


def in_blocks(text):
    head, rest = text.split("bolts:\n")
    listing, tail = rest.split("\n\n", 1)
    return f"{head}bolts:\n{yaml.safe_dump(yaml.safe_load(listing))}{tail}"


FORMS = {
    "as written": lambda text: text.encode(),
    "from Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "in blocks": lambda text: in_blocks(text).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_edits_keep_the_users_comments_limits_and_permissions(own_file, pipeline, form):
    text = (
        own_file.read_text()
        .replace('{id: "B2",', '{id: "B2", turn_deg: 12,')
        .replace("units:", "# Größe 😀 - kept\nunits:")
    )
    own_file.write_bytes(FORMS[form](text))
    own_file.chmod(0o640)
    edits = Edits(rename={"B2": ODD}, strike=["B1", "B6"], add={"new": (28, 0, 0)})
    reference = edit_reference(own_file, edits, pipeline)
    assert [bolt.id for bolt in reference.bolts] == [ODD, "B3", "B4", "B5", "new"]
    assert (reference.by_id[ODD].limits.turn_deg, len(reference.struck_out)) == (12, 2)
    assert ("Größe 😀 - kept" in own_file.read_text(), own_file.stat().st_mode & 0o777) == (True, 0o640)
    back = edit_reference(own_file, Edits(add={"B1": reference.to_input(reference.struck_out[0].center)}), pipeline)
    assert back.by_id["B1"].measured


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        (Edits(rename={"B1": "B2"}), "2 bolts have the id 'B2'"),
        (Edits(strike=["B9"]), "no bolt 'B9'"),
        (Edits(strike=[f"B{number}" for number in range(1, 7)]), "bolts"),
        (Edits(add={"far": (9000, 0, 0)}), "mm from the part"),
    ],
)
def test_an_edit_that_would_spoil_the_file_leaves_it_as_it_was(own_file, pipeline, edits, cause):
    before = own_file.read_bytes()
    with pytest.raises(InputError, match=f"cover.yaml was not changed: .*{cause}"):
        edit_reference(own_file, edits, pipeline)
    assert (own_file.read_bytes(), list(own_file.parent.iterdir())) == (before, [own_file])


@pytest.mark.parametrize("form", FORMS)
def test_a_line_that_was_struck_out_comes_back_and_limits_and_zones_come_and_go(own_file, pipeline, form):
    own_file.write_bytes(FORMS[form](own_file.read_text().replace('{id: "B2",', '{turn_deg: 3, id: "B2",')))
    edit_reference(own_file, Edits(strike=["B2", "B3"]), pipeline)
    second, _ = comments_of(own_file.read_bytes()).struck
    zone = IgnoredEntry(name=ODD, center=(-30, 0, 10), extent=(30, 20, 40))
    edits = Edits(
        add={ODD: second.center},
        own_limits={"B1": OwnLimits(turn_deg="off", lift_mm=0.2)},
        limits=Limits(turn_deg=5),
        ignore=[zone, zone],
        checked={second.center: True},
    )
    changed = edit_reference(own_file, edits, pipeline)
    assert [(bolt.id, bolt.limits.turn_deg) for bolt in changed.bolts[:3]] == [("B1", "off"), (ODD, 3), ("B4", 5)]
    assert (len(changed.ignored), comments_of(own_file.read_bytes()).checked) == (2, [second.center])
    assert len(edit_reference(own_file, Edits(watch=[0]), pipeline).ignored) == 1
    edits = Edits(own_limits={"B1": OwnLimits(), ODD: OwnLimits()}, watch=[0], checked={second.center: False})
    plain = edit_reference(own_file, edits, pipeline)
    assert ({bolt.limits for bolt in plain.bolts}, plain.ignored) == ({Limits(turn_deg=5)}, [])
    comments = comments_of(own_file.read_bytes())
    assert ([line.id for line in comments.struck], comments.checked) == (["B3"], [])


@pytest.fixture
def depot(own_file, yard):
    """Each call gives another, as another process would have."""
    config = load_config(None, {"inspection": {"parts": {"cover": own_file}}, "history": {"path": yard.folder}})

    def make():
        made = Depot(config)
        made.engine = yard.engine
        return made

    return make


def test_edits_that_are_saved_at_once_all_survive_unless_they_are_of_one_fastener(depot):
    shown = depot().reference("cover")
    wanted = [[edit_of(shown, f"B{number}", id=f"new {number}")] for number in range(1, 5)]
    wanted += [[FastenerEdit(center=(28, y, 0), now=Fastener())] for y in (-12, 12)]
    with ThreadPoolExecutor(len(wanted)) as threads:
        assert not any(threads.map(lambda edits: depot().edit("cover", edits, "Kim").skipped, wanted))
    late = [edit_of(shown, "B1"), edit_of(shown, "B5", id="new 2"), edit_of(shown, "B6", id="B1")]
    reasons = [each.reason for each in depot().edit("cover", late, "Lee").skipped]
    assert "it is now new 1" in reasons[0] and reasons[1:] == ["another fastener has the id new 2"]
    assert list(depot().reference("cover").by_id) == ["new 1", "new 2", "new 3", "new 4", "B5", "B1", "B7", "B8"]


def test_edits_of_different_fasteners_from_two_processes_all_survive(depot, yard):
    spawning, shares = multiprocessing.get_context("spawn"), {"Kim": ["B1", "B2", "B3"], "Lee": ["B4", "B5", "B6"]}
    together = spawning.Barrier(len(shares))
    people = [
        spawning.Process(target=rename_in_step, args=(depot().config, by, names, together), daemon=True)
        for by, names in shares.items()
    ]
    for each in people:
        each.start()
    for each in people:
        each.join(2 * PATIENCE_S)
    assert [each.exitcode for each in people] == [0, 0]
    reference, saved = depot().reference("cover"), list_edits(yard.rows)
    assert list(reference.by_id) == [f"{by} {name}" for by, names in shares.items() for name in names]
    assert (sorted(each.by for each in saved), saved[0].sha256) == (3 * ["Kim"] + 3 * ["Lee"], reference.sha256)


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_fastener_comes_back_with_its_name_and_limits(depot, yard, own_file, is_deleted):
    yard.roll("A", same_cover(1))
    own = depot()
    own.edit("cover", [edit_of(own.reference("cover"), "B2", id="tight", turn_deg=3)], "Kim")
    own.edit("cover", [struck := edit_of(own.reference("cover"), "tight")], "Kim")
    if is_deleted:
        own_file.write_text("".join(line for line in own_file.open() if "tight" not in line))
    own.edit("cover", [FastenerEdit(center=struck.center, now=Fastener())], "Lee")
    bolt = own.reference("cover").by_id["tight"]
    assert (bolt.limits.turn_deg, bolt.measured) == (3, True)


def test_an_alarm_stays_with_its_seat_when_its_id_is_used_again_even_during_a_pass(depot, yard):
    yard.roll("A", cover(1, {0: None}))
    (before,), own = yard.alarms(), depot()
    shown = own.reference("cover")
    yard.send(cover(1, {0: None}), vehicle="A", **{"pass": "open"})
    other = next(name for name in shown.by_id if name != before.bolt)
    own.edit("cover", [edit_of(shown, before.bolt), edit_of(shown, other, id=before.bolt)], "Kim")
    yard.send(cover(1, {0: None}), vehicle="A", pass_end=True, **{"pass": "open"})
    (after,) = yard.alarms()
    assert (before.struck_out, after.struck_out, after.seat_id) == (False, True, before.seat_id)
    assert other not in [seat.name for seat in list_seats(yard.rows, "cover")]
