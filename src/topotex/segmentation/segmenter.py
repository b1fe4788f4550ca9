"""Segmentation of one image from scribbles."""

from collections.abc import Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from topotex._core.arrays import Array
from topotex._core.blas import limit_blas_threads
from topotex._core.cache import KeyedCache
from topotex._core.errors import TopotexError
from topotex.features.backbone import BackboneLike, resolve_backbone
from topotex.features.pixel.dense import DenseFeatures, PixelGrid, compute_dense_features
from topotex.features.pixel.tokens import compute_token_grid, fit_token_block
from topotex.graph.superpixel_graph import Layer, SuperpixelGraph
from topotex.io.image import ImageLike, as_image
from topotex.preprocessing.channel_mixing import (
    compute_detail_covariance,
    compute_gray_plane,
    select_channel_mixing,
)
from topotex.preprocessing.intensity import normalize_intensity
from topotex.preprocessing.scribbles import ScribblePixels, extract_scribble_pixels
from topotex.preprocessing.working_scale import ScaleSpectrum, resample_planes, validate_scale
from topotex.segmentation.fusion import (
    ClassScores,
    NodeScores,
    compute_probability_map,
    compute_uncertainty_map,
    needs_refinement,
)
from topotex.segmentation.pixel.expert import (
    BACKBONE_WEIGHT_FACTOR,
    compute_region_weights,
    fuse_experts,
    get_pixel_scale,
)
from topotex.segmentation.region.covariance_terms import CovarianceTerms
from topotex.segmentation.region.extended_terms import ExtendedTerms
from topotex.segmentation.region.label_maps import (
    decode_index_map,
    rasterize_node_classes,
    remove_specks,
    remove_unseeded_components,
)

type Terms = ExtendedTerms | CovarianceTerms
type Superpixels = float | Layer | Sequence[float | Layer] | None

METHODS: dict[str, type[Terms]] = {"extended": ExtendedTerms, "covariance": CovarianceTerms}


class Segmentation:
    """The result of `Segmenter.segment`. Maps other than `labels` are computed on first access.

    Attributes
    ----------
    labels : (H, W) integers
        The scribbles' label values; 0 outside the mask.
    classes : (K,) integers
        The labels in increasing order, with the background if only one was scribbled.
    probabilities : (H, W, K) float32
        For each of `classes`. A pixel's label always has the greatest; masked pixels have zeros.
    uncertainty : (H, W) float32
        From 0 to 1: the experts' probability of any class but the predicted one.
    superpixels : (H, W) int32
        The finest regions, numbered from 1.
    scale : float
        The working scale.
    """

    def __init__(
        self,
        index_map: Array,
        classes: Array,
        graph: SuperpixelGraph,
        scores: ClassScores,
        seeds: ScribblePixels,
    ) -> None:
        self.classes, self.scale = classes, graph.scale
        self.labels = decode_index_map(index_map, classes)
        self._index_map, self._graph, self._scores, self._seeds = index_map, graph, scores, seeds
        self._rows, self._columns = map(np.arange, index_map.shape)

    @cached_property
    def superpixels(self) -> Array:
        return self._graph.get_superpixels()

    @cached_property
    def probabilities(self) -> Array:
        y, x, class_indices, class_count = self._seeds
        result = compute_probability_map(
            self._scores,
            self._index_map,
            self._rows,
            self._columns,
            self._graph.n_jobs,
            class_count,
        )
        result[y, x] = np.eye(class_count)[class_indices]
        return result

    @cached_property
    def uncertainty(self) -> Array:
        result = compute_uncertainty_map(
            self._scores, self._index_map, self._rows, self._columns, self._graph.n_jobs
        )
        result[self._seeds.y, self._seeds.x] = 0
        return result


