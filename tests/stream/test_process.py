"""What takes a process of its own: signals, exit statuses, limits and users."""

import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from stream.rig import COMMAND, PATIENCE_S, covered, until

import boltsight
from boltsight.cli.main import main
from boltsight.errors import InputError
from boltsight.formats.recording import read_messages
from boltsight.jit import cache_folders
from boltsight.stream.daemon import Daemon


def sabotaged(fault):
    """The command, with models that do `fault` from the first frame on."""
    code = (
        "import time; from boltsight.inference import Model; from boltsight.station import Engine\n"
        f"def run(*_, **__): {fault}\n"
        "warm_up = Engine.warm_up\n"
        "Engine.warm_up = lambda engine: (warm_up(engine), setattr(Model, 'run', run))\n"
    )
    return [*COMMAND[:2], code + COMMAND[2]]


def test_under_systemd_it_notifies_reloads_on_sighup_and_finishes_its_queue_on_sigterm(rig):
    name = f"boltsight-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, ThreadPoolExecutor(1) as thread:
        systemd.bind(f"\0{name}")
        systemd.settimeout(PATIENCE_S)
        heard = thread.submit(lambda: set(iter(lambda: systemd.recv(99), b"STOPPING=1")))
        daemon = rig(queue={"drain_s": 50}).start(command=COMMAND, env=os.environ | {"NOTIFY_SOCKET": f"@{name}"})
        daemon.process.send_signal(signal.SIGHUP)
        until(lambda: daemon.status()["reloads"] == 1)
        for seq in range(20):
            daemon.send(seq)
        until(lambda: daemon.status()["messages"] == 20)
        assert daemon.stop() == 0
        assert heard.result() == {b"READY=1", b"WATCHDOG=1"}
    assert [(result["seq"], len(result["bolts"])) for result in daemon.results_for(20)] == [(n, 1) for n in range(20)]
    events = {line["event"]: line for line in map(json.loads, daemon.log_path.open())}
    assert events["ready"]["models"]["bolts"]["provider"] in ("cpu", "cuda")
    assert (events["stopped"]["received"], "reloaded" in events) == (20, True)


def test_inference_that_keeps_failing_gives_errors_and_then_exits_to_be_restarted(rig):
    daemon = rig(task="bolts", queue={"max_failures": 3}).start(command=sabotaged("raise RuntimeError('GPU lost')"))
    assert all("GPU lost" in daemon.ask(seq)["error"] for seq in range(3))
    assert daemon.process.wait(PATIENCE_S) == 3


def test_stuck_frames_get_errors_until_so_many_are_stuck_that_it_exits_to_be_restarted(rig):
    queue = {"stuck_s": 1, "workers": 1, "max_failures": 2}
    daemon = rig(task="bolts", queue=queue).start(command=sabotaged("time.sleep(999)"))
    for seq in range(5):
        daemon.send(seq)
    results = daemon.results_for(5)
    assert covered(results) == [0, 1, 2, 3, 4]
    assert [result["status"] for result in results] == ["error", "error", "dropped"]
    assert "stuck for 1 s" in results[0]["error"]
    assert daemon.process.wait(PATIENCE_S) == 3


def test_a_stuck_decoder_ends_the_process_with_a_traceback(rig, tmp_path):
    (tmp_path / "slow.py").write_text("import time\ndef decode(parts): time.sleep(999)")
    daemon = rig(
        task="bolts", queue={"stuck_s": 0.1}, wire={"format": "custom", "decoder": f"{tmp_path}/slow.py:decode"}
    )
    daemon.start(command=COMMAND).send(0)
    assert daemon.process.wait(PATIENCE_S) == -signal.SIGALRM
    assert "slow.py" in daemon.log_path.read_text()


