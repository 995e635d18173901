"""The daemon's sockets, accounting and survival, with the real models."""

import json
import threading

import numpy as np
import pytest
import zmq
from prometheus_client.parser import text_string_to_metric_families
from stream.rig import BEFORE, COMMAND, covered, message, one_bolt, until

from boltsight.config import Input, Security
from boltsight.errors import InputError
from boltsight.station import Engine
from boltsight.stream.sockets import Network, Receiver

FRAME_MB = one_bolt().nbytes / 1e6


def test_frames_get_results_and_a_bad_message_costs_one_error(rig):
    daemon = rig().start()
    first = daemon.ask(7, stamp_ns=5, sensor="left", car=12)
    assert (first["status"], first["source"], first["seq"], first["stamp_ns"]) == ("ok", "scan", 7, 5)
    assert (len(first["bolts"]), first["bolts"][0]["size"]) == (1, "M16")
    assert first["header"] == {"sensor": "left", "car": 12}
    bad = [[b"scan"], [b"scan", b"{", b""], message(1, dtype="object"), message(2, units=None), [b"x"] * 5000]
    for parts in bad:
        daemon.scanner.send_multipart(parts)
    daemon.scanner.send_multipart(message()[1:])
    *errors, last = daemon.results_for(6)
    assert [(error["status"], error["bolts"]) for error in errors] == [("error", None)] * 5
    assert (errors[3]["seq"], "--units" in errors[3]["error"]) == (2, True)
    assert last["bolts"] == first["bolts"]
    assert [result["number"] for result in (first, *errors, last)] == list(range(1, 8))

    samples = [
        sample for family in text_string_to_metric_families(daemon.get("/metrics")[1]) for sample in family.samples
    ]
    metrics = {(sample.name, *sorted(sample.labels.values())): sample.value for sample in samples}
    assert [metrics["boltsight_frames_total", outcome] for outcome in ("ok", "error", "dropped")] == [2, 5, 0]
    assert (metrics["boltsight_received_total",], metrics["boltsight_stage_seconds_count", "bolts"]) == (7, 2)
    model = daemon.status()["models"]["bolts"]
    assert metrics["boltsight_model_info", *sorted(["bolts", model["provider"], model["sha256"]])] == 1
    assert daemon.get("/other")[0] == 404


@pytest.mark.parametrize(
    ("source", "sink"),
    [(("sub", True), ("pub", False)), (("pull", True), ("push", True)), (("pull", False), ("push", False))],
    ids=str,
)
def test_sockets_bind_or_connect_and_filter_topics(rig, source, sink):
    links = {
        name: dict(zip(("socket", "bind"), link, strict=True)) for name, link in (("input", source), ("output", sink))
    }
    daemon = rig(task="bolts", input=links["input"] | {"topics": ["scan/"]}, output=links["output"]).start()
    daemon.send(0, topic=b"camera")
    result = daemon.ask(1, topic=b"scan/left")
    assert (result["source"], len(result["bolts"])) == ("scan/left", 1)


@pytest.mark.parametrize("bind", [True, False])
def test_a_request_gets_its_result_as_the_reply(rig, bind):
    daemon = rig(task="bolts", input={"socket": "rep", "bind": bind}).start()
    for parts, status in ((message(0), "ok"), ([b"junk"], "error"), (message(5)[1:], "ok")):
        daemon.scanner.send_multipart(parts)
        topic, reply = daemon.scanner.recv_multipart()
        assert (topic, json.loads(reply)["status"]) == (b"detections", status)
        assert json.loads(reply) == daemon.next()


def test_open3d_itself_is_served(rig):
    o3d = pytest.importorskip("open3d", reason="Open3D is 900 MB, and only in the bench extra")
    daemon = rig(task="bolts", units="mm", input={"socket": "rep", "bind": True}, wire={"format": "open3d"})
    daemon.start(scanner=False, command=COMMAND)  # Open3D keeps the GIL while it waits for its reply
    connection = o3d.io.rpc.Connection(daemon.config.input.endpoint, timeout=60_000)
    cloud = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(one_bolt()))
    assert o3d.io.rpc.set_time(3, connection=connection)
    assert o3d.io.rpc.set_point_cloud(cloud, "bogie/left", 3, connection=connection)
    result = daemon.next()
    assert (len(result["bolts"]), result["header"]["path"], result["header"]["time"]) == (1, "bogie/left", 3)
    del connection
    o3d.io.rpc.destroy_zmq_context()


