"""Leica LIF files, read with liffile."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import liffile

from topotex.io.formats.series import PlaneIndex, Series
from topotex.io.raster import Box, Raster, create_calibration
from topotex.io.units import MICROMETERS_PER_UNIT


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    """Open the images of a LIF file, excluding raw FLIM data and one-dimensional scans."""
    with liffile.LifFile(path) as file:
        images = [
            image
            for image in file.images
            if not image.is_flim and sum(axis[0] not in "CS" for axis in image.dims) >= 2
        ]
        file_size = path.stat().st_size
        for image in images:
            if image.memory_block.offset + image.memory_block.size > file_size:
                raise EOFError(f"the data of {image.name!r} extends beyond the end of the file")
        yield [LifSeries(image) for image in images]


class LifSeries(Series):
    """One image of a LIF file. Its two fastest scan axes are the plane, as in an XZ scan."""

    format_name = "Leica LIF"

    def __init__(self, image: Any) -> None:
        self._image, self.name, self.shape = image, image.name, image.shape
        *_, row_axis, column_axis = (axis for axis in image.dims if axis[0] not in "CS")
        letters = {"X": "Z", "Y": "Z"} | {row_axis: "Y", column_axis: "X"}
        self.axes = "".join(letters.get(axis, axis[0]) for axis in image.dims)
        self.supports_regions = "S" not in self.axes  # Reordering BGR copies the whole array.
        self._letters = letters

    def read_metadata(self) -> None:
        coordinates = self._image.coords
        steps = {
            self._letters.get(axis, axis): abs(float(values[1] - values[0]))
            for axis, values in coordinates.items()
            if axis in "XYZT"
        }
        width, height, depth = (steps.get(axis, 0) * MICROMETERS_PER_UNIT["m"] for axis in "XYZ")
        self.calibration = create_calibration(width, height, "LIF metadata")
        self.page_steps = {"Z": depth, "T": steps.get("T", 0)}
        self.channel_names = [str(name) for name in coordinates.get("C", ())]

    def read_raster(self, index: PlaneIndex, box: Box | None, level: int) -> Raster:
        if self.supports_regions:
            map_array = partial(self._image.asarray, out="memmap")
            return Raster(self.slice_memory_map(map_array, index, box))
        selection = {self._image.dims[axis]: position for axis, position in index.items()}
        values = self._image.frames(**selection).asarray()
        shape = [1 if axis in index else length for axis, length in enumerate(self.shape)]
        return Raster(self.slice_array(values.reshape(shape), dict.fromkeys(index, 0), None))
