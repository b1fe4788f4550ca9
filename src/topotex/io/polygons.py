"""Exact conversion between label images and polygons. Pixel (y, x) spans x to x + 1."""

from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array, as_kernel_array
from topotex._core.jit import jit_kernel

_LINE_SAMPLE_SPACING = 0.25  # Pixels.
_POLYGON_TYPE_ID = 3  # In Shapely.


class Rings(NamedTuple):
    """Closed rings, ordered by polygon, with each polygon's exterior first."""

    vertices: Array  # (V, 2) int32 x and y.
    starts: Array  # (R,) index of each ring's first vertex.
    stops: Array  # (R,) index past each ring's last vertex.
    polygon_starts: Array  # (P + 1,) index of each polygon's first ring.
    labels: Array  # (P,)
    components: Array  # (H, W) 1-based polygon index of each pixel, or 0.


def trace_rings(labels: Array) -> Rings:
    """Trace each 4-connected component of a nonzero label as a valid polygon with holes."""
    from skimage.measure import label as label_components

    components = as_kernel_array(np.pad(label_components(labels, connectivity=1), 1), np.int32)
    is_pending = np.zeros(components.shape, bool)  # Pixels whose top edge is yet to be traced.
    is_pending[1:] = (components[1:] != components[:-1]) & (components[1:] != 0)
    edge_indices = np.flatnonzero(is_pending)
    # Each top edge accounts for at most one ring, four corners and one closing vertex.
    vertices = np.empty((5 * len(edge_indices), 2), np.int32)
    table = np.empty((len(edge_indices), 3), np.int64)
    ring_count = _trace_components(
        components.ravel(), components.shape[1], edge_indices, is_pending.ravel(), vertices, table
    )
    table = table[:ring_count]
    vertices = vertices[: table[-1, 2] if ring_count else 0]
    component_ids, starts, stops = table[table[:, 0].argsort(kind="stable")].T
    polygon_starts = np.flatnonzero(np.diff(component_ids, prepend=0, append=0))
    x, y = vertices[starts[polygon_starts[:-1]]].T  # An exterior starts at its first pixel.
    return Rings(vertices, starts, stops, polygon_starts, labels[y, x], components[1:-1, 1:-1])


@jit_kernel
def _trace_components(
    components: Array,
    width: int,
    edge_indices: Array,
    is_pending: Array,
    vertices: Array,
    table: Array,
) -> int:
    """Fill `vertices` and the (component, start, stop) `table` of rings. Return the ring count.

    The walk follows pixel edges with the component on its right. Where the component touches itself
    diagonally it turns left, so that a hole may touch another ring but no ring touches itself.
    """
    steps, corner_offsets = (1, width, -1, -width), (0, 1, width + 1, width)
    ring_count = vertex_count = 0
    for first_pixel in edge_indices:
        if not is_pending[first_pixel]:
            continue
        component, start = components[first_pixel], vertex_count
        pixel, direction, is_corner = first_pixel, 0, True
        while True:
            is_closed = vertex_count > start and direction == 0 and pixel == first_pixel
            if is_corner or is_closed:
                corner = pixel + corner_offsets[direction]
                vertices[vertex_count, 0] = corner % width - 1
                vertices[vertex_count, 1] = corner // width - 1
                vertex_count += 1
            if is_closed:
                break
            if direction == 0:
                is_pending[pixel] = False
            ahead, left_direction = pixel + steps[direction], (direction + 3) % 4
            is_corner = True
            if components[ahead + steps[left_direction]] == component:
                pixel, direction = ahead + steps[left_direction], left_direction
            elif components[ahead] == component:
                pixel, is_corner = ahead, False
            else:
                direction = (direction + 1) % 4
        table[ring_count, 0], table[ring_count, 1] = component, start
        table[ring_count, 2] = vertex_count
        ring_count += 1
    return ring_count


def rasterize_geometries(geometries: Array, values: Array, shape: tuple[int, int]) -> Array:
    """Return an image of `values` for single-part Shapely `geometries`, with 0 elsewhere.

    A polygon covers the pixels whose centers it contains, and a line or point those that it passes
    through. Smaller geometries are drawn over larger ones, so nested annotations stay visible.
    """
    import shapely

    result = np.zeros(shape, np.min_scalar_type(values.max(initial=0)))
    order = np.argsort(-shapely.area(geometries), kind="stable")
    geometries, values = geometries[order], values[order]
    is_polygon = shapely.get_type_id(geometries) == _POLYGON_TYPE_ID
    _fill_polygons(geometries[is_polygon], values[is_polygon], result)

    clipped = shapely.clip_by_rect(geometries[~is_polygon], -1, -1, shape[1] + 1, shape[0] + 1)
    samples = shapely.segmentize(clipped, _LINE_SAMPLE_SPACING)
    points, indices = shapely.get_coordinates(samples, return_index=True)
    is_inside = ((points >= 0) & (points <= shape[::-1])).all(axis=1)
    x, y = np.minimum(points[is_inside].astype(np.intp), np.subtract(shape[::-1], 1)).T
    result[y, x] = values[~is_polygon][indices[is_inside]]
    return result


def _fill_polygons(polygons: Array, values: Array, result: Array) -> None:
    """Fill `polygons` in order, by the even-odd rule on each row of pixel centers."""
    import shapely

    height, width = result.shape
    rings, polygon_of_ring = shapely.get_rings(polygons, return_index=True)
    points, ring_of_point = shapely.get_coordinates(rings, return_index=True)
    x, y = points.T - 0.5
    rows = np.ceil(y).clip(0, height).astype(np.intp)
    crossing_counts = abs(np.diff(rows)) * (np.diff(ring_of_point) == 0)
    edges = np.repeat(np.arange(len(crossing_counts)), crossing_counts)
    first_crossings = np.cumsum(crossing_counts) - crossing_counts
    row = np.minimum(rows[edges], rows[edges + 1]) + np.arange(len(edges)) - first_crossings[edges]
    crossings = x[edges] + (row - y[edges]) / (y[edges + 1] - y[edges]) * (x[edges + 1] - x[edges])
    offsets = row * (width + 1) + np.ceil(crossings).clip(0, width).astype(np.intp)
    # Sorted by polygon, row and column, consecutive crossings delimit the spans to fill.
    stride = height * (width + 1)
    polygon_indices, offsets = np.divmod(
        np.sort(polygon_of_ring[ring_of_point[edges]] * stride + offsets), stride
    )
    offsets -= offsets // (width + 1)
    pixels, span_values = result.ravel(), values[polygon_indices[::2]].tolist()
    for (start, stop), value in zip(offsets.reshape(-1, 2).tolist(), span_values, strict=True):
        pixels[start:stop] = value
