"""The search index of the directory."""

from contextlib import suppress

from topotex._core.errors import TopotexError
from topotex.search.texture_index import TextureIndex
from topotex.web.cache import SingleEntryCache
from topotex.web.errors import NotFoundError
from topotex.web.jobs import Job
from topotex.web.project import Project
from topotex.web.stores.serialization import JsonObject
from topotex.web.stores.workspace import get_file_version

RECORD_NAME = "index.json"  # The inputs and options of the last update.


class IndexService:
    """Owns index.db, and reopens it if the file is deleted or replaced."""

    def __init__(self, project: Project) -> None:
        self._project, self._path = project, project.workspace.index_path
        self._index_cache = SingleEntryCache[TextureIndex]()
        self._generation = 0  # A new file may have the inode of the one that it replaces.

    def get_index(self) -> TextureIndex:
        if not self._path.exists():
            raise NotFoundError("there is no index: index the directory first")
        return self._index_cache.get_or_create(
            (self._path.stat().st_ino, self._generation), lambda: TextureIndex(self._path)
        )

    def get_status(self) -> JsonObject | None:
        with suppress(TopotexError):  # The next update reports a damaged index.
            if image_count := len(self.get_index()):
                workspace = self._project.workspace
                inputs = (workspace.read_json(RECORD_NAME) or {}).get("inputs", {})
                return {
                    "id": get_file_version(workspace.root / RECORD_NAME) or "unfinished",
                    "image_count": image_count,
                    "is_current": self._project.find_changed_input(inputs) is None,
                }
        return None

    def _delete_index(self) -> None:
        with suppress(TopotexError):
            self.get_index().close()
        for path in self._path.parent.glob(f"{self._path.name}*"):
            if path.is_file():
                path.unlink()
        self._generation += 1

    def update_index(self, job: Job) -> str:
        project = self._project
        inputs, options = project.prepare_batch(job)
        stored_options = {
            "page": options.page,
            "channel": options.channel,
            "has_mask": options.mask is not None,
            "backbone": inputs["settings"]["backbone"],
        }
        # An index reuses a stored option that a later update omits, so it could not be reset.
        default_record = {"options": stored_options | {"backbone": None}}
        record = project.workspace.read_json(RECORD_NAME) or default_record
        if record["options"] != stored_options:
            self._delete_index()
        project.workspace.write_json(RECORD_NAME, {"inputs": {}, "options": stored_options})
        TextureIndex(self._path, backbone=project.settings.backbone).close()
        update = self.get_index().add(
            project.directory.root,
            progress=job.start_stage("Indexing"),
            page=options.page,
            channel=options.channel,
            mask=options.mask,
            require_mask=options.require_mask,
            mask_data_bar=options.mask_data_bar,
        )
        job.add_failures(update.failures)
        project.workspace.write_json(RECORD_NAME, {"inputs": inputs, "options": stored_options})
        return f"{update.added} added, {update.changed} changed, {update.dropped} dropped."
