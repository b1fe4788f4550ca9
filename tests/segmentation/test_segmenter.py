from functools import partial

import numpy as np
import PIL.Image
import pytest
from scipy import ndimage
from skimage.segmentation import felzenszwalb, slic

import topotex as tx
from topotex.graph import topology

each_method = pytest.mark.parametrize("method", ["extended", "covariance"])


def make_two_discs():
    """Two rough discs on a smoother background, with scribbles on it and on one disc."""
    y, x = np.indices((120, 240))
    left, right = np.hypot(y - 60, x - 60) < 35, np.hypot(y - 60, x - 180) < 35
    noise = np.random.default_rng(0).normal(size=y.shape)
    scribbles = np.zeros(y.shape, np.uint8)
    scribbles[58:62, 40:80], scribbles[6:9, 20:220] = 1, 2
    return np.where(left | right, 0.6 + 0.15 * noise, 0.4 + 0.02 * noise), scribbles, left, right


@pytest.mark.parametrize(("method", "min_accuracy"), [("extended", 0.9), ("covariance", 0.7)])
def test_a_mosaic_is_recovered(mosaic, method, min_accuracy):
    image, scribbles, truth = mosaic
    assert (tx.segment(image, scribbles, method) == truth).mean() > min_accuracy


def test_dtype_and_layout_do_not_change_the_labels(mosaic, container):
    image, scribbles, _ = mosaic
    assert np.array_equal(tx.segment(container(image), scribbles), tx.segment(image, scribbles))


def test_a_label_spreads_unless_it_must_be_connected():
    image, scribbles, left, right = make_two_discs()
    assert ((tx.segment(image, scribbles) == 1) == (left | right)).mean() > 0.98
    assert ((tx.segment(image, scribbles, connected=True) == 1) == left).mean() > 0.98


@each_method
@pytest.mark.parametrize(("label", "border_label"), [(1, 2), (5, 1)])
def test_the_border_seeds_a_second_label(method, label, border_label):
    image, scribbles, left, _ = make_two_discs()
    labels = tx.segment(image, (scribbles == 1) * label, method)
    assert (labels[left] == label).mean() > 0.9
    assert set(labels[0]) == {border_label}


@each_method
def test_every_scribbled_pixel_keeps_its_label(method):
    image, scribbles, *_ = make_two_discs()
    scribbles = scribbles.astype(np.int64) * 1000
    scribbles[100, 100:103] = 7, 2**40, 1000
    result = tx.Segmenter(image, method=method).segment(scribbles)
    assert np.array_equal(result.labels[scribbles > 0], scribbles[scribbles > 0])
    assert np.array_equal(result.classes[result.probabilities.argmax(axis=2)], result.labels)
    assert result.probabilities.sum(axis=2) == pytest.approx(1, abs=1e-5)
    assert 0 == result.uncertainty[scribbles > 0].max() < result.uncertainty.max() <= 1


def test_uncertainty_is_higher_where_the_result_is_wrong(mosaic):
    image, scribbles, truth = mosaic
    result = tx.Segmenter(image).segment(scribbles)
    is_wrong = result.labels != truth
    assert result.uncertainty[is_wrong].mean() > 2 * result.uncertainty[~is_wrong].mean()


def test_labels_do_not_depend_on_earlier_calls_or_threads(mosaic):
    image, scribbles, _ = mosaic
    segmenter = tx.Segmenter(image, n_jobs=2)
    segmenter.segment(scribbles[::-1], connected=True)
    assert np.array_equal(
        segmenter.segment(scribbles).labels, tx.segment(image, scribbles, n_jobs=1)
    )


@each_method
@pytest.mark.parametrize("scale", [None, 2.5])
def test_masked_pixels_get_zero_and_affect_nothing(method, scale):
    image, scribbles, *_ = make_two_discs()
    mask = np.ones(image.shape, bool)
    mask[100:], mask[5:20, 100:130] = False, False
    result = tx.Segmenter(image, mask, method=method, scale=scale).segment(scribbles)
    assert np.array_equal(result.labels != 0, mask)
    assert not result.probabilities[~mask].any()
    with_nan = np.where(mask, image, np.nan)
    assert np.array_equal(tx.segment(with_nan, scribbles, method, scale=scale), result.labels)


