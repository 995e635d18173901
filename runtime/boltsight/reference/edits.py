"""Changes to a reference's list, made in its text, so that its user's comments and layout stay."""

import json
from collections.abc import Iterator
from typing import Any

import yaml
from pydantic import Field

from boltsight.errors import InputError
from boltsight.frame import Vector
from boltsight.reference.record import Name
from boltsight.reference.storage import quoted
from boltsight.yaml_file import Strict

_Span = tuple[int, int, str]


class Edits(Strict):
    """By a bolt's present id; and for `add`, centers in the reference's units by new ones."""

    rename: dict[str, Name] = Field(default_factory=dict)
    strike: list[str] = Field(default_factory=list)
    add: dict[Name, Vector] = Field(default_factory=dict)


def edited(content: bytes, edits: Edits) -> bytes:
    """A bolt that is struck out stays as a comment."""
    text = content.decode(json.detect_encoding(content))
    listing = _value_of(yaml.compose(text, yaml.CSafeLoader), "bolts")
    if listing.flow_style:
        raise InputError("its bolts are listed in brackets; it can be edited here once each has a line of its own")
    entries = {_value_of(entry, "id").value: entry for entry in listing.value}
    if strange := {*edits.rename, *edits.strike} - entries.keys():
        raise InputError(f"it has no bolt {min(strange)!r}")
    pieces, done = list[str](), 0
    for start, end, new in sorted(_spans(text, entries, edits)):
        pieces, done = [*pieces, text[done:start], new], end
    return "".join([*pieces, text[done:]]).encode()


def _spans(text: str, entries: dict[str, yaml.Node], edits: Edits) -> Iterator[_Span]:
    for old in edits.rename.keys() - set(edits.strike):
        node = _value_of(entries[old], "id")
        yield node.start_mark.index, node.end_mark.index, quoted(edits.rename[old])
    for name in set(edits.strike):
        start, end = _lines_of(text, entries[name])
        yield start, end, "".join(f"# {line}" for line in text[start:end].splitlines(keepends=True))
    start, end = _lines_of(text, [*entries.values()][-1])
    indent, newline = text[start : text.index("-", start)], "\r\n" if "\r\n" in text[start:end] else "\n"
    lines = (f"{indent}- {{id: {quoted(name)}, center: [{_numbers(at)}]}}{newline}" for name, at in edits.add.items())
    yield end, end, "".join(lines)


def _value_of(mapping: Any, key: str) -> Any:
    return next(value for name, value in mapping.value if name.value == key)


def _lines_of(text: str, entry: yaml.Node) -> tuple[int, int]:
    """From the start of the line with its dash to the end of its last."""
    last = entry
    while isinstance(last, yaml.CollectionNode) and not last.flow_style:
        last = last.value[-1][1] if isinstance(last, yaml.MappingNode) else last.value[-1]
    dash = text.rindex("-", 0, entry.start_mark.index)
    return text.rfind("\n", 0, dash) + 1, text.find("\n", last.end_mark.index) + 1 or len(text)


def _numbers(center: Vector) -> str:
    return ", ".join(f"{value:f}" for value in center)
