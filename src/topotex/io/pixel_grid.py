"""The position of a raster within its image file and on the map."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from topotex._core.arrays import Array
from topotex.io.geotags import Geotags, get_affine_transform, get_epsg_code
from topotex.io.page_info import PageInfo
from topotex.io.raster import Box
from topotex.io.reader import ImageFile, clip_box

type Affine = tuple[float, ...]  # A 2x3 matrix in row-major order, applied to (x, y, 1).


@dataclass(frozen=True)
class PixelGrid:
    """A region of one pyramid level and page.

    Full-resolution coordinates have (0, 0) at the top left corner of the page, as in QuPath.
    """

    shape: tuple[int, int]
    page_shape: tuple[int, int]  # At full resolution.
    origin: tuple[float, float] = (0, 0)  # Top and left, in full-resolution pixels.
    downsample_factor: float = 1.0
    map_transform: Affine | None = None  # From full-resolution to map coordinates.
    epsg_code: int | None = None
    page: int = 0
    page_axes: tuple[tuple[str, int], ...] = ()

    @classmethod
    def from_image(cls, image: Any) -> PixelGrid:
        """Return the grid of an `Image` or a `LazyImage`."""
        (top, left), factor = image.origin, image.downsample_factor
        page_shape = tuple(map(math.ceil, np.add((top, left), np.multiply(image.shape, factor))))
        file = getattr(image, "file", None)
        if file is not None:
            info = file.get_page_info(image.page)
        elif image.path is not None and image.path.exists():
            with ImageFile(image.path) as file:
                info = file.get_page_info(image.page or 0)
        else:
            info = PageInfo(page_shape)
        grid = cls.from_page_info(info, image.page)
        if image.geotags and not grid.map_transform:  # These describe the region, not the page.
            to_region = np.array([[1, 0, -left], [0, 1, -top], [0, 0, factor]]) / factor
            grid = _apply_geotags(grid, image.geotags, to_region)
        return replace(grid, shape=image.shape, origin=(top, left), downsample_factor=factor)

    @classmethod
    def from_page_info(cls, info: PageInfo, page: int | None = None) -> PixelGrid:
        """Return the grid of a whole page at full resolution."""
        grid = cls(info.shape, info.shape, page=page or 0, page_axes=info.page_axes)
        return _apply_geotags(grid, info.calibration.geotags, np.eye(3))

    def crop_region(self, box: Box) -> PixelGrid:
        """Return the grid of the (rows, columns) region `box`."""
        (rows, columns), factor = clip_box(box, self.shape), self.downsample_factor
        origin = self.origin[0] + rows.start * factor, self.origin[1] + columns.start * factor
        shape = rows.stop - rows.start, columns.stop - columns.start
        return replace(self, shape=shape, origin=origin)

    def get_plane(self) -> tuple[int, int]:
        """Return the (z, t) indices of the page. The pages of an untyped stack are time points."""
        lengths = [length for _, length in self.page_axes]
        indices = np.unravel_index(self.page % math.prod(lengths), [*lengths, 1])
        by_axis = {axis: int(i) for (axis, _), i in zip(self.page_axes, indices, strict=False)}
        if len(lengths) == 1 and "Z" not in by_axis:
            return 0, int(indices[0])
        return by_axis.get("Z", 0), by_axis.get("T", 0)

    def match_planes(self, planes: Array) -> Array:
        """Return which of the (N, 2) `planes`, as (z, t) indices, are this page."""
        if len(self.page_axes) == 1:  # Readers disagree on whether a plain stack is z or t.
            return np.asarray(planes.sum(axis=1) == sum(self.get_plane()))
        return np.asarray((planes == self.get_plane()).all(axis=1))

    def convert_to_map(self, points: Array) -> Array:
        """Convert (N, 2) full-resolution (x, y) `points` to map coordinates."""
        matrix = np.reshape(self.map_transform or (), (2, 3))
        return np.asarray(points @ matrix[:, :2].T + matrix[:, 2])

    def convert_from_map(self, points: Array) -> Array:
        """Invert `convert_to_map`."""
        matrix = np.reshape(self.map_transform or (), (2, 3))
        return np.asarray((points - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T)


def _apply_geotags(grid: PixelGrid, geotags: Geotags, to_raster: Array) -> PixelGrid:
    """Georeference `grid`. `to_raster` maps its page to the raster that `geotags` describe."""
    if (matrix := get_affine_transform(geotags)) is None:
        return grid
    transform = tuple((matrix @ to_raster).ravel().tolist())
    return replace(grid, map_transform=transform, epsg_code=get_epsg_code(geotags))
