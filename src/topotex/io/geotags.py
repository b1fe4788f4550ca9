"""The georeferencing in GeoTIFF tags: the map transform, the CRS, and the tags of a region."""

from typing import Any

import numpy as np

from topotex._core.arrays import Array

type Geotags = tuple[tuple[Any, ...], ...]  # In the form of tifffile's `extratags`.

GEOTAG_CODES = 33550, 33922, 34264, 34735, 34736, 34737

_PIXEL_SCALE_TAG, _TIEPOINT_TAG, _TRANSFORMATION_TAG, _KEY_DIRECTORY_TAG, *_ = GEOTAG_CODES
_MODEL_TYPE_KEY, _RASTER_TYPE_KEY, _GEOGRAPHIC_CRS_KEY, _PROJECTED_CRS_KEY = 1024, 1025, 2048, 3072
_GEOGRAPHIC_MODEL, _PIXEL_IS_POINT, _USER_DEFINED_CRS = 2, 2, 32767


def _get_keys(geotags: Geotags) -> dict[int, int]:
    """Return the integer values in the key directory."""
    directory = next((tag[3] for tag in geotags if tag[0] == _KEY_DIRECTORY_TAG), ())
    entries = zip(directory[4::4], directory[5::4], directory[7::4], strict=False)
    return {key: value for key, location, value in entries if location == 0}


def get_epsg_code(geotags: Geotags) -> int | None:
    """Return the EPSG code of the CRS, if it has one."""
    keys = _get_keys(geotags)
    is_geographic = keys.get(_MODEL_TYPE_KEY) == _GEOGRAPHIC_MODEL
    code = keys.get(_GEOGRAPHIC_CRS_KEY if is_geographic else _PROJECTED_CRS_KEY, 0)
    return int(code) if 0 < code < _USER_DEFINED_CRS else None


def get_affine_transform(geotags: Geotags) -> Array | None:
    """Return the (2, 3) matrix from a pixel corner (x, y, 1) to map coordinates, or None."""
    values = {tag[0]: tag[3] for tag in geotags}
    if _PIXEL_SCALE_TAG in values:
        width, height, *_ = values[_PIXEL_SCALE_TAG]
        column, row, _, x, y, *_ = values.get(_TIEPOINT_TAG, [0] * 6)
        matrix = np.array([[width, 0, x - column * width], [0, -height, y + row * height]], float)
    elif _TRANSFORMATION_TAG in values:
        matrix = np.reshape(values[_TRANSFORMATION_TAG], (4, 4))[:2, [0, 1, 3]].astype(float)
    else:
        return None
    if _get_keys(geotags).get(_RASTER_TYPE_KEY) == _PIXEL_IS_POINT:  # They refer to pixel centers.
        matrix[:, 2] -= matrix[:, :2].sum(axis=1) / 2
    return None if matrix[0, 0] * matrix[1, 1] == matrix[0, 1] * matrix[1, 0] else matrix


def transform_geotags(
    geotags: Geotags, origin: tuple[int, int], factors: tuple[float, float]
) -> Geotags:
    """Return the tags of a view that starts at the (row, column) `origin` of a pyramid level.

    `factors` are the level's (vertical, horizontal) downsample factors.
    """
    values = {tag[0]: tag[3] for tag in geotags}
    is_point = _get_keys(geotags).get(_RASTER_TYPE_KEY) == _PIXEL_IS_POINT
    scale = np.array(factors[::-1])
    offset = np.array(origin[::-1]) * scale + ((scale - 1) / 2 if is_point else 0)
    if _PIXEL_SCALE_TAG in values:
        values[_PIXEL_SCALE_TAG] = tuple(
            np.multiply(values[_PIXEL_SCALE_TAG], [*scale, 1]).tolist()
        )
    if _TIEPOINT_TAG in values:
        tiepoints = np.array(values[_TIEPOINT_TAG], float).reshape(-1, 6)
        tiepoints[:, :2] = (tiepoints[:, :2] - offset) / scale
        values[_TIEPOINT_TAG] = tuple(tiepoints.ravel().tolist())
    if _TRANSFORMATION_TAG in values:
        view_to_full = np.diag([*scale, 1, 1])
        view_to_full[:2, 3] = offset
        matrix = np.reshape(values[_TRANSFORMATION_TAG], (4, 4)) @ view_to_full
        values[_TRANSFORMATION_TAG] = tuple(matrix.ravel().tolist())
    return tuple((*tag[:3], values[tag[0]], *tag[4:]) for tag in geotags)
