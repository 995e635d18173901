"""What a block of profiles meets on a vehicle whose axles spin while it is scanned. Lengths are in mm."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np

from boltsight.jit import kernel
from boltsight_training.simulator.raycast import Scene, cast, pack
from boltsight_training.simulator.solids import Solid
from boltsight_training.simulator.vehicles import Thing, Unit

#: What a surface is made of.
PAINT, STEEL, SNOW, ICE = range(4)

# A ray to the camera starts this far off the surface, so that the surface does not stop it.
_OFF_MM = 1e-3
# Beyond every range that is met.
_FAR_MM = 1000.0
# More units than are ever near one block.
_KEPT_UNITS = 16


class _Group:
    """Units that are cast as one scene: all that stand still during a block, or one that spins."""

    def __init__(self, units: Sequence[Unit], solids: Sequence[Sequence[Solid]]) -> None:
        self._units, self._solids = units, solids
        joined = [solid for each in solids for solid in each]
        self._scene = pack(joined)
        # For each solid, the three half sides of a box about it, as columns.
        self._boxes = np.array([solid.T_part_solid[:3, :3] * _half_sides(solid) for solid in joined])

    def cast(self, origins: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Parallel rays fill a thin slab, so only the solids whose boxes reach into it are tried."""
        if directions.ndim > 1 or not len(origins):
            return cast(self._scene, origins, directions)
        across = np.array([0, directions[2], -directions[1]])
        slab, middles = origins @ across, self._scene.spheres[:, :3] @ across
        reaches = abs(across @ self._boxes).sum(axis=1) + _OFF_MM
        tried = np.flatnonzero((slab.min() < middles + reaches) & (middles - reaches < slab.max()))
        ranges, hits = cast(Scene(*(array[tried] for array in self._scene)), origins, directions)
        return ranges, np.append(tried, -1)[hits]

    @cached_property
    def materials(self) -> np.ndarray:
        return np.array([_material(solid) for each in self._solids for solid in each])

    @cached_property
    def T_rest_scene(self) -> np.ndarray:
        return np.concatenate([_to_rest(*each) for each in zip(self._units, self._solids, strict=True)])

    def rays(self, laser_ys: np.ndarray, origins: np.ndarray, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rays from (rows, columns, 3) origins, in the scene's frame. Each row is turned back by the axle's spin."""
        unit = self._units[0]
        if not unit.axle:
            return origins.reshape(-1, 3), direction
        back = unit.T_vehicle_rest @ np.linalg.inv(unit.T_vehicle_rest @ unit.axle.spins(laser_ys))
        turned = origins @ back[:, :3, :3].swapaxes(1, 2) + back[:, None, :3, 3]
        return turned.reshape(-1, 3), np.repeat(back[:, :3, :3] @ direction, origins.shape[1], axis=0)


class View:
    """A block of profiles on the clean vehicle."""

    def __init__(
        self, groups: Sequence[_Group], laser_ys: np.ndarray, origins: np.ndarray, to_laser: np.ndarray
    ) -> None:
        self._groups, self._laser_ys, self._origins, self._to_laser = groups, laser_ys, origins, to_laser
        self._rays = [group.rays(laser_ys, origins, -to_laser) for group in groups]
        self._casts = [group.cast(*rays) for group, rays in zip(groups, self._rays, strict=True)]
        self._nearest = np.minimum.reduce([ranges for ranges, _ in self._casts])
        #: From the laser. NaN where nothing is met, or the camera does not see it.
        self.ranges = np.where(np.isfinite(self._nearest), self._nearest, np.nan).reshape(origins.shape[:2])

    def cast_shadows(self, to_camera: np.ndarray) -> None:
        # A ray that met nothing stays NaN whatever its shadow. It starts among the others, to keep their slab thin.
        ranges = np.nan_to_num(self.ranges, nan=np.fmin.reduce(self.ranges, axis=None, initial=_FAR_MM))
        lit = self._origins - (ranges - _OFF_MM)[..., None] * self._to_laser
        for group in self._groups:
            hits = group.cast(*group.rays(self._laser_ys, lit, to_camera))[1]
            self.ranges[hits.reshape(self.ranges.shape) >= 0] = np.nan

    def surface(self) -> tuple[np.ndarray, np.ndarray]:
        """For each ray, row after row: the point at rest that it met, and the material. Zeros where it saw none."""
        points = np.zeros((self.ranges.size, 3), np.float32)
        materials = np.zeros(self.ranges.size, np.int8)
        for group, (origins, directions), (ranges, hits) in zip(self._groups, self._rays, self._casts, strict=True):
            own = np.where(ranges == self.ranges.ravel(), hits, -1)
            directions = np.broadcast_to(directions, origins.shape)
            _put_surface(origins, directions, ranges, own, group.T_rest_scene, group.materials, points, materials)
        return points, materials


class Stage:
    """Packs the units that are near a block, and keeps them for the next."""

    def __init__(self, units: Sequence[Unit]) -> None:
        self._units = units
        solids = lru_cache(_KEPT_UNITS)(Unit.solids)
        self._group = lru_cache(_KEPT_UNITS)(lambda *some: _Group(some, [solids(unit) for unit in some]))

    def view(self, laser_ys: np.ndarray, origins: np.ndarray, to_laser: np.ndarray, to_camera: np.ndarray) -> View:
        low, high = laser_ys.min(), laser_ys.max()
        near = [unit for unit in self._units if low - unit.margin_mm < unit.end and unit.start < high + unit.margin_mm]
        standing = [unit for unit in near if not unit.axle] or self._units[:1]
        groups = [self._group(*standing), *(self._group(unit) for unit in near if unit.axle)]
        view = View(groups, laser_ys, origins, to_laser)
        view.cast_shadows(to_camera)
        return view


def _half_sides(solid: Solid) -> tuple[float, float, float]:
    limits = {plane[:3]: plane[3] for plane in solid.planes}
    x = max(limits.get(normal, solid.reach) for normal in ((1, 0, 0), (-1, 0, 0)))
    y = max(limits.get(normal, solid.reach) for normal in ((0, 1, 0), (0, -1, 0)))
    return x, y, (solid.top - solid.bottom) / 2


def _material(solid: Solid) -> int:
    if isinstance(solid, Thing):
        return {"snow": SNOW, "ice": ICE}.get(solid.what, PAINT)
    return STEEL if solid.instance else PAINT


def _to_rest(unit: Unit, solids: Sequence[Solid]) -> np.ndarray:
    """For each of a unit's solids, a transform under which its points stay where they are, however it has moved."""
    T_rest_vehicle = np.linalg.inv(unit.T_vehicle_rest)
    of_heads = [each.T_part_seat @ np.linalg.inv(each.T_part_top) @ T_rest_vehicle for each in unit.fasteners]
    transforms = [np.eye(4)] * len(unit.frame)
    for solid in solids[len(unit.frame) :]:
        is_head = solid.instance > 0 and solid.body == -solid.instance
        transforms.append(of_heads[solid.instance - 1] if is_head else T_rest_vehicle)
    return np.array(transforms)


@kernel
def _put_surface(
    origins: np.ndarray,
    directions: np.ndarray,
    ranges: np.ndarray,
    hits: np.ndarray,
    transforms: np.ndarray,
    solid_materials: np.ndarray,
    points: np.ndarray,
    materials: np.ndarray,
) -> None:
    """Fill in `points` and `materials` for each ray whose hit is not negative."""
    for i in range(len(hits)):
        solid = hits[i]
        if solid < 0:
            continue
        materials[i] = solid_materials[solid]
        for row in range(3):
            total = transforms[solid, row, 3]
            for axis in range(3):
                total += transforms[solid, row, axis] * (origins[i, axis] + ranges[i] * directions[i, axis])
            points[i, row] = total
