"""The JSON text that marks a PNG or TIFF as a label file, with its names and exact pixel size."""

import json
import math
from collections.abc import Mapping

import numpy as np

from topotex.io.geotags import get_affine_transform
from topotex.io.raster import Calibration

METADATA_KEY = "topotex"  # The keyword of the PNG text chunk, and the name of the GDAL item.


def format_label_metadata(names: Mapping[int, str], calibration: Calibration) -> str:
    """Return ASCII JSON without XML markup characters, which GDAL would unescape twice."""
    metadata = {
        "label_names": {str(label): name for label, name in names.items()},
        "pixel_size_um": calibration.pixel_size and float(calibration.pixel_size),
        "pixel_aspect": float(calibration.pixel_aspect),
    }
    if map_area := _compute_map_area(calibration):
        metadata["map_pixel_area"] = map_area
    escapes = {ord(character): f"\\u{ord(character):04x}" for character in "<>&"}
    return json.dumps(metadata).translate(escapes)


def parse_label_metadata(
    text: str, map_calibration: Calibration
) -> tuple[dict[int, str], Calibration]:
    """Return the label names and the calibration in the output of `format_label_metadata`.

    GDAL copies the text when it resamples a map, and then `map_calibration` replaces it.
    """
    metadata = json.loads(text)
    names = {int(label): str(name) for label, name in metadata["label_names"].items()}
    if not math.isclose(metadata.get("map_pixel_area", 0), _compute_map_area(map_calibration)):
        return names, map_calibration
    if (pixel_size := metadata["pixel_size_um"]) is None:
        return names, Calibration(geotags=map_calibration.geotags)
    aspect, source = float(metadata["pixel_aspect"]), "topotex label metadata"
    return names, Calibration(float(pixel_size), aspect, map_calibration.geotags, source)


def _compute_map_area(calibration: Calibration) -> float:
    """Return the area of a pixel in the units of the CRS, or 0 without georeferencing."""
    matrix = get_affine_transform(calibration.geotags)
    return 0 if matrix is None else abs(float(np.linalg.det(matrix[:, :2])))
