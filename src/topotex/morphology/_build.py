"""Construction of the tree of shapes from one flooding of the image and one of its negative.

The smallest shape that contains a pixel of level v is one of two candidates with its holes filled:
the pixel's component of {image >= v} or its component of {image <= v}. One candidate encloses the
other, so the inner one is the one whose corner (see `_flood`) is later in raster order.

The shapes on one branch of a flooding are nested. The outermost is a child of the shape that
contains the saddle at which the branch ended.
"""

import numpy as np

from topotex._core.arrays import Array
from topotex._core.jit import as_index, jit_kernel, prefetch_next_line
from topotex._core.parallel import map_row_bands, map_subtasks
from topotex.morphology._flood import Branches, flood_image
from topotex.morphology.levels import rank_by_level


def build_tree(levels: Array, level_count: int, n_jobs: int | None) -> tuple[Array, Array, Array]:
    """Return each node's parent and level, and each pixel's node, for (H, W) unsigned `levels`."""
    padded, border_pixels = _pad_with_border_median(levels)
    ranks, level_starts = rank_by_level(levels.ravel(), level_count)
    ranks = ranks.reshape(levels.shape)

    def flood_polarity(is_bright: bool) -> Branches:
        rank_ranges = np.array([level_starts[:-1], level_starts[1:]])
        if is_bright:
            negative = level_count - 1 - padded
            return flood_image(negative, border_pixels, ranks, rank_ranges[:, ::-1].copy(), True)
        return flood_image(padded, border_pixels, ranks, rank_ranges, False)

    bright, dark = map_subtasks(flood_polarity, [True, False], n_jobs, levels.size)
    bright_count = len(bright.corners)
    corners = np.concatenate([bright.corners, dark.corners])
    end_saddles = np.concatenate([bright.end_saddles, dark.end_saddles])
    counters = np.zeros((len(corners), 2), np.uint32)
    _select_inner_shapes(level_starts, *bright[:2], *dark[:2], bright_count, counters)
    branch_of_rank, offset_of_rank = bright.branch_of_rank, dark.branch_of_rank
    shape_counts = counters[:, 0]
    branch_order = _sort_branches_by_corner(corners, shape_counts, dark.corner_of_rank)
    del bright, dark

    origins, node_count = _assign_node_ranges(branch_order, shape_counts, bright_count)
    node_levels, node_of_pixel = np.full(node_count, padded[0, 0]), ranks.view(np.int32)

    def assign_band(rows: slice) -> None:
        _assign_pixel_nodes(
            levels[rows], node_of_pixel[rows], branch_of_rank, offset_of_rank, origins, node_levels
        )

    map_row_bands(assign_band, levels.shape, n_jobs)
    parent = np.arange(-1, node_count - 1, dtype=np.int32)
    _link_branches(branch_order, shape_counts, end_saddles, node_of_pixel, parent)
    return parent, node_levels, node_of_pixel


