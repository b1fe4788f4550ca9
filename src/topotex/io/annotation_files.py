"""Reading that scribble and ground truth files share: pages, regions and exact labels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from topotex._core.arrays import Array, drop_duplicate_channels, validate_labels
from topotex._core.errors import TopotexError
from topotex.io.colors import ColorEntry, ColorLegend, LabelClass, convert_to_rgb8, pack_colors
from topotex.io.discovery import PathLike
from topotex.io.geojson import Annotations, find_annotated_planes, is_geojson, read_geometries
from topotex.io.image import Image
from topotex.io.labels import validate_same_size
from topotex.io.pixel_grid import PixelGrid
from topotex.io.raster import Box, Raster
from topotex.io.reader import ImageFile

MAX_COLOR_COUNT = 64


def find_annotated_pages(path: PathLike, image_path: PathLike) -> Sequence[int | None]:
    """Return the pages of `image_path` that the file `path` annotates: ``[None]`` if it has one."""
    with ImageFile(Path(image_path)) as image_file:
        page_count, info = image_file.page_count, image_file.get_page_info(0)
        if page_count == 1:
            return [None]
        is_one_series = image_file.get_page_info(page_count - 1).series_index == 0
    if is_geojson(path):
        if is_one_series:
            return find_annotated_planes(path, PixelGrid.from_page_info(info), page_count)
    else:
        with ImageFile(Path(path)) as file:
            if file.page_count == page_count:
                return [k for k in range(page_count) if file.read_raster(k).values.any()]
    raise TopotexError(
        f"{image_path} has {page_count} pages, and {path} does not say which it annotates: choose "
        f"one with --page, or save the annotations as a stack of {page_count} pages"
    )


def read_annotation_raster(path: PathLike, image: Image, box: Box | None) -> Raster:
    """Return the page of the annotation file `path` for `image`, cropped to `box` if that is set.

    By default, a file of the size of the whole pyramid level is cropped to the region of `image`.
    """
    with ImageFile(Path(path)) as file:
        page = image.page if file.page_count > 1 else None
        if file.page_count > 1 and image.path is not None and image.path.exists():
            with ImageFile(image.path) as image_file:
                if image_file.page_count != file.page_count:
                    raise TopotexError(
                        f"{path} has {file.page_count} pages, but {image.path} has "
                        f"{image_file.page_count}: they must have the same number"
                    )
        shape, factor = file.get_page_info(page).shape, image.downsample_factor
        if box is None and shape == (image.shape[0] - image.data_bar_row_count, image.shape[1]):
            return _pad_rows(file.read_raster(page), image.data_bar_row_count)
        if box is None and shape != image.shape:
            level_shape = np.divide(PixelGrid.from_image(image).page_shape, factor)
            if (abs(level_shape - shape) < 1).all():
                top, left = (round(start / factor) for start in image.origin)
                box = slice(top, top + image.shape[0]), slice(left, left + image.shape[1])
            else:
                validate_same_size(path, shape, image)
        raster = file.read_raster(page, box)
    validate_same_size(path, raster.values.shape, image)
    return raster


def _pad_rows(raster: Raster, row_count: int) -> Raster:
    """Append `row_count` transparent rows, for a file drawn on a copy without the data bar."""
    if not row_count:
        return raster
    opacity = raster.opacity
    if opacity is None:
        opacity = np.full(raster.values.shape[:2], 255, np.uint8)
    values, opacity = (
        np.pad(array, [(0, row_count)] + [(0, 0)] * (array.ndim - 1))
        for array in (raster.values, opacity)
    )
    return replace(raster, values=values, opacity=opacity)


def read_classified_geometries(path: PathLike, grid: PixelGrid) -> Annotations:
    """Return `read_geometries(path, grid)`, unless the file has annotations but no classes."""
    annotations = read_geometries(path, grid)
    if len(annotations.geometries) and not annotations.classes:
        raise TopotexError(
            f"the annotations in {path} have no classes: set their classification in QuPath, or "
            "add a field named `class` in QGIS"
        )
    return annotations


@contextmanager
def prefix_errors(description: str, path: PathLike) -> Iterator[None]:
    """Prefix the message of a `TopotexError` with the `description` and `path` of the file."""
    try:
        yield
    except TopotexError as error:
        raise TopotexError(f"cannot use the {description} in {path}: {error}") from error


def extract_named_classes(raster: Raster) -> tuple[Array, list[LabelClass]]:
    """Return the 1-based class indices and the classes of a label file that topotex wrote."""
    values = raster.values if raster.opacity is None else raster.values * (raster.opacity != 0)
    labels, names, palette = np.setdiff1d(values, [0]), raster.label_names or {}, raster.palette
    classes = [
        LabelClass(names.get(k), k, None if palette is None else tuple(palette[k].tolist()))
        for k in labels.tolist()
    ]
    return np.searchsorted(labels, values, "right"), classes


def decode_exact_labels(raster: Raster, legend: ColorLegend) -> Array:
    """Treat each distinct gray value, palette index or color of `raster` as one label."""
    is_visible = True if raster.opacity is None else raster.opacity != 0
    if (palette := raster.palette) is not None:
        values = raster.values * is_visible
        used_indices = np.flatnonzero(np.bincount(values.ravel())[1:]) + 1
        color_indices = np.searchsorted(used_indices, np.arange(len(palette)), "right")[values]
        return map_colors(color_indices, palette[used_indices], legend, used_indices.tolist())
    pixels = drop_duplicate_channels(raster.values)
    if pixels.ndim == 2:
        return validate_labels(np.where(is_visible, pixels, 0), pixels.shape)
    packed_pixels = pack_colors(convert_to_rgb8(pixels)) * is_visible
    packed_colors = np.setdiff1d(packed_pixels, [0])
    if len(packed_colors) > MAX_COLOR_COUNT:
        raise TopotexError(f"it has {len(packed_colors)} colors; the limit is {MAX_COLOR_COUNT}")
    colors = packed_colors[:, None] >> [16, 8, 0] & 255
    return map_colors(np.searchsorted(packed_colors, packed_pixels, "right"), colors, legend)


def map_colors(
    color_indices: Array, colors: Array, legend: ColorLegend, labels: Sequence[int] = ()
) -> Array:
    """Replace 1-based indices into `colors` by labels. `labels` are those that the file states."""
    entries = [
        ColorEntry(tuple(color), labels[index] if labels else None)
        for index, color in enumerate(colors.tolist())
    ]
    return map_indices(color_indices, legend.assign_labels(entries))


def map_indices(indices: Array, labels: Sequence[int]) -> Array:
    """Replace 1-based `indices` by `labels`, in the smallest sufficient dtype. 0 is kept."""
    lookup = np.array([0, *labels])
    return lookup.astype(np.min_scalar_type(lookup.max())).take(indices)
