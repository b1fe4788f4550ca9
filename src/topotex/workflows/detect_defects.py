"""Inspect many files with an anomaly detector, resumably."""

import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex._core.parallel import ProgressCallback
from topotex.anomaly.detector import AnomalyDetector, Detection
from topotex.anomaly.evaluation import count_scores
from topotex.features.image.selection import list_page_options
from topotex.io.annotation_matching import find_unmatched, match_annotations
from topotex.io.digests import compute_digest
from topotex.io.discovery import scan_images
from topotex.io.image import Image
from topotex.io.labels import TIFF_SUFFIXES, validate_same_size
from topotex.io.lazy_image import LazyImage
from topotex.io.masks import read_mask
from topotex.io.probabilities import open_probability_writer
from topotex.io.raster import get_box_shape
from topotex.io.read_options import ReadOptions
from topotex.io.reader import ImageFile
from topotex.reporting.defects import render_heat_map
from topotex.reporting.overlays import write_image
from topotex.workflows.batch.job import BatchJob, Resources
from topotex.workflows.batch.journal import JsonObject, Problem
from topotex.workflows.batch.runner import run_batch
from topotex.workflows.batch.stored_results import StoredBatch, StoredResult
from topotex.workflows.defect_summary import write_report
from topotex.workflows.page_writer import open_page_writer
from topotex.workflows.train_anomaly import find_good_directory

_BYTES_PER_PIXEL = 45  # Peak memory of inspecting one page.
_LABEL_NAMES = {1: "defect"}
_LABEL_COLORS = {1: (255, 255, 255)}


@dataclass(frozen=True)
class DetectionJob(BatchJob):
    """A detector with the options for reading the images that it inspects."""

    kind = "defect detection"
    table_name = "scores.csv"

    detector: AnomalyDetector
    read_options: ReadOptions

    @property
    def output_roles(self) -> tuple[str, ...]:
        return "heatmaps", "masks", "scores"

    def get_output_suffix(self, role: str, image: Path) -> str:
        if role == "heatmaps":
            return ".jpg"
        if role == "scores" or image.suffix.lower() in TIFF_SUFFIXES:
            return ".tif"
        with ImageFile(image) as file:
            return ".tif" if len(list_page_options(file, self.read_options)) > 1 else ".png"

    def estimate_memory(self, image: Path) -> int:
        try:
            with ImageFile(image) as file:
                info = file.get_page_info(self.read_options.page or 0)
                box = info.compute_box(self.read_options.level, self.read_options.region)
        except TopotexError:
            return 0  # Processing the image reports the error.
        return _BYTES_PER_PIXEL * math.prod(get_box_shape(box))

    def serialize_settings(self) -> JsonObject:
        with tempfile.TemporaryDirectory() as temporary_directory:
            self.detector.save(model_path := Path(temporary_directory, "model"))
            model_digest = compute_digest(model_path)
        return {
            "model": model_digest,
            "false_alarm_rate": self.detector.false_alarm_rate,
            "threshold": self.detector.threshold,
        }

    def process_image(
        self, image: Path, outputs: Mapping[str, Path], resources: Resources
    ) -> list[JsonObject]:
        rows: list[JsonObject] = []
        with ImageFile(image) as file, ExitStack() as stack:
            options = list_page_options(file, self.read_options)
            pages = [LazyImage.open_file(file, page_options) for page_options in options]
            infos = [page.info for page in pages]
            append_mask = stack.enter_context(
                open_page_writer(outputs["masks"], infos, _LABEL_NAMES, _LABEL_COLORS)
            )
            append_scores = stack.enter_context(
                open_probability_writer(outputs["scores"], infos, ["anomaly score"])
            )
            highest_score = -np.inf
            for page in pages:
                opened = page.read_image()
                detection = self.detector.detect_defects(opened, n_jobs=resources.n_jobs)
                append_mask(detection.defect_mask.view(np.uint8))
                append_scores(detection.anomaly_map)
                if detection.score > highest_score:
                    highest_score = detection.score
                    write_image(outputs["heatmaps"], render_heat_map(opened, detection))
                page_key = {"page": page.page} if len(pages) > 1 else {}
                rows.append(page_key | _serialize_detection(detection, opened))
        return rows

    def format_row(self, values: JsonObject, settings: JsonObject, score: Any) -> JsonObject:
        return {
            "result": "fail" if values["is_anomalous"] else "pass",
            "score": f"{values['score']:.4f}",
            "threshold": f"{settings['threshold']:.4f}",
            "defect_pixels": values["defect_pixel_count"],
            "peak_x": values["peak_x"],
            "peak_y": values["peak_y"],
            "data_bar_rows": values["data_bar_row_count"] or None,
            "truth": score and ("defective" if score["is_defective"] else "good"),
        }


