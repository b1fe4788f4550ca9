"""Point samples of a results directory, and their labels, stored in that directory."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from topotex._core.errors import TopotexError
from topotex._core.parallel import Failure, ProgressCallback
from topotex.io.atomic import write_atomically
from topotex.io.colors import Color
from topotex.io.digests import compute_digest, compute_json_digest
from topotex.io.discovery import PathLike
from topotex.measure.fractions import compute_pixel_weights
from topotex.measure.label_sources import TILE_SIZE, LabelFile, extract_labels
from topotex.measure.point_counts import PointSample, sample_points
from topotex.preprocessing.tiling import plan_tiles
from topotex.workflows.batch.stored_results import StoredBatch
from topotex.workflows.measure.label_pages import (
    LabelPage,
    list_batch_pages,
    read_segmentation_results,
)

MAX_SAMPLE_SIZE = 10_000  # Points.

_FORMAT_VERSION = 1
_SAMPLES_DIRECTORY = ".topotex-points"
_OBSERVATIONS_NAME = "observations.json"
_IDENTIFIER_DIGIT_COUNT = 12
_IDENTIFIER_PATTERN = re.compile(f"s[0-9a-f]{{{_IDENTIFIER_DIGIT_COUNT}}}")
_WEIGHTS_KEY = "pixel_weights"
_POINT_KEYS = ("image_index", "y", "x", "predicted", "strata", "stratum_sizes")


@dataclass(frozen=True)
class ResultsSample:
    """Points in the results in `directory`. `points.image_index` indexes `pages`.

    `identifier` depends on the pages' labels and relative pixel sizes and on the seed, but not on
    the point count. `skipped` lists the results that are not current, which the sample excludes.
    """

    directory: Path
    identifier: str
    points: PointSample
    pages: list[LabelPage]
    skipped: list[Failure]

    @property
    def label_names(self) -> dict[int, str]:
        return self.pages[0].label_names

    @property
    def label_colors(self) -> dict[int, Color]:
        return self.pages[0].label_colors

    @property
    def classes(self) -> list[int]:
        """The labels of the model, including those that it never predicted."""
        return sorted({*self.pages[0].classes, *self.points.strata.tolist()})


def create_sample(
    results_directory: PathLike,
    count: int = 200,
    seed: int = 0,
    progress: ProgressCallback | None = None,
) -> ResultsSample:
    """Draw `count` points from the current results of a directory, and store them in it."""
    if not 1 <= count <= MAX_SAMPLE_SIZE:
        raise TopotexError(f"count must be from 1 to {MAX_SAMPLE_SIZE}, got {count}")
    batch = read_segmentation_results(Path(results_directory))
    pages, skipped = list_batch_pages(batch)
    if not pages or any(page.image is None for page in pages):
        raise TopotexError(
            f"{results_directory} has no current results whose images can be found: run "
            "`topotex segment` with that output directory again"
        )
    label_files, pixel_sizes = [p.labels for p in pages], [p.recorded_pixel_size for p in pages]
    points = sample_points(label_files, count, seed, pixel_sizes=pixel_sizes, progress=progress)
    weights = _serialize_weights(pages)
    page_records = [[p.name, p.page, _compute_label_digest(p.labels)] for p in pages]
    digest = compute_json_digest([page_records, seed, *weights.values()])
    identifier = "s" + digest[:_IDENTIFIER_DIGIT_COUNT]
    path = _get_sample_path(batch.directory, identifier)
    stored = {key: getattr(points, key).tolist() for key in _POINT_KEYS}
    if path.exists():  # Points that were handed out earlier keep their numbers.
        with _translate_errors(path):
            earlier = _read_json(path)
            stored = {key: earlier[key] + stored[key][len(earlier[key]) :] for key in _POINT_KEYS}
    _write_json(path, {"pages": page_records, "files": _digest_files(pages), **weights, **stored})
    return ResultsSample(
        batch.directory, identifier, _deserialize_points(stored, count), pages, skipped
    )


def has_sample(results_directory: Path, identifier: str) -> bool:
    """Return whether the sample `identifier` was drawn from `results_directory`."""
    is_valid = _IDENTIFIER_PATTERN.fullmatch(identifier) is not None
    return is_valid and _get_sample_path(results_directory, identifier).is_file()


def load_sample(results_directory: PathLike, identifier: str) -> ResultsSample:
    """Return a stored sample. Raise if the directory's labels are no longer those sampled."""
    return _load_batch_sample(read_segmentation_results(Path(results_directory)), identifier)


