"""The `segment` command."""

from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from topotex.cli.common import (
    Backbone,
    Channel,
    Jobs,
    Json,
    KeepDataBar,
    Level,
    Mask,
    Overwrite,
    Page,
    Paths,
    PixelSize,
    Region,
    Scheduler,
    parse_read_options,
)

_OPTIONAL_VALUE_OPTIONS = ("--probabilities", "--uncertainty", "--geojson")


class OptionalValueCommand(TyperCommand):
    """Parse an option with an omitted value as the empty string, which Typer does not support."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        arguments = [
            f"{argument}="
            if argument in _OPTIONAL_VALUE_OPTIONS and successor.startswith("-")
            else argument
            for argument, successor in pairwise([*args, "-"])
        ]
        return super().parse_args(ctx, arguments)


def segment(
    paths: Paths,
    scribbles: Annotated[
        Path | None,
        typer.Option(
            "--scribbles",
            "-s",
            metavar="PATH",
            help="An image or GeoJSON file of scribbles, or a directory of them, named like their "
            "images.",
        ),
    ] = None,
    model: Annotated[
        Path | None, typer.Option("--model", "-m", metavar="MODEL", help="Apply this model.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A .png, .tif or .geojson file for one image, or a directory.",
        ),
    ] = None,
    save_model: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Train a model from the scribbles, and write it."),
    ] = None,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="extended, or the paper's covariance.")
    ] = "extended",
    connected: Annotated[
        bool, typer.Option("--connected", help="Segment only the scribbled objects.")
    ] = False,
    scale: Annotated[
        float | None,
        typer.Option(metavar="N", help="Downsample by N. [default: from the texture]"),
    ] = None,
    backbone: Backbone = None,
    truth: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Score against these labels: a file or a directory."),
    ] = None,
    truth_labels: Annotated[
        str | None,
        typer.Option(metavar="MAP", help="The label of each value in --truth, as in 0=1,255=2."),
    ] = None,
    probabilities: Annotated[
        str | None,
        typer.Option(metavar="[FILE]", help="Also write each label's probability, as a TIFF."),
    ] = None,
    uncertainty: Annotated[
        str | None,
        typer.Option(metavar="[FILE]", help="Also write the uncertainty, as an image."),
    ] = None,
    geojson: Annotated[
        str | None, typer.Option(metavar="[FILE]", help="Also write the labels as polygons.")
    ] = None,
    pixel_size: PixelSize = None,
    tile: Annotated[
        int | None,
        typer.Option(metavar="N", min=64, help="Read in tiles of NxN. [default: if large]"),
    ] = None,
    mask: Mask = None,
    keep_data_bar: KeepDataBar = False,
    page: Page = None,
    channel: Channel = None,
    level: Level = None,
    region: Region = None,
    overwrite: Overwrite = False,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Label images by texture, from scribbles or with a model.

    \b
    One image, from scribbles:  segment IMAGE --scribbles FILE -o labels.png
    Train on several images:    segment DIRECTORY --scribbles DIRECTORY --save-model MODEL
    Apply to many, resumably:   segment DIRECTORY --model MODEL -o DIRECTORY

    Without a FILE, --probabilities, --uncertainty and --geojson write beside the labels. A batch
    takes no FILE.
    """
    from topotex.cli._segmenting import SegmentRequest

    extra_outputs = {
        "probabilities": probabilities,
        "uncertainty": uncertainty,
        "polygons": geojson,
    }
    SegmentRequest(
        paths=paths,
        scribbles=scribbles,
        model=model,
        output=output,
        save_model=save_model,
        method=method,
        connected=connected,
        scale=scale,
        backbone=backbone,
        truth=truth,
        truth_labels=truth_labels,
        extra_outputs={role: path for role, path in extra_outputs.items() if path is not None},
        tile=tile,
        read_options=parse_read_options(
            page, channel, mask, pixel_size, keep_data_bar=keep_data_bar, level=level, region=region
        ),
        match_level=level is None,
        overwrite=overwrite,
        n_jobs=jobs,
        scheduler=scheduler,
        as_json=as_json,
    ).run_command()


COMMAND_CLASS = OptionalValueCommand
