"""Nikon ND2 files, read with nd2."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nd2
import numpy as np

from topotex.io.formats.series import PLANE_AXES, PlaneIndex, Series, move_channels_last
from topotex.io.raster import Box, Raster, create_calibration


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    """Open an ND2 file."""
    with path.open("rb") as stream, nd2.ND2File(stream) as file:
        yield [Nd2Series(file)]


class Nd2Series(Series):
    """The frames of an ND2 file: its positions, time points and slices."""

    format_name = "Nikon ND2"
    supports_regions = True

    def __init__(self, file: Any) -> None:
        self._file = file
        sizes = dict(file.sizes)
        self._loop_sizes = [size for axis, size in sizes.items() if axis not in PLANE_AXES]
        self._frame_shape = tuple(sizes.get(axis, 1) for axis in "CYXS")
        self.axes = "".join(axis for axis in sizes if axis not in PLANE_AXES) + "CYXS"
        self.shape = *self._loop_sizes, *self._frame_shape
        if channels := getattr(file.metadata, "channels", None):
            self.channel_names = [channel.channel.name for channel in channels]
            volume = channels[0].volume
            width, height, depth = np.multiply(volume.axesCalibration, volume.axesCalibrated)
            self.calibration = create_calibration(float(width), float(height), "ND2 metadata")
            self.page_steps = {"Z": float(depth)}

    def read_raster(self, index: PlaneIndex, box: Box | None, level: int) -> Raster:
        loop_count = len(self._loop_sizes)
        positions = [index[axis] for axis in range(loop_count)]
        frame_index = np.ravel_multi_index([*positions, 0], [*self._loop_sizes, 1])
        frame = self._file.read_frame(frame_index).reshape(self._frame_shape)
        if loop_count in index:
            frame = frame[index[loop_count]][None]
        if self._frame_shape[3] == 3:  # Color cameras store blue, green, red.
            frame = frame[..., ::-1]
        # The frame is a view of a memory map, which is closed with the file.
        return Raster(move_channels_last(frame[:, *(box or ())], "CYXS").copy())
