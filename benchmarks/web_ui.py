"""Latencies of the web UI, measured in Chromium: python -m benchmarks.web_ui."""

import argparse
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import PIL.Image
import skimage.data
from playwright.sync_api import sync_playwright

import topotex as tx
from benchmarks.common import (
    format_milliseconds,
    measure_seconds,
    print_table,
    read_memory,
    run_tables,
)
from tests.web.api import ApiClient, create_edit
from tests.web.browser import (
    CHROMIUM,
    drag_pointer,
    open_page,
    open_view,
    paint_stroke,
    start_server,
    wait_for_result,
)
from topotex.workflows.batch.stored_results import load_directory, read_results

COMPILATION_TIMEOUT_MS = 300_000
STROKE_COUNT = 9
POINT_COUNT = 30
USER_PAUSE_MS = 300  # Between strokes or points; a person is slower than this.

# Sets `window.latency` to a promise of the milliseconds from the next `eventType` to the frame in
# which a change of the DOM has made `selector` match.
_START_TIMER = """([eventType, selector]) => {
  const { promise, resolve } = Promise.withResolvers();
  window.latency = promise;
  let startTime;
  const recordStart = (event) => (startTime = event.timeStamp);
  addEventListener(eventType, recordStart, { once: true, capture: true });
  const hasMatch = ({ target, addedNodes }) =>
    [target, ...addedNodes].some((node) => node.matches?.(selector));
  const attributeFilter = ["data-result", "data-index"];
  new MutationObserver((records, observer) => {
    if (!startTime || !records.some(hasMatch)) return;
    observer.disconnect();
    requestAnimationFrame(() => resolve(performance.now() - startTime));
  }).observe(document.body, { subtree: true, childList: true, attributeFilter });
}"""


@contextmanager
def open_browser():
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=CHROMIUM)
        yield chromium.new_context(viewport={"width": 1280, "height": 800})


