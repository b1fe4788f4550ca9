"""Strokes, labels and exclusions, through the HTTP API."""

import shutil

import numpy as np
import PIL.Image
import pytest

import topotex as tx
from topotex.web.annotations import Stroke, rasterize_strokes, rescale_stroke
from web.api import LEFT_POINTS, SHAPE, ApiClient, create_edit


def get_labels(client):
    return {label["value"]: label for label in client.get_project()["labels"]["stored"]}


def export_scribbles(client, key):
    client.state.scribbles.schedule_export(key, client.state.labels).result()


def test_truncated_journal_keeps_its_strokes_and_restores_the_export(client, project_directory):
    client.post_edits("img1.png", edit := create_edit(1, LEFT_POINTS))
    export_scribbles(client, "img1.png")
    workspace = project_directory / "topotex-work"
    with (workspace / "journal/img1.png.jsonl").open("a") as journal:
        journal.write('{"add": {"id": "b", "lab')
    shutil.rmtree(workspace / "strokes")
    restarted = ApiClient(project_directory).log_in()
    export_scribbles(restarted, "img2.png")  # Exports run in order.
    assert (workspace / "strokes/img1.png.png").exists()
    response = restarted.post_edits("img1.png", {"hide": ["a"], "shape": SHAPE, "id": "hide"})
    assert [stored["id"] for stored in response.json()["edits"]] == [edit["id"], "hide"]


def test_resent_edit_is_stored_once(client):
    edit = create_edit(1, LEFT_POINTS)
    client.post_edits("img1.png", edit)
    assert len(client.post_edits("img1.png", edit).json()["edits"]) == 1


def test_incremental_rasterization_equals_a_full_one(client):
    generator, strokes = np.random.default_rng(0), []
    for _ in range(12):
        points = generator.integers(-10, 150, (3, 2)).tolist()
        edit = create_edit(int(generator.integers(3)), points, size=int(generator.integers(1, 30)))
        client.post_edits("img1.png", edit)
        label, size = edit["add"]["label"], edit["add"]["size"]
        strokes.append(Stroke(id="", label=label, diameter=size, points=points))
        actual = client.state.scribbles.get_scribbles("img1.png", 0)
        assert np.array_equal(actual, rasterize_strokes(strokes, SHAPE))


def test_edit_starts_the_segmentation_that_its_request_reuses(client, monkeypatch):
    calls, segment = [], tx.Segmenter.segment
    monkeypatch.setattr(tx.Segmenter, "segment", lambda *a: calls.append(a[2]) or segment(*a))
    assert client.get_label_map("img1.png", connected=True) is None
    client.paint_two_labels()
    client.state.preview.prefetch_preview("img2.png").result()  # Prefetches run in order.
    assert calls == [True]
    assert client.get_label_map("img1.png", connected=True).shape == SHAPE
    assert calls == [True]


def test_result_of_an_outdated_revision_is_rejected(client):
    client.paint_two_labels()
    assert client.get("/api/result?key=img1.png&revision=1,0,0").status_code == 409
    assert client.get("/api/result?key=img1.png&revision=2,0,0").status_code == 200


@pytest.mark.parametrize(
    ("query", "options"),
    [
        ({}, []),
        ({"connected": True}, ["--connected"]),
        ({"method": "covariance"}, ["--method", "covariance"]),
    ],
)
def test_result_equals_the_commands(client, run, query, options):
    client.paint_two_labels()
    client.update_label(1, color="#1e5af0")  # The default color of label 2.
    export_scribbles(client, "img1.png")
    command = "segment", "images/img1.png", "--scribbles", "images/topotex-work/strokes"
    assert run(*command, "-o", "labels.png", *options).code == 0
    assert np.array_equal(client.get_label_map("img1.png", **query), tx.read_image("labels.png"))


def test_erased_strokes_do_not_count(client, project_directory):
    client.post_edits("img1.png", create_edit(1, LEFT_POINTS))
    assert client.get_project()["scribbled"] == ["img1.png"]
    client.post_edits("img1.png", create_edit(0, LEFT_POINTS, size=11))
    assert client.get_project()["scribbled"] == []
    export_scribbles(client, "img1.png")
    assert not list(project_directory.glob("topotex-work/strokes/*"))


