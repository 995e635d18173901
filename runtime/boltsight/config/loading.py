"""From a YAML file and flags to a Config, with errors that show the key, the value and the line."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from boltsight.config.settings import Config
from boltsight.errors import InputError

Key = tuple[str | int, ...]

_MAX_BYTES = 1 << 20
_MAX_VALUES = 50_000


def load_config(path: Path | None = None, flags: Mapping[str, Any] | None = None) -> Config:
    """`flags` is nested as the file is, and wins over it. A flag that is None was not given."""
    lines: dict[Key, int] = {}
    values = _read(path, lines) if path else {}
    _lay_over(values, flags or {}, lines, ())
    try:
        return Config.model_validate(values, context={"folder": path.absolute().parent if path else Path()})
    except ValidationError as refusal:
        # `version` is the first field, so a newer file is reported as that, and not by its new keys.
        raise InputError(_describe(refusal.errors()[0], path, lines)) from None


def _read(path: Path, lines: dict[Key, int]) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            text = file.read(_MAX_BYTES + 1)
        if len(text) > _MAX_BYTES:
            raise InputError("is over 1 MB, too large for a config")
        root = yaml.compose(text, yaml.SafeLoader)
        values = _plain(root, (), lines) if root else None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError(f"{path}: is not text in UTF-8 or UTF-16") from None
    except RecursionError:
        raise InputError(f"{path}: is nested too deeply") from None
    except (InputError, OSError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    if not isinstance(values, dict | None):
        raise InputError(f"{path}: must hold settings, as lines of 'key: value'")
    return values or {}


def _plain(node: yaml.Node, key: Key, lines: dict[Key, int]) -> Any:
    """Scalars stay text until their setting's type is known: YAML alone would misread `off`, `1e3` and part `0123`."""
    lines.setdefault(key, node.start_mark.line + 1)
    if len(lines) > _MAX_VALUES:
        raise InputError(f"holds more than {_MAX_VALUES:,} values")
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, (*key, place), lines) for place, item in enumerate(node.value)]
    if not isinstance(node, yaml.MappingNode):
        return None if node.tag.endswith(":null") else node.value
    values = {}
    for label, item in node.value:
        name = str(label.value)
        if (*key, name) in lines:
            raise yaml.MarkedYAMLError(problem=f"{_dotted((*key, name))} is set twice", problem_mark=label.start_mark)
        lines[(*key, name)] = label.start_mark.line + 1
        if (value := _plain(item, (*key, name), lines)) is not None or key == ("inspection", "parts"):
            values[name] = value
        elif name not in _keys_in(key):
            values[name] = None  # to be refused; a known key without a value keeps its default
    return values


def _lay_over(values: dict[str, Any], flags: Mapping[str, Any], lines: dict[Key, int], key: Key) -> None:
    for name, flag in flags.items():
        if isinstance(flag, Mapping):
            section = values.get(name, {})
            if isinstance(section, dict):
                _lay_over(section, flag, lines, (*key, name))
                if section:
                    values[name] = section
        elif flag is not None:
            values[name] = flag.absolute() if isinstance(flag, Path) else flag
            lines[(*key, name)] = 0


def _describe(error: ErrorDetails, path: Path | None, lines: Mapping[Key, int]) -> str:
    key = error["loc"]
    known = [lines[key[:depth]] for depth in range(1, len(key) + 1) if key[:depth] in lines]
    place = f"{path}, line {known[-1]}: " if known else f"{path}: "
    if not path or 0 in known:  # it came from a flag
        place = ""
    if error["type"] == "extra_forbidden":
        near = difflib.get_close_matches(str(key[-1]).lower(), _keys_in(key[:-1]), 1)
        cause = "unknown key" + (f"; did you mean {near[0]}?" if near else "")
    elif error["type"] in ("model_type", "tuple_type"):
        cause = "should be a list, such as [a, b]" if error["type"] == "tuple_type" else "should hold keys of its own"
    else:
        cause = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if isinstance(error["input"], dict):
        return f"{place}{_dotted(key)}: {cause}" if key else place + cause
    return f"{place}{_dotted(key)} = {error['input']!r:.80}: {cause}"


def _keys_in(section: Key) -> list[str]:
    model: Any = Config
    for name in section:
        model = getattr(getattr(model, "model_fields", {}).get(name), "annotation", None)
    return list(getattr(model, "model_fields", ()))


def _dotted(key: Key) -> str:
    return ".".join(map(str, key))
