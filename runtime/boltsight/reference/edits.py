"""Changes to a reference's list, made in its text, so that its user's comments and layout stay."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml
from pydantic import Field, ValidationError

from boltsight.errors import InputError
from boltsight.frame import Vector
from boltsight.reference.record import Expected, LiftLimit, Limits, Name, TurnLimit
from boltsight.reference.storage import Entry, IgnoredEntry, quoted
from boltsight.yaml_file import Strict

_BOLTS = re.compile(r"^bolts:.*\n((?:[^\w\n].*\n|\n)*)", re.MULTILINE)
# An item of a list that was made a comment, with the further lines of it that are indented more.
_STRUCK = re.compile(r"^( *# *)- .*\n(?:\1 +\S.*\n)*", re.MULTILINE)
_NUMBER = r"(-?\d+\.\d+)"
_CHECKED = re.compile(rf"^# checked: \[{_NUMBER}, {_NUMBER}, {_NUMBER}\].*\n", re.MULTILINE)


class _Replacement(NamedTuple):
    """New text for the characters from `start` up to `end`."""

    start: int
    end: int
    text: str


class OwnLimits(Strict):
    """A bolt's. Where it has none, the reference's holds."""

    turn_deg: TurnLimit | None = None
    lift_mm: LiftLimit | None = None


class Edits(Strict):
    """`rename` and `strike` name bolts by their present ids. Centers are in the file's units."""

    rename: dict[str, Name] = Field(default_factory=dict)
    strike: list[str] = Field(default_factory=list)
    #: At the very center of a line that was struck out, that line comes back.
    add: dict[Name, Vector] = Field(default_factory=dict)
    #: By the ids that the bolts have afterwards.
    own_limits: dict[str, OwnLimits] = Field(default_factory=dict)
    limits: Limits | None = None
    ignore: list[IgnoredEntry] = Field(default_factory=list)
    #: Places in the list of ignored zones, of those that are to go.
    watch: list[int] = Field(default_factory=list)
    #: Whether a person has looked at a place.
    checked: dict[Vector, bool] = Field(default_factory=dict)


@dataclass(frozen=True)
class Comments:
    """What edits have left in a reference's comments. No inspection reads them."""

    struck: Sequence[Entry] = ()
    checked: Sequence[Vector] = ()


def own_limits_of(bolt: Expected, usual: Limits) -> dict[str, Any]:
    if bolt.limits == usual:
        return {}
    return {name: value for name, value in bolt.limits if value != getattr(usual, name)}


def comments_of(content: bytes) -> Comments:
    text = _decoded(content).replace("\r\n", "\n")
    return Comments([entry for entry, _ in _struck_lines(text)], list(map(_center_in, _CHECKED.finditer(text))))


def edited(content: bytes, edits: Edits) -> bytes:
    """A bolt that is struck out stays as a comment."""
    original = _decoded(content)
    text = original.replace("\r\n", "\n")
    root = _composed(text)
    # New keys and comments go before the list of bolts.
    before_bolts = _pair(root, "bolts")[0].start_mark.index
    replacements = [
        *_of_bolts(text, _entries(root), edits),
        *_of_limits(root, before_bolts, edits.limits),
        *_of_zones(text, root, before_bolts, edits),
        *_of_checks(text, before_bolts, edits.checked),
    ]
    text = _replaced(text, replacements)
    if edits.own_limits:
        entries = _entries(_composed(text))
        _check_are_listed(edits.own_limits, entries)
        text = _replaced(text, (each for name, own in edits.own_limits.items() for each in _set(entries[name], own)))
    return (text.replace("\n", "\r\n") if "\r\n" in original else text).encode()


def _of_bolts(text: str, entries: Mapping[str, yaml.Node], edits: Edits) -> Iterator[_Replacement]:
    _check_are_listed([*edits.rename, *edits.strike], entries)
    for old in edits.rename.keys() - set(edits.strike):
        yield _renaming(entries[old], edits.rename[old])
    for name in set(edits.strike):
        start, end = _lines_of(text, entries[name])
        yield _Replacement(start, end, textwrap.indent(text[start:end], "# "))
    # New lines follow the last bolt's, and copy its layout.
    start, end = _lines_of(text, [*entries.values()][-1])
    dash = text[start : text.index("-", start) + 1]
    struck = {entry.center: lines for entry, lines in _struck_lines(text)}
    for name, center in edits.add.items():
        if lines := struck.get(center):
            (entry,) = _composed(lines.text).value
            yield lines._replace(text=textwrap.indent(_replaced(lines.text, [_renaming(entry, name)]), dash[:-1]))
        else:
            yield _Replacement(end, end, f"{dash} {{id: {quoted(name)}, center: {_numbers(center)}}}\n")


def _of_limits(root: yaml.Node, place: int, limits: Limits | None) -> Iterator[_Replacement]:
    if limits is None:
        return
    key, node = _pair(root, "limits")
    if key and node.value:
        yield from _set(node, limits)
    else:
        line = f"limits: {{turn_deg: {limits.turn_deg}, lift_mm: {limits.lift_mm}}}"
        yield _in_place_of(key, node, place, line)


