import pytest
import yaml

from boltsight.errors import InputError
from boltsight.inspection.building.editing import edit_reference
from boltsight.reference.edits import Edits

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
