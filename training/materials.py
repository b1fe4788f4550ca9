"""Training materials: procedural surfaces, and crops of scikit-image's sample photographs."""

from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from scipy import fft, ndimage
from skimage import data

from topotex._core.arrays import convert_to_gray
from topotex.demo.warps import simulate_camera, warp_image
from topotex.preprocessing.filters import apply_gaussian

SIDE = 512
# All are CC0 or in the public domain, and ship inside scikit-image.
PHOTOGRAPHS = (
    "brick", "grass", "gravel", "immunohistochemistry", "chelsea", "coffee", "astronaut",
    "hubble_deep_field", "moon", "coins", "camera", "retina", "text", "grass", "gravel",
)  # fmt: skip


class Material(NamedTuple):
    albedo: np.ndarray  # (H, W), 0 to 1.
    height_map: np.ndarray  # (H, W): height in pixels.


def render_views(seed, count):
    """Return `count` uint8 views of the material with this seed."""
    rng = np.random.default_rng(seed)
    material = _sample_photograph(rng) if seed % 6 == 0 else _generate_material(rng)
    slope_y, slope_x = np.gradient(material.height_map)
    normal_length = np.sqrt(1 + slope_y**2 + slope_x**2)
    size = int(rng.choice([128, 192, 256]))
    # The range of zoom and tilt varies between materials.
    pose_range = rng.uniform(0.3, 1)
    result = []
    for _ in range(count):
        light_azimuth, light_slope = rng.uniform(0, 2 * np.pi), rng.uniform(0.2, 0.9)
        directional_slope = (
            float(np.cos(light_azimuth)) * slope_y + float(np.sin(light_azimuth)) * slope_x
        )
        light = 0.2 + 0.8 * np.maximum((1 + light_slope * directional_slope) / normal_length, 0)
        radiance = material.albedo * light
        zoom = 2.6 ** (pose_range * rng.uniform(-1, 1)) * 0.75
        rotation, tilt_axis = rng.uniform(0, 2 * np.pi, 2)
        tilt = pose_range * rng.uniform(0, 1)
        result.append(
            simulate_camera(
                warp_image(radiance, size, zoom, rotation, tilt, tilt_axis, rng.random(2)), rng
            )
        )
    return result


@cache
def _load_photograph(name):
    return convert_to_gray(getattr(data, name)()).astype(np.float32) / 255


def _sample_photograph(rng):
    pixels = _load_photograph(rng.choice(PHOTOGRAPHS))
    side = min(int(rng.uniform(170, 400)), *pixels.shape[:2])
    y, x = (rng.integers(0, n - side + 1) for n in pixels.shape[:2])
    crop = pixels[y : y + side, x : x + side]
    crop = 0.1 + 0.8 * (crop - crop.min()) / (np.ptp(crop) + 0.05)
    return Material(1 - crop if rng.random() < 0.3 else crop, np.zeros((side, side), np.float32))


