"""Slow, direct reference implementations of the kernels."""

from itertools import product

import numpy as np
from scipy import linalg, ndimage

FOUR_CONNECTED, EIGHT_CONNECTED = ndimage.generate_binary_structure(2, 1), np.ones((3, 3), bool)


def enumerate_shapes(image):
    """Return every shape but the root as a set of pixel indices: threshold, label, fill holes."""
    is_border = np.ones(image.shape, bool)
    is_border[1:-1, 1:-1] = False
    border_values = np.sort(image[is_border])
    padded = np.pad(image, 1, constant_values=border_values[(len(border_values) - 1) // 2])
    shapes = set()
    for level in np.unique(padded):
        for level_set, connectivity, hole_connectivity in (
            (padded >= level, EIGHT_CONNECTED, FOUR_CONNECTED),
            (padded <= level, FOUR_CONNECTED, EIGHT_CONNECTED),
        ):
            labels, count = ndimage.label(level_set, connectivity)
            for label in set(range(1, count + 1)) - {labels[0, 0]}:
                filled = ndimage.binary_fill_holes(labels == label, hole_connectivity)
                shapes.add(frozenset(np.flatnonzero(filled[1:-1, 1:-1]).tolist()))
    return shapes


def list_node_pixels(tree):
    """Return the set of pixel indices of each node, by visiting every pixel's ancestors."""
    pixel_sets = [set() for _ in tree.parent]
    for pixel, node in enumerate(tree.node_of_pixel.ravel()):
        pixel_sets[0].add(pixel)
        while node:
            pixel_sets[node].add(pixel)
            node = tree.parent[node]
    return [frozenset(pixels) for pixels in pixel_sets]


def compute_shape_attributes(pixels, image_shape):
    """Return the moments, elongation and compactness of a set of unit squares."""
    points = np.array(np.unravel_index(list(pixels), image_shape))
    inertia = np.cov(points, bias=True) + np.eye(2) / 12
    minor, major = np.linalg.eigvalsh(inertia)
    ellipse_area = np.pi * (2 * np.sqrt(minor)) * (2 * np.sqrt(major))
    moments = [len(pixels), *points.mean(axis=1), *inertia[np.triu_indices(2)]]
    return moments, minor / major, min(len(pixels) / ellipse_area, 1)


def compute_laplacian_watershed(smoothed, min_contrast):
    """Return region ids by steepest ascent, then Kruskal's algorithm with at most one seed a tree.

    The Laplacian of `smoothed` must have no ties.
    """
    response = ndimage.laplace(smoothed.astype(float), mode="nearest")
    padded, pixels = np.pad(response, 1), list(np.ndindex(response.shape))

    def list_neighbors(y, x):
        candidates = (y - 1, x), (y, x - 1), (y, x + 1), (y + 1, x)
        return [pixel for pixel in candidates if pixel in pixels]

    def find_peak(pixel):
        sign = np.sign(response[pixel])
        highest = max([pixel, *list_neighbors(*pixel)], key=lambda other: sign * response[other])
        return pixel if highest == pixel else find_peak(highest)

    def is_seed(y, x):
        neighbors = np.delete(padded[y : y + 3, x : x + 3], 4)
        contrasts = np.sign(response[y, x]) * (response[y, x] - neighbors)
        return contrasts.min() > 0 and contrasts.mean() >= min_contrast

    def compute_weight(edge):
        first, second = (response[pixel] for pixel in edge)
        return min(abs(first), abs(second)) if first * second > 0 else -abs(first - second)

    group_of_pixel = {pixel: find_peak(pixel) for pixel in pixels}
    seeds = {peak for peak in group_of_pixel.values() if is_seed(*peak)}
    edges = [edge for pixel in pixels for edge in product([pixel], list_neighbors(*pixel))]
    for edge in sorted(edges, key=compute_weight, reverse=True):
        source, target = sorted((group_of_pixel[pixel] for pixel in edge), key=seeds.__contains__)
        if source not in seeds and source != target:
            group_of_pixel = {
                pixel: target if group == source else group
                for pixel, group in group_of_pixel.items()
            }
    peaks = np.array(list(group_of_pixel.values()))
    return np.ravel_multi_index(peaks.T, response.shape).reshape(response.shape)


def forstner_distance(first, second):
    """Return the Förstner distance from the generalized eigenvalues of two matrices."""
    return np.sqrt(np.sum(np.log(linalg.eigvalsh(first, second)) ** 2))
