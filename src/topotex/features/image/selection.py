"""The page and channels that a classifier or an index reads from image files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from topotex.io.channels import ChannelSelection
from topotex.io.image import Image
from topotex.io.read_options import ReadOptions
from topotex.io.reader import ImageFile


@dataclass(frozen=True)
class InputSelection:
    """Defaults for the read options of later images. Explicit options take precedence."""

    page: int | None = None  # Applies to files that have several.
    channels: ChannelSelection = field(default_factory=ChannelSelection)
    # Orders for images that have exactly these channels. Other images keep theirs. Not serialized.
    channel_orders: tuple[tuple[str, ...], ...] = ()

    @classmethod
    def from_options(cls, options: ReadOptions) -> Self:
        """Return the page and channel that `options` select."""
        if isinstance(options.channel, str):
            return cls(options.page, ChannelSelection(names=(options.channel,)))
        return cls(options.page, ChannelSelection(index=options.channel))

    @classmethod
    def from_image(cls, image: Image) -> Self:
        """Return the page and the channels, in order, that `image` was read with."""
        return cls(image.page, ChannelSelection.from_images([image]))

    def resolve_page(self, file: ImageFile, options: ReadOptions) -> ReadOptions:
        """Return `options` with the default page, if `file` requires one."""
        is_required = options.page is None and file.page_count > 1
        return replace(options, page=self.page) if is_required else options

    def open_image(self, path: Path, options: ReadOptions) -> Image:
        """Read `path` with `options` and these defaults."""
        with ImageFile(path) as file:
            image = self.resolve_page(file, options).resolve_mask(path).read_box(file, None)
        return self.select_channels(image)

    def select_channels(self, image: Image) -> Image:
        """Return `image` with the selected channels, in the selected order."""
        image = self.channels.apply(image)
        order = find_channel_order(self.channel_orders, image.channel_names)
        return ChannelSelection(order).apply(image) if order else image

    def serialize(self) -> dict[str, Any]:
        """Return the keys "page" and "channels" of a model's settings."""
        return {"page": self.page, "channels": self.channels.serialize()}

    @classmethod
    def deserialize(cls, values: Mapping[str, Any]) -> Self:
        """Invert `serialize`."""
        return cls(values["page"], ChannelSelection.deserialize(values["channels"]))


def list_page_options(file: ImageFile, options: ReadOptions) -> list[ReadOptions]:
    """Return `options` for each page of a stack, or only once if they select a page."""
    if options.page is not None or file.page_count == 1:
        return [options]
    return [replace(options, page=page) for page in range(file.page_count)]


def find_channel_order(
    orders: Iterable[tuple[str, ...]], names: Sequence[str] | None
) -> tuple[str, ...] | None:
    """Return the first of `orders` that is a permutation of `names`, ignoring case."""
    key = sorted(map(str.casefold, names or ()))
    return next((order for order in orders if sorted(map(str.casefold, order)) == key), None)
