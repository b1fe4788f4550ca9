"""JPEG 2000 files and codestreams, with GeoJP2 georeferencing."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import imagecodecs

from topotex.io.formats.series import PlaneIndex, Series
from topotex.io.raster import Box, Raster, create_raster

_GEOJP2_BOX = b"uuid" + bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
_OPACITY_CHANNEL_TYPES = (b"\0\1", b"\0\2")


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    """Open a JP2 file or a bare codestream."""
    yield [Jpeg2000Series(path.read_bytes())]


class Jpeg2000Series(Series):
    """A JPEG 2000 image. Its wavelet resolutions are the pyramid levels."""

    format_name = "JPEG 2000"
    axes = "YX"

    def __init__(self, data: bytes) -> None:
        self._data, self._info = data, imagecodecs.jpeg2k_info(data)
        self.shape = self._info["shape"][:2]
        header = data[: max(data.find(b"jp2c"), 0)]
        # The channel definition box has a count, then (index, type, association) per channel.
        _, _, definitions = header.partition(b"cdef")
        last_entry_end = 2 + 6 * int.from_bytes(definitions[:2])
        last_type = definitions[last_entry_end - 4 : last_entry_end - 2]
        self._has_alpha = last_type in _OPACITY_CHANNEL_TYPES
        if embedded_tiff := header.partition(_GEOJP2_BOX)[2]:
            import tifffile

            from topotex.io.formats.geotiff import read_geotiff_calibration

            with tifffile.TiffFile(io.BytesIO(embedded_tiff)) as file:
                self.calibration = read_geotiff_calibration(file.pages.first, self.shape)

    def get_level_shapes(self) -> list[tuple[int, int]]:
        height, width = self.shape
        return [
            (math.ceil(height / 2**level), math.ceil(width / 2**level))
            for level in range(self._info["resolutions"])
        ]

    def read_raster(self, index: PlaneIndex, box: Box | None, level: int) -> Raster:
        pixels = imagecodecs.jpeg2k_decode(self._data, skipres=level)
        is_lossy = not self._info["reversible"]
        if self._has_alpha:
            return create_raster(pixels, lossy=is_lossy)
        return Raster(pixels, lossy=is_lossy)
