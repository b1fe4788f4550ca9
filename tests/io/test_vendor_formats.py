import struct
import zlib
from types import SimpleNamespace

import imagecodecs
import mrcfile
import nd2
import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal
from vendor_files import write_czi, write_lif

import topotex as tx
from topotex.io.reader import ImageFile, find_primary_file, find_related_paths

STACK = np.random.default_rng(0).integers(1, 4096, (3, 2, 24, 40), np.uint16)  # Z, C, Y, X
STACK8 = STACK.astype(np.uint8)


def get_page(stack, page):
    return np.moveaxis(stack[page], 0, 2)


def write_czi_stack(path):
    tiles = [(STACK[z, c], {"Z": z + 5, "C": c}, 1) for z, c in np.ndindex(3, 2)]
    write_czi(path, tiles, channel_names=["DAPI", "actin"])


def test_czi_stack_has_pages_channel_names_and_pixel_size(tmp_path):
    write_czi_stack(path := tmp_path / "a.czi")
    image = tx.open_image(path, page=2)
    assert_array_equal(image.pixels, get_page(STACK, 2))
    assert (image.channel_names, image.pixel_size) == (("DAPI", "actin"), pytest.approx(0.5))
    assert_array_equal(
        tx.open_image(path, 1, "Actin", region=(3, 4, 10, 6)).pixels, STACK[1, 1, 4:10, 3:13]
    )


def test_czi_mosaic_masks_uncovered_pixels_at_every_level(tmp_path):
    first, second = STACK[0]
    corners = {"X": -100, "Y": 20}, {"X": -60, "Y": 44}
    tiles = [(first, corners[0] | {"M": 0}, 1), (second, corners[1] | {"M": 1}, 1)]
    tiles += [(first[::2, ::2], corners[0], 2), (second[::2, ::2], corners[1], 2)]
    write_czi(path := tmp_path / "a.czi", tiles)
    expected = np.block([[first, 0 * first], [0 * first, second]])
    for level, step in (0, 1), (1, 2):
        image = tx.open_image(path, level=level)
        assert_array_equal(image.pixels, expected[::step, ::step])
        assert_array_equal(image.mask, expected[::step, ::step] != 0)
        assert image.pixel_size == pytest.approx(0.5 * step)
        region = tx.open_image(path, level=level, region=(30, 10, 20, 20))
        assert_array_equal(region.pixels, expected[10:30:step, 30:50:step])
    assert not tx.open_image(path, region=(50, 0, 8, 8)).mask.any()


def test_lif_pages_span_series_and_xz_scans_are_planes(tmp_path):
    write_lif(path := tmp_path / "a.lif", [(STACK8, "ZCYX"), (STACK8[::-1], "YCZX")])
    assert ImageFile(path).page_count == 6
    assert_array_equal(tx.read_image(path, page=1), get_page(STACK8, 1))
    image = tx.open_image(path, page=3, channel=1, region=(2, 3, 8, 9))
    assert_array_equal(image.pixels, STACK8[2, 1, 3:12, 2:10])
    assert image.pixel_size == pytest.approx(0.25)


def test_lif_color_camera_gives_rgb(tmp_path):
    rgb = np.moveaxis(STACK8, 0, 3)
    write_lif(path := tmp_path / "a.lif", [(rgb[..., ::-1], "ZYXC")], channel_tags=[3, 2, 1])
    assert_array_equal(tx.read_image(path, page=1), rgb[1])


def mock_nd2_file(monkeypatch, path, frames, axis_sizes, *, is_calibrated=True):
    volume = SimpleNamespace(axesCalibration=(0.3, 0.3, 1.0), axesCalibrated=[is_calibrated] * 3)
    channels = [SimpleNamespace(channel=SimpleNamespace(name=name), volume=volume) for name in "ab"]

    class MockFile(nd2.ND2File):
        sizes = axis_sizes
        metadata = SimpleNamespace(channels=channels[: axis_sizes.get("C", 1)])
        read_frame = staticmethod(frames.__getitem__)
        __init__ = __exit__ = __del__ = lambda *_: None

        def __enter__(self):
            return self

    monkeypatch.setattr(nd2, "ND2File", MockFile)
    path.write_bytes(b"\xda\xce\xbe\x0a")


