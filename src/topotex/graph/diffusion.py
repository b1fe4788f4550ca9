"""Diffusion of node values over a superpixel graph."""

from functools import partial

import numpy as np

from topotex._core.arrays import Array, as_kernel_array
from topotex._core.jit import as_index, jit_kernel
from topotex.graph.superpixel_graph import SuperpixelGraph

_SELF_WEIGHT = np.float32(0.25)  # Fraction of a node's value that it retains in each step.


def diffuse_values(
    graph: SuperpixelGraph, values: Array, steps: int = 1, *, overwrite: bool = False
) -> Array:
    """Average (N, D) `values` with those of adjacent nodes, weighted by boundary length.

    With `overwrite`, `values` serves as one of the two buffers.
    """
    values, topology = as_kernel_array(values, np.float32), graph.topology
    buffers = np.empty_like(values), values if overwrite else np.empty_like(values)
    diffuse_band = partial(_diffuse_band, topology.first_arc, topology.head, graph.arc_sizes)
    for step in range(steps):
        output = buffers[step % 2]
        graph.map_node_bands(partial(diffuse_band, values, output))
        values = output
    return values


@jit_kernel
def _diffuse_band(
    first_arc: Array,
    head: Array,
    arc_sizes: Array,
    values: Array,
    output: Array,
    start: int,
    stop: int,
) -> None:
    """Write one diffusion step for nodes `start` to `stop`. An isolated node keeps its value."""
    column_count = values.shape[1]
    for node in range(as_index(start), as_index(stop)):
        arc_start, arc_stop = first_arc[node], first_arc[node + as_index(1)]
        total_size = np.float32(0)
        for arc in range(arc_start, arc_stop):
            total_size += arc_sizes[arc]
        self_weight = _SELF_WEIGHT if total_size else np.float32(1)
        for column in range(column_count):
            output[node, column] = self_weight * values[node, column]
        for arc in range(arc_start, arc_stop):
            neighbor = head[arc]
            weight = (np.float32(1) - self_weight) * arc_sizes[arc] / total_size
            for column in range(column_count):
                output[node, column] += weight * values[neighbor, column]
