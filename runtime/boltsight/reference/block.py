"""What was measured of a part, as the bytes of a ZIP archive: the facts in JSON, and the points.

`clouds` holds the patches of the heads, those of the sites, the tiles of the first pass, and those of each later one.
Version 3 brought `later_passes`, `restless` and `caps`, and version 4 `made_from` and how each head repeats. Whatever
is added needs a default for the files that lack it.
"""

import io
import json
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import fields
from itertools import accumulate, pairwise
from typing import Any, BinaryIO, TypeVar

import numpy as np

from boltsight.geometry.poses import Pose
from boltsight.reference.caps import EndCap
from boltsight.reference.heads import MeasuredHead, Site
from boltsight.reference.packed import STEP_MM, Packed
from boltsight.reference.record import Limits, Reference
from boltsight.reference.surface import TiledSurface
from boltsight.reference.zones import Zone

Place = TypeVar("Place", MeasuredHead, Site)

# No larger JSON is unpacked, so that a damaged file cannot exhaust the memory. A whole train's is far smaller.
_MAX_FACTS_BYTES = 128 << 20
# The same limit for the points of a file of version 1, which are unpacked all at once.
_MAX_POINTS_BYTES = 1 << 30
# Version 1 stores a point as three 64-bit integers.
_VERSION_1_BYTES_A_POINT = 24


def pack(reference: Reference) -> bytes:
    heads = reference.measured_heads
    sites = reference.sites
    surfaces = [reference.surface, *reference.later_passes]
    clouds = [*(head.patch for head in heads), *(site.patch for site in sites)]
    clouds += [cloud for surface in surfaces for cloud in surface.tiles.values()]
    facts = {
        "units": reference.units,
        "origin_mm": reference.origin_mm.tolist(),
        "pitch": reference.spacing,
        "heads": list(map(facts_of, heads)),
        "sites": list(map(facts_of, sites)),
        "tiles": list(reference.surface.tiles),
        "later_passes": [{"tiles": list(surface.tiles)} for surface in reference.later_passes],
        "restless": [{"bounds": zone.bounds.tolist()} for zone in reference.restless],
        "caps": list(map(facts_of, reference.caps)),
        "made_from": sorted(reference.made_from),
        "counts": [len(cloud) for cloud in clouds],
        "bytes": [len(cloud.data) for cloud in clouds],
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("facts.json"), json.dumps(facts), zipfile.ZIP_DEFLATED)
        with archive.open(zipfile.ZipInfo("clouds"), "w", force_zip64=True) as member:
            member.writelines(cloud.data for cloud in clouds)
    return buffer.getvalue()


def unpack(file: BinaryIO, name: str, limits: Limits) -> Reference:
    """Every head comes as struck out, until a line of the list claims it. Damage may raise any kind of error."""
    with zipfile.ZipFile(file) as archive:
        facts = json.loads(_member(archive, "facts.json", _MAX_FACTS_BYTES))
        if "tiles" in facts:
            patches = _clouds(archive, facts["bytes"], facts["counts"])
        else:
            surface, patches = _of_version_1(archive, facts)
        heads = [place_of(MeasuredHead, entry, next(patches)) for entry in facts["heads"]]
        sites = [place_of(Site, entry, next(patches)) for entry in facts["sites"]]
        if "tiles" in facts:
            surface = _surface(facts["tiles"], patches)
        later_passes = [_surface(entry["tiles"], patches) for entry in facts.get("later_passes", ())]
        if next(patches, None) is not None:
            raise ValueError("there are more clouds than listed")
    return Reference(
        name=name,
        units=facts["units"],
        origin_mm=np.array(facts["origin_mm"]),
        surface=surface,
        spacing=facts["pitch"],
        limits=limits,
        bolts=(),
        struck_out=heads,
        sites=sites,
        caps=[EndCap(**_with_arrays(entry)) for entry in facts.get("caps", ())],
        later_passes=later_passes,
        restless=[Zone(np.array(entry["bounds"], np.float64).reshape(2, 3)) for entry in facts.get("restless", ())],
        made_from=frozenset(facts.get("made_from", ())),
    )


def facts_of(place: Pose) -> dict[str, Any]:
    """All but its patch, in JSON's types."""
    facts = {entry.name: getattr(place, entry.name) for entry in fields(place) if entry.name != "patch"}
    return {name: fact.tolist() if isinstance(fact, np.ndarray | np.generic) else fact for name, fact in facts.items()}


def place_of(kind: type[Place], facts: dict[str, Any], patch: Packed) -> Place:
    return kind(**_with_arrays(facts), patch=patch)


def _with_arrays(facts: dict[str, Any]) -> dict[str, Any]:
    return {name: np.array(fact) if isinstance(fact, list) else fact for name, fact in facts.items()}


def _surface(tiles: Sequence[Sequence[int]], clouds: Iterator[Packed]) -> TiledSurface:
    return TiledSurface({(x, y, z): next(clouds) for x, y, z in tiles})


def _clouds(archive: zipfile.ZipFile, sizes: Sequence[int], counts: Sequence[int]) -> Iterator[Packed]:
    entry = archive.getinfo("clouds")
    if entry.compress_type != zipfile.ZIP_STORED or sum(sizes) != entry.file_size or min(sizes) < 0:
        raise ValueError("the clouds are not as listed")
    with archive.open(entry) as member:
        yield from (Packed(member.read(size), int(count)) for size, count in zip(sizes, counts, strict=True))


def _of_version_1(archive: zipfile.ZipFile, facts: dict[str, Any]) -> tuple[TiledSurface, Iterator[Packed]]:
    """It holds one run of steps from point to point: the surface, and then each patch, all in the part's frame."""
    data = _member(archive, "points", min(_VERSION_1_BYTES_A_POINT * sum(facts["counts"]), _MAX_POINTS_BYTES))
    folded = np.frombuffer(data, np.uint8).reshape(_VERSION_1_BYTES_A_POINT, -1).T.copy().view("<i8")
    points = np.cumsum((folded >> 1) ^ -(folded & 1), axis=0) * STEP_MM
    surface, *patches = (points[start:end] for start, end in pairwise(accumulate(facts["counts"], initial=0)))
    for head in facts["heads"]:
        head["shows_turn"] = head["corner"] is not None
    centers = (place["center"] for place in (*facts["heads"], *facts["sites"]))
    packed = [Packed.of(patch - center) for patch, center in zip(patches, centers, strict=True)]
    return TiledSurface().with_points(surface.astype(np.float32)), iter(packed)


def _member(archive: zipfile.ZipFile, name: str, most: int) -> bytes:
    if (size := archive.getinfo(name).file_size) > most:
        raise ValueError(f"{name} is too large")
    with archive.open(name) as member:
        return member.read(size)  # Without a size, all that is there would be unpacked, whatever is stated.
