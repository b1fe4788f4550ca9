import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from threshold_results import write_results

import topotex as tx
from topotex.workflows.measure.point_counts import create_sample, generate_crops

SHAPE = (60, 80)


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    """Noise images, whose results are thresholded at 128 and whose truth is thresholded at 180."""
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir()
    images = {}
    for index, name in enumerate(["a.tif", "=b.tif", "<i>c.tif"]):
        images[name] = np.random.default_rng(index).integers(0, 256, SHAPE, np.uint8)
        images[name][0, 0] = [100, 200, 30][index]
        tifffile.imwrite(Path("images", name), images[name])
    write_results()
    return images


def read_rows(path="points.csv"):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_rows(rows, delimiter=",", encoding="utf-8", title=""):
    with Path("points.csv").open("w", newline="", encoding=encoding) as file:
        file.write(title)
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture
def rows(run, images):
    """The rows of points.csv, which has 100 points with their true labels."""
    assert run("sample", "results", "--count", 100, "-o", "points.csv").code == 0
    rows = read_rows()
    for row in rows:
        row["label"] = 1 + int(images[row["image"].lstrip("'")][int(row["y"]), int(row["x"])] > 180)
    write_rows(rows)
    return rows


def assert_refused(run, message, *arguments):
    result = run(*arguments or ("estimate", "points.csv"))
    assert result.code == 1
    assert message in result.err


def test_commands_match_the_library_and_remove_the_bias(run, rows, images):
    summary = run("estimate", "points.csv", "--json").json
    points = tx.sample_points([1 + (images[name] > 128) for name in sorted(images)], 100)
    assert [int(row["x"]) for row in rows] == points.x.tolist()
    expected = tx.estimate_fractions(points, [row["label"] for row in rows])
    pore = summary["labels"][1]
    assert (pore["fraction"], pore["lower"]) == (expected.fraction[1], expected.lower[1])
    assert pore["lower"] < 75 / 256 < pore["upper"] < pore["predicted_fraction"]
    assert f"{pore['lower']:.1%} to {pore['upper']:.1%}" in run("estimate", "points.csv").out


def test_file_survives_a_spreadsheet(run, rows):
    expected = run("estimate", "points.csv", "--json").json
    names = {1: " Matrix", 2: "PORE "}
    edited = [
        {"Notes": "a; b", "Label": names[row["label"]], "X": row["x"] + ",00"}
        | {column: row[column] for column in ("results", "sample", "y", "point")}
        for row in sorted(rows, key=lambda row: row["image"])
    ]
    edited.insert(5, dict.fromkeys(edited[0], ""))
    write_rows(edited, ";", "utf-8-sig", title="sep=;\r\nMy points\r\n\r\n")
    assert run("estimate", "points.csv", "--json").json == expected


def test_formatted_numbers_are_read(run):
    assert run("sample", "results", "--count", 1002, "--crop-size", 5).code == 0
    rows = read_rows()
    write_rows([row | {"point": f"{int(row['point']):,}", "label": "2.000"} for row in rows])
    summary = run("estimate", "points.csv", "--json").json
    assert (summary["labeled_count"], summary["labels"][1]["fraction"]) == (1002, 1)


def test_class_that_was_never_predicted_is_reported(run, rows):
    for row in rows[::10]:
        row["label"] = "crack"
    write_rows(rows)
    crack = run("estimate", "points.csv", "--json").json["labels"][2]
    assert (crack["name"], crack["predicted_fraction"]) == ("crack", 0)
    assert crack["fraction"] == pytest.approx(0.1, abs=0.01)
    assert "crack" in Path("results/report.html").read_text()


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("label", "matirx", "line 4: 'matirx' is not a label (it resembles 'matrix')"),
        ("label", "pore (not sure)", "it resembles 'pore'"),
        ("label", "1.5", "is not a label"),
        ("x", "999", "line 4: the sample has no point"),
        ("sample", "s0", "one sample"),
    ],
)
def test_invalid_cells_are_refused(run, rows, column, value, message):
    rows[2][column] = value
    write_rows(rows)
    assert_refused(run, message)


def test_prefix_is_used_and_a_selected_subset_is_refused(run, rows):
    write_rows([row | {"label": ""} if index >= 40 else row for index, row in enumerate(rows)])
    assert run("estimate", "points.csv", "--json").json["labeled_count"] == 40
    write_rows([row for row in rows if row["label"] == 2])
    assert_refused(run, "label the points in order")
    write_rows([*rows, rows[0]])
    assert_refused(run, "listed twice")


