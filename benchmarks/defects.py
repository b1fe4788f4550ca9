"""Defect detection: python -m benchmarks.defects DATA [--tables ...] [--methods ...].

DATA/defects has one directory for each set, with good/, test/ and truth/. A test image is
defective if truth/ has its mask.
"""

import argparse
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import PIL.Image
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

import topotex as tx
from benchmarks.common import measure_extra_memory, measure_seconds, print_table, run_tables
from benchmarks.defects_peers import AnomalyDino, PatchCore
from benchmarks.defects_planted import generate_planted_sets

BACKBONE = "facebook/dinov2-small"
PIXEL_STRIDE = 4
TIMED_IMAGE_COUNT = 4  # From each set.


class Topotex:
    def __init__(self, backbone=None):
        self.detector = tx.AnomalyDetector(backbone=backbone)

    def fit(self, images):
        self.threshold = self.detector.fit(images, n_jobs=1).threshold
        return self

    def compute_map_and_score(self, image):
        anomaly_map = self.detector.compute_anomaly_map(image, n_jobs=1)
        return anomaly_map, anomaly_map.max()


METHODS = {
    "patchcore": PatchCore,
    "anomalydino": AnomalyDino,
    "topotex": Topotex,
    "backbone": partial(Topotex, BACKBONE),
}


def list_data_sets(options):
    return sorted(path for path in (options.data / "defects").iterdir() if path.is_dir())


def read_images(directory):
    return {path.stem: tx.read_image(path) for path in sorted(directory.iterdir())}


def read_data_set(directory):
    """Return the good images, the test images and their masks."""
    good_images, images, masks = (read_images(directory / n) for n in ("good", "test", "truth"))
    truths = [masks.get(stem, np.zeros(image.shape[:2])) > 0 for stem, image in images.items()]
    return list(good_images.values()), list(images.values()), truths


def evaluate_method(name, good_images, images, truths):
    """Return image AUROC, pixel AUROC, false alarm rate and detection rate, in percent.

    A peer gets the best of its image scores on each set.
    """
    method = METHODS[name]().fit(good_images)
    scores, pixel_scores, pixel_labels = [], [], []
    for image, truth in zip(images, truths, strict=True):
        anomaly_map, score = method.compute_map_and_score(image)
        scores.append(score)
        pixel_scores.append(anomaly_map[::PIXEL_STRIDE, ::PIXEL_STRIDE].ravel())
        pixel_labels.append(truth[::PIXEL_STRIDE, ::PIXEL_STRIDE].ravel())
    is_defective = np.array([truth.any() for truth in truths])
    rates = [np.nan, np.nan]  # The peers define no threshold.
    if hasattr(method, "threshold"):
        is_flagged = np.array(scores) > method.threshold
        rates = [is_flagged[~is_defective].mean(), is_flagged[is_defective].mean()]
    pixel_auroc = roc_auc_score(np.concatenate(pixel_labels), np.concatenate(pixel_scores))
    columns = np.reshape(scores, (len(images), -1)).T
    image_auroc = max(roc_auc_score(is_defective, column) for column in columns)
    return 100 * np.array([image_auroc, pixel_auroc, *rates])


def print_accuracy_table(options):
    directories = list_data_sets(options)

    def generate_rows():
        for name in options.methods:
            results = [evaluate_method(name, *read_data_set(path)) for path in directories]
            set_names = [*(directory.name for directory in directories), "mean"]
            for set_name, values in zip(set_names, [*results, np.mean(results, 0)], strict=True):
                yield [name, set_name, *("" if np.isnan(v) else f"{v:.1f}" for v in values)]

    header = ["method", "set", "image AUROC", "pixel AUROC", "good flagged", "defective flagged"]
    print_table("Defects (%)", header, generate_rows())


def print_planted_table(options):
    data_sets = list(generate_planted_sets(options.data))

    def generate_rows():
        for name, zoom in product(options.methods, sorted({zoom for zoom, _ in data_sets})):
            results = [evaluate_method(name, *data)[:2] for z, data in data_sets if z == zoom]
            yield [name, f"{zoom}x", *(f"{value:.1f}" for value in np.mean(results, 0))]

    header = ["method", "magnification", "image AUROC", "pixel AUROC"]
    print_table("Defects planted in Brodatz plates (%)", header, generate_rows())


def fit_for_timing(name, good_images):
    """Fit on four images. A peer's memory is repeated to the size that a full fit gives it."""
    method = METHODS[name]()
    if isinstance(method, Topotex):
        return method.fit(good_images[:4])
    rows = np.concatenate([np.vstack(method.compute_features(i)) for i in good_images[:4]])
    area_ratio = sum(i.size for i in good_images) / sum(i.size for i in good_images[:4])
    row_count = getattr(method, "coreset_size", round(len(rows) * area_ratio))
    return method.set_memory(np.resize(rows, (row_count, rows.shape[1])))


def print_speed_table(options):
    """Time each method on the same test images, on one thread."""
    if set(options.methods) != {"topotex"}:
        import torch

        torch.set_num_threads(1)
    seconds, pixel_count = np.zeros(len(options.methods)), 0

    def score_images(method, images):
        for image in images:
            method.compute_map_and_score(image)

    for directory in list_data_sets(options):
        good_images = list(read_images(directory / "good").values())
        images = list(read_images(directory / "test").values())
        images = images[:: len(images) // TIMED_IMAGE_COUNT][:TIMED_IMAGE_COUNT]
        methods = [fit_for_timing(name, good_images) for name in options.methods]
        with threadpool_limits(1):
            calls = [partial(score_images, method, images) for method in methods]
            seconds += measure_seconds(*calls, rounds=1)
        pixel_count += sum(image.shape[0] * image.shape[1] for image in images)
    rows = [
        [name, 1e6 * value / pixel_count, f"{value / seconds.min():.1f}x"]
        for name, value in zip(options.methods, seconds, strict=True)
    ]
    print_table("Scoring time", ["method", "CPU s per megapixel", "relative time"], rows)


def print_scaling_table(options):
    """Fit on growing numbers of 384x384 RGB files, and score one large image."""
    generator, detector, rows = np.random.default_rng(0), tx.AnomalyDetector(), []

    def add_row(work, function):
        start = time.process_time()
        byte_count = measure_extra_memory(function)
        rows.append([work, f"{time.process_time() - start:.1f}", f"{byte_count / 1e6:.0f}"])

    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{number}.bmp") for number in range(50)]
        for path in paths:
            PIL.Image.fromarray(generator.integers(90, 160, (384, 384, 3), np.uint8)).save(path)
        detector.fit(paths[:4])  # Compiles the kernels.
        for count in (100, 1000):
            images = paths * (count // len(paths))
            add_row(f"fit on {count} images", partial(detector.fit, images, n_jobs=1))
    image = generator.integers(90, 160, (4000, 6000, 3), np.uint8)
    add_row("score 24 megapixels", partial(detector.compute_anomaly_map, image, n_jobs=1))
    print_table("Scaling", ["work", "CPU s", "extra memory (MB)"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    tables = {
        "accuracy": print_accuracy_table,
        "planted": print_planted_table,
        "speed": print_speed_table,
        "scaling": print_scaling_table,
    }
    run_tables(parser, tables)


if __name__ == "__main__":
    main()
