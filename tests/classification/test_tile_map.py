import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import skimage.data
import tifffile

import topotex as tx
from topotex.classification import tile_map

BRICK, GRASS = skimage.data.brick(), skimage.data.grass()
BLANK = np.random.default_rng(0).normal(240, 1, (150, 64)).astype(np.uint8)
IMAGE = np.hstack([BRICK[300:450, :128], BLANK, GRASS[300:450, :84]])


@pytest.fixture(scope="module", params=["extended", "si"])
def classifier(request):
    crops = [image[y : y + 64, :64] for image in (BRICK, GRASS) for y in (0, 64, 128, 192)]
    rows = tx.describe_many(crops, request.param)
    return tx.TextureClassifier(request.param).fit(rows, np.repeat(["brick", "grass"], 4))


def test_each_tile_gets_the_prediction_for_its_window(classifier):
    mask = np.ones(IMAGE.shape, bool)
    mask[:40, :64] = False
    result = tx.classify_tiles(IMAGE, classifier, 64, mask=mask)
    assert result.labels.tolist() == [[0, 1, 0, 2, 2], [1, 1, 0, 2, 2], [1, 1, 0, 2, 2]]
    assert result.classes.tolist() == ["brick", "grass"]
    assert result.is_blank.sum(axis=0).tolist() == [0, 0, 3, 0, 0]
    assert result.count_pixels() == {1: 150 * 128 - 64 * 64, 2: 150 * 84}
    assert not result.probabilities[result.labels == 0].any()
    rows = tx.describe_many([IMAGE[64:128, 64:128], IMAGE[-64:, -64:]], classifier.method)
    expected = classifier.predict_proba(rows)
    assert result.probabilities[[1, 2], [1, 4]] == pytest.approx(expected, abs=1e-4)


def test_a_file_read_in_blocks_equals_the_array(classifier, tmp_path, monkeypatch):
    expected = tx.classify_tiles(IMAGE, classifier, 64)
    tifffile.imwrite(tmp_path / "a.tif", IMAGE, tile=(32, 32))
    monkeypatch.setattr(tile_map, "_BLOCK_SIDE", 128)
    monkeypatch.setattr(tile_map, "_MAX_PREVIEW_SIDE", 100)
    actual = tx.classify_tiles(tmp_path / "a.tif", classifier, 64, n_jobs=2)
    assert np.array_equal(actual.labels, expected.labels)
    assert np.array_equal(actual.pixel_counts, expected.pixel_counts)
    assert actual.probabilities == pytest.approx(expected.probabilities, abs=1e-4)
    assert np.array_equal(actual.preview.pixels, IMAGE[::3, ::3])


def test_an_image_smaller_than_a_tile_and_invalid_arguments(classifier):
    assert tx.classify_tiles(GRASS[-70:, :80], classifier, 128).labels.tolist() == [[2]]
    with pytest.raises(tx.TopotexError, match="tile_size"):
        tx.classify_tiles(IMAGE, classifier, 4)
    with pytest.raises(tx.TopotexError, match="fitted"):
        tx.classify_tiles(IMAGE, tx.TextureClassifier(), 64)


class PicklingExecutor(ThreadPoolExecutor):
    """Copy each task through pickle, as a cluster does."""

    def submit(self, function, /, *arguments):
        function, arguments = pickle.loads(pickle.dumps((function, arguments)))
        return super().submit(function, *arguments)


def test_tasks_can_be_sent_to_an_executor(classifier, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", IMAGE, tile=(32, 32))
    with PicklingExecutor(1) as executor:
        actual = tx.classify_tiles(tmp_path / "a.tif", classifier, 64, executor=executor)
    assert np.array_equal(actual.labels, tx.classify_tiles(IMAGE, classifier, 64).labels)
