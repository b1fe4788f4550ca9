"""Background jobs that the client polls and can cancel. Their outcomes are stored."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from topotex._core.errors import TopotexError
from topotex._core.parallel import Failure, ProgressCallback
from topotex.web.cache import SingleEntryCache
from topotex.web.stores.serialization import JsonObject
from topotex.web.stores.workspace import Workspace, get_file_version

type JobName = Literal["segment", "objects", "count", "describe", "index"]
type JobFunction = Callable[[Job], str]  # It returns the completion message.

JOB_NAMES: tuple[str, ...] = get_args(JobName.__value__)


class _CancelledError(Exception):
    """Raised by a progress callback to unwind a cancelled job."""


class Job:
    """The progress of a running job, and the files that it could not use."""

    def __init__(self) -> None:
        self.is_cancelling = False
        self.failures: dict[Path, str] = {}
        self._message, self._start_time = "Starting", time.monotonic()
        self._done_count = self._total_count = 0

    def start_stage(self, message: str) -> ProgressCallback:
        """Reset the progress, and return the callback for the new stage."""

        def report_progress(done_count: int, total_count: int) -> None:
            if self.is_cancelling:
                raise _CancelledError
            self._done_count, self._total_count = done_count, total_count

        report_progress(0, 0)
        self._message, self._start_time = message, time.monotonic()
        return report_progress

    def add_failures(self, failures: Iterable[Failure]) -> None:
        self.failures.update(failures)

    def get_status(self) -> JsonObject:
        return {
            "state": "running",
            "message": self._message,
            "done_count": self._done_count,
            "total_count": self._total_count,
            "seconds": round(time.monotonic() - self._start_time),
            "is_cancelling": self.is_cancelling,
        }


class JobRunner:
    """Runs at most one job of each name, on a daemon thread.

    `format_path` returns the name under which a failed file is listed.
    """

    def __init__(self, workspace: Workspace, format_path: Callable[[Path], str]) -> None:
        self._workspace, self._format_path, self._lock = workspace, format_path, threading.Lock()
        self._running_jobs: dict[str, Job] = {}
        self._unsaved_outcomes: dict[str, JsonObject] = {}
        self._outcome_caches = {name: SingleEntryCache[JsonObject | None]() for name in JOB_NAMES}

    def start_job(self, name: str, function: JobFunction) -> threading.Thread:
        with self._lock:
            if name in self._running_jobs:
                raise TopotexError(f"job {name!r} is already running")
            self._workspace.create_directory()
            self._running_jobs[name] = Job()
        thread = threading.Thread(target=self._execute_job, args=[name, function], daemon=True)
        thread.start()
        return thread

    def run_job(self, name: str, function: JobFunction) -> None:
        """Run a job as `start_job` does, wait for it, and raise unless it succeeds."""
        self.start_job(name, function).join()
        if (outcome := self.read_outcome(name)) and outcome["state"] != "done":
            raise TopotexError(outcome["message"])

    def cancel_job(self, name: str) -> None:
        if job := self._running_jobs.get(name):
            job.is_cancelling = True

    def is_running(self, name: str) -> bool:
        return name in self._running_jobs

    def _execute_job(self, name: str, function: JobFunction) -> None:
        job = self._running_jobs[name]
        try:
            state, message = "done", function(job)
        except _CancelledError:
            state, message = "cancelled", "Cancelled."
        except Exception as error:
            state, message = "failed", str(error) or type(error).__name__
        failures = [
            {"name": self._format_path(path), "message": text.replace(str(path), path.name)}
            for path, text in job.failures.items()
        ]
        self._unsaved_outcomes[name] = {"state": state, "message": message, "failures": failures}
        with suppress(TopotexError):
            self._workspace.write_json(f"jobs/{name}.json", self._unsaved_outcomes[name])
            del self._unsaved_outcomes[name]
        del self._running_jobs[name]

    def read_outcome(self, name: str) -> JsonObject | None:
        """Return the "state", "message" and "failures" of the last finished job `name`."""
        file_name = f"jobs/{name}.json"
        return self._unsaved_outcomes.get(name) or self._outcome_caches[name].get_or_create(
            get_file_version(self._workspace.root / file_name),
            lambda: self._workspace.read_json(file_name),
        )

    def get_statuses(self) -> dict[str, JsonObject]:
        statuses = {}
        for name in JOB_NAMES:
            if job := self._running_jobs.get(name):
                statuses[name] = job.get_status()
            elif outcome := self.read_outcome(name):
                statuses[name] = {
                    "state": outcome["state"],
                    "message": outcome["message"],
                    "failure_count": len(outcome["failures"]),
                }
        return statuses
