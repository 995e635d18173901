"""Nominal metric and inch fasteners, in mm."""

from collections.abc import Mapping
from dataclasses import dataclass

from boltsight.fasteners.kinds import KINDS

_INCH_MM = 25.4
# Shares of the nominal width. Heads are made up to 3% under it, and knurls or paint add a little.
_UNDER, _OVER = 0.03, 0.018
# A cap may taper, so that its top is this much narrower than its base.
_TAPER = 0.075


@dataclass(frozen=True)
class Size:
    name: str
    diameter: float
    #: Of the coarse thread.
    thread_pitch: float
    #: Across the flats of a hexagon or a square: the usual width, then those of older or flanged makes.
    flats: tuple[float, ...]
    #: The heights of a hex head and of a nut.
    head: float
    nut: float
    washer_diameter: float
    washer_thickness: float
    cap_diameter: float
    socket_flats: float

    @property
    def is_metric(self) -> bool:
        return self.name.startswith("M")

    def widths(self, kind: str) -> tuple[float, ...]:
        """The usual one first. Empty for a kind that is not in the catalogue."""
        diameter = self.diameter
        others = {
            "socket_cap": (self.cap_diameter,),
            # A button head, then a pan head.
            "button_head": (1.75 * diameter, 2 * diameter),
            # With the sharp rim turned off, and with it.
            "countersunk": (1.9 * diameter, 2 * diameter) if diameter < 15 else (1.8 * diameter, 1.88 * diameter),
            "twelve_point": (diameter,),
        }
        return others.get(kind, self.flats if kind in KINDS else ())

    def height(self, kind: str) -> float:
        """Of the head or nut alone, over the surface that it bears on."""
        diameter = self.diameter
        return {
            "hex_head": self.head,
            "nut": self.nut,
            "socket_cap": diameter,
            "button_head": 0.55 * diameter,
            "countersunk": 0.0,
            "square_head": 0.67 * diameter,
            "twelve_point": diameter,
            "castle_nut": 1.2 * diameter,
            "cap_nut": 1.8 * diameter,
            "square_nut": 0.8 * diameter,
        }[kind]


def _inch(name: str, diameter: float, threads: float, flats: tuple[float, ...], socket: float) -> Size:
    """From inches, and threads to the inch. Heights and washers follow the diameter closely enough."""
    mm, widths = _INCH_MM * diameter, tuple(_INCH_MM * each for each in flats)
    washer = 2.1 * mm, max(1.6, 0.18 * mm)
    return Size(f"{name}in", mm, _INCH_MM / threads, widths, 0.63 * mm, 0.86 * mm, *washer, 1.5 * mm, _INCH_MM * socket)


#: ISO 4014 heads, 4032 nuts, 7089 washers and 4762 caps from the smallest up, and then the unified inch sizes.
SIZES: Mapping[str, Size] = {
    size.name: size
    for size in (
        Size("M6", 6, 1.0, (10,), 4.0, 5.2, 12, 1.6, 10, 5),
        Size("M8", 8, 1.25, (13,), 5.3, 6.8, 16, 1.6, 13, 6),
        Size("M10", 10, 1.5, (16, 17, 15), 6.4, 8.4, 20, 2.0, 16, 8),
        Size("M12", 12, 1.75, (18, 19), 7.5, 10.8, 24, 2.5, 18, 10),
        Size("M14", 14, 2.0, (21, 22), 8.8, 12.8, 28, 2.5, 21, 12),
        Size("M16", 16, 2.0, (24,), 10.0, 14.8, 30, 3.0, 24, 14),
        Size("M18", 18, 2.5, (27,), 11.5, 15.8, 34, 3.0, 27, 14),
        Size("M20", 20, 2.5, (30,), 12.5, 18.0, 37, 3.0, 30, 17),
        Size("M22", 22, 2.5, (34, 32), 14.0, 19.4, 39, 3.0, 33, 17),
        Size("M24", 24, 3.0, (36,), 15.0, 21.5, 44, 4.0, 36, 19),
        Size("M27", 27, 3.0, (41,), 17.0, 23.8, 50, 4.0, 40, 19),
        Size("M30", 30, 3.5, (46,), 18.7, 25.6, 56, 4.0, 45, 22),
        Size("M33", 33, 3.5, (50,), 21.0, 28.7, 60, 5.0, 50, 24),
        Size("M36", 36, 4.0, (55,), 22.5, 31.0, 66, 5.0, 54, 27),
        _inch("1/4", 1 / 4, 20, (7 / 16,), 3 / 16),
        _inch("5/16", 5 / 16, 18, (1 / 2,), 1 / 4),
        _inch("3/8", 3 / 8, 16, (9 / 16,), 5 / 16),
        _inch("7/16", 7 / 16, 14, (5 / 8, 11 / 16), 3 / 8),
        _inch("1/2", 1 / 2, 13, (3 / 4,), 3 / 8),
        _inch("9/16", 9 / 16, 12, (13 / 16, 7 / 8), 7 / 16),
        _inch("5/8", 5 / 8, 11, (15 / 16,), 1 / 2),
        _inch("3/4", 3 / 4, 10, (9 / 8,), 5 / 8),
        _inch("7/8", 7 / 8, 9, (21 / 16,), 3 / 4),
        _inch("1", 1, 8, (3 / 2,), 3 / 4),
        _inch("1-1/8", 9 / 8, 7, (27 / 16,), 7 / 8),
        _inch("1-1/4", 5 / 4, 7, (15 / 8,), 7 / 8),
    )
}
#: No fastener is wider than the largest washer.
WIDEST_MM = max(size.washer_diameter for size in SIZES.values())


def fitting_size(kind: str, width_mm: float, sigma_mm: float = 0.0) -> Size | None:
    """The size whose tolerance holds this width, give or take its sigma. A metric one goes before an inch one."""
    for under in (_UNDER, _TAPER) if kind == "socket_cap" else (_UNDER,):
        fitting = [
            (not size.is_metric, abs(width_mm - width), place, size)
            for size in SIZES.values()
            for place, width in enumerate(size.widths(kind))
            if (1 - under) * width - sigma_mm <= width_mm <= (1 + _OVER) * width + sigma_mm
        ]
        if fitting:
            return min(fitting, key=lambda each: each[:3])[3]
    return None


def nearest_size(kind: str, width_mm: float) -> Size:
    """For a listed kind: the size that fits, or else the closest one."""
    return fitting_size(kind, width_mm) or min(
        SIZES.values(), key=lambda size: min(abs(width - width_mm) for width in size.widths(kind))
    )
