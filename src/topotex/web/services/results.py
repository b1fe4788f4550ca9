"""The batch of all images: running it, and whether it is current."""

from pathlib import Path

from topotex._core.parallel import Failure
from topotex.io.digests import DigestCache, compute_digest, compute_json_digest
from topotex.web.errors import NotFoundError, OutdatedError
from topotex.web.jobs import Job
from topotex.web.project import Project
from topotex.web.services.relabeling import RelabelingJob
from topotex.web.services.results_table import ResultsTable
from topotex.web.services.training import TrainingService
from topotex.web.stores.serialization import JsonObject
from topotex.web.stores.workspace import get_file_version
from topotex.workflows.batch.stored_results import (
    StoredBatch,
    StoredResult,
    is_results_directory,
    read_results,
)
from topotex.workflows.segment.batch import apply_to_files

RECORD_NAME = "results.json"  # The inputs of the last finished batch.


class ResultsService:
    """Owns results/. Its status needs no access to the result files, so it can be polled."""

    def __init__(self, project: Project, training: TrainingService) -> None:
        self._project, self._training, self._digests = project, training, DigestCache()
        self.directory = project.workspace.results_directory
        self._table_path = self.directory / RelabelingJob.table_name
        self._table = ResultsTable(project)

    def get_id(self) -> str | None:
        """Return a string that changes with the table, or None if there is none."""
        digest = self._digests.find_digest(self._table_path)
        record_version = get_file_version(self._project.workspace.root / RECORD_NAME)
        return f"{digest[:16]}-{record_version}" if digest else None

    def _describe_labels(self) -> str:
        model = self._training.find_model()
        values = model.classes.tolist() if model else []
        return compute_json_digest(self._training.labels.get_names_and_colors(values))

    def record_batch(self, inputs: JsonObject, labels: str | None, batch: StoredBatch) -> None:
        """Store the inputs of `batch`, and a digest of the names and colors in its files."""
        record = {
            "inputs": inputs,
            "model": self._training.get_model_id(),
            "labels": labels,
            "table": compute_digest(self._table_path),
            "row_count": sum(len(result.rows) for result in batch.current_results),
            "failure_count": len(batch.failures),
        }
        self._project.workspace.write_json(RECORD_NAME, record)

    def _find_outdated_reason(self, record: JsonObject) -> str | None:
        if not record:
            return "the last run did not finish, or had other inputs"
        if changed_input := self._project.find_changed_input(record["inputs"]):
            return f"the {changed_input} have changed"
        if record["model"] != self._training.get_model_id():
            return "the model has been retrained"
        if record["model"] != self._training.compute_signature():
            return "the strokes have changed"
        if record["table"] != self._digests.find_digest(self._table_path):
            return "the files in the workspace have changed"
        return None

    def get_status(self) -> JsonObject | None:
        if (results_id := self.get_id()) is None:
            return None
        record = self._project.workspace.read_json(RECORD_NAME) or {}
        reason = self._find_outdated_reason(record)
        return {
            "id": f"{results_id}-{reason is None}",  # Only an outdated table has outdated rows.
            "is_current": reason is None,
            "outdated_reason": reason,
            "has_current_labels": record.get("labels") == self._describe_labels(),
            "row_count": record.get("row_count"),
            "failure_count": record.get("failure_count"),
        }

    def _require_status(self) -> JsonObject:
        if (status := self.get_status()) is None:
            raise NotFoundError("there are no results yet")
        return status

    def read_verified_batch(self) -> StoredBatch:
        """Return the batch. Raise unless its inputs and files are those of the last run."""
        self._project.directory.rescan_images()
        if not (status := self._require_status())["is_current"]:
            raise OutdatedError(f"the results are outdated: {status['outdated_reason']}")
        batch = read_results(self.directory)
        failed_paths = {failure.path for failure in batch.failures}
        for result in batch.results:
            if result.status in ("edited", "stale") and result.image not in failed_paths:
                self._project.workspace.write_json(RECORD_NAME, {})
                raise OutdatedError(f"the results are outdated: {result.reason}")
        return batch

    def run_batch(self, job: Job) -> str:
        """Train if necessary, and segment every image that has no current result."""
        model, project = self._training.train_model(job), self._project
        labels = compute_json_digest([model.label_names, model.label_colors])
        inputs, read_options = project.prepare_batch(job)
        reusable_results = self._find_reusable_results()
        project.workspace.write_json(RECORD_NAME, {})
        apply_to_files(
            RelabelingJob(model, read_options, results=reusable_results),
            project.directory.list_inputs(),
            self.directory,
            progress=job.start_stage("Updating" if reusable_results else "Segmenting"),
            overwrite=self._must_overwrite(),
        )
        batch = read_results(self.directory)
        job.add_failures(
            Failure(path, reason) for path, _, reason in batch.problems if path.exists()
        )
        self.record_batch(inputs, labels, batch)
        self.get_table()  # This fills the cache.
        result_count = len(batch.current_results)
        return f"Segmented {result_count} of {result_count + len(batch.failures)} images."

    def _find_reusable_results(self) -> dict[Path, StoredResult]:
        """Return, by image path, the results that at most a name or a color has outdated."""
        if not (self.get_status() or {}).get("is_current"):
            return {}
        root, results = self._project.directory.root, read_results(self.directory).current_results
        return {result.image or root / result.name: result for result in results}

    def _must_overwrite(self) -> bool:
        """Return whether the runner would take unedited results for those of another batch."""
        if not is_results_directory(self.directory):
            return False
        results = read_results(self.directory).results
        page = self._project.settings.read_options.page
        is_foreign = any(result.image is None or result.record.page != page for result in results)
        return is_foreign and all(result.status != "edited" for result in results)

    def get_overlay_path(self, key: str) -> Path:
        return self._table.get_overlay_path(self._require_status(), key)

    def get_table(self) -> JsonObject:
        """Return the label "values", and the "rows" of all images or pages in natural order."""
        table = self._table.get_table(self._require_status())
        return {name: table[name] for name in ("id", "values", "rows")}
