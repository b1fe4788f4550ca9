import numpy as np
import pytest
from scipy import stats

import topotex as tx
from topotex.measure import point_counts
from topotex.measure.intervals import compute_score_interval
from topotex.measure.sampling_design import draw_ranks


def generate_segmentation(joint_counts):
    """Return shuffled labels and truth with `joint_counts[predicted - 1][true - 1]` pixels each."""
    joint_counts = np.array(joint_counts)
    pairs = np.repeat(np.argwhere(joint_counts >= 0) + 1, joint_counts.ravel(), axis=0)
    return np.random.default_rng(0).permutation(pairs).T.reshape(2, 100, -1)


def list_positions(points):
    return list(zip(points.image_index, points.y, points.x, strict=True))


def test_points_are_distinct_labeled_pixels_with_their_prediction(monkeypatch):
    monkeypatch.setattr(point_counts, "TILE_SIZE", 16)
    rng = np.random.default_rng(0)
    images = [rng.choice([0, 2, 900], shape) for shape in ((40, 23), (1, 5), (17, 50))]
    expected = {
        (index, *pixel) for index, labels in enumerate(images) for pixel in np.argwhere(labels)
    }
    points = tx.sample_points(images, len(expected))
    assert set(list_positions(points)) == expected
    assert points.predicted.tolist() == [images[i][y, x] for i, y, x in list_positions(points)]


def test_larger_count_extends_the_sample_and_seed_changes_it():
    labels = np.random.default_rng(0).integers(0, 4, (2, 30, 30))
    positions = list_positions(tx.sample_points(labels, 900, seed=3))
    for count in (1, 7, 200):
        assert list_positions(tx.sample_points(labels, count, seed=3)) == positions[:count]
    assert list_positions(tx.sample_points(labels, 200, seed=4)) != positions[:200]


def test_every_rank_is_equally_probable_at_every_position():
    ranks = np.array([draw_ranks(7, 5, seed, 0) for seed in range(1500)])
    for column in ranks.T:
        assert stats.chisquare(np.bincount(column, minlength=7)).pvalue > 1e-3


def test_every_prefix_is_spread_over_the_images():
    points = tx.sample_points(np.ones((8, 20, 20), int), 128)
    for count in (32, 64, 128):
        assert abs(np.bincount(points.image_index[:count], minlength=8) - count / 8).max() <= 1


@pytest.mark.parametrize(("successes", "count"), [(0, 1), (0, 30), (1, 200), (17, 40), (9, 9)])
def test_interval_of_one_stratum_is_wilsons(successes, count):
    proportion = np.array([[successes / count]])
    actual = compute_score_interval(np.ones(1), np.array([count]), proportion, proportion)
    expected = stats.binomtest(successes, count).proportion_ci(method="wilsoncc")
    assert np.ravel(actual) == pytest.approx(tuple(expected), abs=1e-6)


@pytest.mark.parametrize("count", [12, 200])
@pytest.mark.parametrize(
    "joint_counts",
    [
        pytest.param([[5000, 2000], [500, 2500]], id="biased"),
        pytest.param([[8950, 50], [5, 995]], id="strata-nearly-pure"),
        pytest.param([[9880, 10], [60, 50]], id="rare"),
        pytest.param([[6000, 300, 100], [200, 3390, 10]], id="never-predicted"),
    ],
)
def test_estimates_are_unbiased_and_intervals_cover(joint_counts, count):
    labels, truth = generate_segmentation(joint_counts)
    expected, estimates = np.bincount(truth.ravel())[1:] / truth.size, []
    for seed in range(200):
        points = tx.sample_points(labels, count, seed)
        estimate = tx.estimate_fractions(
            points, truth[points.y, points.x], classes=range(1, truth.max() + 1)
        )
        estimates.append([estimate.lower, estimate.fraction, estimate.upper])
    lower, fractions, upper = np.swapaxes(estimates, 0, 1)
    assert (((lower <= expected) & (expected <= upper)).mean(axis=0) >= 0.93).all()
    assert (abs(fractions.mean(axis=0) - expected) <= 4 * stats.sem(fractions) + 1e-3).all()
    assert fractions.sum(axis=1) == pytest.approx(1)


