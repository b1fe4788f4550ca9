"""An undirected graph in compressed sparse row form, partitioned into bands of nodes."""

from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array, as_kernel_array
from topotex._core.jit import as_index, jit_kernel

# Nodes per band. Superpixels are in raster order, so consecutive nodes form a horizontal band.
BAND_NODE_COUNT = 1 << 15


class Graph(NamedTuple):
    """Undirected edges, each also stored as two opposite arcs that are grouped by tail node."""

    edges: Array  # (E, 2): each edge's endpoints.
    first_arc: Array  # (N + 1,): the arcs from node i are first_arc[i] to first_arc[i + 1] - 1.
    head: Array  # (2E,): each arc's destination node.
    opposite: Array  # (2E,): each arc's reverse arc.
    arcs_of_edge: Array  # (E, 2): the arc from an edge's first node to its second, and its reverse.
    edges_by_band: Array  # (E,): edge indices, grouped by band, with cross-band edges last.
    band_starts: Array  # (B + 1,): the start of each group in `edges_by_band`.

    @property
    def bands(self) -> list[tuple[int, int]]:
        """The start and stop node of each band."""
        node_count = len(self.first_arc) - 1
        return [
            (start, min(start + BAND_NODE_COUNT, node_count))
            for start in range(0, node_count, BAND_NODE_COUNT)
        ]

    @property
    def cross_band_edges(self) -> Array:
        """The indices of the edges whose endpoints are in different bands."""
        return self.edges_by_band[self.band_starts[-1] :]

    def expand_to_arcs(self, edge_values: Array) -> Array:
        """Return (2E,) float32: each edge's value on both of its arcs."""
        arc_values = np.empty(len(self.head), np.float32)
        arc_values[self.arcs_of_edge[:, 0]] = arc_values[self.arcs_of_edge[:, 1]] = edge_values
        return arc_values


def build_graph(node_count: int, edges: Array) -> Graph:
    """Return the graph with `node_count` nodes and the (E, 2) `edges`."""
    edges, band_count = as_kernel_array(edges, np.int32), -(-node_count // BAND_NODE_COUNT)
    first_arc = np.zeros(node_count + 1, np.uint32)
    head, opposite, arcs_of_edge = np.empty((3, edges.size), np.uint32)
    arcs_of_edge = arcs_of_edge.reshape(-1, 2)
    _sort_arcs_by_tail(edges, first_arc, head, opposite, arcs_of_edge)
    first_bands, second_bands = (edges // BAND_NODE_COUNT).astype(np.uint16).T
    groups = np.where(first_bands == second_bands, first_bands, np.uint16(band_count))
    edges_by_band = np.argsort(groups, kind="stable").astype(np.uint32)
    band_starts = np.searchsorted(groups[edges_by_band], np.arange(band_count + 1, dtype=np.uint16))
    return Graph(edges, first_arc, head, opposite, arcs_of_edge, edges_by_band, band_starts)


@jit_kernel
def _sort_arcs_by_tail(
    edges: Array, first_arc: Array, head: Array, opposite: Array, arcs_of_edge: Array
) -> None:
    """Fill the arc arrays by a counting sort. `first_arc` must be zeroed."""
    for node in edges.ravel():
        first_arc[as_index(node + 1)] += 1
    for node in range(1, len(first_arc)):
        first_arc[node] += first_arc[node - 1]
    cursors = first_arc.copy()
    for edge in range(len(edges)):
        first, second = as_index(edges[edge, 0]), as_index(edges[edge, 1])
        forward, backward = cursors[first], cursors[second]
        cursors[first], cursors[second] = forward + 1, backward + 1
        head[forward], head[backward] = second, first
        opposite[forward], opposite[backward] = backward, forward
        arcs_of_edge[edge, 0], arcs_of_edge[edge, 1] = forward, backward
