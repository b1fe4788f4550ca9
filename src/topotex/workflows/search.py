"""Search an index file with an image file."""

from pathlib import Path

from topotex.features.image.blankness import BLANK_THRESHOLD, compute_blankness
from topotex.features.image.blocks import FeatureContext
from topotex.io.image import Image
from topotex.io.read_options import ReadOptions
from topotex.search.queries import Box, prepare_query
from topotex.search.results import Match
from topotex.search.texture_index import TextureIndex


def search_by_file(
    index: TextureIndex,
    path: Path,
    read_options: ReadOptions,
    *,
    k: int = 10,
    box: Box | None = None,
    rerank: bool = True,
    n_jobs: int | None = -1,
) -> tuple[Image, list[Match]]:
    """Return the query, read from `path` and cropped to `box`, and its `k` best matches."""
    query = prepare_query(index.read_query(path, read_options), box=box)
    return query, index.search(query, k, rerank=rerank, n_jobs=n_jobs)


def is_blank(query: Image) -> bool:
    """Return whether `query` has no structure, which the rows of some indexes do not record."""
    return compute_blankness(FeatureContext(query, 1)) > BLANK_THRESHOLD
