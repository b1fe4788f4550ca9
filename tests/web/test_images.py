"""The image list, stacks and search, through the HTTP API."""

import io
import shutil

import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr

from topotex.web import image_directory
from web.api import SHAPE, ApiClient, create_edit, create_mosaic


def list_names(client, **query):
    client.state.directory.rescan_images()
    return [image["name"] for image in client.get_json("images", **query)["images"]]


def test_images_are_in_natural_order(client, project_directory):
    shutil.copy(project_directory / "img1.png", project_directory / "IMG3.png")
    assert list_names(client) == ["img1.png", "img2.png", "IMG3.png", "img10.png"]


@pytest.mark.parametrize("name", ["cafe\u0301.png", "caf\u00e9.png"])
def test_filter_ignores_spaces_case_and_normalization(client, project_directory, name):
    shutil.copy(project_directory / "img1.png", project_directory / name)
    assert list_names(client, contains=" CAF\u00c9 ") == [name]
    assert list_names(client, contains="cafe\u0301") == [name]


def test_stack_is_trained_and_segmented_by_page(stack_directory, run):
    client = ApiClient(stack_directory).log_in()
    metadata = client.get_json("image", key="stack.ome.tif", page=1, channel=1)
    assert metadata["page_count"] == 3
    assert [channel["selector"] for channel in metadata["channels"]] == ["noise", "texture"]
    client.patch("/api/settings", json={"channel": 1})
    assert client.get_json("image", key="stack.ome.tif")["channels"] == metadata["channels"]
    client.paint_two_labels("stack.ome.tif", page=1)
    assert client.get_label_map("stack.ome.tif", page=0) is None
    client.run_job("apply")
    rows = client.get_json("results")["rows"]
    assert [row["page"] for row in rows] == [0, 1, 2]
    fractions = [row["pixel_counts"][0] / sum(row["pixel_counts"]) for row in rows]
    assert fractions == pytest.approx([50 / 160, 80 / 160, 110 / 160], abs=0.1)
    client.state.scribbles.schedule_export("stack.ome.tif", client.state.labels).result()
    options = "--scribbles", stack_directory / "topotex-work/strokes", "--channel", 1
    assert run("segment", stack_directory, *options, "-o", stack_directory.parent / "out").code == 0
    assert client.get("/api/download/table").text == (
        (stack_directory.parent / "out/fractions.csv").read_text()
    )
    client.patch("/api/settings", json={"page": 2})
    client.run_job("apply")
    (row,) = client.get_json("results")["rows"]
    assert (row["page"], row["pixel_counts"]) == (2, rows[2]["pixel_counts"])


def test_large_slide_is_painted_and_segmented_at_a_reduced_level(tmp_path, monkeypatch):
    monkeypatch.setattr(image_directory, "LARGE_PIXEL_COUNT", 50_000)
    monkeypatch.setattr(image_directory, "MAX_LEVEL_PIXEL_COUNT", 20_000)
    (directory := tmp_path / "slides").mkdir()
    pixels = create_mosaic(80).repeat(2, 0).repeat(2, 1)
    with tifffile.TiffWriter(directory / "slide.tif") as writer:
        writer.write(pixels, tile=(64, 64), subifds=2)
        for step in (2, 4):
            writer.write(pixels[::step, ::step], tile=(64, 64), subfiletype=1)
    client = ApiClient(directory).log_in()
    metadata = client.get_json("image", key="slide.tif")
    assert (metadata["level"], metadata["height"], metadata["width"]) == (1, *SHAPE)
    client.paint_two_labels("slide.tif")
    client.post_edits("slide.tif", create_edit(1, [(80, 50)]), layer="exclusions")
    client.run_job("apply")
    labels = client.get_label_map("slide.tif", model=client.get_project()["model"]["id"])
    (row,) = client.get_json("results")["rows"]
    assert row["pixel_counts"] == np.bincount(labels.ravel())[1:].tolist()
    assert labels[50, 80] == 0


def test_large_image_without_a_pyramid_opens_but_has_no_preview(client, monkeypatch):
    monkeypatch.setattr("topotex.web.images.LARGE_PIXEL_COUNT", 1000)
    assert client.get_json("image", key="img1.png")["level"] == 0
    response = client.post("/api/prepare?key=img1.png&method=extended")
    assert (response.status_code, "pyramid" in response.text) == (400, True)


def test_zarr_store_is_listed_painted_and_segmented(client, project_directory):
    zarr.create_array(project_directory / "a.ome.zarr", data=create_mosaic(80))
    assert list_names(client)[0] == "a.ome.zarr"
    assert client.get("/api/thumbnail?key=a.ome.zarr").is_success
    client.paint_two_labels("a.ome.zarr")
    client.run_job("apply")
    store_row, png_row, *_ = client.get_json("results")["rows"]
    assert store_row["pixel_counts"] == png_row["pixel_counts"]
    assert client.get_project()["results"]["is_current"]


def test_uploaded_query_uses_the_page_and_channel(stack_directory):
    client = ApiClient(stack_directory, page=2, channel=1).log_in()
    client.run_job("index", "index")
    response = client.post("/api/search", content=(stack_directory / "stack.ome.tif").read_bytes())
    assert response.json()["matches"][0]["distance"] == 0
    PIL.Image.fromarray(create_mosaic(110, 200)).save(plane := io.BytesIO(), "PNG")
    response = client.post("/api/search", content=plane.getvalue())
    assert response.json()["matches"][0]["distance"] == pytest.approx(0, abs=1e-3)


def test_box_is_left_top_width_height_and_has_a_minimum(client):
    client.run_job("index", "index")
    assert client.get("/api/search?key=img1.png&box=100,40,50,40").is_success
    response = client.get("/api/search?key=img1.png&box=10,10,4,4")
    assert (response.status_code, "16" in response.text) == (400, True)


def test_data_bar_is_reported_displayed_and_ignored_by_the_contrast(client, project_directory):
    pixels = np.pad(create_mosaic(80).astype(np.uint16) + 1000, ((0, 20), (0, 0)))
    pixels[100:110, 20:100] = 65535
    header = "[Scan]\r\nPixelWidth=2e-7\r\nPixelHeight=2e-7\r\n"
    header += "[Image]\r\nResolutionX=160\r\nResolutionY=96\r\n"
    tifffile.imwrite(project_directory / "sem.tif", pixels, extratags=[(34682, "s", 0, header)])
    metadata = client.get_json("image", key="sem.tif")
    assert (metadata["data_bar_row_count"], metadata["pixel_size"]) == (20, pytest.approx(0.2))
    black, white = metadata["default_levels"]
    assert 1000 <= black < white <= 1255
    query = {"key": "sem.tif", "side": 400, "black": black, "white": white}
    rendering = PIL.Image.open(io.BytesIO(client.get("/api/rendering", params=query).content))
    assert rendering.getpixel((50, 105)) == (255, 255, 255)
