import numpy as np
import pytest
import skimage.data

import topotex as tx
from topotex.features.image import pooling
from topotex.features.image.metrics import get_default_metric

GRASS, GRAVEL = skimage.data.grass()[:150, :181], skimage.data.gravel()[:150, :181]
TISSUE = skimage.data.immunohistochemistry()[:128, :128]
parametrize_method = pytest.mark.parametrize("method", ["extended", "si", "ai"])


def compute_relative_distance(one, other, method="extended"):
    """Return the distance between two rows, relative to that between grass and gravel."""
    is_invariant = [not name.startswith("photometry") for name in tx.feature_names(method)]
    reference = tx.describe(GRASS, method) - tx.describe(GRAVEL, method)
    return np.linalg.norm((one - other)[is_invariant]) / np.linalg.norm(reference[is_invariant])


@parametrize_method
def test_rows_are_named_float32(method):
    for image in (GRASS, TISSUE, np.dstack([TISSUE, TISSUE[::-1, :, :2]])):
        row = tx.describe(image, method)
        assert row.dtype == np.float32
        assert row.shape == (len(set(tx.feature_names(method))),)


@pytest.mark.parametrize("method", ["extended", "si"])
def test_invariant_to_dtype_and_layout(method, container):
    assert (
        compute_relative_distance(
            tx.describe(container(GRASS), method), tx.describe(GRASS, method), method
        )
        < 0.01
    )


@parametrize_method
@pytest.mark.parametrize("transform", [np.rot90, np.fliplr, lambda a: 0.3 * a + 40])
def test_invariant_to_rotation_flip_and_gain(method, transform):
    for image in (GRASS, TISSUE):
        assert (
            compute_relative_distance(
                tx.describe(transform(image), method), tx.describe(image, method), method
            )
            < 0.05
        )


@parametrize_method
def test_robust_to_hot_pixels(method):
    dim = GRASS.astype(np.uint16) + 100
    dim[::70, ::90] = 65535
    assert (
        compute_relative_distance(tx.describe(dim, method), tx.describe(GRASS, method), method)
        < 0.2
    )


@parametrize_method
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 2), (5, 3, 3), (9, 9), (40, 40, 3)])
def test_flat_and_tiny_images_give_finite_rows(method, shape):
    noise = np.random.default_rng(0).random(shape)
    for image in (np.zeros(shape), np.broadcast_to(noise[:1, :1], shape), noise):
        row = tx.describe(image, method)
        assert np.isfinite(get_default_metric(method).embed_rows(row[None])).all()


@parametrize_method
def test_masked_values_and_mask_border_are_ignored(method):
    y, x = np.indices(GRASS.shape)
    mask = np.hypot(y - 75, x - 90) < 65 + 8 * np.sin(7 * np.arctan2(y - 75, x - 90))
    row = tx.describe(GRASS, method, mask)
    assert np.array_equal(row, tx.describe(np.where(mask, GRASS, GRAVEL), method, mask))
    assert (
        compute_relative_distance(row, tx.describe(np.where(mask, GRASS, np.nan), method), method)
        < 0.01
    )
    assert compute_relative_distance(
        row, tx.describe(GRASS, method), method
    ) < compute_relative_distance(row, tx.describe(GRAVEL, method), method)
    flat = tx.describe(np.full(mask.shape, 200.0), method)
    assert tx.describe(mask * 200.0, method, mask) == pytest.approx(flat, abs=0.01)


def test_regions_equal_masked_descriptors():
    labels = np.zeros(GRASS.shape, int)
    labels[:90, :100], labels[60:, 80:] = 70000, 4
    expected = [tx.describe(GRASS, mask=labels == label) for label in (4, 70000)]
    assert np.array_equal(tx.describe_regions(GRASS, labels), expected)


def test_describe_many_matches_describe():
    images = [GRASS, TISSUE, GRAVEL]
    assert np.array_equal(tx.describe_many(images, n_jobs=2), list(map(tx.describe, images)))
    assert tx.describe_many([], "si").shape == (0, 200)


def test_si_histograms_of_a_bright_rectangle():
    image = np.zeros((40, 40), np.uint8)
    image[10:14, 10:22] = 9
    row = dict(zip(tx.feature_names("si"), tx.describe(image, "si"), strict=True))
    # Elongation 1/9, compactness 3/pi and a scale ratio of 48/1600, in 25 bins.
    assert row["elongation.bright.2"] == row["compactness.bright.23"] == row["scale.bright.0"] == 1
    # The constant rectangle is excluded. The background is 0.18 deviations below the mean.
    assert row["contrast.24"] == 1


def test_si_distance_is_a_sum_of_normalized_divergences():
    metric = get_default_metric("si")
    rows = metric.embed_rows(np.random.default_rng(0).random((6, 200))).astype(float)
    expected = np.zeros((6, 6))
    for p in np.split(rows, 4, axis=1):
        part = ((p[:, None] - p) * np.log(p[:, None] / p)).sum(axis=2)
        expected += part / part[np.triu_indices(6, 1)].std()
    assert metric.compute_distances(rows, rows) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("count", [0, 5, 700])
def test_the_gram_kernel_is_a_matrix_product(count):
    rng = np.random.default_rng(count)
    weights, table = rng.random(count, np.float32), rng.random((4, count), np.float32)
    knots = np.sort(rng.random((4, 3), np.float32))
    ends = ([1, 0, 0], [0, 0, 1])
    hats = [np.interp(row, k, end) for row, k in zip(table, knots, strict=True) for end in ends]
    memberships = np.array([np.ones(count), *hats])
    actual = pooling.compute_gram_matrix([(weights, table)] * 2, knots)
    assert np.tril(actual) == pytest.approx(
        np.tril(2 * memberships * weights @ memberships.T), rel=1e-4
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((np.zeros(5),), "shape"),
        ((np.zeros((0, 4)),), "empty"),
        ((np.zeros((4, 4), complex),), "real numbers"),
        ((np.full((9, 9), np.nan),), "no pixel"),
        ((GRASS, "lbp"), "unknown method"),
        ((GRASS, "si", np.ones((3, 3))), "mask has shape"),
    ],
)
def test_invalid_input_error_names_the_cause(arguments, cause):
    with pytest.raises(tx.TopotexError, match=cause):
        tx.describe(*arguments)


@parametrize_method
def test_descriptor_is_independent_of_thread_count(method):
    image = skimage.data.immunohistochemistry()
    mask = np.indices((512, 512)).sum(axis=0) > 40
    one, two, four = (tx.describe(image, method, mask, n_jobs=n) for n in (1, 2, 4))
    assert np.array_equal(one, two)
    assert np.array_equal(one, four)
