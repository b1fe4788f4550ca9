"""The batch runner: apply a job to many images, into a results directory, resumably.

Workers only write to a staging directory. This process verifies and commits their files, so a
failure, a crash or a worker without access to the directory never damages an earlier result.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from topotex._core.errors import TopotexError
from topotex._core.parallel import Failure, ProgressCallback, resolve_thread_count
from topotex.io.annotation_matching import find_unmatched
from topotex.io.atomic import validate_output_paths
from topotex.io.discovery import (
    RESULTS_MARKER,
    PathLike,
    as_paths,
    is_batch_output,
    make_absolute,
    scan_images,
)
from topotex.workflows.batch.job import BatchJob, Resources
from topotex.workflows.batch.journal import (
    REPORT_RECORD,
    TABLE_RECORD,
    BatchRecord,
    JsonObject,
    Problem,
    ResultRecord,
)
from topotex.workflows.batch.naming import assign_names, select_input_root
from topotex.workflows.batch.results_directory import ResultsDirectory
from topotex.workflows.batch.staging import StagedResult, Task, stage_results
from topotex.workflows.batch.stored_results import StoredBatch, StoredResult, collect_results
from topotex.workflows.batch.summary import PROBLEMS_NAME, REPORT_NAME, ReportWriter, write_summary

type Scorer = Callable[[StoredResult], list[Any] | None]


def run_batch(
    job: BatchJob,
    paths: PathLike | Iterable[PathLike],
    output_directory: PathLike,
    *,
    n_jobs: int | None = -1,
    executor: Executor | None = None,
    progress: ProgressCallback | None = None,
    overwrite: bool = False,
    other_inputs: Iterable[PathLike | None] = (),
    problems: Iterable[Problem] = (),
    provenance: JsonObject | None = None,
    score: Scorer | None = None,
    write_report: ReportWriter | None = None,
) -> StoredBatch:
    """Apply `job` to the images in `paths` that have no current result in `output_directory`.

    An image that fails is listed, and keeps its earlier result. If no image succeeds, the
    directory also keeps its earlier settings, so a mistyped option does not outdate a batch.

    Parameters
    ----------
    job : BatchJob
    paths : path or iterable of paths
        Image files, and directories to search recursively.
    output_directory : path
    n_jobs : int
        The number of threads; -1 uses all cores.
    executor : concurrent.futures.Executor, optional
        Runs the images instead of local threads. Its workers must see the same paths.
    progress : callable, optional
        Called with (completed image count, total image count). It may raise to cancel the batch.
    overwrite : bool
        Replace edited files, files that topotex did not write, and results of other images.
    other_inputs : iterable of paths
        Models, scribbles and truth files, which are neither processed as images nor overwritten.
    problems : iterable of Problem
        Problems to store with those of this run, such as unmatched scribble files.
    provenance : dict, optional
        JSON values to store with each new result. Unlike settings, they do not outdate results.
    score : callable, optional
        Returns JSON values for each row of a result, or None. It also runs on reused results.
    write_report : callable, optional
        Called with the batch and a path if report.html is outdated.

    Returns
    -------
    StoredBatch
        Its `results` are the current results of these images, in their order.

    Raises
    ------
    TopotexError
        Before any output is changed, if an option, an input path or the directory is unusable.
    """
    resolve_thread_count(n_jobs)
    input_paths = list(map(make_absolute, as_paths(paths)))
    protected = [make_absolute(path) for path in (*other_inputs, job.read_options.mask) if path]
    if len(input_paths) == 1 and is_batch_output(input_paths[0]):
        raise TopotexError(f"{input_paths[0]} is an output of topotex, not an input image")
    images, skipped = scan_images(input_paths, exclude=protected)
    directory = ResultsDirectory(make_absolute(output_directory))
    validate_output_directory(directory.path)
    _validate_subdirectories(job, directory.path, overwrite)
    run = _BatchRun(job, directory, job.collect_settings(), provenance or {}, overwrite)
    run.problems += [*problems, *(Problem(path, "skipped", reason) for path, reason in skipped)]
    with directory.lock_for_writing():
        run.plan_images(input_paths, images, protected, has_report=write_report is not None)
        try:
            run.process_images(Resources(n_jobs, executor, progress))
            run.score_results(score)
        except BaseException:
            run.finish_run(write_report=None)
            raise
        return run.finish_run(write_report)


def validate_output_directory(path: Path) -> None:
    """Raise if `path`, or the nearest of its ancestors that exists, is not a directory."""
    if not (existing := next(p for p in (path, *path.absolute().parents) if p.exists())).is_dir():
        raise TopotexError(f"cannot write results to {path}: {existing} is a file, not a directory")


def _validate_subdirectories(job: BatchJob, path: Path, overwrite: bool) -> None:
    """Raise if marking a subdirectory as an output would hide a user's files from discovery."""
    subdirectories = [path / role for role in job.output_roles]
    if overwrite or any((child / RESULTS_MARKER).exists() for child in subdirectories):
        return
    for child in subdirectories:
        if any(child.glob("[!.]*")):
            raise TopotexError(
                f"{child} exists and was not written by topotex: choose another output directory"
            )


