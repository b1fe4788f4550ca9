"""Reading time against each format's library alone: python -m benchmarks.file_reading DATA."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import czifile
import imagecodecs
import liffile
import mrcfile
import nd2
import numpy as np
import PIL.Image
import skimage.data
import tifffile
import zarr

import topotex as tx
from benchmarks.common import measure_extra_memory, measure_seconds, print_table, run_tables

_ROUND_COUNT = 15
_HEADER = ["File", "Megapixels", "Library, ms", "topotex, ms", "Ratio"]


def read_tiff(path, series=0):
    with tifffile.TiffFile(path) as file:
        pixels = file.series[series].asarray(maxworkers=1)
        return pixels, file.fei_metadata, file.sem_metadata, file.series[series].mpp


def read_tiff_with_mask(path):
    pixels, *metadata = read_tiff(path)
    red, green, blue = np.moveaxis(pixels != 0, 2, 0)
    return pixels, red | green | blue, metadata


def read_czi(path):
    with czifile.CziFile(path) as file:
        scene = file.scenes[0]
        return scene.asarray(), scene.mpp, scene.channels


def read_nd2(path):
    with nd2.ND2File(path) as file:
        return file.asarray(), file.voxel_size()


def read_lif(path):
    with liffile.LifFile(path) as file:
        return file.images[2].asarray(), file.images[2].coords


def read_mrc(path):
    with mrcfile.open(path, permissive=True) as file:
        return file.data, file.voxel_size


def read_with_pillow(path):
    with PIL.Image.open(path) as image:
        return np.array(image)


def compare_readers(path, read_with_library, note="", **options):
    """Return a table row. Both sides read the pixels and, where the format has one, the scale."""
    read_with_topotex = partial(tx.open_image, path, **options)
    library_time, own_time = measure_seconds(
        partial(read_with_library, path), read_with_topotex, rounds=_ROUND_COUNT
    )
    megapixels = np.prod(read_with_topotex().shape) / 1e6
    times = (f"{1000 * seconds:.2f}" for seconds in (library_time, own_time))
    return [path.name + note, f"{megapixels:.2f}", *times, f"{own_time / library_time:.2f}"]


def print_instrument_table(options):
    directory = Path(options.data, "instruments")
    cases = [
        ("aperio_cmu1.svs", read_tiff, {}),
        ("fei_8bit.tif", read_tiff, {}),
        ("zeiss_1k.tif", read_tiff, {}),
        ("olympus_sis.tif", partial(read_tiff, series=1), {}),
        ("ome.ome.tif", read_tiff, {}),
        ("landsat_nodata.tif", read_tiff, {}),
        ("landsat_nodata.tif", read_tiff_with_mask, {"note": ", both with the no-data mask"}),
        ("zeiss.czi", read_czi, {}),
        ("nikon_multichannel.nd2", read_nd2, {}),
        ("leica_xz.lif", read_lif, {"page": 43}),
        ("haadf.mrc", read_mrc, {}),
    ]
    rows = (compare_readers(directory / name, reader, **extra) for name, reader, extra in cases)
    print_table("Instrument files (processor time)", _HEADER, rows)


def create_plane(side):
    """Return 12-bit gravel with detector noise."""
    plane = np.tile(skimage.data.gravel(), (side // 512,) * 2).astype(np.uint16) * 16
    return plane + np.random.default_rng(0).integers(0, 16, plane.shape, np.uint16)


def print_generated_table(options):
    plane = create_plane(2048)
    gray = (plane >> 4).astype(np.uint8)
    stack = np.broadcast_to(plane, (4, *plane.shape))
    cases = {
        "plain.tif": (partial(tifffile.imwrite, data=plane), read_tiff),
        "deflate.tif": (partial(tifffile.imwrite, data=plane, compression="zlib"), read_tiff),
        "channels.ome.tif": (
            partial(tifffile.imwrite, data=stack, metadata={"axes": "CYX"}),
            read_tiff,
        ),
        "plane.mrc": (partial(mrcfile.write, data=plane), read_mrc),
        "plane.zarr": (
            lambda path: zarr.save(path, plane),
            lambda path: zarr.open(path, mode="r")[:],
        ),
        "plane.png": (lambda path: imagecodecs.imwrite(path, plane), imagecodecs.imread),
        "plane.jp2": (lambda path: imagecodecs.imwrite(path, gray[:512]), imagecodecs.imread),
        "plane.jpg": (PIL.Image.fromarray(gray).save, read_with_pillow),
        "plane.pgm": (PIL.Image.fromarray(gray).save, read_with_pillow),
    }
    with tempfile.TemporaryDirectory() as directory:
        rows = []
        for name, (write_file, read_with_library) in cases.items():
            write_file(path := Path(directory, name))
            rows.append(compare_readers(path, read_with_library))
    print_table("Generated files of a camera's size (processor time)", _HEADER, rows)


def print_partial_table(options):
    plane, rows = create_plane(1024), []
    tile = imagecodecs.zlib_encode(plane[:512, :512].copy())
    with tempfile.TemporaryDirectory() as directory:
        slide, stack = Path(directory, "slide.tif"), Path(directory, "stack.tif")
        tile_options = {"tile": (512, 512), "compression": "zlib", "dtype": np.uint16}
        tifffile.imwrite(slide, iter([tile] * 32**2), shape=(16384, 16384), **tile_options)
        tifffile.imwrite(
            stack, np.broadcast_to(plane, (128, 1024, 1024)), imagej=True, metadata={"axes": "ZYX"}
        )
        for name, path, selection in [
            ("A region of a 268-megapixel TIFF", slide, {"region": (8192, 8192, 1024, 1024)}),
            ("A page of a stack of 128", stack, {"page": 100}),
        ]:
            read_part = partial(tx.open_image, path, **selection)
            (seconds,) = measure_seconds(read_part)
            rows.append(
                [name, f"{1000 * seconds:.1f}", f"{measure_extra_memory(read_part) / 1e6:.0f}"]
            )
    print_table("One megapixel of a large file", ["Part", "Time, ms", "Memory, MB"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA", help="The directory that contains instruments/.")
    tables = {
        "instruments": print_instrument_table,
        "generated": print_generated_table,
        "partial": print_partial_table,
    }
    run_tables(parser, tables)
