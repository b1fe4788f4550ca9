"""Draw points from a results directory for a user to label, and estimate fractions from them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex._core.parallel import ProgressCallback
from topotex.io.atomic import validate_suffix
from topotex.io.output_guard import validate_output_files
from topotex.reporting.point_sheet import DEFAULT_CROP_SIZE, render_crops, write_point_sheet
from topotex.workflows.batch.summary import update_report
from topotex.workflows.measure.label_pages import read_segmentation_results
from topotex.workflows.measure.point_estimates import DEFAULT_HALF_WIDTH, summarize_estimate
from topotex.workflows.measure.point_samples import (
    ResultsSample,
    create_sample,
    has_sample,
    load_sample,
    store_observations,
)
from topotex.workflows.measure.points_file import (
    PointsTable,
    append_points,
    parse_observations,
    read_points_table,
    write_points,
)
from topotex.workflows.segment.report import write_batch_report

__all__ = [
    "create_sample",
    "estimate_from_file",
    "load_sample",
    "publish_estimate",
    "summarize_estimate",
    "write_points",
    "write_sample_files",
]


class SampleFiles(NamedTuple):
    """The return value of `write_sample_files`."""

    sample: ResultsSample
    sheet: Path
    existing_count: int  # The points that the file already had, and still has with their labels.


def write_sample_files(
    results_directory: Path,
    output: Path,
    count: int = 200,
    seed: int = 0,
    *,
    crop_size: int = DEFAULT_CROP_SIZE,
    progress: ProgressCallback | None = None,
) -> SampleFiles:
    """Write a points file, and beside it a sheet of crops with the suffix .html.

    A points file of the same results and seed is extended to `count` points. Any other file that
    may contain a user's labels is never replaced.
    """
    validate_suffix(output, "points", ".csv")
    sheet, batch = output.with_suffix(".html"), read_segmentation_results(results_directory)
    validate_output_files([(output, "table"), (sheet, "report")], batch.files.values())
    existing = _read_labeled_table(output)
    sample = create_sample(results_directory, count, seed, progress)
    if existing is not None and existing.identifier != sample.identifier:
        raise TopotexError(
            f"{output} has labeled points of other results or another seed: choose another name"
        )
    if existing is not None and len(existing.rows) > count:
        raise TopotexError(f"{output} already has {len(existing.rows)} points, more than {count}")
    points = sample.points
    captions = [
        (sample.pages[index].name, sample.pages[index].page, x, y)
        for index, x, y in zip(points.image_index, points.x, points.y, strict=True)
    ]
    crops = generate_crops(sample, crop_size)
    names, colors = sample.label_names, sample.label_colors
    write_point_sheet(sheet, output.name, captions, crops, sample.classes, names, colors)
    if existing is None:
        write_points(output, sample)
    else:
        append_points(existing, sample)
    return SampleFiles(sample, sheet, len(existing.rows) if existing else 0)


def _read_labeled_table(path: Path) -> PointsTable | None:
    """Return the points file at `path`, or None if replacing it would lose no label."""
    if not path.exists() or path.stat().st_size == 0:
        return None
    try:
        table = read_points_table(path)
    except TopotexError as error:
        raise TopotexError(f"cannot replace {path}, so choose another name: {error}") from error
    return table if any(cells["label"] for cells in table.rows.values()) else None


def generate_crops(sample: ResultsSample, crop_size: int) -> Iterator[tuple[int, Array]]:
    """Yield (point index, crop), grouped by page so that each image is decoded once."""
    points, indices_by_page = sample.points, defaultdict[int, list[int]](list)
    for index, page_index in enumerate(points.image_index.tolist()):
        indices_by_page[page_index].append(index)
    for page_index, page_points in sorted(indices_by_page.items()):
        if (image := sample.pages[page_index].open_image()) is None:
            raise TopotexError(f"cannot find the image {sample.pages[page_index].name}")
        crops = render_crops(image, points.y[page_points], points.x[page_points], crop_size)
        yield from zip(page_points, crops, strict=True)


def estimate_from_file(
    path: Path, results_directory: Path | None = None, half_width: float = DEFAULT_HALF_WIDTH
) -> dict[str, Any]:
    """Return `summarize_estimate` for a labeled points file, and add it to the batch's report.

    The key "report" has the report's path. If that cannot be written, it is None and
    "report_error" has the reason.
    """
    table = read_points_table(path)
    sample = load_sample(results_directory or _locate_results(table), table.identifier)
    observed, new_names = parse_observations(table, sample)
    summary = summarize_estimate(sample, observed, half_width, new_names)
    try:
        return summary | {"report": publish_estimate(sample, observed, new_names)}
    except (TopotexError, OSError) as error:
        return summary | {"report": None, "report_error": str(error)}


def _locate_results(table: PointsTable) -> Path:
    """Prefer results beside the file to the recorded path, in case the project was copied."""
    recorded, parent = table.results_directory, table.path.absolute().parent
    for directory in (parent / recorded.name, parent, recorded):
        if has_sample(directory, table.identifier):
            return directory
    if not recorded.name:
        raise TopotexError(f"{table.path} has no column results: pass that directory as --results")
    raise TopotexError(
        f"the points in {table.path} were made for other results than those in {recorded}: "
        "if their results were moved, pass that directory as --results"
    )


def publish_estimate(
    sample: ResultsSample, observed: Sequence[int], new_names: Mapping[int, str] | None = None
) -> Path:
    """Store the labels of the points, add their intervals to the report, and return its path."""
    store_observations(sample, observed, new_names or {})
    return update_report(sample.directory, write_batch_report)
