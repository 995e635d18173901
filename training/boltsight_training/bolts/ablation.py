"""The bolt paper's comparison and ablation, on raw crops: `python -m boltsight_training.bolts.ablation OUT`."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import mean, stdev
from typing import Annotated, Any

import typer

from boltsight_training import loop
from boltsight_training.bolts.raw_crops import RawCropJob
from boltsight_training.checkpoint import Checkpoint
from boltsight_training.recipe import load_recipe
from boltsight_training.standalone import run_alone

_PLAIN = {"filter": "none", "sampler": "fps"}
VARIANTS: dict[str, dict[str, Any]] = {
    "PointNet": {"architecture": "pointnet", **_PLAIN},
    "PointNet++": {"attention": False, **_PLAIN},
    "full network": {},
    "no attention": {"attention": False},
    "plain FPS": {"sampler": "fps"},
    "plain guided filter": {"filter": "guided"},
}
_COLUMNS = {"oa": "OA", "bolt_iou": "bolt IoU", "miou": "mIoU", "miou_of_all": "mIoU, all points"}


def table(out: Path, seeds: range, overrides: Mapping[str, Any]) -> Iterator[str]:
    """Train each variant and seed into a folder under `out`, or go on with it. Then give Markdown rows."""
    runs = [{name: _scores(out, name, {**overrides, "seed": seed}) for name in VARIANTS} for seed in seeds]
    yield f"| network | {' | '.join(_COLUMNS.values())} |"
    yield "|---" + "|--:" * len(_COLUMNS) + "|"
    for name in VARIANTS:
        columns = ([100 * run[name][column] for run in runs] for column in _COLUMNS)
        yield f"| {name} | {' | '.join(f'{mean(each):.2f} ± {stdev(each):.2f}' for each in columns)} |"


def _scores(out: Path, name: str, overrides: Mapping[str, Any]) -> Mapping[str, float]:
    network = {f"network.{key}": value for key, value in VARIANTS[name].items()}
    recipe = load_recipe("bolts-ablation", network | {"data.cache": str(out / "crops"), **overrides})
    folder = out / f"{name.replace(' ', '-')}-{recipe.seed}"
    best = loop.train(recipe, folder, resume=(folder / loop.LAST).exists(), report=_progress, job=RawCropJob)
    return Checkpoint.load(best).metadata.scores["validation"]


def ablation(out: Path, seeds: Annotated[int, typer.Option(min=2)] = 3, first_seed: int = 0) -> None:
    """Train the six networks under one recipe, and print their scores in percent: mean ± standard deviation."""
    print("\n".join(table(out, range(first_seed, first_seed + seeds), {})))


def _progress(news: loop.Status | str) -> None:
    print(news if isinstance(news, str) else f"step {news.step}  loss {news.loss:.4f}", file=sys.stderr)


if __name__ == "__main__":
    run_alone(ablation)
