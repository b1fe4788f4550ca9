"""Sparse filter banks, and the mean squares of their responses in the cells of a grid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex._core.jit import as_index, jit_reduction

LINE_ANGLES = np.arange(8) * np.pi / 8  # Radians, from the x axis toward the y axis.

_LINE_SIGMA = 5.0  # Pixels, along the line.
_LINE_TAP_POSITIONS = range(-8, 9, 2)  # Pixels, along the line.
_LINE_FLANK_DISTANCE = 1.2  # Pixels, across the line.
_COSINE_SIDE = 4  # Pixels.
_TAPS_PER_PASS = 4  # The unroll factor of `_accumulate_energies`, which must divide a tap count.


class FilterBank(NamedTuple):
    """F filters of T taps each."""

    offsets: Array  # (F, T, 2) int64: the row and column of a tap, relative to the output pixel.
    weights: Array  # (F, T) float32.

    @property
    def radius(self) -> int:
        return int(np.abs(self.offsets).max())


def _build_cosine_bank() -> FilterBank:
    """Return the 15 basis functions of the 4x4 discrete cosine transform that have zero mean."""
    samples = np.arange(_COSINE_SIDE)
    basis = np.cos(np.pi * np.outer(samples, samples + 0.5) / _COSINE_SIDE)
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    weights = np.kron(basis, basis)[1:].astype(np.float32)
    offsets = np.array(list(np.ndindex(_COSINE_SIDE, _COSINE_SIDE))) - (_COSINE_SIDE - 1) // 2
    return FilterBank(np.tile(offsets, (len(weights), 1, 1)), weights)


def _build_line_bank() -> FilterBank:
    """Return second differences across each of `LINE_ANGLES`, averaged along that angle."""
    positions = np.array(_LINE_TAP_POSITIONS)
    profile = np.exp(-0.5 * (positions / _LINE_SIGMA) ** 2)
    along = np.column_stack([np.sin(LINE_ANGLES), np.cos(LINE_ANGLES)])[:, None]
    centers = np.rint(positions[:, None] * along)
    flank = np.rint(_LINE_FLANK_DISTANCE * along[..., ::-1] * [1, -1])
    offsets = np.concatenate([centers - flank, centers, centers + flank], axis=1)
    weights = np.tile(np.kron([1, -2, 1], profile / profile.sum()), (len(LINE_ANGLES), 1))
    padding = (0, -weights.shape[1] % _TAPS_PER_PASS)
    return FilterBank(
        np.pad(offsets, ((0, 0), padding, (0, 0))).astype(np.int64),
        np.pad(weights, ((0, 0), padding)).astype(np.float32),
    )


COSINE_BANK = _build_cosine_bank()
LINE_BANK = _build_line_bank()


def compute_cell_energies(
    plane: Array, is_valid: Array, bank: FilterBank, cell_side: int, grid_shape: Sequence[int]
) -> Array:
    """Return (F, 2, rows, columns): the mean squares of positive and of negative responses.

    Responses count as 0 where `is_valid`, (H, W) bool, is false. The border of `plane` is
    mirrored. The last cell along each axis extends to that border.
    """
    radius = bank.radius
    padded = np.pad(plane, radius, mode="symmetric")
    offsets = (bank.offsets + radius) @ np.array([padded.shape[1], 1])
    energies = np.empty((len(offsets), 2, *grid_shape), np.float32)
    _accumulate_energies(
        padded.ravel(), padded.shape[1], is_valid, offsets, bank.weights, cell_side, energies
    )
    return energies


@jit_reduction
def _accumulate_energies(
    padded: Array,
    row_stride: int,
    is_valid: Array,
    offsets: Array,
    weights: Array,
    cell_side: int,
    energies: Array,
) -> None:
    """Filter one row at a time, and sum squared responses down the columns of each row of cells.

    No response plane is stored, and every loop over `width` vectorizes.
    """
    height, width = is_valid.shape
    row_count, column_count = energies.shape[2:]
    response = np.empty(width, np.float32)
    positive, negative = np.empty(width, np.float32), np.empty(width, np.float32)
    for row in range(row_count):
        top = row * cell_side
        bottom = height if row == row_count - 1 else top + cell_side
        for index in range(len(offsets)):
            positive.fill(0)
            negative.fill(0)
            for y in range(top, bottom):
                response.fill(0)
                for tap in range(0, offsets.shape[1], _TAPS_PER_PASS):
                    start_0 = as_index(y * row_stride + offsets[index, tap])
                    start_1 = as_index(y * row_stride + offsets[index, tap + 1])
                    start_2 = as_index(y * row_stride + offsets[index, tap + 2])
                    start_3 = as_index(y * row_stride + offsets[index, tap + 3])
                    weight_0, weight_1 = weights[index, tap], weights[index, tap + 1]
                    weight_2, weight_3 = weights[index, tap + 2], weights[index, tap + 3]
                    for x in range(as_index(width)):
                        response[x] += (
                            weight_0 * padded[start_0 + x]
                            + weight_1 * padded[start_1 + x]
                            + weight_2 * padded[start_2 + x]
                            + weight_3 * padded[start_3 + x]
                        )
                for x in range(width):
                    value = response[x] * np.float32(is_valid[y, x])
                    rectified = value if value > 0 else np.float32(0)
                    remainder = value - rectified
                    positive[x] += rectified * rectified
                    negative[x] += remainder * remainder
            for column in range(column_count):
                left = column * cell_side
                right = width if column == column_count - 1 else left + cell_side
                positive_sum = negative_sum = np.float32(0)
                for x in range(left, right):
                    positive_sum += positive[as_index(x)]
                    negative_sum += negative[as_index(x)]
                area = np.float32((right - left) * (bottom - top))
                energies[index, 0, row, column] = positive_sum / area
                energies[index, 1, row, column] = negative_sum / area
