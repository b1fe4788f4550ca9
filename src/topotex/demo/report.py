"""Measure, search, classify and segment the samples, and write one HTML report."""

import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.classification.classifier import TextureClassifier
from topotex.demo.measurement import format_measurement, run_measurement
from topotex.demo.samples import MOSAIC_COUNT, SCRIBBLED_MOSAIC_COUNT, TEXTURES, write_samples
from topotex.features.image.describe import describe_many
from topotex.io.discovery import find_class_images
from topotex.io.image import ImageLike, open_image
from topotex.io.scribbles import read_scribbles
from topotex.io.truth import read_truth
from topotex.measure.fractions import compute_mean_iou, compute_scores, count_confusion
from topotex.reporting.html import encode_image_uri, write_html
from topotex.reporting.level_lines import build_display_tree, draw_level_lines
from topotex.reporting.overlays import render_overlay, render_rgb
from topotex.search.texture_index import TextureIndex
from topotex.segmentation.model import SegmentationModel
from topotex.segmentation.segmenter import segment

_MARKER_NAME = ".topotex-demo"
_MATCH_COUNT = 5
_LEVEL_COUNT = 3  # Gray levels whose level lines are drawn.
_MIN_SHAPE_AREA = 30  # Pixels.
_PREDICTION_STRIDE = 3  # The report shows every third prediction.


def run_demo(directory: Path, print_status: Callable[[str], None]) -> tuple[Path, str]:
    """Write the samples and the report into `directory`. Return its path, and a summary."""
    if any(directory.glob("*")) and not (directory / _MARKER_NAME).exists():
        raise TopotexError(f"{directory} contains other files: choose another directory with -o")
    directory.mkdir(parents=True, exist_ok=True)
    (directory / _MARKER_NAME).touch()
    print_status("generating sample images")
    write_samples(directory)
    # A process compiles one kernel at a time, so a second process shortens the first run.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        print_status("searching, classifying and segmenting")
        recognition = executor.submit(_run_recognition, directory)
        context = _run_segmentation(directory)
        print_status("measuring")
        context["measurement"] = measurement = run_measurement(directory / "cast-iron")
        context |= recognition.result()
    write_html(directory / "report.html", "demo.html.jinja", directory=directory, **context)
    return directory / "report.html", format_measurement(measurement)


def _run_recognition(directory: Path) -> dict[str, Any]:
    return _run_search(directory) | _run_classification(directory)


def _render_uri(image: ImageLike) -> str:
    return encode_image_uri(render_rgb(image))


def _run_search(directory: Path) -> dict[str, Any]:
    query = open_image(directory / "query.png")
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        TextureIndex(Path(temporary_directory, "index")) as index,
    ):
        index.add(directory / "textures")
        matches = index.search(query, k=_MATCH_COUNT)
    tree = build_display_tree(query, _LEVEL_COUNT, _MIN_SHAPE_AREA)
    return {
        "query_uri": _render_uri(query),
        "level_lines_uri": encode_image_uri(draw_level_lines(query, tree, side=0)),
        "matches": [(match, _render_uri(match.path)) for match in matches],
    }


def _run_classification(directory: Path) -> dict[str, Any]:
    paths, class_names = map(np.array, find_class_images(directory / "textures"))
    descriptors = describe_many(paths)
    train_indices = np.unique(class_names, return_index=True)[1]
    test_indices = np.delete(np.arange(len(paths)), train_indices)
    classifier = TextureClassifier().fit(descriptors[train_indices], class_names[train_indices])
    predicted = classifier.predict(descriptors)
    probabilities = classifier.predict_proba(descriptors).max(axis=1)
    return {
        "examples": [(class_names[index], _render_uri(paths[index])) for index in train_indices],
        "predictions": [
            (predicted[index], class_names[index], probabilities[index], _render_uri(paths[index]))
            for index in test_indices[::_PREDICTION_STRIDE]
        ],
        "correct_count": int((predicted == class_names)[test_indices].sum()),
        "test_count": len(test_indices),
    }


def _run_segmentation(directory: Path) -> dict[str, Any]:
    names = [f"mosaic-{number}.png" for number in range(1, MOSAIC_COUNT + 1)]
    images = [open_image(directory / "mosaics" / name) for name in names]
    scribbles = [
        read_scribbles(directory / "strokes" / names[index], images[index])
        for index in range(SCRIBBLED_MOSAIC_COUNT)
    ]

    def render_and_score(index: int, labels: Array) -> tuple[str, float | None]:
        truth = read_truth(directory / "truth" / names[index], images[index])
        uri = encode_image_uri(render_overlay(images[index], labels))
        return uri, compute_mean_iou(compute_scores([count_confusion(labels, truth)]))

    model = SegmentationModel().fit(images[:SCRIBBLED_MOSAIC_COUNT], scribbles)
    return {
        "textures": TEXTURES,
        "scribbles_uri": encode_image_uri(render_overlay(images[0], scribbles[0])),
        "interactive_result": render_and_score(0, segment(images[0], scribbles[0])),
        "model_results": [
            render_and_score(index, model.predict(images[index]))
            for index in range(SCRIBBLED_MOSAIC_COUNT, MOSAIC_COUNT)
        ],
    }
