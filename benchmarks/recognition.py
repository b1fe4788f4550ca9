"""Search, classification and clustering: python -m benchmarks.recognition DATA."""

import argparse
from pathlib import Path

import numpy as np
from scipy import ndimage
from sklearn.metrics import roc_auc_score

import topotex as tx
from benchmarks.common import print_table, run_tables
from benchmarks.recognition_data import describe_data_set, format_percentages
from benchmarks.recognition_few_shot import (
    print_cluster_scaling_table,
    print_few_shot_table,
    print_unknown_table,
)
from benchmarks.recognition_peers import PEERS
from topotex.classification.distances import get_classifier_metric
from topotex.demo.warps import warp_image
from topotex.features.image.config import METHODS
from topotex.features.image.metrics import compute_squared_distances, get_default_metric
from topotex.io.discovery import find_images
from topotex.measure.recognition import evaluate_few_shot, evaluate_retrieval, generate_splits

CALIBRATION_BIN_COUNT = 10


def list_data_sets(options):
    """Return each set's directory, its shot counts, and its split count."""
    root = Path(options.data) / "textures"
    uiuc = {"UIUC": (options.uiuc, (1, 5, 20), 200)} if options.uiuc else {}
    return (uiuc or {"UIUC quarter": (root / "uiuc-quarter", (1, 5), 200)}) | {
        "Brodatz": (root / "brodatz-plates", (3,), 84),
        "KTH-TIPS": (root / "kth-tips", (5,), 200),
        "USPTex": (root / "usptex-quarter", (3,), 200),
    }


def evaluate_nearest_neighbor(rows, labels, shot_count, split_count):
    squared = compute_squared_distances(rows, rows)
    splits = generate_splits(labels, shot_count, split_count, seed=0)
    return np.mean([labels[s][squared[~s][:, s].argmin(axis=1)] == labels[~s] for s in splits])


def print_accuracy_table(options):
    """A peer gets the better of plain and re-ranked search, and of two classifiers."""

    def compute_row(method):
        is_peer, cells = method in PEERS, []
        search_metric = None if is_peer else get_default_metric(method)
        metric = None if is_peer else get_classifier_metric(METHODS[method])
        for directory, shot_counts, split_count in list_data_sets(options).values():
            data = describe_data_set(directory, method, options.cache)
            recalls = [evaluate_retrieval(search_metric, *data, r)[0] for r in {True, not is_peer}]
            cells.append(max(recalls))
            for shots in shot_counts:
                baseline = evaluate_nearest_neighbor(*data, shots, split_count) if is_peer else 0
                cells.append(max(evaluate_few_shot(metric, *data, shots, split_count)[0], baseline))
        return [method, *format_percentages(*cells, digits=2)]

    header = ["method"]
    for name, (_, shot_counts, _) in list_data_sets(options).items():
        header += [f"{name} recall", *(f"{shots}-shot" for shots in shot_counts)]
    print_table("Recall and accuracy (%)", header, map(compute_row, options.methods))


def print_reranking_table(options):
    def compute_row(name, directory):
        rows, labels = describe_data_set(directory, "extended", options.cache)
        rng, metric, cells = np.random.default_rng(0), get_default_metric(), [name]
        for class_count, size, repeats in ((999, 999, 1), (999, 2, 10), (999, 3, 10), (3, 4, 40)):
            recalls = []
            for is_selected in generate_splits(labels, size, repeats, seed=0):
                is_selected &= np.isin(labels, rng.permutation(labels.max() + 1)[:class_count])
                subset = rows[is_selected], labels[is_selected]
                recalls.append([evaluate_retrieval(metric, *subset, r)[0] for r in (False, True)])
            cells.append(" / ".join(format_percentages(*np.mean(recalls, axis=0))))
        return cells

    header = ["set", "whole set", "2 per class", "3 per class", "12 images"]
    rows = (compute_row(name, path) for name, (path, *_) in list_data_sets(options).items())
    print_table("Recall (%), plain / re-ranked", header, rows)


