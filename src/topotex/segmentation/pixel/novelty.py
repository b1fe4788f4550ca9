"""Novelty: how unlike the training images' the dense features of an image are, from 0 to 1.

It is the greater of two measures. The fraction of outlying pixels detects a foreign structure. The
shift of the mean detects another specimen, each of whose pixels could occur in the training images.
"""

from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex.features.pixel.shape_profile import LARGE_SHAPE_COLUMNS
from topotex.segmentation.pixel.training import compute_standardization

_RIDGE = 0.01  # Variance, in standardized units.
_SMALL_PIXEL_COUNT = 25_000  # Training pixels at which the limit is doubled.
_MIN_SQUARED_DISTANCE = 1e-3  # Added to the quantiles, which are 0 for flat images.
_FOLD_COUNT = 5
_QUANTILE = 0.95  # Of the training rows' distances, above which a row is novel.
_HALF_NOVELTY_SHIFT = 1.25  # The squared whitened distance of a mean whose novelty is 0.5.


class NoveltyModel(NamedTuple):
    """A Gaussian over feature rows, and a limit on the Mahalanobis distance from it."""

    mean: Array  # (D,) float32
    whitening: Array  # (D, D) float32. A typical held-out row has the squared distance 1.
    max_squared_distance: float

    def compute_squared_distances(self, rows: Array) -> Array:
        whitened = (rows - self.mean) @ self.whitening
        return np.asarray(np.einsum("nd,nd->n", whitened, whitened))

    def compute_novelty(self, rows: Array) -> float:
        fraction = (self.compute_squared_distances(rows) > self.max_squared_distance).mean()
        (shift,) = self.compute_squared_distances(rows.mean(axis=0, keepdims=True))
        return float(max(fraction, shift / (shift + _HALF_NOVELTY_SHIFT)))


def fit_novelty_model(rows: Array, pixel_count: int) -> NoveltyModel:
    """Fit to (N, D) `rows` from all over the training images, in raster order.

    The limit comes from held-out bands of rows. Neighboring rows are correlated, so distances
    within the training data would be lower than those of another image of the same specimen.
    The limit is raised if the images' `pixel_count` is too small to show the specimen's variation.
    """
    folds = np.arange(len(rows)) * _FOLD_COUNT // len(rows)
    distances = [
        _fit_gaussian(rows[folds != fold]).compute_squared_distances(rows[folds == fold])
        for fold in range(_FOLD_COUNT)
    ]
    median, limit = np.quantile(np.concatenate(distances), [0.5, _QUANTILE]) + _MIN_SQUARED_DISTANCE
    unit = float(median) * (1 + _SMALL_PIXEL_COUNT / pixel_count)
    mean, whitening, _ = _fit_gaussian(rows)
    return NoveltyModel(mean, whitening / unit**0.5, float(limit / median))


def _fit_gaussian(rows: Array) -> NoveltyModel:
    # An image has few large shapes, and a slight change of exposure can change them all.
    weights = np.ones(rows.shape[1], np.float32)
    weights[LARGE_SHAPE_COLUMNS] = 0
    mean, gain = compute_standardization(rows, weights)
    covariance = np.cov(((rows - mean) * gain).T) + _RIDGE * np.eye(len(mean))
    whitening = gain[:, None] * np.linalg.cholesky(np.linalg.inv(covariance))
    return NoveltyModel(mean, whitening.astype(np.float32), np.inf)
