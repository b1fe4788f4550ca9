"""Summarize the results of an inspection, for the terminal and for the HTML report."""

from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from topotex.anomaly.evaluation import compute_image_auroc, compute_pixel_auroc
from topotex.reporting.defects import InspectedImage, write_inspection_report
from topotex.workflows.batch.stored_results import StoredBatch, StoredResult

_get_score = attrgetter("score")


class Evaluation(NamedTuple):
    """A comparison with the ground truth. An AUROC is None unless both classes occur."""

    image_auroc: float | None
    pixel_auroc: float | None
    good_count: int
    false_alarm_count: int
    defective_count: int
    detected_count: int


def rank_images(batch: StoredBatch) -> list[InspectedImage]:
    """Return each image, or the worst page of each stack, with the highest score first."""
    images = (max(_describe_pages(result), key=_get_score) for result in batch.current_results)
    return sorted(images, key=_get_score, reverse=True)


def _describe_pages(result: StoredResult) -> list[InspectedImage]:
    return [
        InspectedImage(
            f"{result.name}, page {values['page']}" if "page" in values else result.name,
            values["score"],
            values["is_anomalous"],
            comparison and comparison["is_defective"],
            result.files["heatmaps"],
        )
        for values, comparison in zip(result.rows, result.scores, strict=True)
    ]


def evaluate_batch(batch: StoredBatch) -> Evaluation | None:
    """Return the evaluation of the pages that have ground truth, or None if none has."""
    if not (results := [result for result in batch.current_results if result.scores[0]]):
        return None
    images = [page for result in results for page in _describe_pages(result)]
    comparisons = [comparison for result in results for comparison in result.scores]
    good = [image.is_anomalous for image in images if not image.is_defective]
    defective = [image.is_anomalous for image in images if image.is_defective]
    return Evaluation(
        compute_image_auroc([i.score for i in images], [bool(i.is_defective) for i in images]),
        compute_pixel_auroc(
            [comparison["good_histogram"] for comparison in comparisons],
            [comparison["defect_histogram"] for comparison in comparisons],
        ),
        len(good),
        sum(good),
        len(defective),
        sum(defective),
    )


def format_summary(batch: StoredBatch) -> list[str]:
    """Return sentences on the failed images, the data bars and the evaluation."""
    rows = [row for result in batch.current_results for row in result.rows]
    settings = batch.settings
    lines = [
        f"Failed inspection: {sum(row['is_anomalous'] for row in rows)} of {len(rows)} images, at "
        f"the threshold {settings['threshold']:.2f} "
        f"(expected false alarm rate {100 * settings['false_alarm_rate']:g}%)."
    ]
    if data_bar_count := sum(bool(row["data_bar_row_count"]) for row in rows):
        lines.append(f"A data bar was excluded from {data_bar_count} of {len(rows)} images.")
    if evaluation := evaluate_batch(batch):
        image_auroc, pixel_auroc = (
            "undefined" if value is None else f"{100 * value:.1f}%"
            for value in (evaluation.image_auroc, evaluation.pixel_auroc)
        )
        lines += [
            f"Image AUROC {image_auroc}, pixel AUROC {pixel_auroc}.",
            f"Detected {evaluation.detected_count} of {evaluation.defective_count} defective "
            f"images, with false alarms on {evaluation.false_alarm_count} of "
            f"{evaluation.good_count} good images.",
        ]
    return lines


def write_report(batch: StoredBatch, path: Path) -> None:
    """Write the HTML report, which also lists the files that it does not cover."""
    problems = [(str(problem.path), problem.reason) for problem in batch.problems]
    problems += [
        (result.name, f"its result is {result.status}: {result.reason}")
        for result in batch.results
        if result.status in ("stale", "edited")
    ]
    write_inspection_report(path, rank_images(batch), format_summary(batch), problems)
