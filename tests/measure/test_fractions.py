import numpy as np
import pytest

from topotex.measure.fractions import compute_scores, count_confusion, measure_areas


@pytest.mark.parametrize("values", [[0, 1, 2, 3], [0, 7, 300, 70_000]])
def test_areas_and_scores_match_boolean_masks(values):
    labels, truth = np.random.default_rng(0).choice(values, (2, 2, 20, 30))
    scores = compute_scores(map(count_confusion, labels, truth, strict=True))
    areas = measure_areas(labels[0], pixel_size=0.5)
    is_labeled = (labels != 0) & (truth != 0)
    assert list(scores) == values[1:]
    for label in values[1:]:
        predicted, true = labels[is_labeled] == label, truth[is_labeled] == label
        iou = (predicted & true).sum() / (predicted | true).sum()
        assert scores[label] == pytest.approx((iou, predicted.mean(), true.mean()))
        assert areas.get_area(label) == (labels[0] == label).sum() / 4
        assert areas.get_fraction(label) == (labels[0][labels[0] != 0] == label).mean()
