"""Coverage-guided fuzzing of every parser and decoder.

usage: python tests/fuzz/run_atheris.py CORPUS_FOLDER [libFuzzer's flags, such as -max_total_time=300]
"""

import logging
import sys
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parent.parent))

# Numba cannot compile instrumented code.
KERNELS = [f"boltsight.{name}" for name in ("bolts", "cloud", "formats.mesh_scan", "geometry", "jit", "reference")]

with atheris.instrument_imports(include=["boltsight"], exclude=KERNELS):
    from fuzz.targets import TARGETS, feed

    import boltsight.formats.playback
    import boltsight.formats.ros  # noqa: F401

NAMES = list(TARGETS)


def one_input(data):
    """The first byte picks the target."""
    if data:
        feed(NAMES[data[0] % len(NAMES)], data[1:])


if __name__ == "__main__":
    corpus = Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    for number, name in enumerate(NAMES):
        for place, seed in enumerate(TARGETS[name][1]):
            (corpus / f"{name}-{place}").write_bytes(bytes([number]) + seed)
    logging.disable()
    atheris.Setup([*sys.argv, f"-artifact_prefix={corpus}/", "-timeout=20", "-malloc_limit_mb=512"], one_input)
    atheris.Fuzz()
