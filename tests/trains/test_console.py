"""A train that the station has cut, in the console."""

import re

from fleet.depot import TABLET, Visitor
from fleet.site import Site
from playwright.sync_api import expect
from stream.conftest import rig, unconfigured_logs  # noqa: F401
from stream.rig import until
from trains.line import scan
from trains.test_commissioning import Scanner, send

from boltsight.reference import save_reference
from boltsight.stream.demo import free_endpoints


def test_a_trains_unknown_vehicle_is_marked_as_not_ours_and_that_is_undone(rig, engine, browser, tmp_path):  # noqa: F811
    (types := tmp_path / "types").mkdir()
    save_reference(engine.references["wagon"], types / "wagon.yaml")
    address, faults = free_endpoints(1)[0].removeprefix("tcp://"), []
    stored = {"record": {"path": str(tmp_path / "scans/run.mcap")}, "history": {"path": str(tmp_path)}}
    settings = {"inspection": {"folder": str(types), "pass_timeout_s": 1}, "console": {"address": address}}
    site, scanner = Site(rig(task="inspect", input={"socket": "pull"}, **settings, **stored)), Scanner()
    with browser.new_context(viewport=TABLET) as context:
        main = (kim := Visitor(context, f"http://{address}/", faults)).open("now")
        send(site, scanner.train(scan("stranger", 1), scan("wagon", 1), tag="car 1"))
        expect(main.locator(".train li a")).to_have_text(["of no known type", "car 1"])
        until(lambda: site.run("passes")[0] == 0)
        kim.follow("of no known type")
        kim.fill("Your name", "Kim")
        for name, told in (("../185", "a type's name has"), ("class 185", "class 185 is made")):
            kim.fill("Name of its type", name)
            kim.agree()
            kim.press("Mark it as not ours")
            expect(main).to_contain_text(told)
        until(lambda: len(site.daemon.status()["references"]) == 2)

        kim.open("now")
        send(site, scanner.train(scan("stranger", 1)))
        expect(main.locator(".train li").first).to_contain_text("class 185, not oursNot inspected")
        expect(kim.open("reference?part=not-ours/class 185")).to_contain_text(re.compile("Kim.*Make it from"))
        expect(kim.open("report").locator("tbody a")).to_have_text(["car 1"])

        kim.open("reference?part=not-ours/class 185")
        kim.agree()
        kim.press("Undo this type")
        expect(kim.bar).to_contain_text("not-ours/class 185 is taken back")
        until(lambda: len(site.daemon.status()["references"]) == 1)
        kim.open("now")
        send(site, scanner.train(scan("stranger", 1)))
        expect(main.locator(".train li").first).to_contain_text("of no known type")
    assert faults == []
