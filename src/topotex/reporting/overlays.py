"""Render images for display, and draw labels over them."""

import colorsys
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import PIL.Image

from topotex._core.arrays import Array, drop_duplicate_channels, validate_labels
from topotex.io.atomic import validate_suffix, write_atomically
from topotex.io.colors import Color, get_label_color
from topotex.io.discovery import PathLike
from topotex.io.image import Image, ImageLike, as_image
from topotex.preprocessing.intensity import estimate_intensity_range

type DisplayRange = tuple[float | Array, float | Array]  # Black and white; arrays are per channel.

_COLOR_CHANNEL_NAMES = (("red", "green", "blue"), ("r", "g", "b"))
_MASKED_GRAY_LEVEL = 48  # Out of 255.
_REGION_OPACITY = 0.35  # Fraction of the label color inside a region; boundaries are opaque.
_THUMBNAIL_OVERSAMPLING = 2  # Samples per output pixel and axis that subsampling keeps.
_MONTAGE_GAP = 4  # Pixels.
_CAPTION_HEIGHT = 20  # Pixels.
_JPEG_OPTIONS = {"quality": 90, "subsampling": 0}
_SAVE_OPTIONS: dict[str, dict[str, int]] = {
    ".png": {"compress_level": 1},
    ".jpg": _JPEG_OPTIONS,
    ".tif": {},
    ".jpeg": _JPEG_OPTIONS,
    ".tiff": {},
}


def is_composite(image: Image) -> bool:
    """Return whether the channels are independent signals, such as stains, and not colors."""
    channel_count: int = np.atleast_3d(image.pixels).shape[2]
    if channel_count < 3:
        return channel_count == 2
    if image.channel_names:
        return tuple(map(str.casefold, image.channel_names[:3])) not in _COLOR_CHANNEL_NAMES
    return channel_count > 3 and image.pixels.dtype != np.uint8


def _get_channel_colors(channel_count: int) -> Array:
    """Return (C, 3) weights: magenta and green, or evenly spaced hues that add up to white."""
    hues = (5 / 6, 1 / 3) if channel_count == 2 else np.arange(channel_count) / channel_count
    colors = np.array([colorsys.hsv_to_rgb(hue, 1, 1) for hue in hues], np.float32)
    return np.asarray(colors / colors.sum(axis=0))


def render_rgb(
    image: ImageLike,
    display_range: DisplayRange | None = None,
    longest_side: int | None = None,
) -> Array:
    """Return (H, W, 3) uint8 with `display_range` mapped to black and white.

    Without `display_range`, gray and color uint8 are unchanged and other images are stretched. A
    composite has a hue and a range for each channel. Masked pixels are dark gray.
    """
    image = as_image(image)
    if longest_side is not None:
        stride = max(max(image.shape) // (_THUMBNAIL_OVERSAMPLING * longest_side), 1)
        image = image.read_region((slice(None, None, stride),) * 2)
    channels, is_blended = image.pixels, is_composite(image)
    if not is_blended:
        channels = np.atleast_3d(drop_duplicate_channels(channels))[..., :3]
    if is_blended or channels.dtype != np.uint8 or display_range not in (None, (0, 255)):
        black, white = display_range or compute_display_range(image)
        with np.errstate(invalid="ignore", over="ignore"):
            scaled = np.subtract(channels, black, dtype=np.result_type(channels, np.float32))
            scaled *= 255 / np.where(white == black, 1, white - black)
            if is_blended:
                scaled = np.clip(scaled, 0, 255) @ _get_channel_colors(scaled.shape[2])
            channels = np.clip(scaled + 0.5, 0, 255).astype(np.uint8)
    rgb = np.stack([channels[..., index % channels.shape[2]] for index in range(3)], axis=2)
    if image.mask is not None:
        rgb[~image.mask] = _MASKED_GRAY_LEVEL
    if longest_side is None or max(image.shape) <= longest_side:
        return rgb
    thumbnail = PIL.Image.fromarray(rgb)
    thumbnail.thumbnail((longest_side, longest_side))
    return np.asarray(thumbnail)


def compute_display_range(image: Image) -> DisplayRange:
    """Return the intensities to render as black and white, ignoring outlier pixels."""
    if image.mask is not None and not image.mask.any():
        return 0, 1
    if not is_composite(image):
        return estimate_intensity_range(image)
    planes = np.moveaxis(image.pixels, 2, 0)
    ranges = [estimate_intensity_range(replace(image, pixels=plane)) for plane in planes]
    black, white = np.transpose(ranges)
    return black, white


def render_overlay(
    image: ImageLike, labels: Array, colors: Mapping[int, Color] | None = None
) -> Array:
    """Return (H, W, 3) uint8: `image` with each region tinted and outlined in its label color.

    A label without an entry in `colors` has its default color.
    """
    from skimage.segmentation import find_boundaries

    rgb = render_rgb(image)
    labels = validate_labels(labels, rgb.shape)
    if labels.max() < 256:
        label_values, palette_indices = np.arange(int(labels.max()) + 1), labels
    else:
        label_values, palette_indices = np.unique(labels, return_inverse=True)
    colors = colors or {}
    palette = [colors.get(label) or get_label_color(label) for label in label_values.tolist()]
    tint = np.array(palette, np.uint8).take(palette_indices, axis=0)
    alpha = np.where(find_boundaries(labels), np.uint8(255), np.uint8(255 * _REGION_OPACITY))
    alpha *= labels != 0
    overlay = PIL.Image.fromarray(rgb)
    overlay.paste(PIL.Image.fromarray(tint), mask=PIL.Image.fromarray(alpha))
    return np.array(overlay)


def render_montage(panels: Mapping[str, Array]) -> Array:
    """Return uint8 RGB `panels` in a grid, each below its caption."""
    from PIL.ImageDraw import Draw

    column_count = math.ceil(math.sqrt(len(panels)))
    row_count = math.ceil(len(panels) / column_count)
    height, width = (max(panel.shape[axis] for panel in panels.values()) for axis in range(2))
    width, height = width + _MONTAGE_GAP, height + _CAPTION_HEIGHT
    size = column_count * width - _MONTAGE_GAP, row_count * height
    montage = PIL.Image.new("RGB", size, (_MASKED_GRAY_LEVEL,) * 3)
    for index, (caption, panel) in enumerate(panels.items()):
        left, top = index % column_count * width, index // column_count * height
        Draw(montage).text((left + _MONTAGE_GAP, top + _MONTAGE_GAP), caption, "white")
        montage.paste(PIL.Image.fromarray(panel), (left, top + _CAPTION_HEIGHT))
    return np.asarray(montage)


def validate_image_path(path: PathLike | None) -> None:
    """Raise unless the suffix of `path` is a format that `write_image` supports."""
    validate_suffix(path, "an image", *_SAVE_OPTIONS)


def write_image(path: PathLike, pixels: Array) -> None:
    """Write uint8 gray, RGB or RGBA `pixels` in the format that the suffix of `path` names."""
    validate_image_path(path)
    with write_atomically(path) as temporary:
        PIL.Image.fromarray(pixels).save(temporary, None, **_SAVE_OPTIONS[temporary.suffix.lower()])


def write_overlay(
    path: PathLike, image: Image, labels: Array, colors: Mapping[int, Color] | None = None
) -> None:
    """Write `render_overlay(image, labels, colors)` to `path`."""
    write_image(path, render_overlay(image, labels, colors))
