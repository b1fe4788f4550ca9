"""Reduce an image to statistics of 8x8 cells, one tile at a time, at full resolution."""

from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array, get_luminance_weights
from topotex.anomaly.filter_banks import COSINE_BANK, LINE_BANK, compute_cell_energies
from topotex.anomaly.grids import average_cells, compute_grid_shape
from topotex.features.backbone import Backbone
from topotex.io.image import Image
from topotex.preprocessing.filters import apply_gaussian
from topotex.preprocessing.intensity import (
    IntensityRange,
    compute_luminance,
    estimate_intensity_range,
    generate_golden_sequence,
    get_distinct_channels,
    normalize_intensity,
)
from topotex.preprocessing.planes import Planes
from topotex.preprocessing.pyramid import Pyramid
from topotex.preprocessing.tiling import Tile, map_tiles, plan_tiles

CELL_SIDE = 8  # Pixels.
TOKEN_STRIDE = 2  # Cells for each side of a backbone's patch.
OCTAVE_COUNT = 4  # A cell is one pixel of the last octave.

_TILE_MARGIN = 128  # Pixels: the support of the line filters in the last octave.
_OCTAVE_SIGMA = 1.0  # Pixels of the finer octave.
_LINE_PREFILTER_SIGMA = 0.8  # Pixels of the octave.
_SUPPORT_SIGMA = 1.2  # Pixels of the octave: the neighborhood that a response depends on.
_MIN_SUPPORTS = (0.995, 0.97, 0.97, 0.97)  # By octave: the unmasked part that a response needs.
_FILL_SIGMA = 2.0  # Cells.
_FILL_PRIOR_WEIGHT = 0.05  # Of the image's mean, relative to a fully valid neighborhood.
_LOG_OFFSET = 0.1  # Relative to the median gray. It bounds the gain on noise in dark pixels.
_MIN_RELATIVE_MEDIAN = 0.1  # Relative to white, for images whose background is black.
_MEDIAN_SAMPLE_COUNT = 8000  # Pixels.
_TOKEN_FEATURE_COUNT = 128


class CellStatistics(NamedTuple):
    """Float32 arrays of shape (features, rows, columns), computed on log intensities."""

    cosine_energy: Array  # By octave, then filter.
    line_energy: Array  # By octave, then angle, then polarity.
    color: Array  # The mean of gray, and of each channel's ratio to gray.
    chroma_variance: Array  # The variance of those ratios.
    coverage: Array  # One feature: the fraction of pixels that are not masked.
    valid_fractions: Array  # (OCTAVE_COUNT,): the unmasked area whose responses were usable.
    tokens: Array  # The backbone's features, at `TOKEN_STRIDE`; empty without one.
    brightness: Array  # 0-D: the pixel value that intensities were divided by.


class _LogTransform(NamedTuple):
    """Maps a normalized intensity `x` to `log(gain * x + bias + _LOG_OFFSET)`."""

    intensity_range: IntensityRange
    gain: float
    bias: float
    brightness: float  # The difference in pixel value that maps to 1.

    def apply(self, planes: Array) -> Array:
        relative = planes * np.float32(self.gain)
        relative += np.float32(self.bias + _LOG_OFFSET)
        return np.log(np.maximum(relative, np.float32(_LOG_OFFSET), out=relative), out=relative)


