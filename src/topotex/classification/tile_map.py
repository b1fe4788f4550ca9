"""Classify each tile of an image of any size."""

import math
import os
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex._core.parallel import ProgressCallback
from topotex.classification.classifier import TextureClassifier, find_unknown_blanks
from topotex.features.image.blankness import BLANK_THRESHOLD
from topotex.features.image.describe import describe
from topotex.io.image import Image, ImageLike, as_image
from topotex.io.lazy_image import LazyImage
from topotex.io.read_options import ReadOptions
from topotex.io.reader import ImageFile
from topotex.preprocessing.tiling import Tile, map_tiles

MIN_TILE_SIZE = 32  # Pixels. Smaller tiles give noisy descriptors.
MAX_TILE_COUNT = 25_000_000

_BLOCK_SIDE = 1024  # Pixels that one task reads along each axis, rounded to whole tiles.
_MIN_VALID_FRACTION = 0.5  # Of a tile's pixels. With fewer, the tile is left out.
_MAX_PREVIEW_SIDE = 2048  # Pixels.


@dataclass(frozen=True, eq=False)
class TileMap:
    """The classes of a grid of R x C tiles. Tile (i, j) starts at pixel (i, j) * `tile_size`.

    Attributes
    ----------
    labels : (R, C) unsigned int
        ``k + 1`` for ``classes[k]``, 0 for a masked or blank tile, and ``K + 1`` for a tile that a
        classifier with an `unknown` label rejects.
    probabilities : (R, C, K) float32
        In the order of `classes`. Zero where `labels` is 0.
    classes : (K,) array
        The classes of the classifier.
    label_names : dict of int to str
        The name of each nonzero label.
    pixel_counts : (R, C) int
        The unmasked pixels of each tile.
    is_blank : (R, C) bool
        The tiles that are left out for having no structure.
    tile_size : int
        In pixels of the image.
    pixel_size : float or None
        Of the image, in micrometers.
    preview : Image
        Every `preview_stride`-th pixel of the image.
    preview_stride : int
    """

    labels: Array
    probabilities: Array
    classes: Array
    label_names: dict[int, str]
    pixel_counts: Array
    is_blank: Array
    tile_size: int
    pixel_size: float | None
    preview: Image
    preview_stride: int

    def count_pixels(self) -> dict[int, int]:
        """Return the unmasked pixel count of each nonzero label."""
        label_count = len(self.label_names) + 1
        counts = np.bincount(self.labels.ravel(), self.pixel_counts.ravel(), label_count)
        return {label: int(counts[label]) for label in self.label_names}


class _BlockResult(NamedTuple):
    labels: Array
    probabilities: Array
    pixel_counts: Array
    is_blank: Array
    preview_pixels: Array
    preview_mask: Array


def classify_tiles(
    image: ImageLike | LazyImage,
    classifier: TextureClassifier,
    tile_size: int,
    *,
    mask: Array | None = None,
    n_jobs: int | None = -1,
    executor: Executor | None = None,
    progress: ProgressCallback | None = None,
) -> TileMap:
    """Classify each square tile of an image. A large file is read a few tiles at a time.

    A partial tile at the right or bottom edge is classified by the full-size window that ends
    there. A tile is left out if more than half of it is masked, or if it is blank and the
    classifier has no blank examples like it.

    Parameters
    ----------
    image : array, path or Image
    classifier : TextureClassifier
        Fitted to rows of `describe`, preferably of images of about the size of a tile.
    tile_size : int
        The side of a tile in pixels, at least 32.
    mask : (H, W) bool, optional
        True at valid pixels. With it, a file is read whole.
    n_jobs : int
        Thread count; -1 uses all cores.
    executor : concurrent.futures.Executor or dask.distributed.Client, optional
        Runs the work instead of local threads. Pass a path that its workers can read.
    progress : callable, optional
        Called with the finished and the total count of blocks of tiles.

    Returns
    -------
    TileMap
        With `labels`, `probabilities` and `classes`. Label ``k + 1`` is ``classes[k]``.

    Raises
    ------
    TopotexError
        If `tile_size` is too small, `classifier` was fitted to other rows, or `image` cannot be
        read or lacks the classifier's channels.

    Examples
    --------
    >>> import skimage.data, topotex as tx
    >>> brick, grass = skimage.data.brick(), skimage.data.grass()
    >>> rows = tx.describe_many([brick[:128, :128], grass[:128, :128]])
    >>> classifier = tx.TextureClassifier().fit(rows, ["brick", "grass"])
    >>> image = np.hstack([brick[-128:, :256], grass[-128:, :128], np.zeros((128, 128), np.uint8)])
    >>> classify_tiles(image, classifier, 128).labels.tolist()
    [[1, 1, 2, 0]]
    """
    if not isinstance(tile_size, int | np.integer) or tile_size < MIN_TILE_SIZE:
        raise TopotexError(f"tile_size must be an integer from {MIN_TILE_SIZE}, got {tile_size!r}")
    if getattr(classifier, "metric_", None) is None:
        raise TopotexError("classifier must be a TextureClassifier fitted to rows of `describe`")
    source = _open_source(image, classifier, mask)
    if math.prod(source.shape) > MAX_TILE_COUNT * tile_size**2:
        raise TopotexError(
            f"tile_size={tile_size} gives over {MAX_TILE_COUNT:,} tiles: use larger tiles"
        )
    stride = math.ceil(max(source.shape) / _MAX_PREVIEW_SIDE)
    task = partial(_classify_block, classifier, int(tile_size), stride)
    blocks = _plan_blocks(source.shape, int(tile_size))
    block_rows: dict[int, list[_BlockResult]] = {}
    for block, result in map_tiles(
        task, source, blocks, n_jobs=n_jobs, executor=executor, progress=progress
    ):
        block_rows.setdefault(block.core[0].start, []).append(result)
    labels, probabilities, pixel_counts, is_blank, pixels, preview_mask = (
        np.vstack([np.hstack([result[k] for result in row]) for row in block_rows.values()])
        for k in range(len(_BlockResult._fields))
    )
    return TileMap(
        labels,
        probabilities,
        classifier.classes_,
        get_label_names(classifier),
        pixel_counts,
        is_blank,
        int(tile_size),
        source.pixel_size,
        Image(pixels, preview_mask),
        stride,
    )


