"""Nearest-neighbor candidates from an in-memory snapshot that follows the index's revisions."""

import os
import threading
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import threadpool_limits

from topotex._core.arrays import Array
from topotex._core.parallel import resolve_thread_count
from topotex.search import vectors
from topotex.search.database import Database
from topotex.search.vectors import Revision, VectorRows

if TYPE_CHECKING:
    from topotex.search.approximate import InvertedFile

MIN_APPROXIMATE_ROW_COUNT = 50_000  # Below this, an exact scan costs no more than re-ranking.

# The fraction of rows that may change before the inverted file is rebuilt. A search tolerates
# more, so that it does not rebuild repeatedly during a concurrent write.
_MAX_DRIFT_AFTER_WRITE = 0.02
_MAX_DRIFT_IN_SEARCH = 0.25
_DELETION_DRIFT_WEIGHT = 1 / 8  # Relative to an insertion, which slows a search far more.
_MIN_BLOCK_ROW_COUNT = 4096  # A smaller last block is merged with newly read rows.
_OVERSAMPLING_FACTOR = 1.1  # Candidates per neighbor, as the first ranking has rounding errors.


@dataclass(frozen=True, eq=False)
class _VectorBlock:
    rows: VectorRows
    half_squared_norms: Array

    @classmethod
    def from_rows(cls, rows: VectorRows) -> _VectorBlock:
        return cls(rows, np.einsum("ij,ij->i", rows.vectors, rows.vectors) / 2)


@dataclass(frozen=True, eq=False)
class _Snapshot:
    """One revision: the inverted file, if any, and every newer row in memory."""

    revision: Revision
    inverted_file: InvertedFile | None
    blocks: list[_VectorBlock]