@each_method
@pytest.mark.parametrize("shape", [(1, 2), (2, 1, 3), (3, 3), (30, 30, 2), (30, 30, 6)])
@pytest.mark.parametrize("connected", [False, True])
def test_tiny_flat_and_multichannel_images(method, shape, connected):
    scribbles = np.zeros(shape[:2], int)
    scribbles[0, 0], scribbles[-1, -1] = 1, 2
    for image in (np.zeros(shape), np.random.default_rng(0).random(shape)):
        for variant in (scribbles, scribbles % 2):
            result = tx.Segmenter(image, method=method).segment(variant, connected)
            assert set(result.labels.flat) <= {1, 2}
            assert np.isfinite(result.probabilities).all()


def test_a_phase_that_shows_in_one_channel_of_many():
    _, scribbles, left, right = make_two_discs()
    image = np.random.default_rng(0).normal(size=(*left.shape, 5))
    image[..., 3] += 2 * (left | right)
    assert ((tx.segment(image, scribbles) == 1) == (left | right)).mean() > 0.97


@each_method
@pytest.mark.parametrize(
    "superpixels",
    [felzenszwalb, partial(slic, n_segments=400, compactness=0.3, channel_axis=None), "array", 2],
)
def test_other_superpixels_plug_in(method, superpixels):
    image, scribbles, left, right = make_two_discs()
    if superpixels == "array":
        superpixels = np.arange(20 * 40).reshape(20, 40).repeat(6, axis=0).repeat(6, axis=1)
    labels = tx.segment(image, scribbles, method, superpixels=superpixels)
    assert ((labels == 1) == (left | right)).mean() > 0.9


def test_an_enlarged_image_is_downsampled_to_its_texture_scale(mosaic):
    image, scribbles, truth = (
        np.array(PIL.Image.fromarray(a).resize((2048, 1536), 3 * (k == 0)))
        for k, a in enumerate(mosaic)
    )
    result = tx.Segmenter(image).segment(scribbles)
    assert result.scale >= 2
    assert (result.labels == truth).mean() > 0.88


def test_small_particles_survive_on_a_coarse_background():
    rng = np.random.default_rng(0)
    background = ndimage.gaussian_filter(rng.normal(size=(600, 600)), 12)
    particles = np.zeros(background.shape, bool)
    particles[20::80, 20::80] = True
    particles = ndimage.binary_dilation(particles, np.ones((3, 3)))
    image = 15 * background / background.std() + 80 * particles + rng.normal(size=background.shape)
    scribbles = np.zeros(background.shape, int)
    scribbles[60:63], scribbles[:, 300:303], scribbles[100, 20::80] = 1, 1, 2
    predicted = tx.segment(image, scribbles) == 2
    assert (predicted & particles).sum() > 0.8 * (predicted | particles).sum()


@pytest.mark.parametrize(
    ("scribbles", "options", "cause"),
    [
        (np.zeros((20, 20)), {}, "no scribbles"),
        (np.ones((20, 21)), {}, "shape"),
        (-np.ones((20, 20)), {}, "non-negative"),
        (np.arange(400).reshape(20, 20), {}, "limit is 255"),
        (np.eye(20), {"method": "grabcut"}, "unknown method"),
        (np.eye(20), {"scale": 0}, "scale must be"),
        (np.eye(20), {"superpixels": "slic"}, "superpixels must be"),
        (np.eye(20), {"mask": np.eye(20) == 0}, "inside the mask"),
    ],
)
def test_bad_input_names_its_cause(scribbles, options, cause):
    with pytest.raises(tx.TopotexError, match=cause):
        tx.segment(np.eye(20), scribbles, **options)


@pytest.mark.parametrize("method", ["extended", "covariance"])
def test_bands_and_threads_do_not_change_the_labels(mosaic, method, monkeypatch):
    image, scribbles, _ = mosaic
    whole = tx.segment(image, scribbles, method, n_jobs=1)
    monkeypatch.setattr(topology, "BAND_NODE_COUNT", 1000)
    one, three = (tx.segment(image, scribbles, method, n_jobs=n) for n in (1, 3))
    assert np.array_equal(one, three)
    assert (one == whole).mean() > 0.999
