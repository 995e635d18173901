"""The flags that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

Scans = Annotated[list[Path], Argument(metavar="PATH", help="Scans, recordings, or folders of them.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON Lines, and nothing else, on standard output.")]
ConfigFile = Annotated[Path | None, Option("--config", metavar="FILE", help="Settings in YAML. Flags win.")]
UnitsFlag = Annotated[Literal["mm", "m"] | None, Option(help="The units of input that does not state its own.")]
TaskFlag = Annotated[
    Literal["bolts", "objects", "both", "inspect"] | None, Option(help="What to look for. [default: both]")
]
ApplyPose = Annotated[
    bool | None, Option("--apply-pose", help="Give detections in the part's frame, by the header's or sensor's pose.")
]
DeviceFlag = Annotated[Literal["auto", "cpu", "cuda"] | None, Option(help="Where the models run. [default: auto]")]


def _flag(kind: type, metavar: str, text: str) -> Any:
    return Annotated[kind | None, Option(metavar=metavar, help=text)]


_LISTS = {"scale", "offset", "intrinsics", "invalid", "viewpoint", "up", "classes"}
_FORCE = Annotated[bool | None, Option("--force-units", help="Take --units even where a file states others.")]
_SIGNED = Annotated[bool | None, Option("--signed/--unsigned", help="Whether a PNG's 16 bits have a sign.")]
_ZERO = Annotated[bool | None, Option("--zero-is-height", help="A float height map's zeros are no holes.")]
_COMMA = Annotated[bool | None, Option("--decimal-comma", help="In a text file, 1,200 means 1.2.")]

#: By group: a flag's name, its key in the config, and its declaration.
_FLAGS: dict[str, dict[str, tuple[str, Any]]] = {
    "read": {
        "force_units": ("files.force_units", _FORCE),
        "topic": ("files.topic", _flag(str, "NAME", "A bag's or recording's topic, NPZ array, or TIFF page.")),
        "layout": ("files.layout", _flag(str, "LAYOUT", "xyz, xyzi, nxyz, grid, [SKIP+]TYPExCOLUMNS, pointcloud2.")),
        "scale": ("files.scale", _flag(str, "X,Y,Z", "A height map's column pitch, row pitch and height step.")),
        "offset": ("files.offset", _flag(str, "X,Y,Z", "What is added to a height map once it is scaled.")),
        "intrinsics": ("files.intrinsics", _flag(str, "FX,FY,CX,CY[,STEP]", "A depth image's camera, and its z step.")),
        "invalid": ("files.invalid", _flag(str, "Z,...", "Stored heights that mean no measurement.")),
        "signed": ("files.signed", _SIGNED),
        "zero_is_height": ("files.zero_is_height", _ZERO),
        "decimal_comma": ("files.decimal_comma", _COMMA),
        "max_points": ("max_points", _flag(int, "N", "Refuse a larger frame. [default: 50000000]")),
    },
    "pipeline": {
        "device": ("device", DeviceFlag),
        "threads": ("threads", _flag(int, "N", "Threads to compute with. [default: one a CPU]")),
        "viewpoint": ("viewpoint", _flag(str, "X,Y,Z", "Where the scanner stood, in the scan's frame.")),
        "bolt_model": ("bolts.model", _flag(Path, "FILE", "An ONNX model in place of the shipped one.")),
    },
    "objects": {
        "task": ("task", TaskFlag),
        "object_model": ("objects.model", _flag(Path, "FILE", "An ONNX model in place of the shipped one.")),
        "up": ("objects.up", _flag(str, "X,Y,Z", "Which way is up. [default: found in the scan]")),
        "classes": ("objects.classes", _flag(str, "NAME,...", "Give objects no other names than these.")),
    },
    "pose": {"apply_pose": ("apply_pose", ApplyPose)},
}


def settings(*groups: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Replace a command's parameter `config` by --config, --units and these groups' flags, and pass it the Config."""
    flags = {"units": ("units", UnitsFlag)} | {name: flag for group in groups for name, flag in _FLAGS[group].items()}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def with_config(config: Path | None = None, **arguments: Any) -> None:
            from boltsight.config import load_config

            given: dict[str, Any] = {}
            for name, (key, _) in flags.items():
                value = arguments.pop(name, None)
                section, _, leaf = key.rpartition(".")
                if name in _LISTS and value is not None:
                    value = [word.strip() for word in value.split(",")]
                (given.setdefault(section, {}) if section else given)[leaf] = value
            loaded = load_config(config, given)
            if "objects" in groups and loaded.task == "inspect":  # these commands only detect
                loaded = loaded.for_bolts
            command(config=loaded, **arguments)

        keyword = inspect.Parameter.KEYWORD_ONLY
        own = [entry for entry in inspect.signature(command).parameters.values() if entry.name != "config"]
        added = {name: declared for name, (_, declared) in flags.items()} | {"config": ConfigFile}
        parameters = [entry.replace(kind=keyword) for entry in own]
        parameters += [inspect.Parameter(name, keyword, default=None, annotation=kind) for name, kind in added.items()]
        with_config.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_config.__annotations__ = {entry.name: entry.annotation for entry in parameters}
        return with_config

    return decorate
