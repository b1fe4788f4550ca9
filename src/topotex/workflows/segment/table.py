"""The stored values of a segmented image or page, and their row in fractions.csv."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from topotex.io.colors import Color, get_label_color
from topotex.io.image import Image
from topotex.io.lazy_image import LazyImage
from topotex.io.units import MICROMETERS_PER_UNIT
from topotex.measure.fractions import Confusion, LabelAreas, compute_mean_iou, compute_scores
from topotex.segmentation.predictor import NOVELTY_THRESHOLD
from topotex.workflows.batch.journal import JsonObject

_SCORE_DECIMALS = 4  # Of the uncertainty and the novelty.


def serialize_values(
    image: Image | LazyImage,
    pixel_counts: Mapping[int, int],
    uncertainty: float | None,
    novelty: float | None,
) -> JsonObject:
    """Return the stored values of one row. The pixel size is in micrometers, also for maps."""
    level = image.level if isinstance(image, Image) else image.read_options.level
    is_empty = not pixel_counts
    return {
        **({"level": level} if level else {}),
        "pixel_counts": {str(label): count for label, count in sorted(pixel_counts.items())},
        "pixel_size": image.pixel_size,
        "length_unit": image.calibration.length_unit,
        "data_bar_row_count": image.data_bar_row_count,
        "uncertainty": None if is_empty else _round_score(uncertainty),
        "novelty": _round_score(novelty),
        "unsuitable": None if novelty is None else bool(novelty > NOVELTY_THRESHOLD),
    }


def _round_score(score: float | None) -> float | None:
    return None if score is None else round(float(score), _SCORE_DECIMALS)


def deserialize_areas(values: JsonObject) -> LabelAreas:
    """Return the areas in the stored `values` of one row, with the pixel size in micrometers."""
    counts = {int(label): count for label, count in values["pixel_counts"].items()}
    return LabelAreas(counts, values["pixel_size"])


def convert_areas(values: JsonObject) -> tuple[LabelAreas, str]:
    """Return the areas of one row in the unit to report, "um" or "m", and that unit."""
    areas, unit = deserialize_areas(values), values.get("length_unit") or "um"
    pixel_size = areas.pixel_size and areas.pixel_size / MICROMETERS_PER_UNIT[unit]
    return areas._replace(pixel_size=pixel_size), unit


def serialize_confusion(confusion: Confusion) -> list[list[int]]:
    return [[*labels, count] for labels, count in sorted(confusion.items())]


def deserialize_confusion(score: Any) -> Confusion:
    """Return the confusion in the stored `score` of one row, which may be None."""
    return Counter({(true, predicted): count for true, predicted, count in score or ()})


def format_color(color: Color) -> str:
    return f"#{bytes(color).hex()}"


def format_row(values: JsonObject, settings: JsonObject, score: Any) -> JsonObject:
    """Return the cells of one row by column."""
    areas, unit = convert_areas(values)
    labels = settings.get("classes") or sorted(areas.pixels)
    names, colors = settings.get("label_names", {}), settings.get("label_colors", {})
    mean_iou = compute_mean_iou(compute_scores([deserialize_confusion(score)])) if score else None
    return {
        **{
            f"fraction_{k}": f"{areas.get_fraction(k):.6f}" if areas.total else None for k in labels
        },
        **{f"pixels_{k}": areas.pixels.get(k, 0) for k in labels},
        f"pixel_size_{unit}": _round_significant(areas.pixel_size),
        **{f"area_{k}_{unit}2": _round_significant(areas.get_area(k)) for k in labels},
        "mean_iou": _round_significant(mean_iou),
        "uncertainty": values.get("uncertainty"),
        "novelty": values.get("novelty"),
        "unsuitable": {True: "yes", False: "no", None: None}[values.get("unsuitable")],
        "level": values.get("level"),
        "data_bar_rows": values.get("data_bar_row_count") or None,
        **{f"name_{k}": names.get(str(k)) for k in labels},
        **{f"color_{k}": format_color(colors.get(str(k)) or get_label_color(k)) for k in labels},
    }


def _round_significant(value: float | None) -> float | None:
    return value and float(f"{value:.9g}")
