"""A scikit-learn classifier of descriptor rows."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.classification.decision_models import apply_decision_model
from topotex.classification.distances import get_classifier_metric
from topotex.classification.fitting import apply_metric, fit_decision_model, refit_without_blocks
from topotex.classification.novelty import DEFAULT_FALSE_REJECTION_RATE
from topotex.classification.serialization import deserialize_models, serialize_models
from topotex.features.backbone import BackboneLike
from topotex.features.image.blankness import BLANK_THRESHOLD
from topotex.features.image.config import FeatureConfig, get_feature_config
from topotex.features.image.metrics import DivergenceMetric, Metric, ProjectionMetric
from topotex.features.image.rows import infer_config, require_config, resembles_descriptors
from topotex.features.image.selection import InputSelection
from topotex.io.discovery import PathLike
from topotex.io.serialization import load_model, save_model

# The novelty up to which a blank image belongs to a class that has blank examples. It exceeds 1, so
# that such a class does not lose its false rejection rate when rejection is off.
_MAX_BLANK_NOVELTY = 1.5


class TextureClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Classify the rows of `describe`, from one example per class upward, without tuning.

    Classes have equal weight, regardless of their example counts. Rows that do not resemble
    descriptors are treated as plain vectors.

    Parameters
    ----------
    method : {"extended", "si", "ai"} or None
        The method that computed the rows. "extended" uses a learned metric and kernel ridge
        regression; the others use the first paper's distance and nearest neighbor. None treats
        rows of any length as plain vectors.
    unknown : label, optional
        The label that `predict` returns where `novelty` exceeds 1. By default, `predict` always
        returns one of `classes_`.
    scale_sensitive : bool, optional
        Whether fine and coarse versions of a texture are distinct. By default, leave-one-out
        validation decides, which requires several examples per class.
    false_rejection_rate : float
        The expected fraction of images of known classes whose `novelty` exceeds 1, from 0.001 to
        0.5. It may be changed after `fit`.
    backbone : str or path, optional
        The network whose tokens the rows contain. `fit` detects tokens without it; it lets a saved
        classifier describe images by itself.

    Attributes
    ----------
    classes_ : (K,) array
    recipe_ : FeatureConfig
        The `method` argument of `describe` that computes the rows of this classifier.
    input_selection_ : InputSelection
        The page and channels to read from image files, which `topotex train` records.

    Examples
    --------
    >>> import skimage.data, topotex as tx
    >>> brick, grass = skimage.data.brick(), skimage.data.grass()
    >>> rows = tx.describe_many([brick[:200], grass[:200]])
    >>> classifier = TextureClassifier().fit(rows, ["brick", "grass"])
    >>> classifier.predict([tx.describe(grass[300:])]).tolist()
    ['grass']
    """

    def __init__(
        self,
        method: str | None = "extended",
        *,
        unknown: str | int | None = None,
        scale_sensitive: bool | None = None,
        false_rejection_rate: float = DEFAULT_FALSE_REJECTION_RATE,
        backbone: BackboneLike | None = None,
    ) -> None:
        self.method = method
        self.unknown = unknown
        self.scale_sensitive = scale_sensitive
        self.false_rejection_rate = false_rejection_rate
        self.backbone = backbone

    def fit(self, X: Array, y: Any) -> Self:
        """Fit the classifier.

        Parameters
        ----------
        X : (N, D) array
            Rows of `describe`.
        y : (N,) array
            Class labels.

        Returns
        -------
        self

        Raises
        ------
        TopotexError
            If `X` was computed by another method than `method`, or has lost or gained columns.
        """
        X, y = validate_data(self, X, y, dtype=np.float32)
        # Repetition avoids the warning that a target of all-distinct labels may be continuous.
        check_classification_targets(np.repeat(y, 3))
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        self.metric_, self.model_ = fit_decision_model(
            self._select_metric(X), X, class_indices, self.scale_sensitive
        )
        self.model_.novelty.validate_rate(self.false_rejection_rate)
        self.input_selection_ = InputSelection()
        return self

    def _select_metric(self, rows: Array) -> Metric | None:
        if self.method is None:
            return None
        expected = get_feature_config(self.method, self.backbone)
        config = infer_config(rows, expected.name)
        if config is None and self.backbone is None and not resembles_descriptors(rows):
            return None
        config = config or require_config(rows, expected.name)
        if self.backbone is not None and config.size != expected.size:
            raise TopotexError(
                f"X has {config.size} columns, but rows with backbone={self.backbone!r} have "
                f"{expected.size}: pass the same backbone to `describe`"
            )
        metric = get_classifier_metric(config if self.backbone is None else expected)
        if not metric.is_euclidean and rows.min() < 0:
            raise TopotexError(
                f"method={config.name!r} requires the histograms of `describe`, "
                f"but X has the negative value {rows.min():g}"
            )
        return metric

    @property
    def recipe_(self) -> FeatureConfig:
        if self.metric_ is None:
            raise AttributeError("this classifier was not fitted to rows of `describe`")
        return self.metric_.config

    def score_rows(self, X: Any) -> tuple[Array, Array]:
        """Return `predict_proba(X)` and `novelty(X)`, from one pass over `X`."""
        check_is_fitted(self)
        metric, model = self.metric_, self.model_
        rows = check_array(X, dtype=np.float32, estimator=self, input_name="X")
        if metric is None or rows.shape[1] == self.n_features_in_:
            validate_data(self, X, reset=False, skip_check_array=True)
        elif (missing_blocks := self._find_missing_blocks(rows)) and isinstance(
            metric, ProjectionMetric
        ):
            metric, model = refit_without_blocks(metric, model, missing_blocks)
        embeddings = apply_metric(metric, rows)
        return apply_decision_model(model, metric, embeddings, self.false_rejection_rate)

    def _find_missing_blocks(self, rows: Array) -> list[str]:
        """Return the blocks that `rows`, of another width than the training rows, do not have."""
        expected = self.recipe_.block_slices
        actual = require_config(rows, self.recipe_.name).block_slices
        if "backbone" in expected:
            raise TopotexError(
                f"X has {rows.shape[1]} columns, but the classifier was fitted to "
                f"{self.n_features_in_} with a backbone: pass that backbone to `describe`"
            )
        return [name for name in expected if name not in actual]

    def predict_proba(self, X: Array) -> Array:
        """Compute class probabilities, conditional on each row belonging to one of `classes_`.

        Parameters
        ----------
        X : (N, D) array

        Returns
        -------
        probabilities : (N, K) array
            Columns are in the order of `classes_`.
        """
        return self.score_rows(X)[0]

    def novelty(self, X: Array) -> Array:
        """Compute the dissimilarity of each row to the training examples.

        Parameters
        ----------
        X : (N, D) array

        Returns
        -------
        novelty : (N,) array
            A row is unknown where this exceeds 1.
        """
        return self.score_rows(X)[1]

    def predict(self, X: Array) -> Array:
        """Predict the label of each row.

        Parameters
        ----------
        X : (N, D) array

        Returns
        -------
        labels : (N,) array
            Elements of `classes_`, or `unknown` if that is set and `novelty` exceeds 1.
        """
        return predict_with_scores(self, X)[0]

    def save(self, path: PathLike) -> None:
        """Write the classifier, with its feature configuration and metric, to one file.

        Parameters
        ----------
        path : path
            The model file, which is replaced atomically.
        """
        check_is_fitted(self)
        save_model(path, "classifier", *_serialize_classifier(self))

    @classmethod
    def load(cls, path: PathLike, *, backbone: BackboneLike | None = None) -> Self:
        """Read a classifier that `save` or `topotex train` wrote.

        Parameters
        ----------
        path : path
        backbone : str or path, optional
            Another location of the weights of the classifier's backbone.

        Returns
        -------
        TextureClassifier

        Raises
        ------
        TopotexError
            If the file is damaged, is not a classifier, or has a newer format.
        """
        classifier = load_model(
            path, "classifier", cls._deserialize_classifier, validate=_validate_classifier
        )
        if backbone is not None:
            if not isinstance(classifier.metric_, ProjectionMetric):
                raise TopotexError(f"{path} has no backbone, so it cannot use {backbone}")
            config = classifier.recipe_.relocate_backbone(backbone)
            classifier.metric_ = replace(classifier.metric_, config=config)
            classifier.backbone = config.backbone
        return classifier

    @classmethod
    def _deserialize_classifier(
        cls, settings: dict[str, Any], arrays: dict[str, Array], format_version: int
    ) -> Self:
        parameters = settings["parameters"]
        classifier = cls(
            parameters["method"],
            unknown=parameters["unknown"],
            scale_sensitive=parameters["scale_sensitive"],
        )
        classifier.classes_, classifier.n_features_in_ = arrays["classes"], settings["features"]
        classifier.metric_, classifier.model_ = deserialize_models(
            settings["metric"], arrays, format_version
        )
        classifier.input_selection_ = InputSelection()
        if format_version > 1:
            classifier.false_rejection_rate = parameters["false_rejection_rate"]
            classifier.input_selection_ = InputSelection.deserialize(settings)
            classifier.backbone = classifier.recipe_.backbone if classifier.metric_ else None
        if "feature_names" in arrays:
            classifier.feature_names_in_ = arrays["feature_names"].astype(object)
        return classifier


