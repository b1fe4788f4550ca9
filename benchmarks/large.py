"""A million images, and a gigapixel one: python -m benchmarks.large DATA.

It needs about 8 GB of memory and 3 GB of temporary disk.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from threadpoolctl import threadpool_limits

import topotex as tx
from benchmarks.common import (
    format_milliseconds,
    measure_seconds,
    print_table,
    run_command,
    run_tables,
)
from benchmarks.segmentation_data import load_cases
from topotex.features.image.config import get_feature_config
from topotex.features.image.metrics import get_default_metric
from topotex.io.discovery import find_images
from topotex.search import catalog
from topotex.search.reranking import NEIGHBORHOOD_SIZE, rank_candidates

CROP_SIDE, CROPS_PER_IMAGE, QUERY_COUNT, MATCH_COUNT = 64, 10, 100, 10
INSERT_BATCH_SIZE = 50_000
SCANNED_QUERY_COUNT = 10  # The time of an exact scan does not depend on the query.


def describe_crops(paths, count, config, seed):
    """Describe `count` random crops of each image."""
    rng = np.random.default_rng(seed)

    def generate_crops():
        for image in map(tx.read_image, paths):
            for y, x in rng.integers(0, np.subtract(image.shape[:2], CROP_SIDE), (count, 2)):
                yield image[y : y + CROP_SIDE, x : x + CROP_SIDE]

    return tx.describe_many(generate_crops(), config)


def fill_index(index, real_vectors, row_count):
    """Insert `real_vectors`, then convex combinations of three crops of one image. Return all."""
    rng, vectors = np.random.default_rng(0), np.empty((row_count, real_vectors.shape[1]), "f4")
    by_image = real_vectors.reshape(-1, CROPS_PER_IMAGE, vectors.shape[1])
    for start in range(0, row_count, INSERT_BATCH_SIZE):
        batch = vectors[start : start + INSERT_BATCH_SIZE]
        images = rng.integers(len(by_image), size=(len(batch), 1))
        crops = by_image[images, rng.integers(CROPS_PER_IMAGE, size=(len(batch), 3))]
        batch[:] = np.einsum("nk,nke->ne", rng.dirichlet([0.5] * 3, len(batch)).astype("f4"), crops)
        batch[: len(real_vectors[start:])] = real_vectors[start : start + len(batch)]
        records = [
            catalog.ImageRecord(index.path.with_name(f"{k}.png"), catalog.FileSignature(0, 0), 0, v)
            for k, v in enumerate(batch, start)
        ]
        catalog.insert_images(index._database, records)
    return vectors


def scan_vectors(vectors, half_squared_norms, query):
    """Return the indices of the nearest `vectors`, by one matrix-vector product."""
    return np.argpartition(half_squared_norms - vectors @ query, MATCH_COUNT)[:MATCH_COUNT]


def compute_recall(actual, expected):
    return np.mean([np.isin(*pair).mean() for pair in zip(expected, actual, strict=True)])


def create_faiss_search(index, queries, expected, target_recall):
    """Return a search by the index's FAISS file alone, at the fewest probes for `target_recall`."""
    import faiss

    from topotex.search.approximate import load_inverted_file

    inverted_file = load_inverted_file(index._database, Path(f"{index.path}.faiss"))
    padded = np.pad(queries, ((0, 0), (0, inverted_file.faiss_index.d - queries.shape[1])))
    for probe_count in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64):
        parameters = faiss.SearchParametersIVF(nprobe=probe_count)

        def search_all(parameters=parameters):
            search = partial(inverted_file.faiss_index.search, k=MATCH_COUNT, params=parameters)
            return [search(query[None])[1][0] - 1 for query in padded]  # Ids start at 1.

        if compute_recall(search_all(), expected) >= target_recall:
            break
    return search_all