def _pad_with_border_median(levels: Array) -> tuple[Array, Array]:
    """Pad by one pixel with the border's lower median. Also return the border's padded indices."""
    height, width = levels.shape
    row_starts, columns = np.arange(1, height + 1) * (width + 2), np.arange(1, width + 1)
    top_and_bottom = row_starts[:: max(height - 1, 1), None] + columns
    left_and_right = row_starts[1:-1, None] + columns[:: max(width - 1, 1)]
    border_pixels = np.concatenate([top_and_bottom, left_and_right], axis=None)
    padded = np.empty((height + 2, width + 2), levels.dtype)
    padded[1:-1, 1:-1] = levels
    median = np.sort(padded.take(border_pixels))[(len(border_pixels) - 1) // 2]
    padded[:: height + 1] = padded[:, :: width + 1] = median
    return padded, border_pixels


@jit_kernel
def _select_inner_shapes(
    level_starts: Array,
    bright_branches: Array,
    bright_corners: Array,
    dark_branches: Array,
    dark_corners: Array,
    bright_count: int,
    counters: Array,
) -> None:
    """Assign each pixel to its inner candidate. The four input arrays are indexed by rank.

    Dark branches are numbered after the bright ones. On return, `bright_branches` is the selected
    branch and `dark_branches` is the shape's offset on that branch, from 1 in level order. Each row
    of `counters` is a branch's shape count and its most recent level. Branch 0 receives the root's
    pixels, for which both candidates contain the padding.
    """
    for level in range(1, len(level_starts)):
        for signed_rank in range(level_starts[level - 1], level_starts[level]):
            rank = as_index(signed_rank)
            bright = np.int64(bright_branches[rank])
            dark = np.int64(dark_branches[rank]) + bright_count
            is_dark_inner = dark_corners[rank] > bright_corners[rank]
            branch = as_index(bright + (dark - bright) * is_dark_inner)
            offset = counters[branch, 0] + np.uint32(counters[branch, 1] != level)
            counters[branch, 0], counters[branch, 1] = offset, level
            bright_branches[rank], dark_branches[rank] = branch, offset
    counters[0, 0] = 1


@jit_kernel
def _sort_branches_by_corner(corners: Array, shape_counts: Array, scratch: Array) -> Array:
    """Return the nonempty branches ordered by corner, which puts parents before children.

    Their corners are distinct, so this is a bucket sort. `scratch` has the padded image's size.
    """
    scratch[:] = 0
    for branch in range(1, len(corners)):
        scratch[corners[branch] * (shape_counts[branch] != 0)] = branch
    scratch[0], count = 0, 1
    for pixel in range(1, len(scratch)):
        scratch[as_index(count)] = branch = scratch[pixel]
        count += branch != 0
    return scratch[:count].copy()


@jit_kernel
def _assign_node_ranges(
    branch_order: Array, shape_counts: Array, bright_count: int
) -> tuple[Array, int]:
    """Give each branch consecutive nodes, outermost first. Return the origins and the node count.

    A shape's node is |origin + offset|. Bright shapes shrink as the level increases and dark ones
    grow, so a dark branch has a negative origin, which reverses the order of its offsets.
    """
    origins, node_count = np.empty(len(shape_counts), np.int32), 0
    for branch in branch_order:
        is_dark, shape_count = branch >= bright_count, int(shape_counts[branch])
        origins[branch] = node_count - 1 + is_dark * (1 - 2 * node_count - shape_count)
        node_count += shape_count
    return origins, node_count


@jit_kernel
def _assign_pixel_nodes(
    levels: Array,
    node_of_pixel: Array,
    branch_of_rank: Array,
    offset_of_rank: Array,
    origins: Array,
    node_levels: Array,
) -> None:
    """Replace each rank in `node_of_pixel` with the pixel's node, and set that node's level."""
    for y in range(len(levels)):
        row = node_of_pixel[y]
        for x in range(len(row)):
            rank = as_index(row[x])
            prefetch_next_line(branch_of_rank, row[x])
            prefetch_next_line(offset_of_rank, row[x])
            row[x] = node = abs(origins[branch_of_rank[rank]] + np.int64(offset_of_rank[rank]))
            node_levels[as_index(node)] = levels[y, x]


@jit_kernel
def _link_branches(
    branch_order: Array,
    shape_counts: Array,
    end_saddles: Array,
    node_of_pixel: Array,
    parent: Array,
) -> None:
    """Set the parent of each branch's outermost node. Other nodes keep the preceding node."""
    outermost, padded_width = 0, np.uint32(node_of_pixel.shape[1] + 2)
    for branch in branch_order:
        y, x = divmod(end_saddles[branch], padded_width)
        parent[as_index(outermost)] = (
            node_of_pixel[as_index(y - 1), as_index(x - 1)] if end_saddles[branch] else 0
        )
        outermost += shape_counts[branch]
