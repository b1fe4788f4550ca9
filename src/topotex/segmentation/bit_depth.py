"""Recognition of 8-bit data in a wider container, so that the container changes no label."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np

from topotex._core.arrays import Array
from topotex.io.image import Image

# The value that 255 becomes: as a float, unchanged, and shifted or stretched to 10 to 16 bits.
_FULL_SCALES = (1, 255, 1020, 1023, 4080, 4095, 16_320, 16_383, 65_280, 65_535)
_FLOAT_TOLERANCE = 1e-3  # 8-bit levels.
_INTEGER_TOLERANCE = 0.99  # Stored units.
_PROBE_COUNT = 256  # Values that rule out most full scales cheaply.


def detect_full_scale(images: Sequence[Image]) -> int | None:
    """Return the value of level 255 if all `images` are widened 8-bit data, and None otherwise."""
    if images[0].pixels.dtype == np.uint8:
        return None
    for full_scale in _FULL_SCALES:
        reduced = list(takewhile(bool, (reduce_to_8_bit(image, full_scale) for image in images)))
        # Any data is 0 at a large enough full scale.
        if len(reduced) == len(images) and any(image and image.pixels.any() for image in reduced):
            return full_scale
    return None


def reduce_to_8_bit(image: Image, full_scale: int) -> Image | None:
    """Return the uint8 image that widens to `image`, or None if there is none."""
    pixels = image.pixels
    if image.mask is not None:
        pixels = np.where(image.mask.reshape(*image.shape, *[1] * (pixels.ndim - 2)), pixels, 0)
    probes = pixels.flat[:: pixels.size // _PROBE_COUNT + 1]
    if _find_levels(probes, full_scale) is None:
        return None
    levels = _find_levels(pixels, full_scale)
    return None if levels is None else replace(image, pixels=levels)


def _find_levels(values: Array, full_scale: int) -> Array | None:
    is_float = values.dtype.kind == "f"
    if full_scale == 1 and not is_float:
        return None
    # Stretching integers to a full scale that is no multiple of 255 rounds or truncates them.
    tolerance = _FLOAT_TOLERANCE if is_float else _INTEGER_TOLERANCE * 255 / full_scale
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = values.astype(np.float32) * np.float32(255 / full_scale)
        levels = np.rint(scaled).clip(0, 255)
        return levels.astype(np.uint8) if abs(scaled - levels).max() <= tolerance else None
