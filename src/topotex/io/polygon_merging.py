"""Merging of the polygons that tile borders cut into pieces."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array


class Piece(NamedTuple):
    """A connected component of one tile that touches the tile's border."""

    label: int
    outline: Array  # (V, 2) x and y of its exterior ring, in pixels of the page.
    hole_span: range  # The byte offsets of its encoded holes, which no other tile affects.


class PieceMerger:
    """Groups the pieces of tiles, which arrive in row-major order, into 4-connected objects."""

    def __init__(self) -> None:
        # The piece at the bottom of each column and at the right of each row, so far.
        self._frontiers: tuple[dict[int, Piece | None], ...] = {}, {}
        self._objects: dict[int, list[Piece]] = {}  # By id() of each piece; the lists are shared.

    def add_tile(self, components: Array, top: int, left: int, pieces: Mapping[int, Piece]) -> None:
        """Add the tile at (`top`, `left`), with its `pieces` by their values in `components`."""
        self._objects |= {id(piece): [piece] for piece in pieces.values()}
        for frontier, start, lines in zip(
            self._frontiers, (left, top), (components, components.T), strict=True
        ):
            for position, piece in enumerate(map(pieces.get, lines[0].tolist()), start):
                if piece and (neighbor := frontier.get(position)) and neighbor.label == piece.label:
                    self._join_objects(piece, neighbor)
            frontier.update(enumerate(map(pieces.get, lines[-1].tolist()), start))

    def _join_objects(self, first: Piece, second: Piece) -> None:
        smaller, larger = sorted((self._objects[id(first)], self._objects[id(second)]), key=len)
        if smaller is not larger:
            larger += smaller
            self._objects |= {id(piece): larger for piece in smaller}

    def pop_objects(self, *, is_final: bool) -> list[list[Piece]]:
        """End a row of tiles. Remove and return the objects that the next row cannot extend."""
        bottom_pieces, right_pieces = self._frontiers
        right_pieces.clear()
        objects = {id(pieces): pieces for pieces in self._objects.values()}
        for piece in () if is_final else filter(None, bottom_pieces.values()):
            objects.pop(id(self._objects[id(piece)]), None)
        for pieces in objects.values():
            for piece in pieces:
                del self._objects[id(piece)]
        return list(objects.values())


def merge_outlines(pieces: Sequence[Piece]) -> list[Array]:
    """Return the counterclockwise exterior of the union of `pieces`, and the holes between them."""
    import shapely

    if len(pieces) == 1:
        return [pieces[0].outline]
    union = shapely.union_all([shapely.Polygon(piece.outline) for piece in pieces])
    return [np.array(ring.coords) for ring in shapely.get_rings(shapely.orient_polygons(union))]
