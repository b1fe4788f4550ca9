"""Interpretation of TIFF samples: photometric models, color maps, alpha and no-data values."""

import math
from decimal import Decimal
from functools import reduce
from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.io.raster import get_full_scale

JPEG_COMPRESSIONS = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
NO_DATA_TAG = 42113

_JPEG2000_YCBCR_COMPRESSIONS = (33003, 33004, 33005, 34712)
_MIN_BINARY_ALPHA_FRACTION = 0.5  # Of an ambiguous band's pixels, opaque or transparent.
_MIN_ROUNDED_DIGIT_COUNT = 6  # Significant digits of a no-data value that may have been rounded.
_MIN_ROUNDED_MAGNITUDE = 1e30  # A no-data value this large may have been rounded to any digits.
_BLOCK_SAMPLE_COUNT = 100_000  # Samples compared at once, which fit in the processor's cache.
_MAX_LOOKUP_TABLE_ROUGHNESS = 20  # 8-bit levels; standard deviation of steps between entries.


def find_alpha_sample(page: Any) -> int | None:
    """Return the index of the sample that a page declares as alpha, counted from the end."""
    for index, kind in enumerate(page.extrasamples, -len(page.extrasamples)):
        if kind in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA):
            return index
    return None


def is_alpha_ambiguous(page: Any) -> bool:
    """Return whether the writer declares any fourth band as alpha, as GDAL and tifffile do."""
    is_default = page.extrasamples == (EXTRASAMPLE.UNASSALPHA,) and page.samplesperpixel == 4
    return bool(is_default and (page.is_shaped or page.is_geotiff))


def resembles_alpha(band: Array) -> bool:
    """Return whether most values of `band` are fully opaque or fully transparent."""
    is_binary = (band == 0) | (band == get_full_scale(band.dtype)) | (band == band.max())
    return bool(is_binary.mean() > _MIN_BINARY_ALPHA_FRACTION)


def compute_valid_mask(values: Array, text: str) -> Array:
    """Return the (H, W) pixels of `values` that lack the no-data value in the tag's `text`."""
    decimal = Decimal(text.replace(",", ".").strip())
    no_data = float(decimal)
    _, digits, exponent = decimal.as_tuple()
    tolerance = 0.0
    is_rounded = len(digits) >= _MIN_ROUNDED_DIGIT_COUNT or abs(no_data) > _MIN_ROUNDED_MAGNITUDE
    if is_rounded and isinstance(exponent, int) and exponent != 0:
        tolerance = min(10.0**exponent, abs(no_data) / 100)  # One unit of the last digit.
    low, high = np.float64(no_data - tolerance), np.float64(no_data + tolerance)
    if values.dtype.kind in "ui" and no_data.is_integer():
        no_data = int(no_data)  # Avoids a cast of the values.
    # 0 and 255 are also valid values of a single band.
    combine = np.logical_or if no_data in (0, 255) else np.logical_and
    planes, mask = np.atleast_3d(values), np.empty(values.shape[:2], bool)
    row_count, band_count = _BLOCK_SAMPLE_COUNT // planes[0].size + 1, planes.shape[2]
    for top in range(0, len(mask), row_count):
        block, mask_block = planes[top : top + row_count].ravel(), mask[top : top + row_count]
        with np.errstate(over="ignore"):
            is_valid = ~np.isnan(block) if math.isnan(no_data) else block != no_data
        if tolerance:
            is_valid &= (block <= low) | (block >= high)
        # Combining shifted flat arrays is vectorized; reducing a short last axis is not.
        shifted = (is_valid[k : block.size - band_count + 1 + k] for k in range(band_count))
        mask_block.ravel()[:] = reduce(combine, shifted)[::band_count]
    return mask


def read_palette(page: Any, *, is_imagej: bool) -> Array | None:
    """Return the page's (N, 3) uint8 palette, or None if its color map only displays the values."""
    colormap = page.colormap
    if (colormap[0] == colormap[1]).all() and (colormap[0] == colormap[2]).all():
        steps = np.diff(colormap[0].astype(int))
        # A ramp has steps of 1, 256 or 257; 12-bit data may use only the start of the table.
        is_linear = len(steps) > 1 and steps.min() > 0 and np.ptp(steps) <= 1
        if is_linear or page.bitspersample > 8:
            return None
    palette = (colormap >> 8 if colormap.max() > 255 else colormap).astype(np.uint8).T
    if is_imagej:  # ImageJ's own rule: a smooth table is a lookup table, not indexed color.
        roughness = np.diff(palette.astype(int), axis=0).std(axis=0).max()
        if roughness < _MAX_LOOKUP_TABLE_ROUGHNESS or page.bitspersample > 8:
            return None
    return np.ascontiguousarray(palette)


def convert_photometric(values: Array, page: Any) -> Array:
    """Convert the `values` of a page without a color map to black-is-zero gray or RGB."""
    photometric = page.photometric
    if photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB):
        return values
    if values.dtype == bool and page.is_shaped:  # tifffile tags bool arrays as MINISWHITE.
        return values
    is_unsigned = values.dtype.kind == "u"
    white = 2**page.bitspersample - 1 if is_unsigned else get_full_scale(values.dtype)
    if photometric == PHOTOMETRIC.MINISWHITE:
        return ~values if values.dtype.kind in "bi" else white - values
    if photometric == PHOTOMETRIC.SEPARATED and values.shape[2:] == (4,):
        inverted = (white - values).astype(np.float32)
        rgb = inverted[..., :3] * (inverted[..., 3:] / white)
        return (rgb if values.dtype.kind == "f" else rgb.round()).astype(values.dtype)
    is_decoded_to_rgb = page.compression in (*JPEG_COMPRESSIONS, *_JPEG2000_YCBCR_COMPRESSIONS)
    if photometric == PHOTOMETRIC.YCBCR and is_decoded_to_rgb:
        return values
    name = getattr(photometric, "name", photometric)
    raise TopotexError(f"its color model is {name}: save it as gray, RGB or CMYK")
