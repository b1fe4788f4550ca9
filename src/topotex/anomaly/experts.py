"""One feature block's model of good cells, and the anomaly score that it gives to a cell.

Parts look different near their edges, and filters see mirrored pixels there. The grid is therefore
divided into nine zones (the interior, four sides and four corners), each with its own model. The
edge of a mask counts as a border.
"""

from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array, as_kernel_array
from topotex._core.errors import TopotexError
from topotex._core.jit import as_index, jit_reduction
from topotex.anomaly.blocks import FEATURE_RESOLUTION, BlockConfig, compute_block, find_valid_cells
from topotex.anomaly.cells import CellStatistics

ZONE_COUNT = 9

_RIDGE = 0.1  # Added to the eigenvalues of the correlation matrix.
_SHARED_ROWS_PER_FEATURE = 4  # Rows from all zones that regularize each zone's model.
_MIN_ROWS_PER_FEATURE = 10  # A zone with fewer rows is filled up to this from all zones.
_ROWS_PER_PROTOTYPE = 16
_KMEANS_ITERATION_COUNT = 3
_CALIBRATION_QUANTILES = (0.5, 0.97)  # Of held-out distances. They become scores 0 and 1.
_CALIBRATION_PRIOR_COUNT = 20  # The weight, in rows, of the quantiles over all zones.
_MIN_DISTANCE_SPREAD = 0.25  # In whitened units.


class CellRows(NamedTuple):
    """The feature vectors of some cells, with their positions relative to the border."""

    features: Array  # (N, F) float32.
    zones: Array  # (N,) in [0, ZONE_COUNT). Zone 0 is the interior.
    depths: Array  # (N,): the cells between this one and the border; 0 in the interior.

    def select_rows(self, indices: Array) -> CellRows:
        return CellRows(*(array[indices] for array in self))


class ZoneModels(NamedTuple):
    """For each zone, a whitening transform and the prototypes of good cells in its space."""

    means: Array  # (ZONE_COUNT, F).
    whitening: Array  # (ZONE_COUNT, F, F): one whitened axis in each row.
    prototypes: Array  # (ZONE_COUNT, prototype_count, F).

    def compute_distances(self, rows: CellRows) -> Array:
        """Return the (N,) whitened distance from each row to the nearest prototype of its zone."""
        feature_count = rows.features.shape[1]
        shapes = {self.means.shape, self.whitening.shape[:2], self.prototypes.shape[::2]}
        if shapes != {(ZONE_COUNT, feature_count)} or self.whitening.shape[2:] != (feature_count,):
            raise TopotexError(f"the model's arrays do not match its {feature_count} features")
        distances = np.empty(len(rows.zones), np.float32)
        columns = as_kernel_array(rows.features.T, np.float32)
        _compute_distances(columns, rows.zones, *self, distances)
        return distances


@jit_reduction
def _compute_distances(
    columns: Array,
    zones: Array,
    means: Array,
    whitening: Array,
    prototypes: Array,
    distances: Array,
) -> None:
    """Whiten each column of the (F, N) features for its zone, and scan that zone's prototypes."""
    feature_count = len(columns)
    centered = np.empty(feature_count, np.float32)
    whitened = np.empty(feature_count, np.float32)
    for cell in range(len(zones)):
        zone = as_index(zones[cell])
        for feature in range(feature_count):
            centered[feature] = columns[feature, cell] - means[zone, feature]
        for axis in range(feature_count):
            total = np.float32(0)
            for feature in range(feature_count):
                total += whitening[zone, axis, feature] * centered[feature]
            whitened[axis] = total
        nearest = np.float32(np.inf)
        for prototype in range(prototypes.shape[1]):
            total = np.float32(0)
            for axis in range(feature_count):
                difference = whitened[axis] - prototypes[zone, prototype, axis]
                total += difference * difference
            nearest = min(nearest, total)
        distances[cell] = np.sqrt(nearest)


class Expert(NamedTuple):
    """A block with its models, calibrated so that experts and positions are comparable."""

    config: BlockConfig
    models: ZoneModels
    quantiles: Array  # (ZONE_COUNT, border_width, 2): the distances that score 0 and 1.

    def compute_scores(self, statistics: CellStatistics) -> Array:
        """Return the (rows, columns) float32 scores on the block's grid; 0 in masked cells."""
        rows, valid = extract_rows(statistics, self.config)
        lower, upper = self.quantiles[rows.zones, rows.depths].T
        scores = np.zeros(valid.shape, np.float32)
        spread = np.maximum(upper - lower, _MIN_DISTANCE_SPREAD)
        scores[valid] = (self.models.compute_distances(rows) - lower) / spread
        return scores


