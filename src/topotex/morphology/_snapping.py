"""Alignment of region boundaries with the image's edges.

Smoothing rounds corners, and luminance omits edges between colors. A pixel that is far from its
region's mean color is therefore reassigned to the adjacent region with the nearest mean, provided
that every region remains connected.
"""

import numpy as np

from topotex._core.arrays import Array, as_kernel_array
from topotex._core.jit import as_index, jit_inline, jit_kernel
from topotex.morphology.region_means import compute_region_means
from topotex.preprocessing.filters import apply_gaussian
from topotex.preprocessing.intensity import convert_to_opponent

_DENOISING_SIGMA = 0.6  # Pixels.
_MIN_RELATIVE_RESIDUAL = 0.5  # Fraction of the mean residual above which a pixel is examined.
_FOUR_NEIGHBOR_BITS = 0b01010101


def snap_to_edges(labels: Array, planes: Array) -> None:
    """Update (H, W) int32 `labels` in place from (C, H, W) `planes`. No region becomes empty."""
    planes = np.stack([apply_gaussian(plane, _DENOISING_SIGMA) for plane in planes])
    colors = as_kernel_array(convert_to_opponent(planes.reshape(len(planes), -1).T), np.float32)
    means = convert_to_opponent(compute_region_means(labels, int(labels.max()) + 1, planes)[2])
    residuals = np.empty(labels.shape, np.float32)
    _compute_residuals(labels.ravel(), colors, means, residuals.ravel())
    is_candidate = residuals > _MIN_RELATIVE_RESIDUAL * residuals.mean()
    is_candidate[[0, -1]] = is_candidate[:, [0, -1]] = False
    candidates = np.flatnonzero(is_candidate)
    _reassign_pixels(labels.ravel(), labels.shape[1], colors, means, residuals.ravel(), candidates)


@jit_inline
def _compute_residual(colors: Array, pixel: int, means: Array, label: int) -> float:
    """Return the squared distance between a pixel's color and a region's mean color."""
    total = np.float32(0)
    for channel in range(colors.shape[1]):
        difference = colors[as_index(pixel), channel] - means[as_index(label), channel]
        total += difference * difference
    return total  # type: ignore[return-value]


@jit_kernel
def _compute_residuals(labels: Array, colors: Array, means: Array, residuals: Array) -> None:
    for pixel in range(len(labels)):
        residuals[pixel] = _compute_residual(colors, pixel, means, labels[pixel])


@jit_inline
def _is_simple_point(neighbor_mask: int) -> bool:
    """Return whether the 4-neighbors in a circular 8-bit mask form one 4-connected group."""
    repeated = neighbor_mask | neighbor_mask << 8
    group_starts = neighbor_mask & ~(repeated >> 7 & repeated >> 6) & _FOUR_NEIGHBOR_BITS
    return (group_starts != 0) & (group_starts & (group_starts - 1) == 0)


@jit_kernel
def _reassign_pixels(
    labels: Array, width: int, colors: Array, means: Array, residuals: Array, candidates: Array
) -> None:
    """Give each candidate pixel the adjacent label with the smallest residual, in raster order.

    Only simple points change, so each region stays nonempty and 4-connected after every step.
    """
    offsets = (-1, -width - 1, -width, 1 - width, 1, width + 1, width, width - 1)
    for pixel in candidates:
        label, same_label_mask = labels[as_index(pixel)], 0
        for bit in range(8):
            same_label_mask |= (labels[as_index(pixel + offsets[bit])] == label) << bit
        min_residual = residuals[as_index(pixel)] * _is_simple_point(same_label_mask)
        for bit in range(0, 8, 2):
            adjacent = labels[as_index(pixel + offsets[bit])]
            previous_diagonal = labels[as_index(pixel + offsets[(bit + 7) % 8])]
            next_diagonal = labels[as_index(pixel + offsets[bit + 1])]
            residual = _compute_residual(colors, pixel, means, adjacent)
            # Requiring a diagonal neighbor too prevents protrusions that are one pixel wide.
            has_diagonal = (previous_diagonal == adjacent) | (next_diagonal == adjacent)
            is_better = (residual < min_residual) & has_diagonal
            label += (adjacent - label) * is_better
            min_residual += (residual - min_residual) * is_better
        labels[as_index(pixel)] = label
