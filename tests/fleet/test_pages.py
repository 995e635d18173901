"""Each page's jobs, in Chromium, against a real daemon."""

import re
import subprocess
from itertools import count

import pytest
from fleet.yard import cover, entry, turned
from inspection.plates import SCATTERED
from playwright.sync_api import expect
from stream.rig import COMMAND, PATIENCE_S, until

from boltsight.stream.demo import free_endpoints

MARKUP = '<img src=x onerror="document.title=1">'
expect.set_options(timeout=1000 * PATIENCE_S)


class Visitor:
    """A daemon with a console, and a tablet that shows it."""

    def __init__(self, daemon, page):
        self.daemon, self.page, self._numbers = daemon, page, count()
        self.address = daemon.config.console.address

    def roll(self, vehicle, points):
        self.daemon.send(seq := next(self._numbers), points, vehicle=vehicle, pass_end=True, **{"pass": f"p{seq}"})
        return self.daemon.next("pass")

    def open(self, path):
        """It fits the screen."""
        self.page.goto("about:blank")
        self.page.goto(f"http://{self.address}/#/{path}")
        expect(self.page.locator("h1")).to_be_visible()
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return self.page.locator("main")

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def view(self):
        self.page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        return {
            name: float(self.page.locator("canvas.view").get_attribute(f"data-{name}")) for name in ("x", "y", "scale")
        }

    def tap(self, x, y):
        """A place on the plate."""
        axes = self.page.evaluate("fetch('api/reference').then((reply) => reply.json())")["axes"]
        view, box = self.view(), (canvas := self.page.locator("canvas.view")).bounding_box()
        right, up = (
            (axis[0] * x + axis[1] * y - view[name]) * view["scale"] for axis, name in zip(axes, "xy", strict=True)
        )
        canvas.tap(position={"x": box["width"] / 2 + right, "y": box["height"] / 2 - up})


@pytest.fixture
def visitor(rig, own_file, browser, tmp_path):
    console = {"address": free_endpoints(1)[0].removeprefix("tcp://"), "silent_s": 3}
    stored = {"inspection": {"reference": str(own_file)}, "history": {"path": str(tmp_path / "history")}}
    daemon = rig(task="inspect", device="cpu", console=console, **stored).start()
    page, faults = browser.new_page(viewport={"width": 400, "height": 900}, has_touch=True), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
    yield Visitor(daemon, page)
    page.close()
    assert faults == []


def test_now_shows_a_pass_as_it_comes_and_warns_of_silence(visitor):
    for path, text in (
        ("alarms", "nothing is known"),
        ("vehicles", "No vehicle has"),
        ("work-list", "No alarm"),
        ("alarms/3", "no alarm 3"),
    ):
        expect(visitor.open(path)).to_contain_text(text)
    main, warnings = visitor.open("now"), visitor.page.locator("#warnings")
    expect(main).to_contain_text("No pass is under way")
    visitor.daemon.send(0, cover(1, {0: None}), vehicle=MARKUP, sensor="left", **{"pass": "a"})
    for text in (f"{MARKUP}, pass a", "6 of 6 fasteners so far", "1 missing", "scan left"):
        expect(main).to_contain_text(text)
    expect(warnings).to_contain_text("The scanner scan left has been silent")
    visitor.daemon.scanner.close()
    expect(warnings).to_contain_text("No scanner is connected")
    assert visitor.daemon.stop() == 0
    expect(warnings).to_contain_text("does not answer")

    with subprocess.Popen([*COMMAND, "console", "--config", visitor.daemon.path], stdout=subprocess.PIPE) as alone:
        try:
            expect(warnings).to_contain_text("was stopped")
            expect(main).to_contain_text("Faults; interrupted")
        finally:
            alone.terminate()
    assert alone.returncode == 0


def test_alarms_are_filtered_looked_at_printed_and_closed(visitor):
    visitor.roll("A", cover(1))
    loose = entry(visitor.roll("A", cover(1, turned(20), stone=14)), 1)["id"]
    visitor.roll(MARKUP, cover(2, {0: None}))
    main, page = visitor.open("alarms"), visitor.page
    expect(main.locator(".badge")).to_have_text(["✕ missing", "↺ loose", "+ added"])
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert len(download.value.path().read_text("utf-8-sig").splitlines()) == 4
    page.get_by_role("link", name="Work list").click()
    expect(main.locator("h2")).to_have_text([MARKUP, "A"])
    page.emulate_media(media="print")
    expect(page.locator("header")).to_be_hidden()
    page.emulate_media(media="screen")

    visitor.open("alarms").get_by_label("Vehicle").select_option(label="A")
    expect(main.locator("h1")).to_have_text("2 alarms")
    page.get_by_role("link", name=loose).press("Enter")
    expect(main.locator("svg.chart")).to_have_count(2)
    until(lambda: main.locator("figure img").evaluate_all("(all) => all.filter((one) => one.naturalWidth).length") == 2)
    page.get_by_label("Your name").fill("Kim")
    page.get_by_label("Note").fill(MARKUP)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(main).to_contain_text("acknowledged by Kim")
    expect(main.locator("td", has_text=MARKUP)).to_be_visible()
    visitor.press("Accept the repair")
    expect(main).to_contain_text("accepted by Kim")
    assert entry(visitor.roll("A", cover(1, turned(5))), 1)["cause"] == "no_baseline"

    visitor.open("alarms")
    visitor.press("Tick all shown")
    page.once("dialog", lambda dialog: dialog.accept())
    visitor.press("Dismiss as false")
    expect(main).to_contain_text("No alarm is open")
    expect(visitor.open("alarms?closed=1").locator("tbody tr")).to_have_count(3)

    page.get_by_role("link", name=loose).click()
    expect(main).to_contain_text("accepted by Kim; repair measured")
    visitor.press("Reopen")
    visitor.press("Accept as it is")
    expect(main).to_contain_text("give a note")


