"""Apply a segmentation model to many files, resumably."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, NamedTuple

from topotex._core.parallel import Failure, ProgressCallback
from topotex.io.discovery import PathLike
from topotex.io.read_options import create_read_options
from topotex.segmentation.model import SegmentationModel
from topotex.workflows.batch.journal import JsonObject, Problem
from topotex.workflows.batch.runner import run_batch
from topotex.workflows.batch.stored_results import StoredBatch, StoredResult
from topotex.workflows.segment.file import ImageResult
from topotex.workflows.segment.image import SegmentationJob
from topotex.workflows.segment.outputs import LabelSchema
from topotex.workflows.segment.scoring import GroundTruth


class _BatchTuple(NamedTuple):
    results: list[ImageResult]
    failures: list[Failure]
    table: Path


class BatchResult(_BatchTuple):
    """The return value of `segment_files`. It unpacks as (results, failures, table)."""

    report: Path | None
    problems: list[Problem]


def segment_files(
    paths_or_folders: PathLike | Iterable[PathLike],
    model: SegmentationModel,
    folder: PathLike,
    n_jobs: int | None = -1,
    executor: Executor | None = None,
    progress: ProgressCallback | None = None,
    *,
    truth: Mapping[Path, Path] | None = None,
    mask: PathLike | None = None,
    page: int | None = None,
    channel: int | str | None = None,
    pixel_size: float | None = None,
    tile: int | None = None,
    level: int | None = None,
    mask_data_bar: bool = True,
    truth_labels: Mapping[int | str, int] | None = None,
    probabilities: bool = False,
    uncertainty: bool = False,
    geojson: bool = False,
    overwrite: bool = False,
) -> BatchResult:
    """Segment images with a model, and write labels/, overlays/ and fractions.csv in `folder`.

    An existing result is reused if its image, model and settings are unchanged, so an interrupted
    batch resumes. A file that fails is listed, keeps its earlier result, and does not stop the
    batch. A stack gets a label stack and a row for each page.

    Parameters
    ----------
    paths_or_folders : path or iterable of paths
        Image files, and directories to search recursively.
    model : SegmentationModel
        A fitted model.
    folder : path
        The output directory.
    n_jobs : int
        The number of threads; -1 uses all cores.
    executor : concurrent.futures.Executor, optional
        Runs the images instead of local threads. Its workers must see the same paths.
    progress : callable, optional
        Called with (completed image count, total image count). It may raise to cancel the batch.
    truth : mapping, optional
        Maps image paths to files of true labels. The table then has a `mean_iou` column.
    mask : path, optional
        An image that is black at the pixels to exclude, a GeoJSON file, or a directory with one
        such file for each image.
    page : int, optional
        The page to read from each file, instead of all.
    channel : int or str, optional
        The channel to read. By default the model selects those that it was trained on.
    pixel_size : float, optional
        In micrometers. It overrides the pixel size in the files.
    tile : int, optional
        Read every image in tiles of this side. By default only very large images are tiled.
    level : int, optional
        The pyramid level to read. By default it is the one that the model was trained on.
    mask_data_bar : bool
        Exclude an instrument's data bar.
    truth_labels : mapping, optional
        The label of each value or class name in the truth files, such as ``{0: 1, 255: 2}``.
    probabilities, uncertainty, geojson : bool
        Also write probabilities/, uncertainty/ or polygons/.
    overwrite : bool
        Replace edited files, files that topotex did not write, and results of other images.

    Returns
    -------
    BatchResult
        `.results` has one entry per segmented image, `.failures` one (path, message) per failed
        file, and `.problems` one (path, kind, reason) per failed or skipped file. `.table` and
        `.report` are the paths of fractions.csv and report.html.

    Raises
    ------
    TopotexError
        If there are no images, an option is invalid, or an output would replace an input, an edited
        table or the result of another image. No result has been changed then.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> import skimage
    >>> brick, grass = skimage.data.brick()[:128], skimage.data.grass()[:128]
    >>> scribbles = np.zeros((128, 1024), np.uint8)
    >>> scribbles[60:65, 50:450], scribbles[60:65, 550:950] = 1, 2
    >>> model = SegmentationModel().fit([np.hstack([brick, grass])], [scribbles])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     batch = segment_files(Path(skimage.data_dir, "grass.png"), model, directory)
    >>> batch.results[0].areas.get_fraction(2) > 0.5, batch.failures
    (True, [])
    """
    read_options = create_read_options(
        page, channel, mask, pixel_size, mask_data_bar=mask_data_bar, level=level or 0
    )
    job = SegmentationJob(
        model,
        read_options,
        tile,
        match_level=level is None,
        probabilities=probabilities,
        uncertainty=uncertainty,
        geojson=geojson,
    )
    return apply_to_files(
        job,
        paths_or_folders,
        folder,
        n_jobs,
        executor,
        progress,
        truth=GroundTruth(truth or {}, truth_labels),
        overwrite=overwrite,
    )


def apply_to_files(
    job: SegmentationJob,
    paths: PathLike | Iterable[PathLike],
    output_directory: PathLike,
    n_jobs: int | None = -1,
    executor: Executor | None = None,
    progress: ProgressCallback | None = None,
    *,
    truth: GroundTruth | None = None,
    overwrite: bool = False,
    other_inputs: Iterable[PathLike | None] = (),
    problems: Iterable[Problem] = (),
    provenance: JsonObject | None = None,
) -> BatchResult:
    """Run `job` through `run_batch`, which documents the parameters, with scores and a report."""
    ground_truth, schema = truth or GroundTruth(), LabelSchema.from_model(job.model)

    def score_result(result: StoredResult) -> list[Any] | None:
        assert result.image is not None
        labels_path = result.files["labels"]
        return ground_truth.score_rows(
            result.image, labels_path, result.rows, job.read_options, schema
        )

    batch = run_batch(
        job,
        paths,
        output_directory,
        n_jobs=n_jobs,
        executor=executor,
        progress=progress,
        overwrite=overwrite,
        other_inputs=[*other_inputs, *ground_truth.paths.values()],
        problems=problems,
        provenance=provenance,
        score=score_result if ground_truth.paths else None,
        write_report=_write_report,
    )
    results = [
        ImageResult(result.image, result.files, result.rows, result.scores, result.reused)
        for result in batch.results
        if result.image is not None
    ]
    batch_result = BatchResult(results, batch.failures, batch.files["table"])
    batch_result.report, batch_result.problems = batch.files.get("report"), batch.problems
    return batch_result


def _write_report(batch: StoredBatch, path: Path) -> None:
    from topotex.workflows.segment.report import write_batch_report  # An unchanged batch skips it.

    write_batch_report(batch, path)
