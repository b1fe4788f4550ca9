"""Attribute tables of images whose attributes are known analytically."""

import numpy as np
import pytest

from topotex.features.image import patch_attributes, shape_attributes
from topotex.features.image.color import COLUMN_NAMES, compute_color_statistics
from topotex.preprocessing.planes import Planes

Y, X = np.mgrid[-60:61, -60:61].astype(np.float32)


def compute_mean_attributes(tables, knots):
    ((weights, table),) = tables
    return dict(zip(knots, np.average(table, axis=1, weights=weights), strict=True))


@pytest.mark.parametrize("angle", [0, 0.6])
def test_shape_attributes_of_an_ellipse(angle):
    u, v = X * np.cos(angle) + Y * np.sin(angle), Y * np.cos(angle) - X * np.sin(angle)
    gray = np.float32(2) * (np.hypot(u / 40, v / 16) < 1)
    bright, dark = shape_attributes.generate_shape_tables(gray, None, 1)
    attributes = compute_mean_attributes(bright, shape_attributes.KNOTS)
    assert not list(dark)
    assert attributes["axis_ratio"] == pytest.approx(16 / 40, abs=0.01)
    assert attributes["compactness"] == pytest.approx(1, abs=0.01)
    assert attributes["smallness"] == pytest.approx((np.pi * 40 * 16) ** -0.25, abs=0.005)
    assert attributes["share_of_host"] == pytest.approx(np.pi * 40 * 16 / gray.size, abs=0.005)


def test_patch_attributes_of_a_ramp():
    tables = patch_attributes.generate_patch_tables(X + Y / 2, None)
    attributes = compute_mean_attributes(tables, patch_attributes.KNOTS)
    expected = {"slope": 1, "spot": 0, "coarse_saddle": 0, "coherence": 1, "fineness": 1 / 3}
    assert {name: attributes[name] for name in expected} == pytest.approx(expected, abs=0.03)


def test_color_statistics_of_chroma_that_is_linear_in_luminance():
    gray = X / X.std()
    values = compute_color_statistics(Planes(gray, (0.5 + 0 * gray, 0.15 * gray)))
    statistics = dict(zip(COLUMN_NAMES, values, strict=True))
    assert statistics["red_green"] == pytest.approx(np.arcsinh(1), abs=0.01)
    assert statistics["yellow_blue_with_grey"] == pytest.approx(np.arcsinh(1), abs=0.01)
    assert statistics["yellow_blue"] == pytest.approx(0, abs=0.01)
