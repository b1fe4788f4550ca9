import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import tifffile
from threshold_results import write_results

import topotex as tx
from topotex.io.labels import write_labels
from topotex.io.output_guard import record_output_files
from topotex.io.read_options import ReadOptions
from topotex.measure import objects

PIXELS = np.full((40, 60), 20, np.uint8)
PIXELS[5:9, 5:15], PIXELS[20:30, 28:36], PIXELS[:3, 50:] = 200, 220, 240
LABELS = (1 + (PIXELS > 128)).astype(np.uint8)


@pytest.fixture(autouse=True)
def enter_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir()


def write_calibrated(path, pixels, height, width):
    metadata = {"unit": "um", "axes": "ZYX"[-pixels.ndim :]}
    tifffile.imwrite(
        path, pixels, imagej=True, resolution=(1 / width, 1 / height), metadata=metadata
    )


def test_results_give_the_library_table_with_names_units_and_intensities(run):
    write_calibrated("images/a.tif", PIXELS, 0.5, 0.25)
    write_results()
    summary = run("measure", "results", "-o", "objects.csv", "--html", "sizes.html", "--json").json
    expected = tx.measure_objects(LABELS, PIXELS, (0.5, 0.25), names={1: "matrix", 2: "pore"})
    table = pd.read_csv("objects.csv")
    pd.testing.assert_frame_equal(table[expected.columns], expected, check_dtype=False)
    assert table.mean_intensity.tolist() == [20, 240, 200, 220]
    assert table.feret_diameter_min[2] == pytest.approx(2)
    pore = summary["labels"][1]
    assert (pore["name"], pore["unit"], pore["count"], pore["border_count"]) == ("pore", "um", 3, 1)
    assert Path("sizes.html").read_text().count('src="data:image/png') == 1
    assert (
        run("measure", "results/labels/a.tif", "results", "--json").json["labels"]
        == summary["labels"]
    )


def test_stack_is_measured_page_by_page(run):
    write_calibrated("images/a.tif", np.stack([PIXELS, PIXELS * 0, PIXELS - 10]), 1, 1)
    write_results()
    assert run("measure", "results", "--label", "Pore", "-o", "objects.csv").code == 0
    table = pd.read_csv("objects.csv")
    assert table.page.tolist() == [0, 0, 0, 2, 2, 2]
    assert table.mean_intensity.tolist() == [240, 200, 220, 230, 190, 210]


def test_matrix_is_split_only_if_it_is_selected(run):
    write_labels("a.png", LABELS)
    result = run("measure", "a.png", "--split-touching", "--json")
    assert [row["count"] for row in result.json["labels"]] == [1, 3]
    assert "label 1 is a matrix" in result.err
    summary = run("measure", "a.png", "--split-touching", "--label", 1, "--json").json
    assert summary["labels"][0]["count"] > 1


def test_results_of_two_models_keep_their_images_and_labels_apart(run):
    tifffile.imwrite("images/a.tif", PIXELS)
    write_results()
    write_results(output="other", names=("matrix", "carbide"))
    rows = run("measure", "results", "other", "-o", "objects.csv", "--json").json["labels"]
    assert {row["name"]: row["count"] for row in rows} == {"matrix": 2, "pore": 3, "carbide": 3}
    assert pd.read_csv("objects.csv").image.nunique() == 2


def test_label_without_objects_and_a_deleted_image_are_not_errors(run):
    for name, pixels in (("a", PIXELS * 0), ("b", PIXELS)):
        tifffile.imwrite(f"images/{name}.tif", pixels)
    write_results()
    Path("images/b.tif").unlink()
    result = run("measure", "results", "--label", "pore", "-o", "o.csv", "--html", "o.html")
    assert (result.code, "b.tif: the result is missing" in result.err) == (0, True)
    assert pd.read_csv("o.csv").area.tolist() == []


def test_min_area_omits_objects_from_the_table_and_the_summary(run):
    write_calibrated("a.tif", LABELS, 2, 2)
    summary = run("measure", "a.tif", "--min-area", 160, "-o", "objects.csv", "--json").json
    assert pd.read_csv("objects.csv").area.tolist() == [9000, 160, 320]
    assert summary["labels"][1]["count"] == 2


def test_directory_of_single_outputs_gives_only_their_labels(run):
    write_labels("images/a.png", LABELS)
    PIL.Image.fromarray(PIXELS).save("images/a-uncertainty.png")
    record_output_files(Path("images").iterdir(), {})
    summary = run("measure", "images", "--json").json
    assert (summary["image_count"], [row["count"] for row in summary["labels"]]) == (1, [1, 3])


