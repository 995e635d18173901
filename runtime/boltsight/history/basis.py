"""What recorded passes were held against: the settings, the references, and each vehicle's extract of the history."""

import hashlib
import math
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgpack
import zstandard

from boltsight.config import Config
from boltsight.files import replacing
from boltsight.formats.options import library
from boltsight.history.extracts import Extract
from boltsight.reference import Reference, save_reference
from boltsight.station import Engine

#: In JSON's types: the `settings` that bear on verdicts, and the `models` and `references` by their hashes.
Basis = Mapping[str, Any]

_SETTINGS: Any = {
    "sensors": True,
    "invalid_markers": True,
    "apply_pose": True,
    "inspection": {"pass_timeout_s"},
    "input": {"gaps"},
}


def basis_of(engine: Engine, config: Config) -> Basis:
    task = "inspect" if config.task == "inspect" else "bolts"
    return {
        "settings": config.model_dump(mode="json", include=_SETTINGS) | {"task": task},
        "models": {task: model["sha256"] for task, model in engine.models.items()},
        "references": engine.described_references,
    }


def references_in(basis: Basis) -> list[Mapping[str, Any]]:
    """Each has its `part`, `name` and `sha256`."""
    return list(basis.get("references", ()))


class BasisFolder:
    """It lies beside the recordings, and is hidden so that its files are not taken for scans."""

    def __init__(self, recording: Path) -> None:
        self.path = recording.with_name(f".{recording.name.removesuffix('.mcap')}.basis")

    def reference_path(self, sha256: str) -> Path:
        return self.path / f"{sha256}.yaml"

    def keep_reference(self, reference: Reference) -> None:
        if not (path := self.reference_path(reference.sha256 or "")).exists():
            self.path.mkdir(parents=True, exist_ok=True)
            save_reference(reference, path)

    def keep_extract(self, key: str, start_ns: int, names: tuple[str | None, str | None], extract: Extract) -> None:
        """For a part and a vehicle in the pass of that key. The first one stands, also after a restart."""
        digest = hashlib.sha256(ascii(names).encode()).hexdigest()[:16]
        if not (path := self.path / f"{key}.{start_ns}.{digest}.history").exists():
            self.path.mkdir(parents=True, exist_ok=True)
            with replacing(path) as partial:
                partial.write_bytes(zstandard.ZstdCompressor(1, write_checksum=True).compress(msgpack.packb(extract)))

    def extracts_of(self, key: str) -> Iterator[Extract]:
        """The earliest first."""
        for path in sorted(self.path.glob(f"{key}.*.history")):
            with library(f"a stored baseline ({path})"):
                yield msgpack.unpackb(zstandard.decompress(path.read_bytes()))

    def has_extracts_of(self, key: str) -> bool:
        return any(self.path.glob(f"{key}.*.history"))

    def sizes(self) -> dict[str, int]:
        """The bytes that each reference and each pass has here, by its hash or its key."""
        sizes = dict[str, int]()
        for path in self.path.glob("[!.]*"):
            sizes[_owner_of(path)] = sizes.get(_owner_of(path), 0) + path.stat().st_size
        return sizes

    def delete(self, owners: Collection[str], before_ns: float = math.inf) -> None:
        """Those of their files that were written before then."""
        for path in self.path.glob("[!.]*") if owners else ():
            if _owner_of(path) in owners and path.stat().st_mtime_ns < before_ns:
                path.unlink()


def _owner_of(path: Path) -> str:
    return path.name.partition(".")[0]
