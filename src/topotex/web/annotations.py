"""Value types for the annotations that a user creates in the web UI, and their rasterization."""

from collections.abc import Iterable
from typing import Annotated, Literal, NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageDraw
from pydantic import BaseModel, Field

from topotex._core.arrays import MAX_SIDE, Array

ERASER_LABEL = 0
MAX_LABEL_VALUE = 255  # Scribbles are uint8.
MAX_BRUSH_DIAMETER = 512  # Pixels.
MAX_STROKE_POINT_COUNT = 100_000
MAX_COORDINATE = 10 * MAX_SIDE  # Pixels; a stroke may leave the image.

type Shape = tuple[int, int]

_Identifier = Annotated[str, Field(max_length=64)]
_Coordinate = Annotated[int, Field(ge=-MAX_COORDINATE, le=MAX_COORDINATE)]
_Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]


class Label(NamedTuple):
    """A label or an image class. A removed one keeps its value, so that none is ever reused."""

    value: int
    name: str
    color: str  # "#rrggbb"
    is_removed: bool = False


class Stroke(BaseModel):
    """A polyline of (x, y) pixel coordinates, or the rectangle that bounds them."""

    id: _Identifier
    label: Annotated[int, Field(ge=ERASER_LABEL, le=MAX_LABEL_VALUE)]
    diameter: Annotated[int, Field(ge=1, le=MAX_BRUSH_DIAMETER)]
    points: Annotated[
        list[tuple[_Coordinate, _Coordinate]],
        Field(min_length=1, max_length=MAX_STROKE_POINT_COUNT),
    ]
    is_rectangle: bool = False


class Edit(BaseModel):
    """An operation that adds a stroke, or hides or restores strokes by id.

    `shape` and `page` identify the pixels on which it was made. `id`, `time` (in milliseconds)
    and `history` let a client resend it safely and rebuild its undo stack. Format 1 has none.
    """

    added_stroke: Stroke | None = None
    hidden_ids: list[_Identifier] | None = None
    restored_ids: list[_Identifier] | None = None
    shape: tuple[_Side, _Side] | None = None
    page: Annotated[int, Field(ge=0)] | None = None
    id: _Identifier | None = None
    time: int | None = None
    history: Literal["undo", "redo"] | None = None


def replay_edits(edits: Iterable[Edit]) -> list[tuple[Stroke, Edit]]:
    """Return the strokes that are visible after `edits`, oldest first, each with its edit."""
    additions: dict[str, tuple[Stroke, Edit]] = {}
    hidden_ids: set[str] = set()
    for edit in edits:
        if edit.added_stroke is not None:
            additions[edit.added_stroke.id] = edit.added_stroke, edit
        hidden_ids.update(edit.hidden_ids or ())
        hidden_ids.difference_update(edit.restored_ids or ())
    return [addition for stroke_id, addition in additions.items() if stroke_id not in hidden_ids]


def rescale_stroke(stroke: Stroke, source_shape: Shape, target_shape: Shape) -> Stroke:
    """Return the stroke that covers the same part of the frame in an image of `target_shape`."""
    if source_shape == target_shape:
        return stroke
    scales, points = np.divide(target_shape, source_shape)[::-1], np.array(stroke.points)
    if stroke.is_rectangle:  # Round outward, so that a rectangle at the border stays there.
        points = np.array([points.min(0) * scales, np.ceil((points.max(0) + 1) * scales) - 1])
    else:
        points = (points + 0.5) * scales
    diameter = max(round(stroke.diameter * scales.max()), 1)
    scaled_points = list(map(tuple, np.floor(points).astype(int).tolist()))
    return stroke.model_copy(update={"points": scaled_points, "diameter": diameter})


def rasterize_strokes(strokes: Iterable[Stroke], shape: Shape, base: Array | None = None) -> Array:
    """Return (H, W) uint8 labels: `strokes` drawn in order, over a copy of `base` or over zeros."""
    canvas = PIL.Image.new("L", shape[::-1]) if base is None else PIL.Image.fromarray(base).copy()
    draw = PIL.ImageDraw.Draw(canvas)
    for stroke in strokes:
        if stroke.is_rectangle:
            xs, ys = zip(*stroke.points, strict=True)
            draw.rectangle((min(xs), min(ys), max(xs), max(ys)), stroke.label)
            continue
        radius = (stroke.diameter - 1) / 2
        draw.line(stroke.points, stroke.label, stroke.diameter)
        draw.point(stroke.points, stroke.label)
        for x, y in stroke.points:
            draw.ellipse((x - radius, y - radius, x + radius, y + radius), stroke.label)
    return np.asarray(canvas)
