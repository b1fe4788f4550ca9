"""Speed and memory of segmentation: python -m benchmarks.segmentation_speed DATA."""

import argparse
import time
from functools import partial

import numpy as np

import topotex as tx
from benchmarks.common import (
    format_milliseconds,
    measure_extra_memory,
    measure_seconds,
    print_table,
    run_tables,
)
from benchmarks.segmentation_data import FIELD_SETS, load_cases
from benchmarks.segmentation_methods import create_segmenter, train_model
from benchmarks.segmentation_peers import GrabCutSession, run_grabcut

_HEADER = ["work", "topotex", "peer", "its time", "ratio"]
_LARGE_SHAPE = (2880, 3840)


def compare_times(work, run_topotex, peer_name, run_peer, count=1):
    """Return a table row with both times, divided by `count`."""
    own, peer = measure_seconds(run_topotex, run_peer, rounds=3) / count
    times = format_milliseconds(own), format_milliseconds(peer)
    return [work, times[0], peer_name, times[1], f"{peer / own:.1f}x"]


def print_field_table(options):
    cases = [load_cases(options.data, name)[1] for name in FIELD_SETS]
    megapixel_count = sum(case.truth.size for case in cases) / 1e6

    def segment_cases(method):
        return [create_segmenter(method, c.image, n_jobs=1)(c.scribbles) for c in cases]

    def compute_row(peer):
        own_run, peer_run = (partial(segment_cases, method) for method in ("extended", peer))
        return compare_times("scribbles to labels", own_run, peer, peer_run, megapixel_count)

    peers = ["forest", "dinov2-bank"] if options.network else ["forest"]
    print_table("Field images, per megapixel", _HEADER, map(compute_row, peers))


def print_model_table(options):
    pairs = [load_cases(options.data, name)[:2] for name in FIELD_SETS]
    megapixel_count = sum(case.truth.size for _, case in pairs) / 1e6

    def prepare_run(method):
        models = [(train_model(method, [first], n_jobs=1), case) for first, case in pairs]
        return lambda: [predict(case.image) for predict, case in models]

    runs = prepare_run("extended"), prepare_run("forest")
    row = compare_times("applying a model", runs[0], "forest", runs[1], megapixel_count)
    print_table("Field images, per megapixel", _HEADER, [row])


def print_photos_table(options):
    cases = load_cases(options.data, "photos", stride=19)
    segmenters = [create_segmenter("extended", case.image, True, n_jobs=1) for case in cases]
    sessions = [GrabCutSession(case.image, case.scribbles).update_labels for case in cases]

    def segment_cases():
        return [tx.segment(*case[:2], connected=True, n_jobs=1) for case in cases]

    def update_cases(functions):
        return [function(case.scribbles) for function, case in zip(functions, cases, strict=True)]

    def restart_grabcut():
        return [run_grabcut(*case[:2]) for case in cases]

    update, update_grabcut = partial(update_cases, segmenters), partial(update_cases, sessions)
    comparisons = (
        ("first result", segment_cases, "GrabCut", restart_grabcut),
        ("each further stroke", update, "GrabCut, from the start", restart_grabcut),
        ("each further stroke", update, "GrabCut, one more iteration", update_grabcut),
    )
    print_table("Photographs", _HEADER, (compare_times(*c, len(cases)) for c in comparisons))


def print_large_table(options):
    """Enlarge a field image by reflection, and keep the scribbles in its first copy."""

    def generate_rows(name):
        image, scribbles, *_ = load_cases(options.data, name)[1]
        padding = [(0, a - b) for a, b in zip(_LARGE_SHAPE, scribbles.shape, strict=True)]
        large_image = np.pad(image, padding + [(0, 0)] * (image.ndim - 2), "symmetric")
        large_scribbles = np.pad(scribbles, padding)
        model = tx.SegmentationModel(scale=1).fit([image], [scribbles])
        tasks = {
            "segment": lambda pixels, labels, n: tx.segment(pixels, labels, scale=1, n_jobs=n),
            "predict": lambda pixels, _, n: model.predict(pixels, n_jobs=n),
        }
        for task_name, task in tasks.items():
            (small_seconds,) = measure_seconds(partial(task, image, scribbles, 1), rounds=3)
            runs = [partial(task, large_image, large_scribbles, n_jobs) for n_jobs in (1, 2)]
            large_seconds = measure_seconds(*runs, rounds=2, clock=time.perf_counter)
            times = [small_seconds / scribbles.size, *(large_seconds / large_scribbles.size)]
            cells = [f"{1e9 * seconds:.0f}" for seconds in times]
            peak = measure_extra_memory(runs[1]) / large_scribbles.size
            yield [f"{task_name}, {name}", *cells, f"{times[1] / times[2]:.2f}x", f"{peak:.0f}"]

    header = ["work", "ns a pixel", "at 11 megapixels", "on two cores", "speedup", "bytes a pixel"]
    rows = (row for name in ("membranes", "nuclei") for row in generate_rows(name))
    print_table("One large image", header, rows)


TABLES = {
    "field": print_field_table,
    "model": print_model_table,
    "photos": print_photos_table,
    "large": print_large_table,
}


def main():
    from threadpoolctl import threadpool_limits

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the directory that contains field/ and scribbled/")
    parser.add_argument("--network", action="store_true", help="also time DINOv2 with filters")
    with threadpool_limits(1):
        run_tables(parser, TABLES)


if __name__ == "__main__":
    main()
