"""Application state, injected into route handlers through `AppStateDependency`."""

from pathlib import Path
from typing import Annotated

from fastapi import Depends, Query, Request

from topotex.features.backbone import Backbone
from topotex.io.read_options import ReadOptions
from topotex.web.images import PageReference
from topotex.web.jobs import Job, JobRunner
from topotex.web.project import Project
from topotex.web.services.classification import ClassificationService
from topotex.web.services.indexing import IndexService
from topotex.web.services.migration import migrate_workspace
from topotex.web.services.objects import ObjectService
from topotex.web.services.point_counts import PointCountService
from topotex.web.services.preview import PreviewService
from topotex.web.services.results import ResultsService
from topotex.web.services.training import TrainingService


class AppState(Project):
    """A project with its services and jobs."""

    def __init__(
        self,
        image_directory: Path,
        workspace_directory: Path | None = None,
        read_options: ReadOptions | None = None,
        backbone: Backbone | None = None,
    ) -> None:
        super().__init__(
            image_directory, workspace_directory, read_options or ReadOptions(), backbone
        )
        self.jobs = JobRunner(self.workspace, self.directory.get_relative_name)
        self.training = TrainingService(self)
        self.labels = self.training.labels
        self.preview = PreviewService(self, self.training)
        self.results = ResultsService(self, self.training)
        self.objects = ObjectService(self.workspace, self.results)
        self.point_counts = PointCountService(self.workspace, self.results)
        self.classification = ClassificationService(self)
        self.index = IndexService(self)
        migrate_workspace(self, self.training, self.results)
        self.scribbles.schedule_outdated_exports(self.labels)
        self.directory.start_scan()

    def update_results(self, job: Job) -> str:
        """Run the batch. If only names or colors have changed, the objects stay measured."""
        self.point_counts.archive_count()
        is_measured = self.objects.get_id() and (self.results.get_status() or {}).get("is_current")
        summary = self.objects.read_summary() if is_measured else None
        message = self.results.run_batch(job)
        if summary:
            self.objects.measure_objects(job, summary["split_touching"])
        return message

    def export_label_names(self) -> bool:
        """Write the present names and colors into the files of current results, if they differ."""
        status = self.results.get_status()
        if not status or not status["is_current"] or status["has_current_labels"]:
            return False
        self.jobs.run_job("segment", self.update_results)
        return True


async def _get_app_state(request: Request) -> AppState:
    return request.app.state.app_state  # type: ignore[no-any-return]


AppStateDependency = Annotated[AppState, Depends(_get_app_state)]


async def _get_page_reference(
    state: AppStateDependency, key: str, page: Annotated[int | None, Query(ge=0)] = None
) -> PageReference:
    return PageReference(key, (state.settings.read_options.page or 0) if page is None else page)


PageDependency = Annotated[PageReference, Depends(_get_page_reference)]
