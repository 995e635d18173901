import re
import subprocess
import sys
from pathlib import Path

import pytest

from boltsight.cli.main import COMMANDS
from boltsight.cli.terminal import showing_compiles
from boltsight.jit import kernel

ALL_COMMANDS = (*COMMANDS, "train", "evaluate", "export")


def test_help_lists_every_command_and_imports_nothing_heavy():
    script = "import sys; from boltsight.cli.main import main; main(['--help']); print('\\n'.join(sys.modules))"
    words = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert set(ALL_COMMANDS) <= set(words)
    assert not {"numpy", "numba", "onnxruntime", "pydantic", "rich", "torch", "zmq", "yaml"} & set(words)


@pytest.mark.parametrize("command", ALL_COMMANDS)
def test_the_manual_names_every_flag(run, command):
    manual = (Path(__file__).parents[2] / "docs/reference/commands.md").read_text()
    flags = set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", run(f"{command} --help").out, re.MULTILINE))
    assert f"boltsight {command}" in manual
    assert flags - set(re.findall(r"--[\w-]+", manual)) == set()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("detct", "Did you mean 'detect'"),
        ("detect", "Missing argument"),
        ("detect a.ply --units inch", "'inch'"),
        ("detect a.ply --jobs 0", "--jobs"),
        ("detect a.ply --jobs 2 --cluster ADDRESS", "exclude each other"),
        ("info a.png --scale 1,2", "scale"),
        ("info a.ply --config none.yaml", "none.yaml: No such file"),
    ],
)
def test_bad_usage_is_one_line_and_status_2(run, line, cause):
    ran = run(line)
    assert (ran.status, ran.out, len(ran.said)) == (2, "", 1)
    assert cause in ran.said[0]


def test_info_counts_finite_points_and_goes_on_past_a_bad_file(run):
    Path("a.csv").write_text("0,0,0\n1,-2,3\n9,9,nan\n")
    Path("b\x1b.ply").write_text("ply\n")
    ran = run("info b\x1b.ply a.csv --json")
    bad, good = ran.lines
    assert (ran.status, bad["status"]) == (2, "error")
    assert [text.startswith("boltsight: b\\x1b.ply: ") for text in ran.said] == [True]
    assert (good["points"], good["rows"], good["min"], good["max"]) == (2, 3, [0, -2, 0], [1, 0, 3])
    assert "a.csv: text, 2 points and 1 empty rows" in run("info a.csv").out


def test_flags_win_over_the_config(run):
    Path("a.csv").write_text("1,2\n3,4\n")
    Path("site.yaml").write_text("units: m\nfiles: {layout: grid, scale: [1, 1, 10]}\n")
    assert run("info a.csv --config site.yaml --json").lines[0]["max"] == [1, 1, 40]
    (found,) = run("info a.csv --config site.yaml --scale 2,2,-1 --invalid 1,2 --units mm --json").lines
    assert (found["max"], found["units"]) == ([2, 2, -3], "mm")


def test_a_first_compile_is_announced(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    with showing_compiles():
        assert kernel(lambda value: value + 1)(1) == 2
    assert "compiling kernel 1" in capsys.readouterr().err
