"""Files of every released format reproduce their stored results, which also pins the blocks.

The tolerances allow for CPU-dependent rounding, which can change a pixel's gray level.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import topotex as tx
from topotex.io.scribbles import read_scribbles
from topotex.web.state import AppState
from topotex.workflows.batch.stored_results import read_results
from topotex.workflows.measure.point_samples import load_sample

for_each_method = pytest.mark.parametrize("method", ["extended", "si"])

FORMAT_DIRECTORIES = sorted(Path(__file__).parent.glob("format-*"))
since_format_2 = pytest.mark.parametrize("directory", FORMAT_DIRECTORIES[1:], indirect=True)


@pytest.fixture(params=FORMAT_DIRECTORIES, ids=lambda path: path.name)
def directory(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "copy")


def read_expected(directory, method):
    return json.loads((directory / "answers.json").read_text())[method]


@for_each_method
def test_index_matches(directory, method):
    expected = read_expected(directory, method)["matches"]
    with tx.TextureIndex(directory / f"{method}.db") as index:
        matches = index.search(directory / "query.png", rerank=False)
        assert [match.path for match in matches] == [
            directory / "images" / name for name in expected
        ]
        assert [m.distance for m in matches] == pytest.approx([*expected.values()], abs=0.02)
        assert index.add(directory / "query.png").added == 1


@for_each_method
def test_classifier_and_descriptor_blocks(directory, method):
    classifier = tx.TextureClassifier.load(directory / f"{method}.model")
    row = tx.describe(directory / "query.png", classifier.recipe_)
    assert row == pytest.approx(np.load(directory / f"{method}-row.npy"), abs=0.01)
    assert classifier.predict([row]) == ["tissu"]
    assert classifier.novelty([row])[0] == pytest.approx(
        read_expected(directory, method)["novelty"], 0.03
    )


def test_segmentation_model_labels(directory):
    labels = tx.SegmentationModel.load(directory / "work/segmentation.model").predict(
        directory / "mosaic.png"
    )
    assert (labels == tx.read_image(directory / "labels.png")).mean() > 0.99


def test_web_ui_scribbles(directory):
    expected = read_scribbles(directory / "work/strokes/mosaic.png.png", directory / "mosaic.png")
    state = AppState(directory, directory / "work")
    assert state.labels.read_labels()[1].name == "brick"
    assert expected[10, 40] == 1
    assert np.array_equal(state.scribbles.get_scribbles("mosaic.png", 0), expected)


@since_format_2
def test_anomaly_detector_scores(directory):
    detector = tx.AnomalyDetector.load(directory / "anomaly.model")
    score = detector.compute_anomaly_score(directory / "images/brick0.png")
    actual = {"threshold": detector.threshold, "score": score}
    assert actual == pytest.approx(read_expected(directory, "anomaly"), rel=0.01)


@since_format_2
def test_results_directory_and_point_sample(directory):
    expected = read_expected(directory, "batch")
    (result,) = read_results(directory / "batch").results
    assert (result.status, result.image) == ("current", directory / "mosaic.png")
    counts = np.bincount(tx.read_image(result.files["labels"]).ravel())
    assert counts[1:].tolist() == list(expected["pixel_counts"].values())
    assert load_sample(directory / "batch", expected["sample"]).classes == [1, 2]
