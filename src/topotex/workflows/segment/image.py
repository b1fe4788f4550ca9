"""Apply a segmentation model to one file: an image, a stack or a slide."""

import math
import tempfile
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any

from topotex._core.errors import TopotexError
from topotex.io.digests import compute_digest
from topotex.io.lazy_image import LazyImage
from topotex.io.page_info import PageInfo
from topotex.io.raster import get_box_shape
from topotex.io.read_options import ReadOptions
from topotex.io.reader import ImageFile
from topotex.measure.fractions import measure_areas
from topotex.segmentation.model import SegmentationModel, get_predictor
from topotex.workflows.batch.job import BatchJob, Resources
from topotex.workflows.batch.journal import JsonObject
from topotex.workflows.segment.outputs import LabelSchema, write_outputs
from topotex.workflows.segment.table import format_row, serialize_values
from topotex.workflows.segment.tiled import (
    BYTES_PER_PIXEL,
    get_label_maps,
    segment_pages,
    segment_tiles,
    select_maps,
)

# Pixels. A larger image is processed in parts, if its format allows that. Slides and maps have
# a lower limit, which keeps their memory use below 1 GB.
_MAX_WHOLE_PIXEL_COUNT = 4096**2
_MAX_WHOLE_SCENE_PIXEL_COUNT = 4_000_000
_MIN_PARALLEL_PAGE_COUNT = 8  # A shorter stack is one task of a batch.
_LEVEL_TOLERANCE = 1.05  # Largest ratio of a level's pixel size to that of the training level.
_PNG_LABEL_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".pgm", ".ppm")
_SCENE_SUFFIXES = (".svs", ".ndpi", ".bif", ".scn", ".qptiff", ".zarr")
_FIXED_SUFFIXES = {"overlays": ".jpg", "probabilities": ".tif", "polygons": ".geojson"}


def exceeds_memory_budget(source: LazyImage) -> bool:
    """Return whether `source` should be processed in tiles or windows."""
    is_pyramid = bool(source.file.get_page_info(source.page).reduced_shapes)
    is_scene = is_pyramid or source.geotags or source.path.suffix.lower() in _SCENE_SUFFIXES
    limit = _MAX_WHOLE_SCENE_PIXEL_COUNT if is_scene else _MAX_WHOLE_PIXEL_COUNT
    return source.info.supports_regions and math.prod(source.shape) > limit


