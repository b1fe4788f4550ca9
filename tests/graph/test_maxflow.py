import numpy as np
import pytest
from scipy import ndimage, sparse
from scipy.sparse.csgraph import maximum_flow

from topotex.graph import min_cut, topology
from topotex.graph.adjacency import find_adjacent_regions
from topotex.graph.maxflow import WorkLimitExceededError, find_min_cut


def compute_cut_cost(is_source, edges, excess, capacity):
    edge_cost = capacity @ np.not_equal(*is_source[edges.T])
    return edge_cost + excess[~is_source].clip(0).sum() - excess[is_source].clip(max=0).sum()


@pytest.mark.parametrize("band_node_count", [5, 1000])
@pytest.mark.parametrize("node_count", [1, 2, 7, 40, 400])
def test_cut_cost_equals_scipy_maximum_flow(node_count, band_node_count, monkeypatch):
    monkeypatch.setattr(topology, "BAND_NODE_COUNT", band_node_count)
    for seed in range(40):
        rng = np.random.default_rng(seed)
        edges = rng.integers(0, node_count, (3 * node_count, 2))
        edges = edges[edges[:, 0] != edges[:, 1]]
        capacity = rng.integers(0, 9, len(edges))
        excess = rng.integers(-30, 30, node_count) * (rng.random(node_count) < rng.random())

        is_source = find_min_cut(
            topology.build_graph(node_count, edges), excess, capacity, 1 + seed % 2
        )

        matrix = np.zeros((node_count + 2, node_count + 2), np.int32)
        np.add.at(matrix, tuple(edges.T), capacity)
        matrix += matrix.T
        matrix[-2, :-2], matrix[:-2, -1] = excess.clip(0), (-excess).clip(0)
        flow = maximum_flow(sparse.csr_array(matrix), node_count, node_count + 1).flow_value
        assert compute_cut_cost(is_source, edges, excess, capacity) == flow


@pytest.mark.parametrize("seed", range(4))
def test_multilevel_cut_is_within_two_percent_of_the_minimum(seed, monkeypatch):
    monkeypatch.setattr(topology, "BAND_NODE_COUNT", 500)
    monkeypatch.setattr(min_cut, "_WORK_LIMIT", 1)
    rng = np.random.default_rng(seed)
    edges = find_adjacent_regions(np.arange(6400).reshape(80, 80))[0]
    graph, capacity = topology.build_graph(6400, edges), rng.uniform(0.5, 1, len(edges))
    excess = ndimage.gaussian_filter(rng.normal(0, 2, (80, 80)), 3).ravel()
    excess[100:140], excess[6000:6040], excess[141] = 1e7, -1e7, -1e7
    with pytest.raises(WorkLimitExceededError):
        find_min_cut(graph, excess, capacity, max_arcs_per_node=1)

    approximate = min_cut.find_bounded_cut(graph, excess, capacity, 1)
    min_cost = compute_cut_cost(find_min_cut(graph, excess, capacity), edges, excess, capacity)
    assert compute_cut_cost(approximate, edges, excess, capacity) < 1.02 * min_cost
