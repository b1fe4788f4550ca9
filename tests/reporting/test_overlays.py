import numpy as np
import pytest

from topotex.io.colors import get_label_color
from topotex.io.image import Image
from topotex.reporting.overlays import render_overlay, render_rgb


@pytest.mark.parametrize("channel_count", [2, 3, 4, 7])
def test_composite_shows_every_channel_whatever_its_gain(channel_count):
    pixels = np.eye(channel_count, dtype=np.uint16)[None].repeat(8, 0)
    names = tuple(f"stain {index}" for index in range(channel_count))
    rgb = render_rgb(Image(pixels, channel_names=names))
    assert len(np.unique(rgb[0], axis=0)) == channel_count
    assert rgb.max(axis=2).min() > 50
    pixels[..., 0] *= 1000
    assert np.array_equal(render_rgb(Image(pixels, channel_names=names)), rgb)


@pytest.mark.parametrize("names", [None, ("Red", "Green", "Blue", "NIR")])
def test_color_image_keeps_its_colors(names):
    pixels = np.random.default_rng(0).integers(0, 100, (4, 4, 4), np.uint8)
    assert np.array_equal(render_rgb(Image(pixels, channel_names=names)), pixels[..., :3])


def test_overlay_is_opaque_exactly_at_label_boundaries():
    labels = np.random.default_rng(0).integers(0, 4, (5, 6)).repeat(4, 0).repeat(4, 1)
    overlay = render_overlay(np.zeros(labels.shape, np.uint8), labels)
    padded = np.pad(labels, 1, "edge")
    for (y, x), label in np.ndenumerate(labels):
        neighbors = {*padded[y : y + 3, x + 1], *padded[y + 1, x : x + 3]}
        opacity = 0 if label == 0 else 1 if len(neighbors) > 1 else 0.35
        expected = opacity * np.array(get_label_color(int(label)))
        assert np.abs(overlay[y, x] - expected).max() <= 1
