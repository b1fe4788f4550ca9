"""Minimum cuts with a running time that is linear in the size of the graph.

If the unary costs barely distinguish the labels, as in noise, augmenting paths span the image and
the time per node of an exact cut grows with the graph. Such a cut is first solved on a coarsened
graph. That solution fixes the nodes on band boundaries, except those near the coarse cut, so the
exact cut of the remaining nodes has only short paths.
"""

import numpy as np

from topotex._core.arrays import Array
from topotex.graph.maxflow import WorkLimitExceededError, find_min_cut
from topotex.graph.topology import Graph, build_graph
from topotex.preprocessing.intensity import generate_golden_sequence

_WORK_LIMIT = 60  # Arcs traversed per node before an exact cut is abandoned.
_REFINEMENT_RADIUS = 4  # Edges from the coarse cut within which no node is fixed.
_MAX_COARSENING_RATIO = 0.9  # Coarse nodes per fine node above which coarsening is skipped.
_TIE_BREAK_SCALE = 1e-6  # Capacity units.


def find_bounded_cut(graph: Graph, excess: Array, capacity: Array, n_jobs: int | None) -> Array:
    """Return the result of `find_min_cut`, or an approximation if it exceeds the work limit."""
    if len(graph.bands) == 1:
        return find_min_cut(graph, excess, capacity)
    try:
        return find_min_cut(graph, excess, capacity, n_jobs, _WORK_LIMIT)
    except WorkLimitExceededError:
        pass  # The traceback holds the search state until this block ends.
    return _find_multilevel_cut(graph, excess, capacity, n_jobs)


def _find_multilevel_cut(graph: Graph, excess: Array, capacity: Array, n_jobs: int | None) -> Array:
    """Solve a coarsened graph recursively, then solve `graph` with its band boundaries fixed."""
    from scipy import sparse

    if len(graph.bands) == 1:
        return find_min_cut(graph, excess, capacity)
    group_count, groups = _group_nodes(graph, excess, capacity)
    if group_count >= _MAX_COARSENING_RATIO * len(excess):
        return find_min_cut(graph, excess, capacity, n_jobs)
    first, second = graph.edges.T
    pairs = np.minimum(groups[first], groups[second]), np.maximum(groups[first], groups[second])
    coarse_edges = sparse.triu(sparse.csr_array((capacity, pairs), (group_count, group_count)), 1)
    coarse_graph = build_graph(group_count, np.stack(coarse_edges.coords, axis=1))
    coarse_excess = np.bincount(groups, excess)
    is_source = _find_multilevel_cut(coarse_graph, coarse_excess, coarse_edges.data, n_jobs)[groups]

    is_near_cut, is_frontier = np.zeros(len(excess), bool), is_source[first] != is_source[second]
    for _ in range(_REFINEMENT_RADIUS):
        is_near_cut[graph.edges[is_frontier]] = True
        is_frontier = is_near_cut[first] | is_near_cut[second]
    boundary_nodes = graph.edges[graph.cross_band_edges]
    fixed_nodes, excess = boundary_nodes[~is_near_cut[boundary_nodes]], excess.copy()
    excess[fixed_nodes] = np.where(is_source[fixed_nodes], 1, -1) * (capacity.sum() + 1)
    return find_min_cut(graph, excess, capacity, n_jobs)


def _group_nodes(graph: Graph, excess: Array, capacity: Array) -> tuple[int, Array]:
    """Contract each node's edge of maximum capacity. Return the group count and each node's group.

    A node whose excess outweighs all of its edges has a forced side, and is grouped only with
    nodes that have the same forced side.
    """
    from scipy import sparse

    node_count, (first, second) = len(excess), graph.edges.T
    degrees = np.bincount(first, capacity, node_count) + np.bincount(second, capacity, node_count)
    forced_sides = np.sign(excess) * (abs(excess) >= degrees)
    # Without tie breaking, an area of equal capacities would contract to a single group.
    tie_breaks = _TIE_BREAK_SCALE * generate_golden_sequence(len(capacity))
    weights = (capacity + tie_breaks) * (forced_sides[first] == forced_sides[second])
    max_weights = np.zeros(node_count)
    np.maximum.at(max_weights, graph.edges.ravel(), weights.repeat(2))
    is_maximal = (weights == max_weights[first]) | (weights == max_weights[second])
    contracted = np.flatnonzero((weights > 0) & is_maximal)
    matrix = sparse.coo_array(
        (weights[contracted], (first[contracted], second[contracted])), (node_count, node_count)
    )
    group_count, groups = sparse.csgraph.connected_components(matrix, directed=False)
    return int(group_count), groups
