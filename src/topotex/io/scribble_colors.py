"""Separation of strokes from their background, and clustering of their colors.

Antialiasing and compression mix the border of a stroke with its background, so only interior
pixels determine the set of colors. A file is refused if those colors do not explain every stroke.
"""

from typing import NamedTuple

import numpy as np
from numpy.linalg import norm
from scipy import ndimage

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.io.annotation_files import MAX_COLOR_COUNT
from topotex.io.colors import pack_colors

_MAX_SOFT_COLOR_COUNT = 16
_MIN_CONTRAST, _MIN_LOSSY_CONTRAST = 24, 48  # 8-bit levels. Fainter pixels are background.
_MIN_WIDTH, _MIN_LOSSY_WIDTH = 3, 5  # Pixels. A thinner stroke has no unmixed color.
_CLUSTER_RADIUS, _LOSSY_CLUSTER_RADIUS = 48, 64  # RGB distance from a color to its pixels.
_MIN_AREA = 16  # Pixels. A smaller patch of color may be an artifact.
_MIN_STROKE_FRACTION = 0.05  # Of one connected stroke, having a color in its interior.
_MIN_PEAK_FRACTION = 0.4  # Of the pixels within a color's radius, within a third of it.
_MIN_SOFT_BORDER_FRACTION = 0.6  # Of border pixels, with a brighter neighbor.
_MIN_BACKGROUND_GRADIENT = 24  # 8-bit levels summed over RGB, to estimate transmittance.
_MAX_TRANSMITTANCE = 0.8  # Fraction of the background that is visible through a stroke.
_MAX_OVERSHOOT = 1.2  # Multiples of the distance from the background to the stroke color.
_HISTOGRAM_BIN_WIDTH = 32  # 8-bit levels.
_SQUARE = np.ones((3, 3), bool)


class StrokeLayer(NamedTuple):
    """Strokes over a transparent layer, a uniform color, or an image."""

    rgb: Array  # (H, W, 3) uint8
    background: Array  # (H, W, 3) uint8, possibly broadcast. Black for a transparent layer.
    contrast: Array  # (H, W) uint8: each pixel's difference from the background, or its alpha.
    transparent: bool
    lossy: bool


def separate_colors(layer: StrokeLayer) -> tuple[Array, Array]:
    """Return (H, W) color indices, 0 for background, and the (K, 3) colors of indices 1 to K."""
    contrast = layer.contrast
    color_indices, is_stroke = np.zeros(contrast.shape, np.uint8), contrast > 0
    rgb, peak_contrast = layer.rgb[is_stroke], ndimage.maximum_filter(contrast, 3)
    _, first_indices, inverse = np.unique(pack_colors(rgb), return_index=True, return_inverse=True)
    if not layer.lossy and len(first_indices) <= MAX_COLOR_COUNT:
        # An unmixed color is a local maximum of contrast, or is the same on different backgrounds.
        values, areas = contrast[is_stroke], np.bincount(inverse)
        is_unmixed = np.bincount(inverse, values == peak_contrast[is_stroke]) >= areas / 2
        if not layer.transparent:
            is_unmixed |= np.bincount(inverse, values != values[first_indices][inverse]) > areas / 2
        if is_unmixed.all():
            color_indices[is_stroke] = inverse + 1
            return color_indices, rgb[first_indices]

    is_stroke = contrast > (_MIN_LOSSY_CONTRAST if layer.lossy else _MIN_CONTRAST)
    if not is_stroke.any():
        return color_indices, rgb[:0]
    min_width = _MIN_LOSSY_WIDTH if layer.lossy else _MIN_WIDTH
    is_interior = contrast >= peak_contrast / 2
    if not layer.transparent:  # Only an opaque background mixes with the colors.
        is_strong = is_stroke & is_interior if layer.lossy else is_stroke
        is_interior = ndimage.minimum_filter(is_strong, min_width)
    is_unexplained = np.zeros_like(is_stroke)
    color_indices[is_stroke], is_unexplained[is_stroke], colors = _assign_soft_colors(
        layer, is_stroke, is_interior[is_stroke]
    )
    if layer.lossy:  # Compression leaves thin lines of other colors along a stroke's border.
        is_flat = ndimage.morphological_gradient(color_indices, 3) == 0
        color_indices *= ndimage.maximum_filter(color_indices * is_flat, 3) == color_indices
    is_unexplained &= ~ndimage.maximum_filter(color_indices != 0, min_width)
    areas = np.bincount(ndimage.label(is_unexplained, _SQUARE)[0][is_unexplained], minlength=1)
    if not 0 < len(colors) <= _MAX_SOFT_COLOR_COUNT or areas.max() >= _MIN_AREA:
        cause = "lossy compression, as in a JPEG," if layer.lossy else "antialiasing"
        raise TopotexError(
            f"{cause} has made its stroke colors ambiguous: draw strokes over {min_width} pixels "
            f"wide in at most {_MAX_SOFT_COLOR_COUNT} clearly different colors, or save a "
            "transparent layer as PNG"
        )
    return color_indices, np.rint(colors).astype(np.uint8)


