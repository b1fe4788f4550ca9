"""Text metadata of Hitachi, JEOL and Tescan microscopes, in files beside the image or in tags."""

import codecs
import os
import re
from pathlib import Path
from typing import NamedTuple

from topotex.io.data_bar import DataBar
from topotex.io.raster import Calibration, create_calibration
from topotex.io.units import MICROMETERS_PER_UNIT

_MAX_SIDECAR_SIZE = 1 << 16  # Bytes that are read.
_NUMBER = r"[-+]?\d+(?:[.,]\d*)?(?:[eE][-+]?\d+)?"


class VendorMetadata(NamedTuple):
    """The pixel size and data bar that an instrument recorded."""

    calibration: Calibration
    data_bar: DataBar | None = None


def find_sidecar_paths(path: Path) -> list[Path]:
    """Return the existing files beside the image `path` that may describe it."""
    stem, suffix = os.path.splitext(path)  # noqa: PTH122 (runs for every image of a batch)
    candidates = f"{stem}.txt", f"{stem}.TXT", f"{stem}-{suffix[1:].lower()}.hdr", f"{path}.msk"
    return list(map(Path, filter(os.path.isfile, candidates)))


def read_sidecar_metadata(path: Path, shape: tuple[int, int]) -> VendorMetadata | None:
    """Return the metadata in a vendor's text file beside the image `path` of `shape`."""
    for sidecar_path in find_sidecar_paths(path):
        with sidecar_path.open("rb") as file:
            data = file.read(_MAX_SIDECAR_SIZE)
        has_utf16_mark = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if has_utf16_mark else "latin-1", "replace").replace("\0", "")
        if "[SemImageFile]" in text:
            return parse_hitachi_text(text, shape, f"Hitachi {sidecar_path.name}")
        if "$CM_FULL_SIZE" in text:
            return _parse_jeol_text(text, shape, f"JEOL {sidecar_path.name}")
        if "PixelSizeX=" in text and sidecar_path.suffix == ".hdr":
            return parse_tescan_text(text, f"Tescan {sidecar_path.name}")
    return None


def parse_hitachi_text(text: str, shape: tuple[int, int], source: str) -> VendorMetadata:
    """Parse Hitachi's key=value lines. PixelSize is in nanometers, for an image of DataSize."""
    height, width = shape
    size = re.search(r"\bDataSize=(\d+)x(\d+)", text)
    recorded_width, recorded_height = map(int, size.groups()) if size else (width, height)
    pixel_size = find_number(text, "PixelSize=") * MICROMETERS_PER_UNIT["nm"]
    if width != recorded_width:  # The image was cropped or resized, so the scale is unknown.
        return VendorMetadata(Calibration(source=f"{source} is for another image size"), DataBar())
    calibration = create_calibration(pixel_size, pixel_size, source)
    if height > recorded_height:
        return VendorMetadata(calibration, DataBar(height - recorded_height))
    if "DataDisplayCombine=0" in text:
        return VendorMetadata(calibration)
    is_declared = "DataDisplayCombine=1" in text and height == recorded_height
    return VendorMetadata(calibration, DataBar(is_declared=is_declared))


def parse_tescan_text(text: str, source: str) -> VendorMetadata:
    """Parse Tescan's key=value lines. Pixel sizes are in meters."""
    width, height = (
        find_number(text, f"PixelSize{axis}=") * MICROMETERS_PER_UNIT["m"] for axis in "XY"
    )
    data_bar = DataBar(int(find_number(text, "ImageStripSize=")))
    return VendorMetadata(create_calibration(width, height or width, source), data_bar)


def _parse_jeol_text(text: str, shape: tuple[int, int], source: str) -> VendorMetadata | None:
    """Parse JEOL's "$KEY value" lines, which give the scale bar's label and length in pixels."""
    size = re.search(r"\$CM_FULL_SIZE +(\d+) +(\d+)", text)
    if not size or int(size[1]) != shape[1]:
        return None
    label = re.search(r"\$SM_MICRON_MARKER +(\d+\.?\d*) *(\S+)", text)
    bar_length = find_number(text, "SM_MICRON_BAR ")
    pixel_size = None
    if label and bar_length:
        pixel_size = float(label[1]) * MICROMETERS_PER_UNIT.get(label[2], 0) / bar_length
    data_bar = DataBar(max(shape[0] - int(size[2]), 0))
    return VendorMetadata(create_calibration(pixel_size, pixel_size, source), data_bar)


def find_number(text: str, prefix: str) -> float:
    """Return the number after `prefix` in `text`, or 0 if there is none."""
    match = re.search(rf"{prefix}(?<![A-Za-z]{prefix}) *({_NUMBER})", text)
    return float(match[1].replace(",", ".")) if match else 0
