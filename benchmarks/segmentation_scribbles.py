"""Simulated scribbles: python -m benchmarks.segmentation_scribbles TRUTH_DIRECTORY OUTPUT."""

import argparse
from pathlib import Path

import numpy as np
import PIL.Image
from scipy import ndimage
from skimage import measure

CORRECTION_ROUND_COUNT = 4
_CORRECTIONS_PER_ROUND = 5
_STROKES_PER_LABEL = 10
_STROKE_RADIUS = 20  # Pixels from a stroke's center to its ends.
_STROKE_HALF_WIDTH = 1.5  # Pixels.
_ANGLE_COUNT = 12
_MAX_CLEARANCE = 6  # Pixels between an initial stroke and its label's border.


def compute_depth(region):
    """Return each pixel's distance from the outside of `region`, which includes the frame."""
    return ndimage.distance_transform_edt(np.pad(region, 1))[1:-1, 1:-1]


def find_stroke(is_allowed, center):
    """Return the (y, x) of the straight stroke through `center` with most allowed pixels."""
    y, x = np.nonzero(is_allowed)
    is_near = np.hypot(y - center[0], x - center[1]) <= _STROKE_RADIUS
    y, x = y[is_near], x[is_near]
    angles = np.arange(_ANGLE_COUNT)[:, None] * np.pi / _ANGLE_COUNT
    offsets = (y - center[0]) * np.cos(angles) - (x - center[1]) * np.sin(angles)
    is_on_line = abs(offsets) <= _STROKE_HALF_WIDTH
    is_stroke = is_on_line[is_on_line.sum(axis=1).argmax()]
    return y[is_stroke], x[is_stroke]


def generate_scribbles(truth, seed=0):
    """Return up to 10 straight strokes for each label, from random points clear of its border."""
    rng, scribbles = np.random.default_rng(seed), np.zeros_like(truth)
    for label in np.unique(truth[truth > 0]):
        depth = compute_depth(truth == label)
        is_interior = depth >= min(np.median(depth[depth > 0]), _MAX_CLEARANCE)
        points = np.argwhere(is_interior)
        for center in rng.choice(points, min(_STROKES_PER_LABEL, len(points)), replace=False):
            scribbles[find_stroke(is_interior, center)] = label
    return scribbles


def add_corrections(scribbles, labels, truth):
    """Return `scribbles` with a stroke through the core of each of the five largest errors."""
    errors = measure.regionprops(measure.label(truth * (labels != truth), connectivity=1))
    corrected = scribbles.copy()
    for error in sorted(errors, key=lambda error: -error.area)[:_CORRECTIONS_PER_ROUND]:
        depth = compute_depth(error.image)
        center = np.unravel_index(depth.argmax(), depth.shape)
        stroke = find_stroke(depth >= depth.max() / 2, center)
        corrected[error.slice][stroke] = truth[error.slice][center]
    return corrected


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("truth_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    options = parser.parse_args()
    options.output_directory.mkdir(parents=True, exist_ok=True)
    for seed, path in enumerate(sorted(options.truth_directory.glob("*.png"))):
        scribbles = generate_scribbles(np.array(PIL.Image.open(path)), seed)
        PIL.Image.fromarray(scribbles).save(options.output_directory / path.name)


if __name__ == "__main__":
    main()
