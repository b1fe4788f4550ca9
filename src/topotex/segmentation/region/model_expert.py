"""The region expert of a model: a discriminant and a graph cut, without positional terms."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import starmap
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex.features.region.responses import RegionFeatures, compute_region_features
from topotex.graph.expansion import PottsEnergy, apply_seed_constraints, minimize_energy
from topotex.graph.superpixel_graph import SuperpixelGraph
from topotex.preprocessing.scribbles import ScribblePixels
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

DEFOCUS_SIGMA = 0.7  # Working pixels.

_POOLING_STEPS = (1, 4, 16)  # Diffusion steps.
_PAIRWISE_WEIGHT = 0.5  # Potts term relative to the unary term.
_SAMPLE_COUNT = 600  # Superpixels per image and class.
_ORIENTED_RIDGE = 10.0  # Variance. Large, as orientation differs between images.
_DEFOCUS_WEIGHT = 0.05  # Of the change under defocus, in the within-class covariance.
_ROUND_COUNT = 2
_SCRIBBLE_WEIGHT = 0.3  # Fraction of each class's weight in a refit.

# Yields each training image's graph, its scribbles, and the fold of each scribbled pixel.
type GraphSource = Callable[[], Iterator[tuple[SuperpixelGraph, ScribblePixels, Array]]]


class RegionExpert(NamedTuple):
    """The fitted parameters of a model's region expert."""

    pooling_steps: tuple[int, ...]  # Diffusion steps of each pooled feature block.
    pairwise_weight: float  # Potts term relative to the unary term.
    mean_contrast: float  # Between adjacent superpixels of the training images.
    discriminant: Discriminant

    def classify_nodes(
        self, graph: SuperpixelGraph, features: RegionFeatures, seed_counts: Array | None = None
    ) -> Array:
        """Return each node's class index, constrained by the (K, N) `seed_counts` if present."""
        contrasts = compute_relative_contrasts(graph, self.mean_contrast)
        energy = PottsEnergy(
            self.discriminant.compute_costs(features.values, graph.n_jobs) * graph.areas,
            self.pairwise_weight * compute_pairwise_costs(graph, contrasts),
        )
        if seed_counts is not None:
            energy = apply_seed_constraints(energy, seed_counts)
        return minimize_energy(graph.topology, energy, None, graph.n_jobs)


class _ImageRows(NamedTuple):
    scribbled: tuple[Array, Array]  # (N, D) features and (K, N) weights.
    folds: Array  # (N,)
    focused: Array  # (U, D), from all over the image.
    defocused: Array  # The same superpixels in a blurred copy.
    mean_contrast: float
    regularization: tuple[Array, float]  # The oriented columns, and the screening.


def train_region_experts(generate_graphs: GraphSource, fold_count: int) -> list[RegionExpert]:
    """Return the expert, then for each fold one that is fitted to the other folds' scribbles."""
    scribbled, folds, focused, defocused, contrasts, regularizations = zip(
        *starmap(_sample_image, generate_graphs()), strict=True
    )
    is_oriented, screening = regularizations[0]
    focused_rows = np.vstack(focused)
    mean, gain, prior = fit_standardization(focused_rows, is_oriented, _ORIENTED_RIDGE)
    defocus_change = (np.vstack(defocused) - focused_rows) * gain
    prior += _DEFOCUS_WEIGHT * defocus_change.T @ defocus_change / len(defocus_change)
    defocus = (focused_rows - mean) * gain, defocus_change

    def fit_round(_: int, training_set: TrainingSet) -> RegionExpert:
        """Fit on standardized features, and fold the standardization into the weights."""
        rows, row_weights, class_areas = training_set
        weights, biases, offsets = fit_discriminant(
            (rows - mean) * gain,
            row_weights,
            prior,
            class_areas,
            screening=screening,
            defocus=defocus,
        )
        discriminant = Discriminant(weights * gain, biases - weights @ (mean * gain), offsets)
        mean_contrast = float(np.mean(contrasts))
        return RegionExpert(_POOLING_STEPS, _PAIRWISE_WEIGHT, mean_contrast, discriminant)

    def predict_pseudo_labels(_: int, expert: RegionExpert) -> TrainingSet:
        parts = list(starmap(partial(_sample_predictions, expert), generate_graphs()))
        # The square root weakens the class prior, which would lower the recall of minor phases.
        class_areas = np.sqrt(sum(weights.sum(axis=1) for _, weights in parts))
        return _concatenate_rows(parts)._replace(class_areas=class_areas)

    def fit_without_fold(fold: int) -> RegionExpert:
        weights = scribbled_set.weights * (np.concatenate(folds) != fold)
        is_empty = ~weights.any(axis=1, keepdims=True)  # All its scribbles share one superpixel.
        weights = np.where(is_empty, scribbled_set.weights, weights)
        return fit_round(0, TrainingSet(scribbled_set.features, weights))

    scribbled_set = _concatenate_rows(scribbled)
    expert = run_self_training(
        scribbled_set,
        fit_round,
        predict_pseudo_labels,
        round_count=_ROUND_COUNT,
        scribble_weight=_SCRIBBLE_WEIGHT,
    )
    return [expert, *map(fit_without_fold, range(fold_count))]


def _sample_image(graph: SuperpixelGraph, scribbles: ScribblePixels, folds: Array) -> _ImageRows:
    """Only one full set of features is in memory at a time."""
    values, _, is_oriented = compute_region_features(graph, _POOLING_STEPS)
    scribbled_nodes, weights = sample_nodes(np.sqrt(graph.count_seeds(scribbles)), _SAMPLE_COUNT)
    node_folds, nodes = np.empty(len(values), int), draw_samples(graph.areas, _SAMPLE_COUNT)
    node_folds[graph.layers[0][graph.to_working_coordinates(*scribbles[:2])]] = folds
    scribbled, focused = values[scribbled_nodes], values[nodes]
    del values
    return _ImageRows(
        (scribbled, weights),
        node_folds[scribbled_nodes],
        focused,
        compute_region_features(graph.with_defocus(DEFOCUS_SIGMA), _POOLING_STEPS).values[nodes],
        compute_mean_contrast(graph),
        (is_oriented, get_screening(len(graph.texture_planes))),
    )


def _sample_predictions(
    expert: RegionExpert, graph: SuperpixelGraph, scribbles: ScribblePixels, _folds: Array
) -> tuple[Array, Array]:
    """Return (N, D) rows of each predicted class, and their (K, N) weights."""
    features = compute_region_features(graph, _POOLING_STEPS)
    node_classes = expert.classify_nodes(graph, features, graph.count_seeds(scribbles))
    one_hot = node_classes == np.arange(scribbles.class_count)[:, None]
    nodes, weights = sample_nodes(one_hot * graph.areas, _SAMPLE_COUNT)
    return features.values[nodes], weights


def sample_nodes(weights: Array, count: int) -> tuple[Array, Array]:
    """Draw `count` nodes for each class with nonzero weight. Return them and (K, n) weights."""
    class_indices = np.flatnonzero(weights.any(axis=1))
    nodes = np.concatenate([draw_samples(weights[index], count) for index in class_indices])
    return nodes, np.diag(weights.sum(axis=1))[:, class_indices.repeat(count)]


def _concatenate_rows(parts: Iterable[tuple[Array, Array]]) -> TrainingSet:
    """Join the (features, weights) of several images, and normalize each class's weights."""
    features, part_weights = zip(*parts, strict=True)
    weights = np.hstack(part_weights)
    return TrainingSet(np.vstack(features), weights / (weights.sum(axis=1, keepdims=True) + 1e-9))
