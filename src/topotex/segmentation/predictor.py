"""Inference with a trained model, on a whole image or tile by tile."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from operator import call
from typing import Any, NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex._core.blas import limit_blas_threads
from topotex._core.parallel import map_subtasks, resolve_thread_count
from topotex.features.pixel import dense
from topotex.features.pixel.dense import DenseFeatures, PixelGrid, sample_pixels
from topotex.features.pixel.tokens import TokenBlock, compute_token_grid
from topotex.features.region import responses
from topotex.io.image import Image
from topotex.preprocessing.intensity import IntensityRange
from topotex.preprocessing.tiling import Box, RegionReader, Tile, map_tiles, plan_tiles
from topotex.preprocessing.working_scale import resample_planes
from topotex.segmentation.bit_depth import detect_full_scale, reduce_to_8_bit
from topotex.segmentation.fusion import (
    ClassScores,
    FusedScores,
    NodeScores,
    compute_penalties,
    compute_probability_map,
    compute_uncertainty_map,
    needs_refinement,
)
from topotex.segmentation.normalization import IntensityNormalizer, plan_patches, sample_patches
from topotex.segmentation.pixel.classifier import LandmarkClassifier
from topotex.segmentation.pixel.model_expert import FusionRule, PixelExpert
from topotex.segmentation.pixel.training import UNLABELED_SAMPLE_COUNT
from topotex.segmentation.preprocessor import Preprocessor, get_resolution
from topotex.segmentation.region.extended_terms import compute_node_probabilities
from topotex.segmentation.region.label_maps import (
    decode_index_map,
    rasterize_node_classes,
    remove_specks,
)
from topotex.segmentation.region.model_expert import RegionExpert

MAX_UNTILED_PIXEL_COUNT = 25_000_000
NOVELTY_THRESHOLD = 0.3  # The novelty above which an image is unlike the training images.

_REGION_MARGIN = 96  # Working pixels. Image content farther away hardly affects a label.
_DENSE_MARGIN = 160  # The same for dense features, in pixels at their scale.
_TILE_MEMORY = 300e6  # Bytes, for a tile of the default size.
_BYTES_PER_IMAGE_PIXEL, _BYTES_PER_DENSE_PIXEL, _BYTES_PER_TEXTURE_PIXEL = 25, 45, 45
_MIN_DEFAULT_TILE_SIZE = 512  # Pixels.
# Statistics of dense features come from the whole image up to this size, and else from patches.
_MAX_WHOLE_SAMPLE_PIXEL_COUNT = 2_000_000  # Pixels at the features' scale.
_DENSE_PATCH_SIZE, _DENSE_PATCHES_PER_AXIS = 384, 3  # Pixels at the features' scale; patches.
_PATCH_MARGIN_FRACTION = 0.25  # Of a patch's side, on each side, which is only context.
_UNCERTAINTY_STRIDE = 5  # Pixels between the samples of the mean. Coprime to the grids' strides.


class ModelParameters(NamedTuple):
    """The fitted parameters of a model. One of format 1 has only the region expert."""

    normalizer: IntensityNormalizer
    region_expert: RegionExpert
    pixel_expert: PixelExpert | None = None
    rule: FusionRule | None = None
    token_block: TokenBlock | None = None


class ImageStatistics(NamedTuple):
    """What all tiles of an image share."""

    intensity_range: IntensityRange  # In 8-bit levels if `full_scale` is set.
    full_scale: int | None  # The value of level 255, if the image is widened 8-bit data.
    classifier: LandmarkClassifier | None = None  # The pixel expert's, adapted to the image.
    novelty: float | None = None


class Prediction(NamedTuple):
    """A model's result for an image or a tile."""

    labels: Array  # (H, W)
    probabilities: Array | None  # (H, W, K) float32, if requested.
    uncertainty: Array | None  # (H, W) float32, if requested.
    mean_uncertainty: float  # Over the valid pixels.
    novelty: float | None  # From 0 to 1: how unlike the training images the whole image is.


