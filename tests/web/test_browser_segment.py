"""The Segment view, in Chromium."""

import shutil
from pathlib import Path

import PIL.Image
import pytest
from playwright.sync_api import expect

import topotex as tx
from web.api import LEFT_POINTS, RIGHT_POINTS, SHAPE, ApiClient, create_edit
from web.browser import (
    convert_to_screen,
    download_file,
    drag_pointer,
    open_page,
    paint_stroke,
    read_state,
    serve_in_thread,
    start_server,
    wait_for_image,
    wait_for_result,
)

pytestmark = pytest.mark.xdist_group("browser")


def paint_two_labels(page):
    paint_stroke(page, 1, LEFT_POINTS)
    paint_stroke(page, 2, RIGHT_POINTS)
    wait_for_result(page)


def read_overlay(page):
    return page.evaluate("document.getElementById('overlay').toDataURL()")


def test_painting_overlays_undo_and_eraser(page):
    paint_two_labels(page)
    labels = tx.read_image(download_file(page, "result"))
    expect(page.locator("#labels output").first).to_have_text(f"{100 * (labels == 1).mean():.1f}%")
    overlays = set()
    for key in "ousf":
        page.keyboard.press(key)
        wait_for_result(page)
        overlays.add(filled := read_overlay(page))
    assert len(overlays) == 4
    page.keyboard.press("Control+z")
    wait_for_result(page, "none")
    page.keyboard.press("Control+y")
    wait_for_result(page)
    assert read_overlay(page) == filled
    page.keyboard.press("e")
    drag_pointer(page, RIGHT_POINTS[:1])
    is_scribbled = tx.open_image(download_file(page, "strokes")).mask
    assert (is_scribbled[15, 140], is_scribbled[15, 15]) == (False, True)


def test_reload_keeps_the_view_and_the_undo_history(page):
    page.keyboard.press("ArrowDown")
    expect(page.locator("#stage")).to_have_attribute("data-image", "img2.png")
    page.click("label:has(#connected)")
    page.keyboard.press("c")
    page.locator("#white-level").fill("150")
    paint_two_labels(page)
    page.click("#clear")
    wait_for_result(page, "none")
    page.reload()
    wait_for_result(page, "none")
    expect(page.locator("#image-name")).to_have_text("img2.png")
    expect(page.locator("#connected")).to_be_checked()
    assert page.input_value("#white-level") == "150"
    page.click("#undo")
    wait_for_result(page)
    assert read_state(page, "state.strokes.scribbles.length") == 2


def test_open_tab_continues_after_a_restart(context, project_directory):
    with start_server(project_directory) as (_, url):
        page = open_page(context, url)
        paint_stroke(page, 1, LEFT_POINTS)
        expect(page.locator("#save-status")).to_have_text("Saved")
    paint_stroke(page, 2, RIGHT_POINTS)
    expect(page.locator("#save-status")).to_have_text("1 change not saved, retrying")
    with start_server(project_directory):
        wait_for_result(page)
    paint_stroke(page, 2, [(100, 50)])
    page.dblclick("#labels .name")
    page.keyboard.type("brick\n")
    expect(page.locator("#save-status")).to_have_text("2 changes not saved, retrying")
    expect(page.locator("#labels li").first).to_contain_class("unsaved")
    page.close()  # The next tab sends what this one could not.
    with start_server(project_directory) as (_, new_url):
        page = open_page(context, new_url)
        expect(page.locator("#save-status")).to_have_text("Saved")
    assert new_url != url
    client = ApiClient(project_directory).log_in()
    assert len(client.state.scribbles.get_strokes("img1.png")[0]) == 3
    assert client.state.labels.read_labels()[1].name == "brick"


def test_response_of_another_program_does_not_discard_a_stroke(page, client):
    page.route("**/api/edits/**", lambda route: route.fulfill(status=404, body="not found"))
    paint_stroke(page, 1, LEFT_POINTS)
    expect(page.locator("#save-status")).to_have_text("1 change not saved, retrying")
    page.unroute_all()
    expect(page.locator("#save-status")).to_have_text("Saved")
    assert client.state.scribbles.collect_used_values() == {1}


def test_second_tab_and_deleted_workspace(open_ui, project_directory):
    page, other_page = open_ui(), open_ui()
    paint_two_labels(page)
    wait_for_result(other_page)
    other_page.close()
    shutil.rmtree(project_directory / "topotex-work")
    wait_for_result(page, "none")
    paint_two_labels(page)
    assert read_state(page, "state.strokes.scribbles.length") == 2


def test_renaming_loses_no_click_or_key(page, client):
    names = page.locator("#labels .name")
    names.first.dblclick()
    page.keyboard.type("<b>brick</b>")
    page.locator("#labels li").last.get_by_label("Rename").click(delay=300)
    page.keyboard.type("em 12")
    page.click("#add-label")
    page.keyboard.type("pores")
    drag_pointer(page, LEFT_POINTS)
    expect(names).to_have_text(["<b>brick</b>", "em 12", "pores"])
    expect(page.locator("#save-status")).to_have_text("Saved")
    assert client.state.scribbles.collect_used_values() == {3}
    names.first.dblclick()
    page.keyboard.type("pores\n")
    expect(page.locator("#notices")).to_contain_text("Not saved")
    expect(names.first).to_have_text("<b>brick</b>")