def test_a_vehicles_map_pans_zooms_and_tells_of_each_fastener(visitor):
    visitor.roll("A", cover(1))
    summary, page = visitor.roll("A", cover(1, turned(20) | {4: None})), visitor.page
    visitor.open("vehicles").get_by_role("link", name="A", exact=True).click()
    details, canvas = page.locator(".panel h3"), page.locator("canvas.view")
    expect(page.locator("h2").first).to_contain_text("Pass p1")
    visitor.tap(*SCATTERED[1])
    expect(details).to_have_text(f"{entry(summary, 1)['id']} ↺ loose")
    canvas.press("n")
    expect(details).to_contain_text("missing")
    whole = visitor.view()
    for key in ("+", "+", "ArrowUp"):
        canvas.press(key)
    near = visitor.view()
    assert near["scale"] > 2 * whole["scale"] and near["y"] > whole["y"]
    canvas.drag_to(canvas, source_position={"x": 100, "y": 200}, target_position={"x": 100, "y": 140})
    assert visitor.view()["y"] == pytest.approx(near["y"] - 60 / near["scale"], abs=0.5)
    page.get_by_label("Find a fastener").fill(entry(summary, 0)["id"].lower())
    page.keyboard.press("Enter")
    expect(details).to_contain_text("ok")
    page.locator("tbody a").last.click()
    expect(page.locator("h2").first).to_contain_text("Pass p0")

    page.get_by_text("After an overhaul").click()
    page.get_by_label("Your name").fill("Kim")
    page.once("dialog", lambda dialog: dialog.accept())
    visitor.press("Give it a new baseline")
    expect(page.locator("main")).to_contain_text("0 alarms")
    assert visitor.roll("A", cover(3))["counts"]["unseen"] == 6
    page.get_by_text("After an overhaul").click()
    visitor.press("Undo the last one")
    expect(page.locator("main")).to_contain_text("2 alarms")
    expect(page.locator("main")).to_contain_text("rebaseline undone")


def test_a_reference_is_edited_by_tapping_and_the_daemon_takes_it_up(visitor, own_file):
    visitor.roll("A", cover(1))
    main, page = visitor.open("reference"), visitor.page
    visitor.tap(*SCATTERED[0])
    page.get_by_label("Id", exact=True).fill(MARKUP)
    visitor.press("Rename")
    visitor.tap(*SCATTERED[1])
    visitor.press("Strike out")
    visitor.tap(28, 0)
    visitor.press("Add")
    expect(main).to_contain_text("3 changes not yet saved")
    page.get_by_label("Your name").fill("Kim")
    visitor.press("Save")
    expect(main).to_contain_text("Saved.")
    until(lambda: visitor.daemon.status()["reloads"])
    verdicts = {each["id"]: each["verdict"] for each in visitor.roll("A", cover(1))["inspection"]}
    assert (verdicts.pop(MARKUP), verdicts.pop("B7"), list(verdicts.values())) == ("ok", "unseen", ["ok"] * 4)

    visitor.tap(*SCATTERED[1])
    expect(main).to_contain_text("No fastener is listed here: struck out")
    visitor.press("Add")
    own_file.write_text(f"{own_file.read_text()}# somebody else\n")
    visitor.press("Save")
    expect(main).to_contain_text("has changed since this page read it")
    visitor.press("Undo")


def test_maps_show_what_is_not_watched_and_what_a_dismissal_has_taught(visitor, own_file):
    zone = f"ignored:\n  - {{name: '{MARKUP}', center: [-30, 0, 10], extent: [30, 20, 40]}}"
    own_file.write_text(own_file.read_text().replace("ignored: []", zone))
    visitor.roll("A", cover(1, stone=14))
    main, page, questions = visitor.open("alarms/1"), visitor.page, []
    page.get_by_label("Your name").fill("Kim")
    page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
    visitor.press("Dismiss as false")
    assert "ALL vehicles of the type" in questions[0] and visitor.roll("B", cover(2, stone=14))["changes"]
    page.once("dialog", lambda dialog: dialog.accept())
    visitor.press("Dismiss as false")
    expect(main).to_contain_text("dismissed by Kim; normal on all vehicles of the type")

    legend = re.compile(r"9\d% of the surface is watched for changes.1 zone not watched1 normal change")
    expect(visitor.open("vehicles/2").locator(".legend")).to_have_text(legend)
    expect(visitor.open("reference")).to_contain_text(f"Ignored: {MARKUP}")
    expect(main).to_contain_text("30 by 20 mm")
    page.get_by_role("link", name="is new there").click()
    visitor.press("Reopen")
    expect(main.locator(".legend")).not_to_contain_text("normal change")


def test_a_pass_in_doubt_is_a_banner_a_count_and_one_alarm(visitor):
    for specimen in (1, 2):
        visitor.roll("A", cover(specimen))
    expect(visitor.open("alarms")).to_contain_text("the whole pass")
    expect(visitor.page.locator("#warnings")).to_contain_text("it may be another specimen")
    assert visitor.daemon.status()["diagnoses"]["other_specimen"] == 1
    expect(visitor.open("alarms/1")).to_contain_text("closes by itself")
    visitor.page.wait_for_timeout(1500)
    visitor.roll("A", cover(1))
    expect(visitor.page.locator("#warnings")).not_to_contain_text("in doubt")
    expect(visitor.open("alarms")).not_to_contain_text("the whole pass")
