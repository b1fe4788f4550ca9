"""Segment one file into explicitly named output files, with a model or from its scribbles."""

import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from topotex.io.colors import ColorLegend
from topotex.io.output_guard import record_output_files
from topotex.io.read_options import ReadOptions
from topotex.measure.fractions import LabelAreas, measure_areas
from topotex.segmentation.segmenter import Segmenter
from topotex.workflows.batch.job import Resources
from topotex.workflows.batch.journal import JsonObject
from topotex.workflows.segment.image import SegmentationJob
from topotex.workflows.segment.outputs import LabelMaps, LabelSchema, OutputPaths, write_outputs
from topotex.workflows.segment.scoring import GroundTruth
from topotex.workflows.segment.table import deserialize_areas, serialize_values
from topotex.workflows.segment.training_views import TrainingView


@dataclass(frozen=True)
class ImageResult:
    """One file's outputs by role, and the values and scores of each of its pages."""

    image: Path
    files: dict[str, Path]
    rows: list[JsonObject]
    scores: Sequence[Any] = ()
    reused: bool = False  # Whether an earlier run wrote it.

    @property
    def labels(self) -> Path:
        """The label file, or the GeoJSON file if that is the only form of the labels."""
        return self.files.get("labels") or self.files["polygons"]

    @property
    def overlay(self) -> Path:
        return self.files["overlays"]

    @property
    def areas(self) -> LabelAreas:
        """The pixel counts of all pages, and their pixel size if they share one."""
        pages = list(map(deserialize_areas, self.rows))
        counts = sum((Counter(page.pixels) for page in pages), Counter[int]())
        pixel_size, *other_sizes = {page.pixel_size for page in pages}
        return LabelAreas(dict(counts), None if other_sizes else pixel_size)


def segment_with_model(
    job: SegmentationJob,
    path: Path,
    outputs: OutputPaths,
    resources: Resources,
    truth: GroundTruth,
    provenance: JsonObject,
) -> ImageResult:
    """Apply `job` to the image, stack or slide at `path`."""

    def write_files(paths: OutputPaths) -> list[JsonObject]:
        return job.process_image(path.absolute(), paths, resources)

    schema, source = LabelSchema.from_model(job.model), provenance | job.collect_settings()
    return _write_and_score(path, outputs, write_files, job.read_options, schema, truth, source)


def segment_from_scribbles(
    view: TrainingView,
    outputs: OutputPaths,
    truth: GroundTruth,
    *,
    connected: bool = False,
    **segmenter_options: Any,
) -> tuple[ImageResult, LabelSchema]:
    """Segment the image of `view` from its own scribbles, as `Segmenter` does."""
    legend = ColorLegend()
    image, scribbles = view.read_sample(legend)
    segmentation = Segmenter(image, **segmenter_options).segment(scribbles, connected)
    schema = LabelSchema(segmentation.classes.tolist(), dict(legend.names), dict(legend.colors))

    def write_files(paths: OutputPaths) -> list[JsonObject]:
        maps = LabelMaps(
            segmentation.labels,
            segmentation.probabilities if "probabilities" in paths else None,
            segmentation.uncertainty if "uncertainty" in paths else None,
        )
        write_outputs(paths, image, maps, schema)
        return [serialize_values(image, measure_areas(maps.labels).pixels, None, None)]

    options = view.read_options
    source = {"scribbles": view.scribble_path, "connected": connected, **segmenter_options}
    source |= options.serialize()
    result = _write_and_score(view.image_path, outputs, write_files, options, schema, truth, source)
    return result, schema


def _write_and_score(
    path: Path,
    outputs: OutputPaths,
    write_files: Callable[[OutputPaths], list[JsonObject]],
    read_options: ReadOptions,
    schema: LabelSchema,
    truth: GroundTruth,
    source: JsonObject,
) -> ImageResult:
    with tempfile.TemporaryDirectory() as temporary_directory:
        paths = dict(outputs)
        if truth.paths:  # Scoring reads a label file, which a GeoJSON output lacks.
            paths.setdefault("labels", Path(temporary_directory, "labels.tif"))
        rows = write_files(paths)
        images = [file for role, file in outputs.items() if role != "polygons"]
        record_output_files(images, source | {"image": path, "mask": read_options.mask})
        scores = None
        if truth.paths:
            scores = truth.score_rows(path, paths["labels"], rows, read_options, schema)
    return ImageResult(path, dict(outputs), rows, scores or ())