def get_label_names(classifier: TextureClassifier) -> dict[int, str]:
    """Return the name of each nonzero label of the tile maps of `classifier`."""
    unknown = [] if classifier.unknown is None else [classifier.unknown]
    return dict(enumerate(map(str, [*classifier.classes_, *unknown]), 1))


def _open_source(
    image: ImageLike | LazyImage, classifier: TextureClassifier, mask: Array | None
) -> Image | LazyImage:
    if isinstance(image, str | os.PathLike):
        file = ImageFile(Path(image))
        image = LazyImage.open_file(
            file, classifier.input_selection_.resolve_page(file, ReadOptions())
        )
    if isinstance(image, LazyImage):
        return image if mask is None else as_image(image.read_image(), mask)
    return as_image(image, mask)


def _plan_blocks(shape: tuple[int, int], tile_size: int) -> list[Tile]:
    """Partition the image into blocks of whole tiles, padded to hold a full window at the edges."""
    side = tile_size * max(round(_BLOCK_SIDE / tile_size), 1)
    axes = []
    for length in shape:
        spans = []
        for start in range(0, length, side):
            stop = min(start + side, length)
            first = max(min(start, stop - tile_size), 0)
            spans.append((slice(start, stop), slice(first, stop), slice(start - first, None)))
        axes.append(spans)
    return [Tile(*zip(*spans, strict=True)) for spans in product(*axes)]


def _classify_block(
    classifier: TextureClassifier, tile_size: int, stride: int, region: Image, block: Tile
) -> _BlockResult:
    region = classifier.input_selection_.channels.apply(region)
    is_valid = np.ones(region.shape, bool) if region.mask is None else region.mask
    starts = [
        range(span.start, length, tile_size)
        for span, length in zip(block.inner, region.shape, strict=True)
    ]
    grid_shape = len(starts[0]), len(starts[1])
    pixel_counts, is_described = np.zeros(grid_shape, np.uint32), np.zeros(grid_shape, bool)
    config = classifier.recipe_.with_blankness()
    rows = []
    for index, corner in zip(np.ndindex(grid_shape), product(*starts), strict=True):
        tile = is_valid[tuple(slice(start, start + tile_size) for start in corner)]
        pixel_counts[index] = np.count_nonzero(tile)
        if pixel_counts[index] >= _MIN_VALID_FRACTION * tile.size:
            top, left = np.minimum(corner, np.subtract(region.shape, tile_size)).clip(0)
            window = slice(top, top + tile_size), slice(left, left + tile_size)
            rows.append(describe(region.read_region(window), config))
            is_described[index] = True

    class_count = len(classifier.classes_)
    labels = np.zeros(grid_shape, np.min_scalar_type(class_count + 1))
    probabilities = np.zeros((*grid_shape, class_count), np.float32)
    is_blank = np.zeros(grid_shape, bool)
    if rows:
        table = np.array(rows)
        scores, novelty = classifier.score_rows(table[:, : classifier.recipe_.size])
        is_rejected = (novelty > 1) & (classifier.unknown is not None)
        labels[is_described] = np.where(is_rejected, class_count, scores.argmax(axis=1)) + 1
        probabilities[is_described] = scores
        is_blank[is_described] = (
            find_unknown_blanks(classifier, table, novelty)
            if config == classifier.recipe_
            else table[:, -1] > BLANK_THRESHOLD
        )
        labels[is_blank], probabilities[is_blank] = 0, 0
    grid = tuple(
        slice(inner.start + -core.start % stride, None, stride)
        for inner, core in zip(block.inner, block.core, strict=True)
    )
    preview = region.pixels[grid].copy(), is_valid[grid].copy()
    return _BlockResult(labels, probabilities, pixel_counts, is_blank, *preview)