class Predictor(NamedTuple):
    """The inference pipeline of a trained model. It is picklable, for Dask workers."""

    parameters: ModelParameters
    preprocessor: Preprocessor
    classes: Array

    @limit_blas_threads()
    def predict(
        self,
        image: Image,
        n_jobs: int | None,
        *,
        probabilities: bool = False,
        uncertainty: bool = False,
    ) -> Prediction:
        """Segment an image in memory, in tiles above `MAX_UNTILED_PIXEL_COUNT`."""
        image = self.preprocessor.channels.apply(image)
        if math.prod(image.shape) > MAX_UNTILED_PIXEL_COUNT:
            predict_tile = partial(
                self.predict_region,
                self.measure_image(image),
                probabilities=probabilities,
                uncertainty=uncertainty,
            )
            tiles = map_tiles(predict_tile, image, self.plan_tiles(image), n_jobs=n_jobs)
            return _join_tiles(tiles, image.shape)
        # A small image is its own sample, so its features are computed only once.
        is_own_sample = self._is_own_sample(image)
        statistics = (
            self._measure_intensities(image) if is_own_sample else self.measure_image(image)
        )
        whole = np.s_[0 : image.shape[0], 0 : image.shape[1]]
        return self._predict_box(statistics, image, whole, n_jobs, probabilities, uncertainty)

    def plan_tiles(self, source: RegionReader, tile_size: int | None = None) -> list[Tile]:
        """Return tiles whose margins make their labels agree with those of the whole image."""
        scale = self.preprocessor.resolve_scale(get_resolution(source))
        pixel_scale = self.preprocessor.resolve_pixel_scale(get_resolution(source))
        alignment = math.ceil(responses.GRID_ALIGNMENT * scale)
        margin = _REGION_MARGIN // responses.GRID_ALIGNMENT * alignment
        if self.parameters.pixel_expert:
            alignment = math.ceil(dense.GRID_ALIGNMENT * pixel_scale)
            margin = max(margin, math.ceil(_DENSE_MARGIN * pixel_scale))
            mixing = self.preprocessor.mixing
            texture_bytes = _BYTES_PER_TEXTURE_PIXEL * (
                len(mixing.texture_weights) if mixing else 1
            )
            dense_bytes = (_BYTES_PER_DENSE_PIXEL + texture_bytes) / pixel_scale**2
            pixel_bytes = _BYTES_PER_IMAGE_PIXEL + dense_bytes
            core_size = int(math.sqrt(_TILE_MEMORY / pixel_bytes)) - 2 * margin
            tile_size = tile_size or max(core_size // alignment * alignment, _MIN_DEFAULT_TILE_SIZE)
        return plan_tiles(source.shape, margin, alignment, tile_size)

    @limit_blas_threads()
    def measure_image(self, source: RegionReader) -> ImageStatistics | None:
        """Return the statistics for all tiles of an image, or None if it is fully masked."""
        statistics = self._measure_intensities(source)
        if statistics is None or self.parameters.pixel_expert is None:
            return statistics
        boxes = [np.s_[0 : source.shape[0], 0 : source.shape[1]]]
        if not (is_own_sample := self._is_own_sample(source)):
            size = _DENSE_PATCH_SIZE * self.preprocessor.resolve_pixel_scale(get_resolution(source))
            boxes = plan_patches(source.shape, round(size), _DENSE_PATCHES_PER_AXIS)
        patches, rows = self._read_patches(source, boxes), []
        area = sum(map(_count_valid_pixels, patches))
        for patch in patches:
            planes = self.preprocessor.normalize_planes(*_reduce_bit_depth(patch, statistics))
            features, grid = self._compute_features(patch, planes, 1)
            count = math.ceil(UNLABELED_SAMPLE_COUNT * _count_valid_pixels(patch) / area)
            mask = patch.mask if is_own_sample else _select_interior(patch)
            rows.append(_sample_rows(features, grid, mask, count))
        adapted = self.parameters.pixel_expert.adapt_to_image(np.vstack(rows), features.layout)
        return statistics._replace(classifier=adapted[0], novelty=adapted[1])

    @limit_blas_threads()
    def predict_region(
        self,
        statistics: ImageStatistics | None,
        region: Image,
        tile: Tile,
        probabilities: bool = False,
        uncertainty: bool = False,
    ) -> Prediction:
        """Segment a tile's core, from its padded `region` and the result of `measure_image`."""
        region = self.preprocessor.channels.apply(region)
        return self._predict_box(statistics, region, tile.inner, 1, probabilities, uncertainty)

    def _is_own_sample(self, source: RegionReader) -> bool:
        pixel_scale = self.preprocessor.resolve_pixel_scale(get_resolution(source))
        limit = min(
            _MAX_WHOLE_SAMPLE_PIXEL_COUNT * pixel_scale**2, _TILE_MEMORY / _BYTES_PER_IMAGE_PIXEL
        )
        return math.prod(source.shape) <= limit

    def _read_patches(self, source: RegionReader, boxes: Iterable[Box]) -> list[Image]:
        """Return the regions with valid pixels, or failing that the first such tile, if any."""

        def read_patch(box: Box) -> Image:
            return self.preprocessor.channels.apply(source.read_region(box))

        if patches := list(filter(_count_valid_pixels, map(read_patch, boxes))):
            return patches
        regions = (read_patch(tile.core) for tile in self.plan_tiles(source))
        return next(([region] for region in regions if _count_valid_pixels(region)), [])

    def _measure_intensities(self, source: RegionReader) -> ImageStatistics | None:
        size, count = self.parameters.normalizer.config[:2]
        size = round(size * self.preprocessor.resolve_scale(get_resolution(source)))
        boxes = plan_patches(source.shape, size, count)
        if not (patches := self._read_patches(source, boxes)):
            return None
        full_scale = detect_full_scale(patches) if self.parameters.pixel_expert else None
        if full_scale:
            patches = [reduce_to_8_bit(patch, full_scale) or patch for patch in patches]
        samples = sample_patches(patches, self.preprocessor)
        return ImageStatistics(self.parameters.normalizer.estimate_range(samples), full_scale)

    def _compute_features(
        self, image: Image, planes: Array, n_jobs: int | None
    ) -> tuple[DenseFeatures, PixelGrid]:
        planes = resample_planes(
            planes, self.preprocessor.resolve_pixel_scale(get_resolution(image)), n_jobs
        )
        tokens = []
        if block := self.parameters.token_block:
            tokens = block.project_tokens(compute_token_grid(block.backbone, planes, n_jobs))
        features = dense.compute_dense_features(planes, self.preprocessor.mixing, tokens, n_jobs)
        return features, PixelGrid(image.shape, planes.shape[1:])

    def _predict_box(
        self,
        statistics: ImageStatistics | None,
        image: Image,
        box: Box,
        n_jobs: int | None,
        probabilities: bool,
        uncertainty: bool,
    ) -> Prediction:
        rows, columns = (np.arange(span.start, span.stop) for span in box)
        shape, class_count = (len(rows), len(columns)), len(self.classes)
        if statistics is None or not _count_valid_pixels(image):
            return Prediction(
                np.zeros(shape, self.classes.dtype),
                np.zeros((*shape, class_count), np.float32) if probabilities else None,
                np.zeros(shape, np.float32) if uncertainty else None,
                0.0,
                statistics and statistics.novelty,
            )
        index_map, scores, novelty = self._run_experts(statistics, image, n_jobs)
        sampled = rows[::_UNCERTAINTY_STRIDE], columns[::_UNCERTAINTY_STRIDE]
        sample_count = max(np.count_nonzero(index_map[np.ix_(*sampled)]), 1)
        arguments = scores, index_map, rows, columns, n_jobs
        return Prediction(
            decode_index_map(index_map[box], self.classes),
            compute_probability_map(*arguments, class_count) if probabilities else None,
            compute_uncertainty_map(*arguments) if uncertainty else None,
            float(
                compute_uncertainty_map(scores, index_map, *sampled, n_jobs).sum() / sample_count
            ),
            novelty,
        )

    def _run_experts(
        self, statistics: ImageStatistics, image: Image, n_jobs: int | None
    ) -> tuple[Array, ClassScores, float | None]:
        """Return an image's index map, class scores and novelty."""
        _, region_expert, _, rule, token_block = self.parameters
        n_jobs = resolve_thread_count(n_jobs)  # Nested maps share this many threads.
        preprocessor = self.preprocessor._replace(n_jobs=n_jobs)
        planes = preprocessor.normalize_planes(*_reduce_bit_depth(image, statistics))

        def run_region_expert() -> tuple[Array, NodeScores | None]:
            graph = preprocessor.build_graph(image, planes)
            features = responses.compute_region_features(graph, region_expert.pooling_steps)
            node_classes = region_expert.classify_nodes(graph, features)
            refine = rule is None or needs_refinement(rule.region_weights)
            index_map = rasterize_node_classes(graph, node_classes, refine)
            if rule:
                return index_map, None
            costs = region_expert.discriminant.compute_costs(features.values, n_jobs)
            return index_map, NodeScores(graph, partial(compute_node_probabilities, graph, costs))

        # Each expert has serial stages, so they run side by side. A backbone uses all threads by
        # itself, and so do several texture planes, whose features need more memory.
        tasks: list[Callable[[], Any]] = [
            partial(self._run_pixel_expert, statistics, image, planes, n_jobs),
            run_region_expert,
        ]
        pixel_result, (index_map, node_scores) = map_subtasks(
            call, tasks, 1 if token_block or preprocessor.mixing else n_jobs, planes[0].size
        )
        if rule is None:
            return index_map, node_scores, None
        pixel_scores, grid, novelty = pixel_result
        penalties = compute_penalties(rule.region_weights)
        # The calibration holds for images like the training images. Others get less confidence.
        inverse_temperature = rule.inverse_temperature * min(1 + NOVELTY_THRESHOLD - novelty, 1)
        scores = FusedScores(pixel_scores, grid, index_map, penalties, inverse_temperature)
        index_map = scores.compute_index_map(n_jobs)
        remove_specks(index_map, planes)
        return index_map, scores, novelty

    def _run_pixel_expert(
        self, statistics: ImageStatistics, image: Image, planes: Array, n_jobs: int
    ) -> tuple[Array, PixelGrid, float | None] | None:
        """Return the scores, their grid and the novelty, or None for a model without the expert."""
        if (expert := self.parameters.pixel_expert) is None:
            return None
        features, grid = self._compute_features(image, planes, n_jobs)
        classifier, novelty = statistics.classifier, statistics.novelty
        if classifier is None:
            rows = _sample_rows(features, grid, image.mask, UNLABELED_SAMPLE_COUNT)
            classifier, novelty = expert.adapt_to_image(rows, features.layout)
        return classifier.score_grid(features, n_jobs), grid, novelty


def _count_valid_pixels(image: Image) -> int:
    return math.prod(image.shape) if image.mask is None else int(np.count_nonzero(image.mask))


def _select_interior(patch: Image) -> Array | None:
    """Return the mask of a patch's valid pixels away from its border, or else its own mask."""
    mask = np.zeros(patch.shape, bool)
    margins = (int(size * _PATCH_MARGIN_FRACTION) for size in patch.shape)
    box = tuple(slice(margin, -margin or None) for margin in margins)
    mask[box] = True if patch.mask is None else patch.mask[box]
    return mask if mask.any() else patch.mask


def _sample_rows(features: DenseFeatures, grid: PixelGrid, mask: Array | None, count: int) -> Array:
    pixels = sample_pixels(grid.image_shape, mask, count)
    return features.gather_rows(*grid.find_nearest_points(*pixels))


def _reduce_bit_depth(image: Image, statistics: ImageStatistics) -> tuple[Image, IntensityRange]:
    """Return a region as 8-bit data if it is that, with the intensity range of its values."""
    intensity_range, full_scale = statistics[:2]
    if full_scale is None:
        return image, intensity_range
    if reduced := reduce_to_8_bit(image, full_scale):
        return reduced, intensity_range
    return image, IntensityRange(*(value * full_scale / 255 for value in intensity_range))


def _join_tiles(tiles: Iterable[tuple[Tile, Prediction]], shape: tuple[int, int]) -> Prediction:
    maps: list[Array | None] = []
    uncertainty_sum, valid_count = 0.0, 0
    for tile, prediction in tiles:
        maps = maps or [
            None if part is None else np.empty(shape + part.shape[2:], part.dtype)
            for part in prediction[:3]
        ]
        for whole, part in zip(maps, prediction[:3], strict=True):
            if whole is not None:
                whole[tile.core] = part
        count = int(np.count_nonzero(prediction.labels))
        uncertainty_sum += count * prediction.mean_uncertainty
        valid_count += count
    labels, probabilities, uncertainty = maps
    assert labels is not None
    mean_uncertainty = uncertainty_sum / max(valid_count, 1)
    return Prediction(labels, probabilities, uncertainty, mean_uncertainty, prediction.novelty)
