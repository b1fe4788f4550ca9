"""The `measure`, `sample` and `estimate` commands."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from topotex.cli.common import (
    Jobs,
    Json,
    PixelSize,
    print_json,
    print_status,
    report_failures,
    report_skipped,
    show_progress,
)

_MAX_BORDER_AREA_FRACTION = 0.5  # Of a label's area. Above it, sizes describe a minority.
_MAX_PRINTED_ROW_COUNT = 50


def measure(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="LABELS", help="Results directories, label images or directories."),
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="A CSV file with a row per object."),
    ] = None,
    split_touching: Annotated[
        bool, typer.Option("--split-touching", help="Separate touching particles at their necks.")
    ] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Plot the size distributions.")
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Measure only this label, by number or name. Repeatable."
        ),
    ] = None,
    min_area: Annotated[
        float,
        typer.Option(metavar="AREA", min=0, help="Omit smaller objects; in the table's unit."),
    ] = 0,
    image: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="The image or directory for mean intensities."),
    ] = None,
    pixel_size: PixelSize = None,
    zero: Annotated[
        Literal["auto", "background", "mask"],
        typer.Option(help="Whether label 0 surrounds objects, or cuts them like a border."),
    ] = "auto",
    jobs: Jobs = -1,
    json: Json = False,
) -> None:
    """Measure the size and shape of each object, and summarize them by label."""
    from topotex.io.units import parse_length
    from topotex.workflows.measure.objects import measure_files

    with show_progress("Measuring") as progress:
        report = measure_files(
            paths,
            output,
            split_touching=split_touching,
            html=html,
            images=image,
            labels=label or (),
            min_area=min_area,
            pixel_size=None if pixel_size is None else parse_length(pixel_size),
            zero=zero,
            n_jobs=jobs,
            progress=progress,
        )
    report_skipped(report.skipped)
    if report.has_older_reader:
        print_status(
            "warning: an earlier release wrote these results, so they may count a data bar or have "
            "a wrong pixel size: run `topotex segment` again to update them"
        )
    if zero == "auto" and report.background_count:
        print_status("label 0 was taken as background; if it is a mask, pass --zero mask")
    for row in report.summary:
        if image_count := row["matrix_image_count"]:
            print_status(
                f"label {_format_label(row)} is a matrix in {image_count} of {report.image_count} "
                f"images, and was not split there; --label {row['label']} splits it"
            )
    if json:
        files = {"table": output, "html": html}
        print_json({"labels": report.summary, "image_count": report.image_count, **files})
    else:
        _print_object_summary(report.summary)
    for path in filter(None, (output, html)):
        print_status(f"wrote {path}")
    report_failures(report.failures)


def _print_object_summary(rows: Sequence[dict[str, Any]]) -> None:
    from topotex.reporting.legends import format_density, format_quantity

    sizes = ["D10", "D50", "D90", "intercept"]
    table = [["label", "objects", "cut", "corrected", "density", *sizes, "unit"]]
    table += [
        [
            _format_label(row) + " *" * (row["border_area_fraction"] > _MAX_BORDER_AREA_FRACTION),
            str(row["count"]),
            str(row["border_count"]),
            "-" if row["corrected_count"] is None else f"{row['corrected_count']:.1f}",
            format_density(row["number_density"], row["unit"]),
            *(format_quantity(row[key]) for key in ("d10", "d50", "d90", "mean_intercept_length")),
            row["unit"],
        ]
        for row in rows[:_MAX_PRINTED_ROW_COUNT]
    ]
    _print_table(table)
    if len(rows) > _MAX_PRINTED_ROW_COUNT:
        print(f"and {len(rows) - _MAX_PRINTED_ROW_COUNT} more labels, which --json lists")
    if any(cells[0].endswith(" *") for cells in table):
        print("* Mostly in objects that the border cuts: use its intercept, not its diameters.")


def sample(
    results: Annotated[
        Path, typer.Argument(metavar="RESULTS", help="A directory that `segment` wrote.")
    ],
    count: Annotated[int, typer.Option(metavar="N", help="The total number of points.")] = 200,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", help="The CSV file to write or extend."),
    ] = Path("points.csv"),
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="The random seed.")] = 0,
    crop_size: Annotated[
        int | None,
        typer.Option(metavar="PIXELS", help="The side of each crop in the sheet. [default: 85]"),
    ] = None,
    json: Json = False,
) -> None:
    """Draw random points to label, for area fractions with confidence intervals."""
    from topotex.reporting.point_sheet import DEFAULT_CROP_SIZE
    from topotex.workflows.measure.point_counts import write_sample_files

    crop_size = DEFAULT_CROP_SIZE if crop_size is None else crop_size
    with show_progress("Sampling") as progress:
        files = write_sample_files(
            results, output, count, seed, crop_size=crop_size, progress=progress
        )
    report_skipped(files.sample.skipped)
    if json:
        counts = {"count": count, "existing_count": files.existing_count}
        print_json({"points": output, "sheet": files.sheet, **counts})
        return
    kept = f", keeping its first {files.existing_count}" if files.existing_count else ""
    print(f"wrote {count} points to {output}{kept}")
    print(f"open {files.sheet}, fill in the column label, and run: topotex estimate {output}")


def estimate(
    points: Annotated[
        Path, typer.Argument(metavar="POINTS", help="The file from `sample`, with labels.")
    ],
    precision: Annotated[
        float,
        typer.Option(
            metavar="POINTS",
            min=0.01,
            max=49,
            help="The half-width to plan for, in percentage points.",
        ),
    ] = 2.0,
    results: Annotated[
        Path | None,
        typer.Option(metavar="DIRECTORY", help="The results, if they have been moved."),
    ] = None,
    json: Json = False,
) -> None:
    """Estimate unbiased area fractions, with 95% intervals, from labeled points."""
    from topotex.workflows.measure.point_counts import estimate_from_file

    summary = estimate_from_file(points, results, precision / 100)
    if json:
        print_json(summary)
    else:
        _print_estimate(summary)
    if summary["report"] is None:
        print_status(f"the report was not updated: {summary['report_error']}")
    else:
        print_status(f"updated {summary['report']}")


def _print_estimate(summary: dict[str, Any]) -> None:
    def format_interval(row: dict[str, Any]) -> str:
        return f"{row['lower']:.1%} to {row['upper']:.1%}"

    table = [["label", "fraction", "95% interval", "pixel count"]]
    for row in summary["labels"]:
        cells = f"{row['fraction']:.1%}", format_interval(row), f"{row['predicted_fraction']:.1%}"
        table.append([_format_label(row), *cells])
    _print_table(table)
    accuracy, labeled_count = summary["accuracy"], summary["labeled_count"]
    print(f"labeled points: {labeled_count}")
    if summary["skipped_count"]:
        print(f"skipped points: {summary['skipped_count']}, which widen the intervals")
    print(f"accuracy of the segmentation: {accuracy['fraction']:.1%} ({format_interval(accuracy)})")
    target = f"+/-{100 * summary['half_width']:g} percentage points"
    if additional_count := summary["additional_point_count"]:
        total = labeled_count + additional_count
        print(f"for {target}, label about {additional_count} more (sample --count {total})")
    else:
        print(f"every interval is within {target}")


def _format_label(row: dict[str, Any]) -> str:
    return " ".join(dict.fromkeys([str(row["label"]), row["name"]]))


def _print_table(table: Sequence[Sequence[str]]) -> None:
    """Print the first column aligned left, and the others aligned right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for first, *others in table:
        print("  ".join([first.ljust(widths[0]), *map(str.rjust, others, widths[1:], strict=True)]))
