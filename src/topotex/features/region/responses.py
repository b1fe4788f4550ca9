"""Superpixel features: mean color, and filter responses pooled by diffusion on the graph."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array, as_kernel_array
from topotex._core.jit import as_index, jit_inline, jit_kernel
from topotex.features.memory import release_freed_memory
from topotex.features.pixel.filter_bank import pad_edges
from topotex.graph.diffusion import diffuse_values
from topotex.graph.superpixel_graph import SuperpixelGraph
from topotex.preprocessing.filters import apply_gaussian
from topotex.preprocessing.intensity import convert_to_opponent
from topotex.preprocessing.planes import Planes
from topotex.preprocessing.pyramid import Pyramid

OCTAVE_COUNT = 3
GRID_ALIGNMENT = 2 ** (OCTAVE_COUNT - 1)  # Pixels. Crops aligned to this have equal features.

_PYRAMID_SIGMA = 1.2  # Pixels.
_SPOT_SIGMA = 1.5  # Pixels. Spots are measured against the mean of this neighborhood.
_VECTOR_WIDTH = 8  # Floats. Diffusion is up to twice as fast on rows padded to a multiple of it.
_RESPONSE_COUNT = 10  # Four edges, four bars, bright spots and dark spots.


class RegionFeatures(NamedTuple):
    """Features per node, by increasing support: its color and extrema, then each pooling level."""

    values: Array  # (N, D) float32
    block_ends: list[int]  # The exclusive end column of the unpooled block and of each level.
    is_oriented: Array  # (D,) bool: the columns that are not rotation-invariant.


def compute_region_features(graph: SuperpixelGraph, pooling_steps: Sequence[int]) -> RegionFeatures:
    """Compute the features of the first layer's nodes after each number of diffusion steps."""
    release_freed_memory(graph.gray.size, len(graph.texture_planes))
    colors = convert_to_opponent(graph.colors)
    channel_count, group_count = colors.shape[1], OCTAVE_COUNT * len(graph.texture_planes)
    width = channel_count + group_count * _RESPONSE_COUNT
    block_ends = [channel_count + 2 + k * width for k in range(len(pooling_steps) + 1)]
    values = np.empty((len(colors), block_ends[-1]), np.float32)

    def fill_color_columns(pooled: Array) -> None:
        values[:, :channel_count], pooled[:, :channel_count] = colors, diffuse_values(graph, colors)
        extrema = _compute_extrema(graph.gray, graph.layers[0], len(colors))
        values[:, channel_count : block_ends[0]] = extrema[1:]

    # One texture plane is pooled at a time, which bounds the memory. The first has the colors too.
    column = 0
    for index, texture_plane in enumerate(graph.texture_planes):
        color_count = 0 if index else channel_count
        pool_width = color_count + OCTAVE_COUNT * _RESPONSE_COUNT
        padded_width = -(-pool_width // _VECTOR_WIDTH) * _VECTOR_WIDTH
        pooled = np.zeros((len(colors), padded_width), np.float32)
        tasks = _create_octave_tasks(graph, texture_plane, pooled[:, color_count:pool_width])
        graph.run_tasks(tasks if index else [*tasks, partial(fill_color_columns, pooled)])
        del tasks
        release_freed_memory(graph.gray.size, len(graph.texture_planes))
        for start, steps in zip(block_ends, np.diff([1, *pooling_steps]), strict=False):
            pooled = diffuse_values(graph, pooled, steps, overwrite=True)
            graph.map_node_bands(
                partial(_separate_orientation, pooled, color_count, values, start + column)
            )
        column += pool_width
    is_oriented_in_pool = [False] * channel_count + ([False] * 6 + [True] * 4) * group_count
    return RegionFeatures(
        values,
        block_ends,
        np.array([False] * block_ends[0] + is_oriented_in_pool * len(pooling_steps)),
    )


def compute_root_responses(graph: SuperpixelGraph) -> Array:
    """Return (N, 10 * OCTAVE_COUNT) mean square roots of responses, after one diffusion step."""
    roots = np.empty((len(graph.areas), OCTAVE_COUNT * _RESPONSE_COUNT), np.float32)
    graph.run_tasks(_create_octave_tasks(graph, graph.gray, roots))
    return roots


def _create_octave_tasks(
    graph: SuperpixelGraph, texture_plane: Array, roots: Array
) -> list[Callable[[], None]]:
    """Return one task per octave, which fills that octave's columns of `roots`."""
    pyramid = Pyramid(Planes(texture_plane), _PYRAMID_SIGMA)

    def fill_octave_columns(octave: int) -> None:
        plane = pyramid[octave].gray
        sums = np.zeros((len(graph.areas) + 1, _RESPONSE_COUNT + 1), np.float32)
        nodes = as_kernel_array(graph.layers[0][:: 2**octave, :: 2**octave], np.int32)
        _add_responses(pad_edges(plane), apply_gaussian(plane, _SPOT_SIGMA), nodes, sums)
        # A small node may contain no pixel of a coarse octave, and then has zero weight.
        sums /= np.maximum(sums[:, -1:], 1)
        means = diffuse_values(graph, sums[1:])
        columns = roots[:, octave * _RESPONSE_COUNT :][:, :_RESPONSE_COUNT]
        np.divide(means[:, :-1], np.maximum(means[:, -1:], 1e-6), out=columns)

    return [partial(fill_octave_columns, octave) for octave in range(OCTAVE_COUNT)]


@jit_kernel
def _compute_extrema(gray: Array, nodes: Array, count: int) -> Array:
    """Return each node's minimum and maximum in row ``node + 1``. They detect small particles."""
    extrema = np.empty((count + 1, 2), np.float32)
    for row in range(count + 1):
        extrema[row, 0], extrema[row, 1] = np.inf, -np.inf
    for y in range(gray.shape[0]):
        for x in range(gray.shape[1]):
            row = as_index(nodes[y, x] + 1)
            extrema[row, 0] = min(extrema[row, 0], gray[y, x])
            extrema[row, 1] = max(extrema[row, 1], gray[y, x])
    return extrema


@jit_kernel
def _add_responses(padded: Array, local_mean: Array, nodes: Array, sums: Array) -> None:
    """Add each pixel's responses, and a count of 1, to ``sums[node + 1]``."""
    height, width = nodes.shape
    row_responses, zero = np.empty((_RESPONSE_COUNT, width), np.float32), np.float32(0)
    for y in range(height):
        middle = padded[y + 1, 1:]
        for direction in range(4):
            dy, dx = min(direction, 1), min(2 - direction, 1)
            forward, backward = padded[y + 1 + dy, 1 + dx :], padded[y + 1 - dy, 1 - dx :]
            edge, bar = row_responses[direction], row_responses[4 + direction]
            gain = np.float32(1 / np.sqrt(dy * dy + dx * dx))
            for x in range(width):
                edge[x] = np.sqrt(abs(forward[x] - backward[x]) * gain)
            for x in range(width):
                bar[x] = np.sqrt(abs(forward[x] + backward[x] - middle[x] - middle[x])) * gain
        for k in range(2):
            spot, sign, mean = row_responses[8 + k], np.float32(1 - 2 * k), local_mean[y]
            for x in range(width):
                excess = sign * (middle[x] - mean[x])
                spot[x] = np.sqrt(excess if excess > zero else zero)
        for x in range(width):
            row = as_index(nodes[y, x] + 1)
            for k in range(_RESPONSE_COUNT):
                sums[row, k] += row_responses[k, x]
            sums[row, _RESPONSE_COUNT] += 1


@jit_inline
def _decompose_orientations(oriented: Array, out: Array, k: int) -> None:
    """Decompose responses at four angles into mean, anisotropy and its two components."""
    axial, diagonal = oriented[0] - oriented[2], oriented[1] - oriented[3]
    out[k] = (oriented[0] + oriented[1] + oriented[2] + oriented[3]) / 4
    out[4 + k] = np.sqrt(axial * axial + diagonal * diagonal)
    out[6 + 2 * k], out[7 + 2 * k] = axial, diagonal


@jit_kernel
def _separate_orientation(
    pooled: Array, channel_count: int, values: Array, column: int, first: int, end: int
) -> None:
    """Write the pooled features of nodes `first` to `end` into `values`, starting at `column`."""
    for node in range(first, end):
        for k in range(channel_count):
            values[node, column + k] = pooled[node, k]
        for start in range(channel_count, pooled.shape[1] - _RESPONSE_COUNT + 1, _RESPONSE_COUNT):
            responses, out = pooled[node, start:], values[node, column + start :]
            _decompose_orientations(responses, out, 0)
            _decompose_orientations(responses[4:], out, 1)
            out[2], out[3] = responses[8], responses[9]
