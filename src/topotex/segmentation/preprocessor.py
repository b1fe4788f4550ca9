"""The conversion of an input image to a model's scale and channels."""

from typing import NamedTuple

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.graph.superpixel_graph import SuperpixelGraph
from topotex.io.channels import ChannelSelection
from topotex.io.image import Image
from topotex.preprocessing.channel_mixing import ChannelMixing
from topotex.preprocessing.intensity import IntensityRange, normalize_intensity
from topotex.preprocessing.tiling import RegionReader
from topotex.segmentation.pixel.expert import get_pixel_scale

_MIN_SCALE, _MAX_SCALE = 1 / 4, 256  # Image pixels per working pixel.
_PIXEL_SIZE_TOLERANCE = 0.02  # Relative difference below which an image is not resampled.


class Resolution(NamedTuple):
    """The size of an image's pixels."""

    pixel_size: float | None  # Micrometers.
    downsample_factor: float = 1.0  # Relative to the first level of the image's pyramid.


def get_resolution(source: RegionReader) -> Resolution:
    """Return the resolution of an image in memory or on disk."""
    return Resolution(source.pixel_size, source.downsample_factor)


class Preprocessor(NamedTuple):
    """Resample and normalize an image to a model's scale and channels."""

    scale: float  # Image pixels per working pixel, at `resolution`.
    resolution: Resolution
    superpixel_sigma: float  # Working pixels.
    channels: ChannelSelection
    channel_count: int  # After the selection.
    mixing: ChannelMixing | None = None
    n_jobs: int | None = 1

    def resolve_scale(self, resolution: Resolution) -> float:
        """Return the working scale for an image with the given `resolution`."""
        expected, actual = self.resolution.pixel_size, resolution.pixel_size
        if expected and actual:
            zoom = expected / actual
            cause = (
                f"pixel size of {actual:g} um is too far from the model's {expected:g} um: "
                "check the units, or use --pixel-size"
            )
        else:
            zoom = self.resolution.downsample_factor / resolution.downsample_factor
            cause = "pyramid level is too far from that of the model's training images"
        if not _MIN_SCALE <= zoom * self.scale <= _MAX_SCALE:
            raise TopotexError(f"the image's {cause}")
        return self.scale * (1 if abs(zoom - 1) < _PIXEL_SIZE_TOLERANCE else zoom)

    def resolve_pixel_scale(self, resolution: Resolution) -> float:
        """Return the downsampling factor of the dense features."""
        return self.resolve_scale(resolution) * get_pixel_scale(self.scale) / self.scale

    def normalize_planes(self, image: Image, intensity_range: IntensityRange | None) -> Array:
        """Return (C, H, W) intensities with the model's channels."""
        return normalize_intensity(image, intensity_range, self.channel_count, n_jobs=self.n_jobs)

    def build_graph(self, image: Image, planes: Array) -> SuperpixelGraph:
        """Return the superpixel graph of the image's normalized `planes` at its working scale."""
        return SuperpixelGraph(
            planes,
            image.mask,
            self.resolve_scale(get_resolution(image)),
            [self.superpixel_sigma],
            self.n_jobs,
            self.mixing,
        )
