"""The detector, through its public interface, on generated textures."""

import pickle

import numpy as np
import pytest
from scipy import ndimage

import topotex as tx
from topotex.anomaly import training

SHAPE = (120, 136)


def generate_texture(seed, shape=SHAPE, channel_count=3):
    generator = np.random.default_rng(seed)
    gray = ndimage.gaussian_filter(generator.normal(size=shape), (0.7, 1.5))[..., None]
    noise = generator.normal(size=(*shape, channel_count))
    pixels = (1 + 0.4 * gray) * np.linspace(140, 90, channel_count) + noise
    return pixels.clip(0, 255).astype(np.uint8).squeeze()


def insert_defect(image, kind):
    pixels, truth = image.astype(float), np.zeros(image.shape[:2], bool)
    box = {"spot": np.s_[60:66, 70:76], "scratch": np.s_[30:90, 70:72]}.get(kind)
    truth[box or np.s_[50:80, 56:86]] = True
    replacements = {
        "spot": lambda: 0.4 * pixels,
        "scratch": lambda: 0.75 * pixels,
        "stain": lambda: pixels * [0.95, 1.03, 0.97],
        "blur": lambda: ndimage.gaussian_filter(pixels, 2, axes=(0, 1)),
    }
    pixels[truth] = replacements[kind]()[truth]
    return pixels.round().astype(np.uint8), truth


@pytest.fixture(scope="module")
def detector():
    return tx.AnomalyDetector().fit(generate_texture(seed) for seed in range(16))


@pytest.fixture(scope="module")
def gray_detector():
    return tx.AnomalyDetector().fit([generate_texture(seed, SHAPE, 1) for seed in range(8)])


@pytest.mark.parametrize("kind", ["spot", "scratch", "stain", "blur"])
def test_defect_is_detected_and_located(detector, kind):
    image, truth = insert_defect(generate_texture(100), kind)
    detection = detector.detect_defects(image)
    assert detection.is_anomalous
    assert detection.defect_mask[truth].mean() > 0.5
    assert ndimage.distance_transform_edt(~truth)[detection.defect_mask].max() < 32
    assert detection.anomaly_map.dtype == np.float32
    assert detection.score == detector.compute_anomaly_score(image) == detection.anomaly_map.max()


def test_few_new_good_images_are_flagged(detector):
    is_anomalous = detector.predict(generate_texture(seed) for seed in range(100, 150))
    assert is_anomalous.dtype == bool
    assert is_anomalous.mean() <= 0.1


def test_each_held_out_score_omits_its_image():
    images = [generate_texture(seed) for seed in range(8)]
    images[2] = insert_defect(images[2], "spot")[0]
    fitted = tx.AnomalyDetector().fit(images)
    assert fitted.held_out_scores.argmax() == 2
    assert fitted.held_out_scores[2] > 1.3 * fitted.compute_anomaly_score(images[2])


@pytest.mark.parametrize("count", [1, 3])
def test_fit_on_very_few_images(count):
    fitted = tx.AnomalyDetector().fit([generate_texture(s, (200, 200)) for s in range(count)])
    good = generate_texture(100, (200, 200))
    assert fitted.predict([good, insert_defect(good, "spot")[0]]).tolist() == [False, True]


def test_small_defect_in_a_large_image(detector):
    image = generate_texture(100, (1700, 900))
    assert detector.compute_anomaly_score(image) < 1.2 * detector.threshold
    image[1534:1540, 500:506] //= 3  # On the boundary between two tiles.
    y, x = np.nonzero(detector.detect_defects(image).defect_mask)
    assert abs(y.mean() - 1537) < 8
    assert abs(x.mean() - 503) < 8


@pytest.mark.parametrize("shape", [(2, 2), (5, 300), (33, 9)], ids=str)
def test_map_of_a_tiny_image_is_finite(detector, shape):
    anomaly_map = detector.compute_anomaly_map(generate_texture(0, shape))
    assert anomaly_map.shape == shape
    assert np.isfinite(anomaly_map).all()


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image.astype(np.uint16) * 257,
        lambda image: image.astype(">i4"),
        lambda image: image * 1e-9,
        lambda image: np.asfortranarray(image),
        lambda image: np.dstack([image] * 3),
    ],
)
def test_container_and_exposure_do_not_change_the_map(gray_detector, convert):
    image = generate_texture(100, SHAPE, 1)
    actual = gray_detector.compute_anomaly_map(convert(image))
    np.testing.assert_allclose(actual, gray_detector.compute_anomaly_map(image), atol=0.01)


def test_a_uniformly_dark_part_is_anomalous_but_another_exposure_is_not(gray_detector):
    image = generate_texture(100, SHAPE, 1)
    images = [(gain * image).round().astype(image.dtype) for gain in (0.75, 0.4)]
    assert gray_detector.predict(images).tolist() == [False, True]


@pytest.mark.parametrize("offset", [-140.0, -1000.0, 30_000.0])
def test_signed_and_low_contrast_data(offset):
    fitted = tx.AnomalyDetector().fit([generate_texture(s, SHAPE, 1) + offset for s in range(12)])
    good = generate_texture(100, SHAPE, 1)
    images = [good + offset, insert_defect(good, "spot")[0] + offset]
    assert fitted.predict(images).tolist() == [False, True]


