"""A reference as a YAML file: lines that a user edits, and below them what was measured, or the file that holds it."""

import base64
import hashlib
import io
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import AfterValidator, Field, PositiveInt, model_validator

from boltsight.errors import NO_MEMORY, InputError
from boltsight.fasteners import SIZES
from boltsight.files import replacing
from boltsight.frame import MM_PER_UNIT, Units
from boltsight.reference import block
from boltsight.reference.record import LiftLimit, Limits, Name, Reference, Stretch, TurnLimit
from boltsight.reference.zones import Zone
from boltsight.yaml_file import Strict, load_yaml, version_up_to

VERSION = 4
MARKER = "boltsight_reference"

# No larger file is read. It leaves room for a file of version 1, which held all of its points itself.
_MAX_BYTES = 256 << 20
# More than this would make the list too large for an editor, so it goes into a file of its own, named by its hash.
_MOST_INLINE_BYTES = 8 << 20
_OWN_FILE = re.compile(r"[^/\\\n]+\.[0-9a-f]{12}\.measured")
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

    id: Name
    center: Annotated[Triple, Field(min_length=3, max_length=3)]
    size: Annotated[str, AfterValidator(_known_size)] | None = None
    turn_deg: TurnLimit | None = None
    lift_mm: LiftLimit | None = None

    def limits(self, usual: Limits) -> Limits:
        return Limits(turn_deg=self.turn_deg or usual.turn_deg, lift_mm=self.lift_mm or usual.lift_mm)


class IgnoredEntry(Strict):
    """An ignored zone's line. Its box is given as a change's is, so that one can be copied."""

    name: Name
    center: Annotated[Triple, Field(min_length=3, max_length=3)]
    extent: Annotated[tuple[Annotated[float, Field(gt=0, lt=1e12)], ...], Field(min_length=3, max_length=3)]

    def zone(self, reference: Reference) -> Zone:
        half_mm = np.array(self.extent) * MM_PER_UNIT[reference.units] / 2
        center = position_of(self, reference)
        return Zone(np.array([center - half_mm, center + half_mm]), self.name)


class Document(Strict):
    boltsight_reference: Annotated[PositiveInt, version_up_to(VERSION)]
    units: Units
    limits: Limits = Limits()
    stretches: tuple[Stretch, ...] = ()
    ignored: tuple[IgnoredEntry, ...] = ()
    bolts: Annotated[tuple[Entry, ...], Field(min_length=1)]
    measured: str

    @model_validator(mode="after")
    def _ids_differ(self) -> Self:
        name, count = Counter(entry.id for entry in self.bolts).most_common(1)[0]
        if count > 1:
            raise ValueError(f"{count} bolts have the id {name!r}")
        return self


def save_reference(reference: Reference, path: Path) -> None:
    """Each file is written beside its place and renamed, so that a daemon that reloads never reads half of one."""
    packed = block.pack(reference)
    lines = [*_listing(reference), "", "# The measured shape. Leave it as it is."]
    own_file = path.with_name(f"{path.name}.{hashlib.sha256(packed).hexdigest()[:12]}.measured")
    if len(packed) > _MOST_INLINE_BYTES:
        replace_file(own_file, packed)
        lines.append(f"measured: {quoted(own_file.name)}")
    else:
        lines += ["measured: |", *(f"  {row}" for row in base64.encodebytes(packed).decode().split())]
    replace_file(path, (_HEADING + "\n".join(lines) + "\n").encode())


def _listing(reference: Reference) -> list[str]:
    limits = reference.limits
    lines = [f"units: {reference.units}", f"limits: {{turn_deg: {limits.turn_deg}, lift_mm: {limits.lift_mm}}}"]
    if reference.is_long or reference.stretches:
        along = "xyz"[reference.travel]
        lines.append(f'# To name stretches along {along}, list them as {{name: "car 1", start: 0, end: 2500}}.')
        lines.append("stretches:" if reference.stretches else "stretches: []")
    for stretch in reference.stretches:
        lines.append(f"  - {{name: {quoted(stretch.name)}, start: {stretch.start:f}, end: {stretch.end:f}}}")
    lines.append('# To ignore changes in a box, list it as {name: "sand pipe", center: [X, Y, Z], extent: [X, Y, Z]}.')
    lines.append("ignored:" if reference.ignored else "ignored: []")
    for zone in reference.ignored:
        center = _numbers(reference.to_input(zone.center), reference.units)
        extent = _numbers(reference.extent_of(zone), reference.units)
        lines.append(f"  - {{name: {quoted(zone.name or '')}, center: [{center}], extent: [{extent}]}}")
    return [*lines, "bolts:", *_bolt_lines(reference)]


def _bolt_lines(reference: Reference) -> list[str]:
    limits = reference.limits
    lines = []
    for bolt, center in zip(reference.bolts, reference.centers(), strict=True):
        words = [f"id: {quoted(bolt.id)}", f"center: [{_numbers(center, reference.units)}]"]
        if bolt.head.size:
            words.append(f"size: {bolt.head.size}")
        words += [f"{name}: {value}" for name, value in bolt.limits if value != getattr(limits, name)]
        lines.append(f"  - {{{', '.join(words)}}}")
    return lines


def _numbers(lengths: Iterable[float], units: Units) -> str:
    digits = 2 if units == "mm" else 5
    return ", ".join(f"{length:.{digits}f}" for length in lengths)


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def replace_file(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def is_stored(path: Path) -> bool:
    """Whether a file is a reference, and not a scan. It may have any name, and may be in UTF-16."""
    if not os.access(path, os.R_OK) or not path.is_file():
        return False
    with path.open("rb") as file:
        return MARKER.encode() in file.read(4096).replace(b"\0", b"")


def read(path: Path) -> tuple[Reference, Sequence[Entry]]:
    """The measurements, with every head still struck out, and the lines that say which are bolts."""
    document = load_yaml(path, Document, max_bytes=_MAX_BYTES)
    own_file = path.with_name(document.measured) if _OWN_FILE.fullmatch(document.measured) else None
    if own_file and not own_file.is_file():
        raise InputError(f"{path}: its measurements are in {own_file.name}, which has to lie beside it")
    try:
        with own_file.open("rb") if own_file else io.BytesIO(base64.b64decode(document.measured)) as file:
            reference = block.unpack(file, path.name, document.limits)
    except MemoryError:
        raise InputError(f"{path}: {NO_MEMORY}") from None
    except Exception as error:
        raise InputError(f"{path}: its `measured` block is damaged or cut short; make the reference again") from error
    if document.units != reference.units:
        raise InputError(f"{path}: it was made in {reference.units}, so `units` cannot be changed to {document.units}")
    ignored = [entry.zone(reference) for entry in document.ignored]
    return replace(reference, stretches=document.stretches, ignored=ignored), document.bolts


def position_of(entry: Entry | IgnoredEntry, reference: Reference) -> np.ndarray:
    return np.array(entry.center) * MM_PER_UNIT[reference.units] - reference.origin_mm
