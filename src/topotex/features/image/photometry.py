"""Absolute brightness, contrast and color, which the texture blocks normalize away."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex.preprocessing.pyramid import Pyramid

LUMINANCE_OCTAVE_COUNT = 5
_CHROMA_OCTAVE_COUNT = 3  # Starting at octave 1.
_HISTOGRAM_OCTAVE = 1
_HISTOGRAM_BIN_COUNT = 8  # Linear bins whose centers span black to white.
_HISTOGRAM_OVERSAMPLING = 32  # Hard bins per linear bin, from which those are accumulated.
_CHROMA_NAMES = ("red_green", "yellow_blue")

MEAN_COLUMN_NAMES = ("mean", *_CHROMA_NAMES)  # Proportional to the pixel values.
COLUMN_NAMES = (
    "mean",
    "log_deviation",
    *(f"histogram.{k}" for k in range(_HISTOGRAM_BIN_COUNT)),
    *_CHROMA_NAMES,
    *(
        f"{name}_gradient.octave{octave + 1}"
        for name in _CHROMA_NAMES
        for octave in range(_CHROMA_OCTAVE_COUNT)
    ),
)

_RELATIVE_FLOOR = 0.002  # Of the brightness. Added to a contrast before its logarithm.
_ABSOLUTE_FLOOR = 1e-20  # Of full scale. Keeps the logarithms of a black image finite.


class Photometry(NamedTuple):
    """The statistics of one image, as fractions of the full scale of its dtype."""

    mean: float
    deviation: float
    gradients: Array  # Root mean square neighbor differences of luminance, by octave.
    chroma_means: Array  # (2,)
    chroma_gradients: Array  # (2, octave count)


def measure_photometry(
    mean: float, deviation: float, energies: Array, chroma: Sequence[Pyramid]
) -> Photometry:
    """Convert the gradient `energies` and `chroma` pyramids from units of `deviation`."""
    chroma_means, chroma_gradients = np.zeros(2), np.zeros((2, _CHROMA_OCTAVE_COUNT))
    for index, octaves in enumerate(chroma):
        chroma_means[index] = octaves[0].gray.sum() / max(octaves[0].valid_pixel_count, 1)
        for octave in range(_CHROMA_OCTAVE_COUNT):
            chroma_gradients[index, octave] = octaves[octave].compute_gradient_energy()
    return Photometry(
        mean,
        deviation,
        deviation * np.sqrt(energies),
        deviation * chroma_means,
        deviation * np.sqrt(chroma_gradients),
    )


def compute_photometric_columns(pyramid: Pyramid, photometry: Photometry) -> Array:
    """Return the values of `COLUMN_NAMES`. Means pass through arcsinh, to bound float images."""
    floor = _RELATIVE_FLOOR * (abs(photometry.mean) + photometry.deviation) + _ABSOLUTE_FLOOR
    return np.concatenate(
        [
            [np.arcsinh(photometry.mean), np.log(photometry.deviation + floor)],
            np.sqrt(_compute_histogram(pyramid, photometry)),
            np.arcsinh(photometry.chroma_means),
            np.log1p(photometry.chroma_gradients.ravel() / floor),
        ]
    )


def _compute_histogram(pyramid: Pyramid, photometry: Photometry) -> Array:
    """Return the fraction of the luminance values in each linear bin."""
    gray, _, mask = pyramid[_HISTOGRAM_OCTAVE]
    values = (gray if mask is None else gray[mask]).ravel().astype(float)
    last = (_HISTOGRAM_BIN_COUNT - 1) * _HISTOGRAM_OVERSAMPLING
    values *= last * photometry.deviation
    values += last * photometry.mean + 0.5
    counts = np.bincount(values.clip(0, last, out=values).astype(np.intp), minlength=last + 1)
    offsets = np.arange(last + 1) / _HISTOGRAM_OVERSAMPLING - np.c_[:_HISTOGRAM_BIN_COUNT]
    return np.asarray(np.maximum(1 - abs(offsets), 0) @ counts / max(len(values), 1))
