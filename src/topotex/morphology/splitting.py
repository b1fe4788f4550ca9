"""Separation of touching particles by a watershed of the distance to their boundary."""

import numpy as np

from topotex._core.arrays import Array, as_kernel_array
from topotex._core.jit import jit_inline, jit_kernel

# Two maxima of the distance are separate particles if the lower one exceeds the saddle between
# them by the sum of these. The first ignores digitization, and the second shallow waists.
_MIN_ABSOLUTE_PROMINENCE = 1.0  # Pixels.
_MIN_RELATIVE_PROMINENCE = 0.1  # Fraction of the distance at the saddle.


def split_particles(labels: Array, pixel_aspect: float = 1.0) -> Array:
    """Return (H, W) int32 particle identifiers, which are 0 where `labels` is 0.

    Each 8-connected region of one label is divided at its necks. The identifiers are not
    consecutive. `pixel_aspect` is the pixel height divided by the pixel width.
    """
    from scipy.ndimage import distance_transform_edt
    from skimage.segmentation import find_boundaries

    is_interior = ~find_boundaries(labels)
    if is_interior.all():
        return np.asarray(labels != 0, np.int32)
    spacing = np.array([pixel_aspect, 1.0]) / max(pixel_aspect, 1.0)
    distances = np.pad(distance_transform_edt(is_interior, spacing).astype(np.float32), 1)
    padded = as_kernel_array(np.pad(labels, 1), np.int64)
    pixels = np.flatnonzero(padded)
    order = pixels[np.argsort(-distances.take(pixels), kind="stable")]
    links = np.zeros(padded.shape, np.int32)
    _flood_distances(padded.ravel(), distances.ravel(), order, padded.shape[1], links.ravel())
    return links[1:-1, 1:-1]


@jit_inline
def _find_peak(links: Array, pixel: int) -> int:
    """Return the union-find root of `pixel`, with path halving."""
    while links[pixel] != pixel:
        links[pixel] = links[links[pixel]]
        pixel = links[pixel]
    return pixel


@jit_kernel
def _flood_distances(
    labels: Array, distances: Array, order: Array, width: int, links: Array
) -> None:
    """Cluster the pixels by topological persistence, in `order` of decreasing distance.

    A pixel joins the cluster of its steepest visited neighbor of the same label, or starts one.
    Where it connects two clusters, the lower merges into the higher unless its peak is prominent.
    A cluster's root is always its peak, and `links` is 0 at the pixels that are not yet visited.
    """
    offsets = (-1, 1, -width, width, -width - 1, -width + 1, width - 1, width + 1)
    for pixel in order:
        links[pixel], max_slope = pixel, -1.0
        for index, offset in enumerate(offsets):
            neighbor = pixel + offset
            slope = (distances[neighbor] - distances[pixel]) / (1.0 if index < 4 else 2**0.5)
            if links[neighbor] != 0 and labels[neighbor] == labels[pixel] and slope > max_slope:
                links[pixel], max_slope = neighbor, slope
        min_peak = distances[pixel] * (1 + _MIN_RELATIVE_PROMINENCE) + _MIN_ABSOLUTE_PROMINENCE
        for offset in offsets:
            neighbor = pixel + offset
            if links[neighbor] != 0 and labels[neighbor] == labels[pixel]:
                lower, higher = _find_peak(links, neighbor), _find_peak(links, pixel)
                if distances[lower] > distances[higher]:
                    lower, higher = higher, lower
                if distances[lower] <= min_peak:
                    links[lower] = higher
    for pixel in order:
        links[pixel] = _find_peak(links, pixel)
