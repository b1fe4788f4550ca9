"""The pixel expert's parts against oracles."""

import numpy as np
import pytest
from scipy import ndimage, special
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge

from topotex.features.pixel.dense import DenseFeatures, PixelGrid
from topotex.preprocessing.scribbles import extract_scribble_pixels
from topotex.segmentation import validation
from topotex.segmentation.fusion import FusedScores, compute_penalties
from topotex.segmentation.pixel.adaptation import Adaptation
from topotex.segmentation.pixel.classifier import LandmarkClassifier, fit_classifier
from topotex.segmentation.region.label_maps import remove_specks


def make_arrays(*shapes):
    rng = np.random.default_rng(0)
    return [rng.random(shape, np.float32) for shape in shapes]


def test_with_every_row_a_landmark_the_classifier_is_kernel_ridge():
    rows, queries = make_arrays((64, 5), (30, 5))
    one_hot = np.arange(64) % 3 == np.arange(3)[:, None]
    ones = np.ones(5, np.float32)
    classifier = fit_classifier(rows, one_hot, 0 * ones, ones, variance=ones, ridge=1e-2)

    def compute_kernel(first):
        return 1 / (1 + cdist(first * classifier.gain, rows * classifier.gain, "sqeuclidean"))

    oracle = KernelRidge(alpha=64e-2, kernel="precomputed")
    expected = oracle.fit(compute_kernel(rows), one_hot.T - 1 / 3).predict(compute_kernel(queries))
    assert pytest.approx(expected, abs=2e-3) == classifier.score_rows(queries).T


@pytest.mark.parametrize("shape", [(1, 1), (7, 10), (37, 301)])
def test_grid_scores_match_the_oracle(shape):
    octave_shapes = [(-(-shape[0] // 2**k), -(-shape[1] // 2**k), 2) for k in range(4)]
    profiles, *parameters = make_arrays((50, 3), 11, 11, (9, 11), (2, 9), 2)
    nodes = np.random.default_rng(0).integers(0, 50, shape, np.int32)
    features = DenseFeatures(profiles, nodes, make_arrays(*octave_shapes), None)
    classifier = LandmarkClassifier(*parameters)
    mean, gain, landmarks, weights, biases = classifier
    rows = features.gather_rows(*np.indices(shape).reshape(2, -1))
    expected = 1 / (1 + cdist((rows - mean) * gain, landmarks, "sqeuclidean")) @ weights.T + biases
    assert pytest.approx(expected, abs=1e-4) == classifier.score_grid(features).reshape(2, -1).T


def test_folding_an_adaptation_into_the_classifier_keeps_the_scores():
    rows, gain, offset, *parameters = make_arrays((20, 7), 7, 7, 7, 7, (9, 7), (2, 9), 2)
    adaptation, classifier = Adaptation(gain + 0.5, offset), LandmarkClassifier(*parameters)
    expected = classifier.score_rows(adaptation.transform_rows(rows))
    assert adaptation.fold_into(classifier).score_rows(rows) == pytest.approx(expected, abs=1e-4)


def test_fused_scores_match_the_oracle():
    (pixel_scores,), shape = make_arrays((3, 6, 9)), (12, 17)
    region_map = np.random.default_rng(1).integers(0, 4, shape, np.uint8)
    weights = np.array([0.1, 0.5, 0.3])
    fused = FusedScores(
        pixel_scores, PixelGrid(shape, shape), region_map, compute_penalties(weights), 2.0
    )
    expected = np.array(
        [
            ndimage.map_coordinates(plane, np.indices(shape) / 2, order=1, mode="nearest")
            - np.minimum(weights[k], weights[region_map.astype(int) - 1]) * (region_map != k + 1)
            for k, plane in enumerate(pixel_scores)
        ]
    )
    is_valid = region_map > 0
    assert np.array_equal(fused.compute_index_map(1), (expected.argmax(axis=0) + 1) * is_valid)
    actual = fused.compute_probabilities(*map(np.arange, shape))[:, is_valid]
    assert actual == pytest.approx(special.softmax(2 * expected, axis=0)[:, is_valid], abs=1e-5)


def test_specks_are_removed_unless_the_image_shows_them():
    index_map = np.random.default_rng(0).integers(1, 4, (30, 40), np.uint8)
    index_map[9:12, 9:12], index_map[10, 10] = 1, 2
    planes = np.zeros((2, 30, 40), np.float32)
    planes[1, 10, 10] = 1

    def find_specks(labels):
        components = [ndimage.label(labels == value)[0] for value in (1, 2, 3)]
        return np.any([(np.bincount(c.ravel()) == 1)[c] for c in components], axis=0)

    cleaned = index_map.copy()
    remove_specks(cleaned, planes)
    assert np.argwhere(find_specks(cleaned)).tolist() == [[10, 10]]
    assert find_specks(index_map)[cleaned != index_map].all()


def test_folds_are_images_unless_a_label_has_only_one():
    first, second = np.zeros((2, 5, 30), int)
    first[0], first[2], first[4, :2], second[0] = 1, 2, 3, 1
    scribbles = [extract_scribble_pixels(each, each.shape, None)[1] for each in (first, second)]
    folds = validation.assign_folds(scribbles)
    thirds = np.arange(30) // 10
    assert folds[0].tolist() == [0] * 30 + thirds.tolist() + [validation.NO_FOLD] * 2
    assert folds[1].tolist() == [1] * 30


def test_calibration_recovers_a_known_temperature():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(3, 20_000)) * 0.15
    expected = (4 * scores + rng.gumbel(size=scores.shape)).argmax(axis=0)
    factor = validation.fit_inverse_temperature(scores, expected, np.ones(3))
    assert 3.2 < factor < 4.2