def test_it_is_not_ready_and_takes_no_frames_until_it_is_warm(rig, monkeypatch):
    warm, daemon = threading.Event(), rig(task="bolts")
    monkeypatch.setattr(Engine, "warm_up", lambda _: warm.wait(60))
    scanner = daemon.peer(daemon.config.input)
    daemon.subscribe()
    (starting := threading.Thread(target=daemon.start, args=(False, False))).start()
    assert daemon.next("status")["state"] == "starting"
    assert (daemon.get("/healthz")[0], daemon.get("/readyz")[0], scanner.poll(200)) == (200, 503, 0)
    warm.set()
    starting.join()
    assert scanner.recv() == b"\x01"


def test_when_behind_it_skips_objects_and_then_drops_the_oldest(rig, gate):
    daemon = rig(queue={"max_mb": 6.5 * FRAME_MB, "workers": 1, "behind_s": 99}).start()
    daemon.send(0)
    until(lambda: (status := daemon.status())["pending"] == 1 and not status["queue_frames"])  # the worker holds it
    for seq in range(1, 30):
        daemon.send(seq)
    status = until(lambda: (status := daemon.status())["messages"] == 30 and status)
    assert status["queue_bytes"] <= status["queue_limit_bytes"]
    gate.set()
    results = daemon.results_for(30)
    assert covered(results) == list(range(30))
    assert sum(result.get("frames", 0) for result in results) == 23 and len(results) <= 9
    assert all(len(result["bolts"]) == 1 for result in results[-6:])
    assert (results[-6]["objects"], results[-6]["skipped"]) == (None, {"objects": "the daemon is behind the scanner"})
    assert "behind" not in str(results[-1]["skipped"])
    assert (daemon.status()["received"], daemon.status()["dropped"]) == (30, 23)


def test_a_pull_input_pushes_back_and_loses_nothing(rig, gate):
    daemon = rig(task="bolts", input={"socket": "pull"}, queue={"max_mb": 2 * FRAME_MB}).start()
    for seq in range(20):
        daemon.send(seq)
    until(lambda: daemon.status()["queue_frames"] == 2)
    daemon.next("status")
    assert daemon.status()["messages"] <= 4
    gate.set()
    assert [(result["seq"], result["status"]) for result in daemon.results_for(20)] == [(n, "ok") for n in range(20)]


def test_a_scanner_starts_late_skips_numbers_goes_silent_and_restarts(rig):
    daemon = rig(task="bolts").start(scanner=False)
    assert (daemon.status()["input_peers"], daemon.status()["last_frame_age_s"]) == (0, None)
    daemon.connect_scanner()
    assert daemon.ask(40)["status"] == "ok"
    gap = daemon.ask(44)
    assert (gap["status"], gap["seq"], gap["frames"], gap["reason"]) == ("dropped", 41, 3, "never arrived")
    assert daemon.next()["seq"] == 44
    daemon.scanner.close()
    silent = until(lambda: ((status := daemon.next("status"))["last_frame_age_s"] or 0) >= 1 and status)
    assert (silent["input_peers"], silent["received"], silent["missed"], silent["results"]) == (0, 2, 3, 3)
    daemon.connect_scanner()
    assert [daemon.ask(seq)["status"] for seq in (0, 1)] == ["ok", "ok"]


def test_an_oversized_message_is_an_error_and_the_next_one_is_served(rig):
    daemon = rig(task="bolts", input={"max_message_mb": 1}).start()
    daemon.scanner.xpub_verbose = 1
    refused = daemon.ask(0, BEFORE)
    assert (refused["seq"], refused["status"], "max_message_mb" in refused["error"]) == (0, "error", True)
    # Past this size libzmq drops the connection, and would never make it again.
    daemon.scanner.send_multipart([*message(1)[:2], np.zeros(257_000_000, np.uint8)], copy=False)
    assert "cut off unread" in daemon.next()["error"]
    until(lambda: daemon.scanner.recv() == b"\x01")
    assert daemon.ask(1)["status"] == "ok"


@pytest.mark.parametrize("bind", [False, True])
def test_a_peer_of_the_wrong_type_is_logged_and_the_right_one_then_served(rig, caplog, bind):
    daemon = rig(task="bolts", input={"bind": bind}).start(scanner=False)
    wrong = daemon.peer(daemon.config.input, zmq.PUSH)
    (record, *_) = until(lambda: [record for record in caplog.records if "wrong socket type" in record.msg])
    assert record.fields == {"where": daemon.config.input.endpoint, "expected": "PUB"}
    wrong.close()
    daemon.connect_scanner()
    assert daemon.ask(0).get("error") is None


