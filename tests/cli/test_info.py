import numpy as np
import skimage.data
import tifffile

import topotex as tx

PLANE = skimage.data.brick()[:64, :96]


def test_info_describes_a_named_stack(run, tmp_path):
    metadata = {"axes": "ZCYX", "PhysicalSizeX": 0.25, "Channel": {"Name": ["DAPI", "actin"]}}
    stack = np.broadcast_to(PLANE.astype(np.uint16), (5, 2, 64, 96))
    tifffile.imwrite(path := tmp_path / "a.ome.tif", stack, metadata=metadata)
    info = run("info", path, "--json").json
    assert (info["axes"], info["shape"], info["dtype"]) == ("ZYXC", [5, 64, 96, 2], "uint16")
    assert (info["page_count"], info["channel_names"]) == (5, ["DAPI", "actin"])
    assert "0.25 um, from OME metadata" in run("info", path).out


def test_info_reports_the_data_bar(run, tmp_path):
    tags = [(34682, "s", 0, "[Scan]\nPixelWidth=2e-8\n[Image]\nResolutionY=48\n")]
    tifffile.imwrite(path := tmp_path / "a.tif", PLANE, extratags=tags)
    info = run("info", path, "--json").json
    assert (info["data_bar_row_count"], info["masked_fraction"]) == (16, 0.25)
    assert "16 rows, 48 to 63" in run("info", path).out


def test_info_exports_a_region_but_not_over_its_input(run, tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", PLANE)
    assert run("info", path, "--region", "8,4,40,30", "-o", tmp_path / "view.png").code == 0
    view = tx.read_image(tmp_path / "view.png", channel=0)
    assert np.corrcoef(view.ravel(), PLANE[4:34, 8:48].ravel())[0, 1] > 0.99
    assert "also an input" in run("info", path, "-o", path).err


def test_info_describes_a_model(run, mosaic_model, tmp_path):
    mosaic_model.save(path := tmp_path / "a.model")
    info = run("info", path, "--json").json
    assert (info["kind"], info["classes"]) == ("segmentation", list(mosaic_model.classes))
    assert info["channels"] == {"names": None, "index": None}
    assert "format 2" in run("info", path).out
    path.write_bytes(path.read_bytes()[:1000])
    assert "damaged" in run("info", path).err


def test_info_takes_an_index_as_path_or_option(run, texture_directory, tmp_path):
    with tx.TextureIndex(path := tmp_path / "a.db", "si") as index:
        index.add(texture_directory / "brick")
    info = run("info", path, "--json").json
    assert info == run("info", "--index", path, "--json").json
    assert (info["images"], info["method"]) == (4, "si")
    assert run("info").code == 2
