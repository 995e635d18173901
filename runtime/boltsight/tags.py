"""The header keys that say where a frame belongs. They are typed here, and nowhere else."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from boltsight.errors import InputError

#: A pass, part or vehicle as its sender wrote it.
Label = str | int | float

# A pose that was printed with three decimals is still taken for a rotation.
_RIGID_WITHIN = 1e-2
_FARTHEST = 1e12
# A vehicle has a tag on each side. EN 17230 puts a 1 or a 2 before its 12 digits, and AAR S-918 adds left or right.
_SIDE_TAGS = re.compile(r"[12][ -]?(\d(?:[ -]?\d){11})"), re.compile(r"([A-Z]{2,4} ?\d{1,6})[ -][LR]")


@dataclass(frozen=True)
class Tags:
    """Names are text, though a sender may use whole numbers. A key that is of the wrong type counts as absent."""

    pass_id: str | None = None
    part: str | None = None
    sensor: str | None = None
    ends_pass: bool = False
    #: What is wrong with the first key that is of the wrong type.
    fault: str | None = None
    vehicle: str | None = None

    @classmethod
    def of(cls, header: Mapping[str, Any]) -> "Tags":
        names = {key: name_of(header.get(key)) for key in ("pass", "part", "vehicle")}
        wrong = [(key, "text or a whole number") for key in names if names[key] is None and header.get(key) is not None]
        flag, sensor = header.get("pass_end"), header.get("sensor")
        if flag not in (None, False, True):
            wrong.append(("pass_end", "true or false"))
        fault = next((f"{key} must be {kind}, not {header[key]!r:.40}" for key, kind in wrong), None)
        sensor = None if sensor is None else str(sensor)
        return cls(names["pass"], names["part"], sensor, flag in (True,), fault, names["vehicle"] or None)


@dataclass(frozen=True)
class VehicleTag:
    """What a tag reader has read. It names the vehicle that was over the scanner at that time, on its clock."""

    vehicle: str
    stamp_ns: int
    sensor: str | None = None

    @classmethod
    def of(cls, header: Mapping[str, Any], stamp_ns: int | None) -> "VehicleTag":
        """The two side tags of one vehicle give one name."""
        tags = Tags.of(header)
        if not (name := (tags.vehicle or "").strip()) or stamp_ns is None:
            raise InputError(tags.fault or "a tag needs a vehicle, and a stamp_ns on the scanner's clock")
        sides = (each.fullmatch(name) for each in _SIDE_TAGS)
        return cls(next((each[1] for each in sides if each), name), stamp_ns, tags.sensor)


def declared_pose(header: Mapping[str, Any]) -> np.ndarray:
    """The 4 x 4 matrix from the frame to the part, which is the identity where the header gives none."""
    if (given := header.get("pose")) is None:
        return np.eye(4)
    cells = np.array(given, object).ravel()
    if len(cells) != 16 or not all(isinstance(cell, int | float) and abs(cell) < _FARTHEST for cell in cells):
        raise InputError(f"pose must be a 4 x 4 matrix of numbers, not {given!r:.60}")
    matrix = cells.astype(np.float64).reshape(4, 4)
    linear = matrix[:3, :3]
    if not np.allclose(matrix[3], (0, 0, 0, 1), atol=_RIGID_WITHIN):
        raise InputError(f"pose must have the last row 0, 0, 0, 1, not {matrix[3].tolist()}; is it transposed?")
    if not (np.allclose(linear @ linear.T, np.eye(3), atol=_RIGID_WITHIN) and np.linalg.det(linear) > 0):
        raise InputError("pose must be a rotation and a shift, but it scales, shears or mirrors")
    return matrix


def name_of(label: object) -> str | None:
    if isinstance(label, float) and label.is_integer():
        return str(int(label))
    return str(label) if type(label) in (str, int) else None
