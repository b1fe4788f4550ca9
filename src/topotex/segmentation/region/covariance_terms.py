"""The energy terms of Wildenauer, Mičušík and Vincze: covariance codebooks, equations 7 to 10."""

import math
from functools import reduce
from itertools import pairwise

import numpy as np

from topotex._core.arrays import Array
from topotex.features.region.covariances import compute_grouped_covariances, compute_pixel_features
from topotex.features.region.geometry import (
    compute_paired_distances,
    forstner_distance,
    riemannian_mean,
)
from topotex.graph.expansion import PottsEnergy, apply_seed_constraints, minimize_energy
from topotex.graph.superpixel_graph import SuperpixelGraph
from topotex.segmentation.region.extended_terms import BACKGROUND_BORDER_WIDTH, NodeClassification

_LIKELIHOOD_BANDWIDTH = 1.0  # Förstner distance; the paper's 2 sigma_1^2.
_SIMILARITY_BANDWIDTH = 2.0  # Förstner distance; 2 sigma_2^2.
_AGREEMENT_BANDWIDTH = 0.05  # Squared probability difference; 2 sigma_3^2.
_INTRA_LAYER_WEIGHT = 0.3  # Relative to the unary term; lambda.
_INTER_LAYER_WEIGHT = 0.3  # Relative to the unary term; gamma.
_SIMILARITY_WEIGHT = 0.5  # Fraction of the intra-layer term; alpha.
_OVERLAP_WEIGHT = 0.5  # Fraction of the inter-layer term; beta.
_MAX_LINKAGE_DISTANCE = 2.0  # Förstner distance.
_MAX_CODEBOOK_SIZE = 8
_MAX_CLUSTERED_COUNT = 400  # Covariances per class.


class CovarianceTerms:
    """Förstner distances to each class's codebook, on three consecutive scales."""

    sigmas = tuple(2 ** (level / 3) for level in (4, 5, 6))
    refines_boundaries = False

    def __init__(self, graph: SuperpixelGraph) -> None:
        self._graph = graph
        features = compute_pixel_features(graph.planes)
        self._covariances = np.concatenate(
            [
                compute_grouped_covariances(features, np.maximum(layer - start, -1), stop - start)
                for layer, (start, stop) in zip(
                    graph.layers, pairwise(graph.first_nodes), strict=True
                )
            ]
        )
        sources, targets = graph.edges[: graph.adjacency_edge_count].T
        self._edge_distances = compute_paired_distances(
            self._covariances, sources, self._covariances, targets
        )

    def classify_nodes(self, seed_counts: Array, connected: bool) -> NodeClassification:
        """Label the nodes. The probabilities are those of equation 8."""
        graph = self._graph
        distances = np.stack([self._compute_distances(counts) for counts in seed_counts])
        probabilities = np.exp((distances.min(axis=0) - distances) / _LIKELIHOOD_BANDWIDTH)
        probabilities /= probabilities.sum(axis=0)
        energy = PottsEnergy(1 - probabilities, self._compute_pairwise_costs(probabilities))
        energy = apply_seed_constraints(energy, seed_counts)
        classes = minimize_energy(graph.topology, energy, None, graph.n_jobs)
        return NodeClassification(classes, lambda: probabilities)

    def _compute_distances(self, seed_counts: Array) -> Array:
        """Return each node's distance from the nearest word of a class's codebook."""
        words = self._build_codebook(seed_counts)
        return reduce(np.minimum, (forstner_distance(word, self._covariances) for word in words))

    def _compute_pairwise_costs(self, probabilities: Array) -> Array:
        """Return the edge costs of equations 9 and 10."""
        graph = self._graph
        sources, targets = graph.edges.T
        differences = sum((row[sources] - row[targets]) ** 2 for row in probabilities) / 2
        agreement = np.exp(-differences / _AGREEMENT_BANDWIDTH)
        intra_layer, inter_layer = np.split(agreement, [graph.adjacency_edge_count])
        similarity = np.exp(-self._edge_distances / _SIMILARITY_BANDWIDTH)
        overlap = (graph.edge_sizes / graph.areas[sources])[graph.adjacency_edge_count :]
        intra_layer = _SIMILARITY_WEIGHT * similarity + (1 - _SIMILARITY_WEIGHT) * intra_layer
        inter_layer = _OVERLAP_WEIGHT * overlap + (1 - _OVERLAP_WEIGHT) * inter_layer
        return np.concatenate(
            [_INTRA_LAYER_WEIGHT * intra_layer, _INTER_LAYER_WEIGHT * inter_layer]
        )

    def _build_codebook(self, seed_counts: Array) -> Array:
        """Return a class's (W, D, D) codebook, from the image border if it has no scribbles."""
        is_seed = seed_counts > 0
        if not is_seed.any():
            is_seed = self._graph.find_border_nodes(BACKGROUND_BORDER_WIDTH)
        return _compute_cluster_means(self._covariances[is_seed])


def _compute_cluster_means(covariances: Array) -> Array:
    """Return the Riemannian means of the largest clusters under average linkage."""
    from scipy.cluster.hierarchy import fcluster, linkage

    if len(covariances) == 1:
        return covariances
    covariances = covariances[:: math.ceil(len(covariances) / _MAX_CLUSTERED_COUNT)]
    rows, columns = np.triu_indices(len(covariances), 1)
    tree = linkage(compute_paired_distances(covariances, rows, covariances, columns), "average")
    clusters = fcluster(tree, _MAX_LINKAGE_DISTANCE, "distance") - 1
    largest = np.argsort(-np.bincount(clusters), kind="stable")[:_MAX_CODEBOOK_SIZE]
    return np.stack([riemannian_mean(covariances[clusters == cluster]) for cluster in largest])
