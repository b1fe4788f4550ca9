"""Linear discriminant analysis in which each class is a mixture of subclasses."""

from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex.preprocessing.chunks import run_on_row_chunks

_MAX_SUBCLASS_COUNT = 3
_MIN_SPLIT_SAMPLE_COUNT = 8
_MIN_SPLIT_VARIANCE_RATIO = 5.0  # Between two subclasses over within them.
_MIN_SPLIT_VARIANCE = 0.5  # Between two subclasses, in standardized units.
_POWER_ITERATION_COUNT = 3
_COST_SCALE = 2.0  # Nats. Above this log-likelihood ratio, costs grow logarithmically.
_CLASS_PRIOR_EXPONENT = 0.5  # The power of a class's area in its prior.
_SHRINKAGE = 0.05  # Weight of the total covariance in the within-class covariance.
_RIDGE = 0.015  # Variance, in standardized units.
_SCREENING_PER_PLANE = 0.05  # Variance per unit of within-class over between-class variance.
_MIN_DEVIATION = np.float32(1e-3)  # Added to each feature's standard deviation.
_MIN_BETWEEN_VARIANCE = 1e-3  # In standardized units.
_SAMPLE_COUNT = 2400  # Rows per fit, over all classes.
_MIN_CLASS_SAMPLE_COUNT = 100
_PIXELS_PER_ROW = 8  # The work of scoring one row, in the unit of `run_on_row_chunks`.


class Discriminant(NamedTuple):
    """The linear log-likelihoods of L subclasses, sorted by class."""

    weights: Array  # (L, D) float32
    biases: Array  # (L,)
    subclass_offsets: Array  # (K,): the index of each class's first subclass.

    def compute_costs(self, features: Array, n_jobs: int | None = 1) -> Array:
        """Return (K, N) unary costs: compressed log-likelihood ratios to each row's best class."""
        costs = np.empty((len(self.subclass_offsets), len(features)), np.float32)

        def fill_costs(rows: slice) -> None:
            scores = self.weights @ features[rows, : self.weights.shape[1]].T + self.biases[:, None]
            scores = np.array([s.max(axis=0) for s in np.split(scores, self.subclass_offsets[1:])])
            costs[:, rows] = np.log1p((scores.max(axis=0) - scores) / np.float32(_COST_SCALE))

        run_on_row_chunks(fill_costs, (len(features), _PIXELS_PER_ROW), n_jobs)
        return costs


def get_screening(texture_plane_count: int) -> float:
    """Return the `screening` for `fit_discriminant`.

    Among the many features of several planes, some separate a few scribbles by chance.
    """
    return _SCREENING_PER_PLANE * (texture_plane_count - 1)


def draw_samples(weights: Array, count: int) -> Array:
    """Return `count` indices by systematic sampling in proportion to `weights`."""
    cumulative = np.cumsum(weights, dtype=float)
    quantiles = (np.arange(count) + 0.5) * (cumulative[-1] / count)
    return np.asarray(np.searchsorted(cumulative, quantiles))


def fit_standardization(
    sample: Array, is_oriented: Array, oriented_ridge: float
) -> tuple[Array, Array, Array]:
    """Return the mean and gain that standardize (N, D) features, and their prior covariance.

    Columns where `is_oriented` is true get the ridge `oriented_ridge`.
    """
    mean, gain = sample.mean(axis=0), 1 / (sample.std(axis=0) + _MIN_DEVIATION)
    standardized = (sample - mean) * gain
    ridge = np.diag(np.where(is_oriented, oriented_ridge, _RIDGE))
    return mean, gain, _SHRINKAGE * (standardized.T @ standardized / len(sample)) + ridge


