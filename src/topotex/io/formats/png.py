"""PNG and animated PNG files."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import imagecodecs

from topotex._core.arrays import Array
from topotex.io.formats.label_metadata import METADATA_KEY, parse_label_metadata
from topotex.io.formats.series import PlaneIndex, Series
from topotex.io.raster import Box, Calibration, Raster, create_raster

_SIGNATURE_SIZE = 8  # Bytes.
_PALETTE_COLOR_TYPE = 3
# The decoders limit the size of these chunks, and none of them affects the stored values.
_METADATA_CHUNK_TYPES = {b"tEXt", b"zTXt", b"iTXt", b"iCCP", b"eXIf"}


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    """Open a PNG file."""
    yield [PngSeries(path.read_bytes())]


class PngSeries(Series):
    """The frames of a PNG file. libpng decodes 16-bit color, and Pillow keeps palette indices."""

    format_name = "PNG"
    axes = "FYX"
    supports_sidecars = True

    def __init__(self, data: bytes) -> None:
        width, height, self._bit_depth, self._color_type = struct.unpack_from(">IIBB", data, 16)
        view = memoryview(data)
        parts, part_start, offset = [], 0, _SIGNATURE_SIZE
        chunk_type, is_animated = b"", False
        while chunk_type != b"IEND":
            if offset + 12 > len(data):
                raise EOFError("the IEND chunk is missing")
            size, chunk_type = struct.unpack_from(">I4s", data, offset)
            chunk_end = offset + size + 12
            if chunk_type in _METADATA_CHUNK_TYPES:
                self._parse_metadata(chunk_type, data[offset + 8 : chunk_end - 4])
                parts.append(view[part_start:offset])
                part_start = chunk_end
            is_animated |= chunk_type == b"acTL"
            offset = chunk_end
        self._data = b"".join([*parts, view[part_start:]]) if parts else data
        self.shape = self._pillow_image.n_frames if is_animated else 1, height, width

    def _parse_metadata(self, chunk_type: bytes, payload: bytes) -> None:
        keyword, _, text = payload.partition(b"\0")
        if chunk_type == b"eXIf":
            from PIL.Image import Exif

            from topotex.io.formats.pillow import ORIENTATION_TAG

            exif = Exif()
            exif.load(payload)
            self.orientation = exif.get(ORIENTATION_TAG, 1)
        elif chunk_type == b"tEXt" and keyword == METADATA_KEY.encode():
            self.label_names, self.calibration = parse_label_metadata(text.decode(), Calibration())

    @cached_property
    def _pillow_image(self) -> Any:
        from PIL.PngImagePlugin import PngImageFile

        return PngImageFile(io.BytesIO(self._data))

    @cached_property
    def _frames(self) -> Array:
        return imagecodecs.apng_decode(self._data)

    def read_raster(self, index: PlaneIndex, box: Box | None, level: int) -> Raster:
        is_animated = self.shape[0] > 1
        if is_animated and self._bit_depth == 16:
            return create_raster(self._frames[index[0]].copy())
        if is_animated or self._color_type == _PALETTE_COLOR_TYPE:
            from topotex.io.formats.pillow import decode_frame

            self._pillow_image.seek(index[0])
            return decode_frame(self._pillow_image)
        return create_raster(imagecodecs.png_decode(self._data))
