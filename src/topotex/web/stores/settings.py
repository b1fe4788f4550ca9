"""The read options that a user can change in the web UI, stored in settings.json."""

import threading
from dataclasses import replace

from topotex.features.backbone import Backbone
from topotex.io.digests import DigestCache
from topotex.io.read_options import ReadOptions
from topotex.web.stores.serialization import JsonObject
from topotex.web.stores.workspace import Workspace

_FILE_NAME = "settings.json"


class SettingsStore:
    """The command line's options take precedence over stored ones, until the user changes them."""

    def __init__(
        self, workspace: Workspace, options: ReadOptions, backbone: Backbone | None
    ) -> None:
        self._workspace, self._lock, self._digests = workspace, threading.Lock(), DigestCache()
        self.backbone = backbone
        self.format_1_page = options.page or 0  # The page of strokes that do not store theirs.
        stored = workspace.read_json(_FILE_NAME) or {}
        self.read_options = replace(
            options,
            page=stored.get("page") if options.page is None else options.page,
            channel=stored.get("channel") if options.channel is None else options.channel,
            pixel_size=options.pixel_size or stored.get("pixel_size"),
        )

    def update_settings(self, changes: JsonObject) -> None:
        """Apply and store new values for "page", "channel" or "pixel_size"."""
        with self._lock:
            stored = self._workspace.read_json(_FILE_NAME) or {}
            self._workspace.write_json(_FILE_NAME, stored | changes)
            self.read_options = replace(self.read_options, **changes)

    def serialize_settings(self) -> JsonObject:
        """Return everything that affects how images are read and described."""
        mask = self.read_options.mask
        mask_digest = mask and self._digests.find_digest(mask)
        backbone_digest = self.backbone and self.backbone.digest
        return self.read_options.serialize() | {"mask": mask_digest, "backbone": backbone_digest}
