"""A directory of edit journals, one for each image, and their synchronization with clients."""

import threading
from contextlib import suppress
from pathlib import Path

from topotex.web.annotations import Edit
from topotex.web.errors import NotFoundError
from topotex.web.image_directory import decode_key, encode_key
from topotex.web.stores.journal import Journal
from topotex.web.stores.serialization import deserialize_edit, serialize_edit
from topotex.web.stores.workspace import Workspace

_SHARED_JOURNAL_NAME = "all-images"  # It has no image suffix, so it is no image's name.


class EditJournals:
    """The journals in `directory`, by image key. The key None stands for all images."""

    def __init__(self, workspace: Workspace, directory: Path) -> None:
        self._workspace, self._directory, self._lock = workspace, directory, threading.Lock()
        self._journals: dict[str | None, Journal[Edit]] = {}
        for path in directory.rglob("*.jsonl"):
            with suppress(NotFoundError):
                self.get_journal(encode_key(path.relative_to(directory).with_suffix("")))

    def get_journal(self, key: str | None) -> Journal[Edit]:
        with self._lock:
            if key not in self._journals:
                name = _SHARED_JOURNAL_NAME if key is None else decode_key(key)
                path = self._directory / f"{name}.jsonl"
                journal = Journal(self._workspace, path, serialize_edit, deserialize_edit)
                self._journals[key] = journal
            return self._journals[key]

    def read_edits(self, key: str | None) -> list[Edit]:
        """Return the edits of `key`, without registering a journal that does not exist."""
        return self.get_journal(key).read_entries() if key is None or key in self._journals else []

    def list_keys(self) -> list[str]:
        """Return the keys of the images that have edits."""
        with self._lock:
            keys = sorted(filter(None, self._journals))
        return [key for key in keys if self.read_edits(key)]

    def sync_edits(
        self, key: str | None, known_count: int, last_known_id: str | None, edits: list[Edit]
    ) -> tuple[int, list[Edit]]:
        """Append those of a client's `edits` that are new. Return an index, and the edits from it.

        The index is `known_count`, or 0 if the journal is not the one that the client has read.
        """
        journal = self.get_journal(key)
        with journal.lock:
            stored_ids = {edit.id for edit in journal.read_entries()} - {None}
            if new_edits := [edit for edit in edits if edit.id not in stored_ids]:
                journal.append_entries(new_edits)
            entries = journal.read_entries()
        is_known = 0 < known_count <= len(entries) and entries[known_count - 1].id == last_known_id
        start = known_count if is_known else 0
        return start, entries[start:]
