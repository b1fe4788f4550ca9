"""Plots of object size distributions, and their HTML report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from topotex.io.colors import Color
from topotex.reporting.html import encode_figure_uri, write_html
from topotex.reporting.legends import build_legend, format_density, format_quantity

_FIGURE_SIZE = (5.2, 3.1)  # Inches.
_FIGURE_RESOLUTION = 130  # Pixels per inch.
_MAX_PLOT_COUNT = 24
_MAX_TICK_COUNT = 8
_UNIT_SYMBOLS = {"um": "\N{MICRO SIGN}m"}


def plot_size_distribution(row: Mapping[str, Any], color: str) -> str:
    """Return a data URI of the histogram in one row of an object summary."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

    figure = Figure(figsize=_FIGURE_SIZE, dpi=_FIGURE_RESOLUTION, layout="constrained")
    axes, edges = figure.add_subplot(xscale="log"), np.array(row["histogram"]["edges"])
    percentages = 100 * np.array(row["histogram"]["counts"]) / row["corrected_count"]
    axes.bar(edges[:-1], percentages, np.diff(edges), align="edge", color=color, edgecolor="white")
    for key, style in (("d10", ":"), ("d50", "-"), ("d90", "--")):
        label = f"{key.upper()} {format_quantity(row[key])}"
        axes.axvline(row[key], color="black", linestyle=style, linewidth=1, label=label)
    decade_count = np.log10(edges[-1] / edges[0])
    subdivisions = (1, 2, 5) if 3 * decade_count <= _MAX_TICK_COUNT else (1,)
    axes.xaxis.set_major_locator(
        LogLocator(subs=subdivisions) if decade_count > 1 else MaxNLocator(6)
    )
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter("{x:g}")
    unit = _UNIT_SYMBOLS.get(row["unit"], row["unit"])
    axes.set(xlabel=f"equivalent diameter ({unit})", ylabel="objects (%)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return encode_figure_uri(figure)


def write_size_report(
    path: Path,
    rows: Sequence[Mapping[str, Any]],
    colors: Mapping[int, Color],
    image_count: int,
    is_split: bool,
    min_area: float,
) -> None:
    """Write the rows of an object summary, with a plot for each of the first labels."""
    entries = [(build_legend([r["label"]], {r["label"]: r["name"]}, colors)[0], r) for r in rows]
    plotted = [(entry, row) for entry, row in entries if row["histogram"]][:_MAX_PLOT_COUNT]
    write_html(
        path,
        "objects.html.jinja",
        entries=entries,
        plots=[(entry, row, plot_size_distribution(row, entry.color)) for entry, row in plotted],
        image_count=image_count,
        is_split=is_split,
        min_area=min_area,
        unit_symbols=_UNIT_SYMBOLS,
        format_quantity=format_quantity,
        format_density=format_density,
    )
