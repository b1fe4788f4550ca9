"""The SQLite file of an index: schema, transactions and error translation.

The file uses a rollback journal instead of a write-ahead log. At rest it is therefore a single
file, which can be copied, shared over a network and read from a read-only disk. Readers block only
during a commit, and every transaction is short.
"""

import io
import json
import secrets
import sqlite3
import threading
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from topotex._core.errors import TopotexError
from topotex.features.image.metrics import Metric, deserialize_metric

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"TPTX")
LOCK_TIMEOUT_SECONDS = 30.0

_PAGE_CACHE_KIB = 32_000
_MAX_MAPPED_BYTES = 2**40  # SQLite lowers this to its own limit.

# SQLite stores this text with its comments, so the file documents itself.
_SCHEMA = """
CREATE TABLE metric (
    settings TEXT NOT NULL,     -- JSON: the feature blocks and their parameters
    weights BLOB NOT NULL       -- a NumPy .npz archive, without pickles
);
CREATE TABLE folders (
    id INTEGER PRIMARY KEY,
    absolute BLOB NOT NULL,     -- the last known path of the directory
    relative BLOB NOT NULL,     -- the same path, relative to the directory of this file
    depth INTEGER NOT NULL,     -- levels below the nearest mount point or symbolic link
    UNIQUE (absolute, relative)
);
CREATE TABLE images (           -- a vector is immutable, and an id is never reused
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    folder INTEGER NOT NULL REFERENCES folders,
    name BLOB NOT NULL,
    bytes INTEGER NOT NULL,
    modified INTEGER NOT NULL,  -- nanoseconds since 1970
    page INTEGER,
    channel INTEGER,            -- an index, or a name as text
    pixels INTEGER NOT NULL,    -- CRC-32 of the pixels, to distinguish images with equal vectors
    checksum INTEGER NOT NULL,  -- the sum of the vector's 32-bit words, modulo 2^32
    vector BLOB NOT NULL,       -- the embedding, as little-endian float32
    masking TEXT,               -- JSON: the mask and data bar options, NULL if from format 1
    UNIQUE (folder, name)
);
CREATE INDEX images_by_pixels ON images (pixels);
CREATE TABLE revisions (        -- one row per write transaction, to detect diverged copies
    id INTEGER PRIMARY KEY,
    token INTEGER NOT NULL
)
"""


def read_format_version(connection: sqlite3.Connection) -> int:
    """Return the format of the open index. Format 1 is migrated by its first write."""
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


