"""Changes to a reference's list, made in its text, so that its user's comments and layout stay."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml
from pydantic import Field

from boltsight.errors import InputError
from boltsight.frame import Vector
from boltsight.reference.record import Name
from boltsight.reference.storage import quoted
from boltsight.yaml_file import Strict


class _Replacement(NamedTuple):
    """New text for the characters from `start` up to `end`."""

    start: int
    end: int
    text: str


class Edits(Strict):
    """`rename` and `strike` name bolts by their present ids. `add` gives each new id a center, in the file's units."""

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
    if unknown := {*edits.rename, *edits.strike} - entries.keys():
        raise InputError(f"it has no bolt {min(unknown)!r}")
    pieces = []
    copied_up_to = 0
    for replacement in sorted(_replacements(text, entries, edits)):
        pieces += [text[copied_up_to : replacement.start], replacement.text]
        copied_up_to = replacement.end
    pieces.append(text[copied_up_to:])
    return "".join(pieces).encode()


def _replacements(text: str, entries: dict[str, yaml.Node], edits: Edits) -> Iterator[_Replacement]:
    for old in edits.rename.keys() - set(edits.strike):
        node = _value_of(entries[old], "id")
        yield _Replacement(node.start_mark.index, node.end_mark.index, quoted(edits.rename[old]))
    for name in set(edits.strike):
        start, end = _lines_of(text, entries[name])
        yield _Replacement(start, end, "".join(f"# {line}" for line in text[start:end].splitlines(keepends=True)))
    # New lines follow the last bolt's, and copy its layout.
    start, end = _lines_of(text, [*entries.values()][-1])
    indent = text[start : text.index("-", start)]
    newline = "\r\n" if "\r\n" in text[start:end] else "\n"
    lines = (f"{indent}- {{id: {quoted(name)}, center: [{_numbers(at)}]}}{newline}" for name, at in edits.add.items())
    yield _Replacement(end, end, "".join(lines))


def _value_of(mapping: Any, key: str) -> Any:
    return next(value for name, value in mapping.value if name.value == key)


def _lines_of(text: str, entry: yaml.Node) -> tuple[int, int]:
    """From the start of the line with its dash to the end of its last."""
    last = entry
    while isinstance(last, yaml.CollectionNode) and not last.flow_style:
        last = last.value[-1][1] if isinstance(last, yaml.MappingNode) else last.value[-1]
    dash = text.rindex("-", 0, entry.start_mark.index)
    start = text.rfind("\n", 0, dash) + 1
    end = text.find("\n", last.end_mark.index) + 1
    return start, end or len(text)


def _numbers(center: Vector) -> str:
    return ", ".join(f"{value:f}" for value in center)
