"""The console's guards and its API, on a real socket."""

import base64
import csv
import http.client
import io
import json
import os
import ssl
import subprocess
import time
from contextlib import ExitStack, closing

import numpy as np
import pytest
from fleet.yard import cover
from PIL import Image
from stream.rig import PATIENCE_S

from boltsight.cli.main import main
from boltsight.config import load_config
from boltsight.console.logins import hashed
from boltsight.console.maps import close_up_of
from boltsight.console.server import check_console, serving_console
from boltsight.console.sessions import IDLE_S, Sessions
from boltsight.console.site import Depot
from boltsight.errors import InputError
from boltsight.reference.heads import MeasuredHead
from boltsight.report.render import look_along
from boltsight.stream.demo import free_endpoints

SIGNED = {"by": "Kim"}


@pytest.fixture
def console(yard):
    """Serves the yard's history, which has one alarm, and returns a way to ask it."""
    yard.roll("=A", cover(1, {0: None}))
    with ExitStack() as running:

        def serve(context=None, **settings):
            address = free_endpoints(1)[0].removeprefix("tcp://")
            config = load_config(None, {"history": {"path": yard.folder}, "console": {"address": address, **settings}})
            check_console(config)
            running.enter_context(serving_console(Depot(config)))

            def ask(path, body=None, **headers):
                kind, more = (
                    (http.client.HTTPSConnection, {"context": context}) if context else (http.client.HTTPConnection, {})
                )
                with closing(kind(address, timeout=PATIENCE_S, **more)) as connection:
                    headers = {"Content-Type": "application/json"} | {
                        k.replace("_", "-"): v for k, v in headers.items()
                    }
                    content = json.dumps(body) if isinstance(body, dict) else body
                    connection.request("GET" if body is None else "POST", path, content, headers)
                    reply = connection.getresponse()
                    reply.content = reply.read()
                    return reply

            ask.address = address
            return ask

        yield serve


def basic(login):
    return f"Basic {base64.b64encode(login.encode()).decode()}"


def test_a_page_from_elsewhere_can_neither_accept_an_alarm_nor_read_one(console, yard):
    ask = console()
    for headers, status in [
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Sec_Fetch_Site": "same-site"}, 403),
        ({"Content_Type": "text/plain"}, 415),
        ({"Host": "other.example", "Origin": "http://other.example"}, 421),
        ({"Content_Length": str(2 << 20)}, 413),
    ]:
        assert ask("/api/alarms/1/accept", SIGNED, **headers).status == status, headers
    assert (ask("/api/alarms", Host="127.0.0.1.example").status, ask("/api/alarms/1/accept").status) == (421, 404)
    assert "frame-ancestors 'none'" in ask("/").headers["Content-Security-Policy"]
    assert yard.causes == ["missing"]
    assert (ask("/api/alarms/1/accept", SIGNED, Origin=f"http://{ask.address}").status, yard.causes) == (200, [])


def test_a_body_may_come_in_chunks_and_a_host_without_its_port(console, yard):
    ask = console()
    assert ask("/api/alarms/1/accept", iter([b'{"by": "Kim"', b" " * (1 << 20), b"}"])).status == 413
    assert ask("/api/alarms/1/accept", SIGNED, Host="127.0.0.1", Origin="http://127.0.0.1.example:80").status == 403
    reply = ask(
        "/api/alarms/1/accept", iter([b'{"by": ', b'"Kim"}']), Host="127.0.0.1", Origin="https://127.0.0.1:8443"
    )
    assert (reply.status, yard.causes) == (200, [])


def test_an_action_on_what_is_no_longer_so_is_a_conflict(console, yard):
    ask = console()
    assert ask("/api/vehicles/1/rebaseline", SIGNED | {"alarms": []}).status == 409
    assert [
        ask(f"/api/alarms/1/{action}", SIGNED | {"version": 0}).status for action in ("acknowledge", "dismiss")
    ] == [200, 409]
    assert ask("/api/vehicles/1/rebaseline", SIGNED | {"alarms": [{"id": 1, "version": 0}]}).status == 409
    assert yard.causes == ["missing"]
    assert ask("/api/vehicles/1/rebaseline", SIGNED | {"alarms": [{"id": 1, "version": 1}]}).status == 200
    assert [ask("/api/vehicles/1/undo-rebaseline", SIGNED | {"listed": listed}).status for listed in (0, 1)] == [
        409,
        200,
    ]


def test_a_session_outlives_a_restart_but_not_its_password_or_a_month(tmp_path):
    users = {"Kim": hashed("a password"), "Lee": hashed("another one")}
    token = Sessions(tmp_path, users).begin("Lee")
    assert [Sessions(tmp_path, users).user_of(each) for each in (token, token[1:])] == ["Lee", None]
    assert Sessions(tmp_path, users | {"Lee": users["Kim"]}).user_of(token) is None
    os.utime(next(tmp_path.glob("sessions/*")), (0, time.time() - IDLE_S - 1))
    assert Sessions(tmp_path, users).user_of(token) is None