class Segmenter:
    """Interactive segmentation of one image, which caches all scribble-independent work.

    Parameters
    ----------
    image : array, path or Image
        Gray, color or multichannel.
    mask : (H, W) bool, optional
        True at valid pixels. Other pixels, and NaN, get label 0 and affect nothing.
    method : {"extended", "covariance"}
        "covariance" is the second paper's.
    scale : float, optional
        The factor by which the image is downsampled. By default it is estimated from the texture
        and the scribbles, and is 1 for "covariance" or with `superpixels`.
    superpixels : optional
        A LoG sigma, a label image, or a function that maps an image with values in 0 to 1 to a
        label image, such as `skimage.segmentation.felzenszwalb`. "covariance" also takes a list
        of these, finest first.
    n_jobs : int
        The number of threads for a large image. -1 allows all cores.
    backbone : str or path, optional
        A Hugging Face model id or a local directory of a DINOv2 network, whose patch tokens are
        added to the features. It needs the `backbone` extra and the method "extended".

    Raises
    ------
    TopotexError
        If the image, the mask or an option is invalid.

    Examples
    --------
    >>> import skimage.data
    >>> image = np.hstack([skimage.data.brick(), skimage.data.grass()])
    >>> scribbles = np.zeros(image.shape, np.uint8)
    >>> scribbles[100:400, 200:205], scribbles[100:400, 800:805] = 3, 7
    >>> result = Segmenter(image).segment(scribbles)
    >>> result.labels[450, [50, 1000]].tolist(), result.probabilities.shape
    ([3, 7], (512, 1024, 2))
    """

    def __init__(
        self,
        image: ImageLike,
        mask: Array | None = None,
        *,
        method: str = "extended",
        scale: float | None = None,
        superpixels: Superpixels = None,
        n_jobs: int | None = -1,
        backbone: BackboneLike | None = None,
    ) -> None:
        if method not in METHODS:
            raise TopotexError(f"unknown method {method!r}: choose {' or '.join(METHODS)}")
        if backbone is not None and method != "extended":
            raise TopotexError(f"a backbone needs the method 'extended', got {method!r}")
        self._backbone = None if backbone is None else resolve_backbone(backbone)
        image = as_image(image, mask)
        self._terms_type, self._mask, self._n_jobs = METHODS[method], image.mask, n_jobs
        self._layers = (
            self._terms_type.sigmas if superpixels is None else _parse_layers(superpixels)
        )
        if method == "extended" and len(self._layers) != 1:
            raise TopotexError("the method 'extended' takes one layer of superpixels, not several")
        self._planes, self._spectrum = normalize_intensity(image, n_jobs=n_jobs), None
        self._mixing = None
        if method == "extended":
            self._mixing = select_channel_mixing(
                compute_detail_covariance(self._planes, self._mask)
            )
        if validate_scale(scale) is None and method == "extended" and superpixels is None:
            self._spectrum = ScaleSpectrum(
                compute_gray_plane(self._planes, self._mixing, n_jobs), self._mask, n_jobs
            )
            scale = self._spectrum.select_scale()
        self._scale = scale or 1.0
        self._terms_by_scale = KeyedCache[float, tuple[SuperpixelGraph, Terms]]()
        self._features_by_scale = KeyedCache[float, tuple[DenseFeatures, PixelGrid]]()
        self._get_terms(self._scale)

    @property
    def superpixels(self) -> Array:
        """(H, W) int32: the finest regions before any stroke, numbered from 1."""
        return self._get_terms(self._scale)[0].get_superpixels()

    @limit_blas_threads()
    def _get_terms(self, scale: float) -> tuple[SuperpixelGraph, Terms]:
        def create_terms() -> tuple[SuperpixelGraph, Terms]:
            graph = SuperpixelGraph(
                self._planes, self._mask, scale, self._layers, self._n_jobs, self._mixing
            )
            return graph, self._terms_type(graph)

        return self._terms_by_scale.get_or_create(scale, create_terms)

    @limit_blas_threads()
    def segment(self, scribbles: Array, connected: bool = False) -> Segmentation:
        """Label every pixel. The result depends on these scribbles alone.

        Parameters
        ----------
        scribbles : (H, W) integers
            0 is unlabeled, and any positive value is a label. If there is only one, the image
            border seeds the smallest other label.
        connected : bool
            Keep only the connected components that contain a scribble. By default a label extends
            to wherever its texture occurs.

        Returns
        -------
        result : Segmentation

        Raises
        ------
        TopotexError
            If `scribbles` has the wrong shape, no label, or more than 255 labels.
        """
        classes, seeds = extract_scribble_pixels(scribbles, self._planes.shape[1:], self._mask)
        if not len(classes):
            where = " inside the mask" if self._mask is not None and np.any(scribbles) else ""
            raise TopotexError(f"there are no scribbles{where}: expected some values above 0")
        if is_border_seeded := len(classes) == 1:
            index_shift = int(classes[0] != 1)
            classes = np.insert(classes, 1 - index_shift, 2 - index_shift)
            seeds = seeds._replace(class_indices=seeds.class_indices + index_shift, class_count=2)
        graph, terms = self._get_terms(
            self._spectrum.select_scale(seeds) if self._spectrum else self._scale
        )
        nodes = terms.classify_nodes(graph.count_seeds(seeds), connected)
        # An object that is cut out, or set against the border, is defined by its position.
        region_weights = None
        if nodes.estimate_recall and not connected and not is_border_seeded:
            region_weights = compute_region_weights(nodes.estimate_recall())
        scores: ClassScores
        if region_weights is None:
            index_map = rasterize_node_classes(graph, nodes.classes, terms.refines_boundaries)
            scores = NodeScores(graph, nodes.compute_probabilities)
        else:
            refine = needs_refinement(region_weights)
            index_map = rasterize_node_classes(graph, nodes.classes, refine)
            region_weights *= BACKBONE_WEIGHT_FACTOR if self._backbone else 1
            features, grid = self._get_dense_features(get_pixel_scale(graph.scale))
            scores = fused_scores = fuse_experts(
                features, grid, seeds, index_map, region_weights, self._mask, self._n_jobs
            )
            index_map = fused_scores.compute_index_map(self._n_jobs)
        index_map[seeds.y, seeds.x] = seeds.class_indices + 1
        if terms.refines_boundaries:
            remove_specks(index_map, self._planes)
            index_map[seeds.y, seeds.x] = seeds.class_indices + 1
        if connected:
            remove_unseeded_components(index_map, seeds)
        return Segmentation(index_map, classes, graph, scores, seeds)

    def _get_dense_features(self, scale: float) -> tuple[DenseFeatures, PixelGrid]:
        def create_features() -> tuple[DenseFeatures, PixelGrid]:
            planes = resample_planes(self._planes, scale, self._n_jobs)
            tokens = []
            if self._backbone:
                token_grid = compute_token_grid(self._backbone, planes, self._n_jobs)
                tokens = fit_token_block(self._backbone, [token_grid]).project_tokens(token_grid)
            features = compute_dense_features(planes, self._mixing, tokens, self._n_jobs)
            return features, PixelGrid(self._planes.shape[1:], planes.shape[1:])

        return self._features_by_scale.get_or_create(scale, create_features)


