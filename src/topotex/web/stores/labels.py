"""A stored set of named values: the segmentation labels, or the image classes."""

import threading
import unicodedata
from collections.abc import Callable, Collection
from itertools import islice

from topotex._core.errors import TopotexError
from topotex.io.colors import Color, get_label_color
from topotex.web.annotations import MAX_LABEL_VALUE, Label
from topotex.web.stores.serialization import deserialize_label, serialize_label
from topotex.web.stores.workspace import Workspace

MIN_LABEL_COUNT = 2


class LabelStore:
    """The labels in the file `file_name`. `noun` starts their default names.

    `get_used_values` returns the values that the user's annotations have now, and
    `get_reserved_values` those that other stored data refers to.
    """

    def __init__(
        self,
        workspace: Workspace,
        file_name: str,
        noun: str,
        get_used_values: Callable[[], Collection[int]],
        get_reserved_values: Callable[[], Collection[int]] = tuple,
    ) -> None:
        self._workspace, self._file_name, self._noun = workspace, file_name, noun
        self._get_used_values, self._get_reserved_values = get_used_values, get_reserved_values
        self._lock = threading.Lock()

    def _create_label(self, value: int, is_removed: bool = False) -> Label:
        color = f"#{bytes(get_label_color(value)).hex()}"
        return Label(value, f"{self._noun} {value}", color, is_removed)

    def read_labels(self) -> dict[int, Label]:
        """Return the labels by value, with removed ones. A label that is in use is not removed."""
        records = self._workspace.read_json(self._file_name)
        defaults = map(self._create_label, range(1, MIN_LABEL_COUNT + 1))
        stored = defaults if records is None else map(deserialize_label, records)
        labels = {label.value: label for label in stored}
        used_values = self._get_used_values()
        for value in sorted({*used_values, *self._get_reserved_values()}):
            label = labels.setdefault(value, self._create_label(value, is_removed=True))
            if value in used_values:  # An undo can restore the strokes of a removed label.
                labels[value] = label._replace(is_removed=False)
        return labels

    def list_unused_labels(self, labels: Collection[int], count: int) -> list[Label]:
        """Return the next `count` labels that can be added to `labels`."""
        values = (value for value in range(1, MAX_LABEL_VALUE + 1) if value not in labels)
        return list(map(self._create_label, islice(values, count)))

    def get_names_and_colors(
        self, values: Collection[int] | None = None
    ) -> tuple[dict[int, str], dict[int, Color]]:
        """Return the names and the RGB colors of `values`; by default, of the labels in view."""
        labels = self.read_labels()
        if values is None:
            values = [value for value, label in labels.items() if not label.is_removed]
        selected = [labels.get(value) or self._create_label(value) for value in values]
        colors = {label.value: bytes.fromhex(label.color[1:]) for label in selected}
        names = {label.value: label.name for label in selected}
        return names, {value: (rgb[0], rgb[1], rgb[2]) for value, rgb in colors.items()}

    def update_label(
        self, value: int, name: str | None = None, color: str | None = None, remove: bool = False
    ) -> None:
        """Change the label `value`, after adding it if it is new."""
        with self._lock:
            labels = self.read_labels()
            label = labels.get(value) or self._create_label(value)
            other_names = [x.name for x in labels.values() if x.value != value and not x.is_removed]
            name = name and unicodedata.normalize("NFC", name)
            if name in other_names:
                raise TopotexError(f"the name “{name}” is already in use")
            if remove and value in self._get_used_values():
                raise TopotexError(f"“{label.name}” is in use: remove its annotations first")
            if remove and len(other_names) < MIN_LABEL_COUNT:
                raise TopotexError(f"at least {MIN_LABEL_COUNT} entries must remain")
            is_removed = remove or label.is_removed
            labels[value] = Label(value, name or label.name, color or label.color, is_removed)
            self._workspace.write_json(self._file_name, list(map(serialize_label, labels.values())))
