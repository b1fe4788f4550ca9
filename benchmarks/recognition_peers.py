"""Other texture descriptors, with near-default settings. Each takes a uint8 image."""

import numpy as np
import PIL.Image
from skimage.feature import local_binary_pattern

from benchmarks.segmentation_peers import load_network


def _convert_to_gray(image):
    return np.asarray(PIL.Image.fromarray(image).convert("L"))


def compute_haralick(image):
    import mahotas

    return mahotas.features.haralick(_convert_to_gray(image), return_mean_ptp=True)


def compute_lbp(image):
    """Root histograms of scikit-image's uniform patterns at radii 1, 2 and 3."""
    gray = _convert_to_gray(image)
    patterns = (local_binary_pattern(gray, 8 * r, r, "uniform").astype(int) for r in (1, 2, 3))
    counts = [np.bincount(c.ravel(), minlength=8 * r + 2) for r, c in enumerate(patterns, 1)]
    return np.sqrt(np.concatenate(counts) / gray.size)


def compute_dinov2(image):
    """The class token and the mean patch token of dinov2-small, with the short side at 224."""
    import torch

    size = [14 * round(16 * side / min(image.shape[:2])) for side in image.shape[1::-1]]
    resized = PIL.Image.fromarray(image).convert("RGB").resize(size, PIL.Image.Resampling.BICUBIC)
    pixels = (np.asarray(resized) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    with torch.inference_mode():
        batch = torch.from_numpy(pixels).float().permute(2, 0, 1)[None]
        tokens = load_network()(batch).last_hidden_state[0].numpy()
    return np.concatenate([part / np.linalg.norm(part) for part in (tokens[0], tokens[1:].mean(0))])


def normalize_rows(name, rows):
    """Scale a peer's rows to the spread of topotex's, which its re-ranking expects."""
    rows = (rows - rows.mean(axis=0)) / (rows.std(axis=0) + 1e-9 if name == "haralick" else 1)
    return np.float32(rows / np.sqrt(rows.var(axis=0).sum()))


PEERS = {"haralick": compute_haralick, "lbp": compute_lbp, "dinov2": compute_dinov2}
