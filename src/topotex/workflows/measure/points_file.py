"""The CSV file in which users label sample points, read as spreadsheets save it."""

import csv
import difflib
import io
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from topotex._core.errors import TopotexError
from topotex.io.atomic import write_atomically
from topotex.io.discovery import normalize_name
from topotex.io.tables import print_csv, write_csv
from topotex.measure.point_counts import PointSample
from topotex.workflows.measure.point_samples import ResultsSample

_REQUIRED_COLUMNS = ("point", "x", "y", "label", "sample")
_DELIMITERS = ",;\t"
_MAX_FILE_SIZE = 50 * 2**20  # Bytes.
_SKIP_MARKERS = {"", "?", "-", "na", "n/a", "nan"}
_MIN_TYPO_SIMILARITY = 0.75  # difflib ratio above which a new name is taken for a typing error.
_NUMBER_PATTERN = re.compile(r"'?\+?(\d{1,9}(?:[.,]\d{1,15})?(?:[eE]\+?0?\d)?)")
_GROUPED_INTEGER_PATTERN = re.compile(r"(\d{1,3}(?:[,.'\s]\d{3}){1,2})(?:[.,]0{1,2})?")


class PointsTable(NamedTuple):
    """The text of a points file. `rows` maps line numbers to cells by lowercase column name."""

    path: Path
    delimiter: str
    header: list[str]
    rows: dict[int, dict[str, str]]
    identifier: str
    results_directory: Path


def write_points(path: Path, sample: ResultsSample, observed: Sequence[int] = ()) -> None:
    """Write the points of `sample`, with the `observed` labels of the first ones (0 for none)."""
    rows = _build_rows(sample)
    for row, label in zip(rows, observed, strict=False):
        row["label"] = int(label) or None
    write_csv(path, list(rows[0]), [row.values() for row in rows])


def append_points(table: PointsTable, sample: ResultsSample) -> None:
    """Append the points that `table` lacks, in its dialect. Its existing bytes are unchanged."""
    indices = {_find_point(table, line, sample.points) for line in table.rows}
    rows = [row for index, row in enumerate(_build_rows(sample)) if index not in indices]
    print_csv(escaped := io.StringIO(), [], ([row.get(c) for c in table.header] for row in rows))
    _, *escaped_rows = csv.reader(io.StringIO(escaped.getvalue()))
    csv.writer(appended := io.StringIO(), delimiter=table.delimiter).writerows(escaped_rows)
    content = table.path.read_bytes().rstrip(b"\r\n") + b"\r\n"
    with write_atomically(table.path) as temporary_path:
        temporary_path.write_bytes(content + appended.getvalue().encode(errors="backslashreplace"))


def _build_rows(sample: ResultsSample) -> list[dict[str, object]]:
    points, has_pages = sample.points, any(page.page is not None for page in sample.pages)
    positions = zip(points.image_index.tolist(), points.x.tolist(), points.y.tolist(), strict=True)
    return [
        {
            "point": number,
            "image": sample.pages[index].name,
            **({"page": sample.pages[index].page} if has_pages else {}),
            "x": x,
            "y": y,
            "label": None,
            "sample": sample.identifier,
            "results": sample.directory,
        }
        for number, (index, x, y) in enumerate(positions, 1)
    ]


def read_points_table(path: Path) -> PointsTable:
    """Read a points file. Rows above its header, and rows without a point, are ignored."""
    if path.stat().st_size > _MAX_FILE_SIZE:
        raise TopotexError(f"{path} is not a points file: it exceeds {_MAX_FILE_SIZE >> 20} MiB")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise TopotexError(f'{path} is UTF-16 text or a workbook: save it as "CSV UTF-8"')
    for delimiter in _DELIMITERS:
        reader, header, rows = csv.reader(io.StringIO(text), delimiter=delimiter), None, {}
        try:
            for cells in ([cell.strip() for cell in cells] for cells in reader):
                names = [cell.casefold() for cell in cells]
                if set(names).issuperset(_REQUIRED_COLUMNS):
                    header = names
                elif header is not None:
                    row = dict(zip(header, [*cells, *[""] * len(header)], strict=False))
                    if row["sample"] or _list_integers(row["point"]):
                        rows[reader.line_num] = row
        except csv.Error:
            continue
        if header is not None:
            return _build_table(path, delimiter, header, rows)
    raise TopotexError(
        f"{path} has no header with the columns {', '.join(_REQUIRED_COLUMNS)}: expected a file "
        'from `topotex sample`, saved as "CSV UTF-8"'
    )


