"""Render self-contained HTML reports from the templates in this directory."""

import base64
import io
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
import PIL.Image

from topotex._core.arrays import Array
from topotex.io.atomic import write_atomically
from topotex.io.discovery import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEFAULT_IMAGE_SIDE = 512  # Pixels.
_JPEG_QUALITY = 88  # Out of 100.
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_html(path: PathLike, template_name: str, /, **context: object) -> None:
    """Render a template, escaping every value in `context`, and write it atomically."""
    document = _TEMPLATES.get_template(template_name).render(context)
    with write_atomically(path) as temporary:
        temporary.write_text(document, encoding="utf-8", errors="backslashreplace")


def encode_image_uri(rgb: Array, longest_side: int = _DEFAULT_IMAGE_SIDE) -> str:
    """Return uint8 pixels as a JPEG data URI, downsampled to at most `longest_side`."""
    thumbnail = PIL.Image.fromarray(rgb)
    thumbnail.thumbnail((longest_side, longest_side), PIL.Image.Resampling.LANCZOS)
    buffer = io.BytesIO()
    thumbnail.convert("RGB").save(buffer, "JPEG", quality=_JPEG_QUALITY, subsampling=0)
    return _format_data_uri(buffer, "image/jpeg")


def encode_figure_uri(figure: Figure) -> str:
    """Return a Matplotlib figure as a PNG data URI."""
    figure.savefig(buffer := io.BytesIO(), format="png")
    return _format_data_uri(buffer, "image/png")


def _format_data_uri(buffer: io.BytesIO, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(buffer.getvalue()).decode()}"
