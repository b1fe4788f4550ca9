"""The blocks of "extended" that follow its 2,256 invariant core columns.

`CoarsePatches` and `ChromaPatches` store projections instead of 1,122 raw columns each, so the
bundled projection of `Patches` is frozen with them.
"""

from dataclasses import dataclass

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.features.backbone import Backbone
from topotex.features.image import photometry, pooling
from topotex.features.image.blankness import compute_blankness
from topotex.features.image.blocks import (
    Block,
    FeatureContext,
    compute_patch_matrix,
    create_pyramid,
)
from topotex.features.image.projections import load_bundled_projection
from topotex.preprocessing.illumination import normalize_local_contrast
from topotex.preprocessing.intensity import normalize_intensity
from topotex.preprocessing.planes import Planes

_PROJECTED_COLUMN_COUNT = 96
_COARSE_OCTAVE_WEIGHTS = ((1.0, 2.0, 2.0, 2.0), (0.0, 1.0, 2.0, 2.0))  # Of octaves 1 to 4.
_MAX_CHROMA_PIXEL_COUNT = 50_000  # Of the finest octave of chroma patches, to bound their cost.
_CHROMA_PATCH_OCTAVE_COUNT = 2
_MIN_CHROMA_DEVIATION = 1e-3  # In luminance deviations. Less is rounding error.


def _project_patch_columns(columns: Array) -> Array:
    projection = load_bundled_projection("patches")
    return np.asarray(projection.project_rows(columns[None].astype(np.float32))[0])


@dataclass(frozen=True)
class Blankness(Block):
    """1 for an image without structure, and 0 for a texture."""

    name = "blankness"

    def get_column_names(self) -> list[str]:
        return ["value"]

    def compute_subtask(self, context: FeatureContext, subtask_index: int) -> Array:
        return np.array([compute_blankness(context)])


@dataclass(frozen=True)
class Photometric(Block):
    """Brightness, contrast and color, relative to the full scale of the dtype."""

    name = "photometry"

    def get_column_names(self) -> list[str]:
        return list(photometry.COLUMN_NAMES)

    def compute_subtask(self, context: FeatureContext, subtask_index: int) -> Array:
        return photometry.compute_photometric_columns(context.pyramid, context.get_photometry())


@dataclass(frozen=True)
class CoarsePatches(Block):
    """The embedding of `Patches` one to two octaves coarser, from the same Gram matrices."""

    name = "coarse_patches"

    def get_column_names(self) -> list[str]:
        return [str(k) for k in range(_PROJECTED_COLUMN_COUNT)]

    def compute_subtask(self, context: FeatureContext, subtask_index: int) -> Array:
        weights = np.array(_COARSE_OCTAVE_WEIGHTS)
        matrices = [context.get_patch_matrix(octave + 1) for octave in range(weights.shape[1])]
        pooled = np.einsum("go,oij->gij", weights, matrices)
        return _project_patch_columns(pooling.apply_power_normalization(pooled))


@dataclass(frozen=True)
class ChromaPatches(Block):
    """The embedding of the patch statistics of both chroma planes. Zero for grayscale images."""

    name = "chroma_patches"

    def get_column_names(self) -> list[str]:
        return [str(k) for k in range(_PROJECTED_COLUMN_COUNT)]

    def compute_subtask(self, context: FeatureContext, subtask_index: int) -> Array:
        matrices = []
        for chroma_pyramid in context.chroma_pyramids:
            first_octave = 0
            while chroma_pyramid[first_octave].valid_pixel_count > _MAX_CHROMA_PIXEL_COUNT:
                first_octave += 1
            plane, _, mask = chroma_pyramid[first_octave]
            values = plane if mask is None else plane[mask]
            if not values.size or (deviation := values.std()) < _MIN_CHROMA_DEVIATION:
                continue
            standardized = (plane - values.mean()) / deviation * (True if mask is None else mask)
            pyramid = create_pyramid(Planes(standardized, (), mask))
            matrices += [
                compute_patch_matrix(normalize_local_contrast(pyramid, k), pyramid[k].mask)
                for k in range(_CHROMA_PATCH_OCTAVE_COUNT)
            ]
        if not matrices:
            return np.zeros(_PROJECTED_COLUMN_COUNT)
        columns = pooling.apply_power_normalization(np.sum(matrices, axis=0, keepdims=True))
        return _project_patch_columns(np.tile(columns, 2))  # As both the fine and the coarse group.


@dataclass(frozen=True)
class BackboneTokens(Block):
    """The class token and the mean patch token of a pretrained network, each of unit norm.

    `backbone` is None if the block was inferred from rows, which do not identify their network.
    """

    name = "backbone"
    token_size: int
    backbone: Backbone | None

    def get_column_names(self) -> list[str]:
        return [f"{token}.{k}" for token in ("class", "mean") for k in range(self.token_size)]

    def compute_subtask(self, context: FeatureContext, subtask_index: int) -> Array:
        if self.backbone is None:
            raise TopotexError(
                "the classifier was fitted to rows with backbone tokens, but does not record their "
                "network: pass it as backbone= or --backbone"
            )
        planes = normalize_intensity(context.image).clip(0, 1)
        return self.backbone.compute_pooled_tokens(
            planes, context.image.mask, n_jobs=context.thread_count
        ).ravel()
