"""Array validation, and conversion to the layouts that kernels are compiled for."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from topotex._core.errors import TopotexError

type Array = NDArray[Any]

MAX_PIXEL_COUNT = 500_000_000
MAX_SIDE = 200_000  # Pixels.
MAX_CHANNEL_COUNT = 64

_REC_601_WEIGHTS = (0.299, 0.587, 0.114)  # Of red, green and blue.
_PRECHECK_ROW_STRIDE = 16  # Rows. This sample rules out nearly every color image.


def validate_size(height: int, width: int) -> None:
    """Raise `TopotexError` if an image is empty or too large to load into memory."""
    if height == 0 or width == 0:
        raise TopotexError(f"the image is empty ({width}x{height} pixels)")
    if height * width > MAX_PIXEL_COUNT or max(height, width) > MAX_SIDE:
        raise TopotexError(
            f"the image has {width}x{height} pixels; the limit is {MAX_PIXEL_COUNT // 10**6} "
            f"megapixels and {MAX_SIDE} pixels a side"
        )


def validate_pixels(pixels: object) -> Array:
    """Return `pixels` as an (H, W) or (H, W, C) array with unchanged values and dtype."""
    array = np.asarray(pixels)
    if array.dtype.kind not in "buif":
        raise TopotexError(f"an image must contain real numbers, got dtype {array.dtype}")
    if array.ndim not in (2, 3):
        raise TopotexError(f"an image must have shape (H, W) or (H, W, C), got {array.shape}")
    validate_size(*array.shape[:2])
    if array.ndim == 3 and not 1 <= array.shape[2] <= MAX_CHANNEL_COUNT:
        raise TopotexError(
            f"an image of shape {array.shape} would have {array.shape[2]} channels; "
            f"expected 1 to {MAX_CHANNEL_COUNT} channels on the last axis"
        )
    return array


def validate_mask(mask: object, shape: tuple[int, ...]) -> Array:
    """Return `mask` as an (H, W) bool array, with NaN converted to False."""
    array = np.asarray(mask)
    if array.shape != shape[:2]:
        raise TopotexError(f"the mask has shape {array.shape}, but the image has {shape[:2]}")
    return array if array.dtype == bool else (array != 0) & (array == array)


def validate_labels(labels: object, shape: tuple[int, ...], description: str = "labels") -> Array:
    """Return `labels` as (H, W) non-negative integers. Integral floats are converted.

    `description` is the plural noun that error messages use for the array.
    """
    array = np.asarray(labels)
    if array.shape != shape[:2]:
        raise TopotexError(
            f"the {description} have shape {array.shape}, but the image has {shape[:2]}"
        )
    if array.dtype.kind == "b":
        return array.astype(np.uint8)
    if array.dtype.kind == "f" and np.isfinite(array).all() and not (array % 1).any():
        array = array.astype(np.int64)
    if array.dtype.kind not in "ui" or array.min() < 0:
        raise TopotexError(f"the {description} must be non-negative whole numbers")
    return array


def relabel_sequential(labels: Array) -> tuple[Array, int]:
    """Return int32 labels renumbered from 1 in increasing order, and their count. 0 is kept."""
    if (max_label := int(labels.max())) > labels.size:
        distinct_labels = np.setdiff1d(labels, [0])
        return np.searchsorted(distinct_labels, labels, "right").astype(np.int32), len(
            distinct_labels
        )
    is_present = np.zeros(max_label + 1, bool)
    is_present[labels], is_present[0] = True, False
    new_labels = np.cumsum(is_present, dtype=np.int32)
    return new_labels[labels], int(new_labels[-1])


def as_kernel_array(array: Array, dtype: Any) -> Array:
    """Return `array` as contiguous, native and writable. Other layouts cause a recompilation."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.carray else array.copy()


def drop_duplicate_channels(pixels: Array) -> Array:
    """Return one (H, W) channel if all channels are equal, and otherwise `pixels` unchanged."""
    if pixels.ndim == 2:
        return pixels
    for rows in (pixels[::_PRECHECK_ROW_STRIDE], pixels):
        for channel in range(1, pixels.shape[2]):
            if not np.array_equal(rows[..., 0], rows[..., channel], pixels.dtype.kind == "f"):
                return pixels
    return pixels[..., 0]


def get_luminance_weights(channel_count: int) -> Array:
    """Return the luminance weights: Rec. 601 for three channels, and otherwise uniform."""
    return np.array(
        _REC_601_WEIGHTS if channel_count == 3 else [1 / channel_count] * channel_count, np.float32
    )


def convert_to_gray(pixels: Array) -> Array:
    """Return a grayscale image unchanged, and the floating-point luminance of any other."""
    pixels = drop_duplicate_channels(pixels)
    return pixels if pixels.ndim == 2 else pixels @ get_luminance_weights(pixels.shape[2])
