"""The histograms of Xia, Delon and Gousseau: elongation, compactness, scale and contrast."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex.morphology.attributes import accumulate_subtrees
from topotex.morphology.levels import encode_levels
from topotex.morphology.tree import TreeOfShapes, tree_of_shapes
from topotex.preprocessing.intensity import OUTLIER_THRESHOLD
from topotex.preprocessing.planes import Planes, find_border_pixels

_MAX_LEVEL_COUNT = 256
_LEVELS_PER_DEVIATION = 32  # Quantization of images with more than _MAX_LEVEL_COUNT levels.
_CHUNK_PIXEL_COUNT = 32_768
_PRECHECK_SAMPLE_COUNT = 2048  # Pixels. Enough to detect most high-bit-depth images.
_BIN_EDGE_OFFSET = 1e-4  # Bins. Keeps the many values that are on a bin edge on one side of it.
_MIN_VARIANCE = 1e-9  # A shape with a lower variance is constant.


class QuantizedTree(NamedTuple):
    """A tree of shapes, the (H, W) intensities that it represents, and their mask."""

    tree: TreeOfShapes
    gray: Array
    mask: Array | None


def build_quantized_tree(planes: Planes, n_jobs: int) -> QuantizedTree:
    """Build the tree on the native levels if there are at most 256, and otherwise quantize."""
    gray, _, mask = planes
    if (levels := _encode_native_levels(gray, mask)) is None:
        levels = gray = np.rint((gray + OUTLIER_THRESHOLD) * _LEVELS_PER_DEVIATION).astype(
            np.uint16
        )
    return QuantizedTree(tree_of_shapes(levels, n_jobs=n_jobs), gray, mask)


def _encode_native_levels(gray: Array, mask: Array | None) -> Array | None:
    """Return each pixel's rank among the valid levels, or None if there are too many levels.

    A masked pixel gets the rank of the next higher valid level.
    """
    valid = gray.ravel() if mask is None else gray[mask]
    sample = valid[:: len(valid) // _PRECHECK_SAMPLE_COUNT + 1]
    if len(np.unique(sample)) > _MAX_LEVEL_COUNT:
        return None
    level_indices, values = encode_levels(gray)
    used_indices = (
        np.arange(len(values)) if mask is None else np.flatnonzero(np.bincount(level_indices[mask]))
    )
    if len(used_indices) > _MAX_LEVEL_COUNT:
        return None
    return np.searchsorted(used_indices, np.arange(len(values))).astype(np.uint16)[level_indices]


class LevelLines:
    """The shapes of at least `min_area` pixels, and their attribute histograms."""

    def __init__(self, levels: QuantizedTree, min_area: int) -> None:
        tree, self._gray, self._mask = levels
        self.tree = tree.filter(tree.area >= min_area)
        self._is_included = self.tree.polarity != 0
        if self._mask is not None:  # Exclude shapes that the mask border truncates.
            border_nodes = self.tree.node_of_pixel[find_border_pixels(self._gray.shape, self._mask)]
            node_sums = np.bincount(border_nodes, minlength=len(self.tree))[:, None].astype(
                np.float64
            )
            self._is_included &= accumulate_subtrees(self.tree.parent, node_sums)[:, 0] == 0

    def compute_polarity_histogram(self, values: Array, bin_count: int) -> Array:
        """Return the histogram of per-shape `values` in [0, 1]: dark shapes, then bright."""
        bin_indices = np.minimum(values * bin_count, bin_count - 1).astype(int) + bin_count * (
            self.tree.polarity > 0
        )
        return _normalize_histogram(
            np.bincount(bin_indices[self._is_included], minlength=2 * bin_count)
        )

    def compute_scale_ratio(self, ancestor_count: int) -> Array:
        """Return each shape's area over the mean area of its first ancestors (equation 5)."""
        area, node = self.tree.area, np.arange(len(self.tree))
        total, count = np.zeros(len(node)), np.zeros(len(node))
        for _ in range(ancestor_count):
            exists, node = node != 0, self.tree.parent[node]
            total, count = total + exists * area[node], count + exists
        return area * count / np.maximum(total, 1)

    def compute_contrast_histogram(self, bin_count: int, max_score: float) -> Array:
        """Return the histogram of pixel intensities, standardized within their smallest shape."""
        node_sums = np.zeros((len(self.tree), 3))
        for nodes, gray in self._iterate_pixel_chunks():
            for power, column in enumerate(node_sums.T):
                np.add.at(column, nodes, gray**power)
        area, total, squares = accumulate_subtrees(self.tree.parent, node_sums).T
        mean = total / np.maximum(area, 1)
        variance = squares / np.maximum(area, 1) - mean * mean
        gain = (
            np.where(variance > _MIN_VARIANCE, variance, np.nan) ** -0.5
            * bin_count
            / (2 * max_score)
        )
        counts = np.zeros(bin_count)
        for nodes, gray in self._iterate_pixel_chunks():
            positions = (gray - mean[nodes]) * gain[nodes] + (bin_count / 2 + _BIN_EDGE_OFFSET)
            counts += np.bincount(
                positions[~np.isnan(positions)].clip(0, bin_count - 1).astype(int), None, bin_count
            )
        return _normalize_histogram(counts)

    def _iterate_pixel_chunks(self) -> Iterator[tuple[Array, Array]]:
        """Yield the node indices and intensities of the valid pixels, in chunks of rows."""
        step = _CHUNK_PIXEL_COUNT // self._gray.shape[1] + 1
        for top in range(0, len(self._gray), step):
            rows = slice(top, top + step)
            valid = np.s_[...] if self._mask is None else self._mask[rows]
            nodes, gray = self.tree.node_of_pixel[rows][valid], self._gray[rows][valid]
            yield nodes.ravel().astype(np.intp), gray.ravel().astype(np.float64)


def _normalize_histogram(counts: Array) -> Array:
    return np.divide(counts, counts.sum() or 1)