@pytest.mark.parametrize("is_calibrated", [True, False])
def test_nd2_frames_are_pages(tmp_path, monkeypatch, is_calibrated):
    frames, sizes = np.concatenate([STACK, STACK + 1]), {"P": 2, "Z": 3, "C": 2, "Y": 24, "X": 40}
    path = tmp_path / "a.nd2"
    mock_nd2_file(monkeypatch, path, frames, sizes, is_calibrated=is_calibrated)
    image = tx.open_image(path, page=4)
    assert_array_equal(image.pixels, get_page(frames, 4))
    assert image.pixel_size == (pytest.approx(0.3) if is_calibrated else None)
    assert_array_equal(tx.read_image(path, 4, "b"), frames[4, 1])


def test_nd2_color_camera_gives_rgb(tmp_path, monkeypatch):
    rgb, path = np.moveaxis(STACK8, 0, 3), tmp_path / "a.nd2"
    mock_nd2_file(monkeypatch, path, rgb[..., ::-1], {"T": 2, "Y": 24, "X": 40, "S": 3})
    assert_array_equal(tx.read_image(path, page=1), rgb[1])
    image = tx.open_image(path, 1, 0, region=(2, 3, 8, 9))
    assert_array_equal(image.pixels, rgb[1, 3:12, 2:10, 0])


@pytest.mark.parametrize(("voxel_size", "expected"), [(20, 0.002), (0, None), (1, None)])
def test_mrc_sections_are_pages(tmp_path, voxel_size, expected):
    mrcfile.write(path := tmp_path / "a.mrc", STACK[:, 0].astype(">i2"), voxel_size=voxel_size)
    image = tx.open_image(path, page=2, region=(5, 6, 7, 8))
    assert_array_equal(image.pixels, STACK[2, 0, 6:14, 5:12])
    assert image.pixels.dtype.isnative
    assert image.pixel_size == pytest.approx(expected)


def test_jpeg2000_keeps_sixteen_bit_color(tmp_path):
    pixels = np.tile(np.moveaxis(STACK[:, 0], 0, 2), (4, 4, 1))
    (path := tmp_path / "a.jp2").write_bytes(imagecodecs.jpeg2k_encode(pixels))
    assert_array_equal(tx.read_image(path), pixels)
    assert tx.open_image(path, level=1).shape == (48, 80)


def test_jpeg2000_alpha_is_masked(tmp_path):
    pixels = np.dstack([*STACK8[:, 0], np.tri(24, 40, dtype=np.uint8) * 255])
    PIL.Image.fromarray(pixels).save(path := tmp_path / "a.jp2")
    assert_array_equal(tx.open_image(path).mask, pixels[..., 3] != 0)


@pytest.mark.parametrize("variant", ["P2", "P5"])
def test_twelve_bit_pgm_keeps_its_values(tmp_path, variant):
    plane = STACK[0, 0]
    payload = plane.astype(">u2").tobytes()
    if variant == "P2":
        payload = " ".join(map(str, plane.ravel())).encode()
    (path := tmp_path / "a.pgm").write_bytes(f"{variant}\n# 1 2\n40 24\n4095\n".encode() + payload)
    assert_array_equal(tx.read_image(path), plane)


def test_sixteen_bit_animated_png_keeps_its_bits(tmp_path):
    frames = np.moveaxis(STACK, 0, 3) * 16
    (path := tmp_path / "a.png").write_bytes(imagecodecs.apng_encode(frames))
    assert_array_equal(tx.read_image(path, page=1), frames[1])