def test_removed_label_stays_in_the_total(open_ui, client):
    client.update_label(3)
    edits = create_edit(1, LEFT_POINTS), create_edit(3, RIGHT_POINTS)
    client.post_edits("img1.png", *edits)
    client.run_job("train")
    client.post_edits("img1.png", {"hide": [edit["add"]["id"] for edit in edits], "shape": SHAPE})
    page = open_ui()
    wait_for_result(page)
    fractions = page.locator("#labels output").all_text_contents()
    page.locator("#labels li").last.get_by_label("Remove").click()
    expect(page.locator("#labels .name").last).to_have_text("Label 3 (removed)")
    expect(page.locator("#labels output")).to_have_text(fractions)
    page.click("#add-label")
    expect(page.locator("#labels li").last).to_have_attribute("data-value", "4")


def test_failed_result_is_retried_and_replaced_image_is_reopened(page, project_directory):
    failure = {"status": 400, "body": "no memory", "headers": {"X-Project-Id": "id"}}
    page.route("**/api/result?*", lambda route: route.fulfill(**failure))
    paint_stroke(page, 1, LEFT_POINTS)
    paint_stroke(page, 2, RIGHT_POINTS)
    wait_for_result(page, "none")
    expect(page.locator("#hint")).to_have_text("No memory")
    page.unroute_all()
    page.click("#retry-result")
    wait_for_result(page)
    PIL.Image.open(path := project_directory / "img1.png").resize((200, 120)).save(path)
    page.keyboard.press("u")
    expect(page.locator("#hint")).to_contain_text("was 160 × 96 pixels")  # noqa: RUF001
    assert read_state(page, "state.strokes.scribbles.length") == 0


def test_exclusion_tools(page):
    paint_two_labels(page)
    page.keyboard.press("x")
    drag_pointer(page, [(80, 10), (80, 30)])
    page.click("#exclude [value=all]")
    page.keyboard.press("r")
    drag_pointer(page, [(0, 90), (159, 95)])
    wait_for_result(page)
    labels = tx.read_image(download_file(page, "result"))
    assert (labels[20, 80], labels[90:].max(), labels[50:90].min()) == (0, 0, 1)
    page.keyboard.press("Control+z")
    wait_for_result(page)
    labels = tx.read_image(download_file(page, "result"))
    assert (labels[20, 80], labels[90:].min()) == (0, 1)


def test_narrow_window_arrow_keys_and_pinch(page, context):
    page.set_viewport_size({"width": 768, "height": 900})
    for mode in ("results", "count", "classify", "search", "shapes", "segment"):
        page.click(f"nav [value={mode}]")
        assert page.evaluate("document.documentElement.scrollWidth") == 768
    expect(page.locator("#apply")).to_be_in_viewport()
    page.wait_for_timeout(100)
    camera, ((x, y),) = read_state(page, "state.camera"), convert_to_screen(page, [(80, 48)])
    session = context.new_cdp_session(page)
    for event_type, offset in (("touchStart", 40), ("touchMove", 80), ("touchEnd", None)):
        points = [{"x": x + sign * offset, "y": y} for sign in (-1, 1)] if offset else []
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    zoomed = read_state(page, "state.camera")
    assert zoomed["scale"] == pytest.approx(2 * camera["scale"], rel=0.01)
    assert read_state(page, "state.strokes.scribbles.length") == 0
    page.keyboard.press("Shift+ArrowLeft")
    assert read_state(page, "state.camera.x") > zoomed["x"]


def test_page_channel_and_scale_bar(context, stack_directory):
    state = ApiClient(stack_directory).state
    with serve_in_thread(state) as url, open_page(context, url) as page:
        page.keyboard.press("ArrowRight")
        expect(page.locator("#page + output")).to_contain_text("1 of")
        page.select_option("#channel", label="texture")
        page.check("#analyze-channel")
        paint_two_labels(page)
        assert state.scribbles.list_scribbled_pages() == [("stack.ome.tif", 1)]
        assert state.settings.read_options.channel == "texture"
        length, unit = page.inner_text("#scale-bar span").split()
        expected_width = float(length) / 0.5 * read_state(page, "state.camera.scale")
        bar_width = page.locator("#scale-bar i").bounding_box()["width"]
        assert (bar_width, unit) == (pytest.approx(expected_width, abs=0.1), "µm")
        page.click("#pixel-size")
        page.keyboard.type("4 nm\n")
        expect(page.locator("#pixel-size")).to_have_text("4 nm per pixel")


def test_unusual_names_and_unreadable_files(open_ui, project_directory):
    name = "<img src=x onerror=alert(1)> 100% é#.png"
    Path("images/a long directory name").mkdir()
    shutil.copy("images/img1.png", f"images/{name}")
    shutil.copy("images/img1.png", "images/a long directory name/b-07.png")
    Path("images/bad.png").write_text("text")
    page = open_ui()
    page.evaluate("dispatchEvent(new Event('focus'))")
    page.locator(".thumbnail", has_text="onerror").click()
    expect(page.locator("#image-name")).to_have_text(name)
    file_name = page.locator(".thumbnail .path :last-child", has_text="b-07.png")
    assert file_name.evaluate("span => span.getBoundingClientRect().right") < 164
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#placeholder")).to_contain_text("cannot be opened")
    page.keyboard.press("ArrowDown")
    wait_for_image(page)
