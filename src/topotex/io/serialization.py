"""Model files: a NumPy .npz archive of named arrays, with a JSON header and no pickle."""

import hashlib
import json
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex._version import __version__
from topotex.io.atomic import write_atomically
from topotex.io.discovery import PathLike

FORMAT_VERSION = 2
_HEADER_NAME = "topotex.json"


class ModelHeader(NamedTuple):
    """The JSON header of a model file."""

    format_version: int
    kind: str
    written_by: str
    settings: dict[str, Any]


def save_model(
    path: PathLike, kind: str, settings: Mapping[str, Any], arrays: Mapping[str, Array]
) -> None:
    """Write a model of `kind`, such as "classifier". The output is deterministic."""
    header = {
        "format": FORMAT_VERSION,
        "kind": kind,
        "written_by": f"topotex {__version__}",
        "settings": json.loads(json.dumps(settings)),  # As it is read: all keys are strings.
    }
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        for name, array in arrays.items():
            entry = zipfile.ZipInfo(f"{name}.npy")
            entry.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(entry, "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)
        header["digest"] = _compute_digest(header, archive)
        archive.writestr(zipfile.ZipInfo(_HEADER_NAME), json.dumps(header, indent=1))


def load_model[Model](
    path: PathLike,
    kind: str,
    restore: Callable[[dict[str, Any], dict[str, Array], int], Model],
    *,
    validate: Callable[[Model], object] | None = None,
) -> Model:
    """Return `restore(settings, arrays, format_version)`.

    A damaged, edited, foreign or newer file raises TopotexError, as does any exception in
    `restore`. Format 1 has no digest that would reveal an edit, so its models are also passed to
    `validate`, which applies them to a small input.
    """
    with _open_archive(path) as archive:
        header = _read_header(path, archive)
        if header.kind != kind:
            raise TopotexError(
                f"{path} contains a model of the kind {header.kind!r}, expected {kind!r}"
            )
        if (corrupt_name := archive.testzip()) is not None:
            raise zipfile.BadZipFile(f"wrong checksum for {corrupt_name}")
        arrays = {
            name.removesuffix(".npy"): np.load(archive.open(name), allow_pickle=False)
            for name in archive.namelist()
            if name != _HEADER_NAME
        }
        try:
            model = restore(header.settings, arrays, header.format_version)
            if validate is not None and header.format_version == 1:
                validate(model)
        except TopotexError as error:
            raise TopotexError(f"cannot use the model {path}: {error}") from error
        return model


def read_model_header(path: PathLike) -> ModelHeader:
    """Return the verified header of a model of any kind, without reading its arrays."""
    with _open_archive(path) as archive:
        return _read_header(path, archive)


@contextmanager
def _open_archive(path: PathLike) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(Path(path)) as archive:
            yield archive
    except TopotexError:
        raise
    except Exception as error:  # An edited header can cause any exception, MemoryError included.
        if reason := getattr(error, "strerror", None):
            raise TopotexError(f"cannot read {path}: {reason}") from error
        cause = f"missing entry {error}" if isinstance(error, KeyError) else error
        raise TopotexError(f"{path} is damaged, or is not a topotex model ({cause})") from error


def _read_header(path: PathLike, archive: zipfile.ZipFile) -> ModelHeader:
    if _HEADER_NAME not in archive.namelist():
        raise TopotexError(f"{path} is not a topotex model")
    header = json.loads(archive.read(_HEADER_NAME))
    match header:
        case {"format": int(version)} if version > FORMAT_VERSION:
            raise TopotexError(
                f"{path} was written by a newer release ({header.get('written_by')}): "
                "upgrade topotex"
            )
        case {"format": int(version), "kind": str(kind), "settings": dict(settings)} if version > 0:
            has_digest = version > 1 or "digest" in header
            if has_digest and header.get("digest") != _compute_digest(header, archive):
                raise ValueError("it was modified after it was saved")
            return ModelHeader(version, kind, str(header.get("written_by")), settings)
    raise ValueError("its header has no valid format, kind and settings")


def _compute_digest(header: Mapping[str, Any], archive: zipfile.ZipFile) -> str:
    """Return a SHA-256 digest of the header's content and the checksums of the arrays."""
    checksums = {
        entry.filename: entry.CRC for entry in archive.infolist() if entry.filename != _HEADER_NAME
    }
    content = [header["format"], header["kind"], header["settings"], checksums]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
