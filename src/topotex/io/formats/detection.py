"""Detection of a file's format from its content."""

from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path

from topotex._core.errors import TopotexError
from topotex.io.discovery import is_zarr
from topotex.io.formats import UNREADABLE_SUFFIXES
from topotex.io.formats.series import Series

# File signatures, with the format module and further arguments of its `open_series`.
_FORMATS: dict[bytes | tuple[bytes, ...], tuple[str, ...]] = {
    b"\x89PNG": ("png",),
    b"\xff\xd8": ("pillow", "Jpeg"),
    (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"): ("tiff",),
    b"BM": ("pillow", "Bmp"),
    b"GIF8": ("pillow", "Gif"),
    b"RIFF": ("pillow", "WebP"),
    b"ZISRAWFILE": ("czi",),
    b"\xda\xce\xbe\x0a": ("nd2",),
    (b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51"): ("jpeg2000",),
    (b"P1", b"P2", b"P3", b"P4", b"P5", b"P6"): ("netpbm",),
}
_HEADER_SIZE = 212  # Bytes; the MRC signature is the last four.
_MRC_SUFFIXES = (".mrc", ".mrcs", ".ali", ".rec", ".st")  # Older MRC files have no signature.
_RAW_SUFFIXES = (".arw", ".cr2", ".dng", ".nef", ".vsi")  # TIFF files that begin with a preview.


def open_series(path: Path) -> AbstractContextManager[list[Series]]:
    """Open `path` with the module of its format."""
    module_name, *arguments = _detect_format(path)
    module = import_module(f"topotex.io.formats.{module_name}")
    return module.open_series(path, *arguments)  # type: ignore[no-any-return]


def _detect_format(path: Path) -> tuple[str, ...]:
    try:
        with path.open("rb", buffering=0) as file:
            header = file.read(_HEADER_SIZE)
    except OSError:
        if is_zarr(path):
            return ("zarr",)
        raise
    suffix = path.suffix.lower()
    if not header:
        raise TopotexError("the file is empty")
    if header[208:] == b"MAP " or suffix in _MRC_SUFFIXES:
        return ("mrc",)
    if header.startswith(b"\x70\0\0\0") and header[8:9] == b"\x2a" and suffix != ".lof":
        return ("lif",)
    for signature, file_format in _FORMATS.items():
        if header.startswith(signature) and suffix not in _RAW_SUFFIXES:
            # Early ND2 files are JPEG 2000 containers.
            return ("nd2",) if suffix == ".nd2" and file_format == ("jpeg2000",) else file_format
    raise TopotexError(
        UNREADABLE_SUFFIXES.get(
            suffix,
            "it is not a PNG, JPEG, TIFF, BMP, GIF, WebP, JPEG 2000, PGM, CZI, ND2, LIF or MRC "
            "image",
        )
    )
