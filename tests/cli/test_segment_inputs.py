"""`segment` on stacks, slides, maps, masks and GeoJSON, and its optional outputs."""

import json
import os
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
from batch_jobs import read_rows

import topotex as tx
from topotex.io import lazy_image
from topotex.io.geojson_writer import write_geojson
from topotex.io.labels import write_labels
from topotex.io.scribbles import read_scribbles
from topotex.workflows.batch import staging
from topotex.workflows.segment import image as segment_image
from topotex.workflows.segment import scoring, tiled, training_views


@pytest.fixture(autouse=True)
def project(workdir, mosaic_model):
    mosaic_model.save("model")
    Path("in").mkdir()


def read_table():
    return read_rows(Path("out/fractions.csv"))


def write_pyramid(path, image):
    """Write a tiled TIFF whose level 1 is `image`."""
    with tifffile.TiffWriter(path) as writer:
        writer.write(image.repeat(2, 0).repeat(2, 1), tile=(128, 128), subifds=1)
        writer.write(image, tile=(128, 128), subfiletype=1)


@pytest.mark.parametrize("options", [[], ["--tile", 256]])
def test_batch_writes_probabilities_uncertainty_and_polygons(run, mosaic, mosaic_model, options):
    tifffile.imwrite("in/a.tif", mosaic[0])
    command = "segment", "in", "-m", "model", "--probabilities", "-o", "out", "--uncertainty"
    assert run(*command, "--geojson", *options).code == 0
    labels, probabilities = (
        tx.read_image("out/labels/a.tif"),
        tx.read_image("out/probabilities/a.tif"),
    )
    assert np.abs(probabilities - mosaic_model.predict_proba(mosaic[0])).mean() < 0.01
    assert np.array_equal(probabilities.argmax(axis=2) + 1, labels)
    uncertainty = tx.read_image("out/uncertainty/a.tif")
    is_confident = probabilities.max(axis=2) > np.median(probabilities.max(axis=2))
    assert uncertainty[is_confident].mean() < uncertainty[~is_confident].mean()
    assert np.array_equal(read_scribbles("out/polygons/a.geojson", "in/a.tif"), labels)


def test_tiled_labels_are_the_same_in_png_and_tiff(run, mosaic):
    tifffile.imwrite("in/a.tif", mosaic[0])
    command = "segment", "in/a.tif", "-m", "model", "--tile", 256, "--pixel-size", "2um"
    for output in ("a.png", "a.tif"):
        assert run(*command, "--uncertainty", "-o", output).code == 0
    for stem in ("a", "a-uncertainty"):
        assert np.array_equal(tx.read_image(f"{stem}.png"), tx.read_image(f"{stem}.tif"))
    assert tx.open_image("a.png").pixel_size == 2


@pytest.mark.parametrize(("jobs", "expected"), [(-1, [4, 1, 2]), (3, [3, 3])])
def test_default_thread_count_is_limited_by_memory(run, mosaic, monkeypatch, jobs, expected):
    thread_counts, map_files, map_tiles = [], staging.map_files, tiled.map_tiles

    def record_files(function, tasks, n_jobs, executor):
        thread_counts.append(n_jobs)
        return map_files(function, tasks, 1, executor)

    def record_tiles(*arguments, n_jobs, **options):
        thread_counts.append(n_jobs)
        return map_tiles(*arguments, n_jobs=1, **options)

    monkeypatch.setattr(staging, "map_files", record_files)
    monkeypatch.setattr(tiled, "map_tiles", record_tiles)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(staging, "MEMORY_BUDGET", tiled.BYTES_PER_PIXEL * 128 * 128)
    monkeypatch.setattr(segment_image, "_MAX_WHOLE_PIXEL_COUNT", 128 * 128)
    for name, side in (("a", 64), ("b", 128), ("c", 160)):
        tifffile.imwrite(f"in/{name}.tif", mosaic[0][:side, :side])
    assert run("segment", "in", "-m", "model", "-o", "out", "-j", jobs).code == 0
    assert thread_counts == expected


