"""The command evaluate."""

from pathlib import Path
from typing import Annotated

import typer

from topotex._core.errors import TopotexError
from topotex.cli._describing import discover_images, open_description_job
from topotex.cli.common import (
    Backbone,
    Channel,
    Classes,
    Jobs,
    Json,
    KeepDataBar,
    Mask,
    Page,
    parse_read_options,
    print_json,
    report_failures,
)


def evaluate(
    directory: Classes,
    method: Annotated[
        str, typer.Option(metavar="NAME[,NAME]", help="Any of extended, si and ai.")
    ] = "extended",
    shots: Annotated[
        str | None,
        typer.Option(
            metavar="N[,N]", help="Examples for each class. [default: of 1,3,5,20, those that fit]"
        ),
    ] = None,
    splits: Annotated[
        int, typer.Option(metavar="N", min=1, help="Random splits to average.")
    ] = 200,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Random seed of the splits.")] = 0,
    tiles: Annotated[
        int,
        typer.Option(metavar="N", min=1, max=32, help="Make each image a class of NxN samples."),
    ] = 1,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Plot recall and accuracy (.png, .svg, .pdf)."),
    ] = None,
    html: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Write the plots, confusion matrix and misclassified images."
        ),
    ] = None,
    backbone: Backbone = None,
    mask: Mask = None,
    page: Page = None,
    channel: Channel = None,
    keep_data_bar: KeepDataBar = False,
    jobs: Jobs = -1,
    as_json: Json = False,
) -> None:
    """Measure retrieval recall and few-shot accuracy on labeled images."""
    from topotex.features.image.config import get_feature_config
    from topotex.io.atomic import validate_suffix
    from topotex.io.output_guard import validate_output_files
    from topotex.reporting import evaluation as report
    from topotex.workflows.evaluate import evaluate_directory

    methods = dict.fromkeys(name.strip() for name in method.split(","))
    configs = [
        get_feature_config(name, backbone if name == "extended" or len(methods) == 1 else None)
        for name in methods
    ]
    shot_counts = None if shots is None else _parse_shot_counts(shots)
    validate_suffix(plot, "a plot", ".png", ".svg", ".pdf", ".jpg")
    validate_suffix(html, "a report", ".html", ".htm")
    inputs = [*discover_images([directory], mask), mask]
    validate_output_files([(plot, "image"), (html, "report")], inputs)
    read_options = parse_read_options(page, channel, mask, keep_data_bar=keep_data_bar)
    with open_description_job("Evaluating", read_options, jobs, None) as job:
        results, samples = evaluate_directory(
            directory,
            configs,
            job,
            shot_counts=shot_counts,
            split_count=splits,
            seed=seed,
            grid_size=tiles,
        )
    if plot is not None:
        report.write_curves(plot, results)
    if html is not None:
        title = directory.resolve().name
        report.write_evaluation_report(html, title, results, samples, read_options)
    if as_json:
        records = {name: report.serialize_evaluation(r, samples) for name, r in results.items()}
        print_json(records if len(records) > 1 else records[configs[0].name])
    else:
        print(report.format_evaluations(results, samples))
    report_failures(samples.failures)


def _parse_shot_counts(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) for part in parts):
        raise TopotexError(f"--shots takes positive integers, such as 1,5,20, got {text!r}")
    return [int(part) for part in parts]
