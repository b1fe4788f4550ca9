"""Zarr arrays and OME-Zarr (NGFF) images."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from topotex._core.arrays import MAX_CHANNEL_COUNT
from topotex._core.errors import TopotexError
from topotex.io.formats.series import PlaneIndex, Series
from topotex.io.raster import Box, Raster, create_calibration
from topotex.io.units import MICROMETERS_PER_UNIT, SECONDS_PER_UNIT

_AXIS_LETTERS_BY_TYPE = {"channel": "C", "time": "T"}


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    """Open a plain array, or the images of an OME-Zarr image, collection, well or plate."""
    if not (series_list := _find_series(zarr.open(path, mode="r"))):
        raise TopotexError("expected an (H, W) or (H, W, C) array, or an OME-Zarr image")
    yield series_list


def _find_series(node: Any) -> list[Series]:
    metadata = node.attrs.get("ome", node.attrs)
    if "multiscales" in metadata:
        return [MultiscaleSeries(node, metadata)]
    if isinstance(node, zarr.Array):
        is_image = node.ndim == 2 or (node.ndim == 3 and node.shape[2] <= MAX_CHANNEL_COUNT)
        return [ZarrSeries([node], "YXC"[: node.ndim])] if is_image else []
    members = metadata.get("plate", {}).get("wells") or metadata.get("well", {}).get("images", [])
    paths = [member["path"] for member in members]
    if not paths and "bioformats2raw.layout" in metadata:
        paths = list(takewhile(node.__contains__, map(str, count())))
    return [series for path in paths for series in _find_series(node[path])]


class ZarrSeries(Series):
    """A Zarr array, with its downsampled copies."""

    format_name = "Zarr"
    supports_regions = True

    def __init__(self, levels: list[Any], axes: str) -> None:
        self._levels, self.axes, self.shape = levels, axes, levels[0].shape

    def get_level_shapes(self) -> list[tuple[int, int]]:
        return [self.get_plane_shape(level.shape) for level in self._levels]

    def read_raster(self, index: PlaneIndex, box: Box | None, level: int) -> Raster:
        array = self._levels[level]
        index = {  # A level may be downsampled along Z too.
            axis: position * array.shape[axis] // self.shape[axis]
            for axis, position in index.items()
        }
        return Raster(self.slice_array(array, index, box))


class MultiscaleSeries(ZarrSeries):
    """An OME-Zarr image."""

    format_name = "OME-Zarr"

    def __init__(self, group: Any, metadata: Any) -> None:
        multiscale = metadata["multiscales"][0]
        datasets = multiscale["datasets"]
        levels = [group[dataset["path"]] for dataset in datasets]
        coordinate_system = multiscale.get("coordinateSystems", [multiscale])[0]
        axes = [
            {"name": axis} if isinstance(axis, str) else axis
            for axis in coordinate_system.get("axes") or "tczyx"[-levels[0].ndim :]
        ]
        super().__init__(levels, _get_axis_letters(axes))
        self.name = group.path
        scale = _compose_scales(datasets[0].get("coordinateTransformations", []), len(axes))
        scale *= _compose_scales(multiscale.get("coordinateTransformations", []), len(axes))
        unit_factors = MICROMETERS_PER_UNIT | SECONDS_PER_UNIT
        steps = {
            letter: abs(float(step)) * unit_factors.get(axis.get("unit") or "", 0)
            for letter, axis, step in zip(self.axes, axes, scale, strict=True)
        }
        self.calibration = create_calibration(steps["X"], steps["Y"], "OME-Zarr metadata")
        self.page_steps = steps
        channels = metadata.get("omero", {}).get("channels", [])
        self.channel_names = [channel.get("label") for channel in channels]


def _get_axis_letters(axes: list[dict[str, Any]]) -> str:
    """Identify axes by name or type. Spatial axes with other names are in z, y, x order."""
    letters = [
        _AXIS_LETTERS_BY_TYPE.get(axis.get("type", ""))
        or (axis["name"].upper() if axis["name"].upper() in list("TCZYX") else "Q")
        for axis in axes
    ]
    if not {"X", "Y"} <= set(letters):
        spatial_axes = [number for number, letter in enumerate(letters) if letter not in "TC"]
        for number, letter in zip(reversed(spatial_axes), "XYZ", strict=False):
            letters[number] = letter
    return "".join(letters)


def _compose_scales(transformations: list[dict[str, Any]], axis_count: int) -> Any:
    scale = np.ones(axis_count)
    for transformation in transformations:
        if transformation.get("type") == "scale":
            scale *= transformation.get("scale", np.nan)  # Unknown if stored in a separate array.
        scale *= _compose_scales(transformation.get("transformations", []), axis_count)
    return scale
