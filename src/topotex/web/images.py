"""Caches of the most recently opened image and of the structures computed from it."""

import math
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import convert_to_gray
from topotex._core.errors import TopotexError
from topotex.io.digests import compute_json_digest
from topotex.io.image import Image, as_image
from topotex.io.lazy_image import LARGE_PIXEL_COUNT
from topotex.morphology.tree import TreeOfShapes, tree_of_shapes
from topotex.segmentation.segmenter import Segmenter
from topotex.web.cache import SingleEntryCache
from topotex.web.image_directory import ImageDirectory
from topotex.web.stores.exclusions import ExclusionStore
from topotex.web.stores.settings import SettingsStore
from topotex.web.stores.workspace import get_file_version


class PageReference(NamedTuple):
    """One page of a served image."""

    key: str
    page: int


class ImageCache:
    """Opens pages, and caches the last one with its segmenter and tree of shapes."""

    def __init__(
        self, directory: ImageDirectory, settings: SettingsStore, exclusions: ExclusionStore
    ) -> None:
        self._directory, self._settings, self._exclusions = directory, settings, exclusions
        self._source_image = SingleEntryCache[Image]()
        self._image = SingleEntryCache[Image]()
        self._segmenter = SingleEntryCache[Segmenter]()
        self._tree = SingleEntryCache[TreeOfShapes]()

    def get_settings_version(self) -> str:
        return compute_json_digest(self._settings.serialize_settings())[:8]

    def get_version(self, key: str) -> str:
        """Return a string that changes with the image's file and with the read settings."""
        return f"{get_file_version(self._directory.get_path(key))}-{self.get_settings_version()}"

    def get_cache_key(self, reference: PageReference) -> tuple[object, ...]:
        """Return a value that changes whenever the result of `get_image` does."""
        key = reference.key
        return reference, self.get_version(key), self._exclusions.get_stroke_ids(key)

    def get_source_image(self, reference: PageReference) -> Image:
        """Return a page without the user's exclusions."""
        key, page = reference
        return self._source_image.get_or_create(
            (reference, self.get_version(key)),
            lambda: self._directory.read_image(key, self._settings.read_options, page),
        )

    def _apply_exclusions(self, key: str, image: Image) -> Image:
        return as_image(image, self._exclusions.compute_mask(key, image.shape))

    def get_image(self, reference: PageReference) -> Image:
        """Return a page as it is analyzed, with the exclusions in its mask."""
        return self._image.get_or_create(
            self.get_cache_key(reference),
            lambda: self._apply_exclusions(reference.key, self.get_source_image(reference)),
        )

    def get_previewed_image(self, reference: PageReference) -> Image:
        """Return the same as `get_image`. Raise if its features would exhaust the memory."""
        if (pixel_count := math.prod(self._directory.get_shape(*reference))) > LARGE_PIXEL_COUNT:
            raise TopotexError(
                f"a preview is limited to {LARGE_PIXEL_COUNT:,} pixels, got {pixel_count:,}: "
                "save the image with a pyramid, or use `topotex segment`"
            )
        return self.get_image(reference)

    def read_image(self, reference: PageReference) -> Image:
        """Return the same as `get_image`, without evicting the cached page."""
        key, page = reference
        image = self._directory.read_image(key, self._settings.read_options, page)
        return self._apply_exclusions(key, image)

    def get_segmenter(self, reference: PageReference, method: str) -> Segmenter:
        backbone = self._settings.backbone if method == "extended" else None
        return self._segmenter.get_or_create(
            (self.get_cache_key(reference), method),
            lambda: Segmenter(
                self.get_previewed_image(reference), method=method, backbone=backbone
            ),
        )

    def get_tree(self, reference: PageReference) -> TreeOfShapes:
        def build_tree() -> TreeOfShapes:
            image = self.get_previewed_image(reference)
            gray = convert_to_gray(image.pixels)
            if image.mask is not None:
                gray = np.where(image.mask, gray, gray[image.mask].min() if image.mask.any() else 0)
            return tree_of_shapes(gray)

        return self._tree.get_or_create(self.get_cache_key(reference), build_tree)
