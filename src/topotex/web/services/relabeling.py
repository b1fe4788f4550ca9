"""A batch job that gives existing results new label names and colors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from topotex.io.labels import read_labels
from topotex.workflows.batch.job import Resources
from topotex.workflows.batch.journal import JsonObject
from topotex.workflows.batch.stored_results import StoredResult
from topotex.workflows.segment.image import SegmentationJob
from topotex.workflows.segment.outputs import LabelMaps, LabelSchema, write_outputs


@dataclass(frozen=True, kw_only=True)
class RelabelingJob(SegmentationJob):
    """Rewrites `results`, by image path, from their label files, and segments all other images.

    Stacks, reduced levels and tiled images are segmented again, which gives the same labels.
    """

    results: Mapping[Path, StoredResult] = field(default_factory=dict)

    def process_image(
        self, image: Path, outputs: Mapping[str, Path], resources: Resources
    ) -> list[JsonObject]:
        result = self.results.get(image)
        if (
            not result
            or len(result.rows) > 1
            or result.rows[0].get("level")
            or self.is_tiled(image)
        ):
            return super().process_image(image, outputs, resources)
        maps = LabelMaps(read_labels(result.files["labels"]).labels)
        schema = LabelSchema.from_model(self.model)
        write_outputs(outputs, self.read_options.open_image(image), maps, schema)
        return result.rows
