"""Routes for the Count view."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from topotex.web.annotations import MAX_LABEL_VALUE
from topotex.web.responses import AsciiJsonResponse, create_download_response, create_image_response
from topotex.web.state import AppStateDependency
from topotex.workflows.measure.point_samples import MAX_SAMPLE_SIZE

router = APIRouter()


class Answer(BaseModel):
    """The label of point `index` in the sample `id`: 0 skips the point, and null retracts."""

    id: Annotated[str, Field(pattern="^[0-9a-z]{1,64}$")]
    index: Annotated[int, Field(ge=0, lt=MAX_SAMPLE_SIZE)]
    value: Annotated[int, Field(ge=0, le=MAX_LABEL_VALUE)] | None


@router.post("/count")
def start_sampling(
    state: AppStateDependency, point_count: Annotated[int, Query(ge=1, le=MAX_SAMPLE_SIZE)]
) -> None:
    state.export_label_names()  # This also adds the image paths that format 1 lacks.
    state.jobs.start_job("count", partial(state.point_counts.sample_points, count=point_count))


@router.get("/count")
def get_point_count(state: AppStateDependency) -> Response:
    return AsciiJsonResponse(state.point_counts.get_status())


@router.post("/count/answers")
def record_answer(state: AppStateDependency, answer: Answer) -> Response:
    state.point_counts.record_answer(answer.id, answer.index, answer.value)
    return get_point_count(state)


@router.get("/count/crop")
def render_crop(state: AppStateDependency, index: Annotated[int, Query(ge=0)]) -> Response:
    return create_image_response(state.point_counts.render_crop(index), "png")


@router.get("/download/points")
def download_points(state: AppStateDependency) -> Response:
    return create_download_response("points.csv", state.point_counts.write_points)