def test_systemds_watchdog_leaves_the_stacks(rig):
    daemon = rig(task="bolts").start(command=COMMAND)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_CORE, (0, 0))
    daemon.process.send_signal(signal.SIGABRT)
    assert daemon.process.wait(PATIENCE_S) == -signal.SIGABRT
    assert "daemon.py" in daemon.log_path.read_text()


def test_a_second_daemon_on_one_ipc_path_is_refused_and_the_first_goes_on(rig):
    with tempfile.TemporaryDirectory() as folder:
        first = rig(task="bolts", output={"endpoint": f"ipc://{folder}/out"}).start()
        second = rig(task="bolts", output={"endpoint": f"ipc://{folder}/out"})
        done = subprocess.run([*COMMAND, "serve", "--config", second.path], capture_output=True, text=True, timeout=99)
        assert (done.returncode, "Address already in use" in done.stderr) == (2, True)
        first.subscribe()
        assert first.next("status")["state"] == "ready"

        Path(folder, "notes").write_text("mine")
        third = rig(task="bolts", output={"endpoint": f"ipc://{folder}/notes"})
        with pytest.raises(InputError, match="not a socket"):
            Daemon(third.config).run()
        assert Path(folder, "notes").read_text() == "mine"


def test_a_full_disk_and_kill_9_lose_no_result_and_no_stored_message(rig, tmp_path, capsys):
    (tmp_path / "results.jsonl").symlink_to("/dev/full")
    stored = {
        "record": {"path": str(tmp_path / "scans/run.mcap")},
        "journal": {"path": str(tmp_path / "results.jsonl")},
    }
    daemon = rig(task="bolts", **stored).start(command=COMMAND)
    results = [daemon.ask(0)]
    until(lambda: [file for file in tmp_path.glob("scans/*") if file.stat().st_size > 100_000])
    unlimited = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (50_000, resource.RLIM_INFINITY))
    results.append(daemon.ask(1))
    disk = until(lambda: (disk := daemon.status()["disk"])["record"]["unwritten"] and disk)
    assert (disk["record"]["unwritten"], disk["journal"]["error"]) == (1, "No space left on device")

    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, unlimited)
    time.sleep(1.1)  # it leaves a failing disk alone for a second
    results += [daemon.ask(2), daemon.ask(3, units="m")]
    until(lambda: sum(len(list(read_messages(file))) for file in tmp_path.glob("scans/*")) == 3)
    daemon.process.kill()
    assert [result["status"] for result in results] == ["ok"] * 4
    assert main(["detect", str(tmp_path / "scans"), "--task", "bolts", "--json"]) == 0
    again = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(one["seq"], one["bolts"]) for one in again] == [(seq, results[seq]["bolts"]) for seq in (0, 2, 3)]


def test_it_starts_as_a_user_without_a_home_from_a_read_only_install(rig):
    rig(task="bolts").start().stop()  # so that there are compiled kernels to install
    with tempfile.TemporaryDirectory() as name:
        (install := Path(name)).chmod(0o755)
        package = shutil.copytree(Path(boltsight.__file__).parent, install / "boltsight")
        shutil.copytree(next(cache_folders()), package / "__pycache__/kernels", dirs_exist_ok=True)
        for path in (package, *package.rglob("*")):
            path.chmod(0o555)
        become = []
        if os.getuid() == 0:
            if not shutil.which("setpriv"):
                pytest.skip("root needs setpriv to become another user")
            # The user may read what root can, since Python itself may be in root's home; but may write nowhere new.
            become = ["setpriv", "--reuid=54321", "--regid=54321", "--clear-groups"]
            become += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        daemon = rig(task="bolts")
        daemon.path = shutil.copy(daemon.path, install)
        daemon.start(command=[*become, sys.executable, *COMMAND[1:]], env={"PYTHONPATH": name}, cwd="/")
        assert len(daemon.ask(0)["bolts"]) == 1
        assert Path(f"/proc/{daemon.process.pid}").stat().st_uid != 0
        assert daemon.stop() == 0
