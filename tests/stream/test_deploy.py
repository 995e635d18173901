"""The files in deploy/, as far as they can run without a container engine or systemd as init."""

import importlib.metadata
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import numpy as np
import pytest
import yaml
from packaging.requirements import Requirement
from stream.rig import message, one_bolt, until

from boltsight import jit
from boltsight.config import load_config

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd-analyze is not installed")
def test_the_unit_passes_systemd_analyze(tmp_path):
    unit = (DEPLOY / "boltsight.service").read_text().replace("/opt/boltsight/bin", str(Path(sys.executable).parent))
    (tmp_path / "boltsight.service").write_text(unit)
    done = subprocess.run(["systemd-analyze", "verify", tmp_path / "boltsight.service"], capture_output=True, text=True)
    assert done.returncode == 0 and "boltsight" not in done.stdout + done.stderr, done.stderr


def test_the_container_files_own_steps_install_a_daemon_that_accepts_its_config(tmp_path):
    """Under a folder in place of the root. Dependencies are borrowed from this environment, and not downloaded.

    So are all compiled kernels but one, which saves minutes.
    """
    text = re.sub(r"""(?<=[\s'"=])/(?=src|opt|var|etc)""", f"{tmp_path}/", (DEPLOY / "Dockerfile").read_text())
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    borrowed = {"PIP_NO_DEPS": "1", "PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "PIP_IGNORE_INSTALLED": "1"}
    environment |= borrowed | {"PYTHONPATH": sysconfig.get_path("purelib")}
    installed = Path(sysconfig.get_path("purelib", "venv", {"base": f"{tmp_path}/opt/boltsight"}), "boltsight")
    environment["XDG_CACHE_HOME"] = str(tmp_path)
    left_out = shutil.ignore_patterns("*.rings.count_in_ring-*")
    shutil.copytree(next(jit.cache_folders()), tmp_path / f"boltsight-{jit._digest(installed)}", ignore=left_out)
    steps = re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE)
    for step, rest in steps:
        if step == "COPY":
            *sources, target = shlex.split(rest)
            Path(target).mkdir(parents=True, exist_ok=True)
            for source in (ROOT / source for source in sources):
                if source.is_dir():
                    shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
                else:
                    shutil.copy(source, target)
        elif step == "RUN":
            own = rest.replace("chown 10001", f"chown {os.getuid()}")
            done = subprocess.run(own, shell=True, env=environment, capture_output=True, text=True, cwd=tmp_path)
            assert done.returncode == 0, done.stderr
    command = [*json.loads(dict(steps)["ENTRYPOINT"]), *json.loads(dict(steps)["CMD"]), "--check"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, cwd=dict(steps)["WORKDIR"])
    assert "The config is valid." in done.stdout, done.stderr
    assert load_config(DEPLOY / "boltsight.yaml").health.address in dict(steps)["HEALTHCHECK"]
    assert list(installed.glob("__pycache__/kernels/*.rings.count_in_ring-*"))


_KERNELS_LEFT_OUT = """
import gc, importlib, pkgutil
from numba.core.dispatcher import Dispatcher
import boltsight
from boltsight import jit
from boltsight.cli.compile import compile

compile()
for module in pkgutil.walk_packages(boltsight.__path__, "boltsight."):
    importlib.import_module(module.name)
kernels = [each for each in gc.get_objects() if type(each) in Dispatcher.__subclasses__()]
reached = set()
for each in kernels:
    list(jit._ingredients(each, reached) if each.signatures else ())
own = [each for each in kernels if each.__module__.startswith("boltsight")]
assert len(own) > 200
print("left out:", [each.__name__ for each in own if each.py_func not in reached])
"""


def test_compile_runs_every_kernel_or_one_that_calls_it():
    done = subprocess.run([sys.executable, "-c", _KERNELS_LEFT_OUT], capture_output=True, text=True)
    assert done.stdout.endswith("left out: []\n"), done.stdout + done.stderr


def test_the_cuda_container_file_has_the_same_steps_but_for_its_extra():
    cpu, cuda = (
        re.findall(r"^(?:FROM|COPY|RUN|USER|ENTRYPOINT) .*", (DEPLOY / name).read_text(), re.MULTILINE)
        for name in ("Dockerfile", "Dockerfile.cuda")
    )
    assert cuda == [step.replace("'/src'", "'/src[cuda]'") for step in cpu] != cpu
    assert "cuda" in importlib.metadata.metadata("boltsight").get_all("Provides-Extra")


