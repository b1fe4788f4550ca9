"""Low-level access to a TIFF file: regions of one IFD, and detection of truncation."""

import logging
import operator
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import product
from typing import Any

import numpy as np
import tifffile

from topotex._core.arrays import Array
from topotex.io.raster import Box, get_box_shape

_MAX_TRAILING_FRACTION = 0.5  # Of a page's size, taken by the tags that follow its data.
_OLYMPUS_VOLUME_OFFSET = 8  # Bytes; the offset of the root list of fields.
_OLYMPUS_INLINE_FLAG = 1 << 30  # In a field's type: its size member is its value.
_SEGMENT_BUFFER_SIZE = 1 << 24  # Bytes of compressed segments that are read at once.

_is_reading = ContextVar("is_reading", default=False)
logging.getLogger("tifffile").addFilter(lambda _: not _is_reading.get())


@contextmanager
def suppress_tifffile_log() -> Iterator[None]:
    """Drop tifffile's log records in this thread. The reader raises for those that matter."""
    token = _is_reading.set(True)
    try:
        yield
    finally:
        _is_reading.reset(token)


def read_tag_bytes(tag: Any) -> bytes:
    """Return the stored value of a tifffile tag, without parsing it."""
    tag.parent.filehandle.seek(tag.valueoffset)
    return bytes(tag.parent.filehandle.read(tag.valuebytecount))


def read_ifd_region(page: Any, box: Box | None) -> Array:
    """Decode a region of a tifffile page or frame, with the axes of the page.

    Only the tiles or strips that intersect `box` are read. tifffile's Zarr store does the same,
    at the cost of importing Zarr and of an event loop round trip for each segment.
    """
    handle, keyframe = page.parent.filehandle, page.keyframe
    was_closed = handle.closed  # The other files of a multi-file series are kept closed.
    handle.open()
    try:
        _validate_data_extent(page)
        if box is None:
            return np.asarray(page.asarray())
        rows, columns = box
        plane_count, depth, _, _, sample_count = keyframe.shaped
        height, width = get_box_shape(box)
        shape = plane_count, depth, height, width, sample_count
        region = np.full(shape, keyframe.fillvalue, keyframe.dtype)
        for segment, (plane, z, top, left, _), _ in _decode_segments(page, box):
            if segment is not None:
                top, left = top - rows.start, left - columns.start
                segment = segment[: depth - z, max(-top, 0) : height - top]
                segment = segment[:, :, max(-left, 0) : width - left]
                target = region[plane, z:, max(top, 0) :, max(left, 0) :]
                target[tuple(map(slice, segment.shape))] = segment
        sizes = keyframe.sizes.values()
        lengths = {"Y": height, "X": width}
        return region.reshape(list(map(lengths.get, keyframe.axes, sizes, strict=True)))
    finally:
        if was_closed:
            handle.close()


def _decode_segments(page: Any, box: Box) -> Iterator[Any]:
    keyframe = page.keyframe
    _, _, height, width, _ = keyframe.shaped
    segment_height = keyframe.tilelength or min(keyframe.rowsperstrip, height)
    segment_width = keyframe.tilewidth or width
    row_count, column_count = -(-height // segment_height), -(-width // segment_width)
    rows, columns = box
    indices = [
        (layer * row_count + row) * column_count + column
        for layer, row, column in product(
            range(len(page.dataoffsets) // (row_count * column_count)),
            range(rows.start // segment_height, -(-rows.stop // segment_height)),
            range(columns.start // segment_width, -(-columns.stop // segment_width)),
        )
    ]
    offsets = [page.dataoffsets[index] for index in indices]
    sizes = [page.databytecounts[index] for index in indices]
    for data, index in page.parent.filehandle.read_segments(
        offsets, sizes, indices, buffersize=_SEGMENT_BUFFER_SIZE
    ):
        yield keyframe.decode(
            data, index, jpegtables=page.jpegtables, jpegheader=keyframe.jpegheader
        )


def validate_file_length(file: Any) -> None:
    """Raise if the file is truncated. tifffile would drop the missing pages and tags."""
    handle, layout = file.filehandle, file.tiff
    series_list = file.series
    if not series_list:
        raise EOFError("it has no image")
    first = series_list[0]
    if first.kind == "imagej" and first.dataoffset is not None:
        # ImageJ writes only the first IFD of a stack above 4 GB correctly.
        if first.dataoffset + first.nbytes > handle.size:
            raise EOFError("the stack extends beyond the end of the file")
        return
    if file.is_imagej and first.kind != "imagej" and len(file.pages) == 1:
        # A page that was extracted from a stack keeps the description, but has no further data.
        trailing_size = handle.size - first.keyframe.dataoffsets[0] - first.nbytes
        has_further_data = trailing_size > _MAX_TRAILING_FRACTION * first.nbytes
        if file.imagej_metadata.get("images", 1) > 1 and has_further_data:
            raise EOFError("the stack extends beyond the end of the file")
    if not file.is_ndpi:  # NDPI stores the upper bits of its offsets elsewhere.
        handle.seek(file.pages.next_page_offset)
        (next_offset,) = struct.unpack(layout.offsetformat, handle.read(layout.offsetsize))
        if next_offset + layout.tagnosize + layout.tagsize > handle.size:
            raise EOFError("a page lies beyond the end of the file")
    _validate_olympus_fields(handle)
    for series in series_list:
        for level in series.levels:
            if level.keyframe.parent is file:
                _validate_tags(level.keyframe)
            if (last_page := level[-1]) is not None and last_page.parent is file:
                _validate_data_extent(last_page)


def _validate_olympus_fields(handle: Any) -> None:
    """Check the linked fields that Olympus software stores outside the IFDs, if there are any."""
    volume_offset = _OLYMPUS_VOLUME_OFFSET
    handle.seek(volume_offset)
    while (header := handle.read(16)).startswith(b"\x18\0IS"):
        offset = int.from_bytes(header[8:], "little")
        while offset:
            handle.seek(volume_offset + offset)
            field_type, _, next_offset, size = struct.unpack("<4I", handle.read(16))
            if not field_type & _OLYMPUS_INLINE_FLAG and handle.tell() + size > handle.size:
                raise EOFError("the Olympus metadata extends beyond the end of the file")
            offset = next_offset if next_offset > offset else 0
        volume_offset = handle.tell()  # The last field may be a nested volume.


def _validate_tags(page: Any) -> None:
    handle, layout = page.parent.filehandle, page.parent.tiff
    handle.seek(page.offset)
    (tag_count,) = struct.unpack(layout.tagnoformat, handle.read(layout.tagnosize))
    for index in range(tag_count) if tag_count > len(page.tags) else ():
        offset = page.offset + layout.tagnosize + index * layout.tagsize
        tag = tifffile.TiffTag.fromfile(page.parent, offset=offset, validate=False)
        is_known_type = tag.dtype in tifffile.TIFF.DATA_FORMATS
        if is_known_type and tag.valueoffset + tag.valuebytecount > handle.size:
            raise EOFError(f"tag {tag.code} extends beyond the end of the file")


def _validate_data_extent(page: Any) -> None:
    if page.is_contiguous:
        end = page.dataoffsets[0] + page.nbytes
    else:
        end = max(map(operator.add, page.dataoffsets, page.databytecounts, strict=False), default=0)
    if end > page.parent.filehandle.size:
        raise EOFError("the pixel data extends beyond the end of the file")