def _load_batch_sample(batch: StoredBatch, identifier: str) -> ResultsSample:
    if not has_sample(batch.directory, identifier):
        raise TopotexError(
            f"the points were made for other results than those in {batch.directory}"
        )
    pages, skipped = list_batch_pages(batch)
    with _translate_errors(path := _get_sample_path(batch.directory, identifier)):
        stored = _read_json(path)
        digests = {(name, page): digest for name, page, digest in stored["pages"]}
        file_digests, points = stored["files"], _deserialize_points(stored)
    pages_by_key = {(page.name, page.page): page for page in pages}
    changes = [f"{name} has no current result" for name, _ in digests.keys() - pages_by_key]
    changes += [f"{name} was added" for name, _ in pages_by_key.keys() - digests]
    if not changes:  # A file whose metadata changed, such as a label's name, is still the same.
        current_digests = _digest_files(pages)
        changes = [
            f"the labels of {page.name} have changed"
            for key, page in pages_by_key.items()
            if current_digests[page.name] != file_digests[page.name]
            and _compute_label_digest(page.labels) != digests[key]
        ]
    if not changes and _serialize_weights(pages).get(_WEIGHTS_KEY) != stored.get(_WEIGHTS_KEY):
        changes = ["the ratios of the images' pixel sizes have changed"]
    if changes:
        raise TopotexError(
            f"the points were made for other results than those now in {batch.directory} "
            f"({min(changes)}): restore those results, or draw new points"
        )
    pages = [pages_by_key[key] for key in digests]
    return ResultsSample(batch.directory, identifier, points, pages, skipped)


def store_observations(
    sample: ResultsSample, observed: Sequence[int], new_names: Mapping[int, str]
) -> None:
    """Store the labels of a sample's points as those that the directory's report shows."""
    _write_json(
        sample.directory / _SAMPLES_DIRECTORY / _OBSERVATIONS_NAME,
        {"sample": sample.identifier, "observed": list(map(int, observed)), "names": new_names},
    )


def load_observations(batch: StoredBatch) -> tuple[ResultsSample, list[int], dict[int, str]] | None:
    """Return the arguments of `store_observations`, or None if it was never called.

    Raise if the results have changed since.
    """
    if not (path := batch.directory / _SAMPLES_DIRECTORY / _OBSERVATIONS_NAME).exists():
        return None
    with _translate_errors(path):
        stored = _read_json(path)
        identifier, observed = stored["sample"], stored["observed"]
        names = {int(label): name for label, name in stored["names"].items()}
    return _load_batch_sample(batch, identifier), observed, names


def _get_sample_path(directory: Path, identifier: str) -> Path:
    return directory / _SAMPLES_DIRECTORY / f"{identifier}.json"


def _deserialize_points(stored: Mapping[str, list[int]], count: int | None = None) -> PointSample:
    image_index, y, x, predicted, *strata = (np.array(stored[k], np.int64) for k in _POINT_KEYS)
    return PointSample(image_index[:count], y[:count], x[:count], predicted[:count], *strata)


def _serialize_weights(pages: Sequence[LabelPage]) -> dict[str, list[int]]:
    """Return the stored entry for the pages' pixel weights, which is omitted if they are equal."""
    weights = compute_pixel_weights([page.recorded_pixel_size for page in pages])
    return {_WEIGHTS_KEY: weights} if max(weights) > 1 else {}


def _digest_files(pages: Sequence[LabelPage]) -> dict[str, str]:
    paths = {page.name: page.labels.path for page in pages}
    return {name: compute_digest(path) for name, path in paths.items()}


def _compute_label_digest(labels: LabelFile) -> str:
    """Return a hash of the label values, which is independent of the file's encoding."""
    digest = hashlib.sha256(repr(labels.shape).encode())
    for tile in plan_tiles(labels.shape, 0, 1, TILE_SIZE):
        values = extract_labels(labels.read_region(tile.core))
        digest.update(np.ascontiguousarray(values, np.min_scalar_type(values.max())))
    return digest.hexdigest()


def _write_json(path: Path, values: Mapping[str, object]) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps({"format": _FORMAT_VERSION, **values}))


def _read_json(path: Path) -> Any:
    values = json.loads(path.read_bytes())
    if values["format"] > _FORMAT_VERSION:
        raise TopotexError(f"{path} was written by a newer version of topotex: upgrade it")
    return values


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except TopotexError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise TopotexError(f"{path} is damaged: delete it, and draw the points again") from error
