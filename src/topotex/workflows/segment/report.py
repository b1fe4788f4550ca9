"""The self-contained HTML report of a segmentation batch."""

from pathlib import Path
from typing import Any

from topotex._core.errors import TopotexError
from topotex.io.image import read_image
from topotex.measure.fractions import pool_fractions
from topotex.reporting.html import encode_image_uri, write_html
from topotex.reporting.legends import build_legend
from topotex.reporting.overlays import render_rgb
from topotex.workflows.batch.stored_results import StoredBatch, StoredResult
from topotex.workflows.measure.point_estimates import summarize_estimate
from topotex.workflows.measure.point_samples import load_observations
from topotex.workflows.segment.table import deserialize_areas

_MAX_OVERLAY_COUNT = 48  # The least certain images, which bounds the report's size and time.
_MAX_ROW_COUNT = 2000  # Rows of the table by image; fractions.csv has all of them.
_THUMBNAIL_SIDE = 480  # Pixels.


def write_batch_report(batch: StoredBatch, path: Path) -> None:
    """Write the fractions, overlays, settings and any point count of the current results."""
    results = batch.current_results
    rows = [(result, values) for result in results for values in result.rows]
    fractions = pool_fractions([deserialize_areas(values) for _, values in rows])
    estimate, estimate_error = _load_estimate(batch)
    estimated_labels = {row["label"]: row for row in estimate["labels"]} if estimate else {}
    classes = sorted({*batch.settings.get("classes", ()), *fractions})
    names = {label: row["name"] for label, row in estimated_labels.items()}
    names |= results[0].label_names if results else {}
    colors = results[0].label_colors if results else {}
    by_uncertainty = sorted(results, key=lambda result: -(_get_uncertainty(result) or 0))
    outdated = [result for result in batch.results if result.status != "current"]
    problem_paths = {problem.path for problem in batch.problems}
    write_html(
        path,
        "batch.html.jinja",
        name=batch.directory.name,
        legend=build_legend(sorted({*classes, *estimated_labels}), names, colors),
        classes=classes,
        fractions=fractions,
        estimate=estimate,
        estimate_error=estimate_error,
        estimated_labels=estimated_labels,
        image_count=len(results),
        row_count=len(rows),
        rows=[(r.name, values, deserialize_areas(values)) for r, values in rows[:_MAX_ROW_COUNT]],
        overlays=[
            (result.name, _get_uncertainty(result), _encode_overlay(result))
            for result in by_uncertainty[:_MAX_OVERLAY_COUNT]
        ],
        problems=[
            *((str(file), kind, reason) for file, kind, reason in batch.problems),
            *((r.name, r.status, r.reason) for r in outdated if r.image not in problem_paths),
        ],
        provenance=batch.provenance,
        settings=batch.settings,
    )


def _load_estimate(batch: StoredBatch) -> tuple[dict[str, Any] | None, str | None]:
    """Return the summary of the stored point count, or the reason why it no longer applies."""
    try:
        if (observations := load_observations(batch)) is None:
            return None, None
        sample, observed, new_names = observations
        return summarize_estimate(sample, observed, new_names=new_names), None
    except TopotexError as error:
        return None, str(error)


def _get_uncertainty(result: StoredResult) -> float | None:
    """Return the mean uncertainty of the result's least certain page, if it was recorded."""
    uncertainties = [values.get("uncertainty") for values in result.rows]
    return max((value for value in uncertainties if value is not None), default=None)


def _encode_overlay(result: StoredResult) -> str:
    pixels = read_image(result.files["overlays"], page=0)
    return encode_image_uri(render_rgb(pixels, longest_side=_THUMBNAIL_SIDE), _THUMBNAIL_SIDE)
