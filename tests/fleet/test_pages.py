"""Each page's jobs, in Chromium, against a real daemon."""

import csv
import re
import ssl
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import trustme
from fleet.depot import MARKUP, PHONE, TABLET, Track, Visitor, forwarding
from fleet.receiver import Receiver, serving
from fleet.yard import cover, entry, same_cover, turned
from inspection.plates import SCATTERED
from playwright.sync_api import expect
from stream.rig import COMMAND, until

from boltsight.console.logins import hashed
from boltsight.database import writing
from boltsight.history import opened
from boltsight.history.stations import SavedEdits, note_edits
from boltsight.stream.demo import free_endpoints


@pytest.fixture
def address():
    return free_endpoints(1)[0].removeprefix("tcp://")


@pytest.fixture
def start(rig, own_file, address, tmp_path):
    def started(console=None, **settings):
        stored = {"inspection": {"reference": str(own_file)}, "history": {"path": str(tmp_path / "history")}}
        console = {"address": address, "silent_s": 3} | (console or {})
        return Track(rig(task="inspect", device="cpu", console=console, **stored | settings).start())

    return started


@pytest.fixture
def track(start):
    return start()


@pytest.fixture
def visit(browser, address):
    faults = []
    with ExitStack() as contexts:

        def visitor(name, url=f"http://{address}/", viewport=TABLET):
            context = contexts.enter_context(
                browser.new_context(viewport=viewport, has_touch=True, ignore_https_errors=True)
            )
            context.add_init_script(f"if (location.host) localStorage.by ??= '{name}'")
            return Visitor(context, url, faults)

        yield visitor
    assert faults == []


@pytest.fixture
def kim(visit):
    return visit("Kim")


@pytest.fixture
def lee(visit):
    return visit("Lee", viewport=PHONE)


def test_now_shows_a_train_in_order_and_a_page_outlives_its_server(track, kim, lee):
    for path, text in (
        ("alarms/3", "no alarm 3"),
        ("vehicles", "No vehicle has"),
        ("work-list", "No alarm"),
        ("report", "No vehicle had"),
        ("alarms", "nothing is known"),
    ):
        expect(lee.open(path)).to_contain_text(text)
    kim.page.route("**/now.js", lambda route: route.abort(), times=1)
    main, warnings, names = kim.open("now"), kim.page.locator("#warnings"), [*"FBDAE", MARKUP]
    expect(main).to_contain_text("No pass is under way")
    for name in names:
        track.send(
            cover(1, {0: None}) if name == MARKUP else same_cover(1), vehicle=name, sensor="left", **{"pass": "a"}
        )
    for text in ("Pass a", "6 vehicles", "6 of 6 fasteners so far", "1 missing", "scan left"):
        expect(main).to_contain_text(text)
    expect(main.locator(".train li > div:first-child")).to_have_text(names)
    expect(warnings).to_contain_text("The scanner scan left has been silent")
    track.daemon.scanner.close()
    expect(warnings).to_contain_text("No scanner is connected")
    assert track.daemon.stop() == 0
    expect(warnings).to_contain_text("does not answer")
    lee.follow("Vehicles")
    expect(lee.main).to_contain_text("This page cannot be shown")

    with subprocess.Popen([*COMMAND, "console", "--config", track.daemon.path], stdout=subprocess.PIPE) as alone:
        try:
            expect(warnings).to_contain_text("was stopped")
            expect(main).to_contain_text("Faults; interrupted")
            expect(main.locator(".train li a")).to_have_text(names)
            expect(lee.main.locator("h1")).to_have_text("6 vehicles")
        finally:
            alone.terminate()
    assert alone.returncode == 0


