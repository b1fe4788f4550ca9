import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skimage.data
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import topotex as tx
from topotex.classification import decision_models
from topotex.demo.warps import warp_image
from topotex.io.discovery import find_class_images

STORED = Path(__file__).parents[1] / "stored" / "format-1"


@pytest.fixture(scope="module")
def examples(demo_directory):
    paths, names = find_class_images(demo_directory / "textures")
    return tx.describe_many(paths), np.array(names)


@parametrize_with_checks([tx.TextureClassifier()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", ["extended", "si", "ai"])
def test_a_pipeline_clones_and_cross_validates(demo_directory, method):
    pipeline = clone(make_pipeline(tx.TextureDescriptor(method), tx.TextureClassifier(method)))
    assert (
        cross_val_score(pipeline, *find_class_images(demo_directory / "textures"), cv=2).mean()
        > 0.8
    )


def test_a_class_of_one_example_is_not_outweighed(examples):
    rows, names = examples
    training = np.r_[0:11, 20]
    classifier = tx.TextureClassifier().fit(rows[training], names[training])
    assert classifier.score(np.delete(rows, training, axis=0), np.delete(names, training)) > 0.85


def test_an_unseen_class_is_unknown(examples):
    rows, names = examples
    classifier = tx.TextureClassifier(unknown="unknown").fit(rows[10::2], names[10::2])
    assert set(classifier.predict(rows[:10])) == {"unknown"}
    assert classifier.score(rows[11::2], names[11::2]) >= 0.7


@pytest.mark.parametrize(("shots", "sensitive"), [(1, True), (6, None)])
def test_fine_and_coarse_versions_are_separable(shots, sensitive):
    rng, gravel = np.random.default_rng(0), skimage.data.gravel()
    zooms = [0.7, 1.1] * 16
    rows = tx.describe_many(
        warp_image(gravel, 128, z, rng.random() * 6, 0, 0, rng.random(2)) for z in zooms
    )
    names = np.array(zooms).astype(str)
    classifier = tx.TextureClassifier(scale_sensitive=sensitive).fit(
        rows[: 2 * shots], names[: 2 * shots]
    )
    assert classifier.score(rows[2 * shots :], names[2 * shots :]) > 0.9


@pytest.mark.parametrize("method", ["extended", "si"])
def test_a_saved_classifier_gives_the_same_predictions(texture_directory, tmp_path, method):
    paths, names = find_class_images(texture_directory)
    rows = tx.describe_many(paths, method)
    classifier = tx.TextureClassifier(method, unknown="?").fit(
        rows[::2], np.array(names[::2], object)
    )
    classifier.save(tmp_path / "model")
    loaded = tx.TextureClassifier.load(tmp_path / "model")
    assert np.array_equal(loaded.predict_proba(rows), classifier.predict_proba(rows))
    assert loaded.novelty(rows) == pytest.approx(classifier.novelty(rows), abs=1e-6)
    assert loaded.predict(rows).tolist() == classifier.predict(rows).tolist()


def test_rows_of_another_method_are_refused(examples):
    with pytest.raises(tx.TopotexError, match="one method for both"):
        tx.TextureClassifier("si").fit(*examples)


def test_leave_one_out_scores_match_refitting():
    rng = np.random.default_rng(0)
    vectors, class_indices = rng.normal(size=(12, 3)), np.arange(12) % 3
    model, leave_one_out = decision_models.fit_kernel_ridge(None, vectors, class_indices)
    kernel = np.exp(
        -((model.examples[:, None] - model.examples) ** 2).sum(axis=2) / model.kernel_width
    )
    targets = np.eye(3)[model.class_indices]
    for k, scores in enumerate(leave_one_out.scores):
        rest = np.delete(np.arange(12), k)
        fitted = np.linalg.solve(kernel[np.ix_(rest, rest)] + 0.01 * np.eye(11), targets[rest])
        assert scores == pytest.approx(kernel[k, rest] @ fitted, abs=1e-3)


def test_many_unbalanced_rows_share_landmarks():
    rng = np.random.default_rng(0)
    names = np.repeat([0, 1, 2], [5000, 1500, 20])
    training, held_out = rng.normal(size=(2, len(names), 8)) + 5 * np.eye(8)[names]
    classifier = tx.TextureClassifier().fit(training, names)
    assert len(classifier.model_.examples) <= 1500
    assert min((classifier.predict(held_out[names == k]) == k).mean() for k in range(3)) >= 0.9


def crop_randomly(image, count, seed, side=64):
    corners = np.random.default_rng(seed).integers(0, len(image) - side, (count, 2))
    return [image[y : y + side, x : x + side] for y, x in corners]


@pytest.mark.parametrize(
    ("shots", "gain", "offset"), [(1, 1, 50), (1, 0.5, 0), (5, 1, 25), (5, 0.75, 0)]
)
def test_classes_that_differ_only_in_brightness_or_contrast(shots, gain, offset):
    crops = np.array(crop_randomly(0.6 * (skimage.data.gravel() - 127.0), 50, 0, side=128))
    crops[1::2] = gain * crops[1::2] + offset
    rows, labels = tx.describe_many(np.uint8(crops + 110)), np.arange(50) % 2
    classifier = tx.TextureClassifier().fit(rows[: 2 * shots], labels[: 2 * shots])
    assert classifier.score(rows[10:], labels[10:]) >= 0.95


def test_the_class_is_independent_of_the_dtype_and_exposure(demo_directory, examples, container):
    classifier = tx.TextureClassifier().fit(*examples)
    query = container(tx.read_image(demo_directory / "query.png"))
    assert classifier.predict([tx.describe(query)]) == ["gravel"]


def test_a_blank_image_gets_no_confident_class_unless_blank_is_one(examples):
    rows, names = examples
    noise = np.random.default_rng(0).normal(240, 1.5, (6, 96, 96))
    blanks = tx.describe_many([*np.uint8(noise), np.zeros((96, 96))])
    classifier = tx.TextureClassifier().fit(rows, names)
    assert classifier.predict_proba(blanks).max() < 0.35
    assert classifier.novelty(blanks).min() > 1
    classifier = tx.TextureClassifier(unknown="?").fit([*rows, *blanks[:3]], [*names, *"bbb"])
    assert classifier.predict(blanks[3:6]).tolist() == ["b"] * 3


@pytest.mark.parametrize("rate", [0.02, 0.1, 0.3])
def test_the_false_rejection_rate_is_calibrated(rate):
    rng, labels = np.random.default_rng(0), np.arange(1200) % 4
    training, held_out = rng.normal(size=(2, 1200, 12)) + 5 * np.eye(12)[labels]
    classifier = tx.TextureClassifier(false_rejection_rate=rate).fit(training[:400], labels[:400])
    assert (classifier.novelty(held_out) > 1).mean() == pytest.approx(rate, abs=0.02 + rate / 5)
    assert (classifier.novelty(held_out + 9 * np.eye(12)[11]) > 1).mean() > 0.95


def test_one_example_per_class_accepts_other_views_and_rejects_noise(examples):
    rows, names = examples
    classifier = tx.TextureClassifier().fit(rows[::10], names[::10])
    assert (classifier.novelty(rows) > 1).mean() <= 0.1
    assert classifier.novelty([tx.describe(np.random.default_rng(0).random((99, 99)))]) > 1


def test_an_invalid_false_rejection_rate_is_refused(examples):
    with pytest.raises(tx.TopotexError, match="false_rejection_rate must be"):
        tx.TextureClassifier(false_rejection_rate=5).fit(*examples)


def test_core_columns_and_full_rows_are_interchangeable(examples):
    rows, names = examples
    narrow = tx.TextureClassifier().fit(rows[::2, :2256], names[::2])
    assert np.array_equal(narrow.predict_proba(rows), narrow.predict_proba(rows[:, :2256]))
    wide = tx.TextureClassifier(unknown="?").fit(rows[::2], names[::2])
    assert wide.score(rows[1::2, :2256], names[1::2]) > 0.85


def test_a_format_1_classifier_takes_full_rows():
    classifier = tx.TextureClassifier.load(STORED / "extended.model")
    rows = tx.describe_many([STORED / "query.png"])
    assert np.array_equal(classifier.novelty(rows), classifier.novelty(rows[:, :2256]))
    with pytest.raises(tx.TopotexError, match="train it again"):
        classifier.set_params(false_rejection_rate=0.2).predict(rows)


@pytest.mark.parametrize("columns", [np.s_[1:], np.s_[:2255], np.s_[:1000], np.r_[0, :2256]])
def test_rows_with_lost_or_added_columns_are_refused(examples, columns):
    rows, names = examples
    with pytest.raises(tx.TopotexError, match="columns"):
        tx.TextureClassifier().fit(rows[:, columns], names)
    with pytest.raises(tx.TopotexError, match="columns"):
        tx.TextureClassifier().fit(rows, names).predict(rows[:, columns])
    assert tx.TextureClassifier(None).fit(rows[:, columns], names).metric_ is None


def test_feature_names_survive_saving(examples, tmp_path):
    table = pd.DataFrame(examples[0], columns=tx.feature_names())
    tx.TextureClassifier().fit(table, examples[1]).save(tmp_path / "model")
    loaded = tx.TextureClassifier.load(tmp_path / "model")
    assert loaded.feature_names_in_.tolist() == tx.feature_names()
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(table[table.columns[::-1]])


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("features", "x"),
        ("metric", None),
        ("metric", {}),
        ("parameters", []),
        ("parameters", {"method": "extended", "scale_sensitive": None, "unknown": []}),
    ],
)
def test_a_format_1_file_with_an_edited_header_is_refused(tmp_path, key, value):
    with (
        zipfile.ZipFile(STORED / "extended.model") as source,
        zipfile.ZipFile(tmp_path / "model", "w") as target,
    ):
        for name in source.namelist():
            content = source.read(name)
            if name == "topotex.json":
                header = json.loads(content)
                header["settings"][key] = value
                content = json.dumps(header)
            target.writestr(name, content)
    with pytest.raises(tx.TopotexError, match="damaged"):
        tx.TextureClassifier.load(tmp_path / "model")


def test_one_example_separates_brightness_in_12_of_16_bits():
    grass = skimage.data.grass().astype(np.uint16) * 4
    crops = [grass[top : top + 96, left : left + 96] for top in (0, 200, 400) for left in (0, 300)]
    dark, bright = (tx.describe_many([crop + offset for crop in crops]) for offset in (500, 1200))
    classifier = tx.TextureClassifier().fit([dark[0], bright[1]], ["dark", "bright"])
    assert classifier.predict([*dark[2:], *bright[2:]]).tolist() == ["dark"] * 4 + ["bright"] * 4
