"""Size, shape, position and intensity of each connected object of a label image."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex._core.parallel import ProgressCallback
from topotex.io.image import Image
from topotex.io.lazy_image import LazyImage
from topotex.io.page_info import PageInfo
from topotex.io.pixel_grid import PixelGrid
from topotex.io.raster import Calibration
from topotex.io.units import MICROMETERS_PER_UNIT
from topotex.measure.border_correction import compute_border_weights
from topotex.measure.feret import compute_extremes, compute_feret_diameters
from topotex.measure.label_sources import (
    TILE_SIZE,
    LabelFile,
    RegionSource,
    extract_labels,
    open_image_source,
    open_label_source,
)
from topotex.measure.matrix import restore_matrix
from topotex.measure.object_parts import (
    NEIGHBORHOOD_RADIUS,
    Parts,
    TileParts,
    measure_tile_parts,
    merge_tiles,
)
from topotex.preprocessing.tiling import RegionReader, Tile, map_tiles, plan_tiles

if TYPE_CHECKING:
    from pandas import DataFrame

type ZeroRole = Literal["auto", "background", "mask"]

_SPLIT_MARGIN = 256  # Pixels. Particles up to this size split as if the image had no tiles.
_COLLINEAR_VARIANCE_RATIO = 1e-12  # Minor to major variance, below which pixels are collinear.


class LengthScale(NamedTuple):
    """The height and width of a pixel, and their unit: "um", "m" for maps, or "px"."""

    spacing: tuple[float, float]
    unit: str


class FieldMeasurement(NamedTuple):
    """The objects of one image, with the quantities that their summary needs."""

    objects: DataFrame  # Indexed by the raster index of each object's first pixel.
    interface_lengths: Array  # Each object's boundary with other labels, or with the background.
    field_area: float  # The area in which objects can occur.
    unit: str
    is_zero_background: bool
    matrix_labels: tuple[int, ...] = ()  # The labels that `split_touching` left whole.


def measure_objects(
    labels: RegionSource,
    image: RegionSource | None = None,
    pixel_size: float | tuple[float, float] | None = None,
    split_touching: bool = False,
    *,
    names: Mapping[int, str] | None = None,
    zero: ZeroRole = "auto",
    split_matrix: bool = False,
    n_jobs: int | None = -1,
) -> DataFrame:
    """Measure each object, which is an 8-connected region of one nonzero label.

    Parameters
    ----------
    labels : (H, W) integer or bool array, path or Image
        The label image. A file is read in tiles if its format allows that.
    image : (H, W) or (H, W, C) array, path or Image, optional
        The intensities to average. Its masked pixels belong to no object.
    pixel_size : float or (height, width), optional
        In micrometers. By default it is that of `labels` or `image`, if either has one.
    split_touching : bool
        Divide objects at their necks, which separates convex particles that touch. A matrix is
        left whole: a label that mostly reaches the border, and does not divide into particles.
    names : mapping, optional
        The name of each label. By default they are those in the file `labels`.
    zero : {"auto", "background", "mask"}
        Whether label 0 is a background that surrounds objects, or a mask that cuts them, as in a
        segmentation by topotex. "auto" takes it as background if it surrounds most objects.
    split_matrix : bool
        With `split_touching`, also divide a label that appears to be a matrix.
    n_jobs : int
        Maximum thread count for the tiles of a large image; -1 allows all cores.

    Returns
    -------
    pandas.DataFrame
        One row per object, in raster order of their first pixels. The columns are `label`, `name`,
        `unit`, `area`, `equivalent_diameter`, `feret_diameter_max`, `feret_diameter_min`,
        `perimeter`, `perimeter_crofton`, `axis_major_length`, `axis_minor_length`, `aspect_ratio`,
        `orientation`, `centroid_y`, `centroid_x`, `mean_intensity` (with `image`, and one per
        channel), `touches_border` (of the image or of the mask), `touches_mask` and `weight` (which
        corrects statistics for the objects that the border cuts). They are defined as in
        `skimage.measure.regionprops`. Lengths are in `unit`: "um", "m" for a map, or "px".
        A georeferenced image also has the centroid as `map_x` and `map_y`.

    Raises
    ------
    TopotexError
        If `labels` are not non-negative integers, `image` has another size, or an option is
        invalid.

    Examples
    --------
    >>> labels = np.zeros((20, 30), int)
    >>> labels[2:6, 3:13], labels[15:, 20:24] = 1, 2
    >>> objects = measure_objects(labels, pixel_size=0.5)
    >>> objects[["label", "area", "feret_diameter_min", "touches_border"]]
       label  area  feret_diameter_min  touches_border
    0      1  10.0                 2.0           False
    1      2   5.0                 2.0            True
    """
    field = measure_field(
        labels,
        image,
        pixel_size,
        split_touching,
        names=names,
        zero=zero,
        split_matrix=split_matrix,
        n_jobs=n_jobs,
    )
    return field.objects.reset_index(drop=True)


def measure_field(
    labels: RegionSource,
    image: RegionSource | None,
    pixel_size: float | tuple[float, float] | None,
    split_touching: bool,
    *,
    names: Mapping[int, str] | None = None,
    zero: ZeroRole = "auto",
    split_matrix: bool = False,
    n_jobs: int | None = -1,
    progress: ProgressCallback | None = None,
) -> FieldMeasurement:
    """Implement `measure_objects`. `progress` counts tiles."""
    if zero not in ("auto", "background", "mask"):
        raise TopotexError(f"zero must be 'auto', 'background' or 'mask', got {zero!r}")
    source = open_label_source(labels)
    image_source = None if image is None else open_image_source(image)
    if image_source is not None and image_source.shape != source.shape:
        raise TopotexError(
            f"the labels have shape {source.shape}, but the image has {image_source.shape}"
        )
    file_names = source.read_names() if isinstance(source, LabelFile) else None
    if zero == "auto" and file_names is not None:
        zero = "mask"
    scale = _resolve_scale(pixel_size, source, image_source)
    label_names = {**(file_names or {}), **(names or {})}
    measure = partial(_measure_source, source, image_source, scale, label_names, n_jobs, progress)
    field = measure(split_touching, zero)
    if split_touching and not split_matrix and not field.is_zero_background:
        field = restore_matrix(field, partial(measure, False, "mask"))
    return field


def _measure_source(
    source: RegionReader,
    image_source: RegionReader | None,
    scale: LengthScale,
    label_names: Mapping[int, str],
    n_jobs: int | None,
    progress: ProgressCallback | None,
    split_touching: bool,
    zero: ZeroRole,
) -> FieldMeasurement:
    from pandas import DataFrame

    spacing, unit = scale

    def measure_tile(region: Image, tile: Tile) -> TileParts:
        tile_labels, mask = extract_labels(region), None
        intensities = np.empty((*region.shape, 0))
        if image_source is not None:
            image_region = image_source.read_region(tile.padded)
            intensities, mask = np.atleast_3d(image_region.pixels), image_region.mask
        particles = tile_labels = tile_labels if mask is None else tile_labels * mask
        if split_touching:
            from topotex.morphology.splitting import split_particles

            particles = split_particles(tile_labels, spacing[0] / spacing[1])
        return measure_tile_parts(
            tile_labels, particles, mask, intensities[tile.inner], tile, source.shape[1], spacing
        )

    margin = _SPLIT_MARGIN if split_touching else NEIGHBORHOOD_RADIUS
    tiles = plan_tiles(source.shape, margin, 1, TILE_SIZE)
    results = map_tiles(measure_tile, source, tiles, n_jobs=n_jobs, progress=progress)
    parts, vertices, vertex_objects, field_counts = merge_tiles(result for _, result in results)

    contour, crofton, label_interface, zero_interface, mask_interface = parts.lengths.T
    minima, maxima = compute_extremes(vertices, vertex_objects)
    touches_edge = ((minima[:, :2] == 0) | (maxima[:, :2] + 1 == source.shape)).any(axis=1)
    is_surrounded = (zero_interface > label_interface)[~touches_edge]
    is_zero_background = zero == "background" or (
        zero == "auto"
        and (2 * is_surrounded.sum() > len(is_surrounded) or not label_interface.any())
    )
    touches_mask = (mask_interface if is_zero_background else mask_interface + zero_interface) > 0
    field_count = field_counts[int(is_zero_background)]
    touches_border, pixel_area = touches_edge | touches_mask, spacing[0] * spacing[1]

    max_diameters, min_diameters = compute_feret_diameters(vertices, vertex_objects, spacing)
    distinct_labels, label_indices = np.unique(parts.labels, return_inverse=True)
    distinct_names = [label_names.get(label, str(label)) for label in distinct_labels.tolist()]
    means = parts.intensity_sums / parts.pixel_counts[:, None]
    objects = DataFrame(
        {
            "label": parts.labels.astype(np.int64),
            "name": np.array(distinct_names, object)[label_indices],
            "unit": unit,
            "area": parts.pixel_counts * pixel_area,
            "equivalent_diameter": np.sqrt(4 / np.pi * parts.pixel_counts * pixel_area),
            "feret_diameter_max": max_diameters,
            "feret_diameter_min": min_diameters,
            "perimeter": contour,
            "perimeter_crofton": crofton,
            **_compute_ellipse_columns(parts, spacing),
            "centroid_y": parts.centroids[:, 0] * spacing[0],
            "centroid_x": parts.centroids[:, 1] * spacing[1],
            **_compute_map_columns(parts, source, image_source),
            **dict(
                zip(_name_intensity_columns(image_source, means.shape[1]), means.T, strict=True)
            ),
            "touches_border": touches_border,
            "touches_mask": touches_mask,
            "weight": ~touches_border * compute_border_weights(maxima - minima, field_count),
        },
        parts.first_pixels,
    )
    order = np.argsort(parts.first_pixels)
    return FieldMeasurement(
        objects.take(order),
        (label_interface + is_zero_background * zero_interface)[order],
        float(field_count[0] * pixel_area),
        unit,
        bool(is_zero_background),
    )


def _resolve_scale(
    pixel_size: float | tuple[float, float] | None, *sources: RegionReader | None
) -> LengthScale:
    """Return the scale of an explicit `pixel_size`, or else of the first calibrated source."""
    calibrations = [getattr(source, "calibration", Calibration()) for source in sources]
    unit = "m" if any(calibration.geotags for calibration in calibrations) else "um"
    if pixel_size is not None:
        sizes = np.ravel([pixel_size] * 2 if np.ndim(pixel_size) == 0 else pixel_size)
        if (
            len(sizes) != 2
            or sizes.dtype.kind not in "uif"
            or not 0 < min(sizes) <= sum(sizes) < np.inf
        ):
            raise TopotexError(
                f"pixel_size must be a positive number or (height, width), got {pixel_size!r}"
            )
    elif known := [calibration for calibration in calibrations if calibration.pixel_size]:
        sizes = known[0].pixel_size * known[0].pixel_aspect ** np.array([0.5, -0.5])
    else:
        return LengthScale((1.0, 1.0), "px")
    height, width = (sizes / MICROMETERS_PER_UNIT[unit]).tolist()
    return LengthScale((height, width), unit)


def _compute_map_columns(parts: Parts, *sources: RegionReader | None) -> dict[str, Array]:
    """Return the centroids in the coordinates of the first georeferenced source, if any."""
    for source in filter(None, sources):
        info = PageInfo(source.shape, getattr(source, "calibration", Calibration()))
        if (grid := PixelGrid.from_page_info(info)).map_transform:
            map_x, map_y = grid.convert_to_map(parts.centroids[:, ::-1] + 0.5).T
            return {"map_x": map_x, "map_y": map_y}
    return {}


def _name_intensity_columns(image: RegionReader | None, channel_count: int) -> list[str]:
    if channel_count == 1:
        return ["mean_intensity"]
    names = (
        getattr(image.info if isinstance(image, LazyImage) else image, "channel_names", None) or ()
    )
    is_named = len(set(names)) == channel_count
    return [f"mean_intensity_{name}" for name in (names if is_named else range(channel_count))]


def _compute_ellipse_columns(parts: Parts, spacing: tuple[float, float]) -> dict[str, Array]:
    """Return the axes and the angle of the ellipse with each object's second moments."""
    height, width = spacing
    scales = height * height, height * width, width * width
    yy, yx, xx = (parts.scatter * scales / parts.pixel_counts[:, None]).T
    half_difference = np.hypot((yy - xx) / 2, yx)
    major, minor = (yy + xx) / 2 + half_difference, ((yy + xx) / 2 - half_difference).clip(0)
    orientation = np.arctan2(2 * yx + 0.0, yy - xx) / 2  # Adding 0.0 removes negative zeros.
    # Collinear pixel centers have no width, so for their aspect ratio each pixel is a rectangle.
    is_collinear = minor <= _COLLINEAR_VARIANCE_RATIO * major
    along = ((height * np.cos(orientation)) ** 2 + (width * np.sin(orientation)) ** 2) / 12
    across = (height**2 + width**2) / 12 - along
    variance_ratio = (major + is_collinear * along) / np.where(is_collinear, across, minor)
    return {
        "axis_major_length": 4 * np.sqrt(major),
        "axis_minor_length": 4 * np.sqrt(minor) * ~is_collinear,
        "aspect_ratio": np.sqrt(np.maximum(variance_ratio, 1 / variance_ratio)),
        "orientation": orientation,
    }
