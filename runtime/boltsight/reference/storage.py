"""A reference as one YAML file: lines that a user edits, and below them what was measured, packed."""

import base64
import io
import json
import os
import zipfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from pydantic import AfterValidator, Field, PositiveInt, model_validator

from boltsight.errors import NO_MEMORY, InputError
from boltsight.fasteners import SIZES
from boltsight.frame import MM_PER_UNIT, Units
from boltsight.reference.heads import MeasuredHead, Site
from boltsight.reference.record import LiftLimit, Limits, Reference, TurnLimit
from boltsight.reference.surface import PartSurface
from boltsight.yaml_file import Strict, load_yaml, version_up_to

VERSION = 1
MARKER = "boltsight_reference"

Place = TypeVar("Place", MeasuredHead, Site)

_STEP_MM = 0.005
_MAX_BYTES, _MAX_FACTS_BYTES, _MAX_POINTS_BYTES = 256 << 20, 128 << 20, 1 << 30
_BYTES_A_POINT = 24
_HEADING = f"""\
{MARKER}: {VERSION}
# To name a bolt, change its id. To strike one out, delete its line.
# To add one, write a line with an id and a center: the middle of its top face, or of its empty hole.
# To give one its own limits, add turn_deg or lift_mm to its line. With `turn_deg: off`, only the lift is checked.
"""

Triple = tuple[Annotated[float, Field(gt=-1e12, lt=1e12)], ...]


def _known_size(name: str) -> str:
    known = {each.lower(): each for each in SIZES}
    if name.lower() not in known:
        raise ValueError(f"must be one of {', '.join(SIZES)}")
    return known[name.lower()]


class Entry(Strict):
    """A bolt's line."""

    id: Annotated[str, Field(min_length=1, max_length=200)]
    center: Annotated[Triple, Field(min_length=3, max_length=3)]
    size: Annotated[str, AfterValidator(_known_size)] | None = None
    turn_deg: TurnLimit | None = None
    lift_mm: LiftLimit | None = None

    def limits(self, usual: Limits) -> Limits:
        return Limits(turn_deg=self.turn_deg or usual.turn_deg, lift_mm=self.lift_mm or usual.lift_mm)


class Document(Strict):
    boltsight_reference: Annotated[PositiveInt, version_up_to(VERSION)]
    units: Units
    limits: Limits = Limits()
    bolts: Annotated[tuple[Entry, ...], Field(min_length=1)]
    measured: str

    @model_validator(mode="after")
    def _ids_differ(self) -> Self:
        name, count = Counter(entry.id for entry in self.bolts).most_common(1)[0]
        if count > 1:
            raise ValueError(f"{count} bolts have the id {name!r}")
        return self


def save_reference(reference: Reference, path: Path) -> None:
    limits = reference.limits
    lines = [
        f"units: {reference.units}",
        f"limits: {{turn_deg: {limits.turn_deg}, lift_mm: {limits.lift_mm}}}",
        "bolts:",
    ]
    digits = 2 if reference.units == "mm" else 5
    for bolt in reference.bolts:
        center = ", ".join(f"{value:.{digits}f}" for value in reference.to_input(bolt.head.center))
        words = [f"id: {json.dumps(bolt.id, ensure_ascii=False)}", f"center: [{center}]"]
        words += [f"size: {bolt.head.size}"] if bolt.head.size else []
        words += [f"{name}: {value}" for name, value in bolt.limits if value != getattr(limits, name)]
        lines.append(f"  - {{{', '.join(words)}}}")
    lines += ["", "# The measured shape. Leave it as it is.", "measured: |"]
    lines += [f"  {row}" for row in base64.encodebytes(_pack(reference)).decode().split()]
    # Written beside it and renamed, so that a daemon that reloads never reads half a file.
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(_HEADING + "\n".join(lines) + "\n", encoding="utf-8")
    partial.replace(path)


