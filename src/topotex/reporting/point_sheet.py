"""Crops around sample points, and the sheet from which users label them.

Neither shows the segmentation, which would bias the labels toward it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import PIL.Image

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.io.colors import Color
from topotex.io.image import Image
from topotex.preprocessing.tiling import RegionReader
from topotex.reporting.html import encode_image_uri, write_html
from topotex.reporting.legends import build_legend
from topotex.reporting.overlays import compute_display_range, is_composite, render_rgb

DEFAULT_CROP_SIZE = 85  # Image pixels; the default is magnified exactly three times.

_CROP_SIZE_RANGE = (5, 2000)  # Image pixels.
_RENDERED_SIDE = 255  # Pixels; odd, so that the crosshair is centered.
_CROSSHAIR_RANGE = (7, 30)  # Rendered pixels from the center. The point itself stays visible.
_CROSSHAIR_COLOR = (255, 230, 0)
_OUTSIDE_COLOR = (110, 130, 160)  # Not gray, which could be mistaken for a phase.
_DISPLAY_RANGE_RADIUS = 2048  # Pixels around the first point that determine the contrast.


def render_crops(image: RegionReader, y: Array, x: Array, crop_size: int) -> Iterator[Array]:
    """Yield a uint8 RGB view of about `crop_size` pixels, centered on each point (`y`, `x`)."""
    if not _CROP_SIZE_RANGE[0] <= crop_size <= _CROP_SIZE_RANGE[1]:
        minimum, maximum = _CROP_SIZE_RANGE
        raise TopotexError(f"crop_size must be from {minimum} to {maximum}, got {crop_size}")
    radius, display_range = crop_size // 2, None
    for row, column in zip(y.tolist(), x.tolist(), strict=True):
        region = _read_neighborhood(image, row, column, radius)
        if display_range is None and (region.pixels.dtype != np.uint8 or is_composite(region)):
            context = _read_neighborhood(image, row, column, _DISPLAY_RANGE_RADIUS)
            display_range = compute_display_range(context)
        canvas = PIL.Image.new("RGB", (2 * radius + 1,) * 2, _OUTSIDE_COLOR)
        offset = max(radius - column, 0), max(radius - row, 0)
        canvas.paste(PIL.Image.fromarray(render_rgb(region, display_range)), offset)
        crop = np.array(canvas.resize((_RENDERED_SIDE,) * 2, PIL.Image.Resampling.BICUBIC))
        _draw_crosshair(crop)
        yield crop


def _read_neighborhood(image: RegionReader, y: int, x: int, radius: int) -> Image:
    rows, columns = (slice(max(center - radius, 0), center + radius + 1) for center in (y, x))
    return image.read_region((rows, columns))


def _draw_crosshair(crop: Array) -> None:
    """Draw four outlined arms that point at the center of `crop`, in place."""
    center, (inner, outer) = _RENDERED_SIDE // 2, _CROSSHAIR_RANGE
    for quarter_turns in range(4):
        view = np.rot90(crop, quarter_turns)
        view[center - 2 : center + 3, center + inner - 1 : center + outer + 1] = 0
        view[center - 1 : center + 2, center + inner : center + outer] = _CROSSHAIR_COLOR


def write_point_sheet(
    path: Path,
    table_name: str,
    captions: Sequence[tuple[str, int | None, int, int]],
    crops: Iterable[tuple[int, Array]],
    classes: Iterable[int],
    names: Mapping[int, str],
    colors: Mapping[int, Color],
) -> None:
    """Write the sheet. `captions` has each point's image, page, x and y; `crops` its index."""
    uris = {index: encode_image_uri(crop) for index, crop in crops}
    write_html(
        path,
        "points.html.jinja",
        table_name=table_name,
        legend=build_legend(classes, names, colors),
        points=[(uris[index], *caption) for index, caption in enumerate(captions)],
    )
