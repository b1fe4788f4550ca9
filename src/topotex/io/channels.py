"""The channels that a model was trained on, and their selection from other images."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from topotex._core.errors import TopotexError
from topotex.io.image import Image

# Names that software assigns by position, such as "C1", "Ch0" and "Channel:0:2".
_POSITIONAL_NAME = re.compile(r"(c|ch|channel|band)?[\d :_#-]+", re.IGNORECASE)


@dataclass(frozen=True)
class ChannelSelection:
    """The channels that a model uses. The default selects all channels of any image."""

    names: tuple[str, ...] | None = None  # In the model's order, if the training files had names.
    index: int | None = None  # Position of the only channel, if one was selected for training.

    @classmethod
    def from_images(cls, images: Iterable[Image]) -> Self:
        """Return the channels of the first training image with names, or else of the first."""
        selection = None
        for image in images:
            index = image.channel if isinstance(image.channel, int) else None
            if image.channel_names:
                return cls(tuple(image.channel_names), index)
            selection = selection or cls(None, index)
        return selection or cls()

    def apply(self, image: Image) -> Image:
        """Return `image` with the selected channels in the model's order.

        Channels are matched by name, ignoring case. If either side has no names, they are matched
        by position. A single channel that the user selected by name is used as it is.

        Raises
        ------
        TopotexError
            If the image lacks a channel.
        """
        channel_count = image.pixels.shape[2] if image.pixels.ndim == 3 else 1
        if isinstance(image.channel, str) and len(self.names or "?") == 1:
            return image
        if self.names and image.channel_names:
            positions = {name.casefold(): index for index, name in enumerate(image.channel_names)}
            missing_names = [name for name in self.names if name.casefold() not in positions]
            if not missing_names:
                return _select_channels(image, [positions[name.casefold()] for name in self.names])
            if not (_are_positional(self.names) or _are_positional(image.channel_names)):
                raise TopotexError(
                    f"{image.path or 'the image'} has no channel named "
                    f"{', '.join(map(repr, missing_names))}, which the model uses: its channels "
                    f"are {', '.join(map(repr, image.channel_names))}"
                    + (" (--channel NAME selects a substitute)" if len(self.names) == 1 else "")
                )
        if self.index is not None:
            if channel_count == 1:
                return image
            if self.index < channel_count:
                return replace(_select_channels(image, [self.index]), channel=self.index)
            expected = f"channel {self.index}"
        elif self.names is None or len(self.names) == channel_count or _is_gray(self.names, image):
            return image
        else:
            expected = f"the channels {', '.join(map(repr, self.names))}"
        raise TopotexError(
            f"the model uses {expected}, but {image.path or 'the image'} has {channel_count} "
            f"unnamed channel{'s' * (channel_count != 1)}"
        )

    def serialize(self) -> dict[str, Any]:
        """Return the selection as JSON values."""
        return {"names": self.names and list(self.names), "index": self.index}

    @classmethod
    def deserialize(cls, values: Mapping[str, Any]) -> Self:
        """Return the selection that `serialize` described. Raise ValueError for invalid values."""
        match values["names"], values["index"]:
            case (None | [str(), *_]) as names, (None | int()) as index if (index or 0) >= 0:
                return cls(names and tuple(map(str, names)), index)
        raise ValueError(f"invalid channel selection {dict(values)}")


def _are_positional(names: Iterable[str]) -> bool:
    return all(map(_POSITIONAL_NAME.fullmatch, names))


def _is_gray(names: tuple[str, ...], image: Image) -> bool:
    """Return whether `image` is one channel stored as RGB, and one channel is expected."""
    pixels = image.pixels
    return len(names) == 1 and pixels.ndim == 3 and bool((pixels == pixels[..., :1]).all())


def _select_channels(image: Image, indices: list[int]) -> Image:
    planes = np.atleast_3d(image.pixels)
    if indices == list(range(planes.shape[2])):
        return image
    pixels = planes.take(indices if len(indices) > 1 else indices[0], axis=2)
    names = image.channel_names and tuple(image.channel_names[index] for index in indices)
    return replace(image, pixels=pixels, channel_names=names)
