import numpy as np
import pytest

from topotex.features.image.standardization import standardize_image
from topotex.io.image import Image
from topotex.preprocessing.intensity import normalize_intensity
from topotex.preprocessing.planes import Planes
from topotex.preprocessing.working_scale import ScaleSpectrum

PIXELS = np.random.default_rng(0).integers(20, 220, (90, 110), np.uint8)


def test_normalization_maps_percentiles_to_the_unit_range(container):
    low, high = np.percentile(PIXELS, [0.5, 99.5], method="nearest")
    expected = (PIXELS - float(low)) / (high - low)
    np.testing.assert_allclose(normalize_intensity(Image(container(PIXELS))), [expected], atol=6e-3)


def test_standardization_ignores_and_clips_hot_pixels():
    pixels = PIXELS.astype(np.uint16)
    pixels[0, 0] = 65535
    valid = pixels.ravel()[1:]
    expected = np.minimum((pixels - valid.mean()) / valid.std(), 6)
    np.testing.assert_allclose(standardize_image(Image(pixels)).planes.gray, expected, atol=1e-5)


def test_masked_pixels_are_reflected_about_the_mask_border():
    mask = np.ones(PIXELS.shape, bool)
    mask[:, :10] = False
    (plane,) = normalize_intensity(Image(PIXELS, mask))
    assert np.array_equal(plane[:, :10], plane[:, 20:10:-1])


def test_gradient_energy_matches_numpy():
    gray = PIXELS.astype(np.float32)
    differences = np.concatenate([np.diff(gray, axis=axis).ravel() for axis in (0, 1)])
    assert Planes(gray).compute_gradient_energy() == pytest.approx(np.mean(differences**2))


def test_working_scale_is_proportional_to_the_texture_period():
    def select_scale(period):
        wave = np.sin(np.arange(512, dtype=np.float32) * np.float32(2 * np.pi / period))
        return ScaleSpectrum(np.outer(wave, wave), None).select_scale()

    assert select_scale(5) == 1
    assert 2 <= select_scale(24) <= 4
    assert 8 <= select_scale(96) <= 16
