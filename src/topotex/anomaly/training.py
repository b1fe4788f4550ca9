"""Fit and cross-validate the experts in two passes over the good images, in bounded memory."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex._core.parallel import ProgressCallback, map_ordered
from topotex.anomaly.blocks import BACKBONE_BLOCK, DEFAULT_BLOCKS, BlockConfig
from topotex.anomaly.cells import CellStatistics, compute_cell_statistics
from topotex.anomaly.experts import (
    ZONE_COUNT,
    CellRows,
    Expert,
    calibrate_distances,
    extract_rows,
    fit_zone_models,
)
from topotex.anomaly.parameters import DetectorParameters, InputFormat, count_valid_pixels
from topotex.features.backbone import Backbone
from topotex.io.image import Image, ImageLike, as_image

_FOLD_COUNT = 4
_MIN_SAMPLE_COUNT = 4  # Fewer images are split into quadrants, to have samples to hold out.
_MIN_SIDE = 16  # Pixels.
_ROWS_PER_ZONE = 8000  # For each block, over all images.
_MAX_CACHE_BYTES = 300 << 20  # Of statistics that the first pass keeps for the second.


class _SampleSummary(NamedTuple):
    input_format: InputFormat
    area: int  # Unmasked pixels.
    dtype_name: str
    brightness: float
    rows: list[CellRows]  # By block.


def fit_parameters(
    images: Sequence[ImageLike],
    backbone: Backbone | None,
    n_jobs: int | None,
    progress: ProgressCallback | None,
) -> DetectorParameters:
    """Sample cells and fit in the first pass; score each image, held out, in the second."""
    samples = images if len(images) >= _MIN_SAMPLE_COUNT else _split_into_quadrants(images)
    sample_count = len(samples)
    input_format = InputFormat.from_image(as_image(samples[0]))
    blocks = (*DEFAULT_BLOCKS, BACKBONE_BLOCK) if backbone else DEFAULT_BLOCKS
    cached_statistics: dict[int, CellStatistics] = {}
    byte_counts: list[int] = []

    def run_pass[Result](number: int, function: Callable[[Image, int], Result]) -> list[Result]:
        def process_sample(index: int) -> Result:
            return function(input_format.conform_image(as_image(samples[index])), index)

        results = []
        for result in map_ordered(process_sample, range(sample_count), n_jobs):
            results.append(result)
            if progress is not None:
                progress(number * sample_count + len(results), 2 * sample_count)
        return results

    def summarize_sample(image: Image, index: int) -> _SampleSummary:
        statistics = compute_cell_statistics(image, backbone)
        byte_counts.append(sum(array.nbytes for array in statistics))
        if sum(byte_counts) <= _MAX_CACHE_BYTES:
            cached_statistics[index] = statistics
        generator, quota = np.random.default_rng(index), max(_ROWS_PER_ZONE // sample_count, 1)
        rows = [_sample_rows(extract_rows(statistics, b)[0], quota, generator) for b in blocks]
        area, brightness = count_valid_pixels(image), float(statistics.brightness)
        return _SampleSummary(
            InputFormat.from_image(image), area, image.pixels.dtype.name, brightness, rows
        )

    summaries = run_pass(0, summarize_sample)
    formats = [summary.input_format for summary in summaries]
    # The second pass validates every image against these values.
    input_format = input_format._replace(
        channel_count=max(other.channel_count for other in formats),
        pixel_size=next((other.pixel_size for other in formats if other.pixel_size), None),
    )
    # Neighbors in a sequence are often alike, as views of one part, so they share a fold.
    folds = np.arange(sample_count) * _FOLD_COUNT // sample_count
    experts_by_block = [
        _cross_fit_expert(config, [summary.rows[index] for summary in summaries], folds)
        for index, config in enumerate(blocks)
    ]
    experts, *experts_by_fold = zip(*experts_by_block, strict=True)
    parameters = DetectorParameters(
        input_format,
        backbone,
        experts,
        held_out_scores=np.empty(0),
        reference_area=max(summary.area for summary in summaries),
        brightness_ranges=_collect_brightness_ranges(summaries),
    )

    def score_sample(image: Image, index: int) -> float:
        statistics = cached_statistics.pop(index, None) or compute_cell_statistics(image, backbone)
        held_out = parameters._replace(experts=experts_by_fold[folds[index]])
        return float(held_out.score_pixels(image, statistics).max())

    return parameters._replace(held_out_scores=np.array(run_pass(1, score_sample)))


def _collect_brightness_ranges(summaries: list[_SampleSummary]) -> dict[str, tuple[float, float]]:
    ranges: dict[str, tuple[float, float]] = {}
    for summary in summaries:
        low, high = ranges.get(summary.dtype_name, (np.inf, 0))
        ranges[summary.dtype_name] = min(low, summary.brightness), max(high, summary.brightness)
    return ranges


def _split_into_quadrants(images: Sequence[ImageLike]) -> list[Image]:
    quadrants = []
    for image in map(as_image, images):
        halves = [(slice(length // 2), slice(length // 2, None)) for length in image.shape]
        if min(image.shape) >= 2 * _MIN_SIDE:
            regions = (image.read_region((y, x)) for y in halves[0] for x in halves[1])
            quadrants += [region for region in regions if count_valid_pixels(region)]
    if len(quadrants) < _MIN_SAMPLE_COUNT:
        raise TopotexError(
            f"fitting needs {_MIN_SAMPLE_COUNT} good images, or one of at least "
            f"{2 * _MIN_SIDE}x{2 * _MIN_SIDE} pixels with unmasked pixels in every quadrant"
        )
    return quadrants


def _sample_rows(rows: CellRows, zone_quota: int, generator: np.random.Generator) -> CellRows:
    order = generator.permutation(len(rows.zones))
    zones = rows.zones[order]
    return rows.select_rows(
        np.concatenate([order[zones == zone][:zone_quota] for zone in range(ZONE_COUNT)])
    )


def _cross_fit_expert(
    config: BlockConfig, rows_by_sample: Sequence[CellRows], folds: Array
) -> list[Expert]:
    """Return the expert fitted on all samples, then one for each fold that omits that fold."""
    rows = CellRows(*map(np.concatenate, zip(*rows_by_sample, strict=True)))
    row_folds = np.repeat(folds, [len(sample.zones) for sample in rows_by_sample])
    models = [fit_zone_models(rows, config.prototype_count)]
    distances = np.empty(len(row_folds))
    for fold in range(_FOLD_COUNT):
        is_held_out = row_folds == fold
        models.append(fit_zone_models(rows.select_rows(~is_held_out), config.prototype_count))
        distances[is_held_out] = models[-1].compute_distances(rows.select_rows(is_held_out))
    quantiles = calibrate_distances(distances, rows, config.border_width)
    return [Expert(config, model, quantiles) for model in models]
