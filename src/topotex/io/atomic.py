"""Atomic file replacement, and validation of output paths."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from topotex._core.errors import TopotexError
from topotex.io.discovery import PathLike

_SUGGESTED_SUFFIX_COUNT = 3  # Suffixes listed in an error message.


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the suffix of `path`, and rename it to `path` on success.

    Missing parent directories are created. A write failure raises TopotexError and leaves an
    existing file unchanged.
    """
    target = Path(os.path.realpath(path))  # Replace a symbolic link's target, not the link.
    temporary_path = target.parent / f".topotex-{os.urandom(6).hex()}{Path(path).suffix}"
    try:
        if target.exists() and not target.is_file():
            file_type = "a directory" if target.is_dir() else "not a regular file"
            raise TopotexError(f"cannot write {path}: it is {file_type}")
        target.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            temporary_path.chmod(target.stat().st_mode)
        temporary_path.replace(target)
        sync_directory(target.parent)
    except OSError as error:
        raise TopotexError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def sync_directory(path: Path) -> None:
    """Make the entries of the directory `path` durable, where the platform supports that."""
    with suppress(OSError):  # Windows and some network file systems cannot sync a directory.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def validate_suffix(path: PathLike | None, description: str, *suffixes: str) -> None:
    """Raise if the suffix of the output `path` is not in `suffixes`. None is accepted."""
    if path is not None and Path(path).suffix.lower() not in suffixes:
        *others, last = suffixes[:_SUGGESTED_SUFFIX_COUNT]
        expected = f"{', '.join(others)} or {last}" if others else last
        raise TopotexError(f"cannot write {description} to {path}: the name must end in {expected}")


def validate_output_paths(
    outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None]
) -> None:
    """Raise if an output is the same file as an input or as another output. None is skipped."""
    existing_outputs: dict[tuple[int, int] | None, PathLike] = {}
    real_paths: set[str] = set()
    for output in filter(None, outputs):
        if (real_path := os.path.realpath(output)) in real_paths:
            raise TopotexError(f"two results would be written to {output}: choose another name")
        real_paths.add(real_path)
        if (file_id := _get_file_id(output)) is not None:
            existing_outputs[file_id] = output
    for input_path in filter(None, inputs) if existing_outputs else ():
        if (conflict := existing_outputs.get(_get_file_id(input_path))) is not None:
            raise TopotexError(f"{conflict} is also an input: choose another name for the output")


def _get_file_id(path: PathLike) -> tuple[int, int] | None:
    """Return the device and inode numbers of `path`, or None if it cannot be accessed."""
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