def _parse_layers(superpixels: Any) -> tuple[Any, ...]:
    layers = superpixels if isinstance(superpixels, list | tuple) else [superpixels]
    if not layers or any(isinstance(layer, str) for layer in layers):
        raise TopotexError(
            "superpixels must be a sigma, a label image, a function, or a list of them"
        )
    return tuple(float(layer) if isinstance(layer, Real) else layer for layer in layers)


def segment(
    image: ImageLike,
    scribbles: Array,
    method: str = "extended",
    connected: bool = False,
    mask: Array | None = None,
    *,
    scale: float | None = None,
    superpixels: Superpixels = None,
    n_jobs: int | None = -1,
    backbone: BackboneLike | None = None,
) -> Array:
    """Segment one image from scribbles.

    Parameters
    ----------
    image : array, path or Image
    scribbles : (H, W) integers
        0 is unlabeled, and any positive value is a label.
    method, mask, scale, superpixels, n_jobs, backbone
        See `Segmenter`.
    connected : bool
        See `Segmenter.segment`.

    Returns
    -------
    labels : (H, W) integers
        The scribbles' label values; 0 outside the mask.

    Raises
    ------
    TopotexError
        If the image, the scribbles or an option is invalid.

    Examples
    --------
    >>> image = np.repeat([[0.2, 0.8]], 32, axis=1).repeat(40, axis=0)
    >>> scribbles = np.zeros(image.shape, int)
    >>> scribbles[20, 5], scribbles[20, 60] = 1, 2
    >>> segment(image, scribbles)[0, 30:34].tolist()
    [1, 1, 2, 2]
    """
    segmenter = Segmenter(
        image,
        mask,
        method=method,
        scale=scale,
        superpixels=superpixels,
        n_jobs=n_jobs,
        backbone=backbone,
    )
    return segmenter.segment(scribbles, connected).labels
