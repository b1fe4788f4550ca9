"""Local differential attributes at every second pixel, at a fine and a coarse scale.

A jet is the value, gradient and Hessian at a point. The attributes are rotation-invariant ratios
and angles of jets. An orientation is represented by the cosine and sine of twice its angle.
"""

from collections.abc import Iterator

import numpy as np

from topotex._core.arrays import Array
from topotex._core.jit import as_index, jit_inline, jit_kernel, jit_reduction
from topotex.features.image.pooling import (
    FOURFOLD_SOFTNESS,
    TABLE_LENGTH,
    TWOFOLD_SOFTNESS,
    Table,
)
from topotex.preprocessing.filters import apply_gaussian

# Attribute name -> its low, middle and high knots. The names are part of the column names.
KNOTS = {
    "slope": (0.25, 0.67, 0.93),
    "spot": (-0.69, 0.0, 0.69),
    "bend": (-0.48, 0.0, 0.48),  # Curvature along the gradient minus curvature across it.
    "coarse_slope": (0.23, 0.65, 0.92),
    "coarse_spot": (-0.71, 0.0, 0.71),
    "coarse_saddle": (0.13, 0.41, 0.73),
    "coarse_bend": (-0.49, 0.0, 0.49),
    "persistence": (-0.19, 0.8, 0.94),  # The cosine between the two gradients.
    "fineness": (0.31, 0.5, 0.7),
    "contrast": (0.65, 1.05, 1.4),
    "prominence": (0.75, 1.16, 1.48),  # Contrast relative to the neighborhood.
    "level": (-1.2, 0.0, 1.2),
    "coherence": (0.12, 0.43, 0.89),  # Of the structure tensor.
    "local_alignment": (-0.8, 0.67, 0.99),
    "alignment": (-0.68, 0.27, 0.89),  # With the dominant orientation of the image.
    "grid_alignment": (-0.7, 0.12, 0.83),  # With the dominant orthogonal pair of orientations.
}

_FINE_SIGMA = 0.7  # Pixels.
_COARSE_SIGMA = 1.7  # Pixels.
_TENSOR_SIGMA = 2.0  # Patches, which are two pixels apart.
_MASK_SIGMA = 2.0  # Pixels.
_COVERAGE_SLOPE = 10  # A patch's weight falls from 1 to 0 as 1/10 of its support is masked.
_CURVATURE_GAIN = np.float32(0.6)  # Of second derivatives relative to first derivatives.
_GRADIENT_FLOOR = np.float32(0.015)  # Local deviations per pixel. Regularizes the ratios.
_ATTRIBUTE_COUNT = len(KNOTS)
_CHUNK_LENGTH = 256  # Patches. A constant size lets LLVM prove that buffer rows do not alias.
_VALUE, _X, _Y, _LAPLACIAN, _AXIAL_SADDLE, _DIAGONAL_SADDLE = range(6)


def generate_patch_tables(gray: Array, mask: Array | None) -> Iterator[Table]:
    """Yield tables of patch weights and attributes. Patches outside `mask` have zero weight."""
    smooth = apply_gaussian(gray, _COARSE_SIGMA, 2, centered=True)
    shape = tuple(max(side - 2, 0) for side in smooth.shape)
    weights = np.ones(shape, np.float32)
    if not weights.size:
        return
    if mask is not None:
        coverage = apply_gaussian(mask, _MASK_SIGMA, 2, centered=True)[1:-1, 1:-1]
        weights = np.clip(coverage * _COVERAGE_SLOPE - (_COVERAGE_SLOPE - 1), 0, 1)
    fine, coarse = np.empty((2, 6, *shape), np.float32)
    _compute_jets(apply_gaussian(gray, _FINE_SIGMA, centered=True), 2, fine)
    _compute_jets(smooth, 1, coarse)
    fine, coarse, weights = fine.reshape(6, -1), coarse.reshape(6, -1), weights.ravel()
    tensors = np.empty((3, len(weights)), np.float32)
    dominant = _compute_orientations(fine, weights, tensors)
    for tensor in tensors:
        tensor[:] = apply_gaussian(tensor.reshape(shape), _TENSOR_SIGMA).ravel()
    for first in range(0, len(weights), TABLE_LENGTH):
        chunk_weights = weights[first : first + TABLE_LENGTH]
        table = np.empty((_ATTRIBUTE_COUNT, len(chunk_weights)), np.float32)
        _fill_table(fine, coarse, tensors, first, dominant, chunk_weights, table)
        yield chunk_weights, table


