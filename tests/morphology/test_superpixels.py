from collections import Counter

import numpy as np
import pytest
import skimage.data
from scipy import ndimage
from skimage.measure import label

import oracles
import topotex as tx
from topotex.features.region.covariances import RIDGE
from topotex.graph.adjacency import find_adjacent_regions
from topotex.io.image import as_image
from topotex.morphology._watershed import compute_laplacian_watershed
from topotex.preprocessing.intensity import normalize_intensity

PHOTO = skimage.data.astronaut()[:120, 150:300]


@pytest.mark.parametrize("image", [PHOTO, PHOTO[:1], PHOTO[:, :1], PHOTO[:1, :1], np.eye(30)])
def test_superpixels_are_connected_and_numbered_without_gaps(image):
    labels = tx.log_superpixels(image, 1.6)
    assert labels.min() == 1
    assert labels.max() == len(np.unique(labels)) == label(labels, connectivity=1).max()


@pytest.mark.parametrize("min_contrast", [0.0, 0.03])
@pytest.mark.parametrize("seed", range(6))
def test_watershed_matches_oracle(seed, min_contrast):
    rng = np.random.default_rng(seed)
    smoothed = ndimage.gaussian_filter(rng.random(rng.integers(12, 24, 2), np.float32), 1)
    expected = oracles.compute_laplacian_watershed(smoothed, min_contrast)
    actual = compute_laplacian_watershed(smoothed, 1.0, min_contrast)
    label_pairs = set(zip(actual.flat, expected.flat, strict=True))
    assert len(label_pairs) == actual.max() == len(np.unique(expected)) > 1


def test_superpixels_grow_with_sigma_and_follow_an_edge():
    disk = np.hypot(*np.indices((90, 90)) - 45) < 25
    image = disk + np.random.default_rng(0).normal(0, 0.05, disk.shape)
    fine, coarse = tx.log_superpixels(image, 1.6), tx.log_superpixels(image, 3.2)
    assert fine.max() > 2 * coarse.max()
    disk_fraction = np.bincount(fine.ravel(), disk.ravel())[fine] / np.bincount(fine.ravel())[fine]
    assert ((disk_fraction > 0.5) == disk).mean() > 0.99


def test_snapping_follows_an_isoluminant_edge():
    y, x = np.indices((80, 80))
    left = x + y // 3 < 50
    image = np.where(left[..., None], [0.7, 0.4, 0.5], [0.31, 0.6, 0.5])
    image += np.random.default_rng(0).normal(0, 0.03, (80, 80, 1))

    def count_errors(labels):
        left_fraction = (
            np.bincount(labels.ravel(), left.ravel())[labels] / np.bincount(labels.ravel())[labels]
        )
        return ((left_fraction > 0.5) != left).sum()

    plain, snapped = tx.log_superpixels(image, snap=False), tx.log_superpixels(image)
    assert plain.max() == snapped.max() == label(snapped, connectivity=1).max()
    assert count_errors(snapped) < 0.5 * count_errors(plain)


def test_adjacency_counts_boundary_lengths():
    regions = np.random.default_rng(0).integers(-1, 6, (9, 11))
    shifted_views = [(regions[1:], regions[:-1]), (regions[:, 1:], regions[:, :-1])]
    pairs = [sorted(pair) for a, b in shifted_views for pair in zip(a.flat, b.flat, strict=True)]
    expected = Counter((a, b) for a, b in pairs if 0 <= a < b)
    edges, lengths = find_adjacent_regions(regions)
    assert dict(zip(map(tuple, edges), lengths, strict=True)) == expected


def test_covariances_match_numpy_on_colors_and_gradient_magnitudes():
    labels = tx.log_superpixels(PHOTO, 4.0)
    planes = normalize_intensity(as_image(PHOTO))
    gray = np.pad(np.tensordot([0.299, 0.587, 0.114], planes, 1), 1, "edge")
    gradient_y, gradient_x = (abs(part[1:-1, 1:-1]) for part in np.gradient(gray))
    features = np.array([*planes, gradient_x, gradient_y])
    for region, actual in enumerate(tx.region_covariances(PHOTO, labels)[:20], 1):
        assert actual == pytest.approx(
            np.cov(features[:, labels == region]) + RIDGE * np.eye(5), abs=1e-6
        )


def test_flat_and_single_pixel_regions_are_positive_definite():
    covariances = tx.region_covariances(np.ones((2, 3, 3)), [[1, 2, 2], [2, 2, 2]])
    assert covariances.shape == (2, 3, 3)
    assert tx.forstner_distance(*covariances) == pytest.approx(0)


@pytest.mark.parametrize("step", [3, 10**12])
def test_labels_may_have_gaps(step):
    labels = tx.log_superpixels(PHOTO, 4.0).astype(np.int64) - 1
    expected = tx.region_covariances(PHOTO, labels + 1)[1:]
    assert np.array_equal(tx.region_covariances(PHOTO, labels * step), expected)
