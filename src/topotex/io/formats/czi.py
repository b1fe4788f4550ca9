"""Zeiss CZI files, read with czifile."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import czifile
import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.io.formats.series import PlaneIndex, Series, move_channels_last
from topotex.io.raster import Box, Raster, create_calibration, create_raster, get_box_shape
from topotex.io.units import MICROMETERS_PER_UNIT

_SEGMENT_HEADER_SIZE = 32  # Bytes.


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    """Open the scenes of a CZI file."""
    with czifile.CziFile(path, squeeze=False) as file:
        header, file_size = file.header, path.stat().st_size
        positions = header.directory_position, header.metadata_position
        for position in (*positions, header.attachment_directory_position):
            # czifile would recover what it can, with a part of the planes or without the scale.
            segment_size = czifile.CziSegment(file, position).used_size
            if position + _SEGMENT_HEADER_SIZE + segment_size > file_size:
                raise EOFError("a segment extends beyond the end of the file")
        yield [CziSeries(image) for image in file.scenes.values()]


class CziSeries(Series):
    """One scene. Mosaic tiles are composited, and pixels that no tile covers are masked."""

    format_name = "Zeiss CZI"
    supports_regions = True

    def __init__(self, image: Any) -> None:
        self._image, self.name = image, image.name
        self.axes, self.shape = "".join(image.dims), image.shape
        if "Y" not in self.axes or "X" not in self.axes:
            raise TopotexError(f"its axes are {self.axes}, expected an image with X and Y")

    def read_metadata(self) -> None:
        width, height = self._image.mpp or (None, None)
        self.calibration = create_calibration(width, height, "CZI metadata")
        self.channel_names = list(self._image.channels)
        if self.page_count > 1:
            scales = self._image.coord_scales
            self.page_steps = {
                "Z": abs(scales.get("Z", 0)) * MICROMETERS_PER_UNIT["m"],
                "T": scales.get("T", 0),
            }

    def get_level_shapes(self) -> list[tuple[int, int]]:
        return [(level.sizes["Y"], level.sizes["X"]) for level in self._image.levels]

    def read_raster(self, index: PlaneIndex, box: Box | None, level: int) -> Raster:
        image = self._image.levels[level]
        left, top, width, height = image.bbox
        if box is not None:
            rows, columns = box
            left, top = left + columns.start, top + rows.start
            height, width = get_box_shape(box)
        selection = {
            self.axes[axis]: image.start[axis] + position
            for axis, position in index.items()
            if self.shape[axis] > 1
        }
        plane = image(**selection)
        factor = _get_downsample_factor(image) if level else 1
        coverage = _compute_coverage(plane, factor, left, top, width, height)
        axes = self.get_plane_axes(index)
        sizes = image.sizes | {"Y": height, "X": width}
        shape = [sizes[axis] for axis in axes]
        if coverage is not None and not coverage.any():
            values = np.zeros(shape, image.dtype)
        elif plane.bbox == (left, top, width, height):
            values = plane.asarray()
        else:  # The region of interest is in the coordinates of level 0.
            roi = tuple(round(value * factor) for value in (left, top, width, height))
            values = plane(roi=roi).asarray()
        values = move_channels_last(values.reshape(shape), axes)
        if sizes.get("S") == 4:  # ZEN leaves the alpha sample of Bgra32 undefined.
            values = create_raster(values).values
        return Raster(values, coverage)


def _get_downsample_factor(image: Any) -> float:
    entry = image.directory_entries[0]
    ratios = [entry.shape[axis] / entry.stored_shape[axis] for axis in map(entry.dims.index, "XY")]
    return float(min(ratios, key=lambda ratio: abs(ratio - round(ratio))))


def _compute_coverage(
    plane: Any, factor: float, left: int, top: int, width: int, height: int
) -> Array | None:
    """Return which pixels of a region of a level lie in a subblock, or None if one has all."""
    boxes = set()
    for entry in plane.directory_entries:
        spans = []
        for axis, origin in zip(map(entry.dims.index, "YX"), (top, left), strict=True):
            start = round(entry.start[axis] / factor) - origin
            length = entry.shape[axis] if factor == 1 else entry.stored_shape[axis]
            spans.append(slice(max(start, 0), max(start + length, 0)))
        rows, columns = spans
        if rows.start == columns.start == 0 and rows.stop >= height and columns.stop >= width:
            return None
        boxes.add((rows, columns))
    coverage = np.zeros((height, width), bool)
    for box in boxes:
        coverage[box] = True
    return coverage
