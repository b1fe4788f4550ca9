"""Training images, cached on disk so that several passes hold one at a time in memory."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.io.channels import ChannelSelection
from topotex.io.image import Image, ImageLike, as_image
from topotex.preprocessing.intensity import get_distinct_channels
from topotex.preprocessing.scribbles import ScribblePixels, extract_scribble_pixels
from topotex.segmentation.bit_depth import detect_full_scale, reduce_to_8_bit


@dataclass(frozen=True)
class TrainingSample:
    """One scribbled image."""

    cache_path: Path
    header: Image  # The image's metadata, with a single pixel.
    classes: Array  # The label values that `scribbles.class_indices` refer to.
    scribbles: ScribblePixels
    digest: str  # Of the pixels and scribbles.
    channels: ChannelSelection = field(default_factory=ChannelSelection)

    def load_image(self) -> Image:
        with np.load(self.cache_path) as archive:
            image = replace(self.header, pixels=archive["pixels"], mask=archive.get("mask"))
        return self.channels.apply(image)

    def reindex_classes(self, classes: Array) -> TrainingSample:
        """Return the sample with class indices into `classes`, a superset of its own."""
        indices = np.searchsorted(classes, self.classes)[self.scribbles.class_indices]
        scribbles = self.scribbles._replace(class_indices=indices, class_count=len(classes))
        return replace(self, classes=classes, scribbles=scribbles)


def cache_training_samples(
    images: Iterable[ImageLike],
    scribbles: Iterable[Array],
    masks: Iterable[Array | None] | None,
    cache_directory: Path,
) -> list[TrainingSample]:
    """Write each image that has scribbles to `cache_directory`.

    The samples are sorted by content, so their order in `images` does not affect the model. The
    first has the most labels and scribbled pixels, and serves as the reference for intensities.
    """
    mask_iterator, samples = iter(() if masks is None else masks), []
    for index, (source, scribble_map) in enumerate(zip_longest(images, scribbles)):
        if source is None or scribble_map is None:
            raise TopotexError(
                "images and scribbles must have the same length, "
                f"but {'images' if source is None else 'scribbles'} has only {index} items"
            )
        image = as_image(source, next(mask_iterator, None))
        classes, seeds = extract_scribble_pixels(scribble_map, image.pixels.shape, image.mask)
        if len(classes):
            samples.append(_cache_sample(image, classes, seeds, cache_directory / f"{index}.npz"))
    samples.sort(key=lambda s: (-len(s.classes), -len(s.scribbles.y), s.digest))
    channels = ChannelSelection.from_images(sample.header for sample in samples)
    return [replace(sample, channels=channels) for sample in samples]


def _cache_sample(
    image: Image, classes: Array, seeds: ScribblePixels, path: Path
) -> TrainingSample:
    if full_scale := detect_full_scale([image]):
        image = reduce_to_8_bit(image, full_scale) or image
    if image.mask is None:
        np.savez(path, pixels=image.pixels)
    else:
        np.savez(path, pixels=image.pixels, mask=image.mask)
    digest, pixels = hashlib.sha256(), get_distinct_channels(image)
    for values in (seeds.y, seeds.x, classes[seeds.class_indices].astype(np.int64), pixels):
        digest.update(np.ascontiguousarray(values).data)
    header = replace(image, pixels=image.pixels[:1, :1].copy(), mask=None)
    return TrainingSample(path, header, classes, seeds, digest.hexdigest())
