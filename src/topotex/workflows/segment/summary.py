"""The summary that `segment` prints, as JSON values and as text."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from topotex.io.colors import get_color_name, get_label_color
from topotex.measure.fractions import Score, compute_mean_iou, compute_scores, pool_fractions
from topotex.segmentation.model import SegmentationModel
from topotex.workflows.batch.journal import JsonObject, Problem
from topotex.workflows.segment.file import ImageResult
from topotex.workflows.segment.outputs import LabelSchema
from topotex.workflows.segment.table import (
    convert_areas,
    deserialize_areas,
    deserialize_confusion,
    format_color,
)

_MIN_LABEL_COLUMN_WIDTH = 14  # Characters.
_MAX_LISTED_IMAGE_COUNT = 10  # Unsuitable images that the text names; the table marks all.


def summarize_labels(schema: LabelSchema) -> JsonObject:
    colors = {label: schema.colors.get(label) or get_label_color(label) for label in schema.classes}
    return {
        "classes": schema.classes,
        "colours": {label: get_color_name(color) for label, color in colors.items()},
        "label_names": schema.names,
        "label_colors": {label: format_color(color) for label, color in colors.items()},
    }


def summarize_training(model: SegmentationModel, model_path: Path | None) -> JsonObject:
    """Return the model's labels, scale and recall on held-out scribbles."""
    return summarize_labels(LabelSchema.from_model(model)) | {
        "model": model_path,
        "scale": model.scale,
        "held_out_recall": model.held_out_recall,
    }


def summarize_results(
    results: Sequence[ImageResult], table: Path | None, schema: LabelSchema
) -> JsonObject:
    """Return each image's or page's values, the pooled fractions, and any scores."""
    areas = [deserialize_areas(values) for result in results for values in result.rows]
    summary = summarize_labels(schema) | {
        "images": [entry for result in results for entry in _serialize_rows(result)],
        "table": table,
        "fractions": pool_fractions(areas),
    }
    confusions = [deserialize_confusion(s) for result in results for s in result.scores if s]
    if scores := compute_scores(confusions):
        summary["scores"] = {label: _serialize_score(score) for label, score in scores.items()}
        summary["mean_iou"] = compute_mean_iou(scores)
        summary["scored_image_count"] = len(confusions)
    return summary


def serialize_problems(problems: Sequence[Problem]) -> list[JsonObject]:
    return [{"file": path, "problem": kind, "reason": reason} for path, kind, reason in problems]


def _serialize_score(score: Score) -> JsonObject:
    return {
        "iou": score.iou,
        "fraction": score.fraction,
        "true_fraction": score.true_fraction,
        "bias": score.fraction - score.true_fraction,
    }


def _serialize_rows(result: ImageResult) -> Iterator[JsonObject]:
    for values in result.rows:
        areas, unit = convert_areas(values)
        label_areas = {label: areas.get_area(label) for label in areas.pixels}
        entry: JsonObject = {
            "image": result.image,
            "page": values.get("page"),
            "level": values.get("level", 0),
            "labels": result.labels,
            "overlay": result.overlay,
            "files": result.files,
            "reused": result.reused,
            "fractions": pool_fractions([areas]),
            "pixel_size_um": None,
            "areas_um2": None,
            "data_bar_rows": values["data_bar_row_count"],
            "uncertainty": values["uncertainty"],
            "novelty": values["novelty"],
            "unsuitable": values["unsuitable"],
        }
        entry[f"pixel_size_{unit}"] = areas.pixel_size
        entry[f"areas_{unit}2"] = label_areas if areas.pixel_size else None
        yield entry


def format_summary(summary: JsonObject) -> str:
    """Format the union of the results of `summarize_training` and `summarize_results`."""
    sections = []
    if recalls := summary.get("held_out_recall"):
        cells = {label: f"{recall:.1%}" for label, recall in recalls.items()}
        sections.append(_format_table(summary, {"held-out recall": cells}))
    if summary.get("images"):
        sections += [_format_files(summary), _format_fractions(summary)]
        sections += [_format_scores(summary), "\n".join(_format_warnings(summary))]
    return "\n\n".join(filter(None, sections))


def _format_files(summary: JsonObject) -> str:
    entries, table = summary["images"], summary["table"]
    if table is None:
        *others, last = map(str, entries[0]["files"].values())
        return f"wrote {', '.join(others)} and {last}"
    reused = {entry["image"]: entry["reused"] for entry in entries}
    *others, last = (f"{role}/" for role in entries[0]["files"])
    text = f"wrote {_format_path(table)}, with {', '.join(others)} and {last} beside it"
    text += f"\nimages: {len(reused)}"
    if len(entries) > len(reused):
        text += f" ({len(entries)} pages)"
    if reused_count := sum(reused.values()):
        text += f", of which {reused_count} were up to date"
    return f"{text}\nreport: {_format_path(summary['report'])}"


