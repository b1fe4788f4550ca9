"""Read options that apply to all images of a job."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any

from topotex._core.errors import TopotexError
from topotex.io.discovery import PathLike, is_zarr
from topotex.io.image import Image, as_image, read_view
from topotex.io.page_info import Region
from topotex.io.raster import Box
from topotex.io.reader import READER_VERSION, ImageFile, find_related_paths

_MISSING_MASK_NAME = "(missing)"  # Placeholder for the mask of an unmatched image.


@dataclass(frozen=True)
class ReadOptions:
    """How to read every image of a job. `open_image` documents the options that it shares."""

    page: int | None = None
    channel: int | str | None = None
    mask: Path | None = None  # One mask for all images, or a directory with one for each.
    pixel_size: float | None = None  # Micrometers at level 0; overrides the files' metadata.
    _: KW_ONLY
    mask_data_bar: bool = True
    level: int = 0
    region: Region | None = None
    require_mask: bool = True  # Whether an image without a mask in the directory is an error.

    def resolve_masks(self, images: Sequence[Path]) -> dict[Path, ReadOptions]:
        """Return the options for each image, with its own mask file in place of a directory."""
        directory = self.mask
        if directory is None or not _is_mask_directory(directory):
            return dict.fromkeys(images, self)
        from topotex.io.annotation_matching import match_by_name

        masks = match_by_name(images, directory)
        if self.require_mask:  # Opening an unmatched image then reports the missing file.
            masks = {image: masks.get(image, directory / _MISSING_MASK_NAME) for image in images}
        return {image: replace(self, mask=masks.get(image)) for image in images}

    def resolve_mask(self, image: Path) -> ReadOptions:
        """Return the options for one image. Raise if its required mask is missing."""
        options = self.resolve_masks([image])[image]
        if options.mask is not None and options.mask.name == _MISSING_MASK_NAME:
            raise TopotexError(f"there is no mask for {image} in {options.mask.parent}")
        return options

    def list_input_paths(self, image: Path) -> list[Path]:
        """Return the files besides `image` that determine its pixels, mask or pixel size."""
        mask = self.resolve_masks([image])[image].mask
        return [*([mask] if mask and mask.exists() else []), *find_related_paths(image)]

    def serialize(self) -> dict[str, Any]:
        """Return the options other than the mask as JSON values, with the reader's version."""
        return {
            "page": self.page,
            "channel": self.channel,
            "pixel_size": self.pixel_size,
            "mask_data_bar": self.mask_data_bar,
            "level": self.level,
            "region": self.region and list(self.region),
            "reader_version": READER_VERSION,
        }

    @classmethod
    def deserialize(cls, values: dict[str, Any], mask: Path | None = None) -> ReadOptions:
        """Return the options that `serialize` described."""
        region = values.get("region")
        return cls(
            values.get("page"),
            values.get("channel"),
            mask,
            values.get("pixel_size"),
            mask_data_bar=values.get("mask_data_bar", True),
            level=values.get("level", 0),
            region=tuple(region) if region else None,
        )

    def open_image(self, path: PathLike) -> Image:
        """Read `path` with these options."""
        with ImageFile(Path(path)) as file:
            return self.resolve_mask(file.path).read_box(file, None)

    def read_box(self, file: ImageFile, box: Box | None) -> Image:
        """Read `box` of the selected level, or the selected region. The mask must be resolved."""
        image = read_view(
            file, self.page, self.channel, self.level, box or self.region, self.mask_data_bar
        )
        if self.pixel_size is not None:
            pixel_size = self.pixel_size * image.downsample_factor
            image = replace(image, pixel_size=pixel_size, pixel_aspect=1.0)
        if self.mask is None:
            return image
        from topotex.io.masks import read_mask_region

        mask = read_mask_region(self.mask, file, self.page, self.level, self.region, box)
        return as_image(image, mask)


def create_read_options(
    page: int | None,
    channel: int | str | None,
    mask: PathLike | None,
    pixel_size: float | None,
    *,
    mask_data_bar: bool = True,
    level: int = 0,
    region: Region | None = None,
) -> ReadOptions:
    """Validate the options once, before any image is read. A `channel` of digits is an index."""
    if pixel_size is not None and not 0 < pixel_size < math.inf:
        raise TopotexError(f"the pixel size must be above 0, got {pixel_size}")
    if isinstance(channel, str) and channel.isdecimal():
        channel = int(channel)
    mask_path = None if mask is None else Path(mask).absolute()  # For workers in other directories.
    if mask_path is not None and not _is_mask_directory(mask_path):
        from topotex.io.masks import validate_mask_file

        validate_mask_file(mask_path)
    return ReadOptions(
        page,
        channel,
        mask_path,
        pixel_size,
        mask_data_bar=mask_data_bar,
        level=level,
        region=region,
    )


def _is_mask_directory(path: Path) -> bool:
    return path.is_dir() and not is_zarr(path)
