"""Adaptation of a model's dense features to each image's contrast and mean features.

Specimens differ in staining, thickness and focus, and moving an image's feature statistics toward
those of the training images compensates for much of that. But the statistics also depend on the
area fractions: an image of one phase must not be stretched until it shows two. Each image is
therefore adapted only if that does not move it away from the training data.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex.features.pixel.dense import FeatureLayout
from topotex.segmentation.pixel.classifier import LandmarkClassifier
from topotex.segmentation.pixel.training import compute_standardization

_MAX_GAIN = 4.0  # Of the contrast, in either direction.
_MIN_CONTRAST = 1e-3  # Intensity ranges.
_MIN_LEVEL_DEVIATION = 1e-5  # Intensity ranges.
_MEAN_SHIFT_FRACTION = 0.6  # Of a feature's mean difference. Levels are shifted by all of it.
_ADAPTATION_MARGIN = 0.15  # Nats of mean log squared distance by which adapting may be worse.
_MIN_SQUARED_DISTANCE = 1e-3  # Added before the logarithm.


class Adaptation(NamedTuple):
    """The map ``features * gain + offset``."""

    gain: Array  # (D,) float32
    offset: Array  # (D,) float32

    def transform_rows(self, rows: Array) -> Array:
        return np.asarray(rows * self.gain + self.offset)

    def fold_into(self, classifier: LandmarkClassifier) -> LandmarkClassifier:
        """Return the classifier of unadapted features that is equivalent to `classifier`."""
        return classifier._replace(
            mean=(classifier.mean - self.offset) / self.gain, gain=classifier.gain * self.gain
        )


class FeatureStatistics(NamedTuple):
    """The statistics that adaptation matches."""

    mean: Array  # (D,) float32
    contrast: float  # Intensity ranges: the standard deviation of the finest levels.

    def compute_adaptation(
        self, rows: Array, layout: FeatureLayout, *, exposure_only: bool = False
    ) -> Adaptation:
        """Return the map that moves the statistics of an image's `rows` toward these.

        With `exposure_only`, it matches only the contrast and the mean intensities.
        """
        mean, contrast = measure_statistics([rows], layout)
        gain = np.float32(np.clip(self.contrast / contrast, 1 / _MAX_GAIN, _MAX_GAIN))
        gains = gain**layout.gain_exponents
        fractions = np.where(layout.is_level, 1, _MEAN_SHIFT_FRACTION)
        if exposure_only:  # No exposure gives color to a gray image, whose chroma is constant.
            fractions = layout.is_level & (rows.std(axis=0) > _MIN_LEVEL_DEVIATION)
        return Adaptation(gains, fractions.astype(np.float32) * (self.mean - gains * mean))


def measure_statistics(rows_by_image: Sequence[Array], layout: FeatureLayout) -> FeatureStatistics:
    """Return the images' mean features, and the geometric mean of their contrasts."""
    variances = [rows[:, layout.contrast_columns].var(axis=0).mean() for rows in rows_by_image]
    contrast = np.exp(np.log(np.sqrt(variances) + _MIN_CONTRAST).mean())
    mean = np.mean([rows.mean(axis=0) for rows in rows_by_image], axis=0)
    return FeatureStatistics(mean, float(contrast))


def create_identity(column_count: int) -> Adaptation:
    """Return the adaptation that changes nothing."""
    return Adaptation(np.ones(column_count, np.float32), np.zeros(column_count, np.float32))


def select_adaptation(
    rows: Array, adaptation: Adaptation, classifier: LandmarkClassifier
) -> Adaptation:
    """Return `adaptation`, or the identity if `rows` are clearly nearer the landmarks without."""

    def compute_mean_log_distance(candidate: Adaptation) -> float:
        distances = classifier.compute_squared_distances(candidate.transform_rows(rows))
        return float(np.log(distances.min(axis=0) + _MIN_SQUARED_DISTANCE).mean())

    identity = create_identity(rows.shape[1])
    excess = compute_mean_log_distance(adaptation) - compute_mean_log_distance(identity)
    return identity if excess > _ADAPTATION_MARGIN else adaptation


def select_adapted_images(
    scribbled: Sequence[tuple[Array, Array]],
    adaptations: Sequence[Adaptation],
    feature_weights: Array,
) -> Array:
    """Return for each training image whether to adapt it, so as to separate the classes best.

    `scribbled` has each image's (N, D) rows and their (K, N) one-hot classes. The search starts
    from all or none, and then tries to change each image once.
    """
    mean, gain = compute_standardization(np.vstack([r for r, _ in scribbled]), feature_weights)
    moments = []  # By image, choice, power and class.
    for (rows, one_hot), adaptation in zip(scribbled, adaptations, strict=True):
        choices = ((r - mean) * gain for r in (rows, adaptation.transform_rows(rows)))
        moments.append([[one_hot @ r.astype(float) ** p for p in range(3)] for r in choices])
    moment_array, images = np.array(moments), np.arange(len(moments))

    def compute_separation(is_adapted: Array) -> float:
        counts, sums, squares = moment_array[images, is_adapted.astype(np.intp)].sum(axis=0)
        means = sums / counts
        between, within = means.var(axis=0), (squares / counts - means**2).mean(axis=0)
        return float(feature_weights**2 @ (between / (between + within + 1e-9)))

    best = max(images >= 0, images < 0, key=compute_separation)
    for image in images:
        best = max(best, best ^ (images == image), key=compute_separation)
    return best