class NeighborSearch:
    """Find candidates for queries. Snapshots are immutable, so threads search concurrently."""

    def __init__(self, database: Database, exact: bool) -> None:
        self._database = database
        self._may_approximate = (
            not exact and database.metric.is_euclidean and find_spec("faiss") is not None
        )
        self._faiss_path = database.path.with_name(database.path.name + ".faiss")
        self._lock = threading.Lock()
        self._snapshot: _Snapshot | None = None

    def is_approximate(self, row_count: int) -> bool:
        """Return whether an index of `row_count` images is searched through an inverted file."""
        return (
            self._may_approximate
            and row_count >= MIN_APPROXIMATE_ROW_COUNT
            and (os.access(self._faiss_path.parent, os.W_OK) or self._faiss_path.exists())
        )

    def refresh_inverted_file(self, n_jobs: int | None) -> None:
        """Rebuild an outdated inverted file after a write, so that the next search need not."""
        with self._lock:
            current = self._snapshot.inverted_file if self._snapshot else None
            if self._get_inverted_file(current, _MAX_DRIFT_AFTER_WRITE, n_jobs) is not current:
                self._snapshot = None

    def release_snapshot(self) -> None:
        """Free the vectors that are in memory."""
        self._snapshot = None

    def find_candidates(self, query: Array, count: int, n_jobs: int | None) -> VectorRows:
        """Return a superset of the `count` nearest rows, sorted by id.

        For a non-Euclidean metric, that is all rows.
        """
        snapshot = self._get_snapshot(n_jobs)
        parts, candidate_count = [], int(count * _OVERSAMPLING_FACTOR) + 1
        if snapshot.inverted_file is not None:
            parts.append(self._probe_lists(snapshot.inverted_file, query, count, candidate_count))
        if not self._database.metric.is_euclidean:
            parts += [block.rows for block in snapshot.blocks]
        elif snapshot.blocks:
            parts += _scan_blocks(snapshot.blocks, query, candidate_count)
        if not parts:
            return VectorRows(np.empty(0, np.int64), np.empty((0, len(query)), np.float32))
        return vectors.concatenate_rows(parts)

    def _probe_lists(
        self, inverted_file: InvertedFile, query: Array, min_count: int, candidate_count: int
    ) -> VectorRows:
        factor = 1
        while True:  # Deleted rows and short lists can leave fewer than `min_count`.
            ids = inverted_file.propose_ids(query, candidate_count * factor, factor)
            rows = vectors.read_by_ids(self._database, ids)
            if len(rows.ids) >= min_count or candidate_count * factor >= len(inverted_file):
                return rows
            factor *= 2

    def _get_snapshot(self, n_jobs: int | None) -> _Snapshot:
        with self._lock:
            revision, snapshot = vectors.read_revision(self._database), self._snapshot
            if snapshot is None or snapshot.revision != revision:
                previous = snapshot.inverted_file if snapshot else None
                inverted_file = self._get_inverted_file(previous, _MAX_DRIFT_IN_SEARCH, n_jobs)
                cached = snapshot.blocks if snapshot and previous is inverted_file else []
                blocks = self._update_blocks(cached, inverted_file.last_id if inverted_file else 0)
                if inverted_file is not None:
                    self._database.enable_memory_mapping()
                self._snapshot = snapshot = _Snapshot(revision, inverted_file, blocks)
            return snapshot

    def _get_inverted_file(
        self, current: InvertedFile | None, max_drift: float, n_jobs: int | None
    ) -> InvertedFile | None:
        """Return the first within `max_drift` of: `current`, the stored file, a new build."""
        row_count = vectors.count_rows(self._database)
        if not self.is_approximate(row_count):
            return None
        from topotex.search import approximate

        def is_fresh(inverted_file: InvertedFile) -> bool:
            inserted_count = vectors.count_rows(self._database, after=inverted_file.last_id)
            deleted_count = len(inverted_file) - (row_count - inserted_count)
            drift = inserted_count + deleted_count * _DELETION_DRIFT_WEIGHT
            return drift <= max_drift * len(inverted_file)

        if current is not None and is_fresh(current):
            return current
        stored = approximate.load_inverted_file(self._database, self._faiss_path)
        if (stored and is_fresh(stored)) or not os.access(self._faiss_path.parent, os.W_OK):
            return stored
        with threadpool_limits(resolve_thread_count(n_jobs)):  # FAISS's OpenMP and BLAS pools.
            rebuilt = approximate.build_inverted_file(self._database)
        approximate.save_inverted_file(rebuilt, self._faiss_path)
        return rebuilt

    def _update_blocks(self, cached: list[_VectorBlock], after_id: int) -> list[_VectorBlock]:
        """Return all rows with ids above `after_id`, reading only those that `cached` lacks."""
        blocks = []
        current_ids: Any = vectors.read_ids(self._database, after_id) if cached else []
        for block in cached:
            is_current = np.isin(block.rows.ids, current_ids)
            if is_current.all():
                blocks.append(block)
            elif is_current.any():
                blocks.append(_VectorBlock.from_rows(block.rows.select_rows(is_current)))
        last_id = int(cached[-1].rows.ids[-1]) if cached else after_id
        for rows in vectors.iterate_blocks(self._database, after=last_id):
            if blocks and len(blocks[-1].rows.ids) < _MIN_BLOCK_ROW_COUNT:
                rows = vectors.concatenate_rows([blocks.pop().rows, rows])
            blocks.append(_VectorBlock.from_rows(rows))
        if len(blocks) > 1 and not self._database.metric.is_euclidean:
            return [_VectorBlock.from_rows(vectors.concatenate_rows([b.rows for b in blocks]))]
        return blocks


def _scan_blocks(blocks: list[_VectorBlock], query: Array, count: int) -> list[VectorRows]:
    """Return the `count` nearest rows, using one matrix-vector product per block."""
    # Half the squared distance, minus a term that is constant over rows.
    scores = np.concatenate([b.half_squared_norms - b.rows.vectors @ query for b in blocks])
    count = min(count, len(scores))
    nearest = np.sort(np.argpartition(scores, count - 1)[:count])
    offsets = np.cumsum([0] + [len(block.rows.ids) for block in blocks[:-1]])
    groups = np.split(nearest, np.searchsorted(nearest, offsets[1:]))
    return [
        block.rows.select_rows(group - offset)
        for block, group, offset in zip(blocks, groups, offsets, strict=True)
    ]
