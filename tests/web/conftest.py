"""Small projects, an API client, and a browser."""

import numpy as np
import PIL.Image
import pytest
import tifffile

from web.api import SHAPE, ApiClient, create_mosaic
from web.browser import CHROMIUM, TIMEOUT_MS, open_page, serve_in_thread

BOUNDARY_COLUMNS = {"img1.png": 80, "img2.png": 50, "img10.png": 110}


@pytest.fixture(autouse=True)
def isolate_session_files(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def project_directory(tmp_path, monkeypatch):
    """A directory of three mosaics. Its parent is the working directory."""
    monkeypatch.chdir(tmp_path)
    (directory := tmp_path / "images").mkdir()
    for index, (name, column) in enumerate(BOUNDARY_COLUMNS.items()):
        PIL.Image.fromarray(create_mosaic(column, 100 * index)).save(directory / name)
    return directory


@pytest.fixture
def client(project_directory):
    return ApiClient(project_directory).log_in()


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    """Chromium, started after the kernels are compiled so that no wait includes a compilation."""
    if not CHROMIUM:
        pytest.skip("the web UI's tests need Chromium, which is not installed")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=TIMEOUT_MS)

    directory = tmp_path_factory.mktemp("compilation")
    PIL.Image.fromarray(create_mosaic(80)).save(directory / "img1.png")
    client = ApiClient(directory).log_in()
    client.paint_two_labels()
    for method in ("extended", "covariance"):
        client.get_label_map("img1.png", method=method, connected=True)
    client.run_job("apply")
    client.run_job("objects", "objects")
    client.run_job("index", "index")
    client.get("/api/shapes?key=img1.png&x=0&y=0")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def context(browser):
    errors = []
    with browser.new_context(viewport={"width": 1280, "height": 800}, has_touch=True) as context:
        context.on("weberror", lambda error: errors.append(error.error.stack))
        yield context
    assert not errors


@pytest.fixture
def open_ui(context, client):
    """A function that opens the UI on the state of `client`, after a test has prepared it."""
    with serve_in_thread(client.state) as url:
        yield lambda: open_page(context, url)
        for page in context.pages:
            page.close()


@pytest.fixture
def page(open_ui):
    return open_ui()


@pytest.fixture
def stack_directory(tmp_path):
    """A directory with one stack of three pages, whose second channel has the mosaics."""
    (directory := tmp_path / "stacks").mkdir()
    textures = [create_mosaic(column, 100 * index) for index, column in enumerate((50, 80, 110))]
    noise = np.random.default_rng(0).integers(0, 256, (3, *SHAPE), np.uint8)
    metadata = {"axes": "ZCYX", "Channel": {"Name": ["noise", "texture"]}}
    metadata |= {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(directory / "stack.ome.tif", np.stack([noise, textures], 1), metadata=metadata)
    return directory
