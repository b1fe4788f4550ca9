"""An HTML report of clusters: a 2-D map of the images, and a gallery of each cluster."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex._core.parallel import map_ordered
from topotex.classification.clustering import compute_dissimilarities
from topotex.classification.decision_models import sample_balanced
from topotex.classification.distances import get_collection_metric
from topotex.features.image.config import FeatureConfig
from topotex.io.colors import get_label_color
from topotex.io.read_options import ReadOptions
from topotex.reporting.html import encode_image_uri, write_html
from topotex.reporting.overlays import render_rgb

_MAX_MAP_POINT_COUNT = 1500
_MAX_PERPLEXITY = 30  # Of t-SNE: the effective neighbor count.
_MAX_THUMBNAILS_PER_CLUSTER = 16
_THUMBNAIL_SIDE = 200  # Pixels.


def write_cluster_report(
    path: Path,
    image_paths: Sequence[Path],
    rows: Array,
    labels: Array,
    config: FeatureConfig,
    read_options: ReadOptions,
    n_jobs: int | None = -1,
) -> None:
    """Write the report of the images `image_paths`, given their `rows` of `config`."""
    sample = sample_balanced(labels, _MAX_MAP_POINT_COUNT)
    metric = get_collection_metric(config)
    embeddings = metric.embed_rows(rows[sample])
    distances = np.sqrt(compute_dissimilarities(metric, embeddings, embeddings))
    positions = _compute_layout(distances)
    encode_thumbnail = partial(_encode_thumbnail, read_options.resolve_masks(image_paths))
    clusters = []
    for label, size in enumerate(np.bincount(labels).tolist()):
        members = np.flatnonzero(labels[sample] == label)
        members = members[distances[np.ix_(members, members)].mean(axis=1).argsort(kind="stable")]
        paths = [image_paths[index] for index in sample[members]]
        ranks = np.linspace(0, len(paths) - 1, min(len(paths), _MAX_THUMBNAILS_PER_CLUSTER))
        displayed = [paths[rank] for rank in ranks.round().astype(int)]
        thumbnails = map_ordered(encode_thumbnail, displayed, n_jobs)
        cluster = {
            "label": label,
            "size": size,
            "color": f"#{bytes(get_label_color(label + 1)).hex()}",
            "center": positions[members[0]].tolist(),
            "points": list(zip(paths, positions[members].tolist(), strict=True)),
            "thumbnails": list(zip(displayed, thumbnails, strict=True)),
        }
        clusters.append(cluster)
    write_html(
        path,
        "clusters.html.jinja",
        image_count=len(image_paths),
        point_count=len(sample),
        clusters=clusters,
    )


def _compute_layout(distances: Array) -> Array:
    """Return (N, 2) t-SNE coordinates from 0 to 1, given the pairwise `distances`."""
    from sklearn.manifold import TSNE

    if len(distances) < 2:
        return np.full((len(distances), 2), 0.5)
    perplexity = min(_MAX_PERPLEXITY, (len(distances) - 1) / 3)
    tsne = TSNE(perplexity=perplexity, metric="precomputed", init="random", random_state=0)
    positions = tsne.fit_transform(distances)
    return np.asarray((positions - positions.min(axis=0)) / (np.ptp(positions, axis=0) + 1e-12))


def _encode_thumbnail(options: dict[Path, ReadOptions], path: Path) -> str | None:
    try:
        image = options[path].open_image(path)
    except TopotexError:
        return None
    return encode_image_uri(render_rgb(image, longest_side=_THUMBNAIL_SIDE))
