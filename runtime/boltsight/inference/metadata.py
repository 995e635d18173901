"""What a model file says about itself."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from boltsight.errors import InputError

ModelTask = Literal["bolts", "objects"]

FORMAT = 3
#: The entry of the ONNX file's metadata that holds this record, as JSON.
KEY = "boltsight"
#: An entry whose name starts so holds a further ONNX graph in base64, so that a task's networks stay one file.
PART_PREFIX = "boltsight.part."


@dataclass(frozen=True)
class Metadata:
    task: ModelTask
    classes: Sequence[str]
    preprocessing: Mapping[str, Any]
    recipe: Mapping[str, Any] = field(default_factory=dict)
    scores: Mapping[str, Any] = field(default_factory=dict)
    format: int = FORMAT

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str | None, source: object) -> Self:
        """`source` names the file in errors."""
        if text is None:
            raise InputError(f"{source}: has no boltsight metadata; make models with `boltsight export`")
        try:
            entries = json.loads(text)
            version = int(entries["format"])
            if version <= FORMAT:
                task, classes, preprocessing = entries["task"], tuple(entries["classes"]), entries["preprocessing"]
                return cls(task, classes, dict(preprocessing), entries["recipe"], entries["scores"], version)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{source}: its metadata is damaged ({error!r})") from error
        raise InputError(f"{source}: model format {version} is newer than this release reads ({FORMAT}); upgrade")
