"""Area, centroid and mean intensity of each region of a region map."""

import numpy as np

from topotex._core.arrays import Array, as_kernel_array
from topotex._core.jit import as_index, jit_kernel


def compute_region_means(regions: Array, count: int, planes: Array) -> tuple[Array, Array, Array]:
    """Return the (N,) areas, (N, 2) centroids (y, x) and (N, C) means of (C, H, W) `planes`."""
    sums = np.zeros((count + 1, 3 + len(planes)))
    _accumulate_sums(as_kernel_array(regions, np.int32), as_kernel_array(planes, np.float32), sums)
    sums = sums[1:]
    means = (sums[:, 1:] / np.maximum(sums[:, :1], 1)).astype(np.float32)
    return sums[:, 0].astype(np.float32), means[:, :2].copy(), means[:, 2:].copy()


@jit_kernel
def _accumulate_sums(regions: Array, planes: Array, sums: Array) -> None:
    """Add each pixel's 1, y, x and values to row `region + 1`. Row 0 receives region -1."""
    for y in range(regions.shape[0]):
        for x in range(regions.shape[1]):
            row = as_index(regions[y, x] + 1)
            sums[row, 0] += 1
            sums[row, 1] += y
            sums[row, 2] += x
            for channel in range(len(planes)):
                sums[row, as_index(3 + channel)] += planes[channel, y, x]
