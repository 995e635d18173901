"""The kernels' tests once more, compiled so that any access outside an array raises."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from boltsight.geometry.lanes import load, store
from boltsight.jit import kernel

CHECKED = os.environ.get("NUMBA_BOUNDSCHECK") == "1"
HERE = Path(__file__).parent


@pytest.mark.skipif(CHECKED, reason="this is that run")
def test_no_kernel_reaches_outside_its_arrays(tmp_path):
    files = [HERE / f"test_{name}.py" for name in ("blocks", "bounds", "grouping", "neighbours", "sampling", "surface")]
    files += [HERE.parent / name for name in ("formats/test_meshes.py", "bolts/test_images.py")]
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", "--tb=line", f"--basetemp={tmp_path / 'tests'}", *files]
    done = subprocess.run(command, env=checked, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@kernel
def copy_eight(values, source, target):
    store(values, target, load(values, source, 8))


@pytest.mark.skipif(not CHECKED, reason="runs inside the test above")
@pytest.mark.parametrize(("source", "target"), [(3, 0), (0, 3), (-1, 0)])
def test_one_lane_outside_is_noticed(source, target):
    values = np.arange(10, dtype=np.float32)
    copy_eight(values, 2, 0)
    assert values[7] == 9
    with pytest.raises(IndexError, match="outside"):
        copy_eight(values, source, target)
