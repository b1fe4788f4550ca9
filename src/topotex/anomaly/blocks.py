"""Feature blocks: each turns cell statistics into one feature vector for each cell of its grid."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex.anomaly.cells import OCTAVE_COUNT, TOKEN_STRIDE, CellStatistics
from topotex.anomaly.filter_banks import LINE_ANGLES, FilterBank
from topotex.anomaly.grids import average_cells, filter_planes, smooth_planes

# The least deviation that a model assumes for a feature, however constant the good images are.
# Features with a coarser resolution are scaled to this one.
FEATURE_RESOLUTION = 1e-4

_CHROMA_RESOLUTION = 0.003  # Log ratio: under one level of 8-bit data.
_LOG_VARIANCE_RESOLUTION = 0.05
_POOLING_SIGMA = 0.7  # Cells of the block's grid.
_ACROSS_LINE_SIGMA = 0.5  # Cells.
_ALONG_LINE_SIGMA = 2.5  # Cells.
_ENERGY_EXPONENT = 0.3  # Makes energies near Gaussian, but keeps an excess conspicuous.
_RELATIVE_ENERGY_FLOOR = 0.02  # Of the median of an octave's weakest energy.
_MIN_ENERGY = 1e-12
_MIN_CHROMA_VARIANCE = 1e-4  # A deviation of 1%, which rounding and compression can cause.
_MIN_VALID_FRACTION = 0.1  # Of the unmasked area, in each octave of a block.
_MIN_COVERAGE = 0.25  # A cell with a smaller fraction of unmasked pixels is not scored.


class BlockConfig(NamedTuple):
    """The features of one expert, and the parameters of its model."""

    name: str  # A key of `_BLOCK_FUNCTIONS`.
    stride: int  # The side of this block's cells, in cells of `CellStatistics`.
    octaves: tuple[int, ...]
    border_width: int  # In this block's cells. Nearer to a border, cells have their own model.
    prototype_count: int  # With 1, the score is the Mahalanobis distance.
    weight: float  # In the power mean of the experts' scores.


DEFAULT_BLOCKS = (
    BlockConfig("lines", 1, (0, 1), 4, 32, 4.0),
    BlockConfig("lines", 2, (1, 2), 3, 1, 1.0),
    BlockConfig("energy", 1, (0,), 4, 1, 3.0),
    BlockConfig("color", 1, (), 4, 1, 0.5),
    BlockConfig("texture", 1, (0, 1, 2), 4, 32, 1.5),
    BlockConfig("texture", 2, (1, 2, 3), 2, 64, 1.0),
    BlockConfig("texture", 2, (0, 1), 2, 64, 1.5),
)
BACKBONE_BLOCK = BlockConfig("tokens", TOKEN_STRIDE, (), 2, 1, 7.0)


def compute_block(statistics: CellStatistics, config: BlockConfig) -> Array:
    """Return the (features, rows, columns) float32 array of one block."""
    return _BLOCK_FUNCTIONS[config.name](statistics, config)


def is_block_measurable(statistics: CellStatistics, config: BlockConfig) -> bool:
    """Return whether the unmasked regions are wide enough for the filters of the block."""
    return all(
        statistics.valid_fractions[octave] >= _MIN_VALID_FRACTION for octave in config.octaves
    )


def find_valid_cells(statistics: CellStatistics, stride: int) -> Array:
    """Return the (rows, columns) mask of the cells to score. At least one is true."""
    coverage = average_cells(statistics.coverage, stride)[0]
    return np.asarray(coverage >= min(_MIN_COVERAGE, coverage.max()))


def _select_octaves(energy: Array, config: BlockConfig) -> list[Array]:
    by_octave = energy.reshape(OCTAVE_COUNT, -1, *energy.shape[1:])
    return [by_octave[octave] for octave in config.octaves]


def _pool_cells(planes: Array, config: BlockConfig) -> Array:
    return smooth_planes(average_cells(planes, config.stride), _POOLING_SIGMA)


def _compute_line_block(statistics: CellStatistics, config: BlockConfig) -> Array:
    """Pool each line energy along its own angle, so that a long, faint crack adds up."""
    octaves = _select_octaves(statistics.line_energy, config)
    energy = np.concatenate([average_cells(octave, config.stride) for octave in octaves])
    pooled = filter_planes(smooth_planes(energy, _ACROSS_LINE_SIGMA), _build_line_pooling_bank())
    return np.power(pooled, _ENERGY_EXPONENT, out=pooled)


@cache
def _build_line_pooling_bank() -> FilterBank:
    """Return a Gaussian along each line angle, once for each polarity."""
    radius = int(2 * _ALONG_LINE_SIGMA)
    steps = np.arange(-radius, radius + 1)
    angles = np.repeat(LINE_ANGLES, 2)
    directions = np.column_stack([np.sin(angles), np.cos(angles)])
    offsets = np.rint(steps[:, None] * directions[:, None]).astype(np.int64)
    weights = np.exp(-0.5 * (steps / _ALONG_LINE_SIGMA) ** 2, dtype=np.float32)
    return FilterBank(offsets, np.tile(weights, (len(angles), 1)))


def _compute_energy_block(statistics: CellStatistics, config: BlockConfig) -> Array:
    """Return the local spectrum, on a scale that responds to added structure."""
    energy = np.concatenate(_select_octaves(statistics.cosine_energy, config))
    return _pool_cells(energy, config) ** _ENERGY_EXPONENT


def _compute_color_block(statistics: CellStatistics, config: BlockConfig) -> Array:
    color = _pool_cells(statistics.color, config)
    color[1:] *= FEATURE_RESOLUTION / _CHROMA_RESOLUTION
    return color


def _compute_texture_block(statistics: CellStatistics, config: BlockConfig) -> Array:
    """Return color and the log spectrum, which also responds to missing structure."""
    valid = find_valid_cells(statistics, config.stride)
    variance = _pool_cells(statistics.chroma_variance, config)
    log_variance = np.log(variance + _MIN_CHROMA_VARIANCE)
    log_variance *= FEATURE_RESOLUTION / _LOG_VARIANCE_RESOLUTION
    parts = [_compute_color_block(statistics, config), log_variance]
    for octave in _select_octaves(statistics.cosine_energy, config):
        energy = _pool_cells(octave, config)
        energy += _RELATIVE_ENERGY_FLOOR * np.median(energy.min(axis=0)[valid]) + _MIN_ENERGY
        parts.append(np.log(energy, out=energy))
    return np.concatenate(parts)


_BLOCK_FUNCTIONS: dict[str, Callable[[CellStatistics, BlockConfig], Array]] = {
    "lines": _compute_line_block,
    "energy": _compute_energy_block,
    "color": _compute_color_block,
    "texture": _compute_texture_block,
    "tokens": lambda statistics, _: statistics.tokens,
}
