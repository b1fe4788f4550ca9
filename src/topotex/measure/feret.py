"""Convex hulls and Feret diameters of many objects at once.

An object's outline passes through the midpoints of its pixels' edges, as in scikit-image. Its hull
is the hull of the pixel centers dilated by one pixel's diamond of edge midpoints, and the width of
a dilation is the sum of the two widths, so only the hull of the centers is constructed.
"""

import numpy as np

from topotex._core.arrays import Array


def compute_convex_hulls(points: Array, object_indices: Array) -> tuple[Array, Array]:
    """Return the (V, 2) hull vertices of each object, in cyclic order, and their object indices.

    `object_indices` is sorted, and contains every index from 0 at least twice. So does the result.
    """
    import shapely

    if not len(points):
        return points, object_indices
    hulls = shapely.convex_hull(shapely.linestrings(points, indices=object_indices))
    vertices, indices = shapely.get_coordinates(hulls, return_index=True)
    repeats = np.where(np.bincount(indices)[indices] == 1, 2, 1)
    return vertices.astype(np.int32).repeat(repeats, axis=0), indices.repeat(repeats)


def compute_extremes(vertices: Array, object_indices: Array) -> tuple[Array, Array]:
    """Return the (N, 4) minima and maxima of y, x, y + x and y - x over each hull."""
    starts = np.flatnonzero(np.diff(object_indices, prepend=-1))
    projections = vertices @ [[1, 0, 1, 1], [0, 1, 1, -1]]
    return np.minimum.reduceat(projections, starts), np.maximum.reduceat(projections, starts)


def compute_feret_diameters(
    vertices: Array, object_indices: Array, spacing: tuple[float, float]
) -> tuple[Array, Array]:
    """Return each object's maximum and minimum caliper width, from `compute_convex_hulls`.

    The maximum is attained between two vertices, and the minimum perpendicular to an edge of the
    hull or of the diamond. Step k pairs every vertex with the k-th next vertex of its hull.
    """
    (height, width), vertex_counts = spacing, np.bincount(object_indices)
    starts = np.cumsum(vertex_counts) - vertex_counts
    y, x = vertices[:, 0] * height, vertices[:, 1] * width
    counts, stops = vertex_counts[object_indices], (starts + vertex_counts)[object_indices]

    def compute_offsets(indices: Array, step: int) -> tuple[Array, Array]:
        others = indices + step
        others -= counts[indices] * (others >= stops[indices])
        return y[others] - y[indices], x[others] - x[indices]

    active = np.arange(len(y))
    edge_y, edge_x = compute_offsets(active, 1)
    squared_lengths, cross_products = np.zeros((2, len(y)))
    for step in range(1, vertex_counts.max(initial=0)):
        active = active[counts[active] > step]
        offset_y, offset_x = compute_offsets(active, step)
        diamond = np.maximum(
            height * (2 * abs(offset_y) + height), width * (2 * abs(offset_x) + width)
        )
        np.maximum.at(squared_lengths, active, offset_y**2 + offset_x**2 + diamond)
        cross_product = edge_y[active] * offset_x - edge_x[active] * offset_y
        np.maximum.at(cross_products, active, abs(cross_product))

    cross_products += np.maximum(abs(edge_x) * height, abs(edge_y) * width)
    edge_lengths = np.hypot(edge_y, edge_x)
    widths = np.divide(
        cross_products, edge_lengths, np.full(len(y), np.inf), where=edge_lengths > 0
    )
    minima, maxima = compute_extremes(vertices, object_indices)
    diagonal_widths = (maxima - minima + 1)[:, 2:].min(axis=1) * height * width / np.hypot(*spacing)
    min_diameters = np.minimum(np.minimum.reduceat(widths, starts), diagonal_widths)
    return np.sqrt(np.maximum.reduceat(squared_lengths, starts)), min_diameters
