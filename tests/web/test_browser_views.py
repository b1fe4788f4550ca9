"""The Results, Count, Classify, Search and Level lines views, in Chromium."""

import csv
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

import topotex as tx
from web.api import ApiClient
from web.browser import (
    download_file,
    drag_pointer,
    open_page,
    open_view,
    paint_stroke,
    serve_in_thread,
    wait_for_result,
)

pytestmark = pytest.mark.xdist_group("browser")


def read_table(path):
    with Path(path).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_training_results_and_correction(open_ui, client):
    client.paint_two_labels()
    client.update_label(1, name="<i>brick")
    page = open_ui()
    page.click("#train")
    expect(page.locator("#recall li").first).to_have_text(re.compile(r"<i>brick\d+%"))
    page.click("#apply")
    page.click("#open-results")
    names, rows = page.locator("#results-rows .path"), page.locator("#results-rows tr")
    expect(names).to_have_text(["img1.png", "img2.png", "img10.png"])
    page.locator("#results-table th button", has_text="<i>brick").click()
    expect(names).to_have_text(["img10.png", "img1.png", "img2.png"])
    table = {row["image"]: row for row in read_table(download_file(page, "table"))}
    percent = f"{100 * float(table['img1.png']['fraction_1']):.1f}"
    expect(rows.nth(1).locator("td").nth(1)).to_have_text(percent)
    page.click("#measure-objects")
    expect(page.locator("#distributions figure")).to_have_count(2)
    for name in ("report", "geojson", "objects", "labels"):
        assert Path(download_file(page, name)).stat().st_size

    rows.nth(1).click()
    wait_for_result(page)
    expect(page.locator("#labels output").first).to_have_text(f"{percent}%")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#stage")).to_have_attribute("data-image", "img2.png")
    paint_stroke(page, 2, [(100, 20), (100, 60)])  # One label alone keeps the model's overlay.
    expect(page.locator("#hint")).to_contain_text("Retrain")
    wait_for_result(page)
    open_view(page, "results")
    expect(page.locator("#results-status")).to_contain_text("the strokes have changed")
    expect(page.locator("#download-table")).to_be_disabled()
    page.click("#update-results")
    expect(page.locator("#download-table")).to_be_enabled()


def test_batch_can_be_cancelled(open_ui, client):
    client.paint_two_labels()
    for number in range(1000):
        Path(f"images/z{number}.png").hardlink_to("images/img2.png")
    page = open_ui()
    page.click("#apply")
    expect(page.locator("#segment-job")).to_contain_text("Segmenting:")
    page.click("#segment-job button")
    page.wait_for_selector("#segment-job[data-state=cancelled]")
    assert client.get("/api/download/table").status_code in (404, 409)


def test_point_counting(open_ui, client):
    client.paint_two_labels()
    client.run_job("apply")
    page = open_ui()
    open_view(page, "count")
    page.fill("#point-count", "24")
    page.click("#start-count")

    def answer_points(indices, key):
        for index in indices:
            page.wait_for_selector(f"#point[data-index='{index}']")
            page.keyboard.press(key)
        expect(page.locator("#save-status")).to_have_text("Saved")
        return page.locator(".interval i").first.bounding_box()["width"]

    initial_width = answer_points(range(3), "2")
    page.keyboard.press("Backspace")
    answer_points([2], "s")
    page.reload()
    assert answer_points(range(3, 24), "2") < initial_width
    expect(page.locator("#count-complete")).to_be_visible()
    assert client.get_json("count")["answers"] == [2, 2, 0] + [2] * 21
    assert len(read_table(download_file(page, "points"))) == 24
    open_view(page, "results")
    upper = client.get_json("count")["estimate"]["labels"][0]["upper"]
    expect(page.locator("#totals li").first).to_contain_text(f"to {100 * upper:.1f}%")
    assert f"{100 * upper:.1f}" in client.get("/api/download/report").text


@pytest.fixture
def texture_page(context, workdir):
    state = ApiClient(workdir / "textures").state
    with serve_in_thread(state) as url, open_page(context, url) as page:
        yield page


def test_classifying_from_clusters(texture_page, run):
    page = texture_page
    open_view(page, "classify")
    page.click("#describe")
    page.click("[value=clusters]")
    page.locator("#cluster-count").fill("3")
    page.keyboard.press("Enter")
    groups = page.locator("#groups section")
    expect(groups).to_have_count(3)
    for index in range(3):
        name = groups.nth(index).locator(".path").first.get_attribute("title").split("/")[0]
        groups.nth(index).get_by_text("Make it a class").click()
        page.keyboard.type(f"{name}\n")
        expect(groups.nth(index).locator(".example")).to_have_count(3)
    page.locator("#groups").evaluate("element => (element.scrollTop = 99)")
    page.click("[value=classes]")
    expect(groups.locator("h2 .clipped")).to_have_text([re.compile("brick|grass|gravel")] * 3)
    assert page.locator("#groups").evaluate("element => element.scrollTop") == 0
    rows = read_table(download_file(page, "classification"))
    assert [row["label"] for row in rows] == [Path(row["path"]).parent.name for row in rows]
    output = run("classify", "query.png", "--model", download_file(page, "classifier"), "--json")
    assert output.json[0]["label"] == "gravel"

    card = groups.first.locator(".card", has_text="confidence").first
    name = card.locator(".path").get_attribute("title")
    card.click()
    page.keyboard.press("2")
    expect(groups.nth(1).locator(".card", has_text=name)).to_contain_text("Example")


def test_search_by_click_box_and_file_follows_the_index(texture_page):
    page = texture_page
    open_view(page, "search")
    page.click("#index")
    page.wait_for_selector("#index-job[data-state=done]")
    matches = page.locator("#matches li")
    page.locator(".thumbnail").nth(2).click()
    expect(matches.first).to_contain_text("brick-03")
    matches.last.scroll_into_view_if_needed()
    drag_pointer(page, [(10, 10), (150, 140)])
    expect(page.locator("#query")).to_contain_text("a box of 141")
    expect(matches.first).to_be_in_viewport()
    page.set_input_files("#query-file", "query.png")
    expect(matches.first).to_contain_text("gravel")
    shutil.copy("query.png", "textures/added.png")
    page.click("#index")
    expect(matches.first).to_contain_text("added.png")
    expect(page.locator(".thumbnail", has_text="added.png")).to_be_attached()


def test_level_lines_follow_the_pointer(page):
    open_view(page, "shapes")
    drag_pointer(page, [(100, 60)])
    expect(page.locator("#shape-count")).to_contain_text("Pixel (100, 60)")
    tree = tx.tree_of_shapes("images/img1.png")
    area = tree.area[tree.node_of_pixel[60, 100]]
    expect(page.locator("#shapes tbody td").nth(2)).to_have_text(f"{area:,}")
