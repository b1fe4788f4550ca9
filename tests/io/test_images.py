import struct
import zlib

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import tifffile

import topotex as tx
from topotex.io.labels import write_labels

RGB = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif", "webp"])
def test_lossless_formats_are_detected_by_content(tmp_path, suffix):
    PIL.Image.fromarray(RGB).save(path := tmp_path / f"a.{suffix}", lossless=True)
    assert np.array_equal(tx.read_image(path.rename(tmp_path / "a.JPG")), RGB)


@pytest.mark.parametrize("suffix", ["png", "gif", "tif", "bmp"])
def test_palettes_become_colors(tmp_path, suffix):
    image = PIL.Image.fromarray(RGB).quantize(16)
    image.save(path := tmp_path / f"a.{suffix}")
    assert np.array_equal(tx.read_image(path), image.convert("RGB"))


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_cmyk_becomes_rgb(tmp_path, suffix):
    PIL.Image.fromarray(RGB).convert("CMYK").save(path := tmp_path / f"a.{suffix}", quality=100)
    assert abs(tx.read_image(path).astype(int) - RGB).max() <= 3


def test_sixteen_bit_color_keeps_its_bits(tmp_path):
    rgb16 = RGB.astype(np.uint16) * 251
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(rgb16))
    tifffile.imwrite(tmp_path / "a.tif", rgb16.transpose(2, 0, 1), photometric="rgb", byteorder=">")
    for name in ("a.png", "a.tif"):
        assert np.array_equal(tx.read_image(tmp_path / name), rgb16)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_matches_pillow(tmp_path, orientation):
    from PIL.ImageOps import exif_transpose

    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    PIL.Image.fromarray(RGB).save(path := tmp_path / "a.jpg", exif=exif)
    with PIL.Image.open(path) as image:
        assert np.array_equal(tx.read_image(path), exif_transpose(image))


def test_transparency_no_data_and_nan_are_masked(tmp_path):
    mask = RGB[..., 0] > 50
    PIL.Image.fromarray(np.dstack([RGB, 255 * mask.astype(np.uint8)])).save(tmp_path / "a.png")
    no_data = [(42113, "s", 0, "-9999", True)]
    tifffile.imwrite(tmp_path / "b.tif", np.where(mask, 1, -9999).astype("i2"), extratags=no_data)
    tifffile.imwrite(tmp_path / "c.tif", np.where(mask, 1, np.nan))
    for name in ("a.png", "b.tif", "c.tif"):
        assert np.array_equal(tx.open_image(tmp_path / name).mask, mask)


def test_a_fourth_band_is_distinguished_from_alpha(tmp_path):
    bands = np.dstack([RGB, RGB[::-1, :, 0]])
    tifffile.imwrite(tmp_path / "infrared.tif", bands)
    PIL.Image.fromarray(bands).save(tmp_path / "alpha.tif")
    assert np.array_equal(tx.read_image(tmp_path / "infrared.tif"), bands)
    assert np.array_equal(tx.read_image(tmp_path / "alpha.tif"), RGB)


def test_a_stack_requires_a_page(tmp_path):
    stack = np.random.default_rng(0).integers(0, 999, (5, 2, 12, 20), np.uint16)
    tifffile.imwrite(path := tmp_path / "a.tif", stack, ome=True, metadata={"axes": "ZCYX"})
    with pytest.raises(tx.TopotexError, match=r"5 slices.*--page"):
        tx.read_image(path)
    assert tx.read_image(path, page=3).shape == (12, 20, 2)
    assert np.array_equal(tx.read_image(path, page=3, channel=1), stack[3, 1])


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"resolution": (72, 72)}, None),
        ({"resolution": (96, 96)}, None),
        ({"resolution": (4e4, 4e4), "resolutionunit": 3}, 0.25),
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "nm"}}, 0.00025),
        ({"ome": True, "metadata": {"PhysicalSizeX": 2, "PhysicalSizeY": 2}}, 2),
    ],
)
def test_a_calibration_passes_from_image_to_labels(tmp_path, options, size):
    tifffile.imwrite(tmp_path / "a.tif", RGB[..., 0], **options)
    image = tx.open_image(tmp_path / "a.tif")
    write_labels(tmp_path / "labels.tif", RGB[..., 1], image)
    assert image.pixel_size == pytest.approx(size)
    assert tx.open_image(tmp_path / "labels.tif").pixel_size == pytest.approx(size)


