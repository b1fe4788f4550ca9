"""The random design of a point sample: the stratum of each point, and its pixel in the stratum.

Both are prefixes of sequences that depend only on the seed and the stratum sizes. A sample can
therefore be stopped at any point or extended, and remains a stratified random sample.
"""

import numpy as np

from topotex._core.arrays import Array

# Points per stratum are proportional to its area to this power. Below 1, small strata get more
# than their proportion, which improves their relative precision at no measurable cost to the rest.
_ALLOCATION_EXPONENT = 0.75
_FIRST_POINT_DELAY = 0.1  # Fraction of the usual delay, so that short prefixes cover all strata.
_OVERSAMPLING_FACTOR = 4  # Sequence elements per rank, which leaves enough distinct ranks.
_ORDER_STREAM, _RANK_STREAM = 0, 1  # Keys of independent random streams.


def compute_allocation(stratum_sizes: Array) -> Array:
    """Return the (H,) fractions of a sample's points that each stratum receives."""
    allocation = stratum_sizes**_ALLOCATION_EXPONENT
    return np.asarray(allocation / allocation.sum())


def order_strata(stratum_sizes: Array, count: int, seed: int) -> Array:
    """Return the stratum index of each of `count` points.

    Point j of a stratum is scheduled at a random time in [j, j + 1) divided by the stratum's
    allocation. Every prefix is then close to the allocation, and the order has no visible pattern.
    """
    schedules = []
    for stratum, allocation in enumerate(compute_allocation(stratum_sizes)):
        rng = np.random.default_rng([seed, _ORDER_STREAM, stratum])
        times = np.arange(min(count, stratum_sizes[stratum]), dtype=float)
        times += rng.random(len(times))
        times[0] *= _FIRST_POINT_DELAY
        schedules.append(times / allocation)
    strata = np.repeat(np.arange(len(schedules)), list(map(len, schedules)))
    return strata[np.argsort(np.concatenate(schedules), kind="stable")[:count]]


def draw_ranks(population_size: int, count: int, seed: int, stratum: int) -> Array:
    """Return `count` distinct integers below `population_size`, each uniformly distributed.

    They follow a van der Corput sequence with Owen scrambling: element 2 ** m + j is uniform in the
    unoccupied half of the interval of length 2 ** -m that contains element j. Every prefix is thus
    spread evenly, and its mean never has a larger variance than that of independent draws, so
    intervals for independent draws are valid.
    """
    rng = np.random.default_rng([seed, _RANK_STREAM, stratum])
    shift, positions = rng.integers(population_size), rng.random(1)
    while len(positions) < _OVERSAMPLING_FACTOR * count:
        cell_count = 2 * len(positions)
        empty_cells = (positions * cell_count).astype(np.int64) ^ 1
        positions = np.append(positions, (empty_cells + rng.random(len(positions))) / cell_count)
    # The cyclic shift keeps all ranks equally probable when repeated ones are removed.
    ranks = ((positions * population_size).astype(np.int64) + shift) % population_size
    return ranks[np.sort(np.unique(ranks, return_index=True)[1])[:count]]
