"""Lookup tables for the lower neighbors of a pixel and their connected groups.

Ties are broken by raster order: of two pixels with equal levels, the earlier is lower.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex._core.jit import jit_kernel

MASK_COUNT = 256  # The subsets of 8 neighbors.

# Bit k of a mask is the neighbor at offset (y, x) = _OFFSETS[k]. The first four precede the pixel
# in raster order, and those with even k are its 4-neighbors.
_OFFSETS = np.array([(0, -1), (-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1)])
# Earlier neighbors first, and 4-neighbors before diagonals, so no step crosses a lower component.
_STEP_PRIORITY = (2, 0, 1, 3, 4, 6, 5, 7)


class DescentTable(NamedTuple):
    """The descending steps from each pixel of a padded image."""

    masks: Array  # (H * W,): the bit mask of each pixel's lower neighbors. Undefined on padding.
    group_counts: Array  # (256,): the number of connected groups of a mask's neighbors.
    steps: Array  # (256, 4): the flat offset to one neighbor of each group; 0 for a minimum.


def build_descent_table(padded: Array, is_8_connected: bool) -> DescentTable:
    """Return the descending steps of an image with one pixel of padding."""
    masks = np.empty(padded.shape, np.uint8)
    _compute_lower_neighbor_masks(padded, masks)
    group_counts, offsets = _tabulate_neighbor_groups(is_8_connected)
    return DescentTable(masks.ravel(), group_counts, offsets[0] * padded.shape[1] + offsets[1])


@cache
def _tabulate_neighbor_groups(is_8_connected: bool) -> tuple[Array, Array]:
    """Return each mask's group count, and the (2, 256, 4) offsets to one neighbor per group."""
    group_counts, offsets = np.zeros(MASK_COUNT, np.uint8), np.zeros((2, MASK_COUNT, 4), np.int64)
    for mask in range(MASK_COUNT):
        is_lower = [mask >> bit & 1 for bit in range(8)]
        # With 8-connectivity, the 4-neighbors on both sides of a diagonal neighbor are adjacent.
        is_bridged = [
            is_8_connected and bit % 2 and is_lower[bit - 1] and is_lower[bit - 7]
            for bit in range(8)
        ]
        gaps = [bit for bit in range(8) if not is_lower[bit] and not is_bridged[bit]] or [0]
        bit_of_group: dict[int, int] = {}
        for bit in _STEP_PRIORITY:
            if is_lower[bit] and (is_8_connected or bit % 2 == 0):
                bit_of_group.setdefault(sum(gap < bit for gap in gaps) % len(gaps), bit)
        group_counts[mask] = len(bit_of_group)
        offsets[:, mask, : group_counts[mask]] = _OFFSETS[[*bit_of_group.values()]].T
    return group_counts, offsets


@jit_kernel
def _compute_lower_neighbor_masks(padded: Array, masks: Array) -> None:
    for y in range(1, len(padded) - 1):
        above, row, below, row_masks = padded[y - 1], padded[y], padded[y + 1], masks[y]
        for x in range(len(row) - 2):
            level = row[x + 1]
            row_masks[x + 1] = (
                (row[x] <= level)
                | (above[x] <= level) << 1
                | (above[x + 1] <= level) << 2
                | (above[x + 2] <= level) << 3
                | (row[x + 2] < level) << 4
                | (below[x + 2] < level) << 5
                | (below[x + 1] < level) << 6
                | (below[x] < level) << 7
            )