def fit_discriminant(
    features: Array,
    weights: Array,
    prior: Array,
    class_areas: Array | None = None,
    *,
    screening: float = 0.0,
    defocus: tuple[Array, Array] | None = None,
) -> Discriminant:
    """Fit to (N, D) `features` with (K, N) `weights`, with balanced classes.

    The (D', D') `prior` is added to the within-class covariance, and only the first D' features
    are used. The (K,) `class_areas` set the class prior, which is uniform without them.
    `screening` scales a ridge on the features that hardly separate the classes on their own.
    `defocus` is (U, D) unlabeled rows and their changes under blur: each subclass then gets a
    blurred counterpart, shifted by the mean change of its rows.
    """
    sample_count = max(_SAMPLE_COUNT // len(weights), _MIN_CLASS_SAMPLE_COUNT)
    means: list[Array] = []
    offsets, covariance = [], prior.astype(float)
    for class_weights in weights:
        rows, repeats = np.unique(draw_samples(class_weights, sample_count), return_counts=True)
        samples = features[rows, : len(prior)]
        sample_weights = (repeats / sample_count).astype(np.float32)
        offsets.append(len(means))
        for members in _find_subclasses(samples, sample_weights):
            means.append(np.average(samples[members], axis=0, weights=sample_weights[members]))
            residuals = (samples[members] - means[-1]) * np.sqrt(sample_weights[members, None])
            covariance += residuals.T @ residuals / len(weights)
    if screening:
        noise_ratios = covariance.diagonal() / (np.var(means, axis=0) + _MIN_BETWEEN_VARIANCE)
        covariance += np.diag(screening * noise_ratios)
    axes, biases = _solve_log_likelihoods(np.array(means), covariance)
    if defocus is not None:
        rows, changes = defocus
        is_member = (rows @ axes.T + biases).argmax(axis=1) == np.arange(len(means))[:, None]
        blurred_means = means + is_member @ changes / is_member.sum(axis=1, keepdims=True).clip(1)
        blurred_axes, blurred_biases = _solve_log_likelihoods(blurred_means, covariance)
        axes = np.stack([axes, blurred_axes], axis=1).reshape(2 * len(means), -1)
        biases = np.stack([biases, blurred_biases], axis=1).ravel()
        offsets = [2 * offset for offset in offsets]
    if class_areas is not None:
        subclass_counts = np.diff([*offsets, len(axes)])
        biases += _CLASS_PRIOR_EXPONENT * np.log(class_areas + 1).repeat(subclass_counts)
    return Discriminant(axes.astype(np.float32), biases.astype(np.float32), np.array(offsets))


def _solve_log_likelihoods(means: Array, covariance: Array) -> tuple[Array, Array]:
    """Return the (L, D) weights and (L,) biases of Gaussians that share `covariance`."""
    axes = np.linalg.solve(covariance, means.T).T
    return axes, -np.einsum("ld,ld->l", axes, means) / 2


def _find_subclasses(samples: Array, weights: Array) -> list[Array]:
    """Bisect standardized samples while they are bimodal. Return each subclass's indices."""
    queue = [np.arange(len(samples))]
    subclasses: list[Array] = []
    while queue:
        members = queue.pop(0)
        can_split = (
            len(members) >= _MIN_SPLIT_SAMPLE_COUNT
            and len(queue) + len(subclasses) + 1 < _MAX_SUBCLASS_COUNT
        )
        is_upper = _find_split(samples[members], weights[members]) if can_split else None
        if is_upper is None:
            subclasses.append(members)
        else:
            queue += [members[is_upper], members[~is_upper]]
    return subclasses


def _find_split(samples: Array, weights: Array) -> Array | None:
    """Apply Otsu's threshold along the principal axis. Return None if that is unimodal."""
    weights = weights / weights.sum()
    centered = samples - weights @ samples
    projection = centered @ centered[np.einsum("nd,nd->n", centered, centered).argmax()]
    for _ in range(_POWER_ITERATION_COUNT):
        axis = (weights * projection) @ centered
        projection = centered @ (axis / (np.linalg.norm(axis) + 1e-20))
    order = np.argsort(projection)
    lower_weights = np.cumsum(weights[order])[:-1]
    lower_moments = np.cumsum((weights * projection)[order])[:-1]
    between_variances = lower_moments**2 / (lower_weights * (1 - lower_weights) + 1e-3)
    best = int(between_variances.argmax())
    within_variance = weights @ projection**2 - between_variances[best]
    if between_variances[best] <= _MIN_SPLIT_VARIANCE_RATIO * within_variance + _MIN_SPLIT_VARIANCE:
        return None
    return np.asarray(projection > projection[order[best]])
