"""The detector with a small, randomly initialized DINOv2 network."""

import shutil

import numpy as np
import pytest

import topotex as tx

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


def save_network(directory, seed):
    torch.manual_seed(seed)
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2)
    transformers.Dinov2Model(config).save_pretrained(directory)
    return directory


def test_tokens_are_scored_and_bound_to_their_weights(tmp_path):
    *good_images, image = np.random.default_rng(0).normal(100, 10, (7, 75, 101))
    image[30:40, 50:60] -= 60
    network = save_network(tmp_path / "network", seed=0)
    detector = tx.AnomalyDetector(backbone=network).fit(good_images)
    detection = detector.detect_defects(image)
    assert detection.defect_mask[35, 55]
    default_map = tx.AnomalyDetector().fit(good_images).compute_anomaly_map(image)
    assert not np.allclose(detection.anomaly_map, default_map, atol=0.1)

    detector.save(tmp_path / "model")
    moved = shutil.move(network, tmp_path / "moved")
    loaded = tx.AnomalyDetector.load(tmp_path / "model", backbone=moved)
    np.testing.assert_array_equal(loaded.compute_anomaly_map(image), detection.anomaly_map)
    with pytest.raises(tx.TopotexError, match="different weights"):
        tx.AnomalyDetector.load(tmp_path / "model", backbone=save_network(tmp_path / "other", 1))
