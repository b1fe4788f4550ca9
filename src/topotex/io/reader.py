"""The image reader: one lazy handle for whole, tiled and paged reading of every format."""

import math
import re
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from textwrap import shorten
from typing import Any, Self

from topotex._core.arrays import validate_size
from topotex._core.errors import TopotexError
from topotex.io.data_bar import MAX_BAR_FRACTION, detect_data_bar
from topotex.io.formats.detection import open_series
from topotex.io.formats.series import PlaneIndex, Series
from topotex.io.page_info import PageInfo
from topotex.io.raster import RESOLUTION_SOURCE, Box, Calibration, Raster, get_box_shape
from topotex.io.sidecars import find_sidecar_paths, read_sidecar_metadata

# Incremented whenever a file can give other pixels, another mask or another pixel size.
READER_VERSION = 2

_MAX_CAUSE_LENGTH = 80  # Characters of a decoder's message, which may quote binary data.
_PAGE_NOUNS = {"Z": "slices", "T": "time points", "F": "frames"}
_OME_TIFF_NAME = re.compile(r"\.ome\.(tiff?|btf|tf2|tf8)$", re.IGNORECASE)


class ImageFile:
    """An image file whose metadata has been read, and whose pixels are decoded on demand.

    Pages are numbered across all slices, time points, positions and series. Threads may share an
    instance: each concurrent read opens the file once more. A pickled copy reopens it on first
    use. Every failure raises a TopotexError that names the file.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._absolute_path = path, path.absolute()
        self._create_pool()
        with self._borrow_series() as series_list:
            if not series_list:
                raise TopotexError("it contains no image")
            self.series_page_counts = [series.page_count for series in series_list]
        self._page_infos: dict[int, PageInfo] = {}  # By series, read on first use.
        self.page_count = sum(self.series_page_counts)

    def _create_pool(self) -> None:
        self._idle_handles: list[list[Series]] = []
        self._cached_page: tuple[object, Raster] | None = None
        self._exit_stack = ExitStack()
        weakref.finalize(self, self._exit_stack.close)

    def __getstate__(self) -> dict[str, Any]:
        names = "path", "_absolute_path", "series_page_counts", "page_count", "_page_infos"
        return {name: getattr(self, name) for name in names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._create_pool()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the open files. A later read reopens the file."""
        self._idle_handles.clear()
        self._cached_page = None
        self._exit_stack.close()

    @contextmanager
    def _borrow_series(self) -> Iterator[list[Series]]:
        with translate_read_errors(self.path):
            try:
                series_list = self._idle_handles.pop()
            except IndexError:
                series_list = self._exit_stack.enter_context(open_series(self._absolute_path))
            yield series_list
            self._idle_handles.append(series_list)

    def get_page_info(self, page: int | None = None) -> PageInfo:
        """Return the metadata of `page`, which is required if the file has several."""
        index, _ = self._locate_page(page)
        if index not in self._page_infos:
            with self._borrow_series() as series_list:
                info = _describe_series(series_list[index], index, self._absolute_path)
                self._page_infos[index] = info
        return self._page_infos[index]

    def _locate_page(self, page: int | None) -> tuple[int, int]:
        """Return the index of the series that contains `page`, and the page's offset in it."""
        last_page = self.page_count - 1
        if page is None and last_page > 0:
            axes = "".join(axis for axis, _ in self.get_page_info(0).page_axes)
            noun = _PAGE_NOUNS.get(axes, "pages") if len(self.series_page_counts) == 1 else "pages"
            raise TopotexError(
                f"cannot read {self.path}: it has {self.page_count} {noun}: choose one from 0 to "
                f"{last_page} with --page (page= in Python)"
            )
        offset = page or 0
        for series_index, page_count in enumerate(self.series_page_counts):
            if 0 <= offset < page_count:
                return series_index, offset
            offset -= page_count
        raise TopotexError(
            f"cannot read {self.path}: it has no page {page}: its pages are 0 to {last_page}"
        )

    def read_raster(
        self,
        page: int | None = None,
        box: Box | None = None,
        *,
        level: int = 0,
        channel: int | None = None,
    ) -> Raster:
        """Decode the (rows, columns) region `box` of an upright page, or the whole page.

        With `channel`, the raster has only that channel, with any palette applied.
        """
        series_index, offset = self._locate_page(page)
        info = self.get_page_info(page)
        with self._borrow_series() as series_list:
            series, full_box = series_list[series_index], info.compute_box(level, None)
            box = clip_box(box, info.level_shapes[level]) if box else full_box
            decoded_box = box if info.supports_regions else full_box
            _validate_decoded_size(decoded_box, info)
            index = _get_plane_index(series, offset)
            if channel is not None and (axis := _find_channel_axis(series, channel)) is not None:
                index[axis], channel = channel, None
            if box == full_box:
                raster = series.read_raster(index, None, level).apply_orientation(
                    series.orientation
                )
            elif info.supports_regions:
                raster = series.read_raster(index, box, level)
            else:
                key, cached_page = (series_index, index, level), self._cached_page
                if cached_page is None or cached_page[0] != key:
                    raster = series.read_raster(index, None, level)
                    cached_page = self._cached_page = (
                        key,
                        raster.apply_orientation(series.orientation),
                    )
                raster = cached_page[1].crop_region(box)
            raster = replace(
                raster,
                calibration=info.compute_calibration(level, box),
                label_names=series.label_names,
            )
            return raster if channel is None else raster.select_channel(channel)

    def count_data_bar_rows(self, page: int | None, raster: Raster | None = None) -> int:
        """Return the number of bottom rows of level 0 that the instrument's data bar occupies.

        Passing the decoded page as `raster` avoids reading a drawn bar again.
        """
        info = self.get_page_info(page)
        if info.data_bar is None:
            return 0
        height = info.shape[0]
        if (row_count := info.data_bar.row_count) is not None:
            return row_count if row_count < height else 0
        box = slice(height - math.ceil(height * MAX_BAR_FRACTION), height), slice(None)
        strip = raster.crop_region(box) if raster else self.read_raster(page, box)
        is_declared = info.data_bar.is_declared
        return detect_data_bar(strip.apply_palette(), is_declared=is_declared, lossy=strip.lossy)


