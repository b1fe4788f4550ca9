"""The scribbled data sets, and the score of a segmentation against their ground truth."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image

SETS = ("patchwork", "mosaics", "steel", "graz", "photos")
FIELD_SETS = ("superalloy", "membranes", "nuclei", "glands", "aerial")


class Case(NamedTuple):
    image: np.ndarray
    scribbles: np.ndarray
    truth: np.ndarray
    is_object: bool  # If true, segment with connected=True and score only label 1.


def load_cases(data_directory, set_name, stride=1):
    """Return every `stride`-th case of a data set, ordered by file name."""
    directory = (
        Path(data_directory) / ("field" if set_name in FIELD_SETS else "scribbled") / set_name
    )
    cases = []
    for path in sorted((directory / "images").iterdir())[::stride]:
        paths = path, *(directory / kind / f"{path.stem}.png" for kind in ("scribbles", "truth"))
        arrays = (np.array(PIL.Image.open(each)) for each in paths)
        cases.append(Case(*arrays, is_object=set_name == "photos"))
    return cases


def compute_mean_iou(labels, truth, is_object=False):
    """Return the mean IoU over the labels in `truth`. Pixels where `truth` is 0 are excluded."""
    labels, truth = labels[truth > 0], truth[truth > 0]
    scores = []
    for label in [1] if is_object else np.flatnonzero(np.bincount(truth)):
        actual, expected = labels == label, truth == label
        scores.append(np.count_nonzero(actual & expected) / np.count_nonzero(actual | expected))
    return float(np.mean(scores))
