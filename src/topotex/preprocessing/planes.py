"""Luminance and chroma planes with their mask."""

from typing import NamedTuple

import numpy as np

from topotex._core.arrays import (
    Array,
)
from topotex._core.jit import jit_reduction


class Planes(NamedTuple):
    """(H, W) float32 planes, which are zero outside the mask."""

    gray: Array
    chroma: tuple[Array, ...] = ()  # Red-green and yellow-blue. Empty for a grayscale image.
    mask: Array | None = None

    @property
    def valid_pixel_count(self) -> int:
        return self.gray.size if self.mask is None else int(np.count_nonzero(self.mask))

    def compute_gradient_energy(self) -> float:
        """Return the mean squared difference in `gray` between valid 4-neighbors."""
        mask = np.empty((0, 0), bool) if self.mask is None else self.mask
        return _compute_gradient_energy(self.gray, mask)


@jit_reduction
def _compute_gradient_energy(gray: Array, mask: Array) -> float:
    """If `mask` is empty, all pixels are valid."""
    height, width = gray.shape
    all_valid = np.ones(width, np.bool_)
    total, count = 0.0, 0
    for dy in range(2):
        for y in range(height - dy):
            row, neighbors = gray[y], gray[y + dy, 1 - dy :]
            is_valid = mask[y] if mask.size else all_valid
            is_neighbor_valid = mask[y + dy, 1 - dy :] if mask.size else all_valid
            for x in range(len(neighbors)):
                total += (row[x] - neighbors[x]) ** 2 * (is_valid[x] & is_neighbor_valid[x])
                count += is_valid[x] & is_neighbor_valid[x]
    return total / max(count, 1)


def find_border_pixels(shape: tuple[int, ...], mask: Array | None) -> Array:
    """Return (H, W) bool: True at masked pixels, their 4-neighbors and the image border."""
    is_border = np.ones(shape, bool)
    if mask is None:
        is_border[1:-1, 1:-1] = False
    else:
        has_valid_neighbors = mask[:-2, 1:-1] & mask[2:, 1:-1] & mask[1:-1, :-2] & mask[1:-1, 2:]
        is_border[1:-1, 1:-1] = ~(mask[1:-1, 1:-1] & has_valid_neighbors)
    return is_border


def get_rgb_weights(channel_count: int) -> Array:
    """Return (3, C) weights that average the first, middle and last channels into RGB."""
    positions = np.linspace(0, 2, channel_count)
    bands = (np.maximum(1 - abs(positions - k), 1e-9) for k in range(3))
    return np.array([band / band.sum() for band in bands])