def read_raster(path: Path, page: int | None = None, box: Box | None = None) -> Raster:
    """Decode one page of a file, or its region `box`. Any failure raises TopotexError."""
    with ImageFile(path) as file:
        return file.read_raster(page, box)


def clip_box(box: Box, shape: tuple[int, int]) -> Box:
    """Return `box` with explicit bounds that lie within `shape`."""
    rows, columns = (slice(*span.indices(size)[:2]) for span, size in zip(box, shape, strict=True))
    return rows, columns


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert any failure to read `path` to a TopotexError that names the file."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Decoders raise many exception types for damaged files.
        message = error if isinstance(error, TopotexError) else getattr(error, "strerror", None)
        reason = (
            message
            or f"the file is damaged or truncated ({shorten(str(error), _MAX_CAUSE_LENGTH)})"
        )
        raise TopotexError(f"cannot read {path}: {reason}") from error


def find_primary_file(path: Path) -> Path:
    """Return the file that represents `path` when the channels of an image are in several files.

    That is the OME-TIFF file with the first channel. For any other file it is `path`.
    """
    ome = _read_ome_metadata(path)
    return ome.find_primary_path() if ome else path


def find_related_paths(path: Path) -> list[Path]:
    """Return the other files that determine the pixels, mask or pixel size of the image `path`."""
    ome = _read_ome_metadata(path)
    return [*find_sidecar_paths(path), *(ome.list_related_paths() if ome else [])]


def _read_ome_metadata(path: Path) -> Any:
    if not _OME_TIFF_NAME.search(path.name):
        return None
    from topotex.io.formats.ome import read_ome_metadata

    try:
        with translate_read_errors(path):
            return read_ome_metadata(path)
    except TopotexError:
        return None  # Reading the image reports the error.


def _validate_decoded_size(box: Box, info: PageInfo) -> None:
    try:
        validate_size(*get_box_shape(box))
    except TopotexError as error:
        if not (info.supports_regions and all(get_box_shape(box))):
            raise
        selection = "a pyramid level or a region" if info.reduced_shapes else "a region"
        raise TopotexError(f"{error}: select {selection}, or apply a model in tiles") from error


def _describe_series(series: Series, series_index: int, path: Path) -> PageInfo:
    series.read_metadata()
    shapes = series.get_level_shapes()
    if not all(shapes[0]):
        validate_size(*shapes[0])
    calibration, data_bar = series.calibration, series.data_bar
    has_own_scale = calibration.pixel_size is not None and calibration.source != RESOLUTION_SOURCE
    may_have_sidecar = series.supports_sidecars and series.label_names is None
    if (
        may_have_sidecar
        and not calibration.geotags
        and (sidecar := read_sidecar_metadata(path, shapes[0]))
    ):
        calibration = calibration if has_own_scale else sidecar.calibration
        data_bar = data_bar or sidecar.data_bar
    is_upright = series.orientation not in range(2, 9)
    if not is_upright:  # Georeferencing applies to the stored order only.
        size, aspect, _, source = calibration
        if series.orientation in range(5, 9):
            shapes, aspect = [(width, height) for height, width in shapes], 1 / aspect
        calibration = Calibration(size, aspect, (), source)
    return PageInfo(
        shape=shapes[0],
        calibration=calibration,
        channel_names=_get_channel_names(series),
        reduced_shapes=tuple(shapes[1:]),
        page_axes=tuple(
            (series.axes[axis], len(positions))
            for axis, positions in series.page_positions.items()
            if len(positions) > 1
        ),
        page_steps={axis: step for axis in "ZT" if (step := series.page_steps.get(axis, 0)) > 0},
        data_bar=data_bar,
        supports_regions=series.supports_regions and is_upright,
        format_name=series.format_name,
        series_index=series_index,
        series_name=series.name,
    )


def _get_channel_names(series: Series) -> tuple[str, ...] | None:
    """Return the channel names, if every channel has a distinct one."""
    names = tuple(name.strip() for name in series.channel_names if name and name.strip())
    sizes = zip(series.axes, series.shape, strict=True)
    channel_count = math.prod(length for axis, length in sizes if axis in "CS")
    return (
        names if len({name.casefold() for name in names}) == len(names) == channel_count else None
    )


def _get_plane_index(series: Series, offset: int) -> PlaneIndex:
    positions = series.page_positions
    index = {}
    for axis in reversed(positions):
        offset, remainder = divmod(offset, len(positions[axis]))
        index[axis] = positions[axis][remainder]
    return index


def _find_channel_axis(series: Series, channel: int) -> int | None:
    """Return the axis along which `channel` can be read without the others, if there is one."""
    axes = [
        number
        for number, axis in enumerate(series.axes)
        if axis in "CS" and series.shape[number] > 1
    ]
    if len(axes) == 1 and series.axes[axes[0]] == "C" and 0 <= channel < series.shape[axes[0]]:
        return axes[0]
    return None
