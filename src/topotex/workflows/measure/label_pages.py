"""The pages of label files to measure or sample, each with the image that it segments."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from topotex._core.errors import TopotexError
from topotex._core.parallel import Failure
from topotex.io.colors import Color
from topotex.io.discovery import get_output_record_path, is_zarr, walk_files
from topotex.io.formats import IMAGE_SUFFIXES
from topotex.io.lazy_image import LazyImage
from topotex.io.read_options import ReadOptions
from topotex.measure.label_sources import FileOpener, LabelFile, create_file_opener
from topotex.workflows.batch.stored_results import (
    StoredBatch,
    StoredResult,
    is_results_directory,
    read_results,
)


@dataclass(frozen=True)
class LabelPage:
    """One label image. `page` is its page of `image`, or None if that has only one."""

    name: str
    page: int | None
    labels: LabelFile
    image: Path | None = None
    read_options: ReadOptions = field(default_factory=ReadOptions)
    result: StoredResult | None = None  # None for a file outside a results directory.
    recorded_pixel_size: float | None = None  # Micrometers; for label files that do not store it.

    @property
    def classes(self) -> list[int]:
        """The labels of the model, if the page is one of its results."""
        return list(self.result.settings.get("classes", ())) if self.result else []

    @property
    def label_names(self) -> dict[int, str]:
        return self.result.label_names if self.result else {}

    @property
    def label_colors(self) -> dict[int, Color]:
        return self.result.label_colors if self.result else {}

    def open_image(self) -> LazyImage | None:
        """Return the image as it was read for segmenting, or None if there is none."""
        if self.image is None:
            return None
        file = self.labels.open_file(self.image)
        page = self.page if file.page_count > 1 or self.page else None
        return LazyImage.open_file(file, replace(self.read_options, page=page))


def read_segmentation_results(directory: Path) -> StoredBatch:
    """Read a results directory that `topotex segment` wrote."""
    if (
        not is_results_directory(directory)
        or (batch := read_results(directory)).kind != "segmentation"
    ):
        raise TopotexError(
            f"{directory} has no segmentation results: write them with "
            "`topotex segment IMAGES --model MODEL -o DIRECTORY`"
        )
    return batch


def list_batch_pages(
    batch: StoredBatch, selection: Path | None = None
) -> tuple[list[LabelPage], list[Failure]]:
    """Return the pages of the usable results at or below `selection`, and the other results.

    Current results are usable, as are those whose labels were edited. So are the results of the
    latest settings in a directory that has been moved away from all of its images.
    """
    is_detached = all(result.status == "missing" for result in batch.results)
    open_file, pages, skipped = create_file_opener(), [], []
    for result in batch.results:
        path = result.files["labels"]
        if selection is not None and not path.is_relative_to(selection):
            continue
        if result.status not in ("current", "edited") and not is_detached:
            skipped.append(Failure(path, f"the result is {result.status}: {result.reason}"))
            continue
        if is_detached and result.settings != batch.settings:
            skipped.append(Failure(path, "the result is stale: it has other settings"))
            continue
        for index, row in enumerate(result.rows):
            labels = LabelFile(path, index if len(result.rows) > 1 else None, open_file)
            image, options = None if is_detached else result.image, result.get_read_options(index)
            pages.append(
                LabelPage(
                    result.name, options.page, labels, image, options, result, row["pixel_size"]
                )
            )
    return pages, skipped


def find_label_pages(paths: Iterable[Path]) -> tuple[list[LabelPage], list[Failure], list[Failure]]:
    """Return the pages of label files, directories and results, each once.

    Also return the unusable files, and the results that are skipped because their image is gone.
    """
    open_file, batches = create_file_opener(), dict[Path, StoredBatch | None]()
    pages: dict[tuple[Path, int | None], LabelPage] = {}
    failures: list[Failure] = []
    orphans: list[Failure] = []
    for path in paths:
        if not path.exists():
            raise TopotexError(f"{path} does not exist")
        resolved = path.resolve()
        directory = _find_results_directory(resolved, batches)
        if directory is not None and (batch := batches[directory]) is not None:
            new_pages, skipped = list_batch_pages(batch, resolved)
            if not new_pages and not skipped:
                raise TopotexError(f"{path} has no labels of the results in {directory}")
            missing = {r.files["labels"] for r in batch.results if r.status == "missing"}
            for entry in skipped:
                (orphans if entry.path in missing else failures).append(entry)
        else:
            new_pages = list(_list_file_pages(path, open_file, failures))
        for page in new_pages:
            pages.setdefault((page.labels.path.resolve(), page.labels.page), page)
    if len({page.result.directory for page in pages.values() if page.result}) > 1:
        for key, page in pages.items():  # Names are unique only within a results directory.
            if page.result:
                pages[key] = replace(page, name=f"{page.result.directory.as_posix()}/{page.name}")
    return list(pages.values()), failures, orphans


def _find_results_directory(path: Path, batches: dict[Path, StoredBatch | None]) -> Path | None:
    """Return the results directory that is `path`, or has it in labels/ or overlays/."""
    subdirectories = (p for p in (path, *path.parents) if p.name in ("labels", "overlays"))
    for directory in [path] * path.is_dir() + [child.parent for child in subdirectories]:
        if directory not in batches:
            is_results = is_results_directory(directory)
            batches[directory] = read_segmentation_results(directory) if is_results else None
        if batches[directory] is not None:
            return directory
    return None


def _list_file_pages(
    path: Path, open_file: FileOpener, failures: list[Failure]
) -> Iterator[LabelPage]:
    """Yield the pages of a file, or of a directory's images but topotex's overlays and maps."""
    is_directory = path.is_dir() and not is_zarr(path)
    for file in walk_files(path) if is_directory else [path]:
        if is_directory and file.suffix.lower() not in IMAGE_SUFFIXES and not is_zarr(file):
            continue
        try:
            page_count = open_file(file).page_count
            is_output = is_directory and get_output_record_path(file).exists()
            if is_output and LabelFile(file, 0, open_file).read_names() is None:
                continue
        except TopotexError as error:
            failures.append(Failure(file, str(error)))
            continue
        for page in range(page_count) if page_count > 1 else [None]:
            yield LabelPage(file.as_posix(), page, LabelFile(file, page, open_file))
