"""The score above which an image fails, from the scores of held-out good images."""

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError

DEFAULT_FALSE_ALARM_RATE = 0.03

_MIN_LOG_DEVIATION = 0.05  # Keeps a margin when the good images are copies of one another.
_MAX_LOG_EXCESS = 20.0  # Keeps the threshold finite for any rate.


def validate_false_alarm_rate(rate: float) -> float:
    if not isinstance(rate, float | np.floating) or not 0 < rate < 1:
        raise TopotexError(f"false_alarm_rate must be between 0 and 1, exclusive, got {rate!r}")
    return float(rate)


def compute_threshold(held_out_scores: Array, false_alarm_rate: float) -> float:
    """Return the score that a new good image exceeds with the probability `false_alarm_rate`.

    A new score exceeds the k-th highest of n with the probability k / (n + 1), whatever their
    distribution. A rate under 1 / (n + 1) is extrapolated from the highest score, as the
    prediction bound of an exponential tail of log scores whose scale is estimated from n values.
    """
    count = len(held_out_scores)
    threshold = np.quantile(held_out_scores, 1 - false_alarm_rate, method="weibull")
    if false_alarm_rate < (lowest_rate := 1 / (count + 1)):
        deviation = max(np.log(held_out_scores).std(ddof=1), _MIN_LOG_DEVIATION)
        excess = (count - 1) * ((lowest_rate / false_alarm_rate) ** (1 / (count - 1)) - 1)
        threshold *= np.exp(min(excess * deviation, _MAX_LOG_EXCESS))
    return float(threshold)
