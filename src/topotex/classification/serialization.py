"""The stored keys of a classifier's metric and decision model."""

from typing import Any

import numpy as np

from topotex._core.arrays import Array
from topotex.classification.decision_models import DecisionModel
from topotex.classification.distances import compute_kernel_distances
from topotex.classification.novelty import ClassVariances, NoveltyCalibration
from topotex.features.image.metrics import DivergenceMetric, Metric, deserialize_metric

_METRIC_PREFIX = "metric."
_FORMAT_1_REJECTION_RATE = 0.05  # The only rate for which format 1 stored a threshold.


def serialize_models(
    metric: Metric | None, model: DecisionModel
) -> tuple[dict[str, Any] | None, dict[str, Array]]:
    """Return the settings of `metric`, and the arrays of `metric` and `model`."""
    metric_settings, metric_arrays = metric.serialize_metric() if metric else (None, {})
    arrays = {
        "rule.examples": model.examples,
        "rule.codes": model.class_indices,
        "rule.coefficients": model.coefficients,
        "rule.width": np.asarray(model.kernel_width),
        "rule.sharpness": np.asarray(model.logit_scale),
        "novelty.rates": model.novelty.rates,
        "novelty.radii": model.novelty.radii,
        "novelty.score_thresholds": model.novelty.score_thresholds,
        "novelty.score_weight": np.asarray(model.novelty.score_weight),
    }
    return metric_settings, arrays | {_METRIC_PREFIX + k: v for k, v in metric_arrays.items()}


def deserialize_models(
    metric_settings: dict[str, Any] | None, arrays: dict[str, Array], format_version: int
) -> tuple[Metric | None, DecisionModel]:
    """Invert `serialize_models`. Format 1 has only a threshold on the nearest distance."""
    metric_arrays = {
        key.removeprefix(_METRIC_PREFIX): array
        for key, array in arrays.items()
        if key.startswith(_METRIC_PREFIX)
    }
    metric = deserialize_metric(metric_settings, metric_arrays) if metric_settings else None
    if format_version == 1:
        rates, radii = np.array([_FORMAT_1_REJECTION_RATE]), arrays["rule.reach"].reshape(1)
        novelty = NoveltyCalibration(rates, radii, np.ones(1), 0.0)
    else:
        novelty = NoveltyCalibration(
            arrays["novelty.rates"],
            arrays["novelty.radii"],
            arrays["novelty.score_thresholds"],
            float(arrays["novelty.score_weight"]),
        )
    examples, classes = arrays["rule.examples"], arrays["rule.codes"]
    width, variances = float(arrays["rule.width"]), None
    if novelty.score_weight and not isinstance(metric, DivergenceMetric):
        kernel = np.exp(-compute_kernel_distances(metric, examples, examples) / width)
        variances = ClassVariances(kernel, classes)
    coefficients, logit_scale = arrays["rule.coefficients"], float(arrays["rule.sharpness"])
    return metric, DecisionModel(
        examples, classes, coefficients, width, logit_scale, novelty, variances
    )
