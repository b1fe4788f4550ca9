"""The web UI with a pretrained backbone."""

import pytest

import topotex as tx
from topotex.features.backbone import resolve_backbone
from web.api import ApiClient

pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


def test_backbone_reaches_every_model(client, project_directory, tmp_path):
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2)
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "weights")
    client.paint_two_labels()
    client.run_job("train")
    client.run_job("index", "index")
    backbone = resolve_backbone(tmp_path / "weights")
    client = ApiClient(project_directory, backbone).log_in()
    assert not client.get_project()["model"]["is_current"]
    assert client.get_label_map("img1.png").max() == 2

    client.run_job("apply")
    model = tx.SegmentationModel.load(client.download_file("model", tmp_path / "a.model"))
    assert model.backbone == backbone
    client.run_job("index", "index")
    assert client.state.index.get_index().metric.config.backbone == backbone
    client.run_job("describe", "describe")
    assert len(client.get_json("clusters", count=2)["groups"]) == 2
    for value in (1, 2):
        client.post("/api/assignments", json={"keys": [f"img{value}.png"], "value": value})
    classifier = tx.TextureClassifier.load(client.download_file("classifier", tmp_path / "b.model"))
    assert classifier.recipe_.backbone == backbone
