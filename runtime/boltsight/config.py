"""The settings of every command, from a YAML file and flags. docs/reference/config.md describes each key."""

import ipaddress
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    HttpUrl,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from boltsight.errors import InputError
from boltsight.formats.wire_options import Intrinsics, Triple, WireOptions
from boltsight.frame import MAX_POINTS, Units
from boltsight.tags import declared_pose
from boltsight.yaml_file import Strict, load_yaml, version_up_to

if TYPE_CHECKING:
    from boltsight.formats import ReadOptions
    from boltsight.pipeline import Pipeline

VERSION = 1
MB = 1_000_000
#: A part whose name begins so is recognised in a train, but not inspected.
NOT_OURS = "not-ours/"


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return (info.context or {}).get("folder", Path()) / path.expanduser()


def _host_and_port(address: str) -> str:
    match = re.fullmatch(r"[^\s/]+:(\d{1,5})", address)
    if not match or not 0 < int(match[1]) < 65536:
        raise ValueError("must be HOST:PORT, with a port from 1 to 65535")
    return address


def _endpoint(endpoint: str) -> str:
    if endpoint.startswith("tcp://"):
        _host_and_port(endpoint.removeprefix("tcp://"))
    elif not re.fullmatch(r"ipc://.+", endpoint):
        raise ValueError("must be tcp://HOST:PORT or ipc://PATH")
    return endpoint


def _hashed(password: str) -> str:
    if not re.fullmatch(r"scrypt1\$[0-9a-f]{32}\$[0-9a-f]{64}", password):
        raise ValueError("must be a hash from `boltsight password`")
    return password


def is_local(address: str) -> bool:
    """Whether only this machine can reach an endpoint, or a HOST:PORT."""
    host = address.removeprefix("tcp://").rpartition(":")[0].strip("[]")
    try:
        return address.startswith("ipc://") or host in ("localhost", "lo") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _direction(vector: Triple) -> Triple:
    if not any(vector):
        raise ValueError("must not be zero")
    return vector


def _rigid(pose: tuple[tuple[float, ...], ...]) -> tuple[tuple[float, ...], ...]:
    try:
        declared_pose({"pose": pose})
    except InputError as error:
        raise ValueError(str(error).removeprefix("pose ")) from None
    return pose


File = Annotated[Path, AfterValidator(_beside_the_file)]
Endpoint = Annotated[str, AfterValidator(_endpoint)]


class Files(Strict):
    """For files that do not describe themselves."""

    force_units: bool = False
    topic: str | None = None
    layout: str | None = None
    scale: Triple | None = None
    offset: Triple | None = None
    intrinsics: Intrinsics | None = None
    invalid: tuple[float, ...] | None = None
    signed: bool | None = None
    zero_is_height: bool = False
    decimal_comma: bool = False


class Bolts(Strict):
    model: File | None = None


class Objects(Strict):
    model: File | None = None
    up: Annotated[Triple, AfterValidator(_direction)] | None = None
    classes: tuple[str, ...] | None = None


class Gpu(Strict):
    fp16: bool = False
    tensorrt: bool = False
    cache: File | None = None


class InspectionSettings(Strict):
    reference: File | None = None
    #: References by the header's `part`.
    parts: dict[str, File] = Field(default_factory=dict)
    #: Each NAME.yaml in it, and in its `not-ours`, is the reference of a part.
    folder: File | None = None
    pass_timeout_s: PositiveFloat = 30.0

    @property
    def paths(self) -> dict[str | None, Path]:
        """By part, with the default reference under None. The folder is read anew each time."""
        in_folder = {
            f"{below}{path.stem}": path
            for below in (("", NOT_OURS) if self.folder else ())
            for path in sorted(Path(self.folder or "").glob(f"{below}[!.]*.yaml"))
        }
        return {part: path for part, path in ((None, self.reference), *(in_folder | self.parts).items()) if path}

    def path_of_type(self, name: str, *, is_ours: bool = True) -> Path:
        """Where the reference of a new type goes."""
        if self.folder is None:
            raise InputError("the config has no inspection.folder for new types")
        if not re.fullmatch(r"\w[\w .+-]{0,79}", name):
            raise InputError(f"a type's name has up to 80 letters, digits, spaces and . + - _, unlike {name!r:.90}")
        if name in self.parts:
            raise InputError(f"the type {name!r} is listed under inspection.parts already")
        return self.folder / f"{'' if is_ours else NOT_OURS}{name}.yaml"

    def set_aside_folder(self, part: str | None) -> Path | None:
        """Where the files of a type go when it is taken back. None for a part that is not from `folder`."""
        return self.folder / "set-aside" / part if self.folder and part and part not in self.parts else None


