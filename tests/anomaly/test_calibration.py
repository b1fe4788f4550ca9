"""Distances, thresholds and AUROC, against their definitions."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

from topotex.anomaly.evaluation import compute_image_auroc, compute_pixel_auroc, count_scores
from topotex.anomaly.experts import CellRows, fit_zone_models
from topotex.anomaly.maps import segment_defects
from topotex.anomaly.threshold import compute_threshold


def create_rows(features, zone=0):
    zones = np.full(len(features), zone)
    return CellRows(np.float32(features), zones, np.zeros_like(zones))


def test_one_prototype_gives_the_regularized_mahalanobis_distance():
    generator = np.random.default_rng(0)
    features = generator.normal(size=(20_000, 5)) @ generator.normal(size=(5, 5)) + 7
    queries = generator.normal(7, 3, (30, 5))
    covariance = np.cov(features.T)
    inverse = np.linalg.inv(covariance + 0.1 * np.diag(np.diag(covariance)))
    expected = cdist(queries, [features.mean(axis=0)], "mahalanobis", VI=inverse)[:, 0]
    actual = fit_zone_models(create_rows(features), 1).compute_distances(create_rows(queries))
    np.testing.assert_allclose(actual, expected, rtol=0.01)


def test_prototypes_find_the_gap_between_two_modes():
    features = np.random.default_rng(0).normal(size=(2000, 1)) + np.repeat([[-9], [9]], 1000, 0)
    models = fit_zone_models(create_rows(features), 8)
    gap, *modes = models.compute_distances(create_rows([[0], [-9], [9]]))
    assert gap > 5 * max(modes)


@pytest.mark.parametrize(("count", "rate"), [(4, 0.03), (10, 0.03), (60, 0.03), (60, 0.2)])
def test_threshold_has_about_the_stated_false_alarm_rate(count, rate):
    scores = np.exp(np.random.default_rng(0).gumbel(0, 0.15, (600, count + 200)))
    actual = np.mean([row[count:] > compute_threshold(row[:count], rate) for row in scores])
    assert 0.6 * rate < actual < 1.8 * rate


def test_threshold_decreases_with_the_rate():
    scores = np.random.default_rng(0).uniform(1, 2, 20)
    thresholds = [compute_threshold(scores, rate) for rate in np.geomspace(1e-4, 0.9, 40)]
    assert (np.diff(thresholds) < 0).all()


def test_auroc_from_histograms_matches_the_exact_value():
    generator = np.random.default_rng(0)
    good, defective = generator.lognormal([[[0]], [[0.5]]], 0.4, (2, 3, 2000))
    expected = roc_auc_score(np.repeat([0, 1], 6000), np.ravel([good, defective]))
    actual = compute_pixel_auroc([*map(count_scores, good)], [*map(count_scores, defective)])
    assert actual == pytest.approx(expected, abs=5e-4)


def test_auroc_is_undefined_with_one_class():
    assert compute_image_auroc([1.0, 2.0], [True, True]) is None
    assert compute_pixel_auroc([count_scores(np.ones(3))], [count_scores(np.ones(0))]) is None


def test_mask_follows_the_half_maximum_of_each_defect():
    x = np.arange(600.0)
    scores = 40 * np.exp(-(((x - 100) / 20) ** 2)) + 3 * np.exp(-(((x - 400) / 20) ** 2))
    defects = segment_defects(np.float32(scores[None]), 2.0)[0]
    np.testing.assert_array_equal(defects, np.where(x < 250, scores > 20, scores > 2))


def test_far_slope_of_a_strong_defect_is_not_a_defect():
    x = np.arange(400.0)
    scores = 100 * np.exp(-(((x - 50) / 10) ** 2)) + 10 - np.abs(x - 50) / 40
    defects = segment_defects(np.float32(scores[None]), 2.0)[0]
    assert np.abs(np.flatnonzero(defects) - 50).max() < 10
