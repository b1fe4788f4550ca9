"""The pixel expert of a single image, and its weight against the region expert."""

import math

import numpy as np

from topotex._core.arrays import Array
from topotex.features.pixel.dense import DenseFeatures, PixelGrid, sample_pixels
from topotex.preprocessing.filters import apply_gaussian, upsample_bilinear
from topotex.preprocessing.scribbles import ScribblePixels
from topotex.segmentation.fusion import FusedScores, compute_penalties
from topotex.segmentation.pixel.training import (
    UNLABELED_SAMPLE_COUNT,
    PixelSamples,
    sample_scribbles,
    train_pixel_expert,
)
from topotex.segmentation.region.extended_terms import RegionRecall

BACKBONE_WEIGHT_FACTOR = 0.5  # On the region weights, as tokens make the pixel expert better.

_DECISIVE_REGION_WEIGHT = 0.85  # Score. From here on the pixel expert hardly changes a label.
_BASE_REGION_WEIGHT = 0.076  # Score, at an error rate of 1.
_ERROR_EXPONENT = -0.69
_MIN_ERROR_RATE = 0.02  # Added to each class's error rate.
_CLASS_ERROR_WEIGHT = 0.5  # Of a class's own error rate, against the mean over classes.
_SCRIBBLE_RECALL_EXPONENT = 0.35  # Of the weight from the scribbles. The rest is from the regions.
_HIGH_WEIGHT, _HIGH_WEIGHT_GAIN = 0.5, 3.0  # A mean score; the gain per score above it.
_ACCURATE_PIXEL_FACTOR = 0.65  # On the region weights, if the pixel expert fits all scribbles.
_DOUBLING_ERROR_RATE = 0.05  # The pixel expert's error rate that doubles that factor.
_RESIDUAL_STRIDE, _RESIDUAL_SIGMA = 4, 2.0  # Grid points per cell; cells.
_MIN_RESIDUAL_GAIN = 0.7
_RESIDUAL_GAIN_PER_WEIGHT = 1.2  # Residuals must offset the penalty of a high region weight.
_RESIDUAL_PRIOR = 0.02  # The scribbled fraction of a neighborhood at which half is applied.
_TOTAL_VARIANCE = 0.5  # Of the scaled features.
_INVERSE_TEMPERATURE = 3.0  # Logits per unit of score.
_WORKING_PIXELS_PER_GRID_PIXEL = 0.5


def get_pixel_scale(working_scale: float) -> float:
    """Return the downsampling factor for dense features, whose grid has stride 2 of its own."""
    return max(working_scale * _WORKING_PIXELS_PER_GRID_PIXEL, 1.0)


def compute_region_weights(recall: RegionRecall) -> Array | None:
    """Return each class's region weight, or None if the region expert should decide alone.

    Corrections lie where the region expert fails, so its recall of the scribbles understates its
    accuracy. Its recall of its own regions overstates it. The weight is a blend of both.
    Weights with a high mean are raised, so that one correction at a boundary does not let the pixel
    expert overrule regions that are almost all correct.
    """
    from_scribbles, from_regions = map(_convert_recall_to_weights, recall)
    if from_scribbles.min() >= _DECISIVE_REGION_WEIGHT:
        return None
    weights = from_regions * (from_scribbles / from_regions) ** _SCRIBBLE_RECALL_EXPONENT
    return np.asarray(weights * (1 + _HIGH_WEIGHT_GAIN * max(weights.mean() - _HIGH_WEIGHT, 0)))


def _convert_recall_to_weights(recall: Array) -> Array:
    errors = 1 - recall
    errors = _CLASS_ERROR_WEIGHT * errors + (1 - _CLASS_ERROR_WEIGHT) * errors.mean()
    return np.asarray(_BASE_REGION_WEIGHT * (errors + _MIN_ERROR_RATE) ** _ERROR_EXPONENT)


def fuse_experts(
    features: DenseFeatures,
    grid: PixelGrid,
    scribbles: ScribblePixels,
    region_index_map: Array,
    region_weights: Array,
    mask: Array | None,
    n_jobs: int | None,
) -> FusedScores:
    """Train the pixel expert on one image, and score that image."""
    indices = sample_scribbles(scribbles)
    y, x = sample_pixels(region_index_map.shape, mask, UNLABELED_SAMPLE_COUNT)
    samples = PixelSamples(
        features.gather_rows(*grid.find_nearest_points(scribbles.y[indices], scribbles.x[indices])),
        scribbles.class_indices[indices],
        features.gather_rows(*grid.find_nearest_points(y, x)),
        region_index_map[y, x] - 1,
    )
    penalties = compute_penalties(region_weights * _ACCURATE_PIXEL_FACTOR)
    classifier, error_rate = train_pixel_expert(
        samples, features.layout.weights, penalties, _TOTAL_VARIANCE, add_landmarks=True
    )
    penalties *= 1 + error_rate / _DOUBLING_ERROR_RATE
    scores = classifier.score_grid(features, n_jobs)
    residual_gain = max(_MIN_RESIDUAL_GAIN, _RESIDUAL_GAIN_PER_WEIGHT * region_weights.min())
    _add_local_residuals(scores, grid, scribbles, residual_gain)
    return FusedScores(scores, grid, region_index_map, penalties, _INVERSE_TEMPERATURE)


def _add_local_residuals(
    scores: Array, grid: PixelGrid, scribbles: ScribblePixels, gain: float
) -> None:
    """Add `gain` times the smoothed residuals at the scribbles to the (K, h, w) `scores`.

    A stroke that the classifier cannot fit then still corrects its surroundings.
    """
    y, x = grid.find_nearest_points(scribbles.y, scribbles.x)
    shape = tuple(size // _RESIDUAL_STRIDE + 2 for size in scores.shape[1:])
    cells = np.ravel_multi_index(
        (np.array([y, x]) + _RESIDUAL_STRIDE // 2) // _RESIDUAL_STRIDE, shape
    )
    cell_area = _RESIDUAL_STRIDE**2 * math.prod(grid.image_shape) / scores[0].size  # Pixels.

    def smooth_values(values: Array | None) -> Array:
        sums = np.bincount(cells, values, math.prod(shape)).reshape(shape)
        return apply_gaussian(sums, _RESIDUAL_SIGMA)

    gains = gain / (smooth_values(None) + _RESIDUAL_PRIOR * cell_area)
    for class_index, plane in enumerate(scores):
        fitted = (plane[y, x] + 1 / len(scores)).clip(0, 1)
        residuals = gains * smooth_values((scribbles.class_indices == class_index) - fitted)
        plane += upsample_bilinear(residuals, plane.shape, _RESIDUAL_STRIDE, centered=False)
