import json
import zipfile

import numpy as np
import pytest

import topotex as tx
from topotex.io.serialization import load_model, save_model


def edit_header(path, changes, removed_key=None):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(entries["topotex.json"]) | changes
    header.pop(removed_key, None)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (entries | {"topotex.json": json.dumps(header)}).items():
            archive.writestr(name, data)


def restore_model(settings, arrays, version):
    return settings["gain"], arrays["weights"].tolist(), version


@pytest.fixture
def path(tmp_path):
    settings = {"gain": 2, "names": {10: "b", 9: "a"}}
    save_model(tmp_path / "a.model", "test", settings, {"weights": np.arange(3)})
    return tmp_path / "a.model"


def test_a_repacked_model_loads(path):
    edit_header(path, {})
    assert load_model(path, "test", restore_model) == (2, [0, 1, 2], 2)


@pytest.mark.parametrize(
    "changes",
    [{"settings": {"gain": 3}}, {"settings": []}, {"format": 1}, {"format": "2"}, {"digest": None}],
)
def test_an_edited_header_is_refused(path, changes):
    edit_header(path, changes)
    with pytest.raises(tx.TopotexError, match=r"a\.model is damaged"):
        load_model(path, "test", restore_model)


def test_a_format_1_model_is_validated_by_use(path):
    edit_header(path, {"format": 1}, "digest")
    assert load_model(path, "test", restore_model, validate=lambda model: model[0] + 1)[2] == 1
    edit_header(path, {"settings": {"gain": "two"}})
    with pytest.raises(tx.TopotexError, match=r"a\.model is damaged"):
        load_model(path, "test", restore_model, validate=lambda model: model[0] + 1)
