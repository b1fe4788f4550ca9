"""Train a segmentation model from image files and scribble files."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from topotex._core.arrays import Array
from topotex._core.parallel import ProgressCallback
from topotex.io.colors import ColorLegend
from topotex.io.image import Image
from topotex.io.read_options import ReadOptions
from topotex.segmentation.model import SegmentationModel
from topotex.workflows.segment.training_views import TrainingView, plan_views


def plan_training(
    scribble_paths: Mapping[Path, Path], read_options: Mapping[Path, ReadOptions]
) -> list[TrainingView]:
    """Return the annotated views of the images in `scribble_paths`, reading only metadata."""
    return [
        view
        for image_path, scribble_path in scribble_paths.items()
        for view in plan_views(image_path, scribble_path, read_options[image_path])
    ]


def train_model(
    model: SegmentationModel,
    views: Sequence[TrainingView],
    *,
    n_jobs: int | None = -1,
    progress: ProgressCallback | None = None,
) -> SegmentationModel:
    """Fit `model` to `views`, of which one at a time is in memory.

    A color or class name is the same label in every file, and the model stores both.
    """
    legend, pending_scribbles = ColorLegend(), list[Array]()

    def generate_images() -> Iterator[Image]:
        for completed_count, view in enumerate(views, 1):
            for image, scribbles in view.read_samples(legend):
                pending_scribbles.append(scribbles)
                yield image
            if progress is not None:
                progress(completed_count, len(views))

    def generate_scribbles() -> Iterator[Array]:
        while pending_scribbles:  # `fit` takes each image before its scribbles.
            yield pending_scribbles.pop()

    # `fit` reads the legend's dictionaries after the last sample has filled them.
    return model.fit(
        generate_images(),
        generate_scribbles(),
        label_names=legend.names,
        label_colors=legend.colors,
        n_jobs=n_jobs,
    )
