"""What users rely on in results: small structures, all channels, invariance and confidence."""

import numpy as np
import pytest
import skimage.data
from scipy import ndimage
from scipy.spatial import KDTree

import topotex as tx
from topotex.segmentation.model import get_predictor
from topotex.segmentation.pixel.novelty import fit_novelty_model
from topotex.segmentation.predictor import NOVELTY_THRESHOLD


def make_cells(seed, size=256):
    """Return noisy cells (label 1) between membranes (label 2), scribbles, and the truth."""
    rng = np.random.default_rng(seed)
    points = np.indices((size, size)).transpose(1, 2, 0)
    distances, _ = KDTree(rng.uniform(0, size, (size**2 // 600, 2))).query(points, 2)
    gap = distances[..., 1] - distances[..., 0]
    truth = np.uint8(1 + (gap < 3))
    shading = 250 * ndimage.gaussian_filter(rng.normal(size=gap.shape), 6)
    image = ndimage.gaussian_filter(150 - 45.0 * (gap < 3), 1) + shading
    scribbles = truth * (points[..., 0] % 80 // 2 == 15) * ((gap < 1.5) | (gap > 6))
    return (image + rng.normal(0, 18, gap.shape)).clip(0, 255).astype(np.uint8), scribbles, truth


def make_halves():
    """Return brick beside grass, of equal mean and deviation, with scribbles and the truth."""
    halves = [texture()[:160, :160] * 1.0 for texture in (skimage.data.brick, skimage.data.grass)]
    image = np.hstack([(half - half.mean()) / half.std() * 25 + 128 for half in halves])
    y, x = np.indices(image.shape)
    truth = 1 + (x >= 160)
    return image, truth * (abs(y - 80) < 3) * (abs(x % 160 - 80) < 60), truth


def compute_iou(labels, truth, label):
    return ((labels == label) & (truth == label)).sum() / (
        (labels == label) | (truth == label)
    ).sum()


def count_specks(labels):
    components = (ndimage.label(labels == value)[0] for value in np.unique(labels))
    return sum((np.bincount(each.ravel()) == 1).sum() for each in components)


@pytest.fixture(scope="module")
def cell_model():
    images, scribbles, _ = zip(*map(make_cells, range(3)), strict=True)
    options = {"label_names": {2: "membrane", 9: "unused"}, "label_colors": {1: [0, 128, 255]}}
    return tx.SegmentationModel().fit(images, scribbles, **options)


def test_membranes_are_resolved(cell_model):
    image, scribbles, truth = make_cells(5)
    assert compute_iou(tx.segment(image, scribbles), truth, 2) > 0.6
    assert compute_iou(cell_model.predict(image), truth, 2) > 0.6


def test_a_correction_fixes_the_same_error_elsewhere():
    image, scribbles, truth = make_cells(5)
    y, x = np.indices(truth.shape)
    is_vesicle = np.hypot(y % 64 - 58, x % 64 - 32) < 5
    image[is_vesicle], scribbles[is_vesicle], truth[is_vesicle] = 70, 0, 1
    segmenter = tx.Segmenter(image)
    before = segmenter.segment(scribbles).labels
    scribbles[is_vesicle & (y < 64)] = 1
    after = segmenter.segment(scribbles).labels
    elsewhere = is_vesicle & (y > 80)
    assert (before[elsewhere] == 1).mean() < 0.5
    assert (after[elsewhere] == 1).mean() > 0.8
    assert (after == truth)[before == truth].mean() > 0.93


@pytest.mark.parametrize("layout", ["third-channel", "flat-sum"])
def test_texture_counts_in_every_channel(layout):
    plane, scribbles, truth = make_halves()
    gravel = skimage.data.gravel()[:320, :320] * 1.0
    channels = [gravel[:160], gravel[160:], plane] if layout == "third-channel" else [plane, -plane]
    image = np.dstack(channels)
    assert (tx.segment(image, scribbles) == truth).mean() > 0.95
    assert (tx.SegmentationModel().fit([image], [scribbles]).predict(image) == truth).mean() > 0.95


def test_channels_are_matched_by_name(tmp_path):
    plane, scribbles, _ = make_halves()
    pixels = np.dstack([plane, skimage.data.gravel()[:160, :320]])
    image = tx.Image(pixels, channel_names=("actin", "DAPI"))
    tx.SegmentationModel().fit([image], [scribbles]).save(tmp_path / "model")
    model = tx.SegmentationModel.load(tmp_path / "model")
    reordered = tx.Image(pixels[..., ::-1], channel_names=("DAPI", "actin"))
    assert np.array_equal(model.predict(reordered), model.predict(image))


@pytest.mark.parametrize("gain", [1, 0.5])
def test_a_label_that_is_scribbled_alone_on_its_image_is_learned(gain):
    first, first_scribbles, truth = make_halves()
    second = skimage.data.gravel()[:160, :160] * gain
    model = tx.SegmentationModel().fit(
        [first, second], [first_scribbles, 3 * first_scribbles[:, :160]]
    )
    assert (model.predict(second) == 3).mean() > 0.95
    assert (model.predict(first) == truth).mean() > 0.9


@pytest.mark.parametrize("full_scale", [4080, 4095, 65535])
def test_the_container_changes_no_label(cell_model, full_scale):
    def widen_image(image):
        return np.rint(image * (full_scale / 255)).astype(np.uint16)

    images, scribbles, _ = zip(*map(make_cells, range(3)), strict=True)
    expected = cell_model.predict(image := make_cells(5)[0])
    assert np.array_equal(cell_model.predict(widen_image(image)), expected)
    model = tx.SegmentationModel().fit(map(widen_image, images), scribbles)
    assert np.array_equal(model.predict(image), expected)


def test_data_with_more_than_8_bits_keeps_them():
    plane, scribbles, truth = make_halves()
    image = np.rint(30_000 + plane / 4).astype(np.uint16)  # All within one 8-bit level.
    assert (tx.SegmentationModel().fit([image], [scribbles]).predict(image) == truth).mean() > 0.95


def test_the_order_of_training_images_changes_no_label(cell_model):
    images, scribbles, _ = zip(*map(make_cells, (2, 0, 1)), strict=True)
    model, image = tx.SegmentationModel().fit(images, scribbles), make_cells(5)[0]
    assert np.array_equal(model.predict_proba(image), cell_model.predict_proba(image))


def test_results_have_no_specks(mosaic, mosaic_model, cell_model):
    image, scribbles, _ = mosaic
    assert count_specks(tx.segment(image, scribbles)) == 0
    assert count_specks(mosaic_model.predict(image)) == 0
    assert count_specks(cell_model.predict(make_cells(5)[0])) == 0


def test_slight_defocus_keeps_the_area_fractions(cell_model):
    halves, scribbles, _ = make_halves()
    halves_model = tx.SegmentationModel().fit([halves], [scribbles])
    for model, image in ((halves_model, halves), (cell_model, make_cells(5)[0])):
        sharp, blurred = (
            np.bincount(model.predict(ndimage.gaussian_filter(image * 1.0, sigma)).ravel())
            for sigma in (0, 0.6)
        )
        assert abs(sharp - blurred).max() < 0.02 * image.size


def test_probabilities_are_calibrated_and_agree_with_the_labels(cell_model):
    image, _, truth = make_cells(5)
    mask = np.indices(truth.shape)[0] < 200
    probabilities, labels = cell_model.predict_proba(image, mask), cell_model.predict(image, mask)
    assert (probabilities.dtype, probabilities.shape) == (np.float32, (256, 256, 2))
    assert probabilities.sum(axis=2) == pytest.approx(mask * 1.0, abs=1e-5)
    assert np.array_equal(cell_model.classes[probabilities.argmax(axis=2)] * mask, labels)
    confidence, is_correct = probabilities.max(axis=2)[mask], (labels == truth)[mask]
    assert confidence.mean() == pytest.approx(is_correct.mean(), abs=0.05)
    assert is_correct[confidence < 0.7].mean() < 0.8 < 0.95 < is_correct[confidence > 0.9].mean()


def test_held_out_recall_reveals_labels_that_look_alike():
    image, scribbles, _ = make_halves()
    image[:, :160] = np.random.default_rng(0).normal(128, 25, (160, 160))
    scribbles[30:34, 20:140] = 3
    recall = tx.SegmentationModel().fit([image], [scribbles]).held_out_recall
    assert (recall[1] + recall[3]) / 2 < 0.8 < 0.9 < recall[2]


def test_unsuitable_images_are_novel(cell_model):
    def measure_novelty(image):
        return get_predictor(cell_model).predict(tx.Image(image), 1).novelty

    image = make_cells(5)[0]
    assert max(measure_novelty(image), measure_novelty(image // 2 + 40)) < 0.2
    noise = np.random.default_rng(0).integers(0, 256, image.shape, np.uint8)
    unsuitable = (
        noise,
        skimage.data.brick(),
        np.full_like(image, 140),
        ndimage.uniform_filter(image, 9),
    )
    assert min(map(measure_novelty, unsuitable)) > NOVELTY_THRESHOLD


def test_tiles_have_the_probabilities_of_the_whole_image(cell_model):
    predictor, image = get_predictor(cell_model), tx.Image(make_cells(5, 640)[0])
    whole = predictor.predict(image, 1, probabilities=True, uncertainty=True)
    tile = predictor.plan_tiles(image, 224)[-1]
    region = image.read_region(tile.padded)
    part = predictor.predict_region(predictor.measure_image(image), region, tile, True, True)
    assert (part.labels == whole.labels[tile.core]).mean() > 0.99
    assert abs(part.probabilities - whole.probabilities[tile.core]).mean() < 0.01
    assert part.novelty == whole.novelty
    assert whole.mean_uncertainty == pytest.approx(whole.uncertainty.mean(), abs=0.01)


def test_a_saved_model_keeps_its_probabilities_and_label_metadata(cell_model, tmp_path):
    cell_model.save(tmp_path / "model")
    model, image = tx.SegmentationModel.load(tmp_path / "model"), make_cells(5)[0]
    assert np.array_equal(model.predict_proba(image), cell_model.predict_proba(image))
    assert (model.label_names, model.label_colors) == ({2: "membrane"}, {1: (0, 128, 255)})
    assert model.held_out_recall == cell_model.held_out_recall


def test_an_uncalibrated_pyramid_level_is_resampled():
    image, _, truth = make_cells(5)
    images, scribbles, _ = zip(*map(make_cells, range(2)), strict=True)
    model = tx.SegmentationModel().fit(
        [tx.Image(i, downsample_factor=2) for i in images], scribbles
    )
    labels = model.predict(image.repeat(2, axis=0).repeat(2, axis=1))
    assert compute_iou(labels[::2, ::2], truth, 2) > 0.55


def test_a_training_image_is_not_novel_but_its_gray_copy_is():
    plane, scribbles, _ = make_halves()
    gravel = skimage.data.gravel()[:320, :320]
    for channels in ([gravel[:160], gravel[160:], plane], [plane, plane / 2, 0.8 * plane]):
        image = tx.Image(np.uint16(7 * np.dstack(channels).clip(0)))
        predictor = get_predictor(tx.SegmentationModel().fit([image], [scribbles]))
        assert predictor.predict(image, 1).novelty < 0.1
        assert predictor.predict(tx.Image(image.pixels[..., 2]), 1).novelty > NOVELTY_THRESHOLD


@pytest.mark.parametrize("scale", [1, 3])
def test_the_thread_count_changes_no_probability(cell_model, scale):
    image, scribbles, _ = make_cells(5, 620)
    image = np.dstack([image, image // 2, image // 3])
    expected, actual = (
        (
            tx.Segmenter(image, scale=scale, n_jobs=n_jobs).segment(scribbles).probabilities,
            cell_model.predict_proba(image, n_jobs=n_jobs),
        )
        for n_jobs in (1, 3)
    )
    assert np.array_equal(actual[0], expected[0])
    assert np.array_equal(actual[1], expected[1])


def test_a_shifted_mean_is_novel_without_outlying_rows():
    rows = np.random.default_rng(0).normal(size=(3000, 60)).astype(np.float32)
    model, shifted = fit_novelty_model(rows[:2000], 10**7), rows[2000:] / 10 + 0.9
    assert (model.compute_squared_distances(shifted) < model.max_squared_distance).all()
    assert model.compute_novelty(rows[2000:]) < 0.1
    assert model.compute_novelty(shifted) > NOVELTY_THRESHOLD


def test_a_stroke_that_contradicts_the_texture_changes_only_its_surroundings():
    image, scribbles, truth = make_halves()
    segmenter = tx.Segmenter(image)
    scribbles[20:23, 140:156] = 2
    labels = segmenter.segment(scribbles).labels
    assert (labels[18:25, 140:156] == 2).mean() > 0.9
    assert (labels == truth)[60:].mean() > 0.97


def test_a_stroke_that_moves_a_boundary_keeps_the_other_regions():
    textures = skimage.data.brick(), skimage.data.grass(), skimage.data.gravel()
    truth = np.repeat([1, 2, 3], 128)[None].repeat(256, axis=0)
    image = np.choose(truth - 1, [((t - t.mean()) / t.std())[200:456, :384] for t in textures])
    y, x = np.indices(truth.shape)
    scribbles = truth * ((y >= 100) & (y < 160) & (x % 128 >= 62) & (x % 128 < 66))
    segmenter = tx.Segmenter(image)
    initial_accuracy = (segmenter.segment(scribbles).labels == truth).mean()
    scribbles[20:50, 132:136] = 1
    assert (segmenter.segment(scribbles).labels == truth).mean() > initial_accuracy - 0.01
