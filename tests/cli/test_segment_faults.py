"""Mistakes with `segment` neither lose a result nor give a wrong one."""

import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
from batch_jobs import read_rows, read_visible_files

import topotex as tx
from topotex.io.labels import read_labels, write_labels
from topotex.workflows.batch.stored_results import read_results
from topotex.workflows.segment import outputs as segment_outputs

BATCH = "segment", "in", "--model", "model", "-o", "out"


@pytest.fixture(autouse=True)
def project(workdir, mosaic, mosaic_model):
    """A model, and the left and right parts of its training image in in/."""
    mosaic_model.save("model")
    Path("in").mkdir()
    for name, columns in (("a", slice(128)), ("b", slice(-128, None))):
        PIL.Image.fromarray(mosaic[0][:, columns]).save(f"in/{name}.png")


def read_batch_files():
    files = read_visible_files(Path("out"))
    return {file: files[file] for file in files.keys() - {"problems.csv", "report.html"}}


def raise_disk_full(*arguments):
    raise OSError(28, "No space left on device")


@pytest.mark.parametrize("options", [["--channel", 5], ["--page", 5], ["--pixel-size", "2um"]])
def test_failed_rerun_keeps_labels_and_rows(run, options, monkeypatch):
    assert run(*BATCH).code == 0
    expected = read_batch_files()
    monkeypatch.setattr(segment_outputs, "write_overlay", raise_disk_full)
    assert run(*BATCH, *options).code == 1
    assert read_batch_files() == expected


def test_edited_labels_are_kept_and_their_row_is_marked(run):
    run(*BATCH)
    write_labels("out/labels/a.png", np.ones((384, 128), np.uint8))
    result = run(*BATCH, "--pixel-size", "2um")
    assert (result.code, "--overwrite" in result.err) == (1, True)
    assert tx.read_image("out/labels/a.png").max() == 1
    statuses = [row["status"] for row in read_rows(Path("out/fractions.csv"))]
    assert statuses == ["edited: labels/a.png was edited", "current"]
    assert run(*BATCH, "--pixel-size", "2um", "--overwrite").code == 0
    assert tx.read_image("out/labels/a.png").max() > 1


def test_unmatched_scribbles_and_unreadable_formats_are_named_and_stored(run):
    Path("strokes/mosaic-1.png").rename("strokes/mosaic-1-strokes.png")
    Path("strokes/other").mkdir()
    Path("strokes/mosaic-2.png").rename("strokes/other/mosaic-2.png")
    Path("mosaics/scan.dm3").touch()
    result = run("segment", "mosaics", "--scribbles", "strokes", "-o", "out")
    assert result.code == 0
    assert [name in result.err for name in ("scan.dm3", "other/mosaic-2.png")] == [True, True]
    problems = {
        Path(row["file"]).name: row["problem"] for row in read_rows(Path("out/problems.csv"))
    }
    assert problems == {"mosaic-2.png": "unmatched", "scan.dm3": "skipped"}
    (scribble_path,) = read_results("out").results[0].record.provenance["scribbles"]
    assert Path(scribble_path).name == "mosaic-1-strokes.png"


def test_training_again_or_loading_the_saved_model_reuses_results(run):
    command = "segment", "mosaics/mosaic-1.png", "-o", "out", "--json"
    run(*command, "-s", "strokes", "--save-model", "new.model")
    for options in (["-s", "strokes"], ["-m", "new.model"]):
        assert run(*command, *options).json["images"][0]["reused"]


def test_outputs_among_the_images_are_not_specimens(run):
    run("segment", "in/a.png", "--model", "model", "-o", "in/result.png", "--uncertainty")
    run("shapes", "in/a.png", "-o", "in/lines.png")
    summary = run(*BATCH, "--json").json
    assert [Path(entry["image"]).name for entry in summary["images"]] == ["a.png", "b.png"]
    assert len(summary["problems"]) == 4


def test_model_applies_its_channel_names_and_colors(run, mosaic):
    noise = np.random.default_rng(0).integers(0, 256, mosaic[0].shape, np.uint8)
    PIL.Image.fromarray(np.dstack([noise, mosaic[0], noise.T.reshape(noise.shape)])).save("rgb.png")
    names, colors = {1: "=brick", 2: "grass", 3: "gravel"}, {1: (250, 130, 0)}
    write_labels("scribbles.png", mosaic[1], names=names, colors=colors)
    run("segment", "rgb.png", "-s", "scribbles.png", "--channel", 1, "--save-model", "model")
    run("segment", "rgb.png", "-m", "model", "--channel", 1, "-o", "expected.png")
    result = run("segment", "rgb.png", "-m", "model", "-o", "out")
    labels = read_labels("out/labels/rgb.png")
    assert np.array_equal(labels.labels, tx.read_image("expected.png"))
    assert (labels.names, labels.colors[1]) == (names, colors[1])
    (row,) = read_rows(Path("out/fractions.csv"))
    assert (row["name_1"], row["color_1"]) == ("'=brick", "#fa8200")
    assert "1 =brick (orange)" in result.out
    assert (tx.read_image("expected-overlay.png") == colors[1]).all(axis=2).any()


def test_bias_compares_only_the_images_with_truth(run, mosaic):
    truth = mosaic[2][:, :128]
    shutil.rmtree("truth")
    write_labels("truth/a.png", truth)
    text = run(*BATCH, "--truth", "truth").out
    labels = tx.read_image("out/labels/a.png")
    lines = text.partition("in 1 of 2 images")[2].splitlines()
    for label in np.unique(truth):
        predicted, true = (labels == label).mean(), (truth == label).mean()
        line = next(line for line in lines if line.startswith(f"{label} "))
        assert line.split()[-3:] == [f"{predicted:.1%}", f"{true:.1%}", f"{predicted - true:+.1%}"]


def test_binary_truth_needs_a_label_map(run, mosaic):
    tifffile.imwrite("binary.tif", np.uint8(255 * (mosaic[2] == 2)))
    command = (
        "segment",
        "mosaics/mosaic-1.png",
        "-m",
        "model",
        "-o",
        "out.png",
        "--truth",
        "binary.tif",
    )
    result = run(*command)
    assert (result.code, "--truth-labels" in result.err) == (1, True)
    scores = run(*command, "--truth-labels", "0=1,255=2", "--json").json["scores"]
    assert scores["2"]["true_fraction"] == (mosaic[2] == 2).mean()
