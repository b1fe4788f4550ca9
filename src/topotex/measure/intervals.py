"""Confidence intervals for a proportion that is estimated from a stratified sample.

The proportion is sum(weight_h * p_h) over strata h. The interval inverts the score test, whose
variance is evaluated at the maximum likelihood estimates of p_h under each hypothesized value. A
stratum in which all points agree therefore still contributes variance, unlike in a normal interval
around the estimate. For a single stratum this is Wilson's interval with continuity correction.
"""

import numpy as np

from topotex._core.arrays import Array

_Z_95 = 1.959963984540054  # The 97.5th percentile of the standard normal distribution.
_LOG_MULTIPLIER_RANGE = (-7.0, 35.0)  # Natural logarithm. Brackets the Lagrange multiplier.
_BISECTION_STEP_COUNT = 32


def compute_score_interval(
    weights: Array, sample_sizes: Array, min_proportions: Array, max_proportions: Array
) -> tuple[Array, Array]:
    """Return the (K,) lower and upper 95% bounds of K stratified proportions.

    `weights` and `sample_sizes` are (H,), and the weights sum to 1. The (H, K) `min_proportions`
    and `max_proportions` are each stratum's observed proportions if all of its skipped points are
    counted as failures and as successes. A stratum without points may have any proportion.
    """
    is_sampled = sample_sizes > 0
    weights, sample_sizes = weights[is_sampled], sample_sizes[is_sampled]
    lower = _compute_lower_bound(weights, sample_sizes, min_proportions[is_sampled])
    upper = 1 - _compute_lower_bound(weights, sample_sizes, 1 - max_proportions[is_sampled])
    return lower, upper


def _compute_lower_bound(weights: Array, sample_sizes: Array, proportions: Array) -> Array:
    """Bisect on the Lagrange multiplier t of the constrained likelihood, for each column.

    The constrained estimate q of a stratum with observed proportion p satisfies
    p - q = t * weight / sample_size * q * (1 - q). Summing over strata shows that the score test's
    variance is the difference between the two weighted sums, divided by t.
    """
    point_weights = (weights / sample_sizes)[:, None]
    estimates, continuity_correction = weights @ proportions, point_weights.max(initial=0) / 2
    low, high = (np.full(len(estimates), limit) for limit in _LOG_MULTIPLIER_RANGE)
    bounds = np.zeros(len(estimates))  # Remains 0 if the test rejects no positive value.
    for _ in range(_BISECTION_STEP_COUNT):
        middle = (low + high) / 2
        multipliers = np.exp(middle)
        slopes = multipliers * point_weights
        discriminants = (1 - slopes) ** 2 + 4 * slopes * (1 - proportions)
        hypotheses = weights @ (2 * proportions / (1 + slopes + np.sqrt(discriminants)))
        differences = estimates - hypotheses
        deviations = np.maximum(differences - continuity_correction, 0)
        is_rejected = (deviations > 0) & (multipliers * deviations**2 > _Z_95**2 * differences)
        low, high = np.where(is_rejected, low, middle), np.where(is_rejected, middle, high)
        bounds = np.where(is_rejected, hypotheses, bounds)
    return bounds
