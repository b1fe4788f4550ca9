"""The state of a fitted detector, and its stored form."""

from typing import Any, NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.anomaly.blocks import BlockConfig
from topotex.anomaly.cells import CellStatistics, compute_cell_statistics
from topotex.anomaly.experts import Expert, ZoneModels
from topotex.anomaly.maps import compute_cell_map, expand_cell_map
from topotex.features.backbone import Backbone
from topotex.io.channels import ChannelSelection
from topotex.io.image import Image
from topotex.preprocessing.intensity import get_distinct_channels

_AREA_EXPONENT = 0.1  # The maximum score of a good image grows about as this power of its area.
_BRIGHTNESS_TOLERANCE = 1.7  # The factor beyond the good images' range that counts as exposure.
_BRIGHTNESS_PENALTY = 2.0  # Times the highest held-out score. It is added beyond that factor.
_PIXEL_SIZE_TOLERANCE = 0.05  # Relative. Beyond it, good texture can score as anomalous.
_INTERCHANGEABLE_CHANNEL_COUNTS = {1, 3}  # Gray and RGB.


class InputFormat(NamedTuple):
    """The channels and the pixel size of the good images."""

    channels: ChannelSelection
    channel_count: int
    pixel_size: float | None  # Micrometers.

    @classmethod
    def from_image(cls, image: Image) -> InputFormat:
        channels = ChannelSelection.from_images([image])
        channel_count = get_distinct_channels(channels.apply(image)).shape[2]
        return cls(channels, channel_count, image.pixel_size)

    def conform_image(self, image: Image) -> Image:
        """Return `image` with these channels, or raise if it is not comparable."""
        image, name = self.channels.apply(image), image.path or "the image"
        if image.mask is not None and not image.mask.any():
            raise TopotexError(f"every pixel of {name} is masked")
        channel_count = get_distinct_channels(image).shape[2]
        counts = {channel_count, self.channel_count}
        if len(counts) > 1 and counts != _INTERCHANGEABLE_CHANNEL_COUNTS:
            raise TopotexError(
                f"{name} has a channel count of {channel_count}, expected {self.channel_count} "
                "as in the good images"
            )
        size, expected_size = image.pixel_size, self.pixel_size
        if size and expected_size and abs(size / expected_size - 1) > _PIXEL_SIZE_TOLERANCE:
            raise TopotexError(
                f"{name} has a pixel size of {size:g} um, expected {expected_size:g} um as in the "
                "good images: use one magnification, or correct the size with --pixel-size"
            )
        return image


class DetectorParameters(NamedTuple):
    """Everything that fitting determines."""

    input_format: InputFormat
    backbone: Backbone | None
    experts: tuple[Expert, ...]
    held_out_scores: Array  # One for each good image, from experts that were fitted without it.
    reference_area: int  # Unmasked pixels of the largest good image.
    brightness_ranges: dict[str, tuple[float, float]]  # Of the good images, by dtype name.

    def compute_map(self, image: Image, n_jobs: int | None) -> Array:
        """Return the (H, W) float32 anomaly map of `image`."""
        image = self.input_format.conform_image(image)
        use_color = self.input_format.channel_count > 1
        statistics = compute_cell_statistics(
            image, self.backbone, use_color=use_color, n_jobs=n_jobs
        )
        return self.score_pixels(image, statistics)

    def score_pixels(self, image: Image, statistics: CellStatistics) -> Array:
        """Return the map, scaled so that a larger area does not raise the false alarm rate.

        An image that is much darker or brighter than all good ones is anomalous everywhere.
        """
        cell_map = compute_cell_map(statistics, self.experts)
        cell_map /= max(count_valid_pixels(image) / self.reference_area, 1) ** _AREA_EXPONENT
        darkest, brightest = self.brightness_ranges.get(image.pixels.dtype.name, (0, np.inf))
        excess = max(darkest / statistics.brightness, statistics.brightness / brightest)
        if excess > _BRIGHTNESS_TOLERANCE:
            cell_map += _BRIGHTNESS_PENALTY * float(self.held_out_scores.max())
        return expand_cell_map(cell_map, image.shape, image.mask)


def count_valid_pixels(image: Image) -> int:
    return image.shape[0] * image.shape[1] if image.mask is None else int(image.mask.sum())


def serialize_parameters(parameters: DetectorParameters) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the settings and the arrays of a model file."""
    blocks, arrays = [], {"held_out_scores": parameters.held_out_scores}
    for index, (config, models, quantiles) in enumerate(parameters.experts):
        blocks.append(
            {
                "name": config.name,
                "stride": config.stride,
                "octaves": list(config.octaves),
                "border_width": config.border_width,
                "prototype_count": config.prototype_count,
                "weight": config.weight,
            }
        )
        arrays[f"{index}.means"] = models.means
        arrays[f"{index}.whitening"] = models.whitening
        arrays[f"{index}.prototypes"] = models.prototypes
        arrays[f"{index}.quantiles"] = quantiles
    settings = {
        "channels": parameters.input_format.channels.serialize(),
        "channel_count": parameters.input_format.channel_count,
        "pixel_size": parameters.input_format.pixel_size,
        "reference_area": parameters.reference_area,
        "brightness_ranges": parameters.brightness_ranges,
        "backbone": parameters.backbone.serialize() if parameters.backbone else None,
        "blocks": blocks,
    }
    return settings, arrays


def deserialize_parameters(
    settings: dict[str, Any], arrays: dict[str, Array]
) -> DetectorParameters:
    """Invert `serialize_parameters`."""
    experts = []
    for index, block in enumerate(settings["blocks"]):
        config = BlockConfig(
            block["name"],
            block["stride"],
            tuple(block["octaves"]),
            block["border_width"],
            block["prototype_count"],
            block["weight"],
        )
        models = ZoneModels(
            *(arrays[f"{index}.{key}"] for key in ("means", "whitening", "prototypes"))
        )
        experts.append(Expert(config, models, arrays[f"{index}.quantiles"]))
    channels = ChannelSelection.deserialize(settings["channels"])
    return DetectorParameters(
        InputFormat(channels, settings["channel_count"], settings["pixel_size"]),
        Backbone.deserialize(settings["backbone"]) if settings["backbone"] else None,
        tuple(experts),
        np.asarray(arrays["held_out_scores"], np.float64),
        settings["reference_area"],
        {name: (low, high) for name, (low, high) in settings["brightness_ranges"].items()},
    )
