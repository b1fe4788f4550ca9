"""JPEG, BMP, GIF and WebP files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from topotex.io.formats.series import PlaneIndex, Series
from topotex.io.raster import Box, Raster, create_raster

ORIENTATION_TAG = 0x0112
_RIFF_HEADER_SIZE = 12  # Bytes.


@contextmanager
def open_series(path: Path, plugin_name: str) -> Iterator[list[Series]]:
    """Open `path` with the Pillow plugin `plugin_name`, such as "Jpeg"."""
    # Unlike PIL.Image.open, the plugin class does not apply Pillow's pixel limit.
    plugin = import_module(f"PIL.{plugin_name}ImagePlugin")
    with path.open("rb") as file, getattr(plugin, f"{plugin_name}ImageFile")(file) as image:
        yield [PillowSeries(path, image)]


class PillowSeries(Series):
    """The frames of a Pillow image."""

    axes = "FYX"
    supports_sidecars = True

    def __init__(self, path: Path, image: PIL.Image.Image) -> None:
        self._path, self._image = path, image
        self.format_name = str(image.format)
        self.shape = getattr(image, "n_frames", 1), image.height, image.width
        self.orientation = image.getexif().get(ORIENTATION_TAG, 1)

    def read_raster(self, index: PlaneIndex, box: Box | None, level: int) -> Raster:
        self._image.seek(index[0])
        is_lossy = self.format_name == "JPEG" or (
            self.format_name == "WEBP" and _is_lossy_webp(self._path)
        )
        return replace(decode_frame(self._image), lossy=is_lossy)


def _is_lossy_webp(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(_RIFF_HEADER_SIZE)
        while len(chunk_header := file.read(8)) == 8 and chunk_header[:4] != b"VP8 ":
            chunk_size = int.from_bytes(chunk_header[4:], "little")
            file.seek(chunk_size + chunk_size % 2, os.SEEK_CUR)
    return chunk_header[:4] == b"VP8 "


def decode_frame(image: Any) -> Raster:
    """Decode the current frame of a Pillow `image` as palette indices, gray or RGB."""
    if image.mode == "P":
        indices = np.array(image)
        image.apply_transparency()
        palette = np.zeros((256, 4), np.uint8)
        entries = np.reshape(image.getpalette("RGBA"), (-1, 4))
        palette[: len(entries)] = entries
        opacity = palette[:, 3][indices] if image.has_transparency_data else None
        return Raster(indices, opacity, palette[:, :3].copy())
    is_gray = image.mode in ("1", "L", "LA")
    mode = ("L" if is_gray else "RGB") + "A" * image.has_transparency_data
    return create_raster(np.array(image if image.mode == mode else image.convert(mode)))
