"""The texture data sets, and their descriptor rows with an optional cache on disk."""

from functools import cache
from pathlib import Path

import numpy as np

import topotex as tx
from benchmarks.recognition_peers import PEERS, normalize_rows
from topotex.features.image.files import split_into_samples
from topotex.io.discovery import find_class_images, find_images

BACKBONE = "facebook/dinov2-small"
BRODATZ_GRID_SIZE = 3
KTH_TIPS_SUBSET = "kth-tips-40"  # Every second image: 40 of the 81 of each class.


@cache
def load_data_set(directory):
    """Return the images of a set and their class indices."""
    if directory.name == "brodatz-plates":
        plates = map(tx.open_image, find_images(directory))
        samples = [s for plate in plates for s in split_into_samples(plate, BRODATZ_GRID_SIZE)]
        return samples, np.arange(len(samples)) // BRODATZ_GRID_SIZE**2
    is_subset = directory.name == KTH_TIPS_SUBSET
    paths, names = find_class_images(directory.with_name("kth-tips") if is_subset else directory)
    indices = [k for k in range(len(paths)) if not is_subset or k % 81 in range(0, 80, 2)]
    return [paths[k] for k in indices], np.unique(names, return_inverse=True)[1][indices]


@cache
def describe_data_set(directory, method, cache_directory=None):
    """Return the rows and class indices for a peer, a topotex method, or "backbone"."""
    path = cache_directory and Path(cache_directory, f"{directory.name}-{method}.npz")
    if path and path.exists():
        with np.load(path) as arrays:
            return arrays["rows"], arrays["class_indices"]
    images, class_indices = load_data_set(directory)
    if method in PEERS:
        pixels = (i.pixels if isinstance(i, tx.Image) else tx.read_image(i) for i in images)
        rows = normalize_rows(method, np.array(list(map(PEERS[method], pixels))))
    elif method == "backbone":
        rows = tx.describe_many(images, backbone=BACKBONE)
    else:
        rows = tx.describe_many(images, method)
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, rows=rows, class_indices=class_indices)
    return rows, class_indices


def format_percentages(*fractions, digits=1):
    return [f"{100 * fraction:.{digits}f}" for fraction in fractions]
