"""Cost of every function, command and web UI action: python -m benchmarks.everything.

The inputs include degenerate images. A cost per pixel that grows with the image size, or an input
that is much slower than the others, indicates a scaling defect.
"""

import argparse
import os
import tempfile
import time
from functools import partial
from itertools import cycle, product
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import skimage.data
import tifffile
from scipy import ndimage
from threadpoolctl import threadpool_limits

import topotex as tx
from benchmarks.common import (
    format_milliseconds,
    measure_extra_memory,
    measure_seconds,
    print_table,
    run_command,
    run_tables,
)
from topotex.io.scribbles import write_scribbles

SIZES = ((64, 64), (480, 640), (1520, 2024))
CONTENTS = {
    "texture": lambda y, x: skimage.data.gravel()[y % 512, x % 512] / 255,
    "noise": lambda y, x: np.random.default_rng(0).random(y.shape),
    "flat areas": lambda y, x: (y // 50 + x // 170) % 3 / 2,
    "ramp": lambda y, x: (y + 2 * x) / (y + 2 * x).max(),
    "checkerboard": lambda y, x: (y + x) % 2.0,
}
FORMATS = {
    "gray": lambda a: np.uint8(255 * a),
    "color": lambda a: np.uint8(255 * np.dstack([a, a[::-1], ndimage.shift(a, 3, order=0)])),
    "16-bit": lambda a: np.uint16(65535 * a),
    "float": np.float32,
}


def generate_case(shape, content, pixel_format):
    scribbles, (height, width) = np.zeros(shape, np.uint8), shape
    for label in (1, 2, 3):
        top, left = label * height // 4, (label - 1) * width // 3
        scribbles[top : top + 3, left : left + width // 4] = label
    return FORMATS[pixel_format](CONTENTS[content](*np.indices(shape))), scribbles


def generate_calls(image, scribbles, directory):
    """Yield each function's name and a call of it. A call may use the results of earlier calls."""
    tifffile.imwrite(path := directory / "a.tif", image)
    model, outputs = tx.SegmentationModel(), SimpleNamespace()
    blocks = np.add.outer(np.arange(len(image)) // 64 * 99, np.arange(image.shape[1]) // 64) + 1

    def bind_output(name, function, *arguments):
        return lambda: setattr(outputs, name, function(*arguments))

    def index_and_search():
        with tx.TextureIndex(Path(tempfile.mkdtemp(dir=directory), "index")) as index:
            index.add(path)
            index.search(image)

    yield "open_image", partial(tx.open_image, path)
    yield "tree_of_shapes", bind_output("tree", tx.tree_of_shapes, image)
    yield "tree.filter, .elongation", lambda: outputs.tree.filter(outputs.tree.area > 3).elongation
    yield "describe", partial(tx.describe, image)
    yield "describe, si", partial(tx.describe, image, "si")
    yield "describe, masked", partial(tx.describe, image, mask=blocks % 7 > 0)
    yield "describe_regions", partial(tx.describe_regions, image, blocks)
    yield "TextureDescriptor.transform", partial(tx.TextureDescriptor().transform, [path])
    yield "TextureIndex.add, .search", index_and_search
    yield "log_superpixels", bind_output("regions", tx.log_superpixels, image)
    yield "region_covariances", lambda: tx.region_covariances(image, outputs.regions)
    yield "Segmenter", bind_output("segmenter", tx.Segmenter, image)
    yield "Segmenter.segment", lambda: outputs.segmenter.segment(scribbles).uncertainty
    yield "segment, masked", partial(tx.segment, image, scribbles, mask=blocks % 7 > 0)
    yield "segment, covariance", partial(tx.segment, image, scribbles, "covariance")
    yield "SegmentationModel.fit", partial(model.fit, [image], [scribbles])
    yield "SegmentationModel.predict", partial(model.predict, image)
    yield "segment_files", lambda: tx.segment_files(path, model, tempfile.mkdtemp(dir=directory))
    yield "SegmentationModel.predict_proba", partial(model.predict_proba, image)

    # The brightest pixels are as fragmented as the content, which is the worst case for objects.
    gray = np.atleast_3d(image)[..., 0]
    labels = np.uint8(1) + (gray > np.quantile(gray, 0.7))
    yield "measure_objects", partial(tx.measure_objects, labels, image)
    yield "measure_objects, split", partial(tx.measure_objects, labels, split_touching=True)
    yield "sample_points", partial(tx.sample_points, [labels], 200)
    rows = tx.describe_many([image[:64, :64], skimage.data.brick()[:64, :64]])
    classifier, detector = tx.TextureClassifier().fit(rows, [1, 2]), tx.AnomalyDetector()
    yield "classify_tiles", partial(tx.classify_tiles, image, classifier, 64)
    yield "AnomalyDetector.fit", partial(detector.fit, [image])
    yield "AnomalyDetector.compute_anomaly_map", partial(detector.compute_anomaly_map, image)


def measure_pixel_costs(call, shape):
    """Return nanoseconds and peak bytes per pixel. A short call is timed again separately."""
    start = time.process_time()
    peak = measure_extra_memory(call)
    duration = time.process_time() - start
    if duration < 0.05:
        (duration,) = measure_seconds(call, rounds=1)
    return np.array([1e9 * duration, peak]) / np.prod(shape)


def print_functions_table(options):
    # Each content is tested in two formats, and each format on at least two contents.
    inputs, results = list(zip([*CONTENTS] * 2, cycle(FORMATS))), {}
    with mock.patch.dict(os.environ, OMP_NUM_THREADS="1"), threadpool_limits(1):
        for shape, kind in product([*SIZES[:2], *SIZES], inputs):  # Two rounds warm up.
            with tempfile.TemporaryDirectory() as temporary_directory:
                for name, call in generate_calls(
                    *generate_case(shape, *kind), Path(temporary_directory)
                ):
                    results.setdefault(name, {}).setdefault(shape, {})[kind] = measure_pixel_costs(
                        call, shape
                    )

    def compute_row(name, by_size):
        times = [[each[0] for each in by_size[shape].values()] for shape in SIZES]
        peak = max(each[1] for each in by_size[SIZES[2]].values())
        cells = (f"{np.median(each):,.0f} ({max(each):,.0f})" for each in times)
        return [f"`{name}`", *cells, ", ".join(inputs[np.argmax(times[2])]), f"{peak:.0f}"]

    header = ["function", *(f"{w}x{h}" for h, w in SIZES), "slowest when large", "bytes a pixel"]
    print_table(
        "Nanoseconds a pixel: median (worst)",
        header,
        (compute_row(*item) for item in results.items()),
    )


def print_rows_table(options):
    rng = np.random.default_rng(0)
    views = (
        skimage.data.gravel()[y : y + 64, x : x + 64] for y, x in rng.integers(0, 448, (50, 2))
    )
    descriptors = tx.describe_many(views)

    def compute_row(count):
        labels = np.arange(count) % 50
        rows = descriptors[labels] + 0.02 * rng.standard_normal(
            (count, descriptors.shape[1]), np.float32
        )
        a = rng.normal(size=(count, 5, 9))
        classifier, a, cells = tx.TextureClassifier(), a @ a.mT, [f"{count:,}"]
        calls = partial(classifier.fit, rows, labels), partial(classifier.predict_proba, rows)
        for call in (
            *calls,
            partial(tx.cluster_descriptors, rows),
            partial(tx.forstner_distance, a, a[::-1]),
            partial(tx.riemannian_mean, a),
        ):
            start = time.perf_counter()
            peak = measure_extra_memory(call)
            cells.append(f"{format_milliseconds(time.perf_counter() - start)}, {peak / 1e6:.0f} MB")
        return cells

    compute_row(50)  # Warm-up.
    header = ["rows", "`fit`", "`predict_proba`", "`cluster_descriptors`"]
    header += ["`forstner_distance`", "`riemannian_mean`"]
    print_table("Functions of rows", header, map(compute_row, (50, 5_000, 50_000)))


COMMANDS = (
    "describe images -o rows.csv",
    "index images --index db",
    "search images/a/0.tif --index db --html matches.html",
    "info --index db",
    "remove images/b --index db",
    "train images -o classifier",
    "classify images --model classifier",
    "evaluate images --splits 20",
    "segment images/a/0.tif --scribbles scribbles.png -o labels.png --save-model model",
    "segment images --model model -o results",
    "segment images/a/0.tif --model model -o polygons.geojson",
    "measure results -o objects.csv --html sizes.html",
    "sample results -o points.csv",
    "estimate points.csv",
    "cluster images -k 2 --html clusters.html",
    "classify images/a/0.tif --model classifier --tile 64 -o map.tif",
    "train images/b --anomaly -o detector",
    "detect images --model detector -o defects",
    "shapes images/a/0.tif -o lines.png",
)


def write_inputs(directory, shape):
    """Write four images with different contents and formats, in two classes."""
    for k, kind in enumerate(zip(CONTENTS, FORMATS, strict=False)):
        image, scribbles = generate_case(shape, *kind)
        (path := directory / "images" / "ab"[k // 2] / f"{k}.tif").parent.mkdir(
            parents=True, exist_ok=True
        )
        tifffile.imwrite(path, image)
    write_scribbles(directory / "scribbles.png", scribbles)


def print_by_size(title, measure_costs):
    columns = []
    for shape in SIZES:
        with tempfile.TemporaryDirectory() as temporary_directory:
            write_inputs(Path(temporary_directory), shape)
            columns.append(dict(measure_costs(Path(temporary_directory), shape)))
    rows = ([name, *(column[name] for column in columns)] for name in columns[0])
    print_table(title, ["", *(f"{w}x{h}" for h, w in SIZES)], rows)


def print_commands_table(options):
    def measure_costs(directory, shape):
        for command in COMMANDS:
            if command.startswith("estimate"):
                points = pd.read_csv(directory / "points.csv")
                points.assign(label=1).to_csv(directory / "points.csv", index=False)
            duration, peak = run_command(*command.split(), cwd=directory)
            yield f"`{command}`", f"{duration:.1f} s, {peak / 1e6:.0f} MB"

    print_by_size("Commands on a directory of four images", measure_costs)


def print_web_table(options):
    from benchmarks.web_ui import measure_actions, open_browser

    def measure_costs(directory, shape):
        for name, duration, peak in measure_actions(context, directory / "images", *shape[::-1]):
            yield name, f"{format_milliseconds(duration)}, {peak / 1e6:.0f} MB"

    with open_browser() as context:
        print_by_size("Web UI actions, including browser automation time", measure_costs)


def main():
    tables = {
        "functions": print_functions_table,
        "rows": print_rows_table,
        "commands": print_commands_table,
        "web": print_web_table,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    run_tables(parser, tables)


if __name__ == "__main__":
    main()
