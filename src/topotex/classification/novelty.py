"""Novelty scores, and their calibration to a false rejection rate.

Two statistics are blended. The distance to the nearest example needs no validation data. The
kernel score ranks unseen classes better, but its threshold must come from leave-one-out scores, so
its weight grows with their count.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import linalg

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.classification.distances import compute_diagonal_shift

DEFAULT_FALSE_REJECTION_RATE = 0.05
REJECTION_RATES = np.array([0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5])

# For each rate, the distance between images of one class that is exceeded that often in a diverse
# collection, relative to that at the default rate.
_PRIOR_RADIUS_RATIOS = np.array([1.15, 1.06, 1.04, 1.0, 0.96, 0.9, 0.84, 0.79])
_PRIOR_EXAMPLE_COUNT = 6  # The weight of the prior, in leave-one-out examples.
# The distance between adjacent classes over the prior radius, and the factor that the radius gets.
_CLASS_SEPARATIONS, _RADIUS_FACTORS = (0.85, 1.1), (0.95, 1.0)
_LEAVE_ONE_OUT_BIAS = 0.07  # Relative excess of held-out scores, times the examples per class.
_VARIANCE_WEIGHT = 2.0  # Of the class variance in the kernel score, against the score deficit.
_SPREAD_EXPONENT = 0.3  # 0 treats all classes as equally diverse, and 1 trusts their examples.
_NOISE_VARIANCE = 0.01  # Of a class's Gaussian process, relative to the kernel's diagonal of 1.
_MIN_VARIANCE = 1e-6  # In the same unit. An indefinite kernel can yield negative variances.
_MIN_THRESHOLD = 1e-3


class NoveltyCalibration(NamedTuple):
    """The thresholds of both statistics, for each false rejection rate in `rates`."""

    rates: Array
    radii: Array  # Of the distance to the nearest example.
    score_thresholds: Array  # Of the kernel score.
    score_weight: float  # Of the kernel score in the blend.

    def validate_rate(self, rate: float) -> None:
        """Raise unless there is a threshold for the false rejection rate `rate`."""
        if len(self.rates) == 1 and rate != self.rates[0]:
            raise TopotexError(
                f"this classifier has only a threshold for a false rejection rate of "
                f"{self.rates[0]:g}: train it again to use {rate}"
            )
        if not self.rates[0] <= rate <= self.rates[-1]:
            raise TopotexError(
                f"false_rejection_rate must be from {self.rates[0]:g} to {self.rates[-1]:g}, "
                f"got {rate}"
            )

    def compute_novelty(self, distances: Array, scores: Array | None, rate: float) -> Array:
        """Return scores that exceed 1 for about the fraction `rate` of known rows."""
        self.validate_rate(rate)
        novelty = (1 - self.score_weight) * distances / np.interp(rate, self.rates, self.radii)
        if scores is not None:
            threshold = np.interp(rate, self.rates, self.score_thresholds)
            novelty += self.score_weight * scores / threshold
        return np.asarray(novelty)


class ClassVariances:
    """The posterior variance of one Gaussian process per class: 0 at its examples, 1 far away."""

    def __init__(self, kernel: Array, sorted_classes: Array) -> None:
        starts = np.flatnonzero(np.diff(sorted_classes, prepend=-1))
        self._spans = [slice(*bounds) for bounds in pairwise([*starts, len(kernel)])]
        self._precisions, self._held_out = [], []
        for span in self._spans:
            block = kernel[span, span]
            noise = _NOISE_VARIANCE + compute_diagonal_shift(block)
            self._precisions.append(precision := linalg.inv(block + noise * np.eye(len(block))))
            self._held_out.append(np.maximum(1 / precision.diagonal() - noise, _MIN_VARIANCE))
        spreads = np.array([variances.mean() for variances in self._held_out])
        is_measured = np.bincount(sorted_classes) > 1
        reference = spreads[is_measured].mean() if is_measured.any() else 1
        self._scales = np.where(is_measured, spreads / reference, 1) ** -_SPREAD_EXPONENT

    def compute_scores(self, kernel: Array, memberships: Array, held_out: bool = False) -> Array:
        """Return (N,) kernel scores from the (N, M) kernel and the (N, K) regressed memberships.

        With `held_out`, the rows are the examples, and each is left out of its class.
        """
        variances = np.empty((len(kernel), len(self._spans)))
        for index, (span, precision) in enumerate(zip(self._spans, self._precisions, strict=True)):
            block = kernel[:, span]
            variances[:, index] = 1 - np.einsum("ij,ij->i", block @ precision, block)
            if held_out:
                variances[span, index] = self._held_out[index]
        np.maximum(variances, _MIN_VARIANCE, out=variances)
        deficits = np.maximum(1 - memberships.max(axis=1), 0)
        return np.asarray(deficits + _VARIANCE_WEIGHT * (variances * self._scales).min(axis=1))


def adapt_prior_radius(radius: float, squared_distances: Array, classes: Array) -> float:
    """Shrink `radius` if the classes are near each other, as each is then more compact too."""
    to_other_classes = np.where(classes[:, None] == classes, np.inf, squared_distances)
    separation = np.sqrt(to_other_classes.min(axis=1)).mean() / radius
    return float(radius * np.interp(separation, _CLASS_SEPARATIONS, _RADIUS_FACTORS))


def calibrate_kernel_novelty(
    held_out_scores: Array, covered_fraction: float, prior_radius: float, mean_class_size: float
) -> NoveltyCalibration:
    """Calibrate to leave-one-out kernel scores, which `covered_fraction` of the classes have.

    A held-out example is compared with one example fewer than a new row, so it scores higher.
    """
    radii, count = prior_radius * _PRIOR_RADIUS_RATIOS, len(held_out_scores)
    if not count:
        return NoveltyCalibration(REJECTION_RATES, radii, np.ones(len(radii)), 0.0)
    thresholds = np.maximum(np.quantile(held_out_scores, 1 - REJECTION_RATES), _MIN_THRESHOLD)
    thresholds *= 1 - _LEAVE_ONE_OUT_BIAS / mean_class_size
    weight = covered_fraction * count / (count + _PRIOR_EXAMPLE_COUNT)
    return NoveltyCalibration(REJECTION_RATES, radii, thresholds, weight)


def calibrate_distance_novelty(
    neighbor_distances: Array, prior_radius: float
) -> NoveltyCalibration:
    """Calibrate to the distance from each example to the nearest other one of its class."""
    radii, count = prior_radius * _PRIOR_RADIUS_RATIOS, len(neighbor_distances)
    if count:
        observed = np.quantile(neighbor_distances, 1 - REJECTION_RATES)
        radii = radii + (observed - radii) * count / (count + _PRIOR_EXAMPLE_COUNT)
    return NoveltyCalibration(REJECTION_RATES, radii, np.ones(len(radii)), 0.0)