@jit_kernel
def _compute_jets(plane: Array, step: int, jets: Array) -> None:
    """Differentiate at every `step`-th pixel but the outermost, with near-isotropic stencils."""
    width = jets.shape[2]
    window = np.empty((9, _CHUNK_LENGTH), np.float32)
    out = np.empty((6, _CHUNK_LENGTH), np.float32)
    four, twelfth, half = np.float32(4), np.float32(1 / 12), np.float32(0.5)
    for y in range(jets.shape[1]):
        for start in range(0, width, _CHUNK_LENGTH):
            count = min(_CHUNK_LENGTH, width - start)
            for k in range(9):
                row = plane[(y + 1) * step + k // 3 - 1, (start + 1) * step + k % 3 - 1 :]
                if step == 1:
                    for n in range(count):
                        window[k, n] = row[n]
                else:
                    for n in range(count):
                        window[k, n] = row[as_index(2 * n)]
            for n in range(count):
                north, west, east, south = window[1, n], window[3, n], window[5, n], window[7, n]
                diagonal, antidiagonal = window[8, n] - window[0, n], window[2, n] - window[6, n]
                mixed_derivative = (window[8, n] + window[0, n]) - (window[2, n] + window[6, n])
                out[_VALUE, n] = window[4, n]
                out[_X, n] = (four * (east - west) + (diagonal + antidiagonal)) * twelfth
                out[_Y, n] = (four * (south - north) + (diagonal - antidiagonal)) * twelfth
                out[_LAPLACIAN, n] = (
                    east + west + (north + south) - four * window[4, n]
                ) * _CURVATURE_GAIN
                out[_AXIAL_SADDLE, n] = (east + west - (north + south)) * _CURVATURE_GAIN
                out[_DIAGONAL_SADDLE, n] = mixed_derivative * half * _CURVATURE_GAIN
            for k in range(6):
                target = jets[k, y, start:]
                for n in range(count):
                    target[n] = out[k, n]


@jit_reduction
def _compute_orientations(jets: Array, weights: Array, tensors: Array) -> Array:
    """Fill the structure `tensors`, and return the dominant 2-fold and 4-fold orientations."""
    gradient_x, gradient_y = jets[_X], jets[_Y]
    energy, cosine, sine = tensors[0], tensors[1], tensors[2]
    for n in range(len(weights)):
        x, y = gradient_x[n], gradient_y[n]
        energy[n], cosine[n], sine[n] = x * x + y * y, x * x - y * y, (x + x) * y
    total, cos2, sin2, cos4, sin4 = 1e-9, 0.0, 0.0, 0.0, 0.0
    for n in range(len(weights)):
        length = np.sqrt(energy[n]) + _GRADIENT_FLOOR
        inverse = np.float32(1) / (length * length)
        c, s, weight = cosine[n] * inverse, sine[n] * inverse, length * weights[n]
        total, cos2, sin2 = total + weight, cos2 + weight * c, sin2 + weight * s
        cos4, sin4 = cos4 + weight * (c * c - s * s), sin4 + weight * (c + c) * s
    twofold, fourfold = (
        np.hypot(cos2, sin2) + TWOFOLD_SOFTNESS * total,
        np.hypot(cos4, sin4) + FOURFOLD_SOFTNESS * total,
    )
    dominant = np.empty(4, np.float32)
    dominant[0], dominant[1] = cos2 / twofold, sin2 / twofold
    dominant[2], dominant[3] = cos4 / fourfold, sin4 / fourfold
    return dominant


@jit_inline
def _compute_jet_norms(jet: Array, n: int) -> tuple[float, float, float]:
    """Return the norms of the gradient, the saddle component and all derivatives of jet `n`."""
    slope = jet[_X, n] * jet[_X, n] + jet[_Y, n] * jet[_Y, n]
    saddle = (
        jet[_AXIAL_SADDLE, n] * jet[_AXIAL_SADDLE, n]
        + jet[_DIAGONAL_SADDLE, n] * jet[_DIAGONAL_SADDLE, n]
    )
    total_norm = np.sqrt(slope + saddle + jet[_LAPLACIAN, n] * jet[_LAPLACIAN, n]) + _GRADIENT_FLOOR
    return np.sqrt(slope), np.sqrt(saddle), total_norm


@jit_kernel
def _fill_table(
    fine_jets: Array,
    coarse_jets: Array,
    tensors: Array,
    first: int,
    dominant: Array,
    weights: Array,
    table: Array,
) -> None:
    """Fill `table` in `KNOTS` order from patch `first` on, and scale `weights` by contrast."""
    fine, coarse = (
        np.empty((6, _CHUNK_LENGTH), np.float32),
        np.empty((6, _CHUNK_LENGTH), np.float32),
    )
    tensor, out = (
        np.empty((3, _CHUNK_LENGTH), np.float32),
        np.empty((_ATTRIBUTE_COUNT, _CHUNK_LENGTH), np.float32),
    )
    cos2, sin2, cos4, sin4 = dominant[0], dominant[1], dominant[2], dominant[3]
    floor = _GRADIENT_FLOOR * _GRADIENT_FLOOR
    for start in range(0, len(weights), _CHUNK_LENGTH):
        count = min(_CHUNK_LENGTH, len(weights) - start)
        for source, buffer in ((fine_jets, fine), (coarse_jets, coarse), (tensors, tensor)):
            for k in range(len(source)):
                values = source[k, first + start :]
                for n in range(count):
                    buffer[k, n] = values[n]
        for n in range(count):
            x, y = fine[_X, n], fine[_Y, n]
            slope, _, fine_norm = _compute_jet_norms(fine, n)
            coarse_slope, coarse_saddle, coarse_norm = _compute_jet_norms(coarse, n)
            c, s = (x * x - y * y) / (slope * slope + floor), (x + x) * y / (slope * slope + floor)
            energy = tensor[0, n] + floor
            anisotropy = np.sqrt(tensor[1, n] * tensor[1, n] + tensor[2, n] * tensor[2, n])
            out[0, n] = slope / fine_norm
            out[1, n] = fine[_LAPLACIAN, n] / fine_norm
            out[2, n] = (c * fine[_AXIAL_SADDLE, n] + s * fine[_DIAGONAL_SADDLE, n]) / fine_norm
            out[3, n] = coarse_slope / coarse_norm
            out[4, n] = coarse[_LAPLACIAN, n] / coarse_norm
            out[5, n] = coarse_saddle / coarse_norm
            out[6, n] = (
                c * coarse[_AXIAL_SADDLE, n] + s * coarse[_DIAGONAL_SADDLE, n]
            ) / coarse_norm
            out[7, n] = (x * coarse[_X, n] + y * coarse[_Y, n]) / (
                (slope + _GRADIENT_FLOOR) * (coarse_slope + _GRADIENT_FLOOR)
            )
            out[8, n] = fine_norm / (fine_norm + coarse_norm)
            out[9, n] = np.sqrt(fine_norm + coarse_norm)
            out[10, n] = np.sqrt(fine_norm / np.sqrt(energy))
            out[11, n] = fine[_VALUE, n]
            out[12, n] = anisotropy / energy
            out[13, n] = (c * tensor[1, n] + s * tensor[2, n]) / (anisotropy + floor)
            out[14, n] = c * cos2 + s * sin2
            out[15, n] = (c * c - s * s) * cos4 + (c + c) * s * sin4
        for k in range(_ATTRIBUTE_COUNT):
            target = table[k, start:]
            for n in range(count):
                target[n] = out[k, n]
        for n in range(count):
            weights[as_index(start + n)] *= out[9, n]