def _generate_material(rng):
    primary, secondary, grain = (
        _generate_pattern(rng),
        _generate_pattern(rng),
        _generate_noise(rng, _sample_log_uniform(rng, 2.5, 8)),
    )
    if rng.random() < 0.25:  # The second pattern is masked by a threshold on the first.
        secondary = secondary * (primary > rng.normal(0, 0.5))
    pattern = _standardize_pattern(
        primary
        + _sample_log_uniform(rng, 0.05, 1) * secondary
        + _sample_log_uniform(rng, 0.04, 0.6) * grain
    )
    modulation = _generate_noise(rng, _sample_log_uniform(rng, 150, 500))
    pattern = pattern * np.exp(rng.exponential(0.12) * modulation)
    pattern += rng.exponential(0.15) * np.roll(modulation, SIDE // 2, 0)
    logit = rng.normal(0, 0.5) + _sample_log_uniform(rng, 0.15, 1.3) * pattern
    height_map = apply_gaussian(
        primary + 0.3 * grain if rng.random() < 0.7 else secondary, _sample_log_uniform(rng, 0.7, 3)
    )
    depth = (
        _sample_log_uniform(rng, 0.1, 1) * (rng.random() < 0.6) / (np.diff(height_map).std() + 1e-6)
    )
    return Material((1 / (1 + np.exp(-logit))).astype(np.float32), height_map * float(depth))


def _generate_pattern(rng):
    family = rng.choice(
        [
            _generate_noise,
            _generate_dead_leaves,
            _generate_voronoi_cells,
            _generate_periodic_pattern,
        ],
        p=[0.3, 0.3, 0.15, 0.25],
    )
    pattern = family(rng, _sample_log_uniform(rng, 6, 70))
    nonlinearity = rng.integers(6)
    if nonlinearity == 0:
        pattern = np.abs(pattern)
    elif nonlinearity == 1:
        pattern = np.tanh(_sample_log_uniform(rng, 1, 6) * (pattern - rng.normal(0, 0.7)))
    elif nonlinearity == 2:
        pattern = np.exp(0.6 * pattern.clip(-4, 4))
    return _standardize_pattern(pattern) * int(rng.choice([-1, 1]))


def _generate_noise(rng, period):
    """Return Gaussian noise with a band-pass or power-law spectrum, optionally anisotropic."""
    stretch = _sample_log_uniform(rng, 1, 8) if rng.random() < 0.4 else 1
    frequency = np.hypot(fft.fftfreq(SIDE)[:, None] * stretch, fft.rfftfreq(SIDE)) * period + 1e-6
    if rng.random() < 0.5 or period > 100:
        gain = np.exp(-0.5 * (np.log(frequency) / _sample_log_uniform(rng, 0.15, 0.9)) ** 2)
    else:
        gain = (1 + frequency**2) ** -rng.uniform(0.5, 1.4)
    white = rng.standard_normal((*gain.shape, 2), np.float32).view(np.complex64)[..., 0]
    return _standardize_pattern(fft.irfft2(white * gain.astype(np.float32)))


def _generate_dead_leaves(rng, size):
    """Return a dead leaves image of ellipses, polygons or fibers."""
    corners, spread = rng.choice([3, 4, 6, 14, 14]), rng.uniform(0.05, 0.7)
    aspect = _sample_log_uniform(rng, 1, 20) if rng.random() < 0.5 else 1
    angle_deviation, roughness = _sample_log_uniform(rng, 0.1, 6), rng.uniform(0, 0.3)
    count = int(min(_sample_log_uniform(rng, 0.15, 4) * (SIDE / size) ** 2, 4000)) + 10
    angles = np.arange(corners) * 2 * np.pi / corners
    outline = np.cos(angles) * aspect**0.5 + 1j * np.sin(angles) / aspect**0.5
    outlines = outline * (1 + roughness * rng.normal(size=(count, corners))) * size / 2
    outlines *= np.exp(
        rng.normal(0, spread, (count, 1)) + 1j * rng.normal(0, angle_deviation, (count, 1))
    )
    outlines += rng.uniform(0, SIDE, (count, 2)).view(complex)
    canvas = Image.new("L", (SIDE, SIDE), int(rng.choice([0, 0, 128])))
    draw, edge = ImageDraw.Draw(canvas), 0 if rng.random() < 0.3 else None
    intensities = rng.integers(rng.integers(0, 200), 256, count).tolist()
    for points, albedo in zip(outlines.view(float).tolist(), intensities, strict=True):
        draw.polygon(points, fill=albedo, outline=edge)
    return _standardize_pattern(
        apply_gaussian(np.asarray(canvas), _sample_log_uniform(rng, 0.5, 2.5))
    )


def _generate_voronoi_cells(rng, size):
    """Return a mix of the distances, interiors and edges of a jittered Voronoi diagram."""
    size = max(size, 9)
    y, x = np.mgrid[0 : SIDE : size * _sample_log_uniform(rng, 1, 2), 0:SIDE:size]
    x[::2] += size / 2 * rng.integers(2)
    seeds = np.array([y, x]) + rng.normal(
        0, size * _sample_log_uniform(rng, 0.03, 0.8), (2, *y.shape)
    )
    empty = np.ones((SIDE, SIDE), bool)
    empty[tuple(seeds.astype(int) % SIDE)] = False
    distance, nearest = ndimage.distance_transform_edt(empty, return_indices=True)
    tiles = rng.normal(size=(SIDE, SIDE))[tuple(nearest)]
    cracks = (tiles != np.roll(tiles, 1, 0)) | (tiles != np.roll(tiles, 1, 1))
    parts = (distance, tiles, apply_gaussian(cracks, _sample_log_uniform(rng, 0.6, 3)))
    return _apply_elastic_warp(
        rng, sum(rng.normal() ** 3 * _standardize_pattern(part) for part in parts), size
    )


def _generate_periodic_pattern(rng, period):
    """Return a tiled random motif, such as stripes or a plaid."""
    height, width = int(period * _sample_log_uniform(rng, 1, 2.5)), int(period)
    motif = rng.normal(size=(height, 1)) * rng.exponential() + rng.normal(size=width) * rng.random()
    motif = motif + rng.normal(size=(height, width)) * rng.exponential(3) * rng.integers(2)
    motif = ndimage.gaussian_filter(
        motif, period * _sample_log_uniform(rng, 0.04, 0.3), mode="wrap"
    )
    tiled = np.tile(motif, (SIDE // height + 1, SIDE // width + 1))[:SIDE, :SIDE]
    return _apply_elastic_warp(rng, tiled, period)


def _apply_elastic_warp(rng, pattern, size):
    shifts = [_generate_noise(rng, size * _sample_log_uniform(rng, 2, 8)) for _ in range(2)]
    coordinates = np.mgrid[:SIDE, :SIDE] + np.array(shifts) * size * _sample_log_uniform(
        rng, 0.01, 0.15
    )
    return _standardize_pattern(
        ndimage.map_coordinates(pattern, coordinates, order=1, mode="reflect")
    )


def _sample_log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _standardize_pattern(pattern):
    pattern = pattern.astype(np.float32)
    return (pattern - pattern.mean()) / (pattern.std() + 1e-9)
