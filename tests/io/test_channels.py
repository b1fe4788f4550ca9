import json

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import topotex as tx
from topotex.io.channels import ChannelSelection

PLANES = dict(
    zip("abcd", np.random.default_rng(0).integers(0, 999, (4, 8, 9), np.uint16), strict=True)
)


@pytest.fixture
def open_stains(tmp_path):
    def write_and_open(names, channel=None):
        metadata = {"axes": "CYX", "Channel": {"Name": [f"stain {name}" for name in names]}}
        planes = np.stack([PLANES[name.lower()] for name in names])
        tifffile.imwrite(
            tmp_path / "a.ome.tif", planes, photometric="minisblack", metadata=metadata
        )
        return tx.open_image(tmp_path / "a.ome.tif", channel=channel)

    return write_and_open


def create_selection(image):
    values = ChannelSelection.from_images([image]).serialize()
    return ChannelSelection.deserialize(json.loads(json.dumps(values)))


@pytest.mark.parametrize("channel", [None, 1, "stain b"])
def test_channels_are_matched_by_name(open_stains, channel):
    image = open_stains("abc", channel)
    selection = create_selection(image)
    selected = selection.apply(open_stains("BdCA"))
    assert_array_equal(selected.pixels, image.pixels)
    assert selection.apply(selected) is selected
    with pytest.raises(tx.TopotexError, match="no channel named 'stain b'"):
        selection.apply(open_stains("acd"))


def test_only_a_name_overrides_the_trained_channel(open_stains):
    selection = create_selection(open_stains("abc", 1))
    assert_array_equal(selection.apply(open_stains("cd", "stain d")).pixels, PLANES["d"])
    with pytest.raises(tx.TopotexError, match="no channel named"):
        selection.apply(open_stains("cab", 1))


def test_unnamed_channels_are_matched_by_position(open_stains):
    unnamed = tx.Image(np.dstack([PLANES[name] for name in "cda"]))
    assert create_selection(open_stains("abc")).apply(unnamed) is unnamed
    assert ChannelSelection(("Ch0", "Ch1")).apply(open_stains("ab")).pixels.shape[2] == 2
    assert_array_equal(create_selection(open_stains("abc", 1)).apply(unnamed).pixels, PLANES["d"])
    for image in open_stains("ab"), open_stains("abcd", 3):
        with pytest.raises(tx.TopotexError, match="has 3 unnamed channels"):
            create_selection(image).apply(unnamed)


def test_a_channel_selected_by_name_has_no_position_in_an_array(open_stains):
    selection = create_selection(open_stains("abc", "stain b"))
    with pytest.raises(tx.TopotexError, match="stain b"):
        selection.apply(tx.Image(np.dstack([PLANES[name] for name in "abc"])))
