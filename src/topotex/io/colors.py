"""Label colors, and the mapping from the colors and class names of annotations to labels."""

import colorsys
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.io.raster import get_full_scale

type Color = tuple[int, int, int]

# In label order, from 1. Scribble files depend on this order, so it must not change.
NAMED_COLORS: dict[str, Color] = {
    "red": (235, 40, 45),
    "blue": (30, 90, 240),
    "green": (35, 190, 65),
    "yellow": (255, 225, 20),
    "magenta": (240, 50, 225),
    "cyan": (40, 220, 240),
    "orange": (255, 140, 20),
    "purple": (135, 45, 180),
    "pink": (255, 175, 200),
    "brown": (140, 85, 40),
    "teal": (0, 130, 130),
    "lime": (180, 240, 80),
    "navy": (15, 20, 110),
    "white": (255, 255, 255),
    "black": (0, 0, 0),
    "grey": (128, 128, 128),
}
_SAME_COLOR_DISTANCE = 75  # RGB units; below the distance between any two named colors.
_OVERLAY_COLORS = list(NAMED_COLORS.values())[:-3]  # Achromatic colors are invisible in overlays.

# Labels beyond the named colors get generated ones.
_HUE_STEP = 0.381966  # Turns per label: the golden angle.
_SATURATION = 0.75  # Fraction of full saturation.
_BRIGHTNESSES = (240, 200, 160)  # 8-bit levels, used cyclically.


def get_label_color(label: int) -> Color:
    """Return the RGB color of `label`. Label 0 (unlabeled) is black."""
    if label <= len(_OVERLAY_COLORS):
        return _OVERLAY_COLORS[label - 1] if label else (0, 0, 0)
    brightness = _BRIGHTNESSES[label % len(_BRIGHTNESSES)]
    red, green, blue = colorsys.hsv_to_rgb(label * _HUE_STEP % 1, _SATURATION, brightness)
    return round(red), round(green), round(blue)


def get_color_name(color: Color) -> str:
    """Return the name of the nearest color in NAMED_COLORS.

    >>> get_color_name((0, 255, 0))
    'green'
    """
    return min(NAMED_COLORS, key=lambda name: math.dist(NAMED_COLORS[name], color))


def convert_to_rgb8(values: Array) -> Array:
    """Return gray or RGB `values` as (H, W, 3) uint8, possibly a broadcast view."""
    planes = np.atleast_3d(values)
    if planes.shape[2] not in (1, 3):
        raise TopotexError(f"it must be gray or RGB, got {planes.shape[2]} channels")
    if planes.dtype != np.uint8:
        planes = np.nan_to_num(planes)
        white_level = 255 if 1 < planes.max() <= 255 else get_full_scale(planes.dtype)
        planes = np.rint(planes * np.float32(255 / white_level)).clip(0, 255).astype(np.uint8)
    return np.broadcast_to(planes, (*planes.shape[:2], 3))


def pack_colors(rgb: Array) -> Array:
    """Return each uint8 RGB triple as one 24-bit integer."""
    return rgb.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)


class LabelClass(NamedTuple):
    """A class in an annotation file. It has a name, a label number, or both."""

    name: str | None
    label: int | None
    color: Color | None


class ColorEntry(NamedTuple):
    """A color used in a file, and the label that the file assigns to it, if any."""

    color: Color
    label: int | None = None


