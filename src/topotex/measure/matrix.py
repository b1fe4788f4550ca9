"""Detection of a matrix, the continuous phase around particles, which must not be split."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from topotex._core.arrays import Array

if TYPE_CHECKING:
    from pandas import DataFrame

    from topotex.measure.objects import FieldMeasurement

# A fragment is a particle if it exceeds both. Between sparse particles, fragments of a matrix are
# bounded mostly by cuts, and between dense ones they are concave.
_MIN_INTERFACE_FRACTION = 0.4  # Of the fragment's perimeter, which adjoins other labels.
_MIN_ELLIPSE_FILL = 0.92  # The fragment's area over that of the ellipse with its second moments.
# The fraction of a label's area that is in particles. Below this range the label may be a matrix,
# above it it is not, and within it only if another label has a larger fraction.
_PARTICLE_FRACTION_RANGE = (0.5, 0.8)


def restore_matrix(
    split: FieldMeasurement, measure_unsplit: Callable[[], FieldMeasurement]
) -> FieldMeasurement:
    """Replace the fragments of each matrix in `split` by its whole objects.

    A label is a matrix if most of its area is in objects that reach the border, and too little
    in fragments that are particles. The second condition excludes packed particles.
    """
    from pandas import concat

    fragments = split.objects
    ellipse_areas = np.pi / 4 * fragments["axis_major_length"] * fragments["axis_minor_length"]
    is_particle = (fragments["area"] > _MIN_ELLIPSE_FILL * ellipse_areas) & (
        split.interface_lengths > _MIN_INTERFACE_FRACTION * fragments["perimeter_crofton"]
    )
    labels, particle_fractions = _compute_area_fractions(fragments, is_particle.to_numpy())
    limit = np.clip(particle_fractions.max(initial=0), *_PARTICLE_FRACTION_RANGE)
    if not (is_candidate := particle_fractions < limit).any():
        return split
    whole = measure_unsplit()
    is_cut = whole.objects["touches_border"].to_numpy()
    labels = labels[is_candidate & (_compute_area_fractions(whole.objects, is_cut)[1] > 0.5)]
    is_split = ~np.isin(fragments["label"], labels)
    is_whole = np.isin(whole.objects["label"], labels)
    objects = concat([fragments[is_split], whole.objects[is_whole]])
    lengths = np.concatenate([split.interface_lengths[is_split], whole.interface_lengths[is_whole]])
    order = np.argsort(objects.index)
    return split._replace(
        objects=objects.take(order),
        interface_lengths=lengths[order],
        matrix_labels=tuple(labels.tolist()),
    )


def _compute_area_fractions(objects: DataFrame, is_selected: Array) -> tuple[Array, Array]:
    """Return the labels, and the fraction of each one's area that is in the selected `objects`."""
    labels, indices = np.unique(objects["label"], return_inverse=True)
    areas = objects["area"].to_numpy()
    return labels, np.bincount(indices, areas * is_selected) / np.bincount(indices, areas)
