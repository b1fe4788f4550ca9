"""The `shapes` command."""

from pathlib import Path
from typing import Annotated

import typer

from topotex.cli.common import (
    Channel,
    Json,
    KeepDataBar,
    Level,
    Page,
    Region,
    parse_read_options,
    print_json,
)


def shapes(
    path: Annotated[Path, typer.Argument(metavar="IMAGE", help="The image to draw over.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="A .png, .jpg or .tif.")
    ],
    levels: Annotated[
        int, typer.Option(metavar="N", min=2, max=256, help="Number of gray levels to draw.")
    ] = 8,
    min_area: Annotated[
        int, typer.Option(metavar="N", min=1, help="Omit shapes with fewer pixels.")
    ] = 20,
    page: Page = None,
    channel: Channel = None,
    level: Level = None,
    region: Region = None,
    keep_data_bar: KeepDataBar = False,
    as_json: Json = False,
) -> None:
    """Draw an image's level lines. Bright shapes are orange, and dark ones blue."""
    from topotex.io.output_guard import record_output_files, validate_output_files
    from topotex.reporting.level_lines import build_display_tree, draw_level_lines
    from topotex.reporting.overlays import validate_image_path, write_image

    validate_image_path(output)
    validate_output_files([(output, "image")], [path])
    options = parse_read_options(
        page, channel, None, keep_data_bar=keep_data_bar, level=level, region=region
    )
    image = options.open_image(path)
    tree = build_display_tree(image, levels, min_area)
    write_image(output, draw_level_lines(image, tree))
    record_output_files([output], {"image": path, **options.serialize()})
    if as_json:
        print_json({"output": output, "shapes": len(tree) - 1})
    else:
        print(f"wrote {output}: {len(tree) - 1} shapes")
