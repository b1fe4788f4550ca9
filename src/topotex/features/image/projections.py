"""The learned projections that are bundled with the package."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np

from topotex._core.arrays import Array

WEIGHTS_FILE = Path(__file__).with_name("extended.npz")


class Projection:
    """Center and project the columns of one block, then normalize the result.

    For a block ``b``, `arrays` contains the mean ``b.centre``, the int8 projection ``b.axes`` with
    its column scales ``b.gains``, and ``b.softness``, the norm below which normalization fades
    out. The color block of a grayscale image is thus equidistant from all saturated colors.
    """

    def __init__(self, arrays: Mapping[str, Array], block_name: str) -> None:
        self.mean, self.softness = arrays[f"{block_name}.centre"], arrays[f"{block_name}.softness"]
        self.axes = arrays[f"{block_name}.axes"] * arrays[f"{block_name}.gains"]

    def project_rows(self, columns: Array, norm: float = 1.0) -> Array:
        """Return the projections of (N, D) `columns`, each with a norm of at most `norm`."""
        projected = (columns - self.mean) @ self.axes
        lengths = np.hypot(np.linalg.norm(projected, axis=1), self.softness)
        return np.asarray(projected * (norm / lengths[:, None]))


@cache
def load_bundled_arrays() -> dict[str, Array]:
    """Return the arrays of `WEIGHTS_FILE`."""
    with np.load(WEIGHTS_FILE) as arrays:
        return dict(arrays)


@cache
def load_bundled_projection(block_name: str) -> Projection:
    """Return the bundled projection of one block."""
    return Projection(load_bundled_arrays(), block_name)
