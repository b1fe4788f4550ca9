"""Train the projection of the default metric, and write its weights into the package.

This is linear discriminant analysis with materials as classes and rendered views as samples. No
real texture collection is used.
"""

from concurrent.futures import ProcessPoolExecutor

import numpy as np
from rich.progress import track
from scipy import linalg
from threadpoolctl import threadpool_limits

import topotex as tx
from topotex.features.image.config import get_feature_config
from topotex.features.image.metrics import WEIGHTS_FILE
from training.materials import render_views

MATERIAL_COUNT, VIEW_COUNT, AXIS_COUNT = 3000, 6, 96
RIDGE = 0.04  # Fraction of the mean within-material variance.
WHITENING_POWER = 0.15  # Exponent of the eigenvalue by which each axis is divided.
WHITENING_FLOOR_RANK = 16  # The eigenvalue of this rank is added to all before whitening.
COLOR_GAINS = (1, 1, 0.7, 0.7, 0.7, 0.7, 0.7)


def describe_material(seed):
    with threadpool_limits(1):
        return tx.describe_many(render_views(seed, VIEW_COUNT), n_jobs=1)


def fit_discriminant_axes(rows):
    """Return the mean and the (D, AXIS_COUNT) axes of (material, view, D) `rows`."""
    means = rows.mean(axis=1)
    within = np.cov((rows - means[:, None]).reshape(-1, rows.shape[2]).T)
    within += RIDGE * within.diagonal().mean() * np.eye(len(within))
    leading = len(within) - AXIS_COUNT, len(within) - 1
    values, axes = linalg.eigh(np.cov(means.T), within, subset_by_index=leading)
    return means.mean(axis=0), (
        axes * (values + values[-WHITENING_FLOOR_RANK]) ** -WHITENING_POWER
    )[:, ::-1]


def quantize_projection(block, mean, axes, softness=1e-6):
    """Return the arrays of `ProjectionMetric` for `block`, with `axes` quantized to int8."""
    gains = abs(axes).max(axis=0) / 127
    return {
        f"{block}.centre": np.float32(mean),
        f"{block}.axes": np.rint(axes / gains).astype(np.int8),
        f"{block}.gains": np.float32(gains),
        f"{block}.softness": np.float32(softness),
    }


def main():
    with ProcessPoolExecutor() as pool:
        results = pool.map(describe_material, range(MATERIAL_COUNT), chunksize=10)
        rows = np.array(list(track(results, "Describing materials", MATERIAL_COUNT)))
    block_slices, arrays = get_feature_config("extended").block_slices, {}
    for block in ("shapes", "patches"):
        arrays |= quantize_projection(block, *fit_discriminant_axes(rows[..., block_slices[block]]))
    arrays |= quantize_projection("colour", 0, np.diag(COLOR_GAINS), softness=1)
    arrays |= quantize_projection(
        "coarseness", 0, np.eye(rows[..., block_slices["coarseness"]].shape[2])
    )
    np.savez_compressed(WEIGHTS_FILE, **arrays)
    print(f"wrote {WEIGHTS_FILE}: {WEIGHTS_FILE.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main()
