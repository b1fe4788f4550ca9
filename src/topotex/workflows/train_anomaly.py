"""Fit an anomaly detector on a directory of good images."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from topotex._core.errors import TopotexError
from topotex._core.parallel import Failure, ProgressCallback
from topotex.anomaly.detector import MODEL_KIND, AnomalyDetector
from topotex.features.image.selection import list_page_options
from topotex.io.discovery import scan_images
from topotex.io.output_guard import validate_output_files
from topotex.io.read_options import ReadOptions
from topotex.io.reader import ImageFile

_GOOD_SUBDIRECTORIES = ("train/good", "good")
_TRUTH_DIRECTORY_NAME = "ground_truth"


class AnomalyTraining(NamedTuple):
    """The directory and the images that a detector was fitted on, and the files left out."""

    directory: Path
    images: list[str]  # Paths, with the page for those of a stack.
    skipped: list[Failure]


class _ImageFiles(Sequence[Any]):
    """The pages of files, which are read on each access and so are never all in memory."""

    def __init__(self, options_by_path: dict[Path, ReadOptions]) -> None:
        self._items: list[tuple[Path, ReadOptions]] = []
        for path, options in options_by_path.items():
            with ImageFile(path) as file:
                self._items += [(path, page) for page in list_page_options(file, options)]

    def list_names(self) -> list[str]:
        return [
            f"{path}" if options.page is None else f"{path}, page {options.page}"
            for path, options in self._items
        ]

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        path, read_options = self._items[index]
        return read_options.open_image(path)


def find_good_directory(directory: Path) -> Path | None:
    """Return the subdirectory of good images, if `directory` has a data set's layout."""
    candidates = (directory / name for name in _GOOD_SUBDIRECTORIES)
    return next(filter(Path.is_dir, candidates), None)


def train_anomaly_detector(
    directory: Path,
    output: Path,
    detector: AnomalyDetector,
    read_options: ReadOptions,
    *,
    n_jobs: int | None = -1,
    progress: ProgressCallback | None = None,
) -> AnomalyTraining:
    """Fit `detector` on the good images of `directory`, and save it to `output`.

    If `directory` has train/good/ or good/, only that subdirectory is used. An unreadable image is
    an error, since the stated false alarm rate depends on which images were held out.
    """
    directory = find_good_directory(directory) or directory
    images, skipped = scan_images([directory], exclude=filter(None, [read_options.mask]))
    for image in images:
        if image != directory and _TRUTH_DIRECTORY_NAME in image.relative_to(directory).parts:
            raise TopotexError(
                f"{directory} contains the defect mask {image}: pass the directory of one "
                "product, or a directory of good images only"
            )
    options_by_path = read_options.resolve_masks(images)
    masks = [options.mask for options in options_by_path.values()]
    validate_output_files([(output, f"{MODEL_KIND} model")], [*images, *masks])
    pages = _ImageFiles(options_by_path)
    detector.fit(pages, n_jobs=n_jobs, progress=progress).save(output)
    return AnomalyTraining(directory, pages.list_names(), skipped)
