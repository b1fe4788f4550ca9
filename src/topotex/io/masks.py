"""Mask files."""

import math
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from topotex._core.arrays import Array, validate_mask
from topotex._core.errors import TopotexError
from topotex.io.discovery import PathLike
from topotex.io.geojson import is_geojson, read_geojson, read_geojson_mask
from topotex.io.page_info import Region
from topotex.io.pixel_grid import PixelGrid
from topotex.io.raster import Box, Raster, get_box_shape
from topotex.io.reader import ImageFile, read_raster, translate_read_errors

_MAX_CACHED_PIXEL_COUNT = 100_000_000  # A larger mask is read one region at a time.


def read_mask(path: PathLike, *, allow_empty: bool = False) -> Array:
    """Return an (H, W) bool array that is true where the file is neither black nor transparent."""
    mask = _convert_to_mask(read_raster(Path(path)))
    return mask if allow_empty else _validate_nonempty(mask, path)


def _validate_nonempty(mask: Array, path: PathLike) -> Array:
    if not mask.any():
        raise TopotexError(f"the mask {path} is all black: make it white where pixels are valid")
    return mask


def _convert_to_mask(raster: Raster, *, is_whole: bool = True) -> Array:
    values = np.atleast_3d(raster.get_pixels()).max(axis=2)
    # Lossy compression adds ringing to black regions.
    white_level = values.max() if is_whole else 255
    mask = values > white_level / 2 if raster.lossy else validate_mask(values, values.shape)
    if raster.opacity is not None and not raster.opacity.all():
        is_visible = raster.opacity != 0
        mask = mask & is_visible if (mask & is_visible).any() or not is_whole else is_visible
    return mask


def validate_mask_file(path: Path) -> None:
    """Raise if `path` cannot be read, or is a single mask that excludes every pixel."""
    if is_geojson(path):
        read_geojson(path)
    else:
        _load_mask(path)


def _load_mask(path: Path) -> tuple[ImageFile, Array | None]:
    """Return the mask's file, and its decoded array unless it is a stack or too large."""
    with translate_read_errors(path):
        status = path.stat()
    return _load_mask_version(path, (status.st_mtime_ns, status.st_ctime_ns, status.st_size))


@lru_cache(maxsize=1)
def _load_mask_version(path: Path, version: object) -> tuple[ImageFile, Array | None]:
    """Cache the mask outside ReadOptions, which is pickled for every task on a cluster."""
    with ImageFile(path) as file:
        if file.page_count > 1 or math.prod(file.get_page_info().shape) > _MAX_CACHED_PIXEL_COUNT:
            return file, None
        return file, _validate_nonempty(_convert_to_mask(file.read_raster()), path)


def validate_mask_shape(
    path: Path, file: ImageFile, page: int | None, level: int, region: Region | None
) -> None:
    """Raise unless the mask at `path` fits `page` of `file`."""
    read_mask_region(path, file, page, level, region, (slice(0, 1), slice(0, 1)))


def read_mask_region(
    path: Path,
    file: ImageFile,
    page: int | None,
    level: int,
    region: Region | None,
    box: Box | None,
) -> Array:
    """Return the mask at `path` for `box` of a pyramid `level` of `file`, or for all of `region`.

    A mask image has the size of any level, of the region, or of the page without its data bar.
    It has one page, or one for each page of `file`.
    """
    info = file.get_page_info(page)
    with translate_read_errors(file.path):
        view = info.compute_box(level, region)
    box = box or view
    if is_geojson(path):
        factors = info.get_downsample_factors(level)
        grid = replace(
            PixelGrid.from_page_info(info, page),
            shape=get_box_shape(box),
            origin=(box[0].start * factors[0], box[1].start * factors[1]),
            downsample_factor=math.sqrt(math.prod(factors)),
        )
        return read_geojson_mask(path, grid)
    mask_file, mask = _load_mask(path)
    if mask_file.page_count not in (1, file.page_count):
        raise TopotexError(
            f"the mask {path} has {mask_file.page_count} pages, but {file.path} has "
            f"{file.page_count}: it must have the same number, or one"
        )
    mask_page = page if mask_file.page_count > 1 else None
    mask_shape = mask_file.get_page_info(mask_page).shape
    mask_level = info.find_level(mask_shape)
    if mask_level is None and info.data_bar is not None:
        specimen_shape = info.shape[0] - file.count_data_bar_rows(page), info.shape[1]
        mask_level = 0 if mask_shape == specimen_shape else None
    if mask_shape == get_box_shape(view):
        rows, columns = (
            np.arange(span.start, span.stop) - bounds.start
            for span, bounds in zip(box, view, strict=True)
        )
    elif mask_level is not None:
        scales = np.divide(
            info.get_downsample_factors(level), info.get_downsample_factors(mask_level)
        )
        rows, columns = (  # Nearest neighbor.
            ((np.arange(span.start, span.stop) + 0.5) * scale).astype(int).clip(0, length - 1)
            for span, scale, length in zip(box, scales, mask_shape, strict=True)
        )
    else:
        height, width = get_box_shape(view)
        raise TopotexError(
            f"{path} has {mask_shape[1]}x{mask_shape[0]} pixels, but {file.path} has "
            f"{width}x{height}: they must be the same size"
        )
    mask_box = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    if mask is None:
        mask = _convert_to_mask(mask_file.read_raster(mask_page, mask_box), is_whole=False)
    else:
        mask = mask[mask_box]
    if mask.shape == (len(rows), len(columns)):
        return mask
    return mask[np.ix_(rows - rows[0], columns - columns[0])]
