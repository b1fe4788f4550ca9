"""Heat maps of anomaly scores, and the HTML report of an inspection."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image

from topotex._core.arrays import Array
from topotex.anomaly.detector import Detection
from topotex.io.image import ImageLike
from topotex.reporting.html import encode_image_uri, write_html
from topotex.reporting.overlays import render_rgb

# Scores are shown relative to the threshold, so that a good image stays untinted, or to half of
# the highest score if that is more, so that a strong defect does not saturate its surroundings.
_SCORE_RATIOS = (0.55, 1.0, 2.0)
_RGBA_STOPS = np.array([[255, 220, 0, 0], [255, 150, 0, 80], [255, 0, 0, 130]])
_OUTLINE_COLOR = (255, 0, 0)
_MAX_HEAT_MAP_SIDE = 4096  # Pixels.
_THUMBNAIL_SIDE = 400  # Pixels.
_MAX_THUMBNAIL_COUNT = 200


class InspectedImage(NamedTuple):
    """One entry of the report. `is_defective` is the ground truth, if known."""

    name: str
    score: float
    is_anomalous: bool
    is_defective: bool | None
    heat_map: Path


def render_heat_map(image: ImageLike, detection: Detection) -> Array:
    """Return (H, W, 3) uint8: `image`, tinted by its scores and with its defects outlined.

    A very large image is downsampled, keeping the maximum score of each block.
    """
    from skimage.measure import block_reduce
    from skimage.segmentation import find_boundaries

    scores, defects = detection.anomaly_map, detection.defect_mask
    if (factor := -(-max(scores.shape) // _MAX_HEAT_MAP_SIDE)) > 1:
        scores, defects = (block_reduce(plane, factor, np.max) for plane in (scores, defects))
    ratios = np.linspace(0, _SCORE_RATIOS[-1], 256)
    palette = np.column_stack([np.interp(ratios, _SCORE_RATIOS, stops) for stops in _RGBA_STOPS.T])
    full_scale = max(_SCORE_RATIOS[-1] * detection.threshold, detection.score)
    levels = (scores * (255 / full_scale)).astype(np.uint8)
    tint = palette.astype(np.uint8)[levels]
    tint[find_boundaries(defects, mode="inner")] = (*_OUTLINE_COLOR, 255)
    overlay = PIL.Image.fromarray(tint)
    background = PIL.Image.fromarray(render_rgb(image, longest_side=max(scores.shape)))
    background = background.resize(overlay.size)
    background.paste(overlay, mask=overlay)
    return np.array(background)


def write_inspection_report(
    path: Path,
    images: Sequence[InspectedImage],
    summary_lines: Sequence[str],
    problems: Sequence[tuple[str, str]],
) -> None:
    """Write a self-contained HTML file. `images` are worst first; `problems` are (file, reason)."""
    thumbnails = []
    for image in images[:_MAX_THUMBNAIL_COUNT]:
        with PIL.Image.open(image.heat_map) as heat_map:
            thumbnails.append((image, encode_image_uri(np.asarray(heat_map), _THUMBNAIL_SIDE)))
    write_html(
        path,
        "defects.html.jinja",
        thumbnails=thumbnails,
        omitted_count=len(images) - len(thumbnails),
        summary_lines=summary_lines,
        problems=problems,
    )
