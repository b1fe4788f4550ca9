"""Local derivatives and pooled texture energies of one plane, each in its own pyramid octave."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex._core.jit import jit_inline, jit_kernel
from topotex.preprocessing.filters import apply_gaussian
from topotex.preprocessing.planes import Planes
from topotex.preprocessing.pyramid import Pyramid

COARSEST_OCTAVE = 5

_PYRAMID_SIGMA = 1.2  # Pixels of the finer octave.
_FIRST_OCTAVE_SIGMA = 1.0  # Pixels. Lower than the pyramid's, to preserve thin structures.
_NOISE_SIGMA = 0.7  # Pixels. Smoothing before the energies of octave 0.
_ENERGY_OCTAVE_COUNT = 3
_POOLING_OCTAVE_COUNT = 2  # Pooled versions of each energy, 4 and 8 times as coarse as it is.
_LAST_SHARP_OCTAVE = 2


class FeatureKind(NamedTuple):
    """How a feature counts in distances, and how it responds to a change of exposure."""

    weight: float  # Of the standardized feature.
    gain_exponent: float  # An intensity gain g multiplies the feature by g to this power.
    is_level: bool = False  # Whether an intensity offset shifts the feature.


_SHARP_LEVEL = FeatureKind(0.35, 1.0, is_level=True)
_SMOOTH_LEVEL = FeatureKind(0.22, 1.0, is_level=True)
_DERIVATIVE = FeatureKind(0.24, 1.0)
_ENERGY = FeatureKind(0.18, 0.5)
_CHROMA_LEVEL = FeatureKind(0.17, 1.0, is_level=True)
_CHROMA_GRADIENT = FeatureKind(0.16, 1.0)


class FeaturePlane(NamedTuple):
    """One feature, whose pixel ``i`` lies at pixel ``i * 2**octave`` of the image."""

    octave: int
    kind: FeatureKind
    values: Array


def downsample_first_octave(plane: Array) -> Array:
    """Return octave 1 of `plane`."""
    return apply_gaussian(plane, _FIRST_OCTAVE_SIGMA, 2)


def generate_texture_features(plane: Array) -> Iterator[FeaturePlane]:
    """Yield the level, gradient and Hessian eigenvalues in each octave, then the energies."""
    pyramid = Pyramid(Planes(downsample_first_octave(plane)), _PYRAMID_SIGMA)
    for octave in range(1, COARSEST_OCTAVE + 1):
        level = pyramid[octave - 1].gray
        kind = _SHARP_LEVEL if octave <= _LAST_SHARP_OCTAVE else _SMOOTH_LEVEL
        yield FeaturePlane(octave, kind, level)
        for derivative in compute_derivatives(level):
            yield FeaturePlane(octave, _DERIVATIVE, derivative)
    for octave in range(_ENERGY_OCTAVE_COUNT):
        source = pyramid[octave - 1].gray if octave else apply_gaussian(plane, _NOISE_SIGMA)
        energies = list(compute_energies(source))
        for pooled_octave in range(octave + 2, octave + 2 + _POOLING_OCTAVE_COUNT):
            energies = [apply_gaussian(energy, _PYRAMID_SIGMA, 2) for energy in energies]
            *magnitudes, axial, diagonal = energies
            for values in (*magnitudes, np.sqrt(axial * axial + diagonal * diagonal)):
                yield FeaturePlane(pooled_octave, _ENERGY, values)


def generate_chroma_features(first_octave: Array) -> Iterator[FeaturePlane]:
    """Yield the level and gradient magnitude in each octave, from octave 1 of a chroma plane."""
    pyramid = Pyramid(Planes(first_octave), _PYRAMID_SIGMA)
    for octave in range(1, COARSEST_OCTAVE + 1):
        level = pyramid[octave - 1].gray
        yield FeaturePlane(octave, _CHROMA_LEVEL, level)
        yield FeaturePlane(octave, _CHROMA_GRADIENT, compute_derivatives(level)[0])


def compute_derivatives(plane: Array) -> Array:
    """Return (3, H, W): twice the gradient magnitude and twice both Hessian eigenvalues."""
    derivatives = np.empty((3, *plane.shape), np.float32)
    _fill_derivatives(pad_edges(plane), derivatives)
    return derivatives


def compute_energies(plane: Array) -> Array:
    """Return six rectified responses, averaged over blocks of 2x2 pixels.

    They are the square roots of the gradient magnitude, of both signs of the Laplacian and of the
    Hessian's anisotropy, and the first of these times the cosine and the sine of twice the
    gradient's angle.
    """
    height, width = plane.shape
    energies = np.zeros((6, (height + 1) // 2, (width + 1) // 2), np.float32)
    _accumulate_energies(pad_edges(plane), energies)
    return energies


def pad_edges(plane: Array) -> Array:
    """Replicate the border by one pixel. `np.pad` takes longer than filtering a coarse octave."""
    padded = np.empty((plane.shape[0] + 2, plane.shape[1] + 2), np.float32)
    padded[1:-1, 1:-1], padded[0, 1:-1], padded[-1, 1:-1] = plane, plane[0], plane[-1]
    padded[:, 0], padded[:, -1] = padded[:, 1], padded[:, -2]
    return padded


@jit_inline
def _compute_curvatures(above: Array, row: Array, below: Array, x: int) -> tuple[float, float]:
    """Return the sum and the difference of the Hessian's eigenvalues at column ``x + 1``."""
    center = row[x + 1] + row[x + 1]
    xx, yy = row[x] + row[x + 2] - center, above[x + 1] + below[x + 1] - center
    xy = (below[x + 2] + above[x] - below[x] - above[x + 2]) * np.float32(0.5)
    return xx + yy, np.sqrt((xx - yy) * (xx - yy) + xy * xy)


