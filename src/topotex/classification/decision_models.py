"""Decision models on embeddings: kernel ridge regression, and the paper's nearest neighbor.

Each fit also computes leave-one-out scores of its examples. They calibrate the softmax temperature
and the novelty threshold.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from topotex._core.arrays import Array
from topotex.classification.distances import compute_diagonal_shift, compute_kernel_distances
from topotex.classification.novelty import (
    DEFAULT_FALSE_REJECTION_RATE,
    ClassVariances,
    NoveltyCalibration,
    adapt_prior_radius,
    calibrate_distance_novelty,
    calibrate_kernel_novelty,
)
from topotex.features.image.metrics import DivergenceMetric, Metric, ProjectionMetric

MAX_LANDMARK_COUNT = 1500  # Examples that a kernel model retains.
RIDGE_PENALTY = 0.01  # Relative to the kernel's diagonal of 1.

_CHUNK_ROW_COUNT = 2048  # Rows in one kernel block.
_KERNEL_DECAY = 1.5  # The kernel's exponent at the mean squared distance between examples.
_MIN_MEAN_SQUARED_DISTANCE = 1e-9  # Keeps the kernel width positive for identical examples.
_NYSTROM_JITTER = 1e-6  # Added to the diagonal of the normal equations.
_MIN_RESIDUAL_FRACTION = 1e-3  # Lower bound of 1 - leverage.
_NEIGHBOR_CALIBRATION_COUNT = 375  # Examples scored to calibrate a nearest-neighbor model.
_DUPLICATE_DISTANCE = 1e-4  # Closer examples are copies, and do not count for calibration.

# Priors, which hold until examples can be left out.
_KERNEL_LOGIT_SCALE, _NEIGHBOR_LOGIT_SCALE = 15.0, 4.0  # Inverse softmax temperatures.
_LOGIT_PRIOR_EXAMPLE_COUNT = 3  # The weight of those, in leave-one-out examples.
_LOG_SCALE_GRID = np.linspace(-2.4, 1.6, 21)  # Candidates of log(logit_scale / prior).
_KERNEL_RADIUS_RATIO = 1.28  # Novelty radius over the norm of the texture blocks.
_PHOTOMETRIC_SQUARED_NORM = 0.2  # The contribution of photometry to that norm.
_NEIGHBOR_RADIUS = 4.0  # Novelty radius in normalized divergence.


@dataclass(frozen=True, eq=False)
class DecisionModel:
    """A fitted kernel ridge model or, if `coefficients` is empty, a nearest-neighbor model."""

    examples: Array  # (M, E) embeddings, sorted by class.
    class_indices: Array  # (M,)
    coefficients: Array  # (M, K), or empty.
    kernel_width: float  # A squared distance.
    logit_scale: float  # Inverse softmax temperature.
    novelty: NoveltyCalibration
    class_variances: ClassVariances | None = None  # Derived; present if the kernel score is used.


class LeaveOneOut(NamedTuple):
    """Leave-one-out results of the examples whose class has a second, distinct example."""

    is_informative: Array  # (M,) bool: selects those L examples.
    scores: Array  # (L, K)
    class_indices: Array  # (L,)
    neighbor_distances: Array  # (L,) to the nearest other example of the same class.

    def compute_losses(self, logit_scale: float) -> Array:
        """Return the (L,) negative log-likelihoods of the true classes."""
        log_probabilities = special.log_softmax(logit_scale * self.scores, axis=1)
        return np.asarray(-log_probabilities[np.arange(len(self.scores)), self.class_indices])

    def fit_logit_scale(self, prior: float = _KERNEL_LOGIT_SCALE) -> float:
        """Return the most probable logit scale, given a log-normal prior around `prior`."""
        if not len(self.scores):
            return prior
        losses = [self.compute_losses(prior * np.exp(step)).sum() for step in _LOG_SCALE_GRID]
        penalties = _LOGIT_PRIOR_EXAMPLE_COUNT * _LOG_SCALE_GRID**2
        return float(prior * np.exp(_LOG_SCALE_GRID[np.argmin(losses + penalties)]))


def sample_balanced(class_indices: Array, count: int) -> Array:
    """Return about `count` row indices, sorted by class and as equal per class as sizes allow."""
    shuffled = np.random.default_rng(0).permutation(len(class_indices))
    order = shuffled[np.argsort(class_indices[shuffled], kind="stable")]
    sorted_classes = class_indices[order]
    rank = np.arange(len(order)) - np.searchsorted(sorted_classes, sorted_classes)
    count_per_class = np.searchsorted(np.cumsum(np.bincount(rank)), count, "right")
    return order[rank < max(int(count_per_class), 1)]


def compute_kernel_width(squared_distances: Array, blankness: Array | None) -> float:
    """Return the RBF width for the examples' distances, without their embedded `blankness`."""
    mean = squared_distances.mean() - (0 if blankness is None else 2 * blankness.var(dtype=float))
    return float(max(mean, _MIN_MEAN_SQUARED_DISTANCE) / _KERNEL_DECAY)


