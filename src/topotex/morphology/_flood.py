"""Tracking of the connected components of an image's lower level sets as the level increases.

A descending path leads from every pixel to a local minimum, which defines the pixel's *basin*.
Basins merge at saddles, which a union-find processes in level order. A component's *corner* is its
first pixel in raster order. When two components merge, the one with the later corner ends, because
it cannot enclose the other. A *branch* is the sequence of a component's states until it ends, and
has the index of the basin in which it started. Branch 0 is the padding.

Pixel indices refer to the padded image. Pixels are accessed only in raster order or in rank order,
which avoids most cache misses on a large image.
"""

from typing import Any, NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex._core.jit import as_index, jit_inline, jit_kernel, prefetch_next_line
from topotex.morphology._neighbors import MASK_COUNT, DescentTable, build_descent_table
from topotex.morphology.levels import sort_rows_by_level

_UINT32_MAX = 2**32 - 1


class Branches(NamedTuple):
    """The result of one flooding."""

    branch_of_rank: Array  # The branch that contains each pixel at the pixel's level.
    corner_of_rank: Array  # That branch's corner at that level.
    corners: Array  # Each branch's final corner.
    end_saddles: Array  # The saddle at which each branch ended, or 0 for the padding.


def flood_image(
    padded: Array, border_pixels: Array, ranks: Array, rank_ranges: Array, is_8_connected: bool
) -> Branches:
    """Track the components of the lower level sets of an image with one pixel of padding.

    `border_pixels` lists the pixels adjacent to the padding. The (H, W) `ranks` group the image's
    pixels by level, and the (2, L) `rank_ranges` are the start and stop of each level's group.
    """
    levels, level_count = padded.ravel(), rank_ranges.shape[1]
    descents = build_descent_table(padded, is_8_connected)
    seed_image = np.zeros(padded.shape, np.uint32)
    seeds, saddles = np.empty(ranks.size + 2, np.uint32), np.empty(ranks.size + 1, np.uint32)
    seed_count, saddle_count = _find_seeds_and_saddles(descents, seed_image, seeds, saddles)
    seeds, saddles, seed_of_pixel = seeds[:seed_count], saddles[:saddle_count], seed_image.ravel()
    basin_of_seed, links = np.empty((2, seed_count), np.uint32)
    corners = _find_basins(descents, seed_of_pixel, seeds, links, basin_of_seed)

    low_border = border_pixels[levels[border_pixels] <= levels[0]]
    merges = np.empty((3 * saddle_count + len(low_border) + 1, 3), np.uint32)
    count = _list_merges(descents, seed_of_pixel, basin_of_seed, saddles, low_border, merges)
    merges, merge_starts = sort_rows_by_level(merges[:count], levels, level_count)
    candidates = np.empty((seed_count + 1, 2), np.uint32)
    count = _list_corner_candidates(levels, seeds, basin_of_seed, links[: len(corners)], candidates)
    candidates, candidate_starts = sort_rows_by_level(candidates[:count], levels, level_count)
    del descents, seeds, saddles

    basin_of_rank = np.empty(ranks.size, np.uint32)
    _scatter_basins_by_rank(seed_image, basin_of_seed, ranks, basin_of_rank)
    branches = Branches(basin_of_rank, seed_of_pixel, corners, np.zeros_like(corners))
    links = np.arange(len(corners), dtype=np.uint32)
    _sweep_levels(merges, merge_starts, candidates, candidate_starts, rank_ranges, links, branches)
    return branches


@jit_kernel
def _find_seeds_and_saddles(
    descents: DescentTable, seed_image: Array, seeds: Array, saddles: Array
) -> tuple[int, int]:
    """Map each pixel to the *seed* that it reaches by descending to earlier pixels.

    A seed is a pixel with no lower neighbor earlier in raster order; seed 0 is the padding. Fill
    `seeds` and `saddles` with pixel indices, and return both counts.
    """
    masks, group_counts, steps = descents
    backward_steps = np.empty(MASK_COUNT, np.int64)
    for mask in range(MASK_COUNT):
        backward_steps[mask] = min(steps[mask, 0], 0)
    (height, width), seed_of_pixel = seed_image.shape, seed_image.ravel()
    seeds[0], seed_count, saddle_count = 0, 1, 0
    for y in range(1, height - 1):
        for pixel in range(y * width + 1, (y + 1) * width - 1):
            mask = masks[as_index(pixel)]
            # Branchless: a seed has step 0, so only a seed keeps the first of these two values.
            seed_of_pixel[as_index(pixel)] = seed_count
            seed_of_pixel[as_index(pixel)] = seed_of_pixel[as_index(pixel + backward_steps[mask])]
            seeds[as_index(seed_count)] = saddles[as_index(saddle_count)] = pixel
            seed_count += backward_steps[mask] == 0
            saddle_count += group_counts[mask] > 1
    return seed_count, saddle_count


