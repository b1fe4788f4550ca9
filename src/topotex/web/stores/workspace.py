"""The directory in which the web UI stores its files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from topotex._core.errors import TopotexError
from topotex.io.atomic import write_atomically
from topotex.io.discovery import RESULTS_MARKER
from topotex.web.errors import WorkspaceWriteError


def get_file_version(path: Path) -> str | None:
    """Return a string that changes when the file does, or None if it does not exist."""
    try:
        stat = path.stat()
    except OSError:
        return None
    return f"{stat.st_mtime_ns}-{stat.st_size}"


class Workspace:
    """The workspace's paths. Any write creates the directory, also after it was deleted."""

    def __init__(self, root: Path) -> None:
        # Git and some archivers drop the marker of format 1, which is an empty directory.
        has_content = any(root.glob("journal/**/*.jsonl")) or (root / "taught.json").exists()
        if any(root.glob("*")) and not (root / RESULTS_MARKER).exists() and not has_content:
            raise TopotexError(f"{root} contains other files: pass another --workspace")
        self.root = root
        self.model_path = root / "segmentation.model"
        self.results_directory = root / "results"
        self.index_path = root / "index.db"
        if has_content:
            self.create_directory()

    @contextmanager
    def prepare_write(self) -> Iterator[None]:
        """Create the directory, and convert a failure in the block to WorkspaceWriteError."""
        try:
            if not (marker := self.root / RESULTS_MARKER).exists():
                marker.mkdir(parents=True, exist_ok=True)
                (marker / "keep").touch()
            yield
        except (OSError, TopotexError) as error:
            reason = getattr(error.__cause__ or error, "strerror", None) or error
            raise WorkspaceWriteError(
                f"cannot write to {self.root} ({reason}): repair that, or restart with --workspace."
            ) from error

    def create_directory(self) -> None:
        with self.prepare_write():
            pass

    def read_json(self, name: str) -> Any:
        """Return the content of the file `name`, or None if it does not exist."""
        try:
            return json.loads((self.root / name).read_bytes())
        except FileNotFoundError, NotADirectoryError:
            return None
        except ValueError as error:
            raise TopotexError(
                f"{self.root / name} is not valid JSON: repair or delete it"
            ) from error

    def write_json(self, name: str, content: Any) -> None:
        with self.prepare_write(), write_atomically(self.root / name) as temporary_path:
            temporary_path.write_text(json.dumps(content, indent=1))
