"""Pixel size, data bar and channel names in the tags of a TIFF file."""

import html
import math
import re
from typing import Any
from xml.etree import ElementTree

from topotex.io.data_bar import DataBar
from topotex.io.formats.label_metadata import METADATA_KEY
from topotex.io.formats.tiff_data import read_tag_bytes
from topotex.io.raster import RESOLUTION_SOURCE, Calibration, create_calibration
from topotex.io.sidecars import VendorMetadata, find_number, parse_hitachi_text, parse_tescan_text
from topotex.io.units import MICROMETERS_PER_UNIT, SECONDS_PER_UNIT

GDAL_METADATA_TAG = 42112

_MAKE_TAG, _XMP_TAG, _OLYMPUS_TAG, _FEI_XML_TAG = 271, 700, 33560, 34683
_FEI_TAGS = 34682, 34680
_ZEISS_TAG, _HITACHI_TAG, _TESCAN_TAG = 34118, 40092, 50431
_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
_METER = MICROMETERS_PER_UNIT["m"]
_ZEISS_REFERENCE_WIDTH = 1024  # Pixels; "Pixel Size" refers to this store resolution.

# Formats whose pixel size tifffile reads from the vendor's metadata, by series kind.
_SCANNER_NAMES = {
    **dict.fromkeys(["svs", "mikroscan", "motic"], "Aperio"),
    "avs": "Argos", "bif": "Ventana", "huron": "Huron", "indica": "Indica", "lsm": "Zeiss LSM",
    "ndpi": "Hamamatsu NDPI", "philips": "Philips", "qpi": "Akoya", "trestle": "Trestle",
}  # fmt: skip

_MAX_PRINT_DPI = 4800  # A resolution in inches up to this describes paper or a screen.
# Print resolutions that editors also store per centimeter.
_STANDARD_DPI = (
    *(1, 2.54, 25.4, 72, 96, 100, 120, 144, 150, 180, 192, 200, 240, 256, 300, 350, 360, 400),
    *(600, 720, 1200, 2400),
)
_DPI_RELATIVE_TOLERANCE = 0.002


def read_vendor_metadata(file: Any, series: Any, shape: tuple[int, int]) -> VendorMetadata | None:
    """Return what a microscope or slide scanner recorded about a tifffile `series` of `shape`."""
    page, first_tags = series.keyframe, file.pages.first.tags
    fei_text = "\n".join(_read_text(first_tags[code]) for code in _FEI_TAGS if code in first_tags)
    if fei_text and (metadata := _parse_fei(fei_text, shape)):
        return metadata
    if (xml := first_tags.valueof(_FEI_XML_TAG)) and (metadata := _parse_phenom(str(xml))):
        return metadata
    if _ZEISS_TAG in first_tags:
        return VendorMetadata(_parse_zeiss(first_tags[_ZEISS_TAG], shape[1]), DataBar())
    if header := _read_text(first_tags.get(_TESCAN_TAG)):
        return parse_tescan_text(header, "Tescan header")
    if "PixelSize=" in (comment := _read_text(first_tags.get(_HITACHI_TAG))):
        return parse_hitachi_text(comment, shape, "Hitachi metadata")
    if isinstance(olympus := page.tags.valueof(_OLYMPUS_TAG), dict):
        width, height = (olympus.get(f"pixelsize{axis}", 0) for axis in "xy")
        if 0 < width < 1:  # Uncalibrated images have 1 m.
            source = "Olympus SIS metadata"
            return VendorMetadata(create_calibration(width * _METER, height * _METER, source))
    if series.kind in _SCANNER_NAMES and series.mpp:
        width, height = (float(f"{length:.12g}") for length in series.mpp)
        source = f"{_SCANNER_NAMES[series.kind]} metadata"
        return VendorMetadata(create_calibration(width, height, source))
    for name, pattern, text in (
        ("Aperio", r"\|\s*MPP *= *(\d+[.,]?\d*)", page.description),
        ("Ventana", r"\sScanRes=[\"'](\d+[.,]?\d*)", _read_text(page.tags.get(_XMP_TAG))),
    ):
        if match := re.search(pattern, text):
            size = float(match[1].replace(",", "."))
            return VendorMetadata(create_calibration(size, size, f"{name} metadata"))
    return None


def _read_text(tag: Any) -> str:
    """Return the text in a tag of any byte type. Removing NULs also decodes ASCII in UTF-16."""
    return "" if tag is None else read_tag_bytes(tag).decode("latin-1").replace("\0", "")


def _parse_fei(text: str, shape: tuple[int, int]) -> VendorMetadata | None:
    """Parse FEI's INI text. tifffile's parser of all entries takes longer than the pixels do."""

    def get_number(section: str, key: str) -> float:
        entries = text.partition(f"[{section}]")[2].partition("\n[")[0]
        return find_number(entries, f"{key}=")

    column_count, row_count = (get_number("Image", f"Resolution{axis}") for axis in "XY")
    scan = next((name for name in ("Scan", "EScan", "IScan") if get_number(name, "PixelWidth")), "")
    width, height = get_number(scan, "PixelWidth"), get_number(scan, "PixelHeight")
    if not width and column_count:  # The navigation camera records only its field width.
        width = get_number("IRBeam", "HFW") / column_count
    if not (width or row_count):
        return None
    # DatabarHeight is 0 in some files that have a bar, and set in others that have none.
    bar_row_count = shape[0] - row_count if row_count else get_number("PrivateFei", "DatabarHeight")
    is_original_size = column_count in (0, shape[1])
    return VendorMetadata(
        create_calibration(width * _METER, (height or width) * _METER, "FEI metadata"),
        DataBar(max(int(bar_row_count), 0) if is_original_size else None),
    )


