import csv
from pathlib import Path

import numpy as np
import pytest
import tifffile

import topotex as tx
from topotex.io.labels import read_labels
from topotex.reporting.overlays import write_image

pytestmark = pytest.mark.usefixtures("workdir")


def test_describe_writes_the_librarys_rows_and_lists_a_bad_file(run):
    Path("query.png").rename('=a,"b".png')
    Path("bad.png").write_text("text")
    expected = tx.describe('=a,"b".png')
    for name in ("rows.csv", "rows.npz"):
        outcome = run("describe", '=a,"b".png', "bad.png", "-o", name)
        assert outcome.code == 1
        assert "bad.png" in outcome.err
    header, row = csv.reader(Path("rows.csv").read_text().splitlines())
    assert (header, row[0]) == (["path", *tx.feature_names()], '\'=a,"b".png')
    assert np.array_equal(np.float32(row[1:]), expected)
    with np.load("rows.npz") as saved:
        assert np.array_equal(saved["features"], [expected])


def test_train_then_classify(run):
    assert run("train", "textures", "-o", "model", "--json").json["classes"]["brick"] == 10
    noise = np.random.default_rng(0).integers(0, 256, (99, 99), np.uint8)
    write_image("noise.png", noise)
    predictions = run(
        "classify", "query.png", "noise.png", "-m", "model", "--unknown", "--json"
    ).json
    assert [prediction["label"] for prediction in predictions] == ["gravel", "unknown"]
    assert predictions[0]["confidence"] > 0.9


def test_evaluate_is_seeded_and_finds_a_misfiled_image(run):
    Path("textures/brick/brick-01.png").rename("textures/grass/<b>.png")
    command = "evaluate", "textures", "--shots", "1,5", "--splits", 10, "--json"
    result = run(*command, "--plot", "plot.png", "--html", "report.html").json
    assert result == run(*command).json != run(*command, "--seed", 1).json
    assert result["recall"] > 0.8 < result["accuracy"]["5"]
    assert result["most_wrong"][0]["path"].endswith("<b>.png")
    assert "&lt;b&gt;.png" in Path("report.html").read_text()
    assert tx.read_image("plot.png").shape[1] > 1000


def test_evaluate_compares_methods_on_tiles(run):
    result = run(
        "evaluate", "mosaics", "--tiles", 2, "--method", "si,ai", "--splits", 2, "--json"
    ).json
    assert list(result) == ["si", "ai"]
    assert (len(result["si"]["classes"]), list(result["ai"]["accuracy"])) == (4, ["1", "3"])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("describe missing.png -o out.csv", "no file"),
        ("describe query.png -o out.xlsx", "must end in"),
        ("describe query.png --mask mosaics/mosaic-1.png -o out.csv", "same size"),
        ("train mosaics -o out", "one sub"),
        ("train textures -o textures/brick/brick-01.png", "also an input"),
        ("classify query.png --model query.png", "not a topotex model"),
        ("evaluate textures --shots 10 --plot out.png", "none to test"),
        ("train textures -o out --false-alarm-rate 0.1", "require --anomaly"),
        ("cluster textures -k 31 -o out.csv", "31 clusters from 30"),
        ("evaluate textures --shots x", "positive integers"),
    ],
)
def test_errors_name_their_cause_and_write_nothing(run, command, cause):
    outcome = run(*command.split())
    assert outcome.code == 1
    assert cause in outcome.err
    assert not list(Path().glob("out*"))


@pytest.fixture
def model(run, texture_directory):
    assert run("train", texture_directory, "-o", "model").code == 0
    return "model"


def test_a_blank_image_is_unknown_by_default(run, model):
    write_image("glass.png", np.random.default_rng(0).normal(240, 1, (99, 99)).astype(np.uint8))
    (prediction,) = run("classify", "glass.png", "-m", model, "--json").json
    assert (prediction["label"], prediction["confidence"]) == ("unknown", None)


def test_the_false_rejection_rate_moves_the_threshold(run, model):
    command = "classify", "query.png", "-m", model, "--json", "--false-rejection-rate"
    assert run(*command, 0.01).json[0]["novelty"] < run(*command, 0.5).json[0]["novelty"]
    assert "from 0.001 to 0.5" in run(*command, 5).err


@pytest.mark.parametrize("command", ["classify query.png -m model", "train textures", "cluster ."])
def test_an_output_never_replaces_an_index(run, model, command):
    run("index", "query.png", "--index", "i.db")
    before = Path("i.db").read_bytes()
    assert "existing index" in run(*command.split(), "-o", "i.db").err
    assert Path("i.db").read_bytes() == before


def test_a_model_stores_its_page_and_channel(run, texture_directory):
    for path in texture_directory.rglob("*.png"):
        pages = np.random.default_rng(0).integers(0, 256, (2, 96, 96, 3), np.uint8)
        pages[1, ..., 2] = tx.read_image(path)
        (directory := Path("stacks", path.parent.name)).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(directory / f"{path.stem}.tif", pages, photometric="rgb")
    run("train", "stacks", "-o", "model", "--page", 1, "--channel", 2)
    command = "classify", "stacks", "-m", "model", "--json"
    assert run(*command).json == run(*command, "--page", 1, "--channel", 2).json


