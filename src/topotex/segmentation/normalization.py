"""Estimation of the gain and offset that map an image to a model's reference intensities.

Stretching each image to its own range would make a phase's intensity depend on its area fraction.
Instead, each class has a Gaussian over color and per-octave contrast. The estimate maximizes the
likelihood of the image's superpixels under their best classes, with a prior on the identity.
"""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex.features.region.responses import OCTAVE_COUNT, compute_root_responses
from topotex.graph.diffusion import diffuse_values
from topotex.graph.superpixel_graph import SuperpixelGraph
from topotex.io.image import Image
from topotex.preprocessing.intensity import IntensityRange, compute_value_range
from topotex.preprocessing.tiling import Box
from topotex.segmentation.preprocessor import Preprocessor
from topotex.segmentation.region.discriminant import draw_samples

_EFFECTIVE_SAMPLE_COUNT = 8.0  # Independent superpixels that one image is counted as.
_LOG_GAIN_PRIOR_SCALE = 0.15  # The log gain that costs one nat.
_OFFSET_PRIOR_SCALE = 0.05  # The offset, in intensity ranges, that costs one nat.
_MIN_COLOR_SIGMA = 0.03  # Intensity ranges.
_MIN_CONTRAST_SIGMA = 0.15  # Log contrast.
_ROBUST_LOSS_SCALE = 6.0  # Nats above which a loss grows logarithmically.
_CONTRAST_EPSILON = 0.004  # Intensity ranges. Lower contrast is quantization noise.
_SAMPLE_COUNT = 400  # Superpixels per image.
_EDGE_RESPONSE_COUNT = 4  # The first responses of each octave.
_FULL_SCALES = (1, 255, 4095, 65535)  # Of float, 8-bit, 12-bit and 16-bit data.
_BIT_DEPTH_PENALTY = 3.0  # Nats, for assuming another bit depth in the same dtype.
_PEDESTAL_PENALTY = 6.0  # Nats, for assuming a camera pedestal.
_PLAUSIBLE_PEAK_RATIO = (1 / 40, 6)  # An image's peak value over the reference's.
_PLAUSIBLE_SPAN_RATIO = (1 / 10, 3)  # An image's value span over the reference's.
_MIN_PEDESTAL = 2  # Intensity ranges. A higher black level does not scale with the gain.
# For each later level of the grid search: radius in steps, step in log gain, and sample stride.
_FINE_GRIDS = ((2, 0.1, 2), (2, 0.04, 1), (2, 0.015, 1))


class SearchConfig(NamedTuple):
    """The parameters of the estimation, which a model stores."""

    patch_size: int = 64  # Working pixels.
    patches_per_axis: int = 3
    coarse_grid: tuple[int, float, int] = (12, 0.125, 10)  # As in `_FINE_GRIDS`.
    # Whether the likelihood's Jacobian includes each proposal's own gain. Without it, too wide a
    # range is favored where two bit depths are plausible.
    has_absolute_jacobian: bool = True


class IntensitySamples(NamedTuple):
    """Color and contrast of superpixels, in an image's stored values."""

    colors: Array  # (N, C)
    contrasts: Array  # (N, OCTAVE_COUNT)
    dtype: str

    def select_rows(self, rows: Array | slice) -> IntensitySamples:
        return IntensitySamples(self.colors[rows], self.contrasts[rows], self.dtype)

    def normalize_values(self, black: Array | float, span: Array | float) -> Array:
        """Return (..., N, C + OCTAVE_COUNT) intensities and log contrasts under each range."""
        black, span = np.asarray(black)[..., None, None], np.asarray(span)[..., None, None]
        contrasts = np.log(self.contrasts / span + _CONTRAST_EPSILON)
        colors = (self.colors - black) / span
        contrasts = np.broadcast_to(contrasts, (*colors.shape[:-1], OCTAVE_COUNT))
        return np.concatenate([colors, contrasts], axis=-1)


def measure_superpixels(
    image: Image, preprocessor: Preprocessor
) -> tuple[SuperpixelGraph, IntensitySamples]:
    """Return an image's superpixel graph, and the color and contrast of each node."""
    black, white = value_range = compute_value_range(image)
    graph = preprocessor.build_graph(image, preprocessor.normalize_planes(image, value_range))
    responses = compute_root_responses(graph).reshape(len(graph.areas), OCTAVE_COUNT, -1)
    edge_responses = responses[..., :_EDGE_RESPONSE_COUNT].mean(axis=2)
    colors = graph.colors.astype(float) * (white - black) + black
    contrasts = diffuse_values(graph, edge_responses).astype(float) ** 2 * (white - black)
    return graph, IntensitySamples(colors, contrasts, image.pixels.dtype.name)


