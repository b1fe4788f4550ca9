"""The first paper's evaluation protocols: retrieval and few-shot classification."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex._core.parallel import ProgressCallback
from topotex.classification.decision_models import apply_decision_model
from topotex.classification.distances import get_classifier_metric
from topotex.classification.fitting import apply_metric, fit_decision_model
from topotex.features.image.config import FeatureConfig
from topotex.features.image.metrics import Metric, get_default_metric
from topotex.search.reranking import rank_candidates

_DEFAULT_SHOT_COUNTS = (1, 3, 5, 20)  # Training examples per class.
_CURVE_LENGTH_FACTOR = 3  # The recall curve's length, in multiples of the largest class.
_MIN_CURVE_LENGTH = 10  # Retrieved images.


class Misclassification(NamedTuple):
    """A sample that was misclassified in at least one split."""

    sample_index: int
    true_class: str
    predicted_class: str  # The most frequent incorrect prediction.
    error_rate: float  # Over the splits that tested the sample.


class Evaluation(NamedTuple):
    """The results of one method. Rates are fractions from 0 to 1."""

    recall: float
    recall_curve: Array  # The mean recall at 1, 2, 3, ... retrieved images.
    accuracy: dict[int, float]  # By shot count.
    classes: list[str]
    class_indices: Array  # (N,) indices into `classes`.
    prediction_counts: dict[int, Array]  # (N, K), by shot count.

    @property
    def error_shot_count(self) -> int:
        """The largest shot count at which a sample was misclassified, or else the largest."""
        return max(self.accuracy, key=lambda shots: (self.accuracy[shots] < 1, shots))

    def compute_confusion_matrix(self) -> Array:
        """Return the (K, K) prediction counts, at the largest shot count, by true class."""
        matrix = np.zeros((len(self.classes),) * 2, int)
        np.add.at(matrix, self.class_indices, self.prediction_counts[max(self.accuracy)])
        return matrix

    def find_misclassifications(self) -> list[Misclassification]:
        """Return the misclassified samples at `error_shot_count`, by decreasing error rate."""
        counts = self.prediction_counts[self.error_shot_count]
        error_counts = counts.copy()
        error_counts[np.arange(len(error_counts)), self.class_indices] = 0
        error_rates = error_counts.sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
        order = np.argsort(-error_rates, kind="stable")[: np.count_nonzero(error_rates)]
        return [
            Misclassification(
                index,
                self.classes[self.class_indices[index]],
                self.classes[error_counts[index].argmax()],
                float(error_rates[index]),
            )
            for index in order.tolist()
        ]


def evaluate_retrieval(
    metric: Metric | None, rows: Array, class_indices: Array, rerank: bool = True
) -> tuple[float, Array]:
    """Query all other samples with each sample, as an index does. Return recall and its curve.

    A query with R relevant samples is scored by its recall among the first R results.
    """
    embeddings, sample_count = apply_metric(metric, rows), len(class_indices)
    relevant_counts = np.bincount(class_indices)[class_indices] - 1
    queries = np.flatnonzero(relevant_counts)
    length = max(_CURVE_LENGTH_FACTOR * int(relevant_counts.max()), _MIN_CURVE_LENGTH)
    length = min(length, sample_count - 1)
    curves = np.empty((len(queries), length))
    for curve, query in zip(curves, queries, strict=True):
        others = np.delete(np.arange(sample_count), query)
        order, _ = rank_candidates(metric, embeddings[query], embeddings[others], length, rerank)
        is_relevant = class_indices[others[order[:length]]] == class_indices[query]
        curve[:] = np.cumsum(is_relevant) / relevant_counts[query]
    recalls = curves[np.arange(len(queries)), relevant_counts[queries] - 1]
    return float(recalls.mean()), curves.mean(axis=0)


def generate_splits(
    class_indices: Array, shot_count: int, split_count: int, seed: int
) -> Iterator[Array]:
    """Yield (N,) training masks that select `shot_count` random samples of each class."""
    rng, sample_count = np.random.default_rng([seed, shot_count]), len(class_indices)
    for _ in range(split_count):
        order = np.lexsort((rng.random(sample_count), class_indices))
        class_starts = np.searchsorted(class_indices[order], class_indices[order])
        is_training = np.empty(sample_count, bool)
        is_training[order] = np.arange(sample_count) - class_starts < shot_count
        yield is_training


def evaluate_few_shot(
    metric: Metric | None,
    rows: Array,
    class_indices: Array,
    shot_count: int,
    split_count: int,
    seed: int = 0,
    on_split: Callable[[], None] = lambda: None,
) -> tuple[float, Array]:
    """Return the mean accuracy over random splits, and the (N, K) prediction counts."""
    counts = np.zeros((len(class_indices), class_indices.max() + 1), int)
    for is_training in generate_splits(class_indices, shot_count, split_count, seed):
        adapted, model = fit_decision_model(metric, rows[is_training], class_indices[is_training])
        embeddings = apply_metric(adapted, rows[~is_training])
        probabilities, _ = apply_decision_model(model, adapted, embeddings)
        counts[~is_training, probabilities.argmax(axis=1)] += 1
        on_split()
    return float(counts[np.arange(len(counts)), class_indices].sum() / counts.sum()), counts


def evaluate_method(
    config: FeatureConfig,
    rows: Array,
    class_names: Sequence[str],
    shot_counts: Sequence[int] | None = None,
    split_count: int = 200,
    seed: int = 0,
    progress: ProgressCallback | None = None,
) -> Evaluation:
    """Run both protocols on the `rows` of `config`, given the class name of each row."""
    classes, class_indices, sizes = np.unique(class_names, return_inverse=True, return_counts=True)
    feasible_counts = [shots for shots in _DEFAULT_SHOT_COUNTS if shots < sizes.min()]
    shot_counts = sorted(set(shot_counts or feasible_counts or [1]))
    if shot_counts[-1] >= sizes.min():
        raise TopotexError(
            f"{shot_counts[-1]} examples per class leave none to test in "
            f"{classes[sizes.argmin()]}, which has {sizes.min()}: lower --shots, add images, "
            "or split them with --tiles"
        )
    counter, metric = count(1), get_classifier_metric(config)

    def report_progress() -> None:
        if progress is not None:
            progress(next(counter), len(shot_counts) * split_count)

    recall, curve = evaluate_retrieval(get_default_metric(config), rows, class_indices)
    accuracy, prediction_counts = {}, {}
    for shots in shot_counts:
        accuracy[shots], prediction_counts[shots] = evaluate_few_shot(
            metric, rows, class_indices, shots, split_count, seed, report_progress
        )
    return Evaluation(recall, curve, accuracy, classes.tolist(), class_indices, prediction_counts)