def is_stored(path: Path) -> bool:
    """Whatever its name, and in UTF-16 too."""
    if not os.access(path, os.R_OK) or not path.is_file():
        return False
    with path.open("rb") as file:
        return MARKER.encode() in file.read(4096).replace(b"\0", b"")


def read(path: Path) -> tuple[Reference, Sequence[Entry]]:
    """The measurements, with every head still struck out, and the lines that say which are bolts."""
    document = load_yaml(path, Document, max_bytes=_MAX_BYTES)
    try:
        facts, clouds = _unpack(base64.b64decode(document.measured))
        surface, patches = PartSurface(clouds[0]), iter(clouds[1:])
        heads = [_place(MeasuredHead, entry, next(patches)) for entry in facts["heads"]]
        sites = [_place(Site, entry, next(patches)) for entry in facts["sites"]]
        origin, units = np.array(facts["origin_mm"]), facts["units"]
        reference = Reference(path.name, units, origin, surface, facts["pitch"], document.limits, (), heads, sites)
    except MemoryError:
        raise InputError(f"{path}: {NO_MEMORY}") from None
    except Exception as error:  # One changed byte makes zipfile raise any of a dozen kinds.
        raise InputError(f"{path}: its `measured` block is damaged or cut short; make the reference again") from error
    if document.units != units:
        raise InputError(f"{path}: it was made in {units}, so `units` cannot be changed to {document.units}")
    return reference, document.bolts


def position_of(entry: Entry, reference: Reference) -> np.ndarray:
    return np.array(entry.center) * MM_PER_UNIT[reference.units] - reference.origin_mm


def _pack(reference: Reference) -> bytes:
    heads, sites = reference.measured_heads, reference.sites
    clouds = [reference.surface.points, *reference.patches]
    facts = {
        "units": reference.units,
        "origin_mm": reference.origin_mm,
        "pitch": reference.spacing,
        "heads": [_facts(head) for head in heads],
        "sites": [_facts(site) for site in sites],
        "counts": [len(cloud) for cloud in clouds],
    }
    # Neighbouring rows are mostly neighbouring points, so their differences are small, and zlib does well on
    # each byte of them taken alone.
    steps = np.diff(np.round(np.concatenate(clouds) / _STEP_MM).astype("<i8"), axis=0, prepend=0)
    folded = ((steps << 1) ^ (steps >> 63)).astype("<i8")
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in (
            ("facts.json", json.dumps(facts, default=lambda array: array.tolist()).encode()),
            ("points", folded.view(np.uint8).T.tobytes()),
        ):
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _unpack(packed: bytes) -> tuple[dict[str, Any], list[np.ndarray]]:
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        facts = json.loads(_member(archive, "facts.json", _MAX_FACTS_BYTES))
        data = _member(archive, "points", min(_BYTES_A_POINT * sum(facts["counts"]), _MAX_POINTS_BYTES))
    folded = np.frombuffer(data, np.uint8).reshape(_BYTES_A_POINT, -1).T.copy().view("<i8")
    points = (np.cumsum((folded >> 1) ^ -(folded & 1), axis=0) * _STEP_MM).astype(np.float32)
    return facts, np.split(points, np.cumsum(facts["counts"])[:-1])


def _member(archive: zipfile.ZipFile, name: str, most: int) -> bytes:
    if (size := archive.getinfo(name).file_size) > most:
        raise ValueError(f"{name} is too large")
    with archive.open(name) as member:
        return member.read(size)  # Without a size, all that is there would be unpacked, whatever is stated.


def _facts(place: MeasuredHead | Site) -> dict[str, Any]:
    return {entry.name: getattr(place, entry.name) for entry in fields(place) if entry.name != "patch"}


def _place(kind: type[Place], facts: dict[str, Any], patch: np.ndarray) -> Place:
    values: dict[str, Any] = {name: np.array(fact) if isinstance(fact, list) else fact for name, fact in facts.items()}
    return replace(kind(**values), patch=patch)
