import numpy as np
import PIL.Image
import pytest
import skimage.data
import tifffile
from scipy import ndimage

import topotex as tx
from topotex.io.colors import ColorLegend
from topotex.io.scribbles import find_annotated_pages, read_scribbles, write_scribbles

IMAGE = skimage.data.gravel()[:100, :140]
TISSUE = skimage.data.immunohistochemistry()[:100, :140]
LABELS = np.zeros(IMAGE.shape, np.uint8)
LABELS[15:24, 10:120], LABELS[45:54, 30:130], LABELS[70:95, 60:69] = 1, 2, 3
STROKE_COLORS = np.array([(255, 0, 0), (0, 0, 255), (0, 200, 0)])


def render_strokes(background, blur_sigma):
    """Return RGBA: the three strokes over an RGB background, or over a transparent one."""
    coverage = np.dstack(
        [ndimage.gaussian_filter(1.0 * (k == LABELS), blur_sigma) for k in (1, 2, 3)]
    )
    alpha = coverage.sum(axis=2, keepdims=True)
    if background is None:
        return (
            np.dstack([STROKE_COLORS[coverage.argmax(axis=2)], 255 * alpha])
            .round()
            .astype(np.uint8)
        )
    return (coverage @ STROKE_COLORS + (1 - alpha) * background).round().astype(np.uint8)


@pytest.mark.parametrize("blur_sigma", [0, 1.2])
@pytest.mark.parametrize(
    ("background", "suffix"),
    [(None, "png"), (0, "png"), (255, "png"), (255, "jpg"), ("image", "png"), ("image", "jpg")],
)
def test_colored_strokes_give_their_labels(tmp_path, background, suffix, blur_sigma):
    pixels = render_strokes(IMAGE[..., None] if background == "image" else background, blur_sigma)
    PIL.Image.fromarray(pixels).save(path := tmp_path / f"strokes.{suffix}", quality=90)
    labels = read_scribbles(path, IMAGE)
    assert set(np.unique(labels)) == {0, 1, 2, 3}
    assert (labels == LABELS)[LABELS > 0].mean() > 0.85
    assert (ndimage.maximum_filter(LABELS, 7) == labels)[labels > 0].all()


@pytest.mark.parametrize("gain", [1, 80, 1000])
def test_label_images_and_palettes_keep_their_values(tmp_path, gain):
    labels = LABELS.astype(np.min_scalar_type(3 * gain)) * gain
    PIL.Image.fromarray(labels).save(tmp_path / "plain.png")
    write_scribbles(tmp_path / "ours.png", labels)
    for name in ("plain.png", "ours.png"):
        assert np.array_equal(read_scribbles(tmp_path / name, IMAGE), labels)


def test_legend_maps_a_color_to_one_label_across_files(tmp_path):
    legend, layer = ColorLegend(), render_strokes(None, 0)
    PIL.Image.fromarray(layer).save(tmp_path / "all.png")
    PIL.Image.fromarray(layer * (LABELS == 3)[..., None]).save(tmp_path / "one.png")
    assert read_scribbles(tmp_path / "one.png", IMAGE, legend).max() == 3
    assert np.array_equal(read_scribbles(tmp_path / "all.png", IMAGE, legend), LABELS)


@pytest.mark.parametrize(
    ("pixels", "name", "cause"),
    [
        (LABELS[1:], "a.png", "same size"),
        (LABELS, "a.jpg", "lossy"),
        (skimage.data.astronaut()[:100, :140], "a.png", "differs from the image"),
    ],
)
def test_ambiguous_scribbles_are_rejected(tmp_path, pixels, name, cause):
    PIL.Image.fromarray(pixels).save(tmp_path / name)
    with pytest.raises(tx.TopotexError, match=cause):
        read_scribbles(tmp_path / name, IMAGE)


def paint_copy(image, width, touching=False):
    """Return the labels of three wavy strokes of `width`, and the image with them painted on."""
    y, x = np.indices(image.shape[:2])
    labels = np.zeros(y.shape, np.uint8)
    for label in (1, 2, 3):
        labels[(abs(y - 25 * label - 4 * np.sin(x / 9)) < width / 2) & (abs(x - 70) < 55)] = label
    labels[10:90, 60 : 60 + width * touching] = 1
    painted = np.where(labels[..., None], STROKE_COLORS[labels.clip(1) - 1], np.atleast_3d(image))
    return labels, PIL.Image.fromarray(painted.astype(np.uint8))


@pytest.mark.parametrize("image", [IMAGE, TISSUE], ids=["gray", "color"])
@pytest.mark.parametrize("touching", [False, True])
@pytest.mark.parametrize("width", [1, 2, 3, 5, 10])
@pytest.mark.parametrize(("name", "quality"), [("a.jpg", 50), ("a.jpg", 75), ("a.gif", 0)])
def test_lossy_copy_gives_the_right_labels_or_names_its_format(
    tmp_path, image, touching, width, name, quality
):
    expected, painted = paint_copy(image, width, touching)
    painted.save(tmp_path / name, quality=quality)
    try:
        labels, message = read_scribbles(tmp_path / name, image), None
    except tx.TopotexError as error:
        message = str(error)
    if message:
        assert ("GIF" if name == "a.gif" else "JPEG") in message
        assert width < 10 or (name == "a.gif" and image is TISSUE)
        return
    assert_same_strokes(labels, expected)