def test_points_of_other_results_are_refused(run, rows):
    expected = run("estimate", "points.csv", "--json").json["labels"][1]["fraction"]
    write_results(threshold=100)
    assert_refused(run, "made for other results")
    assert "earlier point count is not shown" in Path("results/report.html").read_text()
    write_results(output="other")
    assert_refused(run, "made for other results", "estimate", "points.csv", "--results", "other")
    write_results(names=("matrix", "void"))
    assert run("estimate", "points.csv", "--json").json["labels"][1]["fraction"] == expected
    shutil.copy("images/a.tif", "images/d.tif")
    write_results()
    assert_refused(run, "d.tif was added")


def test_images_count_by_their_physical_area(run):
    def write_images(coarse_size):
        for name, value, size in (("a", 0, 1), ("b", 255, coarse_size)):
            options = {"imagej": True, "resolution": (1 / size,) * 2, "metadata": {"unit": "um"}}
            tifffile.imwrite(f"mixed/{name}.tif", np.full(SHAPE, value, np.uint8), **options)
        write_results("mixed", "mixed-results")

    Path("mixed").mkdir()
    write_images(2)
    assert "80.0%" in Path("mixed-results/report.html").read_text()
    assert run("sample", "mixed-results", "--count", 50).code == 0
    write_rows([row | {"label": 1 + (row["image"] == "b.tif")} for row in read_rows()])
    assert run("estimate", "points.csv", "--json").json["labels"][1]["fraction"] == 0.8
    write_images(4)
    assert_refused(run, "pixel sizes have changed")


def test_utf_16_is_refused_with_the_cause(run, rows):
    write_rows(rows, "\t", "utf-16")
    assert_refused(run, "UTF-16")


def test_moved_project_still_estimates(run, rows):
    expected = run("estimate", "points.csv", "--json").json["labels"]
    Path("moved").mkdir()
    for name in ("images", "results", "points.csv"):
        shutil.move(name, "moved")
    assert run("estimate", "moved/points.csv", "--json").json["labels"] == expected


def test_sampling_again_extends_the_file_and_never_loses_labels(run, rows):
    write_rows([row | {"notes": "kept"} for row in rows], ";")
    before, expected = Path("points.csv").read_bytes(), run("estimate", "points.csv").out
    assert_refused(run, "another seed", "sample", "results", "--seed", 1)
    assert_refused(run, "already has 100", "sample", "results", "--count", 50)
    assert run("sample", "results", "--count", 150).code == 0
    after = Path("points.csv").read_bytes()
    assert after.startswith(before)
    assert len(after.splitlines()) == 151
    assert Path("points.html").read_text().count("<img") == 150
    assert run("estimate", "points.csv").out == expected
    Path("points.csv").write_text("unrelated,table\n")
    assert_refused(run, "cannot replace", "sample", "results")
    assert_refused(run, "also an input", "sample", "results", "-o", "results/report.csv")


def test_crops_show_the_image_around_the_point_and_no_prediction(images):
    def render_crops(sample):
        return [crop for _, crop in sorted(dict(generate_crops(sample, 85)).items())]

    sample = create_sample("results", 20)
    crops = render_crops(sample)
    for crop, index, y, x in zip(
        crops, sample.points.image_index, sample.points.y, sample.points.x, strict=True
    ):
        assert (crop[127, 127] == images[sample.pages[index].name][y, x]).all()
    write_results(threshold=10)
    other = replace(create_sample("results", 20), points=sample.points)
    assert np.array_equal(render_crops(other), crops)


def test_report_orders_overlays_by_uncertainty_and_escapes_names(run, rows):
    report = Path("results/report.html").read_text()
    assert report.index("=b.tif") < report.index("a.tif") < report.index("&lt;i&gt;c.tif")
    assert report.count('src="data:image/jpeg') == report.count("src=") == 3
    assert "threshold-128" in report
    assert "<i>" not in report + Path("points.html").read_text()
    pore = run("estimate", "points.csv", "--json").json["labels"][1]
    write_results()
    assert f"{pore['lower']:.1%} to {pore['upper']:.1%}" in Path("results/report.html").read_text()
