"""Training of a segmentation model on several scribbled images."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.features.backbone import Backbone
from topotex.features.pixel.dense import (
    DenseFeatures,
    FeatureLayout,
    PixelGrid,
    compute_dense_features,
    sample_pixels,
)
from topotex.features.pixel.filter_bank import FeaturePlane
from topotex.features.pixel.tokens import TokenBlock, compute_token_grid, fit_token_block
from topotex.features.region.responses import compute_region_features
from topotex.graph.superpixel_graph import SuperpixelGraph
from topotex.preprocessing.channel_mixing import (
    compute_detail_covariance,
    compute_gray_plane,
    select_channel_mixing,
)
from topotex.preprocessing.filters import apply_gaussian
from topotex.preprocessing.intensity import (
    IntensityRange,
    estimate_intensity_range,
    generate_golden_sequence,
    get_distinct_channels,
)
from topotex.preprocessing.scribbles import MAX_LABEL_COUNT, ScribblePixels
from topotex.preprocessing.working_scale import ScaleSpectrum, resample_planes
from topotex.segmentation.normalization import (
    IntensityNormalizer,
    fit_normalizer,
    measure_superpixels,
)
from topotex.segmentation.pixel.expert import BACKBONE_WEIGHT_FACTOR
from topotex.segmentation.pixel.model_expert import ImageSamples, train_model_expert
from topotex.segmentation.pixel.training import (
    UNLABELED_SAMPLE_COUNT,
    PixelSamples,
    sample_scribbles,
)
from topotex.segmentation.predictor import ModelParameters, Predictor
from topotex.segmentation.preprocessor import Preprocessor, get_resolution
from topotex.segmentation.region.extended_terms import SUPERPIXEL_SIGMA
from topotex.segmentation.region.label_maps import rasterize_node_classes
from topotex.segmentation.region.model_expert import (
    DEFOCUS_SIGMA,
    RegionExpert,
    sample_nodes,
    train_region_experts,
)
from topotex.segmentation.training_samples import TrainingSample
from topotex.segmentation.validation import FOLD_COUNT, assign_folds

_NORMALIZER_SAMPLE_COUNT = 100  # Superpixels per image and class.
_TOKEN_BLOCK_WEIGHT = 2.0  # Twice that for one image, as tokens transfer better than filters.
_SURROUNDING_DISTANCE = 12  # Working pixels: about two superpixels.


def train_predictor(
    samples: list[TrainingSample],
    scale: float | None,
    backbone: Backbone | None,
    n_jobs: int | None,
) -> tuple[Predictor, Array]:
    """Return a predictor, and each class's held-out recall (NaN with too few scribbles).

    The working scale is `scale`, or by default the finest that a sample needs.
    """
    if not samples:
        raise TopotexError("there are no scribbles to train on: all values are 0 or masked")
    classes = np.unique(np.concatenate([sample.classes for sample in samples]))
    if not 2 <= len(classes) <= MAX_LABEL_COUNT:
        raise TopotexError(
            f"the scribbles must have 2 to {MAX_LABEL_COUNT} labels, got {len(classes)}"
        )
    preprocessor = _fit_preprocessor(samples, scale)._replace(n_jobs=n_jobs)
    samples = [sample.reindex_classes(classes) for sample in samples]
    parameters, recall = _fit_parameters(samples, preprocessor, backbone)
    return Predictor(parameters, preprocessor._replace(n_jobs=1), classes), recall


def _fit_preprocessor(samples: list[TrainingSample], scale: float | None) -> Preprocessor:
    """Choose the reference resolution (the finest), the channel mixing and the working scale."""
    resolutions = [get_resolution(sample.header) for sample in samples]
    resolution = min([r for r in resolutions if r.pixel_size] or resolutions, key=_sort_resolution)
    channel_count = max(get_distinct_channels(sample.load_image()).shape[2] for sample in samples)
    preprocessor = Preprocessor(
        1.0, resolution, SUPERPIXEL_SIGMA, samples[0].channels, channel_count
    )

    def generate_planes() -> Iterator[tuple[Array, Array | None]]:
        for sample in samples:
            image = sample.load_image()
            yield preprocessor.normalize_planes(image, None), image.mask

    mixing = None
    if channel_count > 1:
        covariances = [compute_detail_covariance(*pair) for pair in generate_planes()]
        mixing = select_channel_mixing(np.mean(covariances, axis=0))
    if scale is None:
        scales = [
            ScaleSpectrum(compute_gray_plane(planes, mixing), mask).select_scale(sample.scribbles)
            / preprocessor.resolve_scale(get_resolution(sample.header))
            for sample, (planes, mask) in zip(samples, generate_planes(), strict=True)
        ]
        scale = max(min(scales), 1.0)
    return preprocessor._replace(scale=scale, mixing=mixing)


def _sort_resolution(resolution: tuple[float | None, float]) -> tuple[float, float]:
    return resolution[0] or 0.0, resolution[1]


def _fit_parameters(
    samples: list[TrainingSample], preprocessor: Preprocessor, backbone: Backbone | None
) -> tuple[ModelParameters, Array]:
    normalizer, intensity_ranges = _align_intensities(samples, preprocessor)
    folds = assign_folds([sample.scribbles for sample in samples])

    def generate_graphs() -> Iterator[tuple[SuperpixelGraph, ScribblePixels, Array]]:
        for sample, intensity_range, pixel_folds in zip(
            samples, intensity_ranges, folds, strict=True
        ):
            image = sample.load_image()
            planes = preprocessor.normalize_planes(image, intensity_range)
            yield preprocessor.build_graph(image, planes), sample.scribbles, pixel_folds

    region_experts = train_region_experts(generate_graphs, FOLD_COUNT)
    token_block = None
    if backbone:
        token_block = _cache_tokens(samples, intensity_ranges, preprocessor, backbone)
    images = []
    for sample, (graph, scribbles, pixel_folds) in zip(samples, generate_graphs(), strict=True):
        tokens: list[FeaturePlane] = []
        if token_block:
            tokens = token_block.project_tokens(np.load(sample.cache_path.with_suffix(".npy")))
        pixel_scale = preprocessor.resolve_pixel_scale(get_resolution(sample.header))
        compute_features = partial(
            compute_dense_features,
            mixing=preprocessor.mixing,
            extra_features=tokens,
            n_jobs=graph.n_jobs,
        )
        images.append(
            _sample_image(
                graph, scribbles, pixel_folds, region_experts, pixel_scale, compute_features
            )
        )
    pixel_expert, rule, recall = train_model_expert(
        images, scribbles.class_count, BACKBONE_WEIGHT_FACTOR if backbone else 1.0
    )
    return ModelParameters(normalizer, region_experts[0], pixel_expert, rule, token_block), recall


def _sample_image(
    graph: SuperpixelGraph,
    scribbles: ScribblePixels,
    folds: Array,
    region_experts: Sequence[RegionExpert],
    pixel_scale: float,
    compute_features: Callable[[Array], DenseFeatures],
) -> ImageSamples:
    """Sample the dense features of one training image, and the region experts' predictions."""
    indices = sample_scribbles(scribbles)
    y, x, class_indices, folds = (values[indices] for values in (*scribbles[:3], folds))
    unlabeled = sample_pixels(graph.full_shape, graph.full_mask, UNLABELED_SAMPLE_COUNT)
    region_classes, held_out_classes = _predict_region_classes(
        graph,
        region_experts,
        unlabeled,
        scribbles._replace(y=y, x=x, class_indices=class_indices),
        folds,
    )
    planes = resample_planes(graph.full_planes, pixel_scale)
    grid = PixelGrid(graph.full_shape, planes.shape[1:])
    angles = 2 * np.pi * generate_golden_sequence(len(y))
    radius = _SURROUNDING_DISTANCE * graph.scale
    surrounding = y + radius * np.sin(angles), x + radius * np.cos(angles)

    def sample_features(source: Array) -> tuple[PixelSamples, Array, FeatureLayout]:
        features = compute_features(source)
        scribbled_rows, unlabeled_rows, surrounding_rows = (
            features.gather_rows(*grid.find_nearest_points(*pixels))
            for pixels in ((y, x), unlabeled, surrounding)
        )
        samples = PixelSamples(scribbled_rows, class_indices, unlabeled_rows, region_classes)
        return samples, surrounding_rows, features.layout

    focused, surrounding_rows, layout = sample_features(planes)
    defocused = sample_features(np.stack([apply_gaussian(p, DEFOCUS_SIGMA) for p in planes]))[0]
    return ImageSamples(
        focused, defocused, surrounding_rows, folds, held_out_classes, layout, planes[0].size
    )


