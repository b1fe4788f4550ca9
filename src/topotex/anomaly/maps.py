"""Combine the experts' scores into an anomaly map, and outline the defects in it."""

from collections.abc import Sequence

import numpy as np

from topotex._core.arrays import Array
from topotex.anomaly.blocks import is_block_measurable
from topotex.anomaly.cells import CELL_SIDE, CellStatistics
from topotex.anomaly.experts import Expert
from topotex.anomaly.grids import upsample_cells
from topotex.preprocessing.filters import apply_gaussian

_SCORE_SIGMA = 0.7  # Cells of the expert's grid.
_SCORE_OFFSET = 0.5  # Makes the scores of nearly all good cells positive before they are cubed.
_CLOSING_SIDE = 19  # Cells.
_CLOSING_WEIGHT = 0.5
_MAX_CLOSING_SCORE = 2.0  # About a threshold, so that the closing does not join strong defects.
_PEAK_FRACTION = 0.5
_PEAK_WINDOW_SIDE = 129  # Pixels.


def compute_cell_map(statistics: CellStatistics, experts: Sequence[Expert]) -> Array:
    """Return the (rows, columns) weighted cubic mean of the experts' scores.

    A large defect is often most conspicuous at its outline. Blending in a morphological closing
    raises its interior, and leaves the maximum unchanged.
    """
    from scipy.ndimage import grey_closing

    grid_shape = statistics.coverage.shape[1:]
    total = np.zeros(grid_shape, np.float32)
    experts = [expert for expert in experts if is_block_measurable(statistics, expert.config)]
    for expert in experts:
        scores = apply_gaussian(expert.compute_scores(statistics), _SCORE_SIGMA)
        scores = upsample_cells(scores, grid_shape, expert.config.stride)
        total += expert.config.weight * np.maximum(scores + _SCORE_OFFSET, 0) ** 3
    combined = np.cbrt(total / sum(expert.config.weight for expert in experts))
    closed = np.minimum(grey_closing(combined, _CLOSING_SIDE), _MAX_CLOSING_SCORE)
    return np.asarray(combined + _CLOSING_WEIGHT * np.maximum(closed - combined, 0))


def expand_cell_map(cell_map: Array, shape: tuple[int, int], mask: Array | None) -> Array:
    """Return the (H, W) interpolation of `cell_map`, with 0 in masked pixels."""
    anomaly_map = upsample_cells(cell_map, shape, CELL_SIDE)
    if mask is not None:
        anomaly_map *= mask
    return anomaly_map


def segment_defects(anomaly_map: Array, threshold: float) -> Array:
    """Return the pixels above `threshold` that also exceed half of the nearby peak.

    Pooling spreads a strong defect's score far beyond its outline. The second condition keeps the
    mask near the full width at half maximum. A component without a local maximum is only the far
    slope of a peak outside the window, and is dropped.
    """
    from scipy.ndimage import label, maximum_filter

    defects = anomaly_map > np.float64(threshold)
    if not defects.any():
        return defects
    defects &= anomaly_map > _PEAK_FRACTION * maximum_filter(anomaly_map, _PEAK_WINDOW_SIDE)
    labels, component_count = label(defects)
    has_peak = np.zeros(component_count + 1, bool)
    has_peak[labels[defects & (anomaly_map == maximum_filter(anomaly_map, 3))]] = True
    return np.asarray(has_peak[labels])