@jit_inline
def _find_root(links: Array, item: Any) -> Any:
    """Return the union-find root of `item`, with path compression. Most paths have two links."""
    root = links[links[item]]
    while links[root] != root:
        links[root] = links[links[root]]
        root = links[root]
    links[item] = root
    return root


@jit_kernel
def _find_basins(
    descents: DescentTable, seed_of_pixel: Array, seeds: Array, links: Array, basin_of_seed: Array
) -> Array:
    """Fill `basin_of_seed`, and return the pixel index of each basin's minimum."""
    masks, _, steps = descents
    links[0], basin_of_seed[0], basin_count = 0, 0, 1
    for seed in range(1, len(seeds)):
        pixel = seeds[as_index(seed)]
        step = steps[masks[pixel], 0]
        links[as_index(seed)] = seed_of_pixel[as_index(pixel + step)]
        basin_of_seed[as_index(seed)] = basin_count
        basin_count += step == 0
    minima = np.zeros(basin_count, np.uint32)
    for seed in range(len(seeds) - 1, 0, -1):  # In reverse, as most links point to a later seed.
        root = _find_root(links, as_index(seed))
        basin = basin_of_seed[root]
        basin_of_seed[as_index(seed)], minima[basin] = basin, seeds[root]
    return minima


@jit_kernel
def _list_merges(
    descents: DescentTable,
    seed_of_pixel: Array,
    basin_of_seed: Array,
    saddles: Array,
    low_border: Array,
    merges: Array,
) -> int:
    """Fill `merges` with rows of (saddle, basin, adjacent basin), and return the row count.

    The basins of the `low_border` pixels merge with the padding, at the padding's level.
    """
    masks, group_counts, steps = descents
    for index, pixel in enumerate(low_border):
        merges[index, 0], merges[index, 1] = 0, 0
        merges[index, 2] = basin_of_seed[seed_of_pixel[pixel]]
    count = len(low_border)
    for pixel in saddles:
        basin, mask = basin_of_seed[seed_of_pixel[pixel]], masks[pixel]
        for group in range(1, group_counts[mask]):
            neighbor = as_index(pixel + steps[mask, as_index(group)])
            adjacent_basin, row = basin_of_seed[seed_of_pixel[neighbor]], as_index(count)
            merges[row, 0], merges[row, 1], merges[row, 2] = pixel, basin, adjacent_basin
            count += basin != adjacent_basin
    return count


@jit_kernel
def _list_corner_candidates(
    levels: Array, seeds: Array, basin_of_seed: Array, min_levels: Array, candidates: Array
) -> int:
    """Fill `candidates` with rows of (pixel, basin), and return the row count.

    Only a seed that is lower than all earlier seeds of its basin can become a corner.
    """
    min_levels[:], count = _UINT32_MAX, 0
    for seed, pixel in enumerate(seeds):
        basin = basin_of_seed[seed]
        candidates[as_index(count), 0], candidates[as_index(count), 1] = pixel, basin
        count += levels[pixel] < min_levels[basin]
        min_levels[basin] = min(min_levels[basin], levels[pixel])
    return count


@jit_kernel
def _scatter_basins_by_rank(
    seed_image: Array, basin_of_seed: Array, ranks: Array, basin_of_rank: Array
) -> None:
    """Write each pixel's basin to `basin_of_rank`, at the pixel's rank."""
    for y in range(len(ranks)):
        row_seeds, row_ranks = seed_image[y + 1], ranks[y]
        for x in range(len(row_ranks)):
            prefetch_next_line(basin_of_rank, row_ranks[x])
            basin_of_rank[row_ranks[x]] = basin_of_seed[row_seeds[x + 1]]


@jit_kernel
def _sweep_levels(
    merges: Array,
    merge_starts: Array,
    candidates: Array,
    candidate_starts: Array,
    rank_ranges: Array,
    links: Array,
    branches: Branches,
) -> None:
    """For each level: apply its merges, update the corners, and record its pixels' branches.

    Initially each basin is a branch whose corner is its minimum. After each level, the union-find
    roots in `links` are the components of that lower level set, and `corners` is exact for them.
    """
    branch_of_rank, corner_of_rank, corners, end_saddles = branches
    for level in range(rank_ranges.shape[1]):
        for row in range(merge_starts[level], merge_starts[level + 1]):
            first = _find_root(links, merges[as_index(row), 1])
            second = _find_root(links, merges[as_index(row), 2])
            is_swapped = corners[second] < corners[first]
            outer, inner = second if is_swapped else first, first if is_swapped else second
            links[inner], end_saddles[inner] = outer, merges[as_index(row), 0] * (inner != outer)
        for row in range(candidate_starts[level], candidate_starts[level + 1]):
            branch = _find_root(links, candidates[as_index(row), 1])
            corners[branch] = min(corners[branch], candidates[as_index(row), 0])
        for rank in range(rank_ranges[0, level], rank_ranges[1, level]):
            branch = _find_root(links, branch_of_rank[as_index(rank)])
            branch_of_rank[as_index(rank)], corner_of_rank[as_index(rank)] = branch, corners[branch]
