"""Cluster image files by texture."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex._core.parallel import Failure
from topotex.classification.clustering import cluster_descriptors
from topotex.features.image.config import FeatureConfig
from topotex.features.image.files import DescriptionJob, describe_files, read_selection
from topotex.features.image.selection import InputSelection
from topotex.io.tables import write_csv


class Clustering(NamedTuple):
    """The readable images with their descriptor rows and clusters, and the failed files."""

    paths: list[Path]
    rows: Array
    labels: Array
    failures: list[Failure]


def cluster_files(
    paths: Sequence[Path], config: FeatureConfig, job: DescriptionJob, n_clusters: int | None = None
) -> Clustering:
    """Describe the image files `paths`, and group them into `n_clusters`, or a chosen count.

    Files with the channel names of the first file are read in its order.
    """
    if n_clusters is not None and n_clusters > len(paths):
        raise TopotexError(f"cannot form {n_clusters} clusters from {len(paths)} images")
    failures: list[Failure] = []
    described_paths, rows = [], np.empty((len(paths), config.size), np.float32)
    names = read_selection(paths, job.read_options).channels.names
    selection = InputSelection(channel_orders=(names,) if names else ())
    described = describe_files(paths, config, job, failures, selection=selection)
    for index, (path, row) in enumerate(described):
        described_paths.append(path)
        rows[index] = row
    rows = rows[: len(described_paths)]
    if not described_paths:
        return Clustering([], rows, np.empty(0, int), failures)
    labels = cluster_descriptors(rows, n_clusters and min(n_clusters, len(rows)))
    return Clustering(described_paths, rows, labels, failures)


def serialize_clustering(clustering: Clustering) -> list[dict[str, Any]]:
    """Return the output of `topotex cluster --json`, which is also the rows of its table."""
    pairs = zip(clustering.paths, clustering.labels.tolist(), strict=True)
    return [{"path": path, "cluster": label} for path, label in pairs]


def write_clusters(path: Path, clustering: Clustering) -> None:
    """Write the cluster of each image as CSV."""
    write_csv(path, ["path", "cluster"], map(dict.values, serialize_clustering(clustering)))
