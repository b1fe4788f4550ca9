"""A real cluster of processes on loopback."""

import os
import signal
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from distributed import LocalCluster

import topotex as tx
from topotex._core import dask_executor
from topotex._core.parallel import map_files
from topotex.io.discovery import find_images

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


def test_commands_match_threaded_results(cluster, workdir, run, mosaic, mosaic_model):
    Path("textures/bad.png").write_text("text")
    mosaic_model.save("model")
    tifffile.imwrite("large.tif", mosaic[0])
    run("train", "textures", "-o", "classifier")
    results = []
    for name, options in (("a", []), ("b", ["--scheduler", cluster.scheduler_address])):
        outcomes = [
            run("describe", "textures", *options),
            run("classify", "textures", "--model", "classifier", *options),
        ]
        assert all(outcome.code == 1 and "bad.png" in outcome.err for outcome in outcomes)
        run("index", "textures", "--index", f"{name}.db", *options)
        run("segment", "mosaics", "--model", "model", "-o", name, *options)
        run(
            "segment", "large.tif", "--model", "model", "-o", f"{name}.tif", "--tile", 256, *options
        )
        matches = run("search", "query.png", "--index", f"{name}.db", "--json").json
        files = [Path(file).read_bytes() for file in (f"{name}/fractions.csv", f"{name}.tif")]
        results.append([[outcome.out for outcome in outcomes], matches, files])
    assert results[0] == results[1]


def test_tile_maps_match_threaded_results(cluster, workdir, run, mosaic):
    tifffile.imwrite("large.tif", np.tile(mosaic[0], (1, 5))[:192])
    run("train", "textures", "-o", "classifier")
    results = []
    for name, options in (("a", []), ("b", ["--scheduler", cluster.scheduler_address])):
        command = "classify", "--model", "classifier", "--tile", 192, *options
        assert run(*command, "large.tif", "-o", f"{name}.tif").code == 0
        assert run(*command, "mosaics", "-o", name).code == 0
        files = f"{name}.tif", f"{name}-fractions.csv", f"{name}/fractions.csv"
        results.append([Path(file).read_bytes() for file in files])
    assert results[0] == results[1]


def test_results_are_complete_after_a_worker_is_killed(cluster, demo_directory):
    paths = find_images(demo_directory / "textures") * 4
    worker = next(iter(cluster.workers.values()))

    def generate_paths():
        yield from paths[:100]
        os.kill(worker.pid, signal.SIGKILL)
        yield from paths[100:]

    with cluster.get_client() as client:
        assert np.array_equal(
            tx.describe_many(generate_paths(), executor=client), tx.describe_many(paths)
        )


def test_file_that_kills_workers_is_reported_as_failure(cluster):
    def process_file(path):
        import os
        import time

        if path.name == "fatal":
            time.sleep(2)  # A nanny does not restart a worker that exits while it is starting.
            os._exit(1)
        return path.name

    with dask_executor.connect_to_scheduler(cluster.scheduler_address) as executor:
        results = dict(
            map_files(process_file, [Path("a"), Path("fatal"), Path("b")], executor=executor)
        )
    assert (results[Path("a")], results[Path("b")]) == ("a", "b")
    assert "died" in results[Path("fatal")].message


def test_missing_scheduler_or_dask_has_actionable_error(workdir, run, monkeypatch):
    monkeypatch.setattr(dask_executor, "CONNECT_TIMEOUT_SECONDS", 0.5)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        command = (
            "describe",
            "query.png",
            "--scheduler",
            f"tcp://127.0.0.1:{reserved.getsockname()[1]}",
        )
        assert "dask scheduler" in run(*command).err
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "`cluster` extra" in run(*command).err
