"""The list of seeded faults, as spreadsheets save it."""

from dataclasses import replace

import pytest

from boltsight.errors import InputError
from boltsight.trial import read_seeded
from boltsight.trial.seeded_file import SeededFault

PLAIN = """\
id,fault,turn_deg,lift_mm,x,y,z,scan
B2,loose,12.5,0.4,,,,
B3,missing,,,,,,day.ply
,added,,,1200.5,-4,0,
"""
GERMAN = """\
Prüfung;;;;;;;;
;;;;;;;;
Bolt ID;Fault;Turn (deg);Lift [mm];X;Y;Z;File;Note
b2;Turned;12,5°;0,4 mm;;;;;"by hand; twice"
B3 ;removed;-;n/a;;;;day.ply;
;;;;;;;;
;stone;;;1.200,5;\u22124;0;;
"""
FAULTS = [
    SeededFault("", "loose", "B2", None, 12.5, 0.4),
    SeededFault("", "missing", "B3", scan="day.ply"),
    SeededFault("", "added", center=(1200.5, -4, 0)),
]


@pytest.fixture
def read(tmp_path, reference):
    def read(content):
        (tmp_path / "faults.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_seeded(tmp_path / "faults.csv", reference)

    return read


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        GERMAN,
        GERMAN.replace("\u2212", "-").encode("cp1252"),
    ],
)
def test_each_form_reads_like_the_plain_one(read, content):
    assert [replace(each, where="") for each in read(content)] == FAULTS


@pytest.mark.parametrize(
    "content, message",
    [
        ("id,fault\nB1,loose\nB9,loose", "line 3: .* has no bolt 'B9'"),
        ("id,fault\nB1,bent", "line 2: the fault is 'bent', and not one of loose"),
        ("id,fault\nB1,loose\nTotal,", "line 3: it names no fault"),
        ("id,fault\n,loose", "line 2: it has no id"),
        ("id,fault,x,y\n,added,1,2", "needs its x, y and z"),
        ("id,fault,lift_mm\nB1,loose,0,4", "line 2: it has more cells than the header"),
        ("id,fault,lift_mm\nB1,loose,much", "the lift_mm 'much' is no number"),
        ("fault;x;y;z\nadded;1.200;0;0", "'1.200' could mean 1200 or 1,200"),
        ("id,bolt,fault\nB1,B2,loose", "two columns mean `id`"),
        ("id,fault\n", "lists no fault"),
        ("B1,loose", "no line names the columns"),
        ("", "no line names the columns"),
        (b"PK\3\4", "save the sheet as CSV"),
    ],
)
def test_what_is_wrong_is_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)
