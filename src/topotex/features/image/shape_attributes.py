"""Attributes of each shape, absolute and relative to a reference ancestor.

All attributes are rotation-invariant, and all except ``smallness`` are scale-invariant.
"""

from collections.abc import Iterator

import numpy as np

from topotex._core.arrays import Array
from topotex._core.jit import as_index, jit_inline, jit_kernel
from topotex.features.image.pooling import (
    FOURFOLD_SOFTNESS,
    TABLE_LENGTH,
    TWOFOLD_SOFTNESS,
    Table,
)
from topotex.morphology import attributes
from topotex.morphology.tree import tree_of_shapes
from topotex.preprocessing.filters import apply_gaussian
from topotex.preprocessing.planes import find_border_pixels

# Attribute name -> its low, middle and high knots. The names are part of the column names.
KNOTS = {
    "axis_ratio": (0.22, 0.51, 0.86),
    "compactness": (0.62, 0.86, 0.95),
    "level": (0.0, 0.8, 1.9),  # Relative to the mean, negated for dark shapes.
    "depth": (0.25, 0.7, 1.3),  # To the most extreme level inside.
    "fill": (0.25, 0.38, 0.51),  # Mean depth over maximum depth.
    "branching": (0.3, 0.7, 1.0),
    "smallness": (0.25, 0.51, 0.71),
    "alignment": (-0.3, 0.2, 0.79),  # With the dominant orientation of the image.
    "grid_alignment": (-0.21, 0.05, 0.68),  # With the dominant orthogonal pair of orientations.
    # "host" in a column name is the reference: the first ancestor of at least twice the area.
    "rise_from_host": (0.25, 0.45, 0.85),
    "host_axis_ratio": (0.16, 0.49, 0.89),
    "host_compactness": (0.46, 0.75, 0.95),
    "host_alignment": (-0.16, 0.14, 0.75),
    "share_of_host": (0.0, 0.28, 0.5),
    "offset_in_host": (0.19, 0.89, 2.0),
    "third_host_compactness": (0.44, 0.8, 0.95),
}

_SMOOTHING_SIGMA = 0.5  # Pixels.
_LEVELS_PER_DEVIATION = 16
_ZERO_LEVEL = 128  # The uint8 level of the mean intensity.
_MIN_AREA = 4  # Pixels.
_ORIENTATION_HALF_AREA = 8  # Pixels. Downweights small shapes, which align with the pixel grid.
_MIN_AREA_RATIO = 2  # Of the reference ancestor to the shape.
_FILL_PRIOR = 0.25  # The fill attribute of a shape of zero depth.
_MAX_ANCESTOR_DISTANCE = 64  # Tree edges.
_ATTRIBUTE_COUNT = len(KNOTS)


# Columns of `subtree_stats` and `geometry`. An orientation is the cosine and sine of twice its
# angle, scaled by the anisotropy of the shape.
_EXCESS, _HIGHEST, _LOWEST, _LEAVES, _BORDER = range(5)
_AXIS_RATIO, _COMPACTNESS, _COSINE, _SINE = range(4)


def generate_shape_tables(gray: Array, mask: Array | None, n_jobs: int) -> list[Iterator[Table]]:
    """Return the tables of weights and attributes of the bright shapes and of the dark shapes.

    A shape's weight is the level difference to its parent, reduced by the fraction of its
    perimeter that is on the border of the image or of `mask`.
    """
    parent, level, moments, subtree_stats = _extract_shapes(gray, mask, n_jobs)
    geometry, reference = np.empty((len(parent), 4), np.float32), np.empty(len(parent), np.uint32)
    weight = np.empty(len(parent), np.float32)
    dominant_orientations = _compute_geometry(
        parent, level, moments, subtree_stats, geometry, reference, weight
    )

    def generate_tables(polarity: float) -> Iterator[Table]:
        selected = np.flatnonzero(weight * polarity > 0)
        for first in range(0, len(selected), TABLE_LENGTH):
            nodes = selected[first : first + TABLE_LENGTH]
            table = np.empty((_ATTRIBUTE_COUNT, len(nodes)), np.float32)
            _fill_table(
                nodes,
                polarity,
                level,
                moments,
                subtree_stats,
                geometry,
                reference,
                dominant_orientations,
                table,
            )
            yield np.abs(weight.take(nodes)), table

    return [generate_tables(1.0), generate_tables(-1.0)]


