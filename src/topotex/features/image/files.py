"""Describe image files in parallel, collecting the failures of unreadable ones."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex._core.parallel import Failure, ProgressCallback, map_files
from topotex.features.image.config import FeatureConfig
from topotex.features.image.describe import describe
from topotex.features.image.selection import InputSelection
from topotex.io.discovery import find_class_images, find_images
from topotex.io.image import Image
from topotex.io.read_options import ReadOptions

# Sample side over grid spacing. With it, `evaluate --tiles 3` reproduces the paper's Brodatz
# protocol, which cuts 215-pixel samples from 640-pixel plates.
_SAMPLE_SIDE_RATIO = 3 * 215 / 640


class DescriptionJob(NamedTuple):
    """The read options and the execution settings for describing files."""

    read_options: ReadOptions
    n_jobs: int | None = -1
    executor: Executor | None = None
    progress: ProgressCallback | None = None
    on_data_bar: Callable[[Path], None] | None = None  # Called for each file with a masked bar.


class FileRequest(NamedTuple):
    """One file to describe. The mask of `read_options` is a file, not a directory."""

    path: Path
    read_options: ReadOptions
    selection: InputSelection


class FileDescription(NamedTuple):
    """The descriptor rows of one file, one per sample, and what was read from it."""

    rows: list[Array]
    pixel_checksum: int
    page: int | None
    channel: int | str | None
    has_data_bar: bool
    channel_names: tuple[str, ...] | None


class LabeledDescriptors(NamedTuple):
    """Described samples and their classes. Each file yields `grid_size ** 2` samples."""

    paths: list[Path]
    class_names: list[str]
    rows: list[Array]  # One (N, D) array per feature configuration.
    grid_size: int
    failures: list[Failure]
    selection: InputSelection

    def read_sample(self, index: int, read_options: ReadOptions) -> Image:
        """Read the pixels of the sample at `index`."""
        path = self.paths[index]
        options = read_options.resolve_masks(list(dict.fromkeys(self.paths)))[path]
        samples = split_into_samples(self.selection.open_image(path, options), self.grid_size)
        return samples[index % len(samples)]


def compute_pixel_checksum(image: Image) -> int:
    """Return a CRC-32 that distinguishes images with equal descriptors, such as rotated copies."""
    return zlib.crc32(np.ascontiguousarray(image.pixels).data)


def split_into_samples(image: Image, grid_size: int) -> list[Image]:
    """Split `image` into `grid_size` by `grid_size` samples that overlap by less than 1%."""
    if grid_size == 1:
        return [image]
    axis_slices = []
    for side in image.pixels.shape[:2]:
        length = max(round(side / grid_size * _SAMPLE_SIDE_RATIO), 1)
        starts = np.linspace(0, side - length, grid_size).astype(int)
        axis_slices.append([slice(start, start + length) for start in starts])
    row_slices, column_slices = axis_slices
    return [image.read_region((rows, columns)) for rows in row_slices for columns in column_slices]


def map_descriptions(
    requests: Sequence[FileRequest], config: FeatureConfig, job: DescriptionJob, grid_size: int = 1
) -> Iterator[tuple[Path, FileDescription | Failure]]:
    """Yield the path of each request with its description or failure, in order."""
    if config.backbone is not None and job.executor is None and requests:
        config.backbone.load_model()  # Missing weights are one error, not one per file.
    task: Any = partial(_describe_file, config, grid_size, job.n_jobs if len(requests) == 1 else 1)
    items: Any = requests
    if job.executor is not None:  # Workers have other working directories.
        items = [request._replace(path=request.path.absolute()) for request in requests]
    results = map_files(task, items, job.n_jobs, job.executor, job.progress)
    for (_, result), (path, *_) in zip(results, requests, strict=True):
        if isinstance(result, Failure):
            result = Failure(path, result.message)
        elif result.has_data_bar and job.on_data_bar is not None:
            job.on_data_bar(path)
        yield path, result


def describe_files(
    paths: Sequence[Path],
    config: FeatureConfig,
    job: DescriptionJob,
    failures: list[Failure],
    grid_size: int = 1,
    *,
    selection: InputSelection | None = None,
) -> Iterator[tuple[Path, Array]]:
    """Yield the path and row of each sample. Append unusable files to `failures`."""
    options, selection = job.read_options.resolve_masks(paths), selection or InputSelection()
    requests = [FileRequest(path, options[path], selection) for path in paths]
    for path, result in map_descriptions(requests, config, job, grid_size):
        if isinstance(result, Failure):
            failures.append(result)
        else:
            yield from ((path, row) for row in result.rows)


def _describe_file(
    config: FeatureConfig, grid_size: int, n_jobs: int | None, request: FileRequest
) -> FileDescription:
    image = request.selection.open_image(request.path, request.read_options)
    rows = [describe(part, config, n_jobs=n_jobs) for part in split_into_samples(image, grid_size)]
    channel = image.channel
    if channel is None and len(names := request.selection.channels.names or ()) == 1:
        channel = names[0] if image.channel_names == names else None
    checksum = compute_pixel_checksum(image)
    has_data_bar = image.data_bar_row_count > 0
    return FileDescription(rows, checksum, image.page, channel, has_data_bar, image.channel_names)


def read_selection(paths: Sequence[Path], options: ReadOptions) -> InputSelection:
    """Return the page and channels of the first readable file, which the others must match."""
    unmasked = ReadOptions(
        options.page, options.channel, level=options.level, region=options.region
    )
    for path in paths:
        with suppress(TopotexError):
            return InputSelection.from_image(unmasked.open_image(path))
    return InputSelection.from_options(options)


def describe_class_directories(
    directory: Path, configs: Sequence[FeatureConfig], job: DescriptionJob, grid_size: int = 1
) -> LabeledDescriptors:
    """Describe one subdirectory per class or, if `grid_size > 1`, one image per class."""
    if grid_size == 1:
        paths, class_names = find_class_images(directory)
    else:
        paths = find_images(directory)
        class_names = [str(path.relative_to(directory)) for path in paths]
    class_by_path = dict(zip(paths, class_names, strict=True))
    if (mask := job.read_options.mask) is not None:  # Masks may be stored among the classes.
        paths = [path for path in paths if not path.absolute().is_relative_to(mask)]
    blocks = dict.fromkeys(block for config in configs for block in config.blocks)
    union = FeatureConfig("", tuple(sorted(blocks, key=lambda block: block.name == "backbone")))
    failures: list[Failure] = []
    selection = read_selection(paths, job.read_options)
    samples = list(describe_files(paths, union, job, failures, grid_size, selection=selection))
    sample_paths = [path for path, _ in samples]
    sample_classes = [class_by_path[path] for path in sample_paths]
    if len(set(sample_classes)) < 2:
        cause = f" ({failures[0].message})" if failures else ""
        raise TopotexError(f"{directory} must contain readable images of at least 2 classes{cause}")
    table = np.array([row for _, row in samples])
    rows = [
        np.hstack([table[:, union.block_slices[block.name]] for block in config.blocks])
        for config in configs
    ]
    return LabeledDescriptors(sample_paths, sample_classes, rows, grid_size, failures, selection)