def test_two_people_work_on_a_live_list_and_act_only_on_what_they_saw(track, kim, lee):
    track.roll("A", same_cover(1))
    expect(kim.open("alarms")).to_contain_text("No alarm is open")
    three = turned(20, 1) | turned(20, 2) | turned(20, 3)
    track.roll("A", cover(1, three))
    expect(kim.main.locator("h1")).to_have_text("3 alarms")
    kim.press("Tick all shown")
    kim.fill("Note", "only dirt")
    lee.open("alarms/2")
    lee.fill("Note", "fit to run")
    lee.press("Acknowledge")
    expect(lee.main).to_contain_text("acknowledged by Lee")

    first = kim.page.request.get(f"{kim.url}api/alarms/2").json()["alarm"]["center"]
    (worse,) = (at for at in three if abs(SCATTERED[at][0] - first[0]) < 2)
    track.roll("A", cover(1, three | {worse: None}))
    expect(lee.bar).to_contain_text("has changed while the page was open. It is now missing")
    expect(lee.bar.get_by_role("button", name="Dismiss")).to_have_count(0)
    expect(kim.main.locator("tbody tr").first).to_contain_text(
        re.compile("missing.*Lee, when it was loose: fit to run")
    )
    expect(kim.page.get_by_label("Note")).to_be_focused()
    kim.press("Dismiss as false")
    expect(kim.bar).to_contain_text(re.compile("Dismissed 2 alarms.*Skipped: alarm 2 has changed: it is now missing"))
    expect(kim.main.locator("h1")).to_have_text("1 alarm")
    kim.press("Undo")
    expect(kim.main.locator("tbody tr", has_text="Kim: only dirt")).to_have_count(2)

    lee.press("I have read this")
    lee.press("Accept as it is")
    expect(lee.bar).to_contain_text("give a note")
    lee.press("Accept the repair")
    expect(kim.bar).to_contain_text("1 ticked alarm left this list")
    kim.open("vehicles/1")
    track.roll("A", same_cover(1))
    expect(kim.main).to_contain_text("Repair measured")
    expect(lee.main).to_contain_text("accepted by Lee; repair measured")
    expect(lee.main.locator("svg.chart").first.get_by_text("new baseline")).to_have_count(2)
    expect(kim.open("alarms").get_by_text("ok since")).to_have_count(2)
    with kim.page.expect_download() as download:
        expect(kim.open("report")).to_contain_text("1repair measured")
        kim.follow("CSV")
    (row,) = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert [row[name] for name in ("vehicle", "checked", "opened", "repair_measured")] == ["A", "6", "3", "1"]


def test_alarms_are_filtered_and_printed_with_the_way_to_each(track, lee):
    track.roll("A", same_cover(1))
    loose = entry(track.roll("A", cover(1, turned(20), stone=14)), 1)["id"]
    track.roll(MARKUP, cover(2, {0: None}))
    main, page = lee.open("alarms"), lee.page
    expect(main.locator(".badge")).to_have_text(["✕ missing", "↺ loose", "+ added"])
    with page.expect_download() as download:
        lee.follow("CSV")
    rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert (len(rows), list(rows[0])[-5:]) == (3, ["notes", "end", "side", "from_end_m", "from_middle_mm"])
    lee.follow("Work list")
    expect(main.locator("h2")).to_have_text([MARKUP, "A"])
    for row in rows:
        across = "in the middle" if row["side"] == "middle" else f"{row['side']}, {row['from_middle_mm']} mm"
        way = f"{float(row['from_end_m']):.2f} m from {row['end']}, {across}"
        expect(main.locator(".job", has_text=f"Alarm {row['id']},")).to_contain_text(way)
    job = main.locator(".job", has_text="loose")
    expect(job).to_contain_text(
        re.compile(rf"A, {loose}, M\d+ hex head0\.\d\d m from End \d, Side [AB], \d+ mm.*Alarm \d, open")
    )
    job.scroll_into_view_if_needed()
    until(lambda: job.locator("img").evaluate("(picture) => picture.naturalWidth"))
    expect(job.locator("svg.near image")).to_have_count(1)
    page.emulate_media(media="print")
    expect(page.locator("header")).to_be_hidden()
    assert page.pdf().count(b"/Type /Page\n") == 2
    page.emulate_media(media="screen")

    lee.open("alarms").get_by_label("Vehicle").select_option(label="A")
    expect(main.locator("h1")).to_have_text("2 alarms")
    page.get_by_label("Cause").select_option("loose")
    expect(main.locator("h1")).to_have_text("1 alarm")
    for label, other, own in (("Day", "2001-02-03", ""), ("Pass", "p0", "p1")):
        for value, heading in ((other, "0 alarms"), (own, "1 alarm")):
            lee.fill(label, value)
            page.keyboard.press("Enter")
            expect(main.locator("h1")).to_have_text(heading)
    page.get_by_role("link", name=loose).press("Enter")
    until(lambda: main.locator("figure img").evaluate_all("(all) => all.filter((one) => one.naturalWidth).length") == 2)
    expect(page.get_by_role("button", name="Acknowledge")).to_be_in_viewport()
    lee.fill("Note", MARKUP)
    assert page.evaluate("scrollY") == 0
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(main.locator("td", has_text=MARKUP)).to_be_visible()
    lee.follow("pass p1")
    expect(main.locator("h2").first).to_contain_text("Pass p1")


