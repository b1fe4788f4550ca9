"""A streaming writer of calibrated TIFF files: single images, tiled images and stacks."""

import html
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, islice
from typing import Any
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import DTypeLike

from topotex._core.arrays import Array
from topotex.io.atomic import write_atomically
from topotex.io.discovery import PathLike
from topotex.io.formats.label_metadata import METADATA_KEY
from topotex.io.formats.tiff_color import NO_DATA_TAG
from topotex.io.formats.tiff_metadata import GDAL_METADATA_TAG
from topotex.io.page_info import PageInfo
from topotex.io.raster import Calibration
from topotex.io.units import MICROMETERS_PER_UNIT

_TILE_ALIGNMENT = 16  # Pixels; required by the TIFF specification.
_STRIP_ROW_COUNT = 256
_COMPRESSION_LEVEL = 3  # Deflate level.
_MAX_CLASSIC_BYTE_COUNT = 2**31  # Larger files are written as BigTIFF.
_MAX_RATIONAL = 2**32 - 1


@contextmanager
def open_tiff_writer(
    path: PathLike,
    pages: Sequence[PageInfo],
    dtype: DTypeLike,
    *,
    tile_size: int | None = None,
    band_names: Sequence[str] = (),
    palette: Array | None = None,
    no_data: float | None = None,
    format_metadata: Callable[[Calibration], str] | None = None,
) -> Iterator[Callable[[Array], None]]:
    """Yield a function that appends a page, or a square tile in row-major order, to a TIFF.

    The arrays are (H, W), or (H, W, K) with K `band_names`. They are compressed into a temporary
    file, so memory does not depend on their number, and `path` is replaced when the block ends.
    Stacks and bands are written as an ImageJ hyperstack, except for maps and tiled images, whose
    bands are samples as in GDAL. `no_data` is declared in maps only. `format_metadata` returns
    the label metadata for a page's calibration.
    """
    series_list = [(info, len(list(group))) for info, group in groupby(pages)]
    band_count = max(len(band_names), 1)
    if tile_size is not None:
        tile_size += -tile_size % _TILE_ALIGNMENT
    is_imagej = (
        len(series_list) == 1
        and len(pages) * band_count > 1
        and tile_size is None
        and not pages[0].calibration.geotags
        and np.dtype(dtype).char in "BHf"
    )
    with (
        write_atomically(path) as temporary_path,
        tempfile.TemporaryFile(dir=temporary_path.parent) as spool,
    ):
        segment_sizes = []

        def append_array(array: Array) -> None:
            for segment in _split_segments(np.atleast_3d(array), tile_size, is_planar=is_imagej):
                data = np.ascontiguousarray(segment, dtype)
                segment_sizes.append(
                    spool.write(imagecodecs.deflate_encode(data, _COMPRESSION_LEVEL))
                )

        yield append_array
        is_bigtiff = spool.tell() > _MAX_CLASSIC_BYTE_COUNT
        spool.seek(0)
        segments = map(spool.read, segment_sizes)
        with tifffile.TiffWriter(temporary_path, bigtiff=is_bigtiff, imagej=is_imagej) as writer:
            for info, page_count in series_list:
                options = _get_layout_options(info, page_count, band_names, is_imagej=is_imagej)
                if len(pages) == 1 and not is_imagej:
                    options["metadata"] = None
                label_metadata = format_metadata(info.calibration) if format_metadata else None
                height, width = info.shape
                if tile_size is None:
                    segment_count = math.ceil(height / _STRIP_ROW_COUNT)
                    segment_count *= band_count if is_imagej else 1
                else:
                    segment_count = math.ceil(height / tile_size) * math.ceil(width / tile_size)
                writer.write(
                    islice(segments, page_count * segment_count),
                    dtype=dtype,
                    photometric="minisblack" if palette is None else "palette",
                    colormap=None if palette is None else palette.T.astype(np.uint16) * 257,
                    compression="zlib",
                    tile=None if tile_size is None else (tile_size, tile_size),
                    rowsperstrip=_STRIP_ROW_COUNT,
                    extratags=_create_tags(info.calibration, band_names, label_metadata, no_data),
                    **options,
                )


def _split_segments(array: Array, tile_size: int | None, *, is_planar: bool) -> Iterator[Array]:
    height, width, _ = array.shape
    if tile_size is not None:
        yield np.pad(array, [(0, tile_size - height), (0, tile_size - width), (0, 0)])
        return
    for plane in np.moveaxis(array, 2, 0) if is_planar else [array]:
        for top in range(0, height, _STRIP_ROW_COUNT):
            yield plane[top : top + _STRIP_ROW_COUNT]


def _get_layout_options(
    info: PageInfo, page_count: int, band_names: Sequence[str], *, is_imagej: bool
) -> dict[str, Any]:
    """Return tifffile's arguments for the shape, axes and resolution of one series."""
    sizes, steps = dict(info.page_axes), info.page_steps
    if "".join(sizes) not in ("T", "Z", "TZ") or math.prod(sizes.values()) != page_count:
        sizes, steps = ({"Z" if is_imagej else "I": page_count} if page_count > 1 else {}), {}
    options: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    if len(band_names) > 1 and is_imagej:
        sizes["C"] = len(band_names)
        metadata["Labels"] = list(band_names) * page_count
    sizes["Y"], sizes["X"] = info.shape
    if len(band_names) > 1 and not is_imagej:
        sizes["S"], options["planarconfig"] = len(band_names), "contig"
    if (pixel_size := info.calibration.pixel_size) is not None:
        resolution = MICROMETERS_PER_UNIT["um" if is_imagej else "cm"] / pixel_size
        aspect_root = math.sqrt(info.calibration.pixel_aspect)
        resolutions = resolution * aspect_root, resolution / aspect_root
        if max(resolutions) < _MAX_RATIONAL:
            options |= {"resolution": resolutions, "resolutionunit": 1 if is_imagej else 3}
        if is_imagej:
            metadata["unit"] = "um"
    for axis, key in ("Z", "spacing"), ("T", "finterval"):
        if axis in sizes and axis in steps:
            metadata[key] = steps[axis]
    metadata["axes"] = "".join(sizes)
    return options | {"shape": tuple(sizes.values()), "metadata": metadata}


def _create_tags(
    calibration: Calibration,
    band_names: Sequence[str],
    label_metadata: str | None,
    no_data: float | None,
) -> list[Any]:
    tags = [
        (code, tag_type, count, value.encode() if isinstance(value, str) else value, False)
        for code, tag_type, count, value, *_ in calibration.geotags
    ]
    if calibration.geotags and no_data is not None:
        tags.append((NO_DATA_TAG, "s", 0, str(no_data), False))
    root = ElementTree.Element("GDALMetadata")
    if label_metadata is not None:
        ElementTree.SubElement(root, "Item", name=METADATA_KEY).text = label_metadata
    for index, name in enumerate(band_names):
        attributes = {"name": "DESCRIPTION", "sample": str(index), "role": "description"}
        text = html.escape(
            "".join(filter(str.isprintable, name)), quote=False
        )  # Twice, as in GDAL.
        ElementTree.SubElement(root, "Item", attributes).text = text
    if len(root):
        tags.append((GDAL_METADATA_TAG, "s", 0, ElementTree.tostring(root), True))
    return tags
