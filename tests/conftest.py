"""Fixtures that the tests share."""

import json
import shutil
from typing import NamedTuple

import numpy as np
import PIL.Image
import pytest

import topotex as tx
from topotex.cli import main
from topotex.demo.samples import write_samples, write_textures


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def run(capsys):
    """Run the command line in this process: `run("shapes", path, "-o", output)`."""

    def run_command(*arguments):
        capsys.readouterr()
        code = 0
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as exit_request:
            code = exit_request.code or 0
        return CommandResult(code, *capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def texture_directory(tmp_path_factory):
    """Directories brick, grass and gravel, each with four images of 96x96. Shared: do not write."""
    directory = tmp_path_factory.mktemp("textures")
    write_textures(directory, per_class=4, side=96)
    return directory


@pytest.fixture(scope="session")
def demo_directory(tmp_path_factory):
    """The images that `topotex demo` writes. Shared: do not write."""
    directory = tmp_path_factory.mktemp("demo")
    write_samples(directory)
    return directory


@pytest.fixture
def workdir(demo_directory, tmp_path, monkeypatch):
    """A private copy of the demo's images, which is also the working directory."""
    shutil.copytree(demo_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def mosaic(demo_directory):
    """The demo's first mosaic, its scribbles and its ground truth."""
    parts = ("mosaics", "strokes", "truth")
    return [np.array(PIL.Image.open(demo_directory / part / "mosaic-1.png")) for part in parts]


@pytest.fixture(scope="session")
def mosaic_model(mosaic):
    return tx.SegmentationModel().fit([mosaic[0]], [mosaic[1]])


@pytest.fixture(
    params=[
        pytest.param(lambda a: a.astype(np.uint16) * 257, id="16-bit"),
        pytest.param(lambda a: a.astype(np.uint16) * 16, id="12-bit"),
        pytest.param(lambda a: a.astype(np.uint16) + 3000, id="dim"),
        pytest.param(lambda a: (a / 255).astype(np.float32), id="float32"),
        pytest.param(lambda a: a * 1e-9, id="tiny-float64"),
        pytest.param(lambda a: a.astype(">i4"), id="big-endian"),
        pytest.param(lambda a: np.asfortranarray(a.repeat(2, axis=1))[:, ::2], id="strided"),
        pytest.param(lambda a: np.broadcast_to(a, a.shape), id="read-only"),
        pytest.param(lambda a: np.dstack([a, a, a]), id="rgb"),
    ]
)
def container(request):
    """A function that converts a uint8 gray image to another dtype or memory layout."""
    return request.param