@dataclass(frozen=True)
class SegmentationJob(BatchJob):
    """A model, the options for reading images, and the optional outputs.

    With `tile`, every image whose format allows it is read in tiles of that side. With
    `match_level`, a model that was trained on a reduced pyramid level reads the level of that
    resolution instead of `read_options.level`.
    """

    kind = "segmentation"
    table_name = "fractions.csv"

    model: SegmentationModel
    read_options: ReadOptions = field(default_factory=ReadOptions)
    tile: int | None = None
    _: KW_ONLY
    match_level: bool = True
    probabilities: bool = False
    uncertainty: bool = False
    geojson: bool = False

    def __post_init__(self) -> None:
        get_predictor(self.model)  # Raises if the model is not fitted.
        if self.tile is not None and self.tile < 1:
            raise TopotexError(f"tile must be a positive number of pixels, got {self.tile}")

    @property
    def output_roles(self) -> tuple[str, ...]:
        optional_roles = {
            "probabilities": self.probabilities,
            "uncertainty": self.uncertainty,
            "polygons": self.geojson,
        }
        return "labels", "overlays", *(role for role, is_set in optional_roles.items() if is_set)

    def get_output_suffix(self, role: str, image: Path) -> str:
        if role in _FIXED_SUFFIXES:
            return _FIXED_SUFFIXES[role]
        if image.suffix.lower() not in _PNG_LABEL_SUFFIXES:
            return ".tif"
        with ImageFile(image) as file:
            return ".tif" if file.page_count > 1 and self.read_options.page is None else ".png"

    def serialize_settings(self) -> JsonObject:
        with tempfile.TemporaryDirectory() as temporary_directory:
            self.model.save(model_path := Path(temporary_directory, "model"))
            model_digest = compute_digest(model_path)
        classes, names, colors = LabelSchema.from_model(self.model)
        return {
            "model": model_digest,
            "classes": classes,
            "label_names": names,
            "label_colors": colors,
            "tile": self.tile,
            "match_level": self._matches_level(),
        }

    def format_row(self, values: JsonObject, settings: JsonObject, score: Any) -> JsonObject:
        return format_row(values, settings, score)

    def is_tiled(self, image: Path) -> bool:
        if image.suffix.lower() in _PNG_LABEL_SUFFIXES:
            return False
        try:
            with ImageFile(image) as file:
                pages = self._open_pages(file, replace(self.read_options, mask=None))
                return len(pages) >= _MIN_PARALLEL_PAGE_COUNT or self._needs_tiles(pages[0])
        except TopotexError:
            return False  # Processing the image reports the error.

    def estimate_memory(self, image: Path) -> int:
        try:
            with ImageFile(image) as file:
                info = file.get_page_info(self.read_options.page or 0)
                box = info.compute_box(self._select_level(info), self.read_options.region)
        except TopotexError:
            return 0
        return BYTES_PER_PIXEL * math.prod(get_box_shape(box))

    def process_image(
        self, image: Path, outputs: Mapping[str, Path], resources: Resources
    ) -> list[JsonObject]:
        predictor, schema = get_predictor(self.model), LabelSchema.from_model(self.model)
        with ImageFile(image) as file:
            source, *other_pages = pages = self._open_pages(
                file, self.read_options.resolve_mask(image)
            )
            if other_pages:
                if any(page.is_large for page in pages):
                    raise TopotexError(
                        f"the pages of {image} are too large for a stack: select one with --page"
                    )
                return segment_pages(predictor, pages, outputs, schema, resources)
            if self._needs_tiles(source):
                return [segment_tiles(predictor, source, outputs, schema, self.tile, resources)]
            pixels = source.read_image()
        prediction = predictor.predict(pixels, resources.n_jobs, **select_maps(outputs))
        write_outputs(outputs, pixels, get_label_maps(prediction), schema)
        counts = measure_areas(prediction.labels).pixels
        return [serialize_values(pixels, counts, prediction.mean_uncertainty, prediction.novelty)]

    def _needs_tiles(self, source: LazyImage) -> bool:
        is_requested = self.tile is not None and source.info.supports_regions
        return is_requested or exceeds_memory_budget(source)

    def _get_training_factor(self) -> float:
        """Return the downsample factor of the pyramid level that the model was trained on."""
        return get_predictor(self.model).preprocessor.resolution.downsample_factor

    def _matches_level(self) -> bool:
        is_reduced = self._get_training_factor() > 1
        return self.match_level and is_reduced and self.read_options.level == 0

    def _open_pages(self, file: ImageFile, options: ReadOptions) -> list[LazyImage]:
        """Return the selected page, or else every page."""
        is_stack = options.page is None and file.page_count > 1
        pages = []
        for page in range(file.page_count) if is_stack else [options.page]:
            level = self._select_level(file.get_page_info(page))
            pages.append(LazyImage.open_file(file, replace(options, page=page, level=level)))
        return pages

    def _select_level(self, info: PageInfo) -> int:
        """Return the coarsest level that is at least as fine as the training images."""
        if not self._matches_level():
            return self.read_options.level
        pixel_size = self.read_options.pixel_size or info.calibration.pixel_size
        factor = self._get_training_factor()
        if pixel_size and self.model.pixel_size:
            factor = self.model.pixel_size / pixel_size
        levels = range(1, len(info.level_shapes))
        limit = factor * _LEVEL_TOLERANCE
        return max((k for k in levels if max(info.get_downsample_factors(k)) <= limit), default=0)