@pytest.mark.parametrize("mode", ["L", "P"])
@pytest.mark.parametrize("offset", [33, -12], ids=["before-pixels", "after-pixels"])
def test_png_with_exif_and_large_text_chunks(tmp_path, mode, offset):
    image = PIL.Image.fromarray(STACK8[0, 0]).convert(mode)
    image.save(path := tmp_path / "a.png")
    expected = np.rot90(tx.read_image(path), -1)
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    chunks = b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"eXIf" + exif.tobytes()[6:], b"zTXtlog\0\0" + zlib.compress(b"x" * 10**7))
    )
    data = path.read_bytes()
    path.write_bytes(data[:offset] + chunks + data[offset:])
    assert_array_equal(tx.read_image(path), expected)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_ome_zarr_follows_its_axes_units_and_transforms(tmp_path, zarr_format):
    group = zarr.create_group(path := tmp_path / "a.zarr", zarr_format=zarr_format)
    stored = STACK.transpose(1, 0, 3, 2)  # C, Z, X, Y
    group["0"], group["1"] = stored, stored[..., ::2, ::2]
    axes = [{"name": "stain", "type": "channel"}, {"name": "z", "type": "space"}]
    axes += [{"name": "x", "unit": "nanometer"}, {"name": "y", "unit": "micrometer"}]
    scales = [[{"type": "scale", "scale": [1, 1, 100 * k, 0.4 * k]}] for k in (1, 2)]
    multiscale = {
        "axes": axes,
        "datasets": [{"path": str(k), "coordinateTransformations": scales[k]} for k in (0, 1)],
        "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 2, 2]}],
    }
    metadata = {"multiscales": [multiscale], "omero": {"channels": [{"label": k} for k in "ab"]}}
    group.attrs.update({"ome": metadata} if zarr_format == 3 else metadata)
    image = tx.open_image(path, page=1)
    assert_array_equal(image.pixels, get_page(STACK, 1))
    assert (image.pixel_size, image.pixel_aspect) == pytest.approx((0.4, 4))
    assert image.channel_names == ("a", "b")
    assert_array_equal(tx.open_image(path, 1, "b", level=1).pixels, STACK[1, 1, ::2, ::2])


def test_each_field_of_a_zarr_plate_is_a_page(tmp_path):
    plate = zarr.create_group(path := tmp_path / "plate.zarr", zarr_format=2)
    plate.attrs["plate"] = {"wells": [{"path": "A/1"}, {"path": "B/7"}]}
    multiscale = {"axes": ["c", "y", "x"], "datasets": [{"path": "0"}]}
    for well_path, fields in ("A/1", STACK[:2]), ("B/7", STACK[2:]):
        well = plate.create_group(well_path)
        well.attrs["well"] = {"images": [{"path": str(index)} for index in range(len(fields))]}
        for index, planes in enumerate(fields):
            well.create_group(str(index), attributes={"multiscales": [multiscale]})["0"] = planes
    assert ImageFile(path).page_count == 3
    for page in range(3):
        assert_array_equal(tx.read_image(path, page), get_page(STACK, page))


