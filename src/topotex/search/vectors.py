"""Read the vectors of an index and verify their checksums."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex.search.database import Database

_ROWS_PER_READ = 16_384
_MAX_ID = 2**63 - 1


class VectorRows(NamedTuple):
    """(N,) image ids and their (N, E) vectors."""

    ids: Array
    vectors: Array

    def select_rows(self, selection: Array) -> VectorRows:
        """Return the rows at an index array or boolean mask."""
        return VectorRows(self.ids[selection], self.vectors[selection])


class Revision(NamedTuple):
    """The identifier of one committed state of an index."""

    number: int
    token: int


def concatenate_rows(parts: Sequence[VectorRows]) -> VectorRows:
    """Concatenate `parts`, without a copy if there is only one."""
    if len(parts) == 1:
        return parts[0]
    return VectorRows(
        np.concatenate([part.ids for part in parts]),
        np.concatenate([part.vectors for part in parts]),
    )


def compute_checksums(vectors: Array) -> Array:
    """Return each vector's stored checksum. SQLite verifies its structure, but not its data."""
    return np.asarray(vectors.view("<u4").sum(axis=-1, dtype=np.uint32))


def read_revision(database: Database) -> Revision:
    """Return the latest revision."""
    with database.begin_read() as connection:
        row = connection.execute("SELECT id, token FROM revisions ORDER BY id DESC").fetchone()
    if row is None:
        raise database.create_corruption_error("it has no revision")
    return Revision(*row)


def has_revision(database: Database, revision: Revision) -> bool:
    """Return whether `revision` is in the history of `database`."""
    with database.begin_read() as connection:
        cursor = connection.execute("SELECT 1 FROM revisions WHERE id = ? AND token = ?", revision)
        return cursor.fetchone() is not None


def count_rows(database: Database, after: int = 0) -> int:
    """Count the images whose id exceeds `after`."""
    with database.begin_read() as connection:
        return int(connection.execute(f"SELECT count(*) {_build_from_clause(after)}").fetchone()[0])


def read_ids(database: Database, after: int = 0) -> Array:
    """Return the sorted ids that exceed `after`."""
    with database.begin_read() as connection:
        cursor = connection.execute(f"SELECT id {_build_from_clause(after)}")
        return np.sort(np.fromiter((row[0] for row in cursor), np.int64))


def _build_from_clause(after: int) -> str:
    """Omit a trivial condition, so that SQLite scans a narrow index instead of the vectors."""
    return f"FROM images WHERE id > {after:d}" if after else "FROM images"


def iterate_blocks(
    database: Database, after: int = 0, up_to: int = _MAX_ID
) -> Iterator[VectorRows]:
    """Yield the rows with `after < id <= up_to` in order, one transaction per block."""
    source = f"images WHERE id > ? AND id <= ? ORDER BY id LIMIT {_ROWS_PER_READ}"
    while len((rows := _select_vectors(database, source, [after, up_to])).ids):
        yield rows
        after = int(rows.ids[-1])


def read_by_ids(database: Database, ids: Array) -> VectorRows:
    """Return the rows of those `ids` that still exist, sorted by id."""
    source = "json_each(?) AS ids CROSS JOIN images ON images.id = ids.value"
    return _select_vectors(database, source, [json.dumps(np.unique(ids).tolist())])


def read_by_pixel_checksum(database: Database, pixel_checksum: int) -> VectorRows:
    """Return the rows whose pixels have the CRC-32 `pixel_checksum`."""
    return _select_vectors(database, "images WHERE pixels = ? ORDER BY id", [pixel_checksum])


def _select_vectors(database: Database, source: str, parameters: list[Any]) -> VectorRows:
    with database.begin_read() as connection:
        statement = f"SELECT images.id, checksum, vector FROM {source}"
        rows = connection.execute(statement, parameters).fetchall()
    ids, checksums, blobs = zip(*rows, strict=True) if rows else ((), (), ())
    try:
        vectors: Array = np.frombuffer(bytearray().join(blobs), "<f4")
        vectors = vectors.reshape(len(ids), database.metric.size)
    except (TypeError, ValueError) as error:
        raise database.create_corruption_error("a vector has the wrong length") from error
    if tuple(compute_checksums(vectors).tolist()) != checksums:
        raise database.create_corruption_error("a vector does not match its checksum")
    return VectorRows(np.array(ids, np.int64), vectors)