def _serialize_classifier(classifier: TextureClassifier) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the JSON settings and the arrays of a model file."""
    metric_settings, arrays = serialize_models(classifier.metric_, classifier.model_)
    settings = {
        "parameters": {
            "method": np.asarray(classifier.method).item(),
            "scale_sensitive": np.asarray(classifier.scale_sensitive).item(),
            "unknown": np.asarray(classifier.unknown).item(),
            "false_rejection_rate": float(classifier.false_rejection_rate),
        },
        "metric": metric_settings,
        "features": classifier.n_features_in_,
        **classifier.input_selection_.serialize(),
    }
    classes = classifier.classes_
    arrays["classes"] = np.array(classes.tolist()) if classes.dtype == object else classes
    if hasattr(classifier, "feature_names_in_"):
        arrays["feature_names"] = classifier.feature_names_in_.astype(str)
    return settings, arrays


def _validate_classifier(classifier: TextureClassifier) -> None:
    """Raise if the settings and arrays of a model file are inconsistent."""
    size = classifier.recipe_.size if classifier.metric_ else classifier.model_.examples.shape[1]
    if classifier.n_features_in_ != size:
        raise ValueError(f"it has {classifier.n_features_in_!r} features, expected {size}")
    if np.asarray(classifier.unknown).ndim:
        raise ValueError(f"its label for unknown rows is {classifier.unknown!r}, expected a scalar")
    if not np.isfinite(predict_with_scores(classifier, np.ones((1, size)))[1:]).all():
        raise ValueError("its scores are not finite")


def find_unknown_blanks(classifier: TextureClassifier, rows: Array, novelty: Array) -> Array:
    """Return which `rows`, of the given `novelty`, are blank and unlike any blank example.

    Rows of "si" and "ai" can be blank only if they are followed by a blankness column.
    """
    metric = classifier.metric_
    if isinstance(metric, DivergenceMetric):
        histograms, blankness = np.hsplit(rows, [metric.size])
        has_no_shape = ~histograms[:, metric.config.block_slices["scale"]].any(axis=1)
        return np.asarray(
            (blankness > BLANK_THRESHOLD).any(axis=1) & (has_no_shape | (novelty > 1))
        )
    if metric is None or "blankness" not in metric.embedding_slices:
        return np.zeros(len(rows), bool)
    examples = classifier.model_.examples[:, metric.embedding_slices["blankness"]]
    has_blank_example = examples.max() > BLANK_THRESHOLD * metric.block_weights["blankness"]
    is_blank = (rows[:, metric.config.block_slices["blankness"]] > BLANK_THRESHOLD).any(axis=1)
    return np.asarray(is_blank & (novelty > (_MAX_BLANK_NOVELTY if has_blank_example else 1)))


def predict_with_scores(classifier: TextureClassifier, rows: Any) -> tuple[Array, Array, Array]:
    """Return the label, the highest class probability and the novelty of each row."""
    (probabilities, novelty), unknown = classifier.score_rows(rows), classifier.unknown
    labels = classifier.classes_[probabilities.argmax(axis=1)]
    if unknown is not None:
        if isinstance(unknown, str) != (labels.dtype.kind == "U"):
            labels = labels.astype(object)
        labels = np.where(novelty > 1, np.array(unknown), labels)
    return labels, probabilities.max(axis=1), novelty
