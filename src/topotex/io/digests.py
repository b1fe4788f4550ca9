"""Content digests of files, and a cache that avoids reading unchanged files again."""

import hashlib
import json
import os
import stat
import time
from pathlib import Path

# Nanoseconds; the coarsest timestamp resolution (FAT). A file that changed more recently than this
# can change again without a new timestamp, so its digest is not cached.
_TIMESTAMP_RESOLUTION = 2 * 10**9

type DigestEntries = dict[str, tuple[str, str]]  # Path: (file status signature, digest).


def compute_digest(path: str | os.PathLike[str]) -> str:
    """Return the SHA-256 of a file, or of the names and digests of a directory's entries."""
    return DigestCache().compute_digest(path)


def compute_json_digest(value: object) -> str:
    """Return the SHA-256 of the JSON encoding of `value`."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


class DigestCache:
    """Digests by path, valid while a file's size, inode and timestamps are unchanged."""

    def __init__(self, entries: DigestEntries | None = None) -> None:
        self.entries = entries or {}

    def compute_digest(self, path: str | os.PathLike[str]) -> str:
        """Return the digest of `path`, as the function `compute_digest` defines it."""
        path = os.fspath(path)
        status = os.stat(path)  # noqa: PTH116 (a Path per call would double a rerun's time)
        if stat.S_ISDIR(status.st_mode):
            children = Path(path).iterdir()
            return compute_json_digest(sorted((c.name, self.compute_digest(c)) for c in children))
        signature = f"{status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"
        cached_signature, digest = self.entries.get(path, ("", ""))
        if cached_signature != signature:
            age = time.time_ns() - max(status.st_ctime_ns, status.st_mtime_ns)
            with Path(path).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            if age > _TIMESTAMP_RESOLUTION:
                self.entries[path] = signature, digest
        return digest

    def find_digest(self, path: str | os.PathLike[str]) -> str | None:
        """Return the digest of `path`, None if it does not exist, or "" if it is unreadable."""
        try:
            return self.compute_digest(path)
        except FileNotFoundError, NotADirectoryError:
            return None
        except OSError:
            return ""
