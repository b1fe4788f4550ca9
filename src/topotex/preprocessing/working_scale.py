"""The working scale: the largest downsampling factor that preserves the texture."""

import numpy as np
import PIL.Image

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex._core.parallel import map_row_bands
from topotex.preprocessing.chunks import run_on_row_chunks
from topotex.preprocessing.filters import apply_gaussian
from topotex.preprocessing.intensity import generate_golden_sequence
from topotex.preprocessing.scribbles import ScribblePixels

_MAX_OCTAVE_COUNT = 7
_MIN_OCTAVE_SIDE = 12  # Pixels. A smaller octave has no measurable texture.
_PYRAMID_SIGMA = 1.0  # Pixels.
_IMAGE_SAMPLE_COUNT = 8000  # Pixels per image.
_SCRIBBLE_SAMPLE_COUNT = 1000  # Pixels per class.
_MIN_RELATIVE_CURVATURE = 0.4  # Fraction of the peak curvature from which an octave is kept.
_FLAT_CURVATURE = 1e-4  # Normalized intensity. An image with a lower peak is constant.
_DIRECTION_GAINS = (1, 1.5, 1, 1.5)  # Diagonal second differences span a longer distance.
MAX_SCALE = 256  # Image pixels per working pixel.


def validate_scale(scale: float | None) -> float | None:
    """Return `scale`, or raise `TopotexError` if it is out of range."""
    if scale is not None and not 1 <= scale <= MAX_SCALE:
        raise TopotexError(f"scale must be from 1 to {MAX_SCALE}, got {scale}")
    return scale


def resample_planes(planes: Array, scale: float, n_jobs: int | None = 1) -> Array:
    """Resample (C, H, W) `planes` to about (C, H / scale, W / scale) with a Lanczos filter."""
    height, width = (max(round(size / scale), 1) for size in planes.shape[1:])
    if (height, width) == planes.shape[1:]:
        return planes
    narrow = np.empty((planes.shape[1], width), np.float32)
    result = np.empty((len(planes), height, width), np.float32)

    def resize_block(source: Array, target: Array, block: tuple[slice, slice]) -> None:
        size, lanczos = target[block].shape[::-1], PIL.Image.Resampling.LANCZOS
        target[block] = PIL.Image.fromarray(source[block]).resize(size, lanczos)

    def resize_plane(plane: Array, output: Array) -> None:
        run_on_row_chunks(lambda y: resize_block(plane, narrow, np.s_[y, :]), plane.shape, n_jobs)
        map_row_bands(lambda x: resize_block(narrow, output, np.s_[:, x]), narrow.T.shape, n_jobs)

    for plane, output in zip(planes, result, strict=True):
        resize_plane(plane, output)
    return result


class ScaleSpectrum:
    """Curvature per octave, over a whole image and at the scribbles of each class."""

    def __init__(self, gray: Array, mask: Array | None, n_jobs: int | None = 1) -> None:
        self._octaves = [gray]
        while (
            len(self._octaves) < _MAX_OCTAVE_COUNT
            and min(self._octaves[-1].shape) >= 2 * _MIN_OCTAVE_SIDE
        ):
            self._octaves.append(
                apply_gaussian(self._octaves[-1], _PYRAMID_SIGMA, 2, n_jobs=n_jobs)
            )
        y = np.arange(_IMAGE_SAMPLE_COUNT) * len(gray) // _IMAGE_SAMPLE_COUNT
        x = (generate_golden_sequence(_IMAGE_SAMPLE_COUNT) * gray.shape[1]).astype(int)
        valid = np.s_[:] if mask is None else mask[y, x]
        self._image_curvatures = self._compute_curvatures(y[valid], x[valid]).mean(axis=1)
        # Descend from the peak to the first weak octave. Finer octaves contain only noise.
        finest_octave = int(self._image_curvatures.argmax())
        while (
            finest_octave
            and self._image_curvatures[finest_octave - 1]
            >= _MIN_RELATIVE_CURVATURE * self._image_curvatures.max()
        ):
            finest_octave -= 1
        self._finest_octave = finest_octave if self._image_curvatures.max() > _FLAT_CURVATURE else 0

    def select_scale(self, scribble_pixels: ScribblePixels | None = None) -> float:
        """Return the scale of the texture, or a finer one that discriminates the classes."""
        if scribble_pixels is None or not self._finest_octave:
            return 2.0**self._finest_octave
        class_curvatures = []
        for class_index in np.unique(scribble_pixels.class_indices):
            indices = np.flatnonzero(scribble_pixels.class_indices == class_index)
            indices = indices[:: len(indices) // _SCRIBBLE_SAMPLE_COUNT + 1]
            class_curvatures.append(
                self._compute_curvatures(scribble_pixels.y[indices], scribble_pixels.x[indices])
            )
        if len(class_curvatures) == 1:
            class_curvatures.append(
                np.broadcast_to(self._image_curvatures[:, None], class_curvatures[0].shape)
            )
        high, low = np.max(class_curvatures, axis=0), np.min(class_curvatures, axis=0)
        is_discriminative = np.sqrt(high**2 - low**2) >= _MIN_RELATIVE_CURVATURE * max(
            high.max(), self._image_curvatures.max()
        )
        return 2.0 ** min(
            [self._finest_octave, *np.flatnonzero(is_discriminative.any(axis=1)).tolist()]
        )

    def _compute_curvatures(self, y: Array, x: Array) -> Array:
        """Return the (octave count, 4) L4 norms of the second differences in four directions.

        Unlike the L2 norm, the L4 norm responds to sparse edges and particles.
        """
        result = np.zeros((len(self._octaves), 4))
        dy, dx = np.array([[[0], [1], [1], [1]], [[1], [1], [0], [-1]]])
        for octave, plane in enumerate(self._octaves):
            if min(plane.shape) < 3 or not len(y):
                break
            rows = (y >> octave).clip(1, len(plane) - 2)
            flat_indices = rows * plane.shape[1] + (x >> octave).clip(1, plane.shape[1] - 2)
            offsets = dy * plane.shape[1] + dx
            differences = (
                plane.take(flat_indices + offsets)
                + plane.take(flat_indices - offsets)
                - 2 * plane.take(flat_indices)
            )
            differences *= differences
            result[octave] = np.einsum("dn,dn->d", differences, differences) / len(y)
        return result**0.25 / _DIRECTION_GAINS