@contextmanager
def create_directory(width, height, image_count=1):
    """Yield a directory of identical images, each brick beside grass."""
    textures = skimage.data.brick(), skimage.data.grass()
    pixels = np.hstack([np.tile(texture, (6, 4))[:height, : width // 2] for texture in textures])
    with tempfile.TemporaryDirectory() as name:
        PIL.Image.fromarray(pixels).save(first_path := Path(name, "0.png"), compress_level=1)
        for index in range(1, image_count):
            Path(name, f"{index}.png").hardlink_to(first_path)
        yield Path(name)


def measure_latency(page, event_type, selector, action):
    """Return the seconds from the event that `action` causes until `selector` is displayed."""
    page.wait_for_timeout(USER_PAUSE_MS)
    page.evaluate(_START_TIMER, [event_type, selector])
    action()
    return page.evaluate("window.latency") / 1000


def run_batch(directory, width, height):
    """Scribble on the first image, segment all, and return the API client."""
    client, shape = ApiClient(directory).log_in(), (height, width)
    for label, x in ((1, width // 5), (2, 4 * width // 5)):
        points = [(x, height // 5), (x, 4 * height // 5)]
        client.post_edits("0.png", create_edit(label, points, shape=shape))
    client.run_job("apply")
    return client


def measure_stroke_row(context, width, height):
    latencies, library_times = [], []
    with (
        create_directory(width, height) as directory,
        start_server(directory) as (_, url),
        open_page(context, url) as page,
    ):
        page.wait_for_selector("#stage[data-result=none]", timeout=COMPILATION_TIMEOUT_MS)
        segmenter = tx.Segmenter(directory / "0.png")
        for index in range(STROKE_COUNT):
            x, y = width * (0.1 + index % 2 / 2), height * (index + 1) / (STROKE_COUNT + 2)
            page.keyboard.press(str(1 + index % 2))
            drag_pointer(page, [(x, y), (x + width / 4, y + 9)], release=False)
            selector = f"#stage[data-result={'current' if index else 'none'}]"
            latencies.append(measure_latency(page, "pointerup", selector, page.mouse.up))
            page.wait_for_timeout(USER_PAUSE_MS)
            scribbles = np.array(PIL.Image.open(directory / "topotex-work/strokes/0.png.png"))
            library_times.append(time_action(partial(segmenter.segment, scribbles)))
    latencies, library_times = np.array(latencies[2:]), np.array(library_times[2:])
    medians = map(np.median, (latencies, library_times, latencies - library_times))
    return [f"{width}x{height}", *map(format_milliseconds, medians)]


def print_stroke_table(_):
    with open_browser() as context:
        print_table(
            "From the end of a stroke to its overlay (medians)",
            ["image", "in the browser", "library alone", "difference"],
            (measure_stroke_row(context, *size) for size in ((640, 480), (1000, 1000))),
        )


def print_count_table(_):
    with create_directory(1000, 1000, 4) as directory, open_browser() as context:
        run_batch(directory, 1000, 1000).run_job("count", "count", point_count=POINT_COUNT + 1)
        with start_server(directory) as (_, url), open_page(context, url) as page:
            open_view(page, "count")
            page.wait_for_selector("#point[data-index='0']")
            press_key = partial(page.keyboard.press, "1")
            latencies = [
                measure_latency(page, "keydown", f"#point[data-index='{index + 1}']", press_key)
                for index in range(POINT_COUNT)
            ]
    row = ["1000x1000", *map(format_milliseconds, (np.median(latencies), max(latencies)))]
    print_table("From a key to the next point", ["image", "median", "maximum"], [row])


def replicate_result(client, row_count):
    """Link the first image and its result `row_count` times, which is faster than segmenting."""
    root, results = client.state.directory.root, load_directory(client.state.results.directory)
    record = results.records["0.png"]
    for index in range(1, row_count):
        (path := root / f"{index}.png").hardlink_to(root / "0.png")
        files = {role: file.replace("/0.", f"/{index}.") for role, file in record.files.items()}
        digests = {}
        for role, file in files.items():
            (results.path / file).hardlink_to(results.path / record.files[role])
            digests[file] = record.file_digests[record.files[role]]
        results.records[path.name] = replace(
            record,
            name=path.name,
            stem=path.stem,
            input_paths=(str(path),),
            files=files,
            file_digests=digests,
        )
    results.save_records()
    time.sleep(2)  # Digests are cached only for files that are at least this old.
    client.run_job("apply")
    assert len(read_results(results.path).current_results) == row_count


def print_results_table(_):
    row_count = 10_000
    with create_directory(128, 96) as directory, open_browser() as context:
        replicate_result(run_batch(directory, 128, 96), row_count)
        with start_server(directory) as (_, url), open_page(context, url) as page:
            wait_for_result(page)
            latencies = []
            for _ in range(4):
                click_tab = partial(open_view, page, "results")
                latencies.append(measure_latency(page, "click", "#results-rows tr", click_tab))
                open_view(page, "segment")
                page.reload()
                wait_for_result(page)
    row = [f"{row_count:,}", *map(format_milliseconds, (latencies[0], np.median(latencies[1:])))]
    print_table(
        "From a click to the Results view", ["rows", "after a restart", "after a reload"], [row]
    )


def print_startup_table(_):
    def measure_startup_row(context, image_count):
        def open_ui():
            with start_server(directory) as (_, url), open_page(context, url):
                pass

        with create_directory(640, 480, image_count) as directory:
            seconds = measure_seconds(open_ui, rounds=3, clock=time.perf_counter)
        return [f"{image_count:,}", format_milliseconds(*seconds)]

    with open_browser() as context:
        rows = (measure_startup_row(context, image_count) for image_count in (10, 10_000))
        print_table("From the command to the first image", ["images", "time"], rows)


def time_action(action):
    start_time = time.perf_counter()
    action()
    return time.perf_counter() - start_time


def measure_actions(context, directory, width, height):
    """Yield each action's name and seconds, and the server's peak bytes until then.

    The first image of `directory` is `width` by `height`.
    """
    with start_server(directory) as (process, url), open_page(context, url) as page:
        page.set_default_timeout(COMPILATION_TIMEOUT_MS)
        wait_for_result(page, "none")
        for name, action, selector in list_actions(page, width, height):
            seconds = time_action(action) + time_action(partial(page.wait_for_selector, selector))
            if name:
                yield name, seconds, read_memory("VmHWM", process.pid)


def list_actions(page, width, height):
    """Return (name, action, selector that matches after it); an unnamed one only prepares."""
    left_points = [(width / 9, height / 3), (width / 3, height / 2)]
    right_points = [(width * 0.6, height / 3), (width * 0.9, height / 2)]
    box_corners = [(width * 0.55, height * 0.2), (width * 0.95, height * 0.8)]
    result, no_result = "#stage[data-result=current]", "#stage[data-result=none]"
    overlay_names = "uncertainty", "superpixels", "fill"
    return [
        ("open", page.reload, no_result),
        ("", partial(paint_stroke, page, 1, left_points), no_result),
        ("stroke", partial(paint_stroke, page, 2, right_points), result),
        *((name, partial(page.keyboard.press, name[0]), result) for name in overlay_names),
        ("undo", partial(page.click, "#undo"), no_result),
        ("redo", partial(page.click, "#redo"), result),
        ("train", partial(page.click, "#train"), "#download-model:enabled"),
        ("apply", partial(page.click, "#apply"), "#open-results"),
        ("results", partial(page.click, "#open-results"), "#results-rows tr"),
        ("objects", partial(page.click, "#measure-objects"), "#download-objects:enabled"),
        ("", partial(open_view, page, "count"), "#start-count"),
        ("first point", partial(page.click, "#start-count"), "#point[data-index]"),
        ("", partial(open_view, page, "search"), "#index"),
        ("index", partial(page.click, "#index"), "#index-job[data-state=done]"),
        ("search", partial(drag_pointer, page, box_corners), "#matches li"),
        ("level lines", partial(open_view, page, "shapes"), "#shape-count:not(:empty)"),
    ]


def main():
    tables = {
        "stroke": print_stroke_table,
        "count": print_count_table,
        "results": print_results_table,
        "startup": print_startup_table,
    }
    run_tables(argparse.ArgumentParser(description=__doc__), tables)


if __name__ == "__main__":
    main()