def solve_kernel_ridge(
    squared_distances: Array, width: float, sorted_classes: Array
) -> tuple[Array, LeaveOneOut]:
    """Regress class memberships exactly. Return the coefficients and the leave-one-out results."""
    class_sizes = np.bincount(sorted_classes)
    weights, targets = class_sizes.mean() / class_sizes, np.eye(len(class_sizes))[sorted_classes]
    kernel = np.exp(-squared_distances / width)
    penalties = RIDGE_PENALTY / weights[sorted_classes] + compute_diagonal_shift(kernel)
    inverse = linalg.inv(kernel + np.diag(penalties))
    coefficients = inverse @ targets
    scores = targets - coefficients / inverse.diagonal()[:, None]
    return coefficients, _collect_leave_one_out(scores, squared_distances, sorted_classes)


def fit_kernel_ridge(
    metric: ProjectionMetric | None, embeddings: Array, class_indices: Array
) -> tuple[DecisionModel, LeaveOneOut]:
    """Fit class-balanced RBF kernel ridge, with Nyström landmarks above `MAX_LANDMARK_COUNT`."""
    landmarks = sample_balanced(class_indices, MAX_LANDMARK_COUNT)
    examples, classes = embeddings[landmarks].astype(np.float32), class_indices[landmarks]
    squared_distances = compute_kernel_distances(metric, examples, examples)
    columns = metric.embedding_slices.get("blankness") if metric else None
    width = compute_kernel_width(squared_distances, columns and examples[:, columns])
    kernel = np.exp(-squared_distances / width)
    if len(landmarks) == len(class_indices):
        coefficients, leave_one_out = solve_kernel_ridge(squared_distances, width, classes)
    else:
        coefficients, scores = _solve_nystrom(
            metric, embeddings, class_indices, landmarks, kernel, width
        )
        leave_one_out = _collect_leave_one_out(scores, squared_distances, classes)

    variances, novelty_scores = None, np.empty(0)
    if (is_informative := leave_one_out.is_informative).any():
        variances, memberships = ClassVariances(kernel, classes), np.zeros(coefficients.shape)
        memberships[is_informative] = leave_one_out.scores
        novelty_scores = variances.compute_scores(kernel, memberships, True)[is_informative]
    covered_fraction = len(set(leave_one_out.class_indices)) / coefficients.shape[1]
    radius = _get_prior_radius(metric, examples, width)
    if metric is not None:
        radius = adapt_prior_radius(radius, squared_distances, classes)
    class_size = len(class_indices) / coefficients.shape[1]
    novelty = calibrate_kernel_novelty(novelty_scores, covered_fraction, radius, class_size)
    logit_scale = leave_one_out.fit_logit_scale()
    model = DecisionModel(examples, classes, coefficients, width, logit_scale, novelty, variances)
    return model, leave_one_out


def _solve_nystrom(
    metric: ProjectionMetric | None,
    embeddings: Array,
    class_indices: Array,
    landmarks: Array,
    kernel: Array,
    width: float,
) -> tuple[Array, Array]:
    """Return the coefficients of the `landmarks`, and their leave-one-out scores."""
    class_sizes = np.bincount(class_indices)
    weights, targets = (class_sizes.mean() / class_sizes)[class_indices], np.eye(len(class_sizes))
    shift, identity = compute_diagonal_shift(kernel), np.eye(len(kernel))
    normal_matrix = RIDGE_PENALTY * (kernel + shift * identity) + _NYSTROM_JITTER * identity
    right_side = np.zeros((len(kernel), len(class_sizes)))
    for start in range(0, len(class_indices), _CHUNK_ROW_COUNT):
        chunk = slice(start, start + _CHUNK_ROW_COUNT)
        root_weights = np.sqrt(weights[chunk, None])
        squared = compute_kernel_distances(metric, embeddings[chunk], embeddings[landmarks])
        design = root_weights * np.exp(-squared / width)
        normal_matrix += design.T @ design
        right_side += design.T @ (root_weights * targets[class_indices[chunk]])
    solution = linalg.lu_solve(linalg.lu_factor(normal_matrix), np.hstack([kernel, right_side]))
    coefficients, landmark_targets = solution[:, len(kernel) :], targets[class_indices[landmarks]]
    leverage = weights[landmarks] * np.einsum("ij,ji->i", kernel, solution[:, : len(kernel)])
    residuals = landmark_targets - kernel @ coefficients
    residuals /= np.maximum(1 - leverage, _MIN_RESIDUAL_FRACTION)[:, None]
    return coefficients, landmark_targets - residuals


