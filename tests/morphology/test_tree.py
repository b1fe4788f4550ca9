import numpy as np
import pytest
from scipy import ndimage

import oracles
import topotex as tx
from topotex.morphology.attributes import accumulate_subtrees


def generate_image(seed):
    rng = np.random.default_rng(seed)
    noise = rng.random(rng.integers(1, 15, 2))
    if seed % 2:
        noise = ndimage.gaussian_filter(noise, 0.8)
        noise = (noise - noise.min()) / (np.ptp(noise) + 1e-9)
    return (noise * rng.choice([2, 3, 4, 8, 40])).astype(np.uint8)


@pytest.mark.parametrize("batch", range(8))
def test_shapes_match_oracle(batch):
    for seed in range(batch * 60, batch * 60 + 60):
        image = generate_image(seed)
        tree = tx.tree_of_shapes(image)
        pixel_sets = oracles.list_node_pixels(tree)
        assert set(pixel_sets[1:]) == oracles.enumerate_shapes(image), seed
        assert len(set(pixel_sets[1:])) == len(tree) - 1
        assert tree.area.tolist() == list(map(len, pixel_sets))
        assert tree.parent[0] == 0
        assert (tree.parent[1:] < np.arange(1, len(tree))).all()
        np.testing.assert_array_equal(tree.reconstruct(), image)


@pytest.mark.parametrize("dtype", ["i1", "u2", ">u2", "i2", "i4", "u8", "f2", "f4", ">f8", "g"])
def test_tree_is_independent_of_dtype_and_strides(dtype):
    image = np.random.default_rng(0).integers(0, 100, (20, 30)).astype(np.uint8)
    converted = np.asfortranarray(image.astype(dtype).repeat(2, axis=1))[:, ::2]
    converted.flags.writeable = False
    expected, tree = tx.tree_of_shapes(image), tx.tree_of_shapes(converted)
    assert tree.level.dtype == converted.dtype
    np.testing.assert_array_equal(tree.level, expected.level)
    np.testing.assert_array_equal(tree.parent, expected.parent)
    np.testing.assert_array_equal(tree.node_of_pixel, expected.node_of_pixel)


def test_distinct_floats_are_distinct_levels_except_signed_zeros():
    image = np.random.default_rng(0).normal(size=(300, 300))
    image[100:110, 100:110] = [0.0, -0.0] * 5
    tree = tx.tree_of_shapes(image)
    np.testing.assert_array_equal(tree.reconstruct(), image)
    assert len(np.unique(tree.node_of_pixel[100:110, 100:110])) == 1
    ranks = np.unique(image, return_inverse=True)[1].reshape(image.shape)
    np.testing.assert_array_equal(tree.parent, tx.tree_of_shapes(ranks).parent)


def test_tree_is_independent_of_thread_count():
    image = np.random.default_rng(0).integers(0, 50, (400, 400)).astype(np.uint8)
    serial, parallel = tx.tree_of_shapes(image, n_jobs=1), tx.tree_of_shapes(image, n_jobs=2)
    np.testing.assert_array_equal(serial.parent, parallel.parent)
    np.testing.assert_array_equal(serial.node_of_pixel, parallel.node_of_pixel)


@pytest.mark.parametrize("seed", range(12))
def test_shape_attributes_match_oracle(seed):
    image = generate_image(seed)
    tree = tx.tree_of_shapes(image)
    for node, pixels in enumerate(oracles.list_node_pixels(tree)):
        moments, elongation, compactness = oracles.compute_shape_attributes(pixels, image.shape)
        np.testing.assert_allclose(tree.moments[node], moments, atol=1e-9)
        assert tree.elongation[node] == pytest.approx(elongation)
        assert tree.compactness[node] == pytest.approx(compactness)


def test_subtree_sums_match_pixel_sums():
    image = np.random.default_rng(3).integers(0, 9, (12, 17))
    tree = tx.tree_of_shapes(image)
    node_sums = np.bincount(tree.node_of_pixel.ravel(), image.ravel(), len(tree))
    expected = [image.take(list(pixels)).sum() for pixels in oracles.list_node_pixels(tree)]
    assert accumulate_subtrees(tree.parent, node_sums[:, None])[:, 0].tolist() == expected


def test_rectangles_have_analytic_shape_factors_and_polarity():
    image = np.full((9, 20), 5)
    image[2, 3:10], image[5:8, 12:16] = 9, 1
    tree = tx.tree_of_shapes(image)
    bar, box = tree.node_of_pixel[2, 3], tree.node_of_pixel[5, 12]
    assert tree.elongation[bar] == pytest.approx(1 / 49)
    assert tree.compactness[[bar, box]] == pytest.approx(3 / np.pi)
    assert tree.polarity[[0, bar, box]].tolist() == [0, 1, -1]


def test_filter_keeps_exactly_the_selected_shapes():
    tree = tx.tree_of_shapes(np.random.default_rng(5).integers(0, 9, (14, 14)))
    expected = [pixels for pixels in oracles.list_node_pixels(tree) if len(pixels) >= 4]
    assert oracles.list_node_pixels(tree.filter(tree.area >= 4)) == expected


@pytest.mark.parametrize(
    "image", [np.zeros(4), np.zeros((0, 3)), np.full((2, 2), np.nan), np.zeros((2, 2), complex)]
)
def test_invalid_arrays_are_rejected(image):
    with pytest.raises(tx.TopotexError):
        tx.tree_of_shapes(image)
