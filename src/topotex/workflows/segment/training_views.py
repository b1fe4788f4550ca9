"""The parts of an image file that a scribble file annotates: pages, a pyramid level, windows."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.io.annotation_files import find_annotated_pages, read_classified_geometries
from topotex.io.colors import ColorLegend
from topotex.io.geojson import is_geojson
from topotex.io.image import Image
from topotex.io.lazy_image import LazyImage
from topotex.io.pixel_grid import PixelGrid
from topotex.io.raster import Box
from topotex.io.read_options import ReadOptions
from topotex.io.reader import ImageFile
from topotex.preprocessing.tiling import Tile, plan_tiles
from topotex.workflows.segment.image import exceeds_memory_budget

type Sample = tuple[Image, Array]  # An image and its scribbles.
# A reader of windows, and the indices of the windows in which each class occurs.
type _WindowIndex = tuple[Callable[[Box], Sample], dict[int, list[int]]]

_WINDOW_SIDE = 1024  # Pixels.
_WINDOW_MARGIN = 128  # Pixels of context on each side, whose scribbles belong to other windows.
_MAX_WINDOW_COUNT = 32  # Per page, unless there are more labels.


class TrainingView(NamedTuple):
    """One page and pyramid level of an image file, and its scribble file."""

    image_path: Path
    scribble_path: Path
    read_options: ReadOptions
    pixel_count: int
    is_windowed: bool  # Whether a model trains on windows instead of the whole view.

    def read_sample(self, legend: ColorLegend) -> Sample:
        """Read the whole view."""
        image = self.read_options.open_image(self.image_path)
        return image, _read_scribbles(self.scribble_path, image, legend)

    def read_samples(self, legend: ColorLegend) -> Iterator[Sample]:
        """Yield the whole view, or windows around its scribbles."""
        if not self.is_windowed:
            yield self.read_sample(legend)
            return
        with ImageFile(self.image_path) as file:
            source = LazyImage.open_file(file, self.read_options)
            windows = plan_tiles(source.shape, _WINDOW_MARGIN, 1, _WINDOW_SIDE)
            if is_geojson(self.scribble_path):
                read_window, classes = _index_geojson(self.scribble_path, source, windows, legend)
            else:
                read_window, classes = _index_raster(self, source, windows, legend)
            for index in _select_windows(classes):
                image, scribbles = read_window(windows[index].padded)
                core_scribbles = np.zeros_like(scribbles)
                core_scribbles[windows[index].inner] = scribbles[windows[index].inner]
                yield image, core_scribbles


def _read_scribbles(path: Path, image: Image, legend: ColorLegend, box: Box | None = None) -> Array:
    # This imports scipy.ndimage, which would add a third to the time of rerunning a batch.
    from topotex.io.scribbles import read_scribbles

    return read_scribbles(path, image, legend, box=box)


def plan_views(image_path: Path, scribble_path: Path, options: ReadOptions) -> list[TrainingView]:
    """Return a view for each annotated page, at the pyramid level of the scribble file's size."""
    pages: Sequence[int | None] = [options.page]
    if options.page is None:
        pages = find_annotated_pages(scribble_path, image_path)
    views = []
    with ImageFile(image_path) as file:
        for page in pages:
            page_options = replace(options, page=page)
            if options.level == 0 and not is_geojson(scribble_path):
                page_options = _match_level(file, scribble_path, page_options)
            source = LazyImage.open_file(file, page_options)
            size = math.prod(source.shape), exceeds_memory_budget(source)
            views.append(TrainingView(image_path, scribble_path, page_options, *size))
    return views


