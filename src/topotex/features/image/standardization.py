"""Luminance and chroma planes, standardized to be invariant to dtype, brightness and contrast."""

from typing import NamedTuple

import numpy as np

from topotex._core.arrays import (
    Array,
    as_kernel_array,
    drop_duplicate_channels,
    get_luminance_weights,
)
from topotex._core.errors import TopotexError
from topotex._core.jit import jit_kernel
from topotex._core.parallel import map_row_bands
from topotex.io.image import Image
from topotex.io.raster import get_full_scale
from topotex.preprocessing.filters import apply_gaussian
from topotex.preprocessing.intensity import (
    STANDARD_SCORE,
    estimate_mean_and_deviation,
    rescale_intensity,
)
from topotex.preprocessing.planes import Planes, get_rgb_weights

_INPAINTING_SIGMA = 1.0  # Pixels.
_MIN_INPAINTING_COVERAGE = 0.55  # Valid fraction of a masked pixel's neighborhood.
_CHUNK_PIXEL_COUNT = 32_768  # Keeps temporaries in the CPU cache.


class StandardizedImage(NamedTuple):
    """Standardized planes, and the statistics of luminance as fractions of the full scale."""

    planes: Planes
    mean: float
    deviation: float


def standardize_image(image: Image, n_jobs: int = 1) -> StandardizedImage:
    """Crop `image` to its mask, and scale it to zero mean and unit deviation of luminance.

    Chroma is divided by the same deviation. Small holes in the mask are inpainted.
    """
    pixels, mask = _crop_to_mask(image)
    pixels, origin, span = drop_duplicate_channels(pixels), 0.0, 1.0
    if pixels.dtype.itemsize > 2:  # Remove the offset first, or float32 may round off the texture.
        origin = pixels.flat[0]
        pixels = np.subtract(pixels, origin, dtype=np.promote_types(pixels.dtype, "f4"))
        pixels /= (span := max(pixels.max(), -pixels.min()) or 1)
    planes = _compute_opponent_planes(pixels, n_jobs)
    gray, *chroma = planes
    mean, deviation = estimate_mean_and_deviation(gray.ravel() if mask is None else gray[mask])
    # With constant luminance, only the hue is meaningful.
    chroma_gain = 1 / (deviation or max(float(pixels.max()), -float(pixels.min())) or 1)

    def rescale_band(band: slice) -> None:
        for rows in _split_rows(band, gray.shape[1]):
            gray[rows] = rescale_intensity(gray[rows], mean, deviation, STANDARD_SCORE)
        for plane in chroma:
            plane[band] *= np.float32(chroma_gain)

    map_row_bands(rescale_band, gray.shape, n_jobs)
    if mask is not None:
        coverage = apply_gaussian(mask, _INPAINTING_SIGMA)
        is_hole = ~mask & (coverage > _MIN_INPAINTING_COVERAGE)
        for plane in planes:
            plane *= mask
            plane[is_hole] = apply_gaussian(plane, _INPAINTING_SIGMA)[is_hole] / coverage[is_hole]
        mask = mask | is_hole
    full_scale = get_full_scale(image.pixels.dtype)
    return StandardizedImage(
        Planes(gray, tuple(chroma), mask),
        (float(origin) + float(span) * mean) / full_scale,
        float(span) * deviation / full_scale,
    )


def _crop_to_mask(image: Image) -> tuple[Array, Array | None]:
    """Return the bounding box of the mask, with one valid value in all masked pixels."""
    if (mask := image.mask) is None:
        return image.pixels, None
    if not mask.any():
        raise TopotexError("no pixel is left to describe: all are masked, transparent or NaN")
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    pixels, mask = image.pixels[box].copy(), mask[box]
    pixels[~mask] = pixels[np.unravel_index(mask.argmax(), mask.shape)]
    return pixels, None if mask.all() else mask.copy()


def _split_rows(band: slice, width: int) -> list[slice]:
    step = _CHUNK_PIXEL_COUNT // width + 1
    return [slice(top, min(top + step, band.stop)) for top in range(band.start, band.stop, step)]


def _compute_opponent_planes(pixels: Array, n_jobs: int) -> list[Array]:
    """Return float32 luminance, and any two contrasts of the first, middle and last channels."""
    if pixels.ndim == 2:
        return [np.array(pixels, np.float32, order="C")]
    channel_count = pixels.shape[2]
    red, green, blue = get_rgb_weights(channel_count)
    weights = np.array(
        [get_luminance_weights(channel_count), red - green, (red + green) / 2 - blue], np.float32
    )
    planes = [np.zeros(pixels.shape[:2], np.float32) for _ in weights]

    def mix_band(band: slice) -> None:
        for rows in _split_rows(band, pixels.shape[1]):
            chunk = as_kernel_array(pixels[rows], np.float32)
            for plane, plane_weights in zip(planes, weights, strict=True):
                _add_weighted_channels(chunk, plane_weights, plane[rows])

    map_row_bands(mix_band, pixels.shape, n_jobs)
    return planes


@jit_kernel
def _add_weighted_channels(pixels: Array, weights: Array, plane: Array) -> None:
    for y in range(pixels.shape[0]):
        for channel in range(pixels.shape[2]):
            out, weight = plane[y], weights[channel]
            for x in range(pixels.shape[1]):
                out[x] += weight * pixels[y, x, channel]
