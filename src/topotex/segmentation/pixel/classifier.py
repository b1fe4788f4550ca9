"""Kernel ridge classification on Nyström landmarks, with the Cauchy kernel ``1 / (1 + d**2)``."""

from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array, as_kernel_array
from topotex._core.jit import jit_inline, jit_reduction
from topotex._core.parallel import map_row_bands
from topotex.features.pixel.dense import DenseFeatures
from topotex.segmentation.region.discriminant import draw_samples

MIN_LANDMARK_COUNT = 64

_LANDMARKS_PER_CLASS = 8
_MAX_LANDMARK_COUNT = 512
_RELEVANCE_EXPONENT = 0.3  # Of a feature's between-class fraction of variance, in its gain.
_MIN_RELEVANCE = 0.02  # Added to that fraction.
_JITTER = 1e-7  # Added to the diagonal, for duplicate landmarks.
_CHUNK_POINT_COUNT = 2048  # Grid points per matrix product, which then stays in the CPU cache.
_MIN_CHUNK_HEIGHT = 8  # Grid rows. Each chunk repeats one coarse row.


class LandmarkClassifier(NamedTuple):
    """Class scores that are linear in the kernel values of ``(features - mean) * gain``."""

    mean: Array  # (D,) float32
    gain: Array  # (D,) float32
    landmarks: Array  # (M, D) float32
    weights: Array  # (K, M) float32
    biases: Array  # (K,) float32

    def compute_squared_distances(self, rows: Array) -> Array:
        """Return (M, N): the squared distances from the landmarks to (N, D) feature `rows`."""
        return compute_squared_distances(self.landmarks, (rows - self.mean) * self.gain)

    def score_rows(self, rows: Array) -> Array:
        """Return the (K, N) class scores of (N, D) feature `rows`."""
        kernel_values = 1 / (1 + self.compute_squared_distances(rows))
        return np.asarray(self.weights @ kernel_values + self.biases[:, None])

    def score_grid(self, features: DenseFeatures, n_jobs: int | None = 1) -> Array:
        """Return the (K, h, w) class scores of every point of the fine grid.

        The products with the landmarks are linear, so those of the coarse columns are computed on
        the coarse grid and then interpolated, which halves the cost.
        """
        (height, width), fine_count = features.nodes.shape, features.fine_column_count
        axes = as_kernel_array(-2 * (self.landmarks * self.gain).T, np.float32)
        offsets = 1 + (self.landmarks**2).sum(axis=1) - self.mean @ axes
        scores = np.empty((len(self.weights), height, width), np.float32)
        chunk_height = max(_CHUNK_POINT_COUNT // width // 2 * 2, _MIN_CHUNK_HEIGHT)

        def project_rows(rows: Array, row_axes: Array) -> Array:
            products = rows.reshape(-1, len(row_axes)) @ row_axes
            return np.asarray(products.reshape(*rows.shape[:2], -1))

        def score_band(chunks: slice) -> None:
            for top in range(chunks.start * chunk_height, chunks.stop * chunk_height, chunk_height):
                fine_rows, coarse_rows = features.compute_band(top, top + chunk_height)
                _score_chunk(
                    fine_rows,
                    project_rows(fine_rows, axes[:fine_count]),
                    coarse_rows,
                    project_rows(coarse_rows, axes[fine_count:]),
                    (self.mean, self.gain, offsets, self.biases),
                    self.weights,
                    scores,
                    top,
                )

        map_row_bands(score_band, (-(-height // chunk_height), 4 * chunk_height * width), n_jobs)
        return scores


def compute_squared_distances(first: Array, second: Array) -> Array:
    """Return the (M, N) squared Euclidean distances between (M, D) and (N, D) rows."""
    distances: Array = (-2 * first) @ second.T
    distances += np.einsum("md,md->m", first, first)[:, None]
    distances += np.einsum("nd,nd->n", second, second)
    return np.maximum(distances, 0, out=distances)


def fit_classifier(
    rows: Array,
    weights: Array,
    mean: Array,
    gain: Array,
    *,
    variance: Array,
    ridge: float,
    landmark_count: int = MIN_LANDMARK_COUNT,
) -> LandmarkClassifier:
    """Fit to (N, D) `rows`, with a (K, N) weight for each class and row.

    `mean` and `gain` standardize the features, which then have the (D,) `variance`. Features that
    separate the classes get a larger part of that variance, whose total stays the same.
    """
    weights = (weights / weights.sum()).astype(np.float32)
    row_weights, class_count = weights.sum(axis=0), len(weights)
    scaled = (rows - mean) * gain
    relevance = _compute_relevance(scaled, weights)
    relevance *= np.sqrt(variance.sum() / (relevance**2 @ variance))
    scaled *= relevance
    landmark_count = max(landmark_count, _LANDMARKS_PER_CLASS * class_count)
    landmarks = _select_landmarks(scaled, row_weights, min(landmark_count, _MAX_LANDMARK_COUNT))
    kernel_values = 1 / (1 + compute_squared_distances(landmarks, scaled).astype(float))
    weighted = kernel_values * np.sqrt(row_weights)
    gram = weighted @ weighted.T + ridge / (1 + compute_squared_distances(landmarks, landmarks))
    gram[np.diag_indices_from(gram)] += _JITTER
    coefficients = np.linalg.solve(gram, kernel_values @ (weights - row_weights / class_count).T)
    return LandmarkClassifier(
        mean,
        gain * relevance,
        landmarks,
        as_kernel_array(coefficients.T, np.float32),
        np.zeros(class_count, np.float32),
    )


def _compute_relevance(rows: Array, weights: Array) -> Array:
    class_weights = weights.sum(axis=1)
    class_means = (weights @ rows)[class_weights > 0] / class_weights[class_weights > 0, None]
    within = weights.sum(axis=0) @ (rows * rows) - class_weights[class_weights > 0] @ class_means**2
    between = class_means.var(axis=0)
    fractions = between / (between + within.clip(0) + 1e-9)
    return np.asarray((fractions + _MIN_RELEVANCE) ** _RELEVANCE_EXPONENT, np.float32)


def _select_landmarks(rows: Array, row_weights: Array, count: int) -> Array:
    """Sample rows by weight, and move them by one iteration of k-means."""
    centers = rows[draw_samples(row_weights, count)]
    nearest = (rows @ centers.T - (centers**2).sum(axis=1) / 2).argmax(axis=1)
    membership = (nearest == np.arange(count)[:, None]).astype(np.float32)
    sizes = membership.sum(axis=1, keepdims=True)
    return np.where(sizes > 0, membership @ rows / sizes.clip(1), centers)


@jit_inline
def _add_quarters(first: Array, second: Array, output: Array) -> None:
    for k in range(len(output)):
        output[k] = np.float32(0.25) * (first[k] + second[k])


@jit_reduction
def _score_chunk(
    fine: Array,
    fine_products: Array,
    coarse: Array,
    coarse_products: Array,
    vectors: tuple[Array, Array, Array, Array],
    weights: Array,
    scores: Array,
    top: int,
) -> None:
    """Complete the products with the landmarks to kernel values, and write the rows from `top`."""
    mean, gain, offsets, biases = vectors
    height, width, fine_count = fine.shape
    coarse_height, coarse_width, landmark_count = coarse_products.shape
    coarse_mean, coarse_gain = mean[fine_count:], gain[fine_count:]
    line = np.empty((coarse_width, coarse.shape[2]), np.float32)
    line_products = np.empty((coarse_width, landmark_count), np.float32)
    values = np.empty(landmark_count, np.float32)
    for y in range(height):
        upper, lower = y >> 1, min((y + 1) >> 1, coarse_height - 1)
        _add_quarters(coarse[upper].ravel(), coarse[lower].ravel(), line.ravel())
        _add_quarters(
            coarse_products[upper].ravel(), coarse_products[lower].ravel(), line_products.ravel()
        )
        for x in range(width):
            left, right = x >> 1, min((x + 1) >> 1, coarse_width - 1)
            own, first, second, norm = fine[y, x], line[left], line[right], np.float32(0)
            for k in range(fine_count):
                scaled = (own[k] - mean[k]) * gain[k]
                norm += scaled * scaled
            for k in range(len(first)):
                scaled = (first[k] + second[k] - coarse_mean[k]) * coarse_gain[k]
                norm += scaled * scaled
            own, first, second = fine_products[y, x], line_products[left], line_products[right]
            for m in range(landmark_count):
                values[m] = np.float32(1) / (norm + offsets[m] + own[m] + first[m] + second[m])
            for k in range(len(weights)):
                score, class_weights = biases[k], weights[k]
                for m in range(landmark_count):
                    score += class_weights[m] * values[m]
                scores[k, top + y, x] = score
