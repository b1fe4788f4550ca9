from concurrent.futures import ThreadPoolExecutor

import numpy as np
import PIL.Image
import pytest

import topotex as tx
from topotex.features.image.metrics import get_default_metric
from topotex.search import reranking


def list_images(directory):
    return sorted(directory.rglob("*.png"))


def embed_images(paths, query, method="extended"):
    metric = get_default_metric(method)
    rows = metric.embed_rows(tx.describe_many([query, *paths], method))
    return metric, rows[0], rows[1:]


@pytest.mark.parametrize("method", ["extended", "si", "ai"])
def test_plain_search_is_the_metrics_order(collection, demo_directory, tmp_path, method):
    paths, query = list_images(collection), demo_directory / "query.png"
    metric, vector, rows = embed_images(paths, query, method)
    distances = metric.compute_distances(vector[None], rows)[0]
    with tx.TextureIndex(tmp_path / "i.db", method) as index:
        index.add(collection)
    with tx.TextureIndex(tmp_path / "i.db") as index:
        matches = index.search(query, k=5, rerank=False)
        assert index.method == method
        for path in paths:
            assert (index.search(path)[0].path, index.search(path)[0].distance) == (path, 0)
    assert [m.path for m in matches] == [paths[i] for i in np.argsort(distances)[:5]]
    assert [m.distance for m in matches] == pytest.approx(np.sort(distances)[:5], abs=1e-3)


def test_a_query_from_outside_is_reranked_by_default(index, collection, demo_directory):
    paths, query = list_images(collection), demo_directory / "query.png"
    _, vector, rows = embed_images(paths, query)
    nearest = np.argsort(np.linalg.norm(rows - vector, axis=1))
    expected = nearest[
        np.argsort(reranking._compute_diffusion_distances(vector, rows[nearest]), kind="stable")
    ]
    assert [m.path for m in index.search(query, k=100)] == [paths[i] for i in expected]


def test_matches_beyond_the_neighborhood_follow_it(index, demo_directory, monkeypatch):
    monkeypatch.setattr(reranking, "NEIGHBORHOOD_SIZE", 4)
    monkeypatch.setattr(
        reranking, "_compute_diffusion_distances", lambda query, rows: np.arange(4.0, 0, -1)
    )
    plain = [m.path for m in index.search(demo_directory / "query.png", 9, rerank=False)]
    matches = index.search(demo_directory / "query.png", 9)
    assert [m.path for m in matches] == plain[3::-1] + plain[4:]
    assert np.all(np.diff([m.distance for m in matches]) >= 0)


def test_the_query_file_ranks_before_its_copies_and_rotated_copies(index, collection):
    path = list_images(collection)[0]
    pixels = tx.read_image(path)
    PIL.Image.fromarray(pixels).save(copy := collection / "copy.png")
    PIL.Image.fromarray(np.rot90(pixels)).save(rotated := collection / "rotated.png")
    index.add(collection)
    assert [m.path for m in index.search(copy, 2)] == [copy, path]
    assert [m.path for m in index.search(path, 2)] == [path, copy]
    assert index.search(np.rot90(pixels), 1)[0].path == rotated
    assert index.search(pixels.astype(np.uint16) * 257, 1)[0].path in (path, copy, rotated)


def test_a_box_or_a_mask_selects_the_query_region(index, collection):
    left, right = list_images(collection / "brick")[0], list_images(collection / "gravel")[0]
    both = np.hstack([tx.read_image(left), tx.read_image(right)])
    assert index.search(both, 1, box=(0, 0, 96, 96))[0].path == left
    assert index.search(both, 1, box=(96, 0, 96, 96))[0].path == right
    mask = np.zeros(both.shape[:2], bool)
    mask[:, 96:] = True
    assert index.search(both, 1, mask)[0].path == right


@pytest.mark.parametrize("box", [(-1, 0, 9, 9), (90, 0, 9, 9), (0, 0, 0, 9), (0, 0, 9, 97)])
def test_a_box_must_fit(index, collection, box):
    with pytest.raises(tx.TopotexError, match="does not fit"):
        index.search(list_images(collection)[0], box=box)


@pytest.mark.parametrize("k", [0, -1, 2.5])
def test_k_must_be_a_count(index, collection, k):
    with pytest.raises(tx.TopotexError, match="k must be"):
        index.search(list_images(collection)[0], k)


@pytest.mark.parametrize("method", ["extended", "si"])
def test_an_index_of_zero_or_one_images(collection, tmp_path, method):
    first, second, *_ = list_images(collection)
    with tx.TextureIndex(tmp_path / "i.db", method) as index:
        assert (len(index), index.search(first)) == (0, [])
        index.add(first)
        (match,) = index.search(second)
        assert match.path == first
        assert np.isfinite(match.distance)


def test_a_descriptor_finds_what_its_image_finds(index, demo_directory):
    query = demo_directory / "query.png"
    assert index.search_descriptor(tx.describe(query)) == index.search(query)
    with pytest.raises(tx.TopotexError, match="finite numbers"):
        index.search_descriptor(np.zeros(3))


def test_threads_share_an_index(index, collection):
    paths = list_images(collection)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(index.search, paths)) == [index.search(path) for path in paths]


def test_an_index_keeps_its_method_and_rejects_use_after_close(index):
    with pytest.raises(tx.TopotexError, match="uses the method 'extended'"):
        tx.TextureIndex(index.path, "si")
    index.close()
    with pytest.raises(tx.TopotexError, match="closed"):
        len(index)


def test_diffusion_distances_match_a_dense_oracle():
    nodes = np.random.default_rng(0).normal(scale=0.15, size=(60, 4))
    squared = ((nodes[:, None] - nodes) ** 2).sum(axis=2)
    is_selected = np.zeros(squared.shape, bool)
    np.put_along_axis(is_selected, squared.argsort(axis=1)[:, 1:8], True, axis=1)
    edge_weights = np.where(is_selected & is_selected.T, 1, 0.1 * (is_selected | is_selected.T))
    affinity = edge_weights * np.exp(-squared / 0.12)
    degree = affinity.sum(axis=1)
    profiles = np.linalg.inv(np.eye(60) - 0.99 * affinity / np.sqrt(np.outer(degree, degree)))
    profiles /= np.linalg.norm(profiles, axis=1, keepdims=True)
    expected = 0.97 * (1 - profiles[1:] @ profiles[0]) + 0.03 * squared[0, 1:]
    actual = reranking._compute_diffusion_distances(nodes[0], nodes[1:])
    assert actual == pytest.approx(expected, abs=1e-6)


def test_a_box_of_a_few_pixels_is_refused(index, collection):
    with pytest.raises(tx.TopotexError, match="at least 16 pixels"):
        index.search(list_images(collection)[0], box=(0, 0, 40, 5))


def test_a_blank_image_matches_only_blank_images(index, collection):
    rng = np.random.default_rng(0)
    blank, other_blank = rng.normal(240, 1.5, (2, 96, 96)).round().astype(np.uint8)
    assert index.search(blank, 1, rerank=False)[0].distance > 4
    assert index.search(blank, 1)[0].distance > 1
    PIL.Image.fromarray(other_blank).save(collection / "blank.png")
    index.add(collection)
    assert index.search(blank, 1)[0].path.name == "blank.png"
    assert index.search(list_images(collection / "grass")[0], 13)[-1].path.name == "blank.png"


def test_the_core_columns_alone_find_the_same_matches(index, demo_directory):
    row = tx.describe(demo_directory / "query.png")
    assert index.search_descriptor(row[:2256]) == index.search_descriptor(row)
