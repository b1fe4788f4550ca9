"""Protection for explicit output files (`-o FILE`), and a record of the images among them."""

import json
import os
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from topotex._core.errors import TopotexError
from topotex._version import __version__
from topotex.io.atomic import validate_output_paths, write_atomically
from topotex.io.digests import compute_digest
from topotex.io.discovery import PathLike, get_output_record_path
from topotex.io.formats import IMAGE_SUFFIXES

_SQLITE_SIGNATURE = b"SQLite format 3\0"
_KIND_BY_SUFFIX = dict.fromkeys(IMAGE_SUFFIXES, "image") | {
    ".csv": "table",
    ".tsv": "table",
    ".npz": "table",
    ".html": "report",
    ".htm": "report",
    ".geojson": "GeoJSON",
}


def validate_output_files(
    outputs: Iterable[tuple[PathLike | None, str]], inputs: Iterable[PathLike | None] = ()
) -> None:
    """Raise unless each (path, kind) in `outputs` can be written without losing another file.

    An existing file may be replaced only by one of the same kind, and never if it is in `inputs`.
    The kinds are "image", "table", "report", "GeoJSON", "index", and "KIND model" with the kind in
    the model's header, as in "segmentation model". A path of None is skipped.
    """
    files = [(Path(path), kind) for path, kind in outputs if path is not None]
    validate_output_paths([path for path, _ in files], inputs)
    for path, kind in files:
        if path.is_dir():
            raise TopotexError(f"cannot write {path}: it is a directory")
        if not (parent := next(p for p in path.absolute().parents if p.exists())).is_dir():
            raise TopotexError(f"cannot write {path}: {parent} is not a directory")
        if not path.is_file() or path.stat().st_size == 0:
            continue
        existing_kind = _identify_file(path)
        # Tables and reports have no signature, so under an unusual suffix they are unidentified.
        if existing_kind != kind and (existing_kind or kind not in _KIND_BY_SUFFIX.values()):
            raise TopotexError(
                f"cannot write the {kind} to {path}: that would replace an existing "
                f"{existing_kind or 'file of another kind'}; choose another name, or delete it"
            )


def _identify_file(path: Path) -> str | None:
    with path.open("rb") as file:
        if file.read(len(_SQLITE_SIGNATURE)) == _SQLITE_SIGNATURE:
            return "index"
    with (
        suppress(zipfile.BadZipFile, KeyError, TypeError, ValueError),
        zipfile.ZipFile(path) as archive,
    ):
        return f"{json.loads(archive.read('topotex.json'))['kind']} model"
    return _KIND_BY_SUFFIX.get(path.suffix.lower())


def record_output_files(paths: Iterable[PathLike | None], source: Mapping[str, object]) -> None:
    """Record that topotex wrote the images `paths`, so that they are not discovered as inputs.

    `source` has the inputs and settings that produced them, as JSON values and paths.
    """
    for path in map(Path, filter(None, paths)):
        record = {"digest": compute_digest(path), "version": __version__, "source": source}
        with write_atomically(get_output_record_path(path)) as temporary:
            temporary.write_text(json.dumps(record, indent=1, default=os.path.abspath))
