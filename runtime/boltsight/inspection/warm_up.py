"""Takes a made-up part through every kernel of the inspection, so that no live frame waits for a compiler."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product

import numpy as np

from boltsight import geometry
from boltsight.formats.heightmap import HeightGrid
from boltsight.formats.wire.header import STACKED
from boltsight.frame import Frame, GridFrame
from boltsight.inspection.changes import sound_maps
from boltsight.inspection.inspect import inspect_frame
from boltsight.inspection.inspector import Inspector
from boltsight.inspection.measurement import compare, marks
from boltsight.inspection.measurement.baselines import with_patch
from boltsight.inspection.measurement.template import KEPT_TEMPLATES
from boltsight.inspection.recognition import cutting
from boltsight.inspection.registration import warm_up
from boltsight.inspection.registration.reference_map import ReferenceMap
from boltsight.inspection.registration.rigid import site_search
from boltsight.inspection.registration.rigid.searched import Poses
from boltsight.inspection.registration.rows import NO_ROWS
from boltsight.pipeline import Pipeline
from boltsight.reference import Expected, Limits, Reference
from boltsight.reference.heads import MeasuredHead
from boltsight.reference.surface import SURFACE_VOXEL_MM, TiledSurface

_CENTERS = np.array([(30.0, 30, 13), (90, 42, 13), (40, 100, 13), (82, 75, 13)])


def warm_up_inspection(pipeline: Pipeline, references: Iterable[Reference], poses: Poses) -> None:
    """It also builds these references' indices, and their maps for each scanner."""
    site_search.warm_up()
    cutting.warm_up()
    NO_ROWS.laid(NO_ROWS.as_they_come())  # as a reference that is made from several passes does
    sound_passes = list[tuple[TiledSurface, ReferenceMap]]()
    for reference in references:
        _ = reference.landmarks, reference.seats, reference.by_id
        sound_passes += product(reference.later_passes, warm_up(reference, poses))
        for bolt in reference.bolts if len(reference.bolts) < KEPT_TEMPLATES else ():
            compare(bolt.head, reference.spacing, bolt.head.patch.unpacked(), reference.spacing)
    sound_maps.warm_up(sound_passes)
    marks.warm_up()
    y, x = np.mgrid[0:135:0.6, 0:120:0.6].reshape(2, -1)
    z = 1 + 8.0 * ((abs(y - 30 - 0.2 * (x - 30)) < 1) & (abs(x - 60) < 30))
    for u, v, top in _CENTERS:
        across = np.max([abs((x - u) * np.cos(t) + (y - v) * np.sin(t)) for t in np.radians([10, 70, 130])], axis=0)
        z[across < 12] = top
    points = np.column_stack([x, y, z]).astype(np.float32)
    heads = [MeasuredHead(center, np.array([0.0, 0, 1]), 12.0, "hex_head", "M16", 12.0) for center in _CENTERS]
    bolts = [
        Expected(f"{h.center}", with_patch(h, (points - h.center).astype(np.float32), 0.6), Limits()) for h in heads
    ]
    with_patch(replace(heads[0], kind=None), (points - _CENTERS[0]).astype(np.float32), 0.6)  # its drive is fitted too
    with_patch(replace(heads[0], kind="socket_cap"), (points - _CENTERS[0]).astype(np.float32), 0.6)  # and a recess
    empty_seats = np.column_stack([x, y, np.ones_like(z)])
    compare(bolts[0].head, 0.6, (empty_seats - _CENTERS[0]).astype(np.float32), 0.6)
    surface = TiledSurface().with_points(geometry.voxel_grid(points, SURFACE_VOXEL_MM).centroids)
    points[np.hypot(x - 95, y - 105) < 12, 2] += 15
    part = Reference("", "mm", np.zeros(3), surface, 0.6, Limits(), bolts)
    columns = np.count_nonzero(y == 0)
    for as_a_grid in (False, True):
        inspector = Inspector(pipeline, part, {})
        for index, lines in enumerate(np.array_split(points.reshape(-1, columns, 3), 2)):
            header = {STACKED: {"first": index == 0, "last": index == 1}}
            grid = HeightGrid(lines[..., 2], (0.6, 0.6, 1.0), (0.0, float(lines[0, 0, 1]), 0.0))
            frame = GridFrame.of(grid, "mm") if as_a_grid else Frame(lines.reshape(-1, 3), "mm")
            inspect_frame(inspector, pipeline.prepare(frame.but(header=header)))
