"""A small change of a transform as twelve parameters: a shift, a rotation, and the six entries of a symmetric strain.

The rotation and the strain act about a point that the caller chooses, the `middle`.
"""

import numpy as np

from boltsight.geometry.transforms import Transform, rotation_by

PARAMETERS = 12
SHIFT = slice(0, 3)
ROTATION = slice(3, 6)
STRAIN = slice(6, 12)

# What each parameter of rotation and strain adds to the linear part of a transform.
_ROTATIONS = np.array([np.cross(np.eye(3), axis) for axis in np.eye(3)])
_STRAINS = np.array([np.outer(a, b) + np.outer(b, a) for i, a in enumerate(np.eye(3)) for b in np.eye(3)[i:]])
_STRAINS /= np.linalg.norm(_STRAINS, axis=(1, 2), keepdims=True)
_LINEAR_CHANGES = np.concatenate([_ROTATIONS, _STRAINS]).reshape(9, 9)


def as_transform(step: np.ndarray, middle: np.ndarray) -> Transform:
    linear = rotation_by(step[ROTATION]) @ (np.eye(3) + np.tensordot(step[STRAIN], _STRAINS, 1))
    return Transform(linear, middle + step[SHIFT] - linear @ middle)


def jacobian(arms: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """(N, 12): how far each parameter moves each point along its direction. `arms` lead from the middle to them."""
    products = (directions[:, :, None] * arms[:, None]).reshape(-1, 9)
    return np.hstack([directions, products @ _LINEAR_CHANGES.T])


def strain_of(transform: Transform) -> np.ndarray:
    """As twelve parameters, with no shift and no rotation."""
    parameters = np.zeros(PARAMETERS)
    parameters[STRAIN] = np.tensordot(_STRAINS, transform.linear @ transform.rotation.T - np.eye(3))
    return parameters


def stretch_along(direction: np.ndarray) -> np.ndarray:
    """By what share each of the twelve parameters changes lengths along a unit vector."""
    shares = np.zeros(PARAMETERS)
    shares[STRAIN] = _STRAINS @ direction @ direction
    return shares
