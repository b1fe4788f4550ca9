import numpy as np
import pytest

import oracles
import topotex as tx


def generate_spd_matrices(seed, count, size=5, spread=1.0):
    rng = np.random.default_rng(seed)
    rotations = np.linalg.qr(rng.normal(size=(count, size, size)))[0]
    return (rotations * np.exp(spread * rng.normal(size=(count, 1, size)))) @ rotations.mT


@pytest.mark.parametrize(("size", "spread"), [(1, 1), (2, 1), (3, 2), (5, 1), (5, 2.5), (9, 1)])
def test_distance_matches_scipy(size, spread):
    a, b = generate_spd_matrices(0, 300, size, spread), generate_spd_matrices(1, 300, size, spread)
    expected = [oracles.forstner_distance(*pair) for pair in zip(a, b, strict=True)]
    np.testing.assert_allclose(tx.forstner_distance(a, b), expected, rtol=1e-6)


def test_distance_is_an_affine_invariant_metric():
    a, b, c = (generate_spd_matrices(seed, 50) for seed in range(3))
    transform = np.random.default_rng(0).normal(size=(5, 5))
    ab = tx.forstner_distance(a, b)
    np.testing.assert_allclose(tx.forstner_distance(a, a), 0, atol=1e-9)
    np.testing.assert_allclose(tx.forstner_distance(b, a), ab)
    np.testing.assert_allclose(tx.forstner_distance(np.linalg.inv(a), np.linalg.inv(b)), ab)
    transformed = tx.forstner_distance(transform @ a @ transform.T, transform @ b @ transform.T)
    np.testing.assert_allclose(transformed, ab, rtol=1e-6)
    assert (tx.forstner_distance(a, c) <= ab + tx.forstner_distance(b, c)).all()


def test_leading_axes_broadcast():
    a, b = generate_spd_matrices(0, 4), generate_spd_matrices(1, 3)
    table = tx.forstner_distance(a[:, None], b)
    assert table.shape == (4, 3)
    assert table[2, 1] == pytest.approx(tx.forstner_distance(a[2], b[1]))


@pytest.mark.parametrize("invalid", [np.zeros((2, 2)), -np.eye(2), np.eye(3), np.eye(2) * np.nan])
def test_invalid_matrices_are_rejected(invalid):
    for pair in ((invalid, np.eye(2)), (np.eye(2), invalid)):
        with pytest.raises(tx.TopotexError):
            tx.forstner_distance(*pair)


@pytest.mark.parametrize("spread", [0.5, 3])
def test_mean_minimizes_squared_distances(spread):
    matrices = generate_spd_matrices(0, 12, spread=spread)
    mean = tx.riemannian_mean(matrices)
    minimum = np.sum(tx.forstner_distance(matrices, mean) ** 2)
    for perturbation in np.eye(5) + 0.01 * np.random.default_rng(1).normal(size=(20, 5, 5)):
        assert (
            np.sum(tx.forstner_distance(matrices, perturbation @ mean @ perturbation.T) ** 2)
            > minimum
        )
