"""Images that are read one region at a time."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from topotex._core.errors import TopotexError
from topotex.io.discovery import is_zarr
from topotex.io.image import Image, find_channel_index
from topotex.io.masks import validate_mask_shape
from topotex.io.page_info import PageInfo
from topotex.io.raster import Box, Calibration, get_box_shape
from topotex.io.read_options import ReadOptions
from topotex.io.reader import ImageFile, clip_box, translate_read_errors

LARGE_PIXEL_COUNT = 100_000_000  # Larger images are read in tiles.
MAX_TILED_PIXEL_COUNT = 10**12

_WHOLE_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp")


def is_large(path: Path, page: int | None = None) -> bool:
    """Return whether `path` is read in tiles by default. False if it is unreadable."""
    if path.suffix.lower() in _WHOLE_IMAGE_SUFFIXES:
        return False
    if is_zarr(path):
        return True
    try:
        with ImageFile(path) as file:
            info = file.get_page_info(page)
    except TopotexError:
        return False
    return info.supports_regions and math.prod(info.shape) > LARGE_PIXEL_COUNT


@dataclass(frozen=True)
class LazyImage:
    """The page, level and region of a file that ReadOptions select. It can be pickled."""

    file: ImageFile
    read_options: ReadOptions
    info: PageInfo  # With the shape and calibration of the selection.
    box: Box  # The selection, in pixels of its level.

    @classmethod
    def open_file(cls, source: Path | ImageFile, read_options: ReadOptions) -> Self:
        """Read the metadata of `source`, and validate `read_options` against it."""
        file = source if isinstance(source, ImageFile) else ImageFile(source)
        options = read_options.resolve_mask(file.path)
        info = file.get_page_info(options.page)
        if options.pixel_size is not None:
            calibration = Calibration(
                options.pixel_size, 1.0, info.calibration.geotags, "an option"
            )
            info = replace(info, calibration=calibration)
        with translate_read_errors(file.path):
            if math.prod(info.shape) > MAX_TILED_PIXEL_COUNT:
                raise TopotexError(f"its shape is {info.shape}, and the limit is one terapixel")
            box = info.compute_box(options.level, options.region)
            find_channel_index(options.channel, info.channel_names)
        if options.mask is not None:
            validate_mask_shape(options.mask, file, options.page, options.level, options.region)
        selection_info = replace(
            info,
            shape=get_box_shape(box),
            calibration=info.compute_calibration(options.level, box),
            reduced_shapes=(),
        )
        return cls(file, options, selection_info, box)

    @property
    def path(self) -> Path:
        """The path of the file."""
        return self.file.path

    @property
    def page_count(self) -> int:
        """The number of pages in the file."""
        return self.file.page_count

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width."""
        return self.info.shape

    @property
    def calibration(self) -> Calibration:
        """The pixel dimensions and georeferencing."""
        return self.info.calibration

    @property
    def pixel_size(self) -> float | None:
        """The pixel size in micrometers, if it is known."""
        return self.calibration.pixel_size

    @property
    def geotags(self) -> tuple[tuple[Any, ...], ...]:
        """The GeoTIFF tags of the selection."""
        return self.calibration.geotags

    @property
    def page(self) -> int | None:
        """The selected page."""
        return self.read_options.page

    @property
    def origin(self) -> tuple[float, float]:
        """The top and left edges of the selection within its page, in pixels of level 0."""
        row_factor, column_factor = self._get_downsample_factors()
        return self.box[0].start * row_factor, self.box[1].start * column_factor

    @property
    def downsample_factor(self) -> float:
        """The side of a pixel, in pixels of level 0."""
        return math.sqrt(math.prod(self._get_downsample_factors()))

    def _get_downsample_factors(self) -> tuple[float, float]:
        return self.file.get_page_info(self.page).get_downsample_factors(self.read_options.level)

    @property
    def is_large(self) -> bool:
        """Whether the selection should be read in tiles."""
        return self.info.supports_regions and math.prod(self.shape) > LARGE_PIXEL_COUNT

    @property
    def data_bar_row_count(self) -> int:
        """The number of bottom rows that are masked as a data bar."""
        if self.info.data_bar is None:
            return 0
        return self.read_region((slice(None), slice(1))).data_bar_row_count

    def read_image(self) -> Image:
        """Decode the whole selection."""
        return self.read_options.read_box(self.file, self.box)

    def read_region(self, box: Box) -> Image:
        """Decode the (rows, columns) region `box`, with its mask and pixel size."""
        rows, columns = (
            slice(bounds.start + span.start, bounds.start + span.stop)
            for span, bounds in zip(clip_box(box, self.shape), self.box, strict=True)
        )
        return self.read_options.read_box(self.file, (rows, columns))
