"""A disposable FAISS inverted file of 8-bit codes, stored beside a large index.

It only proposes candidate ids; vectors and distances always come from the SQLite file. The file
holds the FAISS serialization, a fixed-length JSON footer and a checksum.
"""

import json
import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.io.atomic import write_atomically
from topotex.search import vectors
from topotex.search.database import Database
from topotex.search.reranking import NEIGHBORHOOD_SIZE
from topotex.search.vectors import Revision

_LAYOUT_VERSION = 2
_FOOTER_BYTES = 512
_CHECKSUM_BYTES = 8
_SIMD_WIDTH = 16  # Dimensions. FAISS scans multiples of it nine times as fast.
_LISTS_PER_ROOT_ROW = 2  # The list count is this times the square root of the row count.
_TRAINING_ROWS_PER_LIST = 40
_TRAINING_ROWS_PER_READ = 8192
_KMEANS_ITERATION_COUNT = 8
_TUNING_QUERY_COUNT = 100
_TARGET_RECALL = 0.99  # Of a query's neighborhood, all of which affects the re-ranked order.
_MIN_PROBE_COUNT = 8
_MIN_REFERENCE_PROBE_COUNT = 128  # Of the search that recall is measured against.
_PROBE_GROWTH_FACTOR = 1.3


@dataclass(frozen=True, eq=False)
class InvertedFile:
    """The vectors with ids up to `last_id`, in lists of which a query scans `probe_count`."""

    faiss_index: Any
    revision: Revision
    last_id: int
    probe_count: int
    mapping: Array | None = None  # The memory-mapped file that `faiss_index` points into.

    def __len__(self) -> int:
        return int(self.faiss_index.ntotal)

    def propose_ids(self, query: Array, count: int, probe_factor: int = 1) -> Array:
        """Return up to `count` ids near `query`. Some may have been deleted since the build."""
        count_factor = max(count / (2 * NEIGHBORHOOD_SIZE), 1)
        probe_count = math.ceil(self.probe_count * probe_factor * count_factor)
        thread_count = faiss.omp_get_max_threads()  # This setting is per calling thread.
        faiss.omp_set_num_threads(1)
        try:
            (ids,) = _search_lists(
                self.faiss_index, query[None], min(count, len(self)), probe_count
            )
        finally:
            faiss.omp_set_num_threads(thread_count)
        return np.asarray(ids[ids >= 0])


def build_inverted_file(database: Database) -> InvertedFile:
    """Cluster the vectors of `database` into lists, and tune the probe count."""
    ids = vectors.read_ids(database)
    list_count = round(_LISTS_PER_ROOT_ROW * math.sqrt(len(ids)))
    training_ids = np.random.default_rng(0).permutation(ids)[: _TRAINING_ROWS_PER_LIST * list_count]
    batches = np.array_split(training_ids, math.ceil(len(training_ids) / _TRAINING_ROWS_PER_READ))
    training_rows = vectors.concatenate_rows([vectors.read_by_ids(database, b) for b in batches])
    training_vectors = _pad_columns(training_rows.vectors)
    faiss_index = faiss.index_factory(training_vectors.shape[1], f"IVF{list_count},SQ8")
    faiss_index.by_residual = False
    faiss_index.cp.niter, faiss_index.cp.min_points_per_centroid = _KMEANS_ITERATION_COUNT, 1
    faiss_index.train(training_vectors)
    for rows in vectors.iterate_blocks(database, up_to=int(ids[-1])):
        faiss_index.add_with_ids(_pad_columns(rows.vectors), rows.ids)
    query_ids = np.random.default_rng(1).choice(ids, _TUNING_QUERY_COUNT)
    probe_count = _tune_probe_count(faiss_index, vectors.read_by_ids(database, query_ids).vectors)
    return InvertedFile(faiss_index, vectors.read_revision(database), int(ids[-1]), probe_count)


def _tune_probe_count(faiss_index: Any, queries: Array) -> int:
    """Return the smallest tried probe count that reaches `_TARGET_RECALL`."""
    count, max_probe_count = min(NEIGHBORHOOD_SIZE, faiss_index.ntotal), faiss_index.nlist // 4
    reference_probe_count = max(max_probe_count, _MIN_REFERENCE_PROBE_COUNT)
    expected = _search_lists(faiss_index, queries, count, reference_probe_count)
    probe_count = _MIN_PROBE_COUNT
    while probe_count < max_probe_count:
        actual = _search_lists(faiss_index, queries, count, probe_count)
        recall = np.mean([np.isin(*pair) for pair in zip(expected, actual, strict=True)])
        if recall >= _TARGET_RECALL:
            break
        probe_count = math.ceil(probe_count * _PROBE_GROWTH_FACTOR)
    return probe_count


def _search_lists(faiss_index: Any, queries: Array, count: int, probe_count: int) -> Array:
    parameters = faiss.SearchParametersIVF(nprobe=min(probe_count, faiss_index.nlist))
    return np.asarray(faiss_index.search(_pad_columns(queries), count, params=parameters)[1])


def _pad_columns(rows: Array) -> Array:
    padded = np.zeros((len(rows), math.ceil(rows.shape[1] / _SIMD_WIDTH) * _SIMD_WIDTH), np.float32)
    padded[:, : rows.shape[1]] = rows
    return padded


def save_inverted_file(inverted_file: InvertedFile, path: Path) -> None:
    """Write `inverted_file`. Write errors are ignored, as the index works without the file."""
    footer = {
        "layout": _LAYOUT_VERSION,
        "revision": [inverted_file.revision.number, inverted_file.revision.token],
        "last_id": inverted_file.last_id,
        "probes": inverted_file.probe_count,
    }
    with suppress(OSError, TopotexError), write_atomically(path) as temporary_path:
        with temporary_path.open("wb") as file:
            faiss.write_index(inverted_file.faiss_index, faiss.PyCallbackIOWriter(file.write))
            file.write(bytes(-file.tell() % _CHECKSUM_BYTES))
            file.write(json.dumps(footer).encode().ljust(_FOOTER_BYTES))
        checksum = _compute_checksum(np.memmap(temporary_path, np.uint8, "r"))
        with temporary_path.open("ab") as file:
            file.write(checksum)


def load_inverted_file(database: Database, path: Path) -> InvertedFile | None:
    """Memory-map `path`. Return None if it is missing, damaged or built from another index."""
    try:
        mapping = np.memmap(path, np.uint8, "r")
        content, checksum = mapping[:-_CHECKSUM_BYTES], mapping[-_CHECKSUM_BYTES:]
        if _compute_checksum(content) != checksum.tobytes():
            return None
        footer = json.loads(content[-_FOOTER_BYTES:].tobytes())
        revision = Revision(*footer["revision"])
        if footer["layout"] != _LAYOUT_VERSION or not vectors.has_revision(database, revision):
            return None
        reader = faiss.ZeroCopyIOReader(faiss.swig_ptr(mapping), len(mapping))
        faiss_index = faiss.read_index(reader)
    except OSError, ValueError, KeyError, RuntimeError:
        return None
    return InvertedFile(faiss_index, revision, footer["last_id"], footer["probes"], mapping)


def _compute_checksum(content: Array) -> bytes:
    """Sum the 64-bit words of `content`. Unlike a CRC, this is limited by memory bandwidth."""
    return bytes(content.view("<u8").sum(dtype=np.uint64).tobytes())
