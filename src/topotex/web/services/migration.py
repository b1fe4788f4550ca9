"""Adds to a format 1 workspace the records that say which of its outputs are current."""

from contextlib import suppress

from topotex._core.errors import TopotexError
from topotex.io.digests import DigestCache
from topotex.io.reader import ImageFile
from topotex.web.annotations import Shape
from topotex.web.project import Project
from topotex.web.services import training
from topotex.web.services.results import ResultsService
from topotex.workflows.batch.stored_results import StoredBatch, is_results_directory, read_results

_REVISIONS_NAME = "taught.json"  # Format 1: the edit count of each training image, by key.


def migrate_workspace(
    project: Project, training_service: training.TrainingService, results: ResultsService
) -> None:
    """Migrate the journals, the model and the results. Each step is skipped once it is done."""
    _add_stroke_shapes(project)
    revisions = project.workspace.read_json(_REVISIONS_NAME)
    if revisions is None or project.workspace.read_json(training.RECORD_NAME) is not None:
        return
    journals, pages = project.scribbles.journals, project.scribbles.list_scribbled_pages()
    keys = {*(key for key, _ in pages), *filter(project.directory.has_image, revisions)}
    is_current = all(len(journals.read_edits(key)) == revisions.get(key) for key in keys)
    is_current &= project.settings.backbone is None
    training_service.record_signature(training_service.compute_signature() if is_current else "")
    if is_current and is_results_directory(results.directory):
        project.directory.rescan_images()
        batch = read_results(results.directory)
        with suppress(TopotexError, OSError):
            if _is_batch_current(project, batch):
                results.record_batch(project.describe_inputs(), None, batch)


def _add_stroke_shapes(project: Project) -> None:
    """Store in each edit the shape of the exported scribbles, which is the one it was made on."""
    scribbles = project.scribbles
    for key in scribbles.journals.list_keys():
        edits = scribbles.journals.read_edits(key)
        if all(edit.shape for edit in edits):
            continue
        shape: Shape | None
        try:
            with ImageFile(scribbles.get_export_path(key)) as file:
                shape = file.get_page_info().shape
        except TopotexError:
            shape = project.directory.find_shape(key, project.settings.format_1_page)
        if shape is None:
            continue
        scribbles.journals.get_journal(key).replace_entries(
            edit.model_copy(update={"shape": edit.shape or shape}) for edit in edits
        )


def _is_batch_current(project: Project, batch: StoredBatch) -> bool:
    """Return whether `batch` has one result for each image, from the present model and settings."""
    digests, root = DigestCache(), project.directory.root
    expected_settings = project.settings.serialize_settings()
    expected_settings["model"] = digests.find_digest(project.workspace.model_path)
    page = project.settings.read_options.page

    def has_data_bar(name: str) -> bool:  # Format 1 counted its pixels.
        with ImageFile(root / name) as file:
            return expected_settings["mask_data_bar"] and file.count_data_bar_rows(page) > 0

    return len(batch.current_results) == len(project.directory.keys) and all(
        result.record.input_digests[0] == digests.find_digest(root / result.name)
        and not has_data_bar(result.name)
        and all(
            result.settings.get(name) == expected_settings[name]
            for name in ("model", "mask", "page", "channel", "pixel_size")
        )
        for result in batch.current_results
    )
