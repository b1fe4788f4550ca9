"""A backbone's patch tokens as dense features, reduced to their principal components."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex.features.backbone import Backbone
from topotex.features.pixel.filter_bank import FeatureKind, FeaturePlane

TOKEN_OCTAVE = 4

_TOKEN_STRIDE = 2**TOKEN_OCTAVE  # Pixels.
_COMPONENT_COUNT = 64
_VARIANCE_EXPONENT = 0.4  # Of a component's variance, in its weight.


class TokenBlock(NamedTuple):
    """A backbone, and the principal axes of its tokens."""

    backbone: Backbone
    axes: Array  # (P, T) float32
    weights: Array  # (P,) float32

    def project_tokens(self, tokens: Array) -> list[FeaturePlane]:
        """Return the components of (h, w, T) `tokens`, which do not depend on the exposure."""
        components = np.tensordot(self.axes, tokens, (1, 2))
        return [
            FeaturePlane(TOKEN_OCTAVE, FeatureKind(float(weight), 0.0), values)
            for weight, values in zip(self.weights, components, strict=True)
        ]


def compute_token_grid(backbone: Backbone, planes: Array, n_jobs: int | None) -> Array:
    """Return (h, w, T) tokens, whose patches are centered on the grid of `TOKEN_OCTAVE`."""
    padding = (_TOKEN_STRIDE // 2, 0)
    padded = np.pad(planes, ((0, 0), padding, padding), "symmetric")
    height, width = (-(-size // _TOKEN_STRIDE) for size in planes.shape[1:])
    return backbone.compute_patch_tokens(padded, _TOKEN_STRIDE, n_jobs=n_jobs)[:height, :width]


def fit_token_block(
    backbone: Backbone, token_grids: Iterable[Array], block_weight: float = 1.0
) -> TokenBlock:
    """Fit to the variation within each of several (h, w, T) grids of tokens.

    `block_weight` is the Euclidean norm of the components' weights.
    """
    covariance = np.zeros((backbone.feature_count,) * 2)
    for grid in token_grids:
        tokens = grid.reshape(-1, grid.shape[2])
        centered = tokens - tokens.mean(axis=0)
        covariance += centered.T @ centered / len(tokens)
    variances, axes = (values[..., ::-1] for values in np.linalg.eigh(covariance))
    weights = (variances[:_COMPONENT_COUNT].clip(0) + 1e-9) ** _VARIANCE_EXPONENT
    weights *= block_weight / np.linalg.norm(weights)
    return TokenBlock(
        backbone,
        np.ascontiguousarray(axes.T[:_COMPONENT_COUNT], np.float32),
        weights.astype(np.float32),
    )
