"""A results directory: the status of its results, and their transactional replacement.

A result is written to a staging directory first. Appending its record to the journal commits it,
and its files are then renamed into place. If a crash interrupts the renames, the next writer
completes them. A file is replaced or deleted only while it has the digest that the record expects.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from topotex._core.errors import TopotexError
from topotex.io.atomic import sync_directory, write_atomically
from topotex.io.digests import DigestCache
from topotex.io.discovery import RESULTS_MARKER
from topotex.workflows.batch.journal import (
    REPORT_RECORD,
    TABLE_RECORD,
    BatchRecord,
    JsonObject,
    ResultRecord,
    append_to_journal,
    read_journal,
    write_journal,
)
from topotex.workflows.batch.journal_migration import read_format_1

STATE_DIRECTORY_NAME = ".topotex-batch"

_ESCAPING_PATH = re.compile(r"^[/\\]|(^|[/\\])\.\.([/\\]|$)" + "|^.:" * (os.name == "nt"))


def _is_confined(record: ResultRecord) -> bool:
    """Return whether every path that a commit of `record` may change is inside the directory."""
    paths = [*record.files, *record.files.values(), *record.file_digests, *record.replaced_digests]
    paths += [record.stem, record.staging_name or ""]
    return not any(map(_ESCAPING_PATH.search, paths))


class ResultsDirectory:
    """The records of the directory at the absolute `path`. Only `lock_for_writing` creates it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.staging_directory = path / STATE_DIRECTORY_NAME / "staging"
        self._journal_path = path / STATE_DIRECTORY_NAME / "journal.jsonl"
        self._cache_path = path / STATE_DIRECTORY_NAME / "digests.json"
        self.digests = DigestCache()
        self.batch: BatchRecord | None = None
        self.records: dict[str, ResultRecord] = {}

    def load_records(self) -> None:
        """Read the journal, or the records of format 1, and the disposable digest cache."""
        if self._journal_path.exists():
            self.batch, self.records = read_journal(self._journal_path)
        else:
            self.batch, self.records = read_format_1(self.path)
        self.records = {name: r for name, r in self.records.items() if _is_confined(r)}
        with suppress(OSError, ValueError, TypeError):
            entries = json.loads(self._cache_path.read_bytes())
            self.digests.entries = {path: (status, digest) for path, status, digest in entries}
        if self.batch is not None and self.batch.directory != str(self.path):
            self._relocate_inputs(self.batch)

    def _relocate_inputs(self, batch: BatchRecord) -> None:
        """Update the paths of the inputs that were moved or copied along with the directory."""

        def relocate_path(path: str) -> str:
            with suppress(ValueError):  # The paths are on different Windows drives.
                relative_path = os.path.relpath(path, batch.directory)
                if Path(moved_path := os.path.normpath(self.path / relative_path)).exists():
                    return moved_path
            return path

        input_root = batch.input_root and relocate_path(batch.input_root)
        self.batch = replace(batch, directory=str(self.path), input_root=input_root)
        for name, record in self.records.items():
            input_paths = tuple(map(relocate_path, record.input_paths))
            self.records[name] = replace(record, input_paths=input_paths)

    def list_results(self) -> list[ResultRecord]:
        """Return the records of the images, sorted by name."""
        records = (record for name, record in self.records.items() if not name.startswith("/"))
        return sorted(records, key=lambda record: record.name.split("/"))

    def get_summary_files(self) -> dict[str, Path]:
        """Return the paths of the "table", the "problems" list and the "report" that exist."""
        records = filter(None, map(self.records.get, (TABLE_RECORD, REPORT_RECORD)))
        return {role: self.path / file for r in records for role, file in r.files.items()}

    def find_file_digest(self, relative_path: str) -> str | None:
        return self.digests.find_digest(f"{self.path}{os.sep}{relative_path}")

    def check_status(
        self,
        record: ResultRecord,
        settings: JsonObject,
        input_paths: Sequence[str | Path] | None = None,
    ) -> tuple[str, str]:
        """Return the status of `record` under `settings`, and the reason if it is not "current".

        `input_paths` defaults to the recorded paths. The other statuses are "missing" (the image
        is gone), "edited" (an output file was changed) and "stale".
        """
        input_paths = record.input_paths if input_paths is None else input_paths
        input_digests = tuple(map(self.digests.find_digest, input_paths))
        if input_digests and input_digests[0] is None:
            return "missing", "the image no longer exists"
        if self._is_pending(record):
            return "stale", "its files were not all written"
        file_digests = {file: self.find_file_digest(file) for file in record.file_digests}
        for file, digest in file_digests.items():
            if digest not in (None, record.file_digests[file]):
                return "edited", f"{file} was edited"
        if input_digests and input_digests != record.input_digests:
            is_same_image = input_digests[0] == record.input_digests[0]
            return "stale", f"the {'mask or metadata' if is_same_image else 'image'} has changed"
        if record.settings != settings:
            keys = (key for key in settings if settings[key] != record.settings.get(key))
            return (
                "stale",
                f"it was computed with another {next(keys, 'setting').replace('_', ' ')}",
            )
        for file, digest in file_digests.items():
            if digest is None:
                return "stale", f"{file} was deleted"
        return "current", ""

    def find_protected_file(self, name: str, files: Sequence[str]) -> str | None:
        """Return why the result `name` may not be replaced by `files`, or None if it may."""
        record = self.records.get(name, ResultRecord(name))
        digests = record.file_digests
        earlier_digests = record.replaced_digests if self._is_pending(record) else {}
        for file in dict.fromkeys([*digests, *files]):
            expected_digests = None, digests.get(file), earlier_digests.get(file)
            if self.find_file_digest(file) not in expected_digests:
                cause = "was edited" if file in digests else "is not a recorded result"
                return f"{self.path / file} {cause}: move it, or pass --overwrite to replace it"
        return None

    @contextmanager
    def lock_for_writing(self) -> Iterator[None]:
        """Exclude other writers, load the records, and complete any interrupted commit."""
        import filelock

        self.staging_directory.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self._journal_path.with_name("lock"))
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout as error:
            raise TopotexError(f"another topotex process is writing to {self.path}") from error
        try:
            self.load_records()
            for record in filter(self._is_pending, self.records.values()):
                with suppress(OSError):  # The result stays stale, so a run replaces it.
                    self._install_files(record)
            self.clear_staging()
            yield
        finally:
            lock.release()

    def clear_staging(self) -> None:
        """Delete the staged files that were not committed."""
        pending_names = {record.staging_name for record in self.records.values()}
        for path in self.staging_directory.iterdir():
            if path.name not in pending_names:
                shutil.rmtree(path, ignore_errors=True)

    def save_records(self) -> None:
        """Rewrite the journal without superseded lines, and store the digest cache."""
        records = [
            record
            if record.staging_name is None or self._is_pending(record)
            else replace(record, staging_name=None, replaced_digests={})
            for record in self.records.values()
        ]
        write_journal(self._journal_path, [*filter(None, [self.batch]), *records])
        entries = [[path, *entry] for path, entry in self.digests.entries.items()]
        with write_atomically(self._cache_path) as temporary:
            temporary.write_text(json.dumps(entries))

    def commit_result(self, record: ResultRecord, overwrite: bool) -> None:
        """Replace the result of the same name by `record`, whose files are staged."""
        files, previous = list(record.file_digests), self.records.get(record.name)
        if not overwrite and (reason := self.find_protected_file(record.name, files)):
            raise TopotexError(reason)
        for file in files:
            if (self.path / file).is_dir():
                raise TopotexError(f"cannot write {self.path / file}: it is a directory")
            self._create_parent(file)
        replaced_digests = {
            file: digest
            for file in [*files, *(previous.file_digests if previous else ())]
            if (digest := self.find_file_digest(file)) is not None
        }
        sync_directory(self.staging_directory)
        record = replace(record, replaced_digests=replaced_digests)
        append_to_journal(self._journal_path, record)
        self.records[record.name] = record
        try:
            self._install_files(record)
        except OSError:
            if previous and all(self._get_staged_path(record, r).exists() for r in record.files):
                append_to_journal(self._journal_path, previous)  # No file was replaced yet.
                self.records[record.name] = previous
            raise

    def _create_parent(self, file: str) -> None:
        """Create the directories above `file`, and exclude its role's from image discovery."""
        role, separator, _ = file.partition("/")
        if separator and not (marker := self.path / role / RESULTS_MARKER / "keep").exists():
            with write_atomically(marker) as temporary:
                temporary.touch()  # Git and some archivers drop an empty directory.
        if not (parent := (self.path / file).parent).exists():
            parent.mkdir(parents=True)
            for ancestor in Path(file).parents[1:]:
                sync_directory(self.path / ancestor)

    def _is_pending(self, record: ResultRecord) -> bool:
        name = record.staging_name
        return name is not None and (self.staging_directory / name).exists()

    def _get_staged_path(self, record: ResultRecord, role: str) -> Path:
        suffix = Path(record.files[role]).suffix
        return self.staging_directory / str(record.staging_name) / f"{role}{suffix}"

    def _install_files(self, record: ResultRecord) -> None:
        """Rename the staged files of a committed record into place. This is idempotent."""

        def is_replaceable(file: str) -> bool:
            return self.find_file_digest(file) in (None, record.replaced_digests.get(file))

        for role, file in record.files.items():
            if (staged := self._get_staged_path(record, role)).exists() and is_replaceable(file):
                self._create_parent(file)
                staged.replace(self.path / file)
        for file in filter(is_replaceable, record.replaced_digests.keys() - record.file_digests):
            (self.path / file).unlink(missing_ok=True)
        for parent in {(self.path / file).parent for file in record.file_digests}:
            sync_directory(parent)
        shutil.rmtree(self.staging_directory / str(record.staging_name))
