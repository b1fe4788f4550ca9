"""Convert an image to what an index compares, identically for queries and indexed files."""

import numpy as np

from topotex._core.arrays import Array
from topotex._core.blas import limit_blas_threads
from topotex._core.errors import TopotexError
from topotex.features.image.metrics import Metric
from topotex.io.image import Image, ImageLike, as_image

type Box = tuple[int, int, int, int]  # Left, top, width and height, in pixels.

MIN_QUERY_SIDE = 16  # Pixels. A smaller box has too few shapes and patches for a descriptor.


def prepare_query(image: ImageLike, mask: Array | None = None, box: Box | None = None) -> Image:
    """Apply `mask` to `image` and crop it to `box`, which must lie within the image."""
    masked = as_image(image, mask)
    if box is None:
        return masked
    left, top, width, height = box
    row_count, column_count = masked.pixels.shape[:2]
    if not (0 <= left < left + width <= column_count and 0 <= top < top + height <= row_count):
        raise TopotexError(
            f"a box of {width}x{height} pixels at left {left}, top {top} "
            f"does not fit in the image of {column_count}x{row_count} pixels"
        )
    if min(width, height) < MIN_QUERY_SIDE:
        raise TopotexError(
            f"a box of {width}x{height} pixels is too small to have a texture: each side must be "
            f"at least {MIN_QUERY_SIDE} pixels"
        )
    return masked.read_region((slice(top, top + height), slice(left, left + width)))


@limit_blas_threads()
def embed_row(metric: Metric, row: Array) -> Array:
    """Embed a single row, because a batched matrix product rounds differently."""
    return np.asarray(metric.embed_rows(row[None])[0], np.float32)
