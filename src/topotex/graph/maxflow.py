"""Minimum cuts by the algorithm of Boykov and Kolmogorov (PAMI 26(9), 2004).

Two search trees grow from the terminals along arcs with residual capacity. An arc between the trees
completes an augmenting path. Nodes whose parent arc saturates become orphans, and are either
adopted by another node of their tree or freed. The trees are reused for the next path.

The bands of a large graph are first solved independently, in parallel. The edges between bands
then receive their capacities, and the search continues with the same trees.
"""

from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array, as_kernel_array
from topotex._core.jit import as_index, jit_inline, jit_kernel
from topotex._core.parallel import map_ordered
from topotex.graph.topology import Graph

_FREE, _SOURCE, _SINK = 0, 1, -1  # Values of `tree`.
_TERMINAL, _ORPHAN = -1, -2  # Values of `parent_arc` for a node that has no parent node.
_INFINITY = 1 << 30


class WorkLimitExceededError(Exception):
    """The search traversed more arcs than `max_arcs_per_node` allows."""


class _SearchState(NamedTuple):
    residual: Array  # (2E,): each arc's residual capacity.
    excess: Array  # (N,): residual capacity from the source minus that to the sink.
    tree: Array  # (N,): _FREE, _SOURCE or _SINK.
    parent_arc: Array  # (N,): the arc from a node to its parent.
    timestamp: Array  # (N,): the augmentation at which `depth` was last valid.
    depth: Array  # (N,): the arc count from a node to its terminal.
    is_active: Array  # (N,): whether the tree may be able to grow from a node.


def find_min_cut(
    graph: Graph,
    excess: Array,
    capacity: Array,
    n_jobs: int | None = 1,
    max_arcs_per_node: int = _INFINITY,
) -> Array:
    """Return (N,) bool: the smallest source side of a minimum cut.

    `excess` is each node's capacity from the source minus that to the sink, and `capacity` is each
    edge's capacity in both directions. Raise WorkLimitExceededError if a search traverses more
    than `max_arcs_per_node` arcs for each of its nodes.
    """
    capacity, node_count, bands = as_kernel_array(capacity, np.float64), len(excess), graph.bands
    state = _SearchState(
        residual=np.empty(len(graph.head)),
        excess=np.array(excess, np.float64),
        tree=np.empty(node_count, np.int8),
        # Initialized here, because the search in one band reads this array in adjacent bands.
        parent_arc=np.full(node_count, _TERMINAL, np.int32),
        timestamp=np.empty(node_count, np.int32),
        depth=np.empty(node_count, np.int32),
        is_active=np.empty(node_count, bool),
    )
    band_edges = np.split(graph.edges_by_band, graph.band_starts[1:])
    cross_edges = graph.cross_band_edges
    cross_arcs = graph.arcs_of_edge[cross_edges]
    state.residual[cross_arcs] = 0

    def maximize_flow(start: int, stop: int, time: int) -> int:
        time = _maximize_flow(graph, state, start, stop, time, max_arcs_per_node * (stop - start))
        if time < 0:
            raise WorkLimitExceededError
        return time

    def solve_band(band: int) -> int:
        _initialize_trees(graph, capacity, band_edges[band], *bands[band], state)
        return maximize_flow(*bands[band], 0)

    thread_count = n_jobs if len(bands) > 1 else 1
    time = max(map_ordered(solve_band, range(len(bands)), thread_count), default=0)
    if len(cross_edges):
        state.residual[cross_arcs] = capacity[cross_edges, None]
        state.is_active[graph.edges[cross_edges]] = True
        maximize_flow(0, node_count, time)
    return np.equal(state.tree, _SOURCE)


@jit_kernel
def _initialize_trees(
    graph: Graph, capacity: Array, edges: Array, start: int, stop: int, state: _SearchState
) -> None:
    """Set the residuals of a band's `edges`, and make each node with nonzero excess a root."""
    residual, excess, tree, _, timestamp, depth, is_active = state
    endpoints, arcs_of_edge = graph.edges, graph.arcs_of_edge
    for edge in edges:  # Augment the paths of one edge, which need no search.
        first, second = as_index(endpoints[edge, 0]), as_index(endpoints[edge, 1])
        flow = max(min(excess[first], -excess[second], capacity[edge]), 0.0)
        flow -= max(min(excess[second], -excess[first], capacity[edge]), 0.0)
        excess[first], excess[second] = excess[first] - flow, excess[second] + flow
        residual[arcs_of_edge[edge, 0]] = capacity[edge] - flow
        residual[arcs_of_edge[edge, 1]] = capacity[edge] + flow
    for node in range(as_index(start), as_index(stop)):
        tree[node] = (excess[node] > 0) - (excess[node] < 0)
        timestamp[node], depth[node], is_active[node] = 0, 1, False
    for edge in edges:  # A tree can grow only from nodes on its boundary.
        first, second = as_index(endpoints[edge, 0]), as_index(endpoints[edge, 1])
        is_active[first] |= tree[first] != tree[second]
        is_active[second] |= tree[first] != tree[second]


@jit_inline
def _compute_depth(
    node: int, head: Array, parent_arc: Array, timestamp: Array, depth: Array, time: int
) -> int:
    """Return a node's depth, or _INFINITY if an ancestor is an orphan. Cache the path's depths."""
    step_count, ancestor = 0, as_index(node)
    while timestamp[ancestor] != time and parent_arc[ancestor] >= 0:
        step_count, ancestor = step_count + 1, as_index(head[as_index(parent_arc[ancestor])])
    if timestamp[ancestor] != time:
        if parent_arc[ancestor] == _ORPHAN:
            return _INFINITY
        timestamp[ancestor], depth[ancestor] = time, 1
    node_depth, current = step_count + depth[ancestor], as_index(node)
    for step in range(step_count):
        timestamp[current], depth[current] = time, node_depth - step
        current = as_index(head[as_index(parent_arc[current])])
    return node_depth  # type: ignore[no-any-return]


