"""Present the results of `topotex evaluate` as JSON, text, plots and HTML."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from topotex.features.image.files import LabeledDescriptors
from topotex.io.atomic import write_atomically
from topotex.io.read_options import ReadOptions
from topotex.measure.recognition import Evaluation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_REPORTED_ERRORS = 18  # Misclassified samples in HTML and JSON.
_MAX_PRINTED_ERRORS = 5  # Misclassified samples in text.
_MAX_MATRIX_CLASSES = 30  # The HTML matrix shows the most confused classes.
_THUMBNAIL_SIDE = 400  # Pixels.


def serialize_evaluation(result: Evaluation, samples: LabeledDescriptors) -> dict[str, Any]:
    """Return the output of `topotex evaluate --json` for one method."""
    return {
        "recall": result.recall,
        "accuracy": {str(shots): accuracy for shots, accuracy in result.accuracy.items()},
        "recall_curve": result.recall_curve,
        "classes": result.classes,
        "confusion": result.compute_confusion_matrix(),
        "most_wrong": [
            {
                "path": samples.paths[error.sample_index],
                "sample": error.sample_index,
                "label": error.true_class,
                "taken_for": error.predicted_class,
                "share": error.error_rate,
            }
            for error in result.find_misclassifications()[:_MAX_REPORTED_ERRORS]
        ],
    }


def format_evaluations(results: Mapping[str, Evaluation], samples: LabeledDescriptors) -> str:
    """Return a table of all methods, and the most misclassified samples of the first."""
    first_method, first = next(iter(results.items()))
    lines = [f"{len(samples.paths)} samples of {len(first.classes)} classes", ""]
    lines.append(f"{'method':9}{'recall':>8}" + "".join(f"{k:>4}-shot" for k in first.accuracy))
    for method, result in results.items():
        cells = "".join(f"{accuracy:9.1%}" for accuracy in result.accuracy.values())
        lines.append(f"{method:9}{result.recall:8.1%}{cells}")
    if errors := first.find_misclassifications()[:_MAX_PRINTED_ERRORS]:
        lines += ["", f"most often wrong ({first_method}, {first.error_shot_count}-shot):"]
        lines += [
            f"{error.error_rate:5.0%} as {error.predicted_class}: "
            f"{samples.paths[error.sample_index]}"
            for error in errors
        ]
    return "\n".join(lines)


def plot_curves(results: Mapping[str, Evaluation]) -> Figure:
    """Plot the recall and accuracy curves, as in figure 3 of the first paper."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(10, 3.8), dpi=130, layout="constrained")
    left, right = figure.subplots(1, 2)
    for method, result in results.items():
        left.plot(np.arange(len(result.recall_curve)) + 1, 100 * result.recall_curve, label=method)
        right.plot(list(result.accuracy), 100 * np.array([*result.accuracy.values()]), "o-")
    left.set(title="Retrieval", xlabel="images retrieved", ylabel="mean recall (%)", ylim=(0, 102))
    right.set(title="Classification", xlabel="examples per class", ylabel="accuracy (%)")
    right.set_ylim(min(right.get_ylim()[0], 90), min(right.get_ylim()[1], 100.5))
    left.legend(loc="lower right", frameon=False)
    for axes in (left, right):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure


def write_curves(path: Path, results: Mapping[str, Evaluation]) -> None:
    """Write `plot_curves` in the format of the suffix of `path`."""
    with write_atomically(path) as temporary_path:
        plot_curves(results).savefig(temporary_path)


def write_evaluation_report(
    path: Path,
    title: str,
    results: Mapping[str, Evaluation],
    samples: LabeledDescriptors,
    read_options: ReadOptions,
) -> None:
    """Write HTML with the scores of all methods, and the errors of the first."""
    from topotex.reporting.html import encode_figure_uri, encode_image_uri, write_html
    from topotex.reporting.overlays import render_rgb

    method, first = next(iter(results.items()))
    counts = first.compute_confusion_matrix()
    rates = counts / counts.sum(axis=1, keepdims=True)
    confusion_by_class = rates.sum(axis=0) + 1 - 2 * rates.diagonal()
    displayed = np.sort(np.argsort(-confusion_by_class, kind="stable")[:_MAX_MATRIX_CLASSES])
    errors = []
    for error in first.find_misclassifications()[:_MAX_REPORTED_ERRORS]:
        pixels = render_rgb(samples.read_sample(error.sample_index, read_options))
        thumbnail = encode_image_uri(pixels, _THUMBNAIL_SIDE)
        errors.append((error, samples.paths[error.sample_index], thumbnail))
    write_html(
        path,
        "evaluation.html.jinja",
        name=title,
        sample_count=len(samples.paths),
        results=results,
        method=method,
        first=first,
        curves=encode_figure_uri(plot_curves(results)),
        classes=[first.classes[index] for index in displayed],
        rates=rates[np.ix_(displayed, displayed)].tolist(),
        errors=errors,
    )
