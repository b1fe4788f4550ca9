"""An append-only file with one JSON record per line."""

import json
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from topotex.io.atomic import sync_directory, write_atomically
from topotex.web.stores.serialization import RECORD_ERRORS, JsonObject
from topotex.web.stores.workspace import Workspace


class Journal[Entry]:
    """A durable, thread-safe log of entries in a workspace."""

    def __init__(
        self,
        workspace: Workspace,
        path: Path,
        serialize_entry: Callable[[Entry], JsonObject],
        deserialize_entry: Callable[[JsonObject], Entry],
    ) -> None:
        self.path, self.lock, self._workspace = path, threading.RLock(), workspace
        self._serialize_entry, self._deserialize_entry = serialize_entry, deserialize_entry
        self._entries: list[Entry] = []
        self._read_offset = self._inode = 0

    def read_entries(self) -> list[Entry]:
        """Return the file's entries, also after another process has extended or deleted it.

        The same list object is returned until the file changes.
        """
        with self.lock:
            try:
                stat = self.path.stat()
                inode, size = stat.st_ino, stat.st_size
            except FileNotFoundError, NotADirectoryError:
                inode = size = 0
            if inode != self._inode or size < self._read_offset:
                self._entries, self._read_offset, self._inode = [], 0, inode
            if size > self._read_offset:
                self._read_new_lines()
            return self._entries

    def _read_new_lines(self) -> None:
        with self.path.open("rb") as file:
            file.seek(self._read_offset)
            lines, newline, _ = file.read().rpartition(b"\n")
        self._read_offset += len(lines + newline)
        new_entries = []
        for line in lines.split(b"\n"):
            with suppress(*RECORD_ERRORS):  # The line is blank, or a crash truncated it.
                new_entries.append(self._deserialize_entry(json.loads(line)))
        if new_entries:
            self._entries = self._entries + new_entries

    def _format_lines(self, entries: Iterable[Entry]) -> bytes:
        records = map(self._serialize_entry, entries)
        return "".join(f"{json.dumps(r, separators=(',', ':'))}\n" for r in records).encode()

    def append_entries(self, entries: Iterable[Entry]) -> None:
        """Append `entries`, and return once they are on disk."""
        with self.lock, self._workspace.prepare_write():
            is_new = not self.read_entries()
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.write(b"\n" + self._format_lines(entries))  # It ends any truncated record.
                file.flush()
                os.fsync(file.fileno())
            for directory in self.path.relative_to(self._workspace.root).parents if is_new else ():
                sync_directory(self._workspace.root / directory)

    def replace_entries(self, entries: Iterable[Entry]) -> None:
        """Rewrite the file atomically."""
        with self.lock, self._workspace.prepare_write(), write_atomically(self.path) as temporary:
            temporary.write_bytes(self._format_lines(entries))
