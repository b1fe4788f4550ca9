"""Metrics on descriptors, and their stored form."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, ClassVar

import numpy as np

from topotex._core.arrays import Array
from topotex.features.image.config import (
    FeatureConfig,
    deserialize_config,
    get_feature_config,
    serialize_config,
)
from topotex.features.image.projections import WEIGHTS_FILE as WEIGHTS_FILE
from topotex.features.image.projections import Projection, load_bundled_arrays

# Coarseness has zero weight because it depends on the camera distance. Blankness separates a blank
# image from every texture by more than any two textures differ.
SEARCH_BLOCK_WEIGHTS = {
    "shapes": 0.76,
    "patches": 0.65,
    "colour": 0.85,
    "coarseness": 0.0,
    "blankness": 4.0,
    "backbone": 0.6,
}
# Blocks of a metric that have no columns of their own. Each is the projection of one octave group
# of "patches", substituted for both groups.
PATCH_GROUP_BLOCKS = ("fine_group", "coarse_group")
_HISTOGRAM_SMOOTHING = 3e-5  # Added to each bin of a histogram.
_SAMPLE_ROW_COUNT = 256  # Database rows from which the deviation of divergences is estimated.
_CHUNK_ROW_COUNT = 4096  # Rows that are embedded at a time, which bounds temporary memory.


@dataclass(frozen=True, eq=False)
class ProjectionMetric:
    """Embed each block that has a nonzero weight, in the order of `block_weights`.

    A block ``b`` with ``b.axes`` in `arrays` gets its `Projection`, normalized to its weight. Any
    other block is multiplied by its weight, and by the column scales ``b.gains`` if they exist.
    Blocks are selected by their position in `config`, so rows may have further columns.
    """

    is_euclidean: ClassVar[bool] = True
    config: FeatureConfig
    block_weights: Mapping[str, float]
    arrays: Mapping[str, Array]

    @cached_property
    def _projections(self) -> dict[str, Projection | None]:
        sources = {
            name: "patches" if name in PATCH_GROUP_BLOCKS else name
            for name, weight in self.block_weights.items()
            if weight
        }
        return {
            name: Projection(self.arrays, source) if f"{source}.axes" in self.arrays else None
            for name, source in sources.items()
        }

    @cached_property
    def embedding_slices(self) -> dict[str, slice]:
        """The columns of each embedded block in the result of `embed_rows`."""
        spans = self.config.block_slices
        sizes = [
            projection.axes.shape[1] if projection else spans[name].stop - spans[name].start
            for name, projection in self._projections.items()
        ]
        bounds = pairwise(accumulate(sizes, initial=0))
        return {name: slice(*span) for name, span in zip(self._projections, bounds, strict=True)}

    @property
    def size(self) -> int:
        return int(max(span.stop for span in self.embedding_slices.values()))

    def with_block_weights(self, block_weights: Mapping[str, float]) -> ProjectionMetric:
        """Return a copy in which `block_weights` overrides the weights of the named blocks."""
        return replace(self, block_weights={**self.block_weights, **block_weights})

    def embed_rows(self, rows: Array) -> Array:
        """Return (N, size) float32 embeddings for comparison by Euclidean distance."""
        embeddings = np.empty((len(rows), self.size), np.float32)
        for start in range(0, len(rows), _CHUNK_ROW_COUNT):
            chunk = slice(start, start + _CHUNK_ROW_COUNT)
            for name, projection in self._projections.items():
                columns = self._select_columns(rows[chunk], name)
                weight = self.block_weights[name]
                embeddings[chunk, self.embedding_slices[name]] = (
                    projection.project_rows(columns, weight)
                    if projection
                    else columns * (weight * self.arrays.get(f"{name}.gains", np.float32(1)))
                )
        return embeddings

    def _select_columns(self, rows: Array, block_name: str) -> Array:
        if block_name not in PATCH_GROUP_BLOCKS:
            return rows[:, self.config.block_slices[block_name]]
        groups = np.hsplit(rows[:, self.config.block_slices["patches"]], len(PATCH_GROUP_BLOCKS))
        return np.tile(groups[PATCH_GROUP_BLOCKS.index(block_name)], len(groups))

    def compute_distances(self, queries: Array, database: Array) -> Array:
        """Return the (Q, N) distances between embedded rows."""
        return np.sqrt(compute_squared_distances(queries, database))

    def serialize_metric(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return the JSON-compatible settings and the arrays for `deserialize_metric`."""
        settings = {"recipe": serialize_config(self.config), "shares": dict(self.block_weights)}
        return settings, dict(self.arrays)


@dataclass(frozen=True, eq=False)
class DivergenceMetric:
    """The distance of Xia et al.: a sum of symmetrized Kullback-Leibler divergences.

    The divergence of each histogram is divided by its standard deviation over the database.
    """

    is_euclidean: ClassVar[bool] = False
    config: FeatureConfig

    @property
    def size(self) -> int:
        return self.config.size

    def embed_rows(self, rows: Array) -> Array:
        """Return the histograms, smoothed so that no bin is empty."""
        parts = [rows[:, span] + _HISTOGRAM_SMOOTHING for span in self.config.block_slices.values()]
        return np.hstack([p / p.sum(axis=1, keepdims=True) for p in parts], dtype=np.float32)

    def compute_distances(self, queries: Array, database: Array) -> Array:
        """Return the (Q, N) distances between embedded rows."""
        sample = database[:: len(database) // _SAMPLE_ROW_COUNT + 1]
        total = np.zeros((len(queries), len(database)))
        for span in self.config.block_slices.values():
            pairwise = _compute_divergences(sample[:, span], sample[:, span])[
                np.triu_indices(len(sample), 1)
            ]
            deviation = pairwise.std() if len(pairwise) > 1 else 1.0
            total += _compute_divergences(queries[:, span], database[:, span]) / max(
                deviation, 1e-6
            )
        return total

    def serialize_metric(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return the JSON-compatible settings and the arrays for `deserialize_metric`."""
        return {"recipe": serialize_config(self.config)}, {}


type Metric = ProjectionMetric | DivergenceMetric


def compute_squared_distances(a: Array, b: Array) -> Array:
    """Return the (A, B) squared Euclidean distances between rows."""
    result = a @ b.T
    result *= -2
    result += np.einsum("ij,ij->i", a, a)[:, None]
    result += np.einsum("ij,ij->i", b, b)
    return np.maximum(result, 0, out=result)  # type: ignore[no-any-return]


def _compute_divergences(p: Array, q: Array) -> Array:
    p, q = p.astype(np.float64), q.astype(np.float64)
    log_p, log_q = np.log(p), np.log(q)
    negative_entropies = np.add.outer((p * log_p).sum(axis=1), (q * log_q).sum(axis=1))
    return np.maximum(negative_entropies - p @ log_q.T - log_p @ q.T, 0)  # type: ignore[no-any-return]


def get_default_metric(method: str | FeatureConfig = "extended") -> Metric:
    """Return the search metric of `method`, with the weights bundled in this release."""
    config = get_feature_config(method)
    if config.name != "extended":
        return DivergenceMetric(config)
    weights = {name: w for name, w in SEARCH_BLOCK_WEIGHTS.items() if name in config.block_slices}
    return ProjectionMetric(config, weights, load_bundled_arrays())


def deserialize_metric(settings: dict[str, Any], arrays: dict[str, Array]) -> Metric:
    """Restore a metric from the output of its `serialize_metric`."""
    config = deserialize_config(settings["recipe"])
    return (
        ProjectionMetric(config, settings["shares"], arrays) if arrays else DivergenceMetric(config)
    )
