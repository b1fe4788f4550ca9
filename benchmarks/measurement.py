"""Point count accuracy and object measurement speed: python -m benchmarks.measurement DATA."""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage import measure
from threadpoolctl import threadpool_limits

import topotex as tx
from benchmarks.common import (
    format_milliseconds,
    measure_seconds,
    print_table,
    run_command,
    run_tables,
)
from topotex.io.labels import write_label_tiles
from topotex.io.raster import Calibration

FIELD_SETS = ("superalloy", "membranes", "nuclei", "glands", "aerial")
TRAINING_INDICES = (0, 4, 8)
POINT_COUNT = 200
PREFIX_COUNT = 50
CELL_SIDE = 12  # Pixels per object along each axis, in the generated label images.
OBJECT_COUNTS = (6_250, 25_000, 100_000, 400_000)
PEER_OBJECT_COUNT = 6_250  # Unless --full is passed. The peer's time is linear in the count.
PEER_PROPERTIES = (
    "label",
    "area",
    "equivalent_diameter_area",
    "feret_diameter_max",
    "perimeter",
    "perimeter_crofton",
    "axis_major_length",
    "axis_minor_length",
    "orientation",
    "centroid",
    "intensity_mean",
    "bbox",
)


def load_predictions(options, set_name):
    """Return the predictions, masked where the truth is 0, and the truth of the test images."""
    directory = Path(options.data, "field", set_name)
    paths = sorted((directory / "images").iterdir())
    training_paths = [paths[index] for index in TRAINING_INDICES]
    test_paths = [path for path in paths if path not in training_paths]

    def read_labels(kind, image_paths):
        return [tx.read_image(directory / kind / f"{path.stem}.png") for path in image_paths]

    cache_path = options.cache and Path(options.cache, f"{set_name}.npz")
    if cache_path and cache_path.exists():
        predictions = list(np.load(cache_path).values())
    else:
        model = tx.SegmentationModel().fit(training_paths, read_labels("scribbles", training_paths))
        predictions = [model.predict(path) for path in test_paths]
        if cache_path:
            cache_path.parent.mkdir(parents=True, exist_ok=True)
            np.savez_compressed(cache_path, *predictions)
    truth = read_labels("truth", test_paths)
    return [labels * (true > 0) for labels, true in zip(predictions, truth, strict=True)], truth


def simulate_point_counts(predictions, truth, seed_count):
    """Return one set's row of the table. The truth supplies the label of each point."""
    true_pixels = np.concatenate([true[true > 0] for true in truth])
    classes, counts = np.unique(true_pixels, return_counts=True)
    expected, estimates = counts / counts.sum(), {POINT_COUNT: [], PREFIX_COUNT: []}
    for seed in range(seed_count):
        points = tx.sample_points(predictions, POINT_COUNT, seed)
        positions = zip(points.image_index, points.y, points.x, strict=True)
        observed = [truth[index][y, x] for index, y, x in positions]
        for count, rows in estimates.items():
            estimate = tx.estimate_fractions(points, observed[:count], classes=classes)
            rows.append([estimate.lower, estimate.fraction, estimate.upper])
    lower, fractions, upper = np.swapaxes(estimates[POINT_COUNT], 0, 1)
    prefix_lower, _, prefix_upper = np.swapaxes(estimates[PREFIX_COUNT], 0, 1)
    coverage = ((lower <= expected) & (expected <= upper)).mean(axis=0)
    random_fractions = np.random.default_rng(0).multinomial(POINT_COUNT, expected, 10_000)
    return 100 * np.array(
        [
            abs(estimate.predicted_fraction - expected).max(),
            abs(random_fractions / POINT_COUNT - expected).max(axis=1).mean(),
            abs(fractions - expected).max(axis=1).mean(),
            (upper - lower).mean() / 2,
            coverage.mean(),
            coverage.min(),
            ((prefix_lower <= expected) & (expected <= prefix_upper)).mean(),
        ]
    )


