"""One HTML file that needs no other, and no network."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from boltsight.cloud import VENDOR_MARKERS, admit
from boltsight.frame import Frame
from boltsight.inference import Model
from boltsight.inspection import Reference, Summary
from boltsight.report import words
from boltsight.report.picture import close_up, reference_picture, scan_picture
from boltsight.report.rows import detection_rows
from boltsight.result import Result

# A pass over a train has thousands of sound bolts. Those past this many get a row but no pictures.
_MOST_SOUND_CLOSE_UPS = 60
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


def scan_section(frame: Frame | None, result: Result, markers: Sequence[float] = VENDOR_MARKERS) -> ScanSection:
    picture = None
    if frame is not None and result.status == "ok":
        picture = _embedded(scan_picture(admit(frame.points, frame.units, frame.viewpoint, markers), result))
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
    _write(path, "detection.html", counts=counts, sections=ordered, models=models)


def write_inspection_page(
    path: Path, summary: Summary, reference: Reference, results: Sequence[Result], models: Mapping[str, str]
) -> None:
    expected = {bolt.id: bolt for bolt in reference.bolts}
    bolts, sound = [], 0
    for seen in summary.worst_first:
        bolt, pictures = expected.get(seen.finding.id), None
        sound += seen.finding.verdict == "ok"
        if sound <= _MOST_SOUND_CLOSE_UPS:
            head = seen.in_reference
            before = (
                head.patch if bolt and len(head.patch) else _around(reference.surface.points, head.center, head.width)
            )
            pictures = [_embedded(close_up(points, head)) if len(points) else None for points in (before, seen.patch)]
        limits = bolt.limits if bolt and bolt.limits != reference.limits else None
        bolts.append({"seen": seen, "finding": seen.finding, "pictures": pictures, "limits": limits})
    overview = _embedded(reference_picture(reference, summary))
    values = {"summary": summary, "counts": summary.counts, "reference": reference, "results": results}
    _write(path, "inspection.html", **values, bolts=bolts, overview=overview, models=models)


def _around(points: np.ndarray, center: np.ndarray, width: float) -> np.ndarray:
    return points[np.linalg.norm(points - center, axis=1) < 2 * width]


def _embedded(picture: Image.Image) -> str:
    picture.save(buffer := io.BytesIO(), "JPEG", quality=86, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _fill(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(words=words, **values)


def _write(path: Path, template: str, **values: Any) -> None:
    made = f"boltsight {version('boltsight')}, {datetime.now().astimezone():%Y-%m-%d %H:%M %Z}"
    path.write_text(_fill(template, made=made, **values), encoding="utf-8", errors="backslashreplace")
