"""Read the results in a results directory, each with its status."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from topotex._core.errors import TopotexError
from topotex._core.parallel import Failure
from topotex.io.colors import Color
from topotex.io.discovery import PathLike, make_absolute
from topotex.io.read_options import ReadOptions
from topotex.workflows.batch.job import BatchJob
from topotex.workflows.batch.journal import JsonObject, Problem, ResultRecord
from topotex.workflows.batch.results_directory import ResultsDirectory


@dataclass(frozen=True)
class StoredResult:
    """One image's result.

    `status` is "current", "stale", "edited" (an output file was changed, so `rows` may not
    describe it) or "missing" (the image is gone), and `reason` explains the last three. `reused`
    is true if the run that returned this result did not have to compute it.
    """

    directory: Path
    record: ResultRecord
    status: str
    reason: str = ""
    reused: bool = False

    @property
    def name(self) -> str:
        """The image's name in the table: its path below the input directory."""
        return self.record.name

    @cached_property
    def image(self) -> Path | None:
        """The image's absolute path, which format 1 did not store."""
        return Path(self.record.input_paths[0]) if self.record.input_paths else None

    @cached_property
    def files(self) -> dict[str, Path]:
        """The output files by role, such as "labels" and "overlays"."""
        return {role: self.directory / file for role, file in self.record.files.items()}

    @property
    def rows(self) -> list[JsonObject]:
        """The job's values: one dictionary, or one for each page of a stack."""
        return self.record.rows

    @property
    def scores(self) -> list[Any]:
        """Each row's comparison with the ground truth of the latest run, or None."""
        return self.record.scores or [None] * len(self.rows)

    @property
    def settings(self) -> JsonObject:
        return self.record.settings

    @property
    def label_names(self) -> dict[int, str]:
        return {int(label): name for label, name in self.settings.get("label_names", {}).items()}

    @property
    def label_colors(self) -> dict[int, Color]:
        colors = self.settings.get("label_colors", {})
        return {int(label): (red, green, blue) for label, (red, green, blue) in colors.items()}

    def get_read_options(self, row_index: int = 0) -> ReadOptions:
        """Return the options that read the image or page of one row as it was processed."""
        mask = Path(self.record.input_paths[1]) if self.record.has_mask else None
        row = self.rows[row_index]
        selection = {key: row[key] for key in ("page", "level") if key in row}
        return ReadOptions.deserialize(self.settings | selection, mask)


class StoredBatch(NamedTuple):
    """The contents of a results directory.

    `files` has the paths of the "table", and of the "report" and the "problems" list if they
    exist. `settings`, `provenance` and `problems` are those of the latest run.
    """

    directory: Path
    kind: str
    settings: JsonObject
    provenance: JsonObject
    results: list[StoredResult]
    problems: list[Problem]
    files: dict[str, Path]

    @property
    def current_results(self) -> list[StoredResult]:
        return [result for result in self.results if result.status == "current"]

    @property
    def failures(self) -> list[Failure]:
        return [Failure(path, reason) for path, kind, reason in self.problems if kind == "failed"]


def is_results_directory(path: PathLike) -> bool:
    """Return whether `read_results` can read `path`."""
    return load_directory(path).batch is not None


def read_results(path: PathLike, job: BatchJob | None = None) -> StoredBatch:
    """Read a results directory of any format, without writing to it.

    A result is "current" if its files and inputs are unchanged, and its settings are those of
    `job`, or else of the latest run. Files whose timestamps are unchanged are not read.
    """
    directory = load_directory(path)
    if job is None:
        return collect_results(directory)
    names = {Path(r.input_paths[0]): r.name for r in directory.list_results() if r.input_paths}
    input_paths = {
        names[image]: job.list_input_paths(image, read_options)
        for image, read_options in job.read_options.resolve_masks(list(names)).items()
    }
    return collect_results(directory, job.collect_settings(), input_paths)


def load_directory(path: PathLike) -> ResultsDirectory:
    """Return the directory at `path` with its records loaded; it may have none."""
    directory = ResultsDirectory(make_absolute(path))
    directory.load_records()
    return directory


def collect_results(
    directory: ResultsDirectory,
    settings: JsonObject | None = None,
    input_paths: Mapping[str, Sequence[Path]] | None = None,
    reused_names: Collection[str] = (),
) -> StoredBatch:
    """Check the status of every record of a loaded directory.

    `settings`, and `input_paths` by result name, default to the recorded ones.
    """
    if (batch := directory.batch) is None:
        raise TopotexError(f"{directory.path} is not a results directory of topotex")
    settings = settings or batch.settings
    results = []
    for record in directory.list_results():
        paths = input_paths.get(record.name) if input_paths else None
        status, reason = directory.check_status(record, settings, paths)
        reused = record.name in reused_names
        results.append(StoredResult(directory.path, record, status, reason, reused))
    problems, files = list(batch.problems), directory.get_summary_files()
    return StoredBatch(
        directory.path, batch.kind, batch.settings, batch.provenance, results, problems, files
    )
