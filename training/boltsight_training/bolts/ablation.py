"""The bolt paper's comparison and ablation, on simulated crops: `python -m boltsight_training.bolts.ablation OUT`."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from boltsight_training import loop
from boltsight_training.checkpoint import Checkpoint
from boltsight_training.cli import run_alone
from boltsight_training.recipe import load_recipe

_PLAIN = {"filter": "none", "sampler": "fps"}
VARIANTS: dict[str, dict[str, Any]] = {
    "PointNet": {"architecture": "pointnet", **_PLAIN},
    "PointNet++": {"attention": False, **_PLAIN},
    "full network": {},
    "no attention": {"attention": False},
    "plain FPS": {"sampler": "fps"},
    "plain guided filter": {"filter": "guided"},
}
_COLUMNS = {"oa": "OA", "bolt_iou": "bolt IoU", "miou": "mIoU"}


def table(out: Path, overrides: Mapping[str, Any]) -> Iterator[str]:
    """Train each variant into a folder under `out`, or go on with it, and give Markdown rows as they are known."""
    yield f"| network | {' | '.join(_COLUMNS.values())} |"
    yield "|---" * (1 + len(_COLUMNS)) + "|"
    for name, network in VARIANTS.items():
        recipe = load_recipe("bolts-ablation", {"network": network, "data.cache": str(out / "crops"), **overrides})
        folder = out / name.replace(" ", "-")
        best = loop.train(recipe, folder, resume=(folder / loop.LAST).exists(), report=_progress)
        scores = Checkpoint.load(best).metadata.scores["validation"]
        yield f"| {name} | {' | '.join(f'{100 * scores[column]:.2f}' for column in _COLUMNS)} |"


def ablation(out: Path, seed: int = 0) -> None:
    """Train the six networks under one recipe, and print their scores in percent."""
    for row in table(out, {"seed": seed}):
        print(row, flush=True)


def _progress(news: loop.Status | str) -> None:
    print(news if isinstance(news, str) else f"step {news.step}  loss {news.loss:.4f}", file=sys.stderr)


if __name__ == "__main__":
    run_alone(ablation)
