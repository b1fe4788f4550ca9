"""Write the output files of a segmentation, given their paths by role.

The roles are "labels", "overlays", "probabilities", "uncertainty" and "polygons".
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from topotex._core.arrays import Array
from topotex.io.colors import Color
from topotex.io.image import Image
from topotex.io.labels import TIFF_SUFFIXES, open_label_writer, write_labels
from topotex.io.page_info import PageInfo
from topotex.io.pixel_grid import PixelGrid
from topotex.io.probabilities import open_probability_writer, write_probabilities
from topotex.reporting.overlays import write_image, write_overlay
from topotex.segmentation.model import SegmentationModel

type OutputPaths = Mapping[str, Path]


class LabelSchema(NamedTuple):
    """The label values of a segmentation, and the names and colors of those that have one."""

    classes: list[int]
    names: dict[int, str]
    colors: dict[int, Color]

    @classmethod
    def from_model(cls, model: SegmentationModel) -> Self:
        return cls(model.classes.tolist(), model.label_names, model.label_colors)

    def list_band_names(self) -> list[str]:
        return [self.names.get(label, f"label {label}") for label in self.classes]


class LabelMaps(NamedTuple):
    """The per-pixel results of an image, a page or a tile."""

    labels: Array
    probabilities: Array | None = None
    uncertainty: Array | None = None  # From 0 to 1.


def write_outputs(outputs: OutputPaths, image: Image, maps: LabelMaps, schema: LabelSchema) -> None:
    """Write the results of one image that is in memory."""
    names, colors = schema.names, schema.colors
    if "polygons" in outputs:
        from topotex.io.geojson_writer import write_geojson

        grid = PixelGrid.from_image(image)
        write_geojson(outputs["polygons"], maps.labels, grid, names=names, colors=colors)
    if "probabilities" in outputs and maps.probabilities is not None:
        band_names = schema.list_band_names()
        write_probabilities(outputs["probabilities"], maps.probabilities, image, names=band_names)
    if "uncertainty" in outputs and maps.uncertainty is not None:
        path, levels = outputs["uncertainty"], _quantize_uncertainty(maps.uncertainty)
        if path.suffix.lower() in TIFF_SUFFIXES:
            from topotex.io.formats.tiff_writer import open_tiff_writer

            pages = [PageInfo(image.shape, image.calibration)]
            with open_tiff_writer(path, pages, np.uint8) as append_page:
                append_page(levels)
        else:
            write_image(path, levels)
    if "labels" in outputs:
        write_labels(outputs["labels"], maps.labels, image, names=names, colors=colors)
    write_overlay(outputs["overlays"], image, maps.labels, colors)


def stream_outputs(
    outputs: OutputPaths,
    pages: Sequence[PageInfo],
    parts: Iterable[tuple[LabelMaps, PixelGrid]],
    schema: LabelSchema,
    tile_size: int | None = None,
) -> None:
    """Write all outputs but the overlay from `parts`: pages, or tiles in row-major order."""
    from topotex.io.formats.tiff_writer import open_tiff_writer

    names, colors = schema.names, schema.colors
    dtype = np.min_scalar_type(max(schema.classes))
    openers: dict[str, Callable[[Path], AbstractContextManager[Callable[[Array], None]]]] = {
        "labels": lambda path: open_label_writer(
            path, pages, dtype, tile_size=tile_size, names=names, colors=colors
        ),
        "probabilities": lambda path: open_probability_writer(
            path, pages, schema.list_band_names(), tile_size
        ),
        "uncertainty": lambda path: open_tiff_writer(path, pages, np.uint8, tile_size=tile_size),
    }
    with ExitStack() as stack:
        writers = {
            role: stack.enter_context(open_writer(outputs[role]))
            for role, open_writer in openers.items()
            if role in outputs
        }

        def append_parts() -> Iterator[tuple[Array, PixelGrid]]:
            for maps, grid in parts:
                for role, append_array in writers.items():
                    array = getattr(maps, role)
                    append_array(_quantize_uncertainty(array) if role == "uncertainty" else array)
                yield maps.labels, grid

        if "polygons" in outputs:
            from topotex.io.geojson_writer import write_geojson_parts

            write_geojson_parts(outputs["polygons"], append_parts(), names=names, colors=colors)
        else:
            deque(append_parts(), maxlen=0)


def _quantize_uncertainty(uncertainty: Array) -> Array:
    return (255 * uncertainty).astype(np.uint8)
