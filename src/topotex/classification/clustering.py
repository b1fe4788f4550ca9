"""Embed descriptor rows, and cluster them by spectral clustering."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.classification.distances import compute_kernel_distances, get_collection_metric
from topotex.features.image.config import METHODS, FeatureConfig
from topotex.features.image.metrics import DivergenceMetric, Metric, get_default_metric
from topotex.features.image.rows import infer_config, require_config, validate_rows

_MAX_GRAPH_NODE_COUNT = 3000  # Further rows get the clusters of their neighbors in the graph.
_NEIGHBOR_COUNT = 10
_MIN_NEIGHBOR_COUNT = 2
_ROWS_PER_NEIGHBOR = 4  # A small collection gets fewer neighbors, as its clusters are small.
_SCALE_RANK_FRACTION = 0.7  # The neighbor whose distance is a node's local scale.
_AFFINITY_DECAY = 2.0  # The exponent of an edge as long as the local scale.
_MIN_AFFINITY = 1e-6  # Keeps the degree of an outlier positive.
_MAX_AUTOMATIC_CLUSTER_COUNT = 100
_MIN_MEAN_CLUSTER_SIZE = 3  # Rows. Bounds the automatic cluster count.
_EIGENGAP_OFFSET = 0.5  # Added to the Laplacian eigenvalue that a gap is relative to.
_SPECTRAL_SHIFT = 1e-3  # Above the largest eigenvalue, which is 1.
_EXTRA_VECTOR_COUNT = 10  # Beyond twice the eigenvector count. More converge faster.
_SUBSPACE_ITERATION_COUNT = 8
_KMEANS_RESTART_COUNT = 10
_CHUNK_ROW_COUNT = 2048


def embed_descriptors(X: Array) -> Array:
    """Embed descriptor rows, so that their Euclidean distance is the one that search uses.

    Parameters
    ----------
    X : (N, D) array
        Rows of `describe` with the method "extended", with or without a backbone.

    Returns
    -------
    embeddings : (N, E) float32
        Distances between rows equal those of ``TextureIndex.search(..., rerank=False)``.

    Raises
    ------
    TopotexError
        If `X` is not a finite array of such rows.

    Examples
    --------
    >>> import skimage.data, topotex as tx
    >>> brick, grass = skimage.data.brick(), skimage.data.grass()
    >>> a, b, c = embed_descriptors(tx.describe_many([brick[:200], brick[300:], grass[:200]]))
    >>> bool(np.linalg.norm(a - b) < np.linalg.norm(a - c))
    True
    """
    rows = validate_rows(X)
    config = _identify_rows(rows)
    if config.name != "extended":
        raise TopotexError(
            f"the distance of method={config.name!r} is not Euclidean: use method='extended'"
        )
    if "blankness" not in config.block_slices:  # The core columns alone count as a texture.
        return np.pad(get_default_metric(config).embed_rows(rows), ((0, 0), (0, 1)))
    return get_default_metric(config).embed_rows(rows)


def cluster_descriptors(X: Array, n_clusters: int | None = None) -> Array:
    """Group descriptor rows by texture.

    This is spectral clustering [1]_ on the 10-nearest-neighbor graph, with a metric of texture,
    color and brightness. Above 3,000 rows, a sample forms the graph and its nodes vote
    on the other rows, so time and memory are linear in N. The result is deterministic.

    Parameters
    ----------
    X : (N, D) array
        Rows of `describe`, of any method.
    n_clusters : int, optional
        The number of clusters. By default, the largest eigengap of the graph selects up to 100.

    Returns
    -------
    labels : (N,) int
        Cluster indices from 0, by decreasing cluster size.

    Raises
    ------
    TopotexError
        If `X` is not a finite array of such rows, or `n_clusters` is not from 1 to N.

    References
    ----------
    .. [1] A. Ng, M. Jordan and Y. Weiss, "On spectral clustering: analysis and an algorithm",
       Advances in Neural Information Processing Systems 14, 2001.

    Examples
    --------
    >>> import skimage.data, topotex as tx
    >>> images = skimage.data.brick(), skimage.data.grass()
    >>> crops = [crop for image in images for crop in np.split(image, 4)]
    >>> cluster_descriptors(tx.describe_many(crops), 2).tolist()
    [0, 0, 0, 0, 1, 1, 1, 1]
    """
    rows = validate_rows(X)
    metric = get_collection_metric(_identify_rows(rows))
    limit = min(len(rows), _MAX_GRAPH_NODE_COUNT)
    if n_clusters is not None and not (
        isinstance(n_clusters, int | np.integer) and 1 <= n_clusters <= limit
    ):
        raise TopotexError(f"n_clusters must be an integer from 1 to {limit}, got {n_clusters!r}")
    if n_clusters == 1 or (n_clusters is None and len(rows) < 2 * _MIN_MEAN_CLUSTER_SIZE):
        return np.zeros(len(rows), np.intp)

    node_indices = np.sort(np.random.default_rng(0).permutation(len(rows))[:limit])
    # Duplicates share a node; otherwise they would be each other's only neighbors.
    distinct_rows, node_of_row = np.unique(rows[node_indices], axis=0, return_inverse=True)
    nodes = metric.embed_rows(distinct_rows)
    node_labels = _cluster_nodes(compute_dissimilarities(metric, nodes, nodes), n_clusters)
    labels = np.empty(len(rows), np.intp)
    if len(rows) > limit:
        for start in range(0, len(rows), _CHUNK_ROW_COUNT):
            chunk = slice(start, start + _CHUNK_ROW_COUNT)
            squared = compute_dissimilarities(metric, metric.embed_rows(rows[chunk]), nodes)
            labels[chunk] = _vote_labels(squared, node_labels)
    labels[node_indices] = node_labels[node_of_row]
    _, first_indices, inverse, sizes = np.unique(labels, True, True, True)
    return np.asarray(np.argsort(np.lexsort((first_indices, -sizes)))[inverse])


def _identify_rows(rows: Array) -> FeatureConfig:
    configs = (infer_config(rows, method) for method in METHODS)
    return next(filter(None, configs), None) or require_config(rows, "extended")


def compute_dissimilarities(metric: Metric, embeddings: Array, nodes: Array) -> Array:
    """Return the (N, M) squared distances, or divergences, that clusters are based on."""
    if isinstance(metric, DivergenceMetric):
        return metric.compute_distances(embeddings, nodes)
    return compute_kernel_distances(metric, embeddings, nodes)


def _cluster_nodes(squared_distances: Array, n_clusters: int | None) -> Array:
    """Return the cluster of each node, by k-means on the leading eigenvectors of the graph."""
    from sklearn.cluster import KMeans

    node_count = len(squared_distances)
    if n_clusters is not None and n_clusters >= node_count:
        return np.arange(node_count)
    max_count = n_clusters or min(
        _MAX_AUTOMATIC_CLUSTER_COUNT, node_count // _MIN_MEAN_CLUSTER_SIZE
    )
    if max_count < 2:
        return np.zeros(node_count, np.intp)
    affinities = _build_affinity_matrix(squared_distances)
    scales = affinities.sum(axis=1) ** -0.5
    normalized = sparse.csr_array(affinities * scales * scales[:, None])
    values, vectors = _compute_leading_eigenpairs(normalized, max_count + 1)
    relative_gaps = np.diff(values) / (1 - values[1:] + _EIGENGAP_OFFSET)
    count = n_clusters or int(relative_gaps[::-1].argmax()) + 1
    points = vectors[:, -count:]
    points /= np.linalg.norm(points, axis=1, keepdims=True) + np.finfo(float).tiny
    kmeans = KMeans(count, n_init=_KMEANS_RESTART_COUNT, random_state=0)
    return np.asarray(kmeans.fit_predict(points))


def _compute_leading_eigenpairs(matrix: sparse.csr_array, count: int) -> tuple[Array, Array]:
    """Return the `count` largest eigenvalues, ascending and at most 1, and their eigenvectors.

    Each connected component contributes an eigenvalue of 1. Lanczos iteration alone can miss such
    repeated values, so this iterates a whole subspace with the shifted inverse.
    """
    size = matrix.shape[0]
    solve = splu(sparse.csc_array((1 + _SPECTRAL_SHIFT) * sparse.eye_array(size) - matrix)).solve
    basis = np.random.default_rng(0).normal(size=(size, min(2 * count + _EXTRA_VECTOR_COUNT, size)))
    for _ in range(_SUBSPACE_ITERATION_COUNT):
        basis = linalg.qr(solve(solve(basis)), mode="economic")[0]
    values, vectors = linalg.eigh(basis.T @ (matrix @ basis))
    return values[-count:], basis @ vectors[:, -count:]


def _build_affinity_matrix(squared_distances: Array) -> sparse.csr_array:
    """Return the symmetric nearest-neighbor graph, with edge lengths relative to local scales."""
    node_count = len(squared_distances)
    count = np.clip(node_count // _ROWS_PER_NEIGHBOR, _MIN_NEIGHBOR_COUNT, _NEIGHBOR_COUNT)
    np.fill_diagonal(squared_distances, np.inf)
    neighbors = np.argpartition(squared_distances, count - 1, axis=1)[:, :count]
    squared = np.take_along_axis(squared_distances, neighbors, axis=1)
    scale_rank = round(_SCALE_RANK_FRACTION * count) - 1
    scales = np.sqrt(np.sort(squared, axis=1)[:, scale_rank]) + np.finfo(np.float32).eps
    weights = np.exp(-_AFFINITY_DECAY * squared / (scales[:, None] * scales[neighbors]))
    positions = np.arange(node_count).repeat(count), neighbors.ravel()
    edges = sparse.csr_array((weights.ravel() + _MIN_AFFINITY, positions), squared_distances.shape)
    return edges + edges.T


def _vote_labels(squared_distances: Array, node_labels: Array) -> Array:
    """Return the label with the most inverse-distance weight among each row's nearest nodes."""
    count = min(_NEIGHBOR_COUNT, len(node_labels))
    neighbors = np.argpartition(squared_distances, count - 1, axis=1)[:, :count]
    squared = np.take_along_axis(squared_distances, neighbors, axis=1)
    weights = 1 / (squared + np.finfo(np.float32).eps)
    positions = np.arange(len(neighbors)).repeat(count), node_labels[neighbors].ravel()
    return np.asarray(sparse.coo_array((weights.ravel(), positions)).toarray().argmax(axis=1))
