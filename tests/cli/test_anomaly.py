"""`train --anomaly` and `detect`."""

import csv
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
from sklearn.metrics import roc_auc_score

import topotex as tx
from topotex.demo.defect_samples import write_defect_samples


@pytest.fixture(scope="module")
def prepared_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("defects")
    write_defect_samples(directory / "fabric")
    good_paths = sorted((directory / "fabric/train/good").iterdir())
    tx.AnomalyDetector().fit(good_paths).save(directory / "fabric.model")
    return directory


@pytest.fixture
def directory(prepared_directory, tmp_path, monkeypatch):
    shutil.copytree(prepared_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def detect(directory, run):
    return lambda *arguments: run("detect", *arguments, "--model", "fabric.model", "-o", "results")


def read_table(directory):
    with (directory / "results/scores.csv").open(encoding="utf-8-sig") as file:
        return {row["image"]: row for row in csv.DictReader(file)}


def test_training_uses_only_the_good_images_of_a_data_set(directory, run):
    summary = run("train", "fabric", "--anomaly", "-o", "new.model", "--json").json
    assert summary["image_count"] == 12
    assert summary["threshold"] == tx.AnomalyDetector.load("fabric.model").threshold


def test_training_refuses_several_products_and_damaged_images(directory, run):
    assert "contains the defect mask" in run("train", ".", "--anomaly", "-o", "new.model").err
    (directory / "fabric/train/good/bad.png").write_text("not an image")
    assert "bad.png" in run("train", "fabric", "--anomaly", "-o", "new.model").err
    assert not (directory / "new.model").exists()


def test_training_never_replaces_an_image(directory, run):
    path = directory / "fabric/test/good/000.png"
    content = path.read_bytes()
    assert run("train", "fabric", "--anomaly", "-o", path).code == 1
    assert path.read_bytes() == content


def test_outputs_and_auroc_equal_those_of_the_library(directory, detect):
    summary = detect("fabric", "--truth", "fabric/ground_truth", "--json").json
    detector, labels, scores = tx.AnomalyDetector.load("fabric.model"), [], []
    for result in summary["results"]:
        detection = detector.detect_defects(result["image"])
        assert result["score"] == detection.score
        np.testing.assert_array_equal(tx.read_image(result["scores"]), detection.anomaly_map)
        np.testing.assert_array_equal(tx.read_image(result["mask"]), detection.defect_mask)
        truth = directory / result["image"].replace("/test/", "/ground_truth/")
        truth = truth.with_stem(f"{truth.stem}_mask")
        labels.append(tx.read_image(truth) > 0 if truth.exists() else np.zeros((192, 192), bool))
        scores.append(detection.anomaly_map)
    expected = roc_auc_score(np.ravel(labels), np.ravel(scores))
    assert summary["pixel_auroc"] == pytest.approx(expected, abs=1e-3)
    assert summary["image_auroc"] == 1
    assert [result["is_anomalous"] for result in summary["results"]] == [True] * 4 + [False] * 4
    row = read_table(directory)["scratch/000.png"]
    assert (row["result"], row["truth"]) == ("fail", "defective")


def test_report_lists_the_worst_first_and_escapes_names(directory, detect):
    shutil.copy("fabric/test/good/000.png", "fabric/test/good/a&b.png")
    names = [line.split()[2] for line in detect("fabric").out.splitlines()[:4]]
    report = (directory / "results/report.html").read_text()
    positions = [report.index(name) for name in [*names, "good/a&amp;b.png"]]
    assert positions == sorted(positions)


def test_black_truth_mask_means_good(directory, detect):
    (directory / "fabric/ground_truth/good").mkdir()
    PIL.Image.new("L", (192, 192)).save("fabric/ground_truth/good/000_mask.png")
    assert detect("fabric", "--truth", "fabric/ground_truth", "--json").json["good_count"] == 4


def test_mask_excludes_a_defect(directory, detect):
    truth = tx.read_image("fabric/ground_truth/stain/000_mask.png")
    y, x = np.nonzero(truth)
    mask = np.ones(truth.shape, bool)
    mask[y.min() : y.max() + 1, x.min() : x.max() + 1] = False
    PIL.Image.fromarray(mask).save("region.png")
    assert detect("fabric/test/stain/000.png").out.startswith("fail")
    assert detect("fabric/test/stain/000.png", "--mask", "region.png").out.startswith("pass")


def test_another_rate_outdates_the_results(directory, detect):
    detect("fabric")
    first = read_table(directory)["good/000.png"]
    detect("fabric", "--false-alarm-rate", 0.9)
    second = read_table(directory)["good/000.png"]
    assert float(second["threshold"]) < float(first["threshold"])
    assert second["score"] == first["score"]


def test_damaged_file_is_reported_and_never_passes(directory, detect):
    (directory / "fabric/test/good/bad.png").write_text("not an image")
    result = detect("fabric")
    assert result.code == 1
    assert "bad.png" in result.err
    assert len(read_table(directory)) == 8
    assert "bad.png" in (directory / "results/report.html").read_text()


def test_every_page_of_a_stack_is_fitted_and_inspected(directory, run, detect):
    def write_stack(path, images):
        Path(path).parent.mkdir()
        tifffile.imwrite(path, np.array(images), imagej=True, metadata={"axes": "TYX"})

    def read_gray(path):
        return np.array(PIL.Image.open(path).convert("L"))

    write_stack("fit/good.tif", [*map(read_gray, sorted(Path("fabric/train/good").iterdir()))])
    assert (
        run("train", "fit", "--anomaly", "-o", "fabric.model", "--json").json["image_count"] == 12
    )
    pages = [read_gray(f"fabric/test/{kind}/000.png") for kind in ("good", "scratch")]
    truth = read_gray("fabric/ground_truth/scratch/000_mask.png")
    write_stack("stack/line.tif", pages)
    write_stack("truth/line.tif", [0 * truth, truth])
    document = detect("stack", "--truth", "truth", "--json").json
    assert [(r["page"], r["is_anomalous"]) for r in document["results"]] == [(1, True), (0, False)]
    assert (document["good_count"], document["detected_count"]) == (1, 1)
    assert tifffile.imread("results/masks/line.tif").any(axis=(1, 2)).tolist() == [False, True]
    assert "line.tif, page 1" in Path("results/report.html").read_text()
