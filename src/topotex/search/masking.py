"""The mask and data bar options that an index stores with each image.

They are a JSON object. "mask" has the absolute and the index-relative path of the mask file or
directory, or null. "mask_data_bar" is the switch. "inputs" has the size and modification time of
the image's mask and sidecar files.
"""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from topotex._core.errors import TopotexError
from topotex.io.discovery import PathLike
from topotex.io.read_options import ReadOptions, create_read_options
from topotex.io.reader import ImageFile, find_related_paths
from topotex.search.catalog import FileSignature

_DEFAULT_MASKING: dict[str, Any] = {"mask": None, "mask_data_bar": True, "inputs": []}
_SUFFIXES_WITH_DATA_BARS = (".tif", ".tiff")  # Other formats declare one only in a sidecar file.


def inherit_masking(options: ReadOptions, stored: str | None, base: Path) -> ReadOptions:
    """Return `options` with the stored mask, if they have none, and the stored data bar switch."""
    values = _parse_masking(stored)
    mask = _locate_mask(values["mask"], base)
    return replace(
        options,
        mask=options.mask or (mask if mask and mask.exists() else None),
        require_mask=options.require_mask and options.mask is not None,
        mask_data_bar=options.mask_data_bar and values["mask_data_bar"],
    )


class MaskingResolver:
    """Combine the options of one update of the index in directory `base` with stored ones."""

    def __init__(
        self, base: Path, mask: PathLike | None, mask_data_bar: bool | None, require_mask: bool
    ) -> None:
        self._base, self._mask_data_bar = base, mask_data_bar
        self._require_mask = require_mask
        validated = create_read_options(None, None, mask, None).mask
        self._mask = validated and validated.resolve()
        self._images: list[Path] = []
        self._options_by_mask: dict[Path, dict[Path, ReadOptions]] = {}

    def register_images(self, paths: list[Path]) -> list[Path]:
        """Set the images that masks are matched to: `paths` without the masks. Return them."""
        self._images = [p for p in paths if not (self._mask and p.is_relative_to(self._mask))]
        return self._images

    def resolve_options(
        self, path: Path, stored: str | None, page: int | None, channel: int | str | None
    ) -> tuple[str, ReadOptions]:
        """Return the text to store for the image `path`, and the options to read it with."""
        inherited = _parse_masking(stored)
        mask = self._mask or _locate_mask(inherited["mask"], self._base)
        switch = inherited["mask_data_bar"] if self._mask_data_bar is None else self._mask_data_bar
        options = ReadOptions(page, channel, self._match_mask(mask, path), mask_data_bar=switch)
        statuses = map(os.stat, options.list_input_paths(path))
        values = {
            "mask": mask and [os.fspath(mask), os.path.relpath(mask, self._base)],
            "mask_data_bar": switch,
            "inputs": [[status.st_size, status.st_mtime_ns] for status in statuses],
        }
        return json.dumps(values, separators=(",", ":")), options

    def is_current(self, path: Path, stored: FileSignature) -> bool:
        """Return whether the unmodified file `path` would be masked as it was for its row."""
        text, options = self.resolve_options(path, stored.masking, stored.page, stored.channel)
        if stored.masking is None:  # Format 1 had no masks, and counted data bars.
            is_bar_counted = options.mask_data_bar and _has_data_bar(path, stored.page)
            return options.mask is None and not is_bar_counted
        if text == stored.masking:
            return True
        current, previous = json.loads(text), json.loads(stored.masking)
        if self._mask is None and options.mask is not None and not options.mask.exists():
            current["inputs"] = previous["inputs"]  # An unavailable mask invalidates no row.
        return all(current[key] == previous[key] for key in ("mask_data_bar", "inputs"))

    def _match_mask(self, mask: Path | None, path: Path) -> Path | None:
        if mask is None:
            return None
        if mask not in self._options_by_mask:
            options = ReadOptions(mask=mask, require_mask=self._require_mask)
            self._options_by_mask[mask] = options.resolve_masks(self._images)
        return self._options_by_mask[mask][path].mask


def _parse_masking(stored: str | None) -> dict[str, Any]:
    return _DEFAULT_MASKING if stored is None else dict(json.loads(stored))


def _locate_mask(location: list[str] | None, base: Path) -> Path | None:
    """Return the stored mask, which may have moved with the index."""
    if location is None:
        return None
    moved = Path(os.path.normpath(base / location[1]))
    return moved if moved.exists() else Path(location[0])


def _has_data_bar(path: Path, page: int | None) -> bool:
    if path.suffix.lower() not in _SUFFIXES_WITH_DATA_BARS and not find_related_paths(path):
        return False
    try:
        with ImageFile(path) as file:
            has_layout = file.get_page_info(page).data_bar is not None
            return has_layout and file.count_data_bar_rows(page, None) > 0
    except TopotexError:
        return False
