import os
import shutil
import sys

import numpy as np
import pytest
import tifffile

import topotex as tx
from topotex.features.image import files


def get_counts(update):
    return {key: value for key, value in vars(update).items() if value and key != "failures"}


def list_indexed_paths(index):
    return {match.path for match in index.search(np.eye(64), 1000)}


def list_images(directory):
    return sorted(directory.rglob("*.png"))


def test_only_new_and_changed_files_are_described(index, collection, monkeypatch):
    first, second, third, *_, last = list_images(collection)
    shutil.copy(first, new := collection / "new.png")
    shutil.copy(last, second)
    third.unlink()
    opened, describe = [], files.describe
    monkeypatch.setattr(
        files,
        "describe",
        lambda image, *a, **k: opened.append(image.path) or describe(image, *a, **k),
    )
    update = index.add(collection)
    assert get_counts(update) == {"added": 1, "changed": 1, "unchanged": 10, "dropped": 1}
    assert sorted(opened) == sorted([new, second])
    assert list_indexed_paths(index) == set(list_images(collection))
    assert [m.path for m in index.search(last, 2)] == [last, second]


def test_an_update_without_changes_leaves_the_file_as_it_is(index, collection, monkeypatch):
    before = index.path.read_bytes()
    monkeypatch.chdir(collection / "brick")
    assert get_counts(index.add(["..", ".", collection])) == {"unchanged": 12}
    assert index.path.read_bytes() == before


def test_only_the_scanned_directories_lose_images(index, collection):
    list_images(collection / "brick")[0].unlink()
    assert get_counts(index.add(collection / "grass")) == {"unchanged": 4}
    shutil.rmtree(collection / "gravel")
    assert get_counts(index.add(collection)) == {"unchanged": 7, "dropped": 5}


def test_a_bad_file_is_listed_and_retried(index, collection):
    first, second, *_ = list_images(collection)
    first.write_bytes(first.read_bytes()[:60])
    (empty := collection / "empty.jpg").touch()
    update = index.add(collection)
    assert {failure.path for failure in update.failures} == {first, empty}
    assert get_counts(update) == {"unchanged": 11, "dropped": 1}
    shutil.copy(second, first)
    assert get_counts(index.add(collection)) == {"added": 1, "unchanged": 11}


def test_an_unmounted_disk_drops_nothing(index, collection, tmp_path, demo_directory):
    moved_path = collection.rename(tmp_path / "moved_path")
    with pytest.raises(tx.TopotexError, match="no such file or directory"):
        index.add(collection)
    update = index.add([collection, demo_directory / "query.png"])
    assert get_counts(update) == {"added": 1, "unavailable": 12}
    assert [failure.path for failure in update.failures] == [collection]
    assert len(index.info().missing_folders) == 3
    collection.mkdir()  # An unmounted mount point is an empty directory.
    assert get_counts(index.add(collection)) == {"unavailable": 12}
    collection.rmdir()
    moved_path.rename(collection)
    assert get_counts(index.add(collection)) == {"unchanged": 12}


@pytest.mark.parametrize("kind", ["link", "mount"])
def test_an_unmounted_disk_inside_a_directory_drops_nothing(
    collection, tmp_path, monkeypatch, kind
):
    inner = collection / "brick"
    if kind == "link":
        inner.symlink_to(disk := inner.rename(tmp_path / "disk"))
    else:
        monkeypatch.setattr(os.path, "ismount", (disk := inner).__eq__)
    with tx.TextureIndex(tmp_path / "i.db") as index:
        assert index.add(collection).added == 12
        disk.rename(tmp_path / "moved_path")
        if kind == "mount":
            inner.mkdir()
        assert get_counts(index.add(collection)) == {"unchanged": 8, "unavailable": 4}


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_collection_moves_with_its_index(index, collection, tmp_path, move):
    index.close()
    move(collection.parent, destination := tmp_path.resolve() / "elsewhere")
    with tx.TextureIndex(destination / "textures.db") as moved:
        assert list_indexed_paths(moved) == set(list_images(destination))
        assert get_counts(moved.add(destination / "textures")) == {"unchanged": 12}
        assert list_indexed_paths(moved) == set(list_images(destination))


def test_an_index_moves_without_its_collection(index, collection, tmp_path):
    index.close()
    with tx.TextureIndex(index.path.rename(tmp_path / "moved.db")) as moved:
        assert list_indexed_paths(moved) == set(list_images(collection))
        assert get_counts(moved.add(collection)) == {"unchanged": 12}


def test_remove_takes_files_and_directories_that_may_not_exist(index, collection):
    (collection / "grass").rename(collection / "lawn")
    assert index.remove(collection / "gra") == 0
    assert index.remove([collection / "grass", list_images(collection / "brick")[0]]) == 5
    assert len(index) == len(list_indexed_paths(index)) == 7
    assert len(list_images(collection)) == 12


def test_names_stay_text(index, collection):
    names = ["é'; DROP TABLE images; --.png", "100%_?#.PNG"]
    names += [os.fsdecode(b"\xe9.png")] * (sys.platform == "linux")
    paths = {shutil.copy(list_images(collection / "brick")[0], collection / name) for name in names}
    assert index.add(collection).added == len(names)
    assert paths <= list_indexed_paths(index)
    with tx.TextureIndex(collection / "a b?#%é.db") as other:
        assert other.add(paths).added == len(names)


def test_the_page_of_a_stack_is_stored(index, collection):
    pages = np.stack([tx.read_image(path) for path in list_images(collection)[:2]])[:, :80]
    tifffile.imwrite(stack := collection / "stack.tif", pages, photometric="minisblack")
    assert "--page" in index.add(collection).failures[0].message
    assert index.add(stack, page=1).added == 1
    assert get_counts(index.add(collection)) == {"unchanged": 13}
    match = index.search(pages[1], 1)[0]
    assert (match.path, match.page) == (stack, 1)


def test_a_renamed_directory_keeps_its_rows(index, collection):
    renamed = collection.rename(collection.with_name("renamed"))
    list_images(renamed / "brick")[0].unlink()
    assert get_counts(index.add(renamed)) == {"unchanged": 11, "dropped": 1}
    assert list_indexed_paths(index) == set(list_images(renamed))
    assert not index.info().missing_folders


def test_files_that_moved_with_new_names_and_times_are_indexed_once(index, collection, tmp_path):
    (destination := tmp_path.resolve() / "flat").mkdir()
    for number, path in enumerate(list_images(collection)):
        shutil.copyfile(path, destination / f"{number}.png")
    shutil.rmtree(collection)
    assert get_counts(index.add(destination)) == {"added": 12, "dropped": 12}
    assert list_indexed_paths(index) == set(list_images(destination))


def test_a_copy_of_an_existing_directory_is_not_a_rename(index, collection):
    copy = shutil.copytree(collection, collection.with_name("copy"))
    assert get_counts(index.add(copy)) == {"added": 12}