def _format_fractions(summary: JsonObject) -> str:
    fractions, entries = summary["fractions"], summary["images"]
    columns = {"fraction": {k: f"{fractions.get(k, 0):.1%}" for k in summary["classes"]}}
    for unit in ("um2", "m2") if len(entries) == 1 else ():
        if areas := entries[0].get(f"areas_{unit}"):
            columns[f"area ({unit})"] = {k: f"{areas.get(k, 0):.6g}" for k in summary["classes"]}
    text = _format_table(summary, columns)
    if summary["table"] is None and len(entries) > 1:
        pages = {str(entry["page"]): entry["fractions"] for entry in entries}
        lines = [
            f"page {page:<9}" + "".join(f"{values.get(k, 0):9.1%}" for k in summary["classes"])
            for page, values in pages.items()
        ]
        header = f"{'label':14}" + "".join(f"{label:9}" for label in summary["classes"])
        text += "\n\n" + "\n".join([header, *lines])
    return text


def _format_scores(summary: JsonObject) -> str:
    """Format the scores, whose fractions cover only the pixels that have truth."""
    if not (scores := summary.get("scores")):
        return ""
    formats = {
        "IoU": ("iou", ".3f"),
        "predicted": ("fraction", ".1%"),
        "true": ("true_fraction", ".1%"),
        "bias": ("bias", "+.1%"),
    }
    columns = {
        title: {label: format(score[key], specification) for label, score in scores.items()}
        for title, (key, specification) in formats.items()
    }
    scope = _format_count(summary["scored_image_count"], summary["images"])
    table = _format_table(summary, columns)
    return f"on the pixels with truth, in {scope}:\n{table}\nmean IoU {summary['mean_iou']:.3f}"


def _format_warnings(summary: JsonObject) -> Iterator[str]:
    entries = summary["images"]
    if row_counts := [count for entry in entries if (count := entry["data_bar_rows"])]:
        extent = " to ".join(map(str, sorted({min(row_counts), max(row_counts)})))
        scope = f" in {_format_count(len(row_counts), entries)}" * (len(entries) > 1)
        yield f"excluded a data bar of {extent} rows{scope} (--keep-data-bar includes it)"
    if levels := sorted({entry["level"] for entry in entries} - {0}):
        yield f"the labels have the size of pyramid level {' or '.join(map(str, levels))}"
    unsuitable = [entry for entry in entries if entry["unsuitable"]]
    for entry in unsuitable[:_MAX_LISTED_IMAGE_COUNT]:
        yield f"unsuitable: {_format_name(entry)} (novelty {entry['novelty']:.2f})"
    if (remainder := len(unsuitable) - _MAX_LISTED_IMAGE_COUNT) > 0:
        yield f"unsuitable: {remainder} more"
    if len(entries) > 1:
        entry = max(entries, key=lambda entry: entry["uncertainty"] or 0)
        yield f"least certain: {_format_name(entry)} (uncertainty {entry['uncertainty'] or 0:.2f})"


def _format_count(count: int, entries: Sequence[JsonObject]) -> str:
    noun = "images" if all(entry["page"] is None for entry in entries) else "pages"
    return f"{count} of {len(entries)} {noun}"


def _format_name(entry: JsonObject) -> str:
    page = "" if entry["page"] is None else f", page {entry['page']}"
    return _format_path(entry["image"]) + page


def _format_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _format_table(summary: JsonObject, columns: dict[str, dict[int, str]]) -> str:
    """Format one row per label, with its name and color, and the cells of `columns` by label."""
    captions = {}
    for label in sorted({*summary["classes"], *(k for cells in columns.values() for k in cells)}):
        color = summary["colours"].get(label) or get_color_name(get_label_color(label))
        name = "".join(filter(str.isprintable, summary["label_names"].get(label, "")))
        captions[label] = f"{label} {name} ({color})" if name else f"{label} {color}"
    width = max(_MIN_LABEL_COLUMN_WIDTH, *map(len, captions.values()))
    rows = [["label", *columns]]
    rows += [
        [text, *(cells.get(k, "-") for cells in columns.values())] for k, text in captions.items()
    ]
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)][1:]
    return "\n".join(
        caption.ljust(width) + "".join(map(str.rjust, cells, widths, strict=True))
        for caption, *cells in rows
    )
