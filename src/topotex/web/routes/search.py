"""Routes for the index, searches and level lines."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from topotex._core.errors import TopotexError
from topotex.io.image import Image
from topotex.io.reader import ImageFile
from topotex.reporting.html import encode_image_uri
from topotex.reporting.overlays import render_rgb
from topotex.search.queries import prepare_query
from topotex.web.image_directory import get_display_name
from topotex.web.responses import THUMBNAIL_SIDE, create_run_length_response
from topotex.web.routes.images import describe_images
from topotex.web.state import AppState, AppStateDependency, PageDependency

router = APIRouter()

MATCH_COUNT = 24


@router.post("/index")
def start_indexing(state: AppStateDependency) -> None:
    state.jobs.start_job("index", state.index.update_index)


@router.get("/search")
def search_by_image(
    state: AppStateDependency,
    reference: PageDependency,
    box: Annotated[str | None, Query(pattern=r"^\d+(,\d+){3}$")] = None,
) -> dict[str, Any]:
    """Search for an image, or for its `box`: left, top, width, height."""
    query = state.images.get_image(reference)
    if box is not None:
        left, top, width, height = map(int, box.split(","))
        query = prepare_query(query, box=(left, top, width, height))
    return _search_index(state, query, get_display_name(reference.key))


@router.post("/search")
async def search_by_upload(
    state: AppStateDependency,
    request: Request,
    name: str = "the file",
    page: Annotated[int | None, Query(ge=0)] = None,
) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as directory:
        with (path := Path(directory, "upload")).open("wb") as file:
            async for chunk in request.stream():
                file.write(chunk)
        try:
            query = await run_in_threadpool(_read_upload, state, path, page)
        except TopotexError as error:
            raise TopotexError(str(error).replace(str(path), name)) from error
    return await run_in_threadpool(_search_index, state, query, name)


def _read_upload(state: AppState, path: Path, page: int | None) -> Image:
    """Read `page` and the analyzed channel, where the file has several to select from."""
    options = replace(state.settings.read_options, mask=None)
    with ImageFile(path) as file:
        page = (options.page or 0) if page is None else page
        options = replace(options, page=page if file.page_count > 1 else None)
    image = replace(options, channel=None).open_image(path)
    is_multichannel = image.pixels.ndim == 3
    return options.open_image(path) if is_multichannel and options.channel is not None else image


def _search_index(state: AppState, query: Image, name: str) -> dict[str, Any]:
    distances = {
        key: match.distance
        for match in state.index.get_index().search(query, MATCH_COUNT)
        if (key := state.directory.get_key(match.path)) and match.path.exists()
    }
    matches = [
        image | {"distance": distances[image["key"]]}
        for image in describe_images(state, list(distances))
    ]
    thumbnail = encode_image_uri(render_rgb(query, longest_side=THUMBNAIL_SIDE))
    return {"name": name, "thumbnail": thumbnail, "matches": matches}


@router.get("/shapes")
def get_enclosing_shapes(
    state: AppStateDependency,
    reference: PageDependency,
    x: int,
    y: int,
    limit: Annotated[int, Query(ge=1, le=64)] = 8,
) -> Response:
    """Return up to `limit` shapes that contain (x, y), smallest first, and their depth map."""
    tree = state.images.get_tree(reference)
    height, width = tree.node_of_pixel.shape
    ancestors = []
    node = tree.node_of_pixel[min(max(y, 0), height - 1), min(max(x, 0), width - 1)]
    while node:
        ancestors.append(node)
        node = tree.parent[node]
    nodes = np.array(ancestors, int)
    if len(nodes) > limit:  # Subsample uniformly in the logarithm of the area.
        log_areas = np.log(tree.moments[nodes, 0])
        targets = np.linspace(log_areas[0], log_areas[-1], limit)
        nodes = nodes[np.unique(np.searchsorted(log_areas, targets))]
    shapes = [
        {
            "polarity": 1 if tree.level[node] > tree.level[tree.parent[node]] else -1,
            "level": float(tree.level[node]),
            "area": int(tree.moments[node, 0]),
            "elongation": float(tree.elongation[node]),
            "compactness": float(tree.compactness[node]),
        }
        for node in nodes
    ]
    is_selected = np.zeros(len(tree), bool)
    is_selected[nodes] = True
    depths = tree.filter(is_selected).node_of_pixel
    return create_run_length_response(
        depths, shapes=shapes, ancestor_count=len(ancestors), total_count=len(tree) - 1
    )
