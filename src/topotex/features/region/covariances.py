"""Region covariances of color and gradient magnitudes (Tuzel, Porikli and Meer, 2006)."""

import numpy as np

from topotex._core.arrays import Array, as_kernel_array, relabel_sequential, validate_labels
from topotex._core.jit import as_index, jit_kernel
from topotex.io.image import ImageLike, as_image
from topotex.preprocessing.intensity import compute_luminance, normalize_intensity

RIDGE = 1e-5  # Squared normalized intensity. Keeps every covariance positive definite.


def region_covariances(image: ImageLike, labels: Array, mask: Array | None = None) -> Array:
    """Return each region's covariance of its channels, |dI/dx| and |dI/dy|.

    Intensities are scaled to a range near 1, and a small ridge keeps every matrix positive
    definite.

    Parameters
    ----------
    image : array, path or Image
        A grayscale, color or multichannel image.
    labels : (H, W) integers
        Each positive value is a region; 0 is ignored.
    mask : (H, W) bool, optional
        True at valid pixels.

    Returns
    -------
    covariances : (N, C + 2, C + 2) float64
        One matrix per positive label, in increasing order. C = 1 for a grayscale image.

    Raises
    ------
    TopotexError
        If `labels` is not a non-negative integer array of the shape of `image`.

    Examples
    --------
    >>> image = np.random.default_rng(0).random((8, 8, 3))
    >>> region_covariances(image, np.repeat([1, 2], 32).reshape(8, 8)).shape
    (2, 5, 5)
    """
    image = as_image(image, mask)
    region_labels, count = relabel_sequential(validate_labels(labels, image.shape))
    regions = (region_labels if image.mask is None else region_labels * image.mask) - 1
    return compute_grouped_covariances(
        compute_pixel_features(normalize_intensity(image)), regions, count
    )


def compute_pixel_features(planes: Array) -> Array:
    """Return the (C + 2, H, W) features of equation 4, with central differences."""
    gray = np.pad(compute_luminance(planes), 1, mode="edge")
    dx, dy = gray[1:-1, 2:] - gray[1:-1, :-2], gray[2:, 1:-1] - gray[:-2, 1:-1]
    return np.concatenate([planes, [np.abs(dx) / 2, np.abs(dy) / 2]])


def compute_grouped_covariances(features: Array, regions: Array, count: int) -> Array:
    """Return (count, D, D): equation 3 plus the ridge, for (D, H, W) features and a region map."""
    feature_count = len(features)
    sums = np.zeros((count + 1, feature_count + 1, feature_count + 1))
    features = as_kernel_array(features, np.float32)
    _add_products(
        features.reshape(feature_count, -1), as_kernel_array(regions, np.int32).ravel(), sums
    )
    sums = sums[1:] + np.tril(sums[1:], -1).mT
    areas, totals, products = sums[:, :1, :1], sums[:, 1:, :1], sums[:, 1:, 1:]
    # Features are of order 1 and sums are float64, so cancellation error is far below RIDGE.
    scatter = products - totals * totals.mT / np.maximum(areas, 1)
    return np.asarray(scatter / np.maximum(areas - 1, 1) + RIDGE * np.eye(feature_count))


@jit_kernel
def _add_products(features: Array, regions: Array, sums: Array) -> None:
    """Add the outer product of (1, features) to the lower triangle of ``sums[region + 1]``."""
    for pixel, region in enumerate(regions):
        row = as_index(region + 1)
        sums[row, 0, 0] += 1
        for i in range(len(features)):
            value = np.float64(features[i, as_index(pixel)])
            sums[row, i + 1, 0] += value
            for j in range(i + 1):
                sums[row, i + 1, j + 1] += value * features[j, as_index(pixel)]