def _predict_region_classes(
    graph: SuperpixelGraph,
    experts: Sequence[RegionExpert],
    unlabeled: tuple[Array, Array],
    scribbles: ScribblePixels,
    folds: Array,
) -> tuple[Array, Array]:
    """Predict the `unlabeled` pixels with the first expert, and each fold with its own."""
    features = compute_region_features(graph, experts[0].pooling_steps)

    def predict_classes(expert: RegionExpert) -> Array:
        node_classes = expert.classify_nodes(graph, features)
        return rasterize_node_classes(graph, node_classes, refine=True) - np.uint8(1)

    held_out_classes = scribbles.class_indices.copy()
    for fold, expert in enumerate(experts[1:]):
        if (is_held_out := folds == fold).any():
            pixels = scribbles.y[is_held_out], scribbles.x[is_held_out]
            held_out_classes[is_held_out] = predict_classes(expert)[pixels]
    return predict_classes(experts[0])[unlabeled], held_out_classes


def _cache_tokens(
    samples: list[TrainingSample],
    intensity_ranges: list[IntensityRange],
    preprocessor: Preprocessor,
    backbone: Backbone,
) -> TokenBlock:
    """Write each sample's tokens beside its cached image, and fit their projection."""

    def generate_token_grids() -> Iterator[Array]:
        for sample, intensity_range in zip(samples, intensity_ranges, strict=True):
            planes = preprocessor.normalize_planes(sample.load_image(), intensity_range)
            scale = preprocessor.resolve_pixel_scale(get_resolution(sample.header))
            tokens = compute_token_grid(
                backbone, resample_planes(planes, scale), preprocessor.n_jobs
            )
            np.save(sample.cache_path.with_suffix(".npy"), tokens)
            yield tokens

    return fit_token_block(backbone, generate_token_grids(), _TOKEN_BLOCK_WEIGHT)


def _align_intensities(
    samples: list[TrainingSample], preprocessor: Preprocessor
) -> tuple[IntensityNormalizer, list[IntensityRange]]:
    """Fit the normalizer to the scribbled superpixels, with the first sample as the reference."""
    labeled_samples = []
    for sample in samples:
        graph, measurements = measure_superpixels(sample.load_image(), preprocessor)
        seed_weights = np.sqrt(graph.count_seeds(sample.scribbles))
        nodes, weights = sample_nodes(seed_weights, _NORMALIZER_SAMPLE_COUNT)
        labeled_samples.append((measurements.select_rows(nodes), weights.argmax(axis=0)))
    reference_range = estimate_intensity_range(samples[0].load_image())
    return fit_normalizer(labeled_samples, reference_range, samples[0].scribbles.class_count)
