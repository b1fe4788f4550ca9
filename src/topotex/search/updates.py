"""Describe new and modified files, with periodic commits."""

import time
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path

from topotex._core.parallel import Failure, ProgressCallback
from topotex.features.image.files import DescriptionJob, FileRequest, map_descriptions
from topotex.features.image.selection import InputSelection
from topotex.io.read_options import ReadOptions
from topotex.search import catalog
from topotex.search.catalog import ImageRecord
from topotex.search.changes import ChangeSet
from topotex.search.channel_orders import (
    read_channel_orders,
    register_channel_order,
    register_format_1_order,
)
from topotex.search.database import Database
from topotex.search.queries import embed_row
from topotex.search.results import Update

COMMIT_INTERVAL_SECONDS = 1.0


def apply_changes(
    database: Database,
    changes: ChangeSet,
    n_jobs: int | None,
    executor: Executor | None,
    progress: ProgressCallback | None,
) -> Update:
    """Insert new and modified images, then delete the rows of deleted and unreadable files."""
    failures: list[Failure] = []
    pending: list[ImageRecord] = []
    data_bar_paths: set[Path] = set()
    moved_ids: set[int] = set()  # Of missing files whose content reappears under another path.
    job = DescriptionJob(ReadOptions(), n_jobs, executor, None, data_bar_paths.add)
    last_commit_time = time.monotonic()
    try:
        results = _generate_records(database, changes, job)
        for done_count, result in enumerate(results, 1):
            if isinstance(result, Failure):
                failures.append(result)
            else:
                pending.append(result)
                if changes.missing_ids and result.path not in changes.outdated_ids:
                    moved_ids |= changes.missing_ids & {
                        *catalog.find_ids_by_content(database, result)
                    }
            if time.monotonic() - last_commit_time >= COMMIT_INTERVAL_SECONDS:
                batch, pending = pending, []
                catalog.insert_images(database, batch)
                last_commit_time = time.monotonic()
            if progress is not None:
                progress(done_count, len(changes.to_describe))
    finally:
        catalog.insert_images(database, pending)
    outdated_ids = changes.outdated_ids
    unreadable_ids = [outdated_ids[f.path] for f in failures if f.path in outdated_ids]
    changed_count = len(outdated_ids) - len(unreadable_ids)
    return Update(
        added=len(changes.to_describe) - len(failures) - changed_count,
        changed=changed_count,
        unchanged=changes.unchanged_count,
        dropped=catalog.delete_images(
            database, [*changes.deleted_ids, *unreadable_ids, *moved_ids]
        ),
        unavailable=len(changes.unavailable_ids - moved_ids),
        failures=changes.failures + failures,
        data_bars=len(data_bar_paths),
        skipped=changes.skipped,
    )


def _generate_records(
    database: Database, changes: ChangeSet, job: DescriptionJob
) -> Iterator[ImageRecord | Failure]:
    """Yield one result per file.

    A file is described again if an earlier file of the same pass has set another channel order.
    """
    if paths := list(changes.to_describe):
        register_format_1_order(database)
    while paths:
        orders, requests = read_channel_orders(database), []
        for path in paths:
            file = changes.to_describe[path]
            selection = InputSelection.from_options(file.default_options)
            selection = replace(selection, channel_orders=orders)
            requests.append(FileRequest(path, file.read_options, selection))
        paths = []
        for path, result in map_descriptions(requests, database.metric.config, job):
            if isinstance(result, Failure):
                yield result
            elif register_channel_order(database, result.channel_names):
                signature = changes.to_describe[path].signature
                signature = signature._replace(page=result.page, channel=result.channel)
                vector = embed_row(database.metric, result.rows[0])
                yield ImageRecord(path, signature, result.pixel_checksum, vector)
            else:
                paths.append(path)