def extract_rows(statistics: CellStatistics, config: BlockConfig) -> tuple[CellRows, Array]:
    """Return the rows of the valid cells in raster order, and the mask of those cells."""
    valid = find_valid_cells(statistics, config.stride)
    vertical_side, vertical_depth = _locate_vertically(valid, config.border_width)
    horizontal_side, horizontal_depth = _locate_vertically(valid.T, config.border_width)
    zones = (vertical_side + 3 * horizontal_side.T)[valid]
    depths = np.minimum(vertical_depth, horizontal_depth.T)[valid]
    block = compute_block(statistics, config)
    features = block.reshape(len(block), -1).T if valid.all() else block[:, valid].T
    return CellRows(features, zones, np.where(zones > 0, depths, 0)), valid


def _locate_vertically(valid: Array, border_width: int) -> tuple[Array, Array]:
    """Return each cell's side (0 interior, 1 top, 2 bottom) and its distance from that side."""
    indices = np.arange(len(valid))[:, None]
    above, below = (
        indices - 1 - np.maximum.accumulate(np.where(cells, -1, indices), axis=0)
        for cells in (valid, valid[::-1])
    )
    depth = np.minimum(above, below[::-1])
    return np.where(depth < border_width, np.where(depth == above, 1, 2), 0), depth


def fit_zone_models(rows: CellRows, prototype_count: int) -> ZoneModels:
    """Fit each zone on its own rows and some of all zones, so that none is left without data."""
    row_count, feature_count = rows.features.shape
    order = np.random.default_rng(0).permutation(row_count)
    models = []
    for zone in range(ZONE_COUNT):
        members = order[rows.zones[order] == zone]
        shared_count = max(
            _SHARED_ROWS_PER_FEATURE * feature_count,
            _MIN_ROWS_PER_FEATURE * feature_count - len(members),
        )
        features = rows.features[np.concatenate([members, order[:shared_count]])]
        models.append(_fit_zone(features.astype(np.float64), prototype_count))
    return ZoneModels(
        *(np.array(arrays, np.float32, order="C") for arrays in zip(*models, strict=True))
    )


def _fit_zone(features: Array, prototype_count: int) -> tuple[Array, Array, Array]:
    mean = features.mean(axis=0)
    centered = features - mean
    covariance = centered.T @ centered / len(features)
    deviations = np.maximum(np.sqrt(np.diag(covariance)), FEATURE_RESOLUTION)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(deviations, deviations))
    whitening = eigenvectors / np.sqrt(eigenvalues + _RIDGE) / deviations[:, None]
    cluster_count = min(prototype_count, len(features) // _ROWS_PER_PROTOTYPE)
    if cluster_count <= 1:
        return mean, whitening.T, np.zeros((prototype_count, len(mean)))
    centroids = _find_centroids(centered @ whitening, cluster_count)
    return mean, whitening.T, np.resize(centroids, (prototype_count, len(mean)))


def _find_centroids(points: Array, cluster_count: int) -> Array:
    """Run Lloyd's iterations. SciPy's `kmeans2` warns of empty clusters, which are harmless."""
    from scipy.cluster.vq import vq

    centroids = points[:cluster_count].copy()
    for _ in range(_KMEANS_ITERATION_COUNT):
        indices, _ = vq(points, centroids)
        sums = np.zeros_like(centroids)
        np.add.at(sums, indices, points)
        counts = np.bincount(indices, minlength=cluster_count)[:, None]
        np.divide(sums, counts, out=centroids, where=counts > 0)
    return centroids


def calibrate_distances(distances: Array, rows: CellRows, border_width: int) -> Array:
    """Return `Expert.quantiles` from held-out distances, shrunk toward those of all positions."""
    overall = np.quantile(distances, _CALIBRATION_QUANTILES)
    quantiles = np.tile(overall, (ZONE_COUNT, border_width, 1))
    for zone, depth in np.ndindex(ZONE_COUNT, border_width):
        group = distances[(rows.zones == zone) & (rows.depths == depth)]
        if len(group):
            weight = len(group) / (len(group) + _CALIBRATION_PRIOR_COUNT)
            quantiles[zone, depth] += weight * (
                np.quantile(group, _CALIBRATION_QUANTILES) - overall
            )
    return quantiles.astype(np.float32)
