"""The metadata of one page, and the geometry of its pyramid levels and regions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from topotex._core.errors import TopotexError
from topotex.io.data_bar import DataBar
from topotex.io.geotags import transform_geotags
from topotex.io.raster import Box, Calibration

type Region = tuple[int, int, int, int]  # Left, top, width and height, in pixels of level 0.


@dataclass(frozen=True)
class PageInfo:
    """What a file's metadata says about a page. The pages of one series share it."""

    shape: tuple[int, int]  # Height and width, upright.
    calibration: Calibration = field(default_factory=Calibration)
    channel_names: tuple[str, ...] | None = None
    reduced_shapes: tuple[tuple[int, int], ...] = ()  # Of the pyramid levels from 1.
    page_axes: tuple[tuple[str, int], ...] = ()  # Letter and length of the series' page axes.
    page_steps: Mapping[str, float] = field(default_factory=dict)  # Z in micrometers, T in seconds.
    data_bar: DataBar | None = None
    supports_regions: bool = False  # Whether a region is read without decoding the whole page.
    format_name: str = ""
    series_index: int = 0
    series_name: str = ""

    @property
    def level_shapes(self) -> tuple[tuple[int, int], ...]:
        """The height and width of each pyramid level, finest first."""
        return self.shape, *self.reduced_shapes

    def find_level(self, shape: Sequence[int]) -> int | None:
        """Return the pyramid level whose height and width are `shape[:2]`, if there is one."""
        shapes = self.level_shapes
        return shapes.index(size) if (size := tuple(shape[:2])) in shapes else None

    def get_downsample_factors(self, level: int) -> tuple[float, float]:
        """Return the vertical and horizontal size of a pixel of `level`, in pixels of level 0."""
        if level == 0:
            return 1.0, 1.0
        if not 0 <= level < len(self.level_shapes):
            raise TopotexError(
                f"it has no level {level}: its pyramid levels are 0 to {len(self.reduced_shapes)}"
            )
        (height, width), (level_height, level_width) = self.shape, self.level_shapes[level]
        factor = round(max(self.shape) / max(level_height, level_width))
        if abs(height / factor - level_height) < 1 and abs(width / factor - level_width) < 1:
            return float(factor), float(factor)  # The level's size was rounded.
        return height / level_height, width / level_width

    def compute_box(self, level: int, region: Region | None) -> Box:
        """Return the rows and columns of `level` that cover `region`, or all of them."""
        row_factor, column_factor = self.get_downsample_factors(level)
        level_height, level_width = self.level_shapes[level]
        if region is None:
            return slice(0, level_height), slice(0, level_width)
        left, top, width, height = region
        if not (
            0 <= left < left + width <= self.shape[1] and 0 <= top < top + height <= self.shape[0]
        ):
            raise TopotexError(
                f"the region {left},{top},{width},{height} (left, top, width, height) must lie "
                f"within its {self.shape[1]}x{self.shape[0]} pixels"
            )

        def scale_span(start: int, stop: int, factor: float, length: int) -> slice:
            return slice(
                min(int(start / factor), length - 1), min(math.ceil(stop / factor), length)
            )

        return (
            scale_span(top, top + height, row_factor, level_height),
            scale_span(left, left + width, column_factor, level_width),
        )

    def compute_calibration(self, level: int, box: Box | None) -> Calibration:
        """Return the calibration of the region `box` of `level`."""
        origin = (box[0].start, box[1].start) if box else (0, 0)
        if level == 0 and origin == (0, 0):
            return self.calibration
        row_factor, column_factor = factors = self.get_downsample_factors(level)
        size, aspect, geotags, source = self.calibration
        if geotags:
            geotags = transform_geotags(geotags, origin, factors)
        size = size and size * math.sqrt(row_factor * column_factor)
        return Calibration(size, aspect * row_factor / column_factor, geotags, source)
