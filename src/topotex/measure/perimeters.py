"""Boundary lengths from each pixel's 8 neighbors, by table lookup, for rectangular pixels."""

from collections.abc import Iterator

import numpy as np

from topotex._core.arrays import Array

# Bit k of a neighbor mask is the neighbor at this (y, x) offset. The first four are 4-neighbors.
_OFFSETS = np.array([(0, -1), (0, 1), (-1, 0), (1, 0), (-1, -1), (-1, 1), (1, -1), (1, 1)])
FOUR_NEIGHBOR_BITS = 0b1111
ALL_NEIGHBOR_BITS = 0b11111111

_BITS_OF_MASK = np.arange(256)[:, None] >> np.arange(8) & 1


def pack_neighbors(is_set: Array) -> Array:
    """Return (H - 2, W - 2) uint8: the mask of each pixel's neighbors at which `is_set` is true."""
    return _pack_bits(_shift_to_neighbors(is_set))


def pack_equal_neighbors(values: Array) -> Array:
    """Return (H - 2, W - 2) uint8: the mask of each pixel's neighbors that have its value."""
    return _pack_bits(shifted == values[1:-1, 1:-1] for shifted in _shift_to_neighbors(values))


def _shift_to_neighbors(values: Array) -> Iterator[Array]:
    height, width = values.shape
    return (values[1 + y : height - 1 + y, 1 + x : width - 1 + x] for y, x in _OFFSETS)


def _pack_bits(planes: Iterator[Array]) -> Array:
    masks = next(planes).astype(np.uint8)
    for bit, plane in enumerate(planes, 1):
        masks |= plane.view(np.uint8) * np.uint8(1 << bit)
    return masks


def build_contour_table(spacing: tuple[float, float]) -> Array:
    """Return (256,): a boundary pixel's contour length, by the mask of its boundary neighbors.

    It is the mean distance to those neighbors, in the configurations that
    `skimage.measure.perimeter` counts. For square pixels the two perimeters are equal.
    """
    lengths = _BITS_OF_MASK * np.hypot(*(_OFFSETS * spacing).T)
    side_counts, diagonal_counts = _BITS_OF_MASK.reshape(-1, 2, 4).sum(axis=2).T
    side_lengths, diagonal_lengths = lengths.reshape(-1, 2, 4).sum(axis=2).T
    mean_side, diagonal = side_lengths / side_counts.clip(1), np.hypot(*spacing)
    table: Array = np.select(
        [
            np.isin(side_counts, [2, 3]) & (diagonal_counts <= 2),
            (side_counts == 1) & (diagonal_counts == 1),
            (side_counts == 1) & (diagonal_counts == 2),
            np.isin(side_counts * 10 + diagonal_counts, [2, 13]),
        ],
        [mean_side, (side_lengths + diagonal_lengths) / 2, (mean_side + diagonal) / 2, diagonal],
    )
    return table


def build_crofton_table(spacing: tuple[float, float]) -> Array:
    """Return (256,): a pixel's boundary length, by the mask of its neighbors across the boundary.

    By Crofton's formula, a length is half of the integral of its crossings over all lines. Each of
    the four grid directions stands for the angles that are nearest to it.
    """
    height, width = spacing
    diagonal_angle = np.arctan2(height, width)
    angle_ranges = np.repeat([diagonal_angle, np.pi / 2 - diagonal_angle, np.pi / 4], [2, 2, 4])
    line_spacings = height * width / np.hypot(*(_OFFSETS * spacing).T)
    return np.asarray(_BITS_OF_MASK @ (angle_ranges * line_spacings / 2))
