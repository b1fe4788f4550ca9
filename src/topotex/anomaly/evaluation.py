"""Areas under the ROC curve of images and of pixels, from summaries of bounded size."""

from collections.abc import Sequence

import numpy as np

from topotex._core.arrays import Array

type Histogram = dict[str, int]  # Pixel counts by bin number, as JSON holds them.

_BINS_PER_OCTAVE = 32
_MIN_SCORE = 2**-4  # Lower scores share the first bin.


def count_scores(scores: Array) -> Histogram:
    """Return the non-empty bins of a logarithmic histogram of `scores`."""
    octaves = np.log2(np.maximum(scores / _MIN_SCORE, 1))
    counts = np.bincount((_BINS_PER_OCTAVE * octaves).astype(np.int32))
    return {str(index): int(counts[index]) for index in np.flatnonzero(counts)}


def compute_image_auroc(scores: Sequence[float], is_defective: Sequence[bool]) -> float | None:
    """Return the AUROC of image scores, or None unless both classes occur."""
    return _compute_weighted_auroc(scores, is_defective, np.ones(len(scores)))


def compute_pixel_auroc(good: Sequence[Histogram], defective: Sequence[Histogram]) -> float | None:
    """Return the AUROC of all pixels in the histograms, or None unless both classes occur."""
    bins = [
        (int(index), label, count)
        for label, histograms in enumerate([good, defective])
        for histogram in histograms
        for index, count in histogram.items()
    ]
    scores, labels, counts = np.array(bins, np.int64).reshape(-1, 3).T
    return _compute_weighted_auroc(scores, labels, counts)


def _compute_weighted_auroc(
    scores: Sequence[float] | Array, labels: Sequence[bool] | Array, weights: Array
) -> float | None:
    from sklearn.metrics import roc_auc_score

    if len(np.unique(labels)) < 2:
        return None
    return float(roc_auc_score(labels, scores, sample_weight=weights))
