"""Read a format 1 results directory as journal records.

Format 1 has one JSON file per result in labels/.topotex-results, named by a hash of the image's
name. It stores neither the image's path nor a digest of fractions.csv.
"""

import csv
import hashlib
import json
import math
import os
from contextlib import suppress
from pathlib import Path

from topotex.io.digests import compute_digest
from topotex.io.discovery import RESULTS_MARKER
from topotex.io.formats import IMAGE_SUFFIXES
from topotex.workflows.batch.journal import TABLE_RECORD, BatchRecord, JsonObject, ResultRecord

_TABLE_NAME = "fractions.csv"
_SETTING_KEYS = ("version", "model", "mask", "page", "channel", "pixel_size", "tile")
_TABLE_TOLERANCE = 1e-6  # Format 1 tables have six decimals.


def read_format_1(directory: Path) -> tuple[BatchRecord | None, dict[str, ResultRecord]]:
    """Return the records of `directory` as `read_journal` does; there may be none."""
    if not (directory / "labels" / RESULTS_MARKER).is_dir():
        return None, {}
    table_rows: list[dict[str, str]] | None = None
    with (
        suppress(OSError, ValueError, csv.Error),
        (directory / _TABLE_NAME).open(encoding="utf-8", newline="") as file,
    ):
        table_rows = list(csv.DictReader(file))
    table_names = {_hash_name(name): name for row in table_rows or () if (name := row.get("image"))}
    records, settings = {}, {}
    paths = (directory / "labels" / RESULTS_MARKER).glob("*.json")
    for path in sorted(paths, key=lambda path: path.stat().st_mtime):
        with suppress(KeyError, TypeError, ValueError):
            record = _read_record(path, table_names.get(path.stem))
            records[record.name], settings = record, record.settings
    if table_rows is not None and all(_is_unedited(row, records) for row in table_rows):
        records[TABLE_RECORD] = ResultRecord(
            name=TABLE_RECORD,
            files={"table": _TABLE_NAME},
            file_digests={_TABLE_NAME: compute_digest(directory / _TABLE_NAME)},
        )
    if not records:
        return None, {}
    return BatchRecord("segmentation", str(directory), None, settings), records


def _hash_name(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:32]


def _read_record(path: Path, name: str | None) -> ResultRecord:
    stored = json.loads(path.read_bytes())
    image_digest, *setting_values = json.loads(stored["source"])
    settings = dict(zip(_SETTING_KEYS, setting_values, strict=True))
    settings["mask_data_bar"] = False
    files = {file.partition("/")[0]: file for file in stored["files"]}
    stem = files["labels"].partition("/")[2].rpartition(".")[0]
    if name is None:  # An interrupted run left no table.
        suffixes = [".zarr", *IMAGE_SUFFIXES, *map(str.upper, IMAGE_SUFFIXES)]
        name = next((stem + s for s in suffixes if _hash_name(stem + s) == path.stem), stem)
    counts, pixel_size = stored["values"]
    row = {"pixel_counts": {str(label): n for label, n in counts}, "pixel_size": pixel_size}
    return ResultRecord(
        name=name,
        stem=stem,
        page=settings["page"],
        input_digests=(image_digest,),
        settings=settings,
        files=files,
        file_digests=stored["files"],
        rows=[row],
    )


def _is_unedited(table_row: dict[str, str], records: dict[str, ResultRecord]) -> bool:
    """Return whether every cell of `table_row` is one that the image's record implies."""
    try:
        name = table_row["image"]
        values = (records.get(name) or records[name.removeprefix("'")]).rows[0]
        return all(
            math.isclose(
                float(cell or 0),
                _compute_cell(column, values),
                rel_tol=_TABLE_TOLERANCE,
                abs_tol=_TABLE_TOLERANCE,
            )
            for column, cell in table_row.items()
            if column not in ("image", "mean_iou")
        )
    except AttributeError, KeyError, TypeError, ValueError:
        return False


def _compute_cell(column: str, values: JsonObject) -> float:
    quantity, label, *_ = column.split("_")
    counts, pixel_size = values["pixel_counts"], values["pixel_size"] or 0
    count = counts.get(label, 0)
    cells = {
        "fraction": count / max(sum(counts.values()), 1),
        "pixels": count,
        "pixel": pixel_size,
        "area": count * pixel_size**2,
    }
    return float(cells[quantity])
