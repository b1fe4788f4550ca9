"""Names and colors of labels, and the formatting of measured quantities, for reports."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from topotex.io.colors import Color, get_label_color

_SIGNIFICANT_DIGIT_COUNT = 3
# For each length unit: the area unit of number densities, and its size in squared length units.
_DENSITY_UNITS = {"um": ("mm2", 1e6), "m": ("km2", 1e6), "px": ("megapixel", 1e6)}


class LegendEntry(NamedTuple):
    """A label, its name (empty if it has none) and its CSS color."""

    label: int
    name: str
    color: str


def build_legend(
    labels: Iterable[int], names: Mapping[int, str], colors: Mapping[int, Color]
) -> list[LegendEntry]:
    """Return an entry for each label, with the default color for those not in `colors`."""
    return [
        LegendEntry(
            label,
            "" if names.get(label, str(label)) == str(label) else names[label],
            f"#{bytes(colors.get(label) or get_label_color(label)).hex()}",
        )
        for label in labels
    ]


def format_quantity(value: float | None) -> str:
    """Format a measured value with three significant digits.

    >>> format_quantity(0.012345), format_quantity(12345.0), format_quantity(None)
    ('0.0123', '12300', '-')
    """
    if value is None:
        return "-"
    text = np.format_float_positional(value, _SIGNIFICANT_DIGIT_COUNT, False, False)
    return text.removesuffix(".")


def format_density(density: float | None, unit: str) -> str:
    """Format a count per squared `unit` as a count per customary area."""
    area_unit, area = _DENSITY_UNITS[unit]
    return "-" if density is None else f"{format_quantity(density * area)}/{area_unit}"
