import numpy as np
import pytest
from scipy import ndimage

import topotex as tx
from topotex.features.backbone import Backbone
from topotex.segmentation.pixel import expert

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


def save_backbone(directory, seed):
    torch.manual_seed(seed)
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2)
    transformers.Dinov2Model(config).save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return save_backbone(tmp_path_factory.mktemp("backbone"), 0)


def make_blobs(channel_count=1):
    """Return a 16-bit image of bright blobs, whose size is no multiple of a patch."""
    rng = np.random.default_rng(0)
    truth = 1 + (ndimage.gaussian_filter(rng.normal(size=(111, 141)), 5) > 0)
    noise = rng.normal(0, 300, (*truth.shape, channel_count))
    image = np.uint16(9000 + 1000 * truth[..., None] + noise).squeeze()
    return image, truth * (np.arange(111) % 30 == 10)[:, None], truth


@pytest.mark.parametrize("channel_count", [1, 3, 4])
def test_a_model_with_a_backbone_survives_saving(backbone, tmp_path, channel_count):
    image, scribbles, truth = make_blobs(channel_count)
    mask = np.indices(truth.shape)[1] > 20
    model = tx.SegmentationModel(backbone=backbone).fit([image], [scribbles], [mask])
    model.save(tmp_path / "model")
    labels = tx.SegmentationModel.load(tmp_path / "model").predict(image, mask)
    assert np.array_equal(labels, model.predict(image, mask))
    assert (labels == truth * mask).mean() > 0.9


def test_a_model_accepts_only_its_own_weights(backbone, tmp_path):
    image, scribbles, _ = make_blobs()
    model = tx.SegmentationModel(backbone=backbone).fit([image], [scribbles])
    model.save(path := tmp_path / "model")
    moved = tx.SegmentationModel.load(path, backbone=save_backbone(tmp_path / "same", 0))
    assert np.array_equal(moved.predict_proba(image), model.predict_proba(image))
    with pytest.raises(tx.TopotexError, match="different weights"):
        tx.SegmentationModel.load(path, backbone=save_backbone(tmp_path / "other", 1))


def test_a_further_stroke_reuses_the_tokens(backbone, monkeypatch):
    image, scribbles, truth = make_blobs()
    calls, compute_patch_tokens = [], Backbone.compute_patch_tokens

    def record_call(*arguments, **options):
        calls.append(arguments)
        return compute_patch_tokens(*arguments, **options)

    monkeypatch.setattr(Backbone, "compute_patch_tokens", record_call)
    monkeypatch.setattr(expert, "_DECISIVE_REGION_WEIGHT", np.inf)
    session = tx.Segmenter(image, backbone=backbone, scale=1)
    session.segment(scribbles)
    scribbles[55] = truth[55]
    assert (session.segment(scribbles).labels == truth).mean() > 0.9
    assert len(calls) == 1


def test_the_papers_method_refuses_a_backbone(backbone):
    with pytest.raises(tx.TopotexError, match="needs the method 'extended'"):
        tx.Segmenter(make_blobs()[0], method="covariance", backbone=backbone)
