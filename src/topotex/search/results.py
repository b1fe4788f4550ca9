"""The results of index operations, and their JSON forms."""

from dataclasses import dataclass, field
from pathlib import Path

from topotex._core.parallel import Failure


@dataclass(frozen=True)
class Match:
    """One search result, with the page and channel that were selected when it was indexed."""

    path: Path
    distance: float
    page: int | None = None
    channel: int | str | None = None


@dataclass(frozen=True)
class Update:
    """The image counts of one call of `TextureIndex.add`.

    `unavailable` counts missing files that were retained because their disk appears unmounted.
    `data_bars` counts the described images whose data bar was excluded. `skipped` lists the
    files that are not specimens or have an unsupported format, with the reason.
    """

    added: int
    changed: int
    unchanged: int
    dropped: int
    unavailable: int
    failures: list[Failure]
    data_bars: int = 0
    skipped: list[Failure] = field(default_factory=list)


@dataclass(frozen=True)
class IndexInfo:
    """A summary of an index. `folders` lists the directories that directly contain images."""

    path: Path
    images: int
    method: str
    dimensions: int
    format_version: int
    bytes: int
    approximate: bool
    folders: list[Path]
    missing_folders: list[Path]
    page: int | None = None
    channel: int | str | None = None
    backbone: str | None = None


def serialize_match(match: Match) -> dict[str, object]:
    """Return one element of the output of `topotex search --json`."""
    return {
        "path": match.path,
        "distance": match.distance,
        "page": match.page,
        "channel": match.channel,
    }


def serialize_update(update: Update, image_count: int) -> dict[str, object]:
    """Return the output of `topotex index --json` for an index of `image_count` images."""
    return {
        "added": update.added,
        "changed": update.changed,
        "unchanged": update.unchanged,
        "dropped": update.dropped,
        "unavailable": update.unavailable,
        "failures": [{"path": item.path, "message": item.message} for item in update.failures],
        "images": image_count,
        "data_bars": update.data_bars,
        "skipped": [{"path": item.path, "message": item.message} for item in update.skipped],
    }


def serialize_index_info(info: IndexInfo) -> dict[str, object]:
    """Return the output of `topotex info --index FILE --json`."""
    return {
        "path": info.path,
        "images": info.images,
        "method": info.method,
        "dimensions": info.dimensions,
        "format_version": info.format_version,
        "bytes": info.bytes,
        "approximate": info.approximate,
        "folders": info.folders,
        "missing_folders": info.missing_folders,
        "page": info.page,
        "channel": info.channel,
        "backbone": info.backbone,
    }
