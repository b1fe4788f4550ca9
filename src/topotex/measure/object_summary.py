"""Counts and size distributions of objects, corrected for those that the border cuts."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from topotex._core.arrays import Array
from topotex.measure.objects import FieldMeasurement

type _RowKey = tuple[str, int, str]  # Unit, label and name.

_QUANTILES = {"d10": 0.1, "d50": 0.5, "d90": 0.9}
_HISTOGRAM_BIN_RANGE = (5, 30)  # Bins; the square root of the object count within these limits.
_HISTOGRAM_MARGIN = 1.05  # Ratio between the outer bin edges and the extreme diameters.


class ObjectSummary:
    """Pools the objects of many images by label. Different units and label names stay separate."""

    def __init__(self) -> None:
        self._field_areas = defaultdict[str, float](float)
        self._tables = defaultdict[_RowKey, list[Array]](list)
        self._matrix_counts = Counter[_RowKey]()

    def add_field(self, field: FieldMeasurement) -> None:
        """Add the objects and the area of one image."""
        self._field_areas[field.unit] += field.field_area
        columns = field.objects[["area", "equivalent_diameter", "weight"]].to_numpy(float)
        table = np.column_stack([columns, field.interface_lengths])
        groups: Any = field.objects.groupby(["label", "name"]).indices
        for (label, name), indices in groups.items():
            key = field.unit, int(label), name
            self._tables[key].append(table[indices])
            self._matrix_counts[key] += label in field.matrix_labels

    def serialize_rows(self) -> list[dict[str, Any]]:
        """Return JSON values for each label. Quantities that are undefined are None."""
        return list(map(self._serialize_row, sorted(self._tables)))

    def _serialize_row(self, key: _RowKey) -> dict[str, Any]:
        unit, label, name = key
        areas, diameters, weights, interfaces = np.concatenate(self._tables[key]).T
        is_cut, field_area = weights == 0, self._field_areas[unit]
        row: dict[str, Any] = {
            "label": label,
            "name": name,
            "unit": unit,
            "field_area": field_area,
            "area_fraction": float(areas.sum() / field_area),
            "count": len(areas),
            "border_count": int(is_cut.sum()),
            "border_area_fraction": float(areas[is_cut].sum() / areas.sum()),
            "matrix_image_count": self._matrix_counts[key],
            # Cauchy's mean chord length, which needs no whole objects.
            "mean_intercept_length": (
                float(np.pi * areas.sum() / interfaces.sum()) if interfaces.any() else None
            ),
            **dict.fromkeys(["corrected_count", "number_density", *_QUANTILES, "histogram"]),
        }
        if is_cut.all():
            return row
        diameters, weights = diameters[~is_cut], weights[~is_cut]
        quantiles = np.quantile(
            diameters, list(_QUANTILES.values()), weights=weights, method="inverted_cdf"
        )
        bin_count = int(np.clip(np.sqrt(len(diameters)), *_HISTOGRAM_BIN_RANGE))
        limits = diameters.min() / _HISTOGRAM_MARGIN, diameters.max() * _HISTOGRAM_MARGIN
        counts, edges = np.histogram(
            diameters, np.geomspace(*limits, bin_count + 1), weights=weights
        )
        return row | {
            "corrected_count": float(weights.sum()),
            "number_density": float(weights.sum() / field_area),
            **dict(zip(_QUANTILES, quantiles.tolist(), strict=True)),
            "histogram": {"edges": edges.tolist(), "counts": counts.tolist()},
        }