def _match_level(file: ImageFile, scribble_path: Path, options: ReadOptions) -> ReadOptions:
    """Select the level at which the page, or else the region, has the size of the scribbles."""
    info = file.get_page_info(options.page)
    if not info.reduced_shapes:
        return options
    with ImageFile(scribble_path) as scribble_file:
        shape = scribble_file.get_page_info(0).shape
    for level in range(len(info.level_shapes)):
        level_options = replace(options, level=level)
        if LazyImage.open_file(file, replace(level_options, mask=None)).shape == shape:
            return level_options
    if (matching_level := info.find_level(shape)) is None and info.data_bar is None:
        sizes = ", ".join(f"{width}x{height}" for height, width in info.level_shapes)
        raise TopotexError(
            f"{scribble_path} has {shape[1]}x{shape[0]} pixels, but the pyramid levels of "
            f"{file.path} have {sizes}: it must be the same size as one of them, or as --region"
        )
    return replace(options, level=matching_level or 0)


def _index_geojson(
    path: Path, source: LazyImage, windows: Sequence[Tile], legend: ColorLegend
) -> _WindowIndex:
    import shapely

    def read_window(box: Box) -> Sample:
        image = source.read_region(box)
        return image, _read_scribbles(path, image, legend)

    annotations = read_classified_geometries(path, PixelGrid.from_image(source))
    bounds = [(x.start, y.start, x.stop, y.stop) for y, x in (window.core for window in windows)]
    tree = shapely.STRtree([shapely.box(*corners) for corners in bounds])
    geometry_indices, window_indices = tree.query(annotations.geometries, "intersects")
    classes = annotations.class_indices[geometry_indices]
    present_classes = np.unique(classes[classes >= 0]).tolist()
    return read_window, {
        k: np.unique(window_indices[classes == k]).tolist() for k in present_classes
    }


def _index_raster(
    view: TrainingView, source: LazyImage, windows: Sequence[Tile], legend: ColorLegend
) -> _WindowIndex:
    """Decode the scribbles at once if the view fits in memory, or else window by window."""
    whole = None if source.is_large else view.read_sample(legend)
    indices_by_label: dict[int, list[int]] = {}
    with ImageFile(view.scribble_path) as file:
        page = source.page if file.page_count > 1 else None
        is_region_sized = file.get_page_info(page).shape == source.shape
        level_shape = source.file.get_page_info(source.page).level_shapes[view.read_options.level]
        if whole is None and not is_region_sized and file.get_page_info(page).shape != level_shape:
            raise TopotexError(
                f"{file.path} must be the same size as {source.path}, which has "
                f"{level_shape[1]}x{level_shape[0]} pixels"
            )
        top, left = (0, 0) if is_region_sized else (span.start for span in source.box)

        def locate_box(box: Box) -> Box:
            rows, columns = box
            return (
                slice(top + rows.start, top + rows.stop),
                slice(left + columns.start, left + columns.stop),
            )

        def read_window(box: Box) -> Sample:
            if whole is not None:
                return whole[0].read_region(box), whole[1][box]
            image = source.read_region(box)
            file_box = locate_box(box) if is_region_sized else None
            return image, _read_scribbles(view.scribble_path, image, legend, box=file_box)

        for index, window in enumerate(windows):
            if whole is None and _is_uniform(file, page, locate_box(window.core)):
                continue
            for label in np.setdiff1d(read_window(window.core)[1], [0]).tolist():
                indices_by_label.setdefault(label, []).append(index)
    return read_window, indices_by_label


def _is_uniform(file: ImageFile, page: int | None, box: Box) -> bool:
    raster = file.read_raster(page, box)
    planes = [raster.values] if raster.opacity is None else [raster.values, raster.opacity]
    return all((plane == plane[0, 0]).all() for plane in planes)


def _select_windows(indices_by_class: Mapping[int, list[int]]) -> list[int]:
    """Select a bounded number of windows, taking one of each class in turn."""
    rng = np.random.default_rng(0)
    queues = [rng.permutation(indices).tolist() for _, indices in sorted(indices_by_class.items())]
    order = dict.fromkeys(i for turn in zip_longest(*queues) for i in turn if i is not None)
    return sorted(list(order)[: max(_MAX_WINDOW_COUNT, len(queues))])
