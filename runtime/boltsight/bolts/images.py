"""A cloud seen along one direction as a height image, and the channels that the search network reads from it."""

import numpy as np

from boltsight.jit import kernel

CHANNELS = 5

# In pixels: points this far below a pixel's highest are another layer, and the relief is over a box of this reach.
_LAYER, _RELIEF_REACH = 3.0, 7
# In pixels: the steps at which the channels of slope, relief and crease begin to saturate.
_SLOPE, _RELIEF, _CREASE = 1.2, 4.0, 0.3


@kernel
def height_image(points: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """From (N, 3) float32 points in pixels, the mean z of each pixel's top layer, at [y, x]. NaN where it has none."""
    top = np.full((rows, columns), -np.inf, np.float32)
    sums = np.zeros((rows, columns, 2, 2), np.float32)
    for step in range(2):
        for p in range(len(points)):
            x, y, z = points[p, 0], points[p, 1], points[p, 2]
            if 0 <= x < columns and 0 <= y < rows:
                i, j = int(y), int(x)
                if step == 0:
                    top[i, j] = max(top[i, j], z)
                else:
                    layer = int(z < top[i, j] - _LAYER)
                    sums[i, j, layer, 0] += z
                    sums[i, j, layer, 1] += 1
    for i in range(rows):
        for j in range(columns):
            layer = int(3 * sums[i, j, 0, 1] < sums[i, j, 1, 1])  # a few points over many are strays
            top[i, j] = sums[i, j, layer, 0] / sums[i, j, layer, 1] if sums[i, j, layer, 1] else np.nan
    return top


@kernel
def channels(heights: np.ndarray) -> np.ndarray:
    """(CHANNELS, rows, columns): what was measured, the two slopes, the relief, and creases as fine as a pixel."""
    rows, columns = heights.shape
    filled, out = _filled(_filled(heights)), np.zeros((CHANNELS, rows, columns), np.float32)
    wide, narrow = _box_mean(filled, _RELIEF_REACH), _box_mean(filled, 1)
    for i in range(rows):
        for j in range(columns):
            z = filled[i, j]
            out[0, i, j] = -1.0 if np.isnan(z) else 0.0 if np.isnan(heights[i, j]) else 1.0
            out[1, i, j] = _squashed((filled[i, min(j + 1, columns - 1)] - z) / _SLOPE)
            out[2, i, j] = _squashed((filled[min(i + 1, rows - 1), j] - z) / _SLOPE)
            out[3, i, j] = _squashed((z - wide[i, j]) / _RELIEF)
            out[4, i, j] = _squashed((z - narrow[i, j]) / _CREASE)
    return out


@kernel
def _squashed(value: float) -> float:
    return 0.0 if np.isnan(value) else 2 * value / (1 + abs(value))


@kernel
def _filled(heights: np.ndarray) -> np.ndarray:
    """Each empty pixel takes the mean of its measured neighbours."""
    rows, columns = heights.shape
    filled = heights.copy()
    for i in range(rows):
        for j in range(columns):
            if np.isnan(heights[i, j]):
                total, count = 0.0, 0
                for a, b in ((i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)):
                    if 0 <= a < rows and 0 <= b < columns and not np.isnan(heights[a, b]):
                        total, count = total + heights[a, b], count + 1
                if count:
                    filled[i, j] = total / count
    return filled


@kernel
def _box_mean(heights: np.ndarray, reach: int) -> np.ndarray:
    rows, columns = heights.shape
    sums, means = np.zeros((rows + 1, columns + 1, 2)), np.empty((rows, columns), np.float32)
    for i in range(rows):
        total = count = 0.0
        for j in range(columns):
            if not np.isnan(heights[i, j]):
                total, count = total + heights[i, j], count + 1
            sums[i + 1, j + 1, 0], sums[i + 1, j + 1, 1] = sums[i, j + 1, 0] + total, sums[i, j + 1, 1] + count
    for i in range(rows):
        a, b = max(i - reach, 0), min(i + reach + 1, rows)
        for j in range(columns):
            c, d = max(j - reach, 0), min(j + reach + 1, columns)
            total = sums[b, d, 0] - sums[a, d, 0] - sums[b, c, 0] + sums[a, c, 0]
            means[i, j] = total / max(sums[b, d, 1] - sums[a, d, 1] - sums[b, c, 1] + sums[a, c, 1], 1.0)
    return means
