"""A segmentation job that thresholds, so that tests know its labels without training a model."""

from dataclasses import dataclass, field, replace

import numpy as np

from topotex.io.labels import write_label_stack
from topotex.io.lazy_image import LazyImage
from topotex.io.read_options import ReadOptions
from topotex.io.reader import ImageFile
from topotex.measure.fractions import measure_areas
from topotex.reporting.overlays import write_overlay
from topotex.workflows.batch.job import BatchJob
from topotex.workflows.batch.runner import run_batch
from topotex.workflows.segment.report import write_batch_report


@dataclass(frozen=True)
class ThresholdJob(BatchJob):
    """Label 2 is brighter than `threshold`. An image's uncertainty is its first pixel / 255."""

    kind, table_name, output_roles = "segmentation", "fractions.csv", ("labels", "overlays")

    threshold: int = 128
    names: tuple[str, str] = ("matrix", "pore")
    read_options: ReadOptions = field(default_factory=ReadOptions)

    def get_output_suffix(self, role, image):
        return ".tif" if role == "labels" else ".jpg"

    def serialize_settings(self):
        names = dict(enumerate(self.names, 1))
        return {"model": f"threshold-{self.threshold}", "classes": [1, 2], "label_names": names}

    def format_row(self, values, settings, score):
        return {}

    def process_image(self, image, outputs, resources):
        file, pages, infos, rows = ImageFile(image), [], [], []
        for page in range(file.page_count) if file.page_count > 1 else [None]:
            source = LazyImage.open_file(file, replace(self.read_options, page=page))
            plane = source.read_image()
            labels = (1 + (plane.pixels > self.threshold)).astype(np.uint8)
            pages.append(labels if plane.mask is None else labels * plane.mask)
            infos.append(source.info)
            rows.append(
                {
                    "page": page,
                    "pixel_counts": measure_areas(pages[-1]).pixels,
                    "pixel_size": plane.pixel_size,
                    "uncertainty": int(plane.pixels[0, 0]) / 255,
                }
            )
        write_label_stack(outputs["labels"], pages, infos, np.uint8)
        write_overlay(outputs["overlays"], plane, pages[-1])
        return rows


def write_results(images="images", output="results", **options):
    return run_batch(ThresholdJob(**options), images, output, write_report=write_batch_report)
