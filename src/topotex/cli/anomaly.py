"""The `detect` command, and the work of `train --anomaly`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from topotex.cli.common import (
    Channel,
    Jobs,
    Json,
    KeepDataBar,
    Level,
    Mask,
    Overwrite,
    Page,
    Paths,
    PixelSize,
    Region,
    Scheduler,
    open_executor,
    parse_read_options,
    print_json,
    print_status,
    report_failures,
    report_skipped,
    show_progress,
)

if TYPE_CHECKING:
    from topotex.io.read_options import ReadOptions
    from topotex.workflows.batch.stored_results import StoredBatch

FalseAlarmRate = Annotated[
    float | None,
    typer.Option(
        metavar="FRACTION",
        help="The fraction of good images that may fail. [default: 0.03, or the model's]",
    ),
]

_MAX_LISTED_IMAGE_COUNT = 20


def run_anomaly_training(
    directory: Path,
    output: Path,
    read_options: ReadOptions,
    *,
    false_alarm_rate: float | None,
    backbone: str | None,
    n_jobs: int,
    as_json: bool,
) -> None:
    """Fit and save a detector, and print its threshold."""
    from topotex.anomaly.detector import AnomalyDetector
    from topotex.anomaly.threshold import DEFAULT_FALSE_ALARM_RATE
    from topotex.workflows.train_anomaly import train_anomaly_detector

    rate = DEFAULT_FALSE_ALARM_RATE if false_alarm_rate is None else false_alarm_rate
    detector = AnomalyDetector(false_alarm_rate=rate, backbone=backbone)
    with show_progress("Fitting") as progress:
        training = train_anomaly_detector(
            directory, output, detector, read_options, n_jobs=n_jobs, progress=progress
        )
    report_skipped(training.skipped)
    image_count, threshold = len(training.images), detector.threshold
    if (image_count + 1) * rate < 1:
        print_status(
            f"note: the threshold is extrapolated, since measuring a false alarm rate of {rate:g} "
            f"needs about {1 / rate:.0f} good images"
        )
    if as_json:
        print_json(
            {
                "model": output,
                "image_count": image_count,
                "threshold": threshold,
                "false_alarm_rate": rate,
                "held_out_scores": detector.held_out_scores,
            }
        )
        return
    print(f"wrote {output}, fitted on {image_count} good images in {training.directory}")
    print(f"threshold {threshold:.2f}, for an expected false alarm rate of {100 * rate:g}%")
    if len(detector.held_out_scores) == image_count:
        for score, name in zip(detector.held_out_scores, training.images, strict=True):
            if score > threshold:
                print(f"check that {name} is good: held out, it scores {score:.2f}")


def detect(
    paths: Paths,
    model: Annotated[
        Path,
        typer.Option("--model", "-m", metavar="MODEL", help="From `topotex train --anomaly`."),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIRECTORY", help="The results directory.")
    ],
    truth: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Print AUROC against these masks of defective images."),
    ] = None,
    false_alarm_rate: FalseAlarmRate = None,
    backbone: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Another location of the model's backbone weights."),
    ] = None,
    pixel_size: PixelSize = None,
    mask: Mask = None,
    page: Page = None,
    channel: Channel = None,
    level: Level = None,
    region: Region = None,
    keep_data_bar: KeepDataBar = False,
    overwrite: Overwrite = False,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Find defects: pass or fail each image, with a heat map and a mask.

    The exit status is 0 if every file was inspected, whether or not it has defects.
    """
    from topotex.anomaly.detector import AnomalyDetector
    from topotex.anomaly.threshold import validate_false_alarm_rate
    from topotex.workflows.detect_defects import DetectionJob, detect_in_files

    read_options = parse_read_options(
        page, channel, mask, pixel_size, keep_data_bar=keep_data_bar, level=level, region=region
    )
    detector = AnomalyDetector.load(model, backbone=backbone)
    if false_alarm_rate is not None:
        detector.false_alarm_rate = validate_false_alarm_rate(false_alarm_rate)
    with open_executor(scheduler) as executor, show_progress("Inspecting") as progress:
        batch = detect_in_files(
            DetectionJob(detector, read_options),
            paths,
            output,
            truth=truth,
            model_path=model,
            overwrite=overwrite,
            n_jobs=jobs,
            executor=executor,
            progress=progress,
        )
    report_skipped((path, why) for path, kind, why in batch.problems if kind != "failed")
    (_print_batch_json if as_json else _print_batch_text)(batch)
    report_failures(batch.failures)


def _print_batch_text(batch: StoredBatch) -> None:
    from topotex.workflows.defect_summary import format_summary, rank_images

    if not (images := rank_images(batch)):
        return
    for image in images[:_MAX_LISTED_IMAGE_COUNT]:
        print(f"{'fail' if image.is_anomalous else 'pass'} {image.score:7.2f}  {image.name}")
    if len(images) > _MAX_LISTED_IMAGE_COUNT:
        print(f"and {len(images) - _MAX_LISTED_IMAGE_COUNT} more with lower scores")
    print(*format_summary(batch), sep="\n")
    print(f"wrote {batch.files['table']} and {batch.files['report']}")


def _print_batch_json(batch: StoredBatch) -> None:
    from topotex.workflows.defect_summary import evaluate_batch

    results = [
        {
            "image": result.image,
            "page": row.get("page"),
            "score": row["score"],
            "is_anomalous": row["is_anomalous"],
            "defect_pixel_count": row["defect_pixel_count"],
            "heatmap": result.files["heatmaps"],
            "mask": result.files["masks"],
            "scores": result.files["scores"],
        }
        for result in batch.current_results
        for row in result.rows
    ]
    results.sort(key=lambda entry: -entry["score"])
    document = {
        "threshold": batch.settings["threshold"],
        "false_alarm_rate": batch.settings["false_alarm_rate"],
        "results": results,
        "table": batch.files.get("table"),
        "report": batch.files.get("report"),
    }
    if evaluation := evaluate_batch(batch):
        document |= {
            "image_auroc": evaluation.image_auroc,
            "pixel_auroc": evaluation.pixel_auroc,
            "good_count": evaluation.good_count,
            "false_alarm_count": evaluation.false_alarm_count,
            "defective_count": evaluation.defective_count,
            "detected_count": evaluation.detected_count,
        }
    print_json(document)
