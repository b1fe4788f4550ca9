"""The ground size of a pixel of a GeoTIFF."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from topotex._core.arrays import Array
from topotex.io.formats.tiff_data import read_tag_bytes
from topotex.io.geotags import GEOTAG_CODES, get_affine_transform
from topotex.io.raster import Calibration, create_calibration

_PROJECTED_MODEL = 1
_METER_CODE = 9001
_METERS_PER_UNIT = {
    _METER_CODE: 1.0,
    9002: 0.3048,
    9003: 1200 / 3937,
    9036: 1000.0,
}  # By EPSG code.

# Inclusive ranges in which every projected EPSG code is in meters, for files without a unit key.
_METRIC_CRS_RANGES = (
    (2000, 2065), (2067, 2135), (2154, 2154), (2161, 2193), (2315, 2866), (2931, 2963),
    (2995, 3079), (3103, 3138), (3141, 3166), (3168, 3358), (3366, 3403), (3413, 3413),
    (3577, 3577), (3701, 3727), (3761, 3989), (3993, 4096), (4462, 5469), (5479, 5583),
    (5659, 6125), (6204, 6387), (6634, 6784), (6933, 6933), (7374, 7586), (7692, 8032),
    (8677, 9741), (20064, 22293), (22307, 24048), (24600, 26722), (26891, 27260), (27391, 29333),
    (29873, 30179), (30339, 32000), (32100, 32161), (32180, 32663), (32700, 32766),
)  # fmt: skip

# Projections whose meters are ground meters only at one latitude, with that latitude in degrees.
_MERCATOR_LATITUDES = {
    **dict.fromkeys([3349, 3395, 3785, 3832, 3857, 54004], 0),
    **dict.fromkeys([code % 2**16 for code in (102100, 102113, 900913)], 0),
    3388: 42,
    3752: -41,
    3994: -41,
}
_MERCATOR_CITATION = re.compile(
    r"(pseudo|web|world|spherical)[ _-]?mercator|auxiliary.sphere", re.I
)
_EQUIRECTANGULAR_CRS_CODES = {3786, 4087, 4088, 32662, 32663, 54001}
_MERCATOR_METHOD, _EQUIRECTANGULAR_METHOD, _MILLER_METHOD = 7, 17, 20
_EARTH_RADIUS = 6_378_137  # Meters.
_MAX_SCALE_VARIATION = 0.01  # Relative, between the top and the bottom of a Mercator image.


def read_geotiff_calibration(page: Any, shape: Sequence[int]) -> Calibration:
    """Return the georeferencing of a tifffile page, and its pixel size on the ground."""
    geotags = tuple(
        (tag.code, int(tag.dtype), tag.count, _read_tag_value(tag), True)
        for tag in map(page.tags.get, GEOTAG_CODES)
        if tag is not None
    )
    if not geotags:
        return Calibration()
    transform = get_affine_transform(geotags)
    return _compute_pixel_size(page.geotiff_tags or {}, transform, shape)._replace(geotags=geotags)


def _read_tag_value(tag: Any) -> Any:
    """Return non-ASCII text as its stored bytes, to which the key directory's offsets refer."""
    if isinstance(tag.value, str) and not tag.value.isascii():
        return read_tag_bytes(tag)
    return tag.value


def _compute_pixel_size(
    keys: dict[str, Any], transform: Array | None, shape: Sequence[int]
) -> Calibration:
    crs_code, method = keys.get("ProjectedCSTypeGeoKey", 0), keys.get("ProjCoordTransGeoKey")
    citation = f"{keys.get('GTCitationGeoKey')} {keys.get('PCSCitationGeoKey')}"
    is_mercator = bool(
        crs_code in _MERCATOR_LATITUDES
        or method == _MERCATOR_METHOD
        or _MERCATOR_CITATION.search(citation)
    )
    if keys.get("GTModelTypeGeoKey") != _PROJECTED_MODEL and not is_mercator:
        return Calibration(source="the file names no projected CRS, so its units are not lengths")
    if crs_code in _EQUIRECTANGULAR_CRS_CODES or method in (
        _EQUIRECTANGULAR_METHOD,
        _MILLER_METHOD,
    ):
        return Calibration(source="the projection does not preserve ground distances")
    is_metric = is_mercator or any(low <= crs_code <= high for low, high in _METRIC_CRS_RANGES)
    default_unit = _METER_CODE if is_metric else 0
    unit = _METERS_PER_UNIT.get(keys.get("ProjLinearUnitsGeoKey", default_unit))
    unit = unit or keys.get("ProjLinearUnitSizeGeoKey")
    if not unit or transform is None:
        return Calibration(source="the file does not give the unit or the scale of its CRS")
    width, height = np.hypot(*transform[:, :2]) * unit
    if not is_mercator:
        return create_calibration(float(width) * 1e6, float(height) * 1e6, "GeoTIFF tags")
    origin_scale = keys.get("ProjScaleAtNatOriginGeoKey", 1) * math.cos(
        math.radians(keys.get("ProjStdParallel1GeoKey", _MERCATOR_LATITUDES.get(crs_code, 0)))
    )
    northings = [
        (transform[1] @ (shape[1] / 2, row, 1) - keys.get("ProjFalseNorthingGeoKey", 0)) * unit
        for row in (0, shape[0] / 2, shape[0])
    ]
    # The scale factor of the Mercator projection is 1 / cos(latitude) = cosh(northing / radius).
    factors = origin_scale * np.cosh(np.divide(northings, _EARTH_RADIUS * origin_scale))
    if not np.ptp(factors) <= _MAX_SCALE_VARIATION * factors[1]:
        return Calibration(source="the Mercator scale varies across the image")
    width, height = (float(length / factors[1]) * 1e6 for length in (width, height))
    return create_calibration(width, height, "GeoTIFF tags, corrected for the Mercator scale")