@pytest.mark.parametrize("kind", ["gray", "named", "geojson", "binary", "from zero"])
def test_truth_in_tiles_gives_the_scores_or_error_of_the_whole(run, mosaic, monkeypatch, kind):
    tifffile.imwrite("in/a.tif", mosaic[0])
    truth = mosaic[2] * (np.indices(mosaic[2].shape)[1] > 70)
    truth = {"binary": np.uint8(truth == 2), "from zero": mosaic[2] - 1}.get(kind, truth)
    path = "truth.geojson" if kind == "geojson" else "truth.tif"
    {"geojson": write_geojson, "named": write_labels}.get(kind, tifffile.imwrite)(path, truth)
    command = "segment", "in", "-m", "model", "-o", "out", "--truth", path, "--json"
    assert run(*command).code == (kind in ("binary", "from zero"))
    expected, shapes, count_confusion = run(*command), set(), scoring.count_confusion
    monkeypatch.setattr(scoring, "_TILE_SIZE", 128)
    monkeypatch.setattr(
        scoring, "count_confusion", lambda a, b: shapes.add(a.shape) or count_confusion(a, b)
    )
    assert run(*command) == expected
    assert shapes == {(128, 128)}


def test_image_unlike_the_training_images_is_marked(run, mosaic):
    PIL.Image.fromarray(mosaic[0]).save("in/a.png")
    stripes = np.indices((256, 256))[1] // 2 % 2 * 255
    PIL.Image.fromarray(stripes.astype(np.uint8)).save("in/b.png")
    assert "unsuitable: in/b.png" in run("segment", "in", "-m", "model", "-o", "out").out
    assert [row["unsuitable"] for row in read_table()] == ["no", "yes"]
    assert Path("out/report.html").exists()


def test_training_prints_held_out_recall(run):
    result = run("segment", "mosaics", "-s", "strokes", "--save-model", "new.model")
    recalls = tx.SegmentationModel.load("new.model").held_out_recall
    assert [line.split()[-1] for line in result.out.splitlines()[1:]] == [
        f"{recalls[label]:.1%}" for label in (1, 2, 3)
    ]


def test_each_image_takes_its_own_mask(run, mosaic):
    Path("masks").mkdir()
    for name, row_count in (("a", 100), ("b", 200), ("c", None)):
        PIL.Image.fromarray(mosaic[0][:, :128]).save(f"in/{name}.png")
        if row_count:
            PIL.Image.fromarray(np.indices((384, 128))[0] < row_count).save(f"masks/{name}.png")
    command = "segment", "in", "-m", "model", "-o", "out", "--mask", "masks"
    result = run(*command)
    assert (result.code, "no mask for" in result.err) == (1, True)
    Path("masks/a.png").rename("masks/c.png")
    Path("masks/b.png").copy("masks/a.png")
    entries = run(*command, "--json").json["images"]
    assert [entry["reused"] for entry in entries] == [False, True, False]
    counts = [sum(int(row[f"pixels_{label}"]) for label in (1, 2, 3)) for row in read_table()]
    assert counts == [200 * 128, 200 * 128, 100 * 128]


def test_data_bar_is_reported_and_can_be_kept(run, mosaic):
    tifffile.imwrite("in/a.tif", mosaic[0])
    command = "segment", "in", "-m", "model", "-o", "out"
    run(*command)
    Path("in/a-tif.hdr").write_text("PixelSizeX=1e-7\nPixelSizeY=1e-7\nImageStripSize=40\n")
    assert "data bar of 40 rows" in run(*command).out
    assert read_table()[0]["data_bar_rows"] == "40"
    assert np.flatnonzero(tx.read_image("out/labels/a.tif")[:, 0] == 0).tolist() == [
        *range(344, 384)
    ]
    assert "data bar" not in run(*command, "--keep-data-bar").out
    assert tx.read_image("out/labels/a.tif").all()


def test_stack_trains_on_some_pages_and_gets_a_row_for_each(run, mosaic):
    image, scribbles, truth = (np.stack([a[::-1], a, a[:, ::-1]]) for a in mosaic)
    scribbles[[0, 2]] = 0
    options = {"imagej": True, "metadata": {"axes": "ZYX", "unit": "um", "spacing": 3}}
    for name, stack in (("in/a.tif", image), ("scribbles.tif", scribbles), ("truth.tif", truth)):
        tifffile.imwrite(name, stack, resolution=(2, 2), **options)
    command = "segment", "in/a.tif", "-s", "scribbles.tif", "--truth", "truth.tif"
    assert run(*command, "-o", "out").code == run(*command, "-o", "out.tif").code == 0
    rows = read_table()
    assert [(row["page"], row["pixel_size_um"]) for row in rows] == [(k, "0.5") for k in "012"]
    for page, row in enumerate(rows):
        labels = tx.open_image("out/labels/a.tif", page)
        assert labels.pixel_size == 0.5
        assert np.array_equal(labels.pixels, tx.read_image("out.tif", page))
        assert int(row["pixels_2"]) == (labels.pixels == 2).sum()
        assert (labels.pixels == truth[page]).mean() > 0.8
        assert float(row["mean_iou"]) > 0.7


