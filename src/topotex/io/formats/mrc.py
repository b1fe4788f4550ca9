"""MRC files, read with mrcfile."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
from mrcfile.dtypes import HEADER_DTYPE
from mrcfile.utils import dtype_from_mode

from topotex._core.arrays import Array
from topotex.io.formats.series import PlaneIndex, Series
from topotex.io.raster import Box, Raster, create_calibration
from topotex.io.units import MICROMETERS_PER_UNIT

_MAX_CODE = 1 << 16  # A mode or axis number in the wrong byte order is at least this large.
_UNCALIBRATED_VOXEL_SIZE = (1.0, 1.0)  # Angstroms; what writers store by default.


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    """Open an MRC file.

    `mrcfile.open` is not used: it reads the whole extended header, and refuses or warns about the
    pre-2014 headers of many instruments.
    """
    with path.open("rb") as file:
        header = np.frombuffer(file.read(HEADER_DTYPE.itemsize), HEADER_DTYPE)[0]
        if not 0 <= header["mode"] | header["mapc"] < _MAX_CODE:  # Machine stamps are unreliable.
            header = header.view(HEADER_DTYPE.newbyteorder())
        yield [MrcSeries(file, header)]


class MrcSeries(Series):
    """The sections of an MRC file, with rows in stored order."""

    format_name = "MRC"
    axes = "ZYX"
    supports_regions = True

    def __init__(self, file: BufferedReader, header: Any) -> None:
        self._file, self.shape = file, tuple(int(header[key]) for key in ("nz", "ny", "nx"))
        self._dtype = dtype_from_mode(header["mode"]).newbyteorder(header.dtype["mode"].byteorder)
        self._offset = header.nbytes + int(header["nsymbt"])
        data_size = math.prod(self.shape) * self._dtype.itemsize
        if min(self.shape) < 0 or self._offset + data_size > file.seek(0, os.SEEK_END):
            raise EOFError("the data extends beyond the end of the file")
        sample_counts = int(header["mx"]), int(header["my"]), int(header["mz"])
        cell_sizes = [
            length / count if count else 0
            for length, count in zip(header["cella"].item(), sample_counts, strict=True)
        ]
        axis_order = [int(header[key]) - 1 for key in ("mapc", "mapr", "maps")]
        if sorted(axis_order) == [0, 1, 2]:
            cell_sizes = [cell_sizes[axis] for axis in axis_order]
        if tuple(cell_sizes[:2]) != _UNCALIBRATED_VOXEL_SIZE:
            width, height, depth = (size * MICROMETERS_PER_UNIT["Å"] for size in cell_sizes)
            self.calibration = create_calibration(width, height, "MRC header")
            self.page_steps = {"Z": depth} if header["ispg"] else {}

    def _map_array(self) -> Array:
        return np.memmap(self._file, self._dtype, "r", self._offset, self.shape)

    def read_raster(self, index: PlaneIndex, box: Box | None, level: int) -> Raster:
        if box is not None:
            return Raster(self.slice_memory_map(self._map_array, index, box))
        plane = np.empty(self.shape[1:], self._dtype)
        self._file.seek(self._offset + index[0] * plane.nbytes)
        self._file.readinto(plane.data)
        return Raster(plane.astype(self._dtype.newbyteorder("="), copy=False))
