import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from topotex.segmentation.region.discriminant import fit_discriminant
from topotex.segmentation.region.self_training import TrainingSet, run_self_training


def make_weights(class_indices):
    return (class_indices == np.unique(class_indices)[:, None]).astype(float)


def test_unimodal_classes_give_the_linear_discriminant():
    rng = np.random.default_rng(0)
    class_indices = np.repeat([0, 1, 2], 400)
    features = rng.normal(size=(1200, 4)) @ rng.normal(size=(4, 4)) + np.eye(4)[class_indices]
    actual = fit_discriminant(features, make_weights(class_indices), np.zeros((4, 4)))
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(features, class_indices)
    assert actual.weights == pytest.approx(expected.coef_, rel=0.01, abs=0.01)


def test_a_bimodal_class_gets_subclasses():
    class_indices = np.repeat([0, 1, 0], 200)
    centers = np.repeat([-8.0, 0, 8], 200)[:, None]
    training, test = centers + np.random.default_rng(0).normal(size=(2, 600, 1))
    discriminant = fit_discriminant(training, make_weights(class_indices), np.zeros((1, 1)))
    assert (discriminant.compute_costs(test).argmin(axis=0) == class_indices).mean() > 0.99


def test_refits_mix_scribbles_and_pseudo_labels():
    features, training_sets = np.eye(2), []
    run_self_training(
        TrainingSet(features, np.array([[1.0, 0]])),
        lambda _, training_set: training_sets.append(training_set),
        lambda index, _: TrainingSet(features.copy() if index else features, np.array([[0, 1.0]])),
        round_count=3,
        scribble_weight=0.25,
    )
    actual = [training_set.weights.tolist() for training_set in training_sets]
    assert actual == [[[1, 0]], [[0.25, 0.75]], [[0.25, 0, 0, 0.75]]]


def test_defocused_rows_keep_their_class():
    """Blur moves class 0 by 7, to within 3 of class 1, and leaves class 1 unchanged."""
    class_indices = np.repeat([0, 1], 200)
    training, test = 10.0 * class_indices[:, None] + np.random.default_rng(0).normal(
        0, 0.3, (2, 400, 1)
    )
    changes = 7.0 * (class_indices[:, None] == 0)
    discriminant = fit_discriminant(
        training, make_weights(class_indices), np.zeros((1, 1)), defocus=(training, changes)
    )
    for rows in (test, test + changes):
        assert np.array_equal(discriminant.compute_costs(rows).argmin(axis=0), class_indices)
