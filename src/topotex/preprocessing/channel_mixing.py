"""The choice of the planes in which texture is measured.

In a gray image or a color photograph, luminance holds nearly all the texture. In a fluorescence or
multispectral image each channel has its own, and the channels can cancel in their sum.
"""

from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array, get_luminance_weights
from topotex.preprocessing.chunks import run_on_row_chunks
from topotex.preprocessing.intensity import generate_golden_sequence

_SAMPLE_COUNT = 2000  # Pixels.
_DETAIL_STEP = 2  # Pixels, between the taps of the Laplacian.
_MAX_TEXTURE_PLANE_COUNT = 8  # More channels are reduced to their principal components.
# Of a channel's detail variance, explained by luminance. Stained tissue in RGB has 0.25 or more.
_MIN_EXPLAINED_FRACTION = 0.2


class ChannelMixing(NamedTuple):
    """Linear maps from C channels to one gray plane and to P texture planes."""

    gray_weights: Array  # (C,) float32
    texture_weights: Array  # (P, C) float32


def compute_detail_covariance(planes: Array, mask: Array | None) -> Array:
    """Return the (C, C) second moments of the channels' Laplacians, at sampled valid pixels."""
    _, height, width = planes.shape
    y = np.arange(_SAMPLE_COUNT) * height // _SAMPLE_COUNT
    x = (generate_golden_sequence(_SAMPLE_COUNT) * width).astype(np.intp)
    if mask is not None and (is_valid := mask[y, x]).any():
        y, x = y[is_valid], x[is_valid]
    details = -4.0 * planes[:, y, x].astype(float)
    for step in (-_DETAIL_STEP, _DETAIL_STEP):
        details += planes[:, (y + step).clip(0, height - 1), x]
        details += planes[:, y, (x + step).clip(0, width - 1)]
    return np.asarray(details @ details.T / len(y))


def select_channel_mixing(covariance: Array) -> ChannelMixing | None:
    """Return the mixing for a detail `covariance`, or None if luminance holds the texture."""
    channel_count = len(covariance)
    if channel_count == 1 or (channel_count == 3 and _is_explained_by_luminance(covariance)):
        return None
    axes = np.linalg.eigh(covariance)[1].T[::-1]
    axes *= np.sign(axes[np.arange(channel_count), abs(axes).argmax(axis=1)])[:, None]
    # Anticorrelated channels get opposite signs, so their texture does not cancel in gray.
    correlated = covariance @ axes[0] >= -np.sqrt(
        _MIN_EXPLAINED_FRACTION * covariance.diagonal() * (axes[0] @ covariance @ axes[0])
    )
    gray_weights = np.where(correlated, 1, -1) / channel_count
    if channel_count <= _MAX_TEXTURE_PLANE_COUNT:
        axes = np.eye(channel_count)
    return ChannelMixing(
        gray_weights.astype(np.float32), axes[:_MAX_TEXTURE_PLANE_COUNT].astype(np.float32)
    )


def _is_explained_by_luminance(covariance: Array) -> bool:
    weights = get_luminance_weights(3)
    products = covariance.diagonal() * (weights @ covariance @ weights)
    explained = (covariance @ weights) ** 2 >= _MIN_EXPLAINED_FRACTION * products
    return bool(explained.all() and (products.any() or not covariance.any()))


def compute_gray_plane(
    planes: Array, mixing: ChannelMixing | None, n_jobs: int | None = 1
) -> Array:
    """Return the (H, W) plane whose edges and level lines delimit regions."""
    if len(planes) == 1:
        return np.asarray(planes[0])
    weights = get_luminance_weights(len(planes)) if mixing is None else mixing.gray_weights
    gray = np.empty(planes.shape[1:], np.float32)

    def mix_rows(rows: slice) -> None:
        gray[rows] = np.einsum("c,chw->hw", weights, planes[:, rows])

    run_on_row_chunks(mix_rows, gray.shape, n_jobs)
    return gray


def compute_texture_planes(planes: Array, gray: Array, mixing: ChannelMixing | None) -> list[Array]:
    """Return the (H, W) planes in which texture is measured."""
    if mixing is None:
        return [gray]
    if len(mixing.texture_weights) == len(planes):
        return list(planes)
    return list(np.tensordot(mixing.texture_weights, planes, 1))
