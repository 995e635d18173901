import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from boltsight.config import Config, load_config
from boltsight.errors import InputError

ROOT = Path(__file__).parents[2]


@pytest.fixture
def load(tmp_path):
    def load(text, flags=None):
        (path := tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path, flags)

    return load


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("units: mm\ninput:\n  sockt: pull\n", "line 3: input.sockt = 'pull': unknown key; did you mean socket?"),
        ("qeue:\n", "line 1: qeue = None: unknown key; did you mean queue?"),
        ("\nunits: cubits\n", "line 2: units = 'cubits': should be 'mm' or 'm'"),
        ("queue:\n  max_mb: -1\n", "line 2: queue.max_mb = '-1': should be greater than 0"),
        ("queue:\n  max_mb: true\n", "line 2: queue.max_mb = 'true': should be a valid number"),
        ("queue:\n  max_mb: nan\n", "line 2: queue.max_mb = 'nan': should be a finite number"),
        ("viewpoint:\n- 1\n- x\n- 3\n", "line 3: viewpoint.1 = 'x'"),
        ("input:\n  topics: scan\n", "line 2: input.topics = 'scan': should be a list"),
        ("input:\n  endpoint: localhost:5555\n", "line 2: input.endpoint = 'localhost:5555': must be tcp://HOST:PORT"),
        ("units: mm\ntask: both\nunits: m\n", "line 3: units is set twice"),
        ("future: 1\nversion: 2\n", "line 2: version = '2': is newer than this release reads"),
        ("input:\n\tsocket: pull\n", "in '\\tsocket: pull'"),
        ("wire:\n  format: raw\n", "line 1: wire: the raw format needs a layout"),
        ("wire:\n  format: pickle\n", "would run the sender's code"),
        ("queue:\n  when_full: push_back\n", "needs a pull or rep input"),
        ("- units\n", "lines of 'key: value'"),
        ("units: mm\n---\ntask: both\n", "one document"),
        ("a: " + "[" * 100, "nested too deeply"),
        ("a: &a [1, 1]\nb: [*a, *a]\n", "names no single value"),
        (b"units: \xff\n", "not text in UTF-8"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_fault_is_named_with_its_key_value_and_line(load, text, complaint):
    with pytest.raises(InputError, match=r"^\S+c\.yaml.*" + re.escape(complaint)):
        load(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_as_people_save_it(load, encoding):
    text = "# Gleis 3, Süd\r\n---\r\nunits: mm   \r\nqueue:\r\n  max_mb: 1e3\r\ninput: {gaps: off}\r\njournal:\r\n"
    config = load(text.encode(encoding))
    assert (config.units, config.queue.max_mb, config.input.gaps, config.journal.path) == ("mm", 1000, "off", None)


def test_an_empty_file_is_the_defaults(load):
    assert load("") == load("# nothing yet\n") == Config()


def test_paths_are_relative_to_the_file_and_part_names_stay_text(load, tmp_path):
    config = load("inspection:\n  parts: {0123: a.yaml, no: /b.yaml}\nwire: {format: custom, decoder: 'my.py:read'}")
    assert config.inspection.parts == {"0123": tmp_path / "a.yaml", "no": Path("/b.yaml")}
    assert config.wire.decoder == f"{tmp_path}/my.py:read"


def test_flags_win_and_their_paths_are_relative_to_the_working_folder(load):
    flags = {"units": "m", "task": None, "input": {"bind": True}, "bolts": {"model": Path("x.onnx")}}
    config = load("units: mm\ntask: bolts\ninput: {socket: pull}\n", flags)
    assert (config.units, config.task, config.input.socket, config.input.bind) == ("m", "bolts", "pull", True)
    assert config.bolts.model == Path.cwd() / "x.onnx"


def test_a_bad_flag_is_not_blamed_on_the_file(load):
    with pytest.raises(InputError, match=r"^threads = 0"):
        load("threads: 2\n", {"threads": 0})


def keys(model, prefix=""):
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from keys(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name


def test_the_docs_list_every_key():
    page = (ROOT / "docs/reference/config.md").read_text()
    assert [key for key in keys(Config) if f"`{key}`" not in page] == []
