"""Process the images of a batch into a staging directory, on threads or on an executor."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

from topotex._core.errors import TopotexError
from topotex._core.parallel import Failure, map_files, resolve_thread_count
from topotex.io.digests import DigestCache, DigestEntries, compute_digest
from topotex.io.read_options import ReadOptions
from topotex.workflows.batch.job import MEMORY_BUDGET, BatchJob, Resources, limit_thread_count
from topotex.workflows.batch.journal import JsonObject

_UNSHARED_DIRECTORY = (
    "this machine and the workers do not share {}: they must see the output directory under the "
    "same path"
)


class StagedResult(NamedTuple):
    """A finished result whose files are in the staging subdirectory `staging_name`."""

    staging_name: str
    input_digests: tuple[str, ...]
    digest_entries: DigestEntries
    file_digests: dict[str, str]
    rows: list[JsonObject]


class Task(NamedTuple):
    """One image to process."""

    image: Path
    read_options: ReadOptions
    input_paths: list[Path]
    suffixes: dict[str, str]  # By role.


def _stage_result(
    job: BatchJob, run_marker: Path, resources: Resources, task: Task
) -> StagedResult:
    """Process one image into a sibling directory of `run_marker`. This runs on a worker."""
    if not run_marker.exists():
        raise TopotexError(_UNSHARED_DIRECTORY.format(run_marker.parents[2]))
    # Hashing first means that an input that changes during the work leaves a stale result.
    digests = DigestCache()
    try:
        input_digests = tuple(map(digests.compute_digest, task.input_paths))
    except OSError as error:
        raise TopotexError(f"cannot read {error.filename}: {error.strerror}") from error
    staging = run_marker.with_name(os.urandom(8).hex())
    outputs = {role: staging / f"{role}{suffix}" for role, suffix in task.suffixes.items()}
    staging.mkdir()
    image_job = replace(cast(Any, job), read_options=task.read_options)
    rows = image_job.process_image(task.image, outputs, resources)
    file_digests = {role: compute_digest(path) for role, path in outputs.items()}
    return StagedResult(staging.name, input_digests, digests.entries, file_digests, rows)


def stage_results(
    job: BatchJob, tasks: Sequence[Task], staging_directory: Path, resources: Resources
) -> Iterator[tuple[Task, StagedResult | Failure]]:
    """Process untiled images in parallel, and then the tiles of each tiled image."""
    run_marker = staging_directory / os.urandom(8).hex()
    run_marker.mkdir()
    is_single = len(tasks) == 1 and resources.executor is None  # It then uses all threads.
    sequential: list[Task] = []
    concurrent: list[Task] = []
    for task in tasks:
        (sequential if is_single or job.is_tiled(task.image) else concurrent).append(task)
    stage_untiled: Callable[[Any], StagedResult] = partial(
        _stage_result, job, run_marker, Resources()
    )
    for thread_count, group in _group_by_thread_count(job, concurrent, resources).items():
        outcomes = map_files(stage_untiled, cast(Any, group), thread_count, resources.executor)
        for task, (_, outcome) in zip(group, outcomes, strict=True):
            if isinstance(outcome, Failure):
                yield task, Failure(task.image, outcome.message)
            elif resources.executor is None or _has_staged_files(staging_directory, task, outcome):
                yield task, outcome
            else:
                yield task, Failure(task.image, _UNSHARED_DIRECTORY.format(run_marker.parents[2]))
    for task in sequential:
        yield task, _stage_with_resources(job, run_marker, resources, task)


def _group_by_thread_count(
    job: BatchJob, tasks: list[Task], resources: Resources
) -> dict[int, list[Task]]:
    """Group `tasks` by how many of their size fit in `MEMORY_BUDGET` at once."""
    thread_count = resolve_thread_count(resources.n_jobs)
    if resources.executor is not None or limit_thread_count(resources.n_jobs, 1) == thread_count:
        return {thread_count: tasks}
    groups: dict[int, list[Task]] = {}
    for task in tasks:
        max_count = MEMORY_BUDGET // max(job.estimate_memory(task.image), 1)
        groups.setdefault(limit_thread_count(resources.n_jobs, max_count), []).append(task)
    return groups


def _has_staged_files(staging_directory: Path, task: Task, result: StagedResult) -> bool:
    """Return whether this process sees the files that a worker wrote."""
    directory = staging_directory / result.staging_name
    return all(
        DigestCache().find_digest(directory / f"{role}{suffix}") == result.file_digests[role]
        for role, suffix in task.suffixes.items()
    )


def _stage_with_resources(
    job: BatchJob, run_marker: Path, resources: Resources, task: Task
) -> StagedResult | Failure:
    """Process one image in this thread. An exception of the progress callback cancels the batch."""
    is_canceled = False

    def report_progress(completed_count: int, total_count: int) -> None:
        nonlocal is_canceled
        try:
            if resources.progress is not None:
                resources.progress(completed_count, total_count)
        except Exception:
            is_canceled = True
            raise

    try:
        return _stage_result(job, run_marker, resources._replace(progress=report_progress), task)
    except Exception as error:
        if is_canceled:
            raise
        return Failure(task.image, str(error) or type(error).__name__)
