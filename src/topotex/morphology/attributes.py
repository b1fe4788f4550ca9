"""Shape attributes, each computed in one pass over a tree whose parents precede their children."""

import numpy as np

from topotex._core.arrays import Array
from topotex._core.jit import as_index, jit_kernel

_UNIT_SQUARE_VARIANCE = 1 / 12  # Squared pixels, along each axis.


def compute_areas(parent: Array, node_of_pixel: Array) -> Array:
    """Return (N,) int64: the pixel count of each shape."""
    areas = np.zeros(len(parent), np.int64)
    _accumulate_areas(parent, node_of_pixel.ravel(), areas)
    return areas


@jit_kernel
def _accumulate_areas(parent: Array, node_of_pixel: Array, areas: Array) -> None:
    for node in node_of_pixel:
        areas[as_index(node)] += 1
    for node in range(len(parent) - 1, 0, -1):
        areas[as_index(parent[node])] += areas[node]


def compute_moments(parent: Array, node_of_pixel: Array) -> Array:
    """Return (N, 6): the area, centroid (y, x) and inertia (yy, xy, xx) of each shape.

    The raw moments are exact integers while area * longest side ** 2 is below 3 * 2 ** 63.
    """
    sums = np.zeros((len(parent), 6), np.int64)
    _accumulate_moments(parent, node_of_pixel, sums)
    return sums.view(np.float64)


@jit_kernel
def _accumulate_moments(parent: Array, node_of_pixel: Array, sums: Array) -> None:
    """Sum the raw moments of each shape, then overwrite them with float64 central moments.

    Nodes are visited children first, so a node's sums are complete when it is reached and are not
    read again after they have been added to its parent's.
    """
    for y in range(node_of_pixel.shape[0]):
        row = node_of_pixel[y]
        for x in range(len(row)):
            node = as_index(row[x])
            for column, term in enumerate((1, y, x, y * y, x * y, x * x)):
                sums[node, column] += term

    moments = sums.view(np.float64)
    for node in range(len(parent) - 1, -1, -1):
        parent_node = as_index(parent[node])
        area, sum_y, sum_x = sums[node, 0], sums[node, 1], sums[node, 2]
        sum_yy, sum_xy, sum_xx = sums[node, 3], sums[node, 4], sums[node, 5]
        for column, term in enumerate((area, sum_y, sum_x, sum_yy, sum_xy, sum_xx)):
            sums[parent_node, column] += term
        inverse_area = 1.0 / area
        mean_y, mean_x = sum_y * inverse_area, sum_x * inverse_area
        # Shifting the origin to the centroid's pixel in integers avoids catastrophic cancellation.
        origin_y, origin_x = np.int64(mean_y), np.int64(mean_x)
        shifted_y, shifted_x = sum_y - area * origin_y, sum_x - area * origin_x
        yy = sum_yy - origin_y * (sum_y + shifted_y) - shifted_y * shifted_y * inverse_area
        xy = sum_xy - origin_y * sum_x - origin_x * shifted_y - shifted_y * shifted_x * inverse_area
        xx = sum_xx - origin_x * (sum_x + shifted_x) - shifted_x * shifted_x * inverse_area
        moments[node, 0], moments[node, 1], moments[node, 2] = area, mean_y, mean_x
        moments[node, 3] = yy * inverse_area + _UNIT_SQUARE_VARIANCE
        moments[node, 4] = xy * inverse_area
        moments[node, 5] = xx * inverse_area + _UNIT_SQUARE_VARIANCE


@jit_kernel
def compute_shape_factors(moments: Array) -> Array:
    """Return (2, N): the elongation and the compactness of each row of (N, 6) `moments`."""
    factors = np.empty((2, len(moments)))
    for node in range(len(moments)):
        area, yy, xy, xx = moments[node, 0], moments[node, 3], moments[node, 4], moments[node, 5]
        determinant = yy * xx - xy * xy
        major_eigenvalue = (yy + xx) / 2 + np.sqrt((yy - xx) ** 2 / 4 + xy * xy)
        factors[0, node] = min(determinant / (major_eigenvalue * major_eigenvalue), 1.0)
        factors[1, node] = min(area / (4 * np.pi * np.sqrt(determinant)), 1.0)
    return factors


@jit_kernel
def accumulate_subtrees(parent: Array, values: Array) -> Array:
    """Add each row of the (N, K) `values` to its ancestors' rows in place, and return `values`."""
    for node in range(len(parent) - 1, 0, -1):
        for column in range(values.shape[1]):
            values[as_index(parent[node]), column] += values[node, column]
    return values


def prune_tree(parent: Array, node_of_pixel: Array, keep: Array) -> tuple[Array, Array, Array]:
    """Return the old indices of the kept nodes, their new parents, and each pixel's new node."""
    kept_nodes, new_parent, node_map = np.empty((3, len(parent) + 1), np.int32)
    new_nodes = np.empty_like(node_of_pixel)
    count = _remap_nodes(
        parent, keep, kept_nodes, new_parent, node_map, node_of_pixel.ravel(), new_nodes.ravel()
    )
    return kept_nodes[:count].copy(), new_parent[:count].copy(), new_nodes


@jit_kernel
def _remap_nodes(
    parent: Array,
    keep: Array,
    kept_nodes: Array,
    new_parent: Array,
    node_map: Array,
    old_nodes: Array,
    new_nodes: Array,
) -> int:
    """Map each node to the new index of itself or its nearest kept ancestor. Return the count."""
    node_map[0], count = 0, 0
    for node in range(len(parent)):
        ancestor = node_map[as_index(parent[node])]
        kept_nodes[as_index(count)], new_parent[as_index(count)] = node, ancestor
        node_map[node] = ancestor + (count - ancestor) * keep[node]
        count += keep[node]
    for pixel in range(len(old_nodes)):
        new_nodes[pixel] = node_map[as_index(old_nodes[pixel])]
    return count