def _extract_shapes(
    gray: Array, mask: Array | None, n_jobs: int
) -> tuple[Array, Array, Array, Array]:
    """Return parents, levels, moments and subtree statistics, after pruning by `_MIN_AREA`."""
    tree = tree_of_shapes(_quantize_plane(gray), n_jobs=n_jobs)
    level = (tree.level - np.float32(_ZERO_LEVEL)) / np.float32(_LEVELS_PER_DEVIATION)
    subtree_stats = np.empty((len(tree), 5), np.float32)
    _accumulate_subtree_stats(
        tree.parent,
        level,
        tree.area,
        tree.node_of_pixel[find_border_pixels(gray.shape, mask)],
        subtree_stats,
    )
    keep = tree.area >= _MIN_AREA
    keep[0] = True
    kept, parent, node_of_pixel = attributes.prune_tree(tree.parent, tree.node_of_pixel, keep)
    del tree
    level, subtree_stats = level.take(kept), subtree_stats.take(kept, axis=0)
    return parent, level, attributes.compute_moments(parent, node_of_pixel), subtree_stats


def _quantize_plane(gray: Array) -> Array:
    levels = apply_gaussian(gray, _SMOOTHING_SIGMA)
    levels *= _LEVELS_PER_DEVIATION
    levels += _ZERO_LEVEL + 0.5
    return levels.astype(np.uint8)


@jit_kernel
def _accumulate_subtree_stats(
    parent: Array, level: Array, area: Array, border_nodes: Array, subtree_stats: Array
) -> None:
    """Fill `subtree_stats`: excess volume, extreme levels, leaf count and border pixel count."""
    for node in range(len(parent)):
        subtree_stats[node, _EXCESS] = subtree_stats[node, _LEAVES] = subtree_stats[
            node, _BORDER
        ] = 0
        subtree_stats[node, _HIGHEST] = subtree_stats[node, _LOWEST] = level[node]
    for node in border_nodes:
        subtree_stats[node, _BORDER] += 1
    for node in range(len(parent) - 1, 0, -1):
        parent_node = as_index(parent[node])
        step = level[node] - level[parent_node]
        subtree_stats[node, _LEAVES] = max(subtree_stats[node, _LEAVES], np.float32(1))
        subtree_stats[parent_node, _EXCESS] += subtree_stats[node, _EXCESS] + step * np.float32(
            area[node]
        )
        subtree_stats[parent_node, _HIGHEST] = max(
            subtree_stats[parent_node, _HIGHEST], subtree_stats[node, _HIGHEST]
        )
        subtree_stats[parent_node, _LOWEST] = min(
            subtree_stats[parent_node, _LOWEST], subtree_stats[node, _LOWEST]
        )
        subtree_stats[parent_node, _LEAVES] += subtree_stats[node, _LEAVES]
        subtree_stats[parent_node, _BORDER] += subtree_stats[node, _BORDER]


@jit_inline
def _normalize_softly(orientation: complex, softness: float) -> complex:
    return orientation * (1 / (abs(orientation) + softness))


