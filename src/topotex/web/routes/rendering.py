"""Routes that describe and render one image."""

import threading
from dataclasses import replace
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query, Response

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.io.image import Image, find_channel_index
from topotex.preprocessing.intensity import compute_value_range, get_distinct_channels
from topotex.reporting.overlays import DisplayRange, compute_display_range, is_composite, render_rgb
from topotex.web.image_directory import get_display_name
from topotex.web.images import PageReference
from topotex.web.responses import THUMBNAIL_SIDE, create_image_response
from topotex.web.state import AppState, AppStateDependency, PageDependency
from topotex.web.stores.serialization import JsonObject

router = APIRouter()

MAX_LOSSLESS_PIXEL_COUNT = 2_000_000  # Larger renderings are sent as JPEG.
MAX_CONCURRENT_THUMBNAIL_COUNT = 2  # Each one holds a decoded image in memory.
COMPOSITE_LEVELS = 0, 100  # Percent of each channel's automatic range.

_thumbnail_semaphore = threading.Semaphore(MAX_CONCURRENT_THUMBNAIL_COUNT)

_ChannelIndex = Annotated[int | None, Query(ge=0)]


def _select_channel(image: Image, channel: int | None) -> Image:
    """Return one channel for display, or `image` if it has no such channel."""
    if channel is None or image.pixels.ndim == 2 or channel >= image.pixels.shape[2]:
        return image
    return replace(image, pixels=image.pixels[..., channel], channel_names=None)


def _list_channels(state: AppState, reference: PageReference) -> list[JsonObject]:
    """Return each channel's "name", and the "selector" that analyzes it in every file."""
    image, options = state.images.get_source_image(reference), state.settings.read_options
    if options.channel is not None:
        all_channels = replace(options, channel=None, mask=None, region=(0, 0, 1, 1))
        image = state.directory.read_image(reference.key, all_channels, reference.page)
        channel_count = np.atleast_3d(image.pixels).shape[2]
    else:
        channel_count = get_distinct_channels(image).shape[2]
    if (names := image.channel_names or ()) and len(set(names)) == channel_count:
        return [{"name": name, "selector": name} for name in names]  # Files may differ in order.
    if channel_count == 3 and image.pixels.dtype == np.uint8:
        names = "Red", "Green", "Blue"
    else:
        names = tuple(f"Channel {index}" for index in range(channel_count))
    return [{"name": name, "selector": index} for index, name in enumerate(names)]


@router.get("/image")
def get_image_metadata(
    state: AppStateDependency, reference: PageDependency, channel: _ChannelIndex = None
) -> JsonObject:
    version = state.images.get_version(reference.key)
    source = state.images.get_source_image(reference)
    if source.mask is not None and not source.mask.any():
        raise TopotexError("every pixel of this image is transparent or masked")
    channels = _list_channels(state, reference)
    if (analyzed_channel := state.settings.read_options.channel) is not None:
        channel = find_channel_index(analyzed_channel, tuple(x["name"] for x in channels))
    elif len(channels) <= max(channel or 0, 1):
        channel = None
    image = _select_channel(source, channel)
    value_range: tuple[float, float]
    default_levels: tuple[float, float]
    if is_composite(image):
        value_range, default_levels = (0, 2 * COMPOSITE_LEVELS[1]), COMPOSITE_LEVELS
    elif image.pixels.dtype == np.uint8:
        value_range = default_levels = 0, 255
    else:
        value_range = compute_value_range(image)
        default_levels = compute_automatic_levels(state, reference, channel)
    return {
        "key": reference.key,
        "name": get_display_name(reference.key),
        "version": version,
        "page": reference.page,
        "page_count": state.directory.count_pages(reference.key),
        "level": image.level,
        "channel": channel,
        "channels": channels,
        "is_composite": is_composite(image),
        "width": image.shape[1],
        "height": image.shape[0],
        "dtype": image.pixels.dtype.name,
        "pixel_size": image.pixel_size,
        "pixel_aspect": image.pixel_aspect,
        "data_bar_row_count": image.data_bar_row_count,
        "value_range": value_range,
        "default_levels": default_levels,
    }


@router.get("/automatic-levels")
def compute_automatic_levels(
    state: AppStateDependency, reference: PageDependency, channel: _ChannelIndex = None
) -> tuple[float, float]:
    """Return the black and white levels of the pixels outside the data bar and the exclusions."""
    image = _select_channel(state.images.get_image(reference), channel)
    if is_composite(image):
        return COMPOSITE_LEVELS
    black, white = compute_display_range(image)
    return float(black), float(white)


def _unmask_data_bar(image: Image) -> Image:
    """Return `image` with its data bar visible, because the client marks the bar itself."""
    if image.mask is None or not image.data_bar_row_count:
        return image
    mask: Array = image.mask.copy()
    mask[-image.data_bar_row_count :] = True
    return replace(image, mask=mask)


@router.get("/rendering")
def render_image(
    state: AppStateDependency,
    reference: PageDependency,
    side: Annotated[int, Query(ge=16, le=8192)],
    black: float,
    white: float,
    channel: _ChannelIndex = None,
) -> Response:
    image = _unmask_data_bar(_select_channel(state.images.get_source_image(reference), channel))
    display_range: DisplayRange = black, white
    if is_composite(image):
        low, high = compute_display_range(state.images.get_image(reference))
        step = (high - low) / COMPOSITE_LEVELS[1]
        display_range = low + black * step, low + white * step
    rgb = render_rgb(image, display_range, side)
    is_lossless = rgb[..., 0].size <= MAX_LOSSLESS_PIXEL_COUNT
    return create_image_response(rgb, "png" if is_lossless else "jpeg")


@router.get("/thumbnail")
def render_thumbnail(state: AppStateDependency, reference: PageDependency) -> Response:
    with _thumbnail_semaphore:
        with state.directory.open_file(reference.key) as file:
            level_shapes = file.get_page_info(reference.page).level_shapes
        level = max(sum(max(shape) >= THUMBNAIL_SIDE for shape in level_shapes) - 1, 0)
        options = replace(state.settings.read_options, level=level)
        image = state.directory.read_image(reference.key, options, reference.page)
        rgb = render_rgb(image, longest_side=THUMBNAIL_SIDE)
    return create_image_response(rgb, "jpeg", is_cacheable=True)
