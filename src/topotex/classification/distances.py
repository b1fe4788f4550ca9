"""The metrics of classification and clustering, and the distances of their kernels."""

import numpy as np
from scipy import linalg

from topotex._core.arrays import Array
from topotex.features.image.config import FeatureConfig
from topotex.features.image.metrics import (
    SEARCH_BLOCK_WEIGHTS,
    DivergenceMetric,
    Metric,
    ProjectionMetric,
    compute_squared_distances,
    get_default_metric,
)
from topotex.features.image.photometry import COLUMN_NAMES

# The fine view of a magnified texture resembles the coarse view of the original, block by block.
_FINE_VIEW_BLOCKS = ("fine_group", "patches")
_COARSE_VIEW_BLOCKS = ("coarse_group", "coarse_patches")
SCALE_VIEW_BLOCKS = _FINE_VIEW_BLOCKS + _COARSE_VIEW_BLOCKS
_SCALE_VIEW_WEIGHT = 0.45  # Of each of those blocks, in embedding units.
# Factors of the views' squared distances at equal scale. The coarse view has fewer samples, so it
# is noisier.
_FINE_VIEW_FACTOR, _COARSE_VIEW_FACTOR = 1.75, 0.25

# Unlike a search, classification and clustering stay in one collection, so they can use photometry.
_COLLECTION_BLOCK_WEIGHTS = SEARCH_BLOCK_WEIGHTS | {
    "shapes": 0.6,
    "patches": 0.7,
    "colour": 0.5,
    "coarse_patches": 0.45,
    "chroma_patches": 0.6,
    "backbone": 0.9,
    "photometry": 1.0,
}
# Embedding units per unit of each photometric column, by the prefix of its name.
_PHOTOMETRIC_GAINS = {"mean": 1.4, "log_deviation": 0.5, "histogram": 0.6}
_PHOTOMETRIC_GAINS |= {"red_green": 4.5, "yellow_blue": 4.5}
_PHOTOMETRIC_GAINS |= {"red_green_gradient": 0.2, "yellow_blue_gradient": 0.2}
_DIAGONAL_SHIFT_FACTOR = 2.0  # Multiples of the magnitude of the most negative eigenvalue.


def get_classifier_metric(config: FeatureConfig) -> Metric:
    """Return the metric of a classifier of rows of `config`, before it adapts to examples."""
    metric = get_collection_metric(config)
    if isinstance(metric, DivergenceMetric) or "coarse_patches" not in metric.block_weights:
        return metric
    return metric.with_block_weights(dict.fromkeys(SCALE_VIEW_BLOCKS, _SCALE_VIEW_WEIGHT))


def get_collection_metric(config: FeatureConfig) -> Metric:
    """Return the metric of clustering: that of a classifier, without the alignment of scales."""
    metric = get_default_metric(config)
    if isinstance(metric, DivergenceMetric) or "chroma_patches" not in config.block_slices:
        return metric
    weights = {k: w for k, w in _COLLECTION_BLOCK_WEIGHTS.items() if k in config.block_slices}
    gains = np.array([_PHOTOMETRIC_GAINS[name.split(".")[0]] for name in COLUMN_NAMES], np.float32)
    return ProjectionMetric(config, weights, {**metric.arrays, "photometry.gains": gains})


def compute_kernel_distances(metric: ProjectionMetric | None, a: Array, b: Array) -> Array:
    """Return the (A, B) float64 squared distances between embeddings.

    Photometry is bounded, and the scale views are aligned, so the result is not Euclidean.
    """
    a, b = a.astype(float), b.astype(float)
    if metric is None:
        return compute_squared_distances(a, b)
    spans, total = metric.embedding_slices, np.zeros((len(a), len(b)))
    is_euclidean = np.ones(a.shape[1], bool)
    if columns := spans.get("photometry"):
        photometric = compute_squared_distances(a[:, columns], b[:, columns])
        total += saturate_distances(photometric, metric.block_weights["photometry"])
        is_euclidean[columns] = False
    if has_scale_views(metric):
        fine, coarse = (
            np.r_[*(spans[name] for name in names)]
            for names in (_FINE_VIEW_BLOCKS, _COARSE_VIEW_BLOCKS)
        )
        total += _align_scale_views(a, b, fine, coarse)
        is_euclidean[fine] = is_euclidean[coarse] = False
    total += compute_squared_distances(a[:, is_euclidean], b[:, is_euclidean])
    return total


def has_scale_views(metric: ProjectionMetric) -> bool:
    """Return whether the embeddings of `metric` contain all of `SCALE_VIEW_BLOCKS`."""
    return all(name in metric.embedding_slices for name in SCALE_VIEW_BLOCKS)


def remove_scale_views(metric: ProjectionMetric) -> ProjectionMetric:
    """Return `metric` with the weights that `get_collection_metric` gives the patch blocks."""
    weights = {name: _COLLECTION_BLOCK_WEIGHTS.get(name, 0.0) for name in SCALE_VIEW_BLOCKS}
    return metric.with_block_weights(weights) if has_scale_views(metric) else metric


def _align_scale_views(a: Array, b: Array, fine: Array, coarse: Array) -> Array:
    """Return the smallest squared distances of three alignments of the columns of both views.

    The images have either the same scale, or one is a magnification of the other.
    """
    unshifted = _FINE_VIEW_FACTOR * compute_squared_distances(a[:, fine], b[:, fine])
    unshifted += _COARSE_VIEW_FACTOR * compute_squared_distances(a[:, coarse], b[:, coarse])
    shifted = np.minimum(
        compute_squared_distances(a[:, fine], b[:, coarse]),
        compute_squared_distances(a[:, coarse], b[:, fine]),
    )
    shifted *= 2  # A shifted alignment compares half of the columns.
    return np.minimum(shifted, unshifted, out=shifted)


def compute_diagonal_shift(kernel: Array) -> float:
    """Return a term for the diagonal that makes `kernel` positive semidefinite, with a margin.

    The kernel of aligned scale views can be indefinite, and ridge regression diverges if one of
    its eigenvalues cancels the penalty.
    """
    smallest_eigenvalue = linalg.eigvalsh(kernel, subset_by_index=(0, 0))[0]
    return float(_DIAGONAL_SHIFT_FACTOR * max(-smallest_eigenvalue, 0))


def saturate_distances(squared_distances: Array, limit: float) -> Array:
    """Bound distances smoothly by `limit`.

    An image with another exposure or bit depth than all examples is then about equally far from
    each in photometry, and its texture decides its class.
    """
    return np.asarray(-(limit**2) * np.expm1(squared_distances / -(limit**2)))
