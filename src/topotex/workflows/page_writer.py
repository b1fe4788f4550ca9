"""One writer for the labels of a single page, in any format, and for those of a stack."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np

from topotex._core.arrays import Array
from topotex.io.image import Image
from topotex.io.labels import LabelColors, open_label_writer, write_labels
from topotex.io.page_info import PageInfo


def open_page_writer(
    path: Path, pages: Sequence[PageInfo], names: dict[int, str], colors: LabelColors = None
) -> AbstractContextManager[Callable[[Array], None]]:
    """Return a context that yields a function to append each page. A stack needs a TIFF."""
    if len(pages) > 1:
        dtype = np.min_scalar_type(max(names))
        return open_label_writer(path, pages, dtype, names=names, colors=colors)
    size, aspect, geotags, _ = pages[0].calibration

    def write_page(labels: Array) -> None:
        like = Image(labels, None, size, None, aspect, geotags)
        write_labels(path, labels, like, names=names, colors=colors)

    return nullcontext(write_page)
