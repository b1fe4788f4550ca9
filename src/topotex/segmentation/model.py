"""A segmentation model that is trained on scribbles and applied to other images."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from topotex._core.arrays import Array
from topotex._core.blas import limit_blas_threads
from topotex._core.errors import TopotexError
from topotex.features.backbone import BackboneLike, resolve_backbone
from topotex.io.discovery import PathLike
from topotex.io.image import Image, ImageLike, as_image
from topotex.io.serialization import load_model, save_model
from topotex.preprocessing.working_scale import validate_scale
from topotex.segmentation.predictor import Predictor
from topotex.segmentation.serialization import LabelInfo, deserialize_model, serialize_model
from topotex.segmentation.training import train_predictor
from topotex.segmentation.training_samples import cache_training_samples

_MODEL_KIND = "segmentation"


class SegmentationModel:
    """Learn labels from scribbles on some images, and predict them in others.

    Parameters
    ----------
    scale : float, optional
        The working scale: the factor by which images are downsampled. By default it is estimated
        from the textures and the scribbles.
    backbone : str or path, optional
        A Hugging Face model id or a local directory of a DINOv2 network, whose patch tokens are
        added to the features. It needs the `backbone` extra.

    Attributes
    ----------
    classes : (K,) ndarray of int
        The label values, in increasing order.
    scale : float
        The working scale.
    pixel_size : float or None
        In micrometers, the smallest among the training images. An image with another pixel size
        is resampled.
    label_names, label_colors : dict
        By label value, as given to `fit`.
    held_out_recall : dict of int to float
        For each label, the fraction of its scribbled pixels that were predicted correctly when
        they were left out of training. A label with too few scribbled pixels is absent.

    Examples
    --------
    >>> import skimage.data
    >>> brick, grass = skimage.data.brick(), skimage.data.grass()
    >>> scribbles = np.zeros((256, 1024), np.uint8)
    >>> scribbles[100:105, 50:450], scribbles[100:105, 550:950] = 1, 2
    >>> model = SegmentationModel().fit([np.hstack([brick, grass])[:256]], [scribbles])
    >>> int(np.median(model.predict(grass[256:])))
    2
    """

    def __init__(self, scale: float | None = None, *, backbone: BackboneLike | None = None) -> None:
        self.scale = self._requested_scale = validate_scale(scale)
        self.pixel_size: float | None = None
        self.classes: Array = np.empty(0, np.uint8)
        self.backbone = backbone
        self.label_names: dict[int, str] = {}
        self.label_colors: dict[int, Any] = {}
        self.held_out_recall: dict[int, float] = {}
        self._predictor: Predictor | None = None

    @limit_blas_threads()
    def fit(
        self,
        images: Iterable[ImageLike],
        scribbles: Iterable[Array],
        masks: Iterable[Array | None] | None = None,
        *,
        label_names: Mapping[int, str] | None = None,
        label_colors: Mapping[int, Any] | None = None,
        n_jobs: int | None = -1,
    ) -> Self:
        """Train on images and their scribbles. One image at a time is in memory.

        Parameters
        ----------
        images : iterable of arrays, paths or Images
        scribbles : iterable of (H, W) arrays of int
            0 is unlabeled. A label must mean the same in every image, but need not occur in all.
        masks : iterable of (H, W) arrays of bool or None, optional
            True at valid pixels.
        label_names, label_colors : dict, optional
            Names and (red, green, blue) colors by label value, which the model stores.
        n_jobs : int
            The number of threads for a large image. -1 allows all cores.

        Returns
        -------
        self : SegmentationModel

        Raises
        ------
        TopotexError
            If the scribbles do not match the images, or have fewer than 2 or more than 255 labels.
        """
        if isinstance(images, str | os.PathLike | Image) or getattr(scribbles, "ndim", 3) == 2:
            raise TopotexError(
                "images and scribbles must be lists: for one image, use fit([image], [scribbles])"
            )
        backbone = None if self.backbone is None else resolve_backbone(self.backbone)
        with tempfile.TemporaryDirectory() as cache_directory:
            samples = cache_training_samples(images, scribbles, masks, Path(cache_directory))
            predictor, recall = train_predictor(samples, self._requested_scale, backbone, n_jobs)
        labels = predictor.classes.tolist()
        names, colors = label_names or {}, label_colors or {}
        info = LabelInfo(
            {label: str(names[label]) for label in labels if label in names},
            {label: tuple(map(int, colors[label])) for label in labels if label in colors},
            {label: r for label, r in zip(labels, recall.tolist(), strict=True) if np.isfinite(r)},
        )
        self._set_state(predictor, info)
        return self

    def predict(
        self, image: ImageLike, mask: Array | None = None, *, n_jobs: int | None = -1
    ) -> Array:
        """Label every pixel of an image. A very large image is processed in tiles.

        Parameters
        ----------
        image : array, path or Image
        mask : (H, W) array of bool, optional
            True at valid pixels.
        n_jobs : int
            The number of threads for a large image. -1 allows all cores.

        Returns
        -------
        labels : (H, W) ndarray of int
            Values of `classes`, and 0 outside the mask.

        Raises
        ------
        TopotexError
            If the model is not trained, or the image's channels or pixel size do not suit it.
        """
        return get_predictor(self).predict(as_image(image, mask), n_jobs).labels

    def predict_proba(
        self, image: ImageLike, mask: Array | None = None, *, n_jobs: int | None = -1
    ) -> Array:
        """Estimate each label's probability at every pixel, calibrated on held-out scribbles.

        Parameters
        ----------
        image : array, path or Image
        mask : (H, W) array of bool, optional
            True at valid pixels.
        n_jobs : int
            The number of threads for a large image. -1 allows all cores.

        Returns
        -------
        probabilities : (H, W, K) ndarray of float32
            In the order of `classes`. The label that `predict` gives has the greatest, and masked
            pixels have zeros. Those of a model that release 0.2.0 saved are not calibrated.

        Raises
        ------
        TopotexError
            If the model is not trained, or the image's channels or pixel size do not suit it.
        """
        prediction = get_predictor(self).predict(as_image(image, mask), n_jobs, probabilities=True)
        return np.asarray(prediction.probabilities)

    def save(self, path: PathLike) -> None:
        """Write the model to one file, atomically.

        Parameters
        ----------
        path : path

        Raises
        ------
        TopotexError
            If the model is not trained, or the file cannot be written.
        """
        info = LabelInfo(self.label_names, self.label_colors, self.held_out_recall)
        save_model(path, _MODEL_KIND, *serialize_model(get_predictor(self), info))

    @classmethod
    def load(cls, path: PathLike, *, backbone: BackboneLike | None = None) -> Self:
        """Read a model that `save`, `topotex segment --save-model` or the web UI wrote.

        Parameters
        ----------
        path : path
        backbone : str or path, optional
            Another location of the weights that the model was trained with.

        Returns
        -------
        model : SegmentationModel

        Raises
        ------
        TopotexError
            If the file is damaged, holds another kind of model, or is from a newer release.
        """
        predictor, info = load_model(path, _MODEL_KIND, deserialize_model, validate=_validate_state)
        block = predictor.parameters.token_block
        if backbone is not None:
            if block is None:
                raise TopotexError(f"{path} was trained without a backbone, so it cannot use one")
            block = block._replace(backbone=block.backbone.relocate_weights(backbone))
            parameters = predictor.parameters._replace(token_block=block)
            predictor = predictor._replace(parameters=parameters)
        model = cls(predictor.preprocessor.scale, backbone=block and block.backbone)
        model._set_state(predictor, info)
        return model

    def _set_state(self, predictor: Predictor, info: LabelInfo) -> None:
        self.label_names, self.label_colors, self.held_out_recall = info
        self._predictor, self.classes = predictor, predictor.classes
        self.scale = predictor.preprocessor.scale
        self.pixel_size = predictor.preprocessor.resolution.pixel_size


def _validate_state(state: tuple[Predictor, LabelInfo]) -> None:
    """Segment a small ramp, which raises if a stored value has the wrong type or shape."""
    predictor, _ = state
    black, white = predictor.parameters.normalizer.reference_range
    predictor.predict(Image(np.linspace(black, white, 64).reshape(8, 8)), 1)


def get_predictor(model: SegmentationModel) -> Predictor:
    """Return the inference pipeline of a trained model."""
    if model._predictor is None:
        raise TopotexError("the model is not trained: call fit, or use SegmentationModel.load")
    return model._predictor
