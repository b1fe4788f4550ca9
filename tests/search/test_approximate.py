import shutil
import sys

import numpy as np
import pytest

import topotex as tx
from topotex.search import catalog, neighbors
from topotex.search.catalog import FileSignature, ImageRecord
from topotex.search.database import Database

approximate = pytest.importorskip("topotex.search.approximate", exc_type=ImportError)


@pytest.fixture(scope="module")
def rows(texture_directory):
    """Convex combinations of real descriptors."""
    real = tx.describe_many(sorted(texture_directory.rglob("*.png")))
    weights = np.random.default_rng(0).dirichlet(np.full(len(real), 0.3), 3020)
    return (weights @ real).astype(np.float32)


def insert_rows(path, rows, directory):
    database = Database(path, None)
    vectors = database.metric.embed_rows(rows)
    names = (path.parent / directory / f"{number}.png" for number in range(len(rows)))
    catalog.insert_images(
        database,
        [ImageRecord(n, FileSignature(0, 0), 0, v) for n, v in zip(names, vectors, strict=True)],
    )
    database.close()


@pytest.fixture
def build_calls(monkeypatch):
    calls, build = [], approximate.build_inverted_file
    monkeypatch.setattr(neighbors, "MIN_APPROXIMATE_ROW_COUNT", 1000)
    monkeypatch.setattr(
        approximate, "build_inverted_file", lambda database: calls.append(1) or build(database)
    )
    return calls


@pytest.fixture
def index_path(tmp_path, rows, build_calls):
    """The path of an index of 3,000 rows, with its inverted file."""
    with tx.TextureIndex(tmp_path / "index_path.db") as index:
        insert_rows(index.path, rows[:2700], "old")
        insert_rows(index.path, rows[2700:3000], "new")
        index.add([])
    assert build_calls == [1]
    return index.path


def search_paths(path, queries, k=10, **options):
    with tx.TextureIndex(path, **options) as index:
        return [[match.path for match in index.search_descriptor(row, k)] for row in queries]


def test_approximate_search_recalls_the_exact_top_ten(index_path, rows, build_calls):
    pairs = zip(
        search_paths(index_path, rows[3000:]),
        search_paths(index_path, rows[3000:], exact=True),
        strict=True,
    )
    assert (
        np.mean([len({*approximate_paths} & {*exact}) for approximate_paths, exact in pairs]) >= 9.5
    )
    assert len(search_paths(index_path, rows[:1], k=5000)[0]) == 3000
    assert build_calls == [1]


def test_small_changes_do_not_rebuild_the_inverted_file(
    index_path, rows, build_calls, texture_directory
):
    stored_bytes = index_path.with_suffix(".db.faiss").read_bytes()
    with tx.TextureIndex(index_path) as index:
        assert index.info().approximate
        assert index.search_descriptor(rows[2800])[0].path == index_path.parent / "new/100.png"
        assert index.add(texture_directory).added == 12
        assert index.remove(index_path.parent / "new") == 300
        for path in texture_directory.rglob("*.png"):
            assert index.search_descriptor(tx.describe(path))[0].path == path
        directory_names = [
            match.path.parent.name for match in index.search_descriptor(rows[2800], 500)
        ]
    assert len(directory_names) == 500
    assert "new" not in directory_names
    assert build_calls == [1]
    assert index_path.with_suffix(".db.faiss").read_bytes() == stored_bytes


@pytest.mark.parametrize("damage", ["delete", "empty", "truncate", "flip"])
def test_the_inverted_file_is_disposable(index_path, rows, build_calls, damage):
    before, file = search_paths(index_path, rows[3000:]), index_path.with_suffix(".db.faiss")
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.unlink()
    if damage != "delete":
        file.write_bytes(content[: {"empty": 0, "truncate": 1001, "flip": None}[damage]])
    assert search_paths(index_path, rows[3000:]) == before
    assert build_calls == [1, 1]


def test_the_inverted_file_of_a_copy_that_has_diverged_is_not_used(index_path, rows, build_calls):
    copy = shutil.copy(index_path, index_path.with_name("copy.db"))
    insert_rows(copy, rows[3000:3010], "mine")
    insert_rows(index_path, rows[3010:], "theirs")
    index_path.with_suffix(".db.faiss").unlink()
    search_paths(index_path, rows[:1])
    shutil.copy(index_path.with_suffix(".db.faiss"), copy.with_suffix(".db.faiss"))
    assert search_paths(copy, rows[3000:3001])[0][0] == copy.parent / "mine/0.png"
    assert build_calls == [1, 1, 1]


def test_faiss_is_limited_to_n_jobs(index_path, monkeypatch):
    thread_counts, build = [], approximate.build_inverted_file

    def record_thread_count(database):
        thread_counts.append(approximate.faiss.omp_get_max_threads())
        return build(database)

    monkeypatch.setattr(approximate, "build_inverted_file", record_thread_count)
    for n_jobs in (1, 3):
        index_path.with_suffix(".db.faiss").unlink()
        with tx.TextureIndex(index_path) as index:
            index.add([], n_jobs=n_jobs)
    assert thread_counts == [1, 3]


def test_without_faiss_search_is_exact(index_path, rows, monkeypatch):
    exact = search_paths(index_path, rows[3000:], exact=True)
    monkeypatch.setitem(sys.modules, "faiss", None)
    assert search_paths(index_path, rows[3000:]) == exact
    with tx.TextureIndex(index_path) as index:
        assert not index.info().approximate
