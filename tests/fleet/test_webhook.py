"""The webhook of a real daemon, against receivers and a proxy on loopback."""

import base64
import json
import select
import socket
import ssl
import time
from http.server import BaseHTTPRequestHandler

import pytest
import trustme
from fleet.receiver import Receiver, serving
from fleet.site import Site
from fleet.yard import cover, same_cover
from standardwebhooks import Webhook
from stream.rig import until

from boltsight.config import load_config
from boltsight.errors import InputError
from boltsight.stream.daemon import Daemon


def raise_alarms(site, *vehicles):
    for vehicle in vehicles:
        site.roll(cover(1, {0: None}), vehicle)


def state(site):
    return site.daemon.status()["webhook"]


def secret(number):
    return "whsec_" + base64.b64encode(bytes([number]) * 32).decode()


@pytest.mark.parametrize("status", [400, 422, 500])
def test_an_event_that_is_refused_blocks_no_other_and_can_be_sent_again(station, receiver, monkeypatch, status):
    monkeypatch.setattr("boltsight.stream.webhook._LAST_RETRY_S", 0.02)
    receiver.refused |= {"A": status, "A2": status}
    raise_alarms(site := Site(station(webhook={"url": receiver.url})), "A", "A2", "B", "C")
    until(lambda: "C" in receiver.taken and state(site) == {"waiting": 0, "parked": 2, "error": None})
    parked, _ = site.ask("parked")
    assert (set(receiver.taken), parked["alarm"]["vehicle"], str(status) in parked["error"]) == ({"B", "C"}, "A", True)
    assert "boltsight_webhook_parked 2.0" in site.daemon.get("/metrics")[1]
    assert "no event 'x' is parked" in site.run("parked", "x", "--resend")[2]
    receiver.refused.clear()
    site.restart()
    site.ask("parked", parked["event_id"], "--resend")
    until(lambda: len(site.ask("parked")) == 1)
    assert (receiver.taken[-1], "A2" in receiver.taken) == ("A", False)


@pytest.mark.parametrize("status", [404, 410])
def test_a_corrected_url_gets_all_that_waits_whatever_the_clock_did(clock, station, receiver, status):
    receiver.refused |= dict.fromkeys("AB", status)
    raise_alarms(site := Site(station(webhook={"url": f"{receiver.url}typo"})), "A", "B")
    until(lambda: state(site)["waiting"] == 2 and state(site)["error"])
    site.daemon.configure(webhook={})
    clock.days = 3000
    site.restart()
    site.roll(same_cover(1), "C")
    receiver.refused.clear()
    site.daemon.configure(webhook={"url": receiver.url})
    site.restart()
    until(lambda: receiver.taken == ["A", "B"])
    assert (status == 410) <= (len(receiver.tries) == 3)
    assert (len(site.ask("history")), site.ask("parked")) == (3, [])


def test_retry_after_is_heeded(station, receiver):
    receiver.answers.append(429)
    receiver.retry_after = "2"
    site = Site(station(webhook={"url": receiver.url}))
    began = time.monotonic()
    raise_alarms(site, "A")
    until(lambda: receiver.taken)
    assert time.monotonic() - began >= 2


def test_requests_are_signed_and_a_new_token_or_key_is_taken_up(station, receiver, tmp_path):
    (token := tmp_path / "token").write_text("first")
    (keys := tmp_path / "keys").write_text(f"{secret(1)}\n")
    files = {"token": str(token), "secret": str(keys), "headers": {"apikey": "0123"}}
    raise_alarms(site := Site(station(webhook={"url": receiver.url} | files)), "<!channel>")
    until(lambda: receiver.taken)
    token.write_text("second")
    keys.write_bytes(f"\ufeff{secret(2)}\r\n{secret(1)}\r\n".encode())
    raise_alarms(site, "B")
    until(lambda: len(receiver.taken) == 2)
    first, second = receiver.tries
    assert [each.headers["Authorization"] for each in receiver.tries] == ["Bearer first", "Bearer second"]
    for request, key in ((first, 1), (second, 1), (second, 2)):
        assert Webhook(secret(key)).verify(request.raw, request.headers) == json.loads(request.raw)
    assert (first.headers["apikey"], first.body["type"]) == ("0123", "alarm.opened")
    assert "missing; vehicle &lt;!channel&gt;" in first.body["text"]


class Tunnel(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.logins.append(self.headers["Proxy-Authorization"])
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far:
            self.send_response(200)
            self.end_headers()
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


def test_https_goes_through_a_proxy_and_trusts_only_the_given_authority(station, tmp_path):
    tls, authority = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), trustme.CA()
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with serving(Tunnel) as proxy, Receiver(tls) as receiver:
        proxy.logins = []
        webhook = {"url": receiver.url, "proxy": f"http://kim:p%40ss@127.0.0.1:{proxy.server_port}"}
        raise_alarms(site := Site(station(webhook=webhook)), "A")
        assert "CERTIFICATE_VERIFY_FAILED" in until(lambda: state(site)["error"])
        site.daemon.configure(webhook=webhook | {"ca": str(tmp_path / "ca.pem")})
        site.restart()
        until(lambda: receiver.taken == ["A"])
    assert set(proxy.logins) == {f"Basic {base64.b64encode(b'kim:p@ss').decode()}"}
    assert "Proxy-Authorization" not in receiver.tries[0].headers


def test_plain_http_goes_to_the_proxy_with_its_whole_url(station, receiver):
    webhook = {"url": "http://127.0.0.1:9/hook", "proxy": receiver.url.partition("/hook")[0]}
    raise_alarms(Site(station(webhook=webhook)), "A")
    assert until(lambda: receiver.tries)[0].path == "http://127.0.0.1:9/hook"


@pytest.mark.parametrize(
    ("webhook", "cause"),
    [
        ({"url": "http://example.invalid/"}, "not encrypted"),
        ({"url": "http://127.0.0.1:9/", "proxy": "http://example.invalid"}, "not encrypted"),
        ({"url": "https://a:b@example.invalid/"}, "must not hold a login"),
        ({"proxy": "https://example.invalid"}, "must begin with http://"),
        ({"headers": {"apikey": "a\r\nHost: b"}}, "'apikey' is not a header"),
        ({"headers": {"webhook-id": "a"}}, "'webhook-id' is not a header"),
        ({"secret": __file__}, "a secret is whsec_"),
        ({"ca": __file__}, "certificates in PEM"),
    ],
)
def test_settings_that_would_leak_or_cannot_work_are_refused(webhook, cause):
    with pytest.raises(InputError, match=cause):
        Daemon(load_config(None, {"webhook": {"url": "https://example.invalid/"} | webhook}))
