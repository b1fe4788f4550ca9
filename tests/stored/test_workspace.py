"""A format 1 workspace of the web UI opens with all of its content."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from topotex.web.stores.serialization import deserialize_edit, serialize_edit
from web.api import ApiClient

FIXTURE_DIRECTORY = Path(__file__).parent / "format-1"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "project-answers.json").read_text())


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(FIXTURE_DIRECTORY / "project", tmp_path / "project")


@pytest.fixture
def client(directory):
    return ApiClient(directory).log_in()


def read_pixel_counts(client):
    rows = client.download_table()
    return {row["image"]: {k: int(row[f"pixels_{k}"]) for k in "12"} for row in rows}


def test_labels_and_project_status(client, directory):
    for project in (client.get_project(), ApiClient(directory).log_in().get_project()):
        labels = [(x["value"], x["name"], x["color"]) for x in project["labels"]["stored"]]
        assert labels == [tuple(label.values()) for label in EXPECTED["labels"]]
        assert project["scribbled"] == EXPECTED["scribbled"]
        assert project["model"]["is_current"]
        assert project["results"]["is_current"]
        assert project["index"]["image_count"] == len(EXPECTED["matches"])


@pytest.mark.parametrize("name", ["a.png", "day 2/b.png"])
def test_journal_replays_to_the_stored_scribbles(client, name):
    workspace = FIXTURE_DIRECTORY / "project/topotex-work"
    expected = np.array(PIL.Image.open(workspace / f"strokes/{name}.png"))
    actual = client.state.scribbles.get_scribbles(name.replace(" ", "%20"), 0)
    assert np.array_equal(actual, expected)
    lines = (workspace / f"journal/{name}.jsonl").read_text().split()
    records = [serialize_edit(deserialize_edit(json.loads(line))) for line in lines]
    assert [json.dumps(record, separators=(",", ":")) for record in records] == lines


def test_image_that_was_replaced_before_the_upgrade_is_detected(directory):
    PIL.Image.open(directory / "a.png").resize((200, 100)).save(directory / "a.png")
    project = ApiClient(directory).log_in().get_project()
    assert project["scribbled"] == EXPECTED["scribbled"][1:]
    assert not project["results"]["is_current"]


def test_results_are_listed_and_downloadable(client, tmp_path):
    assert read_pixel_counts(client) == EXPECTED["pixel_counts"]
    rows = client.get_json("results")["rows"]
    assert {row["name"]: row["pixel_counts"] for row in rows} == {
        name: [*counts.values()] for name, counts in EXPECTED["pixel_counts"].items()
    }
    assert client.get("/api/results/thumbnail", params={"key": rows[2]["key"]}).is_success
    for path, name in (("labels", "labels/day 2/b.png"), ("geojson", "day 2/b.geojson")):
        with zipfile.ZipFile(client.download_file(path, tmp_path / "a.zip")) as archive:
            assert name in archive.namelist()
    assert "day 2/b.png" in client.get("/api/download/report").text
    client.run_job("objects", "objects")
    client.run_job("count", "count", point_count=10)
    assert client.get_json("count")["is_current"]


def test_model_reproduces_the_results(client):
    shutil.rmtree(client.state.results.directory)
    client.run_job("apply")
    actual = read_pixel_counts(client)
    for name, counts in EXPECTED["pixel_counts"].items():
        assert actual[name] == pytest.approx(counts, rel=0.001)


def test_index_returns_the_stored_matches(client):
    matches = client.get_json("search", key="a.png")["matches"]
    distances = {match["name"]: match["distance"] for match in matches}
    assert distances == pytest.approx(EXPECTED["matches"], abs=0.002)
