"""Files that are built from a batch for download."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from topotex._core.arrays import Array
from topotex.io.geojson_writer import write_geojson_parts
from topotex.io.labels import read_labels
from topotex.io.lazy_image import LazyImage
from topotex.io.pixel_grid import PixelGrid
from topotex.web.responses import write_archive
from topotex.workflows.batch.stored_results import StoredBatch, StoredResult


def write_results_archive(batch: StoredBatch, path: Path) -> None:
    """Write a zip file of the summary files and of the files of the current results only."""
    result_files = (file for result in batch.current_results for file in result.files.values())
    write_archive(path, batch.directory, [*batch.files.values(), *result_files])


def write_geojson_archive(batch: StoredBatch, path: Path) -> None:
    """Write a zip file with the polygons of each current result."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for result in batch.current_results:
            parts, names, colors = _iterate_pages(result), result.label_names, result.label_colors
            output_path = directory / f"{result.record.stem}.geojson"
            write_geojson_parts(output_path, parts, names=names, colors=colors)
        write_archive(path, directory, sorted(directory.rglob("*.geojson")))


def _iterate_pages(result: StoredResult) -> Iterator[tuple[Array, PixelGrid]]:
    assert result.image is not None
    for row_index in range(len(result.rows)):
        options = replace(result.get_read_options(row_index), mask=None)
        grid = PixelGrid.from_image(LazyImage.open_file(result.image, options))
        yield read_labels(result.files["labels"], row_index).labels, grid
