"""The files that an index records, and the current location of their directories."""

import json
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex.search.database import Database, read_format_version
from topotex.search.vectors import compute_checksums

_ROWS_PER_DELETE = 4096
_PROBED_FILE_COUNT = 32  # File names that are checked to locate a directory.


class FileSignature(NamedTuple):
    """The file metadata and read options whose change invalidates a stored vector."""

    byte_count: int
    modified_ns: int
    page: int | None = None
    channel: int | str | None = None
    masking: str | None = None  # From `search.masking`. None for a row of format 1.


class ImageRecord(NamedTuple):
    """One row to insert into the `images` table."""

    path: Path
    signature: FileSignature
    pixel_checksum: int
    vector: Array


class IndexedDirectory(NamedTuple):
    """A directory that directly contains indexed images."""

    id: int
    path: Path
    mount_depth: int  # Levels below the nearest mount point or symbolic link.
    is_recorded: bool  # Whether the index already stores `path` as the location.


def list_directories(database: Database) -> list[IndexedDirectory]:
    """Return every indexed directory at its current location."""
    with database.begin_read() as connection:
        ids = [row[0] for row in connection.execute("SELECT id FROM folders")]
        return [_locate_directory(database, connection, directory_id) for directory_id in ids]


def list_files(
    database: Database, directory: IndexedDirectory
) -> list[tuple[int, str, FileSignature]]:
    """Return the id, file name and signature of each image in `directory`."""
    with database.begin_read() as connection:
        rows = connection.execute(
            f"SELECT id, name, {_list_signature_columns(connection)} FROM images "
            "WHERE folder = ? ORDER BY id",
            [directory.id],
        ).fetchall()
    return [(row[0], os.fsdecode(row[1]), FileSignature(*row[2:])) for row in rows]


def read_signature(database: Database, path: Path) -> FileSignature | None:
    """Return the stored signature of the image at `path`, if it is indexed."""
    image_id = find_image_id(database, path)
    with database.begin_read() as connection:
        statement = f"SELECT {_list_signature_columns(connection)} FROM images WHERE id = ?"
        row = connection.execute(statement, [image_id]).fetchone()
    return None if row is None else FileSignature(*row)


def _list_signature_columns(connection: sqlite3.Connection) -> str:
    masking = "masking" if read_format_version(connection) > 1 else "NULL"
    return f"bytes, modified, page, channel, {masking}"


def read_sources(
    database: Database, ids: list[int]
) -> dict[int, tuple[Path, int | None, int | str | None]]:
    """Return the path, page and channel of each of `ids` that is still in the index."""
    with database.begin_read() as connection:
        rows = connection.execute(
            "SELECT id, folder, name, page, channel FROM images "
            "WHERE id IN (SELECT value FROM json_each(?))",
            [json.dumps(ids)],
        ).fetchall()
        directory_paths = {
            directory_id: _locate_directory(database, connection, directory_id).path
            for directory_id in {row[1] for row in rows}
        }
    return {
        image_id: (directory_paths[directory_id] / os.fsdecode(name), page, channel)
        for image_id, directory_id, name, page, channel in rows
    }


def read_default_selection(database: Database) -> tuple[int | None, int | str | None]:
    """Return the page and channel of the collection, from its oldest and its newest row.

    The channel counts only if both rows agree, as one file may have been added with its own.
    """
    with database.begin_read() as connection:
        oldest, newest = (
            connection.execute(f"SELECT page, channel FROM images ORDER BY id {order}").fetchone()
            for order in ("ASC", "DESC")
        )
    if oldest is None:
        return None, None
    page = oldest[0] if newest[0] is None else newest[0]
    return page, newest[1] if oldest[1] == newest[1] else None


def find_ids_by_content(database: Database, record: ImageRecord) -> list[int]:
    """Return the ids of the images with the pixels and the file size of `record`."""
    with database.begin_read() as connection:
        cursor = connection.execute(
            "SELECT id FROM images WHERE pixels = ? AND bytes = ?",
            [record.pixel_checksum, record.signature.byte_count],
        )
        return [row[0] for row in cursor]


def find_image_id(database: Database, path: Path) -> int | None:
    """Return the id of the image at `path`, also if its directory has moved with the index."""
    with database.begin_read() as connection:
        row = connection.execute(
            "SELECT id FROM images WHERE name = ? AND folder IN "
            "(SELECT id FROM folders WHERE absolute = ? OR relative = ?)",
            [os.fsencode(path.name), *_encode_location(database, path.parent)],
        ).fetchone()
    return None if row is None else int(row[0])