class ColorLegend:
    """The colors and names of labels, which keep their meaning across the files of one job.

    A new color gets the label that its file assigns, or else the label of the nearest unused
    color in NAMED_COLORS. Two colors of one file never get the same label.
    """

    def __init__(
        self, colors: Mapping[int, Color] | None = None, names: Mapping[int, str] | None = None
    ) -> None:
        self.colors, self.names = dict(colors or {}), dict(names or {})
        self._has_unnamed_labels = self._has_unnumbered_names = False

    def has_any_color(self, colors: Iterable[Color]) -> bool:
        """Return whether one of `colors` matches the color of a label."""
        return bool(_find_close_pairs(list(colors), self.colors, _SAME_COLOR_DISTANCE))

    def find_label(self, name: str | None, preferred_label: int | None = None) -> int | None:
        """Return the label named `name`, ignoring case. `preferred_label` breaks a tie."""
        labels = [
            k for k, known in self.names.items() if name and known.casefold() == name.casefold()
        ]
        return preferred_label if preferred_label in labels else next(iter(labels), None)

    def register_unnamed_labels(self) -> None:
        """Record that a file identifies labels by number or color, without names."""
        self._has_unnamed_labels = True
        self._validate_consistency()

    def assign_class_labels(self, classes: Sequence[LabelClass]) -> list[int]:
        """Return the labels of one file's `classes`, and register their names and colors.

        A known name keeps its label. A new one gets the label that its file states if that has no
        other name, and otherwise the lowest unused label, in alphabetical order.
        """
        previous = ColorLegend(names=self.names)
        labels = [0] * len(classes)
        for index, (name, stated_label, color) in sorted(
            enumerate(classes),
            key=lambda item: (not item[1].label, (item[1].name or "").casefold()),
        ):
            label = (previous if stated_label else self).find_label(name, stated_label)
            if label is None and not (name and stated_label in self.names):
                label = stated_label
            if label is None:
                label = next(k for k in count(1) if k not in self.names and k not in labels)
                self._has_unnumbered_names = True
            if name:
                self.names.setdefault(label, name)
            else:
                self._has_unnamed_labels = True
            if color:
                self.colors.setdefault(label, color)
            labels[index] = label
        self._validate_consistency()
        return labels

    def _validate_consistency(self) -> None:
        if self._has_unnamed_labels and self._has_unnumbered_names:
            raise TopotexError(
                f"some annotations name their classes ({', '.join(self.names.values())}) and "
                "others only number or color them, so they cannot be matched: use one form"
            )

    def assign_labels(self, entries: Sequence[ColorEntry]) -> list[int]:
        """Return the labels of one file's `entries`, and register the new colors."""
        labels: dict[int, int] = {}
        explicit_pairs = [
            (index, entry.label) for index, entry in enumerate(entries) if entry.label
        ]

        def assign_pairs(pairs: Iterable[tuple[int, int]]) -> None:
            assigned_labels = set(labels.values())
            for index, label in pairs:
                if index not in labels and label not in assigned_labels:
                    labels[index] = label
                    assigned_labels.add(label)

        registered = self.colors
        colors = [entry.color for entry in entries]
        assign_pairs(
            (index, label)
            for index, label in explicit_pairs
            if registered.get(label) == colors[index]
        )
        assign_pairs(_find_close_pairs(colors, registered, 0))
        assign_pairs(
            (index, label)
            for index, label in explicit_pairs
            if math.dist(registered.get(label, colors[index]), colors[index])
            <= _SAME_COLOR_DISTANCE
        )
        assign_pairs(_find_close_pairs(colors, registered, _SAME_COLOR_DISTANCE))
        unused_colors = {
            label: color
            for label, color in enumerate(NAMED_COLORS.values(), 1)
            if label not in registered
        }
        assign_pairs(_find_close_pairs(colors, unused_colors, math.inf))
        used_labels = {*registered, *labels.values()}
        unused_labels = (label for label in count(1) if label not in used_labels)
        unassigned_indices = [index for index in range(len(colors)) if index not in labels]
        assign_pairs(zip(unassigned_indices, unused_labels, strict=False))
        for index, label in labels.items():
            registered.setdefault(label, colors[index])
        return [labels[index] for index in range(len(colors))]


def _find_close_pairs(
    colors: Sequence[Color], label_colors: dict[int, Color], max_distance: float
) -> list[tuple[int, int]]:
    """Return the (index in `colors`, label) pairs within `max_distance`, closest first."""
    pairs = sorted(
        (math.dist(color, label_color), index, label)
        for index, color in enumerate(colors)
        for label, label_color in label_colors.items()
    )
    return [(index, label) for distance, index, label in pairs if distance <= max_distance]
