from itertools import combinations, product

import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse import coo_array, csgraph

from topotex.graph.diffusion import diffuse_values
from topotex.graph.expansion import PottsEnergy, apply_seed_constraints, minimize_energy
from topotex.graph.geodesics import compute_geodesic_distances
from topotex.graph.superpixel_graph import SuperpixelGraph
from topotex.graph.topology import build_graph
from topotex.segmentation.region.label_maps import rasterize_node_classes


def generate_edges(rng, node_count, count):
    return rng.permutation(list(combinations(range(node_count), 2)))[:count].astype(np.int32)


@pytest.mark.parametrize("seed", range(20))
def test_no_expansion_lowers_the_energy_of_a_converged_result(seed):
    rng = np.random.default_rng(seed)
    edges, energy = (
        generate_edges(rng, 7, 12),
        PottsEnergy(rng.random((3, 7)), 0.3 * rng.random(12)),
    )

    def compute_energy(labels):
        return energy.unary_costs[labels, range(7)].sum() + energy.pairwise_weights @ np.not_equal(
            *labels[edges.T]
        )

    graph = build_graph(7, edges)
    labels = minimize_energy(graph, energy, minimize_energy(graph, energy))
    moves = (
        np.where(is_changed, k, labels)
        for k in range(3)
        for is_changed in product([0, 1], repeat=7)
    )
    assert compute_energy(labels) == pytest.approx(min(map(compute_energy, moves)))


@pytest.mark.parametrize("seed", range(10))
def test_geodesic_distances_match_floyd_warshall(seed):
    rng = np.random.default_rng(seed)
    edges, lengths, sources = (
        generate_edges(rng, 60, 100),
        rng.random(100),
        rng.random((2, 60)) < 0.1,
    )
    graph, matrix = build_graph(60, edges), coo_array((lengths, edges.T), (60, 60)).tocsr()
    all_pairs = csgraph.floyd_warshall(matrix, directed=False)
    expected = np.array([all_pairs[row].min(axis=0, initial=1e6) for row in sources])
    assert compute_geodesic_distances(
        graph, graph.expand_to_arcs(lengths), sources
    ) == pytest.approx(expected, rel=1e-5)


def test_seed_constraints_override_unary_costs():
    energy = PottsEnergy(np.array([[0.0, 0, 0], [5, 5, 5], [9, 9, 9]]), np.zeros(2))
    seed_counts = np.array([[1, 0, 0], [0, 0, 2], [3, 0, 2]])
    graph = build_graph(3, np.array([[0, 1], [1, 2]]))
    assert minimize_energy(graph, apply_seed_constraints(energy, seed_counts)).tolist() == [2, 0, 1]


def test_diffusion_matches_matrix_power():
    rng = np.random.default_rng(0)
    graph = SuperpixelGraph(rng.random((1, 30, 30), np.float32), None, 1.0, [1.0, 2.0])
    node_count = len(graph.areas)
    weights = coo_array((graph.edge_sizes, graph.edges.T), (node_count, node_count)).toarray()
    weights = weights + weights.T
    transition = np.eye(node_count) / 4 + 0.75 * weights / weights.sum(axis=1, keepdims=True)
    values = rng.random((node_count, 2))
    expected = np.linalg.matrix_power(transition, 3) @ values
    np.testing.assert_allclose(diffuse_values(graph, values, 3), expected, rtol=1e-5)


@pytest.mark.parametrize("side", [30, 160], ids=["few-neighbors", "many-neighbors"])
def test_refinement_reassigns_pixels_that_differ_from_their_region(side):
    y, x = np.indices((side, side))
    spots = (y % 10 < 4) & (x % 10 < 4)
    regions = ndimage.label(spots & (x % 10 < 3))[0]
    graph = SuperpixelGraph(spots[None].astype(np.float32), None, 1.0, [regions])
    assert np.array_equal(
        rasterize_node_classes(graph, graph.colors[:, 0] > 0.5, refine=True), 1 + spots
    )
