import numpy as np
import PIL.Image
import pytest

import topotex as tx
from topotex.io.colors import ColorLegend
from topotex.io.geojson_writer import write_geojson
from topotex.io.labels import write_labels
from topotex.io.truth import parse_label_map, read_truth

THIRDS = np.repeat(np.uint8([0, 1, 2]), 10)[None].repeat(8, axis=0)
FOREGROUND = THIRDS == 2
IMAGE = tx.Image(np.zeros(THIRDS.shape))


def save_image(path, pixels):
    PIL.Image.fromarray(pixels).save(path)
    return path


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("bilevel.png", FOREGROUND),
        ("ones.png", FOREGROUND * np.uint8(1)),
        ("white.png", FOREGROUND * np.uint8(255)),
        ("white.gif", FOREGROUND * np.uint8(255)),
        ("rgb.png", np.dstack([FOREGROUND * np.uint8(255)] * 3)),
        ("wide.tif", FOREGROUND * np.uint16(65535)),
    ],
)
def test_binary_mask_is_rejected_unless_its_labels_are_stated(tmp_path, name, pixels):
    path = save_image(tmp_path / name, pixels)
    with pytest.raises(tx.TopotexError, match=r"binary mask.*--truth-labels") as error:
        read_truth(path, IMAGE, classes=[1, 2])
    suggestion = str(error.value).split('"')[1]
    actual = read_truth(path, IMAGE, classes=[1, 2], label_map=parse_label_map(suggestion))
    assert np.array_equal(actual, FOREGROUND + 1)


@pytest.mark.parametrize("classes", [[1, 2], [1, 2, 3], [1], [2, 3]])
def test_zero_is_unscored_in_a_label_image(tmp_path, classes):
    path = save_image(tmp_path / "a.png", THIRDS)
    actual = read_truth(path, IMAGE, classes=classes, predicted=np.maximum(THIRDS, 1))
    assert np.array_equal(actual, THIRDS)


def test_zero_based_labels_are_rejected(tmp_path):
    path = save_image(tmp_path / "a.png", THIRDS)
    with pytest.raises(tx.TopotexError, match="0=1,1=2,2=3"):
        read_truth(path, IMAGE, classes=[1, 2, 3], predicted=THIRDS + 1)


@pytest.mark.parametrize("values", [[0, 128, 255], [1, 2, 255], [7, 8, 9]])
def test_values_that_are_not_labels_are_rejected(tmp_path, values):
    path = save_image(tmp_path / "a.png", np.uint8(values)[THIRDS])
    with pytest.raises(tx.TopotexError, match=f"value {values[-1]} is not"):
        read_truth(path, IMAGE, classes=[1, 2])


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
def test_colors_are_matched_to_the_legend(tmp_path, name):
    path = save_image(tmp_path / name, np.uint8([(0, 0, 0), (0, 0, 255), (255, 0, 0)])[THIRDS])
    legend = ColorLegend({4: (0, 0, 250), 5: (250, 0, 0)})
    actual = read_truth(path, IMAGE, legend, classes=[4, 5])
    assert np.array_equal(actual, np.array([0, 4, 5])[THIRDS])


@pytest.mark.parametrize(("name", "write"), [("a.geojson", write_geojson), ("a.png", write_labels)])
def test_classes_are_matched_by_name(tmp_path, name, write):
    write(path := tmp_path / name, THIRDS, names={1: "pore", 2: "grain"})
    legend = ColorLegend(names={1: "Grain", 2: "Pore"})
    assert np.array_equal(read_truth(path, IMAGE, legend, classes=[1, 2]), (3 - THIRDS) % 3)
    legend = ColorLegend(names={1: "Grain", 2: "Void"})
    with pytest.raises(tx.TopotexError, match="class 'pore' is not one of"):
        read_truth(path, IMAGE, legend, classes=[1, 2])
    actual = read_truth(path, IMAGE, legend, classes=[1, 2], label_map={"pore": 0})
    assert np.array_equal(actual, FOREGROUND)


def test_geojson_of_one_class_is_a_binary_mask(tmp_path):
    write_geojson(path := tmp_path / "a.geojson", 2 * FOREGROUND)
    with pytest.raises(tx.TopotexError, match="binary mask"):
        read_truth(path, IMAGE, classes=[1, 2])
    assert np.array_equal(read_truth(path, IMAGE, classes=[1, 2], label_map={0: 1}), FOREGROUND + 1)


@pytest.mark.parametrize("text", ["", "1", "1=a", "=2", "1=-2"])
def test_invalid_label_map_is_rejected(text):
    with pytest.raises(tx.TopotexError, match="VALUE=LABEL"):
        parse_label_map(text)