def test_a_vehicles_map_is_live_keeps_its_zoom_and_tells_of_each_fastener(track, visit):
    kim = visit("Kim", viewport=TABLET | {"height": 640})
    track.roll("A", same_cover(1), part="front")
    summary, page = track.roll("A", cover(1, turned(20) | {4: None}), part="front"), kim.page
    expect(kim.open("vehicles")).to_contain_text("2 alarms")
    kim.follow(re.compile("^A$"))
    details, canvas = page.locator(".panel h3"), page.locator("canvas.view").first
    expect(page.locator("h2").first).to_contain_text("Pass p1")
    kim.tap(*SCATTERED[1])
    expect(details).to_have_text(f"{entry(summary, 1)['id']} ↺ loose")
    expect(details).to_be_in_viewport()
    whole = kim.view()
    canvas.press("n")
    expect(details).to_contain_text("missing")
    assert [kim.view()[name] for name in "xy"] == pytest.approx(kim.on_the_map(*SCATTERED[4]), abs=1)
    for key in ("+", "+"):
        canvas.press(key)
    near = kim.view()
    assert near["scale"] > 2 * whole["scale"]
    canvas.drag_to(canvas, source_position={"x": 100, "y": 200}, target_position={"x": 100, "y": 170})
    assert (moved := kim.view())["y"] == pytest.approx(near["y"] - 30 / near["scale"], abs=0.5)
    track.roll("A", same_cover(1), part="front")
    expect(page.locator(".panel")).to_contain_text(re.compile(r"✓ ok.*Alarm on B\d ✕ missing.*ok since"))
    assert kim.view() == moved
    page.get_by_label("Find a fastener").fill(entry(summary, 0)["id"].lower())
    page.keyboard.press("Enter")
    expect(page.locator(".panel")).not_to_contain_text("Alarm")
    expect(kim.open("vehicles/1?pass=1&offset=2")).to_contain_text(
        re.compile("Pass p0.*an earlier pass.*Baseline taken")
    )
    expect(kim.open("vehicles/1?pass=99")).to_contain_text("not stored")

    track.roll("A", cover(2, {0: None}), part="rear")
    expect(kim.open("vehicles").locator("tbody tr")).to_have_text([re.compile("front.*3 alarms")])
    expect(kim.open("vehicles/1").locator("canvas.view")).to_have_count(2)
    page.get_by_text("After an overhaul").click()
    kim.agree()
    kim.press("Give it a new baseline")
    expect(kim.bar).to_contain_text("Closed 3 alarms")
    kim.press("Undo")
    expect(kim.main).to_contain_text(re.compile("3 alarms.*rebaseline undone"))

    for degrees in (0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 6):
        summary = track.roll("B", cover(1, {1: (degrees, 0)}), part="front")
    kim.open("vehicles")
    kim.follow(re.compile("^B$"))
    expect(page.locator("h1")).to_have_text("B")
    canvas.press("n")
    creeping = entry(summary, 1)["id"]
    expect(page.locator(".panel")).to_contain_text(re.compile(f"{creeping} ✓ ok.*Alarm on {creeping} ↗ creeping open"))
    assert [kim.view()[name] for name in "xy"] == pytest.approx(kim.on_the_map(*SCATTERED[1]), abs=1)