def write_ome_file_set(directory, split_axis, *, has_companion=False):
    """Write STACK with one file for each index of "Z" or "C", or for each Z as its own "image"."""
    planes = list(np.ndindex(3, 2))
    file_indices = [c if split_axis == "C" else z for z, c in planes]
    paths = [directory / f"set{index}.ome.tif" for index in sorted(set(file_indices))]
    blocks = [
        f'<TiffData FirstC="{c}" FirstZ="{z * (split_axis != "image")}" '
        f'IFD="{z if split_axis == "C" else c}" PlaneCount="1">'
        f'<UUID FileName="{paths[index].name}">urn:uuid:{index}</UUID></TiffData>'
        for (z, c), index in zip(planes, file_indices, strict=True)
    ]
    groups = [blocks[k : k + 2] for k in (0, 2, 4)] if split_axis == "image" else [blocks]
    images = "".join(
        f'<Image ID="Image:{k}"><Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="40" SizeY="24" '
        f'SizeC="2" SizeZ="{len(group) // 2}" SizeT="1" PhysicalSizeX="{k + 1}">'
        f'<Channel Name="a"/><Channel Name="b"/>{"".join(group)}</Pixels></Image>'
        for k, group in enumerate(groups)
    )
    template = (
        '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{}">{}</OME>'
    )
    if has_companion:
        (directory / "set.companion.ome").write_text(template.format("companion", images))
        images = '<BinaryOnly MetadataFile="set.companion.ome" UUID="urn:uuid:companion"/>'
    for index, path in enumerate(paths):
        data = STACK[:, index] if split_axis == "C" else STACK[index]
        description = template.format(index, images)
        tifffile.imwrite(
            path, data, photometric="minisblack", description=description, metadata=None
        )
    return paths


@pytest.mark.parametrize("has_companion", [False, True])
@pytest.mark.parametrize("split_axis", ["Z", "image"])
def test_each_file_of_an_ome_set_gives_its_own_page(tmp_path, split_axis, has_companion):
    paths = write_ome_file_set(tmp_path, split_axis, has_companion=has_companion)
    for index, path in enumerate(paths):
        image = tx.open_image(path)
        assert_array_equal(image.pixels, get_page(STACK, index))
        assert image.pixel_size == (index + 1 if split_axis == "image" else 1)
        assert_array_equal(tx.open_image(path, region=(1, 2, 5, 5)).pixels, image.pixels[2:7, 1:6])
        assert find_primary_file(path) == path


def test_ome_channels_in_several_files_are_one_image(tmp_path):
    first, second = write_ome_file_set(tmp_path, "C")
    image = tx.open_image(second, page=2, region=(1, 2, 5, 5))
    assert_array_equal(image.pixels, get_page(STACK, 2)[2:7, 1:6])
    assert find_primary_file(first) == find_primary_file(second) == first
    assert find_related_paths(first) == [second]
    second.unlink()
    with pytest.raises(tx.TopotexError, match="planes is missing"):
        tx.open_image(first, page=2)


WRITERS = {
    "a.czi": write_czi_stack,
    "a.lif": lambda path: write_lif(path, [(STACK8, "ZCYX")] * 2),
    "a.mrc": lambda path: mrcfile.write(path, STACK[:, 0]),
    "a.jp2": lambda path: path.write_bytes(imagecodecs.jpeg2k_encode(STACK[0, 0])),
    "a.pgm": lambda path: PIL.Image.fromarray(STACK8[0, 0]).save(path),
    "a.ome.tif": lambda path: tifffile.imwrite(path, STACK, metadata={"axes": "ZCYX"}),
    "imagej.tif": lambda path: tifffile.imwrite(path, STACK, imagej=True),
    "one-ifd.tif": lambda path: tifffile.imwrite(path, STACK, imagej=True, truncate=True),
    "plain.tif": lambda path: tifffile.imwrite(
        path, STACK, photometric="minisblack", metadata=None, compression="zlib"
    ),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("fraction", [0.01, 0.3, 0.6, 0.9])
def test_a_truncated_file_is_refused_even_if_its_first_page_is_whole(tmp_path, name, fraction):
    WRITERS[name](path := tmp_path / name)
    assert tx.open_image(path, page=0).shape == (24, 40)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(tx.TopotexError, match=f"cannot read .*{name}"):
        tx.open_image(path, page=0)


@pytest.mark.parametrize(("name", "reason"), [("a.dm3", "Gatan"), ("a.HEIC", "HEIC")])
def test_an_unsupported_format_is_named(tmp_path, name, reason):
    (tmp_path / name).write_bytes(bytes(range(256)))
    with pytest.raises(tx.TopotexError, match=f"{name}: {reason}.*not supported"):
        tx.open_image(tmp_path / name)
