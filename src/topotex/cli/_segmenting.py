"""The dispatch of `segment`, in a separate module because its imports are slow."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from topotex._core.errors import TopotexError
from topotex.cli.common import (
    open_executor,
    print_json,
    print_status,
    report_failures,
    report_skipped,
    show_progress,
)
from topotex.io.annotation_matching import find_unmatched, match_annotations
from topotex.io.atomic import validate_suffix
from topotex.io.discovery import make_absolute, scan_images
from topotex.io.formats import IMAGE_SUFFIXES, UNREADABLE_SUFFIXES
from topotex.io.geojson import is_geojson
from topotex.io.labels import TIFF_SUFFIXES
from topotex.io.output_guard import validate_output_files
from topotex.io.read_options import ReadOptions
from topotex.io.truth import parse_label_map
from topotex.reporting.overlays import validate_image_path
from topotex.segmentation.model import SegmentationModel
from topotex.segmentation.predictor import MAX_UNTILED_PIXEL_COUNT
from topotex.workflows.batch.job import Resources
from topotex.workflows.batch.journal import JsonObject, Problem
from topotex.workflows.batch.runner import validate_output_directory
from topotex.workflows.segment.batch import BatchResult, apply_to_files
from topotex.workflows.segment.file import segment_from_scribbles, segment_with_model
from topotex.workflows.segment.image import SegmentationJob
from topotex.workflows.segment.outputs import LabelSchema
from topotex.workflows.segment.scoring import GroundTruth
from topotex.workflows.segment.summary import (
    format_summary,
    serialize_problems,
    summarize_results,
    summarize_training,
)
from topotex.workflows.segment.training import plan_training, train_model
from topotex.workflows.segment.training_views import TrainingView

# An output with one of these suffixes is meant as a file, so no directory gets that name.
_FILE_SUFFIXES = IMAGE_SUFFIXES.union(
    UNREADABLE_SUFFIXES,
    (".csv", ".db", ".geojson", ".gpkg", ".h5", ".html", ".json", ".model", ".npy", ".npz"),
    (".pdf", ".shp", ".svg", ".tsv", ".txt", ".xlsx", ".zarr", ".zip"),
)
_DEFAULT_FILE_NAMES = {
    "overlays": "{stem}-overlay.png",
    "probabilities": "{stem}-probabilities.tif",
    "uncertainty": "{stem}-uncertainty{suffix}",
    "polygons": "{stem}.geojson",
}


@dataclass
class SegmentRequest:
    """The parsed options of one `segment` command."""

    paths: list[Path]
    scribbles: Path | None
    model: Path | None
    output: Path | None
    save_model: Path | None
    method: str
    connected: bool
    scale: float | None
    backbone: str | None
    truth: Path | None
    truth_labels: str | None
    extra_outputs: dict[str, str]  # A path by role, or "" for the default path.
    tile: int | None
    read_options: ReadOptions
    match_level: bool
    overwrite: bool
    n_jobs: int
    scheduler: str | None
    as_json: bool
    summary: JsonObject = field(default_factory=dict)

    def run_command(self) -> None:
        self._validate_options()
        self._validate_paths()
        problems, failures = self.skipped_files + self.unmatched_files, []
        report_skipped((path, reason) for path, _, reason in problems)
        if self.output is None:
            self._train_model()
        elif self.output_files:
            self._segment_file()
        else:
            batch = self._segment_batch(self.output)
            self.summary |= {"report": batch.report}
            known_paths = {make_absolute(problem.path) for problem in problems}
            problems, failures = batch.problems, batch.failures
            report_skipped(
                (path, reason)
                for path, kind, reason in problems
                if kind != "failed" and make_absolute(path) not in known_paths
            )
        if self.as_json:
            print_json(self.summary | {"problems": serialize_problems(problems)})
        elif text := format_summary(self.summary):
            print(text)
        report_failures(failures)

    @property
    def annotation_paths(self) -> list[Path]:
        return [path for path in (self.scribbles, self.truth, self.read_options.mask) if path]

    @cached_property
    def scan(self) -> tuple[list[Path], list[Problem]]:
        images, skipped = scan_images(self.paths, exclude=self.annotation_paths)
        return images, [Problem(path, "skipped", reason) for path, reason in skipped]

    @property
    def image_paths(self) -> list[Path]:
        return self.scan[0]

    @property
    def skipped_files(self) -> list[Problem]:
        return self.scan[1]

    @cached_property
    def scribble_paths(self) -> dict[Path, Path]:
        if self.scribbles is None:
            return {}
        return match_annotations(self.image_paths, self.scribbles, "scribbles")

    @cached_property
    def truth_paths(self) -> dict[Path, Path]:
        return match_annotations(self.image_paths, self.truth, "truth") if self.truth else {}

    @cached_property
    def unmatched_files(self) -> list[Problem]:
        images = set(self.image_paths)
        directories = (self.scribbles, self.scribble_paths), (self.truth, self.truth_paths)
        return [
            Problem(file, "unmatched", reason)
            for directory, matches in directories
            if directory is not None
            for file, reason in find_unmatched(directory, matches)
            if file not in images  # The annotations may be in the directory of the images.
        ]

    @cached_property
    def ground_truth(self) -> GroundTruth:
        label_map = None if self.truth_labels is None else parse_label_map(self.truth_labels)
        return GroundTruth(self.truth_paths, label_map)

    @cached_property
    def training_views(self) -> list[TrainingView]:
        options = self.read_options.resolve_masks(self.image_paths)
        return plan_training(self.scribble_paths, options)

    @cached_property
    def output_files(self) -> dict[str, Path]:
        """The path of each role if `output` names a file; empty if it names a directory."""
        output = self.output
        if output is None or output.suffix.lower() not in _FILE_SUFFIXES or output.is_dir():
            return {}
        validate_suffix(output, "labels", ".png", ".tif", ".geojson", *TIFF_SUFFIXES)
        is_polygons = is_geojson(output)
        fields = {"stem": output.stem, "suffix": ".tif" if is_polygons else output.suffix}
        files = {"polygons" if is_polygons else "labels": output}
        for role, path in ({"overlays": ""} | self.extra_outputs).items():
            default_path = output.with_name(_DEFAULT_FILE_NAMES[role].format(**fields))
            files.setdefault(role, Path(path) if path else default_path)
        return files

    @cached_property
    def is_direct(self) -> bool:
        """Whether one image is segmented from its own scribbles, rather than through a model."""
        if not (self.output_files and self.scribbles and len(self.training_views) == 1):
            return False
        (view,) = self.training_views
        is_large = view.is_windowed and view.pixel_count > MAX_UNTILED_PIXEL_COUNT
        is_stack = view.read_options.page != self.read_options.page
        return not is_stack and (self.needs_scribbles or not is_large)

    @property
    def needs_scribbles(self) -> bool:
        return self.connected or self.method != "extended"

    def _validate_options(self) -> None:
        if (self.scribbles is None) == (self.model is None):
            raise TopotexError("expected either --scribbles or --model, but not both")
        if self.model is not None and (self.scale is not None or self.save_model is not None):
            raise TopotexError("--scale and --save-model apply to training: they need --scribbles")
        if self.output is None and (self.save_model is None or self.truth or self.extra_outputs):
            raise TopotexError("-o is required: it names the label file or the output directory")
        if self.truth_labels is not None and self.truth is None:
            raise TopotexError("--truth-labels needs --truth")
        if self.output_files and len(self.image_paths) > 1:
            image_count = len(self.image_paths)
            raise TopotexError(f"there are {image_count} images, so -o must name a directory")
        if self.needs_scribbles and not self.is_direct:
            raise TopotexError(
                "--method and --connected apply to one image or page with its own scribbles: "
                "pass --scribbles FILE, and a file for -o"
            )
        self.ground_truth  # noqa: B018 (parses --truth-labels)

    def _validate_paths(self) -> None:
        """Raise if an output would replace an input or a file of another kind."""
        files = self.output_files
        if self.output and not files:
            validate_output_directory(self.output)
        validate_image_path(files.get("uncertainty"))
        validate_suffix(files.get("probabilities"), "probabilities", *TIFF_SUFFIXES)
        validate_suffix(files.get("polygons"), "polygons", ".geojson")
        for role, path in self.extra_outputs.items() if self.output and not files else ():
            if path and self.output and Path(path).absolute() != (self.output / role).absolute():
                option = "--geojson" if role == "polygons" else f"--{role}"
                raise TopotexError(
                    f"a batch writes {option} to {self.output / role}: omit the value {path}"
                )
        kinds = [
            (path, "GeoJSON" if role == "polygons" else "image") for role, path in files.items()
        ]
        inputs = [*self.image_paths, *self.scribble_paths.values(), *self.truth_paths.values()]
        masks = {
            options.mask for options in self.read_options.resolve_masks(self.image_paths).values()
        }
        validate_output_files(
            [*kinds, (self.save_model, "segmentation model")], [*inputs, *masks, self.model]
        )

    def _train_model(self) -> SegmentationModel:
        model = SegmentationModel(self.scale, backbone=self.backbone)
        with show_progress("Training") as progress:
            train_model(model, self.training_views, n_jobs=self.n_jobs, progress=progress)
        if self.save_model is not None:
            model.save(self.save_model)
            counts = f"{len(model.classes)} labels, {len(self.scribble_paths)} scribbled image(s)"
            print_status(f"wrote {self.save_model}: {counts}")
        self.summary |= summarize_training(model, self.save_model)
        return model

    def _create_job(self) -> SegmentationJob:
        return SegmentationJob(
            SegmentationModel.load(self.model, backbone=self.backbone)
            if self.model
            else self._train_model(),
            self.read_options,
            self.tile,
            match_level=self.match_level,
            probabilities="probabilities" in self.extra_outputs,
            uncertainty="uncertainty" in self.extra_outputs,
            geojson="polygons" in self.extra_outputs,
        )

    def _get_provenance(self) -> JsonObject:
        model_path = self.model or self.save_model
        return {
            "model": model_path and str(model_path.absolute()),
            "scribbles": [str(path.absolute()) for path in self.scribble_paths.values()],
        }

    def _segment_batch(self, output_directory: Path) -> BatchResult:
        job = self._create_job()
        with open_executor(self.scheduler) as executor, show_progress("Segmenting") as progress:
            batch = apply_to_files(
                job,
                self.paths,
                output_directory,
                self.n_jobs,
                executor,
                progress,
                truth=self.ground_truth,
                overwrite=self.overwrite,
                other_inputs=[
                    *self.annotation_paths,
                    *self.scribble_paths.values(),
                    self.model,
                    self.save_model,
                ],
                problems=self.unmatched_files,
                provenance=self._get_provenance(),
            )
        schema = LabelSchema.from_model(job.model)
        self.summary |= summarize_results(batch.results, batch.table, schema)
        return batch

    def _segment_file(self) -> None:
        if self.is_direct:
            if self.save_model is not None:
                self._train_model()
            result, schema = segment_from_scribbles(
                self.training_views[0],
                self.output_files,
                self.ground_truth,
                connected=self.connected,
                method=self.method,
                scale=self.scale,
                backbone=self.backbone,
                n_jobs=self.n_jobs,
            )
        else:
            job = self._create_job()
            schema = LabelSchema.from_model(job.model)
            with open_executor(self.scheduler) as executor, show_progress("Segmenting") as progress:
                result = segment_with_model(
                    job,
                    self.image_paths[0],
                    self.output_files,
                    Resources(self.n_jobs, executor, progress),
                    self.ground_truth,
                    self._get_provenance(),
                )
        self.summary |= summarize_results([result], None, schema)
