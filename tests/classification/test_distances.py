"""The alignment of scale views, and ridge regression on its indefinite kernel."""

import numpy as np
import pytest
import skimage.data
from skimage.transform import downscale_local_mean

import topotex as tx
from topotex.classification.decision_models import RIDGE_PENALTY, solve_kernel_ridge
from topotex.classification.distances import (
    compute_kernel_distances,
    get_classifier_metric,
    get_collection_metric,
    has_scale_views,
)
from topotex.classification.novelty import ClassVariances
from topotex.features.image.config import METHODS
from topotex.features.image.metrics import ProjectionMetric

CONFIG = METHODS["extended"]


@pytest.fixture(scope="module")
def rows():
    """Two textures, each at three scales."""
    images = skimage.data.text(), skimage.data.checkerboard()
    return tx.describe_many([downscale_local_mean(a / 255, k) for a in images for k in (1, 2, 3)])


def test_aligned_distances_match_a_loop_over_pairs(rows):
    names = "fine_group", "patches", "coarse_group", "coarse_patches"
    metric = ProjectionMetric(
        CONFIG, dict.fromkeys(names, 1.0), get_classifier_metric(CONFIG).arrays
    )
    embeddings = metric.embed_rows(rows)
    views = embeddings.reshape(len(rows), 2, -1)
    alignments = np.array(
        [
            [
                [
                    ((a - b) ** 2).sum(axis=1) @ [1.75, 0.25],
                    *(2 * ((a[k] - b[1 - k]) ** 2).sum() for k in (0, 1)),
                ]
                for b in views
            ]
            for a in views
        ]
    )
    assert set(alignments.argmin(axis=2).flat) == {0, 1, 2}
    actual = compute_kernel_distances(metric, embeddings, embeddings)
    assert actual == pytest.approx(alignments.min(axis=2), abs=1e-4)


@pytest.mark.parametrize(
    ("class_size", "scale_sensitive", "expected"),
    [(9, None, True), (10, None, False), (1, True, False)],
)
def test_scales_are_aligned_only_for_few_examples(rows, class_size, scale_sensitive, expected):
    indices = np.repeat([0, 3], class_size)
    classifier = tx.TextureClassifier(scale_sensitive=scale_sensitive).fit(rows[indices], indices)
    assert has_scale_views(classifier.metric_) == expected
    assert not has_scale_views(get_collection_metric(CONFIG))


def test_an_eigenvalue_that_cancels_the_penalty_does_not_diverge():
    similarity = (1 + RIDGE_PENALTY) / np.sqrt(2)
    kernel = np.array([[1, similarity, 1e-30], [similarity, 1, similarity], [1e-30, similarity, 1]])
    assert np.linalg.eigvalsh(kernel)[0] == pytest.approx(-RIDGE_PENALTY)
    coefficients, _ = solve_kernel_ridge(-np.log(kernel), 1.0, np.arange(3))
    assert abs(coefficients).max() < 1 / RIDGE_PENALTY
    scores = ClassVariances(kernel, np.zeros(3, int)).compute_scores(kernel, np.ones((3, 1)), True)
    assert ((scores > 0) & (scores < 2)).all()