def insert_images(database: Database, records: Sequence[ImageRecord]) -> None:
    """Insert `records` in one transaction, replacing rows with the same paths."""
    if not records:
        return
    vectors = np.array([record.vector for record in records], "<f4")
    parents = [record.path.parent for record in records]
    with database.begin_write() as connection:
        directory_ids = {
            path: _upsert_directory(database, connection, path) for path in dict.fromkeys(parents)
        }
        connection.executemany(
            "INSERT OR REPLACE INTO images "
            "(folder, name, bytes, modified, page, channel, masking, pixels, checksum, vector) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                (
                    directory_ids[parent],
                    os.fsencode(record.path.name),
                    record.signature.byte_count,
                    record.signature.modified_ns,
                    record.signature.page,
                    record.signature.channel,
                    record.signature.masking,
                    record.pixel_checksum,
                    checksum,
                    vector.tobytes(),
                )
                for record, parent, checksum, vector in zip(
                    records, parents, compute_checksums(vectors).tolist(), vectors, strict=True
                )
            ),
        )


def delete_images(database: Database, ids: Sequence[int]) -> int:
    """Delete `ids` and the directories that become empty. Return the deleted image count."""
    deleted_count = 0
    for batch in batched(ids, _ROWS_PER_DELETE, strict=False):
        with database.begin_write() as connection:
            cursor = connection.executemany("DELETE FROM images WHERE id = ?", zip(batch))
            deleted_count += cursor.rowcount
            _delete_empty_directories(connection)
    return deleted_count


def record_moves(database: Database) -> None:
    """Store the current location of each directory that has moved relative to the index."""
    directories = list_directories(database)
    relocate_directories(
        database, [d for d in directories if not d.is_recorded and d.path.is_dir()]
    )


def relocate_directories(database: Database, moved: Sequence[IndexedDirectory]) -> None:
    """Store the `path` of each directory in `moved` as the location of its `id`."""
    if not moved:
        return
    with database.begin_write() as connection:
        for directory in moved:
            connection.execute(
                "UPDATE OR IGNORE folders SET absolute = ?, relative = ? WHERE id = ?",
                [*_encode_location(database, directory.path), directory.id],
            )
            # If the location was indexed again in the meantime, its newer rows take precedence.
            current_id = _upsert_directory(database, connection, directory.path)
            if current_id != directory.id:
                connection.execute(
                    "UPDATE OR IGNORE images SET folder = ? WHERE folder = ?",
                    [current_id, directory.id],
                )
                connection.execute("DELETE FROM images WHERE folder = ?", [directory.id])
        _delete_empty_directories(connection)


def iterate_ancestors(path: Path) -> Iterator[Path]:
    """Yield `path`, then each of its parents."""
    yield path
    yield from path.parents


def _delete_empty_directories(connection: sqlite3.Connection) -> None:
    connection.execute(
        "DELETE FROM folders WHERE NOT EXISTS (SELECT 1 FROM images WHERE folder = folders.id)"
    )


def _encode_location(database: Database, directory: Path) -> tuple[bytes, bytes]:
    """Return the stored form of the absolute and the index-relative path of `directory`."""
    base = database.path.parent
    is_same_drive = directory.drive == base.drive
    relative = Path(os.path.relpath(directory, base)) if is_same_drive else directory
    return os.fsencode(directory.as_posix()), os.fsencode(relative.as_posix())


def _upsert_directory(database: Database, connection: sqlite3.Connection, directory: Path) -> int:
    location = _encode_location(database, directory)
    mount_depth = _count_levels_to(
        directory, lambda path: os.path.ismount(path) or path.is_symlink()
    )
    rows = connection.execute(
        "INSERT INTO folders (absolute, relative, depth) VALUES (?, ?, ?) "
        "ON CONFLICT (absolute, relative) DO UPDATE SET depth = excluded.depth RETURNING id",
        [*location, mount_depth],
    ).fetchall()
    return int(rows[0][0])


def _count_levels_to(path: Path, predicate: Callable[[Path], bool]) -> int:
    """Return the distance from `path` to its nearest ancestor that satisfies `predicate`."""
    levels = (level for level, parent in enumerate(iterate_ancestors(path)) if predicate(parent))
    return next(levels, len(path.parents))


def _locate_directory(
    database: Database, connection: sqlite3.Connection, directory_id: int
) -> IndexedDirectory:
    """Resolve a directory by its index-relative path if that has its files, else by absolute."""
    row = connection.execute(
        "SELECT absolute, relative, depth FROM folders WHERE id = ?", [directory_id]
    ).fetchone()
    if row is None:
        raise database.create_corruption_error(f"directory {directory_id} is not recorded")
    absolute, relative, mount_depth = row
    absolute_path = Path(os.fsdecode(absolute))
    relative_path = Path(os.path.normpath(database.path.parent / os.fsdecode(relative)))
    if relative_path == absolute_path:
        return IndexedDirectory(directory_id, absolute_path, mount_depth, True)
    names = connection.execute(
        "SELECT name FROM images WHERE folder = ? LIMIT ?", [directory_id, _PROBED_FILE_COUNT]
    ).fetchall()
    for path in (relative_path, absolute_path):
        if any(os.path.lexists(path / os.fsdecode(name)) for (name,) in names):
            return IndexedDirectory(directory_id, path, mount_depth, False)
    # Neither exists. Both stay recorded; report the one with fewer missing components.
    path = min(absolute_path, relative_path, key=lambda p: _count_levels_to(p, os.path.lexists))
    return IndexedDirectory(directory_id, path, mount_depth, True)
