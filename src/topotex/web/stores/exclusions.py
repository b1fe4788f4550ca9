"""The pixels that a user excludes from one image or from all, and their export as masks."""

import io
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import PIL.Image

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex._core.parallel import ProgressCallback
from topotex.io.atomic import write_atomically
from topotex.io.digests import compute_json_digest
from topotex.io.read_options import ReadOptions
from topotex.web.annotations import Shape, rasterize_strokes, replay_edits, rescale_stroke
from topotex.web.image_directory import ImageDirectory, decode_key
from topotex.web.stores.edits import EditJournals
from topotex.web.stores.workspace import Workspace


class ExclusionStore:
    """An image's exclusions apply to all of its pages. Shared ones are scaled to each image."""

    def __init__(self, workspace: Workspace, directory: ImageDirectory) -> None:
        self._directory = directory
        self._mask_directory = workspace.root / "masks"
        self.journals = EditJournals(workspace, workspace.root / "exclusions")

    def _list_stroke_ids(self, key: str | None) -> list[str]:
        return [stroke.id for stroke, _ in replay_edits(self.journals.read_edits(key))]

    def get_stroke_ids(self, key: str) -> tuple[str, ...]:
        """Return the ids of the shared strokes and of the image's own, which identify its mask."""
        return (*self._list_stroke_ids(None), *self._list_stroke_ids(key))

    def compute_signature(self) -> str | None:
        """Return a digest of the exclusions of all images, or None if there are none."""
        stroke_ids = [self._list_stroke_ids(key) for key in (None, *self.journals.list_keys())]
        return compute_json_digest(list(filter(None, stroke_ids))) if any(stroke_ids) else None

    def compute_mask(self, key: str, shape: Shape) -> Array | None:
        """Return (H, W) bool, true for the pixels that remain, or None without exclusions."""
        shared_strokes = [
            rescale_stroke(stroke, edit.shape or shape, shape)
            for stroke, edit in replay_edits(self.journals.read_edits(None))
        ]
        additions = replay_edits(self.journals.read_edits(key))
        own_strokes = [stroke for stroke, edit in additions if edit.shape == shape]
        layers = [rasterize_strokes(x, shape) == 0 for x in (shared_strokes, own_strokes) if x]
        return np.logical_and.reduce(layers) if layers else None

    def export_masks(
        self, keys: Sequence[str], options: ReadOptions, progress: ProgressCallback
    ) -> ReadOptions:
        """Write masks/ for `keys`, including the mask of `options`. Return options that use it.

        The masks are below the image directory's name, so that each matches only its own image.
        """
        root = self._directory.root
        affects_all = bool(self._list_stroke_ids(None)) or options.mask is not None
        masked_keys = [k for k in keys if affects_all or self._list_stroke_ids(k)]
        if self.compute_signature() is None:
            masked_keys = []
        own_options = options.resolve_masks([root / decode_key(k) for k in keys])
        shared_contents: dict[Shape, bytes] = {}
        mask_paths = {}  # By image path.
        for done_count, key in enumerate(masked_keys):
            progress(done_count, len(masked_keys))
            try:
                shape = self._directory.get_shape(key, options.page or 0)
                if options.mask is not None or self._list_stroke_ids(key):
                    image_options = own_options[root / decode_key(key)]
                    content = self._encode_mask(key, shape, image_options)
                elif not (content := shared_contents.get(shape, b"")):
                    content = shared_contents[shape] = self._encode_mask(key, shape, options)
            except TopotexError:
                continue  # The image or its mask is unreadable, so it also fails in the batch.
            path = self._mask_directory / root.name.lstrip(".") / f"{decode_key(key)}.png"
            if not path.exists() or path.read_bytes() != content:
                with write_atomically(path) as temporary_path:
                    temporary_path.write_bytes(content)
            mask_paths[root / decode_key(key)] = path
        for path in set(self._mask_directory.rglob("*.png")) - {*mask_paths.values()}:
            path.unlink()
        if not masked_keys:
            return options
        self._mask_directory.mkdir(exist_ok=True)
        options = replace(options, mask=self._mask_directory, require_mask=affects_all)
        for image, resolved in options.resolve_masks(list(own_options)).items():
            if resolved.mask != mask_paths.get(image) and (image in mask_paths or not affects_all):
                raise TopotexError(f"the exclusions of {image} and another file would be confused")
        return options

    def _encode_mask(self, key: str, shape: Shape, options: ReadOptions) -> bytes:
        masks = [np.ones(shape, bool), self.compute_mask(key, shape)]
        if options.mask is not None:
            first_page_options = replace(options, page=options.page or 0, mask_data_bar=False)
            masks.append(self._directory.read_image(key, first_page_options).mask)
        mask = np.logical_and.reduce([mask for mask in masks if mask is not None])
        PIL.Image.fromarray(mask).save(content := io.BytesIO(), "PNG")
        return content.getvalue()
