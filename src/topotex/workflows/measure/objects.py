"""Measure the objects in label files, and write their table and size distributions."""

import pickle
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from topotex._core.errors import TopotexError
from topotex._core.parallel import Failure, ProgressCallback, map_ordered
from topotex.io.annotation_matching import match_by_name
from topotex.io.atomic import validate_suffix
from topotex.io.discovery import PathLike, as_paths, is_zarr, normalize_name
from topotex.io.output_guard import validate_output_files
from topotex.io.reader import READER_VERSION
from topotex.io.tables import write_csv
from topotex.measure.object_summary import ObjectSummary
from topotex.measure.objects import FieldMeasurement, ZeroRole, measure_field
from topotex.workflows.batch.job import MEMORY_BUDGET, limit_thread_count
from topotex.workflows.batch.stored_results import read_results
from topotex.workflows.measure.label_pages import LabelPage, find_label_pages

_TILE_MEMORY = 400 * 10**6  # Bytes, for measuring and splitting one tile.


class ObjectReport(NamedTuple):
    """The return value of `measure_files`. `summary` has JSON values for each label."""

    summary: list[dict[str, Any]]
    image_count: int  # Pages of stacks count separately.
    background_count: int  # The images in which label 0 was taken as background, not as a mask.
    failures: list[Failure]
    skipped: list[Failure]  # The results whose image is gone.
    has_older_reader: bool  # Whether any result may count a data bar or have a wrong pixel size.


def measure_files(
    paths: PathLike | Iterable[PathLike],
    output_csv: Path | None = None,
    *,
    split_touching: bool = False,
    html: Path | None = None,
    images: Path | None = None,
    labels: Collection[str] = (),
    min_area: float = 0,
    pixel_size: float | None = None,
    zero: ZeroRole = "auto",
    n_jobs: int | None = -1,
    progress: ProgressCallback | None = None,
) -> ObjectReport:
    """Measure every page of label files, directories of them and results directories.

    `images` is the image, or directory of images, for files outside a results directory. `labels`
    selects labels by value or name, which are then split even if they appear to be a matrix.
    Objects below `min_area`, in the table's unit, are omitted. The other options are those of
    `measure_objects`. A file that fails is listed, and does not stop the others.
    """
    validate_suffix(output_csv, "objects", ".csv")
    validate_suffix(html, "the report", ".html", ".htm")
    pages, failures, skipped = find_label_pages(as_paths(paths))
    if images is not None:
        pages = _attach_images(pages, images)
    inputs = {path for page in pages for path in (page.labels.path, page.image)}
    for directory in {page.result.directory for page in pages if page.result}:
        inputs.update(read_results(directory).files.values())
    validate_output_files([(output_csv, "table"), (html, "report")], inputs)

    n_jobs = limit_thread_count(n_jobs, MEMORY_BUDGET // _TILE_MEMORY)
    page_jobs = n_jobs if len(pages) == 1 else 1  # A single page uses the threads for its tiles.
    measure_page = partial(
        _measure_page, pixel_size, split_touching, bool(labels), zero, page_jobs, progress
    )
    summary, columns = ObjectSummary(), dict[str, None]()
    image_count = background_count = 0
    known_labels = {item for page in pages for item in page.label_names.items()}
    known_labels |= {(label, "") for page in pages for label in page.classes}
    has_pages = any(page.page is not None for page in pages)
    with tempfile.TemporaryFile() as spool:  # The header needs the channels of all images.
        outcomes = zip(pages, map_ordered(measure_page, pages, n_jobs), strict=True)
        for index, (page, field) in enumerate(outcomes, 1):
            if progress is not None:
                progress(index, len(pages))
            if isinstance(field, Failure):
                failures.append(field)
                continue
            if labels:
                known_labels.update(zip(field.objects["label"], field.objects["name"], strict=True))
            field = _select_objects(field, labels, min_area)
            summary.add_field(field)
            image_count += 1
            background_count += field.is_zero_background
            table = field.objects
            table.insert(0, "object", range(1, len(table) + 1))
            if has_pages:
                table.insert(0, "page", page.page)
            table.insert(0, "image", page.name)
            columns |= dict.fromkeys(table.columns)
            pickle.dump(table, spool)
        if not image_count:
            reason = f": {failures[0].message}" if failures else ""
            raise TopotexError(f"there are no label images to measure{reason}")
        rows = summary.serialize_rows()
        known_keys = {normalize_name(str(key)) for item in known_labels for key in item}
        if missing := {*map(normalize_name, labels)} - known_keys:
            raise TopotexError(f"no object has the label {min(missing)!r}")
        if output_csv is not None:
            write_csv(output_csv, list(columns), _read_rows(spool, image_count, list(columns)))
    if html is not None:
        from topotex.reporting.object_sizes import write_size_report

        colors = {label: color for page in pages for label, color in page.label_colors.items()}
        write_size_report(html, rows, colors, image_count, split_touching, min_area)
    versions = {page.result.settings.get("reader_version", 0) for page in pages if page.result}
    has_older_reader = any(version != READER_VERSION for version in versions)
    return ObjectReport(rows, image_count, background_count, failures, skipped, has_older_reader)


def _attach_images(pages: Sequence[LabelPage], images: Path) -> list[LabelPage]:
    files = list(dict.fromkeys(page.labels.path for page in pages))
    if images.is_dir() and not is_zarr(images):
        matches = match_by_name(files, images)
    else:
        matches = dict.fromkeys(files[:1], images)
    if unmatched := [file for file in files if file not in matches]:
        raise TopotexError(f"{images} has no image for the labels {unmatched[0]}")
    return [replace(page, image=matches[page.labels.path]) for page in pages]


def _measure_page(
    pixel_size: float | None,
    split_touching: bool,
    split_matrix: bool,
    zero: ZeroRole,
    n_jobs: int | None,
    progress: ProgressCallback | None,
    page: LabelPage,
) -> FieldMeasurement | Failure:
    try:
        if pixel_size is None and page.labels.pixel_size is None:
            pixel_size = page.recorded_pixel_size
        return measure_field(
            page.labels,
            page.open_image(),
            pixel_size,
            split_touching,
            names=page.label_names,
            zero="mask" if zero == "auto" and page.result else zero,
            split_matrix=split_matrix,
            n_jobs=n_jobs,
            progress=None if n_jobs == 1 else progress,
        )
    except TopotexError as error:
        return Failure(page.labels.path, str(error))


def _select_objects(
    field: FieldMeasurement, labels: Collection[str], min_area: float
) -> FieldMeasurement:
    objects, is_selected = field.objects, field.objects["area"] >= min_area
    if keys := set(map(normalize_name, labels)):
        names = objects["name"].map(normalize_name)
        is_selected &= objects["label"].astype(str).isin(keys) | names.isin(keys)
    return field._replace(
        objects=objects[is_selected], interface_lengths=field.interface_lengths[is_selected]
    )


def _read_rows(
    spool: IO[bytes], table_count: int, columns: list[str]
) -> Iterator[Iterable[object]]:
    spool.seek(0)
    for _ in range(table_count):
        table = pickle.load(spool)
        empty_column = [None] * len(table)
        cells = (table[column].tolist() if column in table else empty_column for column in columns)
        yield from zip(*cells, strict=True)
