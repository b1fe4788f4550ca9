"""Descriptions of images, models and indexes, as JSON values."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from topotex._core.errors import TopotexError
from topotex.io.channels import ChannelSelection
from topotex.io.lazy_image import LazyImage
from topotex.io.read_options import ReadOptions
from topotex.io.reader import ImageFile, translate_read_errors
from topotex.io.serialization import read_model_header

_MAX_DECODED_PIXEL_COUNT = 25_000_000
_FILE_TYPES = {b"SQLite format 3\0": "index", b"PK": "model"}
_MODEL_CLASS_NAMES = {
    "segmentation": "SegmentationModel",
    "classifier": "TextureClassifier",
    "anomaly": "AnomalyDetector",
}


def detect_file_type(path: Path) -> str:
    """Return "index", "model" or, for any other file, "image"."""
    if path.is_dir():
        return "image"
    with translate_read_errors(path), path.open("rb") as file:
        header = file.read(16)
    return next((name for key, name in _FILE_TYPES.items() if header.startswith(key)), "image")


def describe_index(path: Path) -> dict[str, Any]:
    """Return the size, method and directories of an index."""
    from topotex.search.results import serialize_index_info
    from topotex.search.texture_index import TextureIndex

    with TextureIndex(path, create=False) as texture_index:
        return serialize_index_info(texture_index.info())


def describe_model(path: Path) -> dict[str, Any]:
    """Return the kind, classes, channels and settings of a model. Raise if it cannot be loaded."""
    import topotex

    header = read_model_header(path)
    if header.kind not in _MODEL_CLASS_NAMES:
        raise TopotexError(f"{path} contains a model of the unknown kind {header.kind!r}")
    model = getattr(topotex, _MODEL_CLASS_NAMES[header.kind]).load(path)
    classes = np.asarray(getattr(model, "classes_", getattr(model, "classes", []))).tolist()
    return {
        "type": "model",
        "path": path,
        "kind": header.kind,
        "format_version": header.format_version,
        "written_by": header.written_by,
        "bytes": path.stat().st_size,
        "classes": classes,
        "label_names": getattr(model, "label_names", None) or {},
        "label_colors": getattr(model, "label_colors", None) or {},
        "channels": header.settings.get("channels") or ChannelSelection().serialize(),
        "pixel_size": header.settings.get("pixel_size"),
        "settings": header.settings,
    }


def describe_image(path: Path, options: ReadOptions) -> dict[str, Any]:
    """Return the metadata of the selected page of an image, by default of its first.

    The pixels of a large image are not read, so its `masked_fraction` is None.
    """
    with ImageFile(path) as file:
        options = replace(options, page=options.page or 0)
        source = LazyImage.open_file(file, options)
        is_large = math.prod(source.shape) > _MAX_DECODED_PIXEL_COUNT
        image = source.read_region((slice(1), slice(1))) if is_large else source.read_image()
        info, calibration = file.get_page_info(options.page), source.calibration
        channel_count = np.atleast_3d(image.pixels).shape[2]
        sizes = [*info.page_axes, *zip("YX", source.shape, strict=True)]
        sizes += [("C", channel_count)] * (channel_count > 1)
        masked_fraction = 0.0 if image.mask is None else 1 - float(image.mask.mean())
        return {
            "type": "image",
            "path": path,
            "format": info.format_name,
            "axes": "".join(axis for axis, _ in sizes),
            "shape": [length for _, length in sizes],
            "dtype": image.pixels.dtype.name,
            "page": options.page,
            "page_count": file.page_count,
            "channel_count": channel_count,
            "channel_names": image.channel_names,
            "pixel_size": calibration.pixel_size,
            "pixel_aspect": calibration.pixel_aspect,
            "pixel_size_source": calibration.source,
            "length_unit": calibration.length_unit,
            "georeferenced": bool(calibration.geotags),
            "levels": [list(shape) for shape in info.level_shapes],
            "data_bar_row_count": source.data_bar_row_count,
            "masked_fraction": None if is_large else masked_fraction,
            "series": _describe_series(file),
        }


def _describe_series(file: ImageFile) -> list[dict[str, Any]]:
    descriptions, first_page = [], 0
    for page_count in file.series_page_counts:
        info = file.get_page_info(first_page)
        descriptions.append(
            {
                "name": info.series_name,
                "first_page": first_page,
                "page_count": page_count,
                "shape": list(info.shape),
                "pixel_size": info.calibration.pixel_size,
            }
        )
        first_page += page_count
    return descriptions


def export_view(path: Path, options: ReadOptions, output_path: Path) -> None:
    """Write the selected page, level and region as an 8-bit image to draw scribbles on."""
    from topotex.io.output_guard import record_output_files, validate_output_files
    from topotex.reporting.overlays import render_rgb, validate_image_path, write_image

    validate_image_path(output_path)
    validate_output_files([(output_path, "image")], [path])
    write_image(output_path, render_rgb(options.open_image(path)))
    record_output_files([output_path], {"image": path, **options.serialize()})
