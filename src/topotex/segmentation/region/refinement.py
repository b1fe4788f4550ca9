"""Per-pixel refinement of label boundaries.

Each pixel of a boundary superpixel takes the weighted vote of that superpixel and its neighbors.
A vote decreases with color distance, and with spatial distance relative to the voter's area.
"""

from typing import Any, NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex._core.jit import as_index, jit_inline, jit_kernel
from topotex._core.parallel import map_row_bands
from topotex.graph.superpixel_graph import SuperpixelGraph
from topotex.graph.topology import Graph

# A flat background may have thousands of neighbors. Above _MAX_VOTER_COUNT, only those within
# _VOTER_RADIUS working pixels vote.
_MAX_VOTER_COUNT, _VOTER_RADIUS = 48, 2


class _NodeAttributes(NamedTuple):
    centroids: Array
    areas: Array
    colors: Array
    values: Array
    variances: Array  # Mean squared color difference to the neighbors; 0 in the interior.


def refine_boundaries(graph: SuperpixelGraph, values: Array, index_map: Array) -> None:
    """Refine `index_map` in place. `values` has each node's value in it, then 0 for the mask."""
    nodes = _NodeAttributes(
        graph.centroids, graph.areas, graph.colors, values, np.zeros(len(values), "f4")
    )
    _compute_variances(graph.topology, nodes)
    rows, columns = (
        (np.arange(full) + 0.5) * (side / full) - 0.5
        for side, full in zip(graph.shape, graph.full_shape, strict=True)
    )

    def refine_band(band: slice) -> None:
        coordinates = band.start, rows[band], columns
        _assign_pixels(
            graph.layers[0], graph.topology, nodes, graph.full_planes, *coordinates, index_map
        )

    map_row_bands(refine_band, index_map.shape, graph.n_jobs)


@jit_kernel
def _compute_variances(topology: Graph, nodes: _NodeAttributes) -> None:
    first_arc, head, colors, values = topology.first_arc, topology.head, nodes.colors, nodes.values
    for node in range(len(colors)):
        variance, is_boundary = np.float32(1e-6), False
        for arc in range(first_arc[node], first_arc[node + 1]):
            is_boundary |= values[head[arc]] != values[node]
            for c in range(colors.shape[1]):
                variance += (colors[head[arc], c] - colors[node, c]) ** 2
        if is_boundary:
            nodes.variances[node] = variance / np.float32(first_arc[node + 1] - first_arc[node])


@jit_inline
def _collect_nearby_nodes(layer: Array, y: int, x: int, voters: Array) -> int:
    """Append the distinct nodes around (y, x) to the first voter. Return the voter count."""
    count = 1
    for row in range(max(y - _VOTER_RADIUS, 0), min(y + _VOTER_RADIUS + 1, layer.shape[0])):
        for column in range(max(x - _VOTER_RADIUS, 0), min(x + _VOTER_RADIUS + 1, layer.shape[1])):
            voters[count] = node = layer[as_index(row), as_index(column)]
            is_new = node >= 0
            for k in range(count):
                is_new &= voters[k] != node
            count += is_new
    return count


@jit_kernel
def _assign_pixels(
    layer: Array,
    topology: Graph,
    nodes: _NodeAttributes,
    planes: Array,
    top: int,
    rows: Array,
    columns: Array,
    index_map: Array,
) -> None:
    """`rows` and `columns` are the working coordinates of the image pixels from row `top` on."""
    first_arc, head = topology.first_arc, topology.head
    centroids, areas, colors, values, variances = nodes
    votes, voters = np.zeros(256, np.float32), np.empty(_MAX_VOTER_COUNT + 1, np.int32)
    # The voters' attributes are gathered once for each run of pixels of one node.
    voter_colors = np.empty((len(voters), len(planes)), np.float32)
    voter_columns, inverse_areas, row_terms = np.empty((3, len(voters)), np.float32)
    voter_values, one = np.empty(len(voters), np.uint8), np.float32(1)
    for y, row in enumerate(rows, top):
        gathered_node, count, inverse_variance = -1, 0, one
        for x, column in enumerate(columns):
            node = layer[as_index(row + 0.5), as_index(column + 0.5)]
            if not variances[node]:
                continue
            if node != gathered_node:
                first: Any = np.int64(first_arc[node])
                count, gathered_node, voters[0] = first_arc[node + 1] - first + 1, node, node
                if count > len(voters):
                    count = _collect_nearby_nodes(layer, int(row + 0.5), int(column + 0.5), voters)
                    gathered_node = -1
                else:
                    for k in range(1, count):
                        voters[k] = head[as_index(first + k - 1)]
                inverse_variance = one / variances[node]
                for k in range(count):
                    voter = as_index(voters[k])
                    voter_values[k], voter_columns[k] = values[voter], centroids[voter, 1]
                    inverse_areas[k] = one / np.float32(areas[voter])
                    row_terms[k] = one + (centroids[voter, 0] - row) ** 2 * inverse_areas[k]
                    for c in range(len(planes)):
                        voter_colors[k, c] = colors[voter, c]
            for k in range(count):
                offset, color_distance = voter_columns[k] - np.float32(column), np.float32(0)
                for c in range(len(planes)):
                    difference = voter_colors[k, c] - planes[c, as_index(y), as_index(x)]
                    color_distance += difference * difference
                penalty = row_terms[k] + offset * offset * inverse_areas[k]
                penalty *= one + color_distance * inverse_variance
                votes[voter_values[k]] += one / (penalty * penalty)
            best, best_vote = voter_values[0], np.float32(0)
            for k in range(count):
                vote, votes[voter_values[k]] = votes[voter_values[k]], 0
                best, best_vote = (voter_values[k], vote) if vote > best_vote else (best, best_vote)
            index_map[y, x] = best