@dataclass
class _BatchRun:
    """The state of one call of `run_batch`."""

    job: BatchJob
    directory: ResultsDirectory
    settings: JsonObject
    provenance: JsonObject
    overwrite: bool
    problems: list[Problem] = field(default_factory=list)
    input_root: Path = field(init=False)
    records: dict[Path, ResultRecord] = field(init=False)  # Each image's, before the run.
    input_paths: dict[str, list[Path]] = field(default_factory=dict)  # By result name.
    tasks: list[Task] = field(default_factory=list)
    reused_names: set[str] = field(default_factory=set)
    committed_names: set[str] = field(default_factory=set)
    has_adopted_settings: bool = False

    def plan_images(
        self,
        input_paths: Sequence[Path],
        images: list[Path],
        protected: list[Path],
        has_report: bool,
    ) -> None:
        """Decide which images to process, and raise if the run would damage another file."""
        job, directory = self.job, self.directory
        if directory.batch is not None and directory.batch.kind != job.kind:
            raise TopotexError(
                f"{directory.path} has {directory.batch.kind} results, not {job.kind} results: "
                "choose another output directory"
            )
        self._validate_replacement(TABLE_RECORD, [job.table_name, PROBLEMS_NAME])
        self._validate_replacement(REPORT_RECORD, [REPORT_NAME] * has_report)
        self.input_root = select_input_root(directory, input_paths, images)
        page = job.read_options.page
        self.records = assign_names(directory, self.input_root, images, page, self.overwrite)
        output_files, dependencies = [job.table_name, PROBLEMS_NAME, REPORT_NAME], set(protected)
        options_by_image = job.read_options.resolve_masks(images)
        if job.read_options.mask is not None and job.read_options.require_mask:
            masks = {image: options.mask or image for image, options in options_by_image.items()}
            unmatched = find_unmatched(job.read_options.mask, masks)
            self.problems += [Problem(file, "unmatched", reason) for file, reason in unmatched]
        for image, read_options in options_by_image.items():
            record = self.records[image]
            try:
                read_options.resolve_mask(image)
                image_inputs = job.list_input_paths(image, read_options)
                self.input_paths[record.name] = image_inputs
                dependencies.update(image_inputs)
                if self._is_reusable(record, image_inputs):
                    self.reused_names.add(record.name)
                    input_strings = tuple(map(str, image_inputs))
                    directory.records[record.name] = replace(record, input_paths=input_strings)
                    continue
                suffixes = {role: job.get_output_suffix(role, image) for role in job.output_roles}
                files = list(_name_files(record.stem, suffixes).values())
                self._validate_replacement(record.name, files)
            except TopotexError as error:
                self.problems.append(Problem(image, "failed", str(error)))
            else:
                self.tasks.append(Task(image, read_options, image_inputs, suffixes))
                output_files += {*files, *record.file_digests}
        validate_output_paths([directory.path / file for file in output_files], dependencies)

    def _validate_replacement(self, name: str, files: Sequence[str]) -> None:
        if not self.overwrite and (reason := self.directory.find_protected_file(name, files)):
            raise TopotexError(reason)

    def _is_reusable(self, record: ResultRecord, input_paths: Sequence[Path]) -> bool:
        return (
            record.name in self.directory.records
            and record.files.keys() >= set(self.job.output_roles)
            and self.directory.check_status(record, self.settings, input_paths)[0] == "current"
        )

    def process_images(self, resources: Resources) -> None:
        """Stage and commit the pending images."""
        completed_count = len(self.records) - len(self.tasks)

        def report_progress(*_: int) -> None:
            if resources.progress is not None:
                resources.progress(completed_count, len(self.records))

        report_progress()
        for task, staged in stage_results(
            self.job,
            self.tasks,
            self.directory.staging_directory,
            resources._replace(progress=report_progress),
        ):
            try:
                if isinstance(staged, Failure):
                    raise TopotexError(staged.message)
                self._commit_image(task, staged)
            except (TopotexError, OSError) as error:
                self.problems.append(Problem(task.image, "failed", str(error)))
            completed_count += 1
            report_progress()

    def _commit_image(self, task: Task, staged: StagedResult) -> None:
        directory, previous = self.directory, self.records[task.image]
        directory.digests.entries |= staged.digest_entries
        if not self.has_adopted_settings:
            # Mark the outdated rows before any file changes, in case this run is killed.
            self._adopt_settings()
            directory.save_records()
            write_summary(directory, self.job, self._collect_results(), None, self.overwrite)
        files = _name_files(previous.stem, task.suffixes)
        record = ResultRecord(
            name=previous.name,
            stem=previous.stem,
            page=self.job.read_options.page,
            input_paths=tuple(map(str, task.input_paths)),
            input_digests=staged.input_digests,
            has_mask=task.read_options.mask is not None,
            settings=self.settings,
            provenance=self.provenance,
            files=files,
            file_digests={file: staged.file_digests[role] for role, file in files.items()},
            rows=staged.rows,
            staging_name=staged.staging_name,
        )
        directory.commit_result(record, self.overwrite)
        self.committed_names.add(record.name)

    def _adopt_settings(self) -> None:
        self.directory.batch = BatchRecord(
            self.job.kind,
            str(self.directory.path),
            str(self.input_root),
            self.settings,
            self.provenance,
        )
        self.has_adopted_settings = True

    def _collect_results(self) -> StoredBatch:
        directory = self.directory
        if self.has_adopted_settings or directory.batch is None:
            return collect_results(directory, self.settings, self.input_paths, self.reused_names)
        # The earlier options remain, but an older reader may have misread a scale or a data bar.
        reader_version = {"reader_version": self.settings["reader_version"]}
        return collect_results(directory, directory.batch.settings | reader_version)

    def score_results(self, score: Scorer | None) -> None:
        """Replace the scores of this run's results; without `score`, remove them."""
        records = self.directory.records
        for name in sorted(self.reused_names | self.committed_names):
            result, scores = StoredResult(self.directory.path, records[name], "current"), None
            try:
                scores = score(result) if score else None
            except TopotexError as error:
                self.problems.append(Problem(result.image or Path(name), "failed", str(error)))
            if scores != result.record.scores:
                records[name] = replace(result.record, scores=scores)

    def finish_run(self, write_report: ReportWriter | None) -> StoredBatch:
        """Store the problems and the summary files, and return this run's results."""
        directory = self.directory
        if self.reused_names or directory.batch is None:
            self._adopt_settings()
        batch = self._collect_results()
        self.problems += [
            Problem(result.image, "skipped", f"{result.reason}, so the table omits its result")
            for result in batch.results
            if result.status == "missing"
            and result.image is not None
            and result.image not in self.records
            and any(path.exists() for path in result.files.values())
        ]
        finished_names = self.reused_names | self.committed_names
        self.problems += [
            Problem(result.image, "failed", f"{result.reason} during the run")
            for result in batch.results
            if result.name in finished_names and result.status != "current" and result.image
        ]
        batch = batch._replace(problems=self.problems)
        if directory.batch is not None:
            directory.batch = replace(directory.batch, problems=tuple(self.problems))
        directory.save_records()
        write_summary(directory, self.job, batch, write_report, self.overwrite)
        directory.clear_staging()
        results = {r.name: r for r in batch.current_results if r.name in finished_names}
        return batch._replace(
            results=[results[r.name] for r in self.records.values() if r.name in results],
            files=directory.get_summary_files(),
        )


def _name_files(stem: str, suffixes: Mapping[str, str]) -> dict[str, str]:
    return {role: f"{role}/{stem}{suffix}" for role, suffix in suffixes.items()}
