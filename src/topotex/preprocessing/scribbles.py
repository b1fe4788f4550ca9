"""Sparse representation of a scribble image."""

from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array, validate_labels
from topotex._core.errors import TopotexError

MAX_LABEL_COUNT = 255


class ScribblePixels(NamedTuple):
    """The coordinates and classes of the scribbled pixels, in raster order."""

    y: Array
    x: Array
    class_indices: Array  # Zero-based.
    class_count: int


def extract_scribble_pixels(
    scribbles: Array, shape: tuple[int, ...], mask: Array | None
) -> tuple[Array, ScribblePixels]:
    """Return the sorted label values that `scribbles` has inside `mask`, and their pixels."""
    scribbles = validate_labels(scribbles, shape, "scribbles")
    flat_indices = np.flatnonzero(scribbles != 0)
    y, x = np.divmod(
        flat_indices if mask is None else flat_indices[mask.ravel()[flat_indices]], shape[1]
    )
    classes, class_indices = np.unique(scribbles[y, x], return_inverse=True)
    if len(classes) > MAX_LABEL_COUNT:
        raise TopotexError(
            f"the scribbles have {len(classes)} values, and the limit is {MAX_LABEL_COUNT} labels"
        )
    return classes, ScribblePixels(y, x, class_indices, len(classes))
