"""The rule that combines the experts, and the class probabilities that follow from it.

A class's fused score at a pixel is the pixel expert's score, minus a penalty if the region expert
chose another class. The penalty is the lower of the two classes' *region weights*, so a class that
the region expert cannot delineate is left to the pixel expert.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from topotex._core.arrays import Array, as_kernel_array
from topotex._core.jit import as_index, jit_kernel
from topotex._core.parallel import map_row_bands
from topotex.features.pixel.dense import PixelGrid
from topotex.graph.superpixel_graph import SuperpixelGraph
from topotex.preprocessing.chunks import run_on_row_chunks

_LABEL_MARGIN = np.float32(1.001)  # A pixel's label's probability over any other's, at least.
_MIN_REFINED_PENALTY = 0.5  # Score. Below it, the pixel expert sets the boundaries anyway.


class ClassScores(Protocol):
    """A source of class probabilities for an image."""

    def compute_probabilities(self, rows: Array, columns: Array) -> Array:
        """Return (K, len(rows), len(columns)) float32 probabilities."""
        ...


def compute_softmax(logits: Array) -> Array:
    """Normalize exponentials over the first axis."""
    values: Array = np.exp(logits - logits.max(axis=0))
    values /= values.sum(axis=0)
    return values


def compute_penalties(region_weights: Array) -> Array:
    """Return the (K, K) penalties, by the region expert's class and the candidate class."""
    penalties = np.minimum.outer(region_weights, region_weights).astype(np.float32)
    np.fill_diagonal(penalties, 0)
    return penalties


def needs_refinement(region_weights: Array) -> bool:
    """Return whether per-pixel boundaries of the region expert would affect the fused result."""
    return bool(compute_penalties(region_weights).max() >= _MIN_REFINED_PENALTY)


class NodeScores:
    """The region expert's probabilities. `compute_node_probabilities` is called on first use."""

    def __init__(
        self, graph: SuperpixelGraph, compute_node_probabilities: Callable[[], Array]
    ) -> None:
        self._graph, self._compute_node_probabilities = graph, compute_node_probabilities

    @cached_property
    def _node_probabilities(self) -> Array:
        return as_kernel_array(self._compute_node_probabilities(), np.float32)

    def compute_probabilities(self, rows: Array, columns: Array) -> Array:
        nodes = self._graph.layers[0][np.ix_(*self._graph.to_working_coordinates(rows, columns))]
        return np.asarray(self._node_probabilities.take(nodes, axis=1))


class FusedScores(NamedTuple):
    """The pixel expert's scores on the fine grid, and the region expert's result."""

    pixel_scores: Array  # (K, h, w) float32
    grid: PixelGrid
    region_index_map: Array  # (H, W) uint8
    penalties: Array  # (K, K) float32
    inverse_temperature: float  # Logits per unit of score.

    def compute_index_map(self, n_jobs: int | None) -> Array:
        """Return the index map of the classes with the highest fused score."""
        height, width = self.region_index_map.shape

        def fuse_band(band: slice) -> Array:
            rows, no_scores = np.arange(height)[band], np.empty((0, 0, 0), np.float32)
            return self._fuse_scores(rows, np.arange(width), self.region_index_map[band], no_scores)

        return np.vstack(map_row_bands(fuse_band, (height, width), n_jobs))

    def compute_probabilities(self, rows: Array, columns: Array) -> Array:
        scores = np.empty((len(self.penalties), len(rows), len(columns)), np.float32)
        self._fuse_scores(rows, columns, self.region_index_map[np.ix_(rows, columns)], scores)
        return compute_softmax(scores * np.float32(self.inverse_temperature))

    def _fuse_scores(self, rows: Array, columns: Array, region_map: Array, scores: Array) -> Array:
        index_map = np.empty(region_map.shape, np.uint8)
        positions = self.grid.locate_pixels(columns, 1)
        _interpolate_scores(
            self.pixel_scores,
            self.grid.locate_pixels(rows, 0),
            positions.astype(np.uint32),
            (positions % 1).astype(np.float32),
            as_kernel_array(region_map, np.uint8),
            as_kernel_array(np.pad(self.penalties.T, ((0, 0), (1, 0))), np.float32),
            index_map,
            scores,
        )
        return index_map


@jit_kernel
def _interpolate_scores(
    pixel_scores: Array,
    row_positions: Array,
    left_columns: Array,
    column_fractions: Array,
    region_map: Array,
    penalties: Array,
    index_map: Array,
    scores: Array,
) -> None:
    """Fill `index_map` with the best classes, and `scores` with all scores unless it is empty."""
    class_count, height, width = pixel_scores.shape
    line = np.empty(width + 1, np.float32)
    fused, best = np.empty(len(left_columns), np.float32), np.empty(len(left_columns), np.float32)
    for y in range(len(row_positions)):
        top, regions, indices = int(row_positions[y]), region_map[y], index_map[y]
        fraction = np.float32(row_positions[y] - top)
        for k in range(class_count):
            upper, lower = pixel_scores[k, top], pixel_scores[k, min(top + 1, height - 1)]
            for x in range(width):
                line[x] = upper[x] + fraction * (lower[x] - upper[x])
            line[width], class_penalties = line[width - 1], penalties[k]
            for x in range(len(fused)):
                left = as_index(left_columns[x])
                score = line[left] + column_fractions[x] * (line[left + as_index(1)] - line[left])
                fused[x] = score - class_penalties[regions[x]]
            for x in range(len(fused)):
                is_better = (k == 0) | (fused[x] > best[x])
                best[x] = fused[x] if is_better else best[x]
                indices[x] = np.uint8(k + 1) if is_better else indices[x]
            for x in range(scores.shape[2]):
                scores[k, y, x] = fused[x]
        for x in range(len(indices)):
            indices[x] = indices[x] if regions[x] else np.uint8(0)


def compute_probability_map(
    scores: ClassScores,
    index_map: Array,
    rows: Array,
    columns: Array,
    n_jobs: int | None,
    class_count: int,
) -> Array:
    """Return (len(rows), len(columns), K) probabilities, in which each pixel's label is greatest.

    The label differs from the best-scored class where a graph cut or a scribble decided it. Masked
    pixels have zeros.
    """
    result = np.empty((len(rows), len(columns), class_count), np.float32)

    def fill_chunk(chunk: slice) -> None:
        indices = index_map[np.ix_(rows[chunk], columns)]
        values = scores.compute_probabilities(rows[chunk], columns)
        is_label = indices == np.arange(1, class_count + 1)[:, None, None]
        rival = np.where(is_label, 0, values).max(axis=0)
        np.maximum(values, is_label * (_LABEL_MARGIN * rival), out=values)
        values *= (indices > 0) / values.sum(axis=0)
        result[chunk] = np.moveaxis(values, 0, 2)

    run_on_row_chunks(fill_chunk, result.shape, n_jobs)
    return result


def compute_uncertainty_map(
    scores: ClassScores, index_map: Array, rows: Array, columns: Array, n_jobs: int | None
) -> Array:
    """Return the scores' probability of any class but each pixel's label, or 0 if it is masked."""
    result = np.empty((len(rows), len(columns)), np.float32)

    def fill_chunk(chunk: slice) -> None:
        indices = index_map[np.ix_(rows[chunk], columns)]
        values = scores.compute_probabilities(rows[chunk], columns)
        own = np.take_along_axis(values, indices[None].astype(np.intp) - 1, axis=0)[0]
        result[chunk] = (1 - own).clip(0, 1) * (indices > 0)

    run_on_row_chunks(fill_chunk, result.shape, n_jobs)
    return result
