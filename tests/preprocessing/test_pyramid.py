import numpy as np
import pytest
from scipy import ndimage

from topotex.preprocessing.illumination import normalize_local_contrast
from topotex.preprocessing.planes import Planes
from topotex.preprocessing.pyramid import Pyramid

NOISE = np.random.default_rng(0).standard_normal((130, 161), np.float32)


def test_octaves_match_scipy():
    pyramid, expected = Pyramid(Planes(NOISE, (-NOISE,)), 1.2), NOISE
    for octave in range(1, 4):
        expected = ndimage.gaussian_filter(expected, 1.2, truncate=3)[::2, ::2]
        np.testing.assert_allclose(pyramid[octave].gray, expected, atol=1e-5)
        np.testing.assert_allclose(pyramid[octave].chroma[0], -expected, atol=1e-5)


def test_only_the_chroma_octave_retains_chroma():
    pyramid = Pyramid(Planes(NOISE, (NOISE,)), 1.0, chroma_octave=1)
    assert [len(pyramid[octave].chroma) for octave in range(3)] == [0, 1, 0]


def test_masked_pixels_do_not_affect_coarse_octaves():
    mask = NOISE > -0.5
    mask[:, :50] = False
    coarse = Pyramid(Planes(np.float32(3) * mask, mask=mask), 0.8, centered=True)[2]
    assert 0.5 < coarse.mask.mean() < 0.75
    np.testing.assert_allclose(coarse.gray, 3 * coarse.mask, atol=1e-5)


@pytest.mark.parametrize("centered", [False, True])
def test_upsampling_is_aligned_with_octave_zero(centered):
    ramp = np.add.outer(np.arange(70.0), 2 * np.arange(81.0)).astype(np.float32)
    pyramid = Pyramid(Planes(ramp), 1.0, centered=centered)
    interior = np.s_[16:-16, 16:-16]
    actual = pyramid.upsample_plane(pyramid[2].gray, 2)
    np.testing.assert_allclose(actual[interior], ramp[interior], atol=1e-3)


def test_local_contrast_normalization_removes_an_illumination_gradient():
    gain = np.linspace(0.5, 1.5, NOISE.shape[1], dtype=np.float32)
    pyramid = Pyramid(Planes(NOISE * gain + gain), 0.8, centered=True)
    normalized = normalize_local_contrast(pyramid, 0)
    for part in (normalized[:, 20:60], normalized[:, -60:-20]):
        assert (part.mean(), part.std()) == pytest.approx((0, 1), abs=0.08)
