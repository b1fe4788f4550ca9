import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import PIL.Image
import pytest
import tifffile
from numpy.testing import assert_array_equal

import topotex as tx
from topotex.io.lazy_image import LazyImage
from topotex.io.read_options import ReadOptions
from topotex.io.reader import ImageFile

STACK = np.random.default_rng(0).integers(0, 256, (2, 3, 70, 300), np.uint8)  # Z, C, Y, X
RGB = np.moveaxis(STACK[1], 0, 2)
MASK = RGB[..., 0] > 60


def write_pyramid(path):
    with tifffile.TiffWriter(path) as writer:
        options = {"tile": (32, 32), "compression": "zlib", "metadata": None}
        writer.write(RGB, resolution=(2e4, 2e4), resolutionunit=3, **options)
        writer.write(RGB[::4, ::4], subfiletype=1, **options)
    return path


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"byteorder": ">"},
        {"compression": "lzw", "rowsperstrip": 9, "predictor": True},
        {"compression": "zlib", "tile": (32, 48)},
        {"tile": (16, 16)},
    ],
)
@pytest.mark.parametrize(
    ("data", "options"),
    [
        (STACK, {"ome": True, "photometric": "minisblack", "metadata": {"axes": "ZCYX"}}),
        (STACK.swapaxes(0, 1), {"photometric": "minisblack", "metadata": {"axes": "CZYX"}}),
        (STACK, {"photometric": "rgb", "planarconfig": "separate"}),
        (np.moveaxis(STACK, 1, 3), {"photometric": "rgb"}),
    ],
)
def test_random_regions_equal_slices_of_the_page(tmp_path, data, options, layout):
    tifffile.imwrite(path := tmp_path / "a.tif", data.astype(np.uint16), **options, **layout)
    assert_array_equal(tx.read_image(path, page=1), RGB)
    assert_array_equal(tx.read_image(path, page=1, channel=2), RGB[..., 2])
    source = pickle.loads(pickle.dumps(LazyImage.open_file(path, ReadOptions(page=1))))
    rng = np.random.default_rng(0)
    boxes = [
        tuple(slice(*np.sort(rng.choice(size + 1, 2, replace=False))) for size in (70, 300))
        for _ in range(12)
    ]
    with ThreadPoolExecutor(3) as executor:
        for box, region in zip(boxes, executor.map(source.read_region, boxes), strict=True):
            assert_array_equal(region.pixels, RGB[box])


def test_a_region_decodes_only_its_tiles(tmp_path):
    with tifffile.TiffFile(path := write_pyramid(tmp_path / "a.tif")) as file:
        offset = file.pages.first.dataoffsets[0]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(100))
    assert_array_equal(tx.open_image(path, region=(32, 0, 90, 70)).pixels, RGB[:, 32:122])
    with pytest.raises(tx.TopotexError, match="damaged"):
        tx.open_image(path)


def test_a_level_scales_the_region_and_pixel_size(tmp_path):
    path = write_pyramid(tmp_path / "a.tif")
    image = tx.open_image(path, level=1, region=(40, 8, 100, 62))
    assert_array_equal(image.pixels, RGB[8::4, 40:140:4])
    assert (image.pixel_size, image.downsample_factor, image.origin) == (2, 4, (8, 40))
    assert ImageFile(path).get_page_info().find_level((18, 75)) == 1
    options = ReadOptions(pixel_size=3, level=1)
    assert (
        options.open_image(path).pixel_size == LazyImage.open_file(path, options).pixel_size == 12
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 2}, "no level 2"),
        ({"region": (0, 0, 301, 5)}, "must lie within its 300x70"),
        ({"channel": 3}, "no channel 3"),
        ({"channel": "DAPI"}, "no channel named 'DAPI'"),
        ({"page": 1}, "no page 1"),
    ],
)
def test_an_invalid_selection_is_named(tmp_path, options, message):
    with pytest.raises(tx.TopotexError, match=f"a.tif.*{message}"):
        tx.open_image(write_pyramid(tmp_path / "a.tif"), **options)


