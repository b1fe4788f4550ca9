import struct

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest
import skimage.data
import tifffile
from numpy.testing import assert_array_equal

import topotex as tx
from topotex.io.lazy_image import LazyImage
from topotex.io.read_options import ReadOptions

SPECIMEN = skimage.data.gravel()[:384]


def draw_data_bar(top, bottom=384, background=0, pixels=SPECIMEN, outline=None):
    image = PIL.Image.fromarray(pixels.copy())
    canvas = PIL.ImageDraw.Draw(image)
    canvas.rectangle((0, top, 511, bottom - 1), background, outline)
    canvas.text((8, top + 6), "15.0 kV  WD 8.2 mm  x600   10 um", 255 * (background < 128))
    return np.array(image)


def write_tagged_tiff(path, code, text, pixels=SPECIMEN):
    data = text.encode("latin-1")
    tifffile.imwrite(path, pixels, metadata=None, extratags=[(code, 1, len(data), data, True)])
    return path


def assert_specimen_rows(path, row_count):
    image = tx.open_image(path)
    expected = np.arange(len(image.pixels)) < row_count
    assert image.data_bar_row_count == (~expected).sum()
    assert_array_equal(True if image.mask is None else image.mask.T, [expected] * 512)
    assert tx.open_image(path, mask_data_bar=False).mask is None
    source = LazyImage.open_file(path, ReadOptions())
    assert source.data_bar_row_count == image.data_bar_row_count
    tile = source.read_region((slice(300, 370), slice(64)))
    assert_array_equal(True if tile.mask is None else tile.mask[:, 0], expected[300:370])


@pytest.mark.parametrize("row_count", [340, 384])
def test_fei_metadata(tmp_path, row_count):
    text = f"[Scan]\nPixelWidth=2e-8\nPixelHeight=8e-8\n[Image]\nResolutionY={row_count}\n"
    path = write_tagged_tiff(tmp_path / "a.tif", 34682, text + "[PrivateFei]\nDatabarHeight=59\n")
    image = tx.open_image(path)
    assert (image.pixel_size, image.pixel_aspect) == pytest.approx((0.04, 4))
    assert_specimen_rows(path, row_count)


def test_tescan_header_in_a_tag_or_a_file(tmp_path):
    text = "ImageStripSize=32\r\nPixelSizeX=120.0e-9\r\nPixelSizeY=120.0e-9\r\n"
    write_tagged_tiff(tmp_path / "a.tif", 50431, "\xff\xd9Z\0\0\0\2\0" + text)
    PIL.Image.fromarray(SPECIMEN).save(tmp_path / "b.png")
    (tmp_path / "b-png.hdr").write_text("[MAIN]\n" + text)
    for path in tmp_path / "a.tif", tmp_path / "b.png":
        assert tx.open_image(path).pixel_size == pytest.approx(0.12)
        assert_specimen_rows(path, 352)


@pytest.mark.parametrize(
    "text",
    [
        "AP_PIXEL_SIZE\nPixel Size = 400.0 pm\nAP_IMAGE_PIXEL_SIZE\nImage Pixel Size = 800.0 pm\n",
        "AP_PIXEL_SIZE\nPixel Size = 0.4 nm\n",
        "0\n0\n0\n4.0e-010\n",
    ],
)
def test_zeiss_pixel_size_follows_the_store_resolution(tmp_path, text):
    path = write_tagged_tiff(tmp_path / "a.tif", 34118, text)
    assert tx.open_image(path).pixel_size == pytest.approx(8e-4)


@pytest.mark.parametrize(("background", "bottom"), [(255, 383), (255, 374), (0, 384), (90, 384)])
def test_zeiss_data_bar_is_detected(tmp_path, background, bottom):
    pixels = draw_data_bar(338, bottom, background, outline=0)
    assert_specimen_rows(write_tagged_tiff(tmp_path / "a.tif", 34118, "0\n", pixels), 338)


