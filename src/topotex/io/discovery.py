"""Image discovery in directory trees."""

import json
import os
import unicodedata
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from topotex._core.errors import TopotexError
from topotex._core.parallel import Failure
from topotex.io.digests import compute_digest
from topotex.io.formats import IMAGE_SUFFIXES, UNREADABLE_SUFFIXES

type PathLike = str | os.PathLike[str]

_ZARR_METADATA_NAMES = ("zarr.json", ".zarray", ".zgroup")
_SYSTEM_DIRECTORIES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}

# A directory that contains this entry is the output of a batch, and is not searched.
RESULTS_MARKER = ".topotex-results"
_OUTPUT_REASON = "it is an output of topotex"
_OUTPUT_RECORDS = ".topotex-outputs"  # Has a record for each explicit output image beside it.


def as_paths(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """Convert one path or an iterable of paths to a list."""
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))


def make_absolute(path: PathLike) -> Path:
    """Return a normalized absolute path. Unlike `Path.resolve`, this keeps the names of links."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def is_zarr(path: Path) -> bool:
    """Return whether `path` is the directory of a Zarr array or group."""
    return any(os.path.isfile(path / name) for name in _ZARR_METADATA_NAMES)  # noqa: PTH113


def is_batch_output(path: Path) -> bool:
    """Return whether `path` is, or is inside, a directory that a batch wrote."""
    path = make_absolute(path)
    return any(os.path.exists(parent / RESULTS_MARKER) for parent in (path, *path.parents))  # noqa: PTH110


def find_images(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """Return the files in `paths` and the images below its directories, without duplicates.

    Directories are listed in name order, excluding hidden files and topotex's own outputs. Symbolic
    links are followed, and each directory is visited once. A nonexistent path is an error; a
    directory without images is not. A Zarr store counts as one image.
    """
    return _partition_files(as_paths(paths), ())[0]


def require_images(paths: list[Path]) -> list[Path]:
    """Return `find_images(paths)`, and raise if it is empty."""
    return scan_images(paths)[0]


def scan_images(
    paths: Sequence[Path], exclude: Iterable[PathLike] = ()
) -> tuple[list[Path], list[Failure]]:
    """Return the images that `find_images` does, and the skipped files with their reasons.

    `exclude` has annotation files and directories. They are skipped, unless `paths` names or is
    inside them. It is an error if there is no image.
    """
    roots = [Path(os.path.realpath(path)) for path in paths]
    excluded_paths = {Path(os.path.realpath(path)) for path in exclude}
    excluded_paths -= {ancestor for root in roots for ancestor in root.parents}
    excluded_paths -= {root for root in roots if root.is_dir() or len(roots) == 1}
    images, skipped = _partition_files(paths, excluded_paths)
    if not images:
        example = f" ({skipped[0].path} is skipped: {skipped[0].message})" if skipped else ""
        raise TopotexError(f"there are no images in {', '.join(map(str, paths))}{example}")
    return images, skipped


def _partition_files(
    paths: Sequence[Path], excluded_paths: Container[Path]
) -> tuple[list[Path], list[Failure]]:
    from topotex.io.reader import find_primary_file

    entries = list(_discover_files(paths, excluded_paths))
    files = [entry for entry in entries if isinstance(entry, Path)]
    images, skipped = [], [entry for entry in entries if isinstance(entry, Failure)]
    file_set = set(files)
    for file in files:
        if (primary := find_primary_file(file)) != file and primary in file_set:
            skipped.append(Failure(file, f"its channels are read as part of {primary.name}"))
        else:
            images.append(file)
    return images, skipped


def _discover_files(
    paths: Sequence[Path], excluded_paths: Container[Path]
) -> Iterator[Path | Failure]:
    visited_directories: set[str] = set()
    visited_files: set[str] = set()
    for path in paths:
        if not path.exists():
            raise TopotexError(f"there is no file or directory {path}")
        entries: Iterable[Path | Failure]
        if len(paths) > 1 and is_batch_output(path):
            entries = [Failure(path, _OUTPUT_REASON)]
        elif path.is_dir():
            entries = _walk_images(path, visited_directories, excluded_paths)
        elif len(paths) > 1:  # A shell pattern such as *.png also expands to earlier outputs.
            entries = [_screen_file(path, Path(os.path.realpath(path)) in excluded_paths)]
        else:
            entries = [path]
        for entry in entries:
            file = os.path.abspath(entry if isinstance(entry, Path) else entry.path)  # noqa: PTH100
            if file not in visited_files:
                visited_files.add(file)
                yield entry


def walk_images(directory: Path) -> Iterator[Path]:
    """Yield the images of `find_images(directory)` incrementally."""
    return (entry for entry in _walk_images(directory, set()) if isinstance(entry, Path))


def walk_files(directory: Path) -> Iterator[Path]:
    """Yield every visible file below `directory`, except those in results directories."""
    return (path for path, _ in _walk_directory(directory, set(), ()))


def _walk_images(
    directory: Path, visited: set[str], excluded_paths: Container[Path] = ()
) -> Iterator[Path | Failure]:
    has_output_records = lru_cache(maxsize=1)(lambda parent: (parent / _OUTPUT_RECORDS).exists())
    for path, is_excluded in _walk_directory(directory, visited, excluded_paths):
        suffix = path.suffix.lower()
        if suffix in IMAGE_SUFFIXES:
            is_suspect = is_excluded or has_output_records(path.parent)
            yield _screen_file(path, is_excluded) if is_suspect else path
        elif suffix in UNREADABLE_SUFFIXES:
            yield Failure(path, UNREADABLE_SUFFIXES[suffix])
        elif path.is_dir():
            yield _screen_file(path, is_excluded) if is_excluded else path


def _screen_file(path: Path, is_excluded: bool) -> Path | Failure:
    """Return `path`, or the reason why it is not a specimen."""
    if is_excluded:
        return Failure(path, "it is an annotation or a mask")
    with suppress(OSError, ValueError, KeyError, TypeError):
        if json.loads(get_output_record_path(path).read_bytes())["digest"] == compute_digest(path):
            return Failure(path, _OUTPUT_REASON)
    return path


def get_output_record_path(path: Path) -> Path:
    """Return the file that identifies the image `path` as an output of topotex."""
    return path.parent / _OUTPUT_RECORDS / f"{path.name}.json"


def _walk_directory(
    directory: Path, visited: set[str], excluded_paths: Container[Path]
) -> Iterator[tuple[Path, bool]]:
    """Yield files, Zarr stores and excluded directories, each with whether it is excluded."""
    real_path = os.path.realpath(directory)
    if real_path in visited:
        return
    visited.add(real_path)
    if is_zarr(directory):
        yield directory, False
        return
    for entry in _list_visible_entries(directory):
        path = directory / entry.name
        is_excluded = bool(excluded_paths) and Path(real_path, entry.name) in excluded_paths
        if not os.path.isdir(entry):  # noqa: PTH112 (does not raise for a self-referencing link)
            if entry.is_symlink() or entry.is_file():
                yield path, is_excluded
            continue
        links_to_ancestor = entry.is_symlink() and Path(real_path).is_relative_to(path.resolve())
        if links_to_ancestor or os.path.exists(path / RESULTS_MARKER):  # noqa: PTH110
            continue
        yield from [(path, True)] if is_excluded else _walk_directory(path, visited, excluded_paths)


def _list_visible_entries(directory: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            visible_entries = [
                entry
                for entry in entries
                if entry.name[0] != "." and entry.name not in _SYSTEM_DIRECTORIES
            ]
    except OSError as error:
        raise TopotexError(f"cannot list {directory}: {error.strerror}") from error
    return sorted(visible_entries, key=lambda entry: entry.name)


def find_class_images(directory: PathLike) -> tuple[list[Path], list[str]]:
    """Return the images below the subdirectories of `directory`, and each one's class name.

    The class name of an image is the name of its top-level subdirectory.
    """
    directory = Path(directory)
    if not directory.is_dir():
        raise TopotexError(f"there is no directory {directory}")
    paths: list[Path] = []
    class_names: list[str] = []
    for entry in _list_visible_entries(directory):
        path = directory / entry.name
        if path.is_dir() and not (path / RESULTS_MARKER).exists():
            entries = _walk_images(path, {os.path.realpath(directory)})
            images = [image for image in entries if isinstance(image, Path)]
            paths += images
            class_names += [unicodedata.normalize("NFC", entry.name)] * len(images)
    if not paths:
        raise TopotexError(f"{directory} must contain one subdirectory of images for each class")
    return paths, class_names


def normalize_name(name: str) -> str:
    """Return `name` in the form that case-insensitive file systems compare."""
    return unicodedata.normalize("NFC", name).casefold()
