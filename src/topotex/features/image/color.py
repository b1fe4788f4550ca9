"""Color statistics in units of the luminance deviation. They are zero for grayscale images."""

import numpy as np

from topotex._core.arrays import Array
from topotex.preprocessing.planes import Planes

COLUMN_NAMES = (
    "red_green",
    "yellow_blue",
    "red_green_with_grey",
    "yellow_blue_with_grey",
    "red_green_alone",
    "yellow_blue_alone",
    "between_hues",
)
# Of the mean, slope and residual. Each is linear below its knee and logarithmic above it.
_COMPRESSION_KNEES = (0.5, 0.15, 0.08)
_SLOPE_RIDGE = 0.01  # Added to the luminance variance.


def compute_color_statistics(planes: Planes) -> Array:
    """Return the mean chroma, its regression on luminance, and the residual covariance root."""
    if not planes.chroma or not planes.valid_pixel_count:
        return np.zeros(len(COLUMN_NAMES))
    valid = np.s_[...] if planes.mask is None else planes.mask
    values = np.array([plane[valid].ravel() for plane in (planes.gray, *planes.chroma)], float)
    mean = values.mean(axis=1)
    values -= mean[:, None]
    covariance = np.einsum("in,jn->ij", values, values) / values.shape[1]
    slope = covariance[0, 1:] / (covariance[0, 0] + _SLOPE_RIDGE)
    variances, axes = np.linalg.eigh(covariance[1:, 1:] - np.outer(slope, covariance[0, 1:]))
    residual_root = (axes * np.sqrt(variances.clip(0))) @ axes.T
    groups = (
        mean[1:],
        slope,
        np.array([residual_root[0, 0], residual_root[1, 1], 2**0.5 * residual_root[0, 1]]),
    )
    return np.concatenate(
        [_compress_norm(v / knee) for v, knee in zip(groups, _COMPRESSION_KNEES, strict=True)]
    )


def _compress_norm(vector: Array) -> Array:
    length = np.linalg.norm(vector) + 1e-12
    return vector * (np.arcsinh(length) / length)  # type: ignore[no-any-return]
