"""The `Image` type, and conversion of paths and arrays to it."""

import math
import operator
import os
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from topotex._core.arrays import Array, validate_mask, validate_pixels
from topotex._core.errors import TopotexError
from topotex.io.page_info import Region
from topotex.io.raster import Box, Calibration, get_full_scale, split_alpha
from topotex.io.reader import ImageFile, clip_box, translate_read_errors

_MIN_OPAQUE_RATIO = 4  # Opaque pixels per partly transparent pixel, in an alpha channel.


@dataclass(frozen=True, eq=False)
class Image:
    """Pixels with their mask and metadata.

    Attributes
    ----------
    pixels : (H, W) or (H, W, C) array
        All channels are data; none is interpreted as alpha.
    mask : (H, W) bool or None
        True for valid pixels. None if all are valid.
    pixel_size : float or None
        Pixel side in micrometers. For non-square pixels, the geometric mean of both sides.
    path : Path or None
    pixel_aspect : float
        Pixel height divided by pixel width.
    geotags : tuple
        GeoTIFF tags, which are copied to TIFF results.
    channel_names : tuple of str or None
        The name of each channel, if the file names all of them.
    channel : int, str or None
        The channel that was selected on reading.
    page : int or None
        The page that was selected on reading.
    level : int
        The pyramid level that was read.
    origin : tuple of float
        The top and left edges of the image within its page, in pixels of level 0.
    downsample_factor : float
        The side of a pixel, in pixels of level 0.
    data_bar_row_count : int
        The number of bottom rows that `mask` excludes as the instrument's data bar.

    Examples
    --------
    >>> Image(np.zeros((4, 6)), pixel_size=0.25).pixels.shape
    (4, 6)
    """

    pixels: Array
    mask: Array | None = None
    pixel_size: float | None = None
    path: Path | None = None
    pixel_aspect: float = 1.0
    geotags: tuple[tuple[Any, ...], ...] = field(default=(), repr=False)
    _: KW_ONLY
    channel_names: tuple[str, ...] | None = None
    channel: int | str | None = None
    page: int | None = None
    level: int = 0
    origin: tuple[float, float] = (0, 0)
    downsample_factor: float = 1.0
    data_bar_row_count: int = 0

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width."""
        return self.pixels.shape[0], self.pixels.shape[1]

    def read_region(self, box: Box) -> Image:
        """Return the (rows, columns) region `box`, with its mask, pixel size and channels."""
        mask = None if self.mask is None or self.mask[box].all() else self.mask[box]
        (top, left), (rows, columns) = self.origin, clip_box(box, self.shape)
        factor = self.downsample_factor
        origin = top + rows.start * factor, left + columns.start * factor
        return replace(
            self,
            pixels=self.pixels[box],
            mask=mask,
            geotags=(),
            origin=origin,
            data_bar_row_count=0,
        )

    @property
    def calibration(self) -> Calibration:
        """The pixel dimensions and georeferencing."""
        return Calibration(self.pixel_size, self.pixel_aspect, self.geotags)

    @property
    def length_unit(self) -> str | None:
        """The unit in which to report lengths: "m" for maps, else "um"; None if uncalibrated."""
        return self.calibration.length_unit


type ImageLike = Array | str | os.PathLike[str] | Image


def open_image(
    path: str | os.PathLike[str],
    page: int | None = None,
    channel: int | str | None = None,
    *,
    level: int = 0,
    region: Region | None = None,
    mask_data_bar: bool = True,
) -> Image:
    """Read an image file, with its mask, pixel size and channel names.

    The pixels are upright and keep their values and dtype. Palettes and CMYK become RGB. Fully
    transparent pixels, no-data values, NaN and an electron microscope's data bar go into the mask.

    Parameters
    ----------
    path : str or os.PathLike
        A PNG, JPEG, TIFF (including OME-TIFF, GeoTIFF and slide formats), CZI, ND2, LIF, MRC,
        JPEG 2000, PGM, BMP, GIF or WebP file, or a Zarr directory. The content decides the format.
    page : int, optional
        Zero-based index of the slice, time point, position or series. Required for a stack.
    channel : int or str, optional
        Zero-based index, or name, of the only channel to keep. By default all are kept.
    level : int, default 0
        The pyramid level. 0 is the full resolution.
    region : tuple of int, optional
        Left, top, width and height of the part to read, in pixels of level 0.
    mask_data_bar : bool, default True
        Whether to exclude the rows of the instrument's data bar.

    Returns
    -------
    Image
        The pixels, mask and metadata.

    Raises
    ------
    TopotexError
        If the file is unreadable or too large, or has no such page, channel, level or region.

    Examples
    --------
    >>> import skimage
    >>> image = open_image(Path(skimage.data_dir, "brick.png"))
    >>> image.pixels.shape, image.mask, image.pixel_size
    ((512, 512), None, None)
    >>> open_image(image.path, region=(100, 0, 64, 32)).pixels.shape
    (32, 64)
    """
    with ImageFile(Path(path)) as file:
        return read_view(file, page, channel, level, region, mask_data_bar)


def read_view(
    file: ImageFile,
    page: int | None,
    channel: int | str | None,
    level: int,
    extent: Region | Box | None,
    mask_data_bar: bool,
) -> Image:
    """Decode `extent`, which is a region of level 0 or a box of `level`, with its metadata."""
    info = file.get_page_info(page)
    with translate_read_errors(file.path):
        row_factor, column_factor = info.get_downsample_factors(level)
        box = extent if extent and len(extent) == 2 else info.compute_box(level, extent)
        channel_index = find_channel_index(channel, info.channel_names)
    raster = file.read_raster(page, box, level=level, channel=channel_index)
    pixels, mask, names = raster.get_pixels(), raster.opacity, info.channel_names
    if names and channel_index is not None:
        names = names[channel_index : channel_index + 1]
    if names and len(names) != np.atleast_3d(pixels).shape[2]:  # A palette or alpha was applied.
        names = None
    bar_row_count = 0
    if mask_data_bar and info.data_bar is not None:
        is_whole_page = pixels.shape[:2] == info.shape
        if full_row_count := file.count_data_bar_rows(page, raster if is_whole_page else None):
            first_bar_row = int((info.shape[0] - full_row_count) / row_factor)
            bar_row_count = min(max(box[0].stop - first_bar_row, 0), len(pixels))
    if bar_row_count:
        mask = np.ones(pixels.shape[:2], bool) if mask is None else mask != 0
        mask[-bar_row_count:] = False
    size, aspect, geotags, _ = raster.calibration
    image = Image(
        *(pixels, mask, size, file.path, aspect, geotags),
        channel_names=names,
        channel=channel if isinstance(channel, str) else channel_index,
        page=page,
        level=level,
        origin=(box[0].start * row_factor, box[1].start * column_factor),
        downsample_factor=math.sqrt(row_factor * column_factor),
        data_bar_row_count=bar_row_count,
    )
    try:
        return as_image(image)
    except TopotexError as error:
        raise TopotexError(f"cannot use {file.path}: {error}") from error


def find_channel_index(channel: int | str | None, names: tuple[str, ...] | None) -> int | None:
    """Return the index of `channel`, which is an index or one of `names` in any case."""
    if not isinstance(channel, str):
        return None if channel is None else operator.index(channel)
    for index, name in enumerate(names or ()):
        if name.casefold() == channel.casefold():
            return index
    choices = f"are {', '.join(map(repr, names))}" if names else "have no names"
    raise TopotexError(f"it has no channel named {channel!r}: its channels {choices}")


def read_image(
    path: str | os.PathLike[str], page: int | None = None, channel: int | str | None = None
) -> Array:
    """Return the pixels of `open_image`, (H, W) or (H, W, C), without alpha.

    To exclude transparent pixels, no-data pixels and a data bar from a result, pass the path or
    the opened image instead of this array.

    Parameters
    ----------
    path : str or os.PathLike
        The image file. Its format is detected from its content.
    page : int, optional
        Zero-based index of the slice, time point or frame. Required if the file has several.
    channel : int or str, optional
        Zero-based index, or name, of the only channel to keep. By default all are kept.

    Returns
    -------
    ndarray of shape (H, W) or (H, W, C)
        The pixels, in the dtype of the file.

    Raises
    ------
    TopotexError
        If the file is unreadable or too large, or has no such `page` or `channel`.

    Examples
    --------
    >>> import skimage
    >>> pixels = read_image(Path(skimage.data_dir, "brick.png"))
    >>> pixels.shape, pixels.dtype.name
    ((512, 512), 'uint8')
    """
    return open_image(path, page, channel).pixels


def as_image(image: ImageLike, mask: Array | None = None) -> Image:
    """Return a validated image, masked by its own mask, by `mask` and where it is not finite.

    The mask is None if all pixels are valid.
    """
    if isinstance(image, str | os.PathLike):
        image = open_image(image)
    elif not isinstance(image, Image):
        image = _convert_array(image)
    pixels = validate_pixels(image.pixels)
    masks = [validate_mask(m, pixels.shape) for m in (image.mask, mask) if m is not None]
    if pixels.dtype.kind == "f" and not (finite := np.isfinite(pixels)).all():
        masks.append(finite if pixels.ndim == 2 else np.asarray(finite.all(axis=2)))
    combined = reduce(np.logical_and, masks) if masks else None
    return replace(
        image, pixels=pixels, mask=None if combined is None or combined.all() else combined
    )


def _convert_array(array: Any) -> Image:
    """Convert a plain or masked array or a Pillow image, separating an alpha channel."""
    if getattr(array, "mode", None) in ("P", "CMYK"):
        array = array.convert("RGBA")
    pixels = validate_pixels(array)
    if (is_masked := getattr(array, "mask", None)) is not None and np.shape(
        is_masked
    ) == pixels.shape:
        return Image(pixels, ~np.asarray(np.atleast_3d(is_masked).any(axis=2)))
    if pixels.shape[2:] in ((2,), (4,)) and _is_alpha(pixels[..., -1]):
        return Image(*split_alpha(pixels))
    return Image(pixels)


def _is_alpha(plane: Array) -> bool:
    """Return whether `plane` is opaque far more often than partly transparent, as alpha is."""
    max_value = plane.max()
    if plane.dtype == bool or max_value not in (get_full_scale(plane.dtype), 255):
        return False
    opaque_count = np.count_nonzero(plane == max_value)
    return bool(opaque_count > _MIN_OPAQUE_RATIO * (np.count_nonzero(plane) - opaque_count))
