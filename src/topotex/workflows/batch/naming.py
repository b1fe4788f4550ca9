"""Assign each image of a batch the name of its result, given the results that exist."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path, PurePosixPath

from topotex._core.errors import TopotexError
from topotex.io.discovery import normalize_name
from topotex.workflows.batch.journal import ResultRecord
from topotex.workflows.batch.results_directory import ResultsDirectory


def select_input_root(
    directory: ResultsDirectory, input_paths: Sequence[Path], images: Sequence[Path]
) -> Path:
    """Return the directory that names are relative to: the earlier run's if it contains them."""
    image_set = set(images)
    parents = [p.parent if p in image_set or not p.is_dir() else p for p in input_paths]
    root = Path(os.path.commonpath(parents))
    previous_root = directory.batch and directory.batch.input_root
    return Path(previous_root) if previous_root and root.is_relative_to(previous_root) else root


def assign_names(
    directory: ResultsDirectory,
    input_root: Path,
    images: Sequence[Path],
    page: int | None,
    overwrite: bool,
) -> dict[Path, ResultRecord]:
    """Return the existing record of each image, or a new one with only a name and a stem.

    Raise if a name belongs to the result of another image or page, unless `overwrite` is true.
    """
    existing = directory.list_results()
    records_by_path = {record.input_paths[0]: record for record in existing if record.input_paths}
    records = {image: record for image in images if (record := records_by_path.get(str(image)))}
    assigned_names = {record.name for record in records.values()}
    new_names, collisions = {}, {}
    for image in (image for image in images if image not in records):
        name = image.relative_to(input_root).as_posix()
        while name in assigned_names:  # An earlier run named another of these images so.
            name = f"{input_root.name or 'root'}/{name}"
        assigned_names.add(name)
        if name in directory.records:
            collisions[image] = directory.records[name]
        else:
            new_names[image] = name
    if not overwrite:
        _validate_collisions(directory, collisions)
        for record in chain(records.values(), collisions.values()):
            if record.page != page:
                raise TopotexError(
                    f"{directory.path} has the result of {_describe_page(record.page)} of "
                    f"{record.name}, not of {_describe_page(page)}: choose another output "
                    "directory, or pass --overwrite to replace it"
                )
    if any(not record.input_paths for record in collisions.values()):
        for record in existing:  # These are format 1 results, whose input directory is now known.
            if not record.input_paths:
                input_paths = (str(input_root / record.name),)
                directory.records[record.name] = replace(record, input_paths=input_paths)
    records |= collisions
    stems = _assign_stems(list(new_names.values()), [record.stem for record in existing])
    for image, name in new_names.items():
        records[image] = ResultRecord(name, stems[name])
    return {image: records[image] for image in images}


def _describe_page(page: int | None) -> str:
    return "the whole file" if page is None else f"page {page}"


def _validate_collisions(directory: ResultsDirectory, collisions: dict[Path, ResultRecord]) -> None:
    """Raise unless the images are those of the records, in a directory that was moved or copied.

    An image whose content differs is accepted if others show that the directory was moved.
    """
    changed = {
        image: record
        for image, record in collisions.items()
        if directory.digests.find_digest(image) != record.input_digests[0]
    }
    is_moved = 2 * len(changed) <= len(collisions)
    for image, record in changed.items():
        source = next(iter(record.input_paths), None)
        if not is_moved or (source is not None and Path(source).exists()):
            raise TopotexError(
                f"{directory.path} has a result named {record.name} from "
                f"{source or 'another image'}, which the result of {image} would replace: "
                "choose another output directory, or pass --overwrite"
            )


def _assign_stems(names: Sequence[str], existing_stems: Sequence[str]) -> dict[str, str]:
    """Drop the suffix of each name, unless that is ambiguous on a case-insensitive file system."""
    short_stems = {name: str(PurePosixPath(name).with_suffix("")) for name in names}
    counts = Counter(normalize_name(stem) for item in short_stems.items() for stem in set(item))
    used_stems, stems = set(map(normalize_name, existing_stems)), {}
    for name, short_stem in short_stems.items():
        preferred = [short_stem, name] if counts[normalize_name(short_stem)] == 1 else [name]
        candidates = chain(preferred, (f"{name}-{number}" for number in count(2)))
        stems[name] = next(stem for stem in candidates if normalize_name(stem) not in used_stems)
        used_stems.add(normalize_name(stems[name]))
    return stems
