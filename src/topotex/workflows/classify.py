"""Train a classifier from image files, and apply it to image files."""

from collections import Counter
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from topotex._core.errors import TopotexError
from topotex._core.parallel import Failure
from topotex.classification.classifier import (
    TextureClassifier,
    find_unknown_blanks,
    predict_with_scores,
)
from topotex.features.backbone import BackboneLike
from topotex.features.image.config import get_feature_config
from topotex.features.image.files import DescriptionJob, describe_class_directories, describe_files
from topotex.io.tables import write_csv

UNKNOWN_LABEL = "unknown"

_BATCH_ROW_COUNT = 256  # Rows per call of the classifier.


class TrainingResult(NamedTuple):
    """A fitted classifier, its example count per class, and the files that could not be used."""

    classifier: TextureClassifier
    class_counts: Counter[str]
    failures: list[Failure]


class Prediction(NamedTuple):
    """The class of one image. `confidence` is None if the image is rejected as unknown."""

    path: Path
    label: Any
    confidence: float | None
    novelty: float


def train_classifier(
    directory: Path, classifier: TextureClassifier, job: DescriptionJob
) -> TrainingResult:
    """Fit `classifier` to the images of `directory`, which has one subdirectory per class."""
    config = get_feature_config(classifier.method or "extended", classifier.backbone)
    examples = describe_class_directories(directory, [config], job)
    classifier.fit(examples.rows[0], examples.class_names)
    classifier.input_selection_ = examples.selection
    return TrainingResult(classifier, Counter(examples.class_names), examples.failures)


def load_image_classifier(
    path: Path,
    *,
    reject_unknown: bool = False,
    false_rejection_rate: float | None = None,
    backbone: BackboneLike | None = None,
) -> TextureClassifier:
    """Load a classifier of descriptor rows. A `false_rejection_rate` implies `reject_unknown`."""
    classifier = TextureClassifier.load(path, backbone=backbone)
    if classifier.metric_ is None:
        raise TopotexError(f"{path} was not fitted to rows of `describe`")
    if false_rejection_rate is not None:
        classifier.model_.novelty.validate_rate(false_rejection_rate)
        classifier.false_rejection_rate = false_rejection_rate
    if reject_unknown or false_rejection_rate is not None:
        classifier.unknown = UNKNOWN_LABEL
    return classifier


def classify_rows(
    paths: Sequence[Path], rows: Any, classifier: TextureClassifier
) -> list[Prediction]:
    """Classify the descriptor `rows` of the images `paths`.

    A blank image that is unlike all examples is unknown, even if `classifier.unknown` is None.
    """
    if not paths:
        return []
    rows = np.asarray(rows)
    size = None if classifier.recipe_.name == "extended" else classifier.recipe_.size
    labels, confidences, novelty = predict_with_scores(classifier, rows[:, :size])
    is_rejected = find_unknown_blanks(classifier, rows, novelty)
    is_rejected |= (novelty > 1) & (classifier.unknown is not None)
    unknown = UNKNOWN_LABEL if classifier.unknown is None else classifier.unknown
    return [
        Prediction(path, unknown, None, round(score, 3))
        if rejected
        else Prediction(path, label, round(confidence, 4), round(score, 3))
        for path, label, confidence, score, rejected in zip(
            paths, labels.tolist(), confidences.tolist(), novelty.tolist(), is_rejected, strict=True
        )
    ]


def classify_files(
    paths: Sequence[Path], classifier: TextureClassifier, job: DescriptionJob
) -> tuple[list[Prediction], list[Failure]]:
    """Classify the image files `paths`. Return the predictions and the failures."""
    predictions: list[Prediction] = []
    failures: list[Failure] = []
    config = classifier.recipe_
    if config.name != "extended":
        config = config.with_blankness()
    described = describe_files(paths, config, job, failures, selection=classifier.input_selection_)
    for batch in batched(described, _BATCH_ROW_COUNT, strict=False):
        batch_paths, rows = zip(*batch, strict=True)
        predictions += classify_rows(batch_paths, rows, classifier)
    return predictions, failures


def serialize_prediction(prediction: Prediction) -> dict[str, Any]:
    """Return one element of `topotex classify --json`, which is also one row of its table."""
    return {
        "path": prediction.path,
        "label": prediction.label,
        "confidence": prediction.confidence,
        "novelty": prediction.novelty,
    }


def write_predictions(path: Path, predictions: Sequence[Prediction]) -> None:
    """Write a nonempty sequence of predictions as CSV."""
    records = [serialize_prediction(prediction) for prediction in predictions]
    write_csv(path, list(records[0]), map(dict.values, records))
