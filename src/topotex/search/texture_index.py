"""A searchable collection of images, stored in one file."""

import os
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex._core.parallel import ProgressCallback
from topotex.features.backbone import BackboneLike
from topotex.features.image.config import get_feature_config
from topotex.features.image.describe import describe
from topotex.features.image.files import compute_pixel_checksum
from topotex.features.image.metrics import Metric, get_default_metric
from topotex.features.image.rows import infer_config
from topotex.features.image.selection import InputSelection
from topotex.io.discovery import PathLike
from topotex.io.image import Image, ImageLike, as_image
from topotex.io.read_options import ReadOptions
from topotex.search import catalog, vectors
from topotex.search.changes import (
    canonicalize_path,
    canonicalize_paths,
    find_changes,
    find_ids_under,
)
from topotex.search.channel_orders import read_channel_orders, select_indexed_channels
from topotex.search.database import Database, read_format_version
from topotex.search.masking import MaskingResolver, inherit_masking
from topotex.search.neighbors import NeighborSearch
from topotex.search.queries import Box, embed_row, prepare_query
from topotex.search.reranking import (
    DUPLICATE_DISTANCE,
    NEIGHBORHOOD_SIZE,
    compute_euclidean_distances,
    rank_candidates,
)
from topotex.search.results import IndexInfo, Match, Update
from topotex.search.updates import apply_changes


def _create_metric(method: str, backbone: BackboneLike | None) -> Metric:
    """Return the metric of a new index, without the trailing blocks that search does not use."""
    config = get_feature_config(method, backbone)
    is_truncated = method == "extended" and backbone is None
    return get_default_metric(config.truncate_after("blankness") if is_truncated else config)


