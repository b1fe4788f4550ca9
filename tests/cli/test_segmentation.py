import csv
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import topotex as tx
from topotex.reporting.overlays import write_image

pytestmark = pytest.mark.usefixtures("workdir")
SEGMENT_ONE_IMAGE = "segment mosaics/mosaic-1.png --scribbles strokes/mosaic-1.png"


@pytest.mark.parametrize("method", ["extended", "covariance"])
def test_command_matches_library_on_one_image(run, mosaic, method):
    command = (
        f"{SEGMENT_ONE_IMAGE} -o out.tif --method {method} --truth truth --pixel-size 500nm --json"
    )
    summary, expected = run(*command.split()).json, tx.segment(*mosaic[:2], method)
    assert np.array_equal(tx.read_image("out.tif"), expected)
    assert tx.read_image("out-overlay.png").shape == (*expected.shape, 3)
    assert summary["images"][0]["areas_um2"]["2"] == (expected == 2).sum() / 4
    predicted, true = expected == 1, mosaic[2] == 1
    assert summary["scores"]["1"]["iou"] == pytest.approx(
        (predicted & true).sum() / (predicted | true).sum()
    )


def test_batch_resumes_and_continues_after_failure(run, mosaic):
    assert run(*f"{SEGMENT_ONE_IMAGE} --save-model model".split()).code == 0
    shutil.copy("mosaics/mosaic-1.png", "mosaics/mosaic-1.TIF")
    Path("mosaics/bad.png").write_text("text")
    write_image("mask.png", np.uint8(255 * (np.indices((384, 512))[0] < 350)))
    command = "segment", "mosaics", "--model", "model", "-o", "mosaics/out", "--mask", "mask.png"
    outcome = run(*command)
    assert outcome.code == 1
    assert "bad.png" in outcome.err
    rows = list(csv.DictReader(Path("mosaics/out/fractions.csv").read_text().splitlines()))
    labels = tx.read_image("mosaics/out/labels/mosaic-1.png.png")
    assert (len(rows), labels[350:].max()) == (5, 0)
    assert float(rows[1]["fraction_2"]) == pytest.approx((labels[:350] == 2).mean(), abs=1e-5)

    Path("mosaics/bad.png").unlink()
    Path("mosaics/out/labels/mosaic-3.png").unlink()
    shutil.copy("mosaics/mosaic-2.png", "mosaics/mosaic-4.png")
    reused = [image["reused"] for image in run(*command, "--json").json["images"]]
    assert reused == [True, True, True, False, False]
    assert not any(image["reused"] for image in run(*command[:-2], "--json").json["images"])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("segment mosaics/mosaic-1.png -o out.png", "either --scribbles"),
        (f"{SEGMENT_ONE_IMAGE} -o out.jpg", "must end in .png, .tif"),
        (f"{SEGMENT_ONE_IMAGE} -o out.csv", "must end in .png, .tif or .geojson"),
        (f"{SEGMENT_ONE_IMAGE} -o out.png --save-model query.png", "existing image"),
        (f"{SEGMENT_ONE_IMAGE} -o out.png --probabilities out-p.png", "must end in .tif"),
        (f"{SEGMENT_ONE_IMAGE} -o out.png --region 1,2", "four integers"),
        (f"{SEGMENT_ONE_IMAGE} -o out --uncertainty maps.png", "omit the value"),
        (f"{SEGMENT_ONE_IMAGE} -o out --connected", "one image or page"),
        (f"{SEGMENT_ONE_IMAGE} -o strokes/mosaic-1.png", "also an input"),
        (f"{SEGMENT_ONE_IMAGE} -o out.png --pixel-size big", "not a length"),
        (
            "segment query.png --scribbles strokes/mosaic-1.png -o out.png --save-model out",
            "same size",
        ),
        ("segment query.png --scribbles blank.png -o out.png", "no s(trokes|cribbles)"),
        ("segment mosaics --scribbles strokes -o out.png", "must name a directory"),
        ("segment mosaics --scribbles textures -o out", "named like"),
        ("shapes query.png -o query.png", "also an input"),
        ("demo -o mosaics", "contains other files"),
    ],
)
def test_errors_name_their_cause_and_write_nothing(run, command, cause):
    write_image("blank.png", np.zeros((160, 160), np.uint8))
    outcome = run(*command.split())
    assert outcome.code == 1
    assert re.search(cause, outcome.err)
    assert not list(Path().glob("out*"))


def test_shapes_draws_both_polarities(run):
    assert run("shapes", "query.png", "-o", "lines.png", "--json").json["shapes"] > 50
    red, _, blue = tx.read_image("lines.png").astype(int).T
    assert (red > blue).any()
    assert (blue > red).any()


def test_demo_reruns_in_its_output_directory(run):
    assert run("demo").code == run("demo").code == 0
    assert Path("topotex-demo/report.html").read_text().count("<img") > 20


def test_help_does_not_import_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "topotex", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "segment" in process.stdout
    assert "numpy" not in process.stderr
