"""Superpixels from the watershed of the Laplacian of Gaussian."""

import numpy as np

from topotex._core.arrays import Array
from topotex._core.blas import limit_blas_threads
from topotex._core.errors import TopotexError
from topotex.io.image import ImageLike, as_image
from topotex.morphology._snapping import snap_to_edges
from topotex.morphology._watershed import compute_laplacian_watershed
from topotex.preprocessing.filters import apply_gaussian
from topotex.preprocessing.intensity import compute_luminance, normalize_intensity

# Minimum curvature of the scale-normalized response at a seed, as a fraction of intensity range.
_MIN_SEED_CONTRAST = 1e-4
_MAX_SIGMA = 256  # Pixels.


@limit_blas_threads()
def log_superpixels(
    image: ImageLike, sigma: float = 1.6, mask: Array | None = None, *, snap: bool = True
) -> Array:
    """Partition an image into superpixels along the zero crossings of its Laplacian of Gaussian.

    Parameters
    ----------
    image : array, path or Image
        A gray, color or multichannel image.
    sigma : float
        Standard deviation of the Gaussian, in pixels. Region area is proportional to its square.
    mask : (H, W) bool, optional
        True at the pixels to include.
    snap : bool
        Align the boundaries with color edges and with corners that smoothing rounds. If false,
        the regions are the plain watershed, which `segment` uses.

    Returns
    -------
    labels : (H, W) int32
        4-connected regions, numbered consecutively from 1. Masked and NaN pixels are 0.

    Raises
    ------
    TopotexError
        If `sigma` is not in (0, 256], or if `image` or `mask` is invalid.

    Examples
    --------
    >>> int(log_superpixels(np.zeros((20, 30))).max())
    1
    """
    image = as_image(image, mask)
    planes = normalize_intensity(image)
    labels = compute_watershed_superpixels(compute_luminance(planes), sigma)
    if snap:
        snap_to_edges(labels, planes)
    return labels if image.mask is None else label_connected_regions(labels, image.mask)


def label_connected_regions(labels: Array, mask: Array | None) -> Array:
    """Number the 4-connected components of positive `labels` from 1, with 0 outside the mask."""
    from skimage.measure import label

    components = label(labels if mask is None else labels * mask, connectivity=1)
    return np.asarray(components, np.int32)


def compute_watershed_superpixels(gray: Array, sigma: float, n_jobs: int | None = 1) -> Array:
    """Return the superpixels of an (H, W) plane whose intensities have a range of about 1."""
    if not 0 < sigma <= _MAX_SIGMA:
        raise TopotexError(f"sigma must be above 0 and at most {_MAX_SIGMA}, got {sigma}")
    gain, min_contrast = float(sigma**2), float(_MIN_SEED_CONTRAST / sigma**2)
    return compute_laplacian_watershed(
        apply_gaussian(gray, sigma, n_jobs=n_jobs), gain, min_contrast, n_jobs
    )
