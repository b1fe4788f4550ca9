"""Rank candidates by distance, and re-rank the nearest by diffusion on their neighbor graph."""

import numpy as np

from topotex._core.arrays import Array
from topotex._core.blas import limit_blas_threads
from topotex.features.image.metrics import DivergenceMetric, Metric, compute_squared_distances

NEIGHBORHOOD_SIZE = 256  # Candidates that are re-ranked.
DUPLICATE_DISTANCE = 1e-4  # Tolerates the rounding differences between processors.

_NEIGHBORS_PER_NODE = 7
_NONRECIPROCAL_WEIGHT = 0.1  # Of an edge that only one of its nodes selects.
_AFFINITY_WIDTH = 0.12  # A squared embedding distance.
_MIN_DEGREE = 1e-9  # Avoids a division by zero at isolated nodes.
_DAMPING_FACTOR = 0.99  # The probability that a random walk continues.
_DIFFUSION_WEIGHT = 0.97  # In the final distance; the remainder weights the squared distance.
_COUPLING_FLOOR = 1e-12  # Of any two nodes. Keeps products clear of slow, subnormal floats.
_MAX_DIRECT_INVERSE_SIZE = 40  # Rows of a matrix that LAPACK inverts without recursion.


@limit_blas_threads()
def rank_candidates(
    metric: Metric | None, query: Array, candidates: Array, count: int, rerank: bool = True
) -> tuple[Array, Array]:
    """Return the indices and distances of at least the best `count` candidates, in order.

    Ties are broken by index. A `DivergenceMetric` is never re-ranked.
    """
    if isinstance(metric, DivergenceMetric):
        distances, rerank = metric.compute_distances(query[None], candidates)[0], False
    else:
        distances = compute_euclidean_distances(query, candidates)
    order = np.argsort(distances, kind="stable")[: max(count, NEIGHBORHOOD_SIZE * rerank)]
    distances = distances[order].astype(float)
    if rerank and len(order) > 2:
        # Duplicates remain first, and candidates outside the neighborhood remain last.
        neighborhood, is_duplicate = slice(NEIGHBORHOOD_SIZE), distances <= DUPLICATE_DISTANCE
        neighbors = candidates[order[neighborhood]]
        distances[neighborhood] = _compute_diffusion_distances(query, neighbors)
        distances[NEIGHBORHOOD_SIZE:] += distances[neighborhood].max()
        distances[is_duplicate] = 0
    final_order = np.argsort(distances, kind="stable")
    return order[final_order], distances[final_order]


def compute_euclidean_distances(query: Array, candidates: Array) -> Array:
    """Compute distances from differences; the dot-product expansion loses small distances."""
    differences = candidates - query
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", differences, differences)))


def _compute_diffusion_distances(query: Array, neighbors: Array) -> Array:
    """Return the cosine distance between the diffusion profiles of `query` and each neighbor.

    Affinities decay on the metric's absolute scale, so a small cluster is not absorbed by a large
    adjacent one.
    """
    nodes = np.zeros((len(neighbors) + 1, len(query)), neighbors.dtype)
    np.subtract(neighbors, query, out=nodes[1:])
    squared = compute_squared_distances(nodes, nodes)
    rank = min(_NEIGHBORS_PER_NODE, len(neighbors))
    is_selected = squared <= np.partition(squared, rank, axis=1)[:, rank, None]
    np.fill_diagonal(is_selected, False)
    source, target = np.divmod(np.flatnonzero(is_selected | is_selected.T), len(nodes))
    affinity = np.exp(squared[source, target] / -_AFFINITY_WIDTH, dtype=float)
    is_reciprocal = is_selected[source, target] & is_selected[target, source]
    affinity *= np.where(is_reciprocal, 1, _NONRECIPROCAL_WEIGHT)
    scale = (np.bincount(source, affinity, len(nodes)) + _MIN_DEGREE) ** -0.5
    # The condition number is under 200, so float32 keeps the cosines accurate to about 1e-6.
    laplacian = np.full(squared.shape, -_COUPLING_FLOOR, np.float32)
    np.fill_diagonal(laplacian, 1)
    laplacian[source, target] -= _DAMPING_FACTOR * scale[source] * affinity * scale[target]
    profiles = _invert_blockwise(laplacian)
    norms = np.sqrt(np.einsum("ij,ij->i", profiles, profiles))
    cosines = np.minimum(profiles[1:] @ profiles[0] / (norms[1:] * norms[0]), 1)
    return np.asarray(_DIFFUSION_WEIGHT * (1 - cosines) + (1 - _DIFFUSION_WEIGHT) * squared[0, 1:])


def _invert_blockwise(matrix: Array) -> Array:
    """Invert a positive definite matrix in place, by recursive Schur complements.

    At 257 rows, these matrix products take a fraction of the time of `numpy.linalg.inv`, which
    would dominate a search.
    """
    if len(matrix) <= _MAX_DIRECT_INVERSE_SIZE:
        matrix[:] = np.linalg.inv(matrix)
        return matrix
    half = len(matrix) // 2
    top, corner, bottom = matrix[:half, :half], matrix[:half, half:], matrix[half:, half:]
    coupling = _invert_blockwise(top) @ corner
    bottom -= matrix[half:, :half] @ coupling
    corner[:] = -coupling @ _invert_blockwise(bottom)
    top -= corner @ coupling.T
    matrix[half:, :half] = corner.T
    return matrix