def test_a_slow_subscriber_holds_nothing_up_and_can_see_what_it_lost(rig, tmp_path, monkeypatch):
    monkeypatch.setattr("boltsight.stream.outlet._MAX_WAITING", 20)
    daemon = rig(task="bolts", journal={"path": str(tmp_path / "all.jsonl")}).start(subscriber=False)
    daemon.subscribe(rcvhwm=1, rcvbuf=4096)
    daemon.next("status")
    for seq in range(400):
        daemon.scanner.send_multipart([*message(seq, note="x" * 50_000)[:2], b""])
    until(lambda: daemon.status()["error"] == 400)
    numbers = []
    while daemon.subscriber.poll(300):
        topic, body = daemon.subscriber.recv_multipart()
        numbers += [json.loads(body)["number"]] * (topic == b"detections")
    until(lambda: daemon.next("status")["results"] == 400)
    assert 0 < len(numbers) < 400 and numbers == sorted(set(numbers))
    assert daemon.stop() == 0
    assert [json.loads(line)["number"] for line in (tmp_path / "all.jsonl").open()] == list(range(1, 401))


def test_results_wait_for_a_push_consumer_that_comes_late(rig, monkeypatch):
    monkeypatch.setattr("boltsight.stream.outlet._MAX_WAITING", 3)
    daemon = rig(task="bolts", output={"socket": "push"}).start(subscriber=False)
    for seq in range(5):
        daemon.send(seq)
    until(lambda: daemon.status()["unsent"] == 2)
    daemon.subscribe()
    assert [result["number"] for result in daemon.results_for(3)] == [3, 4, 5]


def test_stopping_reports_what_there_was_no_time_to_finish(rig, gate):
    daemon = rig(task="bolts", queue={"drain_s": 0.2}).start()
    for seq in range(10):
        daemon.send(seq)
    until(lambda: daemon.status()["pending"] == 10)
    assert daemon.stop() == 0
    result = daemon.next()
    assert (result["status"], result["seq"], result["frames"]) == ("dropped", 0, 10)
    assert until(lambda: (status := daemon.next("status"))["state"] == "stopped" and status)["dropped"] == 10


def test_a_slow_frame_gets_an_error_and_costs_no_other(rig, monkeypatch):
    examine, released = Engine.examine, threading.Event()

    def slow_at_first(engine, frame, *how):
        released.wait(60 * (frame.seq == 0))
        return examine(engine, frame, *how)

    monkeypatch.setattr(Engine, "examine", slow_at_first)
    daemon = rig(task="bolts", queue={"stuck_s": 3, "workers": 1}).start()
    for seq in range(3):
        daemon.send(seq)
    assert [result["status"] for result in daemon.results_for(3)] == ["error", "ok", "ok"]
    released.set()
    assert (daemon.ask(3)["number"], daemon.status()["received"], daemon.stop()) == (4, 4, 0)


def test_a_sender_that_keeps_restarting_is_logged_once(rig):
    daemon = rig(task="bolts").start(command=COMMAND)
    for seq in (9, 0) * 10:
        daemon.send(seq, one_bolt()[:9])
    until(lambda: daemon.status()["received"] == 20)
    assert daemon.log_path.read_text().count("sender restarted") == 1


def test_a_port_in_use_is_a_clear_error(rig):
    daemon = rig(task="bolts")
    daemon.peer(daemon.config.output.model_copy(update={"bind": False}))
    with pytest.raises(InputError, match=r"cannot bind tcp://127\.0\.0\.1:\d+: Address already in use"):
        daemon.start(subscriber=False)
    daemon.daemon = None


def test_profiles_are_stacked_and_each_bolt_is_reported_once(rig):
    wire = {"content": "profile", "profiles": {"frame_mm": 140, "overlap_mm": 70, "idle_s": 60}}
    daemon = rig(task="bolts", wire=wire).start()
    rows = np.floor(BEFORE[:, 1] / 0.6)
    for seq, row in enumerate(np.unique(rows)):
        daemon.send(seq, BEFORE[rows == row][:, ::2], y=0.6 * float(row), pass_end=bool(row == rows.max()))
    results = [daemon.next()]
    while not results[-1]["header"]["pass_end"]:
        results.append(daemon.next())
    assert len(results) >= 2
    assert sum(len(result["bolts"]) for result in results) == 7


def test_many_messages_may_wait_only_while_all_are_small(tmp_path):
    settings = Input(endpoint=f"ipc://{tmp_path}/scans", socket="pull", bind=True)
    with Network(Security()) as network, network.context.socket(zmq.PUSH) as scanner:
        receiver = Receiver(network, settings)
        scanner.connect(settings.endpoint)

        def most_waiting_after(count, size):
            for _ in range(count):
                scanner.send(bytes(size))
                assert receiver.connection.wait() and receiver.receive()
            return receiver.connection.socket.rcvhwm

        assert [most_waiting_after(*each) for each in ((10, 2000), (1000, 2000), (1, 10**6))] == [4, 1000, 4]
