"""Decoded pixel data, before its palette and opacity are applied."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError

type Box = tuple[slice, slice]  # Rows and columns.

RESOLUTION_SOURCE = "TIFF resolution"  # The least specific source of a pixel size.


class Calibration(NamedTuple):
    """Pixel dimensions and georeferencing. `Image` documents the fields."""

    pixel_size: float | None = None
    pixel_aspect: float = 1.0
    geotags: tuple[tuple[Any, ...], ...] = ()
    source: str | None = None  # The metadata that gave the pixel size, or why there is none.

    @property
    def length_unit(self) -> str | None:
        """The unit in which to report lengths: "m" for maps, else "um"; None if uncalibrated."""
        if self.pixel_size is None:
            return None
        return "m" if self.geotags else "um"


def create_calibration(width: float | None, height: float | None, source: str) -> Calibration:
    """Return the calibration for a pixel of `width` by `height` micrometers, if both are valid."""
    if not (width and height and 0 < width < math.inf and 0 < height < math.inf):
        return Calibration()
    return Calibration(math.sqrt(width * height), height / width, source=source)


@dataclass(frozen=True, eq=False)
class Raster:
    """A decoded page or region, with its palette and opacity separate from its values."""

    values: Array  # (H, W) or (H, W, C); palette indices if there is a palette.
    opacity: Array | None = None  # (H, W), 0 for transparent and no-data pixels.
    palette: Array | None = None  # (N, 3) uint8
    calibration: Calibration = field(default_factory=Calibration)
    lossy: bool = False  # Whether the values went through lossy compression.
    label_names: dict[int, str] | None = None  # Not None for a label file written by topotex.

    def apply_palette(self) -> Array:
        """Return the palette colors of the values, or the values if there is no palette."""
        return self.values if self.palette is None else self.palette.take(self.values, axis=0)

    def get_pixels(self) -> Array:
        """Return the values of a label file, and `apply_palette()` for any other."""
        return self.apply_palette() if self.label_names is None else self.values

    def crop_region(self, box: Box) -> Raster:
        """Return a view of the (rows, columns) region `box`."""
        opacity = None if self.opacity is None else self.opacity[box]
        return replace(self, values=self.values[box], opacity=opacity)

    def select_channel(self, channel: int) -> Raster:
        """Return the raster with only `channel` of its pixels."""
        planes = np.atleast_3d(self.get_pixels())
        if not 0 <= channel < planes.shape[2]:
            raise TopotexError(
                f"it has no channel {channel}: its channels are 0 to {planes.shape[2] - 1}"
            )
        return replace(self, values=np.ascontiguousarray(planes[..., channel]), palette=None)

    def apply_orientation(self, orientation: object) -> Raster:
        """Return the raster as displayed under an EXIF or TIFF `orientation`, 1 to 8."""
        if orientation not in range(2, 9):
            return self
        is_transposed = orientation in (5, 6, 7, 8)
        row_step = -1 if orientation in (3, 4, 7, 8) else 1
        column_step = -1 if orientation in (2, 3, 6, 7) else 1

        def reorient_array(array: Array) -> Array:
            array = array.swapaxes(0, 1) if is_transposed else array
            return np.ascontiguousarray(array[::row_step, ::column_step])

        return replace(
            self,
            values=reorient_array(self.values),
            opacity=None if self.opacity is None else reorient_array(self.opacity),
        )


def get_box_shape(box: Box) -> tuple[int, int]:
    """Return the height and width of `box`, which has explicit bounds."""
    return box[0].stop - box[0].start, box[1].stop - box[1].start


def create_raster(pixels: Array, *, lossy: bool = False) -> Raster:
    """Return gray or RGB `pixels` as a raster. The last of 2 or 4 channels is alpha."""
    if pixels.shape[2:] in ((2,), (4,)):
        return Raster(*split_alpha(pixels), lossy=lossy)
    return Raster(pixels, lossy=lossy)


def get_full_scale(dtype: np.dtype[Any]) -> float:
    """Return the value of `dtype` that represents white, or full opacity."""
    return np.iinfo(dtype).max if dtype.kind in "ui" else 1


def split_alpha(pixels: Array) -> tuple[Array, Array]:
    """Return the color channels, as (H, W) if there is only one, and the last channel."""
    colors = pixels[..., 0] if pixels.shape[2] == 2 else pixels[..., :-1]
    return np.ascontiguousarray(colors), pixels[..., -1]
