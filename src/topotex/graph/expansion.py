"""Minimization of Potts energies by alpha-expansion (Boykov, Veksler and Zabih, 2001)."""

from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array, as_kernel_array
from topotex._core.jit import as_index, jit_kernel
from topotex.graph.min_cut import find_bounded_cut
from topotex.graph.topology import Graph

_CONSTRAINT_PENALTY = 1e7  # Energy units; exceeds the sum of any node's other terms.
_COLD_START_SWEEP_COUNT = 2  # Expansions per label without initial labels.
_WARM_START_SWEEP_COUNT = 1  # Expansions per label from initial labels.


class PottsEnergy(NamedTuple):
    """The cost of each label at each node, and of each edge whose endpoints have two labels."""

    unary_costs: Array  # (K, N)
    pairwise_weights: Array  # (E,), nonnegative.


def apply_seed_constraints(energy: PottsEnergy, seed_counts: Array) -> PottsEnergy:
    """Return the energy that restricts each node to the labels with its maximum (K, N) count."""
    penalties = _CONSTRAINT_PENALTY * (seed_counts < seed_counts.max(axis=0))
    return energy._replace(unary_costs=energy.unary_costs + penalties)


def minimize_energy(
    graph: Graph, energy: PottsEnergy, initial_labels: Array | None = None, n_jobs: int | None = 1
) -> Array:
    """Return (N,) labels, from a single cut for two labels and from expansion moves otherwise.

    The number of sweeps over the labels is fixed, because later sweeps change very few nodes.
    """
    costs, weights = (as_kernel_array(term, np.float64) for term in energy)
    label_count = len(costs)
    if label_count == 2:
        return find_bounded_cut(graph, costs[0] - costs[1], weights, n_jobs).astype(np.intp)
    if initial_labels is None:
        labels, sweep_count = costs.argmin(axis=0), _COLD_START_SWEEP_COUNT
    else:
        labels, sweep_count = initial_labels.astype(np.intp), _WARM_START_SWEEP_COUNT
    excess, capacity = np.empty(len(labels)), np.empty(len(weights))
    converged_label_count = 0
    for move in range(sweep_count * label_count):
        label = move % label_count
        _build_expansion_cut(costs, graph.edges, weights, labels, label, excess, capacity)
        is_changed = find_bounded_cut(graph, excess, capacity, n_jobs)
        is_changed &= labels != label
        labels[is_changed] = label
        converged_label_count = 1 if is_changed.any() else converged_label_count + 1
        if converged_label_count == label_count:
            break
    return labels


@jit_kernel
def _build_expansion_cut(
    costs: Array,
    edges: Array,
    weights: Array,
    labels: Array,
    label: int,
    excess: Array,
    capacity: Array,
) -> None:
    """Fill `excess` and `capacity` for the cut problem whose source side changes to `label`.

    The cost of any cut equals the energy of the resulting labels, up to a constant.
    """
    for node in range(len(labels)):
        excess[node] = costs[as_index(labels[node]), node] - costs[label, node]
    for edge in range(len(edges)):
        first, second, weight = as_index(edges[edge, 0]), as_index(edges[edge, 1]), weights[edge]
        if labels[first] == labels[second]:
            capacity[edge] = weight * (labels[first] != label)
        elif labels[first] == label or labels[second] == label:
            excess[second if labels[first] == label else first] += weight
            capacity[edge] = 0
        else:  # The edge costs `weight` unless both endpoints change.
            excess[first] += weight / 2
            excess[second] += weight / 2
            capacity[edge] = weight / 2