class Sensor(Strict):
    #: From its frames to the part, in their units.
    pose: Annotated[tuple[tuple[float, ...], ...], AfterValidator(_rigid)]


class HistorySettings(Strict):
    path: File | None = None
    keep_days: Annotated[float, Field(gt=0, le=36_500)] = 365.0
    max_gb: PositiveFloat = 20.0

    @property
    def folder(self) -> Path:
        if self.path:
            return self.path
        if given := os.environ.get("STATE_DIRECTORY"):  # systemd's, which may list several
            return Path(given.split(":")[0])
        return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "boltsight")  # noqa: PTH111


class ConsoleSettings(Strict):
    address: Annotated[str, AfterValidator(_host_and_port)] | None = None
    #: By name: what `boltsight password` printed.
    users: dict[Annotated[str, Field(pattern="^[^:]+$")], Annotated[str, AfterValidator(_hashed)]] = Field(
        default_factory=dict, repr=False
    )
    #: Further names under which it is reached.
    hosts: tuple[str, ...] = ()
    certificate: File | None = None
    key: File | None = None
    silent_s: PositiveFloat = 60.0


class WebhookSettings(Strict):
    url: HttpUrl | None = None
    token: File | None = None
    #: The keys that sign each request, as Standard Webhooks writes them.
    secret: File | None = None
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    #: The authorities to trust, in place of the system's.
    ca: File | None = None
    proxy: HttpUrl | None = Field(default=None, repr=False)


class Link(Strict):
    """One end of a ZeroMQ connection."""

    endpoint: Endpoint
    socket: str
    bind: bool
    #: The public key of the CURVE server that a connecting socket talks to.
    server_key: File | None = None

    @model_validator(mode="after")
    def _has_a_peer(self) -> Self:
        if self.bind and self.server_key:
            raise ValueError("server_key is for a socket that connects; one that binds uses security.allowed_keys")
        if not self.bind and self.endpoint.startswith("tcp://*"):
            raise ValueError(f"{self.endpoint} cannot be connected to: name a host, or bind it")
        return self


class Input(Link):
    endpoint: Endpoint = "tcp://127.0.0.1:5555"
    socket: Literal["sub", "pull", "rep"] = "sub"
    bind: bool = False
    topics: tuple[str, ...] = ()
    reply: Literal["result", "receipt"] = "result"
    #: How senders are told apart when looking for gaps in their numbers.
    gaps: Literal["sender", "topic", "sensor", "off"] = "sender"
    max_message_mb: PositiveFloat = 640.0


class Output(Link):
    endpoint: Endpoint = "tcp://127.0.0.1:5556"
    socket: Literal["pub", "push"] = "pub"
    bind: bool = True


class Queue(Strict):
    max_mb: PositiveFloat = 512.0
    when_full: Literal["drop_oldest", "push_back"] | None = None
    behind_s: PositiveFloat = 5.0
    workers: Annotated[int, Field(ge=1, le=16)] = 2
    stuck_s: PositiveFloat = 120.0
    max_failures: PositiveInt = 5
    drain_s: Annotated[float, Field(ge=0)] = 5.0


class JournalSettings(Strict):
    path: File | None = None
    max_mb: PositiveFloat = 100.0
    keep: PositiveInt | None = None


class Record(Strict):
    path: File | None = None
    #: Of one file, and of all together.
    max_mb: PositiveFloat = 1000.0
    max_gb: PositiveFloat | None = None
    keep_idle: bool = False


class Health(Strict):
    address: Annotated[str, AfterValidator(_host_and_port)] | None = None
    allow_remote: bool = False


class Security(Strict):
    secret_key: File | None = None
    allowed_keys: tuple[File, ...] = ()
    allow_unencrypted: bool = False

    @model_validator(mode="after")
    def _has_its_own_key(self) -> Self:
        if self.allowed_keys and not self.secret_key:
            raise ValueError("allowed_keys needs a secret_key too; `boltsight keygen` makes one")
        return self


class Log(Strict):
    format: Literal["auto", "json", "text"] = "auto"
    level: Literal["debug", "info", "warning", "error"] = "info"


