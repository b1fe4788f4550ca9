"""Routes for the Classify view."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from topotex._core.errors import TopotexError
from topotex.web.annotations import MAX_LABEL_VALUE
from topotex.web.errors import OutdatedError
from topotex.web.responses import AsciiJsonResponse, create_download_response
from topotex.web.routes.images import describe_images
from topotex.web.services.classification import Classification
from topotex.web.state import AppState, AppStateDependency
from topotex.web.stores.serialization import JsonObject

router = APIRouter()

MAX_CLUSTER_COUNT = 100


class Assignment(BaseModel):
    keys: list[str]
    value: Annotated[int, Field(ge=1, le=MAX_LABEL_VALUE)] | None


@router.post("/describe")
def start_describing(state: AppStateDependency) -> None:
    state.jobs.start_job("describe", state.classification.descriptors.update_table)


@router.post("/assignments")
def assign_images(state: AppStateDependency, assignment: Assignment) -> None:
    state.classification.assign_images(assignment.keys, assignment.value)


@router.get("/classification")
def get_classification(state: AppStateDependency) -> Response:
    """Return the images by class: first its examples, then the rest by ascending confidence."""
    service = state.classification
    classification, assignments = service.classify_images(), service.get_assignments()
    members: dict[int | None, list[JsonObject]] = {}
    for image in describe_images(state, service.descriptors.read_table().keys):
        value, confidence = assignments.get(image["key"]), None
        is_example = value is not None
        if classification and not is_example:
            prediction = classification.predictions[image["key"]]
            confidence = prediction.confidence
            value = None if confidence is None else classification.values_by_name[prediction.label]
        members.setdefault(value, []).append(
            image | {"is_example": is_example, "confidence": confidence}
        )
    unassigned_kind = "unknown" if classification else "unclassified"
    groups = [
        {
            "kind": unassigned_kind if value is None else "class",
            "value": value,
            "images": sorted(members[value], key=lambda image: image["confidence"] or 0),
        }
        for value in [*service.classes.read_labels(), None]
        if value in members
    ]
    return AsciiJsonResponse({"is_trained": classification is not None, "groups": groups})


@router.get("/clusters")
def get_clusters(
    state: AppStateDependency,
    count: Annotated[int | None, Query(ge=2, le=MAX_CLUSTER_COUNT)] = None,
) -> Response:
    assignments = state.classification.get_assignments()
    groups = [
        {
            "kind": "cluster",
            "value": index,
            "images": [
                image | {"is_example": image["key"] in assignments}
                for image in describe_images(state, keys)
            ],
        }
        for index, keys in enumerate(state.classification.cluster_images(count))
    ]
    return AsciiJsonResponse({"groups": groups})


def _get_current_classification(state: AppState) -> Classification:
    state.directory.rescan_images()
    if not (state.classification.descriptors.get_status() or {}).get("is_current"):
        raise OutdatedError("the images have changed since they were described: update them")
    if (classification := state.classification.classify_images()) is None:
        raise TopotexError("assign examples to at least two classes first")
    return classification


@router.get("/download/classifier")
def download_classifier(state: AppStateDependency) -> Response:
    classifier = _get_current_classification(state).classifier
    return create_download_response("classifier.model", classifier.save)


@router.get("/download/classification")
def download_predictions(state: AppStateDependency) -> Response:
    """Send the table of `topotex classify`, in which an example has the class that it was given."""
    from topotex.workflows.classify import write_predictions  # It imports scikit-learn.

    predictions = dict(_get_current_classification(state).predictions)
    names = state.classification.classes.get_names_and_colors()[0]
    for key, value in state.classification.get_assignments().items():
        if key in predictions and predictions[key].label != names[value]:
            predictions[key] = predictions[key]._replace(label=names[value], confidence=None)
    return create_download_response(
        "classes.csv", lambda path: write_predictions(path, list(predictions.values()))
    )
