"""Routes for the project's status, settings, label sets and jobs."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path
from pydantic import BaseModel, Field

from topotex.io.units import parse_length
from topotex.web.annotations import MAX_LABEL_VALUE, Label
from topotex.web.jobs import JobName
from topotex.web.security import MAX_UPLOAD_BYTES
from topotex.web.state import AppStateDependency
from topotex.web.stores.labels import LabelStore
from topotex.web.stores.serialization import JsonObject

router = APIRouter()

MAX_NAME_LENGTH = 100  # Characters.
UNUSED_LABEL_COUNT = 16  # How many labels a client can add before its next refresh.
SCAN_TIMEOUT_SECONDS = 1  # After this, a scan continues in the background.


class LabelUpdate(BaseModel):
    name: Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)] | None = None
    color: Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")] | None = None
    removed: bool = False


class SettingsUpdate(BaseModel):
    """A field that is absent stays as it is, and null resets it."""

    page: Annotated[int, Field(ge=0)] | None = None
    channel: Annotated[int, Field(ge=0)] | str | None = None
    pixel_size: str | None = None


def _format_label(label: Label) -> JsonObject:
    return {
        "value": label.value,
        "name": label.name,
        "color": label.color,
        "removed": label.is_removed,
    }


def _format_label_set(store: LabelStore) -> JsonObject:
    labels = store.read_labels()
    return {
        "stored": list(map(_format_label, labels.values())),
        "unused": list(map(_format_label, store.list_unused_labels(labels, UNUSED_LABEL_COUNT))),
    }


@router.get("/project")
def get_project(state: AppStateDependency) -> JsonObject:
    # These are read first, so that the outputs of a finished job or scan are always included.
    jobs, is_scanning = state.jobs.get_statuses(), state.directory.is_scanning()
    results = state.results.get_status()
    return {
        "id": state.id,
        "name": state.directory.root.name,
        "directory": str(state.directory.root),
        "workspace": str(state.workspace.root),
        "max_upload_bytes": MAX_UPLOAD_BYTES,
        "jobs": jobs,
        "is_scanning": is_scanning,
        "directory_revision": state.directory.revision,
        "settings": state.settings.serialize_settings(),
        "backbone": state.settings.backbone and state.settings.backbone.name,
        "labels": _format_label_set(state.labels),
        "scribbled": sorted({key for key, _ in state.scribbles.list_scribbled_pages()}),
        "model": state.training.get_status(),
        "results": results,
        "objects_id": state.objects.get_id() if results and results["is_current"] else None,
        "count_revision": state.point_counts.get_revision(),
        "classes": _format_label_set(state.classification.classes),
        "example_counts": state.classification.count_examples(),
        "assignment_revision": state.classification.get_revision(),
        "descriptors": state.classification.descriptors.get_status(),
        "index": state.index.get_status(),
    }


@router.post("/scan")
def scan_directory(state: AppStateDependency) -> None:
    state.directory.start_scan()
    state.directory.wait_for_scan(SCAN_TIMEOUT_SECONDS)


@router.patch("/settings")
def update_settings(state: AppStateDependency, update: SettingsUpdate) -> None:
    changes = update.model_dump(exclude_unset=True)
    if update.pixel_size is not None:
        changes["pixel_size"] = parse_length(update.pixel_size)
    state.settings.update_settings(changes)


@router.patch("/label-sets/{set_name}/{value}")
def update_label(
    state: AppStateDependency,
    set_name: Literal["labels", "classes"],
    value: Annotated[int, Path(ge=1, le=MAX_LABEL_VALUE)],
    update: LabelUpdate,
) -> None:
    store = state.labels if set_name == "labels" else state.classification.classes
    store.update_label(value, update.name, update.color, update.removed)
    state.scribbles.schedule_outdated_exports(state.labels)


@router.delete("/jobs/{name}")
def cancel_job(state: AppStateDependency, name: JobName) -> None:
    state.jobs.cancel_job(name)


@router.get("/jobs/{name}/failures")
def list_failures(state: AppStateDependency, name: JobName) -> list[dict[str, str]]:
    return list((state.jobs.read_outcome(name) or {}).get("failures", []))
