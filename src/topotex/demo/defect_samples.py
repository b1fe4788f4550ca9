"""Good and defective samples of a woven fabric, in the directory layout of MVTec AD."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from topotex._core.arrays import Array
from topotex.reporting.overlays import write_image

_SIDE = 192  # Pixels.
_TRAINING_COUNT = 12
_TEST_COUNTS = {"good": 4, "scratch": 2, "stain": 2}
_THREAD_PERIOD = 7.3  # Pixels.
_FABRIC_COLOR = np.array([120, 140, 165])  # RGB.
_STAIN_GAIN = np.array([1.0, 0.92, 0.75])  # RGB.
_SCRATCH_GAIN = 0.6


def write_defect_samples(directory: Path) -> None:
    """Write train/good/, test/<kind>/ and ground_truth/<kind>/ into `directory`."""
    rng = np.random.default_rng(0)
    for number in range(_TRAINING_COUNT):
        write_image(directory / "train" / "good" / f"{number:03}.png", _render_fabric(rng))
    for kind, count in _TEST_COUNTS.items():
        for number in range(count):
            pixels = _render_fabric(rng)
            if kind != "good":
                truth = _insert_defect(pixels, kind, rng)
                truth_path = directory / "ground_truth" / kind / f"{number:03}_mask.png"
                write_image(truth_path, truth * np.uint8(255))
            write_image(directory / "test" / kind / f"{number:03}.png", pixels)


def _render_fabric(rng: np.random.Generator) -> Array:
    """Return a plain weave with wavy threads, sensor noise and a random exposure."""
    noise = rng.normal(size=(3, _SIDE, _SIDE))
    waviness = 20 * ndimage.gaussian_filter(noise[:2], 10, mode="wrap", axes=(1, 2))
    y, x = (np.indices((_SIDE, _SIDE)) + waviness) * np.pi / _THREAD_PERIOD
    y, x = y + rng.uniform(0, np.pi), x + rng.uniform(0, np.pi)
    crossings = np.sin(x) * np.sin(y)
    shading = 0.75 + 0.25 * np.abs(crossings) + 0.08 * crossings + 0.03 * noise[2]
    pixels = rng.uniform(0.9, 1.1) * shading[..., None] * _FABRIC_COLOR
    return np.asarray(pixels.clip(0, 255), np.uint8)


def _insert_defect(pixels: Array, kind: str, rng: np.random.Generator) -> Array:
    """Add a scratch or a stain to `pixels` in place, and return its mask."""
    y, x = np.indices((_SIDE, _SIDE)) - rng.uniform(0.3, 0.7, (2, 1, 1)) * _SIDE
    position = (x + 1j * y) * np.exp(1j * rng.uniform(0, np.pi))
    along, across = position.real, position.imag
    if kind == "scratch":
        truth = (np.abs(across - along**2 / 200) < 1.2) & (np.abs(along) < 35)
    else:
        truth = np.hypot(along / 22, across / 14) < 1
    pixels[truth] = pixels[truth] * (_SCRATCH_GAIN if kind == "scratch" else _STAIN_GAIN)
    return np.asarray(truth)