def plan_patches(shape: tuple[int, ...], size: int, max_count_per_axis: int) -> list[Box]:
    """Return evenly spaced boxes of side `size`. An axis too short for two is taken whole."""
    spans = []
    for length in shape[:2]:
        count = min(max(length // size, 1), max_count_per_axis)
        starts = np.linspace(0, max(length - size, 0), count).astype(int).tolist()
        spans.append([slice(start, start + (size if count > 1 else length)) for start in starts])
    return list(product(spans[0], spans[1]))


def sample_patches(patches: Iterable[Image], preprocessor: Preprocessor) -> IntensitySamples:
    """Sample the superpixels of `patches` in proportion to their area."""
    measurements = [measure_superpixels(patch, preprocessor) for patch in patches]
    colors, contrasts, dtypes = zip(*(samples for _, samples in measurements), strict=True)
    areas = np.concatenate([graph.areas for graph, _ in measurements])
    samples = IntensitySamples(np.concatenate(colors), np.concatenate(contrasts), dtypes[0])
    return samples.select_rows(draw_samples(areas, _SAMPLE_COUNT))


class IntensityNormalizer(NamedTuple):
    """Per-class Gaussians of color and contrast, under the reference image's intensity range."""

    reference_range: IntensityRange
    reference_dtype: str
    means: Array  # (K, C + OCTAVE_COUNT)
    covariances: Array
    config: SearchConfig = SearchConfig()

    @property
    def channel_count(self) -> int:
        return int(self.means.shape[1]) - OCTAVE_COUNT

    def estimate_range(
        self, samples: IntensitySamples, class_indices: Array | None = None
    ) -> IntensityRange:
        """Return the range that maps `samples` to the reference, using their classes if known."""
        candidates = []
        for initial, penalty, is_offset_free in self._propose_ranges(samples):
            score, refined = self._refine_range(samples, class_indices, initial, is_offset_free)
            if self.config.has_absolute_jacobian:
                log_span = np.log(initial.white - initial.black)
                score -= _EFFECTIVE_SAMPLE_COUNT * self.channel_count * log_span
            candidates.append((score - penalty, refined))
        return max(candidates)[1]

    def estimate_bit_depth(self, samples: IntensitySamples) -> IntensityRange:
        """Return the proposed range, unrefined, under which `samples` are nearest mid-gray."""

        def compute_cost(proposal: tuple[IntensityRange, float, bool]) -> float:
            (black, white), penalty, _ = proposal
            colors = samples.normalize_values(black, white - black)[:, : self.channel_count]
            return penalty + abs(float(np.log(abs(colors).mean() * 2 + _CONTRAST_EPSILON)))

        return min(self._propose_ranges(samples), key=compute_cost)[0]

    def _propose_ranges(
        self, samples: IntensitySamples
    ) -> Iterator[tuple[IntensityRange, float, bool]]:
        """Yield the reference range at each plausible bit depth.

        Each comes with its penalty in nats, and whether its offset is exempt from the prior.
        """
        black, white = self.reference_range
        peak_ratio = (abs(samples.colors).max() + samples.contrasts.max()) / max(-black, white)
        span_ratio = (np.ptp(samples.colors) + samples.contrasts.max()) / (white - black)
        is_same_dtype = samples.dtype == self.reference_dtype
        gains = {a / b for a, b in product(_FULL_SCALES, repeat=2)}
        if is_same_dtype and samples.dtype == "uint8":
            gains = {1.0}
        low, high = _PLAUSIBLE_PEAK_RATIO
        plausible = [gain for gain in gains if low < peak_ratio / gain < high or len(gains) == 1]
        for gain in plausible or [peak_ratio or 1.0]:
            penalty = _BIT_DEPTH_PENALTY * (gain != 1 and is_same_dtype)
            yield IntensityRange(black * gain, white * gain), penalty, False
        low, high = _PLAUSIBLE_SPAN_RATIO
        for gain in (gain for gain in gains if low < span_ratio / gain < high):
            span = (white - black) * gain
            pedestal = samples.colors.mean() - span * self.means[:, : self.channel_count].mean()
            if abs(pedestal - black * gain) > span:
                yield IntensityRange(pedestal, pedestal + span), _PEDESTAL_PENALTY, True

    def _refine_range(
        self,
        samples: IntensitySamples,
        class_indices: Array | None,
        initial: IntensityRange,
        is_offset_free: bool,
    ) -> tuple[float, IntensityRange]:
        """Maximize the log posterior over log gain and offset by coarse-to-fine grid search."""
        optimum, initial_span = np.zeros(2), initial.white - initial.black
        for radius, step, stride in (self.config.coarse_grid, *_FINE_GRIDS):
            steps = np.arange(-radius, radius + 1) * step
            log_gain, offset = optimum[0] + steps[:, None], optimum[1] + steps
            span = np.exp(log_gain) * initial_span
            black = np.exp(log_gain) * initial.black + offset / 2 * span
            if abs(initial.black) > _MIN_PEDESTAL * initial_span:
                black = initial.black + offset / 2 * span
            log_likelihoods = self._compute_log_likelihoods(
                samples.select_rows(np.s_[::stride]).normalize_values(black, span),
                None if class_indices is None else class_indices[::stride],
                step,
            )
            offset_cost = abs(offset) / 2 / _OFFSET_PRIOR_SCALE * (not is_offset_free)
            prior_cost = abs(log_gain) / _LOG_GAIN_PRIOR_SCALE + offset_cost
            scores = log_likelihoods.mean(axis=-1) - self.channel_count * log_gain
            scores *= _EFFECTIVE_SAMPLE_COUNT
            scores -= _ROBUST_LOSS_SCALE * np.log1p(prior_cost / _ROBUST_LOSS_SCALE)
            best = np.unravel_index(scores.argmax(), scores.shape)
            optimum += steps[list(best)]
        refined = IntensityRange(float(black[best]), float(black[best] + span[best[0], 0]))
        return float(scores[best]), refined

    def _compute_log_likelihoods(
        self, values: Array, class_indices: Array | None, step: float
    ) -> Array:
        """Return (gains, offsets, N) log-likelihoods, with the Gaussians widened by `step`."""
        min_sigmas = [_MIN_COLOR_SIGMA + step / 2] * self.channel_count
        min_sigmas += [_MIN_CONTRAST_SIGMA] * OCTAVE_COUNT
        whitening = np.linalg.cholesky(np.linalg.inv(self.covariances + np.diag(min_sigmas) ** 2))
        columns = values.reshape(-1, values.shape[-1]).T
        squared_distances = np.empty((len(whitening), *values.shape[:-1]))
        for mean, matrix, output in zip(self.means, whitening, squared_distances, strict=True):
            whitened = matrix.T @ columns
            whitened -= (mean @ matrix)[:, None]
            np.einsum("dn,dn->n", whitened, whitened, out=output.reshape(-1))
        # The class is selected before the logarithm, which then has fewer values.
        determinants = whitening.diagonal(axis1=1, axis2=2).prod(axis=1).reshape(-1, 1, 1, 1)
        losses = np.add(squared_distances, 2 * _ROBUST_LOSS_SCALE, out=squared_distances)
        losses *= determinants ** (-1 / _ROBUST_LOSS_SCALE) / (2 * _ROBUST_LOSS_SCALE)
        if class_indices is None:
            selected = losses.min(axis=0)
        else:
            selected = np.take_along_axis(losses, class_indices.reshape(1, 1, 1, -1), axis=0)[0]
        return np.asarray(-_ROBUST_LOSS_SCALE * np.log(selected))


def fit_normalizer(
    labeled_samples: list[tuple[IntensitySamples, Array]],
    reference_range: IntensityRange,
    class_count: int,
) -> tuple[IntensityNormalizer, list[IntensityRange]]:
    """Align each image's (samples, class indices) to the first image, and fit the Gaussians.

    Return the normalizer, and each image's intensity range.
    """
    reference = labeled_samples[0][0]
    values = np.empty((0, reference.colors.shape[1] + OCTAVE_COUNT))
    value_classes = np.empty(0, int)
    intensity_ranges, normalizer = [], None
    for samples, class_indices in labeled_samples:
        is_known = np.isin(class_indices, value_classes)
        if normalizer is None:
            black, white = reference_range
        elif is_known.any():
            known = samples.select_rows(is_known)
            black, white = normalizer.estimate_range(known, class_indices[is_known])
        else:  # Without a common class, only the bit depth can be inferred.
            black, white = normalizer.estimate_bit_depth(samples)
        intensity_ranges.append(IntensityRange(black, white))
        values = np.vstack([values, samples.normalize_values(black, white - black)])
        value_classes = np.concatenate([value_classes, class_indices])
        groups = [
            values[value_classes == k] if k in value_classes else values for k in range(class_count)
        ]
        means = np.array([group.mean(axis=0) for group in groups])
        covariances = np.array([np.cov(group.T, bias=True) for group in groups])
        normalizer = IntensityNormalizer(reference_range, reference.dtype, means, covariances)
    assert normalizer is not None
    return normalizer, intensity_ranges