class TextureIndex:
    """A collection of images that is searchable by texture, stored in one SQLite file.

    Threads may share one instance, and processes may share one file.

    Parameters
    ----------
    path : path
        The index file.
    method : {"extended", "si", "ai"}, optional
        The descriptor of a new index; "extended" by default. The descriptor and metric of an
        existing index are immutable.
    create : bool
        Whether to create the file if it is missing.
    exact : bool
        Compare each query with every image, even if the index is large enough for FAISS.
    backbone : str or path, optional
        For a new index, a DINOv2 model whose tokens join the descriptor, as a Hugging Face id or a
        directory. For an existing one, another location of the same weights.

    Raises
    ------
    TopotexError
        If the file is not an index, is damaged, has a newer format or uses another `method` or
        `backbone`.

    Examples
    --------
    >>> import tempfile, skimage.data, skimage.io
    >>> directory = Path(tempfile.mkdtemp())
    >>> for name in ("brick", "grass", "gravel"):
    ...     skimage.io.imsave(directory / f"{name}.png", getattr(skimage.data, name)()[:256, :256])
    >>> with TextureIndex(directory / "textures.db") as index:
    ...     index.add(directory).added
    ...     index.search(skimage.data.brick()[256:, 256:], k=1)[0].path.name
    3
    'brick.png'
    """

    def __init__(
        self,
        path: PathLike,
        method: str | None = None,
        *,
        create: bool = True,
        exact: bool = False,
        backbone: BackboneLike | None = None,
    ) -> None:
        self.path = Path(os.path.realpath(path))
        metric_factory = partial(_create_metric, method or "extended", backbone)
        self._database = Database(self.path, metric_factory if create else None)
        self._neighbor_search = NeighborSearch(self._database, exact)
        try:
            if method not in (None, self.method):
                raise TopotexError(
                    f"it uses the method {self.method!r}, not {method!r}: omit the method, or "
                    "create another index"
                )
            config = self.metric.config.relocate_backbone(backbone)
        except TopotexError as error:
            self.close()
            raise TopotexError(f"cannot use the index {self.path}: {error}") from error
        self._database.metric = replace(self.metric, config=config)

    @property
    def metric(self) -> Metric:
        """The feature configuration and weights that the index was created with."""
        return self._database.metric

    @property
    def method(self) -> str:
        """The name of the descriptor."""
        return self.metric.config.name

    def __len__(self) -> int:
        return vectors.count_rows(self._database)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the file and free the cached vectors."""
        self._database.close()
        self._neighbor_search.release_snapshot()

    def add(
        self,
        paths_or_folders: PathLike | Iterable[PathLike],
        n_jobs: int | None = -1,
        executor: Executor | None = None,
        progress: ProgressCallback | None = None,
        *,
        page: int | None = None,
        channel: int | str | None = None,
        mask: PathLike | None = None,
        require_mask: bool = True,
        mask_data_bar: bool | None = None,
    ) -> Update:
        """Describe new and modified images, and drop those deleted from the directories.

        Rows are committed every second, so an interrupted call resumes. Nothing is dropped from a
        directory that is missing or has lost all its images, as an unmounted disk has. A renamed
        directory keeps its rows. The options from `page` on are stored: later calls reuse those
        that they omit, and queries are read with the same page and channel.

        Parameters
        ----------
        paths_or_folders : path or iterable of paths
            Image files, and directories to search recursively.
        n_jobs : int
            Thread count; -1 uses all cores.
        executor : concurrent.futures.Executor or dask.distributed.Client, optional
            Runs the work instead of local threads.
        progress : callable, optional
            Called with the finished and the total image count. It may raise to cancel.
        page : int, optional
            The page to read from each file.
        channel : int or str, optional
            The index or name of the only channel to read.
        mask : path, optional
            A mask file for all images, or a directory with one for each.
        require_mask : bool
            Whether an image without a mask in that directory fails, or is used whole.
        mask_data_bar : bool, optional
            Whether to exclude an instrument's data bar, which is the initial default.

        Returns
        -------
        Update
            The image counts, and in `.failures` the files that could not be used.

        Raises
        ------
        TopotexError
            If none of the paths exists, or the index cannot be written.
        """
        roots = canonicalize_paths(paths_or_folders)
        masking = MaskingResolver(self.path.parent, mask, mask_data_bar, require_mask)
        catalog.record_moves(self._database)
        changes = find_changes(self._database, roots, page, channel, masking)
        update = apply_changes(self._database, changes, n_jobs, executor, progress)
        self._neighbor_search.refresh_inverted_file(n_jobs)
        return update

    def remove(self, paths_or_folders: PathLike | Iterable[PathLike]) -> int:
        """Remove images from the index. No image file is modified.

        Parameters
        ----------
        paths_or_folders : path or iterable of paths
            Image files and directories, which need not exist any more.

        Returns
        -------
        int
            The number of removed images.
        """
        ids = find_ids_under(self._database, canonicalize_paths(paths_or_folders))
        removed_count = catalog.delete_images(self._database, ids)
        self._neighbor_search.refresh_inverted_file(1)
        return removed_count

    def search(
        self,
        image: ImageLike,
        k: int = 10,
        mask: Array | None = None,
        *,
        box: Box | None = None,
        rerank: bool = True,
        n_jobs: int | None = -1,
    ) -> list[Match]:
        """Return the `k` images whose texture is most similar to that of `image`, best first.

        Parameters
        ----------
        image : array, path or Image
            The query. If it is in the index, it ranks first, at distance 0.
        k : int
            The maximum number of matches.
        mask : (H, W) bool array, optional
            The valid pixels of the uncropped image.
        box : (left, top, width, height), optional
            The crop of `image` to use as the query, in pixels.
        rerank : bool
            Re-rank by diffusion on the neighbor graph. "si" and "ai" are never re-ranked.
        n_jobs : int
            Thread count for describing the query, and for rebuilding an outdated FAISS file.

        Returns
        -------
        list of Match
            Distances are nondecreasing, and comparable only within one list.

        Raises
        ------
        TopotexError
            If `image` cannot be read, has only some of the named channels of the indexed files,
            `box` exceeds it or has a side under 16 pixels, or `k` is not a positive integer.
        """
        if isinstance(image, str | os.PathLike):
            image = self.read_query(image)
        elif not isinstance(image, Image) or image.channel is None:
            image = self._get_selection().select_channels(as_image(image))
            image = select_indexed_channels(read_channel_orders(self._database), image)
        cropped = prepare_query(image, mask, box)
        query = embed_row(self.metric, describe(cropped, self.metric.config, n_jobs=n_jobs))
        return self._find_matches(query, k, rerank, self._find_copies(cropped, query), n_jobs)

    def search_descriptor(self, row: Array, k: int = 10, *, rerank: bool = True) -> list[Match]:
        """Return the `k` images that are most similar to a descriptor row, best first.

        Parameters
        ----------
        row : (D,) array
            The result of `describe` with the method of this index.
        k : int
            The maximum number of matches.
        rerank : bool
            As in `search`.

        Returns
        -------
        list of Match

        Raises
        ------
        TopotexError
            If `row` has the wrong shape or is not finite.
        """
        row = np.asarray(row, np.float32)
        size = self.metric.config.size
        is_compatible = row.shape == (size,) or (
            row.ndim == 1
            and "backbone" not in self.metric.config.block_slices
            and infer_config(row[None], self.method) is not None
        )
        if not is_compatible or not np.isfinite(row).all():
            raise TopotexError(
                f"row must hold the finite numbers of `describe` with the method and "
                f"backbone of the index, got shape {row.shape}"
            )
        row = np.pad(row[:size], (0, max(size - len(row), 0)))  # Core columns count as a texture.
        return self._find_matches(embed_row(self.metric, row), k, rerank, [], 1)

    def read_query(self, path: PathLike, read_options: ReadOptions | None = None) -> Image:
        """Read an image file with the page and channel of this index.

        Parameters
        ----------
        path : path
            The image file. If it is indexed, it is read as it was then, with its mask.
        read_options : ReadOptions, optional
            Options that take precedence over those of the index.

        Returns
        -------
        Image
        """
        path, options = Path(path), read_options or ReadOptions()
        canonical_path = canonicalize_path(path)
        if (stored := catalog.read_signature(self._database, canonical_path)) is None:
            selection = self._get_selection()
        else:
            selection = InputSelection.from_options(ReadOptions(stored.page, stored.channel))
            options = inherit_masking(options, stored.masking, self.path.parent)
        if options.channel is not None:
            selection = InputSelection(selection.page)
        image = selection.open_image(path, options)
        if stored is not None and stored.masking is None:
            return image  # A row of format 1 has the channel order of its file.
        return select_indexed_channels(read_channel_orders(self._database), image)

    def _get_selection(self) -> InputSelection:
        page, channel = catalog.read_default_selection(self._database)
        return InputSelection.from_options(ReadOptions(page, channel))

    def _find_copies(self, image: Image, query: Array) -> list[int]:
        """Return the id of the query's own file, then those of files with identical pixels."""
        rows = vectors.read_by_pixel_checksum(self._database, compute_pixel_checksum(image))
        is_duplicate = compute_euclidean_distances(query, rows.vectors) <= DUPLICATE_DISTANCE
        ids: list[int] = rows.ids[is_duplicate].tolist()
        if len(ids) > 1 and image.path is not None:
            own_id = catalog.find_image_id(self._database, canonicalize_path(image.path))
            ids.sort(key=lambda image_id: image_id != own_id)
        return ids

    def _find_matches(
        self, query: Array, k: int, rerank: bool, copy_ids: list[int], n_jobs: int | None
    ) -> list[Match]:
        if not isinstance(k, int | np.integer) or k < 1:
            raise TopotexError(f"k must be a positive integer, got {k!r}")
        previous_revision = None
        while True:
            ids, distances = self._rank_ids(query, k, rerank, n_jobs)
            distance_by_id = dict.fromkeys(copy_ids, 0.0)
            for image_id, distance in zip(ids[:k].tolist(), distances[:k].tolist(), strict=True):
                distance_by_id.setdefault(image_id, distance)
            best_ids = list(distance_by_id)[:k]
            sources = catalog.read_sources(self._database, best_ids)
            # Retry if a concurrent writer has deleted a match.
            if (
                len(sources) == len(best_ids)
                or (revision := vectors.read_revision(self._database)) == previous_revision
            ):
                return [
                    Match(sources[image_id][0], distance_by_id[image_id], *sources[image_id][1:])
                    for image_id in best_ids
                    if image_id in sources
                ]
            previous_revision = revision
            copy_ids = [image_id for image_id in copy_ids if image_id in sources]

    def _rank_ids(
        self, query: Array, k: int, rerank: bool, n_jobs: int | None
    ) -> tuple[Array, Array]:
        """Return at least the best `k` ids and their distances. Lower ids win ties."""
        count = max(k, NEIGHBORHOOD_SIZE) if rerank else k
        rows = self._neighbor_search.find_candidates(query, count, n_jobs)
        if not len(rows.ids):
            return rows.ids, np.empty(0)
        order, distances = rank_candidates(self.metric, query, rows.vectors, k, rerank)
        return rows.ids[order], distances

    def info(self) -> IndexInfo:
        """Summarize the index.

        Returns
        -------
        IndexInfo
            The image count, method, file size, and the indexed and missing directories.
        """
        image_count = len(self)
        directories = sorted({d.path for d in catalog.list_directories(self._database)})
        page, channel = catalog.read_default_selection(self._database)
        with self._database.begin_read() as connection:
            format_version = read_format_version(connection)
        backbone = self.metric.config.backbone
        return IndexInfo(
            path=self.path,
            images=image_count,
            method=self.method,
            dimensions=self.metric.size,
            format_version=format_version,
            bytes=self.path.stat().st_size,
            approximate=self._neighbor_search.is_approximate(image_count),
            folders=directories,
            missing_folders=[path for path in directories if not os.path.lexists(path)],
            page=page,
            channel=channel,
            backbone=None if backbone is None else backbone.name,
        )
