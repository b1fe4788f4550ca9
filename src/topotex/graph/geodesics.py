"""Shortest-path distances on a graph of superpixels.

`scipy.sparse.csgraph.dijkstra` gives the same labels, but makes each update of an interactive
segmentation 6 to 16% slower on one thread, so Dijkstra's algorithm is implemented here.
"""

from functools import partial

import numpy as np

from topotex._core.arrays import Array, as_kernel_array
from topotex._core.jit import as_index, jit_inline, jit_kernel
from topotex._core.parallel import map_subtasks
from topotex.graph.topology import Graph

_UNREACHABLE_DISTANCE = 1e6  # In the unit of the arc lengths.
_NODE_BIT_COUNT = 32  # The low bits of a heap key, which contain the node index.
_NODE_MASK = (1 << _NODE_BIT_COUNT) - 1


def compute_geodesic_distances(
    graph: Graph, arc_lengths: Array, sources: Array, n_jobs: int | None = 1
) -> Array:
    """Return (K, N) float32: each node's distance from each row of the (K, N) bool `sources`.

    An unreachable node has a large but finite distance.
    """
    distances = as_kernel_array(np.where(sources, 0, _UNREACHABLE_DISTANCE), np.float32)
    run_dijkstra = partial(_run_dijkstra, graph.first_arc, graph.head, arc_lengths)
    map_subtasks(run_dijkstra, list(distances), n_jobs, len(arc_lengths))
    return distances


@jit_inline
def _remove_heap_minimum(heap: Array, new_size: int) -> None:
    """Replace the root of a binary min-heap with its last key, and sift that key down."""
    key, index = heap[new_size], 0
    while 2 * index + 1 < new_size:
        child = 2 * index + 1
        child += heap[as_index(child + 1)] < heap[as_index(child)]
        if heap[as_index(child)] >= key:
            break
        heap[as_index(index)], index = heap[as_index(child)], child
    heap[as_index(index)] = key


@jit_inline
def _insert_heap_key(heap: Array, size: int, key: np.int64) -> None:
    """Append `key` to a binary min-heap of `size` keys, and sift it up."""
    index = size
    while index and heap[as_index((index - 1) >> 1)] > key:
        heap[as_index(index)], index = heap[as_index((index - 1) >> 1)], (index - 1) >> 1
    heap[as_index(index)] = key


@jit_kernel
def _run_dijkstra(first_arc: Array, head: Array, arc_lengths: Array, distances: Array) -> None:
    """Lower `distances` in place to the shortest-path distance from its zero elements.

    A heap key is the bit pattern of a distance followed by the node index. Nonnegative floats are
    ordered like their bit patterns, so nodes are finalized in order of distance. A key whose
    distance has since been lowered is skipped.
    """
    distance_bits = distances.view(np.int32)
    heap, size = np.empty(len(head) + len(distances) + 1, np.int64), 0
    for node in range(len(distances)):
        heap[size] = node
        size += distances[node] == 0
    while size:
        key, size = heap[0], size - 1
        _remove_heap_minimum(heap, size)
        node = as_index(key & _NODE_MASK)
        if key >> _NODE_BIT_COUNT != distance_bits[node]:
            continue
        for arc in range(first_arc[node], first_arc[node + as_index(1)]):
            neighbor, distance = head[arc], distances[node] + arc_lengths[arc]
            if distance < distances[neighbor]:
                distances[neighbor] = distance
                key = np.int64(distance_bits[neighbor]) << _NODE_BIT_COUNT | np.int64(neighbor)
                _insert_heap_key(heap, size, key)
                size += 1
