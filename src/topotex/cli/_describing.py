"""Helpers of the commands that describe image files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from topotex.cli.common import open_executor, print_status, report_skipped, show_progress

if TYPE_CHECKING:
    from topotex.features.image.files import DescriptionJob
    from topotex.io.read_options import ReadOptions

Method = Annotated[str, typer.Option(metavar="NAME", help="extended, or the paper's si or ai.")]
StoredBackbone = Annotated[
    str | None,
    typer.Option(metavar="MODEL", help="Another location of the stored backbone's weights."),
]


def discover_images(paths: list[Path], mask: Path | None) -> list[Path]:
    """Return the images at or below `paths`, except masks, and name the skipped files."""
    from topotex.io.discovery import scan_images

    images, skipped = scan_images(paths, [mask] if mask else [])
    report_skipped(skipped)
    return images


@contextmanager
def open_description_job(
    title: str, read_options: ReadOptions, n_jobs: int, scheduler: str | None
) -> Iterator[DescriptionJob]:
    """Yield a job with an executor and a progress bar. Afterwards, report masked data bars."""
    from topotex.features.image.files import DescriptionJob

    data_bar_paths: list[Path] = []
    with open_executor(scheduler) as executor, show_progress(title) as progress:
        yield DescriptionJob(read_options, n_jobs, executor, progress, data_bar_paths.append)
    report_data_bars(len(data_bar_paths))


def report_data_bars(image_count: int) -> None:
    """Say that the data bars of `image_count` images were excluded, if there were any."""
    if image_count:
        print_status(
            f"excluded the data bar of {format_image_count(image_count)}; "
            "--keep-data-bar includes it"
        )


def format_image_count(count: int) -> str:
    """Return `count` with the noun "image"."""
    return f"{count} image" + "s" * (count != 1)
