"""The cost of rerunning a finished batch: python -m benchmarks.batch DATA."""

import argparse
import os
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import PIL.Image

import topotex as tx
from benchmarks.common import print_table, run_command, run_tables


def prepare_batch(options, directory):
    """Write random crops of the steel micrographs to images/, and a model for them."""
    root = options.data / "scribbled/steel"
    paths = sorted((root / "images").iterdir())
    images = list(map(tx.read_image, paths))
    scribbles = tx.read_image(root / "scribbles" / f"{paths[0].stem}.png")
    model = tx.SegmentationModel().fit([images[0]], [scribbles])
    model.save(directory / "model")
    model.predict(images[0])  # Loads the kernels.
    rng, side = np.random.default_rng(0), options.side
    (directory / "images").mkdir()
    for index, image in enumerate(islice(cycle(images), options.count)):
        y, x = rng.integers(0, np.subtract(image.shape[:2], side))
        crop = PIL.Image.fromarray(image[y : y + side, x : x + side])
        crop.save(directory / f"images/{index:04}.png", compress_level=1)
    return model


def read_clocks():
    """Return the wall time, and the processor time of this process and its children."""
    return np.array([time.perf_counter(), sum(os.times()[:4])])


def print_reruns(options, interface, run_once):
    """Print the times of a first run and of two reruns."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        model, times = prepare_batch(options, directory), {}
        for run_name in ("first run", "rerun", "second rerun"):
            start = read_clocks()
            run_once(directory, model)
            times[run_name] = read_clocks() - start
    print_table(
        f"{options.count:,} images of {options.side}x{options.side}, {interface}, all cores",
        ["run", "wall time", "processor time"],
        [
            [
                name,
                *map(
                    "{:.2f} s ({:.1%})".format, seconds, seconds / times["first run"], strict=True
                ),
            ]
            for name, seconds in times.items()
        ],
    )


def print_library_table(options):
    def run_once(directory, model):
        batch = tx.segment_files(directory / "images", model, directory / "results")
        assert len(batch.results) == options.count

    print_reruns(options, "segment_files", run_once)


def print_command_table(options):
    def run_once(directory, model):
        images, results = directory / "images", directory / "results"
        run_command("segment", images, "--model", directory / "model", "-o", results)

    print_reruns(options, "topotex segment, with its startup", run_once)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--count", type=int, default=1000, help="the number of images")
    parser.add_argument("--side", type=int, default=256, help="their side in pixels")
    run_tables(parser, {"library": print_library_table, "command": print_command_table})