def _parse_phenom(xml: str) -> VendorMetadata | None:
    lengths = {
        name: float(value) * MICROMETERS_PER_UNIT.get(unit, 0)
        for name, unit, value in re.findall(r'<pixel(Width|Height) unit="(.*?)">([^<]+)<', xml)
    }
    if not lengths:
        return None
    bar_height = re.search(r"<databarHeight>(\d+)<", xml)
    calibration = create_calibration(lengths.get("Width"), lengths.get("Height"), "Phenom metadata")
    return VendorMetadata(calibration, DataBar(int(bar_height[1]) if bar_height else None))


def _parse_zeiss(tag: Any, width: int) -> Calibration:
    """Return the pixel size at the store resolution. Only newer versions record it directly.

    tifffile's parser of all 700 entries takes twice as long as reading the pixels.
    """
    text = _read_text(tag)

    def get_length(key: str) -> float:
        match = re.search(rf"{key}\s+[^=\n]*= *(\d+\.?\d*) *(\S+)", text)
        return float(match[1]) * MICROMETERS_PER_UNIT.get(match[2].lstrip("Â"), 0) if match else 0

    # The fourth line of the header is AP_PIXEL_SIZE in meters, with more digits.
    header = re.match(r"\s*(?:\d+\s+){3}(\d[\d.]*[eE]-\d+)\s", text)
    reference_size = float(header[1]) * _METER if header else get_length("AP_PIXEL_SIZE")
    size = get_length("AP_IMAGE_PIXEL_SIZE") or reference_size * _ZEISS_REFERENCE_WIDTH / width
    return create_calibration(size, size, "Zeiss metadata")


def read_imagej_calibration(metadata: dict[str, Any], page: Any) -> Calibration:
    """Return the calibration in ImageJ's description. Rows may have their own unit."""
    units = get_imagej_unit(metadata, "unit"), get_imagej_unit(metadata, "yunit")
    if units[0] in ("in", "inch") and page.resolution[0] <= _MAX_PRINT_DPI:
        return Calibration(source="its resolution is a print resolution")
    width, height = (
        MICROMETERS_PER_UNIT.get(unit, 0) / resolution if resolution else 0
        for unit, resolution in zip(units, page.resolution, strict=True)
    )
    return create_calibration(width, height, "ImageJ metadata")


def get_imagej_unit(metadata: dict[str, Any], key: str) -> str:
    """Return the unit under `key`, or else the horizontal one, with Unicode escapes decoded."""
    unit = str(metadata.get(key, metadata.get("unit")))
    return re.sub(r"\\u([0-9A-Fa-f]{4})", lambda code: chr(int(code[1], 16)), unit)


def get_imagej_page_steps(metadata: dict[str, Any]) -> dict[str, float]:
    """Return the slice spacing in micrometers and the frame interval in seconds, if known."""
    factors = {
        ("Z", "spacing"): MICROMETERS_PER_UNIT.get(get_imagej_unit(metadata, "zunit"), 0),
        ("T", "finterval"): SECONDS_PER_UNIT.get(metadata.get("tunit", "sec"), 0),
    }
    return {
        axis: abs(step) * factor
        for (axis, key), factor in factors.items()
        if isinstance(step := metadata.get(key), int | float)
    }


def get_imagej_channel_names(metadata: dict[str, Any]) -> list[str | None]:
    """Return the slice labels, if they name the channels rather than source files or positions."""
    labels, channel_count = metadata.get("Labels"), metadata.get("channels", 1)
    if not isinstance(labels, list) or channel_count < 2:
        return []
    names = labels[:channel_count]
    is_repeated = labels == names * (len(labels) // channel_count)
    is_generated = any(re.search(r"\bc:\d|\.[A-Za-z]\w{2,3}\b|\n", name) for name in names)
    return names if is_repeated and not is_generated else []


def read_resolution(page: Any) -> Calibration:
    """Return the calibration in the standard resolution tags, unless it is a print resolution."""
    unit = _RESOLUTION_UNITS.get(page.resolutionunit)
    if unit is None or not all(resolution := page.resolution):
        return Calibration()
    if str(page.tags.valueof(_MAKE_TAG)).startswith("JEOL"):
        return Calibration(source="its resolution is that of the camera sensor")
    width, height = (MICROMETERS_PER_UNIT[unit] / value for value in resolution)
    dpi = MICROMETERS_PER_UNIT["inch"] / width
    if (
        resolution[0] in (1, 72, 96)
        or (unit == "inch" and dpi <= _MAX_PRINT_DPI * (1 + _DPI_RELATIVE_TOLERANCE))
        or any(math.isclose(dpi, value, rel_tol=_DPI_RELATIVE_TOLERANCE) for value in _STANDARD_DPI)
    ):
        return Calibration(source="its resolution is a print resolution")
    return create_calibration(width, height, RESOLUTION_SOURCE)


def read_gdal_items(page: Any) -> tuple[list[str | None], str | None]:
    """Return the band descriptions and topotex's label metadata in the GDAL metadata tag."""
    xml = page.tags.valueof(GDAL_METADATA_TAG, "")
    if "description" not in xml and METADATA_KEY not in xml:
        return [], None
    try:
        root = ElementTree.fromstring(xml)
    except ElementTree.ParseError:  # GDAL ignores such a tag too.
        return [], None
    for item in root:
        item.text = html.unescape(item.text or "")  # GDAL escapes text twice.
    descriptions = sorted(
        root.iterfind("Item[@role='description']"), key=lambda item: int(item.get("sample", 0))
    )
    return [item.text for item in descriptions], root.findtext(f"Item[@name='{METADATA_KEY}']")
