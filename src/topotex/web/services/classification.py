"""Image classes: the examples that a user assigns, the descriptors, predictions and clusters."""

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.web.cache import SingleEntryCache
from topotex.web.image_directory import decode_key
from topotex.web.project import Project
from topotex.web.services.descriptors import DescriptorService
from topotex.web.stores.journal import Journal
from topotex.web.stores.labels import LabelStore
from topotex.web.stores.serialization import deserialize_assignment, serialize_assignment

# scikit-learn is imported on first use, because it would delay the server's start.
if TYPE_CHECKING:
    from topotex.classification.classifier import TextureClassifier
    from topotex.workflows.classify import Prediction


class Classification(NamedTuple):
    """A fitted classifier, its prediction for each key, and the value of each class name."""

    classifier: TextureClassifier
    predictions: dict[str, Prediction]
    values_by_name: dict[str, int]


class ClassificationService:
    """Owns classes.json and the journal of assignments."""

    def __init__(self, project: Project) -> None:
        self._project, workspace = project, project.workspace
        self._journal = Journal(
            workspace,
            workspace.root / "assignments.jsonl",
            serialize_assignment,
            deserialize_assignment,
        )
        self.classes = LabelStore(workspace, "classes.json", "Class", self.count_examples)
        self.descriptors = DescriptorService(project)
        self._classification_cache = SingleEntryCache[Classification | None]()
        self._cluster_cache = SingleEntryCache[list[list[str]]]()

    def get_revision(self) -> int:
        return len(self._journal.read_entries())

    def get_assignments(self) -> dict[str, int]:
        """Return the class value of each example that is still in the directory."""
        latest = {key: value for keys, value in self._journal.read_entries() for key in keys}
        versions = self._project.directory.versions
        return {key: value for key, value in latest.items() if value and key in versions}

    def count_examples(self) -> dict[int, int]:
        return dict(sorted(Counter(self.get_assignments().values()).items()))

    def assign_images(self, keys: list[str], value: int | None) -> None:
        for key in keys:
            decode_key(key)
        self._journal.append_entries([(keys, value)])

    def classify_images(self) -> Classification | None:
        """Fit a classifier to the examples. Return None unless two classes have one."""
        from topotex.classification.classifier import TextureClassifier
        from topotex.workflows.classify import classify_rows

        table, assignments = self.descriptors.read_table(), self.get_assignments()
        names = self.classes.get_names_and_colors()[0]
        examples = [
            (i, names[assignments[k]]) for i, k in enumerate(table.keys) if k in assignments
        ]

        def fit_and_predict() -> Classification | None:
            if len({name for _, name in examples}) < 2:
                return None
            indices, example_names = zip(*examples, strict=True)
            classifier = TextureClassifier(backbone=self._project.settings.backbone)
            classifier.fit(table.rows[list(indices)], example_names)
            classifier.input_selection_ = self.descriptors.read_selection()
            paths = [self._project.directory.root / decode_key(key) for key in table.keys]
            predictions = classify_rows(paths, table.rows, classifier)
            return Classification(
                classifier,
                dict(zip(table.keys, predictions, strict=True)),
                {name: value for value, name in names.items()},
            )

        return self._classification_cache.get_or_create(
            (table.version, *examples, *names.items()), fit_and_predict
        )

    def cluster_images(self, cluster_count: int | None) -> list[list[str]]:
        """Return the keys of each cluster, those nearest to its centroid first."""
        from topotex.classification.clustering import cluster_descriptors, embed_descriptors

        table = self.descriptors.read_table()
        if (cluster_count or 2) > len(table.keys):
            raise TopotexError(f"{len(table.keys)} images are too few for that many clusters")

        def sort_members(indices: Array, embeddings: Array) -> list[str]:
            distances = np.linalg.norm(embeddings - embeddings.mean(axis=0), axis=1)
            return [table.keys[index] for index in indices[np.argsort(distances)]]

        def compute_clusters() -> list[list[str]]:
            labels = cluster_descriptors(table.rows, cluster_count)
            embeddings = embed_descriptors(table.rows)
            members = (np.flatnonzero(labels == label) for label in np.unique(labels))
            return [sort_members(indices, embeddings[indices]) for indices in members]

        return self._cluster_cache.get_or_create((table.version, cluster_count), compute_clusters)
