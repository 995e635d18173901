"""Alarms on their way out of a real daemon: the topic, the webhook, and what a kill or a stuck disk does to them."""

import random
import time

from fleet.yard import cover, same_cover
from stream.rig import COMMAND, until

from boltsight.cli.main import main
from boltsight.history import History, fleet, opened, outbox
from boltsight.history.alarms import AlarmFilter, list_alarms


def roll(daemon, seq, vehicle, points):
    daemon.send(seq, points, vehicle=vehicle, pass_end=True, **{"pass": seq})


def test_the_topic_and_the_webhook_tell_each_event_in_order_also_from_a_command(station, receiver, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    receiver.answers += [500, 302]
    daemon = station(webhook={"url": receiver.url, "token": str(tmp_path / "token")}).start()
    roll(daemon, 0, "A", cover(1, {0: None}))
    opened_alarm = daemon.next("alarm")
    assert (opened_alarm["kind"], opened_alarm["event"], opened_alarm["alarm"]["cause"]) == (
        "alarm",
        "opened",
        "missing",
    )
    until(lambda: "boltsight_open_alarms 1.0" in daemon.get("/metrics")[1])
    assert main(["accept", "1", "--by", "Kim", "--config", str(daemon.path)]) == 0
    closed = daemon.next("alarm")
    assert (closed["event"], closed["alarm"]["by"]) == ("closed", "Kim")
    until(lambda: len(receiver.tries) == 4)
    ids = [opened_alarm["event_id"]] * 3 + [closed["event_id"]]
    assert [(status, headers["Webhook-Id"]) for status, _, headers, _ in receiver.tries] == list(
        zip([500, 302, 204, 204], ids, strict=True)
    )
    assert {(path, headers["Authorization"]) for _, path, headers, _ in receiver.tries} == {
        ("/hook?site=1", "Bearer secret")
    }


def test_a_webhook_and_a_disk_that_hang_hold_up_no_frame(station, receiver, monkeypatch):
    receiver.open.clear()
    daemon = station(webhook={"url": receiver.url}).start()
    roll(daemon, 0, "A", cover(1, {0: None}))
    daemon.next("alarm")
    monkeypatch.setattr("boltsight.stream.history_writer._PATIENCE_S", 0.2)
    monkeypatch.setattr(History, "write", lambda self, write=History.write: receiver.open.wait(60) and write(self))
    for seq in (1, 2):
        roll(daemon, seq, "B", cover(2, {1: None}))
    assert [daemon.next("pass")["counts"]["missing"] for _ in range(3)] == [1, 1, 1]
    receiver.open.set()
    assert daemon.next("alarm")["alarm"]["vehicle"] == "B"
    until(lambda: len(receiver.tries) == 2)


def test_kill_9_at_random_moments_loses_no_pass_alarm_or_event(station, receiver, tmp_path):
    daemon, rng, told = station(webhook={"url": receiver.url}, output={"socket": "push"}), random.Random(0), set()
    faulty, sent = [cover(1, {at: None}) for at in range(3)], 0
    for _ in range(5):
        daemon.start(command=COMMAND)
        for _ in range(12):
            roll(daemon, sent := sent + 1, f"car {sent // 2}", rng.choice([*faulty, same_cover(1)]))
        awaited = sent - rng.randrange(4, 11)
        while awaited not in told:
            told.add(daemon.next("pass")["pass"])
        time.sleep(rng.uniform(0, 0.1))
        daemon.process.kill()
        daemon.process.wait()
        while daemon.subscriber.poll(100):
            daemon.receive()
        daemon.scanner.close()
        daemon.subscriber.close()
    daemon.start(command=COMMAND)
    with opened(tmp_path) as rows:
        assert rows.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        stored, events = list(fleet.summaries(rows)), [each for _, each in outbox.events_after(rows, 0, 1000)]
        alarms = {(each.vehicle, each.bolt) for each in list_alarms(rows, AlarmFilter())}
    assert told | {each["pass"] for each in daemon.inbox.get("pass", ())} <= {each["pass"] for each in stored}
    missing = {
        (each["vehicle"], found["id"])
        for each in stored
        for found in each["inspection"]
        if found["verdict"] == "missing"
    }
    assert alarms == missing == {(each["alarm"]["vehicle"], each["alarm"]["bolt"]) for each in events}
    assert len(events) == len(alarms) >= 4
    until(lambda: {each["event_id"] for each in events} <= {each.body["event_id"] for each in receiver.tries})
