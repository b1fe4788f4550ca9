"""The work of `classify --tile`."""

from pathlib import Path
from typing import Any

from topotex._core.errors import TopotexError
from topotex.classification.tile_map import get_label_names
from topotex.cli._describing import discover_images, report_data_bars
from topotex.cli.common import (
    open_executor,
    print_json,
    print_status,
    report_failures,
    report_skipped,
    show_progress,
)
from topotex.io.colors import get_color_name, get_label_color
from topotex.workflows.batch.job import Resources
from topotex.workflows.batch.journal import JsonObject
from topotex.workflows.batch.runner import run_batch
from topotex.workflows.classify_tiled import (
    TileClassificationJob,
    classify_tiles_of_file,
    validate_map_path,
)
from topotex.workflows.segment.table import deserialize_areas


def run_tile_classification(
    job: TileClassificationJob,
    paths: list[Path],
    model: Path,
    output: Path | None,
    *,
    overwrite: bool,
    n_jobs: int,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Classify the tiles of one image, or of a batch if `output` is a directory."""
    names, failures, table = get_label_names(job.classifier), [], None
    with open_executor(scheduler) as executor, show_progress("Classifying") as progress:
        if output is None or validate_map_path(output):
            image, *other_images = discover_images(paths, job.read_options.mask)
            if other_images:
                raise TopotexError("with --tile and several images, -o must name a directory")
            resources = Resources(n_jobs, executor, progress)
            rows, files = classify_tiles_of_file(job, image, output, resources, [model])
            results, table = [(image, values, files) for values in rows], files.get("table")
        else:
            batch = run_batch(
                job,
                paths,
                output,
                n_jobs=n_jobs,
                executor=executor,
                progress=progress,
                overwrite=overwrite,
                other_inputs=[model],
                provenance={"model": str(model.absolute())},
            )
            report_skipped((path, why) for path, kind, why in batch.problems if kind != "failed")
            results = [
                (Path(r.name), row, r.files) for r in batch.current_results for row in r.rows
            ]
            failures, table = batch.failures, batch.files.get("table")
    report_data_bars(sum(values["data_bar_row_count"] > 0 for _, values, _ in results))
    records = [_serialize_result(*result, names) for result in results]
    if as_json:
        print_json({"results": records, "table": table})
    else:
        for record in records:
            page = "" if record["page"] is None else f", page {record['page']}"
            print(
                f"{record['image']}{page}: {record['classified_tiles']} tiles classified, "
                f"{record['blank_tiles']} blank, {record['masked_tiles']} masked"
            )
            for label, name in names.items():
                color_name = get_color_name(get_label_color(label))
                print(f"{record['fractions'][name]:8.1%}  {name} (label {label}, {color_name})")
    if table is not None:
        print_status(f"wrote {output} and {table}")
    report_failures(failures)


def _serialize_result(
    image: Path, values: JsonObject, files: dict[str, Path], names: dict[int, str]
) -> dict[str, Any]:
    areas = deserialize_areas(values)
    return {
        "image": image,
        "page": values.get("page"),
        "fractions": {name: areas.get_fraction(label) for label, name in names.items()},
        "classified_tiles": values["classified_tile_count"],
        "blank_tiles": values["blank_tile_count"],
        "masked_tiles": values["masked_tile_count"],
        "pixel_size": values["pixel_size"],
        "labels": files.get("labels"),
        "probabilities": files.get("probabilities"),
        "overlay": files.get("overlays"),
    }
