"""Dense features of an image, on a fine grid of stride 2 and a coarse grid of stride 4."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, groupby
from operator import attrgetter, call
from typing import Any, NamedTuple

import numpy as np

from topotex._core.arrays import Array, as_kernel_array
from topotex._core.jit import as_index, jit_kernel
from topotex._core.parallel import map_subtasks, resolve_thread_count
from topotex.features.memory import release_freed_memory
from topotex.features.pixel.filter_bank import (
    COARSEST_OCTAVE,
    FeatureKind,
    FeaturePlane,
    downsample_first_octave,
    generate_chroma_features,
    generate_texture_features,
)
from topotex.features.pixel.shape_profile import PROFILE_KINDS, compute_shape_profiles
from topotex.preprocessing.channel_mixing import (
    ChannelMixing,
    compute_gray_plane,
    compute_texture_planes,
)
from topotex.preprocessing.chunks import run_on_row_chunks
from topotex.preprocessing.intensity import convert_to_opponent, generate_golden_sequence

FINE_STRIDE = 2  # Pixels.
GRID_ALIGNMENT = 2**COARSEST_OCTAVE  # Pixels. Crops aligned to this have equal features.

_TEXTURE_WEIGHT_EXPONENT = -0.25  # Of the number of texture planes, in their features' weights.


class FeatureLayout(NamedTuple):
    """The `FeatureKind` of each of D columns."""

    weights: Array  # (D,) float32
    gain_exponents: Array  # (D,) float32
    is_level: Array  # (D,) bool
    contrast_columns: Array  # The finest level of each texture plane.


class DenseFeatures(NamedTuple):
    """Features of each point of the fine grid: its own, then the interpolated coarse ones.

    Each feature is stored at its own resolution, which takes a third of the memory of the grids.
    """

    profiles: Array  # (N, D0) float32: the shape profile of each node.
    nodes: Array  # (h, w) int32: the node of each point of the fine grid.
    octaves: list[Array]  # (h, w, D) float32 for octave 1, and half as large for each further one.
    layout: FeatureLayout

    @property
    def fine_column_count(self) -> int:
        return int(self.profiles.shape[1] + self.octaves[0].shape[2])

    def gather_rows(self, y: Array, x: Array) -> Array:
        """Return the (N, D) features at the fine grid's points (`y`, `x`)."""
        parts = [self.profiles[self.nodes[y, x]], self.octaves[0][y, x]]
        last_point = np.array(self.octaves[1].shape[:2], np.float32) - 1
        points = np.minimum(np.array([y, x], np.float32).T / 2, last_point)
        for values in self.octaves[1:]:
            parts.append(np.empty((len(points), values.shape[2]), np.float32))
            _interpolate_points(values, as_kernel_array(points, np.float32), parts[-1])
            points /= 2
        return np.hstack(parts)

    def compute_band(self, top: int, bottom: int) -> tuple[Array, Array]:
        """Return the fine grid's rows from an even `top` to `bottom`, and the coarse rows around.

        The first array has the first `fine_column_count` features, and the second the others.
        """
        profiles = self.profiles.take(self.nodes[top:bottom], axis=0)
        fine = np.concatenate([profiles, self.octaves[0][top:bottom]], axis=2)
        height, width, _ = self.octaves[1][top // 2 : bottom // 2 + 1].shape
        column_count = sum(values.shape[2] for values in self.octaves[1:])
        coarse, column = np.empty((height, width, column_count), np.float32), 0
        for index, values in enumerate(self.octaves[1:]):
            _upsample_rows(values, 2**index, top // 2, coarse, column)
            column += values.shape[2]
        return fine, coarse


class PixelGrid(NamedTuple):
    """The position of the fine grid in an image that was resampled for its features."""

    image_shape: tuple[int, ...]
    resampled_shape: tuple[int, ...]

    def locate_pixels(self, indices: Array, axis: int) -> Array:
        """Return the fractional grid coordinates of the image's rows or columns `indices`."""
        size = self.resampled_shape[axis]
        positions = ((indices + 0.5) * (size / self.image_shape[axis]) - 0.5) / FINE_STRIDE
        return np.asarray(positions.clip(0, (size - 1) // FINE_STRIDE))

    def find_nearest_points(self, y: Array, x: Array) -> tuple[Array, Array]:
        """Return the grid points nearest to the image's pixels (`y`, `x`). Ties round down."""
        rows, columns = self.locate_pixels(y, 0), self.locate_pixels(x, 1)
        return np.ceil(rows - 0.5).astype(np.intp), np.ceil(columns - 0.5).astype(np.intp)


def sample_pixels(shape: tuple[int, ...], mask: Array | None, count: int) -> tuple[Array, Array]:
    """Return the rows and columns of `count` evenly spread valid pixels, in raster order."""
    if mask is None:
        x = (generate_golden_sequence(count) * shape[1]).astype(np.intp)
        return np.arange(count) * shape[0] // count, x
    indices = np.flatnonzero(mask)
    ranks = (np.arange(count) + generate_golden_sequence(count)) * (len(indices) / count)
    y, x = np.divmod(indices[ranks.astype(np.intp)], shape[1])
    return y, x


def compute_dense_features(
    planes: Array,
    mixing: ChannelMixing | None,
    extra_features: Sequence[FeaturePlane] = (),
    n_jobs: int | None = 1,
) -> DenseFeatures:
    """Compute the features of normalized (C, H, W) `planes`, and append `extra_features`."""
    n_jobs = resolve_thread_count(n_jobs)  # Nested maps share this many threads.
    gray = compute_gray_plane(planes, mixing, n_jobs)
    texture_planes = compute_texture_planes(planes, gray, mixing)
    release_freed_memory(gray.size, len(texture_planes))
    gain = len(texture_planes) ** _TEXTURE_WEIGHT_EXPONENT

    def filter_texture_plane(plane: Array) -> list[FeaturePlane]:
        return [
            feature._replace(kind=feature.kind._replace(weight=feature.kind.weight * gain))
            for feature in generate_texture_features(plane)
        ]

    def filter_chroma_planes() -> list[FeaturePlane]:
        small_planes = np.stack([downsample_first_octave(plane) for plane in planes])
        opponent_weights = convert_to_opponent(np.eye(3, dtype=np.float32)).T[1:]
        chroma = np.tensordot(opponent_weights, small_planes, 1)
        return list(chain(*map(generate_chroma_features, chroma)))

    def filter_planes() -> tuple[list[Array], list[FeatureKind]]:
        tasks = [partial(filter_texture_plane, plane) for plane in texture_planes]
        tasks += [partial(filter_chroma_planes)] * (mixing is None and len(planes) == 3)
        features = [*chain(*map_subtasks(call, tasks, n_jobs, gray.size)), *extra_features]
        features.sort(key=attrgetter("octave"))
        groups = [[f.values for f in group] for _, group in groupby(features, attrgetter("octave"))]
        kinds = [feature.kind for feature in features]
        del features  # Each octave's planes are freed once they are stacked.
        octaves = []
        while groups:
            release_freed_memory(gray.size, len(texture_planes))
            octaves.append(_stack_planes(groups.pop(0), n_jobs))
        return octaves, kinds

    stages: list[Callable[[], Any]] = [
        lambda: compute_shape_profiles(downsample_first_octave(gray), n_jobs),
        filter_planes,
    ]
    (profiles, nodes), (octaves, kinds) = map_subtasks(call, stages, n_jobs, gray.size)
    layout = _create_layout([*PROFILE_KINDS, *kinds], len(texture_planes))
    return DenseFeatures(profiles, nodes, octaves, layout)


def _create_layout(kinds: list[FeatureKind], texture_plane_count: int) -> FeatureLayout:
    weights, gain_exponents, is_level = np.array(kinds, np.float32).T
    level_columns = np.flatnonzero(is_level)
    contrast_columns = level_columns[level_columns >= len(PROFILE_KINDS)][:texture_plane_count]
    return FeatureLayout(weights, gain_exponents, is_level > 0, contrast_columns)


def _stack_planes(planes: list[Array], n_jobs: int) -> Array:
    """Return (h, w, C). In chunks that fit the CPU cache, this is faster than `np.stack` alone."""
    result = np.empty((*planes[0].shape, len(planes)), np.float32)

    def stack_rows(rows: slice) -> None:
        np.stack([plane[rows] for plane in planes], 2, result[rows])

    run_on_row_chunks(stack_rows, (len(result), result[0].size), n_jobs)
    return result


@jit_kernel
def _interpolate_points(values: Array, points: Array, rows: Array) -> None:
    """Interpolate (h, w, C) `values` bilinearly at (N, 2) `points`, into (N, C) `rows`."""
    height, width, count = values.shape
    for n in range(len(points)):
        top, left = int(points[n, 0]), int(points[n, 1])
        dy, dx = points[n, 0] - np.float32(top), points[n, 1] - np.float32(left)
        upper, lower = values[top], values[min(top + 1, height - 1)]
        right = min(left + 1, width - 1)
        for k in range(count):
            first = upper[left, k] + dy * (lower[left, k] - upper[left, k])
            second = upper[right, k] + dy * (lower[right, k] - upper[right, k])
            rows[n, k] = first + dx * (second - first)


@jit_kernel
def _upsample_rows(values: Array, factor: int, top: int, band: Array, first_column: int) -> None:
    """Upsample (h, w, C) `values` bilinearly into C columns of `band`, from row `top` on."""
    height, width, count = values.shape
    line, step = np.empty((width + 1) * count, np.float32), np.float32(1 / factor)
    for y in range(len(band)):
        row, fraction = (top + y) // factor, np.float32((top + y) % factor) * step
        upper, lower = values[row].ravel(), values[min(row + 1, height - 1)].ravel()
        for k in range(len(upper)):
            line[k] = upper[k] + fraction * (lower[k] - upper[k])
        for k in range(len(upper), len(line)):
            line[k] = line[k - count]
        for left in range(width):
            first, second = line[left * count :], line[(left + 1) * count :]
            for phase in range(min(factor, band.shape[1] - left * factor)):
                output, fraction = band[y, left * factor + phase], np.float32(phase) * step
                for k in range(count):
                    output[as_index(first_column + k)] = first[k] + fraction * (
                        second[k] - first[k]
                    )
