"""Nominal metric fasteners, in mm: ISO 4014/4017 heads, 4032 nuts, 7089 washers and 4762 (DIN 912) socket caps."""

from dataclasses import dataclass

from boltsight.result import Kind

KINDS: tuple[Kind, ...] = ("hex_head", "nut", "socket_cap")


@dataclass(frozen=True)
class Size:
    diameter: int
    thread_pitch: float
    #: Across flats: the ISO width, then the older DIN width where that differs.
    flats: tuple[float, ...]
    head: float
    nut: float
    washer_diameter: float
    washer_thickness: float
    cap_diameter: float
    socket_flats: float

    @property
    def name(self) -> str:
        return f"M{self.diameter}"

    def widths(self, kind: Kind) -> tuple[float, ...]:
        return (self.cap_diameter,) if kind == "socket_cap" else self.flats

    def height(self, kind: Kind) -> float:
        """Of the head or nut alone."""
        return {"hex_head": self.head, "nut": self.nut, "socket_cap": self.diameter}[kind]


SIZES = {
    size.name: size
    for size in (
        Size(6, 1.0, (10,), 4.0, 5.2, 12, 1.6, 10, 5),
        Size(8, 1.25, (13,), 5.3, 6.8, 16, 1.6, 13, 6),
        Size(10, 1.5, (16, 17), 6.4, 8.4, 20, 2.0, 16, 8),
        Size(12, 1.75, (18, 19), 7.5, 10.8, 24, 2.5, 18, 10),
        Size(14, 2.0, (21, 22), 8.8, 12.8, 28, 2.5, 21, 12),
        Size(16, 2.0, (24,), 10.0, 14.8, 30, 3.0, 24, 14),
        Size(18, 2.5, (27,), 11.5, 15.8, 34, 3.0, 27, 14),
        Size(20, 2.5, (30,), 12.5, 18.0, 37, 3.0, 30, 17),
        Size(22, 2.5, (34, 32), 14.0, 19.4, 39, 3.0, 33, 17),
        Size(24, 3.0, (36,), 15.0, 21.5, 44, 4.0, 36, 19),
        Size(27, 3.0, (41,), 17.0, 23.8, 50, 4.0, 40, 19),
        Size(30, 3.5, (46,), 18.7, 25.6, 56, 4.0, 45, 22),
        Size(36, 4.0, (55,), 22.5, 31.0, 66, 5.0, 54, 27),
    )
}


def nearest_size(kind: Kind, width_mm: float) -> Size:
    return min(SIZES.values(), key=lambda size: min(abs(width - width_mm) for width in size.widths(kind)))
