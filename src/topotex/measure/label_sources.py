"""Label images in memory or on disk, read one region at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import cast

import numpy as np

from topotex._core.arrays import Array, drop_duplicate_channels, validate_labels
from topotex._core.errors import TopotexError
from topotex.io.image import Image, ImageLike, as_image
from topotex.io.lazy_image import LazyImage
from topotex.io.raster import Box, Calibration
from topotex.io.read_options import ReadOptions
from topotex.io.reader import ImageFile
from topotex.preprocessing.tiling import RegionReader

TILE_SIZE = 2048  # Pixels. Label images are measured in tiles of this side.

_MAX_OPEN_FILE_COUNT = 4

type RegionSource = ImageLike | RegionReader
type FileOpener = Callable[[Path], ImageFile]


def create_file_opener() -> FileOpener:
    """Return an `ImageFile` constructor that keeps the most recent few files open.

    The pages of a stack then share one parsed header, and a directory needs few file descriptors.
    """
    return lru_cache(_MAX_OPEN_FILE_COUNT)(ImageFile)


@dataclass(frozen=True)
class LabelFile:
    """One page of a label file, whose labels are its gray values or palette indices."""

    path: Path
    page: int | None = None
    open_file: FileOpener = field(default_factory=create_file_opener)
    downsample_factor: float = 1.0  # Label files are read at full resolution.

    @property
    def shape(self) -> tuple[int, int]:
        return self.open_file(self.path).get_page_info(self.page).shape

    @property
    def calibration(self) -> Calibration:
        return self.open_file(self.path).get_page_info(self.page).calibration

    @property
    def pixel_size(self) -> float | None:
        return self.calibration.pixel_size

    def read_names(self) -> dict[int, str] | None:
        """Return the label names in the file, or None if topotex did not write it."""
        first_pixel = slice(1), slice(1)
        return self.open_file(self.path).read_raster(self.page, first_pixel).label_names

    def read_region(self, box: Box) -> Image:
        raster = self.open_file(self.path).read_raster(self.page, box)
        if raster.lossy:
            raise TopotexError(f"{self.path} is not a label image: it has lossy compression")
        mask = None if raster.opacity is None else raster.opacity != 0
        return Image(raster.values, mask, path=self.path)


def open_label_source(source: RegionSource) -> RegionReader:
    """Return a reader for labels in an array, a file, an image or another reader."""
    return LabelFile(Path(source)) if isinstance(source, str | PathLike) else _wrap_array(source)


def open_image_source(source: RegionSource) -> RegionReader:
    """Return a reader for intensities in an array, a file, an image or another reader."""
    if isinstance(source, str | PathLike):
        return LazyImage.open_file(Path(source), ReadOptions())
    return _wrap_array(source)


def _wrap_array(source: Array | Image | RegionReader) -> RegionReader:
    is_reader = hasattr(source, "read_region") and not isinstance(source, Image)
    return cast(RegionReader, source) if is_reader else as_image(cast(ImageLike, source))


def extract_labels(region: Image) -> Array:
    """Return the (H, W) integer labels of `region`, with 0 at its masked pixels."""
    pixels = drop_duplicate_channels(region.pixels)
    if pixels.ndim != 2:
        raise TopotexError(
            f"{region.path or 'the array'} is not a label image: expected shape (H, W), got "
            f"{pixels.shape[2]} channels"
        )
    if region.mask is not None:
        pixels = np.where(region.mask, pixels, pixels.dtype.type(0))
    return validate_labels(pixels, region.shape)