def _get_prior_radius(metric: ProjectionMetric | None, examples: Array, width: float) -> float:
    """Return the distance to a single example that 5% of the images of its class exceed."""
    if metric is None:  # Plain vectors have no scale other than their own spread.
        return float(np.sqrt(2 * _KERNEL_DECAY * width))
    squared_norm = _PHOTOMETRIC_SQUARED_NORM * ("photometry" in metric.embedding_slices)
    for name, columns in metric.embedding_slices.items():
        if name not in ("blankness", "photometry", "coarseness", "colour"):
            squared_norm += np.square(examples[:, columns]).sum(axis=1).max()
    return float(_KERNEL_RADIUS_RATIO * np.sqrt(squared_norm) or 1)


def fit_nearest_neighbor(
    metric: DivergenceMetric, embeddings: Array, class_indices: Array
) -> DecisionModel:
    """Fit the paper's nearest-neighbor classifier, which retains every example."""
    order = np.argsort(class_indices, kind="stable")
    examples, class_indices = embeddings[order], class_indices[order]
    scored = sample_balanced(class_indices, _NEIGHBOR_CALIBRATION_COUNT)
    distances = metric.compute_distances(examples[scored], examples)
    distances[np.arange(len(scored)), scored] = np.inf
    class_distances = _reduce_min_by_class(distances, class_indices)
    leave_one_out = _select_informative(-class_distances, class_distances, class_indices[scored])
    novelty = calibrate_distance_novelty(leave_one_out.neighbor_distances, _NEIGHBOR_RADIUS)
    logit_scale = leave_one_out.fit_logit_scale(_NEIGHBOR_LOGIT_SCALE)
    return DecisionModel(examples, class_indices, np.empty(0), 0.0, logit_scale, novelty)


def apply_decision_model(
    model: DecisionModel,
    metric: Metric | None,
    embeddings: Array,
    false_rejection_rate: float = DEFAULT_FALSE_REJECTION_RATE,
) -> tuple[Array, Array]:
    """Return (N, K) probabilities and (N,) novelty scores, which exceed 1 for unknown rows."""
    probabilities, novelty = [], []
    chunk_size = max(_CHUNK_ROW_COUNT * MAX_LANDMARK_COUNT // len(model.examples), 1)
    for start in range(0, len(embeddings), chunk_size):
        chunk, kernel_scores = embeddings[start : start + chunk_size], None
        if isinstance(metric, DivergenceMetric):
            divergences = metric.compute_distances(chunk, model.examples)
            scores = -_reduce_min_by_class(divergences, model.class_indices)
            distances = -scores.max(axis=1)
        else:
            squared = compute_kernel_distances(metric, chunk, model.examples)
            kernel = np.exp(-squared / model.kernel_width)
            scores, distances = kernel @ model.coefficients, squared.min(axis=1) ** 0.5
            if model.class_variances is not None:
                kernel_scores = model.class_variances.compute_scores(kernel, scores)
        probabilities.append(special.softmax(model.logit_scale * scores, axis=1))
        novelty.append(
            model.novelty.compute_novelty(distances, kernel_scores, false_rejection_rate)
        )
    return np.concatenate(probabilities), np.concatenate(novelty)


def _reduce_min_by_class(distances: Array, sorted_classes: Array) -> Array:
    """Reduce (N, M) distances to (N, K), given the class index of each column."""
    class_starts = np.flatnonzero(np.diff(sorted_classes, prepend=-1))
    return np.minimum.reduceat(distances, class_starts, axis=1)


def _collect_leave_one_out(scores: Array, squared_distances: Array, classes: Array) -> LeaveOneOut:
    to_others = squared_distances + np.diag(np.full(len(classes), np.inf))
    return _select_informative(scores, np.sqrt(_reduce_min_by_class(to_others, classes)), classes)


def _select_informative(scores: Array, class_distances: Array, class_indices: Array) -> LeaveOneOut:
    """Exclude the examples that are alone in their class or have a duplicate."""
    distances = class_distances[np.arange(len(class_indices)), class_indices]
    selected = np.isfinite(distances) & (distances > _DUPLICATE_DISTANCE)
    return LeaveOneOut(selected, scores[selected], class_indices[selected], distances[selected])
