"""The `ui` command."""

from pathlib import Path
from typing import Annotated

import typer

from topotex.cli.common import (
    Backbone,
    Channel,
    KeepDataBar,
    Mask,
    Page,
    PixelSize,
    parse_read_options,
    print_status,
)


def ui(
    directory: Annotated[
        Path, typer.Argument(metavar="DIRECTORY", help="The directory of images.")
    ],
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port; 0 is the last one or any.")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the web UI in a browser.")] = True,
    workspace: Annotated[
        Path | None,
        typer.Option(
            metavar="DIRECTORY", help="Stores scribbles and results. [default: topotex-work]"
        ),
    ] = None,
    pixel_size: PixelSize = None,
    mask: Mask = None,
    page: Page = None,
    channel: Channel = None,
    keep_data_bar: KeepDataBar = False,
    backbone: Backbone = None,
) -> None:
    """Start the web UI to segment, measure, classify and search a directory of images."""
    from topotex.features.backbone import resolve_backbone
    from topotex.web.app import run_server
    from topotex.web.state import AppState

    def announce_url(url: str) -> None:
        print(url, flush=True)
        print_status("open this address in a browser; Ctrl-C stops the server")

    options = parse_read_options(page, channel, mask, pixel_size, keep_data_bar=keep_data_bar)
    state = AppState(
        directory, workspace, options, resolve_backbone(backbone) if backbone else None
    )
    run_server(state, port, announce_url, open_browser=browser)
