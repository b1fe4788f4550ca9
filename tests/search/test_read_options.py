"""An index stores how its files were read, and reads updates and queries in the same way."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import PIL.Image
import pytest
import skimage.data
import tifffile

import topotex as tx

BRICK, GRASS, GRAVEL = skimage.data.brick(), skimage.data.grass(), skimage.data.gravel()
STAINS = {"dapi": BRICK, "actin": GRASS // 2, "tubulin": GRAVEL // 4, "keratin": GRAVEL}


def write_stack(path, texture, offset=0):
    """Write two RGB pages, with `texture` only in channel 1 of page 1."""
    pages = np.random.default_rng(offset).integers(0, 256, (2, 96, 96, 3), np.uint8)
    pages[1, ..., 1] = texture[offset : offset + 96, :96]
    tifffile.imwrite(path, pages, photometric="rgb")
    return path


def write_micrograph(path, texture):
    """Write an FEI file with a data bar of 32 rows."""
    pixels = np.vstack([texture[:96, :128], np.tile(np.uint8([0, 0, 255, 255]), (32, 32))])
    header = "[Scan]\r\nPixelWidth=1e-8\r\nPixelHeight=1e-8\r\n"
    header += "[Image]\r\nResolutionX=128\r\nResolutionY=96\r\n"
    tifffile.imwrite(path, pixels, extratags=[(34682, "s", 0, header, True)])


@pytest.fixture
def directory(tmp_path):
    (path := tmp_path.resolve() / "images").mkdir()
    return path


def test_queries_and_new_files_use_the_stored_page_and_channel(directory, tmp_path):
    write_stack(directory / "brick.tif", BRICK)
    write_stack(directory / "grass.tif", GRASS)
    with tx.TextureIndex(tmp_path / "i.db") as index:
        index.add(directory, page=1, channel=1)
    query = write_stack(tmp_path / "query.tif", GRAVEL, 200)
    write_stack(directory / "gravel.tif", GRAVEL)
    with tx.TextureIndex(tmp_path / "i.db") as index:
        assert index.add(directory).added == 1
        assert index.add(directory).unchanged == 3
        assert (index.info().page, index.info().channel) == (1, 1)
        matches = index.search(query)
        assert (
            matches == index.search(GRAVEL[200:296, :96]) == index.search(tifffile.imread(query)[1])
        )
    assert (matches[0].path.name, matches[0].page, matches[0].channel) == ("gravel.tif", 1, 1)


def write_stains(path, stains):
    planes = np.stack([STAINS[stain.lower()][:96, :96] for stain in stains])
    metadata = {"axes": "CYX", "Channel": {"Name": list(stains)}}
    tifffile.imwrite(path, planes, photometric="minisblack", metadata=metadata)
    return path


def test_named_channels_are_compared_by_name(directory, tmp_path):
    write_stains(directory / "a.ome.tif", ["dapi", "actin", "tubulin"])
    write_stains(directory / "b.ome.tif", ["Tubulin", "DAPI", "Actin"])
    write_stains(directory / "x.ome.tif", ["keratin", "dapi"])
    write_stains(directory / "y.ome.tif", ["dapi", "keratin"])
    PIL.Image.fromarray(GRASS[:96, :96]).save(directory / "unnamed.png")
    with tx.TextureIndex(tmp_path / "i.db") as index:
        assert index.add(directory).added == 5
    write_stains(directory / "c.ome.tif", ["actin", "tubulin", "dapi"])
    query = write_stains(tmp_path / "q.ome.tif", ["tubulin", "actin", "dapi"])
    with tx.TextureIndex(tmp_path / "i.db") as index:
        assert index.add(directory).added == 1
        for image, expected in [
            (query, "abc"),
            (tx.open_image(query), "abc"),
            (tx.read_image(directory / "a.ome.tif"), "abc"),
            (directory / "b.ome.tif", "abc"),
            (directory / "y.ome.tif", "xy"),
        ]:
            copies = [m.path.name[0] for m in index.search(image) if m.distance == 0]
            assert "".join(sorted(copies)) == expected


def test_format_1_rows_set_the_channel_order(directory, tmp_path):
    old_path = write_stains(directory / "old.ome.tif", ["dapi", "actin", "tubulin"])
    with tx.TextureIndex(tmp_path / "i.db") as index:
        index.add(directory)
    with closing(sqlite3.connect(tmp_path / "i.db")) as connection:
        connection.executescript(
            "DROP TABLE channel_orders; ALTER TABLE images DROP COLUMN masking; "
            "PRAGMA user_version = 1"
        )
    new_path = write_stains(directory / "new.ome.tif", ["actin", "tubulin", "dapi"])
    with tx.TextureIndex(tmp_path / "i.db") as index:
        assert index.add(new_path).added == 1
        for path in (old_path, new_path):
            assert [match.distance for match in index.search(path)] == [0, 0]


def test_format_1_rows_in_another_channel_order_are_described_again(directory, tmp_path):
    write_stains(directory / "a.ome.tif", ["dapi", "actin", "tubulin"])
    write_stains(directory / "b.ome.tif", ["actin", "tubulin", "dapi"])
    with tx.TextureIndex(tmp_path / "i.db") as index:
        index.add(directory)
    with closing(sqlite3.connect(tmp_path / "i.db")) as connection:
        connection.executescript(
            "DROP TABLE channel_orders; ALTER TABLE images DROP COLUMN masking; "
            "PRAGMA user_version = 1"
        )
    with tx.TextureIndex(tmp_path / "i.db") as index:
        assert [index.add(directory).changed for _ in range(2)] == [1, 0]


def test_a_query_is_reduced_to_the_indexed_channels_and_must_have_them(directory, tmp_path):
    write_stains(directory / "a.ome.tif", ["dapi", "actin"])
    superset = write_stains(tmp_path / "superset.ome.tif", ["actin", "tubulin", "dapi"])
    with tx.TextureIndex(tmp_path / "i.db") as index:
        index.add(directory)
        assert index.search(superset)[0].distance == 0
        with pytest.raises(tx.TopotexError, match="no channel named 'actin'"):
            index.search(write_stains(tmp_path / "partial.ome.tif", ["dapi", "tubulin"]))


def test_masks_are_stored_and_an_edited_mask_outdates_its_row(directory, tmp_path):
    (masks := tmp_path / "masks").mkdir()
    is_left = np.indices((96, 192))[1] < 96
    for name, mask in (("a.png", is_left), ("b.png", ~is_left)):
        PIL.Image.fromarray(np.hstack([BRICK[:96, :96], GRASS[:96, :96]])).save(directory / name)
        PIL.Image.fromarray(mask).save(masks / name)
    with tx.TextureIndex(tmp_path / "i.db") as index:
        assert index.add(directory, mask=masks).added == 2
        assert index.add(directory).unchanged == 2
        for name, texture in (("a.png", BRICK), ("b.png", GRASS)):
            for query in (texture[:96, :96], directory / name):
                match = index.search(query, 1)[0]
                assert (match.path.name, match.distance) == (name, 0)
        PIL.Image.fromarray(is_left).save(masks / "b.png")
        assert index.add(directory).changed == 1
        assert [match.distance for match in index.search(BRICK[:96, :96])] == [0, 0]
        shutil.copy(directory / "a.png", directory / "c.png")
        assert "mask" in index.add(directory).failures[0].message
        shutil.rmtree(masks)
        assert index.add(directory).unchanged == 2


def test_format_1_rows_that_counted_a_data_bar_are_redone(directory, tmp_path):
    write_micrograph(directory / "bar.tif", GRAVEL)
    tifffile.imwrite(directory / "plain.tif", GRASS[:96, :96])
    with tx.TextureIndex(path := tmp_path / "i.db") as index:
        index.add(directory, mask_data_bar=False)
        assert index.add(directory).unchanged == 2
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("ALTER TABLE images DROP masking; PRAGMA user_version = 1")
    with tx.TextureIndex(path) as index:
        assert index.search(GRAVEL[:96, :128], 1)[0].distance > 0
        assert index.info().format_version == 1
        update = index.add(directory)
        assert (update.changed, update.unchanged, update.data_bars) == (1, 1, 1)
        assert index.search(GRAVEL[:96, :128], 1)[0].distance == 0
        assert (index.add(directory).unchanged, index.info().format_version) == (2, 2)
