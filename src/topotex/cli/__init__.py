"""The command line.

A command is a plain function of its own name. It imports NumPy and the library only when it runs,
which keeps `--help` fast.
"""

import atexit
import gc
import sys
from importlib import import_module
from typing import Annotated

import typer

from topotex._core.errors import TopotexError
from topotex._version import __version__
from topotex.cli.common import print_status, report_compilation

# The module of each command, in the order of `--help`.
_COMMAND_MODULES = {
    "demo": "demo",
    "segment": "segmentation",
    "measure": "measure",
    "sample": "measure",
    "estimate": "measure",
    "describe": "recognition",
    "train": "recognition",
    "classify": "recognition",
    "cluster": "cluster",
    "evaluate": "evaluation",
    "index": "search",
    "search": "search",
    "remove": "search",
    "detect": "anomaly",
    "info": "info",
    "shapes": "shapes",
    "ui": "ui",
}


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"topotex {__version__}")
        raise typer.Exit


def _handle_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Find, classify and segment textures from a few examples. Start with `topotex demo`."""
    import logging

    for decoder in ("imagecodecs", "tifffile"):  # Their failures are raised as errors.
        logging.getLogger(decoder).setLevel(logging.CRITICAL)


def _create_application(command_name: str | None) -> typer.Typer:
    """Build the parser of `command_name` alone. Without a known one, only list the commands."""
    application = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    application.callback()(_handle_global_options)
    for name in [command_name] if command_name in _COMMAND_MODULES else _COMMAND_MODULES:
        module = import_module(f"{__name__}.{_COMMAND_MODULES[name]}")
        command = getattr(module, name)
        if name == command_name:
            application.command(cls=getattr(module, "COMMAND_CLASS", None))(command)
        else:
            application.command(name, help=command.__doc__)(lambda: None)
    return application


def _skip_final_collection() -> None:
    """Spare the collection of Numba's objects at exit, which takes a third of a second."""
    if "torch" not in sys.modules:  # Its extensions would report their objects as leaks.
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit: 0 on success, 1 on an error, 2 on wrong usage, 130 on Ctrl-C."""
    atexit.register(_skip_final_collection)
    if hasattr(sys.stdout, "reconfigure"):  # File names need not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    command_name = next((word for word in arguments if not word.startswith("-")), None)
    try:
        with report_compilation():
            _create_application(command_name)(arguments, prog_name="topotex")
    except TopotexError as error:
        message = str(error)
    except OSError as error:
        message = ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
    except MemoryError:
        message = "there is not enough memory: try fewer --jobs, or a smaller image"
    else:
        return
    print_status(f"error: {message}")
    sys.exit(1)