def test_regions_of_a_rotated_or_unstriped_file(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.rot90(RGB), extratags=[(274, "H", 1, 6)])
    PIL.Image.fromarray(RGB).save(tmp_path / "a.png")
    for name in "a.tif", "a.png":
        source = LazyImage.open_file(tmp_path / name, ReadOptions(region=(100, 10, 50, 40)))
        assert_array_equal(
            source.read_region((slice(5, 9), slice(2, None))).pixels, RGB[15:19, 102:150]
        )


@pytest.mark.parametrize("is_external", [False, True])
def test_gdal_mask_band_applies_to_regions(tmp_path, is_external):
    tifffile.imwrite(path := tmp_path / "a.tif", RGB, tile=(32, 32), metadata=None)
    if is_external:
        tifffile.imwrite(tmp_path / "a.tif.msk", MASK * np.uint8(255))
    else:
        options = {"subfiletype": 4, "photometric": "mask", "metadata": None, "append": True}
        tifffile.imwrite(path, MASK, tile=(32, 32), **options)
    assert_array_equal(tx.open_image(path).mask, MASK)
    assert_array_equal(tx.open_image(path, region=(30, 20, 50, 40)).mask, MASK[20:60, 30:80])


def test_all_regions_agree_whether_a_band_is_alpha(tmp_path):
    bands = np.dstack([RGB, RGB[::-1, :, 0]])
    bands[:20, :20, 3] = 0
    tifffile.imwrite(path := tmp_path / "a.tif", bands)
    assert_array_equal(tx.open_image(path, region=(0, 0, 20, 20)).pixels, bands[:20, :20])


def test_a_mask_may_have_the_size_of_any_level_or_of_the_region(tmp_path):
    path, mask_path = write_pyramid(tmp_path / "a.tif"), tmp_path / "mask.png"
    region = 40, 8, 100, 60
    expected = MASK[::4, ::4].repeat(4, axis=0).repeat(4, axis=1)[8:68, 40:140]
    for mask in MASK[::4, ::4], expected:
        PIL.Image.fromarray(mask).save(mask_path)
        options = ReadOptions(mask=mask_path, region=region)
        assert_array_equal(options.open_image(path).mask, expected)
        tile = LazyImage.open_file(path, options).read_region((slice(9, 30), slice(50, 99)))
        assert_array_equal(tile.mask, expected[9:30, 50:99])
    with pytest.raises(tx.TopotexError, match="same size"):
        ReadOptions(mask=mask_path).open_image(path)


def test_a_mask_stack_has_a_page_for_each_page(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK[:, 0])
    tifffile.imwrite(tmp_path / "mask.tif", np.stack([MASK, ~MASK]))
    image = ReadOptions(page=1, mask=tmp_path / "mask.tif").open_image(tmp_path / "a.tif")
    assert_array_equal(image.mask, ~MASK)


def test_a_mask_directory_gives_each_image_its_own(tmp_path):
    (directory := tmp_path / "masks").mkdir()
    paths = [write_pyramid(tmp_path / f"{name}.tif") for name in "abc"]
    PIL.Image.fromarray(MASK).save(directory / "a.png")
    PIL.Image.fromarray(~MASK).save(directory / "b.tif.png")
    options = ReadOptions(mask=directory).resolve_masks(paths)
    assert_array_equal(options[paths[0]].open_image(paths[0]).mask, MASK)
    assert_array_equal(options[paths[1]].open_image(paths[1]).mask, ~MASK)
    with pytest.raises(tx.TopotexError, match=r"no mask for .*c\.tif"):
        options[paths[2]].open_image(paths[2])
    assert ReadOptions(mask=directory, require_mask=False).open_image(paths[2]).mask is None


def test_a_geojson_mask_is_in_full_resolution_pixels(tmp_path):
    ring = [[40, 8], [140, 8], [140, 48], [40, 48], [40, 8]]
    (mask_path := tmp_path / "mask.geojson").write_text(
        json.dumps({"type": "Polygon", "coordinates": [ring]})
    )
    options = ReadOptions(mask=mask_path, level=1, region=(20, 0, 200, 68))
    expected = np.zeros((17, 50), bool)
    expected[2:12, 5:30] = True
    assert_array_equal(options.open_image(write_pyramid(tmp_path / "a.tif")).mask, expected)
