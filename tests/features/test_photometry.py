import numpy as np
import pytest
import skimage.data
from scipy import ndimage

import topotex as tx

GRASS, TISSUE = skimage.data.grass()[:150, :150], skimage.data.immunohistochemistry()[:128, :128]
NOISE = np.random.default_rng(0).normal(size=(150, 150))
RAMP = np.tile(np.linspace(0, 1, 150), (150, 1))


def describe_by_name(image, mask=None):
    return dict(zip(tx.feature_names(), tx.describe(image, mask=mask), strict=True))


@pytest.mark.parametrize("convert", [np.uint8, lambda a: a * np.uint16(257), lambda a: a / 255])
def test_columns_are_fractions_of_full_scale(convert):
    mask = np.tri(128, dtype=bool)
    red, green, blue = (TISSUE[mask] / 255).T
    gray = 0.299 * red + 0.587 * green + 0.114 * blue
    row = describe_by_name(convert(TISSUE), mask)
    assert np.sinh(row["photometry.mean"]) == pytest.approx(gray.mean(), abs=1e-4)
    assert np.exp(row["photometry.log_deviation"]) == pytest.approx(gray.std(), rel=0.02)
    assert row["photometry.red_green"] == pytest.approx((red - green).mean(), abs=0.003)
    histogram = np.array([row[f"photometry.histogram.{k}"] for k in range(8)]) ** 2
    assert histogram.sum() == pytest.approx(1)
    assert histogram @ np.linspace(0, 1, 8) == pytest.approx(gray.mean(), abs=0.005)


@pytest.mark.parametrize(
    "image",
    [
        np.zeros((50, 50)),
        np.full((50, 50, 3), (200, 30, 90), np.uint8),
        np.uint8(240 + 3 * NOISE),
        np.uint8(235 + 5 * ndimage.gaussian_filter(NOISE, 1.5) + np.linspace(0, 10, 150)),
        np.uint8(8 + 1.5 * NOISE),
        np.uint16(3000 + 30 * NOISE),
        0.5 + 0.005 * NOISE,
        np.uint16(100 + 15 * NOISE),
        NOISE,
        np.uint16(50000 + 600 * ndimage.gaussian_filter(NOISE, 0.7)),
        np.uint8(255 * RAMP),
        RAMP + 0.3 * RAMP.T,
        np.uint16(10000 + 20000 * RAMP + 100 * NOISE),
        np.uint8(np.cos(np.hypot(RAMP - 0.5, RAMP.T - 0.4))[..., None] ** 4 * (240, 230, 200)),
    ],
    ids=[
        *("black", "color", "glass", "vignetted", "dark", "16-bit", "float", "dark frame"),
        *("signed", "demosaiced", "ramp", "float ramp", "noisy ramp", "color vignette"),
    ],
)
def test_images_without_structure_are_blank(image):
    assert describe_by_name(image)["blankness.value"] == 1


@pytest.mark.parametrize(
    "image",
    [
        np.uint8(0.1 * GRASS + 90),
        GRASS + np.uint16(30000),
        GRASS * 1e-9,
        GRASS > 120,
        np.uint8(ndimage.gaussian_filter(GRASS, 4)),
        np.uint8(240 + NOISE - 100 * (ndimage.gaussian_filter(NOISE, 2) > 0.25)),
        np.uint8(0.2 * GRASS[:128, :128] + 200 * RAMP[:128, :128]),
    ],
    ids=["faint", "offset", "tiny", "binary", "blurred", "sparse", "on a ramp"],
)
def test_faint_and_sparse_textures_are_not_blank(image):
    assert describe_by_name(image)["blankness.value"] == 0


def test_chroma_patches_see_texture_that_luminance_lacks():
    def colorize(texture):
        return 0.5 + np.multiply.outer(texture / 255 - 0.5, [0.587, -0.299, 0])

    columns = [name.startswith("chroma_patches") for name in tx.feature_names()]
    textures = GRASS, skimage.data.grass()[300:450, :150], skimage.data.brick()[:150, :150]
    images = [colorize(texture) + 0.05 * NOISE[..., None] for texture in textures]
    grass, other_grass, brick = tx.describe_many(images)[:, columns]
    assert 1.5 * np.linalg.norm(grass - other_grass) < np.linalg.norm(grass - brick)
    assert not tx.describe(GRASS)[columns].any()
