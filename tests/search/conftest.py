import shutil

import pytest

from topotex import TextureIndex


@pytest.fixture
def collection(texture_directory, tmp_path):
    """A private copy of twelve textures in three directories."""
    return shutil.copytree(texture_directory, tmp_path / "home" / "textures").resolve()


@pytest.fixture
def index(collection):
    """An open index of `collection`, stored beside it."""
    with TextureIndex(collection.parent / "textures.db") as index:
        index.add(collection)
        yield index
