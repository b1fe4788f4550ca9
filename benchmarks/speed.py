"""Speed and memory against peers: python -m benchmarks.speed DATA. Needs two idle cores."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import PIL.Image
from threadpoolctl import threadpool_limits

import topotex as tx
from benchmarks import recognition_peers
from benchmarks.common import (
    format_milliseconds,
    measure_extra_memory,
    measure_seconds,
    print_table,
    run_command,
    run_tables,
)
from benchmarks.segmentation_data import load_cases
from topotex.graph.adjacency import find_adjacent_regions
from topotex.graph.maxflow import find_min_cut
from topotex.graph.topology import build_graph
from topotex.io.discovery import find_images


def load_uiuc_images(options, count):
    paths = find_images(Path(options.data, "textures/uiuc-quarter"))
    return [tx.read_image(path) for path in paths[:: len(paths) // count]]


def build_large_case(options):
    """Return a mosaic of 36 UIUC images (11 megapixels), with scribbles on four of them."""
    images = load_uiuc_images(options, 36)
    scribbles = np.zeros((2880, 3840), np.uint8)
    for label in range(1, 5):
        scribbles[480 * label + 200 :][:7, 640 * label + 100 :][:, :400] = label
    return np.block([images[k : k + 6] for k in range(0, 36, 6)]), scribbles


def bind_inputs(function, inputs):
    return lambda: [function(each) for each in inputs]


def prepare_min_cuts(image):
    """Return a call of each solver, including graph construction, and the node count."""
    import maxflow

    regions = tx.log_superpixels(image, 1.6) - 1
    edges, lengths = find_adjacent_regions(regions)
    gray = np.bincount(regions.ravel(), image.ravel()) / np.bincount(regions.ravel())
    excess, weights = (gray - gray.mean()) / gray.std(), lengths / 20.0

    def run_peer():
        graph = maxflow.Graph[float](len(excess), len(edges))
        nodes = graph.add_nodes(len(excess))
        graph.add_edges(edges[:, 0], edges[:, 1], weights, weights)
        graph.add_grid_tedges(nodes, excess.clip(0), (-excess).clip(0))
        graph.maxflow()
        return graph.get_grid_segments(nodes)

    return (
        lambda: find_min_cut(build_graph(len(excess), edges), excess, weights),
        run_peer,
        len(gray),
    )


def generate_comparisons(options):
    """Yield each task's name, the peer's name, both functions, and the item count per call."""
    from pyriemann.geometry.distance import distance_riemann
    from skimage.segmentation import slic

    images, mosaic = load_uiuc_images(options, 10), build_large_case(options)[0]
    tree, describe = partial(tx.tree_of_shapes, n_jobs=1), partial(tx.describe, n_jobs=1)
    if find_spec("pylena"):  # Pylena and PyMaxflow have no wheels for Python 3.14.
        from pylena.morpho import tos

        for name, inputs in (("640x480", images), ("11 megapixels", [mosaic])):
            peer = bind_inputs(lambda image: tos(image, (0, 0)), inputs)
            yield f"Tree of shapes, {name}", "Pylena", bind_inputs(tree, inputs), peer, len(inputs)
    for name, peer in (
        ("LBP", recognition_peers.compute_lbp),
        ("DINOv2", recognition_peers.compute_dinov2),
    ):
        if name == "LBP" or options.network:
            yield (
                "`describe`, 640x480",
                name,
                bind_inputs(describe, images),
                bind_inputs(peer, images),
                10,
            )
    cases = [c for c in load_cases(options.data, "photos") if c.truth.size == 481 * 321][::4]
    photos, count = [case.image for case in cases], int(tx.log_superpixels(cases[0].image).max())
    both = (
        bind_inputs(tx.log_superpixels, photos),
        bind_inputs(lambda image: slic(image, count), photos),
    )
    yield "Superpixels, 481x321", "SLIC", *both, len(photos)
    a, b = (m @ m.mT for m in np.random.default_rng(0).normal(size=(2, 20_000, 5, 20)))
    both = partial(tx.forstner_distance, a, b), partial(distance_riemann, a, b)
    yield "Förstner distance, 20,000 pairs of 5x5", "pyRiemann", *both, 1
    if find_spec("maxflow"):
        *both, count = prepare_min_cuts(mosaic[:600, :620])
        yield f"Min-cut, {count:,} superpixels", "PyMaxflow", *both, 1


def print_peers_table(options):
    def compute_row(task, name, topotex_call, peer, count):
        topotex_seconds, peer_seconds = (
            measure_seconds(topotex_call, peer, rounds=3 if "11 mega" in task else 5) / count
        )
        return [
            task,
            format_milliseconds(topotex_seconds),
            name,
            format_milliseconds(peer_seconds),
            f"{peer_seconds / topotex_seconds:.1f}x",
        ]

    with threadpool_limits(1):
        rows = (compute_row(*comparison) for comparison in generate_comparisons(options))
        print_table(
            "Processor time, one thread", ["task", "topotex", "peer", "its time", "ratio"], rows
        )


def print_large_table(options):
    (image, scribbles), small = (
        build_large_case(options),
        load_cases(options.data, "patchwork", stride=6),
    )
    color = np.dstack([image, image[::-1], image[:, ::-1]])
    pixel_count = sum(case.image.size for case in small)
    tasks = {
        "tree": lambda pixels, scribbles, n: tx.tree_of_shapes(pixels, n_jobs=n),
        "describe": lambda pixels, scribbles, n: tx.describe(pixels, n_jobs=n),
    }

    def compute_row(name, task):
        (small_seconds,) = (
            measure_seconds(lambda: [task(*case[:2], 1) for case in small]) / pixel_count
        )
        runs = (partial(task, image, scribbles, n) for n in (1, 2))
        serial, parallel = measure_seconds(*runs, rounds=2, clock=time.perf_counter) / image.size
        peaks = (
            measure_extra_memory(partial(task, p, scribbles, 2)) / image.size
            for p in (image, color)
        )
        return [
            name,
            *(f"{1e9 * t:.0f}" for t in (small_seconds, serial, parallel)),
            *(f"{p:.0f}" for p in peaks),
        ]

    header = ["task", "ns a pixel, 512x512", "at 11 megapixels", "on two cores"]
    with threadpool_limits(1):
        rows = (compute_row(*task) for task in tasks.items())
        print_table("Large images", [*header, "bytes a pixel, gray", "color"], rows)


def print_process_table(options):
    def bind_python(*arguments):
        return partial(
            subprocess.run, [sys.executable, *arguments], check=True, capture_output=True
        )

    paths = find_images(Path(options.data, "textures/uiuc-quarter"))
    directory_runs = (partial(tx.describe_many, paths[::2], n_jobs=n) for n in (1, 2))
    serial, parallel = measure_seconds(*directory_runs, rounds=3, clock=time.perf_counter)
    rows = [
        [
            "A directory of 125 images, two cores",
            format_milliseconds(parallel),
            "one core",
            format_milliseconds(serial),
            f"{serial / parallel:.2f}x as fast",
        ]
    ]
    with tempfile.TemporaryDirectory() as temporary_directory:
        PIL.Image.open(paths[0]).save(image := f"{temporary_directory}/a.png")
        commands = ["--help"], ["describe", image, "-o", f"{temporary_directory}/a.csv"]
        runs = (
            bind_python("-c", "import numba"),
            *(bind_python("-m", "topotex", *arguments) for arguments in commands),
        )
        numba, *command_seconds = measure_seconds(*runs, rounds=9, clock=time.perf_counter)
        for arguments, topotex_seconds in zip(commands, command_seconds, strict=True):
            rows.append(
                [
                    f"`topotex {arguments[0]}`",
                    format_milliseconds(topotex_seconds),
                    "`import numba`",
                    format_milliseconds(numba),
                    f"{topotex_seconds / numba:.2f} of its time",
                ]
            )
        empty_cache = os.environ | {"NUMBA_CACHE_DIR": f"{temporary_directory}/cache"}
        cold, warm = (
            run_command("demo", cwd=temporary_directory, env=empty_cache)[0] for _ in range(2)
        )
        rows.append(
            [
                "`topotex demo`, first run",
                format_milliseconds(cold),
                "second run",
                format_milliseconds(warm),
                f"{cold - warm:.1f} s to compile",
            ]
        )
    print_table("Wall time", ["task", "time", "against", "its time", "result"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the directory that contains textures/ and scribbled/")
    parser.add_argument("--network", action="store_true", help="also time DINOv2")
    run_tables(
        parser,
        {"peers": print_peers_table, "large": print_large_table, "process": print_process_table},
    )


if __name__ == "__main__":
    main()
