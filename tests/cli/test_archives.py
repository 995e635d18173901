import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest

from boltsight.formats.recording import Recorder

DETECT = "detect scans --units mm --task bolts --device cpu --json"
COMMAND = [sys.executable, "-c", "import sys; from boltsight.cli.main import main; sys.exit(main())"]
# A decoder that ends its own process as the kernel's out-of-memory killer would, the first time or every time.
DECODER = """
import os, numpy
def decode(parts):
    if parts == [b"always"] or not os.path.exists(parts[0]):
        if parts != [b"always"]:
            open(parts[0], "w").write(str(os.getpid()))
        os.kill(os.getpid(), 9)
    return numpy.eye(3) + 1
"""


@pytest.fixture
def scans(tmp_path, plate, plate_bolts):
    """Six files, of which the first takes longest and the third is damaged."""
    (tmp_path / "scans").mkdir()
    for number in range(6):
        np.save(tmp_path / "scans" / f"{number}.npy", plate[: 10 * number or None])
    (tmp_path / "scans" / "2.npy").write_bytes(b"\x93NUMPY")


def add_killer(message):
    Path("decoder.py").write_text(DECODER)
    Path("site.yaml").write_text("wire: {format: custom, decoder: 'decoder.py:decode'}")
    with Recorder(Path("scans/3a.mcap")) as recorder:
        recorder.write([message], 0)


def untimed(lines):
    return [{**line, "timings_ms": None} for line in lines]


def test_a_resumed_run_prints_everything_and_redoes_only_what_it_must(run, scans):
    line = f"{DETECT} --resume done.db --labels out --report a.html --csv a.csv"
    first, table = run(line), Path("a.csv").read_text()
    again = run(line)
    assert (again.status, again.out, Path("a.csv").read_text()) == (2, first.out, table)
    assert again.said[-1] == "boltsight: 6 scans done (5 in an earlier run); errors: 1"
    assert "0.npy" in Path("a.html").read_text()

    np.save("scans/1.npy", np.ones((4, 3)))
    np.save("scans/2.npy", np.ones((5, 3)))
    Path("out/3.npz").unlink()
    changed = run(line)
    assert (changed.status, [result["points"] for result in changed.lines[1:4]]) == (0, [4, 5, 30])
    assert "(3 in an earlier run)" in changed.said[-1] and Path("out/3.npz").exists()
    assert "earlier" not in run(line.replace("--units mm", "--units m")).said[-1]


def test_resume_refuses_a_newer_or_a_foreign_file(run, scans):
    run("detect scans/1.npy --units mm --task bolts --resume newer.db")
    for name, statement in {"newer.db": "PRAGMA user_version = 2", "other.db": "CREATE TABLE mine (a)"}.items():
        with closing(sqlite3.connect(name)) as database:
            database.execute(statement)
    Path("notes.db").write_text("my notes")
    for name, cause in {"newer.db": "version is 2", "other.db": "not a file that", "notes.db": "cannot be"}.items():
        ran = run(f"{DETECT} --resume {name}")
        assert (ran.status, ran.out, cause in ran.said[0]) == (2, "", True)
    assert Path("notes.db").read_text() == "my notes"


def test_jobs_keep_the_order_and_outlive_a_dead_process(run, scans):
    serial = run(DETECT).lines
    add_killer(b"always")
    parallel = run(f"{DETECT} --jobs 2 --config site.yaml").lines
    assert "scans/3a.mcap: its process died" in parallel.pop(4)["error"]
    assert untimed(parallel) == untimed(serial)


def test_a_killed_run_leaves_no_worker_and_resumes(run, scans):
    with subprocess.Popen([*COMMAND, *f"{DETECT} --jobs 2 --resume done.db".split()], stdout=subprocess.PIPE) as first:
        first.stdout.readline(), first.stdout.readline()
        workers = psutil.Process(first.pid).children()
        os.kill(first.pid, signal.SIGKILL)
    deadline = time.monotonic() + 60
    while any(map(is_alive, workers)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not any(map(is_alive, workers))
    resumed = run(f"{DETECT} --resume done.db")
    assert (len(resumed.lines), "in an earlier run" in resumed.said[-1]) == (6, True)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_cluster_finishes_though_one_of_its_two_workers_is_killed(run, scans, tmp_path):
    from distributed import Client, LocalCluster

    serial = run(DETECT).lines
    add_killer(bytes(tmp_path / "killed"))
    local = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "protocol": "tcp",
    }
    with LocalCluster(n_workers=0, **local) as cluster, Client(cluster) as client:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--no-nanny"]
        command += ["--nthreads=1", "--no-dashboard", "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
        workers = [subprocess.Popen(command, cwd="/", stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=120)
            spread = run(f"{DETECT} --cluster {cluster.scheduler_address} --config site.yaml --labels out").lines
            assert sorted(str(worker.poll()) for worker in workers) == ["-9", "None"]
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert spread.pop(4)["status"] == "ok"
    assert untimed(spread) == untimed(serial)
    assert len(list(Path("out").glob("*.npz"))) == 6
