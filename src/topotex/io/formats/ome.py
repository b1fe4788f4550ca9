"""OME-XML: pixel sizes, channel names, and data sets that span several TIFF files."""

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import tifffile

from topotex.io.raster import Calibration, create_calibration
from topotex.io.units import MICROMETERS_PER_UNIT


class OmeMetadata:
    """The OME-XML of one file, restricted to the planes that the file contributes to.

    A file of a multi-file data set gives its own positions, slices and time points, each with all
    of its channels, which may be stored in other files.
    """

    def __init__(self, path: Path, xml: str) -> None:
        self._path, self._root = path, ElementTree.fromstring(xml)
        self._uuid = self._root.get("UUID")
        self._metadata_paths = []
        if (reference := self._root.find("{*}BinaryOnly")) is not None:
            metadata_path = self._resolve_name(reference.get("MetadataFile", ""))
            if metadata_path.is_file():
                self._root = ElementTree.fromstring(_read_xml(metadata_path))
                self._metadata_paths.append(metadata_path)
        uuids = self._root.findall(".//{*}TiffData/{*}UUID")
        self._own_uuids = [uuid for uuid in uuids if uuid.get("FileName") == path.name] or [
            uuid for uuid in uuids if uuid.text == self._uuid
        ]
        self.is_multifile = bool(self._own_uuids) and (
            len(self._own_uuids) < len(uuids) or bool(self._metadata_paths)
        )
        if self.is_multifile:
            self._remove_foreign_planes()

    def _resolve_name(self, name: str) -> Path:
        return self._path.parent / PureWindowsPath(name).name

    def _remove_foreign_planes(self) -> None:
        own_uuids = set(self._own_uuids)
        self._root.set("UUID", self._own_uuids[0].text or "")  # tifffile's key for the open file.
        for image in self._root.findall("{*}Image"):
            for pixels in image.iterfind("{*}Pixels"):
                blocks = pixels.findall("{*}TiffData")
                own_positions = {_get_position(block) for block in blocks if own_uuids & {*block}}
                pixels[:] = [
                    child
                    for child in pixels
                    if not child.tag.endswith("TiffData") or _get_position(child) in own_positions
                ]
                if not own_positions:
                    self._root.remove(image)

    def serialize_xml(self) -> str:
        """Return the restricted OME-XML."""
        return ElementTree.tostring(self._root, "unicode")

    def list_related_paths(self) -> list[Path]:
        """Return the other files that the planes of this file depend on."""
        paths = [*self._metadata_paths, *(path for _, path in self._iterate_channel_files())]
        return [path for path in dict.fromkeys(paths) if path != self._path]

    def find_primary_path(self) -> Path:
        """Return the file with the first channel, if all planes of this file begin there."""
        paths = {path for channel, path in self._iterate_channel_files() if channel == 0}
        return path if len(paths) == 1 and (path := paths.pop()).is_file() else self._path

    def _iterate_channel_files(self) -> Iterator[tuple[int, Path]]:
        own_uuids = set(self._own_uuids)
        for block in self._root.iterfind(".//{*}TiffData") if self.is_multifile else ():
            for uuid in block:
                name = self._path.name if uuid in own_uuids else uuid.get("FileName", "")
                yield int(block.get("FirstC", 0)), self._resolve_name(name)

    def find_pixels(self, series_index: int, series: Any) -> Element | None:
        """Return the Pixels element of a tifffile series. tifffile omits images without data."""
        images = self._root.findall("{*}Image")
        namesakes = [image for image in images if image.get("Name") == series.name]
        candidates = namesakes if len(namesakes) == 1 else images[series_index:]
        return candidates[0].find("{*}Pixels") if candidates else None


def read_ome_metadata(path: Path) -> OmeMetadata | None:
    """Return the OME metadata of the TIFF file `path`, if it has any."""
    xml = _read_xml(path)
    return OmeMetadata(path, xml) if xml else None


def _read_xml(path: Path) -> str:
    if path.suffix.lower() in (".ome", ".xml"):
        return path.read_text("utf-8")
    with tifffile.TiffFile(path) as file:
        return file.ome_metadata or ""


def _get_position(block: Element) -> tuple[int, int]:
    return int(block.get("FirstZ", 0)), int(block.get("FirstT", 0))


def read_physical_size(pixels: Element, axis: str) -> float:
    """Return the step along `axis` in micrometers, or 0 if it is unknown."""
    unit = MICROMETERS_PER_UNIT.get(pixels.get(f"PhysicalSize{axis}Unit", "um"), 0)
    return float(pixels.get(f"PhysicalSize{axis}", 0)) * unit


def read_ome_calibration(pixels: Element) -> Calibration:
    """Return the calibration in a Pixels element."""
    width, height = (read_physical_size(pixels, axis) for axis in "XY")
    return create_calibration(width, height or width, "OME metadata")
