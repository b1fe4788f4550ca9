"""Compare the label file of an image with its ground truth."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from topotex.io.annotation_files import find_annotated_pages, prefix_errors
from topotex.io.colors import ColorLegend
from topotex.io.discovery import make_absolute
from topotex.io.geojson import is_geojson
from topotex.io.image import Image
from topotex.io.lazy_image import LazyImage
from topotex.io.pixel_grid import PixelGrid
from topotex.io.read_options import ReadOptions
from topotex.io.reader import ImageFile
from topotex.io.truth import read_truth, validate_truth_values
from topotex.measure.fractions import Confusion, count_confusion, measure_areas
from topotex.measure.label_sources import LabelFile, extract_labels
from topotex.preprocessing.tiling import plan_tiles
from topotex.workflows.batch.journal import JsonObject
from topotex.workflows.segment.outputs import LabelSchema
from topotex.workflows.segment.table import serialize_confusion

_TILE_SIZE = 3072  # Pixels. An image with a larger area than one tile is scored in tiles.
_SAMPLE_SIZE = 10**6  # Pixels of a tiled image on which the truth's numbering is checked.


@dataclass(frozen=True)
class GroundTruth:
    """The truth file of each image that has one, and an optional map from its values to labels."""

    paths: Mapping[Path, Path] = field(default_factory=dict)  # By image path.
    label_map: Mapping[Any, int] | None = None

    @cached_property
    def _paths_by_absolute_path(self) -> dict[Path, Path]:
        return {make_absolute(image): Path(file) for image, file in self.paths.items()}

    def score_rows(
        self,
        image_path: Path,
        labels_path: Path,
        rows: Sequence[JsonObject],
        read_options: ReadOptions,
        schema: LabelSchema,
    ) -> list[Any] | None:
        """Return the serialized confusion of each row, with None for a page without truth."""
        if (truth_path := self._paths_by_absolute_path.get(make_absolute(image_path))) is None:
            return None
        scores: list[Any] = [None] * len(rows)
        is_stack = "page" in rows[0]
        with ImageFile(image_path) as file, ImageFile(labels_path) as labels_file:
            for index in find_annotated_pages(truth_path, image_path) if is_stack else [None]:
                row = rows[index or 0]
                page, level = row.get("page", read_options.page), row.get("level", 0)
                options = replace(read_options, mask=None, page=page, level=level)
                source = LazyImage.open_file(file, options)
                labels = LabelFile(labels_path, index, lambda _: labels_file)
                confusion = self._compare_page(
                    truth_path, source, labels, schema, row["data_bar_row_count"]
                )
                scores[index or 0] = serialize_confusion(confusion)
        return scores

    def _compare_page(
        self,
        truth_path: Path,
        source: LazyImage,
        labels: LabelFile,
        schema: LabelSchema,
        data_bar_row_count: int,
    ) -> Confusion:
        pixel_count, grid = math.prod(source.shape), PixelGrid.from_image(source)
        is_tiled = pixel_count > _TILE_SIZE**2 and _supports_tiles(truth_path, source)
        # One tile does not show which values a raster uses, so they are checked after the last.
        is_check_deferred = is_tiled and not self.label_map and not is_geojson(truth_path)
        read_tile = partial(
            read_truth,
            truth_path,
            legend=ColorLegend(schema.colors, schema.names),
            classes=schema.classes,
            label_map={0: 0} if is_check_deferred else self.label_map,
        )
        confusion, values, samples = Confusion(), set[int](), []
        for tile in plan_tiles(source.shape, 0, 1, _TILE_SIZE if is_tiled else max(source.shape)):
            predicted = extract_labels(labels.read_region(tile.core))
            # The truth is placed by the image's geometry, so the specimen is not decoded.
            geometry = Image(
                predicted,
                path=source.path,
                geotags=source.geotags,
                page=source.page,
                level=source.read_options.level,
                origin=grid.crop_region(tile.core).origin,
                downsample_factor=source.downsample_factor,
                data_bar_row_count=0 if is_tiled else data_bar_row_count,
            )
            truth = read_tile(geometry, predicted=predicted, box=tile.core if is_tiled else None)
            confusion += count_confusion(predicted, truth)
            if is_check_deferred:
                values.update(measure_areas(truth).pixels, [] if truth.all() else [0])
                stride = math.ceil(pixel_count / _SAMPLE_SIZE)
                samples.append(np.stack([truth.flat[::stride], predicted.flat[::stride]]))
        if nonzero_values := sorted(values - {0}):
            truth, predicted = np.hstack(samples)
            with prefix_errors("labels", truth_path):
                validate_truth_values(truth, nonzero_values, 0 in values, schema.classes, predicted)
        return confusion


def _supports_tiles(truth_path: Path, source: LazyImage) -> bool:
    """Return whether a region of the truth has the same labels whatever the rest contains."""
    if is_geojson(truth_path):
        return True
    with ImageFile(truth_path) as file:
        info = file.get_page_info(page := source.page if file.page_count > 1 else None)
        if not info.supports_regions or info.shape != source.shape:
            return False
        raster = file.read_raster(page, (slice(1), slice(1)))
    return raster.label_names is not None or (raster.values.ndim == 2 and raster.palette is None)
