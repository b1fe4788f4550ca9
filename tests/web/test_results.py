"""Training, the batch and its downloads, through the HTTP API."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import topotex as tx
from topotex.io.labels import read_labels
from topotex.web.services.results_table import flag_least_certain
from topotex.workflows.segment.image import SegmentationJob
from web.api import SHAPE, ApiClient, create_edit, parse_table

DOWNLOAD_PATHS = "table", "labels", "report", "geojson", "objects"


@pytest.fixture
def client(client):
    """A project with a finished batch."""
    client.paint_two_labels()
    client.run_job("apply")
    return client


def test_view_table_and_command_agree(client, run, tmp_path):
    model_id, table = client.get_project()["model"]["id"], client.get_json("results")
    assert [row["name"] for row in table["rows"]] == ["img1.png", "img2.png", "img10.png"]
    for row in table["rows"]:
        labels = client.get_label_map(row["key"], model=model_id)
        assert row["pixel_counts"] == np.bincount(labels.ravel())[1:].tolist()
    assert ApiClient(Path("images")).log_in().get_json("results") == table
    assert client.get("/api/results/thumbnail?key=img2.png").is_success
    assert client.get("/api/results/thumbnail?key=other.png").status_code == 404
    model_path = client.download_file("model", tmp_path / "a.model")
    assert run("segment", "images", "--model", model_path, "-o", "output").code == 0
    assert client.get("/api/download/table").content == Path("output/fractions.csv").read_bytes()


def test_least_certain_tenth_is_flagged():
    rows = [{"uncertainty": (index * 7 % 20 + 1) / 100, "flag": None} for index in range(20)]
    rows.append({"uncertainty": 0.9, "flag": "unsuitable"})
    flag_least_certain(rows)
    flags = {row["uncertainty"]: row["flag"] for row in rows if row["flag"]}
    assert flags == {0.19: "uncertain", 0.2: "uncertain", 0.9: "unsuitable"}


def test_unsuitable_image_is_flagged(client, project_directory):
    noise = np.random.default_rng(0).integers(0, 256, SHAPE, np.uint8)
    PIL.Image.fromarray(noise).save(project_directory / "noise.png")
    client.run_job("apply")
    flags = {row["name"]: row["flag"] for row in client.get_json("results")["rows"]}
    assert flags["noise.png"] == "unsuitable" != flags["img1.png"]


CHANGES = {
    "strokes": lambda client, _: client.post_edits("img2.png", create_edit(1, [(9, 9)])),
    "exclusions": lambda client, _: client.post_edits(
        None, create_edit(1, [(9, 9)]), layer="exclusions"
    ),
    "settings": lambda client, _: client.patch("/api/settings", json={"pixel_size": "40nm"}),
    "added": lambda _, directory: shutil.copy(directory / "img2.png", directory / "new.png"),
    "deleted": lambda _, directory: (directory / "img2.png").unlink(),
    "replaced": lambda _, directory: shutil.copy(directory / "img10.png", directory / "img2.png"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_input_withdraws_the_downloads(client, project_directory, tmp_path, change):
    client.run_job("objects", "objects")
    CHANGES[change](client, project_directory)
    assert {client.get(f"/api/download/{path}").status_code for path in DOWNLOAD_PATHS} == {409}
    assert not client.get_project()["results"]["is_current"]
    client.run_job("apply")
    expected_names = {path.name for path in project_directory.glob("*.png")}
    assert {row["image"] for row in client.download_table()} == expected_names
    with zipfile.ZipFile(client.download_file("labels", tmp_path / "a.zip")) as archive:
        names = {name[7:] for name in archive.namelist() if name.startswith("labels/")}
    assert names == expected_names
    assert client.get_project()["objects_id"] is None


def test_retraining_or_another_mask_outdates_the_results(client, project_directory, tmp_path):
    PIL.Image.fromarray(np.tri(*SHAPE, 100, bool)).save(mask_path := tmp_path / "mask.png")
    assert ApiClient(project_directory).log_in().get_project()["results"]["is_current"]
    project = ApiClient(project_directory, mask=mask_path).log_in().get_project()
    assert (project["model"]["is_current"], project["results"]["is_current"]) == (False, False)
    CHANGES["strokes"](client, project_directory)
    client.run_job("train")
    assert "retrained" in client.get_project()["results"]["outdated_reason"]


def test_deleted_result_file_is_detected_and_restored(client, project_directory):
    (path := project_directory / "topotex-work/results/labels/img2.png").unlink()
    assert client.get("/api/download/labels").status_code == 409
    assert not client.get_project()["results"]["is_current"]
    client.run_job("apply")
    assert path.exists()


def test_names_and_colors_reach_every_download_without_segmenting(client, tmp_path, monkeypatch):
    client.run_job("objects", "objects")
    rows = client.get_json("results")["rows"]
    monkeypatch.setattr(SegmentationJob, "process_image", None)
    name, color = "=1+1 <b>ü", (170, 51, 17)
    client.update_label(1, name=name, color="#aa3311")
    model = tx.SegmentationModel.load(client.download_file("model", tmp_path / "a.model"))
    assert (model.label_names[1], model.label_colors[1]) == (name, color)
    result = read_labels(client.download_file("result", tmp_path / "a.png", key="img1.png"))
    assert (result.names[1], result.colors[1]) == (name, color)
    for path in ("result", "strokes"):
        file = client.download_file(path, tmp_path / "a.png", key="img1.png")
        assert PIL.Image.open(file).convert("RGB").getpixel((15, 15)) == color
    assert client.get_project()["results"]["is_current"]
    for path in ("table", "objects"):
        assert f"'{name}" in parse_table(client.get(f"/api/download/{path}"))[0].values()
    report = client.get("/api/download/report").text
    assert "=1+1 &lt;b&gt;ü" in report
    assert name not in report
    with zipfile.ZipFile(client.download_file("geojson", tmp_path / "a.zip")) as archive:
        features = json.loads(archive.read("img2.geojson"))["features"]
    assert features[0]["properties"]["classification"] == {"name": name, "color": list(color)}
    with zipfile.ZipFile(client.download_file("labels", tmp_path / "a.zip")) as archive:
        assert read_labels(archive.extract("labels/img2.png", tmp_path)).colors[1] == color
    assert client.get_json("results")["rows"] == rows


def test_format_1_downloads_have_the_names(tmp_path):
    stored_directory = Path(__file__).parents[1] / "stored/format-1/project"
    client = ApiClient(shutil.copytree(stored_directory, tmp_path / "old")).log_in()
    assert client.state.labels.read_labels()[1].name in client.download_table()[0].values()


def test_unreadable_scribbled_image_does_not_block_training(client, project_directory):
    client.paint_two_labels("img2.png")
    original = (path := project_directory / "img2.png").read_bytes()
    path.write_bytes(original[:100])
    assert client.run_job("train")["failure_count"] == 1
    client.run_job("apply")
    assert [row["name"] for row in client.get_json("results")["rows"]] == ["img1.png", "img10.png"]
    path.write_bytes(original)
    assert not client.get_project()["model"]["is_current"]
    assert client.run_job("apply")["failure_count"] == 0


def test_all_failures_survive_a_restart(client, project_directory):
    for index in range(60):
        (project_directory / f"bad{index}.png").write_text("text")
    client.run_job("apply")
    failures = ApiClient(project_directory).log_in().get_json("jobs/segment/failures")
    assert {failure["name"] for failure in failures} == {f"bad{i}.png" for i in range(60)}


def test_point_count_is_stored_extended_and_read_by_the_command(
    client, project_directory, run, tmp_path
):
    client.run_job("count", "count", point_count=30)
    count_id = client.get_json("count")["id"]
    for index, value in [*((i, 1 + i % 2) for i in range(30)), (29, None), (29, 0)]:
        answer = {"id": count_id, "index": index, "value": value}
        assert client.post("/api/count/answers", json=answer).is_success
    client = ApiClient(project_directory).log_in()
    client.run_job("count", "count", point_count=40)
    count = client.get_json("count")
    assert count["answers"] == [1, 2] * 14 + [1, 0] + [None] * 10
    output = run("estimate", client.download_file("points", tmp_path / "points.csv"), "--json")
    for key in ("fraction", "lower", "upper"):
        expected = [label[key] for label in output.json["labels"]]
        assert [label[key] for label in count["estimate"]["labels"]] == pytest.approx(expected)
    client.update_label(1, name="brick")
    client.run_job("apply")
    assert (count := client.get_json("count"))["is_current"]
    client.download_file("points", tmp_path / "points.csv")
    shutil.copy(project_directory / "img10.png", project_directory / "img2.png")
    client.run_job("apply")
    assert client.get_json("count") == count | {"is_current": False}
    assert client.get("/api/download/points").content == (tmp_path / "points.csv").read_bytes()
    client.run_job("count", "count", point_count=30)
    assert client.get_json("count")["answers"] == [None] * 30
