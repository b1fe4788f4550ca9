"""Match images to their scribble, truth or mask files by name."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from topotex._core.errors import TopotexError
from topotex._core.parallel import Failure
from topotex.io.discovery import is_zarr, make_absolute, normalize_name, walk_files
from topotex.io.formats import IMAGE_SUFFIXES

_ANNOTATION_SUFFIXES = IMAGE_SUFFIXES | {".geojson"}
# The endings that the web UI's downloads and common tools add to an image's name.
_ENDINGS = {
    "scribbles": re.compile(r"[-_. ](strokes|scribbles)$"),
    "truth": re.compile(r"[-_. ](labels|truth|gt|mask)$"),
    "masks": re.compile(r"[-_. ]mask$"),
}

type _Rank = tuple[bool, int, bool]


def match_annotations(images: Sequence[Path], path: Path, kind: str) -> dict[Path, Path]:
    """Map one image to the file `path`, or images to the files in that directory.

    `kind` is "scribbles", "truth" or "masks". It is an error if no file matches.
    """
    if not path.exists():
        raise TopotexError(f"there is no file or directory {path}")
    if not path.is_dir():
        if len(images) > 1:
            raise TopotexError(
                f"there are {len(images)} images, so the {kind} must be in a directory"
            )
        return {images[0]: path}
    if not (matches := match_by_name(images, path, kind)):
        example = next(iter(list_annotations(path)), None)
        raise TopotexError(
            f"no file of the {kind} in {path} is named like one of the images"
            + (f": {example} does not match {images[0]}" if example else "")
        )
    return matches


def list_annotations(directory: Path) -> list[Path]:
    """Return the image and GeoJSON files below `directory`."""
    files = walk_files(directory)
    return [file for file in files if file.suffix.lower() in _ANNOTATION_SUFFIXES]


def match_by_name(images: Sequence[Path], directory: Path, kind: str = "masks") -> dict[Path, Path]:
    """Map images to their annotation files in `directory`, omitting unmatched images.

    `a/x.tif` matches `x.tif.png`, or else `x` with any suffix, also with an ending such as
    `-strokes`. A file in a subdirectory matches only images in a directory of that name. No file
    is used for two images, and a tie is an error.
    """
    absolute_images = {image: make_absolute(image) for image in images}
    image_set = set(absolute_images.values())
    input_root = Path(os.path.commonpath([image.parent for image in image_set] or [Path()]))
    files_by_key: dict[str, list[Path]] = {}
    for file in list_annotations(directory):
        stem = normalize_name(file.stem)
        for key in {stem, _ENDINGS[kind].sub("", stem)}:
            files_by_key.setdefault(key, []).append(file)
    candidates_by_file: dict[Path, list[tuple[_Rank, Path]]] = {}
    for image, absolute_image in absolute_images.items():
        candidates = [
            (rank, file)
            for key in _list_keys(image)
            for file in files_by_key.get(key, ())
            if make_absolute(file) != absolute_image
            and (rank := _rank_match(absolute_image, input_root, file.relative_to(directory)))
        ]
        if candidates:
            rank, file = _select_best(candidates, image)
            candidates_by_file.setdefault(file, []).append((rank, image))
    return {_select_best(ranked, file)[1]: file for file, ranked in candidates_by_file.items()}


def _list_keys(image: Path) -> set[str]:
    stem = normalize_name(image.stem)
    return {normalize_name(image.name), stem, stem.removesuffix(".ome")}


def _rank_match(image: Path, input_root: Path, file: Path) -> _Rank | None:
    """Rank the relative path `file` as the annotation of `image`; None if directories conflict."""
    file_parents = [normalize_name(part) for part in file.parent.parts]
    image_parents = [normalize_name(part) for part in image.parent.parts]
    if file_parents and image_parents[-len(file_parents) :] != file_parents:
        return None
    is_mirrored = len(file_parents) == len(image_parents) - len(input_root.parts)
    has_full_name = normalize_name(file.stem).startswith(normalize_name(image.name))
    return is_mirrored, len(file_parents), has_full_name


def _select_best(candidates: Iterable[tuple[_Rank, Path]], source: Path) -> tuple[_Rank, Path]:
    best, *others = sorted(candidates, key=lambda candidate: candidate[0], reverse=True)
    if others and others[0][0] == best[0]:
        raise TopotexError(
            f"{source} matches both {best[1]} and {others[0][1]}: use the same subdirectories as "
            "the images, and their full names, as in x.tif.png"
        )
    return best


def find_unmatched(path: Path, matches: Mapping[Path, Path]) -> list[Failure]:
    """Return the files in the annotation directory `path` that `matches` does not use."""
    if not path.is_dir() or is_zarr(path):
        return []
    used_files = {os.path.realpath(file) for match in matches.items() for file in match}
    return [
        Failure(file, "it matches none of the images by name and subdirectory")
        for file in list_annotations(path)
        if os.path.realpath(file) not in used_files
    ]
