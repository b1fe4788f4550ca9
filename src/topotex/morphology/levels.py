"""Conversion of gray values to small unsigned level indices, and counting sort by level."""

import numpy as np

from topotex._core.arrays import Array, as_kernel_array
from topotex._core.jit import as_index, jit_kernel, prefetch_next_line

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2 ** 64 divided by the golden ratio.


def encode_levels(gray: Array) -> tuple[Array, Array]:
    """Return (H, W) level indices that are ordered like `gray`, and each level's gray value."""
    if gray.dtype in (np.uint8, np.uint16):
        return as_kernel_array(gray, gray.dtype), np.arange(int(gray.max()) + 1, dtype=gray.dtype)
    values, inverse = gray.ravel(), None
    if gray.itemsize <= 8:  # Most images have few distinct values: hash first, then sort those.
        keys = as_kernel_array(values.view(f"u{gray.itemsize}"), np.uint64)
        inverse, first_indices = np.empty((2, gray.size), np.uint32)
        hash_table = np.zeros(2 << gray.size.bit_length(), np.uint32)
        values = values[first_indices[: _factorize_keys(keys, hash_table, inverse, first_indices)]]
    values, levels = np.unique(values, return_inverse=True)
    levels = levels.astype(np.min_scalar_type(len(values) - 1))
    return (levels if inverse is None else levels[inverse]).reshape(gray.shape), values


def rank_by_level(levels: Array, level_count: int) -> tuple[Array, Array]:
    """Return each item's index after a stable sort by level, and the (L + 1,) level starts."""
    ranks, starts = np.empty(len(levels), np.uint32), np.zeros(level_count + 2, np.uint32)
    _compute_ranks(levels, ranks, starts)
    return ranks, starts[:-1]


def sort_rows_by_level(rows: Array, levels: Array, level_count: int) -> tuple[Array, Array]:
    """Sort `rows` by the level of the pixel index in column 0. Also return the level starts."""
    ranks, starts = rank_by_level(levels.take(rows[:, 0]), level_count)
    sorted_rows = np.empty_like(rows)
    _scatter_rows(rows, ranks, sorted_rows)
    return sorted_rows, starts


@jit_kernel
def _factorize_keys(keys: Array, hash_table: Array, inverse: Array, first_indices: Array) -> int:
    """Index the distinct keys in order of first occurrence, and return their count.

    `hash_table` is zeroed, and its size is a power of two above `len(keys)`. It uses linear
    probing, and a slot contains a distinct key's index plus 1.
    """
    count, slot_mask = 0, as_index(len(hash_table) - 1)
    for index, key in enumerate(keys):
        slot = (key ^ key >> as_index(32)) * _HASH_MULTIPLIER >> as_index(32) & slot_mask
        while hash_table[slot] and keys[first_indices[as_index(hash_table[slot] - 1)]] != key:
            slot = (slot + as_index(1)) & slot_mask
        if not hash_table[slot]:
            first_indices[count], hash_table[slot], count = index, count + 1, count + 1
        inverse[index] = hash_table[slot] - 1
    return count


@jit_kernel
def _compute_ranks(levels: Array, ranks: Array, starts: Array) -> None:
    """Run a counting sort. Level v's cursor is `starts[v + 1]`, and ends at the start of v + 1."""
    for level in levels:
        starts[as_index(level + 2)] += 1
    for level in range(2, len(starts)):
        starts[level] += starts[level - 1]
    for index in range(len(levels)):
        cursor = as_index(levels[index] + 1)
        ranks[index] = starts[cursor]
        starts[cursor] += 1


@jit_kernel
def _scatter_rows(rows: Array, ranks: Array, sorted_rows: Array) -> None:
    for row in range(len(rows)):
        prefetch_next_line(sorted_rows, ranks[row] * rows.shape[1])
        for column in range(rows.shape[1]):
            sorted_rows[ranks[row], column] = rows[row, column]
