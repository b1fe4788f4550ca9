"""The `describe`, `train` and `classify` commands."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from topotex._core.errors import TopotexError
from topotex.cli._describing import Method, StoredBackbone, discover_images, open_description_job
from topotex.cli.anomaly import FalseAlarmRate, run_anomaly_training
from topotex.cli.common import (
    Backbone,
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
    parse_read_options,
    print_json,
    print_status,
    report_failures,
)


def describe(
    paths: Paths,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="A .csv or .npz file. [default: print]"
        ),
    ] = None,
    method: Method = "extended",
    backbone: Backbone = None,
    mask: Mask = None,
    page: Page = None,
    channel: Channel = None,
    keep_data_bar: KeepDataBar = False,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Write one row of texture features per image."""
    from topotex.features.image.config import get_feature_config
    from topotex.io.output_guard import validate_output_files
    from topotex.io.tables import print_features, validate_features_path, write_features
    from topotex.workflows.describe import stream_descriptors

    read_options = parse_read_options(page, channel, mask, keep_data_bar=keep_data_bar)
    image_paths = discover_images(paths, mask)
    if output is not None:
        validate_features_path(output)
    validate_output_files([(output, "table")], [*image_paths, mask])
    config = get_feature_config(method, backbone)
    with open_description_job("Describing", read_options, jobs, scheduler) as job:
        column_names, rows, failures = stream_descriptors(image_paths, config, job)
        if rows is not None and output is not None:
            write_features(output, column_names, rows)
        elif rows is not None and as_json:
            records = [{"path": path, "features": row} for path, row in rows]
            print_json({"columns": column_names, "images": records})
        elif rows is not None:
            print_features(sys.stdout, column_names, rows)
    if rows is not None and output is not None:
        row_count = len(image_paths) - len(failures)
        print_status(f"wrote {output}: {row_count} by {len(column_names)} features")
        if as_json:
            print_json({"output": output, "images": row_count, "features": len(column_names)})
    report_failures(failures)


def train(
    directory: Annotated[
        Path,
        typer.Argument(
            metavar="DIRECTORY",
            help="Has one subdirectory of images per class or, with --anomaly, good images.",
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file.")
    ],
    method: Method = "extended",
    scale_sensitive: Annotated[
        bool | None,
        typer.Option(
            "--scale-sensitive/--scale-invariant",
            help="Whether fine and coarse versions of a texture differ. [default: by validation]",
        ),
    ] = None,
    anomaly: Annotated[
        bool, typer.Option("--anomaly", help="Train a defect detector for `topotex detect`.")
    ] = False,
    false_alarm_rate: FalseAlarmRate = None,
    backbone: Backbone = None,
    mask: Mask = None,
    page: Page = None,
    channel: Channel = None,
    level: Level = None,
    region: Region = None,
    pixel_size: PixelSize = None,
    keep_data_bar: KeepDataBar = False,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Train a classifier from examples of each class, or a defect detector from good images."""
    read_options = parse_read_options(
        page, channel, mask, pixel_size, keep_data_bar=keep_data_bar, level=level, region=region
    )
    if anomaly:
        if method != "extended" or scale_sensitive is not None or scheduler is not None:
            raise TopotexError("--anomaly takes no --method, --scale-sensitive or --scheduler")
        run_anomaly_training(
            directory,
            output,
            read_options,
            false_alarm_rate=false_alarm_rate,
            backbone=backbone,
            n_jobs=jobs,
            as_json=as_json,
        )
        return
    if false_alarm_rate is not None or pixel_size is not None:
        raise TopotexError("--false-alarm-rate and --pixel-size require --anomaly")

    from topotex.classification.classifier import TextureClassifier
    from topotex.io.output_guard import validate_output_files
    from topotex.workflows.classify import train_classifier

    image_paths = discover_images([directory], mask)
    validate_output_files([(output, "classifier model")], [*image_paths, mask])
    classifier = TextureClassifier(method, scale_sensitive=scale_sensitive, backbone=backbone)
    with open_description_job("Describing", read_options, jobs, scheduler) as job:
        _, counts, failures = train_classifier(directory, classifier, job)
    classifier.save(output)
    if as_json:
        print_json({"model": output, "classes": counts})
    else:
        print(f"wrote {output}, trained on {counts.total()} images of {len(counts)} classes:")
        print("\n".join(f"{count:7}  {name}" for name, count in counts.items()))
    report_failures(failures)


def classify(
    paths: Paths,
    model: Annotated[
        Path, typer.Option("--model", "-m", metavar="MODEL", help="A file from `topotex train`.")
    ],
    unknown: Annotated[
        bool, typer.Option("--unknown", help='Answer "unknown" for a texture unlike all examples.')
    ] = False,
    false_rejection_rate: Annotated[
        float | None,
        typer.Option(
            metavar="FRACTION",
            help="Implies --unknown, and sets the fraction of images of known classes that it "
            "may reject. [default: 0.05]",
        ),
    ] = None,
    tile: Annotated[
        int | None,
        typer.Option(metavar="N", min=32, help="Classify each tile of NxN pixels, to make a map."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="Also write a CSV table or, with --tile, a .tif map or a results directory.",
        ),
    ] = None,
    backbone: StoredBackbone = None,
    mask: Mask = None,
    page: Page = None,
    channel: Channel = None,
    level: Level = None,
    region: Region = None,
    pixel_size: PixelSize = None,
    keep_data_bar: KeepDataBar = False,
    overwrite: Overwrite = False,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Predict the class of each image, or of each tile, with its confidence."""
    from topotex.io.output_guard import validate_output_files
    from topotex.workflows.classify import (
        classify_files,
        load_image_classifier,
        serialize_prediction,
        write_predictions,
    )

    read_options = parse_read_options(
        page, channel, mask, pixel_size, keep_data_bar=keep_data_bar, level=level, region=region
    )
    classifier = load_image_classifier(
        model, reject_unknown=unknown, false_rejection_rate=false_rejection_rate, backbone=backbone
    )
    if tile is not None:
        from topotex.cli._tile_classification import run_tile_classification
        from topotex.workflows.classify_tiled import TileClassificationJob

        run_tile_classification(
            TileClassificationJob(classifier, tile, read_options),
            paths,
            model,
            output,
            overwrite=overwrite,
            n_jobs=jobs,
            scheduler=scheduler,
            as_json=as_json,
        )
        return
    image_paths = discover_images(paths, mask)
    validate_output_files([(output, "table")], [*image_paths, model, mask])
    with open_description_job("Classifying", read_options, jobs, scheduler) as job:
        predictions, failures = classify_files(image_paths, classifier, job)
    if output is not None and predictions:
        write_predictions(output, predictions)
    if as_json:
        print_json([serialize_prediction(prediction) for prediction in predictions])
    else:
        width = max((len(str(prediction.label)) for prediction in predictions), default=0)
        for path, label, confidence, _ in predictions:
            confidence_text = "" if confidence is None else f"{confidence:.2f}"
            print(f"{label!s:{width}}  {confidence_text:4}  {path}")
    report_failures(failures)
