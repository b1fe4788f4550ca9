"""Point counting: the sample, the user's answers, and the estimate from them."""

import shutil
import threading
from itertools import takewhile
from pathlib import Path

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.io.lazy_image import LazyImage
from topotex.reporting.overlays import compute_display_range, is_composite, render_rgb
from topotex.web.cache import SingleEntryCache
from topotex.web.errors import NotFoundError, OutdatedError
from topotex.web.jobs import Job
from topotex.web.services.results import ResultsService
from topotex.web.stores.journal import Journal
from topotex.web.stores.serialization import JsonObject, deserialize_answer, serialize_answer
from topotex.web.stores.workspace import Workspace, get_file_version
from topotex.workflows.measure import point_counts
from topotex.workflows.measure.point_samples import ResultsSample

CROP_RADIUS = 128  # Pixels around the point.
CONTRAST_RADIUS = 1024  # Pixels around the point that determine the contrast.
PADDING_GRAY_LEVEL = 48  # Out of 255, as for masked pixels.

_RECORD_NAME = "count.json"  # The identifier of the latest sample.


class PointCountService:
    """Each sample has its own journal, so answers return with the results that they belong to."""

    def __init__(self, workspace: Workspace, results: ResultsService) -> None:
        self._workspace, self._results, self._lock = workspace, results, threading.Lock()
        self._journals: dict[str, Journal[tuple[int, int | None]]] = {}
        self._sample_cache = SingleEntryCache[ResultsSample | None]()
        self._report_cache = SingleEntryCache[Path]()

    def _get_journal(self, sample_id: str) -> Journal[tuple[int, int | None]]:
        with self._lock:
            path = self._workspace.root / "counts" / f"{sample_id}.jsonl"
            journal = Journal(self._workspace, path, serialize_answer, deserialize_answer)
            return self._journals.setdefault(sample_id, journal)

    def _get_sample_id(self) -> str | None:
        return (self._workspace.read_json(_RECORD_NAME) or {}).get("sample")

    def get_revision(self) -> str | None:
        """Return a string that changes with the sample and with each answer."""
        if (sample_id := self._get_sample_id()) is None:
            return None
        answer_count = len(self._get_journal(sample_id).read_entries())
        return f"{get_file_version(self._workspace.root / _RECORD_NAME)}-{answer_count}"

    def _find_sample(self) -> ResultsSample | None:
        """Return the latest sample, or None unless the stored labels are those sampled."""

        def load_sample() -> ResultsSample | None:
            try:
                return point_counts.load_sample(self._results.directory, str(self._get_sample_id()))
            except TopotexError:
                return None

        cache_key = self._results.get_id(), get_file_version(self._workspace.root / _RECORD_NAME)
        return self._sample_cache.get_or_create(cache_key, load_sample)

    def _get_sample(self) -> ResultsSample:
        if (sample := self._find_sample()) is None:
            raise OutdatedError("the results have changed since the points were sampled")
        return sample

    def sample_points(self, job: Job, count: int) -> str:
        """Sample `count` points. The points and answers of the same results are kept."""
        self._results.read_verified_batch()
        progress = job.start_stage("Sampling")
        sample = point_counts.create_sample(self._results.directory, count, progress=progress)
        self._workspace.write_json(_RECORD_NAME, {"sample": sample.identifier})
        return ""

    def record_answer(self, sample_id: str, index: int, value: int | None) -> None:
        self._get_journal(sample_id).append_entries([(index, value)])

    def _read_answers(self, sample: ResultsSample) -> list[int | None]:
        answers = dict(self._get_journal(sample.identifier).read_entries())
        return [answers.get(index) for index in range(len(sample.points))]

    def _read_observations(self, sample: ResultsSample) -> list[int]:
        """Return the answers up to the first missing one; any such prefix is a valid sample."""
        return [x or 0 for x in takewhile(lambda x: x is not None, self._read_answers(sample))]

    def get_status(self) -> JsonObject | None:
        if (sample_id := self._get_sample_id()) is None:
            return None
        if (sample := self._find_sample()) is None:
            archived = self._workspace.read_json(f"counts/{sample_id}.json") or {"answers": []}
            return archived | {"id": sample_id, "is_current": False}
        status: JsonObject = {
            "id": sample_id,
            "is_current": (self._results.get_status() or {}).get("is_current", False),
            "answers": self._read_answers(sample),
        }
        if any(observed := self._read_observations(sample)):
            try:
                status["estimate"] = point_counts.summarize_estimate(sample, observed)
            except TopotexError as error:
                status["estimate_error"] = str(error)
        return status

    def render_crop(self, index: int) -> Array:
        """Return the RGB pixels around a point, centered on it and padded with gray."""
        sample = self._get_sample()
        points = sample.points
        if index >= len(points) or not (
            image := sample.pages[points.image_index[index]].open_image()
        ):
            raise NotFoundError(f"there is no point {index}")
        return _render_neighborhood(image, int(points.y[index]), int(points.x[index]))

    def _get_archive_path(self) -> Path:
        return self._workspace.root / "counts" / f"{self._get_sample_id()}.csv"

    def archive_count(self) -> None:
        """Store the points and their estimate, which cannot be computed from later results."""
        if self._get_sample_id() and (sample := self._find_sample()):
            self._workspace.write_json(f"counts/{sample.identifier}.json", self.get_status())
            self.write_points(self._get_archive_path())

    def write_points(self, path: Path) -> None:
        if self._find_sample() is None and self._get_archive_path().exists():
            shutil.copyfile(self._get_archive_path(), path)
        else:
            sample = self._get_sample()
            point_counts.write_points(path, sample, self._read_observations(sample))

    def publish_estimate(self, label_names: dict[int, str]) -> None:
        """Add the intervals of the present answers to the batch's report."""
        if (sample := self._find_sample()) and any(observed := self._read_observations(sample)):
            self._report_cache.get_or_create(
                (self._results.get_id(), self.get_revision(), *label_names.items()),
                lambda: point_counts.publish_estimate(sample, observed, label_names),
            )


def _render_neighborhood(image: LazyImage, y: int, x: int) -> Array:
    rows, columns = (slice(max(c - CONTRAST_RADIUS, 0), c + CONTRAST_RADIUS + 1) for c in (y, x))
    context = image.read_region((rows, columns))
    is_unscaled = context.pixels.dtype == np.uint8 and not is_composite(context)
    levels = None if is_unscaled else compute_display_range(context)
    center = y - rows.start, x - columns.start
    rows, columns = (slice(max(c - CROP_RADIUS, 0), c + CROP_RADIUS + 1) for c in center)
    rgb = render_rgb(context.read_region((rows, columns)), levels)
    padding = [
        (max(CROP_RADIUS - c, 0), max(c + CROP_RADIUS + 1 - side, 0))
        for c, side in zip(center, context.shape, strict=True)
    ]
    return np.pad(rgb, [*padding, (0, 0)], constant_values=PADDING_GRAY_LEVEL)