def test_with_a_login_nothing_is_shown_without_it_and_its_name_signs(console, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("sys.stdin", io.StringIO("grüne Achse\r\n"))
    assert main(["password", "Jürgen"]) == 0
    (tmp_path / "site.yaml").write_text(f"console:\n  users:\n    {capsys.readouterr().out}")
    ask = console(users=load_config(tmp_path / "site.yaml").console.users, hosts=["Depot.example"])
    for wrong in ("", "Basic ?", basic("Jürgen:grüne"), basic("Kim:grüne Achse")):
        assert [ask(path, Authorization=wrong).status for path in ("/api/openapi.json", "/api/alarms")] == [401, 401]
    reply = ask("/api/alarms/1/dismiss", SIGNED, Authorization=basic("Jürgen:grüne Achse"), Host="depot.example")
    assert json.loads(reply.content)["by"] == "Jürgen"
    described = json.loads(ask("/api/openapi.json", Authorization=basic("Jürgen:grüne Achse")).content)
    (login,) = described["security"][0]
    assert described["components"]["securitySchemes"][login] == {"type": "http", "scheme": "basic"}
    refusals = described["paths"]["/api/alarms/{alarm}/{action}"]["post"]["responses"]
    assert {"401", "404", "409"} < refusals.keys() and "schemas/Refusal" in str(refusals["422"])


def test_a_certificate_encrypts_it(console, tmp_path):
    files = {name: tmp_path / f"{name}.pem" for name in ("key", "certificate")}
    subject = "-subj", "/CN=depot", "-addext", "subjectAltName=IP:127.0.0.1"
    words = "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", files["key"], "-out", files["certificate"]
    subprocess.run(["openssl", *words, *subject], check=True, capture_output=True)
    assert console(ssl.create_default_context(cafile=files["certificate"]), **files)("/api/alarms").status == 200


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"address": "0.0.0.0:8470"}, r"set console\.users"),
        ({"address": "127.0.0.1:8470", "hosts": ["depot"]}, r"set console\.users"),
        ({"address": "0.0.0.0:8470", "users": {"Kim": hashed("a password")}}, "unencrypted"),
        ({"address": "127.0.0.1:8470", "certificate": __file__}, "cannot be used"),
        ({"users": {"Kim": "a password"}}, "must be a hash"),
    ],
)
def test_unsafe_settings_are_refused_before_anything_is_bound(settings, cause):
    with pytest.raises(InputError, match=cause):
        check_console(load_config(None, {"console": settings}))


def test_each_path_of_the_description_answers_over_a_history_alone(console):
    ask = console()
    paths = json.loads(ask("/api/openapi.json").content)["paths"]
    ids = dict.fromkeys(("alarm", "vehicle", "visit", "seat"), 1) | {"side": "before"}
    statuses = {
        path: ask(f"{path.format(**ids)}?part=cover&number=0&bolt=B1&left=0&bottom=0&right=1&top=1&up=0").status
        for path in paths
        if "get" in paths[path]
    }
    assert {path for path, status in statuses.items() if status != 200} == {
        f"/api/reference/{name}" for name in ("tile.jpg", "close-up.jpg", "listing", "center", "box")
    }
    assert len(json.loads(ask("/api/reference?part=cover").content)["places"]) == 6
    refused = [ask(f"/api/{path}").status for path in ("alarms/9", "passes/9", f"vehicles/{10**30}", "alarms?limit=-1")]
    assert refused == [404, 404, 422, 422]
    assert [ask("/api/alarms/1/accept", body).status for body in ({"note": "x"}, {"by": 1}, {"by": "\udcff"})] == [
        400,
        422,
        422,
    ]


@pytest.mark.parametrize("up", [(1, 0, 0), (0, 1, 0), (-1, 0, 0)])
def test_a_close_up_lies_as_its_map_does(up):
    axes = look_along(facing := np.array([0.0, 0, 1]), np.array(up, float))
    patch = np.mgrid[5:10:0.2, 5:10:0.2, 0:1].reshape(3, -1).T @ axes
    picture = close_up_of(MeasuredHead(np.zeros(3), facing, 9.0), patch.astype(np.float32), axes)
    pixels = np.asarray(Image.open(io.BytesIO(picture)).convert("L"))
    row, column = np.argwhere(pixels > 100).mean(axis=0) / len(pixels)
    assert row < 0.4 and column > 0.6


def test_the_csv_holds_no_formula(console):
    ask = console()
    ask("/api/alarms/1/acknowledge", {"by": "@Kim", "note": '=1+1,"a"\nb'})
    (row,) = csv.DictReader(io.StringIO(ask("/api/alarms.csv").content.decode("utf-8-sig")))
    assert [row[name] for name in ("vehicle", "cause", "by", "note")] == ["'=A", "missing", "'@Kim", '\'=1+1,"a"\nb']
    assert row["end"] == ""  # this console has no reference


def test_the_demos_fleet_has_each_kind_of_alarm():
    from boltsight.stream.demo_fleet import run_fleet

    address, causes = free_endpoints(1)[0].removeprefix("tcp://"), []

    def when_ready(_):
        with closing(http.client.HTTPConnection(address, timeout=PATIENCE_S)) as connection:
            connection.request("GET", "/api/alarms")
            causes.extend(each["cause"] for each in json.load(connection.getresponse()))
        causes.append(None)

    run_fleet(address, "cpu", lambda: not causes, when_ready)
    assert causes[:-1] == ["loose", "unlocked", "unlocked", "added", "creeping", "overdue"]
