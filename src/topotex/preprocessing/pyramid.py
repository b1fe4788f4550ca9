"""The Gaussian pyramid."""

from topotex._core.arrays import Array
from topotex._core.cache import KeyedCache
from topotex.preprocessing.filters import apply_gaussian, upsample_bilinear
from topotex.preprocessing.planes import Planes

_MIN_COVERAGE = 0.45  # Valid fraction of its filter support above which a coarse pixel is valid.


class Pyramid:
    """A lazy, thread-safe Gaussian pyramid. ``pyramid[k]`` is downsampled by ``2**k``.

    Parameters
    ----------
    planes : Planes
        Octave 0. With a mask, smoothing is a normalized convolution over the valid pixels.
    sigma : float
        Standard deviation of the anti-aliasing filter, in pixels of the finer octave.
    centered : bool
        If True, the pyramid commutes with flips and 90-degree rotations. If False, pixel ``i`` of
        octave ``k`` is at pixel ``i * 2**k``, so it commutes with crops aligned to that grid.
    chroma_octave : int, optional
        The only octave that retains chroma, to save time and memory. By default all do.
    """

    def __init__(
        self,
        planes: Planes,
        sigma: float,
        *,
        centered: bool = False,
        chroma_octave: int | None = None,
    ) -> None:
        self._sigma, self._centered, self._chroma_octave = sigma, centered, chroma_octave
        self._octaves = KeyedCache[int, Planes]()
        first_lazy_octave = (chroma_octave or 0) if planes.chroma else 0
        for octave in range(first_lazy_octave):
            self._store_octave(octave, planes._replace(chroma=()))
            planes = self.downsample_planes(planes)
        self._store_octave(first_lazy_octave, planes)

    def __getitem__(self, octave: int) -> Planes:
        return self._octaves.get_or_create(octave, lambda: self._compute_octave(octave))

    def downsample_planes(self, planes: Planes) -> Planes:
        """Return `planes` downsampled by one octave with this pyramid's filter."""
        outputs = [self._decimate_plane(plane) for plane in (planes.gray, *planes.chroma)]
        mask = None
        if planes.mask is not None:
            coverage = self._decimate_plane(planes.mask)
            mask = coverage > _MIN_COVERAGE
            gain = mask / coverage.clip(_MIN_COVERAGE)
            outputs = [plane * gain for plane in outputs]
        return Planes(outputs[0], tuple(outputs[1:]), mask)

    def upsample_plane(self, plane: Array, source_octave: int, target_octave: int = 0) -> Array:
        """Interpolate `plane` from the grid of `source_octave` to that of `target_octave`."""
        shape, factor = self[target_octave].gray.shape, 2 ** (source_octave - target_octave)
        return upsample_bilinear(plane, shape, factor, centered=self._centered)

    def _store_octave(self, octave: int, planes: Planes) -> None:
        self._octaves.get_or_create(octave, lambda: planes)

    def _compute_octave(self, octave: int) -> Planes:
        finer = self[octave - 1]
        keep_chroma = self._chroma_octave is None
        return self.downsample_planes(finer if keep_chroma else finer._replace(chroma=()))

    def _decimate_plane(self, plane: Array) -> Array:
        return apply_gaussian(plane, self._sigma, 2, self._centered)
