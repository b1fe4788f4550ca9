"""Local contrast normalization, which removes slow changes of illumination."""

import numpy as np

from topotex._core.arrays import Array
from topotex._core.jit import jit_kernel
from topotex.preprocessing.filters import apply_gaussian
from topotex.preprocessing.intensity import OUTLIER_THRESHOLD
from topotex.preprocessing.planes import Planes
from topotex.preprocessing.pyramid import Pyramid

_OCTAVE_OFFSET = 2  # Local statistics are computed this many octaves above the input.
_ILLUMINATION_SIGMA = 5.0  # Pixels of that octave.
_LOCAL_WEIGHT = 0.9  # Of the local energy. The global energy has the remainder.
_CONTRAST_FLOOR = 0.005  # Standard deviations of the image. Limits the gain in flat regions.


def normalize_local_contrast(pyramid: Pyramid, octave: int) -> Array:
    """Return the luminance of `octave`, minus its local mean and over its local deviation."""
    gray, _, mask = pyramid[octave]
    coarse_octave = octave + _OCTAVE_OFFSET
    local_mean = _compute_local_mean(pyramid[coarse_octave])
    detail = pyramid.upsample_plane(local_mean, coarse_octave, octave)
    np.subtract(gray, detail, out=detail)
    if mask is not None:
        detail *= mask
    squares = Planes(detail * detail, mask=mask)
    for _ in range(_OCTAVE_OFFSET):
        squares = pyramid.downsample_planes(squares)
    global_energy = float(squares.gray.sum() / max(squares.valid_pixel_count, 1))
    energy_floor = (1 - _LOCAL_WEIGHT) * global_energy + _CONTRAST_FLOOR**2
    energy = _LOCAL_WEIGHT * _compute_local_mean(squares) + energy_floor
    gain = pyramid.upsample_plane(1 / np.sqrt(energy), coarse_octave, octave)
    _scale_and_clip(detail, gain, OUTLIER_THRESHOLD)
    return detail


def _compute_local_mean(planes: Planes) -> Array:
    mean = apply_gaussian(planes.gray, _ILLUMINATION_SIGMA)
    if planes.mask is None:
        return mean
    return mean / (apply_gaussian(planes.mask, _ILLUMINATION_SIGMA) + 1e-6)


@jit_kernel
def _scale_and_clip(plane: Array, gain: Array, limit: float) -> None:
    high = np.float32(limit)
    for y in range(plane.shape[0]):
        for x in range(plane.shape[1]):
            plane[y, x] = min(max(plane[y, x] * gain[y, x], -high), high)
