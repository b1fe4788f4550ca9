"""The result of a point count as JSON values, for the command line, the web UI and reports."""

from collections.abc import Mapping, Sequence
from typing import Any

from topotex.measure.point_counts import FractionEstimate, estimate_fractions
from topotex.workflows.measure.point_samples import ResultsSample

DEFAULT_HALF_WIDTH = 0.02  # Area fraction.


def summarize_estimate(
    sample: ResultsSample,
    observed: Sequence[int],
    half_width: float = DEFAULT_HALF_WIDTH,
    new_names: Mapping[int, str] | None = None,
) -> dict[str, Any]:
    """Estimate the fractions. `new_names` names observed labels that the model does not have."""
    estimate = estimate_fractions(sample.points, observed, classes=sample.classes)
    names = {**sample.label_names, **(new_names or {})}
    return {
        "labels": serialize_fractions(estimate, names),
        "accuracy": {
            "fraction": estimate.accuracy,
            "lower": estimate.accuracy_lower,
            "upper": estimate.accuracy_upper,
        },
        "image_count": len(sample.pages),
        "labeled_count": estimate.labeled_count,
        "skipped_count": estimate.skipped_count,
        "half_width": half_width,
        "additional_point_count": estimate.count_additional_points(half_width),
    }


def serialize_fractions(
    estimate: FractionEstimate, names: Mapping[int, str]
) -> list[dict[str, Any]]:
    """Return the JSON values of each label."""
    return [
        {
            "label": label,
            "name": names.get(label, str(label)),
            "fraction": float(estimate.fraction[index]),
            "lower": float(estimate.lower[index]),
            "upper": float(estimate.upper[index]),
            "predicted_fraction": float(estimate.predicted_fraction[index]),
        }
        for index, label in enumerate(estimate.classes.tolist())
    ]
