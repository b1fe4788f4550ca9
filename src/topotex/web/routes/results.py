"""Routes for the batch, its table, its objects and its downloads."""

from contextlib import suppress
from functools import partial
from typing import Annotated

import numpy as np
import PIL.Image
from fastapi import APIRouter, Depends, Response

from topotex._core.errors import TopotexError
from topotex.web.responses import (
    AsciiJsonResponse,
    create_copy_response,
    create_download_response,
    create_image_response,
)
from topotex.web.services import exports
from topotex.web.state import AppStateDependency
from topotex.web.stores.serialization import JsonObject
from topotex.workflows.batch.stored_results import StoredBatch
from topotex.workflows.segment.report import write_batch_report

router = APIRouter()

ROW_THUMBNAIL_SIDE = 160  # Pixels.


@router.post("/apply")
def start_batch(state: AppStateDependency) -> None:
    state.jobs.start_job("segment", state.update_results)


@router.get("/results")
def get_results(state: AppStateDependency) -> Response:
    return AsciiJsonResponse(state.results.get_table())  # This bypasses FastAPI's slow encoder.


@router.get("/results/thumbnail")
def render_overlay_thumbnail(state: AppStateDependency, key: str) -> Response:
    with PIL.Image.open(state.results.get_overlay_path(key)) as overlay:
        overlay.thumbnail((ROW_THUMBNAIL_SIDE, ROW_THUMBNAIL_SIDE))
        return create_image_response(np.asarray(overlay), "jpeg", is_cacheable=True)


@router.post("/objects")
def start_measuring(state: AppStateDependency, split_touching: bool = False) -> None:
    function = partial(state.objects.measure_objects, split_touching=split_touching)
    state.jobs.start_job("objects", function)


@router.get("/objects")
def get_object_summary(state: AppStateDependency) -> JsonObject:
    return state.objects.read_summary()


def _read_batch(state: AppStateDependency) -> StoredBatch:
    """Return the current batch, with the present names, colors and intervals in its files."""
    batch = state.results.read_verified_batch()
    if state.export_label_names():
        batch = state.results.read_verified_batch()
    with suppress(TopotexError):  # The Count view says why the answers give no estimate.
        state.point_counts.publish_estimate(state.labels.get_names_and_colors()[0])
    return batch


_BatchDependency = Annotated[StoredBatch, Depends(_read_batch)]


@router.get("/download/objects", dependencies=[Depends(_read_batch)])
def download_objects(state: AppStateDependency) -> Response:
    return create_copy_response(state.objects.get_table_path())


@router.get("/download/table")
def download_table(batch: _BatchDependency) -> Response:
    return create_copy_response(batch.files["table"])


@router.get("/download/report")
def download_report(batch: _BatchDependency) -> Response:
    if "report" not in batch.files:  # The user has deleted it.
        return create_download_response("report.html", partial(write_batch_report, batch))
    return create_copy_response(batch.files["report"])


@router.get("/download/labels")
def download_labels(batch: _BatchDependency) -> Response:
    return create_download_response("labels.zip", partial(exports.write_results_archive, batch))


@router.get("/download/geojson")
def download_polygons(batch: _BatchDependency) -> Response:
    return create_download_response("geojson.zip", partial(exports.write_geojson_archive, batch))
