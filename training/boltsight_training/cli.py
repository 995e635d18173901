"""`boltsight train` and `boltsight evaluate`. Nothing heavy is imported until one of them runs."""

import importlib.util
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from boltsight.errors import InputError
from boltsight_training.standalone import run_alone

if TYPE_CHECKING:
    from boltsight_training.loop import Status

DeviceOption = Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="auto takes the GPU where there is one.")]

_PLAIN_PROGRESS_EVERY_S = 15.0


def train(
    recipe: Annotated[str, typer.Argument(help="A YAML file, or the name of a shipped recipe.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder for checkpoints and the log.")],
    data: Annotated[Path | None, typer.Option(help="The training data (data.path).")] = None,
    start_from: Annotated[
        str | None, typer.Option("--from", help="Fine-tune `shipped`, an ONNX model or a checkpoint.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="The length of the run.")] = None,
    max_minutes: Annotated[float | None, typer.Option(help="Compress the schedule to end within this time.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting, such as seed=2.")
    ] = None,
    device: DeviceOption = "auto",
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in --out.")] = False,
) -> None:
    """Train or fine-tune a model."""
    require_extra("torch")
    from boltsight_training import loop
    from boltsight_training.recipe import load_recipe

    flags = {"data.path": data and str(data), "start_from": start_from, "steps": steps, "max_minutes": max_minutes}
    overrides = dict(map(_setting, settings or ())) | {key: value for key, value in flags.items() if value is not None}
    loaded = load_recipe(recipe, overrides)
    if loaded.start_from and not loaded.start_from.endswith(".pt"):
        require_extra("onnx")
    with _progress() as report:
        best = loop.train(loaded, out, device, resume=resume, report=report)
    print(f"The best checkpoint is {best}. Next: boltsight export {best} -o {out / 'model.onnx'}")


def evaluate(
    data: Annotated[Path, typer.Argument(help="Labelled data, laid out as for training.")],
    task: Annotated[Literal["bolts", "objects"], typer.Option(help="What the model is for.")],
    model: Annotated[Path | None, typer.Option(help="An ONNX model, instead of the shipped one.")] = None,
    units: Annotated[Literal["mm", "m"] | None, typer.Option(help="The units of the scans.")] = None,
    device: DeviceOption = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as one line of JSON.")] = False,
) -> None:
    """Score a model on labelled data. It needs no PyTorch."""
    from boltsight.inference import Backend

    scores: Mapping[str, Any]
    if task == "bolts":
        from boltsight_training.bolts.evaluation import evaluate_scans

        scores = evaluate_scans(model, data, Backend(device), units)
    else:
        from boltsight_training.objects.evaluation import evaluate_model

        scores = evaluate_model(model, data, Backend(device))
    print(json.dumps(scores) if as_json else "\n".join(_score_lines(scores)))


def require_extra(*modules: str) -> None:
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise InputError(f"this command needs {', '.join(missing)}: in the source folder, run pip install '.[train]'")


def _setting(text: str) -> tuple[str, Any]:
    import yaml

    key, equals, value = text.partition("=")
    try:
        if equals:
            return key, yaml.safe_load(value)
    except yaml.YAMLError:
        pass
    raise InputError(f"--set takes KEY=VALUE with a YAML value, not {text!r}")


def _score_lines(scores: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    width = max((len(str(name)) for name in scores), default=0)
    for name, score in scores.items():
        if isinstance(score, Mapping):
            yield f"{indent}{name}"
            yield from _score_lines(score, indent + "  ")
        else:
            yield f"{indent}{name!s:{width}}  {f'{score:.4f}' if isinstance(score, float) else score}"


@contextmanager
def _progress() -> Iterator[Callable[["Status | str"], None]]:
    """A bar on a terminal, and a line now and then in a log. Each validation gets a line in both."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    printed_s = -_PLAIN_PROGRESS_EVERY_S

    def report(news: "Status | str") -> None:
        nonlocal printed_s
        if isinstance(news, str):
            console.print(news)
            return
        text = f"step {news.step}  loss {news.loss:.4f}"
        bar.update(job, completed=news.share, description=text)
        if news.scores or (bar.disable and news.seconds - printed_s >= _PLAIN_PROGRESS_EVERY_S):
            scores = "".join(f"  {name} {score:.4f}" for name, score in news.scores.items())
            console.print(f"{news.share:4.0%} {news.seconds:5.0f} s  {text}{scores}")
            printed_s = news.seconds

    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        job = bar.add_task("preparing the data", total=1)
        yield report


if __name__ == "__main__":
    run_alone(train, evaluate)