class Config(Strict):
    version: Annotated[int, version_up_to(VERSION)] = VERSION
    units: Units | None = None
    task: Literal["bolts", "objects", "both", "inspect"] = "both"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: PositiveInt | None = None
    viewpoint: Triple | None = None
    max_points: Annotated[int, Field(ge=1, le=MAX_POINTS)] = MAX_POINTS
    #: Heights that mean "nothing seen", in place of the vendors' own.
    invalid_markers: tuple[float, ...] | None = None
    #: Whether detections are given in the part's frame, where a frame has a pose.
    apply_pose: bool = False
    files: Files = Files()
    bolts: Bolts = Bolts()
    objects: Objects = Objects()
    gpu: Gpu = Gpu()
    inspection: InspectionSettings = InspectionSettings()
    #: By the header's `sensor`.
    sensors: dict[str, Sensor] = Field(default_factory=dict)
    history: HistorySettings = HistorySettings()
    console: ConsoleSettings = ConsoleSettings()
    webhook: WebhookSettings = WebhookSettings()
    input: Input = Input()
    wire: WireOptions = WireOptions()
    output: Output = Output()
    queue: Queue = Queue()
    journal: JournalSettings = JournalSettings()
    record: Record = Record()
    health: Health = Health()
    security: Security = Security()
    log: Log = Log()

    @field_validator("wire")
    @classmethod
    def _decoder_beside_the_file(cls, wire: WireOptions, info: ValidationInfo) -> WireOptions:
        if wire.decoder and ".py:" in wire.decoder:
            return wire.model_copy(update={"decoder": str(_beside_the_file(Path(wire.decoder), info))})
        return wire

    @model_validator(mode="after")
    def _can_push_back(self) -> Self:
        if self.queue.when_full == "push_back" and self.input.socket == "sub":
            raise ValueError("queue.when_full: push_back needs a pull or rep input; a publisher cannot be held back")
        return self

    @property
    def pushes_back(self) -> bool:
        return self.input.socket != "sub" and self.queue.when_full != "drop_oldest"

    @property
    def poses(self) -> dict[str, tuple[tuple[float, ...], ...]]:
        return {name: sensor.pose for name, sensor in self.sensors.items()}

    @property
    def for_bolts(self) -> "Config":
        """The same, whatever its task, for work that needs only the bolt model."""
        return self.model_copy(update={"task": "bolts"})

    def for_inspection(self, reference: Path | None, *, only_verdicts: bool = False) -> "Config":
        """To inspect files. A `reference` replaces the config's own, and its parts."""
        alone: dict[str, Any] = {"reference": reference, "parts": {}, "folder": None}
        chosen = self.inspection.model_copy(update=alone if reference else {})
        if not chosen.paths:
            raise InputError("pass --reference: a file from `boltsight reference`, or an earlier scan")
        task = "inspect" if only_verdicts or self.task == "inspect" else "bolts"
        return self.model_copy(update={"task": task, "inspection": chosen})

    def pipeline(self) -> "Pipeline":
        """Load the models."""
        from boltsight.cloud import VENDOR_MARKERS
        from boltsight.inference import Backend
        from boltsight.pipeline import Pipeline
        from boltsight.threads import set_thread_count

        if self.threads:
            set_thread_count(self.threads)
        return Pipeline(
            self.task,
            device=Backend(self.device, fp16=self.gpu.fp16, tensorrt=self.gpu.tensorrt, cache_dir=self.gpu.cache),
            bolt_model=self.bolts.model,
            object_model=self.objects.model,
            up=self.objects.up,
            classes=self.objects.classes,
            invalid_markers=VENDOR_MARKERS if self.invalid_markers is None else self.invalid_markers,
            apply_pose=self.apply_pose,
            poses=self.poses,
        )

    def read_options(self) -> "ReadOptions":
        """How to read files. A recording is decoded as it was live, unless `wire` is set here."""
        from boltsight.formats import ReadOptions

        return ReadOptions(
            units=self.units,
            viewpoint=self.viewpoint,
            max_points=self.max_points,
            wire=self.wire if "wire" in self.model_fields_set else None,
            **self.files.model_dump(exclude_none=True),
        )


def load_config(path: Path | None = None, flags: Mapping[str, Any] | None = None) -> Config:
    """Flags are nested as the file is, and win over it. Paths in the file are relative to its folder."""
    return load_yaml(path, Config, flags, {"folder": path.absolute().parent if path else Path()})
