"""Draw the level lines of an image over it."""

import numpy as np

from topotex._core.arrays import Array, convert_to_gray
from topotex.io.image import Image
from topotex.morphology.tree import TreeOfShapes, tree_of_shapes
from topotex.preprocessing.filters import apply_gaussian
from topotex.reporting.overlays import render_rgb

_DARK_SHAPE_COLOR = (40, 190, 255)  # RGB.
_BRIGHT_SHAPE_COLOR = (255, 150, 30)  # RGB.
_SMOOTHING_SIGMA = 0.7  # Pixels.
_SAMPLED_ROW_COUNT = 500  # Rows from which the quantization range is estimated.
_QUANTIZATION_PERCENTILES = (1, 99)
_DEFAULT_SIDE = 1400  # Pixels.
_MAX_ZOOM = 8  # Output pixels per input pixel and axis.


def build_display_tree(image: Image, level_count: int, min_area: int) -> TreeOfShapes:
    """Return the tree of shapes of the rendered image, smoothed and quantized to `level_count`."""
    gray = apply_gaussian(convert_to_gray(render_rgb(image)), _SMOOTHING_SIGMA)
    sample = gray[:: len(gray) // _SAMPLED_ROW_COUNT + 1]
    low, high = np.percentile(sample, _QUANTIZATION_PERCENTILES)
    thresholds = np.linspace(low, high, level_count + 1)[1:-1]
    lookup_table = np.searchsorted(thresholds, np.arange(256)).astype(np.uint8)
    tree = tree_of_shapes(lookup_table[np.rint(gray).astype(np.uint8)])
    return tree.filter(tree.area >= min_area)


def draw_level_lines(image: Image, tree: TreeOfShapes, side: int = _DEFAULT_SIDE) -> Array:
    """Return uint8 RGB. A small image is enlarged to at most `side`, so that lines stay thin."""
    zoom = min(max(side // max(image.shape), 1), _MAX_ZOOM)
    rgb, nodes = (
        array.repeat(zoom, 0).repeat(zoom, 1) for array in (render_rgb(image), tree.node_of_pixel)
    )
    padded = np.pad(nodes, 1, "edge")
    min_neighbor = np.minimum(
        np.minimum(padded[:-2, 1:-1], padded[2:, 1:-1]),
        np.minimum(padded[1:-1, :-2], padded[1:-1, 2:]),
    )
    # A node's index exceeds those of its ancestors, so this selects the inner side of each line.
    is_line = nodes > min_neighbor
    if image.mask is not None:
        is_line &= image.mask.repeat(zoom, 0).repeat(zoom, 1)
    is_bright = tree.polarity[nodes[is_line], None] > 0
    rgb[is_line] = np.where(is_bright, _BRIGHT_SHAPE_COLOR, _DARK_SHAPE_COLOR)
    return rgb
