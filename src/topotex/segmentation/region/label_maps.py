"""Conversion of node classes to label images.

An *index map* is (H, W) uint8: each pixel's class index plus 1, and 0 where it is masked.
"""

import numpy as np

from topotex._core.arrays import Array
from topotex._core.jit import jit_kernel
from topotex.graph.superpixel_graph import SuperpixelGraph
from topotex.preprocessing.scribbles import ScribblePixels
from topotex.segmentation.region.refinement import refine_boundaries

_MIN_SPECK_CONTRAST = 0.4  # Intensity ranges, against all four neighbors.


def decode_index_map(index_map: Array, classes: Array) -> Array:
    """Return the label image of an index map, in the dtype of `classes`."""
    if classes[-1] == len(classes):
        return index_map.astype(classes.dtype)
    return np.insert(classes, 0, 0)[index_map]


def rasterize_node_classes(graph: SuperpixelGraph, node_classes: Array, refine: bool) -> Array:
    """Return the index map at full size. `refine` reassigns the pixels next to boundaries."""
    node_values = np.append(node_classes + 1, 0).astype(np.uint8)
    index_map = graph.rasterize_nodes(node_values)
    if refine:
        refine_boundaries(graph, node_values, index_map)
        if graph.full_mask is not None:
            index_map *= graph.full_mask
    return index_map


def remove_unseeded_components(index_map: Array, seeds: ScribblePixels) -> None:
    """Assign connected components without a scribble to the background, in place.

    The background is the most frequent class on the image border.
    """
    from scipy import ndimage

    border = np.concatenate([index_map[0], index_map[-1], index_map[:, 0], index_map[:, -1]])
    background = np.bincount(border if border.any() else index_map.ravel())[1:].argmax() + 1
    for value in np.unique(seeds.class_indices) + 1:
        if value != background:
            components, component_count = ndimage.label(index_map == value)
            is_unseeded = np.arange(component_count + 1) > 0
            is_unseeded[components[seeds.y, seeds.x]] = False
            index_map[is_unseeded[components]] = background


@jit_kernel
def remove_specks(index_map: Array, planes: Array) -> None:
    """Give each pixel without a 4-neighbor of its class its neighbors' commonest class, in place.

    A pixel that stands out from all its neighbors in one of the (C, H, W) `planes` is kept. A
    change never isolates another pixel, so one pass suffices.
    """
    height, width = index_map.shape
    for y in range(height):
        rows = (y - 1 if y else min(1, height - 1), y + 1 if y + 1 < height else max(y - 1, 0))
        row = index_map[y]
        for x in range(width):
            if x and row[x - 1] == row[x]:
                continue
            columns = (x - 1 if x else min(1, width - 1), x + 1 if x + 1 < width else max(x - 1, 0))
            neighbors = ((rows[0], x), (rows[1], x), (y, columns[0]), (y, columns[1]))
            best_value, best_count, is_isolated = row[x], 0, row[x] > 0
            for neighbor in neighbors:
                is_isolated &= index_map[neighbor] != row[x]
            if not is_isolated:
                continue
            for neighbor in neighbors:
                count = 0
                for other in neighbors:
                    count += index_map[other] == index_map[neighbor]
                if index_map[neighbor] and count > best_count:
                    best_value, best_count = index_map[neighbor], count
            for channel in range(len(planes)):
                plane, lowest, highest = planes[channel], np.inf, -np.inf
                for neighbor in neighbors:
                    lowest, highest = min(lowest, plane[neighbor]), max(highest, plane[neighbor])
                if max(plane[y, x] - highest, lowest - plane[y, x]) > _MIN_SPECK_CONTRAST:
                    best_value = row[x]
            row[x] = best_value
