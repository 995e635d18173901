"""`boltsight export`."""

from pathlib import Path
from typing import Annotated

import typer

from boltsight_export import export_model
from boltsight_training.cli import require_extra
from boltsight_training.standalone import run_alone


def export(
    checkpoints: Annotated[list[Path], typer.Argument(help="Such as RUN/best.pt. Several are averaged.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The ONNX file to write.")],
    half: Annotated[bool, typer.Option("--half", help="Round the weights to 16 bits, for half the size.")] = False,
) -> None:
    """Turn a checkpoint into an ONNX model, checked against PyTorch."""
    require_extra("torch", "onnx", "onnxscript")
    gap = export_model(checkpoints, out, half=half)
    print(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB). ONNX Runtime is within {gap:.0e} of PyTorch.")


if __name__ == "__main__":
    run_alone(export)
