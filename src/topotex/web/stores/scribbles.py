"""The scribbles of each image: their journals, and the files that are exported from them."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.io.labels import write_label_stack
from topotex.io.scribbles import write_scribbles
from topotex.web.annotations import ERASER_LABEL, Shape, Stroke, rasterize_strokes, replay_edits
from topotex.web.image_directory import ImageDirectory, decode_key
from topotex.web.stores.edits import EditJournals
from topotex.web.stores.labels import LabelStore
from topotex.web.stores.settings import SettingsStore
from topotex.web.stores.workspace import Workspace, get_file_version

PREVIEW_TIMEOUT_SECONDS = 0.5  # How long an export yields the cores to a stroke's segmentation.
DRAWING_SECONDS = 0.05  # How long it then yields them to the browser.

type StrokeIds = tuple[str, ...]


class ScribbleStore:
    """Strokes apply only while their page has the shape on which they were painted."""

    def __init__(
        self, workspace: Workspace, directory: ImageDirectory, settings: SettingsStore
    ) -> None:
        self._workspace, self._directory, self._settings = workspace, directory, settings
        self.journals = EditJournals(workspace, workspace.root / "journal")
        self._export_executor, self._raster_lock = ThreadPoolExecutor(1), threading.Lock()
        self._exports: dict[str, Future[None]] = {}
        self._last_raster: tuple[Shape, StrokeIds, Array] | None = None
        self._used_values: dict[tuple[str, int], tuple[StrokeIds, set[int]]] = {}

    def get_strokes(self, key: str) -> dict[int, list[Stroke]]:
        """Return the applicable strokes by page. An unreadable file keeps all of its strokes."""
        strokes_by_page: dict[int, list[Stroke]] = {}
        additions = replay_edits(self.journals.read_edits(key))
        shapes: dict[int, Shape | None] = {}
        for stroke, edit in additions:
            page = self._settings.format_1_page if edit.page is None else edit.page
            if page not in shapes:
                shapes[page] = self._directory.find_shape(key, page)
            if shapes[page] is None or edit.shape in (None, shapes[page]):
                strokes_by_page.setdefault(page, []).append(stroke)
        return strokes_by_page

    def get_scribbles(self, key: str, page: int) -> Array:
        """Return the (H, W) uint8 scribbles of one page."""
        return self.rasterize_page(key, page, self.get_strokes(key).get(page, []))

    def rasterize_page(self, key: str, page: int, strokes: list[Stroke]) -> Array:
        """Return the scribbles of `strokes`, which later edits of the page do not affect."""
        shape = self._directory.get_shape(key, page)
        stroke_ids = (f"{key} {page}", *(stroke.id for stroke in strokes))
        with self._raster_lock:
            base = None
            if self._last_raster is not None:  # Draw only the strokes that were added since.
                last_shape, last_ids, last_scribbles = self._last_raster
                if last_shape == shape and stroke_ids[: len(last_ids)] == last_ids:
                    base, strokes = last_scribbles, strokes[len(last_ids) - 1 :]
            scribbles = rasterize_strokes(strokes, shape, base) if strokes or base is None else base
            self._last_raster = shape, stroke_ids, scribbles
            return scribbles

    def get_used_values(self, key: str, page: int, strokes: list[Stroke]) -> set[int]:
        """Return the label values of `strokes` that are neither erased nor painted over."""
        stroke_ids = tuple(stroke.id for stroke in strokes)
        cached_ids, values = self._used_values.get((key, page), ((), set()))
        if cached_ids != stroke_ids:
            try:
                scribbles = self.rasterize_page(key, page, strokes)
            except TopotexError:
                return {stroke.label for stroke in strokes} - {ERASER_LABEL}
            values = set(np.flatnonzero(np.bincount(scribbles[scribbles != ERASER_LABEL])).tolist())
            self._used_values[key, page] = stroke_ids, values
        return values

    def _iterate_used_values(self) -> Iterator[tuple[str, int, set[int]]]:
        for key in filter(self._directory.has_image, self.journals.list_keys()):
            for page, strokes in sorted(self.get_strokes(key).items()):
                yield key, page, self.get_used_values(key, page, strokes)

    def list_scribbled_pages(self) -> list[tuple[str, int]]:
        """Return the key and page of each existing image with at least one scribbled pixel."""
        return [(key, page) for key, page, values in self._iterate_used_values() if values]

    def collect_used_values(self) -> set[int]:
        return set().union(*(values for *_, values in self._iterate_used_values()))

    def collect_recorded_values(self) -> set[int]:
        """Return the label values of all strokes, including hidden ones."""
        edits = (
            edit for key in self.journals.list_keys() for edit in self.journals.read_edits(key)
        )
        return {edit.added_stroke.label for edit in edits if edit.added_stroke} - {ERASER_LABEL}

    def get_export_path(self, key: str, suffix: str = ".png") -> Path:
        return self._workspace.root / "strokes" / f"{decode_key(key)}{suffix}"

    def _list_export_paths(self, key: str) -> list[Path]:
        return [self.get_export_path(key, suffix) for suffix in (".png", ".tif")]

    def preserve_foreign_file(self, key: str) -> None:
        """Before the first edit of `key`, rename a file that its export would replace."""
        if not self.journals.read_edits(key):
            for path in self._list_export_paths(key):
                with suppress(FileNotFoundError, NotADirectoryError):
                    path.rename(f"{path}.kept")

    def schedule_export(
        self, key: str, labels: LabelStore, *, after: Future[None] | None = None
    ) -> Future[None]:
        """Export `key` once `after` is done, in place of an export that has not started."""

        def export_when_due() -> None:
            if after is not None:
                wait([after], PREVIEW_TIMEOUT_SECONDS)
                time.sleep(DRAWING_SECONDS)
            self._export_scribbles(key, labels)

        future = self._export_executor.submit(export_when_due)
        if previous := self._exports.get(key):
            previous.cancel()
        self._exports[key] = future
        return future

    def schedule_outdated_exports(self, labels: LabelStore) -> None:
        """Export the scribbles whose journal or labels are newer than their file."""

        def get_mtime(path: Path) -> int:
            return path.stat().st_mtime_ns if get_file_version(path) else 0

        labels_mtime = get_mtime(self._workspace.root / "labels.json")
        for key in self.journals.list_keys():
            source_mtime = max(labels_mtime, get_mtime(self.journals.get_journal(key).path))
            if max(map(get_mtime, self._list_export_paths(key))) <= source_mtime:
                self.schedule_export(key, labels)

    def _export_scribbles(self, key: str, labels: LabelStore) -> None:
        """Write a PNG for one scribbled page, a TIFF stack for a stack, and no file for none."""
        if not self.journals.read_edits(key):
            return
        strokes = self.get_strokes(key)
        pages = [page for page in strokes if self.get_used_values(key, page, strokes[page])]
        file, path = self._directory.open_file(key), None
        names, colors = labels.get_names_and_colors()
        if pages and (file.page_count == 1 or pages == [self._settings.read_options.page]):
            path = self.get_export_path(key)
            write_scribbles(path, self.get_scribbles(key, pages[0]), names=names, colors=colors)
        elif pages:
            path = self.get_export_path(key, ".tif")
            infos = list(map(file.get_page_info, range(file.page_count)))
            stack = (self.get_scribbles(key, page) for page in range(file.page_count))
            write_label_stack(path, stack, infos, "uint8", names=names, colors=colors)
        for other_path in self._list_export_paths(key):
            if other_path != path:
                other_path.unlink(missing_ok=True)
