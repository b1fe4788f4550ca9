import numpy as np
import pytest
from scipy import ndimage

import topotex as tx
from topotex.preprocessing.tiling import map_tiles, plan_tiles


@pytest.mark.parametrize("seed", range(8))
def test_a_tiled_filter_equals_the_untiled_filter(seed):
    rng = np.random.default_rng(seed)
    pixels = rng.random(rng.integers(1, 90, 2))
    margin, alignment, tile_size = rng.integers(1, [6, 6, 40]).tolist()

    def filter_tile(region, tile):
        return ndimage.maximum_filter(region.pixels, 2 * margin + 1)[tile.inner]

    actual, tiles = np.zeros_like(pixels), plan_tiles(pixels.shape, margin, alignment, tile_size)
    for tile, core in map_tiles(filter_tile, tx.Image(pixels), tiles, n_jobs=2):
        actual[tile.core] += core
        assert [span.start % alignment for span in tile.padded] == [0, 0]
    assert np.array_equal(actual, ndimage.maximum_filter(pixels, 2 * margin + 1))
