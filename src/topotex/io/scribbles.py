"""The reader and writer of scribble files."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from topotex._core.arrays import Array, drop_duplicate_channels, validate_labels
from topotex._core.errors import TopotexError
from topotex.io import annotation_files
from topotex.io.annotation_files import decode_exact_labels, map_colors
from topotex.io.annotation_files import find_annotated_pages as find_annotated_pages
from topotex.io.atomic import write_atomically
from topotex.io.colors import Color, ColorLegend
from topotex.io.discovery import PathLike
from topotex.io.formats.label_metadata import METADATA_KEY, format_label_metadata
from topotex.io.geojson import is_geojson, rasterize_classes
from topotex.io.image import Image, ImageLike, as_image
from topotex.io.labels import create_palette, write_labels
from topotex.io.pixel_grid import PixelGrid
from topotex.io.raster import Box, Calibration, Raster
from topotex.io.scribble_background import MIN_STROKE_LEVEL, estimate_background
from topotex.io.scribble_colors import has_soft_edges, separate_colors

_MIN_CONSTANT_FRACTION = 0.7  # Of a label image's pixels, equal to their right neighbor.


def read_scribbles(
    path: PathLike, image: ImageLike, legend: ColorLegend | None = None, *, box: Box | None = None
) -> Array:
    """Return the (H, W) labels in a scribble file for `image`, with 0 for unlabeled pixels.

    The file is GeoJSON, a label or palette image, or colored strokes on a transparent layer, a
    uniform layer or a copy of the image. Of a stack, the page of `image` is read, and of a raster,
    only `box` if that is set. Files read with one `legend` map equal colors and names to equal
    labels.
    """
    image, legend = as_image(image), legend or ColorLegend()
    if is_geojson(path):
        grid = PixelGrid.from_image(image)
        annotations = annotation_files.read_classified_geometries(path, grid)
        return rasterize_classes(annotations, legend.assign_class_labels(annotations.classes), grid)
    raster = annotation_files.read_annotation_raster(path, image, box)
    with annotation_files.prefix_errors("scribbles", path):
        if raster.label_names is not None and raster.values.ndim == 2:
            indices, classes = annotation_files.extract_named_classes(raster)
            return annotation_files.map_indices(indices, legend.assign_class_labels(classes))
        legend.register_unnamed_labels()
        return _decode_scribbles(raster, image, legend)


def write_scribbles(
    path: PathLike,
    labels: Array,
    *,
    names: Mapping[int, str] | None = None,
    colors: Mapping[int, Color] | None = None,
) -> None:
    """Write scribbles as a palette PNG whose indices are the labels, with index 0 transparent.

    The file records `names` and `colors` by label. Labels above 255, or a TIFF suffix, are written
    as a label image instead.
    """
    import PIL.Image
    from PIL.PngImagePlugin import PngInfo

    labels, palette = validate_labels(labels, np.shape(labels), "scribbles"), create_palette(colors)
    if labels.max() >= len(palette) or Path(path).suffix.lower() != ".png":
        write_labels(path, labels, names=names, colors=colors)
        return
    palette_image, chunks = PIL.Image.fromarray(labels.astype(np.uint8)), PngInfo()
    palette_image.putpalette(palette.tobytes())
    if names or colors:
        chunks.add_text(METADATA_KEY, format_label_metadata(names or {}, Calibration()))
    with write_atomically(path) as temporary_path:
        palette_image.save(temporary_path, "PNG", transparency=0, pnginfo=chunks, compress_level=1)


def _decode_scribbles(raster: Raster, image: Image, legend: ColorLegend) -> Array:
    pixels = drop_duplicate_channels(raster.apply_palette())
    is_gray = pixels.ndim == 2
    has_default_palette = np.array_equal(raster.palette, create_palette())  # type: ignore[arg-type]
    if has_default_palette or (is_gray and _has_label_values(pixels, raster)):
        return decode_exact_labels(raster, legend)
    layer = estimate_background(raster, image)
    if layer is None:
        if _is_piecewise_constant(pixels) and not raster.lossy:
            return decode_exact_labels(raster, legend)
        raise TopotexError(
            "it is neither a label image nor strokes on a uniform layer, and it differs from the "
            "image nearly everywhere: draw on a transparent layer, and save only that layer as PNG"
        )
    is_gray_on_black = is_gray and not layer.background.any() and not layer.transparent
    if is_gray_on_black and not raster.lossy and not has_soft_edges(pixels):
        return decode_exact_labels(raster, legend)
    color_indices, colors = separate_colors(layer)
    if (
        raster.palette is not None
        and np.array_equal(raster.values != 0, color_indices != 0)
        and len(np.unique(raster.values)) == len(colors) + 1
    ):
        return decode_exact_labels(raster, legend)  # The palette indices are the labels.
    return map_colors(color_indices, colors, legend, colors[:, 0].tolist() * is_gray_on_black)


def _has_label_values(gray: Array, raster: Raster) -> bool:
    """Return whether the values of `gray` are label numbers rather than displayable levels."""
    values = gray if raster.opacity is None else gray[raster.opacity != 0]
    max_value = values.max(initial=0)
    if gray.dtype == np.uint8:
        if raster.lossy and 0 < max_value < MIN_STROKE_LEVEL:
            raise TopotexError("lossy compression has changed its labels: save it as PNG")
        return bool(0 < max_value < MIN_STROKE_LEVEL)
    if gray.dtype == bool or raster.lossy or max_value == np.iinfo(np.uint16).max:
        return False
    return (gray.dtype.kind != "f" or not (values % 1).any()) and _is_piecewise_constant(gray)


def _is_piecewise_constant(values: Array) -> bool:
    """Return whether most pixels equal their right neighbor, as in a label image."""
    is_equal = np.atleast_3d(values[:, 1:] == values[:, :-1]).all(axis=2)
    return bool(is_equal.sum() >= _MIN_CONSTANT_FRACTION * is_equal.size)