def test_a_directory_of_masks_has_one_for_each_image(run, model):
    brick, grass = (tx.read_image(f"textures/{name}/{name}-01.png") for name in ("brick", "grass"))
    is_left = np.hstack([np.full_like(brick, 255), np.zeros_like(grass)])
    for name, mask in (("a.png", is_left), ("b.png", ~is_left)):
        write_image(Path("pairs", name), np.hstack([brick, grass]))
        write_image(Path("pairs/masks", name), mask)
    predictions = run("classify", "pairs", "-m", model, "--mask", "pairs/masks", "--json").json
    assert [prediction["label"] for prediction in predictions] == ["brick", "grass"]


def test_classify_tiles_writes_a_calibrated_map_and_resumes_a_batch(run, model):
    brick, grass = (tx.read_image(f"textures/{n}/{n}-09.png")[:96, :96] for n in ("brick", "grass"))
    write_image("slides/a.png", np.hstack([brick, brick, brick, grass, 0 * grass]))
    command = "classify", "slides", "-m", model, "--tile", 96, "--pixel-size", "0.5um", "--json"
    (result,) = run(*command, "-o", "map.tif").json["results"]
    assert result["fractions"] == {"brick": 0.75, "grass": 0.25, "gravel": 0}
    labels, names, _, calibration = read_labels("map.tif")
    assert (labels.tolist(), names[2]) == ([[1, 1, 1, 2, 0]], "grass")
    assert calibration.pixel_size == pytest.approx(48)
    assert tx.read_image(result["probabilities"]).sum(axis=2)[0] == pytest.approx([1, 1, 1, 1, 0])
    (row,) = csv.DictReader(Path("map-fractions.csv").read_text().splitlines())
    assert (float(row["area_2_um2"]), row["blank_tiles"]) == (48**2, "1")

    (stored,) = run(*command, "-o", "results").json["results"]
    modified = Path(stored["labels"]).stat().st_mtime_ns
    assert run(*command, "-o", "results").json["results"] == [stored]
    assert Path(stored["labels"]).stat().st_mtime_ns == modified
    assert stored["fractions"] == result["fractions"]


@pytest.mark.parametrize("deviation", [0, 2])
def test_a_blank_image_is_unknown_with_the_method_of_the_paper(run, deviation):
    write_image("glass.png", np.uint8(np.random.default_rng(0).normal(240, deviation, (96, 96))))
    run("train", "textures", "--method", "si", "-o", "si.model")
    paths = "glass.png", "textures/brick/brick-01.png"
    predictions = run("classify", *paths, "-m", "si.model", "--json").json
    assert {prediction["label"] for prediction in predictions} == {"unknown", "brick"}


def test_classify_tiles_maps_every_page_of_a_stack(run, model):
    brick, grass = (tx.read_image(f"textures/{n}/{n}-09.png")[:96, :96] for n in ("brick", "grass"))
    pages = np.array([np.hstack([brick, grass]), np.hstack([grass, grass])])
    tifffile.imwrite("stack.tif", pages, imagej=True, metadata={"axes": "ZYX"})
    run("classify", "stack.tif", "-m", model, "--tile", 96, "-o", "map.tif")
    assert tifffile.imread("map.tif").reshape(2, 2).tolist() == [[1, 2], [2, 2]]
    rows = csv.DictReader(Path("map-fractions.csv").read_text().splitlines())
    assert [(row["page"], float(row["fraction_2"])) for row in rows] == [("0", 0.5), ("1", 1)]


def test_cluster_matches_channels_by_name(run):
    stains = {name: tx.read_image(f"textures/{name}/{name}-01.png") for name in ("brick", "grass")}
    stains["empty"] = 0 * stains["brick"]
    for file_name, order in (("a", [0, 1, 2]), ("b", [1, 2, 0]), ("c", [0, 1, 2])):
        names = [list(stains)[index] for index in order]
        planes = np.array([stains[name] for name in names])[
            :, :, : 64 if file_name == "c" else None
        ]
        metadata = {"axes": "CYX", "Channel": {"Name": names}}
        tifffile.imwrite(
            f"{file_name}.ome.tif", planes, photometric="minisblack", metadata=metadata
        )
    records = run("cluster", "a.ome.tif", "b.ome.tif", "c.ome.tif", "-k", 2, "--json").json
    assert [record["cluster"] for record in records] == [0, 0, 1]


def test_cluster_writes_a_table_and_a_report(run):
    Path("textures/brick/brick-01.png").rename("textures/brick/<b>.png")
    records = run("cluster", "textures", "-o", "c.csv", "--html", "c.html", "--json").json
    expected = tx.cluster_descriptors(tx.describe_many(record["path"] for record in records))
    assert [record["cluster"] for record in records] == expected.tolist()
    assert len(Path("c.csv").read_text().splitlines()) == 31
    html = Path("c.html").read_text()
    assert (html.count("<circle"), html.count("<img"), html.count("<b>")) == (30, 30, 0)


def test_the_report_lists_errors_that_only_fewer_examples_make(run):
    command = "evaluate", "textures", "--method", "ai", "--shots", "1,9", "--splits", 4, "--json"
    results = (run(*command, "--html", "r.html", "--seed", seed).json for seed in range(10))
    result = next(r for r in results if r["accuracy"]["1"] < r["accuracy"]["9"] == 1)
    assert result["most_wrong"]
    assert "The errors of ai at 1-shot" in Path("r.html").read_text()
