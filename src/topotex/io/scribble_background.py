"""Estimation of the background of a scribble file: transparent, uniform, or the image itself."""

from collections.abc import Iterator

import numpy as np

from topotex._core.arrays import Array, convert_to_gray, drop_duplicate_channels
from topotex._core.errors import TopotexError
from topotex.io.colors import convert_to_rgb8, pack_colors
from topotex.io.image import Image
from topotex.io.raster import Raster
from topotex.io.scribble_colors import StrokeLayer

MIN_STROKE_LEVEL = 32  # 8-bit level; darker values look black, so they are not stroke colors.

_ROUNDING_LEVEL = 2  # 8-bit levels by which a lossless copy may differ from its image.
_MATCH_TOLERANCE = 16  # 8-bit levels by which compression changes most pixels.
_MAX_CHANGED_FRACTION = 0.2  # Of the matching pixels of a lossless copy, beyond rounding.
_SAMPLE_PIXEL_COUNT, _FIT_PIXEL_COUNT = 50_000, 400
_MIN_TRANSPARENT_FRACTION = 0.1  # Of the pixels of a transparent layer.
_MIN_BACKGROUND_FRACTION = 0.5  # Of the pixels, matching the background.
_MIN_UNIFORM_FRACTION = 0.7  # Of the pixels, matching a background that is not black or white.


def estimate_background(raster: Raster, image: Image) -> StrokeLayer | None:
    """Return `raster` with the background that matches most of its pixels, or None."""
    rgb = convert_to_rgb8(raster.apply_palette())
    mask = np.ones(image.shape, bool) if image.mask is None else image.mask
    if raster.opacity is not None:
        alpha = convert_to_rgb8(raster.opacity)[..., 0]
        if (alpha[mask] == 0).sum() >= _MIN_TRANSPARENT_FRACTION * mask.sum():
            return StrokeLayer(rgb, np.broadcast_to(np.uint8(0), rgb.shape), alpha, True, False)
        mask = mask & (alpha != 0)
    y, x = (axis[:: len(axis) // _SAMPLE_PIXEL_COUNT | 1] for axis in np.nonzero(mask))
    if not len(y):
        return None
    sample = rgb[y, x]
    backgrounds = [
        np.broadcast_to(b, rgb.shape) for b in _generate_backgrounds(image, sample, y, x)
    ]
    errors = np.array([_compute_max_difference(sample, b[y, x]) for b in backgrounds])
    if (
        not backgrounds
        or (errors <= _MATCH_TOLERANCE).mean(axis=1).max() < _MIN_BACKGROUND_FRACTION
    ):
        return None
    best = np.minimum(errors, _MATCH_TOLERANCE).mean(axis=1).argmin()
    background, matching_errors = backgrounds[best], errors[best][errors[best] <= _MATCH_TOLERANCE]
    is_changed = (matching_errors > _ROUNDING_LEVEL).mean() > _MAX_CHANGED_FRACTION
    is_copy = bool(background.strides[0])
    if is_changed and is_copy and raster.palette is not None:
        raise TopotexError(
            "its palette of at most 256 colors, as in a GIF, has changed the image and the "
            "strokes: save the painted copy as an RGB PNG"
        )
    contrast = _compute_max_difference(rgb, background)
    if raster.opacity is not None:
        contrast *= raster.opacity != 0
    if is_copy:
        contrast *= mask & (contrast > (_ROUNDING_LEVEL if matching_errors.any() else 0))
    return StrokeLayer(rgb, background, contrast, False, raster.lossy or (is_changed and is_copy))


def _generate_backgrounds(image: Image, sample: Array, y: Array, x: Array) -> Iterator[Array]:
    """Yield the modal color of `sample`, and `image` in color and gray, as is and fitted to it."""
    _, indices, counts = np.unique(pack_colors(sample), return_index=True, return_counts=True)
    color = sample[indices[counts.argmax()]]
    is_black_or_white = color.max() < MIN_STROKE_LEVEL or color.min() > 255 - MIN_STROKE_LEVEL
    is_match = _compute_max_difference(sample, color) <= _MATCH_TOLERANCE / 2
    if is_black_or_white or is_match.mean() > _MIN_UNIFORM_FRACTION:
        yield color  # Any other modal color is the largest label of a dense label image.
    pixels = drop_duplicate_channels(image.pixels)
    for variant in [pixels] * (pixels.shape[2:] == (3,)) + [convert_to_gray(pixels)[..., None]]:
        if variant.dtype == np.uint8:
            yield variant
        is_unclipped = (sample > 0) & (sample < 255)
        step = is_unclipped.sum() // _FIT_PIXEL_COUNT | 1
        source = np.broadcast_to(variant[y, x], sample.shape)[is_unclipped][::step].astype(float)
        gain, offset = _fit_line(source, sample[is_unclipped][::step].astype(float))
        if gain > 0:
            with np.errstate(invalid="ignore", over="ignore"):
                yield (variant * np.float32(gain) + (offset + 0.5)).clip(0, 255).astype(np.uint8)


def _fit_line(source: Array, target: Array) -> tuple[float, float]:
    """Return a robust (gain, offset): the Theil-Sen estimator, as scipy.stats imports slowly."""
    differences = source - source[:, None]
    if not (is_usable := differences > 0).any():
        return 0, 0
    gain = float(np.median((target - target[:, None])[is_usable] / differences[is_usable]))
    return gain, float(np.median(target - gain * source))


def _compute_max_difference(first: Array, second: Array) -> Array:
    """Return the Chebyshev distance between uint8 RGB colors."""
    red, green, blue = np.moveaxis(np.maximum(first, second) - np.minimum(first, second), -1, 0)
    return np.maximum(np.maximum(red, green), blue)  # type: ignore[no-any-return]
