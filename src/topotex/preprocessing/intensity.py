"""Intensity normalization: estimate an origin and a span, then apply `rescale_intensity`.

Segmentation uses percentiles and `UNIT_RANGE`. Image descriptors use a robust mean and standard
deviation and `STANDARD_SCORE`. Stored files depend on the exact arithmetic of both.
"""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array, drop_duplicate_channels, get_luminance_weights
from topotex._core.errors import TopotexError
from topotex._core.jit import jit_reduction
from topotex.io.image import Image
from topotex.preprocessing.chunks import run_on_row_chunks

OUTLIER_THRESHOLD = 6.0  # Standard deviations from the mean.

_SAMPLE_COUNT = 20_000  # Pixels from which percentiles are estimated.
_TAIL_FRACTION = 0.005  # Of the values at each end, excluded from the intensity range.
_MAX_CLIPPING_ITERATIONS = 8
_CHROMA_GAIN = 1.6  # Makes equal steps in chroma and in luminance about equally visible.
_GOLDEN_RATIO_CONJUGATE = 0.6180339887498949


class RescaleConfig(NamedTuple):
    """The arithmetic of `rescale_intensity`."""

    dtype: type[np.floating]  # Precision of the affine map.
    limits: tuple[float, float]  # Output values are clipped to these, which bounds hot pixels.
    step_count: int | None = None  # Quantization steps per unit, which hide the input's rounding.


UNIT_RANGE = RescaleConfig(np.float64, (-1.0, 2.0), step_count=4096)
STANDARD_SCORE = RescaleConfig(np.float32, (-OUTLIER_THRESHOLD, OUTLIER_THRESHOLD))


class IntensityRange(NamedTuple):
    """The pixel values that map to the normalized intensities 0 and 1."""

    black: float
    white: float


def get_distinct_channels(image: Image) -> Array:
    """Return (H, W, C) pixels, with C = 1 if all channels are equal inside the mask."""
    pixels = np.atleast_3d(image.pixels)
    if pixels.shape[2] == 1:
        return pixels
    valid_pixels = pixels if image.mask is None else pixels[image.mask][:, None]
    return pixels[..., :1] if drop_duplicate_channels(valid_pixels).ndim == 2 else pixels


def estimate_intensity_range(image: Image) -> IntensityRange:
    """Return the range of the unmasked values, excluding `_TAIL_FRACTION` at each end."""
    pixels = get_distinct_channels(image)
    values = pixels.reshape(-1, pixels.shape[2]) if image.mask is None else pixels[image.mask]
    if not len(values):
        raise TopotexError("every pixel of the image is masked")
    if len(values) > _SAMPLE_COUNT:
        values = values.take((_get_sample_fractions() * len(values)).astype(np.intp), axis=0)
    tail_count = int(_TAIL_FRACTION * values.size)
    if values.itemsize <= 2:  # NumPy uses radix sort for these dtypes.
        ordered = np.sort(values, axis=None, kind="stable")
    else:
        ordered = np.partition(values, [tail_count, -1 - tail_count], axis=None)
    black, white = float(ordered[tail_count]), float(ordered[-1 - tail_count])
    return IntensityRange(black, white) if black < white else compute_value_range(image)


def generate_golden_sequence(count: int) -> Array:
    """Return `count` low-discrepancy numbers in [0, 1), which do not alias with textures."""
    multiples = np.arange(count) * _GOLDEN_RATIO_CONJUGATE
    return np.asarray(multiples - np.floor(multiples))


@cache
def _get_sample_fractions() -> Array:
    return np.sort(generate_golden_sequence(_SAMPLE_COUNT))


def compute_value_range(image: Image) -> IntensityRange:
    """Return the range of all unmasked values, including outliers."""
    values = image.pixels if image.mask is None else image.pixels[image.mask]
    black, white = float(values.min()), float(values.max())
    return IntensityRange(black, white if white > black else black + (abs(black) or 1.0))


def estimate_mean_and_deviation(values: Array) -> tuple[float, float]:
    """Return the sigma-clipped mean and standard deviation of 1-D float32 `values`.

    Clipping stops before it would leave only a constant, so sparse textures are preserved.
    """
    low, high = values.min(), values.max()
    if low == high:
        return float(low), 0.0
    mean, deviation = _compute_mean_and_deviation(values)
    for _ in range(_MAX_CLIPPING_ITERATIONS):
        radius = OUTLIER_THRESHOLD * deviation
        if mean - radius <= low and high <= mean + radius:
            break
        values = values[abs(values - np.float32(mean)) <= radius]
        low, high = values.min(), values.max()
        if low == high:
            break
        mean, deviation = _compute_mean_and_deviation(values)
    return mean, deviation


