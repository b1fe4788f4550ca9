import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from batch_jobs import write_files

from topotex import TopotexError
from topotex.io.discovery import find_images, scan_images
from topotex.io.output_guard import record_output_files, validate_output_files
from topotex.io.serialization import save_model

KINDS = {
    "index.csv": "index",
    "a.model": "classifier model",
    "b.model": "segmentation model",
    "a.png": "image",
    "a.csv": "table",
}


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", KINDS.values())
def test_file_is_replaced_only_by_its_own_kind(kind):
    with closing(sqlite3.connect("index.csv", autocommit=True)) as connection:
        connection.execute("CREATE TABLE images (path)")
    save_model("a.model", "classifier", {}, {})
    save_model("b.model", "segmentation", {}, {})
    write_files(Path(), {"a.png": "pixels", "a.csv": "cells"})
    for name, existing_kind in KINDS.items():
        if existing_kind == kind:
            validate_output_files([(name, kind)])
        else:
            with pytest.raises(TopotexError, match=f"existing {existing_kind}"):
                validate_output_files([(name, kind)])


def test_recorded_output_is_skipped_until_another_image_takes_its_name():
    write_files(Path("in"), {"a.png": "a", "result.png": "labels"})
    record_output_files(["in/result.png"], {"image": Path("in/a.png")})
    for paths in ([Path("in")], sorted(Path("in").glob("*.png"))):
        images, skipped = scan_images(paths)
        assert images == [Path("in/a.png")]
        assert skipped == [(Path("in/result.png"), "it is an output of topotex")]
    Path("in/result.png").write_text("a specimen")
    assert len(find_images("in")) == 2


def test_annotations_among_the_images_are_skipped():
    write_files(Path("in"), {"a.png": "", "mask.png": "", "truth/a.png": ""})
    images, skipped = scan_images([Path("in")], exclude=["in/mask.png", "in/truth"])
    assert images == [Path("in/a.png")]
    assert [path.name for path, _ in skipped] == ["mask.png", "truth"]
