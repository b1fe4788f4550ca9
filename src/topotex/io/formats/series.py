"""The interface between the reader and the format modules."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from topotex._core.arrays import Array
from topotex.io.data_bar import DataBar
from topotex.io.raster import Box, Calibration, Raster

PLANE_AXES = "YXCS"  # Rows, columns, channels and color samples. All other axes index pages.
_MAPPED_ROW_COUNT = 256  # Rows copied from one memory map; bounds the resident memory.

type PlaneIndex = dict[int, int]  # Positions by axis number: all page axes, and optionally C.


class Series(ABC):
    """One N-dimensional array in an open file. Creating it reads only metadata."""

    format_name: str
    axes: str  # One letter per axis, as in tifffile.
    shape: tuple[int, ...]
    name = ""
    supports_regions = False  # Whether `read_raster` accepts a box.
    supports_sidecars = False  # Whether a microscope may describe the file in a text file.
    orientation: object = 1  # EXIF orientation of the rasters that `read_raster` returns.
    calibration = Calibration()  # Of level 0, in stored orientation.
    channel_names: Sequence[str | None] = ()
    page_steps: Mapping[str, float] = MappingProxyType({})  # Z in micrometers, T in seconds.
    data_bar: DataBar | None = None
    label_names: dict[int, str] | None = None

    @abstractmethod
    def read_raster(self, index: PlaneIndex, box: Box | None, level: int) -> Raster:
        """Decode the region `box` of one plane at a pyramid `level`; None is the whole plane."""

    def read_metadata(self) -> None:  # noqa: B027 (optional)
        """Set the calibration, page steps and channel names, if creating the series did not."""

    def get_level_shapes(self) -> list[tuple[int, int]]:
        """Return the stored height and width of each pyramid level, finest first."""
        return [self.get_plane_shape(self.shape)]

    def get_plane_shape(self, shape: Sequence[int]) -> tuple[int, int]:
        """Return the height and width in `shape`, which has the axes of this series."""
        return int(shape[self.axes.index("Y")]), int(shape[self.axes.index("X")])

    @cached_property
    def page_positions(self) -> dict[int, Sequence[int]]:
        """The positions along each axis that indexes pages, by axis number."""
        return {
            number: range(self.shape[number])
            for number, axis in enumerate(self.axes)
            if axis not in PLANE_AXES
        }

    @cached_property
    def page_count(self) -> int:
        """The number of pages."""
        return math.prod(map(len, self.page_positions.values()))

    def get_plane_axes(self, index: PlaneIndex) -> str:
        """Return the axes that remain after `index` is applied."""
        return "".join(axis for number, axis in enumerate(self.axes) if number not in index)

    def slice_array(self, array: Any, index: PlaneIndex, box: Box | None) -> Array:
        """Read a region of one plane from an `array` with the axes of this series."""
        spans = dict(zip("YX", box or (), strict=False))
        key = tuple(
            index.get(number, spans.get(axis, slice(None))) for number, axis in enumerate(self.axes)
        )
        return move_channels_last(np.asarray(array[key]), self.get_plane_axes(index))

    def slice_memory_map(
        self, map_array: Callable[[], Array], index: PlaneIndex, box: Box | None
    ) -> Array:
        """Copy a region of one plane from the memory maps that `map_array` creates."""
        if box is None:
            bands = [self.slice_array(map_array(), index, None)]
        else:
            rows, columns = box
            bands = [
                self.slice_array(
                    map_array(),
                    index,
                    (slice(top, min(top + _MAPPED_ROW_COUNT, rows.stop)), columns),
                ).copy()
                for top in range(rows.start, rows.stop, _MAPPED_ROW_COUNT)
            ]
        return np.concatenate(bands, dtype=bands[0].dtype.newbyteorder("="))


def move_channels_last(plane: Array, axes: str) -> Array:
    """Return `plane`, whose axis letters are `axes`, as (H, W) or (H, W, C).

    The result is a view where possible, so channels that are stored as planes stay planar.
    """
    if not axes.startswith("YX"):
        others = (number for number, axis in enumerate(axes) if axis not in "YX")
        plane = plane.transpose(axes.index("Y"), axes.index("X"), *others)
    plane = plane.reshape(*plane.shape[:2], -1)
    return plane[..., 0] if plane.shape[2] == 1 else plane
