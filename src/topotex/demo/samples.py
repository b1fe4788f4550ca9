"""Sample images, generated from the three CC0 textures that ship with scikit-image."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw
from scipy import ndimage

from topotex._core.arrays import Array
from topotex.demo.defect_samples import write_defect_samples
from topotex.demo.micrographs import write_micrographs
from topotex.demo.warps import generate_random_view, simulate_camera, warp_image
from topotex.io.image import read_image
from topotex.io.scribbles import write_scribbles
from topotex.reporting.overlays import write_image

TEXTURES = ("brick", "grass", "gravel")  # Labels 1, 2 and 3 in the mosaics.
MOSAIC_COUNT = 4
SCRIBBLED_MOSAIC_COUNT = 2

_SAMPLES_PER_CLASS = 10
_SAMPLE_SIDE = 160  # Pixels.
_MOSAIC_SHAPE = (384, 512)  # Pixels.
_MOSAIC_MEAN_INTENSITY = 0.48  # Fraction of the intensity range.
_MAX_MOSAIC_SKEW = 0.1  # Radians from a multiple of a right angle.
_BOUNDARY_AMPLITUDE = 14  # Pixels.
_BOUNDARY_PERIODS = (41, 37)  # Pixels per radian, along x and y.
_CELL_CENTER_RANGE = (0.1, 0.9)  # Fraction of a grid cell.
_BRUSH_WIDTH = 7  # Pixels.
_STROKE_POINT_COUNT = 40
_STROKE_RADIUS = 0.7  # Fraction of the radius of the region's largest inscribed circle.
_STROKE_AMPLITUDE = 0.45  # Fraction of the stroke's radius.
_STROKE_FREQUENCY = 4  # Radians per stroke radius.


def write_samples(directory: Path) -> None:
    """Write textures/, query.png, mosaics/, truth/, strokes/, cast-iron/ and inspection/."""
    write_micrographs(directory / "cast-iron")
    write_defect_samples(directory / "inspection")
    write_textures(directory / "textures", per_class=_SAMPLES_PER_CLASS, side=_SAMPLE_SIDE)
    rng = np.random.default_rng(1)
    query = generate_random_view(_read_texture("gravel"), rng, _SAMPLE_SIDE)
    write_image(directory / "query.png", query)
    for number in range(1, MOSAIC_COUNT + 1):
        name = f"mosaic-{number}.png"
        truth = _generate_truth(rng)
        write_image(directory / "mosaics" / name, _render_mosaic(truth, rng))
        if number <= SCRIBBLED_MOSAIC_COUNT:
            write_scribbles(directory / "strokes" / name, _draw_scribbles(truth))
        write_scribbles(directory / "truth" / name, truth)


def write_textures(directory: Path, per_class: int, side: int) -> None:
    """Write one subdirectory of `per_class` random views for each texture."""
    rng = np.random.default_rng(0)
    for name in TEXTURES:
        texture = _read_texture(name)
        for number in range(1, per_class + 1):
            view = generate_random_view(texture, rng, side)
            write_image(directory / name / f"{name}-{number:02}.png", view)


def _read_texture(name: str) -> Array:
    return read_image(str(files("skimage") / "data" / f"{name}.png"))


def _generate_truth(rng: np.random.Generator) -> Array:
    """Return a label image of six Voronoi cells with sinusoidal boundaries, two per label."""
    height, width = _MOSAIC_SHAPE
    y, x = np.indices(_MOSAIC_SHAPE, np.float32)
    phases = rng.uniform(0, 2 * np.pi, 2)
    y, x = (
        y + _BOUNDARY_AMPLITUDE * np.sin(x / _BOUNDARY_PERIODS[0] + phases[0]),
        x + _BOUNDARY_AMPLITUDE * np.sin(y / _BOUNDARY_PERIODS[1] + phases[1]),
    )
    centers = np.argwhere(np.ones((2, 3))) + rng.uniform(*_CELL_CENTER_RANGE, (6, 2))
    centers *= height / 2, width / 3
    cell_indices = np.argmin([np.hypot(y - row, x - column) for row, column in centers], axis=0)
    labels = rng.permutation(np.arange(1, 4, dtype=np.uint8))
    return np.asarray(labels[[0, 1, 2, 2, 0, 1]][cell_indices])


def _render_mosaic(truth: Array, rng: np.random.Generator) -> Array:
    """Fill each label of `truth` with its texture, scaled to a common mean intensity."""
    height, width = truth.shape
    mosaic = np.zeros(truth.shape, np.float32)
    for label, name in enumerate(TEXTURES, 1):
        rotation = rng.integers(4) * np.pi / 2 + rng.uniform(-_MAX_MOSAIC_SKEW, _MAX_MOSAIC_SKEW)
        view = warp_image(_read_texture(name), width, rotation=rotation)
        view = view[(width - height) // 2 :][:height]
        np.copyto(mosaic, view * (_MOSAIC_MEAN_INTENSITY / view.mean()), where=truth == label)
    return simulate_camera(mosaic, rng)


def _draw_scribbles(truth: Array) -> Array:
    """Draw one sinusoidal stroke per label, inside the label's largest inscribed circle."""
    canvas = PIL.Image.new("L", truth.shape[::-1])
    positions = np.linspace(-1, 1, _STROKE_POINT_COUNT)
    unit_curve = positions + 1j * _STROKE_AMPLITUDE * np.sin(_STROKE_FREQUENCY * positions)
    for label in range(1, len(TEXTURES) + 1):
        distances = ndimage.distance_transform_edt(np.pad(truth == label, 1))[1:-1, 1:-1]
        row, column = np.unravel_index(distances.argmax(), distances.shape)
        curve = _STROKE_RADIUS * distances.max() * unit_curve * np.exp(2j * label)
        points = [(column + point.real, row + point.imag) for point in curve]
        PIL.ImageDraw.Draw(canvas).line(points, label, _BRUSH_WIDTH, joint="curve")
    return np.array(canvas)