def test_georeferencing_passes_from_image_to_labels(tmp_path):
    keys = (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633)
    tags = [
        (33550, "d", 3, (0.5, 0.5, 0)),
        (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0)),
        (34735, "H", 12, keys),
    ]
    tifffile.imwrite(tmp_path / "a.tif", RGB, extratags=tags)
    image = tx.open_image(tmp_path / "a.tif")
    write_labels(tmp_path / "labels.tif", RGB[..., 1], image)
    assert image.pixel_size == 5e5
    assert tx.open_image(tmp_path / "labels.tif").geotags == image.geotags != ()


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    data = bytearray(imagecodecs.png_encode(RGB))
    data[16:24] = struct.pack(">II", 40000, 40000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (path := tmp_path / "a.png").write_bytes(data)
    with pytest.raises(tx.TopotexError, match="limit is 500 megapixels"):
        tx.read_image(path)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp", "gif", "webp"])
@pytest.mark.parametrize("fraction", [0, 0.02, 0.6])
def test_truncated_file_raises_an_error_with_its_name(tmp_path, suffix, fraction):
    PIL.Image.fromarray(np.tile(RGB, (4, 4, 1))).save(path := tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(tx.TopotexError, match=f"cannot read .*a.{suffix}"):
        tx.read_image(path)


def test_miniswhite_is_inverted_except_for_tifffile_boolean_arrays(tmp_path):
    mask = np.tri(8, dtype=bool)
    tifffile.imwrite(tmp_path / "mask.tif", mask)
    tifffile.imwrite(tmp_path / "scan.tif", mask, photometric="miniswhite", metadata=None)
    assert np.array_equal(tx.read_image(tmp_path / "mask.tif"), mask)
    assert np.array_equal(tx.read_image(tmp_path / "scan.tif"), ~mask)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_linear_gray_color_map_keeps_the_values(tmp_path, dtype):
    values = RGB[..., 0].astype(dtype) * (16 if dtype == np.uint16 else 1)
    ramp = np.linspace(0, 65535, np.iinfo(dtype).max + 1).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", values, colormap=[ramp] * 3)
    assert np.array_equal(tx.read_image(tmp_path / "a.tif"), values)


def test_imagej_lookup_table_is_ignored_and_indexed_color_is_applied(tmp_path):
    indices, green = RGB[..., 0], np.outer([0, 257, 0], range(256)).astype(np.uint16)
    palette = np.random.default_rng(0).integers(0, 256, (3, 256), np.uint16)
    for colormap, expected in (green, indices), (palette * 257, palette.T[indices]):
        tifffile.imwrite(tmp_path / "a.tif", indices, imagej=True, colormap=colormap)
        assert np.array_equal(tx.read_image(tmp_path / "a.tif"), expected)


@pytest.mark.parametrize(
    ("text", "no_data", "valid"),
    [
        ("-3.402823e+38", np.finfo(np.float32).min, np.float32(-1e38)),
        ("-3.4e+38", np.finfo(np.float32).min, np.float32(1)),
        ("-2.14748e+09", np.int32(-(2**31)), np.int32(-2_000_000_000)),
        ("-9999", np.float32(-9999), np.float32(-9999.25)),
        ("0.000000", np.float32(0), np.float32(1e-9)),
        ("-32768.0", np.int16(-32768), np.int16(-32767)),
    ],
)
def test_a_rounded_no_data_value_is_matched(tmp_path, text, no_data, valid):
    mask = RGB[..., 0] > 50
    tags = [(42113, "s", 0, text, True)]
    tifffile.imwrite(tmp_path / "a.tif", np.where(mask, valid, no_data), extratags=tags)
    assert np.array_equal(tx.open_image(tmp_path / "a.tif").mask, mask)


def test_alpha_is_found_among_other_extra_samples(tmp_path):
    mask = RGB[..., 0] > 50
    bands = np.dstack([RGB, mask * np.uint8(255), RGB[::-1, :, 0]])
    tifffile.imwrite(tmp_path / "a.tif", bands, photometric="rgb", extrasamples=[2, 0])
    image = tx.open_image(tmp_path / "a.tif")
    assert np.array_equal(image.pixels, bands[..., [0, 1, 2, 4]])
    assert np.array_equal(image.mask, mask)


@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
@pytest.mark.parametrize(("no_data", "combine"), [(0, np.all), (1, np.any)])
def test_no_data_in_several_bands(tmp_path, planarconfig, no_data, combine):
    bands = RGB // 128
    data = bands if planarconfig == "contig" else np.moveaxis(bands, 2, 0)
    tags = [(42113, "s", 0, str(no_data), True)]
    tifffile.imwrite(
        tmp_path / "a.tif", data, photometric="rgb", planarconfig=planarconfig, extratags=tags
    )
    assert np.array_equal(
        tx.open_image(tmp_path / "a.tif").mask, ~combine(bands == no_data, axis=2)
    )
