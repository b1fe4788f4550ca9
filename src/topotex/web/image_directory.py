"""The served images. An image's key is its percent-encoded path relative to the directory."""

import math
import os
import re
import threading
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from topotex._core.errors import TopotexError
from topotex.io.digests import compute_json_digest
from topotex.io.discovery import is_zarr, normalize_name, walk_images
from topotex.io.formats import IMAGE_SUFFIXES
from topotex.io.image import Image
from topotex.io.lazy_image import LARGE_PIXEL_COUNT
from topotex.io.read_options import ReadOptions
from topotex.io.reader import ImageFile
from topotex.web.annotations import Shape
from topotex.web.errors import NotFoundError
from topotex.web.stores.workspace import get_file_version

MAX_LEVEL_PIXEL_COUNT = 25_000_000  # Of the pyramid level at which a large slide is opened.

_HEADER_CACHE_SIZE = 4096  # Pages.
_SERVED_SUFFIXES = {*IMAGE_SUFFIXES, ".zarr"}


class _Layout(NamedTuple):
    """The pyramid level at which a page is opened, that level's shape, and the file's pages."""

    level: int
    shape: Shape
    page_count: int


def encode_key(relative_path: Path | str) -> str:
    return quote(os.fsencode(relative_path).replace(os.sep.encode(), b"/"))


def decode_key(key: str) -> Path:
    """Return the relative path of `key`, rejecting parent references and hidden files."""
    path = Path(os.fsdecode(unquote_to_bytes(key)))
    is_hidden = any(part.startswith(".") or "\0" in part for part in path.parts)
    is_image = path.suffix.lower() in _SERVED_SUFFIXES
    if path.anchor or is_hidden or not is_image or encode_key(path) != key:
        raise NotFoundError(f"{key!r} is not the key of an image in the directory")
    return path


def get_display_name(key: str) -> str:
    return unquote_to_bytes(key).decode(errors="replace")


def compute_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a key that orders numbers by value and ignores case: img2 precedes Img10."""
    parts = re.split(r"([0-9]+)", normalize_name(name).replace("/", "\0"))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


@lru_cache(_HEADER_CACHE_SIZE)
def _read_layout(path: Path, version: str | None, page: int) -> _Layout:
    with ImageFile(path) as file:
        shapes, level = file.get_page_info(page).level_shapes, 0
        if math.prod(shapes[0]) > LARGE_PIXEL_COUNT:
            level = sum(math.prod(shape) > MAX_LEVEL_PIXEL_COUNT for shape in shapes[:-1])
        return _Layout(level, shapes[level], file.page_count)


class ImageDirectory:
    """The images of a directory, which is scanned on a background thread.

    `keys` is in natural order. `revision` changes with any image's name, size or timestamp, and is
    None until the first scan has finished.
    """

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise TopotexError(f"{root} is not a directory")
        self.root = root.resolve()
        self.keys: list[str] = []
        self.versions: dict[str, str | None] = {}
        self.revision: str | None = None
        self.external_link_count = 0  # Symbolic links whose target is outside `root`.
        self._scan_thread, self._scan_lock = threading.Thread(), threading.Lock()

    def is_scanning(self) -> bool:
        return self._scan_thread.is_alive()

    def start_scan(self) -> None:
        with self._scan_lock:
            if not self.is_scanning():
                self._scan_thread = threading.Thread(target=self._scan_images, daemon=True)
                self._scan_thread.start()

    def wait_for_scan(self, timeout: float | None = None) -> None:
        if self.is_scanning():
            self._scan_thread.join(timeout)

    def wait_for_first_scan(self, timeout: float | None = None) -> None:
        if self.revision is None:
            self.wait_for_scan(timeout)

    def rescan_images(self) -> None:
        """Return once the listing includes every change that was made before this call."""
        self.wait_for_scan()
        self.start_scan()
        self.wait_for_scan()

    def _scan_images(self) -> None:
        is_first = self.revision is None  # The first scan publishes its keys incrementally.
        keys, versions = (self.keys, self.versions) if is_first else ([], {})
        external_link_count, prefix_length = 0, len(str(self.root / "_")) - 1
        is_internal_directory = lru_cache(maxsize=1)(lambda name: self._is_internal(Path(name)))
        with suppress(TopotexError):
            for path in walk_images(self.root):
                is_link = path.is_symlink()
                parent = str(path).rpartition(os.sep)[0]
                if not (self._is_internal(path) if is_link else is_internal_directory(parent)):
                    external_link_count += 1
                elif path.suffix.lower() in _SERVED_SUFFIXES:
                    key = encode_key(str(path)[prefix_length:])
                    versions[key] = get_file_version(path)
                    keys.append(key)
        if is_first or versions != self.versions:
            self.keys = sorted(keys, key=lambda key: compute_sort_key(get_display_name(key)))
            self.versions, self.revision = versions, compute_json_digest(versions)
        self.external_link_count = external_link_count

    def _is_internal(self, path: Path) -> bool:
        return path.is_relative_to(self.root) and path.resolve().is_relative_to(self.root)

    def get_key(self, path: Path) -> str | None:
        """Return the key of `path`, or None if it or its link target is outside `root`."""
        return encode_key(path.relative_to(self.root)) if self._is_internal(path) else None

    def get_relative_name(self, path: Path) -> str:
        relative_path = path.relative_to(self.root) if path.is_relative_to(self.root) else path
        return get_display_name(encode_key(relative_path))

    def validate_key(self, key: str) -> Path:
        """Return the path of `key`, which need not exist but must be inside the directory."""
        if not self._is_internal(path := self.root / decode_key(key)):
            raise NotFoundError(f"{get_display_name(key)} is not in the directory")
        return path

    def get_path(self, key: str) -> Path:
        if not (path := self.validate_key(key)).is_file() and not is_zarr(path):
            raise NotFoundError(f"{get_display_name(key)} is not in the directory")
        return path

    def has_image(self, key: str) -> bool:
        return (self.root / decode_key(key)).exists()

    def list_inputs(self) -> list[Path]:
        """Return the paths for a batch: `root`, unless that would include external links."""
        return list(map(self.get_path, self.keys)) if self.external_link_count else [self.root]

    def open_file(self, key: str) -> ImageFile:
        return ImageFile(self.get_path(key))

    def _get_layout(self, key: str, page: int) -> _Layout:
        path = self.get_path(key)
        return _read_layout(path, get_file_version(path), page)

    def get_shape(self, key: str, page: int) -> Shape:
        return self._get_layout(key, page).shape

    def find_shape(self, key: str, page: int) -> Shape | None:
        """Return the shape of a page, or None if it cannot be read."""
        try:
            return self.get_shape(key, page)
        except TopotexError:
            return None

    def count_pages(self, key: str) -> int:
        return self._get_layout(key, 0).page_count

    def read_image(self, key: str, options: ReadOptions, page: int | None = None) -> Image:
        """Read `page`, or else the page of `options`. A large slide is read at a reduced level."""
        page = (options.page or 0) if page is None else page
        level = max(options.level, self._get_layout(key, page).level)
        return replace(options, page=page, level=level).open_image(self.get_path(key))
