"""The anomaly detector, which is fitted on good images only."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from topotex._core.arrays import Array
from topotex._core.blas import limit_blas_threads
from topotex._core.errors import TopotexError
from topotex._core.parallel import ProgressCallback, map_ordered
from topotex.anomaly.maps import segment_defects
from topotex.anomaly.parameters import (
    DetectorParameters,
    deserialize_parameters,
    serialize_parameters,
)
from topotex.anomaly.threshold import (
    DEFAULT_FALSE_ALARM_RATE,
    compute_threshold,
    validate_false_alarm_rate,
)
from topotex.anomaly.training import fit_parameters
from topotex.features.backbone import BackboneLike, resolve_backbone
from topotex.io.discovery import PathLike
from topotex.io.image import Image, ImageLike, as_image
from topotex.io.serialization import load_model, save_model

MODEL_KIND = "anomaly"

_MAX_COLOR_CHANNEL_COUNT = 4  # A 3-D array with at most this many columns is one RGB(A) image.


class Detection(NamedTuple):
    """The result for one image.

    Attributes
    ----------
    anomaly_map : (H, W) float32
    defect_mask : (H, W) bool
        True in defects. It has a true pixel exactly if the image is anomalous.
    score : float
        The maximum of `anomaly_map`.
    threshold : float
    """

    anomaly_map: Array
    defect_mask: Array
    score: float
    threshold: float

    @property
    def is_anomalous(self) -> bool:
        """Whether `score` exceeds `threshold`."""
        return self.score > self.threshold


class AnomalyDetector:
    """Find defects in images of a surface, after fitting on good images only.

    Images are analyzed at full resolution, and may differ in size, dtype and exposure. They must
    have the magnification of the good images, and an orientation that occurs among those. An image
    that is 1.7 times darker or brighter than all good images of its dtype is anomalous.

    Parameters
    ----------
    false_alarm_rate : float
        The expected fraction of good images that exceed `threshold`. It may be changed after
        fitting.
    backbone : str or path, optional
        A DINOv2 model whose patch tokens are added as features: a Hugging Face model id or a local
        directory. It needs the extra `backbone`.

    Examples
    --------
    >>> generator = np.random.default_rng(0)
    >>> *good_images, good, scratched = generator.normal(100, 10, (14, 96, 96))
    >>> scratched[40:42, 20:70] -= 40
    >>> detector = AnomalyDetector().fit(good_images)
    >>> detector.predict([good, scratched]).tolist()
    [False, True]
    >>> defect_mask = detector.detect_defects(scratched).defect_mask
    >>> bool(defect_mask[41, 45]), bool(defect_mask[85, 45])
    (True, False)
    """

    def __init__(
        self,
        *,
        false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE,
        backbone: BackboneLike | None = None,
    ) -> None:
        self.false_alarm_rate = validate_false_alarm_rate(false_alarm_rate)
        self.backbone = backbone
        self._parameters: DetectorParameters | None = None

    @limit_blas_threads()
    def fit(
        self,
        images: Iterable[ImageLike],
        *,
        n_jobs: int | None = -1,
        progress: ProgressCallback | None = None,
    ) -> Self:
        """Model the good images, and calibrate the threshold by cross-validation.

        Parameters
        ----------
        images : iterable of arrays, paths or Images
            Images without defects. Paths are read twice and never all held in memory. Masked
            pixels of an `Image` or a masked array are excluded.
        n_jobs : int
            Number of threads; -1 uses all cores. It does not affect the result.
        progress : callable, optional
            Called with (completed step count, total step count).

        Returns
        -------
        self

        Raises
        ------
        TopotexError
            If there is no image, or the images differ in channels or pixel size.
        """
        if not (images := _validate_images(images)):
            raise TopotexError("images is empty: fitting needs at least one good image")
        backbone = None if self.backbone is None else resolve_backbone(self.backbone)
        self._parameters = fit_parameters(images, backbone, n_jobs, progress)
        return self

    @property
    def held_out_scores(self) -> Array:
        """(N,) float64: the score of each good image, from a model that was fitted without it.

        With fewer than four images, these are the scores of their quadrants.
        """
        return self._get_parameters().held_out_scores

    @property
    def threshold(self) -> float:
        """The score that a fraction `false_alarm_rate` of new good images is expected to exceed."""
        rate = validate_false_alarm_rate(self.false_alarm_rate)
        return compute_threshold(self.held_out_scores, rate)

    @limit_blas_threads()
    def compute_anomaly_map(
        self, image: ImageLike, mask: Array | None = None, *, n_jobs: int | None = -1
    ) -> Array:
        """Compute how anomalous each pixel is.

        Parameters
        ----------
        image : array, path or Image
        mask : (H, W) bool, optional
            True at the pixels to inspect.
        n_jobs : int
            Number of threads for the tiles of a large image; -1 uses all cores.

        Returns
        -------
        anomaly_map : (H, W) float32
            Higher is more anomalous. Typical good pixels score about 0.6, and masked pixels 0.

        Raises
        ------
        TopotexError
            If the detector is not fitted, or the channels or the pixel size of `image` differ
            from those of the good images.
        """
        return self._get_parameters().compute_map(as_image(image, mask), n_jobs)

    def compute_anomaly_score(
        self, image: ImageLike, mask: Array | None = None, *, n_jobs: int | None = -1
    ) -> float:
        """Compute the maximum of `compute_anomaly_map`, with the same parameters and errors.

        Returns
        -------
        score : float
        """
        return float(self.compute_anomaly_map(image, mask, n_jobs=n_jobs).max())

    def detect_defects(
        self, image: ImageLike, mask: Array | None = None, *, n_jobs: int | None = -1
    ) -> Detection:
        """Outline the defects, with the parameters and errors of `compute_anomaly_map`.

        Returns
        -------
        Detection
            With `anomaly_map`, `defect_mask`, `score`, `threshold` and `is_anomalous`.
        """
        anomaly_map, threshold = (
            self.compute_anomaly_map(image, mask, n_jobs=n_jobs),
            self.threshold,
        )
        defect_mask = segment_defects(anomaly_map, threshold)
        return Detection(anomaly_map, defect_mask, float(anomaly_map.max()), threshold)

    def predict(self, images: Iterable[ImageLike], *, n_jobs: int | None = -1) -> Array:
        """Decide for each image whether its score exceeds `threshold`.

        Parameters
        ----------
        images : iterable of arrays, paths or Images
        n_jobs : int
            Number of threads; -1 uses all cores.

        Returns
        -------
        is_anomalous : (N,) bool

        Raises
        ------
        TopotexError
            As `compute_anomaly_map` does, or if `images` is a single image.
        """
        threshold = self.threshold
        _reject_single_image(images)
        scores = map_ordered(lambda image: self.compute_anomaly_score(image), images, n_jobs)
        return np.fromiter(scores, np.float64) > threshold

    def save(self, path: PathLike) -> None:
        """Write the detector to a pickle-free model file, atomically.

        Parameters
        ----------
        path : path

        Raises
        ------
        TopotexError
            If the detector is not fitted, or the file cannot be written.
        """
        settings, arrays = serialize_parameters(self._get_parameters())
        settings["false_alarm_rate"] = validate_false_alarm_rate(self.false_alarm_rate)
        save_model(path, MODEL_KIND, settings, arrays)

    @classmethod
    def load(cls, path: PathLike, *, backbone: BackboneLike | None = None) -> Self:
        """Read a file that `save` or `topotex train --anomaly` wrote.

        Parameters
        ----------
        path : path
        backbone : str or path, optional
            Another location of the weights that the detector was fitted with.

        Returns
        -------
        AnomalyDetector

        Raises
        ------
        TopotexError
            If the file is damaged, is not an anomaly model or has a newer format, or if `backbone`
            has other weights.
        """

        def restore_detector(settings: dict[str, Any], arrays: dict[str, Array], _: int) -> Any:
            parameters = deserialize_parameters(settings, arrays)
            if backbone is not None:
                if parameters.backbone is None:
                    raise TopotexError("it was fitted without a backbone")
                relocated = parameters.backbone.relocate_weights(backbone)
                parameters = parameters._replace(backbone=relocated)
            rate = settings["false_alarm_rate"]
            detector = cls(false_alarm_rate=rate, backbone=parameters.backbone)
            detector._parameters = parameters
            return detector

        restored: Self = load_model(path, MODEL_KIND, restore_detector)
        return restored

    def _get_parameters(self) -> DetectorParameters:
        if self._parameters is None:
            raise TopotexError("the detector is not fitted: call fit or load first")
        return self._parameters


def _validate_images(images: Iterable[ImageLike]) -> Sequence[ImageLike]:
    """Return `images` as a sequence, without reading the items of a lazy one."""
    _reject_single_image(images)
    return images if isinstance(images, Sequence) else list(images)


def _reject_single_image(images: object) -> None:
    shape: tuple[int, ...] = images.shape if isinstance(images, np.ndarray) else ()
    is_one_array = len(shape) == 2 or (len(shape) == 3 and shape[-1] <= _MAX_COLOR_CHANNEL_COUNT)
    if is_one_array or isinstance(images, str | os.PathLike | Image):
        raise TopotexError("images must be a list of images, got a single image or path")
