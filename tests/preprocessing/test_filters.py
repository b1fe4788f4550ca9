import numpy as np
import pytest
from scipy import ndimage

from topotex.preprocessing.filters import apply_gaussian, upsample_bilinear


@pytest.mark.parametrize("shape", [(1, 1), (2, 7), (40, 33)])
@pytest.mark.parametrize("sigma", [0.5, 1.6, 6])
def test_gaussian_matches_scipy(shape, sigma):
    plane = np.random.default_rng(0).random(shape)
    expected = ndimage.gaussian_filter(plane, sigma, truncate=3)
    assert apply_gaussian(plane, sigma) == pytest.approx(expected, abs=1e-5)
    assert apply_gaussian(plane, sigma, 2) == pytest.approx(expected[::2, ::2], abs=1e-5)


@pytest.mark.parametrize("shape", [(12, 12), (12, 9), (7, 9)])
def test_centered_decimation_commutes_with_rotation(shape):
    plane = np.random.default_rng(0).random(shape)
    rotated = apply_gaussian(np.rot90(plane), 1.0, 2, centered=True)
    assert rotated == pytest.approx(
        np.rot90(apply_gaussian(plane, 1.0, 2, centered=True)), abs=1e-6
    )


def test_upsampling_matches_scipy():
    plane = np.random.default_rng(0).random((5, 7))
    expected = ndimage.zoom(plane, 4, order=1, mode="nearest", grid_mode=True)
    assert upsample_bilinear(plane, (20, 28), 4) == pytest.approx(expected, abs=1e-5)
