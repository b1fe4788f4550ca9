"""The learned metric and the stored form of metrics."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage, signal

import topotex as tx
from topotex.demo.warps import generate_random_view
from topotex.features.image.config import METHODS, deserialize_config, serialize_config
from topotex.features.image.metrics import deserialize_metric, get_default_metric

TEXTURE_COUNT, VIEW_COUNT, SIDE = 24, 4, 256


def generate_held_out_texture(seed):
    """Return spot noise or a Turing pattern. The metric's training data has neither family."""
    rng = np.random.default_rng(seed)
    if seed % 2:
        spot = ndimage.zoom(rng.normal(size=(4, 4)), rng.uniform(1.5, 5, 2))
        impulses = rng.random((SIDE, SIDE)) < rng.uniform(0.003, 0.03)
        field = signal.fftconvolve(impulses, spot, "same")
    else:
        sigma, bias = rng.uniform(1.5, 3, 2), rng.uniform(-0.5, 0.5)
        field = rng.normal(size=(SIDE, SIDE))
        for _ in range(rng.integers(1, 6)):
            band = ndimage.gaussian_filter(field, sigma) - ndimage.gaussian_filter(field, 2 * sigma)
            field = np.tanh(2 * (band / band.std() + bias))
    return np.clip(128 + 35 * (field - field.mean()) / field.std(), 0, 255).astype(np.uint8)


def compute_r_precision(metric, rows):
    """Return the fraction of each row's VIEW_COUNT - 1 nearest neighbors that share its texture."""
    embeddings, classes = metric.embed_rows(rows), np.arange(len(rows)) // VIEW_COUNT
    neighbors = metric.compute_distances(embeddings, embeddings).argsort()[:, 1:VIEW_COUNT]
    return (classes[neighbors] == classes[:, None]).mean()


def test_learned_metric_outperforms_random_projections_on_held_out_textures():
    rng = np.random.default_rng(0)
    textures = map(generate_held_out_texture, range(TEXTURE_COUNT))
    rows = tx.describe_many(
        generate_random_view(texture, rng, 128) for texture in textures for _ in range(VIEW_COUNT)
    )
    metric = get_default_metric()
    for _ in range(3):
        arrays = dict(metric.arrays)
        for key in ("shapes.axes", "patches.axes"):
            arrays[key] = rng.integers(-127, 128, arrays[key].shape, np.int8)
        baseline = compute_r_precision(replace(metric, arrays=arrays), rows)
        assert compute_r_precision(metric, rows) > baseline + 0.08


def test_stored_block_keys_are_stable():
    histogram = {"min_area": 6, "bins": 25}
    assert serialize_config(METHODS["si"])["blocks"] == {
        "contrast": {"min_area": 3, "bins": 50, "reach": 5.0},
        "scale": histogram | {"ancestors": 3},
        "compactness": histogram,
        "elongation": histogram,
    }
    assert serialize_config(METHODS["extended"])["blocks"] == {
        "shapes": {"octave_weights": (1, 1)},
        "patches": {"fine": (1, 0.5, 0, 0, 0), "coarse": (0, 1, 2, 2, 2)},
        "colour": {},
        "coarseness": {"octaves": 5},
        "blankness": {},
        "photometry": {},
        "coarse_patches": {},
        "chroma_patches": {},
    }


@pytest.mark.parametrize("method", ["extended", "si", "ai"])
def test_metric_round_trips_through_json(method):
    metric = get_default_metric(method)
    settings, arrays = metric.serialize_metric()
    restored = deserialize_metric(json.loads(json.dumps(settings)), arrays)
    rows = np.random.default_rng(0).random((3, metric.config.size), np.float32)
    assert restored.config == metric.config
    assert np.array_equal(restored.embed_rows(rows), metric.embed_rows(rows))


@pytest.mark.parametrize("blocks", [{"wavelets": {}}, {"contrast": {"gamma": 2}}])
def test_unknown_block_or_parameter_requires_an_upgrade(blocks):
    with pytest.raises(tx.TopotexError, match="upgrade topotex"):
        deserialize_config({"name": "si", "blocks": blocks})