@jit_kernel
def _fill_derivatives(padded: Array, derivatives: Array) -> None:
    for y in range(derivatives.shape[1]):
        above, row, below = padded[y], padded[y + 1], padded[y + 2]
        gradient, upper, lower = derivatives[0, y], derivatives[1, y], derivatives[2, y]
        for x in range(len(gradient)):
            dx, dy = row[x + 2] - row[x], below[x + 1] - above[x + 1]
            gradient[x] = np.sqrt(dx * dx + dy * dy)
        for x in range(len(gradient)):
            laplacian, anisotropy = _compute_curvatures(above, row, below, x)
            upper[x], lower[x] = laplacian + anisotropy, laplacian - anisotropy


@jit_kernel
def _accumulate_energies(padded: Array, energies: Array) -> None:
    """Compute one row of responses at a time. An odd size repeats its last row or column."""
    height, width = padded.shape[0] - 2, padded.shape[1] - 2
    responses = np.empty((6, width + 1), np.float32)
    edge, dark, bright = responses[0], responses[1], responses[2]
    bar, axial, diagonal = responses[3], responses[4], responses[5]
    for output_y in range(2 * energies.shape[1]):
        y = min(output_y, height - 1)
        above, row, below = padded[y], padded[y + 1], padded[y + 2]
        for x in range(width):
            dx, dy = row[x + 2] - row[x], below[x + 1] - above[x + 1]
            squared_magnitude = dx * dx + dy * dy
            edge[x] = root = np.sqrt(np.sqrt(squared_magnitude))
            gain = root / (squared_magnitude + np.float32(1e-20))
            axial[x], diagonal[x] = (dx * dx - dy * dy) * gain, (dx + dx) * dy * gain
        for x in range(width):
            laplacian, anisotropy = _compute_curvatures(above, row, below, x)
            root = np.sqrt(abs(laplacian))
            dark[x] = positive_root = root if laplacian > 0 else np.float32(0)
            bright[x], bar[x] = root - positive_root, np.sqrt(anisotropy)
        for k in range(6):
            response, sums = responses[k], energies[k, output_y >> 1]
            response[width] = response[width - 1]
            for x in range(len(sums)):
                sums[x] += np.float32(0.25) * (response[2 * x] + response[2 * x + 1])
