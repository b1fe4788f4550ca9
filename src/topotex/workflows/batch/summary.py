"""The files that describe a whole batch: its table, its list of problems and its report."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from topotex.io.digests import compute_digest, compute_json_digest
from topotex.io.discovery import PathLike
from topotex.io.tables import write_csv
from topotex.workflows.batch.job import BatchJob
from topotex.workflows.batch.journal import REPORT_RECORD, TABLE_RECORD, JsonObject, ResultRecord
from topotex.workflows.batch.results_directory import ResultsDirectory
from topotex.workflows.batch.stored_results import StoredBatch, collect_results, load_directory

type ReportWriter = Callable[[StoredBatch, Path], None]

PROBLEMS_NAME = "problems.csv"
REPORT_NAME = "report.html"


def build_table(job: BatchJob, batch: StoredBatch) -> tuple[list[str], list[list[object]]]:
    """Return the header and rows. The status column marks every row that is not current."""
    rows: list[JsonObject] = []
    for result in batch.results:
        if result.status == "missing":
            continue
        status = f"{result.status}: {result.reason}" if result.reason else result.status
        for values, score in zip(result.rows, result.scores, strict=True):
            cells = job.format_row(values, result.settings, score)
            rows.append(
                {"image": result.name, "page": values.get("page"), **cells, "status": status}
            )
    filled_columns = {column for row in rows for column, cell in row.items() if cell is not None}
    filled_columns -= {"image", "status"}
    columns = dict.fromkeys(column for row in rows for column in row if column in filled_columns)
    header = ["image", *columns, "status"]
    return header, [[row.get(column) for column in header] for row in rows]


def write_summary(
    directory: ResultsDirectory,
    job: BatchJob,
    batch: StoredBatch,
    write_report: ReportWriter | None,
    overwrite: bool,
) -> None:
    """Replace the summary files that are outdated. Without `write_report`, delete such a report."""
    header, rows = build_table(job, batch)
    problems = [[str(path), kind, reason] for path, kind, reason in batch.problems]
    file_digests = [result.record.file_digests for result in batch.results]
    settings = {"content": compute_json_digest([header, rows, problems, file_digests])}

    def is_current(name: str) -> bool:
        record = directory.records.get(name)
        return bool(
            record and record.files and directory.check_status(record, settings)[0] == "current"
        )

    if REPORT_RECORD in directory.records and not is_current(REPORT_RECORD):
        _commit_files(directory, REPORT_RECORD, {}, settings, overwrite)
    if not is_current(TABLE_RECORD):
        writers = {"table": (job.table_name, partial(write_csv, header=header, rows=rows))}
        if problems:
            write_problems = partial(write_csv, header=["file", "problem", "reason"], rows=problems)
            writers["problems"] = PROBLEMS_NAME, write_problems
        _commit_files(directory, TABLE_RECORD, writers, settings, overwrite)
    if write_report is not None and not is_current(REPORT_RECORD):
        report_writers = {"report": (REPORT_NAME, partial(write_report, batch))}
        _commit_files(directory, REPORT_RECORD, report_writers, settings, overwrite)


def update_report(path: PathLike, write_report: ReportWriter) -> Path:
    """Write the report of the results directory `path` again, and return the report's path."""
    directory = load_directory(path)
    collect_results(directory)  # Raises before the lock creates any file.
    with directory.lock_for_writing():
        directory.save_records()
        settings = directory.records.get(TABLE_RECORD, ResultRecord(TABLE_RECORD)).settings
        writers = {"report": (REPORT_NAME, partial(write_report, collect_results(directory)))}
        _commit_files(directory, REPORT_RECORD, writers, settings, overwrite=False)
    return directory.path / REPORT_NAME


def _commit_files(
    directory: ResultsDirectory,
    name: str,
    writers: Mapping[str, tuple[str, Callable[[Path], None]]],
    settings: JsonObject,
    overwrite: bool,
) -> None:
    """Replace the files of the record `name`. `writers` maps roles to (file name, writer)."""
    staging = directory.staging_directory / os.urandom(8).hex()
    staging.mkdir()
    files, file_digests = {}, {}
    for role, (file, write_file) in writers.items():
        write_file(staged := staging / f"{role}{Path(file).suffix}")
        files[role], file_digests[file] = file, compute_digest(staged)
    record = ResultRecord(
        name, settings=settings, files=files, file_digests=file_digests, staging_name=staging.name
    )
    directory.commit_result(record, overwrite)