def compute_cell_statistics(
    image: Image,
    backbone: Backbone | None = None,
    *,
    use_color: bool = True,
    n_jobs: int | None = 1,
    tile_size: int | None = None,
) -> CellStatistics:
    """Return the statistics of `image`. A change of exposure alters only `brightness`.

    Gray has the features of RGB, with zero chroma. Without `use_color`, RGB is reduced to gray.
    """
    transform = _estimate_log_transform(image)
    grid_shape = compute_grid_shape(image.shape, CELL_SIDE)
    channel_count = get_distinct_channels(image).shape[2] if use_color else 1

    def process_tile(region: Image, _: Tile) -> list[Array] | None:
        if region.mask is not None and not region.mask.any():
            return None
        return _compute_tile_statistics(region, transform, channel_count)

    tiles = plan_tiles(image.shape, _TILE_MARGIN, CELL_SIDE, tile_size)
    arrays: list[Array] = []
    for tile, parts in map_tiles(process_tile, image, tiles, n_jobs=n_jobs):
        if parts is None:
            continue
        arrays = arrays or [np.zeros((len(part), *grid_shape), np.float32) for part in parts]
        core, inner = (
            [slice(span.start // CELL_SIDE, -(-span.stop // CELL_SIDE)) for span in box]
            for box in (tile.core, tile.inner)
        )
        for array, part in zip(arrays, parts, strict=True):
            array[:, *core] = part[:, *inner]
    moments, cosine_energy, line_energy, weights = arrays
    if image.mask is not None:
        _fill_excluded_pixels(moments, weights[0])
        for energy in (cosine_energy, line_energy):
            for planes, octave_weights in zip(
                np.split(energy, OCTAVE_COUNT), weights[1:], strict=True
            ):
                _fill_excluded_pixels(planes, octave_weights)
    color, mean_square = np.split(moments, [(len(moments) + 1) // 2])
    variance = np.maximum(mean_square - color[1:] ** 2, 0)
    tokens = np.empty(0, np.float32)
    if backbone is not None:
        planes = normalize_intensity(image, transform.intensity_range, channel_count)
        tokens = _compute_tokens(planes, backbone, n_jobs)
    valid_fractions = weights[1:].sum(axis=(1, 2)) / weights[0].sum()
    brightness = np.array(transform.brightness)
    return CellStatistics(
        cosine_energy,
        line_energy,
        color,
        variance,
        weights[:1],
        valid_fractions,
        tokens,
        brightness,
    )


def _estimate_log_transform(image: Image) -> _LogTransform:
    """Return the transform that divides intensities by the median gray before the logarithm.

    Signed data has no physical zero. Its zero is set well below its values, where the logarithm is
    nearly linear.
    """
    black, white = intensity_range = estimate_intensity_range(image)
    pixels = get_distinct_channels(image)
    values = pixels.reshape(-1, pixels.shape[2]) if image.mask is None else pixels[image.mask]
    if len(values) > _MEDIAN_SAMPLE_COUNT:
        indices = generate_golden_sequence(_MEDIAN_SAMPLE_COUNT) * len(values)
        values = values[indices.astype(np.intp)]
    median = float(np.median(values.astype(np.float64) @ get_luminance_weights(values.shape[1])))
    zero = min(2 * black, 0)
    unit = max(median - zero, _MIN_RELATIVE_MEDIAN * (white - zero))
    return _LogTransform(intensity_range, (white - black) / unit, (black - zero) / unit, unit)


def _compute_tile_statistics(
    image: Image, transform: _LogTransform, channel_count: int
) -> list[Array]:
    """Return the color moments, the energies, and the weights of color and of each octave.

    Excluded pixels count as 0, so each statistic is already multiplied by its weight.
    """
    planes = normalize_intensity(image, transform.intensity_range, channel_count)
    gray = transform.apply(compute_luminance(planes))
    grid_shape = compute_grid_shape(image.shape, CELL_SIDE)

    def average_unmasked(values: Array) -> Array:
        return average_cells(values if image.mask is None else values * image.mask, CELL_SIDE)

    moments = [average_unmasked(gray[None])]
    if channel_count == 1:
        moments.append(np.zeros((2 * 3, *grid_shape), np.float32))
    else:
        chroma = transform.apply(planes)
        chroma -= gray
        moments.append(average_unmasked(chroma))
        moments.append(average_unmasked(np.square(chroma, out=chroma)))

    pyramid = Pyramid(Planes(gray, (), None), _OCTAVE_SIGMA)
    weights = np.ones((1 + OCTAVE_COUNT, *grid_shape), np.float32)
    mask_pyramid = None
    if image.mask is not None:
        weights[0] = average_cells(image.mask[None], CELL_SIDE)[0]
        mask_pyramid = Pyramid(Planes(image.mask.astype(np.float32), (), None), _OCTAVE_SIGMA)
    cosine_energy: list[Array] = []
    line_energy: list[Array] = []
    for octave in range(OCTAVE_COUNT):
        plane, cell_side = pyramid[octave].gray, CELL_SIDE >> octave
        is_valid = np.ones(plane.shape, bool)
        if mask_pyramid is not None:
            support = apply_gaussian(mask_pyramid[octave].gray, _SUPPORT_SIGMA)
            is_valid = support > _MIN_SUPPORTS[octave]
            weights[1 + octave] = average_cells(is_valid[None], cell_side, grid_shape)[0]
        energies = compute_cell_energies(plane, is_valid, COSINE_BANK, cell_side, grid_shape)
        cosine_energy.append(energies.sum(axis=1))
        plane = apply_gaussian(plane, _LINE_PREFILTER_SIGMA)
        line_energy.extend(compute_cell_energies(plane, is_valid, LINE_BANK, cell_side, grid_shape))
    return [*map(np.concatenate, (moments, cosine_energy, line_energy)), weights]


def _fill_excluded_pixels(planes: Array, weights: Array) -> None:
    """Add the local mean to weighted statistics, in place, for the excluded part of each cell.

    Far from any valid pixel, the local mean tends to the mean of the image.
    """
    local_weights = apply_gaussian(weights, _FILL_SIGMA) + _FILL_PRIOR_WEIGHT
    total_weight = float(weights.sum()) or 1.0
    gains = (1 - weights) / local_weights
    for plane in planes:
        prior = _FILL_PRIOR_WEIGHT * plane.sum() / total_weight
        plane += gains * (apply_gaussian(plane, _FILL_SIGMA) + prior)


def _compute_tokens(planes: Array, backbone: Backbone, n_jobs: int | None) -> Array:
    """Return patch tokens, with groups of channels summed: a projection that needs no training.

    The planes are stretched to whole patches, since padding would alter the border's tokens by an
    amount that depends on the image size.
    """
    from scipy.ndimage import zoom

    patch_side, shape = TOKEN_STRIDE * CELL_SIDE, planes.shape[1:]
    grid_shape = compute_grid_shape(compute_grid_shape(shape, CELL_SIDE), TOKEN_STRIDE)
    factors = patch_side * np.array(grid_shape) / shape
    planes = planes.clip(0, 1)
    if (factors != 1).any():
        planes = np.stack(
            [zoom(plane, factors, order=1, mode="nearest", grid_mode=True) for plane in planes]
        )
    tokens = backbone.compute_patch_tokens(planes, patch_side, n_jobs=n_jobs)
    feature_count = min(backbone.feature_count, _TOKEN_FEATURE_COUNT)
    starts = np.arange(feature_count) * backbone.feature_count // feature_count
    return np.ascontiguousarray(np.moveaxis(np.add.reduceat(tokens, starts, axis=2), 2, 0))
