"""A training run's settings, from YAML."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import Field, ValidationError

from boltsight.errors import InputError
from boltsight.yaml_file import Strict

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
    version: int = Field(VERSION, ge=1)
    task: Literal["bolts", "objects"]
    seed: int = Field(0, ge=0)
    steps: int = Field(gt=0)
    batch_size: int = Field(32, gt=0)
    #: When the steps would take longer than this, the schedule is compressed so that it still anneals.
    max_minutes: float | None = Field(None, gt=0)
    learning_rate: float = Field(2e-3, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    #: The share of the run over which the learning rate rises.
    warmup: float = Field(0.1, ge=0, lt=1)
    clip_norm: float | None = Field(None, gt=0)
    validations: int = Field(10, gt=0)
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    #: `shipped`, a checkpoint or an ONNX model.
    start_from: str | None = None
    #: The task checks these two.
    network: dict[str, Any] = {}
    data: dict[str, Any] = {}


def load_recipe(name: str | Path, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """A shipped recipe by name, or a file. `overrides` has dotted keys, such as `data.path`."""
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}
    path = Path(name) if Path(name).is_file() else shipped.get(str(name))
    if path is None:
        raise InputError(f"{name}: no such file, nor a shipped recipe ({', '.join(shipped)})")
    try:
        entries = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from error
    if not isinstance(entries, dict):
        raise InputError(f"{path}: a recipe is a mapping of settings")
    if isinstance(version := entries.get("version"), int) and version > VERSION:
        raise InputError(f"{path}: recipe version {version} is newer than this release reads ({VERSION}); upgrade")
    for key, value in (overrides or {}).items():
        _assign(entries, key, value)
    return Recipe.parse(entries, path)


def _assign(entries: dict[str, Any], key: str, value: Any) -> None:
    *sections, last = key.split(".")
    for section in sections:
        entries = entries.setdefault(section, {})
        if not isinstance(entries, dict):
            raise InputError(f"cannot set {key}: {section} is not a section")
    entries[last] = value
