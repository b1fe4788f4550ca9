import numpy as np
import PIL.Image
import pytest
import tifffile
from numpy.testing import assert_array_equal

import topotex as tx
from topotex.io.labels import read_labels, write_label_stack, write_label_tiles, write_labels
from topotex.io.page_info import PageInfo
from topotex.io.probabilities import open_probability_writer, write_probabilities
from topotex.io.raster import Calibration
from topotex.io.reader import ImageFile

LABELS = np.random.default_rng(0).integers(0, 4, (6, 300, 40), np.uint8)
NAMES = {1: "Widmanstätten <α> & co", 2: "pore"}  # noqa: RUF001
COLORS = {1: (1, 2, 3), 2: (200, 100, 0)}
IMAGE = tx.Image(LABELS[0], pixel_size=25400 / 300, pixel_aspect=2.0)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_labels_keep_values_names_colors_and_pixel_size(tmp_path, suffix):
    write_labels(path := tmp_path / f"a.{suffix}", LABELS[0], IMAGE, names=NAMES, colors=COLORS)
    assert_array_equal(tx.read_image(path), LABELS[0])
    labels, names, colors, calibration = read_labels(path)
    assert_array_equal(labels, LABELS[0])
    assert (names, colors[1], colors[2]) == (NAMES, COLORS[1], COLORS[2])
    assert calibration[:2] == (IMAGE.pixel_size, 2)
    with PIL.Image.open(path) as image:
        assert_array_equal(image, LABELS[0])
        assert (np.array(image.convert("RGB"))[LABELS[0] == 2] == COLORS[2]).all()


@pytest.mark.parametrize(("suffix", "gain"), [("png", 1000), ("tif", 1000), ("tif", 100_000)])
def test_labels_above_255_keep_their_values(tmp_path, suffix, gain):
    write_labels(path := tmp_path / f"a.{suffix}", LABELS[0].astype(int) * gain)
    assert_array_equal(tx.read_image(path), LABELS[0].astype(int) * gain)


def test_label_stack_keeps_the_axes_and_calibration_of_its_source(tmp_path):
    metadata = {"axes": "TZYX", "unit": "nm", "spacing": 500, "finterval": 3}
    stack = LABELS.reshape(2, 3, 300, 40)
    tifffile.imwrite(
        tmp_path / "a.tif", stack, imagej=True, resolution=(0.01, 0.01), metadata=metadata
    )
    pages = [ImageFile(tmp_path / "a.tif").get_page_info(page) for page in range(6)]
    write_label_stack(path := tmp_path / "labels.tif", iter(LABELS), pages, np.uint8, names=NAMES)
    with tifffile.TiffFile(path) as file:
        assert_array_equal(file.asarray(), stack)
        assert file.series[0].coord_scales == pytest.approx({"T": 3, "Z": 0.5, "Y": 0.1, "X": 0.1})
    assert_array_equal(tx.read_image(path, page=4), LABELS[4])
    assert read_labels(path, 4).names == NAMES


def test_label_stack_keeps_the_order_and_scale_of_unequal_pages(tmp_path):
    arrays = [LABELS[0], LABELS[1], LABELS[2, :150, :20], LABELS[3]]
    pages = [PageInfo(array.shape, Calibration(600 / len(array))) for array in arrays]
    write_label_stack(path := tmp_path / "a.tif", arrays, pages, np.uint8)
    for page, array in enumerate(arrays):
        image = tx.open_image(path, page)
        assert_array_equal(image.pixels, array)
        assert image.pixel_size == 600 / len(array)


def split_tiles(array):
    return (array[y : y + 32, x : x + 32] for y in range(0, 300, 32) for x in (0, 32))


def test_tiled_labels_equal_the_whole(tmp_path):
    tiles = split_tiles(LABELS[0])
    write_label_tiles(path := tmp_path / "a.tif", tiles, (300, 40), 32, np.uint8, IMAGE.calibration)
    assert_array_equal(tx.read_image(path), LABELS[0])


@pytest.mark.parametrize("band_count", [1, 2, 3, 4])
def test_probabilities_round_trip_whole_and_tiled(tmp_path, band_count):
    values = np.random.default_rng(0).random((300, 40, band_count), np.float32)
    names = ["größe", "b", "c", "d"][:band_count]
    write_probabilities(tmp_path / "whole.tif", values, IMAGE, names=names)
    pages = [PageInfo((300, 40), IMAGE.calibration)]
    with open_probability_writer(tmp_path / "tiled.tif", pages, names, 32) as append_array:
        for tile in split_tiles(values):
            append_array(tile)
    for name in "whole.tif", "tiled.tif":
        image = tx.open_image(tmp_path / name)
        assert_array_equal(np.atleast_3d(image.pixels), values)
        assert image.channel_names == tuple(names)


def test_a_failed_stack_leaves_no_file(tmp_path):
    def generate_pages():
        yield LABELS[0]
        raise tx.TopotexError("unreadable page")

    with pytest.raises(tx.TopotexError, match="unreadable page"):
        write_label_stack(tmp_path / "a.tif", generate_pages(), [PageInfo((300, 40))] * 2, np.uint8)
    assert not list(tmp_path.iterdir())
