"""The feature blocks that descriptors concatenate.

Stored indexes and models refer to blocks by name and parameters, so the output of a released block
is frozen and pinned by a test. To change it, add a new block.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from topotex._core.arrays import Array
from topotex._core.cache import KeyedCache
from topotex._core.parallel import map_subtasks
from topotex.features.image import color, patch_attributes, photometry, pooling, shape_attributes
from topotex.features.image.level_lines import LevelLines, QuantizedTree, build_quantized_tree
from topotex.features.image.standardization import standardize_image
from topotex.io.image import Image
from topotex.preprocessing.illumination import normalize_local_contrast
from topotex.preprocessing.planes import Planes
from topotex.preprocessing.pyramid import Pyramid

_PYRAMID_SIGMA = 0.8  # Pixels.
_CHROMA_OCTAVE = 1  # The octave from which color statistics are computed.

_SHAPE_KNOTS = np.array([*shape_attributes.KNOTS.values()], np.float32)
_PATCH_KNOTS = np.array([*patch_attributes.KNOTS.values()], np.float32)


def create_pyramid(planes: Planes) -> Pyramid:
    """Return the pyramid of `planes` that all blocks use."""
    return Pyramid(planes, _PYRAMID_SIGMA, centered=True, chroma_octave=_CHROMA_OCTAVE)


def compute_patch_matrix(plane: Array, mask: Array | None) -> Array:
    """Return the Gram matrix of the patch attributes of a contrast-normalized `plane`."""
    tables = patch_attributes.generate_patch_tables(plane, mask)
    return pooling.compute_gram_matrix(tables, _PATCH_KNOTS)


class FeatureContext:
    """The intermediate results for one image, computed once and shared by blocks and threads."""

    def __init__(self, image: Image, thread_count: int) -> None:
        self.image, self.thread_count = image, thread_count
        planes, self._mean, self._deviation = standardize_image(image, thread_count)
        self.pyramid = create_pyramid(planes)
        _, chroma, mask = self.pyramid[_CHROMA_OCTAVE]
        self.chroma_pyramids = [create_pyramid(Planes(plane, (), mask)) for plane in chroma]
        self._normalized_octaves = KeyedCache[int, Array]()
        self._patch_matrices = KeyedCache[int, Array]()
        self._gradient_energies = KeyedCache[int, float]()
        self._photometry = KeyedCache[None, photometry.Photometry]()
        self._tree = KeyedCache[None, QuantizedTree]()
        self._level_lines = KeyedCache[int, LevelLines]()

    def get_normalized_octave(self, octave: int) -> tuple[Array, Array | None]:
        """Return the luminance of `octave` after local contrast normalization, and its mask."""
        gray = self._normalized_octaves.get_or_create(
            octave, lambda: normalize_local_contrast(self.pyramid, octave)
        )
        return gray, self.pyramid[octave].mask

    def get_patch_matrix(self, octave: int) -> Array:
        """Return the Gram matrix of the patch attributes of luminance in `octave`."""
        return self._patch_matrices.get_or_create(
            octave, lambda: compute_patch_matrix(*self.get_normalized_octave(octave))
        )

    def get_gradient_energies(self, octave_count: int) -> Array:
        """Return the mean squared gradient of luminance in the first `octave_count` octaves."""
        cache = self._gradient_energies
        return np.array(
            [
                cache.get_or_create(octave, self.pyramid[octave].compute_gradient_energy)
                for octave in range(octave_count)
            ]
        )

    def get_photometry(self) -> photometry.Photometry:
        """Return the absolute intensity statistics."""

        def measure_photometry() -> photometry.Photometry:
            energies = self.get_gradient_energies(photometry.LUMINANCE_OCTAVE_COUNT)
            return photometry.measure_photometry(
                self._mean, self._deviation, energies, self.chroma_pyramids
            )

        return self._photometry.get_or_create(None, measure_photometry)

    def get_level_lines(self, min_area: int) -> LevelLines:
        """Return the shapes of at least `min_area` pixels."""
        tree = self._tree.get_or_create(
            None, lambda: build_quantized_tree(self.pyramid[0], self.thread_count)
        )
        return self._level_lines.get_or_create(min_area, lambda: LevelLines(tree, min_area))


@dataclass(frozen=True)
class Block(ABC):
    """A named group of descriptor columns. The dataclass fields are its parameters."""

    name: ClassVar[str]

    @abstractmethod
    def get_column_names(self) -> list[str]: ...

    @property
    def subtask_count(self) -> int:
        """The number of independent subtasks, which may run on separate threads."""
        return 1

    @abstractmethod
    def compute_subtask(self, context: FeatureContext, subtask_index: int) -> Array: ...

    def combine_subtasks(self, results: list[Array]) -> Array:
        """Return the block's columns from the `results` of its subtasks."""
        return results[0]


