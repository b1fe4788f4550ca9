"""Miles-Lantuéjoul weights, which correct statistics for the objects that a field's border cuts.

A cut object has an unknown size, and omitting it favors small objects. Each uncut object therefore
stands for 1 / p objects, where p is the fraction of its positions in the field that leave it uncut.
"""

import numpy as np

from topotex._core.arrays import Array

_MAX_WEIGHT = 20.0  # Objects that one object of nearly the field's size may stand for.
_CONTACT_MARGINS = (2, 2, 4, 4)  # What 8-neighbors add to the ranges of y, x, y + x and y - x.


def count_runs(field: Array) -> list[int]:
    """Count the pixels of a field, and its vertical, horizontal and two kinds of diagonal runs.

    `field` is a bool tile with a margin of one pixel. The counts of an image's tiles add up.
    """
    predecessors = False, field[:-2, 1:-1], field[1:-1, :-2], field[:-2, :-2], field[:-2, 2:]
    return [int(np.count_nonzero(field[1:-1, 1:-1] > previous)) for previous in predecessors]


def compute_border_weights(ranges: Array, run_counts: Array) -> Array:
    """Return the weights of objects with the (N, 4) `ranges` of y, x, y + x and y - x.

    The run counts give the lengths of the field's horizontal, vertical and diagonal borders. Along
    each, an object is cut within a strip of its own width. The result is exact for a rectangular
    field, and for any other it is accurate while objects are small against the field's features.
    """
    pixel_count, axis_runs, diagonal_runs = run_counts[0], run_counts[1:3], run_counts[3:]
    diagonal_length = max(axis_runs.sum() - diagonal_runs.sum() / 2 - 1, 0)
    widths = ranges + _CONTACT_MARGINS
    strip_areas = widths[:, :2] * (axis_runs - diagonal_length)
    strip_areas = strip_areas + widths[:, 2:].mean(axis=1, keepdims=True) * diagonal_length / 2
    probabilities = (1 - strip_areas / pixel_count).clip(0).prod(axis=1)
    return np.asarray(1 / probabilities.clip(1 / _MAX_WEIGHT))
