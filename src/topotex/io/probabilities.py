"""Writers of probability maps and other per-pixel values, as float32 TIFF files."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import numpy as np

from topotex._core.arrays import Array
from topotex.io.atomic import validate_suffix
from topotex.io.discovery import PathLike
from topotex.io.image import Image
from topotex.io.labels import TIFF_SUFFIXES
from topotex.io.page_info import PageInfo
from topotex.io.raster import Calibration


def write_probabilities(
    path: PathLike, probabilities: Array, like: Image | None = None, *, names: Sequence[str]
) -> None:
    """Write an (H, W, K) or (H, W) map with a name for each band, calibrated like `like`."""
    height, width = probabilities.shape[:2]
    info = PageInfo((height, width), like.calibration if like else Calibration())
    with open_probability_writer(path, [info], names) as append_array:
        append_array(probabilities)


def open_probability_writer(
    path: PathLike, pages: Sequence[PageInfo], names: Sequence[str], tile_size: int | None = None
) -> AbstractContextManager[Callable[[Array], None]]:
    """Return a context that yields a function to append each page, or each tile of each page."""
    from topotex.io.formats.tiff_writer import open_tiff_writer

    validate_suffix(path, "a floating-point map", *TIFF_SUFFIXES)
    return open_tiff_writer(path, pages, np.float32, tile_size=tile_size, band_names=names)
