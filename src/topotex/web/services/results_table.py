"""The rows of the Results view. They are cached on disk, because reading a large batch is slow."""

import math
from contextlib import suppress
from pathlib import Path

from topotex._core.errors import TopotexError
from topotex.web.cache import SingleEntryCache
from topotex.web.errors import NotFoundError
from topotex.web.image_directory import compute_sort_key, encode_key
from topotex.web.project import Project
from topotex.web.stores.serialization import JsonObject
from topotex.workflows.batch.stored_results import StoredResult, read_results

LEAST_CERTAIN_FRACTION = 0.1  # Of the rows, which are marked for checking.

_CACHE_NAME = "results-table.json"


class ResultsTable:
    """Each method takes the status of the results, whose "id" identifies the table."""

    def __init__(self, project: Project) -> None:
        self._workspace, self._root = project.workspace, project.directory.root
        self._cache = SingleEntryCache[JsonObject]()

    def get_table(self, status: JsonObject) -> JsonObject:
        """Return the label "values", the "rows" in natural order, and the "overlays" by key."""

        def load_table() -> JsonObject:
            with suppress(TopotexError):
                table = self._workspace.read_json(_CACHE_NAME)
                if table and table["id"] == status["id"]:
                    return dict(table)
            table = self._build_table(status)
            if status["is_current"]:
                with suppress(TopotexError):
                    self._workspace.write_json(_CACHE_NAME, table)
            return table

        return self._cache.get_or_create(status["id"], load_table)

    def get_overlay_path(self, status: JsonObject, key: str) -> Path:
        directory = self._workspace.results_directory
        path: Path = (directory / self.get_table(status)["overlays"].get(key, "")).resolve()
        if directory.resolve() not in path.parents:
            raise NotFoundError(f"there is no result for {key}")
        return path

    def _get_key(self, result: StoredResult) -> str | None:
        """Return the key of a result's image. Format 1 stored only its name."""
        path, prefix = str(result.image or self._root / result.name), str(self._root / "_")[:-1]
        return encode_key(path.removeprefix(prefix)) if path.startswith(prefix) else None

    def _build_table(self, status: JsonObject) -> JsonObject:
        batch = read_results(self._workspace.results_directory)
        candidates = batch.current_results if status["is_current"] else batch.results
        ordered = sorted(candidates, key=lambda result: compute_sort_key(result.name))
        results = {key: result for result in ordered if (key := self._get_key(result))}
        counted = {k for r in results.values() for row in r.rows for k in row["pixel_counts"]}
        values = sorted({*map(int, counted), *batch.settings.get("classes", ())})
        rows = [
            {
                "key": key,
                "name": result.name,
                "page": row.get("page", result.record.page),
                "pixel_counts": [row["pixel_counts"].get(str(value), 0) for value in values],
                "pixel_size": row["pixel_size"],
                "uncertainty": row.get("uncertainty"),
                "novelty": row.get("novelty"),
                "flag": "unsuitable" if row.get("unsuitable") else None,
            }
            for key, result in results.items()
            for row in result.rows
        ]
        flag_least_certain(rows)
        overlays = {key: result.record.files["overlays"] for key, result in results.items()}
        return {"id": status["id"], "values": values, "rows": rows, "overlays": overlays}


def flag_least_certain(rows: list[JsonObject]) -> None:
    """Set the "flag" of the most uncertain of the rows that have none."""
    candidates = [row for row in rows if row["uncertainty"] and not row["flag"]]
    candidates.sort(key=lambda row: -row["uncertainty"])
    if len(candidates) > 1:
        for row in candidates[: math.ceil(LEAST_CERTAIN_FRACTION * len(candidates))]:
            row["flag"] = "uncertain"