@jit_kernel
def _compute_geometry(
    parent: Array,
    level: Array,
    moments: Array,
    subtree_stats: Array,
    geometry: Array,
    reference: Array,
    weight: Array,
) -> tuple[complex, complex]:
    """Fill `geometry`, `reference` and the signed `weight`. Return the dominant orientations."""
    twofold, fourfold, total = 0j, 0j, 1e-9
    for node in range(len(parent)):
        area, yy, xy, xx = moments[node, 0], moments[node, 3], moments[node, 4], moments[node, 5]
        orientation = complex(xx - yy, 2 * xy) * (1 / (xx + yy))
        anisotropy = np.sqrt(orientation.real**2 + orientation.imag**2)
        root_determinant = np.sqrt(yy * xx - xy * xy)
        geometry[node, _AXIS_RATIO] = 2 * root_determinant / ((xx + yy) * (1 + anisotropy))
        geometry[node, _COMPACTNESS] = area / (4 * np.pi * root_determinant)
        geometry[node, _COSINE], geometry[node, _SINE] = orientation.real, orientation.imag

        ancestor = as_index(parent[node])
        step = level[node] - level[ancestor]
        for _ in range(_MAX_ANCESTOR_DISTANCE):
            if ancestor == 0 or moments[ancestor, 0] >= _MIN_AREA_RATIO * area:
                break
            ancestor = as_index(parent[ancestor])
        reference[node] = ancestor
        half_perimeter = np.pi * np.sqrt(2 * (xx + yy))  # Of the ellipse with this inertia.
        weight[node] = step * max(1 - subtree_stats[node, _BORDER] / half_perimeter, 0.0)
        orientation_weight = abs(weight[node]) * area / (area + _ORIENTATION_HALF_AREA)
        twofold += orientation_weight * orientation
        fourfold += orientation_weight * orientation * orientation
        total += orientation_weight
    return _normalize_softly(twofold * (1 / total), TWOFOLD_SOFTNESS), _normalize_softly(
        fourfold * (1 / total), FOURFOLD_SOFTNESS
    )


@jit_kernel
def _fill_table(
    nodes: Array,
    polarity: float,
    level: Array,
    moments: Array,
    subtree_stats: Array,
    geometry: Array,
    references: Array,
    dominant_orientations: tuple[complex, complex],
    table: Array,
) -> None:
    """Fill the rows of `table` in `KNOTS` order, with one column for each of `nodes`."""
    extreme = _HIGHEST if polarity > 0 else _LOWEST
    for n in range(len(nodes)):
        node = as_index(nodes[n])
        reference = references[node]
        area, depth = moments[node, 0], polarity * (subtree_stats[node, extreme] - level[node])
        conjugate = complex(geometry[node, _COSINE], -geometry[node, _SINE])
        dy, dx = moments[node, 1] - moments[reference, 1], moments[node, 2] - moments[reference, 2]
        yy, xy, xx = moments[reference, 3], moments[reference, 4], moments[reference, 5]
        offset = (dy * dy * xx - 2 * dy * dx * xy + dx * dx * yy) / (yy * xx - xy * xy)
        table[0, n] = geometry[node, _AXIS_RATIO]
        table[1, n] = geometry[node, _COMPACTNESS]
        table[2, n] = polarity * level[node]
        table[3, n] = np.sqrt(np.float32(depth))
        table[4, n] = (
            polarity * subtree_stats[node, _EXCESS] / area + _FILL_PRIOR / _LEVELS_PER_DEVIATION
        ) / (depth + 1 / _LEVELS_PER_DEVIATION)
        table[5, n] = 1 / np.sqrt(subtree_stats[node, _LEAVES])
        table[6, n] = 1 / np.sqrt(np.sqrt(np.float32(area)))
        table[7, n] = (conjugate * dominant_orientations[0]).real
        table[8, n] = (conjugate * conjugate * dominant_orientations[1]).real
        table[9, n] = np.sqrt(abs(level[node] - level[reference]))
        table[10, n] = geometry[reference, _AXIS_RATIO]
        table[11, n] = geometry[reference, _COMPACTNESS]
        table[12, n] = (
            conjugate * complex(geometry[reference, _COSINE], geometry[reference, _SINE])
        ).real
        table[13, n] = area / moments[reference, 0]
        table[14, n] = np.sqrt(abs(np.float32(offset)))
        table[15, n] = geometry[references[references[reference]], _COMPACTNESS]