def test_the_lock_file_pins_every_dependency_to_a_version_that_the_project_admits():
    lines = (DEPLOY / "requirements.lock").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    for needed in needed_with_cuda():
        versions = [str(pin.specifier).removeprefix("==") for pin in pins if pin.name == needed.name]
        assert versions and all(map(needed.specifier.contains, versions)), needed


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_cuda_extra_never_adds_a_second_onnx_runtime(machine):
    runtimes = [each for each in needed_with_cuda() if "onnxruntime" in each.name]
    there = {"platform_machine": machine, "sys_platform": "linux"}
    assert len({each.name for each in runtimes if each.marker.evaluate(there)}) == 1


def needed_with_cuda():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return map(Requirement, project["dependencies"] + project["optional-dependencies"]["cuda"])


def test_the_compose_file_names_files_that_exist():
    for service in yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].values():
        assert (DEPLOY / service["build"]["context"] / service["build"]["dockerfile"]).is_file()
        assert (DEPLOY / service["volumes"][0].split(":")[0]).is_file()
        mounted = {volume.split(":")[1] for volume in service["volumes"]}
        assert {"/etc/boltsight/references", "/etc/boltsight/keys", "/var/lib/boltsight"} <= mounted


def test_the_commands_look_for_the_history_where_the_unit_keeps_it(monkeypatch):
    monkeypatch.delenv("STATE_DIRECTORY")
    (state,) = re.findall(r"^StateDirectory=(.*)", (DEPLOY / "boltsight.service").read_text(), re.MULTILINE)
    assert load_config(DEPLOY / "boltsight.yaml").history.folder == Path("/var/lib", state)


def test_the_bridge_gets_profiles_served_and_the_alerts_name_real_metrics(rig, tmp_path):
    np.save(tmp_path / "part.npy", one_bolt())
    inspection = {"parts": {"cover": str(tmp_path / "part.npy")}, "pass_timeout_s": 2}
    daemon = rig(task="bolts", units="mm", inspection=inspection).start(scanner=False)
    points, scale = one_bolt(), np.array([0.5, 0.6, 0.01])
    column, row, value = np.rint((points - points.min(axis=0)) / scale).astype(int).T
    heights = np.full((row.max() + 1, column.max() + 1), -32768, np.int16)
    heights[row, column] = value
    # Its nominal step is wrong, so only the encoder can give the bolt its shape.
    make = runpy.run_path(DEPLOY / "profile_bridge.py")["Bridge"]
    bridge = make(daemon.config.input.endpoint, (0.5, 1, 0.01), points.min(axis=0), sensor="left", encoder_mm=0.01)
    until(lambda: bridge.socket.send(b"") or daemon.status()["messages"])
    for rows in np.array_split(np.arange(len(heights)), 3):
        bridge.send(heights[rows], np.int64(10**18 + rows[0]), encoder_counts=60 * rows)
    mapped = until(lambda: (result := daemon.next()).get("bolts") and result)
    bridge.socket.close(linger=0)
    assert (len(mapped["bolts"]), mapped["seq"], mapped["stamp_ns"]) == (1, 0, 10**18)
    assert mapped["header"].keys() == {"sensor", "stacked_profiles"}
    daemon.connect_scanner()
    daemon.send()
    direct = until(lambda: (result := daemon.next())["seq"] is None and result.get("bolts") and result)
    np.testing.assert_allclose(mapped["bolts"][0]["center"], direct["bolts"][0]["center"], atol=0.5)

    rules = yaml.safe_load((DEPLOY / "alerts.yaml").read_text())["groups"][0]["rules"]
    named = {name for rule in rules for name in re.findall(r"(?:boltsight|process)_\w+", rule["expr"])}
    assert named and named <= set(re.findall(r"^\w+", daemon.get("/metrics")[1], re.MULTILINE))


def test_two_daemons_share_one_stream(rig):
    settings = yaml.safe_load((DEPLOY / "shared-stream.yaml").read_text().replace(": off", ": 'off'")) | {
        "task": "bolts"
    }
    for name, link in rig().settings.items():
        settings.get(name, {}).update(link)
    first, second = rig(**settings).start(), rig(**settings).start(False, False)
    until(lambda: second.status()["input_peers"] and first.status()["input_peers"])
    for seq in range(12):
        first.scanner.send_multipart(message(seq))
    results = first.results_for(12)
    assert sorted((result["seq"], len(result["bolts"])) for result in results) == [(seq, 1) for seq in range(12)]
    assert len({result["run"] for result in results}) == 2