def generate_images_without_a_bar():
    y, x = np.indices(SPECIMEN.shape)
    noise = np.random.default_rng(0).integers(0, 3, SPECIMEN.shape, np.uint8)
    yield from (SPECIMEN, skimage.data.brick()[:384], skimage.data.camera()[383::-1])
    yield np.where(y < 330, SPECIMEN, 0)  # Vacuum below a straight edge.
    yield np.where(y < 330, SPECIMEN, 255)
    yield np.where(y < 330, SPECIMEN, noise)
    yield np.where(y < 300 + x / 10, SPECIMEN, 0)
    yield np.where(SPECIMEN > 180, SPECIMEN, 0)  # Particles on a clipped background.
    yield np.where(np.hypot(y % 48 - 24, x % 48 - 24) < 14, SPECIMEN, 0)  # An array of discs.
    yield np.where((y % 48 < 24) & (x % 48 < 24), SPECIMEN, 0)  # An array of squares.
    yield np.where((y < 330) | (SPECIMEN > 190), SPECIMEN, 0)  # Debris below a straight edge.
    yield np.where((y % 32 < 2) | ((y % 32 > 9) & (x % 32 < 2)), SPECIMEN, 0)  # Thin tracks.
    yield np.where(abs(np.hypot(y % 24 - 12, x % 24 - 12) - 6) < 1, 255, 0 * SPECIMEN)  # Rings.
    yield np.zeros_like(SPECIMEN)


@pytest.mark.parametrize("pixels", list(generate_images_without_a_bar()))
def test_no_row_is_masked_without_a_bar(tmp_path, pixels):
    assert_specimen_rows(write_tagged_tiff(tmp_path / "a.tif", 34118, "0\n", pixels), 384)


@pytest.mark.parametrize("encoding", ["utf-16", "ascii"])
@pytest.mark.parametrize("suffix", ["tif", "bmp", "jpg"])
def test_hitachi_text_file(tmp_path, encoding, suffix):
    path = tmp_path / f"a.{suffix}"
    PIL.Image.fromarray(draw_data_bar(358)).save(path, dpi=(256, 256), quality=90)
    assert (tx.open_image(path).pixel_size, tx.open_image(path).mask) == (None, None)
    text = "[SemImageFile]\r\nDataSize=512x384\r\nPixelSize=82.5\r\nDataDisplayCombine=1\r\n"
    (tmp_path / "a.txt").write_text(text, encoding)
    assert tx.open_image(path).pixel_size == pytest.approx(0.0825)
    assert_specimen_rows(path, 358)
    (tmp_path / "a.txt").write_text(text.replace("512x384", "1024x768"), encoding)
    assert tx.open_image(path).pixel_size is None


def test_hitachi_bar_below_a_black_region(tmp_path):
    pixels = draw_data_bar(358, pixels=SPECIMEN * (np.arange(384) < 200)[:, None])
    text = "DataSize=512x384\r\nPixelSize=82.5\r\nDataDisplayCombine=1".encode("utf-16-le")
    assert_specimen_rows(write_tagged_tiff(tmp_path / "a.tif", 40092, text.decode(), pixels), 358)


