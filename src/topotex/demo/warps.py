"""Random views of a texture, which vary its position, scale, angle, focus and illumination."""

import numpy as np
from scipy import ndimage

from topotex._core.arrays import Array, validate_pixels
from topotex.preprocessing.filters import apply_gaussian

_ANTIALIASING_SIGMA = 0.45  # Source pixels, times the square root of the excess area ratio.
_MIN_EXCESS_AREA_RATIO = 0.01  # Source area per output pixel, minus 1.
_MAX_ZOOM = 1.5  # Scale factor, in either direction.
_MAX_TILT = 0.8  # Radians.
_MIN_BLUR_SIGMA = 0.2  # Pixels.
_MEAN_EXTRA_BLUR_SIGMA = 0.35  # Pixels.
_ILLUMINATION_STD = 0.06  # Log intensity at the border, for each gradient and the vignette.
_GAIN_STD = 0.15  # Log intensity.
_WHITE_BALANCE_STD = 0.015  # Log intensity per channel.
_GAMMA_STD = 0.2  # Log exponent.
_MEAN_NOISE_STD = 0.004  # Fraction of the intensity range.


def warp_image(
    image: Array,
    size: int,
    zoom: float = 1.0,
    rotation: float = 0.0,
    tilt: float = 0.0,
    tilt_axis: float = 0.0,
    center: tuple[float, float] = (0.5, 0.5),
) -> Array:
    """Return a float32 (size, size) affine view of `image`, reflected beyond its borders.

    Angles are in radians. `center` is a fraction of the range of offsets that keep the view inside
    the image.
    """
    pixels = validate_pixels(image)
    to_source = (
        _build_rotation(tilt_axis)
        @ np.diag([1 / np.cos(tilt), 1])
        @ _build_rotation(rotation - tilt_axis)
    )
    to_source /= zoom
    extent = np.array(pixels.shape[:2]) - 1
    offset_range = np.maximum(extent - abs(to_source).sum(axis=1) * (size - 1), 0)
    offset = extent / 2 + (np.array(center) - 0.5) * offset_range
    offset -= to_source.sum(axis=1) * (size - 1) / 2
    excess_area_ratio = max(abs(np.linalg.det(to_source)) - 1, _MIN_EXCESS_AREA_RATIO)
    sigma = _ANTIALIASING_SIGMA * np.sqrt(excess_area_ratio)
    planes = [
        ndimage.affine_transform(
            apply_gaussian(plane, sigma), to_source, offset, (size, size), order=1, mode="reflect"
        )
        for plane in np.moveaxis(np.atleast_3d(pixels), 2, 0)
    ]
    return planes[0] if pixels.ndim == 2 else np.stack(planes, axis=2)


def generate_random_view(image: Array, rng: np.random.Generator, size: int) -> Array:
    """Return a uint8 (size, size) view of a uint8 `image`, with a random warp and camera."""
    zoom = _MAX_ZOOM ** rng.uniform(-1, 1)
    rotation, tilt_axis = rng.uniform(0, 2 * np.pi, 2)
    tilt = rng.uniform(0, _MAX_TILT)
    view = warp_image(image, size, zoom, rotation, tilt, tilt_axis, (rng.random(), rng.random()))
    return simulate_camera(view / 255, rng)


def simulate_camera(view: Array, rng: np.random.Generator) -> Array:
    """Apply random blur, illumination, gain, gamma and noise to `view` in [0, 1]; return uint8."""
    planes = np.atleast_3d(view)
    sigma = _MIN_BLUR_SIGMA + rng.exponential(_MEAN_EXTRA_BLUR_SIGMA)
    planes = np.stack([apply_gaussian(plane, sigma) for plane in np.moveaxis(planes, 2, 0)], axis=2)
    y, x = (np.linspace(-1, 1, length, dtype=np.float32) for length in view.shape[:2])
    slope_y, slope_x, vignette = rng.normal(0, _ILLUMINATION_STD, 3).astype(np.float32)
    illumination = np.exp(np.add.outer(y * (slope_y + vignette * y), x * (slope_x + vignette * x)))
    log_gains = rng.normal(0, _GAIN_STD) + rng.normal(0, _WHITE_BALANCE_STD, planes.shape[2])
    gains = np.exp(log_gains, dtype=np.float32)
    gamma = float(np.exp(rng.normal(0, _GAMMA_STD)))
    planes = (planes.clip(0) * illumination[..., None] * gains) ** gamma
    noise_std = float(rng.exponential(_MEAN_NOISE_STD))
    planes += noise_std * rng.standard_normal((*illumination.shape, 1), np.float32)
    return np.asarray(np.rint(planes.clip(0, 1) * 255), np.uint8).reshape(view.shape)


def _build_rotation(angle: float) -> Array:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
