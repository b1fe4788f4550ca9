import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

import topotex as tx
from topotex.classification import clustering
from topotex.io.discovery import find_class_images


@pytest.fixture(scope="module")
def examples(demo_directory):
    paths, names = find_class_images(demo_directory / "textures")
    return tx.describe_many(paths), np.array(names)


def test_embedding_distances_are_those_of_a_search(texture_directory, tmp_path):
    paths = sorted(texture_directory.resolve().rglob("*.png"))
    rows = tx.describe_many(paths)
    embeddings = tx.embed_descriptors(rows)
    with tx.TextureIndex(tmp_path / "i.db") as index:
        index.add(paths)
        distances = {m.path: m.distance for m in index.search(paths[0], 12, rerank=False)}
    expected = [distances[path] for path in paths]
    assert np.linalg.norm(embeddings - embeddings[0], axis=1) == pytest.approx(expected, abs=1e-4)
    assert np.array_equal(tx.embed_descriptors(rows[:, :2256]), embeddings)


@pytest.mark.parametrize("n_clusters", [3, None])
@pytest.mark.parametrize("subset", [np.s_[:], np.s_[:, :2256], np.r_[:4, 10:14, 20:24]])
def test_clusters_are_the_classes(examples, n_clusters, subset):
    rows, names = examples
    labels = tx.cluster_descriptors(rows[subset], n_clusters)
    assert adjusted_rand_score(names[subset if labels.size < 30 else np.s_[:]], labels) > 0.85


def test_rows_outside_the_graph_join_their_neighbors(examples, monkeypatch):
    rows, names = examples
    monkeypatch.setattr(clustering, "_MAX_GRAPH_NODE_COUNT", 20)
    assert adjusted_rand_score(names, tx.cluster_descriptors(rows, 3)) > 0.85


def test_duplicates_share_a_cluster_and_the_largest_cluster_is_first(examples):
    rows = examples[0][np.r_[:10, [20] * 15, 20:30]]
    assert tx.cluster_descriptors(rows, 2).tolist() == [1] * 10 + [0] * 25


@pytest.mark.parametrize("count", [0, 1, 2, 3, 6])
def test_tiny_collections(examples, count):
    rows = examples[0][:count]
    assert tx.cluster_descriptors(rows).shape == (count,)
    for n_clusters in range(1, count + 1):
        assert set(tx.cluster_descriptors(rows, n_clusters)) == set(range(n_clusters))


def test_invalid_input_is_refused(examples):
    rows = examples[0]
    for arguments, message in [
        ((rows, 31), "n_clusters"),
        ((rows, 2.5), "n_clusters"),
        ((rows[0],), "shape"),
        ((rows[:, 1:],), "columns"),
        ((rows * np.nan,), "finite"),
    ]:
        with pytest.raises(tx.TopotexError, match=message):
            tx.cluster_descriptors(*arguments)
    with pytest.raises(tx.TopotexError, match="not Euclidean"):
        tx.embed_descriptors(np.ones((2, 200)))


def test_leading_eigenpairs_match_a_dense_solver_on_a_disconnected_graph():
    generator = np.random.default_rng(0)
    points = generator.normal(size=(300, 5)) + 100 * np.arange(12).repeat(25)[:, None]
    affinities = clustering._build_affinity_matrix(cdist(points, points, "sqeuclidean"))
    scales = affinities.sum(axis=1) ** -0.5
    matrix = (affinities * scales * scales[:, None]).tocsr()
    values, vectors = clustering._compute_leading_eigenpairs(matrix, 16)
    np.testing.assert_allclose(values, np.linalg.eigvalsh(matrix.toarray())[-16:], atol=1e-3)
    np.testing.assert_allclose(matrix @ vectors[:, -12:], vectors[:, -12:], atol=1e-6)
