"""Adjacency and overlap between the regions of region maps.

A region map is an (H, W) int32 array of region indices from 0, with -1 for pixels in no region.
"""

import numpy as np

from topotex._core.arrays import Array, as_kernel_array
from topotex._core.jit import as_index, jit_kernel


def find_adjacent_regions(regions: Array) -> tuple[Array, Array]:
    """Return the (E, 2) pairs of 4-adjacent regions, lower index first, and boundary lengths."""
    regions = as_kernel_array(regions, np.int32)
    return _count_pairs(regions, regions, 2 * int(regions.max()), 1)


def find_overlapping_regions(first: Array, second: Array) -> tuple[Array, Array]:
    """Return the (E, 2) pairs of overlapping regions, and the pixel count of each overlap.

    Every region index in `second` must be greater than those in `first`.
    """
    first, second = as_kernel_array(first, np.int32), as_kernel_array(second, np.int32)
    return _count_pairs(first, second, int(first.max()) + int(second.max()), 0)


@jit_kernel
def _count_pairs(first: Array, second: Array, max_sum: int, shift: int) -> tuple[Array, Array]:
    """Count the pairs of a region in `first` and another in `second`, `shift` right or below.

    Pairs are stored in a chained hash table whose hash is the sum of the two region indices. Chains
    are short even if one region has thousands of neighbors, and nearby pairs use nearby buckets.
    """
    height, width = first.shape
    chain_heads = np.full(max(max_sum, 0) + 1, -1, np.int32)
    capacity = (1 + shift) * first.size
    pairs, counts = np.empty((capacity, 2), np.int32), np.empty(capacity, np.float32)
    chain_links, columns = np.empty(capacity, np.int32), np.empty(width + 1, np.uint32)
    pair_count = 0
    for y in range(height):
        for y_shift in range(shift + 1 if y + 1 < height else 1):
            row, shifted_row = first[y], second[y + y_shift, shift - y_shift :]
            column_count = 0
            for x in range(len(shifted_row)):
                columns[as_index(column_count)] = x
                column_count += (row[x] != shifted_row[x]) & ((row[x] | shifted_row[x]) >= 0)
            for index in range(column_count):
                region, neighbor = row[columns[index]], shifted_row[columns[index]]
                low, high = min(region, neighbor), max(region, neighbor)
                bucket = as_index(region + neighbor)
                pair = chain_heads[bucket]
                while pair >= 0 and pairs[as_index(pair), 1] != high:
                    pair = chain_links[as_index(pair)]
                if pair < 0:
                    pair, pair_count = pair_count, pair_count + 1
                    pairs[pair, 0], pairs[pair, 1], counts[pair] = low, high, 0
                    chain_links[pair], chain_heads[bucket] = chain_heads[bucket], pair
                counts[as_index(pair)] += 1
    return pairs[:pair_count].copy(), counts[:pair_count].copy()
