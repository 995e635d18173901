"""A result's detections from the scanner's frame into the part's, and back."""

from dataclasses import replace

import numpy as np

from boltsight.fasteners import shape_of
from boltsight.geometry.poses import basis_about, corner_angle_deg
from boltsight.geometry.transforms import Transform
from boltsight.result import Bolt, DetectedObject, Result, Vector

# As many as the detector gives an angle.
_ANGLE_DECIMALS = 3


def posed(result: Result, pose: np.ndarray | None) -> Result:
    """`pose` is 4 x 4, in the result's units. Verdicts and changes stay, as they are in the reference's frame."""
    if pose is None:
        return result
    return replace(_moved(result, _transform_of(pose)), pose=tuple(map(tuple, pose.tolist())))


def unposed(result: Result) -> Result:
    """In the frame of its points, to draw it on them or to cut it out of them."""
    if result.pose is None:
        return result
    return replace(_moved(result, _transform_of(np.array(result.pose)).inverse), pose=None)


def _transform_of(pose: np.ndarray) -> Transform:
    return Transform(pose[:3, :3], pose[:3, 3])


def _moved(result: Result, transform: Transform) -> Result:
    bolts = result.bolts and [_moved_bolt(bolt, transform) for bolt in result.bolts]
    objects = result.objects and [_moved_object(found, transform) for found in result.objects]
    return replace(result, bolts=bolts, objects=objects)


def _moved_bolt(bolt: Bolt, transform: Transform) -> Bolt:
    center = _vector(transform(np.array(bolt.center)))
    if bolt.axis is None:
        return replace(bolt, center=center)
    axis = transform.rotation @ bolt.axis
    angle_deg = None
    if bolt.angle_deg is not None:
        angle = np.radians(bolt.angle_deg)
        corner = np.array([np.cos(angle), np.sin(angle), 0]) @ basis_about(np.array(bolt.axis))
        symmetry = shape_of(bolt.kind or "").symmetry
        exact_deg = corner_angle_deg(axis, transform.rotation @ corner, symmetry)
        angle_deg = round(exact_deg, _ANGLE_DECIMALS) % (360 / symmetry)
    return replace(bolt, center=center, axis=_vector(axis), angle_deg=angle_deg)


def _moved_object(found: DetectedObject, transform: Transform) -> DetectedObject:
    first, second, up = (_vector(transform.rotation @ axis) for axis in found.axes)
    return replace(found, center=_vector(transform(np.array(found.center))), axes=(first, second, up))


def _vector(values: np.ndarray) -> Vector:
    x, y, z = values.tolist()
    return x, y, z
