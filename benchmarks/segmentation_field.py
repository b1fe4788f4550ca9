"""Accuracy on the field sets: python -m benchmarks.segmentation_field DATA."""

import argparse
from functools import partial

import numpy as np

import topotex as tx
from benchmarks.common import print_table, run_tables
from benchmarks.segmentation_data import FIELD_SETS, compute_mean_iou, load_cases
from benchmarks.segmentation_methods import METHODS, create_segmenter, is_trainable, train_model
from benchmarks.segmentation_scribbles import CORRECTION_ROUND_COUNT, add_corrections

_TRAINING_INDICES = (0, 4, 8)
_CORRECTED_INDICES = (0, 4, 7, 11)
_CALIBRATION_BIN_COUNT = 10


def split_cases(cases):
    """Return the training cases and the test cases of the transfer protocol."""
    test_cases = [case for index, case in enumerate(cases) if index not in _TRAINING_INDICES]
    return [cases[index] for index in _TRAINING_INDICES], test_cases


def score_one_image(method, cases):
    """Return the mean IoU of each image segmented from its own scribbles."""
    labels = (create_segmenter(method, case.image)(case.scribbles) for case in cases)
    return np.mean(list(map(compute_mean_iou, labels, (c.truth for c in cases), strict=True)))


def score_transfer(method, cases):
    """Return the mean IoU over the pooled pixels of the images that the model did not see."""
    training_cases, test_cases = split_cases(cases)
    predict = train_model(method, training_cases)
    labels = np.concatenate([predict(case.image).ravel() for case in test_cases])
    return compute_mean_iou(labels, np.concatenate([case.truth.ravel() for case in test_cases]))


def score_corrected(method, cases):
    """Return the mean IoU of four images after 20 strokes in their largest errors."""
    scores = []
    for image, scribbles, truth, _ in (cases[index] for index in _CORRECTED_INDICES):
        segment = create_segmenter(method, image)
        for _ in range(CORRECTION_ROUND_COUNT):
            scribbles = add_corrections(scribbles, segment(scribbles), truth)
        scores.append(compute_mean_iou(segment(scribbles), truth))
    return np.mean(scores)


def print_protocol_table(title, score_cases, options):
    def compute_row(method):
        scores = [float(score_cases(method, load_cases(options.data, name))) for name in FIELD_SETS]
        return [method, *scores, float(np.mean(scores))]

    methods = [m for m in options.methods if score_cases is not score_transfer or is_trainable(m)]
    print_table(title, ["method", *FIELD_SETS, "mean"], map(compute_row, methods))


def print_calibration_table(options):
    def compute_row(name):
        training_cases, test_cases = split_cases(load_cases(options.data, name))
        model = tx.SegmentationModel().fit(*zip(*(c[:2] for c in training_cases), strict=True))
        parts = []
        for case in test_cases:
            probabilities = model.predict_proba(case.image)[case.truth > 0]
            is_correct = model.classes[probabilities.argmax(axis=1)] == case.truth[case.truth > 0]
            parts.append([probabilities.max(axis=1), is_correct])
        confidence, is_correct = np.hstack(parts)
        bins = (confidence * _CALIBRATION_BIN_COUNT).astype(int)
        error = abs(np.bincount(bins, confidence - is_correct)).sum() / len(bins)
        return [name, float(is_correct.mean()), float(confidence.mean()), float(error)]

    header = ["set", "accuracy", "confidence", "calibration error"]
    print_table("Probabilities in transfer", header, map(compute_row, FIELD_SETS))


TABLES = {
    "one-image": partial(print_protocol_table, "Mean IoU, one image", score_one_image),
    "transfer": partial(print_protocol_table, "Mean IoU, transfer", score_transfer),
    "corrected": partial(print_protocol_table, "Mean IoU, after 20 corrections", score_corrected),
    "calibration": print_calibration_table,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the directory that contains field/")
    default_methods = ["forest", "dinov2-bank", "extended", "backbone"]
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=default_methods)
    run_tables(parser, TABLES)


if __name__ == "__main__":
    main()
