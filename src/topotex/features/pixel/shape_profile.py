"""The shape profile: attributes of the nested shapes that contain each pixel.

For each of several areas, the profile describes the smallest shape of the tree of shapes that
contains the pixel and has at least that area. Unlike a filter response it is constant up to the
shape's contour, so it separates a small particle from its surroundings.
"""

import numpy as np

from topotex._core.arrays import Array
from topotex._core.jit import as_index, jit_kernel
from topotex.features.pixel.filter_bank import FeatureKind
from topotex.morphology._build import build_tree
from topotex.morphology.attributes import compute_moments, compute_shape_factors

MIN_AREAS = (4, 16, 64, 256, 1024, 4096)  # Pixels.
MAX_AREA = 16_384  # Pixels. A larger shape would depend on the tile, so it has no attributes.
LEVELS_PER_UNIT = 80  # Gray levels of the tree per intensity range.

_ZERO_LEVEL = 88  # The gray level of intensity 0.
_WEIGHT = 0.18
_LEVEL, _CONTRAST = FeatureKind(_WEIGHT, 1.0, is_level=True), FeatureKind(_WEIGHT, 1.0)
_GEOMETRY = FeatureKind(_WEIGHT, 0.0)
_ATTRIBUTE_COUNT = 5

PROFILE_KINDS = (_LEVEL, _CONTRAST, _GEOMETRY, _GEOMETRY, _GEOMETRY) * len(MIN_AREAS)
LARGE_SHAPE_COLUMNS = slice(_ATTRIBUTE_COUNT * MIN_AREAS.index(256), len(PROFILE_KINDS))


def compute_shape_profiles(gray: Array, n_jobs: int | None = 1) -> tuple[Array, Array]:
    """Return the (N, D) profiles of the shapes of `gray`, and each pixel's (H, W) row in them.

    Each area has five columns: the shape's level, its contrast with the previous area's shape,
    and its log area, elongation and compactness.
    """
    levels = gray * np.float32(LEVELS_PER_UNIT) + np.float32(_ZERO_LEVEL + 0.5)
    levels = levels.clip(0, 255, out=levels).astype(np.uint8)
    parent, node_levels, node_of_pixel = build_tree(levels, 256, n_jobs)
    moments = compute_moments(parent, node_of_pixel)
    attributes = np.empty((4, len(parent)), np.float32)
    attributes[0] = (node_levels - np.float32(_ZERO_LEVEL)) / np.float32(LEVELS_PER_UNIT)
    attributes[1] = moments[:, 0]
    attributes[1, 0] = np.inf  # The root is the image's frame.
    attributes[2:] = compute_shape_factors(moments)
    del moments
    return _inherit_profiles(parent, attributes, np.array(MIN_AREAS, np.float32)), node_of_pixel


@jit_kernel
def _inherit_profiles(parent: Array, attributes: Array, min_areas: Array) -> Array:
    """Compute each node's profile from its parent's.

    A node fills the entries whose minimum area it reaches, and inherits the others. An entry
    whose shape exceeds `MAX_AREA` repeats the previous level, and has no geometry.
    """
    column_count, zero = _ATTRIBUTE_COUNT * len(min_areas), np.float32(0)
    profiles = np.empty((len(parent), column_count), np.float32)
    for node in range(len(parent)):
        level, area = attributes[0, node], attributes[1, node]
        log_area = np.log(min(area, np.float32(MAX_AREA)))
        elongation = attributes[2, node] if area <= MAX_AREA else zero
        compactness = attributes[3, node] if area <= MAX_AREA else zero
        ancestor, previous_level = as_index(parent[node]), level
        for k in range(len(min_areas)):
            column = _ATTRIBUTE_COUNT * k
            if area >= min_areas[k]:
                profiles[node, column + 2] = log_area
                profiles[node, column + 3], profiles[node, column + 4] = elongation, compactness
            else:
                for offset in range(2, _ATTRIBUTE_COUNT):
                    profiles[node, column + offset] = profiles[ancestor, column + offset]
                if profiles[ancestor, column + 4] > 0:
                    level = profiles[ancestor, column]
            profiles[node, column], profiles[node, column + 1] = level, level - previous_level
            previous_level = level
    return profiles
