"""Simulated micrographs of etched ductile cast iron, whose true phases are known."""

from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw
from scipy import ndimage, spatial

from topotex._core.arrays import Array
from topotex.io.image import Image
from topotex.io.labels import write_labels

FERRITE, PEARLITE, GRAPHITE = 1, 2, 3
PHASE_NAMES = {FERRITE: "ferrite", PEARLITE: "pearlite", GRAPHITE: "graphite"}
MICROGRAPH_COUNT = 3

_SHAPE = (384, 512)  # Pixels.
_PIXEL_SIZE = 0.8  # Micrometers.
_NODULE_CANDIDATE_COUNT = 60  # Those that would touch an earlier nodule are dropped.
_MEDIAN_NODULE_RADIUS = 13  # Pixels.
_NODULE_RADIUS_SPREAD = 0.33  # Standard deviation of the logarithm.
_MIN_NODULE_GAP = 14  # Pixels.
_GRAIN_COUNT = 420
_FERRITE_SHELL_WIDTH = (14, 6)  # Pixels; mean and standard deviation around a nodule.
_MIN_FERRITE_SHELL_WIDTH = 4  # Pixels.
_LAMELLA_SPACING_RANGE = (3.2, 6.5)  # Pixels.
_WARP = (10, 1.8)  # Pixels; correlation length and amplitude of the distortion of all boundaries.
# Fractions of the intensity range: each phase's mean, and the standard deviation between grains.
_FERRITE_INTENSITY, _PEARLITE_INTENSITY, _GRAPHITE_INTENSITY = (0.82, 0.025), (0.5, 0.07), 0.17
_LAMELLA_CONTRAST, _GRAIN_BOUNDARY_CONTRAST, _GRAPHITE_CONTRAST = 0.22, 0.25, 0.035
_OPTICAL_SIGMA = 0.65  # Pixels.
_NOISE_STD = 0.018  # Fraction of the intensity range.
_STROKES_PER_PHASE = 4
_BRUSH_WIDTH = 5  # Pixels.
_MAX_STROKE_RADIUS = 30  # Pixels.


def write_micrographs(directory: Path) -> None:
    """Write calibrated images/, their truth/, and scribbles/ for the first one."""
    import tifffile

    rng = np.random.default_rng(4)
    (directory / "images").mkdir(parents=True, exist_ok=True)
    for number in range(1, MICROGRAPH_COUNT + 1):
        name, (pixels, truth) = f"field-{number}", _generate_micrograph(rng)
        tifffile.imwrite(
            directory / "images" / f"{name}.tif",
            pixels,
            imagej=True,
            resolution=(1 / _PIXEL_SIZE,) * 2,
            metadata={"unit": "um"},
        )
        like = Image(pixels, pixel_size=_PIXEL_SIZE)
        write_labels(directory / "truth" / f"{name}.png", truth, like, names=PHASE_NAMES)
        if number == 1:
            scribbles = _draw_scribbles(truth)
            write_labels(directory / "scribbles" / f"{name}.png", scribbles, names=PHASE_NAMES)


def _generate_noise(rng: np.random.Generator, sigma: float) -> Array:
    """Return a Gaussian random field with unit variance and a correlation length of `sigma`."""
    noise = ndimage.gaussian_filter(rng.standard_normal(_SHAPE, np.float32), sigma, mode="wrap")
    return np.asarray(noise / noise.std())


def _generate_nodules(rng: np.random.Generator) -> list[tuple[complex, float]]:
    """Return the centers (x + iy) and radii of nodules that do not touch."""
    nodules: list[tuple[complex, float]] = []
    for _ in range(_NODULE_CANDIDATE_COUNT):
        center = complex(*rng.random(2) * _SHAPE[::-1])
        radius = _MEDIAN_NODULE_RADIUS * rng.lognormal(0, _NODULE_RADIUS_SPREAD)
        if all(abs(center - other) > radius + size + _MIN_NODULE_GAP for other, size in nodules):
            nodules.append((center, radius))
    return nodules


def _generate_micrograph(rng: np.random.Generator) -> tuple[Array, Array]:
    """Return uint8 pixels and phases: graphite nodules in ferrite shells, in lamellar pearlite."""
    sigma, amplitude = _WARP
    y, x = (axis + amplitude * _generate_noise(rng, sigma) for axis in np.indices(_SHAPE))
    nodule_distances = np.full(_SHAPE, np.inf)
    for center, radius in _generate_nodules(rng):
        nodule_distances = np.minimum(nodule_distances, abs(x + 1j * y - center) - radius)
    seeds = rng.integers(0, _SHAPE, (_GRAIN_COUNT, 2))
    grains = spatial.KDTree(seeds).query(np.dstack([y, x]))[1]
    is_ferrite = nodule_distances[*seeds.T] < rng.normal(*_FERRITE_SHELL_WIDTH, _GRAIN_COUNT)
    is_ferrite = is_ferrite[grains] | (nodule_distances < _MIN_FERRITE_SHELL_WIDTH)
    truth = np.select([nodule_distances < 0, is_ferrite], [GRAPHITE, FERRITE], PEARLITE)

    is_grain_boundary = ndimage.maximum_filter(grains, 2) != ndimage.minimum_filter(grains, 2)
    ferrite = rng.normal(*_FERRITE_INTENSITY, _GRAIN_COUNT)[grains]
    ferrite -= _GRAIN_BOUNDARY_CONTRAST * is_grain_boundary
    angles = rng.uniform(0, np.pi, _GRAIN_COUNT)[grains]
    spacings = rng.uniform(*_LAMELLA_SPACING_RANGE, _GRAIN_COUNT)[grains]
    phases = 2 * np.pi * (y * np.cos(angles) + x * np.sin(angles)) / spacings
    pearlite = rng.normal(*_PEARLITE_INTENSITY, _GRAIN_COUNT)[grains]
    pearlite += _LAMELLA_CONTRAST * np.sin(phases + _generate_noise(rng, 2))
    graphite = _GRAPHITE_INTENSITY + _GRAPHITE_CONTRAST * _generate_noise(rng, 1)
    pixels = ndimage.gaussian_filter(
        np.choose(truth - 1, [ferrite, pearlite, graphite]), _OPTICAL_SIGMA
    )
    pixels += rng.normal(0, _NOISE_STD, _SHAPE)
    return np.rint(255 * pixels.clip(0, 1)).astype(np.uint8), truth.astype(np.uint8)


def _draw_scribbles(truth: Array) -> Array:
    """Draw straight strokes across the largest inscribed circles of each phase."""
    canvas, (y, x) = PIL.Image.new("L", truth.shape[::-1]), np.indices(truth.shape)
    for label in PHASE_NAMES:
        distances = ndimage.distance_transform_edt(np.pad(truth == label, 1))[1:-1, 1:-1]
        for index in range(_STROKES_PER_PHASE):
            row, column = np.unravel_index(distances.argmax(), distances.shape)
            radius = min(distances.max() - _BRUSH_WIDTH / 2, _MAX_STROKE_RADIUS)
            offset = radius * np.exp(1j * (label + index))
            ends = [(column + end.real, row + end.imag) for end in (offset, -offset)]
            PIL.ImageDraw.Draw(canvas).line(ends, label, _BRUSH_WIDTH)
            distances[np.hypot(y - row, x - column) < 3 * _MAX_STROKE_RADIUS] = 0
    return np.array(canvas)
