"""The objects in the results, and their size distributions."""

from pathlib import Path

from topotex.web.errors import OutdatedError
from topotex.web.jobs import Job
from topotex.web.services.results import ResultsService
from topotex.web.stores.serialization import JsonObject
from topotex.web.stores.workspace import Workspace, get_file_version
from topotex.workflows.measure.objects import measure_files

_RECORD_NAME = "objects.json"  # The summary, with the id of the results that it describes.


class ObjectService:
    """Owns objects.csv and its summary."""

    def __init__(self, workspace: Workspace, results: ResultsService) -> None:
        self._workspace, self._results = workspace, results
        self._table_path = workspace.root / "objects.csv"

    def get_id(self) -> str | None:
        """Return the version of the summary, or None unless it describes the present results."""
        record = self._workspace.read_json(_RECORD_NAME)
        if record and record["results"] == self._results.get_id() and self._table_path.exists():
            return get_file_version(self._workspace.root / _RECORD_NAME)
        return None

    def read_summary(self) -> JsonObject:
        if self.get_id() is None:
            raise OutdatedError("the objects of these results have not been measured")
        return dict(self._workspace.read_json(_RECORD_NAME))

    def get_table_path(self) -> Path:
        self.read_summary()
        return self._table_path

    def measure_objects(self, job: Job, split_touching: bool) -> str:
        progress = job.start_stage("Measuring")
        self._results.read_verified_batch()
        results_id = self._results.get_id()
        self._workspace.write_json(_RECORD_NAME, None)
        report = measure_files(
            [self._results.directory],
            self._table_path,
            split_touching=split_touching,
            progress=progress,
        )
        job.add_failures(report.failures)
        record = {"results": results_id, "split_touching": split_touching, "labels": report.summary}
        self._workspace.write_json(_RECORD_NAME, record)
        return ""
