"""The catalogue: kinds of fastener, their sizes, and where each is measured. Data, and no kernels."""

from boltsight.fasteners.kinds import KINDS, ROUND, Shape, shape_of
from boltsight.fasteners.sizes import SIZES, WIDEST_MM, Size, fitting_size, nearest_size

__all__ = ["KINDS", "ROUND", "SIZES", "WIDEST_MM", "Shape", "Size", "fitting_size", "nearest_size", "shape_of"]
