"""Data bars: the rows of text and scale bar at the bottom of an electron micrograph."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array

MAX_BAR_FRACTION = 0.3  # Of the image height.

_MIN_FLAT_FRACTION = 0.85  # Of the bar's top row, which has one value.
_MIN_EDGE_FRACTION = 0.1  # Of the top row, differing from the row above.
_PADDING_ROW_COUNT = 4  # Top rows of a bar, of which two adjacent ones are equal.
_MIN_REPEATED_FRACTION = 0.998  # Of the pixels in those two rows.
_MAX_BAR_INSET = 0.05  # Of the width, showing specimen on each side of the bar.
_MIN_BACKGROUND_FRACTION = 0.3  # Of a row in the bar.
_MIN_BAR_ROW_FRACTION = 0.8  # Of the bar's rows, showing its background; others are lines.
_MAX_BACKGROUND_RATIO = 0.8  # Background fraction above a bar without an outline, to that in it.
_MAX_MARGIN_FRACTION = 0.15  # Of the searched rows, between the bar and the last row.
_MIN_TEXT_CONTRAST = 0.3  # Fraction of the bar's value range.
_MIN_GLYPH_HEIGHT = 5  # Pixels.
_MIN_RUNS_PER_ROW = 1.3  # Mean over a glyph's rows. A blob or a line has 1, and "0" nearly 2.
_MIN_GLYPH_COUNT = 3  # With the same top and bottom rows.
_MIN_GLYPH_FRACTION = 0.15  # Of the connected components.
_LOSSY_TOLERANCE = 24  # 8-bit levels of JPEG ringing.
_SAMPLE_COLUMN_COUNT = 64
_MAX_BAR_HEIGHT = 1 / 5  # Of the width.
_NOMINAL_BAR_HEIGHT = 1 / 20  # Of the width: 64 rows in a Hitachi image of 1280 columns.


class DataBar(NamedTuple):
    """What an instrument's metadata says about its data bar."""

    row_count: int | None = None  # None if the bar is drawn over the image, at an unknown row.
    is_declared: bool = False  # Whether the metadata confirms that a drawn bar is present.


def detect_data_bar(strip: Array, *, is_declared: bool = False, lossy: bool = False) -> int:
    """Return the number of rows from the top of a drawn data bar to the bottom of `strip`.

    `strip` is the bottom MAX_BAR_FRACTION of an image. A bar begins at a straight horizontal
    edge, has a background of one value down to nearly the last row, and contains text. Detector
    noise keeps specimen rows from having one value, and a saturated region has no text. A
    declared bar needs no legible text.
    """
    strip = strip if strip.ndim == 2 else strip[..., min(1, strip.shape[2] - 1)]
    height, width = strip.shape
    tolerance = _LOSSY_TOLERANCE if lossy else 0
    sample = strip[:, :: max(width // _SAMPLE_COLUMN_COUNT, 1)].astype(np.float32)
    row_values = np.sort(sample, axis=1)[:, sample.shape[1] // 2, None]
    is_flat = (abs(sample - row_values) <= tolerance).mean(axis=1) >= _MIN_FLAT_FRACTION
    is_edge = (abs(sample[1:] - sample[:-1]) > tolerance).mean(axis=1) >= _MIN_EDGE_FRACTION
    nominal_height = round(width * _NOMINAL_BAR_HEIGHT)
    if is_declared and 0 < nominal_height < height:
        is_edge[-nominal_height] = True  # A black bar below a black specimen region has no edge.
    block_heights, max_margin = [], height * _MAX_MARGIN_FRACTION
    for top in map(int, np.flatnonzero(is_flat[1:] & is_edge) + 1):
        if (block := _find_block(strip[top:], sample[top:], max_margin, tolerance)) is None:
            continue
        rows, background = block
        # A clipped specimen can resemble text, but it has as much background above the edge.
        is_background = abs(sample - background) <= tolerance
        ratio = is_background[:top].mean() / is_background[top:].mean()
        has_outline = abs(row_values[top, 0] - background) > tolerance
        if (has_outline or ratio < _MAX_BACKGROUND_RATIO) and _has_text(*block, tolerance):
            return len(strip) - top
        if is_declared and (abs(rows - np.float32(background)) > tolerance).any():
            block_heights.append(height - top)
    return min(block_heights, key=lambda count: abs(count - nominal_height), default=0)


def _find_block(
    rows: Array, sample: Array, max_margin: float, tolerance: float
) -> tuple[Array, float] | None:
    """Return the `rows` of a uniform background and its value. `sample` has fewer columns."""
    is_plausible_height = _MIN_GLYPH_HEIGHT < len(rows) <= rows.shape[1] * _MAX_BAR_HEIGHT
    if not (is_plausible_height and _is_padding(rows[:_PADDING_ROW_COUNT], tolerance)):
        return None
    background = np.sort(sample, axis=None)[sample.size // 2]
    is_bar_row = (abs(sample - background) <= tolerance).mean(axis=1) >= _MIN_BACKGROUND_FRACTION
    bar_height = len(rows) - int(is_bar_row[::-1].argmax())
    if (
        len(rows) - bar_height > max_margin
        or is_bar_row[:bar_height].mean() < _MIN_BAR_ROW_FRACTION
    ):
        return None
    return rows[:bar_height], float(background)


def _is_padding(rows: Array, tolerance: float) -> bool:
    """Return whether two adjacent `rows` are equal, as in the margin of a bar."""
    inset = int(rows.shape[1] * _MAX_BAR_INSET)
    steps = np.diff(rows[:, inset : rows.shape[1] - inset].astype(np.float32), axis=0)
    return bool((abs(steps) <= tolerance).mean(axis=1).max(initial=0) >= _MIN_REPEATED_FRACTION)


def _has_text(rows: Array, background: float, tolerance: float) -> bool:
    """Return whether `rows` have a line of glyphs: branched or hollow shapes on one baseline."""
    from scipy import ndimage

    min_contrast = max(_MIN_TEXT_CONTRAST * (float(rows.max()) - float(rows.min())), 2 * tolerance)
    is_text = abs(rows - np.float32(background)) > min_contrast
    components, component_count = ndimage.label(is_text, np.ones((3, 3)))
    is_run_start = is_text[:, 1:] > is_text[:, :-1]
    run_counts = np.bincount(components[:, 1:][is_run_start], minlength=component_count + 1)
    spans = [span for span, _ in ndimage.find_objects(components)]
    glyph_counts = Counter(
        span
        for span, run_count in zip(spans, run_counts[1:], strict=True)
        if _MIN_GLYPH_HEIGHT <= span.stop - span.start <= run_count / _MIN_RUNS_PER_ROW
        and 0 < span.start < span.stop < len(rows)
    )
    aligned_counts = [count for count in glyph_counts.values() if count > 1]
    is_mostly_text = sum(aligned_counts) >= _MIN_GLYPH_FRACTION * len(spans)
    return is_mostly_text and max(aligned_counts, default=0) >= _MIN_GLYPH_COUNT
