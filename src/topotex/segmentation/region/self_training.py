"""The training loop: fit to the scribbles, then refit with pseudo-labels.

Scribbles lie in the interior of regions, so the first fit has few samples from region borders.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array


class TrainingSet(NamedTuple):
    """Feature rows, each weighted for each class."""

    features: Array  # (N, D)
    weights: Array  # (K, N). They sum to K, and to 1 for each class if it is balanced.
    class_areas: Array | None = None  # (K,), for the class prior. None is a uniform prior.


def run_self_training[Classifier](
    scribbled: TrainingSet,
    fit_round: Callable[[int, TrainingSet], Classifier],
    predict_pseudo_labels: Callable[[int, Classifier], TrainingSet],
    *,
    round_count: int,
    scribble_weight: float,
) -> Classifier:
    """Return the classifier of the last of `round_count` fits.

    Both callbacks receive the round's index. In each refit the scribbles have the total weight
    `scribble_weight`, and the previous round's pseudo-labels have the rest.
    """
    classifier = fit_round(0, scribbled)
    for round_index in range(1, round_count):
        features, weights, class_areas = predict_pseudo_labels(round_index - 1, classifier)
        parts = scribble_weight * scribbled.weights, (1 - scribble_weight) * weights
        if features is scribbled.features:
            weights = np.add(*parts)
        else:
            features, weights = np.vstack([scribbled.features, features]), np.hstack(parts)
        classifier = fit_round(round_index, TrainingSet(features, weights, class_areas))
    return classifier
