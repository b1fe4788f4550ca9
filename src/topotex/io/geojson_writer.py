"""Export of label images as GeoJSON polygons that QuPath and QGIS open."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import chain, groupby
from typing import IO

import numpy as np

from topotex._core.arrays import Array, validate_labels
from topotex.io.atomic import validate_suffix, write_atomically
from topotex.io.colors import Color, get_label_color
from topotex.io.discovery import PathLike
from topotex.io.geojson import GEOJSON_SUFFIXES, MAP_COORDINATES_KEY
from topotex.io.pixel_grid import PixelGrid

_encode_json = partial(json.dumps, separators=(",", ":"))


def write_geojson(
    path: PathLike,
    labels: Array,
    grid: PixelGrid | None = None,
    *,
    names: Mapping[int, str] | None = None,
    colors: Mapping[int, Color] | None = None,
) -> None:
    """Write one polygon, with its holes, for each 4-connected component of a nonzero label.

    Polygons follow pixel edges, so reading the file back gives `labels` exactly.

    Parameters
    ----------
    path : str or os.PathLike
        The ``.geojson`` file to write.
    labels : (H, W) int
        The label image.
    grid : PixelGrid, optional
        The position of `labels` in its image. Coordinates are map coordinates if that is
        georeferenced, and otherwise full-resolution pixels.
    names, colors : mapping, optional
        The class name and the RGB color of each label. The default name is the label's number.
    """
    labels = validate_labels(labels, np.shape(labels))
    grid = grid or PixelGrid(labels.shape, labels.shape)
    write_geojson_parts(path, [(labels, grid)], names=names, colors=colors)


def write_geojson_parts(
    path: PathLike,
    parts: Iterable[tuple[Array, PixelGrid]],
    *,
    names: Mapping[int, str] | None = None,
    colors: Mapping[int, Color] | None = None,
) -> None:
    """Write the (labels, grid) `parts` of one image, which are tiles or pages, one at a time.

    The tiles of a page are in row-major order. A component that crosses tiles is one polygon.
    """
    validate_suffix(path, "polygons", *GEOJSON_SUFFIXES)

    @cache
    def encode_properties(label: int) -> str:
        classification = {
            "name": (names or {}).get(label) or str(label),
            "color": [int(value) for value in (colors or {}).get(label) or get_label_color(label)],
        }
        return _encode_json(
            {"objectType": "annotation", "classification": classification, "label": label}
        )

    remaining_parts = iter(parts)
    first_part = next(remaining_parts)
    header: dict[str, object] = {"type": "FeatureCollection"}
    if code := first_part[1].epsg_code:
        header["crs"] = {"type": "name", "properties": {"name": f"urn:ogc:def:crs:EPSG::{code}"}}
    elif first_part[1].map_transform:
        header[MAP_COORDINATES_KEY] = True
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w") as file,
        tempfile.TemporaryFile(dir=temporary_path.parent) as spool,
    ):
        file.write(_encode_json(header).removesuffix("}") + ',"features":[')
        separator = "\n"
        for _, tiles in groupby(chain([first_part], remaining_parts), lambda part: part[1].page):
            for label, fragments in _encode_page(tiles, spool):
                file.write(f'{separator}{{"type":"Feature","geometry":')
                file.writelines(fragments)
                file.write(f',"properties":{encode_properties(label)}}}')
                separator = ",\n"
        file.write("\n]}\n")


def _encode_page(
    tiles: Iterator[tuple[Array, PixelGrid]], spool: IO[bytes]
) -> Iterator[tuple[int, Iterable[str]]]:
    """Yield the label and the fragments of the JSON geometry of each component of a page.

    Of the components that reach the current row of tiles, only the outlines are in memory. Their
    holes are in `spool`.
    """
    from topotex.io.polygon_merging import Piece, PieceMerger, merge_outlines
    from topotex.io.polygons import trace_rings

    first_tile = next(tiles)
    grid, merger = first_tile[1], PieceMerger()
    z, t = grid.get_plane()
    prefix = '{"type":"Polygon","coordinates":['
    suffix = '],"plane":' + _encode_json({"c": -1, "z": z, "t": t}) + "}" if z or t else "]}"
    # RFC 7946 requires counterclockwise exteriors, and a north-up transform is a reflection.
    step = 1
    if (transform := grid.map_transform) and transform[0] * transform[4] < transform[1] * transform[
        3
    ]:
        step = -1

    def encode_rings(rings: Iterable[Array]) -> str:
        return _encode_json([ring[::step].tolist() for ring in rings])[1:-1]

    def encode_pieces(pieces: Sequence[Piece]) -> Iterator[str]:
        for index, ring in enumerate(merge_outlines(pieces)):
            yield ("," if index else prefix) + encode_rings([_convert_vertices(ring, grid)])
        for piece in pieces:
            if piece.hole_span:
                spool.seek(piece.hole_span.start)
                yield "," + spool.read(len(piece.hole_span)).decode()
        yield suffix

    for labels, tile_grid in chain([first_tile], tiles):
        offsets = np.subtract(tile_grid.origin, grid.origin) / grid.downsample_factor
        top, left = map(round, offsets)
        if left == 0:
            for pieces in merger.pop_objects(is_final=False):
                yield pieces[0].label, encode_pieces(pieces)
        rings = trace_rings(labels)
        vertices = rings.vertices + np.array([left, top], np.int32)
        points = _convert_vertices(vertices, grid)
        spans = list(map(slice, rings.starts.tolist(), rings.stops.tolist(), strict=True))
        components, polygon_starts = rings.components, rings.polygon_starts.tolist()
        border_ids = {*components[[0, -1]].flat, *components[:, [0, -1]].flat}
        border_pieces = {}
        for component_id, label in enumerate(rings.labels.tolist(), 1):
            exterior, *holes = spans[
                polygon_starts[component_id - 1] : polygon_starts[component_id]
            ]
            if component_id not in border_ids:
                yield label, [prefix, encode_rings(points[s] for s in (exterior, *holes)), suffix]
                continue
            start = spool.seek(0, os.SEEK_END)
            size = spool.write(encode_rings(points[span] for span in holes).encode())
            outline = vertices[exterior].copy()
            border_pieces[component_id] = Piece(label, outline, range(start, start + size))
        merger.add_tile(components, top, left, border_pieces)
    for pieces in merger.pop_objects(is_final=True):
        yield pieces[0].label, encode_pieces(pieces)


def _convert_vertices(vertices: Array, grid: PixelGrid) -> Array:
    """Convert (N, 2) pixel coordinates of `grid` to map or full-resolution coordinates."""
    points = vertices * grid.downsample_factor + grid.origin[::-1]
    if grid.map_transform:
        return grid.convert_to_map(points)
    return points if (points % 1).any() else points.astype(np.int64)
