"""An HTML gallery of a query and its matches."""

from collections.abc import Sequence

from topotex._core.errors import TopotexError
from topotex._core.parallel import map_ordered
from topotex.io.discovery import PathLike
from topotex.io.image import ImageLike, as_image, open_image
from topotex.reporting.html import encode_image_uri, write_html
from topotex.reporting.overlays import render_rgb
from topotex.search.results import Match

_THUMBNAIL_SIDE = 400  # Pixels.


def write_gallery(
    path: PathLike,
    query: ImageLike,
    matches: Sequence[Match],
    name: str | None = None,
    n_jobs: int | None = -1,
) -> None:
    """Write one self-contained HTML file. An unreadable match gets a placeholder."""
    query = as_image(query)
    write_html(
        path,
        "gallery.html.jinja",
        name=name or (query.path.name if query.path else "the query"),
        query=encode_image_uri(render_rgb(query)),
        shape=query.pixels.shape,
        matches=list(zip(matches, map_ordered(_encode_thumbnail, matches, n_jobs), strict=True)),
    )


def _encode_thumbnail(match: Match) -> str | None:
    try:
        image = open_image(match.path, match.page, match.channel)
    except TopotexError:
        return None
    return encode_image_uri(render_rgb(image), _THUMBNAIL_SIDE)
