"""Texture descriptors of images and regions."""

import os
from collections.abc import Iterable
from concurrent.futures import Executor
from functools import partial
from itertools import islice
from operator import call

import numpy as np

from topotex._core.arrays import Array, relabel_sequential, validate_labels
from topotex._core.blas import limit_blas_threads
from topotex._core.errors import TopotexError
from topotex._core.parallel import map_ordered, map_subtasks, resolve_thread_count
from topotex.features.backbone import BackboneLike
from topotex.features.image.blocks import FeatureContext
from topotex.features.image.config import FeatureConfig, get_feature_config
from topotex.io.image import Image, ImageLike, as_image


@limit_blas_threads()
def describe(
    image: ImageLike,
    method: str | FeatureConfig = "extended",
    mask: Array | None = None,
    *,
    n_jobs: int | None = -1,
    backbone: BackboneLike | None = None,
) -> Array:
    """Compute the texture descriptor of an image.

    The descriptor is invariant to flips and 90-degree rotations. It is also invariant to dtype,
    brightness and contrast, except for the "photometry" and "blankness" blocks of "extended".
    Constant and very small images give finite values.

    Parameters
    ----------
    image : array, path or Image
        A grayscale, color or multichannel image.
    method : {"extended", "si", "ai"}
        "si" and "ai" are the similarity- and affine-invariant histograms of Xia et al. [1]_.
    mask : (H, W) bool, optional
        True at valid pixels. Other pixels, and NaN, do not affect the result.
    n_jobs : int
        Number of threads for a large image. -1 means all cores.
    backbone : str or path, optional
        A DINOv2 model, as a Hugging Face id or a directory. Its pooled tokens are appended.

    Returns
    -------
    descriptor : (D,) float32
        The raw feature blocks, named by `feature_names`. Classifiers and indexes apply a metric.

    Raises
    ------
    TopotexError
        If `method` is unknown, `image` or `mask` is invalid, or every pixel is masked.

    References
    ----------
    .. [1] G.-S. Xia, J. Delon and Y. Gousseau, "Shape-based invariant texture indexing",
       International Journal of Computer Vision 88, 2010.

    Examples
    --------
    >>> import skimage.data
    >>> describe(skimage.data.brick(), "si").shape
    (200,)
    """
    blocks = get_feature_config(method, backbone).blocks
    context = FeatureContext(as_image(image, mask), resolve_thread_count(n_jobs))
    subtasks = [
        partial(block.compute_subtask, context, k)
        for block in blocks
        for k in range(block.subtask_count)
    ]
    results = iter(map_subtasks(call, subtasks, n_jobs, context.pyramid[0].gray.size))
    columns = [
        block.combine_subtasks(list(islice(results, block.subtask_count))) for block in blocks
    ]
    return np.concatenate(columns, dtype=np.float32)


def describe_many(
    images: Iterable[ImageLike],
    method: str | FeatureConfig = "extended",
    n_jobs: int | None = -1,
    executor: Executor | None = None,
    *,
    backbone: BackboneLike | None = None,
) -> Array:
    """Compute the descriptor of each image in parallel, with only a few images in memory.

    Parameters
    ----------
    images : iterable of arrays, paths or Images
        The images, which may differ in size.
    method : {"extended", "si", "ai"}
        The descriptor method. See `describe`.
    n_jobs : int
        Number of threads. -1 means all cores.
    executor : concurrent.futures.Executor or dask.distributed.Client, optional
        Runs the tasks instead of local threads.
    backbone : str or path, optional
        A DINOv2 model, as a Hugging Face id or a directory. Its pooled tokens are appended.

    Returns
    -------
    descriptors : (N, D) float32
        One row per image, in input order.

    Raises
    ------
    TopotexError
        If `images` is a single image or path, or `describe` rejects an image.

    Examples
    --------
    >>> import skimage.data
    >>> describe_many([skimage.data.brick(), skimage.data.grass()], "ai").shape
    (2, 150)
    """
    if isinstance(images, str | os.PathLike | Image):
        raise TopotexError("images must be a list of images or paths: for one image, use describe")
    config = get_feature_config(method, backbone)
    rows = map_ordered(partial(describe, method=config), images, n_jobs, executor)
    return np.fromiter(rows, np.dtype((np.float32, config.size)))


def describe_regions(
    image: ImageLike,
    labels: Array,
    method: str | FeatureConfig = "extended",
    mask: Array | None = None,
    *,
    n_jobs: int | None = -1,
) -> Array:
    """Compute the descriptor of each labeled region.

    Parameters
    ----------
    image : array, path or Image
        A grayscale, color or multichannel image.
    labels : (H, W) int
        Each positive value is a region. 0 is ignored.
    method : {"extended", "si", "ai"}
        The descriptor method. See `describe`.
    mask : (H, W) bool, optional
        True at valid pixels.
    n_jobs : int
        Number of threads. -1 means all cores.

    Returns
    -------
    descriptors : (N, D) float32
        ``describe(image, mask=labels == label)`` for each positive label, in increasing order.
        The row of a fully masked region is zero.

    Raises
    ------
    TopotexError
        If `labels` is not a non-negative integer array of the shape of `image`.

    Examples
    --------
    >>> import skimage.data
    >>> labels = np.repeat([0, 3, 7, 7], 128 * 512).reshape(512, 512)
    >>> describe_regions(skimage.data.grass(), labels, "ai").shape
    (2, 150)
    """
    from scipy.ndimage import find_objects

    source_image, config = as_image(image, mask), get_feature_config(method)
    region_labels, _ = relabel_sequential(validate_labels(labels, source_image.shape))

    def describe_region(region: tuple[int, tuple[slice, slice]]) -> Array:
        label, box = region
        region_mask = (region_labels[box] == label) & (
            True if source_image.mask is None else source_image.mask[box]
        )
        if not region_mask.any():
            return np.zeros(config.size, np.float32)
        return describe(Image(source_image.pixels[box], region_mask), config)

    rows = map_ordered(describe_region, enumerate(find_objects(region_labels), 1), n_jobs)
    return np.fromiter(rows, np.dtype((np.float32, config.size)))
