"""The watershed of a Laplacian's magnitude, seeded at its strong extrema.

Steepest ascent in magnitude maps each pixel to an extremum, which defines basins. Each basin
without a seed then merges with a neighbor across its highest boundary edge. The result is a maximum
spanning forest rooted at the seeds, as from seeded flooding, but needs no priority queue of pixels.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from topotex._core.arrays import Array
from topotex._core.jit import as_index, jit_inline, jit_kernel
from topotex._core.parallel import map_row_bands

_NOISE_FLOOR = 1e-6  # Intensity per squared pixel. Smaller Laplacians are rounding errors.


def compute_laplacian_watershed(
    smoothed: Array, gain: float, min_contrast: float, n_jobs: int | None = 1
) -> Array:
    """Return (H, W) int32 labels from 1, for the Laplacian of `smoothed` multiplied by `gain`."""
    shape = smoothed.shape

    def run_on_bands(kernel: Callable[..., Any], *arguments: Any) -> list[Any]:
        return map_row_bands(lambda rows: kernel(*arguments, rows.start, rows.stop), shape, n_jobs)

    response = np.zeros((shape[0] + 2, shape[1] + 2), np.float32)
    run_on_bands(_compute_laplacian, smoothed, gain, response)
    del smoothed
    labels, pointers = np.empty(shape, np.int32), np.empty(shape, np.int32)
    run_on_bands(_point_uphill, response, pointers.ravel())
    bands = run_on_bands(_find_peaks, response, min_contrast, pointers.ravel(), labels.ravel())
    peaks, is_seeded = map(np.concatenate, zip(*bands, strict=True))
    labels.ravel()[peaks] = np.arange(len(peaks))
    run_on_bands(_assign_basins, pointers.ravel(), labels.ravel(), shape[1])
    del pointers
    bands = run_on_bands(_list_boundary_edges, response, labels, is_seeded)
    endpoints, weights = map(np.concatenate, zip(*bands, strict=True))
    del bands, response
    run_on_bands(_relabel_rows, labels, _merge_unseeded_basins(endpoints, weights, is_seeded))
    return labels


@jit_kernel
def _compute_laplacian(
    smoothed: Array, gain: float, response: Array, top: int, bottom: int
) -> None:
    """Write `gain` times the five-point Laplacian to `response`, inside one pixel of padding."""
    height, width = smoothed.shape
    row = np.empty(width + 2, np.float32)
    for y in range(top, bottom):
        above, below = smoothed[max(y - 1, 0)], smoothed[min(y + 1, height - 1)]
        output = response[y + 1]
        for x in range(width):
            row[x + 1] = smoothed[y, x]
        row[0], row[width + 1] = row[1], row[width]
        for x in range(width):
            value = (above[x] + below[x]) + (row[x] + row[x + 2]) - np.float32(4) * row[x + 1]
            output[x + 1] = value * np.float32(gain) if abs(value) > np.float32(_NOISE_FLOOR) else 0


@jit_inline
def _is_seed(response: Array, y: int, x: int, min_contrast: float) -> bool:
    """Return whether a pixel is a positive maximum or a negative minimum of its 8 neighbors.

    It must also differ from their mean by `min_contrast`. It may equal a neighbor in its own row or
    the next, but not in the previous row, so that a plateau has one seed.
    """
    peak = response[y + 1, x + 1]
    is_extremum, contrast_sum = True, 0.0
    for row in range(3):
        for column in range(3):
            contrast = (peak - response[y + row, x + column]) * np.sign(peak)
            is_extremum &= (contrast > 0) | ((contrast == 0) & (row > 0))
            contrast_sum += contrast
    return is_extremum & (contrast_sum >= 8 * min_contrast)


@jit_kernel
def _point_uphill(response: Array, pointers: Array, top: int, bottom: int) -> None:
    """Fill the flat `pointers` of the rows from `top` to `bottom`.

    Each pixel points to the 4-neighbor that is furthest from zero in the direction of the pixel's
    sign, or to itself at a peak. Ties go to the earlier pixel, so the pointers have no cycle.
    """
    width = response.shape[1] - 2
    for y in range(top, bottom):
        above, row, below = response[y], response[y + 1], response[y + 2]
        row_pointers = pointers[y * width :]
        for x in range(width):
            sign = np.float32(1) if row[x + 1] >= 0 else np.float32(-1)
            maximum, step = sign * row[x + 1], 0
            if sign * row[x + 2] > maximum:
                maximum, step = sign * row[x + 2], 1
            if sign * below[x + 1] > maximum:
                maximum, step = sign * below[x + 1], width
            if (sign * row[x] >= maximum) & (x > 0):
                maximum, step = sign * row[x], -1
            if (sign * above[x + 1] >= maximum) & (y > 0):
                step = -width
            row_pointers[x] = y * width + x + step


@jit_kernel
def _find_peaks(
    response: Array, min_contrast: float, pointers: Array, scratch: Array, top: int, bottom: int
) -> tuple[Array, Array]:
    """Return the flat indices of a band's peaks, and whether each is a seed.

    A forward and a backward pass also compress every monotone path to one link. Another thread may
    be compressing the next band, but each value that a pointer takes leads to the same peak.
    """
    width, peak_count = response.shape[1] - 2, 0
    peaks = scratch[top * width :]
    for pixel in range(top * width, bottom * width):
        target = pointers[as_index(pixel)]
        peaks[as_index(peak_count)] = pixel
        peak_count += target == pixel
        pointers[as_index(pixel)] = pointers[as_index(target)]
    for pixel in range(bottom * width - 1, top * width - 1, -1):
        pointers[as_index(pixel)] = pointers[as_index(pointers[as_index(pixel)])]
    is_seeded = np.empty(peak_count, np.bool_)
    for index in range(peak_count):
        y, x = divmod(peaks[index], width)
        is_seeded[index] = _is_seed(response, y, x, min_contrast)
    return peaks[:peak_count], is_seeded


@jit_kernel
def _assign_basins(pointers: Array, basins: Array, width: int, top: int, bottom: int) -> None:
    """Copy to each pixel of a band the value that `basins` has at its peak."""
    for pixel in range(top * width, bottom * width):
        peak = pointers[as_index(pointers[as_index(pixel)])]
        while pointers[as_index(peak)] != peak:
            peak = pointers[as_index(peak)]
        pointers[as_index(pixel)] = peak
        basins[as_index(pixel)] = basins[as_index(peak)]


@jit_inline
def _compute_edge_weight(first: float, second: float) -> float:
    """Return the smaller magnitude of two adjacent responses, or minus a zero crossing's slope."""
    return min(abs(first), abs(second)) if first * second >= 0 else -abs(first - second)


