"""Descriptors, classifiers and indexes with a tiny, randomly initialized backbone."""

import shutil

import numpy as np
import pytest

import topotex as tx
from topotex.io.discovery import find_class_images

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def backbones(tmp_path_factory):
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2)
    directories = [tmp_path_factory.mktemp("backbone") for _ in range(2)]
    for seed, directory in enumerate(directories):
        torch.manual_seed(seed)
        transformers.Dinov2Model(config).save_pretrained(directory)
    return directories


def test_tokens_follow_the_default_columns(backbones, texture_directory):
    paths, names = find_class_images(texture_directory)
    rows = tx.TextureDescriptor(backbone=backbones[0]).transform(paths)
    assert np.array_equal(rows[:, :-32], tx.describe_many(paths))
    assert rows.shape[1] == len(tx.feature_names(backbone=backbones[0]))
    assert tx.embed_descriptors(rows).shape[1] == tx.embed_descriptors(rows[:, :-32]).shape[1] + 32
    classifier = tx.TextureClassifier().fit(rows[::2], names[::2])
    assert classifier.metric_.block_weights["backbone"] > 0
    assert classifier.score(rows[1::2], names[1::2]) > 0.8
    with pytest.raises(tx.TopotexError, match="backbone"):
        classifier.predict(rows[:, :-32])
    with pytest.raises(tx.TopotexError, match="does not record"):
        tx.describe(paths[0], classifier.recipe_)
    with pytest.raises(tx.TopotexError, match="requires method"):
        tx.describe(paths[0], "si", backbone=backbones[0])


def test_an_index_keeps_its_backbone_and_refuses_another(backbones, texture_directory, tmp_path):
    paths, _ = find_class_images(texture_directory)
    with tx.TextureIndex(tmp_path / "i.db", backbone=backbones[0]) as index:
        index.add(paths[1:4])
    embeddings = tx.embed_descriptors(tx.describe_many(paths[:4], backbone=backbones[0]))
    with tx.TextureIndex(tmp_path / "i.db") as index:
        distances = [match.distance for match in index.search(paths[0], rerank=False)]
    expected = np.sort(np.linalg.norm(embeddings[1:] - embeddings[0], axis=1))
    assert distances == pytest.approx(expected, abs=1e-4)
    with pytest.raises(tx.TopotexError, match="different weights"):
        tx.TextureIndex(tmp_path / "i.db", backbone=backbones[1])


def test_the_commands_store_and_relocate_the_backbone(run, backbones, texture_directory, tmp_path):
    location, model = shutil.copytree(backbones[0], tmp_path / "weights"), tmp_path / "model"
    assert run("train", texture_directory, "-o", model, "--backbone", location).code == 0
    command = "classify", texture_directory / "grass", "-m", model, "--json"
    expected = run(*command).json
    shutil.rmtree(location)
    assert run(*command).code == 1
    assert run(*command, "--backbone", backbones[0]).json == expected
    assert "different weights" in run(*command, "--backbone", backbones[1]).err
    assert len(run("cluster", texture_directory, "--backbone", backbones[0], "--json").json) == 12
