"""Training of the pixel expert, for one image and for a model alike."""

from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex.preprocessing.scribbles import ScribblePixels
from topotex.segmentation.pixel.classifier import (
    MIN_LANDMARK_COUNT,
    LandmarkClassifier,
    fit_classifier,
)
from topotex.segmentation.region.self_training import TrainingSet, run_self_training

UNLABELED_SAMPLE_COUNT = 1500  # Pixels per image.

_SCRIBBLE_SAMPLE_COUNT = 1200  # Pixels per image, over all classes.
_MIN_CLASS_SAMPLE_COUNT = 50
_MIN_DEVIATION = np.float32(2e-4)  # Added to each feature's standard deviation.
_SCRIBBLE_WEIGHT = 0.5  # Of the total weight in the refit.
_PSEUDO_LABEL_REGION_WEIGHT = 0.8  # Of the region expert's weight in the final result.
_MIN_CLASS_FRACTION = 1e-3
_LANDMARK_STEP, _MAX_LANDMARK_STEP_COUNT = 32, 3  # Landmarks; steps.
_ERROR_RATE_PER_LANDMARK_STEP = 0.0125


class _Round(NamedTuple):
    ridge: float
    prior_weight: float  # Score per nat of a class's predicted area fraction.


# Scribbles are balanced between classes, so without a prior the rare classes would be too large.
_ROUNDS = (_Round(1e-3, 0.07), _Round(3e-4, 0.04))


class PixelSamples(NamedTuple):
    """Feature rows of scribbled pixels, and of pixels from all over the images."""

    scribbled: Array  # (N, D)
    class_indices: Array  # (N,)
    unlabeled: Array  # (U, D)
    region_classes: Array  # (U,): the region expert's predictions.


def sample_scribbles(scribbles: ScribblePixels) -> Array:
    """Return the indices of evenly spaced scribbled pixels, with equal limits for all classes."""
    limit = max(_SCRIBBLE_SAMPLE_COUNT // scribbles.class_count, _MIN_CLASS_SAMPLE_COUNT)
    parts = []
    for class_index in range(scribbles.class_count):
        indices = np.flatnonzero(scribbles.class_indices == class_index)
        count = min(len(indices), limit)
        parts.append(indices[np.arange(count) * len(indices) // max(count, 1)])
    return np.concatenate(parts)


def compute_standardization(rows: Array, feature_weights: Array) -> tuple[Array, Array]:
    """Return the mean and gain that give each column of `rows` its weight as its deviation."""
    return rows.mean(axis=0), feature_weights / (rows.std(axis=0) + _MIN_DEVIATION)


def train_pixel_expert(
    samples: PixelSamples,
    feature_weights: Array,
    penalties: Array,
    total_variance: float,
    *,
    round_count: int = len(_ROUNDS),
    add_landmarks: bool = False,
    augmented: Array | None = None,
) -> tuple[LandmarkClassifier, float]:
    """Fit to the scribbles, then refit with pseudo-labels from both experts.

    `penalties` is the (K, K) matrix of the fusion rule. The scaled features have the variance
    `total_variance`, so a smaller value gives a wider kernel. With `add_landmarks`, the refit has
    more landmarks if the first fit misclassifies scribbles. The `augmented` rows, if present,
    replace the unlabeled ones in the refit and take their pseudo-labels.

    Return the classifier, and the first fit's class-balanced error rate on the scribbles.
    """
    classes = np.arange(len(penalties))[:, None]
    feature_weights = feature_weights * np.sqrt(total_variance / (feature_weights**2).sum())
    mean, gain = compute_standardization(samples.unlabeled, feature_weights)
    unlabeled_scores, error_rate = np.empty(0), 0.0

    def fit_round(round_index: int, training_set: TrainingSet) -> LandmarkClassifier:
        nonlocal unlabeled_scores, error_rate
        ridge, prior_weight = _ROUNDS[round_index]
        step_count = min(int(error_rate / _ERROR_RATE_PER_LANDMARK_STEP), _MAX_LANDMARK_STEP_COUNT)
        classifier = fit_classifier(
            *training_set[:2],
            mean,
            gain,
            variance=feature_weights**2,
            ridge=ridge,
            landmark_count=MIN_LANDMARK_COUNT + add_landmarks * step_count * _LANDMARK_STEP,
        )
        if round_index == 0:
            is_wrong = classifier.score_rows(samples.scribbled).argmax(axis=0) != classes
            error_rate = float(np.average(is_wrong, weights=training_set.weights))
        unlabeled_scores = classifier.score_rows(samples.unlabeled)
        fractions = (unlabeled_scores.argmax(axis=0) == classes).mean(axis=1)
        biases = (prior_weight * np.log(fractions + _MIN_CLASS_FRACTION)).astype(np.float32)
        unlabeled_scores += biases[:, None]
        return classifier._replace(biases=biases)

    def predict_pseudo_labels(*_: object) -> TrainingSet:
        region_penalties = _PSEUDO_LABEL_REGION_WEIGHT * penalties[samples.region_classes].T
        one_hot = (unlabeled_scores - region_penalties).argmax(axis=0) == classes
        return TrainingSet(
            samples.unlabeled if augmented is None else augmented,
            one_hot * (len(classes) / one_hot.shape[1]),
        )

    one_hot = samples.class_indices == classes
    classifier = run_self_training(
        TrainingSet(samples.scribbled, one_hot / one_hot.sum(axis=1, keepdims=True).clip(1)),
        fit_round,
        predict_pseudo_labels,
        round_count=round_count,
        scribble_weight=_SCRIBBLE_WEIGHT,
    )
    return classifier, error_rate