@jit_inline
def _find_root(links: Array, basin: Any) -> Any:
    """Return the union-find root of `basin`, with path halving."""
    while links[basin] != basin:
        links[basin] = links[links[basin]]
        basin = links[basin]
    return basin


@jit_kernel
def _list_boundary_edges(
    response: Array, basins: Array, is_seeded: Array, top: int, bottom: int
) -> tuple[Array, Array]:
    """Return the (E, 2) endpoints and the weights of pixel edges between basins not both seeded."""
    (height, width), count = basins.shape, 0
    capacity = 2 * width * (bottom - top)  # Only the pages in use are committed.
    endpoints, weights = np.empty((capacity, 2), np.uint32), np.empty(capacity, np.float32)
    edges = np.empty(2 * width + 1, np.uint32)  # Twice the column, plus 1 for the edge below.
    for y in range(top, bottom):
        row, next_row, row_count = basins[y], basins[min(y + 1, height - 1)], 0
        for x in range(width):
            basin, below = as_index(row[x]), as_index(next_row[x])
            right = as_index(row[as_index(min(x + 1, width - 1))])
            edges[as_index(row_count)] = 2 * x
            row_count += (basin != right) & ~(is_seeded[basin] & is_seeded[right])
            edges[as_index(row_count)] = 2 * x + 1
            row_count += (basin != below) & ~(is_seeded[basin] & is_seeded[below])
        for index in range(row_count):
            x, dy, edge = edges[index] >> 1, edges[index] & 1, as_index(count + index)
            endpoints[edge, 0] = row[as_index(x)]
            endpoints[edge, 1] = basins[as_index(y + dy), as_index(x + 1 - dy)]
            weights[edge] = _compute_edge_weight(
                response[as_index(y + 1), as_index(x + 1)],
                response[as_index(y + 1 + dy), as_index(x + 2 - dy)],
            )
        count += row_count
    return endpoints[:count], weights[:count]


@jit_kernel
def _merge_unseeded_basins(endpoints: Array, weights: Array, is_seeded: Array) -> Array:
    """Merge the unseeded basins into seeded ones, and return each basin's label, from 1.

    This is Borůvka's algorithm: in each round, every unseeded group merges across its edge of
    maximum weight. A group contains at most one seed, which is then its union-find root.
    """
    edge_count, basin_count = len(weights), len(is_seeded)
    links = np.empty(basin_count, np.uint32)
    for group in range(basin_count):
        links[group] = group
    max_weights, targets = np.empty(basin_count, np.float32), links.copy()
    while edge_count:
        max_weights.fill(-np.inf)
        for edge in range(edge_count):
            for side in range(2):
                group = endpoints[edge, side]
                is_better = weights[edge] > max_weights[group]
                targets[group] = endpoints[edge, 1 - side] if is_better else targets[group]
                max_weights[group] = max(max_weights[group], weights[edge])
        for group in range(basin_count):
            if not is_seeded[group] and max_weights[group] > -np.inf:
                links[group] = _find_root(links, np.int64(targets[group]))
        for group in range(basin_count):
            links[group] = _find_root(links, group)
        remaining_count = 0
        for edge in range(edge_count):
            first, second = links[endpoints[edge, 0]], links[endpoints[edge, 1]]
            endpoints[remaining_count, 0], endpoints[remaining_count, 1] = first, second
            weights[remaining_count] = weights[edge]
            remaining_count += (first != second) & ~(is_seeded[first] & is_seeded[second])
        edge_count = remaining_count

    label_of_root, label_count = np.empty(basin_count, np.int32), 0
    for group in range(basin_count):
        label_count += links[group] == group
        label_of_root[group] = label_count
    for group in range(basin_count):
        label_of_root[group] = label_of_root[links[group]]
    return label_of_root


@jit_kernel
def _relabel_rows(basins: Array, label_of_basin: Array, top: int, bottom: int) -> None:
    for y in range(top, bottom):
        row = basins[y]
        for x in range(len(row)):
            row[x] = label_of_basin[as_index(row[x])]
