"""Pooling, filtering and interpolation of stacks of small planes, in one call for each stack."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from topotex._core.arrays import Array, as_kernel_array
from topotex._core.jit import as_index, jit_reduction
from topotex.anomaly.filter_banks import FilterBank
from topotex.preprocessing.filters import upsample_bilinear


def compute_grid_shape(shape: Sequence[int], cell_side: int) -> tuple[int, ...]:
    """Return the cell counts. A remainder under half of `cell_side` joins the last cell."""
    return tuple(max((length + cell_side // 2) // cell_side, 1) for length in shape)


def average_cells(planes: Array, cell_side: int, grid_shape: Sequence[int] | None = None) -> Array:
    """Return the float32 means of (F, H, W) planes, by default on `compute_grid_shape`'s grid."""
    planes = as_kernel_array(planes, np.float32)
    grid_shape = grid_shape or compute_grid_shape(planes.shape[1:], cell_side)
    if planes.shape[1:] == tuple(grid_shape):
        return planes
    means = np.empty((len(planes), *grid_shape), np.float32)
    _average_cells(planes, cell_side, means)
    return means


@jit_reduction
def _average_cells(planes: Array, cell_side: int, means: Array) -> None:
    plane_count, height, width = planes.shape
    _, row_count, column_count = means.shape
    column_sums = np.empty(width, np.float32)
    for index in range(plane_count):
        for row in range(row_count):
            top = row * cell_side
            bottom = height if row == row_count - 1 else top + cell_side
            column_sums.fill(0)
            for y in range(top, bottom):
                for x in range(width):
                    column_sums[x] += planes[index, y, x]
            for column in range(column_count):
                left = column * cell_side
                right = width if column == column_count - 1 else left + cell_side
                total = np.float32(0)
                for x in range(left, right):
                    total += column_sums[as_index(x)]
                means[index, row, column] = total / np.float32((right - left) * (bottom - top))


def smooth_planes(planes: Array, sigma: float) -> Array:
    """Return (F, H, W) planes filtered with a Gaussian whose `sigma` is about one sample."""
    return filter_planes(planes, _build_gaussian_bank(sigma))


@cache
def _build_gaussian_bank(sigma: float) -> FilterBank:
    radius = int(3 * sigma)
    offsets = np.array(list(np.ndindex(2 * radius + 1, 2 * radius + 1))) - radius
    weights = np.exp(-0.5 * np.vecdot(offsets, offsets) / sigma**2)
    return FilterBank(offsets[None], (weights / weights.sum()).astype(np.float32)[None])


def filter_planes(planes: Array, bank: FilterBank) -> Array:
    """Correlate plane `i` of (F, H, W) with filter `i` modulo the filter count, mirrored."""
    filtered = np.empty(planes.shape, np.float32)
    planes = as_kernel_array(planes, np.float32)
    _filter_planes(planes, bank.offsets, bank.weights, bank.radius, filtered)
    return filtered


@jit_reduction
def _filter_planes(
    planes: Array, offsets: Array, weights: Array, radius: int, filtered: Array
) -> None:
    """Pad each plane into a flat buffer, so that a tap is one vectorized loop over all its rows."""
    plane_count, height, width = planes.shape
    row_stride = width + 2 * radius
    padded = np.zeros((height + 2 * radius + 1) * row_stride, np.float32)
    total = np.empty(height * row_stride, np.float32)
    source_columns = np.empty(row_stride, np.uint32)
    for x in range(row_stride):
        phase = (x - radius) % (2 * width)
        source_columns[x] = min(phase, 2 * width - 1 - phase)
    for index in range(plane_count):
        for y in range(height + 2 * radius):
            phase = (y - radius) % (2 * height)
            source_row = as_index(min(phase, 2 * height - 1 - phase))
            for x in range(row_stride):
                padded[as_index(y * row_stride + x)] = planes[index, source_row, source_columns[x]]
        total.fill(0)
        filter_index = index % len(weights)
        for tap in range(weights.shape[1]):
            row_offset, column_offset = offsets[filter_index, tap, 0], offsets[filter_index, tap, 1]
            start = as_index((radius + row_offset) * row_stride + radius + column_offset)
            weight = weights[filter_index, tap]
            for position in range(as_index(len(total))):
                total[position] += weight * padded[start + position]
        for y in range(height):
            for x in range(width):
                filtered[index, y, x] = total[as_index(y * row_stride + x)]


def upsample_cells(cells: Array, shape: tuple[int, ...], cell_side: int) -> Array:
    """Interpolate a (rows, columns) grid whose first cell starts at the origin to `shape`."""
    if cell_side == 1:
        return cells
    padded = np.pad(cells, (0, 1), mode="edge")
    height, width = padded.shape
    upsampled = upsample_bilinear(padded, (height * cell_side, width * cell_side), cell_side)
    return np.ascontiguousarray(upsampled[: shape[0], : shape[1]])