class Database:
    """An open index file, safe to share between threads.

    Reads and writes use separate connections, so a search never queues behind a writer that is
    waiting for the file lock.
    """

    def __init__(self, path: Path, metric_factory: Callable[[], Metric] | None) -> None:
        """Open `path`. With a `metric_factory`, create the file if it is missing or empty."""
        self.path = path
        self._reader_lock, self._writer_lock = threading.RLock(), threading.RLock()
        self._is_integrity_checked = False
        self._connections: list[sqlite3.Connection] = []
        if path.is_dir():
            raise TopotexError(f"{path} is a directory: an index is one file, such as textures.db")
        if metric_factory is None and not path.exists():
            raise TopotexError(f"there is no index at {path}: create one with `topotex index`")
        if not path.parent.is_dir():
            raise TopotexError(f"cannot create {path}: there is no directory {path.parent}")
        # An invalid method must raise before the connection creates the file.
        new_metric = None if path.exists() or metric_factory is None else metric_factory()
        try:
            with self._translate_errors():
                self._validate_header_without_lock()
                self._reader, self._writer = self._open_connection(), self._open_connection()
            with self.begin_read() as connection:
                is_empty = self._validate_header(connection) is None
            if is_empty:
                if metric_factory is None:
                    raise TopotexError(f"{path} is empty: add images with `topotex index`")
                self._create_schema(new_metric or metric_factory())
            self.metric = self._read_metric()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Close both connections."""
        with self._writer_lock, self._reader_lock:
            while self._connections:
                self._connections.pop().close()

    @contextmanager
    def begin_read(self) -> Iterator[sqlite3.Connection]:
        """Open a read transaction. Keep it short, as it blocks commits."""
        with self._reader_lock, self._run_transaction(self._reader, "BEGIN"):
            yield self._reader

    @contextmanager
    def begin_write(self) -> Iterator[sqlite3.Connection]:
        """Open a write transaction, which migrates the format and records a new revision."""
        with self._writer_lock, self._run_transaction(self._writer, "BEGIN IMMEDIATE"):
            if not self._is_integrity_checked:  # Never write to a corrupt file.
                (status,) = self._writer.execute("PRAGMA quick_check(1)").fetchone()
                if status != "ok":
                    raise self.create_corruption_error(status.splitlines()[-1])
                self._is_integrity_checked = True
            if read_format_version(self._writer) == 1:
                self._writer.execute("ALTER TABLE images ADD COLUMN masking TEXT")
                self._writer.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            yield self._writer
            self._insert_revision()

    def enable_memory_mapping(self) -> None:
        """Read through a memory map, which saves a system call for each scattered row."""
        with self.begin_read() as connection:
            connection.execute(f"PRAGMA mmap_size = {_MAX_MAPPED_BYTES}")

    def create_corruption_error(self, cause: object) -> TopotexError:
        """Return the error for a damaged file."""
        return TopotexError(
            f"the index {self.path} is damaged ({cause}) and was not modified: "
            "restore a backup, or index the images into a new file"
        )

    def _insert_revision(self) -> None:
        self._writer.execute("INSERT INTO revisions (token) VALUES (?)", [secrets.randbits(63)])

    @contextmanager
    def _run_transaction(self, connection: sqlite3.Connection, begin: str) -> Iterator[None]:
        if not self._connections:
            raise TopotexError(f"the index {self.path} is closed")
        with self._translate_errors():
            try:
                connection.execute(begin)
                yield
                connection.commit()
            finally:
                connection.rollback()

    def _open_connection(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.path, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._connections.append(connection)
        connection.execute(f"PRAGMA cache_size = -{_PAGE_CACHE_KIB}")
        return connection

    def _validate_header_without_lock(self) -> None:
        """Reject a foreign database before a regular connection can replay its journal."""
        uri = f"{self.path.as_uri()}?mode=ro&immutable=1"
        # The regular connection raises any SQLite error again.
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as connection:
            self._validate_header(connection)

    def _validate_header(self, connection: sqlite3.Connection) -> int | None:
        """Return the format version, or None for an empty file. Reject foreign and newer files."""
        application_id, version, page_count = (
            connection.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("application_id", "user_version", "page_count")
        )
        if page_count == 0 and self.path.stat().st_size == 0:
            return None
        if application_id != APPLICATION_ID:
            raise self._create_foreign_file_error()
        if version > FORMAT_VERSION:
            raise TopotexError(
                f"{self.path} was written by a newer topotex (index format {version}; this release "
                f"reads up to {FORMAT_VERSION}): upgrade topotex"
            )
        return int(version)

    def _create_foreign_file_error(self) -> TopotexError:
        return TopotexError(f"{self.path} is not a topotex index and was not modified")

    def _create_schema(self, metric: Metric) -> None:
        settings, arrays = metric.serialize_metric()
        weights = io.BytesIO()
        np.savez(weights, allow_pickle=False, **arrays)
        with self._run_transaction(self._writer, "BEGIN IMMEDIATE"):
            if self._writer.execute("SELECT 1 FROM sqlite_master").fetchone():
                return  # Another process has created it.
            self._writer.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            self._writer.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            for statement in _SCHEMA.split(";"):
                self._writer.execute(statement)
            self._writer.execute(
                "INSERT INTO metric VALUES (?, ?)", [json.dumps(settings), weights.getvalue()]
            )
            self._insert_revision()

    def _read_metric(self) -> Metric:
        with self.begin_read() as connection:
            row = connection.execute("SELECT settings, weights FROM metric").fetchone()
        try:
            return deserialize_metric(json.loads(row[0]), dict(np.load(io.BytesIO(row[1]))))
        except TopotexError as error:
            raise TopotexError(f"cannot use the index {self.path}: {error}") from error
        except (ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise self.create_corruption_error("its metric cannot be read") from error

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if isinstance(error, sqlite3.ProgrammingError):
                raise
            raise self._convert_error(error) from error

    def _convert_error(self, error: sqlite3.DatabaseError) -> TopotexError:
        match getattr(error, "sqlite_errorcode", 0) & 0xFF:
            case sqlite3.SQLITE_NOTADB:
                return self._create_foreign_file_error()
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                return TopotexError(
                    f"another process has locked the index {self.path} for "
                    f"{LOCK_TIMEOUT_SECONDS:g} s: retry when it has finished"
                )
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                return TopotexError(
                    f"the disk of {self.path} is full or failing ({error}). Committed rows are "
                    "intact: free some space, and run the same command to resume"
                )
            case sqlite3.SQLITE_READONLY:
                return TopotexError(f"the index {self.path} or its directory is read-only")
            case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
                return TopotexError(f"cannot open or write {self.path}: check its permissions")
            case _:
                return self.create_corruption_error(error)
