"""The per-image part of a batch, which `run_batch` applies to each image."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from topotex._core.parallel import ProgressCallback, resolve_thread_count
from topotex._version import __version__
from topotex.io.digests import compute_digest
from topotex.io.read_options import ReadOptions
from topotex.workflows.batch.journal import JsonObject

MEMORY_BUDGET = 4 * 10**9  # Bytes, for all concurrent tasks at the default thread count.


def limit_thread_count(n_jobs: int | None, max_count: int) -> int:
    """Resolve `n_jobs`, to at most `max_count` unless it is an explicit, positive count."""
    thread_count = resolve_thread_count(n_jobs)
    return thread_count if n_jobs is None or n_jobs > 0 else max(min(thread_count, max_count), 1)


class Resources(NamedTuple):
    """The threads, executor and progress callback that the work on one image may use."""

    n_jobs: int | None = 1
    executor: Executor | None = None
    progress: ProgressCallback | None = None


class BatchJob(ABC):
    """What to compute for each image. It is pickled for every task on an executor.

    A subclass is a frozen dataclass with a field `read_options`. `process_image` is called on a
    copy in which that field has the image's own mask file.
    """

    kind: ClassVar[str]  # A results directory holds results of one kind.
    table_name: ClassVar[str]
    read_options: ReadOptions

    @property
    @abstractmethod
    def output_roles(self) -> tuple[str, ...]:
        """The files of each result. A role is also the name of their subdirectory."""

    @abstractmethod
    def get_output_suffix(self, role: str, image: Path) -> str:
        """Return the suffix of one output file. It is called only for images to be processed."""

    @abstractmethod
    def serialize_settings(self) -> JsonObject:
        """Return the model's digest and the options, besides `read_options`, that affect results.

        The keys "label_names" and "label_colors", if present, map label values to them.
        """

    @abstractmethod
    def process_image(
        self, image: Path, outputs: Mapping[str, Path], resources: Resources
    ) -> list[JsonObject]:
        """Write the file of each role in `outputs`, and return JSON values for each table row.

        The rows of a stack have the key "page".
        """

    @abstractmethod
    def format_row(self, values: JsonObject, settings: JsonObject, score: Any) -> JsonObject:
        """Return the table cells, by column, of one row that was computed with `settings`.

        The row may be from an earlier run. A column whose cells are all None is omitted.
        """

    def is_tiled(self, image: Path) -> bool:
        """Return whether `image` needs all threads or workers, for its tiles or pages."""
        return False

    def estimate_memory(self, image: Path) -> int:
        """Return the peak bytes for processing an untiled `image`, or 0 if they are negligible."""
        return 0

    def list_input_paths(self, image: Path, read_options: ReadOptions) -> list[Path]:
        """Return the input files of the result of `image`: the image, its mask, and any others."""
        return [image, *read_options.list_input_paths(image)]

    def collect_settings(self) -> JsonObject:
        """Return all settings, in the form in which the journal returns them."""
        mask = self.read_options.mask
        settings = {
            "version": __version__,
            **self.read_options.serialize(),
            "mask": mask and ("directory" if mask.is_dir() else compute_digest(mask)),
            **self.serialize_settings(),
        }
        return dict(json.loads(json.dumps(settings)))
