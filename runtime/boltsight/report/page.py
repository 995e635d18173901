"""One HTML file that needs no other, and no network."""

import base64
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from itertools import accumulate, zip_longest
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from boltsight.cloud import Cloud
from boltsight.inference import Model
from boltsight.inspection import Observation, Verdicts
from boltsight.reference import Reference
from boltsight.report import words
from boltsight.report.part_picture import close_up, reference_picture
from boltsight.report.picture import scan_picture
from boltsight.report.rows import detection_rows
from boltsight.result import Result
from boltsight.station import PassSummary
from boltsight.threads import parallel_map

# A train has thousands of bolts. Past so many sound ones, or so many of a pass in all, they get a row but no pictures.
_MOST_SOUND_CLOSE_UPS, _MOST_CLOSE_UPS = 60, 300
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)


@dataclass(frozen=True)
class ScanSection:
    """One frame's part of a detection page."""

    html: str
    bolts: int
    objects: int
    frames: int
    frames_not_searched: int
    frames_lost: int


def describe_models(models: Mapping[str, Model]) -> dict[str, str]:
    return {
        task: f"{model.path.name}, SHA-256 {model.sha256[:16]}, on {model.provider}" for task, model in models.items()
    }


def scan_section(cloud: Cloud | None, result: Result) -> ScanSection:
    picture = embedded(scan_picture(cloud, result)) if cloud and result.status == "ok" else None
    frames, done = result.frames or 1, result.status == "ok"
    not_searched = done and any(reason != "not requested" for reason in result.skipped.values())
    values = {"result": result, "picture": picture, "tables": detection_rows(result)}
    html = _fill("scan.html", **values, troubled=not_searched or not done)
    found = len(result.bolts or ()), len(result.objects or ())
    return ScanSection(html, *found, frames, int(not_searched), 0 if done else frames)


def write_detection_page(path: Path, sections: Sequence[ScanSection], models: Mapping[str, str]) -> None:
    """Frames that failed come first."""
    names = [*models, "frames", "frames_not_searched", "frames_lost"]
    counts = {name: sum(getattr(section, name) for section in sections) for name in names}
    ordered = sorted(sections, key=lambda section: (not section.frames_lost, not section.frames_not_searched))
    write_page(path, "detection.html", counts=counts, sections=ordered, models=models)


def write_inspection_page(
    path: Path,
    summaries: Sequence[PassSummary],
    results: Sequence[Result],
    cuts: Sequence[str],
    models: Mapping[str, str],
) -> None:
    """The summaries are shown in the order given. `cuts` says what the recordings lack."""
    counts, passes = Counter[str](), []
    for summary in summaries:
        counts.update(summary.counts)
        shown: dict[str, Any] = {
            "summary": summary,
            "shortfalls": words.shortfalls(summary.to_dict()),
            "overview": None,
        }
        if summary.reference and summary.verdicts:
            shown["overview"] = embedded(reference_picture(summary.reference, summary.verdicts))
            shown["bolts"] = _bolts(summary.reference, summary.verdicts, _MOST_SOUND_CLOSE_UPS // len(summaries))
        passes.append(shown)
    references = list(dict.fromkeys(summary.reference for summary in summaries if summary.reference))
    values = {"whole": not cuts and all(summary.is_whole for summary in summaries), "results": results, "cuts": cuts}
    write_page(
        path, "inspection.html", **values, counts=dict(counts), passes=passes, references=references, models=models
    )


def write_passes_page(path: Path, passes: Sequence[Any]) -> None:
    """Of `ListedPass`es with their pictures."""
    counts = {"passes": len(passes), "vehicles": sum(len(each.vehicles) for each in passes)}
    write_page(path, "passes.html", counts=counts, passes=passes, models={})


def _bolts(reference: Reference, verdicts: Verdicts, most_sound: int) -> list[dict[str, Any]]:
    def close_ups(seen: Observation) -> list[str | None]:
        both = reference.points_about(head := seen.in_reference), seen.patch
        return [embedded(close_up(points, head)) if len(points) else None for points in both]

    observations = verdicts.worst_first
    sound = accumulate(seen.finding.verdict == "ok" for seen in observations)
    shown = [seen for seen, count in zip(observations[:_MOST_CLOSE_UPS], sound, strict=False) if count <= most_sound]
    bolts = []
    for seen, pictures in zip_longest(observations, parallel_map(close_ups, shown)):
        bolt = reference.by_id.get(seen.finding.id)
        limits = bolt.limits if bolt and bolt.limits != reference.limits else None
        bolts.append({"seen": seen, "finding": seen.finding, "pictures": pictures, "limits": limits})
    return bolts


def embedded(picture: Image.Image) -> str:
    picture.save(buffer := io.BytesIO(), "JPEG", quality=86, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _fill(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(words=words, **values)


def write_page(path: Path, template: str, **values: Any) -> None:
    """From a template that extends `base.html`."""
    made = f"boltsight {version('boltsight')}, {datetime.now().astimezone():%Y-%m-%d %H:%M %Z}"
    path.write_text(_fill(template, made=made, **values), encoding="utf-8", errors="backslashreplace")