def print_points_table(options):
    rows = {
        name: simulate_point_counts(*load_predictions(options, name), options.seeds)
        for name in FIELD_SETS
    }
    rows["mean"] = np.mean(list(rows.values()), axis=0)
    header = ["set", "pixel counts", "random points", "topotex", "half-width", "coverage"]
    print_table(
        f"Largest error over labels with {POINT_COUNT} points, and 95% intervals, in percent",
        [*header, "of the worst label", f"at {PREFIX_COUNT} points"],
        ([name, *(f"{value:.2f}" for value in row)] for name, row in rows.items()),
    )


def generate_particles(count):
    """Return a uint8 label image with `count` separate random ellipses, and an intensity image."""
    rng, column_count = np.random.default_rng(0), 125
    y, x = np.indices((CELL_SIDE, CELL_SIDE)) - CELL_SIDE / 2
    angles, major, minor = rng.uniform((0, 3, 1.5), (np.pi, 5, 3), (1000, 3)).T[..., None, None]
    rotated = (x + 1j * y) * np.exp(1j * angles)
    templates = (np.hypot(rotated.real / major, rotated.imag / minor) < 1).astype(np.uint8)
    cells = templates[rng.integers(len(templates), size=(count // column_count, column_count))]
    labels = cells.swapaxes(1, 2).reshape(-1, column_count * CELL_SIDE)
    return labels, rng.integers(0, 256, labels.shape, np.uint8)


def print_objects_table(options):
    def compute_row(count):
        labels, image = generate_particles(count)
        start = time.process_time()
        assert len(tx.measure_objects(labels, image, n_jobs=1)) == count
        seconds = time.process_time() - start
        row = [f"{count:,}", format_milliseconds(seconds), f"{1e6 * seconds / count:.1f}"]
        if count > (100_000 if options.full else PEER_OBJECT_COUNT):
            return [*row, "", ""]
        start = time.process_time()
        measure.regionprops_table(measure.label(labels), image, PEER_PROPERTIES)
        peer_seconds = time.process_time() - start
        return [*row, format_milliseconds(peer_seconds), f"{peer_seconds / seconds:.0f}x"]

    with threadpool_limits(1):
        measure_seconds(partial(tx.measure_objects, *generate_particles(125)), rounds=1)
        header = ["objects", "topotex", "µs an object", "`regionprops_table`", "ratio"]
        print_table("Processor time, one thread", header, map(compute_row, OBJECT_COUNTS))


def print_large_table(options):
    """Measure tiled files of a periodic pattern, whose objects cross the tile boundaries."""
    side = 1024
    noise = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=(side, side)), 12, mode="wrap"
    )
    tile = (1 + (noise > noise.std())).astype(np.uint8)

    def compute_row(tile_count):
        with tempfile.TemporaryDirectory() as directory:
            path, shape = Path(directory, "labels.tif"), (side * tile_count,) * 2
            tiles = (tile for _ in range(tile_count**2))
            write_label_tiles(path, tiles, shape, side, np.uint8, Calibration())
            seconds, peak = run_command("measure", path, "-o", Path(directory, "objects.csv"))
            object_count = len(Path(directory, "objects.csv").read_text().splitlines()) - 1
        cells = f"{object_count:,}", f"{seconds:.1f} s", f"{peak / 1e6:.0f} MB"
        return [f"{np.prod(shape) / 1e6:,.0f}", *cells]

    header = ["megapixels", "objects", "wall time", "peak memory"]
    print_table("`topotex measure` on a tiled TIFF", header, map(compute_row, options.tiles))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the directory that contains field/")
    parser.add_argument("--seeds", type=int, default=300, help="samples for each set")
    parser.add_argument("--cache", help="a directory in which to keep the model's predictions")
    parser.add_argument("--full", action="store_true", help="time the peer on 100,000 objects")
    parser.add_argument(
        "--tiles", type=int, nargs="+", default=[8, 31], help="image sides, in tiles of 1024 pixels"
    )
    tables = {
        "points": print_points_table,
        "objects": print_objects_table,
        "large": print_large_table,
    }
    run_tables(parser, tables)


if __name__ == "__main__":
    main()
