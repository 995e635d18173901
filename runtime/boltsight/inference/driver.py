"""What NVIDIA's driver says of the first GPU. Asking is much quicker than letting ONNX Runtime try and fail."""

import ctypes
import platform
import sys
from dataclasses import dataclass

from onnxruntime.capi import build_and_package_info

NO_DRIVER = "no NVIDIA driver is installed"

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


class NoGpu(Exception):
    """The GPU cannot be used. The text says why."""


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]
    #: The newest CUDA that its driver runs.
    cuda: tuple[int, int]

    def __str__(self) -> str:
        return "{} (compute capability {}.{}, driver for CUDA {}.{})".format(self.name, *self.capability, *self.cuda)

    @property
    def too_old(self) -> str | None:
        """Why the installed ONNX Runtime cannot work with its driver."""
        needed = int(getattr(build_and_package_info, "cuda_version", "0").partition(".")[0])
        return f"ONNX Runtime needs a driver for CUDA {needed}: this is {self}" if self.cuda[0] < needed else None

    @property
    def without_kernels(self) -> str | None:
        """Why PyPI's wheel cannot work with it. Another build may, so it is still tried."""
        if platform.machine() == "aarch64" or (7, 5) <= self.capability < (10, 0) or self.capability[0] == 12:
            return None
        return f"PyPI's ONNX Runtime has kernels for compute capability 7.5 to 9.0 and 12: this is {self}"


def first_card() -> Card:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        raise NoGpu(NO_DRIVER) from error
    device, major, minor, version = (ctypes.c_int() for _ in range(4))
    name = ctypes.create_string_buffer(256)
    if status := (
        driver.cuInit(0)
        or driver.cuDriverGetVersion(ctypes.byref(version))
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    ):
        text = ctypes.c_char_p()
        driver.cuGetErrorString(status, ctypes.byref(text))
        raise NoGpu(f"the NVIDIA driver offers no GPU (CUDA error {status}: {(text.value or b'unknown').decode()})")
    return Card(name.value.decode(), (major.value, minor.value), (version.value // 1000, version.value % 1000 // 10))
