import numpy as np
import pytest

import topotex as tx
from topotex.classification.distances import get_classifier_metric
from topotex.features.image.config import get_feature_config
from topotex.features.image.files import split_into_samples
from topotex.features.image.metrics import get_default_metric
from topotex.io.discovery import find_class_images
from topotex.measure.recognition import evaluate_few_shot, evaluate_retrieval, generate_splits
from topotex.search.reranking import _invert_blockwise


def test_recall_is_that_of_real_searches(texture_directory, tmp_path):
    paths, names = find_class_images(texture_directory)
    names = np.roll(names, 1)  # Mislabel some, so that the recall is below 1.
    class_by_path, is_relevant = dict(zip(paths, names, strict=True)), []
    with tx.TextureIndex(tmp_path / "index") as index:
        index.add(paths)
        for path in paths:
            index.remove(path)
            is_relevant += [
                class_by_path[match.path] == class_by_path[path] for match in index.search(path, 3)
            ]
            index.add(path)
    class_indices = np.unique(names, return_inverse=True)[1]
    recall, _ = evaluate_retrieval(get_default_metric(), tx.describe_many(paths), class_indices)
    assert recall == pytest.approx(np.mean(is_relevant))


@pytest.mark.parametrize("method", ["extended", "si"])
def test_accuracy_is_that_of_classifiers_that_never_saw_the_test_rows(texture_directory, method):
    rows, class_indices = (
        tx.describe_many(find_class_images(texture_directory)[0], method),
        np.arange(12) % 3,
    )
    splits = list(generate_splits(class_indices, 2, 5, seed=3))
    assert all(
        np.bincount(class_indices[is_training]).tolist() == [2, 2, 2] for is_training in splits
    )
    fitted = [
        tx.TextureClassifier(method).fit(rows[is_training], class_indices[is_training])
        for is_training in splits
    ]
    expected = np.mean(
        [c.score(rows[~t], class_indices[~t]) for c, t in zip(fitted, splits, strict=True)]
    )
    accuracy, _ = evaluate_few_shot(
        get_classifier_metric(get_feature_config(method)), rows, class_indices, 2, 5, seed=3
    )
    assert accuracy == pytest.approx(expected)


def test_reranking_follows_a_chain_of_views():
    positions = np.linspace(0, 3, 30)
    rows = np.array([[x, y] for y in (0, 0.9) for x in positions])
    class_indices = np.repeat([0, 1], 30)
    assert (
        evaluate_retrieval(None, rows, class_indices, rerank=False)[0]
        < 0.8
        < 0.95
        < evaluate_retrieval(None, rows, class_indices)[0]
    )


def test_blockwise_inversion_matches_lapack():
    root = np.random.default_rng(0).normal(size=(101, 200))
    assert _invert_blockwise(root @ root.T) == pytest.approx(np.linalg.inv(root @ root.T))


def test_three_tiles_are_the_brodatz_protocol():
    tiles = split_into_samples(tx.Image(np.arange(640) + np.zeros((640, 1))), 3)
    assert [(tile.shape, tile.pixels[0, 0]) for tile in tiles[:3]] == [
        ((215, 215), left) for left in (0, 212, 425)
    ]
