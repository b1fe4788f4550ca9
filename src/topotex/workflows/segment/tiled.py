"""Segment a file in parts, with only a few in memory: a large image by tile, a stack by page."""

import math
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex._core.parallel import map_ordered
from topotex.io.image import Image
from topotex.io.labels import TIFF_SUFFIXES, write_labels
from topotex.io.lazy_image import LazyImage
from topotex.io.pixel_grid import PixelGrid
from topotex.io.reader import read_raster
from topotex.measure.fractions import measure_areas
from topotex.preprocessing.tiling import Tile, map_tiles
from topotex.reporting.overlays import render_montage, render_overlay, write_image, write_overlay
from topotex.segmentation.predictor import Prediction, Predictor
from topotex.workflows.batch.job import MEMORY_BUDGET, Resources, limit_thread_count
from topotex.workflows.batch.journal import JsonObject
from topotex.workflows.segment.outputs import LabelMaps, LabelSchema, OutputPaths, stream_outputs
from topotex.workflows.segment.table import serialize_values

BYTES_PER_PIXEL = 115  # Peak memory for segmenting an image or a page whole.

_DEFAULT_TILE_THREAD_COUNT = 2  # Concurrent tiles, which keep the process below 1 GB.
_MAX_PREVIEW_SIDE = 2048  # Pixels along the longer axis of the overlay.
_MAX_MONTAGE_PAGE_COUNT = 36  # The overlay of a longer stack shows evenly spaced pages.


def select_maps(outputs: OutputPaths) -> dict[str, Any]:
    """Return the keyword arguments with which a predictor computes the maps in `outputs`."""
    return {role: role in outputs for role in ("probabilities", "uncertainty")}


def get_label_maps(prediction: Prediction) -> LabelMaps:
    return LabelMaps(prediction.labels, prediction.probabilities, prediction.uncertainty)


def _select_untiled_outputs(outputs: OutputPaths) -> OutputPaths:
    """Return the raster outputs whose format cannot be written in parts."""
    return {
        role: path
        for role, path in outputs.items()
        if role in ("labels", "uncertainty") and path.suffix.lower() not in TIFF_SUFFIXES
    }


def _validate_tiff_outputs(outputs: OutputPaths, description: str) -> None:
    for path in _select_untiled_outputs(outputs).values():
        raise TopotexError(f"cannot write {path}: {description} needs a .tif file")


def segment_tiles(
    predictor: Predictor,
    source: LazyImage,
    outputs: OutputPaths,
    schema: LabelSchema,
    tile_size: int | None,
    resources: Resources,
) -> JsonObject:
    """Write tiled outputs and a subsampled overlay, and return the image's values."""
    if source.is_large:
        _validate_tiff_outputs(outputs, "an image of this size")
    tiles, grid = predictor.plan_tiles(source, tile_size), PixelGrid.from_image(source)
    stride = math.ceil(max(source.shape) / _MAX_PREVIEW_SIDE)
    predict_region = partial(
        predictor.predict_region, predictor.measure_image(source), **select_maps(outputs)
    )
    pixel_counts, uncertainty_sum, novelty = Counter[int](), 0.0, None
    preview_rows: dict[int, list[tuple[Array, Array]]] = {}

    def generate_parts() -> Iterator[tuple[LabelMaps, PixelGrid]]:
        nonlocal uncertainty_sum, novelty
        segment_tile = partial(_segment_tile, predict_region, stride)
        n_jobs, executor, progress = resources
        n_jobs = limit_thread_count(n_jobs, _DEFAULT_TILE_THREAD_COUNT)
        for tile, (prediction, counts, preview) in map_tiles(
            segment_tile, source, tiles, n_jobs=n_jobs, executor=executor, progress=progress
        ):
            if counts:
                pixel_counts.update(counts)
                uncertainty_sum += prediction.mean_uncertainty * sum(counts.values())
                novelty = prediction.novelty
            preview_rows.setdefault(tile.core[0].start, []).append(preview)
            yield get_label_maps(prediction), grid.crop_region(tile.core)

    tile_size = max(span.stop for span in tiles[0].core)
    with tempfile.TemporaryDirectory() as directory:
        tiffs = {role: Path(directory, f"{role}.tif") for role in _select_untiled_outputs(outputs)}
        stream_outputs({**outputs, **tiffs}, [source.info], generate_parts(), schema, tile_size)
        for role, path in tiffs.items():
            values = read_raster(path, None).values
            if role == "labels":
                like = source.read_region((slice(1), slice(1)))  # It has the calibration.
                write_labels(outputs[role], values, like, names=schema.names, colors=schema.colors)
            else:
                write_image(outputs[role], values)
    pixels, labels = (
        np.vstack([np.hstack([preview[k] for preview in row]) for row in preview_rows.values()])
        for k in range(2)
    )
    write_overlay(outputs["overlays"], Image(pixels, labels != 0), labels, schema.colors)
    uncertainty = uncertainty_sum / max(pixel_counts.total(), 1)
    return serialize_values(source, pixel_counts, uncertainty, novelty)


