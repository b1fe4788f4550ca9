"""Routes that list and filter the images."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Depends, Query

from topotex.io.discovery import normalize_name
from topotex.web.image_directory import get_display_name
from topotex.web.state import AppState, AppStateDependency
from topotex.web.stores.serialization import JsonObject

router = APIRouter()

FIRST_SCAN_TIMEOUT_SECONDS = 0.3  # After this, a partial listing is returned.


def describe_images(state: AppState, keys: Sequence[str]) -> list[JsonObject]:
    """Return each image's key and name, and the version that its thumbnail's URL needs."""
    versions, settings_version = state.directory.versions, state.images.get_settings_version()
    return [
        {
            "key": key,
            "name": get_display_name(key),
            "version": f"{versions.get(key)}-{settings_version}",
        }
        for key in keys
    ]


def _filter_keys(
    state: AppStateDependency, contains: str = "", scribbled: bool = False
) -> list[str]:
    keys = list(state.directory.keys)
    if scribbled:
        scribbled_keys = {key for key, _ in state.scribbles.list_scribbled_pages()}
        keys = [key for key in keys if key in scribbled_keys]
    if text := normalize_name(contains.strip()):
        keys = [key for key in keys if text in normalize_name(get_display_name(key))]
    return keys


_FilteredKeys = Annotated[list[str], Depends(_filter_keys)]


@router.get("/images")
def list_images(
    state: AppStateDependency,
    start: Annotated[int, Query(ge=0)] = 0,
    count: Annotated[int, Query(ge=0, le=1000)] = 100,
    contains: str = "",
    scribbled: bool = False,
    find: str = "",
) -> JsonObject:
    """Return `count` images from `start`, and the index of the key `find`."""
    state.directory.wait_for_first_scan(FIRST_SCAN_TIMEOUT_SECONDS)
    is_scanning = state.directory.revision is None
    keys = _filter_keys(state, contains, scribbled)
    return {
        "total_count": len(keys),
        "images": describe_images(state, keys[start : start + count]),
        "index": keys.index(find) if find in keys else None,
        "is_scanning": is_scanning,
        "external_link_count": state.directory.external_link_count,
    }


@router.get("/images/neighbor")
def find_neighbor(keys: _FilteredKeys, step: int, key: str = "") -> dict[str, str] | None:
    index = keys.index(key) + step if key in keys else 0
    return {"key": keys[min(max(index, 0), len(keys) - 1)]} if keys else None


@router.get("/images/unscribbled")
def find_unscribbled_image(state: AppStateDependency, after: str = "") -> dict[str, str] | None:
    keys, scribbled_keys = list(state.directory.keys), set(_filter_keys(state, scribbled=True))
    start = keys.index(after) + 1 if after in keys else 0
    candidates = (key for key in keys[start:] + keys[:start] if key not in scribbled_keys)
    return next(({"key": key} for key in candidates), None)