@dataclass(frozen=True)
class _ShapeHistogram(Block, ABC):
    min_area: int = 6  # Pixels.
    bin_count: int = 25

    def get_column_names(self) -> list[str]:
        return [f"{polarity}.{k}" for polarity in ("dark", "bright") for k in range(self.bin_count)]


@dataclass(frozen=True)
class Elongation(_ShapeHistogram):
    name = "elongation"

    def compute_subtask(self, context: FeatureContext, subtask_index: int) -> Array:
        level_lines = context.get_level_lines(self.min_area)
        return level_lines.compute_polarity_histogram(level_lines.tree.elongation, self.bin_count)


@dataclass(frozen=True)
class Compactness(_ShapeHistogram):
    name = "compactness"

    def compute_subtask(self, context: FeatureContext, subtask_index: int) -> Array:
        level_lines = context.get_level_lines(self.min_area)
        return level_lines.compute_polarity_histogram(level_lines.tree.compactness, self.bin_count)


@dataclass(frozen=True)
class ScaleRatio(_ShapeHistogram):
    name = "scale"
    ancestor_count: int = 3

    def compute_subtask(self, context: FeatureContext, subtask_index: int) -> Array:
        level_lines = context.get_level_lines(self.min_area)
        return level_lines.compute_polarity_histogram(
            level_lines.compute_scale_ratio(self.ancestor_count), self.bin_count
        )


@dataclass(frozen=True)
class Contrast(Block):
    name = "contrast"
    min_area: int = 3  # Pixels.
    bin_count: int = 50
    max_score: float = 5.0  # Standard deviations. The histogram spans plus or minus this.

    def get_column_names(self) -> list[str]:
        return [str(k) for k in range(self.bin_count)]

    def compute_subtask(self, context: FeatureContext, subtask_index: int) -> Array:
        return context.get_level_lines(self.min_area).compute_contrast_histogram(
            self.bin_count, self.max_score
        )


@dataclass(frozen=True)
class Shapes(Block):
    """Second-order statistics of shape attributes, for bright and for dark shapes."""

    name = "shapes"
    octave_weights: tuple[float, ...] = (1.0, 1.0)

    def get_column_names(self) -> list[str]:
        pairs = pooling.get_pair_names(shape_attributes.KNOTS)
        return [f"{polarity}.{pair}" for polarity in ("bright", "dark") for pair in pairs]

    @property
    def subtask_count(self) -> int:
        return len(self.octave_weights)

    def compute_subtask(self, context: FeatureContext, subtask_index: int) -> Array:
        gray, mask = context.get_normalized_octave(subtask_index)
        tables = shape_attributes.generate_shape_tables(gray, mask, context.thread_count)
        pool_tables = partial(pooling.compute_gram_matrix, knots=_SHAPE_KNOTS)
        return np.array(map_subtasks(pool_tables, tables, context.thread_count, gray.size))

    def combine_subtasks(self, results: list[Array]) -> Array:
        return pooling.apply_power_normalization(
            np.einsum("o,opij->pij", self.octave_weights, results)
        )


@dataclass(frozen=True)
class Patches(Block):
    """Second-order statistics of patch attributes, for fine and for coarse octaves."""

    name = "patches"
    fine_weights: tuple[float, ...] = (1.0, 0.5, 0.0, 0.0, 0.0)
    coarse_weights: tuple[float, ...] = (0.0, 1.0, 2.0, 2.0, 2.0)

    def get_column_names(self) -> list[str]:
        pairs = pooling.get_pair_names(patch_attributes.KNOTS)
        return [f"{group}.{pair}" for group in ("fine", "coarse") for pair in pairs]

    @property
    def subtask_count(self) -> int:
        return len(self.fine_weights)

    def compute_subtask(self, context: FeatureContext, subtask_index: int) -> Array:
        return context.get_patch_matrix(subtask_index)

    def combine_subtasks(self, results: list[Array]) -> Array:
        return pooling.apply_power_normalization(
            np.einsum("go,oij->gij", [self.fine_weights, self.coarse_weights], results)
        )


@dataclass(frozen=True)
class Color(Block):
    name = "colour"

    def get_column_names(self) -> list[str]:
        return list(color.COLUMN_NAMES)

    def compute_subtask(self, context: FeatureContext, subtask_index: int) -> Array:
        return color.compute_color_statistics(context.pyramid[_CHROMA_OCTAVE])


@dataclass(frozen=True)
class Coarseness(Block):
    """The square root of each octave's fraction of the total gradient energy."""

    name = "coarseness"
    octave_count: int = 5

    def get_column_names(self) -> list[str]:
        return [f"octave{k}" for k in range(self.octave_count)]

    def compute_subtask(self, context: FeatureContext, subtask_index: int) -> Array:
        energies = context.get_gradient_energies(self.octave_count)
        return np.asarray(np.sqrt(energies / (energies.sum() or 1)))
