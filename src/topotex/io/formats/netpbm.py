"""PGM, PPM and PBM files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from topotex.io.formats import pillow
from topotex.io.formats.series import PlaneIndex, Series
from topotex.io.raster import Box, Raster

_HEADER = re.compile(rb"P([2356])" + rb"(?:\s|#[^\r\n]*+)++(\d+)" * 3 + rb"\s")


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    """Open a Netpbm file."""
    data = path.read_bytes()
    if header := _HEADER.match(data):
        yield [NetpbmSeries(data, header)]
    else:
        with pillow.open_series(path, "Ppm") as series_list:
            yield series_list


class NetpbmSeries(Series):
    """A gray or color image. Pillow is not used, because it rescales 10- to 14-bit values."""

    format_name = "Netpbm"
    axes = "YXS"

    def __init__(self, data: bytes, header: re.Match[bytes]) -> None:
        variant, width, height, max_value = map(int, header.groups())
        self.shape = height, width, 3 if variant in (3, 6) else 1
        self._payload, self._is_text = memoryview(data)[header.end() :], variant < 4
        self._dtype = np.min_scalar_type(max_value)

    def read_raster(self, index: PlaneIndex, box: Box | None, level: int) -> Raster:
        count = int(np.prod(self.shape))
        if self._is_text:
            values = np.fromstring(bytes(self._payload), self._dtype, sep=" ")[:count]
        else:
            values = np.frombuffer(self._payload, self._dtype.newbyteorder(">"), count)
        return Raster(self.slice_array(values.astype(self._dtype).reshape(self.shape), index, None))
