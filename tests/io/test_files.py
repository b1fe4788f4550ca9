import csv

import pytest

import topotex as tx
from topotex.io import serialization
from topotex.io.annotation_matching import match_by_name
from topotex.io.atomic import validate_output_paths, write_atomically
from topotex.io.discovery import find_images
from topotex.io.tables import write_csv


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return [directory / name for name in names]


def test_find_images_lists_each_image_once(tmp_path):
    images = create_files(tmp_path, "A.PNG", "a.tif", "deep/er/größe.JPG")
    create_files(tmp_path, ".hidden.png", "._a.tif", "notes.txt", "__MACOSX/a.png", ".cache/a.png")
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    (tmp_path / "self").symlink_to("self")
    assert find_images([tmp_path, images[0]]) == images


def test_two_images_with_one_stem_require_full_names(tmp_path):
    images = create_files(tmp_path, "images/a.png", "images/a.tif")
    (scribbles,) = create_files(tmp_path, "scribbles/a.tif.png")
    assert match_by_name(images, scribbles.parent) == {images[1]: scribbles}
    scribbles.rename(scribbles.with_name("a.png"))
    with pytest.raises(tx.TopotexError, match="matches both"):
        match_by_name(images, scribbles.parent)


def test_a_failed_write_preserves_the_existing_file(tmp_path):
    (path := tmp_path / "a.csv").write_text("old")

    def write_and_fail():
        with write_atomically(path) as temporary:
            temporary.write_text("half")
            raise OSError(28, "No space left on device")

    with pytest.raises(tx.TopotexError, match="No space"):
        write_and_fail()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_output_linked_to_an_input_is_rejected(tmp_path):
    (image,) = create_files(tmp_path, "a.png")
    (tmp_path / "link.png").symlink_to(image)
    with pytest.raises(tx.TopotexError, match="also an input"):
        validate_output_paths([tmp_path / "link.png"], [image])


def test_csv_escapes_formulas(tmp_path):
    write_csv(tmp_path / "a.csv", ["name"], [["=1+1"], ['a,"b"\n'], [-1]])
    with (tmp_path / "a.csv").open(newline="") as file:
        assert list(csv.reader(file))[1:] == [["'=1+1"], ['a,"b"\n'], ["-1"]]


def test_unusable_model_files_are_rejected_and_unchanged(mosaic_model, tmp_path, monkeypatch):
    mosaic_model.save(path := tmp_path / "model")
    original = path.read_bytes()
    with pytest.raises(tx.TopotexError, match="of the kind 'segmentation'"):
        tx.TextureClassifier.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(serialization, "FORMAT_VERSION", 99)
        mosaic_model.save(path)
    middle = len(original) // 2
    corrupted = original[:middle], original[:middle] + bytes(9) + original[middle + 9 :], b"text"
    for data, cause in [(path.read_bytes(), "newer release"), *((d, "damaged") for d in corrupted)]:
        path.write_bytes(data)
        with pytest.raises(tx.TopotexError, match=cause):
            tx.SegmentationModel.load(path)
        assert path.read_bytes() == data
