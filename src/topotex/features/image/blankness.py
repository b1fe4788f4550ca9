"""Detect images without structure, whose noise the texture blocks amplify to full contrast.

Bare glass, a dark frame and an illumination gradient are all noise on a smooth surface.
"""

from collections.abc import Sequence

import numpy as np

from topotex._core.arrays import Array
from topotex.features.image.blocks import FeatureContext, create_pyramid
from topotex.io.image import Image
from topotex.io.raster import get_full_scale
from topotex.preprocessing.intensity import OUTLIER_THRESHOLD
from topotex.preprocessing.planes import Planes
from topotex.preprocessing.pyramid import Pyramid

BLANK_THRESHOLD = 0.5  # The blankness above which an image counts as blank.

_SAMPLE_COUNT = 4096  # Pixels from which the trend and the quantization step are estimated.
_TREND_DEGREE = 4  # Of the polynomial that models illumination.
_MIN_TREND_GROWTH = 1.4  # Of the gradient from one coarse octave to the next. A plane has 2.
_WHITE_OCTAVE_RATIOS = np.array([0.315, 0.138])  # Gradients of white noise, over that of octave 0.
_WHITE_SAMPLING_ERRORS = np.array([1.5, 3.0])  # Of their logarithms, times the root of the area.

# Each pair is a linear ramp: a criterion holds fully up to the first value, and not at all from
# the second.
_FAINT_CONTRAST = (0.01, 0.013)  # Gradient over brightness.
_LOW_CONTRAST = (0.05, 0.07)  # Gradient over brightness.
_FEW_LEVELS = (5.0, 7.0)  # Gradient in quantization steps.
_NEGLIGIBLE_DETAIL = (0.005, 0.01)  # Gradient without the trend, over the deviation with it.
_NEARLY_WHITE = (0.25, 0.35)  # Absolute log ratio to `_WHITE_OCTAVE_RATIOS`.
_EXACTLY_WHITE = (0.015, 0.025)  # The same, beyond three sampling errors.
_FINE_GRAIN = (0.65, 0.72)  # Gradient of octaves 2 and 3 over the preceding one. Noise has 0.5.
_FEW_OUTLIERS = (0.02, 0.03)  # Fraction of clipped pixels, which form a sparse texture.
_MIN_WHITE_TEST_AREA = 80**2  # Pixels. Fewer cannot distinguish noise from a fine texture.


def compute_blankness(context: FeatureContext) -> float:
    """Return 1 for an image without structure, 0 for a textured one, and a ramp in between.

    Smooth illumination is removed first. The remainder is blank if it is white noise, or if two
    criteria hold among low contrast, few gray levels and a noise-like spectrum. Low contrast alone
    does not suffice, as a detector offset gives any texture that.
    """
    photometry, pyramid = context.get_photometry(), context.pyramid
    gradients, chroma_gradients = photometry.gradients, photometry.chroma_gradients
    if (gradients[3:] > _MIN_TREND_GROWTH * gradients[2:-1]).any():
        gradients = photometry.deviation * _measure_detail(pyramid, len(gradients))
        chroma_gradients = photometry.deviation * np.array(
            [_measure_detail(plane, chroma_gradients.shape[1]) for plane in context.chroma_pyramids]
        )
    gradient = max(gradients.max(), chroma_gradients.max(initial=0))
    if gradient <= _NEGLIGIBLE_DETAIL[0] * photometry.deviation:
        return 1.0
    contrast, area = gradient / max(abs(photometry.mean), gradient), pyramid[0].valid_pixel_count
    with np.errstate(divide="ignore", invalid="ignore"):
        deviations = abs(np.log(gradients[1:3] / gradients[0] / _WHITE_OCTAVE_RATIOS))
        is_fine = _evaluate_ramp((gradients[2:4] / gradients[1:3]).max(), _FINE_GRAIN)
    is_nearly_white = _evaluate_ramp(deviations.max(), _NEARLY_WHITE)
    is_faint = _evaluate_ramp(contrast, _FAINT_CONTRAST)
    is_smooth = _evaluate_ramp(gradient / photometry.deviation, _NEGLIGIBLE_DETAIL)
    if not is_faint and not is_nearly_white:
        return is_smooth

    step, spread = _measure_levels(context.image)
    is_white = 0.0
    if area >= _MIN_WHITE_TEST_AREA and gradient == gradients[0]:
        excess = deviations - 3 * _WHITE_SAMPLING_ERRORS / np.sqrt(area)
        is_white = _evaluate_ramp(excess.max(), _EXACTLY_WHITE)
    blankness = max(
        is_white,
        is_faint * is_fine,
        is_nearly_white * _evaluate_ramp(contrast, _LOW_CONTRAST),
        max(is_faint, is_nearly_white) * _evaluate_ramp(gradient / step, _FEW_LEVELS),
    )
    if spread > min(_LOW_CONTRAST[0] * abs(photometry.mean), 2 * _FEW_LEVELS[1] * step):
        outlier_count = np.count_nonzero(abs(pyramid[0].gray) >= OUTLIER_THRESHOLD)
        blankness *= _evaluate_ramp(outlier_count / area, _FEW_OUTLIERS)
    return max(blankness, is_smooth)


def _evaluate_ramp(value: float, ramp: Sequence[float]) -> float:
    """Return the degree to which a criterion holds for `value`. NaN gives 0."""
    return float(min((ramp[1] - value) / (ramp[1] - ramp[0]), 1)) if value < ramp[1] else 0.0


def _sample_positions(shape: Sequence[int], mask: Array | None) -> tuple[Array, ...]:
    """Return the rows and columns of `_SAMPLE_COUNT` unmasked pixels."""
    population = shape[0] * shape[1] if mask is None else np.flatnonzero(mask)
    return np.unravel_index(np.random.default_rng(0).choice(population, _SAMPLE_COUNT), shape[:2])


def _measure_detail(pyramid: Pyramid, octave_count: int) -> Array:
    """Return each octave's root mean square gradient, after subtracting a polynomial surface."""
    plane, _, mask = pyramid[0]
    if not pyramid[0].valid_pixel_count:
        return np.zeros(octave_count)
    rows, columns = _sample_positions(plane.shape, mask)
    row_basis, column_basis = (
        np.vander(np.linspace(-1, 1, side), _TREND_DEGREE + 1, increasing=True)
        for side in plane.shape
    )
    powers = np.nonzero(np.tri(_TREND_DEGREE + 1)[::-1])  # Pairs whose sum is at most the degree.
    design = row_basis[rows][:, powers[0]] * column_basis[columns][:, powers[1]]
    coefficients = np.zeros((_TREND_DEGREE + 1,) * 2)
    coefficients[powers] = np.linalg.lstsq(design, plane[rows, columns])[0]
    detail = plane - np.matmul(row_basis @ coefficients, column_basis.T, dtype=np.float32)
    octaves = create_pyramid(Planes(detail if mask is None else detail * mask, (), mask))
    return np.sqrt([octaves[k].compute_gradient_energy() for k in range(octave_count)])


def _measure_levels(image: Image) -> tuple[float, float]:
    """Return the smallest and the largest difference within a channel, over the full scale."""
    sample = image.pixels[_sample_positions(image.shape, image.mask)].astype(float)
    levels = np.sort(sample, axis=0) / get_full_scale(image.pixels.dtype)
    steps = np.diff(levels, axis=0)
    return float(steps[steps > 0].min(initial=np.inf)), float(np.max(levels[-1] - levels[0]))