def _build_table(
    path: Path, delimiter: str, header: list[str], rows: dict[int, dict[str, str]]
) -> PointsTable:
    if repeated := [column for column in _REQUIRED_COLUMNS if header.count(column) > 1]:
        raise TopotexError(f"{path} has more than one column named {repeated[0]}")
    identifiers = {cells["sample"].casefold() for cells in rows.values()}
    if not rows:
        raise TopotexError(f"{path} has no points")
    if len(identifiers) > 1:
        raise TopotexError(
            f"{path} must have the points of one sample, but its column sample has "
            f"{len(identifiers)} different values"
        )
    results_directory = Path(next(iter(rows.values())).get("results", ""))
    return PointsTable(path, delimiter, header, rows, identifiers.pop(), results_directory)


def parse_observations(
    table: PointsTable, sample: ResultsSample
) -> tuple[list[int], dict[int, str]]:
    """Return the label of each point of `sample` (0 for none), and the names of any new labels."""
    points, cells_by_index = sample.points, dict[int, tuple[str, str]]()
    for line, cells in table.rows.items():
        location, index = f"{table.path}, line {line}", _find_point(table, line, points)
        if index in cells_by_index:
            raise TopotexError(f"{location}: point {index + 1} is listed twice")
        cells_by_index[index] = location, cells["label"]

    numbers = [_parse_integer(text) or 0 for _, text in cells_by_index.values()]
    next_label = max(*sample.classes, *numbers) + 1
    observed, new_names = [0] * len(points), dict[int, str]()
    for index, (location, text) in sorted(cells_by_index.items()):
        label = _parse_label(text, sample.label_names | new_names, location)
        if label is None:
            new_names[label := next_label + len(new_names)] = text
        observed[index] = label
    return observed, new_names


def _find_point(table: PointsTable, line: int, points: PointSample) -> int:
    """Return the index of the point on `line`, whose number and position must agree."""
    cells = table.rows[line]
    numbers, x_values, y_values = (_list_integers(cells[column]) for column in ("point", "x", "y"))
    for index in (number - 1 for number in numbers if 1 <= number <= len(points)):
        if points.x[index] in x_values and points.y[index] in y_values:
            return index
    raise TopotexError(
        f"{table.path}, line {line}: the sample has no point {cells['point']!r} at x={cells['x']}, "
        f"y={cells['y']}; edit only the column label, and sort only whole rows"
    )


def _parse_label(text: str, names: Mapping[int, str], location: str) -> int | None:
    """Return the label that a cell names, 0 if it is skipped, or None for a new name."""
    key, number = normalize_name(text.removeprefix("'")), _parse_integer(text)
    labels_by_name = {normalize_name(name): label for label, name in names.items()}
    if key in labels_by_name:
        if number in names and number != labels_by_name[key]:
            raise TopotexError(f"{location}: {text!r} is both a label and the name of another")
        return labels_by_name[key]
    if number is not None or key in _SKIP_MARKERS:
        return number or 0
    if "\N{REPLACEMENT CHARACTER}" in text:
        raise TopotexError(f'{location}: cannot decode the label; save the file as "CSV UTF-8"')
    similar = difflib.get_close_matches(key, labels_by_name, 1, _MIN_TYPO_SIMILARITY)
    similar += [name for name in labels_by_name if re.match(rf"{re.escape(name)}\W", key)]
    if similar or not key[0].isalpha():
        hint = f"it resembles {similar[0]!r}" if similar else "expected one number or name"
        raise TopotexError(
            f"{location}: {text!r} is not a label ({hint}); for a new class use an unused number, "
            "and to skip a point leave its label empty"
        )
    return None


def _parse_integer(text: str) -> int | None:
    """Parse a non-negative integer that may be formatted as 12, 12.0, 12,00 or 1.2E+01."""
    match = _NUMBER_PATTERN.fullmatch(text)
    value = float(match[1].replace(",", ".")) if match else math.nan
    return int(value) if value.is_integer() else None


def _list_integers(text: str) -> list[int]:
    """Return the integers that `text` can mean: 1,000 is 1 in some locales and 1000 in others."""
    match = _GROUPED_INTEGER_PATTERN.fullmatch(text)
    values = _parse_integer(text), match and int(re.sub(r"\D", "", match[1]))
    return [value for value in values if value is not None]