@jit_kernel
def _maximize_flow(
    graph: Graph, state: _SearchState, start: int, stop: int, time: int, arc_budget: int
) -> int:
    """Augment until no path remains among the nodes from `start` to `stop`.

    Return `time` plus the number of augmentations, or -1 if `arc_budget` is exhausted. Each
    iteration starts with no orphans, and with every tree node connected to its terminal by arcs
    with residual capacity. The three stages stay in one function because they share the queues'
    cursors, which are then kept in registers.
    """
    first_arc, head, opposite = graph.first_arc, graph.head, graph.opposite
    residual, excess, tree, parent_arc, timestamp, depth, is_active = state
    ring_mask = 1  # Both queues are ring buffers whose size is a power of two.
    while ring_mask < stop - start:
        ring_mask = 2 * ring_mask + 1
    active, orphans = np.empty(ring_mask + 1, np.uint32), np.empty(ring_mask + 1, np.uint32)
    active_front, active_back = 0, 0
    for node in range(start, stop):
        active[active_back] = node
        active_back += is_active[as_index(node)]

    while active_front < active_back:
        # Growth: attach free neighbors until an arc reaches the other tree.
        node = active[as_index(active_front & ring_mask)]
        side, bridge_arc = tree[node], np.int64(-1)
        if side != _FREE:
            for arc in range(first_arc[node], first_arc[node + 1]):
                neighbor = head[as_index(arc)]
                flow_arc = as_index(arc) if side == _SOURCE else as_index(opposite[as_index(arc)])
                if tree[neighbor] == side or residual[flow_arc] == 0:
                    continue
                if tree[neighbor] != _FREE:
                    bridge_arc = np.int64(flow_arc)
                    break
                tree[neighbor], parent_arc[neighbor] = side, opposite[as_index(arc)]
                timestamp[neighbor], depth[neighbor] = timestamp[node], depth[node] + 1
                active[as_index(active_back & ring_mask)] = neighbor
                active_back += not is_active[neighbor]
                is_active[neighbor] = True
        if bridge_arc < 0:
            is_active[node] = False
            active_front += 1
            continue

        # Augmentation: push the bottleneck capacity along the path, and queue the orphans.
        if arc_budget < 0:
            return -1
        time += 1
        endpoints = (head[opposite[bridge_arc]], head[bridge_arc])
        flow = residual[bridge_arc]
        for is_sink_side in range(2):
            node = endpoints[is_sink_side]
            while parent_arc[node] >= 0:
                up_arc = as_index(parent_arc[node])
                flow = min(flow, residual[up_arc if is_sink_side else as_index(opposite[up_arc])])
                node = head[up_arc]
            flow = min(flow, abs(excess[node]))
        residual[bridge_arc] -= flow
        residual[opposite[bridge_arc]] += flow
        orphan_front, orphan_back = 0, 0
        for is_sink_side in range(2):
            node = endpoints[is_sink_side]
            while parent_arc[node] >= 0:
                up_arc = as_index(parent_arc[node])
                flow_arc = up_arc if is_sink_side else as_index(opposite[up_arc])
                arc_budget -= 1
                residual[flow_arc] -= flow
                residual[opposite[flow_arc]] += flow
                if residual[flow_arc] == 0:
                    parent_arc[node], orphans[orphan_back] = _ORPHAN, node
                    orphan_back += 1
                node = head[up_arc]
            excess[node] -= flow * tree[node]
            if excess[node] == 0:
                parent_arc[node], orphans[orphan_back] = _ORPHAN, node
                orphan_back += 1

        # Adoption: attach each orphan to the valid neighbor of least depth, or free it.
        while orphan_front < orphan_back:
            node = orphans[as_index(orphan_front & ring_mask)]
            orphan_front += 1
            arc_budget -= int(first_arc[node + 1]) - int(first_arc[node])
            side, best_arc, best_depth = tree[node], _ORPHAN, _INFINITY
            for arc in range(first_arc[node], first_arc[node + 1]):
                neighbor = head[as_index(arc)]
                flow_arc = as_index(opposite[as_index(arc)]) if side == _SOURCE else as_index(arc)
                if (tree[neighbor] == side) & (residual[flow_arc] > 0):
                    new_depth = _compute_depth(neighbor, head, parent_arc, timestamp, depth, time)
                    if new_depth < best_depth:
                        best_arc, best_depth = arc, new_depth
            if best_depth < _INFINITY:
                parent_arc[node], timestamp[node], depth[node] = best_arc, time, best_depth + 1
                continue
            tree[node] = _FREE
            for arc in range(first_arc[node], first_arc[node + 1]):
                neighbor = head[as_index(arc)]
                flow_arc = as_index(opposite[as_index(arc)]) if side == _SOURCE else as_index(arc)
                if tree[neighbor] != side:
                    continue
                if residual[flow_arc] > 0 and not is_active[neighbor]:
                    active[as_index(active_back & ring_mask)] = neighbor
                    is_active[neighbor] = True
                    active_back += 1
                if parent_arc[neighbor] == opposite[as_index(arc)]:
                    orphans[as_index(orphan_back & ring_mask)] = neighbor
                    parent_arc[neighbor] = _ORPHAN
                    orphan_back += 1
    return time
