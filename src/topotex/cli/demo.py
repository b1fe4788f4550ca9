"""The `demo` command."""

from pathlib import Path
from typing import Annotated

import typer

from topotex.cli.common import print_status


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIRECTORY", help="The output directory.")
    ] = Path("topotex-demo"),
) -> None:
    """Generate sample images, process them, and write a report."""
    from topotex.demo.report import run_demo

    report_path, summary = run_demo(output, print_status)
    print(summary)
    print(f"open {report_path} in a browser")
