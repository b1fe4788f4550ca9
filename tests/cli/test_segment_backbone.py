"""`segment --backbone`, with a tiny random DINOv2."""

from pathlib import Path

import numpy as np
import pytest

import topotex as tx

pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


@pytest.mark.usefixtures("workdir")
def test_backbone_is_used_stored_and_relocated(run, mosaic):
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2)
    transformers.Dinov2Model(config).save_pretrained("weights")
    command = "segment", "mosaics/mosaic-1.png", "-o", "labels.png"
    training = "-s", "strokes", "--backbone", "weights", "--save-model", "model"
    assert run(*command, *training).code == 0
    assert np.array_equal(tx.read_image("labels.png"), tx.segment(*mosaic[:2], backbone="weights"))

    expected = tx.SegmentationModel.load("model").predict(mosaic[0])
    Path("weights").rename("moved")
    assert run(*command, "-m", "model", "--backbone", "moved").code == 0
    assert np.array_equal(tx.read_image("labels.png"), expected)
    result = run(*command, "-m", "model", "--backbone", "mosaics")
    assert (result.code, "backbone" in result.err) == (1, True)
