"""What is said of a GPU that cannot be used. A stand-in plays NVIDIA's driver."""

import ctypes
import json
import platform
from types import SimpleNamespace

import pytest

from boltsight.cli.main import main
from boltsight.config import Config
from boltsight.inference import driver
from boltsight.inference.session import cause
from boltsight.station.engine import Engine


@pytest.fixture
def install(monkeypatch):
    def install(version=13000, capability=(8, 6), status=0):
        def give(reference, value):
            getattr(reference, "_obj", reference).value = value
            return 0

        library = SimpleNamespace(
            cuInit=lambda _: status,
            cuGetErrorString=lambda _, text: give(text, b"no device"),
            cuDriverGetVersion=lambda out: give(out, version),
            cuDeviceGet=give,
            cuDeviceGetName=lambda name, *_: give(name, b"A card"),
            cuDeviceGetAttribute=lambda out, which, _: give(out, capability[which - 75]),
        )
        monkeypatch.setattr(driver, "ctypes", SimpleNamespace(**vars(ctypes) | {"CDLL": lambda _: library}))
        monkeypatch.setattr(platform, "machine", lambda: "x86_64")
        monkeypatch.setattr(driver, "build_and_package_info", SimpleNamespace(cuda_version="13.0"))

    return install


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        (
            {"version": 12040},
            "needs a driver for CUDA 13: this is A card (compute capability 8.6, driver for CUDA 12.4)",
        ),
        ({"capability": (6, 1)}, "has kernels for compute capability 7.5 to 9.0 and 12: this is A card"),
        ({"status": 100}, "CUDA error 100: no device"),
    ],
)
def test_doctor_names_what_is_wrong(install, capsys, machine, words):
    install(**machine)
    assert main(["doctor", "--task", "bolts", "--device", "cpu", "--json"]) == 0
    assert words in json.loads(capsys.readouterr().out)["machine"]["gpu"]


@pytest.mark.parametrize(("device", "unused"), [("auto", True), ("cpu", False)])
def test_a_gpu_counts_as_unused_only_where_it_was_wanted(install, device, unused):
    install(version=12040)
    assert Engine.load(Config(task="bolts", device=device)).gpu_unused == unused


def test_a_cuda_errors_cause_is_found_behind_the_signatures():
    text = "/src/cuda_call.cc:129 " + "std::conditional_t<THRW> " * 30
    text += "CUDA failure 35: CUDA driver version is insufficient ; GPU=-1 ; hostname=a ; file=b"
    assert cause(RuntimeError(text)) == "CUDA failure 35: CUDA driver version is insufficient"
