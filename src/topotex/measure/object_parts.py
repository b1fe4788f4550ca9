"""Mergeable statistics of the objects in a label image, computed one tile at a time.

A *part* is a horizontal run of an object, its piece in one tile, or the whole object. The same
reduction merges runs into pieces, and pieces that meet at tile boundaries into objects.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex.measure import perimeters
from topotex.measure.border_correction import count_runs
from topotex.measure.feret import compute_convex_hulls
from topotex.preprocessing.tiling import Tile

NEIGHBORHOOD_RADIUS = 2  # Pixels around a tile on which its boundary lengths depend.


class Parts(NamedTuple):
    """One row for each part. Positions are in pixels of the whole image."""

    labels: Array  # (N,)
    pixel_counts: Array  # (N,)
    centroids: Array  # (N, 2): y, x.
    scatter: Array  # (N, 3): the sums of the yy, yx and xx products about the centroid.
    first_pixels: Array  # (N,): the raster index of each part's first pixel.
    # (N, 5): the lengths of the contour, of the Crofton boundary, and of its sections that adjoin
    # other labels, label 0 and masked pixels.
    lengths: Array
    intensity_sums: Array  # (N, C)


class TileParts(NamedTuple):
    """The pieces of the objects in one tile. Pixels are given as raster indices of the image."""

    parts: Parts
    hull_vertices: Array  # (V, 2)
    hull_parts: Array  # (V,): each vertex's part index.
    edge_pixels: Array  # (E, 2): the pixel and part index of the tile's last row and last column.
    links: Array  # (L, 2): a pixel above or left of the tile, and the part that continues there.
    # (2, 5): `count_runs` of the pixels with a nonzero label, and of all unmasked pixels.
    field_counts: Array


def measure_tile_parts(
    labels: Array,
    particles: Array,
    mask: Array | None,
    intensities: Array,
    tile: Tile,
    image_width: int,
    spacing: tuple[float, float],
) -> TileParts:
    """Measure the 8-connected pieces of equal nonzero `particles` in the core of `tile`.

    `labels`, `particles` and `mask` cover the padded box, and `intensities` is (h, w, C) for the
    core. `particles` is `labels`, or a subdivision of them.
    """
    from skimage.measure import label as label_components

    is_split = particles is not labels
    labels, particles = _crop_neighborhood(labels, tile), _crop_neighborhood(particles, tile)
    is_inside = _crop_neighborhood(np.ones([s.stop - s.start for s in tile.padded], bool), tile)
    is_unmasked = is_inside if mask is None else _crop_neighborhood(mask, tile)
    components, part_count = label_components(particles[2:-2, 2:-2], return_num=True)
    origin = np.array([span.start for span in tile.core])

    runs, run_parts = _encode_runs(components, labels[2:-2, 2:-2], intensities, origin, image_width)
    y, x = divmod(runs.first_pixels, image_width)
    endpoints = np.column_stack([y, x, y, x + runs.pixel_counts - 1]).reshape(-1, 2)
    hulls = compute_convex_hulls(endpoints, run_parts.repeat(2))

    is_labeled = labels != 0
    same_particle = perimeters.pack_equal_neighbors(particles)
    is_contour = same_particle & perimeters.FOUR_NEIGHBOR_BITS != perimeters.FOUR_NEIGHBOR_BITS
    same_particle, contour_neighbors = (
        same_particle[1:-1, 1:-1],
        perimeters.pack_neighbors(is_contour),
    )
    same_label = perimeters.pack_equal_neighbors(labels[1:-1, 1:-1]) if is_split else same_particle
    labeled, unmasked, inside = (
        perimeters.pack_neighbors(is_set[1:-1, 1:-1])
        for is_set in (is_labeled, is_unmasked, is_inside)
    )
    pixels = np.flatnonzero((same_particle != perimeters.ALL_NEIGHBOR_BITS) & (components != 0))
    contour_table = perimeters.build_contour_table(spacing)
    crofton_table = perimeters.build_crofton_table(spacing)
    lookups = [
        (contour_table, (same_particle & contour_neighbors) * is_contour[1:-1, 1:-1]),
        (crofton_table, ~same_particle),
        (crofton_table, labeled & ~same_label),
        (crofton_table, unmasked & ~labeled),
        (crofton_table, inside & ~unmasked),
    ]
    pixel_parts = components.take(pixels) - 1
    lengths = [np.bincount(pixel_parts, table[m.take(pixels)], part_count) for table, m in lookups]
    parts = merge_parts(runs, run_parts)._replace(lengths=np.column_stack(lengths))

    field_counts = [count_runs(field[1:-1, 1:-1]) for field in (is_labeled, is_unmasked)]
    edge_pixels, links = _find_tile_links(components, particles, origin, image_width)
    return TileParts(parts, *hulls, edge_pixels, links, np.array(field_counts))


def _crop_neighborhood(values: Array, tile: Tile) -> Array:
    """Return the core of `values` with a margin of 2 pixels, which is 0 outside the image."""
    box = tuple(slice(span.start, span.stop + 2 * NEIGHBORHOOD_RADIUS) for span in tile.inner)
    return np.pad(values, NEIGHBORHOOD_RADIUS)[box]


def _encode_runs(
    components: Array, labels: Array, intensities: Array, origin: Array, image_width: int
) -> tuple[Parts, Array]:
    """Return the horizontal runs of nonzero `components`, and their sorted component indices."""
    is_start = np.ones(components.shape, bool)
    np.not_equal(components[:, 1:], components[:, :-1], out=is_start[:, 1:])
    starts = np.flatnonzero(is_start)
    run_components = components.take(starts)
    order = np.argsort(run_components, kind="stable")[np.count_nonzero(run_components == 0) :]
    sums = np.add.reduceat(intensities.reshape(components.size, -1), starts, dtype=float)[order]
    counts = np.diff(starts, append=components.size)[order]
    rows, columns = divmod(starts[order], components.shape[1])
    y, x = rows + origin[0], columns + origin[1]
    runs = Parts(
        labels=labels[rows, columns],
        pixel_counts=counts,
        centroids=np.column_stack([y, x + (counts - 1) / 2]),
        scatter=np.outer(counts * (counts**2 - 1) / 12, [0, 0, 1]),
        first_pixels=y * image_width + x,
        lengths=np.empty((len(y), 0)),
        intensity_sums=sums,
    )
    return runs, run_components[order] - 1


def _find_tile_links(
    components: Array, particles: Array, origin: Array, image_width: int
) -> tuple[Array, Array]:
    """Return `TileParts.edge_pixels` and `TileParts.links`."""
    height, width = components.shape

    def list_pixels(y: Array, x: Array, parts: Array, is_selected: Array) -> Array:
        pixels = (y + origin[0]) * image_width + x + origin[1]
        return np.column_stack([pixels, parts - 1]).compress(is_selected & (parts != 0), axis=0)

    rows, columns = np.arange(height), np.arange(width)
    y = np.concatenate([np.full(width, height - 1), rows])
    x = np.concatenate([columns, np.full(height, width - 1)])
    edge_pixels, links = list_pixels(y, x, components[y, x], np.array(True)), []
    for shift in (-1, 0, 1):
        for y, x, (step_y, step_x) in (
            (0 * columns, columns, (-1, shift)),
            (rows, 0 * rows, (shift, -1)),
        ):
            is_same = particles[y + 2, x + 2] == particles[y + 2 + step_y, x + 2 + step_x]
            links.append(list_pixels(y + step_y, x + step_x, components[y, x], is_same))
    return edge_pixels, np.concatenate(links)


def merge_parts(parts: Parts, groups: Array) -> Parts:
    """Merge the parts of each group. `groups` is sorted, and contains every index from 0."""
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    pixel_counts, weights = np.add.reduceat(parts.pixel_counts, starts), parts.pixel_counts[:, None]
    centroids = np.add.reduceat(parts.centroids * weights, starts) / pixel_counts[:, None]
    offsets = parts.centroids - centroids[groups]
    scatter = parts.scatter + weights * offsets[:, [0, 0, 1]] * offsets[:, [0, 1, 1]]
    return Parts(
        labels=parts.labels[starts],
        pixel_counts=pixel_counts,
        centroids=centroids,
        scatter=np.add.reduceat(scatter, starts),
        first_pixels=np.minimum.reduceat(parts.first_pixels, starts),
        lengths=np.add.reduceat(parts.lengths, starts),
        intensity_sums=np.add.reduceat(parts.intensity_sums, starts),
    )


def merge_tiles(tile_results: Iterable[TileParts]) -> tuple[Parts, Array, Array, Array]:
    """Return the objects, the hull vertices, each vertex's object index, and the field counts."""
    from scipy.sparse import coo_array, csgraph

    tiles = list(tile_results)
    field_counts = np.sum([tile.field_counts for tile in tiles], axis=0)
    if len(tiles) == 1:
        return tiles[0].parts, tiles[0].hull_vertices, tiles[0].hull_parts, field_counts
    offsets = np.cumsum([0, *(len(tile.parts.labels) for tile in tiles)])
    numbered_tiles = list(zip(tiles, offsets, strict=False))
    edge_pixels = np.concatenate(
        [np.add(tile.edge_pixels, (0, start)) for tile, start in numbered_tiles]
    )
    links = np.concatenate([np.add(tile.links, (0, start)) for tile, start in numbered_tiles])
    edge_pixels = edge_pixels[np.argsort(edge_pixels[:, 0])]
    linked_parts = edge_pixels[np.searchsorted(edge_pixels[:, 0], links[:, 0]), 1]
    graph = coo_array((np.ones(len(links)), (links[:, 1], linked_parts)), (offsets[-1],) * 2)
    groups = csgraph.connected_components(graph, directed=False)[1]

    order = np.argsort(groups, kind="stable")
    columns = zip(*(tile.parts for tile in tiles), strict=True)
    objects = merge_parts(Parts(*(np.concatenate(c)[order] for c in columns)), groups[order])
    vertex_groups = groups[np.concatenate([t.hull_parts + start for t, start in numbered_tiles])]
    order = np.argsort(vertex_groups, kind="stable")
    vertices = np.concatenate([tile.hull_vertices for tile in tiles])[order]
    return objects, *compute_convex_hulls(vertices, vertex_groups[order]), field_counts
