"""Classify the tiles of image files, and write class maps, probabilities, overlays and tables."""

import math
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from topotex._core.errors import TopotexError
from topotex.classification.classifier import TextureClassifier
from topotex.classification.tile_map import TileMap, classify_tiles, get_label_names
from topotex.features.image.selection import list_page_options
from topotex.io.digests import compute_digest
from topotex.io.lazy_image import LazyImage, is_large
from topotex.io.output_guard import record_output_files, validate_output_files
from topotex.io.page_info import PageInfo
from topotex.io.probabilities import open_probability_writer
from topotex.io.raster import Calibration
from topotex.io.read_options import ReadOptions
from topotex.io.reader import ImageFile
from topotex.io.tables import write_csv
from topotex.reporting.overlays import write_overlay
from topotex.workflows.batch.job import BatchJob, Resources
from topotex.workflows.batch.journal import JsonObject
from topotex.workflows.page_writer import open_page_writer
from topotex.workflows.segment.table import format_row


@dataclass(frozen=True)
class TileClassificationJob(BatchJob):
    """A classifier, with the tile size and the options for reading the images."""

    kind = "tile classification"
    table_name = "fractions.csv"

    classifier: TextureClassifier
    tile_size: int
    read_options: ReadOptions

    @property
    def output_roles(self) -> tuple[str, ...]:
        return "labels", "probabilities", "overlays"

    def get_output_suffix(self, role: str, image: Path) -> str:
        return ".jpg" if role == "overlays" else ".tif"

    def is_tiled(self, image: Path) -> bool:
        return is_large(image, self.read_options.page)

    def serialize_settings(self) -> JsonObject:
        with tempfile.TemporaryDirectory() as temporary_directory:
            self.classifier.save(model_path := Path(temporary_directory, "model"))
            model_digest = compute_digest(model_path)
        names = get_label_names(self.classifier)
        return {
            "model": model_digest,
            "tile": self.tile_size,
            "classes": list(names),
            "label_names": {str(label): name for label, name in names.items()},
        }

    def process_image(
        self, image: Path, outputs: Mapping[str, Path], resources: Resources
    ) -> list[JsonObject]:
        with ImageFile(image) as file, ExitStack() as stack:
            selection = self.classifier.input_selection_.resolve_page(file, self.read_options)
            pages = [LazyImage.open_file(file, o) for o in list_page_options(file, selection)]
            append_map = _open_map_writers(stack, self, pages, outputs) if outputs else None
            rows: list[JsonObject] = []
            for page in pages:
                tile_map = classify_tiles(
                    page, self.classifier, self.tile_size, **resources._asdict()
                )
                if append_map is not None:
                    append_map(tile_map)
                    if not rows:
                        _write_map_overlay(outputs["overlays"], tile_map)
                page_key = {"page": page.page} if len(pages) > 1 else {}
                rows.append(page_key | _serialize_counts(tile_map, page))
        return rows

    def format_row(self, values: JsonObject, settings: JsonObject, score: Any) -> JsonObject:
        return format_row(values, settings, score) | {
            "classified_tiles": values["classified_tile_count"],
            "blank_tiles": values["blank_tile_count"],
            "masked_tiles": values["masked_tile_count"],
        }


def classify_tiles_of_file(
    job: TileClassificationJob,
    image: Path,
    output: Path | None,
    resources: Resources,
    other_inputs: Iterable[Path | None] = (),
) -> tuple[list[JsonObject], dict[str, Path]]:
    """Write the class map `output`, and the other files beside it. Return the rows and paths."""
    if output is None:
        return job.process_image(image, {}, resources), {}
    images = {
        "labels": output,
        "probabilities": output.with_name(f"{output.stem}-probabilities.tif"),
        "overlays": output.with_name(f"{output.stem}-overlay.png"),
    }
    table = output.with_name(f"{output.stem}-fractions.csv")
    validate_output_files(
        [*((path, "image") for path in images.values()), (table, "table")],
        [*job.list_input_paths(image, job.read_options), *other_inputs],
    )
    rows, settings = job.process_image(image, images, resources), job.collect_settings()
    record_output_files(images.values(), {"image": image, **settings})
    records = [
        {"image": image, "page": values.get("page"), **job.format_row(values, settings, None)}
        for values in rows
    ]
    columns = [key for key in records[0] if any(record[key] is not None for record in records)]
    write_csv(table, columns, [[record[key] for key in columns] for record in records])
    return rows, images | {"table": table}


def validate_map_path(path: Path) -> bool:
    """Return whether `path` names one class map, not a results directory. Refuse other files."""
    if path.is_dir() or not path.suffix:
        return False
    if path.suffix.lower() not in (".tif", ".tiff", ".png"):
        raise TopotexError(f"with --tile, -o takes a .tif or .png file, or a directory, got {path}")
    return True


def _serialize_counts(tile_map: TileMap, source: LazyImage) -> JsonObject:
    classified_count = int(np.count_nonzero(tile_map.labels))
    blank_count = int(np.count_nonzero(tile_map.is_blank))
    return {
        "pixel_counts": {str(label): count for label, count in tile_map.count_pixels().items()},
        "pixel_size": source.pixel_size,
        "length_unit": source.calibration.length_unit,
        "data_bar_row_count": source.data_bar_row_count,
        "classified_tile_count": classified_count,
        "blank_tile_count": blank_count,
        "masked_tile_count": tile_map.labels.size - classified_count - blank_count,
    }


def _get_map_info(source: LazyImage, tile_size: int) -> PageInfo:
    """Return the shape and calibration of a map with one pixel for each tile of `source`."""
    size, aspect, geotags, _ = source.calibration
    if geotags:
        from topotex.io.geotags import transform_geotags

        geotags = transform_geotags(geotags, (0, 0), (tile_size, tile_size))
    height, width = (math.ceil(side / tile_size) for side in source.shape)
    calibration = Calibration(size and size * tile_size, aspect, geotags)
    return replace(source.info, shape=(height, width), calibration=calibration)


def _open_map_writers(
    stack: ExitStack, job: TileClassificationJob, pages: list[LazyImage], paths: Mapping[str, Path]
) -> Callable[[TileMap], None]:
    """Return a function that appends the labels and the probabilities of one page."""
    infos = [_get_map_info(page, job.tile_size) for page in pages]
    names, classes = get_label_names(job.classifier), list(map(str, job.classifier.classes_))
    append_labels = stack.enter_context(open_page_writer(paths["labels"], infos, names))
    append_probabilities = stack.enter_context(
        open_probability_writer(paths["probabilities"], infos, classes)
    )

    def append_map(tile_map: TileMap) -> None:
        append_labels(tile_map.labels)
        append_probabilities(tile_map.probabilities)

    return append_map


def _write_map_overlay(path: Path, tile_map: TileMap) -> None:
    preview, stride = tile_map.preview, tile_map.preview_stride
    indices = (np.arange(side) * stride // tile_map.tile_size for side in preview.shape)
    write_overlay(path, preview, tile_map.labels[np.ix_(*indices)] * preview.mask)
