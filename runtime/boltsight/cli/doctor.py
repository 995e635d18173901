"""`boltsight doctor`."""

import json
import platform
import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from boltsight.cli.options import AsJson, settings
from boltsight.cli.terminal import showing_compiles
from boltsight.errors import printable

if TYPE_CHECKING:
    from boltsight.config import Config
    from boltsight.frame import Frame
    from boltsight.inference import Model
    from boltsight.pipeline import Pipeline
    from boltsight.result import Result

_TIMED_RUNS = 5


@settings("objects", "pipeline", "read")
def doctor(
    config: "Config",
    scan: Annotated[Path | None, Argument(help="A scan to time, instead of the bundled one.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show where the models run, check them, and time a frame."""
    from boltsight.formats import read_frame
    from boltsight.stream.demo import sound_scan

    frame = read_frame(scan, config.read_options()) if scan else sound_scan()
    with showing_compiles():
        pipeline = config.pipeline()
        pipeline.warm_up()
        facts: dict[str, Any] = {"machine": _machine()}
        on_gpu = any(model.provider != "cpu" for model in pipeline.models.values())
        on_cpu = config.model_copy(update={"device": "cpu"}).pipeline() if on_gpu else pipeline
        for task, model in pipeline.models.items():
            facts[f"{task} model"] = _model(model, on_cpu.models[task])
        result, facts["frame"] = _timed(pipeline, frame)
        if on_gpu:
            expected, facts["frame on the cpu"] = _timed(on_cpu, frame)
            facts["frame"]["same as on the cpu"] = _same(result, expected)
    print(json.dumps(facts) if as_json else "\n".join(map(printable, _lines(facts))))


def _machine() -> dict[str, Any]:
    from importlib.metadata import version

    import numba
    import onnxruntime

    from boltsight.inference.driver import NoGpu, first_card
    from boltsight.threads import thread_count

    try:
        card = first_card()
        gpu = card.too_old or card.without_kernels or str(card)
    except NoGpu as reason:
        gpu = f"none ({reason})"
    return {
        "boltsight": version("boltsight"),
        "system": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "libraries": f"ONNX Runtime {onnxruntime.__version__}, Numba {numba.__version__}",
        "threads": thread_count(),
        "gpu": gpu,
    }


def _model(model: "Model", on_cpu: "Model") -> dict[str, Any]:
    from boltsight.inference.graph import disagreement

    facts: dict[str, Any] = {"file": str(model.path), "sha256": model.sha256, "provider": model.provider}
    if model.fallback:
        facts["not on the gpu because" if model.provider == "cpu" else "not on tensorrt because"] = model.fallback
    if model.provider != "cpu":
        probe = model.probe(8)
        facts["difference from the cpu"] = float(f"{disagreement(model.run(probe), on_cpu.run(probe)):.2g}")
    return facts


def _timed(pipeline: "Pipeline", frame: "Frame") -> tuple["Result", dict[str, Any]]:
    """Medians, after one run that is not counted."""
    from boltsight.report.words import outcome

    first, *results = (pipeline.detect_frame(frame) for _ in range(1 + _TIMED_RUNS))
    facts: dict[str, Any] = {"source": frame.source, "found": outcome(first)}
    facts |= {f"{stage} ms": statistics.median(r.timings_ms[stage] for r in results) for stage in first.timings_ms}
    return first, facts | {
        "million points a second": round((first.points or 0) / max(facts["total ms"], 0.01) / 1e3, 2)
    }


def _same(result: "Result", expected: "Result") -> bool:
    """The same bolts, to a twentieth of a millimetre, and the same names for the objects."""
    import numpy as np

    from boltsight.frame import MM_PER_UNIT

    ours, theirs = (np.array([bolt.center for bolt in each.bolts or ()]).reshape(-1, 3) for each in (result, expected))
    gaps = (
        np.linalg.norm(ours[:, None] - theirs, axis=2).min(axis=1, initial=np.inf) * MM_PER_UNIT[result.units or "mm"]
    )
    labels = [sorted(thing.label for thing in each.objects or ()) for each in (result, expected)]
    return len(ours) == len(theirs) and bool((gaps < 0.05).all()) and labels[0] == labels[1]


def _lines(facts: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    width = max(len(name) for section in facts.values() for name in section)
    for title, section in facts.items():
        yield title
        yield from (f"  {name:{width}}  {value}" for name, value in section.items())
