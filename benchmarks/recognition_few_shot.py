"""Few-shot accuracy, clustering and unseen classes on tissue, aerial scenes and materials."""

import time
from pathlib import Path

import numpy as np
from sklearn.cluster import SpectralClustering
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import topotex as tx
from benchmarks.common import measure_extra_memory, print_table
from benchmarks.recognition_data import KTH_TIPS_SUBSET, describe_data_set, format_percentages
from benchmarks.recognition_peers import normalize_rows
from topotex.measure.recognition import generate_splits

SET_NAMES = ("tissue", "land-use", KTH_TIPS_SUBSET, "uiuc-quarter")
SPLIT_COUNT = 30


def load_sets(options, variant):
    """Yield the rows and class indices of each set. "dinov2" is the backbone's tokens alone."""
    for name in SET_NAMES:
        method = "extended" if variant == "default" else "backbone"
        rows, labels = describe_data_set(
            Path(options.data, "textures", name), method, options.cache
        )
        if variant == "dinov2":
            rows = normalize_rows(variant, rows[:, len(tx.feature_names()) :])
        yield rows, labels


def measure_few_shot(rows, labels, shot_count):
    """Return the accuracy, and the fraction of test images that are rejected as unknown."""
    results = []
    for is_training in generate_splits(labels, shot_count, SPLIT_COUNT, seed=0):
        classifier = tx.TextureClassifier().fit(rows[is_training], labels[is_training])
        probabilities, novelty = classifier.score_rows(rows[~is_training])
        results.append([probabilities.argmax(axis=1) == labels[~is_training], novelty > 1])
    return np.mean(results, axis=(0, 2))


def measure_withheld_class(rows, labels):
    """Return the AUROC of novelty, and the rejected fraction of each class in turn, if withheld."""
    class_count, results = labels.max() + 1, []
    split_count = class_count * max(round(SPLIT_COUNT / class_count), 1)
    for index, is_selected in enumerate(generate_splits(labels, 5, split_count, seed=0)):
        is_withheld = labels == index % class_count
        is_training = is_selected & ~is_withheld
        novelty = tx.TextureClassifier().fit(rows[is_training], labels[is_training]).novelty(rows)
        auroc = roc_auc_score(is_withheld[~is_training], novelty[~is_training])
        results.append([auroc, (novelty[is_withheld] > 1).mean()])
    return np.mean(results, axis=0)


def measure_clustering(rows, labels, variant):
    count = labels.max() + 1
    if variant == "dinov2":
        spectral = SpectralClustering(count, affinity="nearest_neighbors", random_state=0)
        return adjusted_rand_score(labels, spectral.fit_predict(rows))
    return adjusted_rand_score(labels, tx.cluster_descriptors(rows, count))


def print_few_shot_table(options):
    def generate_rows():
        for variant in options.variants:
            scores = [
                [
                    *(measure_few_shot(rows, labels, shots)[0] for shots in (1, 5)),
                    measure_clustering(rows, labels, variant),
                    measure_withheld_class(rows, labels)[0],
                ]
                for rows, labels in load_sets(options, variant)
            ]
            names = "1-shot", "5-shot", "ARI", "withheld-class AUROC"
            for name, values in zip(names, np.transpose(scores), strict=True):
                yield [variant, name, *format_percentages(*values, values.mean())]

    header = ["features", "score", *SET_NAMES, "mean"]
    print_table(f"Few examples, over {SPLIT_COUNT} splits (%)", header, generate_rows())


def print_unknown_table(options):
    def compute_row(name, data):
        rows, labels = data
        shot_counts = 1, 5, min(10, np.bincount(labels).min() - 1)
        known = [measure_few_shot(rows, labels, shots)[1] for shots in shot_counts]
        clusters = tx.cluster_descriptors(rows)
        return [
            name,
            *format_percentages(*known, measure_withheld_class(rows, labels)[1]),
            f"{clusters.max() + 1} of {labels.max() + 1}",
            *format_percentages(adjusted_rand_score(labels, clusters)),
        ]

    header = ["set", "known rejected, 1 example", "5", "10 (UIUC: 9)", "withheld rejected, 5"]
    header += ["chosen cluster count", "its ARI"]
    rows = (
        compute_row(*pair) for pair in zip(SET_NAMES, load_sets(options, "default"), strict=True)
    )
    print_table("The default threshold and cluster count (%)", header, rows)


def print_cluster_scaling_table(options):
    """Rows are random convex combinations of two images of one class of KTH-TIPS."""
    real, labels = list(load_sets(options, "default"))[2]
    by_class, rng = real.reshape(labels.max() + 1, -1, real.shape[1]), np.random.default_rng(0)

    def measure_row(row_count):
        classes = rng.integers(len(by_class), size=row_count)
        rows, results = np.empty((row_count, real.shape[1]), np.float32), []
        for row, members in zip(rows, (by_class[k] for k in classes), strict=True):
            row[:] = rng.dirichlet([1, 1]) @ members[rng.integers(len(members), size=2)]
        start = time.process_time()
        memory = measure_extra_memory(
            lambda: results.append(tx.cluster_descriptors(rows, len(by_class)))
        )
        seconds, ari = time.process_time() - start, adjusted_rand_score(classes, results[0])
        sizes = (f"{size / 1e6:.0f} MB" for size in (rows.nbytes, memory))
        return [f"{row_count:,}", f"{seconds:.1f} s", *sizes, *format_percentages(ari)]

    header = ["rows", "processor time", "rows in memory", "further memory", "ARI (%)"]
    print_table("Clustering many rows", header, map(measure_row, (10_000, 100_000)))
