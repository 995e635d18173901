"""A training run's settings, from YAML."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, field_validator

from boltsight.errors import InputError
from boltsight.yaml_file import Strict, load_yaml, version_up_to

VERSION = 1
SHIPPED = Path(__file__).parent / "recipes"


class Section(Strict):
    """Settings in which an unknown key is an error."""

    @classmethod
    def parse(cls, entries: Mapping[str, Any], where: object) -> Self:
        """`where` names the section or file in errors."""
        try:
            return cls.model_validate(entries)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
            raise InputError(
                f"{where}: {'; '.join(faults)}".replace("Extra inputs are not permitted", "unknown key")
            ) from None


class Recipe(Section):
    version: Annotated[int, Field(ge=1), version_up_to(VERSION)] = VERSION
    task: Literal["bolts", "objects"]
    seed: int = Field(0, ge=0)
    steps: int = Field(gt=0)
    batch_size: int = Field(32, gt=0)
    #: When the steps would take longer than this, the schedule is compressed so that it still anneals.
    max_minutes: float | None = Field(None, gt=0)
    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: float = Field(2e-3, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    #: The share of the run over which the learning rate rises.
    warmup: float = Field(0.1, ge=0, lt=1)
    clip_norm: float | None = Field(None, gt=0)
    validations: int = Field(10, gt=0)
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    #: On a GPU: fuse the network's kernels. That takes a minute or so at the start.
    compile: bool = False
    #: `shipped`, a checkpoint or an ONNX model.
    start_from: str | None = None
    #: The tensors whose names begin with one of these are not taken from `start_from`.
    fresh: list[str] = Field(default_factory=list)
    #: The task checks these two.
    network: dict[str, Any] = Field(default_factory=dict)
    data: dict[str, Any] = Field(default_factory=dict)

    @field_validator("network", "data")
    @classmethod
    def _with_numbers(cls, section: dict[str, Any]) -> dict[str, Any]:
        return _typed(section)


def load_recipe(name: str | Path, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """A shipped recipe by name, or a file. `overrides` has dotted keys, such as `data.path`."""
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}
    path = Path(name) if Path(name).is_file() else shipped.get(str(name))
    if path is None:
        raise InputError(f"{name}: no such file, nor a shipped recipe ({', '.join(shipped)})")
    flags: dict[str, Any] = {}
    for key, value in (overrides or {}).items():
        *sections, last = key.split(".")
        inner = flags
        for section in sections:
            inner = inner.setdefault(section, {})
            if not isinstance(inner, dict):
                raise InputError(f"cannot set {key}: {section} is not a section")
        inner[last] = value
    # To the reader a flag of None was not given. Here it takes a setting back to its default.
    return Recipe.parse(_without_nulls(load_yaml(path, Recipe, flags).model_dump(), flags), path)


def _without_nulls(entries: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _without_nulls(value, flags[key]) if isinstance(flags.get(key), dict) else value
        for key, value in entries.items()
        if flags.get(key, "") is not None
    }


def _typed(value: Any) -> Any:
    """The reader leaves scalars as text. A model's metadata should show numbers as numbers."""
    if isinstance(value, dict):
        return {key: item if key == "path" else _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    is_plain = isinstance(value, str) and re.fullmatch(r"true|false|-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?", value.lower())
    return json.loads(value.lower()) if is_plain else value
