"""A scikit-learn transformer from images to descriptor rows."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from topotex._core.arrays import Array
from topotex.features.backbone import BackboneLike
from topotex.features.image.config import feature_names, get_feature_config
from topotex.features.image.describe import describe_many
from topotex.io.image import ImageLike


class TextureDescriptor(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Transform images of any size, or their paths, to descriptor rows. It is stateless.

    Parameters
    ----------
    method : {"extended", "si", "ai"}
        The descriptor, as in `describe`.
    n_jobs : int
        Thread count; -1 uses all cores.
    backbone : str or path, optional
        A DINOv2 model, as a Hugging Face id or a directory. Its pooled tokens are appended.

    Examples
    --------
    >>> import skimage.data
    >>> TextureDescriptor("si").fit_transform([skimage.data.brick(), skimage.data.grass()]).shape
    (2, 200)
    """

    def __init__(
        self,
        method: str = "extended",
        n_jobs: int | None = -1,
        *,
        backbone: BackboneLike | None = None,
    ) -> None:
        self.method = method
        self.n_jobs = n_jobs
        self.backbone = backbone

    def fit(self, X: Iterable[ImageLike], y: object = None) -> Self:
        """Validate `method` and return the transformer. `X` and `y` are ignored."""
        get_feature_config(self.method, self.backbone)
        return self

    def transform(self, X: Iterable[ImageLike]) -> Array:
        """Compute the descriptor of each image.

        Parameters
        ----------
        X : iterable of arrays, paths or Images

        Returns
        -------
        rows : (N, D) float32

        Raises
        ------
        TopotexError
            If an image cannot be read or has no unmasked pixel.
        """
        return describe_many(X, self.method, self.n_jobs, backbone=self.backbone)

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """Return the (D,) column names of `transform`."""
        return np.array(feature_names(self.method, backbone=self.backbone), object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags
