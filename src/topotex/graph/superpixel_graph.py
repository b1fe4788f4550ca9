"""An image at its working scale, represented as a graph of superpixels."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property, partial
from itertools import accumulate, pairwise
from operator import call
from typing import Self

import numpy as np

from topotex._core.arrays import Array, validate_labels
from topotex._core.errors import TopotexError
from topotex._core.parallel import map_subtasks, resolve_thread_count
from topotex.graph.adjacency import find_adjacent_regions, find_overlapping_regions
from topotex.graph.topology import build_graph
from topotex.morphology.region_means import compute_region_means
from topotex.morphology.superpixels import compute_watershed_superpixels, label_connected_regions
from topotex.preprocessing.channel_mixing import (
    ChannelMixing,
    compute_gray_plane,
    compute_texture_planes,
)
from topotex.preprocessing.chunks import run_on_row_chunks
from topotex.preprocessing.filters import apply_gaussian
from topotex.preprocessing.scribbles import ScribblePixels
from topotex.preprocessing.working_scale import resample_planes

# A label image, or a function that computes one from (H, W) or (H, W, C) intensities.
type Layer = Array | Callable[[Array], Array]


class SuperpixelGraph:
    """Layers of superpixels, from fine to coarse, combined into one graph.

    Parameters
    ----------
    planes : (C, H, W) float32
        Normalized intensities at full size.
    mask : (H, W) bool or None
        True at the pixels to include.
    scale : float
        Image pixels per working pixel, along each axis.
    layers : sequence of float or Layer
        The source of each layer's superpixels. A float is the sigma of the watershed.
    n_jobs : int, optional
        Maximum thread count.
    mixing : ChannelMixing, optional
        Defines `gray` and `texture_planes`. By default both are the luminance.

    Attributes
    ----------
    planes : (C, h, w) float32
        The intensities at the working scale.
    layers : list of (h, w) int32
        Each pixel's node, or -1 if it is masked. Node indices are unique across layers.
    areas, centroids, colors : (N,), (N, 2), (N, C) float32
        Each node's pixel count, mean position (y, x) and mean intensities.
    edges, edge_sizes : (E, 2), (E,)
        The first `adjacency_edge_count` edges connect adjacent regions, and their size is the
        boundary length. The rest connect regions of consecutive layers, and their size is the
        pixel count of the overlap.
    """

    def __init__(
        self,
        planes: Array,
        mask: Array | None,
        scale: float,
        layers: Sequence[float | Layer],
        n_jobs: int | None = 1,
        mixing: ChannelMixing | None = None,
    ) -> None:
        self.n_jobs = n_jobs = resolve_thread_count(n_jobs)  # Nested maps share this many threads.
        self.full_planes, self.full_mask, self.scale = planes, mask, scale
        self.full_shape = planes.shape[1:]
        self.planes = resample_planes(planes, scale, n_jobs)
        self.shape = self.planes.shape[1:]
        self.gray = compute_gray_plane(self.planes, mixing, n_jobs)
        self.texture_planes = compute_texture_planes(self.planes, self.gray, mixing)
        is_full_size = self.shape == self.full_shape
        self.mask = mask if mask is None or is_full_size else self._resample_mask(mask)
        self.layers = map_subtasks(self._compute_regions, layers, n_jobs, self.gray.size)
        node_counts = [int(regions.max()) + 1 for regions in self.layers]
        self.first_nodes = [0, *accumulate(node_counts)]
        for regions, first_node in zip(self.layers[1:], self.first_nodes[1:], strict=False):
            regions[regions >= 0] += first_node
        self.run_tasks([self._build_edges, self._compute_node_statistics])

    def run_tasks(self, tasks: Sequence[Callable[[], None]]) -> None:
        """Run `tasks`, on multiple threads if the image is large enough to benefit."""
        map_subtasks(call, tasks, self.n_jobs, self.gray.size)

    def map_node_bands(self, function: Callable[[int, int], None]) -> None:
        """Call `function(start, stop)` with the node range of each band."""
        self.run_tasks([partial(function, *band) for band in self.topology.bands])

    def with_defocus(self, sigma: float) -> Self:
        """Return a shallow copy with `gray` and `texture_planes` blurred by `sigma` pixels."""
        blurred = copy(self)
        blurred.gray = apply_gaussian(self.gray, sigma)
        blurred.texture_planes = [apply_gaussian(plane, sigma) for plane in self.texture_planes]
        return blurred

    def to_working_coordinates(self, y: Array, x: Array) -> tuple[Array, Array]:
        """Return the working pixels that contain the centers of full-size pixels (`y`, `x`)."""
        (height, width), (full_height, full_width) = self.shape, self.full_shape
        return (2 * y + 1) * height // (2 * full_height), (2 * x + 1) * width // (2 * full_width)

    def rasterize_nodes(self, node_values: Array) -> Array:
        """Return (H, W): the value of each pixel's node in the finest layer, and 0 if masked."""
        result = np.empty(self.full_shape, node_values.dtype)
        working_rows, working_columns = self._compute_working_indices()

        def fill_rows(rows: slice) -> None:
            first, last = working_rows[rows][[0, -1]]
            values = node_values.take(self.layers[0][first : last + 1])
            if self.shape != self.full_shape:
                values = values.take(working_columns, axis=1)[working_rows[rows] - first]
            result[rows] = values if self.full_mask is None else values * self.full_mask[rows]

        run_on_row_chunks(fill_rows, self.full_shape, self.n_jobs)
        return result

    def get_superpixels(self) -> Array:
        """Return the finest layer at full size, numbered from 1, with 0 outside the mask."""
        return self.rasterize_nodes(np.arange(1, len(self.areas) + 1, dtype=np.int32))

    @cached_property
    def arc_sizes(self) -> Array:
        """(2E,) float32: `edge_sizes` for each arc."""
        return self.topology.expand_to_arcs(self.edge_sizes)

    def count_seeds(self, scribbles: ScribblePixels) -> Array:
        """Return (K, N): each node's scribbled area for each class, in working pixels."""
        node_count, pixels = len(self.areas), self.to_working_coordinates(scribbles.y, scribbles.x)
        bins = np.concatenate(
            [scribbles.class_indices * node_count + layer[pixels] for layer in self.layers]
        )
        counts = np.bincount(bins, minlength=scribbles.class_count * node_count).astype(np.float32)
        area_ratio = float(np.prod(self.shape) / np.prod(self.full_shape))
        return counts.reshape(-1, node_count) * area_ratio

    def find_border_nodes(self, width: int) -> Array:
        """Return (N,) bool: the nodes within `width` working pixels of the border or the mask."""
        from scipy.ndimage import minimum_filter

        mask = np.ones(self.shape, bool) if self.mask is None else self.mask
        is_border_pixel = ~minimum_filter(mask, 2 * width + 1, mode="constant")
        is_border_node = np.zeros(len(self.areas) + 1, bool)  # The last element is for node -1.
        for layer in self.layers:
            is_border_node[layer[is_border_pixel]] = True
        return is_border_node[:-1]

    def _compute_working_indices(self) -> tuple[Array, Array]:
        """Return the working row of each image row, and the working column of each column."""
        height, width = self.full_shape
        return self.to_working_coordinates(np.arange(height), np.arange(width))

    def _resample_mask(self, mask: Array) -> Array:
        """Return (h, w) bool: the working pixels that contain any pixel of the (H, W) `mask`."""
        for axis, indices in enumerate(self._compute_working_indices()):
            starts = np.searchsorted(indices, np.arange(self.shape[axis])).clip(0, len(indices) - 1)
            mask = np.logical_or.reduceat(mask, starts, axis=axis)
        return mask

    def _compute_regions(self, layer: float | Layer) -> Array:
        """Return one layer's region map, numbered from 0, with -1 outside the mask."""
        if isinstance(layer, float):
            labels = compute_watershed_superpixels(self.gray, layer, self.n_jobs)
            if self.mask is None:
                labels -= 1
                return labels
        else:
            if callable(layer):
                pixels = self.gray if len(self.planes) == 1 else np.moveaxis(self.planes, 0, 2)
                layer = layer(np.clip(pixels, 0, 1))
            elif self.shape != self.full_shape:
                raise TopotexError(
                    f"superpixels that are label images need scale=1, got scale={self.scale:g}"
                )
            labels = validate_labels(layer, self.shape, "superpixels").astype(np.int64) + 1
        return label_connected_regions(labels, self.mask) - 1

    def _compute_node_statistics(self) -> None:
        statistics = [
            [values[start:] for values in compute_region_means(regions, stop, self.planes)]
            for regions, (start, stop) in zip(self.layers, pairwise(self.first_nodes), strict=True)
        ]
        self.areas, self.centroids, self.colors = map(np.concatenate, zip(*statistics, strict=True))

    def _build_edges(self) -> None:
        edge_sets = [find_adjacent_regions(regions) for regions in self.layers]
        self.adjacency_edge_count = sum(len(pairs) for pairs, _ in edge_sets)
        edge_sets += map(find_overlapping_regions, self.layers, self.layers[1:], strict=False)
        self.edges, self.edge_sizes = map(np.concatenate, zip(*edge_sets, strict=True))
        self.topology = build_graph(self.first_nodes[-1], self.edges)
