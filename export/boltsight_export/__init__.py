"""Turns a checkpoint into one ONNX file that the runtime loads."""

from collections.abc import Sequence
from pathlib import Path


def export_model(checkpoint: Path | Sequence[Path], out: Path, *, half: bool = False) -> float:
    """Write `out`, unless ONNX Runtime disagrees with PyTorch. Returns their largest relative difference.

    The weights of several checkpoints are averaged. `half` rounds them to 16 bits.
    """
    # Imported here because the command line loads this package just to list its commands.
    from boltsight_export.convert import convert

    return convert([checkpoint] if isinstance(checkpoint, Path) else checkpoint, out, half)
