import numpy as np
import pytest
from scipy import ndimage

import topotex as tx
from topotex.features.pixel import shape_profile
from topotex.features.pixel.dense import (
    GRID_ALIGNMENT,
    PixelGrid,
    compute_dense_features,
    sample_pixels,
)
from topotex.features.pixel.filter_bank import (
    FeatureKind,
    FeaturePlane,
    compute_derivatives,
    compute_energies,
)
from topotex.preprocessing.channel_mixing import (
    compute_detail_covariance,
    compute_gray_plane,
    select_channel_mixing,
)


def make_texture(shape, seed=0):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.5)
    return (0.5 + noise).astype(np.float32)


def compute_naive_derivatives(plane):
    """Return dx, dy and the Hessian's eigenvalues in increasing order, all times two."""

    def correlate(kernel):
        return ndimage.correlate(plane.astype(float), np.array(kernel), mode="nearest")

    xx, yy = correlate([[1, -2, 1]]), correlate([[1], [-2], [1]])
    xy = correlate([[1, 0, -1], [0, 0, 0], [-1, 0, 1]]) / 4
    eigenvalues = np.linalg.eigvalsh(np.array([[xx, xy], [xy, yy]]).transpose(2, 3, 0, 1))
    return correlate([[-1, 0, 1]]), correlate([[-1], [0], [1]]), *np.moveaxis(2 * eigenvalues, 2, 0)


@pytest.mark.parametrize("shape", [(1, 1), (2, 7), (21, 34)])
def test_derivatives_and_energies_match_the_oracle(shape):
    plane = make_texture(shape)
    dx, dy, lower, upper = compute_naive_derivatives(plane)
    expected = np.array([np.hypot(dx, dy), upper, lower])
    assert compute_derivatives(plane) == pytest.approx(expected, abs=1e-5)

    edge, angle, laplacian = np.sqrt(expected[0]), np.arctan2(dy, dx), (upper + lower) / 2
    roots = np.sqrt([laplacian.clip(0), (-laplacian).clip(0), (upper - lower) / 2])
    responses = np.array([edge, *roots, edge * np.cos(2 * angle), edge * np.sin(2 * angle)])
    padded = np.pad(responses, [(0, 0), (0, shape[0] % 2), (0, shape[1] % 2)], "edge")
    expected = padded.reshape(6, -1, 2, padded.shape[2] // 2, 2).mean(axis=(2, 4))
    assert compute_energies(plane) == pytest.approx(expected, abs=1e-3)


def test_the_shape_profile_matches_a_walk_up_the_tree():
    step_count = shape_profile.LEVELS_PER_UNIT
    levels = np.rint(make_texture((150, 160)) * step_count).astype(int)
    levels[2:-2, 2:-2] += 40  # A shape above MAX_AREA.
    tree = tx.tree_of_shapes(levels)
    profiles, nodes = shape_profile.compute_shape_profiles((levels / step_count).astype(np.float32))
    for y, x in np.random.default_rng(0).integers(0, 150, (200, 2)):
        node, expected = tree.node_of_pixel[y, x], []
        level = tree.level[node] / step_count
        for min_area in shape_profile.MIN_AREAS:
            while tree.area[node] < min_area:
                node = tree.parent[node]
            if tree.area[node] > shape_profile.MAX_AREA:
                expected += [level, 0, np.log(shape_profile.MAX_AREA), 0, 0]
            else:
                previous_level, level = level, tree.level[node] / step_count
                geometry = np.log(tree.area[node]), tree.elongation[node], tree.compactness[node]
                expected += [level, level - previous_level, *geometry]
        assert profiles[nodes[y, x]] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("octave", [2, 3, 5])
def test_coarse_features_are_interpolated_bilinearly(octave):
    values = make_texture((-(-75 // 2**octave), -(-90 // 2**octave)))
    extra = FeaturePlane(octave, FeatureKind(7.0, 0.0), values)
    features = compute_dense_features(make_texture((1, 75, 90)), None, [extra])
    y, x = np.indices(features.nodes.shape)[:, :-1, :-1].reshape(2, -1)
    actual = features.gather_rows(y, x)[:, features.layout.weights == 7].ravel()
    coordinates = np.array([y, x]) * 2 / 2**octave
    expected = ndimage.map_coordinates(values, coordinates, order=1, mode="nearest")
    assert actual == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("channel_count", [1, 3])
def test_the_layout_describes_the_response_to_exposure(channel_count):
    planes = np.array([make_texture((64, 64), seed) for seed in range(channel_count)])
    first, second = (compute_dense_features(p, None) for p in (planes, 0.5 * planes))
    brighter = compute_dense_features(planes + np.float32(0.25), None)
    y, x = np.indices((32, 32)).reshape(2, -1)
    filters = np.s_[len(shape_profile.PROFILE_KINDS) :]
    rows, halved, shifted = (f.gather_rows(y, x)[:, filters] for f in (first, second, brighter))
    assert halved == pytest.approx(rows * 0.5 ** first.layout.gain_exponents[filters], abs=1e-5)
    is_invariant = ~first.layout.is_level[filters]
    assert shifted[:, is_invariant] == pytest.approx(rows[:, is_invariant], abs=1e-3)


def test_an_aligned_crop_has_the_same_filter_responses():
    planes = make_texture((1, 64, 800))
    _, whole = compute_dense_features(planes, None).compute_band(0, 32)
    _, crop = compute_dense_features(planes[:, :, GRID_ALIGNMENT:].copy(), None).compute_band(0, 32)
    assert crop[:, 48:] == pytest.approx(whole[:, 48 + GRID_ALIGNMENT // 4 :], abs=1e-4)


def test_the_grid_locates_pixels_of_a_resampled_image():
    pixels = np.array([0, 1, 2, 5, 39])
    assert PixelGrid((40, 40), (40, 40)).locate_pixels(pixels, 0).tolist() == [0, 0.5, 1, 2.5, 19]
    assert PixelGrid((40, 40), (20, 20)).locate_pixels(pixels[3:], 1).tolist() == [1.125, 9]


def test_sampled_pixels_cover_the_mask_evenly():
    mask = np.indices((100, 100))[1] >= 60
    y, x = sample_pixels(mask.shape, mask, 400)
    assert mask[y, x].all()
    assert np.histogram2d(y, x, 2)[0] == pytest.approx(100, abs=12)


def test_only_independent_channels_get_their_own_texture_planes():
    first, second = make_texture((60, 60), 1), make_texture((60, 60), 2)

    def select_mixing(*planes):
        return select_channel_mixing(compute_detail_covariance(np.array(planes), None))

    assert select_mixing(first, 0.8 * first + 0.1 * second, 0.5 * first) is None
    assert len(select_mixing(first, first, second).texture_weights) == 3
    assert len(select_mixing(*(make_texture((60, 60), k) for k in range(20))).texture_weights) == 8
    opposite = np.array([first, 1 - first])
    assert compute_gray_plane(opposite, select_mixing(*opposite)).std() == pytest.approx(
        first.std()
    )
