"""An index survives anything that interrupts a write, and opening it never modifies it."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import topotex as tx
from topotex.search import database, updates

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")

# Indexes a directory, and is killed in its nth transaction after that has spilled to the file.
KILLED_WRITER = """
import contextlib, os, signal, sys
import topotex as tx
from topotex.search import database
from topotex.search import updates

updates.COMMIT_INTERVAL_SECONDS = 0
remaining, begin_write = int(sys.argv[3]), database.Database.begin_write

@contextlib.contextmanager
def begin_fatal_write(self):
    global remaining
    with begin_write(self) as connection:
        yield connection
        if not (remaining := remaining - 1):
            connection.execute("PRAGMA cache_size = 1")
            connection.execute("UPDATE images SET vector = zeroblob(100000)")
            os.kill(os.getpid(), signal.SIGKILL)

database.Database.begin_write = begin_fatal_write
tx.TextureIndex(sys.argv[1]).add(sys.argv[2])
"""


def assert_resumes(path, collection, committed_count):
    with tx.TextureIndex(path) as index:
        assert len(index) == committed_count
        update = index.add(collection)
        assert (update.unchanged, update.added) == (committed_count, 12 - committed_count)
        for image in collection.rglob("*.png"):
            assert index.search(image, 1)[0].path == image


def execute_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def assert_refused(path, message, collection):
    def read_files():
        return {file: file.read_bytes() for file in path.parent.glob(path.name + "*")}

    def use_index():
        with tx.TextureIndex(path) as index:
            index.search(np.eye(64))
            index.remove(collection)

    before = read_files()
    with pytest.raises(tx.TopotexError, match=message):
        use_index()
    assert read_files() == before


@posix_only
def test_kill_9_in_the_middle_of_a_write(collection, tmp_path):
    path = tmp_path / "i.db"
    writer = subprocess.run([sys.executable, "-c", KILLED_WRITER, path, collection, "6"])
    assert writer.returncode == -signal.SIGKILL
    assert Path(f"{path}-journal").stat().st_size > 0
    assert_resumes(path, collection, committed_count=5)


def test_kill_9_while_the_file_is_created(collection, tmp_path):
    (path := tmp_path / "i.db").touch()
    assert_resumes(path, collection, committed_count=0)


def test_ctrl_c_keeps_what_was_described(collection, tmp_path, request):
    # A background job inherits an ignored SIGINT.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))

    def send_interrupt(done, total):
        if done == 7:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt), tx.TextureIndex(tmp_path / "i.db") as index:
        index.add(collection, n_jobs=2, progress=send_interrupt)
    assert_resumes(tmp_path / "i.db", collection, committed_count=7)


@posix_only
@pytest.mark.parametrize("is_new", [True, False])
def test_a_full_disk(collection, tmp_path, monkeypatch, is_new):
    import resource

    def fill_index():
        with tx.TextureIndex(path) as index:
            index.add(collection)

    monkeypatch.setattr(updates, "COMMIT_INTERVAL_SECONDS", 0)
    path, limits = tmp_path / "i.db", resource.getrlimit(resource.RLIMIT_FSIZE)
    tx.describe(np.eye(64))  # Any compiled code is cached while writes still succeed.
    if not is_new:
        tx.TextureIndex(path).close()
    size_limit = 10_000 if is_new else path.stat().st_size + 8192
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
    try:
        with pytest.raises(tx.TopotexError, match="full"):
            fill_index()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with tx.TextureIndex(path) as index:
        committed_count = len(index)
    assert committed_count == 0 if is_new else 0 < committed_count < 12
    assert_resumes(path, collection, committed_count)


def test_a_reader_follows_a_writer(collection, tmp_path, monkeypatch):
    monkeypatch.setattr(updates, "COMMIT_INTERVAL_SECONDS", 0)
    match_counts = []
    with tx.TextureIndex(tmp_path / "i.db") as writer, tx.TextureIndex(writer.path) as reader:
        writer.add(
            collection, progress=lambda *_: match_counts.append(len(reader.search(np.eye(64), 99)))
        )
        assert match_counts == list(range(1, 13))
        writer.remove(collection / "brick")
        assert len(reader.search(np.eye(64), 99)) == 8


def test_during_a_write_searches_work_and_a_second_writer_waits(index, collection):
    with closing(sqlite3.connect(index.path, check_same_thread=False)) as first:
        first.execute("DELETE FROM images WHERE id = 12")
        with tx.TextureIndex(index.path) as reader:
            assert len(reader.search(np.eye(64), 99)) == 12
        threading.Timer(0.2, first.commit).start()
        assert index.remove(collection / "brick") == 4
    assert len(index) == 7


def test_a_writer_reports_a_lock_timeout(index, collection, monkeypatch):
    monkeypatch.setattr(database, "LOCK_TIMEOUT_SECONDS", 0.05)
    with closing(sqlite3.connect(index.path)) as first, tx.TextureIndex(index.path) as second:
        first.execute("BEGIN IMMEDIATE")
        with pytest.raises(tx.TopotexError, match="another process"):
            second.remove(collection)
    assert len(index) == 12


def test_two_writers_of_one_new_index_store_each_image_once(collection, tmp_path):
    def write_index():
        with tx.TextureIndex(tmp_path / "i.db") as index:
            done.append(index.add(collection))

    done, writers = [], [threading.Thread(target=write_index) for _ in range(2)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, writers))
    assert len(done) == 2
    assert_resumes(tmp_path / "i.db", collection, committed_count=12)


@pytest.mark.parametrize("content", [b"x", b"notes\n" * 500, b"SQLite format 3\0" + bytes(999)])
def test_another_kind_of_file_is_not_modified(collection, tmp_path, content):
    (path := tmp_path / "i.db").write_bytes(content)
    assert_refused(path, "not a topotex index", collection)


def test_another_programs_database_is_not_modified(collection, tmp_path):
    with closing(sqlite3.connect(tmp_path / "live.db")) as other:
        other.execute("PRAGMA journal_mode = WAL")
        other.execute("CREATE TABLE images (name)")
        for suffix in ("", "-wal"):  # As a crash leaves it: an ordinary open would merge the two.
            shutil.copy(tmp_path / f"live.db{suffix}", tmp_path / f"i.db{suffix}")
    assert_refused(tmp_path / "i.db", "not a topotex index", collection)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (f"PRAGMA user_version = {database.FORMAT_VERSION + 1}", "newer topotex"),
        ("UPDATE images SET vector = zeroblob(length(vector)) WHERE id = 3", "damaged"),
        ("UPDATE images SET vector = x'00' WHERE id = 3", "damaged"),
        ("UPDATE metric SET weights = x'0102'", "damaged"),
        ("UPDATE metric SET settings = '{'", "damaged"),
        ("DELETE FROM metric", "damaged"),
        ("DROP TABLE folders", "damaged"),
    ],
)
def test_a_newer_or_altered_index_is_not_modified(index, collection, statement, message):
    execute_sql(index.path, statement)
    assert_refused(index.path, message, collection)


@pytest.mark.parametrize("fraction", [0.01, 0.5, 0.95])
def test_a_truncated_index_is_not_modified(index, collection, fraction):
    os.truncate(index.path, int(index.path.stat().st_size * fraction))
    assert_refused(index.path, "damaged", collection)


def test_nothing_is_written_to_an_index_with_a_torn_page(index, collection):
    with closing(sqlite3.connect(index.path)) as connection:
        query = "SELECT rootpage FROM sqlite_master WHERE name = 'sqlite_sequence'"
        (page,) = connection.execute(query).fetchone()  # No search reads this table.
    with index.path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    assert_refused(index.path, "damaged", collection)


def test_a_wrong_path_or_method_creates_nothing(tmp_path):
    for arguments, options, message in [
        ([tmp_path], {}, "is a directory"),
        ([tmp_path / "i.db"], {"create": False}, "no index"),
        ([tmp_path / "no" / "i.db"], {}, "no directory"),
        ([tmp_path / "i.db", "sift"], {}, "sift"),
    ]:
        with pytest.raises(tx.TopotexError, match=message):
            tx.TextureIndex(*arguments, **options)
    assert not list(tmp_path.iterdir())
