"""A reader of GeoJSON annotations, as QuPath and QGIS write them."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.io.colors import Color, LabelClass
from topotex.io.pixel_grid import PixelGrid

GEOJSON_SUFFIXES = (".geojson", ".json")
MAP_COORDINATES_KEY = "mapCoordinates"  # Marks an export whose CRS has no EPSG code.
MAX_GEOJSON_BYTE_COUNT = 2_000_000_000

_CLASS_PROPERTIES = ("class", "label", "name")  # For files without QuPath's classifications.
_REGION_CLASS, _IGNORE_CLASS = "Region*", "Ignore*"  # QuPath's built-in classes.
_FIRST_MULTIPART_TYPE_ID = 4  # In Shapely.
_WGS84_CODE = 4326
_MIN_PIXEL_EXTENT = 3  # Annotations of a map that together span less are in degrees, not pixels.
_MAX_LABEL = 2**32 - 1


class Annotations(NamedTuple):
    """The contents of a GeoJSON file, with one row per single-part geometry."""

    geometries: Array  # (N,) Shapely polygons, lines and points.
    class_indices: Array  # (N,) into `classes`, or -1 for an unclassified geometry.
    planes: Array  # (N, 2) z and t.
    classes: tuple[LabelClass, ...]
    crs_name: str | None  # Empty for map coordinates in an unnamed system.
    has_qupath_properties: bool


def is_geojson(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` has a GeoJSON suffix."""
    return Path(path).suffix.lower() in GEOJSON_SUFFIXES


def read_geojson(path: str | os.PathLike[str]) -> Annotations:
    """Return the annotations at `path` in the file's coordinates. The last file is cached."""
    try:
        status = Path(path).stat()
        if status.st_size > MAX_GEOJSON_BYTE_COUNT:
            raise TopotexError(f"the size limit is {MAX_GEOJSON_BYTE_COUNT // 10**9} GB")
        version = status.st_mtime_ns, status.st_ctime_ns, status.st_size
        return _parse_file(Path(path).absolute(), version)
    except (OSError, TopotexError) as error:
        raise TopotexError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error


@lru_cache(maxsize=1)
def _parse_file(path: Path, version: object) -> Annotations:
    import shapely

    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise TopotexError(f"it is not valid JSON ({error})") from error
    if isinstance(document, list):  # QuPath writes a bare array on request.
        document = {"features": document}
    try:
        features = [
            feature if "geometry" in feature else {"geometry": feature}
            for feature in document.get("features", [document])
        ]
        features = [feature for feature in features if feature["geometry"] is not None]
        geometries = np.array([shapely.geometry.shape(f["geometry"]) for f in features], object)
        if not np.isfinite(shapely.get_coordinates(geometries)).all():
            raise ValueError("a coordinate is not finite")
        planes = [[f["geometry"].get("plane", {}).get(axis, 0) for axis in "zt"] for f in features]
        properties = [feature.get("properties") or {} for feature in features]
        class_indices, classes = _parse_classes(properties)
        crs = document.get("crs")
        crs_name = str(crs["properties"]["name"]) if crs else None
        indices, plane_indices = np.arange(len(features)), np.array(planes, int).reshape(-1, 2)
    except Exception as error:  # Any member can have any JSON type.
        raise TopotexError(
            f"it is not GeoJSON with features and geometries ({type(error).__name__}: {error})"
        ) from error
    while (shapely.get_type_id(geometries) >= _FIRST_MULTIPART_TYPE_ID).any():
        geometries, parents = shapely.get_parts(geometries, return_index=True)
        indices = indices[parents]
    is_kept = ~shapely.is_empty(geometries)
    return Annotations(
        geometries[is_kept],
        class_indices[indices[is_kept]],
        plane_indices[indices[is_kept]],
        classes,
        crs_name or ("" if document.get(MAP_COORDINATES_KEY) else None),
        any("objectType" in p or "classification" in p for p in properties),
    )


def _parse_classes(properties: list[dict[str, Any]]) -> tuple[Array, tuple[LabelClass, ...]]:
    """Return each feature's class index, and the classes. One property defines all of them."""
    keys = ("classification", *_CLASS_PROPERTIES)
    key = next((k for k in keys if any(p.get(k) is not None for p in properties)), keys[0])
    indices: dict[tuple[str | None, int | None], int] = {}
    classes: list[LabelClass] = []
    class_indices = []
    for feature_properties in properties:
        value = feature_properties.get(key)
        attributes: dict[str, Any] = value if isinstance(value, dict) else {"name": value}
        name = attributes.get("name")
        text = (": ".join(attributes.get("names", [])) if name is None else str(name)).strip()
        if text in ("", "0", _REGION_CLASS):
            class_indices.append(-1)
            continue
        name_as_label = _parse_label(text)
        label = name_as_label or _parse_label(str(feature_properties.get("label")))
        identity = None if name_as_label else text, label
        if identity not in indices:
            indices[identity] = len(classes)
            classes.append(LabelClass(*identity, _parse_color(attributes)))
        class_indices.append(indices[identity])
    return np.array(class_indices, int), tuple(classes)


def _parse_label(text: str) -> int | None:
    match = re.fullmatch(r"([0-9]{1,10})(\.0)?", text)
    return int(match[1]) if match and 0 < int(match[1]) <= _MAX_LABEL else None