def test_two_people_edit_a_reference_and_the_daemon_takes_it_up(track, kim, lee):
    old = entry(track.roll("A", cover(1, {1: None})), 1)["id"]
    for each in (kim, lee):
        expect(each.open("reference")).to_contain_text("uses it")
    lee.tap(*SCATTERED[2])
    lee.fill("Turn, in degrees", "2,5")
    lee.press("Change")
    for each, name in ((lee, "mine"), (kim, old)):
        each.tap(*SCATTERED[0])
        each.fill("Id", name)
        each.press("Change")
    kim.tap(*SCATTERED[1])
    kim.press("Strike out")

    held = []
    kim.page.route(
        "**/listing", lambda route: held.append(route) if route.request.method == "POST" else route.fallback()
    )
    kim.press("Save")
    kim.tap(28, 0)
    kim.press("Add")
    held.pop().continue_()
    kim.page.unroute("**/listing")
    expect(kim.bar).to_contain_text(re.compile("Saved 2 changes.*1 change not yet saved"))
    kim.press("Save")
    expect(lee.main).to_contain_text(re.compile(f"Kim.*Add B7.*Kim.*Strike out {old}"))
    lee.press("Save")
    expect(lee.bar).to_contain_text(re.compile(f"Saved 1 change.*Skipped: Rename .* to mine: .* it is now {old}"))
    lee.press("Take back")
    expect(lee.main).to_contain_text("uses it")
    verdicts = {each["id"]: each["verdict"] for each in track.roll("A", cover(1, turned(6, 2)))["inspection"]}
    assert (verdicts.pop(old), verdicts.pop("B7"), sorted(verdicts.values())) == (
        "ok",
        "unseen",
        ["loose", *["ok"] * 3],
    )

    expect(lee.open("alarms/1").locator("h1")).to_contain_text(f"{old} (struck out)")
    assert [lee.view()[name] for name in "xy"] == pytest.approx(lee.on_the_map(*SCATTERED[1]), abs=1)
    lee.follow("pass p0")
    expect(lee.main).to_contain_text("an earlier pass")
    lee.tap(*SCATTERED[1])
    expect(lee.page.locator(".panel h3")).to_have_text(f"{old} (struck out) ✕ missing")

    expect(kim.main).to_contain_text("Places to check: 2 of 2")
    kim.page.get_by_role("checkbox").first.check()
    kim.page.get_by_role("form", name="Limits").get_by_label("Lift").fill("0.2")
    kim.press("Set the limits")
    kim.press("Save")
    expect(kim.bar).to_contain_text("Saved 2 changes")
    expect(lee.open("reference")).to_contain_text(re.compile("to check: 1 of 2.*is loose: turn 8°, lift 0.2 mm"))
    kim.press("Undo")
    expect(lee.main).to_contain_text(re.compile("to check: 2 of 2.*is loose: turn 8°, lift 0.3 mm"))


def test_maps_show_what_is_not_watched_and_what_a_dismissal_has_taught(track, kim):
    main, page, questions = kim.open("reference"), kim.page, []
    kim.fill("Name of a new zone", MARKUP)
    kim.press("Draw it on the map")
    kim.tap(-40, -10)
    kim.tap(-20, 10)
    kim.press("Save")
    expect(main).to_contain_text(re.compile(f"uses it.*2[01] by 2[01] mmIgnored: {MARKUP}"))
    track.roll("A", cover(1, stone=14))
    kim.open("alarms/1")
    page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
    kim.press("Dismiss as false")
    assert "ALL vehicles of the type" in questions[0] and track.roll("B", cover(2, stone=14))["changes"]
    kim.agree()
    kim.press("Dismiss as false")
    expect(main).to_contain_text("dismissed by Kim; normal on all vehicles of the type")

    legend = re.compile(r"9\d% of the surface is watched for changes.1 zone not watched1 normal change")
    expect(kim.open("vehicles/2").locator(".legend")).to_have_text(legend)
    kim.open("reference")
    kim.press("Watch it again")
    kim.press("Save")
    expect(main).to_contain_text("0 zones not watched")
    kim.follow("is new there")
    kim.press("Reopen")
    expect(main.locator(".legend")).to_have_text("100% of the surface is watched for changes.")


def test_a_vehicle_is_renamed_merged_and_retired_and_each_is_undone(track, kim):
    track.roll("A", same_cover(1))
    track.roll("B", cover(1, {0: None}))
    main, page = kim.open("vehicles/1"), kim.page
    page.get_by_text("Rename, merge or retire").click()
    kim.fill("New name", MARKUP)
    kim.press("Rename")
    expect(main.locator("h1")).to_have_text(MARKUP)
    page.get_by_label("The other entry").select_option("B")
    kim.press("Merge it into this one")
    expect(main).to_contain_text(re.compile("1 alarm.*B is now a part"))
    kim.press("Undo")
    expect(main).to_contain_text(re.compile("0 alarms.*no longer merged"))
    assert page.request.post(f"{kim.url}api/vehicles/1/retire", data={"by": "Lee", "listed": 0}).status == 409
    kim.agree()
    kim.press("Retire")
    expect(main).to_contain_text("It is retired")
    expect(kim.open("vehicles?retired=1").locator("tbody a")).to_have_text([MARKUP])
    kim.follow(MARKUP)
    page.get_by_text("Rename, merge or retire").click()
    kim.press("Undo the retiring")
    kim.press("Undo the renaming")
    expect(main.locator("h1")).to_have_text("A")
    expect(main).not_to_contain_text("It is retired")


