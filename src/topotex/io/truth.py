"""The reader of ground truth files, which checks that their values mean the model's labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from topotex._core.arrays import Array, drop_duplicate_channels
from topotex._core.errors import TopotexError
from topotex.io.annotation_files import (
    decode_exact_labels,
    extract_named_classes,
    map_indices,
    prefix_errors,
    read_annotation_raster,
    read_classified_geometries,
)
from topotex.io.colors import ColorLegend, LabelClass
from topotex.io.discovery import PathLike
from topotex.io.geojson import is_geojson, rasterize_classes
from topotex.io.image import Image
from topotex.io.pixel_grid import PixelGrid
from topotex.io.raster import Box, Raster

type LabelMap = Mapping[int | str, int]

_MASK_VALUES = (1, 255, 65535)  # Foreground values of a binary mask.
_MAX_UNSEEN_LABEL_GAP = 16  # A value further above the model's labels is a gray level or a void.


def parse_label_map(text: str) -> dict[int | str, int]:
    """Parse comma-separated VALUE=LABEL pairs, where VALUE is an integer or a class name.

    >>> parse_label_map("0=1, 255=2, Tumor=3")
    {0: 1, 255: 2, 'Tumor': 3}
    """
    label_map: dict[int | str, int] = {}
    for pair in text.split(","):
        key, _, label = (part.strip() for part in pair.rpartition("="))
        if not key or not label.isdecimal() or int(label) >= 2**32:
            raise TopotexError(f"expected VALUE=LABEL pairs such as 0=1,255=2, got {pair!r}")
        label_map[int(key) if key.isdecimal() else key] = int(label)
    return label_map


def read_truth(
    path: PathLike,
    image: Image,
    legend: ColorLegend | None = None,
    *,
    classes: Iterable[int] | None = None,
    predicted: Array | None = None,
    label_map: LabelMap | None = None,
    box: Box | None = None,
) -> Array:
    """Read the true labels of `image`.

    Parameters
    ----------
    path : str or os.PathLike
        A label image, a palette or color image, a stack of those, or GeoJSON.
    image : Image
        The annotated image. Only its size and position are used.
    legend : ColorLegend, optional
        The colors and names of the model's labels.
    classes : iterable of int, optional
        The model's labels. If set, values that appear to follow another convention are rejected.
    predicted : (H, W) int, optional
        The predicted labels, which are used only to detect truth that is numbered from 0.
    label_map : mapping, optional
        The label for a value or class name of the file. It disables the checks on `classes`.
    box : (slice, slice), optional
        The region of a raster file to read.

    Returns
    -------
    labels : (H, W) unsigned int
        0 marks pixels that are not scored.

    Raises
    ------
    TopotexError
        If the file is unreadable, lossy, of another size, or ambiguous.
    """
    legend, label_map = legend or ColorLegend(), label_map or {}
    known_labels = [] if classes is None else sorted(map(int, classes))
    if is_geojson(path):
        grid = PixelGrid.from_image(image)
        annotations = read_classified_geometries(path, grid)
        with prefix_errors("labels", path):
            labels = _resolve_classes(annotations.classes, legend, known_labels, label_map)
            truth = rasterize_classes(annotations, list(range(1, len(labels) + 1)), grid)
            if len(labels) == 1 < len(known_labels) and not label_map and not truth.all():
                raise _create_mask_error(annotations.classes[0].name or labels[0], known_labels)
        return _apply_labels(truth, labels, label_map.get(0, 0))

    raster = read_annotation_raster(path, image, box)
    is_transparent = np.False_ if raster.opacity is None else raster.opacity == 0
    with prefix_errors("labels", path):
        if raster.lossy:
            raise TopotexError("lossy compression has changed them: save them as PNG or TIFF")
        if raster.label_names is not None:
            indices, entries = extract_named_classes(raster)
            labels = _resolve_classes(entries, legend, known_labels, label_map)
            return _apply_labels(indices, labels, label_map.get(0, 0))
        truth = _decode_raster(raster, legend)
        values = np.setdiff1d(truth, [0]).tolist()
        if label_map:
            labels = [label_map.get(value, value) for value in values]
            truth = _apply_labels(
                np.searchsorted(values, truth, "right"), labels, label_map.get(0, 0)
            )
            return np.where(is_transparent, truth.dtype.type(0), truth)
        if known_labels and values:
            has_zeros = bool(((truth == 0) & ~is_transparent).any())
            validate_truth_values(truth, values, has_zeros, known_labels, predicted)
        return truth


def _decode_raster(raster: Raster, legend: ColorLegend) -> Array:
    """Decode `raster`. Palette indices are labels, unless `legend` has one of their colors."""
    if raster.palette is None:
        return decode_exact_labels(raster, legend)
    used_colors = raster.palette[np.flatnonzero(np.bincount(raster.values.ravel()))]
    is_gray = drop_duplicate_channels(used_colors[:, None]).ndim == 2
    if is_gray or legend.has_any_color(map(tuple, used_colors[used_colors.any(axis=1)].tolist())):
        # GIF encoders order the palette arbitrarily, so black is the background, not index 0.
        if not used_colors.any(axis=1).all() or is_gray:
            raster = replace(raster, values=raster.apply_palette(), palette=None)
        return decode_exact_labels(raster, legend)
    return decode_exact_labels(raster, ColorLegend())


def _apply_labels(indices: Array, labels: Sequence[int], background_label: int) -> Array:
    return map_indices(indices.astype(np.intp) + 1, [background_label, *labels])


def _resolve_classes(
    entries: Sequence[LabelClass], legend: ColorLegend, known_labels: list[int], label_map: LabelMap
) -> list[int]:
    """Return the label of each class: from `label_map`, by its name, or by its stated number."""
    if not (known_labels or legend.names or label_map):
        return legend.assign_class_labels(entries)
    labels = []
    for name, stated_label, _ in entries:
        keys = [key for key in (name, stated_label) if key is not None and key in label_map]
        label = label_map[keys[0]] if keys else legend.find_label(name, stated_label)
        if label is None and not (name and stated_label in legend.names):
            label = stated_label
        if label is None:
            known_names = [legend.names.get(k, str(k)) for k in known_labels or legend.names]
            raise TopotexError(
                f"its class {name!r} is not one of the model's ({', '.join(known_names)}): give "
                f'its label, or 0 to leave it unscored, with --truth-labels "{name}=LABEL"'
            )
        labels.append(label)
    return labels


def validate_truth_values(
    truth: Array,
    values: list[int],
    has_zeros: bool,
    known_labels: list[int],
    predicted: Array | None,
) -> None:
    """Raise if the nonzero `values` of `truth` appear not to be the model's `known_labels`."""
    unknown_values = [value for value in values if value not in known_labels]
    is_binary = has_zeros and len(values) == 1 < len(known_labels)
    if is_binary and (values[0] in _MASK_VALUES or unknown_values):
        raise _create_mask_error(values[0], known_labels)
    if unknown_values == values or values[-1] > known_labels[-1] + _MAX_UNSEEN_LABEL_GAP:
        raise TopotexError(
            f"its value {unknown_values[-1]} is not one of the model's labels {known_labels}: give "
            f"its label, or 0 to leave it unscored, with --truth-labels {unknown_values[-1]}=LABEL"
        )
    if predicted is not None and has_zeros and values[-1] < known_labels[-1]:
        is_scored = truth != 0
        offsets = predicted[is_scored].astype(np.int64) - truth[is_scored].astype(np.int64)
        is_first_label = predicted[~is_scored] == known_labels[0]
        if (offsets == 1).mean() > max((offsets == 0).mean(), 0.5) and is_first_label.mean() > 0.5:
            shift = ",".join(f"{label - 1}={label}" for label in known_labels)
            raise TopotexError(
                "its values appear to count from 0, but the labels count from 1 and 0 is not "
                f"scored: confirm with --truth-labels {shift}, or keep them with --truth-labels 0=0"
            )


def _create_mask_error(foreground: int | str, known_labels: list[int]) -> TopotexError:
    first, second = known_labels[:2]
    return TopotexError(
        f"it is a binary mask (0 and {foreground}), which does not say which of the labels "
        f"{known_labels} each side is: state that with --truth-labels, such as "
        f'"0={first},{foreground}={second}" or "0={second},{foreground}={first}"'
    )
