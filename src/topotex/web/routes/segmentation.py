"""Routes for strokes, the open page's segmentation, and the model."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Depends, HTTPException, Response
from pydantic import BaseModel, Field

from topotex.io.labels import TIFF_SUFFIXES, write_labels
from topotex.io.scribbles import write_scribbles
from topotex.web.errors import NotFoundError, OutdatedError
from topotex.web.image_directory import get_display_name
from topotex.web.images import PageReference
from topotex.web.jobs import Job
from topotex.web.responses import create_download_response, create_run_length_response
from topotex.web.services.preview import Preview
from topotex.web.state import AppState, AppStateDependency, PageDependency
from topotex.web.stores.serialization import (
    RECORD_ERRORS,
    JsonObject,
    deserialize_edit,
    serialize_edit,
)

router = APIRouter()

MAX_UNCERTAINTY_LEVEL = 15  # Uncertainty is quantized to keep its runs long.


class SyncRequest(BaseModel):
    """New edits, with the number and the last id of those that the client already has."""

    edits: list[JsonObject]
    since: Annotated[int, Field(ge=0)] = 0
    last_id: str | None = None


@router.post("/edits/{layer}")
def sync_edits(
    state: AppStateDependency,
    layer: Literal["scribbles", "exclusions"],
    request: SyncRequest,
    key: str | None = None,
) -> JsonObject:
    """Store edits durably. Exclusions without a `key` apply to all images."""
    try:
        edits = [deserialize_edit(record) for record in request.edits]
    except RECORD_ERRORS as error:
        raise HTTPException(422, f"invalid stroke: {error}") from error
    if any(edit.shape is None for edit in edits):
        raise HTTPException(422, "invalid stroke: the image's shape is missing")
    if key is not None or layer == "scribbles":
        state.directory.validate_key(key or "")
    scribbled_key = key if layer == "scribbles" and edits else None
    if scribbled_key:
        state.scribbles.preserve_foreign_file(scribbled_key)
    journals = (state.scribbles if layer == "scribbles" else state.exclusions).journals
    start, new_edits = journals.sync_edits(key, request.since, request.last_id, edits)
    if scribbled_key:
        preview = state.preview.prefetch_preview(scribbled_key)
        state.scribbles.schedule_export(scribbled_key, state.labels, after=preview)
    default_page = {"page": state.settings.format_1_page}
    return {"since": start, "edits": [default_page | serialize_edit(edit) for edit in new_edits]}


@router.post("/prepare")
def prepare_segmenter(state: AppStateDependency, reference: PageDependency, method: str) -> None:
    state.images.get_segmenter(reference, method)


def _get_preview(
    state: AppStateDependency,
    reference: PageDependency,
    method: str = "extended",
    connected: bool = False,
    model: str | None = None,
    version: str | None = None,
    revision: str | None = None,
) -> Preview | None:
    """Return the labels of `model`, or else of the scribbles.

    `version` and `revision` are the client's view of the file and of its three journals.
    """
    key, exclusions = reference.key, state.exclusions.journals
    edits = (state.scribbles.journals.read_edits(key), *map(exclusions.read_edits, (key, None)))
    if version not in (None, state.images.get_version(key)):
        raise OutdatedError("the image has changed")
    if revision not in (None, ",".join(str(len(entries)) for entries in edits)):
        raise OutdatedError("the strokes have changed")
    if model is not None:
        return state.preview.apply_model(reference, model)
    return state.preview.segment_scribbles(reference, method, connected)


_PreviewDependency = Annotated[Preview | None, Depends(_get_preview)]


@router.get("/result")
async def get_label_map(preview: _PreviewDependency) -> Response:
    return create_run_length_response(preview.labels) if preview else Response(status_code=204)


@router.get("/uncertainty")
def get_uncertainty_map(preview: _PreviewDependency) -> Response:
    if preview is None or (uncertainty := preview.get_uncertainty()) is None:
        return Response(status_code=204)
    levels = (uncertainty * MAX_UNCERTAINTY_LEVEL).astype(np.uint8)
    return create_run_length_response(levels, maximum=MAX_UNCERTAINTY_LEVEL)


@router.get("/superpixels")
def get_superpixel_map(
    state: AppStateDependency, reference: PageDependency, method: str
) -> Response:
    return create_run_length_response(state.images.get_segmenter(reference, method).superpixels)


@router.post("/train")
def start_training(state: AppStateDependency) -> None:
    def train_model(job: Job) -> str:
        state.training.train_model(job)
        return ""

    state.jobs.start_job("segment", train_model)


def _get_file_stem(state: AppState, reference: PageReference) -> str:
    stem = Path(get_display_name(reference.key)).stem
    is_stack = state.directory.count_pages(reference.key) > 1
    return f"{stem}-page{reference.page}" if is_stack else stem


@router.get("/download/result")
def download_result(
    state: AppStateDependency, reference: PageDependency, preview: _PreviewDependency
) -> Response:
    if preview is None:
        raise NotFoundError("this image has no result")
    image = state.images.get_image(reference)
    names, colors = state.labels.get_names_and_colors(np.setdiff1d(preview.labels, [0]).tolist())
    suffix = ".tif" if Path(reference.key).suffix.lower() in TIFF_SUFFIXES else ".png"
    return create_download_response(
        f"{_get_file_stem(state, reference)}-labels{suffix}",
        lambda path: write_labels(path, preview.labels, image, names=names, colors=colors),
    )


@router.get("/download/strokes")
def download_scribbles(state: AppStateDependency, reference: PageDependency) -> Response:
    scribbles = state.scribbles.get_scribbles(*reference)
    names, colors = state.labels.get_names_and_colors()
    return create_download_response(
        f"{_get_file_stem(state, reference)}-strokes.png",
        lambda path: write_scribbles(path, scribbles, names=names, colors=colors),
    )


@router.get("/download/model")
def download_model(state: AppStateDependency) -> Response:
    model = state.training.get_current_model()
    return create_download_response(state.workspace.model_path.name, model.save)
