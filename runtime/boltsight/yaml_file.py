"""A YAML file into a strict record, with errors that show the key, the value and the line."""

import difflib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, get_args

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from boltsight.errors import InputError

Key = tuple[str | int, ...]
Record = TypeVar("Record", bound=BaseModel)

_NULLS = ("", "~", "null", "Null", "NULL")
_MAX_DEPTH = 32
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_DECIMAL_COMMA = re.compile(rb"(?<![\d.,])\d+,\d+(?![\d.]|,\d)")
_FROM_A_FLAG = 0
_PLAIN_WORDS = {"model_type": "should hold keys of its own", "tuple_type": "should be a list, such as [a, b]"}


class Strict(BaseModel):
    """A record that cannot change, and has no unknown key."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def version_up_to(newest: int) -> AfterValidator:
    """For `version: Annotated[int, version_up_to(VERSION)]`."""

    def check(version: int) -> int:
        if version > newest:
            raise ValueError(f"is newer than this release reads ({newest}): upgrade boltsight")
        if version < 1:
            raise ValueError("should be at least 1")
        return version

    return AfterValidator(check)


def load_yaml(
    path: Path | None,
    model: type[Record],
    flags: Mapping[str, Any] | None = None,
    context: Any = None,
    max_bytes: int = 1 << 20,
) -> Record:
    """`flags` is nested as the file is, and wins over it; a flag that is None was not given.

    Only the first fault is reported, in the order of the model's fields: put a version first.
    """
    document = _Document(model)
    values = document.read(path, max_bytes) if path else {}
    _lay_over(values, flags or {}, document.lines, ())
    try:
        return model.model_validate(values, context=context)
    except ValidationError as refusal:
        raise InputError(_describe(refusal.errors()[0], model, path, document)) from None


class _Document:
    """Scalars stay text until their field's type is known: YAML alone would misread `off`, `1e3` and part `0123`."""

    def __init__(self, model: type[BaseModel]) -> None:
        self.lines: dict[Key, int] = {}
        self.text = b""
        self._model = model
        self._anchors: dict[str, Any] = {}

    def read(self, path: Path, max_bytes: int) -> dict[str, Any]:
        try:
            with path.open("rb") as file:
                text = self.text = file.read(max_bytes + 1)
            if len(text) > max_bytes:
                raise InputError(f"{path}: it is larger than the limit of {max_bytes:,} bytes")
            events = yaml.parse(text, yaml.CSafeLoader)
            documents = [self._value(event, events, ()) for event in events if isinstance(event, yaml.NodeEvent)]
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line if error.problem_mark else 0
            # As a literal, in which a tab or a no-break space can be seen.
            shown = self.line(line + 1).decode(errors="replace")
            raise InputError(f"{path}, line {line + 1}: {error.problem}, in {shown!r:.80}") from None
        except yaml.YAMLError:
            raise InputError(f"{path}: it is not text in UTF-8 or UTF-16") from None
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        values, *others = [document for document in documents if document is not None] or [{}]
        if others or not isinstance(values, dict):
            raise InputError(f"{path}: it must be one document, with lines of 'key: value'")
        return values

    def line(self, number: int) -> bytes:
        return b"".join(self.text.splitlines()[number - 1 : number])

    def _value(self, event: Any, events: Iterator[Any], key: Key) -> Any:
        self.lines.setdefault(key, event.start_mark.line + 1)
        if len(key) > _MAX_DEPTH:
            raise _at(event, "it is nested too deeply")
        if isinstance(event, yaml.AliasEvent):
            if not isinstance(self._anchors.get(event.anchor or ""), str):
                raise _at(event, f"*{event.anchor} names no single value; put text that begins with * in quotes")
            return self._anchors[event.anchor or ""]
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value in _NULLS else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, events, (*key, place)) for place, item in enumerate(_children(events))]
        else:
            value = self._mapping(events, key)
        self._anchors[event.anchor or ""] = value
        return value

    def _mapping(self, events: Iterator[Any], key: Key) -> dict[str, Any]:
        values = {}
        for label in _children(events):
            if not isinstance(label, yaml.ScalarEvent):
                raise _at(label, "a key must be plain text")
            if (inner := (*key, label.value)) in self.lines:
                raise _at(label, f"{_dotted(inner)} is set twice")
            self.lines[inner] = label.start_mark.line + 1 if label.start_mark else 1
            value = self._value(next(events), events, inner)
            # A known key without a value keeps its default. An unknown one stays, to be refused.
            if value is not None or label.value not in _keys_in(self._model, key):
                values[label.value] = value
        return values


def _children(events: Iterator[Any]) -> Iterator[Any]:
    while not isinstance(event := next(events), yaml.CollectionEndEvent):
        yield event


def _at(event: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def _lay_over(values: dict[str, Any], flags: Mapping[str, Any], lines: dict[Key, int], key: Key) -> None:
    for name, flag in flags.items():
        if isinstance(flag, Mapping):
            if isinstance(section := values.get(name, {}), dict):
                _lay_over(section, flag, lines, (*key, name))
                if section:
                    values[name] = section
        elif flag is not None:
            values[name] = flag.absolute() if isinstance(flag, Path) else flag
            lines[(*key, name)] = _FROM_A_FLAG


def _describe(error: ErrorDetails, model: type[BaseModel], path: Path | None, document: _Document) -> str:
    key, lines = error["loc"], document.lines
    known = [lines[key[:depth]] for depth in range(1, len(key) + 1) if key[:depth] in lines]
    place = f"{path}, line {known[-1]}: " if known else f"{path}: "
    if not path or _FROM_A_FLAG in known:
        place = ""
    cause = _PLAIN_WORDS.get(error["type"], error["msg"].removeprefix("Value error, ").removeprefix("Input "))
    if error["type"] == "extra_forbidden":
        near = difflib.get_close_matches(str(key[-1]).lower(), _keys_in(model, key[:-1]), 1)
        cause = "unknown key" + (f"; did you mean {near[0]}?" if near else "")
    if place and known and (number := _DECIMAL_COMMA.search(document.line(known[-1]))):
        cause += _comma_advice(number[0].decode())
    if isinstance(error["input"], dict):
        return f"{place}{_dotted(key)}: {cause}" if key else place + cause
    return f"{place}{_dotted(key)} = {error['input']!r:.80}: {cause}"


def _comma_advice(number: str) -> str:
    if _THOUSANDS.fullmatch(number):
        return f"; if {number} is one number, write it as {number.replace(',', '')} or as {number.replace(',', '.')}"
    return f"; if {number} is one number, write it with a decimal point, not a comma"


def _keys_in(kind: Any, section: Key) -> list[str]:
    """The field names of the record at `section`, through optional values, lists and maps."""
    if isinstance(kind, UnionType):
        return [name for option in get_args(kind) for name in _keys_in(option, section)]
    fields = getattr(kind, "model_fields", {})
    if not section:
        return list(fields)
    inner = [fields[section[0]].annotation] if section[0] in fields else get_args(kind)
    return [name for item in inner for name in _keys_in(item, section[1:])]


def _dotted(key: Key) -> str:
    return ".".join(map(str, key))