def has_soft_edges(gray: Array) -> bool:
    """Return whether most border pixels of the nonzero regions have a brighter neighbor."""
    is_border = (gray != 0) & (ndimage.minimum_filter(gray, 3) == 0)
    is_soft = (ndimage.maximum_filter(gray, 3) > gray)[is_border]
    return bool(is_soft.sum() > _MIN_SOFT_BORDER_FRACTION * len(is_soft))


def _assign_soft_colors(
    layer: StrokeLayer, is_stroke: Array, is_interior: Array
) -> tuple[Array, Array, list[Array]]:
    """Return each stroke pixel's color index or 0, whether no color explains it, and the colors."""
    components, stroke_count = ndimage.label(is_stroke, _SQUARE)
    strokes, contrast = components[is_stroke], layer.contrast[is_stroke]
    pixels, background = (a[is_stroke].astype(np.float32) for a in (layer.rgb, layer.background))
    # Behind a translucent brush, a fraction of the background's gradient remains.
    is_usable = (np.diff(np.flatnonzero(is_stroke)) == 1) & is_interior[1:] & is_interior[:-1]
    gradients, background_gradients = (np.diff(a.sum(axis=1)) for a in (pixels, background))
    is_usable &= abs(background_gradients) > _MIN_BACKGROUND_GRADIENT
    ratios = gradients[is_usable] / background_gradients[is_usable]
    transmittance = np.quantile(ratios, 0.25).clip(0, _MAX_TRANSMITTANCE) if len(ratios) else 0
    pixels = ((pixels - transmittance * background) / (1 - transmittance)).clip(0, 255)

    radius = _LOSSY_CLUSTER_RADIUS if layer.lossy else _CLUSTER_RADIUS
    max_distances = norm(pixels - background, axis=1)  # To a color that labels the pixel.
    weights = max_distances**4 + 1  # A color precedes its faint blends.
    if layer.transparent:  # Keep the pixels with at least half of their stroke's maximum alpha.
        max_alpha = np.zeros(stroke_count + 1, np.uint8)
        np.maximum.at(max_alpha, strokes, contrast)
        max_distances = np.where(contrast >= max_alpha[strokes] / 2, np.inf, 0)
    bin_indices = np.unique(pack_colors(pixels // _HISTOGRAM_BIN_WIDTH), return_inverse=True)[1]
    color_indices, costs = np.zeros(len(pixels), np.uint8), np.full(len(pixels), np.inf)
    colors: list[Array] = []
    is_pending, interior_areas = is_interior.copy(), np.bincount(strokes, is_interior)
    min_areas = _MIN_STROKE_FRACTION * np.bincount(strokes)
    for _ in range(MAX_COLOR_COUNT):
        if not is_pending.any():
            break
        modal_bin = np.bincount(bin_indices, weights * is_pending).argmax()
        color = np.median(pixels[is_pending & (bin_indices == modal_bin)], axis=0)
        distances = norm(pixels - color, axis=1)
        is_member = is_pending & (distances <= radius)
        is_pending &= ~is_member
        # Where two strokes meet, their mixture is neither one color nor most of a stroke.
        areas = np.bincount(strokes, is_member)
        min_peak_area = _MIN_PEAK_FRACTION * (distances[is_interior] <= radius).sum()
        is_peak = (distances[is_member] <= radius / 3).sum() >= max(min_peak_area, _MIN_AREA)
        if not ((areas > min_areas) & (is_peak | (areas > interior_areas / 2))).any():
            continue
        colors.append(color)
        residuals = _compute_segment_distances(pixels, background, color)
        is_blend = (areas > 0)[strokes] & (residuals <= radius)
        is_pending &= ~is_blend
        is_best = is_blend & ((color_costs := residuals + distances / 4) < costs)
        color_indices[is_best] = len(colors) * (distances < max_distances)[is_best]
        costs[is_best] = color_costs[is_best]
    return color_indices, np.isinf(costs), colors


def _compute_segment_distances(pixels: Array, start: Array, end: Array) -> Array:
    """Return the RGB distance of `pixels` to the segment from `start` to just beyond `end`."""
    direction, offsets = end - start, pixels - start
    positions = (offsets * direction).sum(axis=-1) / ((direction * direction).sum(axis=-1) + 1)
    projections = positions.clip(0, _MAX_OVERSHOOT)[..., None] * direction
    return np.asarray(norm(offsets - projections, axis=-1))
