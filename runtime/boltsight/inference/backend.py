"""Where models run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from boltsight.errors import InputError

Device = Literal["auto", "cpu", "cuda"]
Provider = Literal["cpu", "cuda", "tensorrt"]


@dataclass(frozen=True)
class Backend:
    """`auto` takes the GPU where it really works, and else the CPU. `cuda` never falls back.

    `fp16` and `tensorrt` apply on the GPU only. TensorRT's engines are kept under `cache_dir`.
    """

    device: Device = "auto"
    fp16: bool = False
    tensorrt: bool = False
    cache_dir: Path | None = None

    def __post_init__(self) -> None:
        if self.device not in get_args(Device):
            raise InputError(f"device must be 'auto', 'cpu' or 'cuda', not {self.device!r}")
