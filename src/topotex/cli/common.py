"""Option types and output helpers that the commands share."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from topotex._core import events
from topotex._core.errors import TopotexError

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from topotex._core.parallel import Failure, ProgressCallback
    from topotex.io.read_options import ReadOptions

Paths = Annotated[list[Path], typer.Argument(metavar="PATH", help="Images or directories.")]
Classes = Annotated[
    Path, typer.Argument(metavar="DIRECTORY", help="Has one subdirectory of images per class.")
]

# The defaults are False for the switches, -1 for Jobs, and None for the others.
Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
Jobs = Annotated[
    int,
    typer.Option(
        "--jobs", "-j", metavar="N", help="Number of threads; -1 uses all cores, as memory allows."
    ),
]
Scheduler = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers."),
]
Page = Annotated[
    int | None,
    typer.Option("--page", metavar="N", min=0, help="The page of a stack to read, from 0."),
]
Channel = Annotated[
    str | None,
    typer.Option("--channel", metavar="N", help="The single channel to read: a name, or from 0."),
]
Level = Annotated[
    int | None,
    typer.Option("--level", metavar="N", min=0, help="The pyramid level to read; 0 is the finest."),
]
Region = Annotated[
    str | None,
    typer.Option(
        "--region",
        metavar="X,Y,W,H",
        help="Read only this rectangle: left, top, width and height in full-resolution pixels.",
    ),
]
PixelSize = Annotated[
    str | None,
    typer.Option(metavar="LENGTH", help="For example 0.25um or 40nm. [default: from the file]"),
]
Mask = Annotated[
    Path | None,
    typer.Option(
        "--mask",
        metavar="PATH",
        help="An image (black is excluded) or GeoJSON file, or a directory with one per image.",
    ),
]
KeepDataBar = Annotated[
    bool, typer.Option("--keep-data-bar", help="Count an instrument's data bar as specimen.")
]
Overwrite = Annotated[
    bool,
    typer.Option("--overwrite", help="Replace edited files and other images' results in -o."),
]
Backbone = Annotated[
    str | None,
    typer.Option(
        "--backbone",
        metavar="MODEL",
        help="Add the features of this DINOv2 model: a Hugging Face id or a directory.",
    ),
]


def parse_read_options(
    page: int | None,
    channel: int | str | None,
    mask: Path | None,
    pixel_size: str | None = None,
    *,
    keep_data_bar: bool = False,
    level: int | None = None,
    region: str | None = None,
) -> ReadOptions:
    """Validate the values of the options that select what is read from each image file."""
    from topotex.io.read_options import create_read_options
    from topotex.io.units import parse_length

    return create_read_options(
        page,
        channel,
        mask,
        None if pixel_size is None else parse_length(pixel_size),
        mask_data_bar=not keep_data_bar,
        level=level or 0,
        region=None if region is None else _parse_region(region),
    )


def _parse_region(text: str) -> tuple[int, int, int, int]:
    try:
        left, top, width, height = map(int, text.split(","))
    except ValueError:
        raise TopotexError(f"--region must be four integers X,Y,W,H, got {text!r}") from None
    return left, top, width, height


def print_status(message: str) -> None:
    """Print `message` to standard error, which carries everything but results."""
    print(message, file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    """Print `value` as JSON. It may contain paths, and NumPy arrays and scalars."""
    import json

    print(json.dumps(value, indent=2, default=_convert_to_json))


def _convert_to_json(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value.tolist()


def report_skipped(skipped: Iterable[tuple[Path, str]]) -> None:
    """Name each (path, reason) that was skipped. That does not change the exit status."""
    for path, reason in skipped:
        print_status(f"skipped {path}: {reason}")


def report_failures(failures: Iterable[Failure]) -> None:
    """List the files that failed and, if there are any, exit with status 1.

    Call it last, after printing the results of the other files.
    """
    if failures := list(failures):
        print_status(f"{len(failures)} {'file' if len(failures) == 1 else 'files'} failed:")
        for path, message in failures:
            print_status(f"  {message}" if str(path) in message else f"  {path}: {message}")
        raise typer.Exit(1)


@contextmanager
def show_progress(description: str) -> Iterator[ProgressCallback]:
    """Yield a progress callback, which draws a bar if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda completed, total: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=None)
        yield lambda completed, total: bar.update(task, completed=completed, total=total)


@contextmanager
def open_executor(scheduler: str | None) -> Iterator[Executor | None]:
    """Yield an executor for the Dask scheduler at that address, or None for local threads."""
    if scheduler is None:
        yield None
        return
    from topotex._core.dask_executor import connect_to_scheduler

    with connect_to_scheduler(scheduler) as executor:
        yield executor


@contextmanager
def report_compilation() -> Iterator[None]:
    """Print one status message if Numba has to compile a kernel inside the block."""
    message = (
        "compiling numerical kernels for this processor; this takes up to half a minute, and "
        "later runs load them from a cache"
    )
    events.compilation_callbacks.append(lambda: print_status(message))
    try:
        yield
    finally:
        events.compilation_callbacks.clear()
