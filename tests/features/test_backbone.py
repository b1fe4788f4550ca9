"""Most tests use a tiny random DINOv2 in a local directory. One uses the released weights."""

import json
import pickle
import shutil

import numpy as np
import pytest
import skimage.data

import topotex as tx
from topotex.features.backbone import Backbone, resolve_backbone
from topotex.io.image import as_image
from topotex.preprocessing.intensity import normalize_intensity

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

PLANES = np.random.default_rng(0).random((3, 56, 84), np.float32)


def save_random_model(directory, seed=0, model_type="dinov2", layer_count=1, **save_options):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(
        model_type,
        patch_size=14,
        hidden_size=16,
        num_hidden_layers=layer_count,
        num_attention_heads=2,
    )
    model = transformers.AutoModel.from_config(config).eval()
    model.save_pretrained(directory, **save_options)
    return model


def compute_reference_tokens(model, planes):
    mean, deviation = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    with torch.inference_mode():
        batch = torch.tensor((planes - mean) / deviation, dtype=torch.float32)[None]
        return model(batch).last_hidden_state[0].numpy()


def edit_config(directory, **changes):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def backbone(tmp_path):
    save_random_model(tmp_path / "tiny")
    return resolve_backbone(tmp_path / "tiny")


@pytest.mark.parametrize("model_type", ["dinov2", "dinov2_with_registers"])
def test_patch_tokens_match_transformers(tmp_path, model_type):
    model = save_random_model(tmp_path, model_type=model_type)
    expected = compute_reference_tokens(model, PLANES)[-24:].reshape(4, 6, 16)
    actual = resolve_backbone(tmp_path).compute_patch_tokens(PLANES)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_pooled_tokens_match_transformers_on_the_bounding_box_of_the_mask(backbone):
    planes = np.random.default_rng(0).random((3, 300, 320), np.float32)
    mask = np.zeros((300, 320), bool)
    mask[10:234, 20:300] = True
    tokens = compute_reference_tokens(backbone.load_model(), planes[:, 10:234, 20:300])
    expected = [token / np.linalg.norm(token) for token in (tokens[0], tokens[1:].mean(axis=0))]
    np.testing.assert_allclose(backbone.compute_pooled_tokens(planes, mask), expected, atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 30, 5), (5, 3, 700)])
