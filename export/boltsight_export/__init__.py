"""Turns a checkpoint into one ONNX file that the runtime loads."""

from pathlib import Path


def export_model(checkpoint: Path, out: Path) -> float:
    """Write `out`, unless ONNX Runtime disagrees with PyTorch. Returns their largest relative difference."""
    # Imported here because the command line loads this package just to list its commands.
    from boltsight_export.convert import convert

    return convert(checkpoint, out)
