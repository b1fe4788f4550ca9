"""The color term: a kernel density estimate of each class's superpixel colors."""

import numpy as np

from topotex._core.arrays import Array
from topotex.segmentation.region.discriminant import draw_samples

_CODEBOOK_SIZE = 96
_KMEANS_SAMPLE_COUNT = 2048  # Superpixels.
_KMEANS_ITERATION_COUNT = 3
_KERNEL_SIGMA = 0.03  # Intensity ranges.
_DENSITY_FLOOR = 0.02  # Bounds the cost of a color that a class never has.


class ColorDensity:
    """Node colors quantized by k-means, so that a class's density is a small matrix product."""

    def __init__(self, colors: Array, areas: Array) -> None:
        from scipy.cluster.vq import vq

        sample = colors[draw_samples(areas, _KMEANS_SAMPLE_COUNT)]
        codebook = sample[:: len(sample) // _CODEBOOK_SIZE].copy()
        for _ in range(_KMEANS_ITERATION_COUNT):  # SciPy's kmeans2 warns about empty clusters.
            members = vq(sample, codebook, False)[0] == np.arange(len(codebook))[:, None]
            is_used = members.any(axis=1)
            codebook[is_used] = (members @ sample)[is_used] / members.sum(axis=1)[is_used, None]
        self._node_clusters = vq(colors, codebook, False)[0]
        squared_distances = ((codebook[:, None] - codebook) ** 2).sum(axis=2)
        kernel = np.exp(squared_distances / (-2 * _KERNEL_SIGMA**2))
        self._kernel = kernel / np.sqrt(kernel.mean())

    def compute_costs(self, weights: Array) -> Array:
        """Return (K, N) negative log densities, from the (K, N) training weights of the nodes."""
        clusters = self._node_clusters
        histograms = np.array([np.bincount(clusters, row, len(self._kernel)) for row in weights])
        costs = -np.log(histograms @ self._kernel + _DENSITY_FLOOR, dtype=np.float32)
        return np.asarray((costs - costs.min(axis=0)).take(clusters, axis=1))