def test_any_channel_count_and_size_is_accepted(backbone, shape):
    planes = np.random.default_rng(0).random(shape, np.float32)
    tokens = backbone.compute_patch_tokens(planes, 8)
    assert tokens.shape == (-(-shape[1] // 8), -(-shape[2] // 8), 16)
    assert np.isfinite(tokens).all()
    assert np.linalg.norm(backbone.compute_pooled_tokens(planes), axis=1) == pytest.approx([1, 1])


def test_dtype_and_masked_values_do_not_affect_tokens(backbone):
    gray = skimage.data.brick()[:70, :70]
    mask = np.add.outer(np.arange(70), np.arange(70)) > 30
    wide = np.where(mask, gray.astype(np.uint16) * 257, 65535)
    expected, actual = (
        backbone.compute_pooled_tokens(normalize_intensity(as_image(pixels, mask)), mask)
        for pixels in (gray, wide)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_tiles_are_aligned_and_independent_of_the_thread_count(tmp_path):
    """Without attention and position embeddings, a token depends on its own patch only."""
    model = save_random_model(tmp_path)
    for parameter in (model.embeddings.position_embeddings, *model.encoder.parameters()):
        parameter.data.zero_()
    model.save_pretrained(tmp_path)
    planes = np.random.default_rng(0).random((3, 14 * 43, 14 * 85), np.float32)
    expected = compute_reference_tokens(model, planes)[1:].reshape(43, 85, 16)
    thread_count = torch.get_num_threads()
    serial, threaded = (
        resolve_backbone(tmp_path).compute_patch_tokens(planes, n_jobs=n) for n in (1, 3)
    )
    np.testing.assert_allclose(serial, expected, atol=1e-4)
    assert np.array_equal(serial, threaded)
    assert torch.get_num_threads() == thread_count


def test_torch_runs_within_n_jobs(backbone):
    thread_counts = []
    hook = backbone.load_model().register_forward_pre_hook(
        lambda *_: thread_counts.append(torch.get_num_threads())
    )
    backbone.compute_patch_tokens(PLANES, n_jobs=1)
    backbone.compute_patch_tokens(np.zeros((1, 14, 800), np.float32), n_jobs=2)
    hook.remove()
    assert thread_counts == [1, 1, 1]


def test_stored_reference_rejects_other_weights(backbone, tmp_path):
    restored = Backbone.deserialize(json.loads(json.dumps(backbone.serialize())))
    assert pickle.loads(pickle.dumps(restored)).load_model() is backbone.load_model()
    save_random_model(tmp_path / "tiny", seed=1)
    with pytest.raises(tx.TopotexError, match="different weights"):
        restored.compute_patch_tokens(PLANES)


def test_weights_can_be_relocated_and_resharded(backbone, tmp_path):
    shutil.rmtree(tmp_path / "tiny")
    with pytest.raises(tx.TopotexError, match="has moved"):
        backbone.load_model()
    save_random_model(tmp_path / "sharded", max_shard_size="40KB")
    assert backbone.relocate_weights(tmp_path / "sharded").name.endswith("sharded")
    save_random_model(tmp_path / "other", seed=1)
    with pytest.raises(tx.TopotexError, match="different weights"):
        backbone.relocate_weights(tmp_path / "other")


def test_code_named_in_the_config_is_not_run(tmp_path):
    save_random_model(tmp_path)
    (tmp_path / "custom.py").write_text("raise SystemExit('custom code was imported')")
    edit_config(tmp_path, auto_map={"AutoModel": "custom.Model", "AutoConfig": "custom.Config"})
    assert type(resolve_backbone(tmp_path).load_model()) is transformers.Dinov2Model


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda d: (d / "model.safetensors").rename(d / "pytorch_model.bin"), "safetensors"),
        (lambda d: (d / "model.safetensors").write_bytes(b"truncated"), "cannot load"),
        (lambda d: (d / "config.json").unlink(), "config.json"),
        (lambda d: edit_config(d, model_type="resnet"), "use a DINOv2"),
        (lambda d: edit_config(d, num_hidden_layers=2), "is missing"),
    ],
)
def test_invalid_directory_error_names_the_cause(tmp_path, damage, cause):
    save_random_model(tmp_path)
    damage(tmp_path)
    with pytest.raises(tx.TopotexError, match=cause):
        resolve_backbone(tmp_path)


def test_download_is_named_before_it_starts(monkeypatch, capsys):
    from huggingface_hub.errors import LocalEntryNotFoundError

    notices = []

    def download_offline(*_, local_files_only, **__):
        if not local_files_only:
            notices.append(capsys.readouterr().err)
        raise LocalEntryNotFoundError("offline")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_offline)
    with pytest.raises(tx.TopotexError, match="network connection"):
        Backbone("lab/network", "0" * 64, 16).load_model()
    assert notices == ["downloading backbone 'lab/network' from the Hugging Face Hub\n"]


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("topotex.features.backbone.find_spec", lambda _: None)
    with pytest.raises(tx.TopotexError, match="`backbone` extra"):
        resolve_backbone("facebook/dinov2-small")


def test_released_model_separates_textures_without_a_seam():
    backbone = resolve_backbone("facebook/dinov2-small")
    assert (backbone.feature_count, backbone.digest[:12]) == (384, "c323e901ac24")
    strips = [
        np.hstack([t[:70], t[70:140, ::-1]]) for t in (skimage.data.brick(), skimage.data.grass())
    ]
    tokens = backbone.compute_patch_tokens(np.vstack(strips)[None] / np.float32(255))
    tokens /= np.linalg.norm(tokens, axis=2, keepdims=True)
    prototypes = np.array([tokens[:5, :10].mean(axis=(0, 1)), tokens[5:, :10].mean(axis=(0, 1))])
    predicted = (tokens[:, 40:] @ prototypes.T).argmax(axis=2)
    assert (predicted == np.repeat([0, 1], 5)[:, None]).mean() > 0.95
    steps = np.linalg.norm(np.diff(tokens, axis=1), axis=2).mean(axis=0)  # Two tiles meet midway.
    assert steps[28:46].max() < 1.2 * np.median(steps)