def print_search_table(options):
    """Compare with an exact scan of the same vectors, and with FAISS alone at equal recall."""
    paths = find_images(Path(options.data, "textures"))
    metric = get_default_metric(get_feature_config("extended").truncate_after("blankness"))
    query_paths = np.random.default_rng(0).choice(paths, QUERY_COUNT)
    query_rows = describe_crops(query_paths, 1, metric.config, seed=1)
    queries = metric.embed_rows(query_rows)
    real_vectors = metric.embed_rows(describe_crops(paths, CROPS_PER_IMAGE, metric.config, seed=0))

    def search_index(index, rerank):
        results = (index.search_descriptor(row, MATCH_COUNT, rerank=rerank) for row in query_rows)
        return [[int(match.path.stem) for match in matches] for matches in results]

    def generate_rows(index, row_count):
        vectors = fill_index(index, real_vectors, row_count)
        index.add([])
        norms = np.einsum("ij,ij->i", vectors, vectors) / 2
        scores = norms - queries @ vectors.T
        nearest = [
            np.sort(np.argpartition(row, NEIGHBORHOOD_SIZE)[:NEIGHBORHOOD_SIZE]) for row in scores
        ]
        expected = {
            rerank: [
                ids[
                    rank_candidates(metric, query, vectors[ids], MATCH_COUNT, rerank)[0][
                        :MATCH_COUNT
                    ]
                ]
                for query, ids in zip(queries, nearest, strict=True)
            ]
            for rerank in (False, True)
        }
        searches = {rerank: partial(search_index, index, rerank) for rerank in expected}
        recalls = {
            rerank: compute_recall(searches[rerank](), expected[rerank]) for rerank in expected
        }
        search_faiss = create_faiss_search(index, queries, expected[False], recalls[True])
        scanned = queries[:SCANNED_QUERY_COUNT]
        cases = {
            "exact scan": (lambda: [scan_vectors(vectors, norms, query) for query in scanned], 1),
            "FAISS alone": (search_faiss, compute_recall(search_faiss(), expected[False])),
            "topotex, not re-ranked": (searches[False], recalls[False]),
            "topotex": (searches[True], recalls[True]),
        }
        with threadpool_limits(1):
            seconds = measure_seconds(*(search for search, _ in cases.values()), rounds=3)
        seconds /= [len(scanned), *[QUERY_COUNT] * 3]
        for (name, (_, recall)), duration in zip(cases.items(), seconds, strict=True):
            cells = format_milliseconds(duration), f"{seconds[0] / duration:.1f}x", f"{recall:.1%}"
            yield [f"{row_count:,}", name, *cells]
        duration, peak = run_command("search", paths[0], "--index", index.path)
        yield [
            f"{row_count:,}",
            "`topotex search`",
            f"{duration:.1f} s, {peak / 1e6:.0f} MB",
            "",
            "",
        ]

    def generate_all_rows():
        for row_count in options.rows:
            with tempfile.TemporaryDirectory() as path, tx.TextureIndex(Path(path, "db")) as index:
                yield from generate_rows(index, row_count)

    header = ["images", "method", "time per query", "against the scan", "of the exact top 10"]
    print_table(f"Search, from {len(real_vectors):,} real crops", header, generate_all_rows())


def print_gigapixel_table(options):
    """The images are steel micrographs side by side."""
    cases = load_cases(options.data, "steel")
    model = tx.SegmentationModel().fit(*zip(*(case[:2] for case in cases[:6]), strict=True))
    tiles = [case.image[:480, :640] for case in cases]
    with tempfile.TemporaryDirectory() as temporary_directory:
        image_path, labels, saved = (
            Path(temporary_directory, name) for name in ("a.tif", "labels.tif", "model")
        )
        model.save(saved)

        def measure_row(rows, columns):
            pieces = (tiles[k % 11] for k in range(rows * columns))
            layout = {"shape": (480 * rows, 640 * columns), "tile": (480, 640), "dtype": "u1"}
            tifffile.imwrite(image_path, pieces, compression="zstd", **layout)
            tile = ["--tile", 512] * (rows < 10)
            duration, peak = run_command(
                "segment", image_path, "--model", saved, "-o", labels, *tile
            )
            same = (
                f"{(model.predict(image_path) == tx.read_image(labels)).mean():.2%}" if tile else ""
            )
            size = f"{640 * columns}x{480 * rows}"
            return [size, f"{duration:.0f} s", f"{peak / 1e6:.0f} MB", same]

        header = ["pixels", "time", "peak memory", "same as untiled"]
        print_table(
            "A model, tile by tile", header, (measure_row(*shape) for shape in ((5, 4), (66, 50)))
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the directory that holds textures/ and scribbled/")
    parser.add_argument(
        "--rows", nargs="+", type=int, default=[100_000, 1_000_000], help="index sizes"
    )
    run_tables(parser, {"search": print_search_table, "gigapixel": print_gigapixel_table})


if __name__ == "__main__":
    main()
