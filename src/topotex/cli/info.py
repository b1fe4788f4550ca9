"""The command info."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from topotex.cli.common import Channel, Json, Level, Page, Region, parse_read_options, print_json

type _Rows = Iterator[tuple[str, list[str]]]  # A title and its lines.

_MAX_LINE_COUNT = 10  # Lines under one title.
_DISPLAY_UNITS = {"m": 1e6, "mm": 1e3, "um": 1.0, "nm": 1e-3}  # Micrometers per unit.
_MIN_DISPLAY_VALUE = 0.1  # A smaller length is shown in the next smaller unit.
_SQUARE_TOLERANCE = 1e-3  # Relative difference between the sides of a square pixel.


def info(
    path: Annotated[
        Path | None, typer.Argument(metavar="PATH", help="An image, a model or an index.")
    ] = None,
    index_path: Annotated[
        Path | None,
        typer.Option("--index", "-i", metavar="FILE", help="An index, in place of PATH."),
    ] = None,
    page: Page = None,
    channel: Channel = None,
    level: Level = None,
    region: Region = None,
    output_path: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Save the selected page, level and region as an 8-bit image for scribbles.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Describe an image, a model or an index."""
    from topotex.workflows import info as workflow

    if (path is None) == (index_path is None):
        raise typer.BadParameter("expected either PATH or --index FILE")
    path = path or index_path or Path()
    file_type = "index" if index_path else workflow.detect_file_type(path)
    if file_type == "image":
        options = parse_read_options(page, channel, None, level=level, region=region)
        description = workflow.describe_image(path, options)
        if output_path is not None:
            workflow.export_view(path, options, output_path)
    elif output_path is not None:
        raise typer.BadParameter(f"--output needs an image, but {path} is of type {file_type}")
    elif file_type == "model":
        description = workflow.describe_model(path)
    else:
        description = workflow.describe_index(path)
    if as_json:
        print_json(description)
        return
    formatters = {"image": _format_image, "model": _format_model, "index": _format_index}
    rows = [(title, lines) for title, lines in formatters[file_type](description) if lines]
    width = max(len(title) for title, _ in rows) + 2
    for title, lines in rows:
        if (omitted_count := len(lines) - _MAX_LINE_COUNT) > 0:
            lines = [*lines[:_MAX_LINE_COUNT], f"and {omitted_count} more, which --json lists"]
        for line_index, line in enumerate(lines):
            print(f"{'' if line_index else title:{width}}{line}")


def _format_image(image: dict[str, Any]) -> _Rows:
    sizes = list(zip(image["axes"], image["shape"], strict=True))
    yield "format", [image["format"] + ", georeferenced" * image["georeferenced"]]
    yield "axes", [", ".join(f"{axis} {length}" for axis, length in sizes)]
    yield "dtype", [image["dtype"]]
    names = image["channel_names"]
    yield "channels", [", ".join(names) if names else f"{image['channel_count']}, unnamed"]
    yield "pixel size", [_format_pixel_size(image)]
    masked = []
    if row_count := image["data_bar_row_count"]:
        height = dict(sizes)["Y"]
        masked.append(f"the data bar: {row_count} rows, {height - row_count} to {height - 1}")
    if fraction := image["masked_fraction"]:
        masked.append(f"{fraction:.1%} of the pixels" + " in all" * bool(row_count))
    yield "masked", masked or ["nothing" if fraction == 0 else "no data bar"]
    if image["page_count"] > 1:
        yield "pages", [f"{image['page_count']}; this describes page {image['page']}"]
    if len(image["series"]) > 1:
        yield "series", list(map(_format_series, image["series"]))
    if len(image["levels"]) > 1:
        levels = enumerate(image["levels"])
        yield "levels", [f"{level}: {width}x{height}" for level, (height, width) in levels]


def _format_pixel_size(image: dict[str, Any]) -> str:
    size, source = image["pixel_size"], image["pixel_size_source"]
    if size is None:
        return f"unknown: {source}" if source else "unknown"
    aspect_root, is_map = math.sqrt(image["pixel_aspect"]), image["georeferenced"]
    text = _format_length(size, is_map=is_map)
    if not math.isclose(image["pixel_aspect"], 1, rel_tol=_SQUARE_TOLERANCE):
        width = _format_length(size / aspect_root, is_map=is_map)
        text = f"{width} wide and {_format_length(size * aspect_root, is_map=is_map)} high"
    return f"{text}, from {source}"


def _format_length(micrometers: float, *, is_map: bool = False) -> str:
    if is_map:
        return f"{micrometers / 1e6:.6g} m"
    for unit, factor in _DISPLAY_UNITS.items():
        if micrometers / factor >= _MIN_DISPLAY_VALUE:
            return f"{micrometers / factor:.6g} {unit}"
    return f"{micrometers / _DISPLAY_UNITS['nm']:.6g} nm"


def _format_series(series: dict[str, Any]) -> str:
    first_page, (height, width) = series["first_page"], series["shape"]
    last_page = first_page + series["page_count"] - 1
    pages = f"pages {first_page} to {last_page}" if last_page > first_page else f"page {first_page}"
    return f"{pages}: {width}x{height} {series['name']}".rstrip()


def _format_model(model: dict[str, Any]) -> _Rows:
    yield "model", [model["kind"]]
    names, settings = model["label_names"], model["settings"]
    classes = [f"{label} {names.get(label, '')}".rstrip() for label in model["classes"]]
    yield "classes", [", ".join(classes)] if classes else []
    channel_names, channel_index = model["channels"]["names"], model["channels"]["index"]
    default_channels = "all" if channel_index is None else f"only {channel_index}"
    yield "channels", [", ".join(channel_names) if channel_names else default_channels]
    if model["pixel_size"]:
        yield "pixel size", [_format_length(model["pixel_size"])]
    yield (
        "settings",
        [
            f"{key} {value:.6g}" if isinstance(value, float) else f"{key} {value}"
            for key, value in settings.items()
            if isinstance(value, str | int | float) and key != "pixel_size"
        ],
    )
    file_size = f"{model['bytes'] / 1e6:.1f} MB"
    yield "file", [f"{file_size}, format {model['format_version']}, from {model['written_by']}"]


def _format_index(index: dict[str, Any]) -> _Rows:
    yield "images", [str(index["images"])]
    yield "method", [f"{index['method']}, {index['dimensions']} numbers an image"]
    for key in "backbone", "page", "channel":
        yield key, [] if index[key] is None else [str(index[key])]
    yield "search", ["approximate, with FAISS" if index["approximate"] else "exact"]
    yield "file", [f"{index['bytes'] / 1e6:.1f} MB, format {index['format_version']}"]
    for title, key in ("folders", "folders"), ("missing", "missing_folders"):
        yield title, [str(_relativize_path(Path(directory))) for directory in index[key]]


def _relativize_path(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
