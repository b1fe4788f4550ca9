"""Servers and browser actions, for the tests and the benchmark of the web UI."""

import multiprocessing
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
TIMEOUT_MS = 30_000


@contextmanager
def start_server(directory, *options):
    """Yield the process of `topotex ui`, and the URL that it printed."""
    command = [sys.executable, "-m", "topotex", "ui", str(directory), "--no-browser", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


def _run_forked_server(directory, connection):
    from topotex.web.app import run_server
    from topotex.web.state import AppState

    run_server(AppState(directory), 0, connection.send)


@contextmanager
def fork_server(directory):
    """Like `start_server`, but the imports are done once for all servers."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["topotex.web.app"])
    receiver, sender = context.Pipe(duplex=False)
    with receiver:
        with sender:
            (
                process := context.Process(target=_run_forked_server, args=[directory, sender])
            ).start()
        try:
            yield process, receiver.recv()
        finally:
            process.kill()
            process.join()


@contextmanager
def serve_in_thread(state):
    """Yield the URL of a server in this process, which saves the imports of a new one."""
    import uvicorn

    from topotex.web.app import create_app
    from topotex.web.security import Credentials

    credentials = Credentials()
    config = uvicorn.Config(create_app(state, credentials), log_level="error", ws="none")
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={credentials.token}"
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


def open_page(context, url):
    page = context.new_page()
    page.set_default_timeout(TIMEOUT_MS)
    page.goto(url)
    wait_for_image(page)
    return page


def wait_for_image(page):
    page.wait_for_selector("#stage[data-image]:not([data-image=''])", state="attached")


def wait_for_result(page, status="current"):
    page.wait_for_selector(f"#stage[data-result={status}]")


def read_state(page, expression):
    """Evaluate a JavaScript expression of the UI's `state`."""
    return page.evaluate(f"import('./static/core/state.js').then(({{ state }}) => {expression})")


def convert_to_screen(page, points):
    """Convert (x, y) image coordinates to those of the window."""
    camera, stage = read_state(page, "state.camera"), page.locator("#stage").bounding_box()
    left, top, scale = stage["x"] + camera["x"], stage["y"] + camera["y"], camera["scale"]
    return [(left + (x + 0.5) * scale, top + (y + 0.5) * scale) for x, y in points]


def drag_pointer(page, points, release=True):
    """Drag through (x, y) image coordinates."""
    first, *others = convert_to_screen(page, points)
    page.mouse.move(*first)
    page.mouse.down()
    for point in others:
        page.mouse.move(*point)
    if release:
        page.mouse.up()


def paint_stroke(page, label, points):
    page.keyboard.press(str(label))
    drag_pointer(page, points)


def open_view(page, mode):
    page.click(f"nav [value={mode}]")


def download_file(page, name):
    """Click the button `download-{name}`, and return the file's name in the working directory."""
    with page.expect_download() as event:
        page.click(f"#download-{name}")
    event.value.save_as(event.value.suggested_filename)
    return event.value.suggested_filename