@pytest.mark.parametrize("kind", ["level", "raster", "large raster", "geojson"])
def test_slide_trains_on_a_level_or_on_windows(run, mosaic, monkeypatch, kind):
    image, scribbles, truth = mosaic
    write_pyramid("slide.tif", image)
    if kind != "level":
        scribbles, truth = (array.repeat(2, 0).repeat(2, 1) for array in (scribbles, truth))
        monkeypatch.setattr(segment_image, "_MAX_WHOLE_SCENE_PIXEL_COUNT", 500_000)
        monkeypatch.setattr(training_views, "_WINDOW_SIDE", 400)
    if kind == "large raster":
        monkeypatch.setattr(lazy_image, "LARGE_PIXEL_COUNT", 500_000)
    path = "scribbles.geojson" if kind == "geojson" else "scribbles.tif"
    (write_geojson if kind == "geojson" else tifffile.imwrite)(path, scribbles)
    assert run("segment", "slide.tif", "-s", path, "--save-model", "model").code == 0
    assert run("segment", "slide.tif", "-m", "model", "-o", "out").code == 0
    assert (tx.read_image("out/labels/slide.tif") == truth).mean() > 0.8
    assert read_table()[0].get("level") == ("1" if kind == "level" else None)
    if kind == "level":
        run("segment", "slide.tif", "-m", "model", "-o", "out", "--level", 0)
        assert (tx.read_image("out/labels/slide.tif")[::2, ::2] == truth).mean() > 0.8


def test_scribbles_of_no_level_are_refused_with_the_level_sizes(run, mosaic):
    write_pyramid("slide.tif", mosaic[0])
    tifffile.imwrite("scribbles.tif", mosaic[1][:100])
    result = run("segment", "slide.tif", "-s", "scribbles.tif", "--save-model", "new.model")
    assert (result.code, "1024x768, 512x384" in result.err) == (1, True)


def test_region_takes_scribbles_of_its_own_size_or_of_the_image(run, mosaic):
    image, scribbles, _ = mosaic
    tifffile.imwrite("scene.tif", np.pad(image, [(64, 0), (32, 16)]))
    tifffile.imwrite("region.tif", scribbles)
    tifffile.imwrite("whole.tif", np.pad(scribbles, [(64, 0), (32, 16)]))
    for path in ("region.tif", "whole.tif"):
        run("segment", "scene.tif", "-s", path, "--region", "32,64,512,384", "-o", "out.tif")
        assert np.array_equal(tx.read_image("out.tif"), tx.segment(image, scribbles))
        Path("out.tif").unlink()


def test_map_has_areas_in_square_meters_and_polygons_in_map_coordinates(run, mosaic):
    keys = (1, 1, 0, 3, 1024, 0, 1, 1, 3072, 0, 1, 32633, 3076, 0, 1, 9001)
    tags = [
        (33550, "d", 3, (10, 10, 0)),
        (33922, "d", 6, (0, 0, 0, 500_000, 4_000_000, 0)),
        (34735, "H", len(keys), keys),
    ]
    tifffile.imwrite("in/a.tif", mosaic[0], extratags=tags)
    run("segment", "in", "-m", "model", "-o", "out")
    (row,) = read_table()
    assert not any("_um" in column for column in row)
    assert float(row["area_1_m2"]) == pytest.approx(100 * int(row["pixels_1"]), rel=0.01)
    command = "segment", "in/a.tif", "-m", "model", "-o", "a.geojson"
    assert "area (m2)" in run(*command).out
    x, y = json.loads(Path("a.geojson").read_text())["features"][0]["geometry"]["coordinates"][0][0]
    assert 500_000 <= x <= 505_120
    assert 3_996_160 <= y <= 4_000_000
    Path("a.geojson").rename("truth.geojson")
    assert run(*command, "--truth", "truth.geojson", "--json").json["mean_iou"] == 1