@jit_reduction
def _compute_mean_and_deviation(values: Array) -> tuple[float, float]:
    total, squares = 0.0, 0.0
    for n in range(len(values)):
        total += values[n]
    mean = total / len(values)
    for n in range(len(values)):
        squares += (values[n] - mean) ** 2
    return mean, np.sqrt(squares / len(values))


def rescale_intensity(values: Array, origin: float, span: float, config: RescaleConfig) -> Array:
    """Return float32 ``(values - origin) / span``, quantized and clipped. Zero `span` gives 0."""
    with np.errstate(over="ignore", invalid="ignore"):  # Masked pixels may be NaN or infinite.
        result: Array = np.subtract(values, config.dtype(origin), dtype=config.dtype)
        result *= config.dtype((config.step_count or 1) / span if span else 0)
        if config.step_count:
            np.rint(result, out=result)
        result = result.astype(np.float32, copy=False)
    if config.step_count:
        result *= np.float32(1 / config.step_count)
    return result.clip(*config.limits, out=result)


def normalize_intensity(
    image: Image,
    scale: IntensityRange | None = None,
    n_channels: int | None = None,
    *,
    n_jobs: int | None = 1,
) -> Array:
    """Return (C, H, W) float32 planes in which the range `scale` maps to 0 to 1.

    `scale` is estimated from `image` by default. Masked pixels are filled by reflection. If
    `n_channels` is set, grayscale is broadcast to that count, and RGB is reduced to luminance if
    it is 1.
    """
    scale = scale or estimate_intensity_range(image)
    pixels = get_distinct_channels(image)
    if n_channels not in (None, pixels.shape[2]) and (n_channels, pixels.shape[2]) != (1, 3):
        if pixels.shape[2] != 1:
            raise TopotexError(
                f"the image has {pixels.shape[2]} channels, where the model has {n_channels}"
                + (": select one with --channel (channel= in Python)" if n_channels == 1 else "")
            )
        pixels = np.broadcast_to(pixels, (*pixels.shape[:2], n_channels or 1))
    planes = np.empty((pixels.shape[2], *pixels.shape[:2]), np.float32)
    rescale = partial(
        rescale_intensity, origin=scale.black, span=scale.white - scale.black, config=UNIT_RANGE
    )
    lookup_table = rescale(np.arange(256)) if pixels.dtype == np.uint8 else None

    def rescale_rows(rows: slice) -> None:
        for channel, plane in enumerate(planes):
            if lookup_table is None:
                plane[rows] = rescale(pixels[rows, :, channel])
            else:
                lookup_table.take(pixels[rows, :, channel], out=plane[rows], mode="clip")

    run_on_row_chunks(rescale_rows, pixels.shape, n_jobs)
    if image.mask is not None:
        _fill_masked_pixels(planes, image.mask)
    return compute_luminance(planes)[None] if n_channels == 1 else planes


def compute_luminance(planes: Array) -> Array:
    """Return the (H, W) luminance of (C, H, W) `planes`."""
    if len(planes) == 1:
        return planes[0]  # type: ignore[no-any-return]
    return np.einsum("c,chw->hw", get_luminance_weights(len(planes)), planes)  # type: ignore[no-any-return]


def convert_to_opponent(colors: Array) -> Array:
    """Convert (N, 3) RGB to luminance and two opponent channels. Other shapes are unchanged."""
    if colors.shape[1] != 3:
        return colors
    opponents = _CHROMA_GAIN * np.array([[1, -1, 0], [0.5, 0.5, -1]], np.float32)
    return colors @ np.vstack([get_luminance_weights(3), opponents]).T  # type: ignore[no-any-return]


def _fill_masked_pixels(planes: Array, mask: Array) -> None:
    """Reflect each masked pixel about its nearest valid pixel, so filters detect no edge."""
    from scipy.ndimage import distance_transform_edt

    is_masked = ~mask
    nearest_y, nearest_x = distance_transform_edt(
        is_masked, return_distances=False, return_indices=True
    )
    for y in np.flatnonzero(is_masked.any(axis=1)):
        x = np.flatnonzero(is_masked[y])
        edge_y, edge_x = nearest_y[y, x], nearest_x[y, x]
        reflected_y = np.clip(2 * edge_y - y, 0, mask.shape[0] - 1)
        reflected_x = np.clip(2 * edge_x - x, 0, mask.shape[1] - 1)
        is_valid = mask[reflected_y, reflected_x]
        planes[:, y, x] = planes[
            :, np.where(is_valid, reflected_y, edge_y), np.where(is_valid, reflected_x, edge_x)
        ]
