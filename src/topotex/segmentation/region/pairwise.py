"""The pairwise term: the cost of a label boundary between adjacent superpixels."""

import numpy as np

from topotex._core.arrays import Array
from topotex.graph.diffusion import diffuse_values
from topotex.graph.superpixel_graph import SuperpixelGraph
from topotex.preprocessing.intensity import convert_to_opponent

_LENGTH_COST = 1.2  # Per pixel of boundary.
_FLAT_REGION_COST = 16.0  # Added per pixel of boundary at zero contrast.
_LOCAL_CONTRAST_WEIGHT = 0.3  # Of the local mean contrast, against the global mean.
_LOCAL_CONTRAST_STEPS = 2  # Diffusion steps.


def _compute_contrasts(graph: SuperpixelGraph) -> Array:
    differences = np.subtract(*convert_to_opponent(graph.colors).take(graph.edges.T, axis=0))
    return np.asarray(np.einsum("ec,ec->e", differences, differences))


def compute_mean_contrast(graph: SuperpixelGraph) -> float:
    """Return the mean squared color difference over the edges."""
    return float(_compute_contrasts(graph).sum()) / max(len(graph.edges), 1)


def compute_relative_contrasts(graph: SuperpixelGraph, mean_contrast: float) -> Array:
    """Return each edge's contrast, divided by a blend of its local mean and `mean_contrast`."""
    contrasts, endpoints = _compute_contrasts(graph), graph.edges.ravel()
    degrees = np.bincount(endpoints, None, len(graph.areas)).clip(1)
    node_means = np.bincount(endpoints, contrasts.repeat(2), len(graph.areas)) / degrees
    pooled = diffuse_values(graph, node_means[:, None], _LOCAL_CONTRAST_STEPS)
    local_means = np.add(*pooled.take(graph.edges.T)) / 2
    reference = _LOCAL_CONTRAST_WEIGHT * local_means + (1 - _LOCAL_CONTRAST_WEIGHT) * mean_contrast
    return np.asarray(contrasts / (reference + 1e-8))


def compute_pairwise_costs(graph: SuperpixelGraph, relative_contrasts: Array) -> Array:
    """Return the cost of cutting each edge, which decreases with its contrast."""
    unit_costs = _LENGTH_COST + _FLAT_REGION_COST * np.exp(-relative_contrasts)
    return np.asarray(graph.edge_sizes * unit_costs)
