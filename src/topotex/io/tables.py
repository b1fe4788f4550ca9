"""Table writers: CSV that is safe to open in a spreadsheet, and NumPy feature archives."""

import csv
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np

from topotex._core.arrays import Array
from topotex.io.atomic import validate_suffix, write_atomically
from topotex.io.discovery import PathLike

_FORMULA_PREFIXES = tuple("=+-@\t\r\n")


def write_csv(path: PathLike, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a UTF-8 CSV file atomically."""
    with _open_text_output(path) as file:
        print_csv(file, header, rows)


@contextmanager
def _open_text_output(path: PathLike) -> Iterator[TextIO]:
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file


def validate_features_path(path: Path) -> None:
    """Raise if `write_features` does not support the suffix of `path`."""
    validate_suffix(path, "features", ".csv", ".npz")


def write_features(
    path: Path, column_names: Sequence[str], rows: Iterable[tuple[Path, Array]]
) -> None:
    """Write (image path, descriptor) rows as CSV, or as .npz: `paths`, `columns`, `features`."""
    if path.suffix.lower() == ".csv":
        with _open_text_output(path) as file:
            print_features(file, column_names, rows)
        return
    image_paths = []
    with (
        write_atomically(path) as temporary_path,
        tempfile.TemporaryFile(dir=temporary_path.parent) as spool,
    ):
        for image_path, row in rows:  # Spooling keeps memory independent of the row count.
            image_paths.append(str(image_path))
            spool.write(row.tobytes())
        spool.flush()
        features = np.memmap(spool, np.float32, "r", shape=(len(image_paths), len(column_names)))
        with temporary_path.open("wb") as archive:
            np.savez(archive, paths=image_paths, columns=column_names, features=features)


def print_features(
    file: TextIO, column_names: Sequence[str], rows: Iterable[tuple[Path, Array]]
) -> None:
    """Write descriptors as CSV, with enough digits to round-trip float32 values."""
    print_csv(file, ["path", *column_names], [])
    row_format = ",%.9g" * len(column_names) + "\n"  # Three times as fast as the csv module.
    for path, row in rows:
        quoted_path = str(_escape_formula(path)).replace('"', '""')
        file.write(f'"{quoted_path}"{row_format % tuple(row.tolist())}')


def print_csv(file: TextIO, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a table to an open file, escaping text that a spreadsheet would evaluate."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_escape_formula, header))
    writer.writerows(map(_escape_formula, row) for row in rows)


def _escape_formula(value: object) -> object:
    """Prefix an apostrophe to text that starts like a spreadsheet formula."""
    if not isinstance(value, str | os.PathLike):
        return value
    text = os.fspath(value)
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_PREFIXES) else text