def _parse_color(classification: Mapping[str, Any]) -> Color | None:
    """Return the RGB triple of QuPath 0.4 and later, or the packed integer of older versions."""
    color = classification.get("color", classification.get("colorRGB"))
    if isinstance(color, int):
        color = color >> 16, color >> 8, color
    if not isinstance(color, list | tuple):
        return None
    red, green, blue = (int(channel) & 255 for channel in color[:3])
    return red, green, blue


def read_geometries(path: str | os.PathLike[str], grid: PixelGrid) -> Annotations:
    """Return the annotations whose bounds overlap `grid`, in its pixel coordinates.

    A file without plane indices applies to every page. Raise `TopotexError` if no annotation
    overlaps the page, which indicates the wrong image or coordinate system.
    """
    import shapely

    annotations = read_geojson(path)
    if not len(annotations.geometries):
        return annotations
    corners = shapely.bounds(annotations.geometries)[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    is_map = _has_map_coordinates(annotations, corners, grid, path)
    corners = grid.convert_from_map(corners) if is_map else corners
    low, high = corners.min(axis=1), corners.max(axis=1)
    height, width = grid.page_shape
    if not ((high >= 0) & (low <= (width, height))).all(axis=1).any():
        expected = "the image's map coordinates" if is_map else "pixels from the top left corner"
        raise TopotexError(
            f"the annotations in {path} lie outside the {width}x{height} image: check that they "
            f"belong to it, and that they are in {expected}"
        )
    origin, factor = np.array(grid.origin[::-1]), grid.downsample_factor
    is_selected = ((high >= origin) & (low <= origin + np.multiply(grid.shape[::-1], factor))).all(
        1
    )
    if annotations.planes.any():
        is_selected &= grid.match_planes(annotations.planes)

    def convert_points(points: Array) -> Array:
        return np.asarray(((grid.convert_from_map(points) if is_map else points) - origin) / factor)

    return annotations._replace(
        geometries=shapely.transform(annotations.geometries[is_selected], convert_points),
        class_indices=annotations.class_indices[is_selected],
        planes=annotations.planes[is_selected],
    )


def _has_map_coordinates(
    annotations: Annotations, corners: Array, grid: PixelGrid, path: object
) -> bool:
    """Return whether `annotations` are in map coordinates. QuPath uses pixels on any image."""
    if (crs_name := annotations.crs_name) is not None:
        match = re.search(r"EPSG.*?(\d+)$", crs_name, re.IGNORECASE)
        code = int(match[1]) if match else _WGS84_CODE if crs_name.endswith("CRS84") else None
        if grid.map_transform is None:
            raise TopotexError(f"{path} has map coordinates, but the image is not georeferenced")
        if code and grid.epsg_code and code != grid.epsg_code:
            raise TopotexError(
                f"{path} is in EPSG:{code}, but the image is in EPSG:{grid.epsg_code}: export the "
                "annotations in the image's coordinate system"
            )
        return True
    if grid.map_transform is None:
        return False
    offsets = grid.convert_from_map(corners) / grid.page_shape[::-1] - 0.5
    is_tiny = 0 < np.ptp(corners, axis=(0, 1)).max() < _MIN_PIXEL_EXTENT
    return not annotations.has_qupath_properties or bool(is_tiny or abs(offsets).max() <= 1)


def find_annotated_planes(path: str | os.PathLike[str], grid: PixelGrid, count: int) -> list[int]:
    """Return the pages, of the first `count` of the stack of `grid`, that `path` annotates."""
    planes = np.unique(read_geojson(path).planes, axis=0)
    return [page for page in range(count) if replace(grid, page=page).match_planes(planes).any()]


def rasterize_classes(annotations: Annotations, labels: list[int], grid: PixelGrid) -> Array:
    """Return an image with `labels[k]` for class k of `annotations`, and 0 elsewhere."""
    from topotex.io.polygons import rasterize_geometries

    is_classified = annotations.class_indices >= 0
    values = np.array(labels, np.int64)[annotations.class_indices[is_classified]]
    return rasterize_geometries(annotations.geometries[is_classified], values, grid.shape)


def read_geojson_mask(path: str | os.PathLike[str], grid: PixelGrid) -> Array:
    """Return an (H, W) bool array: true inside any polygon, except those of class ``Ignore*``.

    If all polygons have that class, the rest of the image is true.
    """
    import shapely

    from topotex.io.polygons import rasterize_geometries

    def select_polygons(annotations: Annotations) -> tuple[Array, Array]:
        ignored = [k for k, entry in enumerate(annotations.classes) if entry.name == _IGNORE_CLASS]
        is_polygon = shapely.get_dimensions(annotations.geometries) == 2
        is_ignored = np.isin(annotations.class_indices, ignored)
        return (
            annotations.geometries[is_polygon & ~is_ignored],
            annotations.geometries[is_polygon & is_ignored],
        )

    included_count, excluded_count = map(len, select_polygons(read_geojson(path)))
    if not included_count + excluded_count:
        raise TopotexError(f"the mask {path} has no polygons: outline the pixels that are valid")
    included, excluded = (
        rasterize_geometries(polygons, np.ones(len(polygons), np.uint8), grid.shape) != 0
        for polygons in select_polygons(read_geometries(path, grid))
    )
    return np.asarray(included & ~excluded if included_count else ~excluded)
