"""Gaussian smoothing, decimation and bilinear upsampling of float32 planes.

These kernels replace `scipy.ndimage`, which is several times slower and rounds differently from
the frozen feature blocks.
"""

from functools import lru_cache

import numpy as np

from topotex._core.arrays import Array, as_kernel_array
from topotex._core.jit import as_index, jit_inline, jit_kernel
from topotex._core.parallel import map_row_bands

_TRUNCATION = 3  # Filter radius, in standard deviations.


def apply_gaussian(
    plane: Array, sigma: float, step: int = 1, centered: bool = False, *, n_jobs: int | None = 1
) -> Array:
    """Smooth an (H, W) plane with reflected borders, and keep every `step`-th pixel per axis.

    If `centered`, an axis of even length is sampled midway between pixels and loses one sample.
    With ``step=2``, the output grid is then symmetric under flips and 90-degree rotations.
    """
    height, vertical_weights = _create_axis_filter(plane.shape[0], sigma, step, centered)
    width, horizontal_weights = _create_axis_filter(plane.shape[1], sigma, step, centered)
    result = np.empty((height, width), np.float32)
    plane = as_kernel_array(plane, np.float32)

    def convolve_rows(rows: slice) -> None:
        _convolve_separable(
            plane, vertical_weights, horizontal_weights, step, rows.start, result[rows]
        )

    if n_jobs == 1:  # Most calls are for small planes, on which a map would be a large overhead.
        convolve_rows(slice(0, height))
    else:
        map_row_bands(convolve_rows, result.shape, n_jobs)
    return result


@lru_cache(maxsize=256)
def _create_axis_filter(length: int, sigma: float, step: int, centered: bool) -> tuple[int, Array]:
    """Return the output length along an axis of `length` pixels, and the filter weights."""
    is_shifted = centered and length % 2 == 0
    radius = int(_TRUNCATION * sigma + 0.5 * (not is_shifted))
    offsets = np.arange(-radius, radius + 1 + is_shifted) - is_shifted / 2
    weights = np.exp(-0.5 * (offsets / sigma) ** 2)
    return -((is_shifted - length) // step), np.asarray(weights / weights.sum(), np.float32)


@jit_inline
def _reflect_index(index: int, length: int) -> int:
    if 0 <= index < length:
        return index
    index %= 2 * length
    return index if index < length else 2 * length - 1 - index


@jit_inline
def _add_weighted_pair(total: Array, one: Array, other: Array, weight: float) -> None:
    for x in range(len(total)):
        total[x] += weight * (one[x] + other[x])


@jit_kernel
def _convolve_separable(
    plane: Array,
    vertical_weights: Array,
    horizontal_weights: Array,
    step: int,
    top: int,
    result: Array,
) -> None:
    """Filter vertically into one padded row, then horizontally. Every inner loop vectorizes.

    The filters are symmetric, so each pair of opposite taps needs one multiplication. `result` has
    the output rows from `top` on.
    """
    height, width = plane.shape
    vertical_radius, radius = (len(vertical_weights) - 1) // 2, (len(horizontal_weights) - 1) // 2
    padded = np.empty(width + len(horizontal_weights), np.float32)
    filtered_row = np.empty(width, np.float32)
    interior = padded[radius : radius + width]
    for y in range(result.shape[0]):
        interior.fill(0)
        for k in range(vertical_radius + 1):
            other = len(vertical_weights) - 1 - k
            first_row = plane[_reflect_index((top + y) * step + k - vertical_radius, height)]
            second_row = plane[_reflect_index((top + y) * step + other - vertical_radius, height)]
            _add_weighted_pair(
                interior,
                first_row,
                second_row,
                vertical_weights[k] if k < other else vertical_weights[k] / np.float32(2),
            )
        for x in range(radius):
            padded[x] = interior[_reflect_index(x - radius, width)]
        for x in range(radius + width, len(padded)):
            padded[x] = interior[_reflect_index(x - radius, width)]
        out = result[y] if step == 1 else filtered_row
        out.fill(0)
        for k in range(radius + 1):
            other = len(horizontal_weights) - 1 - k
            weight = horizontal_weights[k] if k < other else horizontal_weights[k] / np.float32(2)
            _add_weighted_pair(out, padded[k:], padded[other:], weight)
        if step > 1:
            output_row = result[y]
            for x in range(len(output_row)):
                output_row[x] = filtered_row[as_index(x * step)]


def upsample_bilinear(
    plane: Array, shape: tuple[int, ...], factor: float, *, centered: bool = True
) -> Array:
    """Interpolate `plane` to `shape`. Its pixels are `factor` output pixels apart.

    If `centered`, the centers of the two grids coincide. Otherwise their first pixels do.
    """
    rows = _compute_sample_positions(shape[0], plane.shape[0], factor, centered)
    columns = _compute_sample_positions(shape[1], plane.shape[1], factor, centered)
    result = np.empty(shape, np.float32)
    _interpolate_bilinear(as_kernel_array(plane, np.float32), *rows, *columns, result)
    return result


@lru_cache(maxsize=64)
def _compute_sample_positions(
    output_length: int, input_length: int, factor: float, centered: bool
) -> tuple[Array, Array]:
    """Return the integer and fractional parts of each output pixel's input coordinate."""
    output_origin, input_origin = (
        ((output_length - 1) / 2, (input_length - 1) / 2) if centered else (0, 0)
    )
    positions = np.clip(
        (np.arange(output_length) - output_origin) / factor + input_origin, 0, input_length - 1
    )
    return positions.astype(np.uint32), (positions % 1).astype(np.float32)


@jit_kernel
def _interpolate_bilinear(
    plane: Array,
    rows: Array,
    row_fractions: Array,
    columns: Array,
    column_fractions: Array,
    result: Array,
) -> None:
    """Upsample each input row once into a two-row ring buffer, and blend the two rows."""
    height, width = plane.shape
    upsampled_rows, last_row = np.empty((2, len(columns)), np.float32), -1
    for y in range(len(rows)):
        while last_row <= rows[y]:
            last_row += 1
            row, slot = min(last_row, height - 1), last_row & 1
            for x, left in enumerate(columns):
                value = plane[as_index(row), left]
                difference = plane[as_index(row), as_index(min(left + 1, width - 1))] - value
                upsampled_rows[as_index(slot), as_index(x)] = (
                    value + difference * column_fractions[as_index(x)]
                )
        upper, fraction = as_index(rows[y] & 1), row_fractions[y]
        for x in range(len(columns)):
            result[y, x] = (
                upsampled_rows[upper, x]
                + (upsampled_rows[as_index(1) - upper, x] - upsampled_rows[upper, x]) * fraction
            )
