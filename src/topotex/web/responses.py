"""Response encodings."""

import io
import json
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import PIL.Image
from starlette.background import BackgroundTask
from starlette.responses import FileResponse, JSONResponse, Response

from topotex._core.arrays import Array

JPEG_QUALITY = 92  # On Pillow's scale of 0 to 100.
CACHE_SECONDS = 3600
THUMBNAIL_SIDE = 320  # Pixels.


class AsciiJsonResponse(JSONResponse):
    """JSON with ASCII escapes, which can represent file names that are not valid UTF-8."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


def create_image_response(rgb: Array, image_format: str, is_cacheable: bool = False) -> Response:
    """Encode (H, W, 3) uint8 pixels as "png" or "jpeg". A cacheable one needs a versioned URL."""
    body = io.BytesIO()
    PIL.Image.fromarray(rgb).save(body, image_format, quality=JPEG_QUALITY, compress_level=1)
    headers = {"Cache-Control": f"private, max-age={CACHE_SECONDS}"} if is_cacheable else {}
    return Response(body.getvalue(), headers=headers, media_type=f"image/{image_format}")


def create_run_length_response(values: Array, **metadata: object) -> Response:
    """Encode an (H, W) map of integers below 65536, which core/run_lengths.js decodes.

    The body is the width, the height, the run count and each run's end offset (all uint32), then
    each run's value (uint16), then `metadata` as JSON.
    """
    flat_values = values.ravel()
    run_ends = np.append(np.flatnonzero(flat_values[1:] != flat_values[:-1]) + 1, values.size)
    header = np.append([*values.shape[::-1], len(run_ends)], run_ends).astype("<u4")
    run_values = flat_values[run_ends - 1].astype("<u2")
    body = header.tobytes() + run_values.tobytes() + json.dumps(metadata).encode()
    return Response(body, media_type="application/octet-stream")


def create_download_response(file_name: str, write_file: Callable[[Path], object]) -> Response:
    """Send the temporary file that `write_file` creates as an attachment named `file_name`."""
    directory = tempfile.TemporaryDirectory()
    write_file(path := Path(directory.name, f"file{Path(file_name).suffix}"))
    headers, cleanup = {"X-File-Name": quote(file_name)}, BackgroundTask(directory.cleanup)
    return FileResponse(path, headers=headers, filename=file_name, background=cleanup)


def create_copy_response(path: Path) -> Response:
    """Send a snapshot of `path`, which a job may replace during the transfer."""
    return create_download_response(path.name, lambda copy_path: shutil.copyfile(path, copy_path))


def write_archive(archive_path: Path, directory: Path, paths: Iterable[Path]) -> None:
    """Write a zip file of `paths`, named relative to `directory`. Links are omitted."""
    with zipfile.ZipFile(archive_path, "w") as archive:
        for path in (path for path in paths if not path.is_symlink()):
            name = str(path.relative_to(directory))
            archive.write(path, name.encode(errors="replace").decode())