def test_strokes_apply_only_to_an_image_of_their_size(client, project_directory):
    client.paint_two_labels()
    original = (path := project_directory / "img1.png").read_bytes()
    PIL.Image.open(path).resize((200, 120)).save(path)
    assert client.get_label_map("img1.png") is None
    assert client.get_project()["scribbled"] == []
    path.write_bytes(original)
    assert client.get_label_map("img1.png").shape == SHAPE


def test_removed_label_keeps_its_value_and_returns_with_its_strokes(client):
    client.update_label(3, name="pores")
    client.post_edits("img1.png", edit := create_edit(3, LEFT_POINTS))
    assert "is in use" in client.update_label(3, removed=True).text
    client.post_edits("img1.png", {"hide": [edit["add"]["id"]], "shape": SHAPE})
    assert client.update_label(3, removed=True).is_success
    assert get_labels(client)[3]["removed"]
    assert client.get_project()["labels"]["unused"][0]["value"] == 4
    client.post_edits("img1.png", {"show": [edit["add"]["id"]], "shape": SHAPE})
    assert (get_labels(client)[3]["name"], get_labels(client)[3]["removed"]) == ("pores", False)


def test_duplicate_name_is_rejected(client):
    assert client.update_label(1, name="caf\u00e9").is_success
    assert "already in use" in client.update_label(2, name="cafe\u0301").text


def test_deleted_workspace_starts_empty(client, project_directory):
    edits = client.paint_two_labels()
    client.run_job("apply")
    client.run_job("index", "index")
    shutil.rmtree(project_directory / "topotex-work")
    project = client.get_project()
    assert [project[name] for name in ("model", "results", "index")] == [None] * 3
    client.paint_two_labels()
    body = {"since": 2, "last_id": edits[1]["id"], "edits": []}
    assert client.post("/api/edits/scribbles?key=img1.png", json=body).json()["since"] == 0
    client.run_job("apply")
    assert "3 added" in client.run_job("index", "index")["message"]
    assert ApiClient(project_directory).log_in().get_project()["results"]["is_current"]


def test_unwritable_workspace_asks_the_client_to_retry(client, project_directory):
    (project_directory / "topotex-work").write_text("a file blocks the directory")
    assert client.post_edits("img1.png", create_edit(1, LEFT_POINTS)).status_code == 507
    assert client.update_label(1, name="a").status_code == 507


def test_rescaled_rectangle_stays_at_the_border():
    stroke = Stroke(id="", label=1, diameter=1, points=[(0, 8), (9, 9)], is_rectangle=True)
    actual = rasterize_strokes([rescale_stroke(stroke, (10, 10), (30, 20))], (30, 20))
    assert actual.all(axis=1).tolist() == actual.any(axis=1).tolist() == [False] * 24 + [True] * 6


@pytest.mark.parametrize("has_mask_option", [False, True])
def test_exclusions_reach_the_view_and_the_table(project_directory, tmp_path, has_mask_option):
    mask = np.ones(SHAPE, bool)
    mask[:, 150:] = not has_mask_option
    PIL.Image.fromarray(mask).save(mask_path := tmp_path / "mask.png")
    client = ApiClient(project_directory, mask=mask_path if has_mask_option else None).log_in()
    client.paint_two_labels()
    own_edit = create_edit(1, [(0, 0), (9, 4)], rectangle=True)
    shared_edit = create_edit(1, [(-5, 90), (200, 99)], rectangle=True)
    for key, edit, excluded_rows in (("img2.png", own_edit, 0), (None, shared_edit, 6)):
        client.post_edits(key, edit, layer="exclusions")
        client.run_job("apply")
        total_count = mask[: SHAPE[0] - excluded_rows].sum()
        rows = client.download_table()
        assert {row["image"]: int(row["pixels_1"]) + int(row["pixels_2"]) for row in rows} == {
            "img1.png": total_count,
            "img2.png": total_count - 50,
            "img10.png": total_count,
        }
        assert np.count_nonzero(client.get_label_map("img1.png")) == total_count


def test_exclusions_do_not_affect_the_automatic_contrast(client, project_directory):
    pixels = np.random.default_rng(0).integers(1000, 2000, SHAPE, np.uint16)
    pixels[80:] = 65535
    PIL.Image.fromarray(pixels).save(project_directory / "bright.png")
    assert client.get_json("automatic-levels", key="bright.png")[1] == 65535
    edit = create_edit(1, [(0, 80), (159, 95)], rectangle=True)
    client.post_edits("bright.png", edit, layer="exclusions")
    assert client.get_json("automatic-levels", key="bright.png")[1] < 2000
