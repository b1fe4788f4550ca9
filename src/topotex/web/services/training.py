"""The segmentation model: training it from the scribbles, and whether it is current."""

import threading
from collections.abc import Iterator

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex._core.parallel import Failure
from topotex.io.digests import DigestCache, compute_json_digest
from topotex.io.image import Image
from topotex.segmentation.model import SegmentationModel
from topotex.web.cache import SingleEntryCache
from topotex.web.errors import OutdatedError
from topotex.web.image_directory import decode_key
from topotex.web.images import PageReference
from topotex.web.jobs import Job
from topotex.web.project import Project
from topotex.web.stores.labels import LabelStore
from topotex.web.stores.serialization import JsonObject
from topotex.web.stores.workspace import get_file_version

RECORD_NAME = "training.json"  # The signature of the model's training data.


class TrainingService:
    """Owns segmentation.model, and the labels, whose values it must never see reused."""

    def __init__(self, project: Project) -> None:
        self._project, self._digests, self._lock = project, DigestCache(), threading.Lock()
        self._model_cache = SingleEntryCache[SegmentationModel | None]()
        self.labels = LabelStore(
            project.workspace,
            "labels.json",
            "Label",
            project.scribbles.collect_used_values,
            self._collect_reserved_values,
        )

    def _collect_reserved_values(self) -> set[int]:
        model = self.find_model()
        model_values = model.classes.tolist() if model else ()
        return {*model_values, *self._project.scribbles.collect_recorded_values()}

    def find_model(self) -> SegmentationModel | None:
        """Return the stored model, or None if it is missing or damaged."""
        path = self._project.workspace.model_path

        def load_model() -> SegmentationModel | None:
            try:
                return SegmentationModel.load(path)
            except TopotexError:
                return None

        return self._model_cache.get_or_create(get_file_version(path), load_model)

    def compute_signature(self) -> str:
        """Return a digest of the training data: pixels, strokes, exclusions and read settings."""
        project = self._project
        samples = [
            [
                key,
                page,
                self._digests.find_digest(project.directory.root / decode_key(key)),
                [stroke.id for stroke in project.scribbles.get_strokes(key).get(page, ())],
                project.exclusions.get_stroke_ids(key),
            ]
            for key, page in project.scribbles.list_scribbled_pages()
        ]
        settings = project.settings.serialize_settings() | {"page": None}  # Strokes have their own.
        return compute_json_digest([samples, settings])

    def get_model_id(self) -> str | None:
        """Return the signature that the stored model was trained on, or None without a model."""
        if self.find_model() is None:
            return None
        return str((self._project.workspace.read_json(RECORD_NAME) or {}).get("signature"))

    def record_signature(self, signature: str) -> None:
        self._project.workspace.write_json(RECORD_NAME, {"signature": signature})

    def get_status(self) -> JsonObject | None:
        model_id, model = self.get_model_id(), self.find_model()
        if model is None:
            return None
        recalls = model.held_out_recall
        return {
            "id": model_id,
            "is_current": model_id == self.compute_signature(),
            "classes": model.classes.tolist(),
            "recalls": [
                {"value": value, "recall": recalls.get(value)}
                for value in (model.classes.tolist() if recalls else ())
            ],
        }

    def get_current_model(self) -> SegmentationModel:
        """Return the stored model, after storing the labels' present names and colors in it."""
        with self._lock:
            model = self.find_model()
            if model is None or self.get_model_id() != self.compute_signature():
                raise OutdatedError("the model is outdated: retrain it")
            names, colors = self.labels.get_names_and_colors(model.classes.tolist())
            if (names, colors) != (model.label_names, model.label_colors):
                model = SegmentationModel.load(self._project.workspace.model_path)
                model.label_names, model.label_colors = names, colors
                model.save(self._project.workspace.model_path)
            return model

    def _iterate_samples(self, job: Job) -> Iterator[tuple[Image, Array]]:
        """Yield each scribbled page with its scribbles. An unreadable one is a job failure."""
        project, report_progress = self._project, job.start_stage("Training")
        pages = project.scribbles.list_scribbled_pages()
        for done_count, (key, page) in enumerate(pages):
            report_progress(done_count, len(pages))
            try:
                image = project.images.read_image(PageReference(key, page))
                scribbles = project.scribbles.get_scribbles(key, page)
            except TopotexError as error:
                job.add_failures([Failure(project.directory.root / decode_key(key), str(error))])
            else:
                yield image, scribbles
        report_progress(0, 0)

    def train_model(self, job: Job) -> SegmentationModel:
        """Return the model of the present scribbles, training it unless it is current."""
        project, signature = self._project, self.compute_signature()
        if self.get_model_id() == signature:
            return self.get_current_model()
        pending_scribbles: list[Array] = []

        def iterate_images() -> Iterator[Image]:
            for image, scribbles in self._iterate_samples(job):
                pending_scribbles.append(scribbles)
                yield image

        def iterate_scribbles() -> Iterator[Array]:
            while pending_scribbles:  # `fit` takes an image, and then its scribbles.
                yield pending_scribbles.pop()

        model = SegmentationModel(backbone=project.settings.backbone)
        model.fit(iterate_images(), iterate_scribbles())
        model.label_names, model.label_colors = self.labels.get_names_and_colors(
            model.classes.tolist()
        )
        with self._lock:
            self.record_signature("")  # A crash between the two files leaves an outdated model.
            model.save(project.workspace.model_path)
            if signature == self.compute_signature():  # Else it may have read later strokes.
                self.record_signature(signature)
        return model
