"""The overhead of the backbone option: python -m benchmarks.backbone_speed DATA."""

import argparse
import time
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

import topotex as tx
from benchmarks.common import format_milliseconds, measure_seconds, print_table, run_tables
from benchmarks.segmentation_data import load_cases
from topotex.features.backbone import resolve_backbone
from topotex.io.discovery import find_images

_MODEL_ID = "facebook/dinov2-small"


def print_overhead_table(options):
    """Compare each task with its default variant plus the time spent inside the network."""
    backbone, forward_times = resolve_backbone(_MODEL_ID), []
    network = backbone.load_model()
    network.register_forward_pre_hook(lambda *_: forward_times.append(-time.process_time()))
    network.register_forward_hook(lambda *_: forward_times.append(time.process_time()))
    image, scribbles, *_ = load_cases(options.data, "membranes")[0]
    *good, test = find_images(Path(options.data, "defects/tile/good"))[:4]
    detectors = {b: tx.AnomalyDetector(backbone=b).fit(good) for b in (None, backbone)}
    tasks = {
        "`describe`": lambda b: tx.describe(image, backbone=b, n_jobs=1),
        "`segment`": lambda b: tx.segment(image, scribbles, backbone=b, n_jobs=1),
        "anomaly score": lambda b: detectors[b].compute_anomaly_score(test, n_jobs=1),
    }

    def compute_row(name, task):
        (default_seconds,) = measure_seconds(partial(task, None), rounds=3)
        task(backbone)
        forward_times.clear()
        start = time.process_time()
        task(backbone)
        seconds = time.process_time() - start, sum(forward_times), default_seconds
        return [name, *map(format_milliseconds, seconds), f"{seconds[0] / sum(seconds[1:]):.2f}"]

    with threadpool_limits(1):
        header = ["task", "with the backbone", "forward passes", "default", "ratio to their sum"]
        print_table("Processor time", header, (compute_row(*task) for task in tasks.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the directory that contains field/ and defects/")
    run_tables(parser, {"overhead": print_overhead_table})


if __name__ == "__main__":
    main()
