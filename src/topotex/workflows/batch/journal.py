"""The stored format of a results directory: a journal with one JSON object per line.

A "batch" line describes the latest run, and a "result" line one image's result. A later line
supersedes an earlier one of the same type and name, so a result is committed by appending a line.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from topotex._core.errors import TopotexError
from topotex.io.atomic import write_atomically

FORMAT_VERSION = 2
# Record names that no image can have. The table's record includes the list of problems.
TABLE_RECORD, REPORT_RECORD = "/table", "/report"

type JsonObject = dict[str, Any]


class Problem(NamedTuple):
    """A file without a result. `kind` is "failed", "skipped" or "unmatched"."""

    path: Path
    kind: str
    reason: str


@dataclass(frozen=True)
class BatchRecord:
    """The latest run that produced or confirmed a result, and the problems of the latest run."""

    kind: str
    directory: str  # The results directory's path when the journal was written.
    input_root: str | None  # Result names are relative to it.
    settings: JsonObject
    provenance: JsonObject = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()


@dataclass(frozen=True)
class ResultRecord:
    """The inputs, files and values of one result."""

    name: str
    stem: str = ""  # The path of its files below their subdirectories, without a suffix.
    page: int | None = None
    input_paths: tuple[str, ...] = ()  # The image first. Empty in format 1, which stored no paths.
    input_digests: tuple[str, ...] = ()
    has_mask: bool = False  # Whether the second input is the mask.
    settings: JsonObject = field(default_factory=dict)
    provenance: JsonObject = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # Role: path in the results directory.
    file_digests: dict[str, str] = field(default_factory=dict)  # By path.
    rows: list[JsonObject] = field(default_factory=list)
    scores: list[Any] | None = None  # One per row.
    staging_name: str | None = None  # The commit is incomplete while that directory exists.
    replaced_digests: dict[str, str] = field(default_factory=dict)  # Files the commit may replace.


def read_journal(path: Path) -> tuple[BatchRecord | None, dict[str, ResultRecord]]:
    """Return the latest records. A damaged line, such as one that a crash truncated, is skipped."""
    batch, results = None, {}
    for line in path.read_bytes().splitlines():
        entry = None
        with suppress(ValueError):
            entry = json.loads(line)
        if not isinstance(entry, dict):
            continue
        if entry.get("type") == "batch" and entry.get("format") != FORMAT_VERSION:
            raise TopotexError(f"{path} was written by a newer release: upgrade topotex")
        with suppress(KeyError, TypeError, ValueError):
            if entry["type"] == "batch":
                batch = _deserialize_batch(entry)
            else:
                results[entry["name"]] = _deserialize_result(entry)
    return batch, results


def append_to_journal(path: Path, record: BatchRecord | ResultRecord) -> None:
    """Append `record` durably. The leading newline ends a line that a crash truncated."""
    with path.open("a") as file:
        file.write(f"\n{_serialize_record(record)}\n")
        file.flush()
        os.fsync(file.fileno())


def write_journal(path: Path, records: Iterable[BatchRecord | ResultRecord]) -> None:
    """Replace the journal atomically."""
    with write_atomically(path) as temporary, temporary.open("w") as file:
        file.writelines(f"{_serialize_record(record)}\n" for record in records)


def _serialize_record(record: BatchRecord | ResultRecord) -> str:
    entry: JsonObject
    if isinstance(record, BatchRecord):
        entry = {
            "type": "batch",
            "format": FORMAT_VERSION,
            "kind": record.kind,
            "directory": record.directory,
            "input_root": record.input_root,
            "problems": [[str(path), kind, reason] for path, kind, reason in record.problems],
        }
    else:
        entry = {
            "type": "result",
            "name": record.name,
            "stem": record.stem,
            "page": record.page,
            "input_paths": record.input_paths,
            "input_digests": record.input_digests,
            "has_mask": record.has_mask,
            "files": record.files,
            "file_digests": record.file_digests,
            "rows": record.rows,
            "scores": record.scores,
            "staging": record.staging_name,
            "replaced_digests": record.replaced_digests,
        }
    return json.dumps(entry | {"settings": record.settings, "provenance": record.provenance})


def _deserialize_batch(entry: JsonObject) -> BatchRecord:
    return BatchRecord(
        kind=entry["kind"],
        directory=entry["directory"],
        input_root=entry["input_root"],
        settings=entry["settings"],
        provenance=entry["provenance"],
        problems=tuple(Problem(Path(path), *details) for path, *details in entry["problems"]),
    )


def _deserialize_result(entry: JsonObject) -> ResultRecord:
    return ResultRecord(
        name=entry["name"],
        stem=entry["stem"],
        page=entry["page"],
        input_paths=tuple(entry["input_paths"]),
        input_digests=tuple(entry["input_digests"]),
        settings=entry["settings"],
        provenance=entry["provenance"],
        has_mask=entry["has_mask"],
        files=entry["files"],
        file_digests=entry["file_digests"],
        rows=entry["rows"],
        scores=entry["scores"],
        staging_name=entry["staging"],
        replaced_digests=entry["replaced_digests"],
    )