def test_tiled_file_is_read_in_tiles_and_objects_count_once(run, monkeypatch):
    tifffile.imwrite("labels.tif", LABELS, tile=(16, 16))
    monkeypatch.setattr(objects, "TILE_SIZE", 16)
    assert run("measure", "labels.tif", "-o", "objects.csv").code == 0
    assert pd.read_csv("objects.csv").area.tolist() == [2250, 30, 40, 80]


def test_masked_pixels_of_results_cut_objects(run):
    tifffile.imwrite("images/a.tif", PIXELS)
    PIL.Image.fromarray(np.indices(PIXELS.shape)[0] < 25).save("mask.png")
    write_results(read_options=ReadOptions(mask=Path("mask.png").absolute()))
    pore = run("measure", "results", "--json").json["labels"][1]
    assert (pore["border_count"], pore["field_area"]) == (2, 25 * 60)


def test_map_is_measured_in_meters(run):
    geokeys = (1, 1, 0, 3, 1024, 0, 1, 1, 3072, 0, 1, 32633, 3076, 0, 1, 9001)
    tags = [
        (33550, "d", 3, (10, 10, 0)),
        (33922, "d", 6, (0, 0, 0, 500_000, 4_000_000, 0)),
        (34735, "H", len(geokeys), geokeys),
    ]
    tifffile.imwrite("map.tif", LABELS, extratags=tags)
    assert run("measure", "map.tif", "-o", "objects.csv").code == 0
    row = pd.read_csv("objects.csv").iloc[2]
    assert (row.unit, row.area) == ("m", pytest.approx(4000, rel=1e-3))
    assert (row.map_x, row.map_y) == (500_100, 3_999_930)


def test_binary_mask_with_its_image_and_pixel_size(run):
    PIL.Image.fromarray(PIXELS > 128).save("a.png")
    PIL.Image.fromarray(np.dstack([PIXELS, PIXELS // 2, PIXELS])).save("images/a.png")
    result = run("measure", "a.png", "--image", "images", "--pixel-size", "2um", "-o", "o.csv")
    assert "taken as background" in result.err
    table = pd.read_csv("o.csv")
    assert table.touches_border.tolist() == [True, False, False]
    assert (table.area.tolist(), table.mean_intensity_1.tolist()) == (
        [120, 160, 320],
        [120, 100, 110],
    )


def test_different_units_are_not_pooled(run):
    write_calibrated("images/a.tif", LABELS, 2, 2)
    PIL.Image.fromarray(LABELS).save("images/b.png")
    rows = run("measure", "images", "--label", 2, "--json").json["labels"]
    assert [(row["unit"], row["field_area"]) for row in rows] == [("px", 2400), ("um", 9600)]


def test_stale_and_unreadable_files_are_named_and_the_rest_is_measured(run):
    for name in "ab":
        tifffile.imwrite(f"images/{name}.tif", PIXELS)
    write_results()
    tifffile.imwrite("images/b.tif", PIXELS[::-1])
    PIL.Image.fromarray(PIXELS).save("photo.jpg")
    result = run("measure", "results", "photo.jpg", "-o", "objects.csv")
    assert result.code == 1
    assert "b.tif: the result is stale" in result.err
    assert "photo.jpg is not a label image" in result.err
    assert set(pd.read_csv("objects.csv").image) == {"a.tif"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["results", "-o", "results/fractions.csv"], "also an input"),
        (["results", "-o", "images/a.tif"], "must end in .csv"),
        (["results", "--html", "results/report.html"], "also an input"),
        (["results", "--label", "void"], "no object has the label 'void'"),
        (["results/overlays"], "has no labels"),
        (["absent"], "does not exist"),
    ],
)
def test_invalid_arguments_are_refused(run, arguments, message):
    tifffile.imwrite("images/a.tif", PIXELS)
    write_results()
    result = run("measure", *arguments)
    assert result.code == 1
    assert message in result.err


def test_format_1_results_are_measured(run):
    shutil.copytree(Path(__file__).parents[1] / "stored/format-1/results", "results")
    result = run("measure", "results", "-o", "objects.csv")
    assert (result.code, "an earlier release" in result.err) == (0, True)
    objects, fractions = pd.read_csv("objects.csv"), pd.read_csv("results/fractions.csv")
    expected = fractions.pixels_1 * fractions.pixel_size_um.fillna(1) ** 2
    actual = objects[objects.label == 1].groupby("image").area.sum()[fractions.image]
    assert actual.tolist() == pytest.approx(expected.tolist())
