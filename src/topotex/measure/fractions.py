"""Area fractions of label images, and scores against ground truth."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array

# The pixel count of each (true label, predicted label).
Confusion = Counter[tuple[int, int]]

_MAX_BINCOUNT_LENGTH = 2**16  # Bins; larger values are counted by sorting.
_MAX_PIXEL_WEIGHT = 2**20  # Times a terapixel, it still fits in int64.


class LabelAreas(NamedTuple):
    """The pixel count of each nonzero label, and the pixel size in micrometers if it is known."""

    pixels: dict[int, int]
    pixel_size: float | None = None

    @property
    def total(self) -> int:
        return sum(self.pixels.values())

    def get_fraction(self, label: int) -> float:
        """Return the fraction of the labeled pixels that have `label`."""
        return self.pixels.get(label, 0) / max(self.total, 1)

    def get_area(self, label: int) -> float | None:
        """Return the area of `label` in square micrometers, or None without a pixel size."""
        return self.pixel_size and self.pixels.get(label, 0) * self.pixel_size**2


class Score(NamedTuple):
    """One label's agreement with the ground truth, over the pixels that are nonzero in both."""

    iou: float
    fraction: float
    true_fraction: float


def measure_areas(labels: Array, pixel_size: float | None = None) -> LabelAreas:
    """Count the pixels of each nonzero label.

    >>> areas = measure_areas(np.array([[0, 1], [3, 3]]), pixel_size=0.5)
    >>> areas.pixels, round(areas.get_fraction(3), 2), areas.get_area(3)
    ({1: 1, 3: 2}, 0.67, 0.5)
    """
    counts = _count_values(labels)
    return LabelAreas({label: count for label, count in counts.items() if label}, pixel_size)


def compute_pixel_weights(pixel_sizes: Sequence[float | None]) -> list[int]:
    """Return the smallest integers in the proportion of the images' pixel areas.

    All are 1 if any size is unknown.

    >>> compute_pixel_weights([0.5, 1.0]), compute_pixel_weights([0.5, None])
    ([1, 4], [1, 1])
    """
    sizes = [size for size in pixel_sizes if size]
    if not sizes or len(sizes) < len(pixel_sizes):
        return [1] * len(pixel_sizes)
    largest_size = max(sizes)
    weights = [max(round(_MAX_PIXEL_WEIGHT * (size / largest_size) ** 2), 1) for size in sizes]
    divisor = math.gcd(*weights)
    return [weight // divisor for weight in weights]


def pool_fractions(images: Sequence[LabelAreas]) -> dict[int, float]:
    """Return each label's fraction of the images' total area, by `compute_pixel_weights`.

    >>> pool_fractions([LabelAreas({1: 100}, 0.5), LabelAreas({2: 100}, 1.0)])
    {1: 0.2, 2: 0.8}
    """
    areas, weights = Counter[int](), compute_pixel_weights([image.pixel_size for image in images])
    for image, weight in zip(images, weights, strict=True):
        areas.update({label: weight * count for label, count in image.pixels.items()})
    total = areas.total()
    return {label: area / total for label, area in sorted(areas.items())}


def _count_values(values: Array) -> dict[int, int]:
    if values.max(initial=0) < _MAX_BINCOUNT_LENGTH:
        counts = np.bincount(values.ravel().astype(np.intp, copy=False))
        unique_values = np.flatnonzero(counts)
        counts = counts[unique_values]
    else:
        unique_values, counts = np.unique(values, return_counts=True)
    return dict(zip(unique_values.tolist(), counts.tolist(), strict=True))


def count_confusion(labels: Array, truth: Array) -> Confusion:
    """Count each (true, predicted) label pair, excluding pixels where either label is 0."""
    is_labeled = (labels != 0) & (truth != 0)
    radix = int(labels.max()) + 1
    pairs = truth[is_labeled].astype(np.int64) * radix + labels[is_labeled].astype(np.int64)
    return Counter({divmod(pair, radix): count for pair, count in _count_values(pairs).items()})


def compute_scores(confusions: Iterable[Confusion]) -> dict[int, Score]:
    """Score each label that occurs in `confusions`, pooling the pixels of all images."""
    true_counts, predicted_counts, intersections = Counter[int](), Counter[int](), Counter[int]()
    for confusion in confusions:
        for (true_label, predicted_label), count in confusion.items():
            true_counts[true_label] += count
            predicted_counts[predicted_label] += count
            intersections[predicted_label] += count * (true_label == predicted_label)
    total = true_counts.total()
    return {
        label: Score(
            intersections[label]
            / (true_counts[label] + predicted_counts[label] - intersections[label]),
            predicted_counts[label] / total,
            true_counts[label] / total,
        )
        for label in sorted({*true_counts, *predicted_counts})
    }


def compute_mean_iou(scores: dict[int, Score]) -> float | None:
    """Return the mean IoU of the labels in the ground truth, or None if it has none."""
    ious = [score.iou for score in scores.values() if score.true_fraction]
    return sum(ious) / len(ious) if ious else None