def _of_zones(text: str, root: yaml.Node, place: int, edits: Edits) -> Iterator[_Replacement]:
    if not (edits.ignore or edits.watch):
        return
    key, node = _pair(root, "ignored")
    listed = node.value or [] if key else []
    kept = [entry for at, entry in enumerate(listed) if at not in edits.watch]
    added = [
        f"{{name: {quoted(zone.name)}, center: {_numbers(zone.center)}, extent: {_numbers(zone.extent)}}}"
        for zone in edits.ignore
    ]
    if listed and not node.flow_style:
        yield from (_Replacement(*_lines_of(text, listed[at]), "") for at in set(edits.watch))
        start, end = _lines_of(text, listed[-1])
        dash = text[start : text.index("-", start) + 1]
        yield _Replacement(end, end, "".join(f"{dash} {entry}\n" for entry in added))
        if not (kept or added):
            yield _Replacement(key.start_mark.index, text.index(":", key.end_mark.index) + 1, "ignored: []")
    else:
        entries = [*(text[entry.start_mark.index : entry.end_mark.index] for entry in kept), *added]
        yield _in_place_of(key, node, place, "ignored:" + ("".join(f"\n  - {entry}" for entry in entries) or " []"))


def _of_checks(text: str, place: int, checked: Mapping[Vector, bool]) -> Iterator[_Replacement]:
    yield from (_Replacement(*line.span(), "") for line in _CHECKED.finditer(text) if _center_in(line) in checked)
    centers = (center for center, is_checked in checked.items() if is_checked)
    yield _Replacement(place, place, "".join(f"# checked: {_numbers(center)}\n" for center in centers))


def _struck_lines(text: str) -> Iterator[tuple[Entry, _Replacement]]:
    """Each with its place, and its text without comment signs or indent. Other comments are passed over."""
    listing = _BOLTS.search(text)
    for found in _STRUCK.finditer(text, *listing.span(1)) if listing else ():
        lines = "".join(line.removeprefix(found[1]) for line in found[0].splitlines(keepends=True))
        with suppress(yaml.YAMLError, ValidationError):
            (values,) = yaml.load(lines, yaml.CBaseLoader)
            yield Entry.model_validate(values), _Replacement(*found.span(), lines)


def _set(mapping: Any, values: Iterable[tuple[str, Any]]) -> Iterator[_Replacement]:
    """None takes a key away."""
    first_key = mapping.value[0][0].start_mark
    for name, value in values:
        key, node = _pair(mapping, name)
        if key and value is not None:
            yield _Replacement(node.start_mark.index, node.end_mark.index, str(value))
        elif key:
            yield _without(mapping, key, node)
        elif value is not None and mapping.flow_style:
            end = mapping.value[-1][1].end_mark.index
            yield _Replacement(end, end, f", {name}: {value}")
        elif value is not None:
            yield _Replacement(first_key.index, first_key.index, f"{name}: {value}\n{' ' * first_key.column}")


def _without(mapping: Any, key: yaml.Node, node: yaml.Node) -> _Replacement:
    """In braces, a comma goes with it: the one before it, or for a key before the id, the one after it."""
    at = mapping.value.index((key, node))
    if not mapping.flow_style:
        return _Replacement(key.start_mark.index, node.end_mark.index, "")
    if at < mapping.value.index(_pair(mapping, "id")):
        return _Replacement(key.start_mark.index, mapping.value[at + 1][0].start_mark.index, "")
    return _Replacement(mapping.value[at - 1][1].end_mark.index, node.end_mark.index, "")


def _in_place_of(key: Any, node: Any, place: int, text: str) -> _Replacement:
    """Of a key and its value. If the file lacks that key, it goes to `place`."""
    if key is None:
        return _Replacement(place, place, f"{text}\n")
    return _Replacement(key.start_mark.index, node.end_mark.index, text)


def _renaming(entry: yaml.Node, name: str) -> _Replacement:
    _, node = _pair(entry, "id")
    return _Replacement(node.start_mark.index, node.end_mark.index, quoted(name))


def _replaced(text: str, replacements: Iterable[_Replacement]) -> str:
    pieces = []
    copied_up_to = 0
    for replacement in sorted(replacements, key=lambda each: (each.start, each.end)):
        pieces += [text[copied_up_to : replacement.start], replacement.text]
        copied_up_to = replacement.end
    return "".join([*pieces, text[copied_up_to:]])


def _entries(root: yaml.Node) -> dict[str, yaml.Node]:
    _, listing = _pair(root, "bolts")
    if listing.flow_style:
        raise InputError("its bolts are listed in brackets; it can be edited here once each has a line of its own")
    return {_pair(entry, "id")[1].value: entry for entry in listing.value}


def _check_are_listed(names: Iterable[str], entries: Mapping[str, yaml.Node]) -> None:
    if unknown := set(names) - entries.keys():
        raise InputError(f"it has no bolt {min(unknown)!r}")


def _pair(mapping: Any, name: str) -> tuple[Any, Any]:
    """The nodes of a key and of its value, or two Nones."""
    return next((pair for pair in mapping.value if pair[0].value == name), (None, None))


def _lines_of(text: str, entry: yaml.Node) -> tuple[int, int]:
    """From the start of the line with its dash to the end of its last."""
    last = entry
    while isinstance(last, yaml.CollectionNode) and not last.flow_style:
        last = last.value[-1][1] if isinstance(last, yaml.MappingNode) else last.value[-1]
    dash = text.rindex("-", 0, entry.start_mark.index)
    start = text.rfind("\n", 0, dash) + 1
    end = text.find("\n", last.end_mark.index) + 1
    return start, end or len(text)


def _composed(text: str) -> Any:
    return yaml.compose(text, yaml.CSafeLoader)


def _decoded(content: bytes) -> str:
    return content.decode(json.detect_encoding(content))


def _center_in(line: re.Match[str]) -> Vector:
    x, y, z = map(float, line.groups())
    return x, y, z


def _numbers(values: Iterable[float]) -> str:
    return f"[{', '.join(f'{value:f}' for value in values)}]"