def test_jeol_text_file(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", SPECIMEN)
    text = "$CM_FULL_SIZE 512 350\n$$SM_MICRON_BAR 50\n$$SM_MICRON_MARKER 100nm\n"
    (tmp_path / "a.txt").write_text(text)
    assert tx.open_image(path).pixel_size == pytest.approx(0.002)
    assert_specimen_rows(path, 350)


def test_olympus_rendering_is_not_a_page(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as writer:
        writer.write(np.dstack([SPECIMEN] * 3), metadata=None)
        writer.filehandle.seek(0, 2)
        offset = writer.filehandle.tell()
        writer.filehandle.write(struct.pack("<10xhdd8xdH34s32s", -9, 2.5, 2.5, 1, 0, b"", b""))
        header = struct.pack("<4s6xhhhhh6x32sh", b"SIS0", 0, 0, 1, 0, 120, b"", 1)
        header += struct.pack("<hhI", 1, 1, offset)
        tags = [(33560, 1, len(header), header, True)]
        writer.write(SPECIMEN * np.uint16(9), metadata=None, extratags=tags)
    image = tx.open_image(path)
    assert_array_equal(image.pixels, SPECIMEN * np.uint16(9))
    assert image.pixel_size == pytest.approx(0.0025)


def test_truncated_olympus_metadata_is_refused(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as writer:
        writer.filehandle.write(bytes(40))
        writer.write(SPECIMEN, metadata=None)
    data = bytearray(path.read_bytes())
    data[8:48] = struct.pack("<4s4xQ8x4I", b"\x18\0IS", 24, 1 << 30, 0, len(data) - 8, 10**9)
    data += struct.pack("<4I100x", 0, 0, 0, 100)
    path.write_bytes(data)
    assert_array_equal(tx.read_image(path), SPECIMEN)
    path.write_bytes(data[:-1])
    with pytest.raises(tx.TopotexError, match="truncated"):
        tx.open_image(path)


XMP = b'<iScan Magnification="40" ScanRes="0.465"/>'


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"description": "Aperio Image Library v12\n512x384|AppMag = 20|MPP = 0.499"}, 0.499),
        ({"description": "level=0 mag=40", "extratags": [(700, 1, len(XMP), XMP, True)]}, 0.465),
        ({"resolution": (256, 256)}, None),
        ({"resolution": (1200, 1200)}, None),
        ({"resolution": (118.11, 118.11), "resolutionunit": 3}, None),
        ({"resolution": (50800, 50800)}, 0.5),
        ({"resolution": (200, 200), "resolutionunit": 3}, 50),
        ({"imagej": True, "resolution": (256, 256), "metadata": {"unit": "inch"}}, None),
        ({"imagej": True, "resolution": (1, 1), "metadata": {"unit": "mm", "yunit": "nm"}}, 1),
    ],
)
def test_pixel_size_in_tiff_tags(tmp_path, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", SPECIMEN, **{"metadata": None} | options)
    assert tx.open_image(tmp_path / "a.tif").pixel_size == pytest.approx(expected)


def test_phenom_metadata(tmp_path):
    xml = '<pixelWidth unit="nm">25</pixelWidth><pixelHeight unit="nm">25</pixelHeight>'
    xml = f"<FeiImage>{xml}<databarHeight>40</databarHeight></FeiImage>"
    tifffile.imwrite(path := tmp_path / "a.tif", SPECIMEN, extratags=[(34683, "s", 0, xml)])
    assert tx.open_image(path).pixel_size == pytest.approx(0.025)
    assert_specimen_rows(path, 344)


def test_qptiff_has_named_channels_and_levels(tmp_path):
    planes, root = {"DAPI": SPECIMEN, "Cy5": ~SPECIMEN}, "PerkinElmer-QPI-ImageDescription"
    options = {"software": "PerkinElmer-QPI", "metadata": None, "resolutionunit": 3}
    with tifffile.TiffWriter(path := tmp_path / "a.qptiff") as writer:
        for step in 1, 2:
            for name, plane in planes.items():
                options["description"] = f"<{root}><Name>{name}</Name></{root}>"
                options["resolution"] = 20_000 / step, 20_000 / step
                writer.write(plane[::step, ::step], tile=(64, 64), **options)
            if step == 1:
                writer.write(np.zeros((30, 40, 3), np.uint8), **options)  # The thumbnail.
    assert tx.open_image(path).channel_names == ("DAPI", "Cy5")
    image = tx.open_image(path, channel="cy5", level=1)
    assert_array_equal(image.pixels, planes["Cy5"][::2, ::2])
    assert image.pixel_size == pytest.approx(1)


def test_philips_levels_exclude_their_padding(tmp_path):
    rgb = np.dstack([SPECIMEN[:320, :448]] * 3)
    levels = "".join(
        '<DataObject ObjectType="PixelDataRepresentation">'
        f'<Attribute Name="DICOM_PIXEL_SPACING">"{size}" "{size}"</Attribute></DataObject>'
        for size in (0.00025, 0.0005)
    )
    description = f"<DataObject><Array>{levels}</Array></DataObject>"
    options = {"software": "Philips DP v1.0", "metadata": None}
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as writer:
        writer.write(rgb, tile=(64, 64), description=description, **options)
        writer.write(np.pad(rgb[::2, ::2], [(0, 32), (0, 32), (0, 0)]), tile=(64, 64), **options)
        writer.write(rgb[:30, :40], description="Macro", **options)
    image = tx.open_image(path, level=1)
    assert_array_equal(image.pixels, rgb[::2, ::2])
    assert image.pixel_size == pytest.approx(0.5)
    region = tx.open_image(path, level=1, region=(300, 200, 148, 120))
    assert_array_equal(region.pixels, rgb[200::2, 300::2])


def test_lsm_stack_has_pages_and_no_thumbnails(tmp_path):
    stack = np.array([SPECIMEN // k for k in range(1, 7)]).reshape(2, 3, 384, 512)
    header = np.zeros((), tifffile.TIFF.CZ_LSMINFO)
    header["MagicNumber"], header["StructureSize"] = 67127628, header.nbytes
    sizes = {"X": 512, "Y": 384, "Z": 2, "Channels": 3, "Time": 1}
    for axis, size in sizes.items():
        header[f"Dimension{axis}"] = size
    header["VoxelSizeX"] = header["VoxelSizeY"] = 2e-7
    tags = [(34412, "B", header.nbytes, header.tobytes(), True)]
    options = {"planarconfig": "separate", "photometric": "rgb", "metadata": None}
    with tifffile.TiffWriter(path := tmp_path / "a.lsm") as writer:
        for planes in stack:
            writer.write(planes, extratags=tags, **options)
            writer.write(planes[:, :16, :16], subfiletype=1, **options)
    image = tx.open_image(path, page=1)
    assert_array_equal(image.pixels, np.moveaxis(stack[1], 0, 2))
    assert image.pixel_size == pytest.approx(0.2)
    assert LazyImage.open_file(path, ReadOptions(page=0)).page_count == 2


@pytest.mark.parametrize("vendor", ["Aperio", "Hamamatsu", "Ventana"])
def test_a_slide_has_levels_and_no_preview_pages(tmp_path, vendor):
    rgb, options = np.dstack([SPECIMEN] * 3), {"metadata": None, "tile": (64, 64)}
    preview = rgb[:50, :70]
    with tifffile.TiffWriter(path := tmp_path / "slide.tif") as writer:
        if vendor == "Ventana":
            tags = [(700, 1, len(XMP), XMP, True)]
            writer.write(preview, description="Label Image", extratags=tags, metadata=None)
            writer.write(preview[..., 0], description="Probability_Image", metadata=None)
        for level, step in enumerate([1, 4]):
            if vendor == "Aperio":
                options["description"] = "Aperio Image Library v12\n512x384|MPP = 0.465"
            elif vendor == "Ventana":
                options["description"] = f"level={level} mag={40 // step} quality=90"
            else:
                options["extratags"] = get_ndpi_tags(40 / step)
                options |= {"resolution": (1e4 / 0.465 / step,) * 2, "resolutionunit": 3}
            writer.write(rgb[::step, ::step], **options)
            if vendor == "Aperio" and level == 0:
                writer.write(preview, description=options["description"], metadata=None)
        if vendor == "Hamamatsu":
            writer.write(preview, extratags=get_ndpi_tags(-1), metadata=None)
    assert tx.open_image(path).pixel_size == pytest.approx(0.465)
    image = tx.open_image(path, level=1)
    assert_array_equal(image.pixels, rgb[::4, ::4])
    assert image.pixel_size == pytest.approx(4 * 0.465)


def get_ndpi_tags(magnification):
    return [(271, "s", 0, "Hamamatsu"), (65420, "I", 1, 1), (65421, "f", 1, magnification)]


def test_a_mask_may_omit_the_data_bar(tmp_path):
    path = write_tagged_tiff(tmp_path / "a.tif", 34682, "[Image]\nResolutionY=340\n")
    PIL.Image.fromarray(mask := SPECIMEN[:340] > 99).save(tmp_path / "mask.png")
    image = ReadOptions(mask=tmp_path / "mask.png").open_image(path)
    assert_array_equal(image.mask, np.pad(mask, [(0, 44), (0, 0)]))
