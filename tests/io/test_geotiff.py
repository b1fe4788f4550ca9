import math
import struct

import imagecodecs
import numpy as np
import pytest
import skimage.data
import tifffile
from numpy.testing import assert_array_equal

import topotex as tx
from topotex.io.labels import read_labels, write_labels
from topotex.io.read_options import ReadOptions

SPECIMEN = skimage.data.gravel()[:384]


def write_geotiff(path, keys, *, northing=0, citation=b"|"):
    entries = [(key, 0, 1, value) for key, value in keys.items()] + [
        (1026, 34737, len(citation), 0)
    ]
    directory = np.ravel([(1, 1, 0, len(entries)), *sorted(entries)]).tolist()
    tags = [
        (33550, "d", 3, (2, 2, 0)),
        (33922, "d", 6, (0, 0, 0, 1000, northing + 384, 0)),
        (34735, "H", len(directory), directory),
        (34737, "s", 0, citation),
    ]
    tifffile.imwrite(path, SPECIMEN, extratags=tags)
    return path


@pytest.mark.parametrize(
    ("keys", "meters"),
    [
        ({1024: 1, 3072: 27700}, 2),
        ({1024: 1, 3072: 2263, 3076: 9003}, 2 * 1200 / 3937),
        ({1024: 1, 3072: 2100}, 2),
        ({1024: 1, 3072: 3349}, 1),
        ({1024: 1, 3072: 2263}, None),
        ({1024: 1, 3072: 3857, 3076: 9001}, 1),
        ({1024: 1, 3072: 32767, 3075: 7, 3076: 9001}, 1),
        ({1024: 1, 3072: 4087, 3076: 9001}, None),
        ({1024: 2, 2048: 4326}, None),
    ],
)
def test_map_pixel_size_is_the_ground_size_at_60_degrees(tmp_path, keys, meters):
    northing = 6378137 * math.log(math.tan(math.radians(45 + 60 / 2)))
    image = tx.open_image(write_geotiff(tmp_path / "a.tif", keys, northing=northing))
    assert image.pixel_size == pytest.approx(meters and meters * 1e6)
    assert image.length_unit == (meters and "m")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_map_labels_keep_non_ascii_tags_and_declare_no_data(tmp_path, encoding):
    citation = "Réseau géodésique|".encode(encoding)
    path = write_geotiff(tmp_path / "a.tif", {1024: 1, 3072: 2154}, citation=citation)
    image = tx.open_image(path, region=(10, 20, 100, 50))
    write_labels(output := tmp_path / "labels.tif", image.pixels // 100, image)
    assert citation in output.read_bytes()
    with tifffile.TiffFile(output) as file:
        assert file.pages.first.tags["GDAL_NODATA"].value == "0"
        assert file.series[0].attrs["geotransform"] == (1020, 2, 0, 344, 0, -2)


@pytest.mark.parametrize(("scale", "expected"), [(2, 7), (4, 4e6)])
def test_map_labels_that_gdal_copied_or_resampled(tmp_path, scale, expected):
    source = write_geotiff(tmp_path / "a.tif", {1024: 1, 3072: 32633})
    image = ReadOptions(pixel_size=7).open_image(source)
    write_labels(path := tmp_path / "labels.tif", SPECIMEN // 100, image, names={1: "a & b"})
    with tifffile.TiffFile(path, mode="r+") as file:
        tags = file.pages.first.tags
        text = tags[42112].value.replace('"topotex"', "'topotex'").replace('"', "&amp;quot;")
        tags[42112].overwrite(text)
        tags[33550].overwrite((scale, scale, 0))
    labels = read_labels(path)
    assert (labels.names, labels.calibration.pixel_size) == ({1: "a & b"}, pytest.approx(expected))


def test_mask_band_applies_to_levels_without_their_own(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as writer:
        writer.write(SPECIMEN, metadata=None, tile=(64, 64))
        writer.write(SPECIMEN[::2, ::2], metadata=None, subfiletype=1, tile=(64, 64))
    tifffile.imwrite(tmp_path / "a.tif.msk", (SPECIMEN > 99) * np.uint8(255))
    expected = SPECIMEN[1::2, 1::2] > 99
    assert_array_equal(tx.open_image(path, level=1).mask, expected)
    assert_array_equal(tx.open_image(path, level=1, region=(8, 4, 20, 6)).mask, expected[2:5, 4:14])


def test_geojp2_has_the_georeferencing_of_its_embedded_tiff(tmp_path):
    source = write_geotiff(tmp_path / "a.tif", {1024: 1, 3072: 32633})
    box = b"uuid" + bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03") + source.read_bytes()
    data = imagecodecs.jpeg2k_encode(SPECIMEN)
    offset = data.index(b"jp2c") - 4
    box = struct.pack(">I", len(box) + 4) + box
    (path := tmp_path / "a.jp2").write_bytes(data[:offset] + box + data[offset:])
    image = tx.open_image(path)
    assert_array_equal(image.pixels, SPECIMEN)
    assert (image.pixel_size, image.geotags) == (2e6, tx.open_image(source).geotags)
