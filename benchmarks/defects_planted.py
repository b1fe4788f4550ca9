"""Defect sets made by planting stains, scratches, holes and blurs in photographs of textures."""

from pathlib import Path

import numpy as np
from scipy import ndimage

import topotex as tx
from topotex.io.discovery import find_images

PLATE_STRIDE = 7  # Every seventh Brodatz plate is a set.
CROP_SIDE = 208  # Pixels of a plate.
GOOD_COUNT, TEST_COUNT = 20, 30
DEFECT_KINDS = ("stain", "scratch", "hole", "blur", "distortion")


def plant_defect(image, kind, generator):
    """Return float `image` with one defect, and the defect's mask."""
    side = len(image)
    y, x = np.mgrid[:side, :side] / side - generator.uniform(0.25, 0.75, (2, 1, 1))
    angle = generator.uniform(0, np.pi)
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    length, width = generator.uniform(0.05, 0.11, 2)
    if kind == "scratch":
        length, width, across = 2 * length, width / 12, across + along**2
    opacity = np.clip(4 * (1 - np.hypot(along / length, across / width)), 0, 1)
    replacement = {
        "stain": lambda: image * generator.uniform(0.55, 0.75),
        "scratch": lambda: (image + 2 * np.percentile(image, generator.choice([1, 99]))) / 3,
        "hole": lambda: generator.normal(np.percentile(image, 5), 2, image.shape),
        "blur": lambda: ndimage.gaussian_filter(image, side / 100),
        "distortion": lambda: ndimage.rotate(image, 35, reshape=False, order=1, mode="mirror"),
    }[kind]()
    return image + opacity * (replacement - image), opacity > 0.3


def create_planted_set(plate, zoom, seed):
    """Return good images, test images and their masks. Test crops share no pixel with good ones.

    A `zoom` above 1 imitates a camera whose pixels are much finer than the pattern.
    """
    generator = np.random.default_rng(seed)

    def render_crop(top, kind=None):
        left = generator.integers(plate.shape[1] - CROP_SIDE)
        crop = plate[top : top + CROP_SIDE, left : left + CROP_SIDE].astype(float)
        crop = ndimage.zoom(crop, zoom, order=1)
        mask = np.zeros(crop.shape, bool)
        if kind is not None:
            crop, mask = plant_defect(crop, kind, generator)
        crop = crop * generator.uniform(0.85, 1) + generator.normal(0, 1.5, crop.shape)
        return crop.round().clip(0, 255).astype(np.uint8), mask

    middle, last = (len(plate) - CROP_SIDE) // 2, len(plate) - CROP_SIDE
    good_images = [render_crop(last * (k % 2))[0] for k in range(GOOD_COUNT)]
    kinds = np.resize([*DEFECT_KINDS, *[None] * len(DEFECT_KINDS)], TEST_COUNT)
    return good_images, *zip(*(render_crop(middle, kind) for kind in kinds), strict=True)


def generate_planted_sets(data):
    """Yield the zoom and the images of each set."""
    paths = find_images(Path(data, "textures/brodatz-plates"))[::PLATE_STRIDE]
    for index, path in enumerate(paths):
        zoom = 3 if index % 3 == 2 else 1
        yield zoom, create_planted_set(tx.read_image(path), zoom, index)
