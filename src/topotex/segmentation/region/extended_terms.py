"""The default energy terms for one image: texture, color and geodesic distance."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex.features.region.responses import RegionFeatures, compute_region_features
from topotex.graph.diffusion import diffuse_values
from topotex.graph.expansion import PottsEnergy, apply_seed_constraints, minimize_energy
from topotex.graph.geodesics import compute_geodesic_distances
from topotex.graph.superpixel_graph import SuperpixelGraph
from topotex.segmentation.fusion import compute_softmax
from topotex.segmentation.region.color_density import ColorDensity
from topotex.segmentation.region.discriminant import (
    Discriminant,
    draw_samples,
    fit_discriminant,
    fit_standardization,
    get_screening,
)
from topotex.segmentation.region.pairwise import (
    compute_mean_contrast,
    compute_pairwise_costs,
    compute_relative_contrasts,
)
from topotex.segmentation.region.self_training import TrainingSet, run_self_training


class RegionRecall(NamedTuple):
    """For each class, the (K,) fractions that a cut without the scribbles' positions retains."""

    of_scribbles: Array
    of_regions: Array  # The area that the class has in the cut with those positions.


class NodeClassification(NamedTuple):
    """The region expert's result, with functions for the parts that are not always needed."""

    classes: Array  # (N,) class indices.
    compute_probabilities: Callable[[], Array]  # (K, N), from the unary terms alone.
    estimate_recall: Callable[[], RegionRecall] | None = None


class _UnaryWeights(NamedTuple):
    texture: float
    color: float
    distance: float


class _Round(NamedTuple):
    block_count: int  # Pooled feature blocks that the discriminant uses, narrowest first.
    pairwise_weight: float  # Potts term relative to the unary term.


SUPERPIXEL_SIGMA = 1.6  # Working pixels.
BACKGROUND_BORDER_WIDTH = 5  # Working pixels that seed the class without scribbles.
_POOLING_STEPS = (1, 4)  # Diffusion steps.
_STANDARDIZATION_SAMPLE_COUNT = 2000  # Superpixels.
_ORIENTED_RIDGE = 0.3  # Variance, in standardized units.
_SCRIBBLE_WEIGHT = 0.2  # Fraction of each class's weight in a refit.
_DEFAULT_WEIGHTS = _UnaryWeights(texture=1.0, color=0.3, distance=0.35)
_CONNECTED_WEIGHTS = _UnaryWeights(texture=0.6, color=0.5, distance=2.0)
# The wide block detects the regions. The narrow block alone then localizes their boundaries.
_ROUNDS = (_Round(2, 1.6), _Round(2, 1.0), _Round(1, 1.0))
_PIXELS_PER_GEODESIC_UNIT = 60  # Working pixels, at zero contrast.
_MAX_GEODESIC_CONTRAST = 30  # Relative contrast.
_GEODESIC_CONTRAST_EXPONENT = 0.75
_GEODESIC_OFFSET = 3  # Geodesic units, added before the logarithm.
_PROBABILITY_POOLING_STEPS = 2  # Diffusion steps.
_INVERSE_TEMPERATURE = 3  # Of the softmax over unary costs.


def compute_node_probabilities(graph: SuperpixelGraph, costs: Array) -> Array:
    """Return the softmax of (K, N) unary `costs`, after pooling them over each neighborhood."""
    pooled_costs = diffuse_values(graph, costs.T, _PROBABILITY_POOLING_STEPS).T
    return compute_softmax(-_INVERSE_TEMPERATURE * pooled_costs)


