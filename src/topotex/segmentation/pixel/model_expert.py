"""The pixel expert of a model, and the rule that combines it with the region expert."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex.features.pixel.dense import FeatureLayout
from topotex.segmentation.fusion import compute_penalties
from topotex.segmentation.pixel.adaptation import (
    FeatureStatistics,
    measure_statistics,
    select_adaptation,
    select_adapted_images,
)
from topotex.segmentation.pixel.classifier import LandmarkClassifier
from topotex.segmentation.pixel.novelty import NoveltyModel, fit_novelty_model
from topotex.segmentation.pixel.training import PixelSamples, train_pixel_expert
from topotex.segmentation.validation import (
    FOLD_COUNT,
    NO_FOLD,
    compute_recall,
    fit_inverse_temperature,
    weigh_region_expert,
)

_TOTAL_VARIANCE = 0.25  # Of the scaled features. The kernel is wider than for a single image.
_DEFOCUSED_ROW_STRIDE = 3  # One training row in this many comes from the defocused copy.
_MIN_CLASS_FRACTION = 0.01  # Added to each class's area fraction, for calibration.


class PixelExpert(NamedTuple):
    """The fitted parameters of a model's pixel expert."""

    classifier: LandmarkClassifier
    statistics: FeatureStatistics  # Of the training images.
    novelty_model: NoveltyModel

    def adapt_to_image(
        self, rows: Array, layout: FeatureLayout
    ) -> tuple[LandmarkClassifier, float]:
        """Return the classifier for an image with the sampled `rows`, and its novelty."""
        adaptation = self.statistics.compute_adaptation(rows, layout)
        classifier = select_adaptation(rows, adaptation, self.classifier).fold_into(self.classifier)
        # Full adaptation would disguise another specimen, so novelty allows only for exposure.
        exposure = self.statistics.compute_adaptation(rows, layout, exposure_only=True)
        candidates = rows, exposure.transform_rows(rows)
        return classifier, min(map(self.novelty_model.compute_novelty, candidates))


class FusionRule(NamedTuple):
    """The parameters of `FusedScores`."""

    region_weights: Array  # (K,)
    inverse_temperature: float


class ImageSamples(NamedTuple):
    """What the pixel expert needs of one training image."""

    focused: PixelSamples
    defocused: PixelSamples  # The same pixels of a blurred copy.
    surrounding: Array  # (N, D): the features at a fixed distance from each scribbled pixel.
    folds: Array  # Of the scribbled rows.
    held_out_region_classes: Array  # At those rows, from the region expert without their fold.
    layout: FeatureLayout
    pixel_count: int  # At the features' scale.


def train_model_expert(
    images: Sequence[ImageSamples], class_count: int, region_weight_factor: float
) -> tuple[PixelExpert, FusionRule, Array]:
    """Return the expert, the fusion rule, and each class's held-out recall under that rule."""
    layout, classes = images[0].layout, np.arange(class_count)[:, None]
    unlabeled = [image.focused.unlabeled for image in images]
    statistics = measure_statistics(unlabeled, layout)
    is_adapted = select_adapted_images(
        [(image.focused.scribbled, image.focused.class_indices == classes) for image in images],
        [statistics.compute_adaptation(rows, layout) for rows in unlabeled],
        layout.weights,
    )
    samples, augmented, surrounding = _merge_samples(images, statistics, is_adapted)
    folds = np.concatenate([image.folds for image in images])
    is_held_out = folds != NO_FOLD
    scores = _cross_validate(samples, folds, layout, class_count)[:, is_held_out]
    surrounding_scores = _fit_to_scribbles(samples, layout, class_count).score_rows(surrounding)
    expected = samples.class_indices[is_held_out]
    region_classes = np.concatenate([i.held_out_region_classes for i in images])[is_held_out]
    region_weights = region_weight_factor * weigh_region_expert(
        compute_recall(scores.argmax(axis=0), expected, class_count),
        compute_recall(region_classes, expected, class_count),
        compute_recall(surrounding_scores.argmax(axis=0), samples.class_indices, class_count),
    )
    penalties = compute_penalties(region_weights)
    classifier, _ = train_pixel_expert(
        samples, layout.weights, penalties, _TOTAL_VARIANCE, augmented=augmented
    )

    scores -= penalties[region_classes].T
    predicted = classifier.score_rows(samples.unlabeled) - penalties[samples.region_classes].T
    fractions = np.bincount(predicted.argmax(axis=0), minlength=class_count) / predicted.shape[1]
    inverse_temperature = fit_inverse_temperature(scores, expected, fractions + _MIN_CLASS_FRACTION)
    exposed_rows = [
        statistics.compute_adaptation(rows, layout, exposure_only=True).transform_rows(rows)
        if should_adapt
        else rows
        for rows, should_adapt in zip(unlabeled, is_adapted, strict=True)
    ]
    return (
        PixelExpert(
            classifier,
            statistics,
            fit_novelty_model(np.vstack(exposed_rows), sum(image.pixel_count for image in images)),
        ),
        FusionRule(region_weights, inverse_temperature),
        compute_recall(scores.argmax(axis=0), expected, class_count),
    )


def _merge_samples(
    images: Sequence[ImageSamples], statistics: FeatureStatistics, is_adapted: Array
) -> tuple[PixelSamples, Array, Array]:
    """Adapt the chosen images, and mix defocused rows into the scribbled ones.

    Also return the unlabeled rows with the same mixture, and the surrounding rows.
    """
    parts, augmented, surrounding, replaced = [], [], [], np.s_[1::_DEFOCUSED_ROW_STRIDE]
    for image, should_adapt in zip(images, is_adapted, strict=True):
        adapt, adapt_defocused = (
            statistics.compute_adaptation(copy.unlabeled, image.layout).transform_rows
            if should_adapt
            else np.copy
            for copy in (image.focused, image.defocused)
        )
        scribbled, unlabeled = adapt(image.focused.scribbled), adapt(image.focused.unlabeled)
        scribbled[replaced] = adapt_defocused(image.defocused.scribbled[replaced])
        augmented.append(unlabeled.copy())
        augmented[-1][replaced] = adapt_defocused(image.defocused.unlabeled[replaced])
        parts.append(image.focused._replace(scribbled=scribbled, unlabeled=unlabeled))
        surrounding.append(adapt(image.surrounding))
    samples = PixelSamples(*map(np.concatenate, zip(*parts, strict=True)))
    return samples, np.vstack(augmented), np.vstack(surrounding)


def _fit_to_scribbles(
    samples: PixelSamples, layout: FeatureLayout, class_count: int
) -> LandmarkClassifier:
    penalties = np.zeros((class_count, class_count), np.float32)
    return train_pixel_expert(samples, layout.weights, penalties, _TOTAL_VARIANCE, round_count=1)[0]


def _cross_validate(
    samples: PixelSamples, folds: Array, layout: FeatureLayout, class_count: int
) -> Array:
    """Return the (K, N) scores of the scribbled rows, each from a fit to the other folds."""
    scores = np.zeros((class_count, len(folds)), np.float32)
    for fold in range(FOLD_COUNT):
        if (is_held_out := folds == fold).any():
            remaining = samples._replace(
                scribbled=samples.scribbled[~is_held_out],
                class_indices=samples.class_indices[~is_held_out],
            )
            classifier = _fit_to_scribbles(remaining, layout, class_count)
            scores[:, is_held_out] = classifier.score_rows(samples.scribbled[is_held_out])
    return scores