def assert_same_strokes(actual, expected):
    assert np.array_equal(np.unique(actual), np.unique(expected))
    for label in (1, 2, 3):
        assert ndimage.maximum_filter(expected == label, 5)[actual == label].mean() > 0.98
        assert (actual[expected == label] == label).mean() > 0.5


@pytest.mark.parametrize("background", [np.full_like(TISSUE, 255), TISSUE], ids=["white", "copy"])
@pytest.mark.parametrize("width", [1, 2, 3, 8])
@pytest.mark.parametrize("seed", range(4))
def test_antialiased_strokes_give_the_right_labels_or_are_too_thin(
    tmp_path, background, width, seed
):
    (y, x), random = np.indices(IMAGE.shape), np.random.default_rng(seed)
    painted, expected = background, np.zeros_like(LABELS)
    for label, color in enumerate(STROKE_COLORS, 1):
        angle, offset = random.uniform(0, np.pi), random.uniform(-20, 20)
        distances = abs((y - 50) * np.cos(angle) + (x - 70) * np.sin(angle) - offset)
        coverage = ((width + 1) / 2 - distances).clip(0, 1)
        painted = painted + coverage[..., None] * (color - painted)
        expected[coverage > 0.5] = label
    PIL.Image.fromarray(painted.round().astype(np.uint8)).save(tmp_path / "a.png")
    try:
        labels, message = read_scribbles(tmp_path / "a.png", TISSUE), None
    except tx.TopotexError as error:
        message = str(error)
    if message:
        assert "antialiasing" in message
        assert width < 3
    else:
        assert_same_strokes(labels, expected)


@pytest.mark.parametrize("width", [1, 6])
def test_strokes_on_a_contrast_stretched_copy_of_a_16_bit_image(tmp_path, width):
    expected, painted = paint_copy(np.clip(IMAGE * 1.37 - 40, 0, 255).round(), width, True)
    painted.save(tmp_path / "a.png")
    actual = read_scribbles(tmp_path / "a.png", IMAGE.astype(np.uint16) * 13 + 900)
    assert np.array_equal(actual, expected)


def test_translucent_strokes_on_a_copy(tmp_path):
    expected, painted = paint_copy(TISSUE, 6)
    PIL.Image.blend(PIL.Image.fromarray(TISSUE), painted, 0.6).save(tmp_path / "a.png")
    assert np.array_equal(read_scribbles(tmp_path / "a.png", TISSUE), expected)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_written_names_and_colors_are_read_back(tmp_path, name):
    names, colors = {1: "Pore", 3: "Körner"}, {1: (9, 9, 200), 2: (9, 9, 200), 3: (250, 0, 0)}
    write_scribbles(tmp_path / name, LABELS, names=names, colors=colors)
    legend = ColorLegend()
    assert np.array_equal(read_scribbles(tmp_path / name, IMAGE, legend), LABELS)
    assert (legend.names, legend.colors) == (names, colors)


def test_stack_annotates_some_pages(tmp_path):
    stack, path = tmp_path / "stack.tif", tmp_path / "scribbles.tif"
    tifffile.imwrite(stack, np.array([IMAGE] * 5))
    tifffile.imwrite(path, np.multiply.outer(np.uint8([0, 1, 0, 2, 0]), LABELS))
    assert find_annotated_pages(path, stack) == [1, 3]
    assert np.array_equal(read_scribbles(path, tx.open_image(stack, 3)), 2 * LABELS)
    assert not read_scribbles(path, tx.open_image(stack, 2)).any()
    tifffile.imwrite(path, np.array([LABELS] * 2))
    with pytest.raises(tx.TopotexError, match="--page"):
        find_annotated_pages(path, stack)
    with pytest.raises(tx.TopotexError, match="same number"):
        read_scribbles(path, tx.open_image(stack, 1))


def test_full_size_file_is_cropped_to_the_region_of_the_image(tmp_path):
    PIL.Image.fromarray(IMAGE).save(tmp_path / "image.png")
    write_scribbles(tmp_path / "a.png", LABELS)
    region = tx.open_image(tmp_path / "image.png", region=(20, 10, 70, 50))
    assert np.array_equal(read_scribbles(tmp_path / "a.png", region), LABELS[10:60, 20:90])


@pytest.mark.parametrize("background", [None, 255, "image", "labels"])
def test_file_without_the_data_bar_is_padded(tmp_path, background):
    pixels = LABELS
    if background != "labels":
        pixels = render_strokes(IMAGE[..., None] if background == "image" else background, 0)
    PIL.Image.fromarray(pixels).save(tmp_path / "a.png")
    padding = [(0, 30), (0, 0)]
    mask = np.pad(np.ones(IMAGE.shape, bool), padding)
    image = tx.Image(np.pad(IMAGE, padding), mask, data_bar_row_count=30)
    assert np.array_equal(read_scribbles(tmp_path / "a.png", image), np.pad(LABELS, padding))
