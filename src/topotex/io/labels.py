"""Label files: integer images with a color table, label names and the image's calibration."""

import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from topotex._core.arrays import Array, drop_duplicate_channels, validate_labels
from topotex._core.errors import TopotexError
from topotex.io.atomic import validate_suffix, write_atomically
from topotex.io.colors import Color, get_label_color
from topotex.io.discovery import PathLike
from topotex.io.formats.label_metadata import METADATA_KEY, format_label_metadata
from topotex.io.image import Image
from topotex.io.page_info import PageInfo
from topotex.io.raster import Calibration
from topotex.io.reader import read_raster

type LabelNames = Mapping[int, str] | None
type LabelColors = Mapping[int, Color] | None

TIFF_SUFFIXES = (".tif", ".tiff", ".btf")

_PNG_COMPRESSION_LEVEL = 3  # zlib level.


class LabelImage(NamedTuple):
    """One page of a label file."""

    labels: Array  # (H, W) integers; 0 is unlabeled.
    names: dict[int, str]
    colors: dict[int, Color]  # Of the labels that are named or occur, if there is a color table.
    calibration: Calibration


def read_labels(path: PathLike, page: int | None = None) -> LabelImage:
    """Read the gray values or palette indices of a label file. No-data pixels become 0."""
    raster = read_raster(Path(path), page)
    values = drop_duplicate_channels(raster.values)
    if raster.lossy or values.ndim != 2:
        cause = "lossy compression has changed its values" if raster.lossy else "it has channels"
        raise TopotexError(f"{path} is not a label image: {cause}")
    if raster.opacity is not None:
        values = np.where(raster.opacity != 0, values, values.dtype.type(0))
    labels = validate_labels(values, values.shape, f"labels in {path}")
    names, colors = raster.label_names or {}, {}
    if (palette := raster.palette) is not None:
        used_labels = {*np.flatnonzero(np.bincount(labels.ravel())).tolist(), *names} - {0}
        colors = {
            label: tuple(palette[label].tolist())
            for label in sorted(used_labels)
            if label < len(palette)
        }
    return LabelImage(labels, names, colors, raster.calibration)


def validate_label_path(path: PathLike) -> None:
    """Raise if the suffix of `path` is not that of a lossless label format."""
    validate_suffix(path, "labels", ".png", *TIFF_SUFFIXES)


def write_labels(
    path: PathLike,
    labels: Array,
    like: Image | None = None,
    *,
    names: LabelNames = None,
    colors: LabelColors = None,
) -> None:
    """Write `labels` as a PNG or TIFF of the smallest sufficient bit depth.

    Labels up to 255 are indices into a color table. The file stores `names` and the pixel size of
    `like`, and a TIFF also its georeferencing.
    """
    validate_label_path(path)
    labels = validate_labels(labels, np.shape(labels))
    labels = np.ascontiguousarray(labels, np.min_scalar_type(labels.max()))
    calibration = like.calibration if like else Calibration()
    if Path(path).suffix.lower() in TIFF_SUFFIXES:
        info = PageInfo((labels.shape[0], labels.shape[1]), calibration)
        write_label_stack(path, [labels], [info], labels.dtype, names=names, colors=colors)
    elif labels.itemsize > 2:
        raise TopotexError(f"cannot write {path}: labels above 65535 need a .tif file")
    else:
        data = _encode_png(labels, format_label_metadata(names or {}, calibration), colors)
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(data)


def _encode_png(labels: Array, metadata: str, colors: LabelColors) -> bytes:
    import PIL.Image
    from PIL.PngImagePlugin import PngInfo

    image, chunks, buffer = PIL.Image.fromarray(labels), PngInfo(), io.BytesIO()
    if labels.dtype == np.uint8:
        image.putpalette(create_palette(colors).tobytes())
    chunks.add_text(METADATA_KEY, metadata)
    image.save(buffer, "PNG", pnginfo=chunks, compress_level=_PNG_COMPRESSION_LEVEL)
    return buffer.getvalue()


def create_palette(colors: LabelColors = None) -> Array:
    """Return the (256, 3) uint8 color table with `colors`, and the default color elsewhere."""
    colors = colors or {}
    return np.array([colors.get(label) or get_label_color(label) for label in range(256)], np.uint8)


def write_label_tiles(
    path: PathLike,
    tiles: Iterable[Array],
    shape: tuple[int, int],
    tile_size: int,
    dtype: DTypeLike,
    calibration: Calibration,
    *,
    names: LabelNames = None,
    colors: LabelColors = None,
) -> None:
    """Write square `tiles`, in row-major order, to a tiled TIFF."""
    pages = [PageInfo(shape, calibration)]
    write_label_stack(path, tiles, pages, dtype, tile_size=tile_size, names=names, colors=colors)


def write_label_stack(
    path: PathLike,
    arrays: Iterable[Array],
    pages: Sequence[PageInfo],
    dtype: DTypeLike,
    *,
    tile_size: int | None = None,
    names: LabelNames = None,
    colors: LabelColors = None,
) -> None:
    """Write the labels of `pages` to one TIFF. With `tile_size`, `arrays` are their tiles."""
    writer = open_label_writer(path, pages, dtype, tile_size=tile_size, names=names, colors=colors)
    with writer as append_array:
        for array in arrays:
            append_array(array)


def open_label_writer(
    path: PathLike,
    pages: Sequence[PageInfo],
    dtype: DTypeLike,
    *,
    tile_size: int | None = None,
    names: LabelNames = None,
    colors: LabelColors = None,
) -> AbstractContextManager[Callable[[Array], None]]:
    """Return a context that yields a function to append each page, or each tile of each page."""
    from topotex.io.formats.tiff_writer import open_tiff_writer

    validate_suffix(path, "a label stack or tiled labels", *TIFF_SUFFIXES)
    return open_tiff_writer(
        path,
        pages,
        dtype,
        tile_size=tile_size,
        palette=create_palette(colors) if np.dtype(dtype) == np.uint8 else None,
        no_data=0,
        format_metadata=partial(format_label_metadata, names or {}),
    )


def validate_same_size(path: PathLike, shape: tuple[int, ...], image: Image) -> None:
    """Raise if `shape`, that of the annotation file at `path`, differs from that of `image`."""
    height, width = image.pixels.shape[:2]
    if shape[:2] != (height, width):
        raise TopotexError(
            f"{path} has {shape[1]}x{shape[0]} pixels, but {image.path or 'the image'} has "
            f"{width}x{height}: they must be the same size"
        )