def test_good_segmentation_narrows_the_intervals_but_never_to_zero():
    labels, _ = generate_segmentation([[5000], [5000]])
    points = tx.sample_points(labels, 200)
    estimate = tx.estimate_fractions(points, points.predicted)
    assert estimate.fraction.tolist() == [0.5, 0.5]
    assert (estimate.accuracy, estimate.accuracy_upper) == (1, 1)
    assert 0.015 < estimate.upper[0] - 0.5 < 0.03  # Unstratified points would give 0.07.


def test_accuracy_is_weighted_by_stratum_area():
    labels, truth = generate_segmentation([[9000, 0], [1000, 0]])
    points = tx.sample_points(labels, 100)
    assert tx.estimate_fractions(points, truth[points.y, points.x]).accuracy == pytest.approx(0.9)


def test_unsampled_stratum_may_have_any_label():
    points = tx.sample_points(generate_segmentation([[5000], [5000]])[0], 50)
    estimate = tx.estimate_fractions(points, points.predicted[:1])
    assert (estimate.upper - estimate.lower > 0.95).all()


def test_trailing_points_are_ignored_and_skipped_points_widen_the_intervals():
    labels, truth = generate_segmentation([[5000, 2000], [500, 2500]])
    points = tx.sample_points(labels, 200)
    observed = truth[points.y, points.x][:150]
    complete = tx.estimate_fractions(points, observed)
    padded = tx.estimate_fractions(points, [*observed, 0, np.nan])
    assert np.array_equal(padded.lower, complete.lower)
    observed[np.flatnonzero(observed == 2)[:14]] = 0
    skipped = tx.estimate_fractions(points, observed)
    assert (skipped.labeled_count, skipped.skipped_count) == (136, 14)
    assert skipped.upper[1] == pytest.approx(complete.upper[1])
    assert skipped.lower[1] < complete.lower[1] - 0.05
    with pytest.raises(tx.TopotexError, match="in order"):
        tx.estimate_fractions(points, observed * (observed == 1))


def test_additional_points_reach_the_requested_precision():
    labels, truth = generate_segmentation([[50_000, 20_000], [5000, 25_000]])
    points = tx.sample_points(labels, 5000)
    observed = truth[points.y, points.x]
    pilot = tx.estimate_fractions(points, observed[:300])
    final = tx.estimate_fractions(points, observed[: 300 + pilot.count_additional_points(0.02)])
    assert (final.upper - final.lower).max() / 2 == pytest.approx(0.02, rel=0.08)
    assert pilot.count_additional_points(0.1) == 0


@pytest.mark.parametrize("observed", [[], [0, 0], [1] * 6, [1, -1], [1.5], ["a"], [[1]], [np.inf]])
def test_invalid_observations_are_rejected(observed):
    with pytest.raises(tx.TopotexError):
        tx.estimate_fractions(tx.sample_points(np.ones((4, 4), int), 5), observed)


@pytest.mark.parametrize(
    ("labels", "count", "message"),
    [
        ([], 5, "only 0 pixels"),
        (np.eye(4, dtype=int), 5, "only 4 pixels"),
        (np.eye(4, dtype=int), 0, "count must be"),
        (np.arange(400).reshape(20, 20), 5, "more than 255 labels"),
        ([np.arange(48).reshape(4, 4, 3)], 5, "3 channels"),
    ],
)
def test_invalid_samples_are_rejected(labels, count, message):
    with pytest.raises(tx.TopotexError, match=message):
        tx.sample_points(labels, count)


def test_points_are_uniform_over_the_physical_area():
    labels = np.ones((40, 50), np.uint8)
    points = tx.sample_points([tx.Image(labels, pixel_size=size) for size in (0.1, 0.3)], 1000)
    assert (points.image_index == 1).mean() == pytest.approx(0.9, abs=0.005)
    assert (points.y.max(), points.y.mean()) == (39, pytest.approx(19.5, abs=0.2))
    with pytest.raises(tx.TopotexError, match="pixel_sizes"):
        tx.sample_points([labels], 10, pixel_sizes=[1, 2])
