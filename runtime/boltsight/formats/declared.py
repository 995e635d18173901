"""Grids and counts whose file says nothing of their scale, so that the options must."""

from collections.abc import Sequence

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.doubts import fills_holes
from boltsight.formats.heightmap import CAMERA, HeightGrid, HeightMapFrame, ScaledFrame, depth_points, grid_heights
from boltsight.formats.options import ReadOptions
from boltsight.frame import Frame


def declared_frame(values: np.ndarray, options: ReadOptions, invalid: Sequence[float] = ()) -> Frame:
    """A grid. `invalid` are the markers that its file names."""
    invalid = (*options.invalid, *invalid)
    if options.intrinsics:
        if options.scale or options.offset:
            raise InputError("--intrinsics is for a depth image, and --scale and --offset for a height map: not both")
        return ScaledFrame(depth_points(values, options.intrinsics, invalid), viewpoint=CAMERA)
    if options.scale is None:
        raise InputError(
            f"a grid of {values.shape[0]:,} rows and {values.shape[1]:,} columns needs --scale X,Y,Z if it is a height"
            " map: the pitch of its columns and of its rows, and its height step. A camera's depth image needs"
            " --intrinsics FX,FY,CX,CY[,STEP] instead"
        )
    if values.dtype.kind == "f" and not (invalid or options.zero_is_height) and fills_holes(values, 0):
        raise InputError(
            "its cells of exactly 0 lie apart from the surface around them: pass --invalid 0 if they are holes, or"
            " --zero-is-height if they are not"
        )
    return HeightMapFrame.of(HeightGrid(values, options.scale, options.offset or (0.0, 0.0, 0.0), invalid))


def declared_points(points: np.ndarray, options: ReadOptions) -> Frame:
    """(N, 3) values. Those of a whole-number type are counts, as in GenICam's Coord3D_ABC16, and take the scale."""
    if points.dtype.kind == "f" or options.scale is None:
        return Frame(points)
    offset = options.offset or (0.0, 0.0, 0.0)
    z = grid_heights(points[:, 2:], options.scale, offset, options.invalid)
    return ScaledFrame(np.hstack([points[:, :2] * np.array(options.scale[:2], float) + offset[:2], z]))
