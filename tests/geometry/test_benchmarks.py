import subprocess
import sys
from pathlib import Path

import numpy as np


def benchmarks(*words):
    command = [sys.executable, "-m", "benchmarks", *map(str, words)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=600)


def test_a_section_runs_on_a_users_scan(sheet, tmp_path):
    np.save(path := tmp_path / "sheet.npy", sheet[:20_000] / 1000)
    done = benchmarks("papers", "--scan", path, "--units", "m")
    assert done.returncode == 0, done.stderr
    rows = {line.split(" | ")[0]: line.strip(" |").split(" | ") for line in done.stdout.splitlines()}
    assert "sheet.npy, 20,000 points" in done.stdout
    assert float(rows["| AWGF"][2]) < 0.5 * float(rows["| none"][2])
    assert float(rows["| FPS"][4]) < float(rows["| Monte Carlo"][4])

    refused = benchmarks("papers", "--scan", path)
    assert refused.returncode == 2
    assert "--units" in refused.stderr
