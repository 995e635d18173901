"""The guides' commands, files and code, as the pages give them. Only the ports are replaced, by free ones."""

import json
import re
import shlex
import signal
import subprocess
from itertools import product
from pathlib import Path
from urllib.request import urlopen

import pytest
from stream.rig import COMMAND, FIRST_START_S, until

from boltsight.cli.main import main
from boltsight.stream.demo import free_endpoints

GUIDES = Path(__file__).parents[1] / "docs/guides"
PORTS = ("5555", "5556", "8470")
# A fenced block, a sentence, or an indented command with the output that the page shows for it.
STEP = re.compile(
    r"^```(?P<language>python|yaml)\n(?P<text>.*?)^```"
    r"|(?P<stop>^Stop the daemon)|^    mkdir (?P<folder>\S+)"
    r"|^    boltsight (?P<command>[^\n]*)\n(?:\n```text\n(?P<output>.*?)^```)?",
    re.DOTALL | re.MULTILINE,
)


class GuideReader:
    """Does what a page says."""

    def __init__(self, capsys):
        self._capsys, self._daemon = capsys, None
        self.names, self.last_printed = {}, ""
        free = [endpoint.rpartition(":")[2] for endpoint in free_endpoints(len(PORTS))]
        self.ports = dict(zip(PORTS, free, strict=True))

    def follow(self, page):
        text = re.sub("|".join(PORTS), lambda port: self.ports[port[0]], (GUIDES / page).read_text("utf-8"))
        for step in STEP.finditer(text):
            if step["language"] == "python":
                exec(step["text"], self.names)
            elif step["language"] == "yaml":
                Path(re.match(r"# (\S+)", step["text"])[1]).write_text(step["text"])
            elif step["stop"]:
                self.stop_daemon()
            elif step["folder"]:
                Path(step["folder"]).mkdir()
            elif step["command"].startswith("serve"):
                self._serve(shlex.split(step["command"]))
            else:
                self._run(shlex.split(step["command"]), step["output"] or "")

    def _run(self, words, shown):
        """A command with an output may come before the daemon has finished, so it is repeated until that matches."""
        pattern = ".*".join(re.escape(" ".join(piece.split())) for piece in shown.split("..."))

        def matches():
            status = main(words)
            printed = self._capsys.readouterr()
            self.last_printed = printed.out + printed.err
            assert status == 0 or shown, self.last_printed
            return status == 0 and re.search(pattern, " ".join(printed.out.split()))

        try:
            until(matches)
        except AssertionError as error:
            raise AssertionError(f"boltsight {shlex.join(words)} printed:\n{self.last_printed}") from error

    def _serve(self, words):
        log = Path("daemon.log")
        with log.open("w") as file:
            self._daemon = subprocess.Popen([*COMMAND, *words], stderr=file)
        until(lambda: '"ready"' in log.read_text() or self._daemon.poll() is not None, FIRST_START_S)
        assert self._daemon.poll() is None, log.read_text()

    def stop_daemon(self):
        if self._daemon:
            self._daemon.send_signal(signal.SIGINT)
            assert self._daemon.wait(FIRST_START_S) == 0


@pytest.fixture
def reader(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    yield (made := GuideReader(capsys))
    made.stop_daemon()


def test_the_guide_to_detecting_finds_the_same_bolts_in_python_and_over_zeromq(reader):
    reader.follow("detecting.md")
    sizes = sorted(bolt.size for bolt in reader.names["result"].bolts)
    assert sizes == sorted(bolt["size"] for bolt in reader.names["reply"]["bolts"]) == 38 * ["M12"] + 4 * ["M16"]
    assert Path("van.png").exists()


def test_the_samples_replace_no_file(tmp_path, capsys):
    (tmp_path / "tuesday.mcap").write_text("mine")
    assert main(["demo", "--write", str(tmp_path)]) == 2
    assert "tuesday.mcap: already exists" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_guide_to_a_first_alarm_leads_to_one(reader):
    reader.follow("first-alarm.md")
    assert "0 false alarms in 42 readings" in reader.last_printed and "lost" not in reader.last_printed
    with urlopen(f"http://127.0.0.1:{reader.ports['8470']}/api/alarms") as answer:
        still_open = {(alarm["part"], alarm["cause"]) for alarm in json.load(answer)}
    faults = set(product(("coach", "van"), ("loose", "unlocked", "added")))
    assert still_open == faults - {("coach", "loose")}
    assert all(Path(name).exists() for name in ("passes.html", "types/coach.yaml.png", "train.yaml", "trial.html"))
