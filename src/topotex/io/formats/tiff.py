"""TIFF files and the formats built on TIFF, read with tifffile."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import numpy as np
import tifffile

from topotex._core.arrays import MAX_CHANNEL_COUNT, Array
from topotex._core.errors import TopotexError
from topotex.io.formats import tiff_color, tiff_metadata
from topotex.io.formats.geotiff import read_geotiff_calibration
from topotex.io.formats.label_metadata import parse_label_metadata
from topotex.io.formats.ome import OmeMetadata, read_ome_calibration, read_physical_size
from topotex.io.formats.series import PlaneIndex, Series, move_channels_last
from topotex.io.formats.tiff_data import (
    read_ifd_region,
    suppress_tifffile_log,
    validate_file_length,
)
from topotex.io.raster import Box, Calibration, Raster
from topotex.io.units import SECONDS_PER_UNIT

_PREVIEW_NAMES = {"Thumbnail", "Label", "Macro", "Overview", "label image", "macro image"}
_PREVIEW_NAMES_BY_KIND = {"bif": {"Probability", "Unknown"}, "ndpi": {"Map"}, "philips": {"Other"}}
_FORMAT_NAMES = {
    "bif": "Ventana TIFF", "geotiff": "GeoTIFF", "imagej": "ImageJ TIFF", "lsm": "Zeiss LSM",
    "ndpi": "Hamamatsu NDPI", "ome": "OME-TIFF", "qpi": "Akoya QPTIFF", "scn": "Leica SCN",
    "svs": "Aperio SVS",
}  # fmt: skip
_ORIENTATION_TAG, _XMP_TAG, _OLYMPUS_TAG = 274, 700, 33560
_MASK_ROW_COUNT = 512  # Rows of a mask band that are decoded at once to downsample it.
_ALPHA_WINDOW_SIZE = 256  # Pixels; side of the windows in which an ambiguous band is sampled.


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    """Open the series of a TIFF file, excluding previews and masks."""
    with ExitStack() as stack:
        with suppress_tifffile_log():
            # Micro-Manager's own index would join the positions of all files in the directory.
            open_file = partial(tifffile.TiffFile, path, is_mmstack=False)
            file, ome = stack.enter_context(open_file()), None
            with suppress(ParseError):
                ome = OmeMetadata(path, xml) if (xml := file.ome_metadata) else None
            if ome and ome.is_multifile:
                file = stack.enter_context(open_file(omexml=ome.serialize_xml()))
            validate_file_length(file)
            masks = [series for series in file.series if series.keyframe.is_mask]
            if (mask_path := path.with_name(f"{path.name}.msk")).is_file():
                masks = list(stack.enter_context(tifffile.TiffFile(mask_path)).series)
            series_list: list[Series] = [
                TiffSeries(file, series, masks, ome.find_pixels(index, series) if ome else None)
                for index, series in _select_images(file)
            ]
            if path.suffix.lower() == ".bif":
                _validate_tile_overlap(file.series[0].keyframe)
        yield series_list


def _select_images(file: Any) -> list[tuple[int, Any]]:
    images = [
        (index, series)
        for index, series in enumerate(file.series)
        if not (series.keyframe.is_reduced or series.keyframe.is_mask)
        and series.name not in _PREVIEW_NAMES | _PREVIEW_NAMES_BY_KIND.get(series.kind, set())
    ]
    # Olympus software precedes the measured data with an 8-bit rendering of it.
    measured = [image for image in images if _OLYMPUS_TAG in image[1].keyframe.tags]
    return measured or images or [(0, file.series[0])]


def _validate_tile_overlap(page: Any) -> None:
    if re.search(r"Overlap[XY]=\W-?[1-9]", str(page.tags.valueof(_XMP_TAG))):
        raise TopotexError("its tiles overlap and need stitching: export it as TIFF or OME-TIFF")


class TiffSeries(Series):
    """A tifffile series, with its pyramid levels and GDAL mask bands."""

    supports_regions = supports_sidecars = True

    def __init__(self, file: Any, series: Any, masks: list[Any], pixels: Element | None) -> None:
        self._file, self._series, self._page = file, series, series.keyframe
        self._masks = [level for mask in masks for level in mask.levels]
        self.format_name = _FORMAT_NAMES.get(series.kind, "TIFF")
        self.name, self.axes, self.shape = series.name, series.axes, series.shape
        self.orientation = self._page.tags.valueof(_ORIENTATION_TAG, 1)
        if (series.kind, series.axes) == ("shaped", "QYX"):
            # tifffile stores an (H, W, 5) array as H pages of shape (W, 5).
            height, width, depth = series.shape
            if depth <= MAX_CHANNEL_COUNT and depth < min(height, width):
                self.axes = "YXS"
        self._read_metadata(pixels if series.kind == "ome" else None)
        if series.kind == "ome" and self.page_count > 1:
            self._restrict_to_stored_pages()

    def _read_metadata(self, pixels: Element | None) -> None:
        page, shape = self._page, self.get_plane_shape(self.shape)
        self.channel_names, label_metadata = tiff_metadata.read_gdal_items(page)
        map_calibration = read_geotiff_calibration(page, shape)
        calibrations = [map_calibration]
        if pixels is not None:
            calibrations.append(read_ome_calibration(pixels))
            self.channel_names = [channel.get("Name") for channel in pixels.iterfind("{*}Channel")]
            self.page_steps = {"Z": read_physical_size(pixels, "Z")}
            if "T" in self.axes:
                unit = SECONDS_PER_UNIT.get(self._series.coord_units.get("T", ""), 0)
                self.page_steps["T"] = self._series.coord_scales.get("T", 0) * unit
        elif self._series.kind == "qpi" and "C" in self.axes:
            names = (re.search("<Name>(.*?)</Name>", ifd.description) for ifd in self._series)
            self.channel_names = [name and name[1] for name in names]
        if vendor := tiff_metadata.read_vendor_metadata(self._file, self._series, shape):
            calibrations.append(vendor.calibration)
            self.data_bar = vendor.data_bar
        imagej = self._file.imagej_metadata or {}
        if imagej and pixels is None:
            self.channel_names = self.channel_names or tiff_metadata.get_imagej_channel_names(
                imagej
            )
            self.page_steps = tiff_metadata.get_imagej_page_steps(imagej)
        if "unit" in imagej:
            calibrations.append(tiff_metadata.read_imagej_calibration(imagej, page))
        elif pixels is None and vendor is None:
            calibrations.append(tiff_metadata.read_resolution(page))
        if label_metadata is not None:
            self.label_names, self.calibration = parse_label_metadata(
                label_metadata, map_calibration
            )
        else:
            self.calibration = next((item for item in calibrations if item.source), Calibration())

    def _restrict_to_stored_pages(self) -> None:
        """Omit the slices and time points that are stored in other files, or were not acquired."""
        is_stored = np.array([ifd is not None for ifd in self._series])
        indices = np.nonzero(is_stored.reshape(self.shape[: -self._page.ndim]))
        self.page_positions = {
            axis: np.unique(indices[axis]).tolist() for axis in self.page_positions
        }
        del self.page_count

    def get_level_shapes(self) -> list[tuple[int, int]]:
        return [self.get_plane_shape(level.shape) for level in self._series.levels]

    def read_raster(self, index: PlaneIndex, box: Box | None, level: int) -> Raster:
        with suppress_tifffile_log():
            series, page = self._series.levels[level], self._page
            values, opacity = self._split_alpha(self._read_values(series, index, box), index, box)
            if (no_data := page.tags.valueof(tiff_color.NO_DATA_TAG)) is not None:
                is_valid = tiff_color.compute_valid_mask(values, no_data)
                opacity = is_valid if opacity is None else opacity * is_valid
            if (mask := self._read_mask_band(series, box)) is not None:
                opacity = mask if opacity is None else opacity * mask
            palette = None
            if page.photometric == tifffile.PHOTOMETRIC.PALETTE:
                is_imagej = self._file.is_imagej and self.label_names is None
                palette = tiff_color.read_palette(page, is_imagej=is_imagej)
                values = values.astype(np.uint8) if values.dtype == bool else values
            else:
                values = tiff_color.convert_photometric(values, page)
            is_lossy = page.compression in tiff_color.JPEG_COMPRESSIONS
            return Raster(values, opacity, palette, lossy=is_lossy)

    def _read_mask_band(self, series: Any, box: Box | None) -> Array | None:
        """Read `box` of the mask band of a level, sampling a finer band if the level has none."""
        shape = self.get_plane_shape(series.shape)
        masks = [m for m in self._masks if m.ndim == 2 and min(np.subtract(m.shape, shape)) >= 0]
        if not masks:
            return None
        mask = min(masks, key=lambda mask: mask.size)
        if mask.shape == shape:
            return np.asarray(read_ifd_region(mask.keyframe, box) != 0)
        rows, columns = (
            ((np.arange(size)[span] + 0.5) * mask_size / size).astype(int)
            for span, size, mask_size in zip(box or np.s_[:, :], shape, mask.shape, strict=True)
        )
        bands = []
        for band_rows in np.split(rows, np.flatnonzero(np.diff(rows // _MASK_ROW_COUNT)) + 1):
            band_box = slice(band_rows[0], band_rows[-1] + 1), slice(columns[0], columns[-1] + 1)
            band = read_ifd_region(mask.keyframe, band_box)
            bands.append(band[np.ix_(band_rows - band_rows[0], columns - columns[0])] != 0)
        return np.concatenate(bands)

    def _read_values(self, series: Any, index: PlaneIndex, box: Box | None) -> Array:
        """Read the stored samples of one plane of a level."""
        page = series.keyframe
        if (
            box is None
            and not index
            and not series.is_multifile
            and all(ifd is not None for ifd in series)
        ):
            return move_channels_last(series.asarray(), self.axes)
        outer_count = series.ndim - page.ndim
        has_ifd_per_plane = (
            not series.is_truncated
            and series.shape[outer_count:] == page.shape
            and self.axes.find("Y") == outer_count + page.axes.index("Y")
        )
        # A memory map avoids reading whole rows of a wide, uncompressed image.
        is_mappable = not series.is_multifile and (box is not None or not has_ifd_per_plane)
        if is_mappable and series.dataoffset is not None:
            dtype = series.dtype.newbyteorder(self._file.byteorder)
            arguments = dtype, series.shape, series.dataoffset
            map_array = partial(page.parent.filehandle.memmap_array, *arguments)
            return self.slice_memory_map(map_array, index, box)
        if not has_ifd_per_plane:
            return self.slice_array(series.asarray(), index, box)
        outer_positions = [
            [index[axis]] if axis in index else range(series.shape[axis])
            for axis in range(outer_count)
        ]
        inner_key = tuple(index.get(axis, slice(None)) for axis in range(outer_count, series.ndim))
        planes = []
        for position in product(*outer_positions):
            ifd_index = np.ravel_multi_index([*position, 0], [*series.shape[:outer_count], 1])
            if (ifd := series[int(ifd_index)]) is None:
                raise TopotexError("one of its planes is missing: copy all files of the data set")
            planes.append(read_ifd_region(ifd, box)[inner_key])
        inner_axes = self.get_plane_axes(index)[-planes[0].ndim :]
        stacked = np.stack(planes) if len(planes) > 1 else planes[0][None]
        return move_channels_last(stacked, "C" + inner_axes)

    def _split_alpha(
        self, values: Array, index: PlaneIndex, box: Box | None
    ) -> tuple[Array, Array | None]:
        alpha_index = tiff_color.find_alpha_sample(self._page)
        if alpha_index is None or values.ndim == 2:
            return values, None
        if tiff_color.is_alpha_ambiguous(self._page):
            is_alpha = self._has_alpha if box else tiff_color.resembles_alpha(values[..., -1])
            if values.shape[2] == 4 and not is_alpha:
                return values, None
        samples = values.reshape(*values.shape[:2], -1, self._page.samplesperpixel)
        colors = move_channels_last(np.delete(samples, alpha_index, axis=3), "YXCS")
        return colors, samples[..., alpha_index].max(axis=2)

    @cached_property
    def _has_alpha(self) -> bool:
        """Whether an ambiguous fourth band is alpha, decided once so that all regions agree."""
        index = {axis: positions[0] for axis, positions in self.page_positions.items()}
        spans = [
            [
                slice(start, min(start + _ALPHA_WINDOW_SIZE, length))
                for start in range(0, length, max(length // 4, _ALPHA_WINDOW_SIZE))
            ]
            for length in self.get_plane_shape(self.shape)
        ]
        windows = [
            self._read_values(self._series, index, (rows, columns))
            for rows, columns in product(*spans)
        ]
        band = np.concatenate([window[..., -1].ravel() for window in windows])
        return tiff_color.resembles_alpha(band)
