import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import topotex as tx
from topotex.segmentation import predictor

FORMAT_1_PATH = Path(__file__).parents[1] / "stored/format-1/work/segmentation.model"


def make_phases(seed, fraction, side=200):
    """A bright phase that covers some fraction of a dark one. Only their gray differs."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=(side, side)), 20)
    bright = field.ravel().argsort().argsort().reshape(field.shape) < fraction * field.size
    return (80 + 70 * bright + rng.normal(0, 8, field.shape)).astype(np.uint8), bright + 1


def draw_scribbles(truth):
    return truth * (np.arange(len(truth)) % 40 == 0)[:, None]


@pytest.fixture(scope="module")
def model():
    image, truth = make_phases(0, 0.5)
    return tx.SegmentationModel().fit([image], [draw_scribbles(truth)])


@pytest.mark.parametrize("fraction", [0, 0.05, 0.5, 0.95, 1])
def test_labels_do_not_depend_on_the_area_fraction(model, fraction):
    image, truth = make_phases(1, fraction)
    assert (model.predict(image) == truth).mean() > 0.99


@pytest.mark.parametrize(("gain", "offset"), [(0.5, 0), (1.4, 0), (1, 50), (0.6, 60)])
@pytest.mark.parametrize("fraction", [0.2, 0.8])
def test_gain_and_offset_are_compensated(model, gain, offset, fraction):
    image, truth = make_phases(1, fraction)
    assert (model.predict((image * float(gain) + offset).astype(np.uint8)) == truth).mean() > 0.99


def test_dtype_and_layout_do_not_change_the_labels(mosaic, mosaic_model, container):
    assert (
        mosaic_model.predict(container(mosaic[0])) == mosaic_model.predict(mosaic[0])
    ).mean() > 0.99


def test_training_images_may_differ_in_gain_and_labels():
    (first, a), (second, b), (third, c) = (make_phases(seed, 0.5) for seed in range(3))
    images = iter([first, second * 0.6 / 255, third])
    model = tx.SegmentationModel().fit(images, [draw_scribbles(a) % 2, draw_scribbles(b), 0 * c])
    assert (model.predict(third) == c).mean() > 0.99


def test_masked_pixels_get_zero(model):
    image, truth = make_phases(1, 0.5)
    labels = model.predict(np.where(np.eye(200)[::-1].cumsum(axis=0), np.nan, image))
    assert (labels == np.where(np.eye(200)[::-1].cumsum(axis=0), 0, truth)).mean() > 0.99
    assert not model.predict(image, np.zeros(image.shape, bool)).any()


@pytest.mark.parametrize("shape", [(1, 1), (3, 50), (20, 20, 3)])
def test_any_small_image_gets_labels(model, shape):
    assert set(model.predict(np.full(shape, 150, np.uint8)).flat) <= {1, 2}


def test_another_pixel_size_is_resampled(mosaic):
    image, scribbles, truth = mosaic
    model = tx.SegmentationModel().fit([tx.Image(image, pixel_size=0.5)], [scribbles])
    labels = model.predict(tx.Image(ndimage.zoom(image * 1.0, 3), pixel_size=0.5 / 3))
    assert (labels[1::3, 1::3] == truth).mean() > 0.85
    with pytest.raises(tx.TopotexError, match="too far from"):
        model.predict(tx.Image(image, pixel_size=500))


def test_a_saved_model_keeps_its_scale_and_answers(mosaic, tmp_path):
    model = tx.SegmentationModel(scale=1.5).fit([mosaic[0]], [mosaic[1] * 9])
    model.save(tmp_path / "model")
    loaded = tx.SegmentationModel.load(tmp_path / "model")
    assert (loaded.scale, loaded.classes.tolist()) == (1.5, [9, 18, 27])
    assert np.array_equal(loaded.predict(mosaic[0]), model.predict(mosaic[0]))


@pytest.mark.parametrize("kind", ["plain", "tiled", "zarr", "ome-zarr"])
def test_tiles_agree_with_the_whole(mosaic, mosaic_model, tmp_path, kind):
    import zarr

    image, path = mosaic[0], tmp_path / ("a.zarr" if "zarr" in kind else "a.tif")
    if kind == "zarr":
        zarr.save_array(path, image)
    elif kind == "ome-zarr":
        axes = [{"name": name, "unit": "micrometer"} for name in "cyx"]
        level = {
            "path": "0",
            "coordinateTransformations": [{"type": "scale", "scale": [1, 0.5, 0.5]}],
        }
        attributes = {"ome": {"multiscales": [{"axes": axes, "datasets": [level]}]}}
        zarr.create_group(path, attributes=attributes).create_array("0", data=image[None])
    else:
        options = {"tile": (64, 64), "compression": "zlib"} if kind == "tiled" else {}
        tifffile.imwrite(path, image, resolution=(2e4, 2e4), resolutionunit=3, **options)
    (result,), failures, _ = tx.segment_files(path, mosaic_model, tmp_path / "out", tile=160)
    labels = tx.open_image(result.labels)
    assert not failures
    assert (labels.pixels == mosaic_model.predict(image)).mean() > 0.99
    assert result.areas.pixels == dict(enumerate(np.bincount(labels.pixels.ravel())[1:], 1))
    assert labels.pixel_size == (None if kind == "zarr" else pytest.approx(0.5))


def test_a_model_tolerates_slight_defocus(mosaic, mosaic_model):
    image, _, truth = mosaic
    assert (mosaic_model.predict(ndimage.gaussian_filter(image, 0.5)) == truth).mean() > 0.83


def test_a_batch_takes_the_commands_options(mosaic, mosaic_model, tmp_path):
    image, mask = mosaic[0], np.indices(mosaic[0].shape)[0] < 300
    tifffile.imwrite(path := tmp_path / "stack.tif", [image[::-1], image], photometric="minisblack")
    tifffile.imwrite(tmp_path / "mask.tif", mask)
    options = {"page": 1, "mask": tmp_path / "mask.tif", "pixel_size": 2.0}
    (result,), _, _ = tx.segment_files(path, mosaic_model, tmp_path / "out", **options)
    assert np.array_equal(tx.read_image(result.labels), mosaic_model.predict(image, mask))
    assert result.areas.get_area(1) == 4 * result.areas.pixels[1]
    assert tx.read_image(result.overlay).shape == (*image.shape, 3)
    with pytest.raises(tx.TopotexError, match=r"cannot read .*absent"):
        tx.segment_files(path, mosaic_model, tmp_path / "out", mask="absent.png")


def test_a_large_array_is_tiled(mosaic, mosaic_model, monkeypatch):
    image = np.tile(mosaic[0], (1, 4))
    whole = mosaic_model.predict(image)
    monkeypatch.setattr(predictor, "MAX_UNTILED_PIXEL_COUNT", 0)
    assert (mosaic_model.predict(image) == whole).mean() > 0.99


def test_misuse_names_its_cause(model):
    image, truth = make_phases(0, 0.5)
    for cause, call in {
        "must be lists": lambda: tx.SegmentationModel().fit(image, truth),
        "same length": lambda: tx.SegmentationModel().fit([image, image], [truth]),
        "labels, got 1": lambda: tx.SegmentationModel().fit([image], [truth % 2]),
        "no scribbles": lambda: tx.SegmentationModel().fit([image], [0 * truth]),
        "not trained": lambda: tx.SegmentationModel().predict(image),
        "5 channels": lambda: model.predict(np.random.default_rng(0).random((9, 9, 5))),
    }.items():
        with pytest.raises(tx.TopotexError, match=cause):
            call()


def test_a_format_1_model_keeps_its_answers_when_saved_again(mosaic, tmp_path):
    path = FORMAT_1_PATH
    original = tx.SegmentationModel.load(path)
    original.save(tmp_path / "model")
    with np.load(tmp_path / "model") as archive:
        experts = json.loads(archive["topotex.json"])["settings"]["experts"]
    assert [expert["name"] for expert in experts] == ["region"]
    labels = tx.SegmentationModel.load(tmp_path / "model").predict(mosaic[0])
    assert np.array_equal(labels, original.predict(mosaic[0]))
    assert np.array_equal(
        original.classes[original.predict_proba(mosaic[0]).argmax(axis=2)], labels
    )
    assert original.held_out_recall == {}


def write_edited_format_1_model(path, key, value):
    with zipfile.ZipFile(FORMAT_1_PATH) as source, zipfile.ZipFile(path, "w") as target:
        header = json.loads(source.read("topotex.json"))
        block = header["settings"]["features"]["pooled-responses"]
        (block if key in block else header["settings"])[key] = value
        for name in source.namelist():
            target.writestr(
                name, json.dumps(header) if name.endswith("json") else source.read(name)
            )
    return path


@pytest.mark.parametrize("value", [[], "1x", {"a": 1}])
@pytest.mark.parametrize(
    "key", ["scale", "pixel_size", "standard", "sigma", "pools", "smoothing", "contrast"]
)
def test_a_format_1_setting_of_the_wrong_type_is_refused(tmp_path, key, value):
    with pytest.raises(tx.TopotexError, match=r"edited\.model"):
        tx.SegmentationModel.load(
            write_edited_format_1_model(tmp_path / "edited.model", key, value)
        )


@pytest.mark.parametrize(("stored", "expected"), [(99.216, None), (50.0, 50.0), (0.0825, 0.0825)])
def test_a_format_1_print_resolution_is_no_pixel_size(tmp_path, stored, expected):
    path = write_edited_format_1_model(tmp_path / "edited.model", "pixel_size", stored)
    assert tx.SegmentationModel.load(path).pixel_size == expected
