"""The descriptor row of each image, cached in descriptors.npz."""

import zipfile
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex._core.parallel import Failure
from topotex.features.image.config import FeatureConfig, get_feature_config
from topotex.features.image.files import DescriptionJob, describe_files, read_selection
from topotex.features.image.selection import InputSelection
from topotex.io.atomic import write_atomically
from topotex.io.digests import compute_json_digest
from topotex.web.cache import SingleEntryCache
from topotex.web.errors import NotFoundError
from topotex.web.image_directory import decode_key
from topotex.web.jobs import Job
from topotex.web.project import Project
from topotex.web.stores.serialization import JsonObject
from topotex.web.stores.workspace import get_file_version

_RECORD_NAME = "descriptors.json"  # The inputs of the last finished update, and its row count.


class DescriptorTable(NamedTuple):
    """A row for each key, with a signature of the inputs from which it was computed."""

    keys: list[str]
    signatures: list[str]
    rows: Array
    version: str | None


class DescriptorService:
    """Describes the images that are new or have changed."""

    def __init__(self, project: Project) -> None:
        self._project, self._path = project, project.workspace.root / "descriptors.npz"
        self._table_cache = SingleEntryCache[DescriptorTable]()

    def get_config(self) -> FeatureConfig:
        return get_feature_config("extended", self._project.settings.backbone)

    def get_status(self) -> JsonObject | None:
        record = self._project.workspace.read_json(_RECORD_NAME)
        version = get_file_version(self._path)
        if not (record and version and record["image_count"]):
            return None
        if record["backbone"] != self._project.settings.serialize_settings()["backbone"]:
            return None
        is_current = self._project.find_changed_input(record["inputs"]) is None
        return {"id": version, "image_count": record["image_count"], "is_current": is_current}

    def read_table(self) -> DescriptorTable:
        version = get_file_version(self._path)

        def load_table() -> DescriptorTable:
            with (
                suppress(OSError, ValueError, KeyError, zipfile.BadZipFile),
                np.load(self._path) as file,
            ):
                keys, signatures = file["keys"].tolist(), file["signatures"].tolist()
                return DescriptorTable(keys, signatures, file["rows"], version)
            raise NotFoundError("the images have not been described yet")

        return self._table_cache.get_or_create(version, load_table)

    def read_selection(self) -> InputSelection:
        """Return the page and channels with which the rows were computed."""
        record = self._project.workspace.read_json(_RECORD_NAME)
        return InputSelection.deserialize(record["selection"]) if record else InputSelection()

    def _compute_signatures(self, shared_inputs: object) -> dict[str, str]:
        directory, exclusions = self._project.directory, self._project.exclusions
        shared_digest = compute_json_digest(shared_inputs)
        versions = directory.versions
        return {
            key: compute_json_digest(
                [shared_digest, key, versions.get(key), exclusions.get_stroke_ids(key)]
            )
            for key in directory.keys
        }

    def update_table(self, job: Job) -> str:
        """Describe the directory. A cancelled update keeps its rows for the next one."""
        project, config = self._project, self.get_config()
        inputs, options = project.prepare_batch(job)
        paths = {key: project.directory.root / decode_key(key) for key in project.directory.keys}
        selection = read_selection(list(paths.values()), options)
        shared_inputs = inputs["settings"], config.size, selection.serialize()
        signatures = self._compute_signatures(shared_inputs)
        rows: dict[str, Array] = {}  # By signature.
        with suppress(NotFoundError):
            table = self.read_table()
            rows.update(zip(table.signatures, table.rows, strict=True))
        pending = {
            paths[key]: signature for key, signature in signatures.items() if signature not in rows
        }
        failures: list[Failure] = []
        description_job = DescriptionJob(options, progress=job.start_stage("Describing"))
        is_complete = False
        try:
            for path, row in describe_files(
                list(pending), config, description_job, failures, selection=selection
            ):
                rows[pending[path]] = row
            is_complete = True
        finally:
            job.add_failures(failures)
            described = {key: value for key, value in signatures.items() if value in rows}
            project.workspace.write_json(_RECORD_NAME, None)
            with write_atomically(self._path) as temporary_path:
                table_rows = np.array([rows[value] for value in described.values()], np.float32)
                keys, values = list(described), list(described.values())
                np.savez(temporary_path, keys=keys, signatures=values, rows=table_rows)
            record = {
                "inputs": inputs if is_complete else {},
                "backbone": inputs["settings"]["backbone"],
                "image_count": len(described),
                "selection": selection.serialize(),
            }
            project.workspace.write_json(_RECORD_NAME, record)
        return ""
