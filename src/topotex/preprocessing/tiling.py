"""Tiles with overlapping margins, and the loop that maps a function over them."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import product
from typing import NamedTuple, Protocol

from topotex._core.parallel import ProgressCallback, map_ordered
from topotex.io.image import Image

type Box = tuple[slice, slice]

_DEFAULT_TILE_SIZE = 1536  # Pixels.
_MIN_TILE_TO_MARGIN_RATIO = 4  # Bounds the work spent on margins at the default tile size.
_TIFF_TILE_ALIGNMENT = 16  # Pixels. TIFF requires tile sizes to be multiples of this.


class RegionReader(Protocol):
    """An image, in memory or on disk, from which rectangular regions can be read."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def pixel_size(self) -> float | None: ...

    @property
    def downsample_factor(self) -> float: ...

    def read_region(self, box: Box) -> Image: ...


class Tile(NamedTuple):
    """The (rows, columns) slices of one tile."""

    core: Box  # In image coordinates. The cores partition the image.
    padded: Box  # The core with its margin, in image coordinates.
    inner: Box  # The core, in coordinates of the padded box.


def plan_tiles(
    shape: tuple[int, int], margin: int, alignment: int, tile_size: int | None
) -> list[Tile]:
    """Partition an image into square tiles, in raster order.

    Each padded box extends at least `margin` pixels beyond its core, and starts and stops at a
    multiple of `alignment` or at the image border.
    """
    tile_size = tile_size or max(_DEFAULT_TILE_SIZE, _MIN_TILE_TO_MARGIN_RATIO * margin)
    tile_size = math.ceil(tile_size / _TIFF_TILE_ALIGNMENT) * _TIFF_TILE_ALIGNMENT

    def split_axis(length: int) -> Iterator[tuple[slice, slice, slice]]:
        for start in range(0, length, tile_size):
            stop = min(start + tile_size, length)
            padded_start = max(start - margin, 0) // alignment * alignment
            padded_stop = min(math.ceil((stop + margin) / alignment) * alignment, length)
            inner = slice(start - padded_start, stop - padded_start)
            yield slice(start, stop), slice(padded_start, padded_stop), inner

    return [Tile(*zip(*axes, strict=True)) for axes in product(*map(split_axis, shape))]


def map_tiles[Result](
    function: Callable[[Image, Tile], Result],
    source: RegionReader,
    tiles: Sequence[Tile],
    *,
    n_jobs: int | None = -1,
    executor: Executor | None = None,
    progress: ProgressCallback | None = None,
) -> Iterator[tuple[Tile, Result]]:
    """Yield each tile with `function(padded_region, tile)`, in order.

    Workers read the regions, so only a few are in memory at a time. With an `executor`,
    `function` and `source` are pickled for each tile.
    """
    results = map_ordered(partial(_process_tile, function, source), tiles, n_jobs, executor)
    for done_count, (tile, result) in enumerate(zip(tiles, results, strict=True), 1):
        if progress is not None:
            progress(done_count, len(tiles))
        yield tile, result


def _process_tile[Result](
    function: Callable[[Image, Tile], Result], source: RegionReader, tile: Tile
) -> Result:
    return function(source.read_region(tile.padded), tile)
