"""Unbiased area fractions from labeled points that are stratified by a segmentation."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from os import PathLike

import numpy as np

from topotex._core.arrays import Array, validate_labels
from topotex._core.errors import TopotexError
from topotex._core.parallel import ProgressCallback
from topotex.measure.fractions import compute_pixel_weights, measure_areas
from topotex.measure.intervals import compute_score_interval
from topotex.measure.label_sources import TILE_SIZE, RegionSource, extract_labels, open_label_source
from topotex.measure.sampling_design import compute_allocation, draw_ranks, order_strata
from topotex.preprocessing.tiling import Box, plan_tiles

MAX_POINT_COUNT = 100_000

_MAX_LABEL_COUNT = 255
_MAX_SKIPPED_FRACTION = 0.1  # Of the points up to the last labeled one.
_ALWAYS_SKIPPABLE_COUNT = 10  # Points. This many may be skipped in a sample of any size.
_MAX_PLANNED_POINT_COUNT = 10**9


@dataclass(frozen=True, eq=False)
class PointSample:
    """Points to label, in an order in which every prefix is itself a valid sample.

    Attributes
    ----------
    image_index, y, x : (N,) int64
        Each point's image, row and column.
    predicted : (N,) int64
        The label of each point in the segmentation. Do not show it to whoever labels the points.
    strata : (H,) int64
        The nonzero labels of the segmentation, in increasing order.
    stratum_sizes : (H,) int64
        The pixel count of each of those labels, over all images. If the images have different pixel
        sizes, each pixel counts in proportion to its area.
    """

    image_index: Array
    y: Array
    x: Array
    predicted: Array
    strata: Array
    stratum_sizes: Array

    def __len__(self) -> int:
        return len(self.y)


@dataclass(frozen=True, eq=False)
class FractionEstimate:
    """Area fractions with 95% confidence intervals. All fractions are between 0 and 1.

    Attributes
    ----------
    classes : (K,) int64
        The labels that were predicted or observed, in increasing order.
    fraction, lower, upper : (K,) float64
        Each label's estimated fraction, and the bounds of its interval.
    predicted_fraction : (K,) float64
        Each label's fraction of the area in the segmentation.
    accuracy, accuracy_lower, accuracy_upper : float
        The fraction of the area that the segmentation labels correctly, with its interval.
    labeled_count, skipped_count : int
        The number of points with a label, and of those without one before the last labeled point.
    """

    classes: Array
    fraction: Array
    lower: Array
    upper: Array
    predicted_fraction: Array
    accuracy: float
    accuracy_lower: float
    accuracy_upper: float
    labeled_count: int
    skipped_count: int
    _weights: Array = field(repr=False)  # (H,): each stratum's fraction of the area.
    _proportions: Array = field(repr=False)  # (H, K): the estimated fractions in each stratum.

    def count_additional_points(self, half_width: float) -> int:
        """Estimate how many more labeled points reduce every interval to `half_width`.

        Parameters
        ----------
        half_width : float
            Half of the required interval width: 0.02 is plus or minus 2 percentage points.

        Returns
        -------
        count : int
            0 if the intervals are narrow enough. Otherwise the count that is needed if further
            points have the proportions observed so far, and if skipped points are labeled too.

        Raises
        ------
        TopotexError
            If `half_width` is not between 0 and 0.5.

        Examples
        --------
        >>> points = sample_points(np.ones((100, 100), int), 100)
        >>> estimate_fractions(points, [1, 2] * 50).count_additional_points(0.05)
        301
        """
        if not 0 < half_width < 0.5:
            raise TopotexError(f"half_width must be above 0 and below 0.5, got {half_width}")
        if (self.upper - self.lower).max() <= 2 * half_width:
            return 0
        allocation = compute_allocation(self._weights)

        def is_sufficient(count: int) -> bool:
            lower, upper = compute_score_interval(
                self._weights, count * allocation, self._proportions, self._proportions
            )
            return bool((upper - lower).max() <= 2 * half_width)

        limit = self.labeled_count
        while limit < _MAX_PLANNED_POINT_COUNT and not is_sufficient(limit):
            limit *= 4
        total = bisect_left(range(limit), True, self.labeled_count, key=is_sufficient)
        return max(total - self.labeled_count, self.skipped_count, 1)


def sample_points(
    label_images: RegionSource | Iterable[RegionSource],
    count: int = 200,
    seed: int = 0,
    *,
    pixel_sizes: Sequence[float | None] | None = None,
    progress: ProgressCallback | None = None,
) -> PointSample:
    """Draw random points at which to check a segmentation, stratified by its labels.

    Each label receives points in proportion to its area to the power 0.75, spread evenly over the
    images. Every prefix of the result is a valid sample, and a larger `count` with the same `seed`
    only appends points. Label 0 is never drawn. If every image has a pixel size, the points are
    uniform over the physical area. Otherwise, or if the sizes are equal, no pixel is drawn twice.

    Parameters
    ----------
    label_images : (H, W) integer array or path, or an iterable of them
        The segmentation of each image. The images may differ in size.
    count : int
        The number of points.
    seed : int
        The seed of the random numbers.
    pixel_sizes : sequence of float or None, optional
        The pixel size of each image, in one unit. By default they are those of `label_images`.
    progress : callable, optional
        Called with (completed step count, total step count). It may raise to cancel.

    Returns
    -------
    PointSample
        `.image_index`, `.y` and `.x` locate the points.

    Raises
    ------
    TopotexError
        If `count` is not between 1 and 100,000 or exceeds the number of labeled pixels, if `seed`
        is negative, if `pixel_sizes` is invalid, or if there are more than 255 labels.

    Examples
    --------
    >>> labels = np.repeat([[0, 1, 2]], 50, axis=0)
    >>> points = sample_points([labels], 20)
    >>> len(points), np.unique(points.x).tolist()
    (20, [1, 2])
    """
    if not isinstance(count, Integral) or not 1 <= count <= MAX_POINT_COUNT:
        raise TopotexError(f"count must be an integer from 1 to {MAX_POINT_COUNT}, got {count!r}")
    if not isinstance(seed, Integral) or seed < 0:
        raise TopotexError(f"seed must be a non-negative integer, got {seed!r}")
    sources, report_progress = _list_sources(label_images), progress or (lambda *_: None)
    if pixel_sizes is not None and (
        len(pixel_sizes) != len(sources)
        or not all(size is None or 0 < size < np.inf for size in pixel_sizes)
    ):
        raise TopotexError(
            f"pixel_sizes must have a positive size or None for each of {len(sources)} images"
        )
    tiles: list[tuple[int, Box, dict[int, int]]] = []  # Image index, box and pixels per label.
    totals, source_sizes = Counter[int](), []
    for image_index, source in enumerate(sources):
        reader = open_label_source(source)
        source_sizes.append(reader.pixel_size)
        for tile in plan_tiles(reader.shape, 0, 1, TILE_SIZE):
            report_progress(image_index, 2 * len(sources))
            pixel_counts = measure_areas(extract_labels(reader.read_region(tile.core))).pixels
            tiles.append((image_index, tile.core, pixel_counts))
            totals.update(pixel_counts)
            if len(totals) > _MAX_LABEL_COUNT:
                raise TopotexError(f"label_images have more than {_MAX_LABEL_COUNT} labels")
    if count > totals.total():
        raise TopotexError(f"count is {count}, but only {totals.total()} pixels have a label")

    pixel_weights = compute_pixel_weights(source_sizes if pixel_sizes is None else pixel_sizes)
    tile_weights = np.array([pixel_weights[image_index] for image_index, *_ in tiles], np.int64)
    strata = np.array(sorted(totals), np.int64)
    # (H, T): a pixel occupies as many consecutive ranks of its stratum as its weight.
    tile_areas = tile_weights * [[counts.get(k, 0) for *_, counts in tiles] for k in sorted(totals)]
    stratum_sizes = tile_areas.sum(axis=1)
    stratum_of_point = order_strata(stratum_sizes, count, seed)
    tile_of_point, rank_in_tile = np.empty((2, count), np.int64)
    for stratum, areas in enumerate(tile_areas):
        indices = np.flatnonzero(stratum_of_point == stratum)
        ranks = draw_ranks(int(stratum_sizes[stratum]), len(indices), seed, stratum)
        tile_starts = np.cumulative_sum(areas, include_initial=True)
        tile_of_point[indices] = np.searchsorted(tile_starts, ranks, "right") - 1
        rank_in_tile[indices] = ranks - tile_starts[tile_of_point[indices]]
    rank_in_tile //= tile_weights[tile_of_point]

    predicted, positions = strata[stratum_of_point], np.empty((3, count), np.int64)
    for tile_index in np.unique(tile_of_point):
        image_index, box, _ = tiles[tile_index]
        report_progress(len(sources) + image_index, 2 * len(sources))
        labels = extract_labels(open_label_source(sources[image_index]).read_region(box))
        is_in_tile = tile_of_point == tile_index
        for label in np.unique(predicted[is_in_tile]).tolist():
            indices = np.flatnonzero(is_in_tile & (predicted == label))
            y, x = divmod(np.flatnonzero(labels == label)[rank_in_tile[indices]], labels.shape[1])
            positions[:, indices] = np.full_like(y, image_index), y + box[0].start, x + box[1].start
    image_indices, y, x = positions
    return PointSample(image_indices, y, x, predicted, strata, stratum_sizes)


def _list_sources(label_images: RegionSource | Iterable[RegionSource]) -> list[RegionSource]:
    if isinstance(label_images, str | PathLike) or not isinstance(label_images, Iterable):
        return [label_images]
    if isinstance(label_images, np.ndarray) and label_images.ndim == 2:
        return [label_images]
    return list(label_images)


def estimate_fractions(
    points: PointSample, observed: Sequence[int] | Array, *, classes: Iterable[int] = ()
) -> FractionEstimate:
    """Estimate each label's true area fraction, with a 95% confidence interval.

    The estimate is unbiased however wrong the segmentation is; a better segmentation gives narrower
    intervals. They describe the sampled images, not the variation between specimens.

    Parameters
    ----------
    points : PointSample
        The result of `sample_points`.
    observed : sequence of int
        The true label at each point, in order. It may be a label that was never predicted. It may
        stop early or end in zeros, as long as the points were labeled in order. A 0 before the last
        label is a skipped point, which may have any label and so widens every interval.
    classes : iterable of int, optional
        Further labels to report even if they were neither predicted nor observed.

    Returns
    -------
    FractionEstimate
        `.classes`, `.fraction`, `.lower` and `.upper` are arrays with one element per label.

    Raises
    ------
    TopotexError
        If `observed` is longer than `points`, has values other than non-negative integers or has
        no label, or if more than 10 points and more than 10% of the points were skipped.

    Examples
    --------
    >>> truth = np.where(np.arange(10_000).reshape(100, 100) < 3_000, 2, 1)
    >>> labels = np.where(np.arange(10_000).reshape(100, 100) < 1_500, 2, 1)
    >>> points = sample_points([labels], 200)
    >>> estimate = estimate_fractions(points, truth[points.y, points.x])
    >>> estimate.predicted_fraction.tolist(), estimate.fraction.round(1).tolist()
    ([0.85, 0.15], [0.7, 0.3])
    >>> bool(estimate.lower[1] < 0.3 < estimate.upper[1])
    True
    """
    observed = _validate_observations(observed, len(points))
    is_labeled, predicted = observed > 0, points.predicted[: len(observed)]
    all_classes = np.unique([*points.strata, *observed[is_labeled], *classes])
    weights = points.stratum_sizes / points.stratum_sizes.sum()
    is_predicted_class = points.strata[:, None] == all_classes

    stratum_of_point = np.searchsorted(points.strata, predicted)
    counts = np.zeros(is_predicted_class.shape)
    cells = stratum_of_point[is_labeled], np.searchsorted(all_classes, observed[is_labeled])
    np.add.at(counts, cells, 1)
    sample_sizes = np.bincount(stratum_of_point, minlength=len(weights))
    labeled_counts = counts.sum(axis=1, keepdims=True)
    # The last column counts correct predictions, so that accuracy gets an interval like a class.
    counts = np.column_stack([counts, counts[is_predicted_class]])
    prediction = np.column_stack([is_predicted_class, np.ones(len(weights))])
    proportions = np.where(labeled_counts > 0, counts / labeled_counts.clip(1), prediction)
    divisors = sample_sizes.clip(1)[:, None]
    lower, upper = compute_score_interval(
        weights, sample_sizes, counts / divisors, 1 - (labeled_counts - counts) / divisors
    )
    fractions = np.clip(weights @ proportions, lower, upper)  # Guards against rounding errors.
    return FractionEstimate(
        classes=all_classes,
        fraction=fractions[:-1],
        lower=lower[:-1],
        upper=upper[:-1],
        predicted_fraction=weights @ is_predicted_class,
        accuracy=float(fractions[-1]),
        accuracy_lower=float(lower[-1]),
        accuracy_upper=float(upper[-1]),
        labeled_count=int(is_labeled.sum()),
        skipped_count=int((~is_labeled).sum()),
        _weights=weights,
        _proportions=proportions[:, :-1],
    )


def _validate_observations(observed: Sequence[int] | Array, point_count: int) -> Array:
    """Return `observed` as int64 up to its last label. NaN, a missing value, becomes 0."""
    values = np.asarray(observed)
    if values.ndim != 1 or len(values) > point_count:
        raise TopotexError(
            f"observed must have one label for each of at most {point_count} points, "
            f"got shape {values.shape}"
        )
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), 0, values)
    if len(values):
        values = validate_labels(values[None], (1, len(values)), "observed labels")[0]
    values = np.trim_zeros(values.astype(np.int64), "b")
    if not len(values):
        raise TopotexError("no point has a label yet")
    skipped = np.flatnonzero(values == 0)
    if len(skipped) > max(_ALWAYS_SKIPPABLE_COUNT, _MAX_SKIPPED_FRACTION * len(values)):
        raise TopotexError(
            f"{len(skipped)} of the first {len(values)} points have no label, starting with point "
            f"{skipped[0] + 1}, so the labeled points may not be a random sample: label the points "
            "in order, and stop at any point"
        )
    return values
