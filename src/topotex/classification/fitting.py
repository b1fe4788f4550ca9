"""Fit the block weights of a metric, and a decision model, to labeled descriptor rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from topotex._core.arrays import Array
from topotex.classification.decision_models import (
    DecisionModel,
    compute_kernel_width,
    fit_kernel_ridge,
    fit_nearest_neighbor,
    sample_balanced,
    solve_kernel_ridge,
)
from topotex.classification.distances import (
    SCALE_VIEW_BLOCKS,
    compute_kernel_distances,
    has_scale_views,
    remove_scale_views,
    saturate_distances,
)
from topotex.features.image.metrics import (
    DivergenceMetric,
    Metric,
    ProjectionMetric,
    compute_squared_distances,
)
from topotex.features.image.photometry import COLUMN_NAMES, MEAN_COLUMN_NAMES

_SCALE_SENSITIVE_WEIGHT = 3.0  # Of the coarseness block, in embedding units.
# Examples in the median class. More cover the scales of a class themselves, and the diagonal shift
# that aligned scale views require then costs accuracy.
_MAX_ALIGNED_CLASS_SIZE = 9
_CANDIDATE_WEIGHTS = (
    ("coarseness", _SCALE_SENSITIVE_WEIGHT),
    ("colour", 0.25),
    ("colour", 1.7),
    ("photometry", 0.0),
    ("backbone", 0.5),
    ("backbone", 2.2),
)
_WHITENED_PHOTOMETRY_WEIGHTS = (1.0, 2.0)
_WHITENED_SQUARED_DISTANCE = 0.3  # Expected within a class, at a block weight of 1.
_WHITENING_SHRINKAGE = 0.02  # Of a column's total variance, added to its within-class variance.
_MIN_COLUMN_VARIANCE = 1e-12  # Relative to a column's mean square. Less is rounding error.
_DISTINCT_TEXTURE_DISTANCE = 1.4  # Typical lower bound of the median between several textures.
_MAX_PHOTOMETRIC_BOOST = 4.0
# Of full scale. If the brightest example's mean plus two deviations is in this range, it is white.
_REDUCED_WHITE_RANGE = (2**-12, 0.125)
_MAX_SELECTION_ROW_COUNT = 400  # Examples on which candidate weights are compared.
_MIN_GAIN_Z_SCORE = 2.0  # Standard errors.
_MIN_MEAN_GAIN = 0.03  # Nats per example.


def fit_decision_model(
    metric: Metric | None, rows: Array, class_indices: Array, scale_sensitive: bool | None = None
) -> tuple[Metric | None, DecisionModel]:
    """Return the adapted metric and the model. With `metric=None`, `rows` are the embeddings."""
    if isinstance(metric, DivergenceMetric):
        return metric, fit_nearest_neighbor(metric, metric.embed_rows(rows), class_indices)
    if metric is not None:
        if scale_sensitive or np.median(np.bincount(class_indices)) > _MAX_ALIGNED_CLASS_SIZE:
            metric = remove_scale_views(metric)
        subset = sample_balanced(class_indices, _MAX_SELECTION_ROW_COUNT)
        metric = _WeightSelection(rows[subset], class_indices[subset]).select_metric(
            metric, scale_sensitive
        )
    return metric, fit_kernel_ridge(metric, apply_metric(metric, rows), class_indices)[0]


def refit_without_blocks(
    metric: ProjectionMetric, model: DecisionModel, block_names: list[str]
) -> tuple[ProjectionMetric, DecisionModel]:
    """Refit `model` to its retained examples, for rows that lack the blocks `block_names`."""
    reduced = (
        metric if set(block_names).isdisjoint(SCALE_VIEW_BLOCKS) else remove_scale_views(metric)
    )
    reduced = reduced.with_block_weights(dict.fromkeys(block_names, 0.0))
    examples = np.hstack(
        [
            model.examples[:, metric.embedding_slices[name]]
            * (reduced.block_weights[name] / metric.block_weights[name])
            for name in reduced.embedding_slices
        ]
    )
    return reduced, fit_kernel_ridge(reduced, examples, model.class_indices)[0]


def apply_metric(metric: Metric | None, rows: Array) -> Array:
    """Return the embeddings of `rows`, or `rows` itself if `metric` is None."""
    return rows if metric is None else metric.embed_rows(rows)


class _WeightSelection:
    """Compare metrics by leave-one-out loss on rows that are sorted by class."""

    def __init__(self, rows: Array, class_indices: Array) -> None:
        self._rows, self._class_indices = rows, class_indices
        self._unit_distances: dict[str, Array] = {}  # Squared, by block, at a weight of 1.
        self._view_distances: Array | None = None  # Of the scale views, whose weights are fixed.

    def select_metric(
        self, metric: ProjectionMetric, scale_sensitive: bool | None
    ) -> ProjectionMetric:
        """Greedily accept each candidate that significantly lowers the leave-one-out loss."""
        if scale_sensitive:
            metric = metric.with_block_weights({"coarseness": _SCALE_SENSITIVE_WEIGHT})
        metric = self._boost_photometry(self._adapt_full_scale(metric))
        if np.bincount(self._class_indices).max() < 2:
            return metric
        losses = self._compute_losses(metric)
        for block, weight, arrays in self._generate_candidates(metric, scale_sensitive):
            if losses.sum() <= _MIN_MEAN_GAIN * len(losses):
                break
            candidate = replace(
                metric.with_block_weights({block: weight}), arrays={**metric.arrays, **arrays}
            )
            candidate_losses = self._compute_losses(candidate)
            if len(candidate_losses) != len(losses):
                continue
            gains = losses - candidate_losses
            significant_gain = _MIN_GAIN_Z_SCORE * gains.std() / np.sqrt(len(gains))
            if gains.mean() > max(significant_gain, _MIN_MEAN_GAIN):
                metric, losses = candidate, candidate_losses
        return metric

    def _generate_candidates(
        self, metric: ProjectionMetric, scale_sensitive: bool | None
    ) -> Iterator[tuple[str, float, dict[str, Array]]]:
        """Yield a block, its weight, and the arrays to replace."""
        spans = metric.config.block_slices
        for block, weight in _CANDIDATE_WEIGHTS:
            is_fixed = block == "coarseness" and scale_sensitive is not None
            if block in metric.block_weights and not is_fixed and self._rows[:, spans[block]].any():
                yield block, weight, {}
        if "photometry" in metric.block_weights:
            gains = self._whiten_columns(self._rows[:, spans["photometry"]].astype(float))
            for weight in _WHITENED_PHOTOMETRY_WEIGHTS:
                yield "photometry", weight, {"photometry.gains": gains}

    def _whiten_columns(self, columns: Array) -> Array:
        """Return gains that equalize the within-class variances of the non-constant `columns`."""
        sizes = np.bincount(self._class_indices)
        class_means = np.add.reduceat(columns, np.cumsum(sizes) - sizes) / sizes[:, None]
        residuals = columns - class_means[self._class_indices]
        variances = np.square(residuals).sum(axis=0) / (len(columns) - len(sizes))
        variances += _WHITENING_SHRINKAGE * columns.var(axis=0)
        is_varying = variances > _MIN_COLUMN_VARIANCE * np.square(columns).mean(axis=0)
        gains = np.zeros(columns.shape[1], np.float32)
        target = _WHITENED_SQUARED_DISTANCE / (2 * max(is_varying.sum(), 1))
        gains[is_varying] = np.sqrt(target / variances[is_varying])
        return gains

    def _adapt_full_scale(self, metric: ProjectionMetric) -> ProjectionMetric:
        """Raise the gains of means if the examples use little of their dtype, as 12 bits of 16."""
        if "photometry" not in metric.block_weights:
            return metric
        columns = self._rows[:, metric.config.block_slices["photometry"]].astype(float)
        values = dict(zip(COLUMN_NAMES, columns.T, strict=True))
        white = np.max(abs(values["mean"]) + 2 * np.exp(values["log_deviation"].clip(-50, 0)))
        if white > _REDUCED_WHITE_RANGE[1]:
            return metric
        gains = metric.arrays["photometry.gains"].copy()
        gains[np.isin(COLUMN_NAMES, MEAN_COLUMN_NAMES)] /= max(white, _REDUCED_WHITE_RANGE[0])
        return replace(metric, arrays={**metric.arrays, "photometry.gains": gains})

    def _boost_photometry(self, metric: ProjectionMetric) -> ProjectionMetric:
        """Raise the photometric gains if the classes have about the same texture."""
        is_between = self._class_indices[:, None] != self._class_indices
        if "photometry" not in metric.block_weights or not is_between.any():
            return metric
        squared = self._compute_distances(metric.with_block_weights({"photometry": 0}))
        boost = _DISTINCT_TEXTURE_DISTANCE**2 / (np.median(squared[is_between]) + 1e-9)
        gains = metric.arrays["photometry.gains"] * float(np.clip(boost, 1, _MAX_PHOTOMETRIC_BOOST))
        return replace(metric, arrays={**metric.arrays, "photometry.gains": gains})

    def _compute_distances(self, metric: ProjectionMetric) -> Array:
        """Return `compute_kernel_distances` of the rows, from cached distances of the blocks."""
        total = np.zeros((len(self._rows),) * 2)
        view_blocks = SCALE_VIEW_BLOCKS if has_scale_views(metric) else ()
        if view_blocks:
            if self._view_distances is None:
                weights = {name: metric.block_weights[name] for name in view_blocks}
                views = replace(metric, block_weights=weights)
                embeddings = views.embed_rows(self._rows)
                self._view_distances = compute_kernel_distances(views, embeddings, embeddings)
            total += self._view_distances
        for name in metric.embedding_slices:
            if name in view_blocks:
                continue
            if name == "photometry" or name not in self._unit_distances:
                part = replace(metric, block_weights={name: 1.0}).embed_rows(self._rows)
                self._unit_distances[name] = compute_squared_distances(*[part.astype(float)] * 2)
            squared = self._unit_distances[name]
            bounded = saturate_distances(squared, 1) if name == "photometry" else squared
            total += metric.block_weights[name] ** 2 * bounded
        return total

    def _compute_losses(self, metric: ProjectionMetric) -> Array:
        squared, blankness = self._compute_distances(metric), None
        if weight := metric.block_weights.get("blankness"):
            blankness = weight * self._rows[:, metric.config.block_slices["blankness"]]
        width = compute_kernel_width(squared, blankness)
        _, leave_one_out = solve_kernel_ridge(squared, width, self._class_indices)
        return leave_one_out.compute_losses(leave_one_out.fit_logit_scale())
