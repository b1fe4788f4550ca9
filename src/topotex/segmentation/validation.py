"""Cross-validation on scribbles: folds, recall, the experts' weights, and calibration."""

from collections.abc import Sequence

import numpy as np

from topotex._core.arrays import Array
from topotex.preprocessing.scribbles import ScribblePixels
from topotex.segmentation.fusion import compute_softmax

FOLD_COUNT = 3
NO_FOLD = -1  # Of the pixels that are never held out.

_MIN_HELD_OUT_PIXEL_COUNT = 6  # Per class.
_BASE_REGION_WEIGHT = 0.9  # Score, for a thick class and equal error rates.
_ERROR_RATIO_EXPONENT = 0.3
_MIN_ERROR_RATE = 0.03  # Added to both error rates.
_THICKNESS_EXPONENT = 3
_CLASS_THICKNESS_WEIGHT = 0.4  # Of a class's own thickness, against the mean over classes.
_INVERSE_TEMPERATURES = np.geomspace(0.25, 32, 64)  # Candidates, in logits per unit of score.
# Scribbles avoid boundaries and ambiguous pixels, so they are easier than the rest of an image.
_LABEL_SMOOTHING = 0.08


def assign_folds(scribbles_by_image: Sequence[ScribblePixels]) -> list[Array]:
    """Return the fold of each scribbled pixel of each image.

    Neighboring pixels are nearly identical, so folds are whole images. A class whose images are
    all in one fold is instead split into thirds along the longer axis of its scribbles.
    """
    folds = [
        np.full(len(scribbles.y), index % FOLD_COUNT)
        for index, scribbles in enumerate(scribbles_by_image)
    ]
    for class_index in range(scribbles_by_image[0].class_count):
        members = [np.flatnonzero(s.class_indices == class_index) for s in scribbles_by_image]
        if len({index % FOLD_COUNT for index, pixels in enumerate(members) if len(pixels)}) > 1:
            continue
        for (y, x, *_), image_folds, pixels in zip(scribbles_by_image, folds, members, strict=True):
            if len(pixels) < _MIN_HELD_OUT_PIXEL_COUNT:
                image_folds[pixels] = NO_FOLD
            else:
                order = np.argsort(max(y[pixels], x[pixels], key=np.ptp), kind="stable")
                image_folds[pixels[order]] = np.arange(len(pixels)) * FOLD_COUNT // len(pixels)
    return folds


def compute_recall(predicted: Array, expected: Array, class_count: int) -> Array:
    """Return each class's recall, or NaN for a class that is not in `expected`."""
    counts = np.bincount(expected, minlength=class_count)
    hits = np.bincount(expected, predicted == expected, minlength=class_count)
    return np.asarray(hits / np.where(counts, counts, np.nan))


def weigh_region_expert(pixel_recall: Array, region_recall: Array, thickness: Array) -> Array:
    """Return each class's region weight, from both experts' held-out recall and its `thickness`.

    The thickness is the fraction of the pixels around a class's scribbles that the pixel expert
    gives the same class. It is low for membranes and particles, which superpixels merge with their
    surroundings. Recall alone does not reveal that, as scribbles lie in the middle of structures.
    """
    is_held_out = np.isfinite(pixel_recall)
    pixel_error, region_error = (
        (1 - recall[is_held_out]).sum() / max(is_held_out.sum(), 1) + _MIN_ERROR_RATE
        for recall in (pixel_recall, region_recall)
    )
    thickness = (
        _CLASS_THICKNESS_WEIGHT * thickness + (1 - _CLASS_THICKNESS_WEIGHT) * thickness.mean()
    )
    error_factor = (pixel_error / region_error) ** _ERROR_RATIO_EXPONENT
    return np.asarray(_BASE_REGION_WEIGHT * error_factor * thickness**_THICKNESS_EXPONENT)


def fit_inverse_temperature(scores: Array, expected: Array, class_fractions: Array) -> float:
    """Return the factor on held-out (K, N) `scores` whose softmax has the least cross-entropy.

    The rows are weighted so that the classes have the (K,) `class_fractions` of the images.
    """
    class_count = len(scores)
    if not len(expected):
        return float(np.median(_INVERSE_TEMPERATURES))
    weights = (class_fractions / np.bincount(expected, minlength=class_count).clip(1))[expected]
    one_hot = expected == np.arange(class_count)[:, None]
    targets = weights * ((1 - _LABEL_SMOOTHING) * one_hot + _LABEL_SMOOTHING / class_count)

    def compute_cross_entropy(factor: float) -> float:
        return float(-(targets * np.log(compute_softmax(factor * scores) + 1e-30)).sum())

    return float(min(_INVERSE_TEMPERATURES, key=compute_cross_entropy))
