"""Cell statistics and the kernels under them, against slow oracles."""

import numpy as np
import pytest
from scipy import ndimage

from topotex.anomaly.cells import compute_cell_statistics
from topotex.anomaly.filter_banks import COSINE_BANK, LINE_ANGLES, LINE_BANK, compute_cell_energies
from topotex.anomaly.grids import (
    average_cells,
    compute_grid_shape,
    filter_planes,
    smooth_planes,
    upsample_cells,
)
from topotex.io.image import Image

each_shape = pytest.mark.parametrize("shape", [(1, 1), (3, 20), (27, 44), (36, 16)], ids=str)


def correlate_with_filter(plane, bank, index):
    radius = bank.radius
    padded, (height, width) = np.pad(plane.astype(float), radius, "symmetric"), plane.shape
    taps = zip(bank.offsets[index] + radius, bank.weights[index], strict=True)
    return sum(weight * padded[y : y + height, x : x + width] for (y, x), weight in taps)


def average_cells_slowly(plane, side):
    row_count, column_count = compute_grid_shape(plane.shape, side)
    bands = np.split(plane, side * np.arange(1, row_count))
    return [[c.mean() for c in np.hsplit(b, side * np.arange(1, column_count))] for b in bands]


@each_shape
@pytest.mark.parametrize("bank", [COSINE_BANK, LINE_BANK], ids=["cosine", "line"])
def test_cell_energies_match_the_oracle(shape, bank):
    plane = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    is_valid = np.random.default_rng(1).random(shape) < 0.9
    responses = [is_valid * correlate_with_filter(plane, bank, i) for i in range(len(bank.weights))]
    expected = [
        [average_cells_slowly(np.maximum(sign * response, 0) ** 2, 8) for sign in (1, -1)]
        for response in responses
    ]
    actual = compute_cell_energies(plane, is_valid, bank, 8, compute_grid_shape(shape, 8))
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


@each_shape
def test_stack_operations_match_the_oracles(shape):
    planes = np.random.default_rng(0).normal(size=(10, *shape)).astype(np.float32)
    expected = [correlate_with_filter(plane, LINE_BANK, i % 8) for i, plane in enumerate(planes)]
    np.testing.assert_allclose(filter_planes(planes, LINE_BANK), expected, atol=1e-5)
    expected = ndimage.gaussian_filter(planes, 0.7, radius=2, axes=(1, 2))
    np.testing.assert_allclose(smooth_planes(planes, 0.7), expected, atol=1e-5)
    expected = [average_cells_slowly(plane, 4) for plane in planes]
    np.testing.assert_allclose(average_cells(planes, 4), expected, atol=1e-5)


def test_upsampling_inverts_averaging_of_a_ramp():
    y, x = np.indices((67, 45), np.float32)
    upsampled = upsample_cells(average_cells((y + 2 * x)[None], 8)[0], y.shape, 8)
    np.testing.assert_allclose(upsampled[4:52, 4:36], (y + 2 * x)[4:52, 4:36], atol=1e-3)


@pytest.mark.parametrize("index", range(len(LINE_ANGLES)))
def test_dark_line_excites_the_filter_of_its_angle(index):
    y, x = np.indices((64, 64)) - 32
    distances = y * np.cos(LINE_ANGLES[index]) - x * np.sin(LINE_ANGLES[index])
    statistics = compute_cell_statistics(Image(100 - 30 * np.exp(-(distances**2) / 2)))
    assert statistics.line_energy[:16, 3:5, 3:5].sum(axis=(1, 2)).argmax() == 2 * index


@pytest.mark.parametrize("shape", [(403, 390), (387, 425)], ids=str)
def test_tiles_leave_no_seams(shape):
    image = Image(np.random.default_rng(0).integers(50, 200, (*shape, 3), np.uint8))
    tiled = compute_cell_statistics(image, tile_size=128, n_jobs=2)
    for actual, expected in zip(tiled, compute_cell_statistics(image), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-8)


def test_fully_masked_tile_has_no_coverage():
    pixels = np.random.default_rng(0).integers(50, 200, (64, 640), np.uint8)
    image = Image(pixels, np.indices(pixels.shape)[1] >= 400)
    coverage = compute_cell_statistics(image, tile_size=128).coverage[0]
    np.testing.assert_array_equal(coverage, np.indices((8, 80))[1] >= 50)