def test_constant_images():
    good = np.full(SHAPE, 100, np.uint8)
    fitted = tx.AnomalyDetector().fit([good] * 5)
    assert fitted.predict([good, insert_defect(good, "spot")[0]]).tolist() == [False, True]


def test_imperceptible_change_of_white_balance_passes():
    images = [generate_texture(seed, SHAPE, 1)[..., None] * [1, 0.9, 0.8] for seed in range(9)]
    fitted = tx.AnomalyDetector().fit(images[1:])
    shifted = [images[0] * [1, 1, gain] for gain in (1.003, 1.1)]
    assert fitted.predict(shifted).tolist() == [False, True]


def test_blank_and_discolored_images_are_anomalous(detector):
    blank = np.zeros((*SHAPE, 3), np.uint8)
    assert detector.predict([blank, generate_texture(100)[..., ::-1]]).all()


def test_defect_in_one_of_five_channels():
    fitted = tx.AnomalyDetector().fit([generate_texture(s, SHAPE, 5) for s in range(8)])
    image = generate_texture(100, SHAPE, 5)
    image[40:52, 40:52, 4] += 12
    assert fitted.detect_defects(image).defect_mask[46, 46]
    with pytest.raises(tx.TopotexError, match="channel count of 3, expected 5"):
        fitted.compute_anomaly_map(generate_texture(0))


def test_masked_pixels_are_ignored(detector):
    y, x = np.indices(SHAPE)
    mask = (np.hypot(y - 63, x - 73) > 14) & (x > 21)
    good = generate_texture(100)
    anomaly_map = detector.compute_anomaly_map(good, mask)
    assert anomaly_map.max() < detector.threshold
    assert (anomaly_map[~mask] == 0).all()
    assert (anomaly_map[mask] > 0).all()
    actual = detector.compute_anomaly_map(np.where(mask[..., None], good, np.nan))
    np.testing.assert_allclose(actual, anomaly_map, atol=1e-4)
    good[100:106, 40:46] //= 3
    assert detector.detect_defects(good, mask).defect_mask[103, 43]


@pytest.mark.parametrize("kind", ["disk", "diagonal", "dots", "strip", "line"])
def test_shape_of_a_mask_causes_no_false_alarm(detector, kind):
    y, x = np.indices(SHAPE)
    masks = {
        "disk": np.hypot(y - 60, x - 70) < 50,
        "diagonal": x + y > 90,
        "dots": np.random.default_rng(0).random(SHAPE) > 0.01,
        "strip": abs(x - 60) < 12,
        "line": abs(x - 60) < 3,
    }
    assert detector.compute_anomaly_score(generate_texture(100), masks[kind]) < detector.threshold


def test_result_is_independent_of_threads_and_cache(tmp_path, monkeypatch):
    images = [generate_texture(seed, (64, 64)) for seed in range(5)]
    tx.AnomalyDetector().fit(images, n_jobs=1).save(tmp_path / "first")
    monkeypatch.setattr(training, "_MAX_CACHE_BYTES", 0)
    tx.AnomalyDetector().fit(np.array(images), n_jobs=2).save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_saved_and_pickled_detectors_give_the_same_map(detector, tmp_path):
    image = generate_texture(100)
    detector.save(tmp_path / "model")
    for copy in (tx.AnomalyDetector.load(tmp_path / "model"), pickle.loads(pickle.dumps(detector))):
        assert copy.threshold == detector.threshold
        assert (copy.compute_anomaly_map(image) == detector.compute_anomaly_map(image)).all()
        copy.false_alarm_rate = 0.5
        assert copy.threshold == pytest.approx(np.median(detector.held_out_scores))


def test_another_pixel_size_is_refused():
    images = [tx.Image(generate_texture(seed, (48, 48)), pixel_size=0.5) for seed in range(4)]
    for training_images in (images, [images[0].pixels, *images]):
        fitted = tx.AnomalyDetector().fit(training_images)
        with pytest.raises(tx.TopotexError, match=r"pixel size of 1 um, expected 0\.5"):
            fitted.compute_anomaly_map(tx.Image(images[0].pixels, pixel_size=1.0))
    with pytest.raises(tx.TopotexError, match="pixel size"):
        fitted.fit([images[0].pixels, *images, tx.Image(images[0].pixels, pixel_size=1.0)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: tx.AnomalyDetector().predict([]), "not fitted"),
        (lambda _: tx.AnomalyDetector().fit([]), "empty"),
        (lambda _: tx.AnomalyDetector().fit(generate_texture(0)), "single image"),
        (lambda _: tx.AnomalyDetector().fit([np.zeros((8, 8))]), "needs 4 good images"),
        (lambda _: tx.AnomalyDetector(false_alarm_rate=5), "between 0 and 1"),
        (lambda fitted: fitted.predict("image.png"), "single image"),
        (lambda fitted: fitted.compute_anomaly_map(np.full((9, 9), np.nan)), "masked"),
    ],
)
def test_invalid_input_is_refused(detector, call, message):
    with pytest.raises(tx.TopotexError, match=message):
        call(detector)
