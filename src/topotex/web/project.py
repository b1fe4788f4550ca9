"""A served directory with its workspace: the inputs that all services read."""

import os
from pathlib import Path

from topotex.features.backbone import Backbone
from topotex.io.digests import compute_json_digest
from topotex.io.read_options import ReadOptions
from topotex.web.image_directory import ImageDirectory
from topotex.web.images import ImageCache
from topotex.web.jobs import Job
from topotex.web.stores.exclusions import ExclusionStore
from topotex.web.stores.scribbles import ScribbleStore
from topotex.web.stores.serialization import JsonObject
from topotex.web.stores.settings import SettingsStore
from topotex.web.stores.workspace import Workspace

DEFAULT_WORKSPACE_NAME = "topotex-work"


class Project:
    """The images, the read settings, the scribbles and the exclusions."""

    def __init__(
        self,
        image_directory: Path,
        workspace_directory: Path | None,
        read_options: ReadOptions,
        backbone: Backbone | None,
    ) -> None:
        self.directory = ImageDirectory(image_directory)
        workspace_directory = workspace_directory or self.directory.root / DEFAULT_WORKSPACE_NAME
        self.workspace = Workspace(workspace_directory.resolve())
        roots = self.directory.root, self.workspace.root
        self.id = compute_json_digest(list(map(os.fspath, roots)))[:16]
        self.settings = SettingsStore(self.workspace, read_options, backbone)
        self.scribbles = ScribbleStore(self.workspace, self.directory, self.settings)
        self.exclusions = ExclusionStore(self.workspace, self.directory)
        self.images = ImageCache(self.directory, self.settings, self.exclusions)

    def describe_inputs(self) -> JsonObject:
        """Return the state of everything that a computation over all images depends on."""
        return {
            "images": self.directory.revision,
            "exclusions": self.exclusions.compute_signature(),
            "settings": self.settings.serialize_settings(),
        }

    def find_changed_input(self, recorded_inputs: JsonObject) -> str | None:
        """Return the first key of `describe_inputs` whose value differs from the recorded one."""
        self.directory.wait_for_first_scan()
        inputs = self.describe_inputs()
        return next((key for key in inputs if inputs[key] != recorded_inputs.get(key)), None)

    def prepare_batch(self, job: Job) -> tuple[JsonObject, ReadOptions]:
        """Rescan the directory and export the masks. Return the inputs, and how to read them."""
        progress = job.start_stage("Preparing")
        self.directory.rescan_images()
        inputs, keys = self.describe_inputs(), self.directory.keys
        return inputs, self.exclusions.export_masks(keys, self.settings.read_options, progress)
