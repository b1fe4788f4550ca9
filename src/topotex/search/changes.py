"""Compare the file system with the records of an index."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from topotex._core.errors import TopotexError
from topotex._core.parallel import Failure
from topotex.io.discovery import PathLike, as_paths, find_images, scan_images
from topotex.io.read_options import ReadOptions
from topotex.search import catalog
from topotex.search.catalog import FileSignature, IndexedDirectory, iterate_ancestors
from topotex.search.channel_orders import is_row_in_order
from topotex.search.database import Database
from topotex.search.masking import MaskingResolver

_MIN_RENAMED_FRACTION = 0.5  # Of a missing directory's files, which identify its new location.


class PendingFile(NamedTuple):
    """A file to describe, with its own mask file in `read_options`."""

    signature: FileSignature
    read_options: ReadOptions
    default_options: ReadOptions  # The page and channel to use where the file has a choice.


@dataclass
class ChangeSet:
    """The operations that synchronize an index with the file system."""

    to_describe: dict[Path, PendingFile] = field(default_factory=dict)
    outdated_ids: dict[Path, int] = field(default_factory=dict)  # Of modified files.
    deleted_ids: list[int] = field(default_factory=list)
    missing_ids: set[int] = field(default_factory=set)  # Of retained rows whose files may be gone.
    unavailable_ids: set[int] = field(default_factory=set)  # Those of them below the scanned roots.
    unchanged_count: int = 0
    failures: list[Failure] = field(default_factory=list)
    skipped: list[Failure] = field(default_factory=list)


def canonicalize_path(path: PathLike) -> Path:
    """Resolve `path` as an index stores it. A symbolic link to a file keeps its own name."""
    path = Path(path)
    if path.is_dir() or path.name in ("", ".."):
        return Path(os.path.realpath(path))
    return Path(os.path.realpath(path.parent)) / path.name


def canonicalize_paths(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """Return the distinct canonical forms of `paths`, in order."""
    return list(dict.fromkeys(map(canonicalize_path, as_paths(paths))))


def find_changes(
    database: Database,
    roots: list[Path],
    page: int | None,
    channel: int | str | None,
    masking: MaskingResolver,
) -> ChangeSet:
    """Compare the image files at or below `roots` with the index, after following renames.

    Options that are not given are inherited from a file's own row. A new file inherits them from
    the newest row of its directory, or else takes the page and channel of the collection.
    """
    changes = ChangeSet()
    signatures = _scan_files(roots, masking, changes)
    _follow_renames(database, signatures, changes)
    stored_rows = _match_stored_rows(database, roots, signatures, changes)
    newest_by_directory = {path.parent: stored for path, (_, stored) in stored_rows.items()}
    default_selection = catalog.read_default_selection(database)
    for path, signature in signatures.items():
        image_id, stored = stored_rows.get(path, (None, None))
        sibling = stored or newest_by_directory.get(path.parent)
        selection, defaults = (page, channel), default_selection
        if stored is not None:
            selection = (
                stored.page if page is None else page,
                stored.channel if channel is None else channel,
            )
            defaults = None, None
        elif sibling is not None:
            defaults = defaults[0] if sibling.page is None else sibling.page, sibling.channel
        if channel is not None:
            defaults = defaults[0], None
        signature = signature._replace(page=selection[0], channel=selection[1])
        if (
            stored
            and stored[:4] == signature[:4]
            and masking.is_current(path, stored)
            and is_row_in_order(database, path, stored)
        ):
            changes.unchanged_count += 1
            continue
        text, options = masking.resolve_options(path, sibling and sibling.masking, *selection)
        pending = PendingFile(signature._replace(masking=text), options, ReadOptions(*defaults))
        changes.to_describe[path] = pending
        if image_id is not None:
            changes.outdated_ids[path] = image_id
    return changes


def _scan_files(
    roots: list[Path], masking: MaskingResolver, changes: ChangeSet
) -> dict[Path, FileSignature]:
    """Return the size and modification time of each image at or below `roots`."""
    failures = changes.failures
    failures += [Failure(root, "no such file or directory") for root in roots if not root.exists()]
    if roots and len(failures) == len(roots):
        raise TopotexError(f"no such file or directory: {roots[0]}; the index was not modified")
    paths, signatures = [], {}
    for root in filter(Path.exists, roots):
        try:
            images, skipped = scan_images([root])
        except TopotexError:  # A directory may be empty, which is no error here.
            images, skipped = find_images(root), []
        paths += images
        changes.skipped += skipped
    for path in masking.register_images(list(dict.fromkeys(paths))):
        try:
            status = path.stat()
        except OSError as error:
            failures.append(Failure(path, error.strerror or str(error)))
        else:
            signatures[path] = FileSignature(status.st_size, status.st_mtime_ns)
    return signatures


def _follow_renames(
    database: Database, signatures: dict[Path, FileSignature], changes: ChangeSet
) -> None:
    """Relocate each missing directory to the scanned one that has most of its files, unmodified."""
    missing = [d for d in catalog.list_directories(database) if not os.path.lexists(d.path)]
    if not missing:
        return
    parents_by_file = defaultdict(list)
    for path, signature in signatures.items():
        parents_by_file[path.name, *signature[:2]].append(path.parent)
    renamed = []
    for directory in missing:
        files = catalog.list_files(database, directory)
        votes = Counter(
            parent
            for _, name, stored in files
            for parent in parents_by_file.get((name, *stored[:2]), ())
        )
        if votes and max(votes.values()) >= _MIN_RENAMED_FRACTION * len(files):
            renamed.append(directory._replace(path=votes.most_common(1)[0][0]))
        else:
            changes.missing_ids.update(image_id for image_id, _, _ in files)
    catalog.relocate_directories(database, renamed)


def _match_stored_rows(
    database: Database, roots: list[Path], signatures: dict[Path, FileSignature], changes: ChangeSet
) -> dict[Path, tuple[int, FileSignature]]:
    """Return the rows of the scanned directories by path, and note the files that are gone."""
    root_set, parents = set(roots), {path.parent for path in signatures}
    nonempty = {ancestor for parent in parents for ancestor in iterate_ancestors(parent)}
    stored_rows = {}
    for directory in catalog.list_directories(database):
        root = next((path for path in iterate_ancestors(directory.path) if path in root_set), None)
        if root is None and directory.path not in nonempty:
            continue
        is_mounted = root is not None and _get_mount_root(directory, root) in nonempty
        for image_id, name, stored in catalog.list_files(database, directory):
            stored_rows[path := directory.path / name] = image_id, stored
            if path in signatures or root is None:
                continue
            if is_mounted and _is_deleted(path):
                changes.deleted_ids.append(image_id)
            elif not path.is_file():
                changes.unavailable_ids.add(image_id)
    return stored_rows


def find_ids_under(database: Database, roots: list[Path]) -> list[int]:
    """Return the ids of the images at or below `roots`, whether or not their files exist."""
    root_set, parents = set(roots), {root.parent for root in roots}
    ids = []
    for directory in catalog.list_directories(database):
        is_contained = not root_set.isdisjoint(iterate_ancestors(directory.path))
        if is_contained or directory.path in parents:
            ids += [
                image_id
                for image_id, name, _ in catalog.list_files(database, directory)
                if is_contained or directory.path / name in root_set
            ]
    return ids


def _get_mount_root(directory: IndexedDirectory, root: Path) -> Path:
    """Return the ancestor, at or below `root`, that is empty while `directory` is unmounted."""
    ancestors = list(iterate_ancestors(directory.path))
    return ancestors[min(directory.mount_depth, ancestors.index(root))]


def _is_deleted(path: Path) -> bool:
    """Distinguish a deleted file from an inaccessible one."""
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