def _serialize_detection(detection: Detection, image: Image) -> JsonObject:
    peak_y, peak_x = np.unravel_index(detection.anomaly_map.argmax(), image.shape)
    return {
        "score": detection.score,
        "is_anomalous": detection.is_anomalous,
        "defect_pixel_count": int(np.count_nonzero(detection.defect_mask)),
        "peak_x": int(peak_x),
        "peak_y": int(peak_y),
        "data_bar_row_count": image.data_bar_row_count,
    }


def detect_in_files(
    job: DetectionJob,
    paths: Sequence[Path],
    output_directory: Path,
    *,
    truth: Path | None = None,
    model_path: Path | None = None,
    overwrite: bool = False,
    n_jobs: int | None = -1,
    executor: Executor | None = None,
    progress: ProgressCallback | None = None,
) -> StoredBatch:
    """Write each image's heat map, defect mask and scores, and then the table and the report.

    Of a directory with a data set's layout, only test/ is inspected. `truth` has the masks of the
    defective images; an image without one is good.
    """
    paths = [_select_test_directory(path) for path in paths]
    truth_files: dict[Path, Path] = {}
    problems = []
    if truth is not None:
        excluded = filter(None, [truth, job.read_options.mask])
        matches = match_annotations(scan_images(paths, exclude=excluded)[0], truth, "truth")
        problems = [Problem(path, "unmatched", why) for path, why in find_unmatched(truth, matches)]
        truth_files = {Path(os.path.abspath(image)): file for image, file in matches.items()}  # noqa: PTH100
    return run_batch(
        job,
        paths,
        output_directory,
        n_jobs=n_jobs,
        executor=executor,
        progress=progress,
        overwrite=overwrite,
        other_inputs=[model_path, truth, *truth_files.values()],
        problems=problems,
        provenance={"model": model_path and str(model_path.absolute())},
        score=None if truth is None else partial(_compare_with_truth, truth_files),
        write_report=write_report,
    )


def _select_test_directory(path: Path) -> Path:
    return path / "test" if find_good_directory(path) and (path / "test").is_dir() else path


def _compare_with_truth(truth_files: Mapping[Any, Path], result: StoredResult) -> list[JsonObject]:
    """Return each page's true class, and histograms of its good and defective pixels' scores."""
    truth_file, comparisons = truth_files.get(result.image), []
    with ImageFile(result.files["scores"]) as file:
        for index in range(len(result.rows)):
            scores = replace(ReadOptions(index).read_box(file, None), path=result.image)
            is_defect = np.zeros(scores.shape, bool)
            if truth_file is not None:
                is_defect = _read_truth(truth_file, result.get_read_options(index).page, result)
                validate_same_size(truth_file, is_defect.shape, scores)
            is_inspected = scores.pixels > 0  # Masked pixels score 0.
            comparisons.append(
                {
                    "is_defective": bool((is_defect & is_inspected).any()),
                    "good_histogram": count_scores(scores.pixels[is_inspected & ~is_defect]),
                    "defect_histogram": count_scores(scores.pixels[is_inspected & is_defect]),
                }
            )
    return comparisons


def _read_truth(path: Path, page: int | None, result: StoredResult) -> Array:
    """Return the defects of `page`. The truth of a whole stack must be a stack too."""
    with ImageFile(path) as file:
        if file.page_count == len(result.rows) == 1:
            return read_mask(path, allow_empty=True)
        return np.asarray(np.atleast_3d(file.read_raster(page).get_pixels()).any(axis=2))