class ExtendedTerms:
    """A discriminant on pooled filter responses, a color density and geodesic distances."""

    sigmas: tuple[float, ...] = (SUPERPIXEL_SIGMA,)
    refines_boundaries = True

    def __init__(self, graph: SuperpixelGraph) -> None:
        self._graph = graph
        features = compute_region_features(graph, _POOLING_STEPS)
        graph.run_tasks([partial(self._prepare_unary_terms, features), self._prepare_edge_terms])

    def _prepare_unary_terms(self, features: RegionFeatures) -> None:
        (values, self._block_ends, is_oriented), graph = features, self._graph
        channel_count = len(graph.planes)
        edge_response = values[:, self._block_ends[0] + channel_count, None] / 2
        colors = np.hstack([values[:, :channel_count], edge_response])
        self._color_density = ColorDensity(colors, graph.areas)
        sample = values[draw_samples(graph.areas, _STANDARDIZATION_SAMPLE_COUNT)]
        mean, gain, self._prior = fit_standardization(sample, is_oriented, _ORIENTED_RIDGE)
        values -= mean
        values *= gain
        self._features = values

    def _prepare_edge_terms(self) -> None:
        graph = self._graph
        contrasts = compute_relative_contrasts(graph, compute_mean_contrast(graph))
        self._pairwise_costs = compute_pairwise_costs(graph, contrasts)
        dy, dx = np.subtract(*graph.centroids.take(graph.edges.T, axis=0)).T
        lengths = np.sqrt(dy * dy + dx * dx) / _PIXELS_PER_GEODESIC_UNIT
        barriers = np.minimum(contrasts, _MAX_GEODESIC_CONTRAST) ** _GEODESIC_CONTRAST_EXPONENT
        self._arc_lengths = graph.topology.expand_to_arcs(lengths + barriers)

    def classify_nodes(self, seed_counts: Array, connected: bool) -> NodeClassification:
        """Label the nodes, given each one's (K, N) scribbled areas."""
        graph, seed_weights = self._graph, self._compute_seed_weights(seed_counts)
        distances = compute_geodesic_distances(
            graph.topology, self._arc_lengths, seed_weights > 0, graph.n_jobs
        )
        distance_costs = np.log(distances + _GEODESIC_OFFSET)
        distance_costs -= distance_costs.min(axis=0)
        term_weights = _CONNECTED_WEIGHTS if connected else _DEFAULT_WEIGHTS
        screening = get_screening(len(graph.texture_planes))
        color_costs, node_classes = np.empty(0), None

        def fit_round(round_index: int, training_set: TrainingSet) -> Discriminant:
            nonlocal color_costs
            features, weights, class_areas = training_set
            color_costs = self._color_density.compute_costs(weights)
            end = self._block_ends[_ROUNDS[round_index].block_count]
            return fit_discriminant(
                features, weights, self._prior[:end, :end], class_areas, screening=screening
            )

        def solve_round(round_index: int, discriminant: Discriminant) -> tuple[Array, Array]:
            """Return node classes and unary costs, starting from the previous round's classes."""
            nonlocal node_classes
            costs = term_weights.texture * discriminant.compute_costs(self._features, graph.n_jobs)
            costs = costs + term_weights.distance * distance_costs
            costs += term_weights.color * color_costs
            pairwise_costs = _ROUNDS[round_index].pairwise_weight * self._pairwise_costs
            energy = PottsEnergy(costs * graph.areas, pairwise_costs)
            energy = apply_seed_constraints(energy, seed_counts)
            node_classes = minimize_energy(graph.topology, energy, node_classes, graph.n_jobs)
            return node_classes, costs

        def predict_pseudo_labels(round_index: int, discriminant: Discriminant) -> TrainingSet:
            predicted, _ = solve_round(round_index, discriminant)
            weights = (predicted == np.arange(len(seed_counts))[:, None]) * graph.areas
            class_areas = weights.sum(axis=1)
            weights /= class_areas[:, None].clip(1)
            return TrainingSet(self._features, weights, class_areas)

        discriminant = run_self_training(
            TrainingSet(self._features, seed_weights),
            fit_round,
            predict_pseudo_labels,
            round_count=len(_ROUNDS),
            scribble_weight=_SCRIBBLE_WEIGHT,
        )
        predicted, costs = solve_round(len(_ROUNDS) - 1, discriminant)

        def estimate_recall() -> RegionRecall:
            """Repeat the last cut without the terms that know where the scribbles are.

            The discriminant was mostly fitted to pseudo-labels, so this approximates held-out
            recall at the cost of one cut. It is low for structures that the cut smooths away.
            """
            appearance_costs = (costs - term_weights.distance * distance_costs) * graph.areas
            pairwise_costs = _ROUNDS[-1].pairwise_weight * self._pairwise_costs
            energy = PottsEnergy(appearance_costs, pairwise_costs)
            unconstrained = minimize_energy(graph.topology, energy, predicted, graph.n_jobs)
            classes = np.arange(len(seed_counts))[:, None]
            areas = seed_counts, (predicted == classes) * graph.areas
            is_recalled = unconstrained == classes
            return RegionRecall(*((a * is_recalled).sum(1) / a.sum(1).clip(1e-9) for a in areas))

        return NodeClassification(
            predicted, partial(compute_node_probabilities, graph, costs), estimate_recall
        )

    def _compute_seed_weights(self, seed_counts: Array) -> Array:
        """Return normalized (K, N) weights. The image border seeds a class without scribbles."""
        weights = np.sqrt(seed_counts)
        if (is_unseeded := ~weights.any(axis=1)).any():
            border = self._graph.find_border_nodes(BACKGROUND_BORDER_WIDTH) & ~weights.any(axis=0)
            weights[is_unseeded] = border if border.any() else 1
        weights /= weights.sum(axis=1, keepdims=True)
        return np.asarray(weights)