def print_confidence_table(options):
    """Train on half of the classes, and test on all."""

    def compute_row(name, directory, shots):
        rows, labels = describe_data_set(directory, "extended", options.cache)
        rng, outcomes = np.random.default_rng(0), []
        for is_selected in generate_splits(labels, shots, 20, seed=0):
            is_known = (rng.permutation(labels.max() + 1) % 2 == 0)[labels]
            is_training = is_selected & is_known
            classifier = tx.TextureClassifier().fit(rows[is_training], labels[is_training])
            probabilities, novelty = classifier.score_rows(rows)
            is_correct = classifier.classes_[probabilities.argmax(axis=1)] == labels
            columns = np.array([is_known, is_correct, probabilities.max(axis=1), novelty])
            outcomes.append(columns[:, ~is_selected])
        is_known, is_correct, confidence, novelty = np.hstack(outcomes)
        is_known = is_known == 1
        is_correct, confidence = is_correct[is_known], confidence[is_known]
        bins = (confidence * CALIBRATION_BIN_COUNT).astype(int).clip(max=CALIBRATION_BIN_COUNT - 1)
        error = abs(np.bincount(bins, is_correct - confidence)).sum() / len(bins)
        rejected = (novelty[~is_known] > 1).mean(), (novelty[is_known] > 1).mean()
        cells = format_percentages(is_correct.mean(), confidence.mean(), error, *rejected)
        return [name, shots, *cells, float(roc_auc_score(~is_known, novelty))]

    header = ["set", "examples", "accuracy", "confidence", "calibration error"]
    header += ["unseen rejected", "known rejected", "AUROC"]
    rows = (
        compute_row(name, directory, shots)
        for name, (directory, *_) in list_data_sets(options).items()
        for shots in (1, 5)
    )
    print_table("Confidence and unknown textures (%)", header, rows)


def print_invariance_table(options):
    """A transformed view of each Brodatz plate queries plain views of other parts of all plates."""
    plates = list(map(tx.read_image, find_images(Path(options.data, "textures/brodatz-plates"))))
    methods = [method for method in options.methods if method in ("lbp", "si", "extended")]

    def render_views(change=lambda a: a, center=(0.9, 0.9), **warp):
        return [np.uint8(change(warp_image(p, 200, center=center, **warp)).round()) for p in plates]

    def embed_views(method, views):
        if method in PEERS:
            return np.array(list(map(PEERS[method], views)))
        return get_default_metric(method).embed_rows(tx.describe_many(views, method))

    def compute_top1_accuracy(method, views):
        is_peer = method in PEERS
        measure = (
            compute_squared_distances if is_peer else get_default_metric(method).compute_distances
        )
        distances = measure(embed_views(method, views), galleries[method])
        return (distances.argmin(axis=1) == np.arange(len(plates))).mean()

    def compute_row(name, arguments):
        views = render_views(**arguments)
        return [name, *format_percentages(*(compute_top1_accuracy(m, views) for m in methods))]

    galleries = {method: embed_views(method, render_views(center=(0.1, 0.1))) for method in methods}
    changes = {"none": {}}
    for degrees in (20, 45, 90):
        changes[f"rotated {degrees} degrees"] = {"rotation": np.radians(degrees)}
    for gain in (0.5, 0.1):
        changes[f"contrast x{gain}, brighter"] = {"change": lambda a, g=gain: g * a + 90}
    for zoom in (0.5, 0.7, 1.4, 2):
        changes[f"scale x{zoom}"] = {"zoom": zoom}
    for degrees in (30, 45, 60):
        changes[f"tilted {degrees} degrees"] = {"tilt": np.radians(degrees), "tilt_axis": 1}
    for sigma in (1, 2):
        changes[f"blur {sigma} px"] = {"change": lambda a, s=sigma: ndimage.gaussian_filter(a, s)}
    rows = (compute_row(*item) for item in changes.items())
    print_table("Plates ranked first (%), of 111", ["change", *methods], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the directory that contains textures/")
    parser.add_argument("--uiuc", type=Path, help="the whole UIUC set, one directory per class")
    parser.add_argument("--cache", type=Path, help="a directory in which to keep descriptor rows")
    methods, variants = [*PEERS, "ai", "si", "extended"], ["dinov2", "default", "backbone"]
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument(
        "--variants", nargs="+", choices=variants, default=variants, help="of the few-shot table"
    )
    tables = {
        "few-shot": print_few_shot_table,
        "unknown": print_unknown_table,
        "accuracy": print_accuracy_table,
        "reranking": print_reranking_table,
        "confidence": print_confidence_table,
        "invariance": print_invariance_table,
        "cluster-scaling": print_cluster_scaling_table,
    }
    run_tables(parser, tables)


if __name__ == "__main__":
    main()