def _segment_tile(
    predict_region: partial[Prediction], stride: int, region: Image, tile: Tile
) -> tuple[Prediction, dict[int, int], tuple[Array, Array]]:
    prediction = predict_region(region, tile)
    samples = tuple(slice(-span.start % stride, None, stride) for span in tile.core)
    preview = region.pixels[tile.inner][samples].copy(), prediction.labels[samples].copy()
    return prediction, measure_areas(prediction.labels).pixels, preview


def segment_pages(
    predictor: Predictor,
    pages: Sequence[LazyImage],
    outputs: OutputPaths,
    schema: LabelSchema,
    resources: Resources,
) -> list[JsonObject]:
    """Write a stack for each output and a montage as the overlay, and return each page's values."""
    _validate_tiff_outputs(outputs, "a stack")
    shown_pages = range(0, len(pages), math.ceil(len(pages) / _MAX_MONTAGE_PAGE_COUNT))
    preview_side = _MAX_PREVIEW_SIDE // math.ceil(math.sqrt(len(shown_pages)))
    segment_page = partial(_segment_page, predictor, select_maps(outputs), schema, preview_side)
    rows: list[JsonObject] = []
    previews: dict[str, Array] = {}

    def generate_parts() -> Iterator[tuple[LabelMaps, PixelGrid]]:
        page_bytes = BYTES_PER_PIXEL * max(math.prod(page.shape) for page in pages)
        n_jobs = limit_thread_count(resources.n_jobs, MEMORY_BUDGET // page_bytes)
        results = map_ordered(segment_page, pages, n_jobs, resources.executor)
        for index, (maps, values, preview) in enumerate(results):
            rows.append({"page": index} | values)
            if index in shown_pages:
                previews[f"page {index}"] = preview
            if resources.progress is not None:
                resources.progress(index + 1, len(pages))
            yield maps, PixelGrid.from_image(pages[index])

    stream_outputs(outputs, [page.info for page in pages], generate_parts(), schema)
    write_image(outputs["overlays"], render_montage(previews))
    return rows


def _segment_page(
    predictor: Predictor,
    map_options: dict[str, bool],
    schema: LabelSchema,
    preview_side: int,
    page: LazyImage,
) -> tuple[LabelMaps, JsonObject, Array]:
    try:
        image = page.read_image()
        prediction = predictor.predict(image, 1, **map_options)
    except TopotexError as error:
        raise TopotexError(f"page {page.page} of {page.path}: {error}") from error
    counts = measure_areas(prediction.labels).pixels
    values = serialize_values(image, counts, prediction.mean_uncertainty, prediction.novelty)
    samples = (slice(None, None, math.ceil(max(image.shape) / preview_side)),) * 2
    preview = render_overlay(image.read_region(samples), prediction.labels[samples], schema.colors)
    return get_label_maps(prediction), values, preview