def test_a_pass_in_doubt_is_a_banner_a_count_and_one_alarm(track, kim):
    for specimen in (1, 2):
        track.roll("A", cover(specimen))
    expect(kim.open("alarms")).to_contain_text("the whole pass")
    expect(kim.page.locator("#warnings")).to_contain_text("it may be another specimen")
    assert track.daemon.status()["diagnoses"]["other_specimen"] == 1
    expect(kim.open("alarms/1")).to_contain_text("closes by itself")
    track.roll("A", cover(1))
    expect(kim.page.locator("#warnings")).not_to_contain_text("in doubt")
    expect(kim.main).to_contain_text("seen again")


def test_behind_https_and_a_proxy_people_sign_in_and_out_and_a_webhook_hears_of_it(start, visit, address, tmp_path):
    tls, authority = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), trustme.CA()
    (certificate := authority.issue_cert("127.0.0.1")).configure_cert(tls)
    certificate.private_key_and_cert_chain_pem.write_to_path(own := str(tmp_path / "console.pem"))
    authority.cert_pem.write_to_path(trusted := str(tmp_path / "ca.pem"))
    with Receiver(tls) as receiver, serving(forwarding(address, authority), tls) as proxy:
        users = {name: hashed(f"{name}'s password") for name in ("Jürgen", "Ada")}
        track = start({"users": users, "certificate": own}, webhook={"url": receiver.url, "ca": trusted})
        track.roll("A", cover(1, {0: None}))
        near, far = visit("", f"https://{address}/"), visit("", f"https://127.0.0.1:{proxy.server_port}/")
        expect(far.open("alarms/1").locator("h1")).to_have_text("Sign in")
        near.open("alarms")
        for visitor, name, password in ((far, "Ada", "guessed"), (far, "Ada", None), (near, "Jürgen", None)):
            visitor.fill("Name", name)
            visitor.fill("Password", password or f"{name}'s password")
            visitor.press("Sign in")
            expect(visitor.main).to_contain_text("is wrong" if password else "missing")
        far.press("Acknowledge")
        expect(near.main).to_contain_text("acknowledged by Ada")
        until(lambda: [each.body["alarm"]["by"] for each in receiver.tries] == [None, "Ada"])

        (cookie,) = far.page.context.cookies()
        assert cookie["secure"] and cookie["httpOnly"]
        far.press("Sign out")
        expect(far.main.locator("h1")).to_have_text("Sign in")
        far.page.context.add_cookies([cookie])
        expect(far.open("alarms").locator("h1")).to_have_text("Sign in")
        expect(near.open("alarms")).to_contain_text("1 alarm")


def test_a_type_that_is_taken_back_is_set_aside_and_the_daemon_drops_it(start, kim, type_file, tmp_path):
    (types := tmp_path / "types").mkdir()
    for name in ("cover", "lid"):
        (types / f"{name}.yaml").write_bytes(type_file.read_bytes())
    track = start(inspection={"folder": str(types)})
    with opened(tmp_path / "history") as rows, writing(rows):
        note_edits(rows, SavedEdits("lid", "Lee", 1, None, [{"kind": "type", "now": "p0:1"}]))
    track.roll("A", cover(1, {0: None}), part="lid")

    def undo(part):
        return kim.page.request.post(f"{kim.url}api/reference/undo-type?part={part}", data={"by": "Kim"})

    assert "was not made in the console" in undo("cover").json()["detail"]
    assert Path(undo("lid").json()["set_aside"]).read_bytes() == type_file.read_bytes()
    assert undo("lid").status == 404
    until(lambda: [each["part"] for each in track.daemon.status()["references"]] == ["cover"])
    assert not track.roll("A", same_cover(1), part="lid")["sound"]
    expect(kim.open("alarms/1")).to_contain_text("missing")


def test_a_trial_of_a_reference_leaves_the_live_history_alone(track, visit, own_file, tmp_path):
    live = entry(track.roll("A", cover(1, {0: None})), 0)["id"]
    (trial := tmp_path / "trial.yaml").write_bytes(own_file.read_bytes())
    address = free_endpoints(1)[0].removeprefix("tcp://")
    words = "console", address, "--reference", trial, "--config", track.daemon.path
    with subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE) as alone:
        try:
            assert address in alone.stdout.readline().decode()
            (kim := visit("Kim", f"http://{address}/")).open("reference")
            expect(kim.page.locator("#warnings")).to_contain_text("This is a trial")
            kim.tap(*SCATTERED[0])
            kim.fill("Id", "on trial")
            kim.press("Change")
            kim.press("Save")
            expect(kim.bar).to_contain_text("Saved")
        finally:
            alone.terminate()
    assert "on trial" in trial.read_text() and not track.daemon.status()["reloads"]
    expect(visit("Lee").open("alarms/1").locator("h1")).to_contain_text(f"A, {live} ")
