"""The commands `index`, `search` and `remove`."""

from pathlib import Path
from typing import Annotated

import typer

from topotex._core.errors import TopotexError
from topotex.cli._describing import StoredBackbone, format_image_count, report_data_bars
from topotex.cli.common import (
    Backbone,
    Channel,
    Jobs,
    Json,
    KeepDataBar,
    Mask,
    Page,
    Scheduler,
    open_executor,
    parse_read_options,
    print_json,
    print_status,
    report_failures,
    report_skipped,
    show_progress,
)

_Index = Annotated[Path, typer.Option("--index", "-i", metavar="FILE", help="The index file.")]


def index(
    paths: Annotated[
        list[Path], typer.Argument(metavar="DIRECTORY", help="Directories, or single images.")
    ],
    index_path: _Index,
    method: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For a new index: extended (the default), si or ai."),
    ] = None,
    backbone: Backbone = None,
    mask: Mask = None,
    page: Page = None,
    channel: Channel = None,
    keep_data_bar: Annotated[
        bool | None,
        typer.Option(
            "--keep-data-bar/--mask-data-bar",
            help="Whether an instrument's data bar counts as specimen. [default: as in the last "
            "run; at first masked]",
        ),
    ] = None,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Create or update a searchable index of images.

    Only new and changed files are described, and deleted ones are dropped. After an
    interruption, the same command resumes. The index stores --page, --channel and --mask.
    """
    from topotex.io.discovery import require_images
    from topotex.search.results import serialize_update
    from topotex.search.texture_index import TextureIndex

    read_options = parse_read_options(page, channel, mask)
    if not index_path.exists():
        require_images(paths)
    with (
        open_executor(scheduler) as executor,
        TextureIndex(index_path, method, backbone=backbone) as texture_index,
        show_progress("Indexing") as progress,
    ):
        update = texture_index.add(
            paths,
            jobs,
            executor,
            progress,
            page=page,
            channel=read_options.channel,
            mask=mask,
            mask_data_bar=None if keep_data_bar is None else not keep_data_bar,
        )
        image_count = len(texture_index)
    if as_json:
        print_json(serialize_update(update, image_count))
    else:
        print(
            f"{index_path} holds {format_image_count(image_count)}: {update.added} added, "
            f"{update.changed} changed, {update.unchanged} unchanged, {update.dropped} dropped"
        )
    report_skipped(update.skipped)
    report_data_bars(update.data_bars)
    if update.unavailable:
        print_status(
            f"kept {format_image_count(update.unavailable)} whose directory is missing or "
            "empty, as on an unmounted disk; if they were deleted, use `topotex remove`"
        )
    report_failures(update.failures)


def search(
    image: Annotated[Path, typer.Argument(metavar="IMAGE", help="The query image.")],
    index_path: _Index,
    k: Annotated[int, typer.Option("-k", metavar="N", min=1, help="Number of matches.")] = 10,
    box: Annotated[
        str | None,
        typer.Option(metavar="LEFT,TOP,WIDTH,HEIGHT", help="Search by this crop, in pixels."),
    ] = None,
    mask: Mask = None,
    rerank: Annotated[
        bool, typer.Option(help="Re-rank matches by diffusion on their neighbor graph.")
    ] = True,
    exact: Annotated[
        bool, typer.Option("--exact", help="Compare with every image, however large the index.")
    ] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a gallery of the matches.")
    ] = None,
    backbone: StoredBackbone = None,
    page: Page = None,
    channel: Channel = None,
    keep_data_bar: KeepDataBar = False,
    jobs: Jobs = -1,
    as_json: Json = False,
) -> None:
    """List the indexed images most similar to an image, best first."""
    from topotex.io.atomic import validate_suffix
    from topotex.io.output_guard import validate_output_files
    from topotex.search.results import serialize_match
    from topotex.search.texture_index import TextureIndex
    from topotex.workflows.search import is_blank, search_by_file

    crop = None if box is None else _parse_box(box)
    validate_suffix(html, "a gallery", ".html", ".htm")
    validate_output_files([(html, "report")], [image, index_path, mask])
    with TextureIndex(index_path, create=False, exact=exact, backbone=backbone) as texture_index:
        read_options = parse_read_options(page, channel, mask, keep_data_bar=keep_data_bar)
        query, matches = search_by_file(
            texture_index, image, read_options, k=k, box=crop, rerank=rerank, n_jobs=jobs
        )
    report_data_bars(int(query.data_bar_row_count > 0))
    if is_blank(query):
        print_status(f"note: the query from {image} is blank, so no match has its texture")
    if html is not None:
        from topotex.reporting.gallery import write_gallery

        write_gallery(html, query, matches, f"a crop of {image.name}" if crop else None, jobs)
        print_status(f"wrote {html}")
    if as_json:
        print_json([serialize_match(match) for match in matches])
    else:
        for match in matches:
            print(f"{match.distance:.4f}  {_relativize_path(match.path)}")
    if not matches:
        print_status(f"{index_path} holds no images: add some with `topotex index`")


def remove(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH", help="Images or directories, which need not exist any more."
        ),
    ],
    index_path: _Index,
    as_json: Json = False,
) -> None:
    """Remove images from an index. The image files are not modified."""
    from topotex.search.texture_index import TextureIndex

    with TextureIndex(index_path, create=False) as texture_index:
        removed_count, image_count = texture_index.remove(paths), len(texture_index)
    if not removed_count:
        raise TopotexError(
            f"{index_path} holds nothing at {', '.join(map(str, paths))}: see `topotex info`"
        )
    if as_json:
        print_json({"removed": removed_count, "images": image_count})
    else:
        print(f"{index_path} holds {format_image_count(image_count)}: {removed_count} removed")


def _parse_box(text: str) -> tuple[int, int, int, int]:
    try:
        left, top, width, height = map(int, text.split(","))
    except ValueError:
        raise TopotexError(
            f"--box takes left, top, width and height in pixels, as in 40,60,128,128, not {text!r}"
        ) from None
    return left, top, width, height


def _relativize_path(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
