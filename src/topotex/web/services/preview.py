"""The segmentation of the open page, from its own scribbles or from the model."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from topotex._core.arrays import Array
from topotex.segmentation.model import get_predictor
from topotex.web.cache import SingleEntryCache
from topotex.web.errors import OutdatedError
from topotex.web.images import PageReference
from topotex.web.project import Project
from topotex.web.services.training import TrainingService


class Preview(NamedTuple):
    """(H, W) labels, and a function that returns their (H, W) uncertainty."""

    labels: Array
    get_uncertainty: Callable[[], Array | None]


class PreviewService:
    """Caches the last preview, which the overlays and the download share."""

    def __init__(self, project: Project, training: TrainingService) -> None:
        self._project, self._training = project, training
        self._cache, self._executor = SingleEntryCache[Preview | None](), ThreadPoolExecutor(1)
        self._last_arguments: tuple[PageReference, str, bool] | None = None

    def prefetch_preview(self, key: str) -> Future[None]:
        """Start to update the last preview after an edit of `key`, before the client requests it.

        That request raises any error again, because errors are not cached.
        """

        def update_preview() -> None:
            if (arguments := self._last_arguments) and key == arguments[0].key:
                self._get_segmentation(*arguments)

        return self._executor.submit(update_preview)

    def segment_scribbles(
        self, reference: PageReference, method: str, connected: bool
    ) -> Preview | None:
        """Return None for fewer than two scribbled labels, or for none if `connected`."""
        self._last_arguments = reference, method, connected
        return self._get_segmentation(reference, method, connected)

    def _get_segmentation(
        self, reference: PageReference, method: str, connected: bool
    ) -> Preview | None:
        images, scribbles = self._project.images, self._project.scribbles
        strokes = scribbles.get_strokes(reference.key).get(reference.page, [])

        def compute_preview() -> Preview | None:
            if len(scribbles.get_used_values(*reference, strokes)) < 2 - connected:
                return None
            segmenter = images.get_segmenter(reference, method)
            result = segmenter.segment(scribbles.rasterize_page(*reference, strokes), connected)
            return Preview(result.labels, lambda: result.uncertainty)

        stroke_ids = tuple(stroke.id for stroke in strokes)
        cache_key = images.get_cache_key(reference), method, connected, stroke_ids
        return self._cache.get_or_create(cache_key, compute_preview)

    def apply_model(self, reference: PageReference, model_id: str) -> Preview | None:
        """Return the labels that the batch gives this page."""
        self._last_arguments = None
        images, model = self._project.images, self._training.find_model()
        if model is None or model_id != self._training.get_model_id():
            raise OutdatedError("the model has been replaced")

        def compute_preview() -> Preview:
            image = images.get_previewed_image(reference)
            prediction = get_predictor(model).predict(image, -1, uncertainty=True)
            return Preview(prediction.labels, lambda: prediction.uncertainty)

        return self._cache.get_or_create(
            (images.get_cache_key(reference), model_id), compute_preview
        )
