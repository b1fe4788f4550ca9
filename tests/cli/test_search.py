import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import topotex as tx


@pytest.fixture
def indexed(run, texture_directory, demo_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(texture_directory, "textures")
    shutil.copy(demo_directory / "query.png", ".")
    outcome = run("index", "textures", "--index", "i.db")
    assert outcome.out == "i.db holds 12 images: 12 added, 0 changed, 0 unchanged, 0 dropped\n"
    return sorted(Path("textures").rglob("*.png"))


def test_search_matches_the_library(run, indexed):
    mask = np.tri(*tx.read_image("query.png").shape[:2], dtype=bool)
    PIL.Image.fromarray(mask).save("mask.png")
    for flags, options in [
        ([], {}),
        (["--no-rerank", "--exact"], {"rerank": False}),
        (["--box", "5,9,70,60", "--mask", "mask.png"], {"box": (5, 9, 70, 60), "mask": mask}),
    ]:
        printed = run("search", "query.png", "--index", "i.db", "-k", 4, "--json", *flags).json
        with tx.TextureIndex("i.db") as index:
            expected = [(str(m.path), m.distance) for m in index.search("query.png", 4, **options)]
        assert [(match["path"], match["distance"]) for match in printed] == expected
    assert run("search", indexed[3], "--index", "i.db", "-k", 1).out == f"0.0000  {indexed[3]}\n"


def test_the_gallery_shows_names_as_text_and_outlives_its_files(run, indexed):
    indexed[0].rename("textures/<i onclick=x>&.png")
    run("index", "textures", "--index", "i.db")
    indexed[1].unlink()
    assert run("search", "query.png", "--index", "i.db", "-k", 12, "--html", "g.html").code == 0
    html = Path("g.html").read_text(encoding="utf-8")
    assert "&lt;i onclick=x&gt;&amp;.png" in html
    assert "<i onclick" not in html
    assert (html.count("data:image/jpeg"), html.count("missing or unreadable")) == (12, 1)


def test_remove_and_info(run, indexed):
    removed = run("remove", "textures/brick", "--index", "i.db", "--json").json
    assert removed == {"removed": 4, "images": 8}
    shutil.rmtree("textures/grass")
    summary = run("info", "--index", "i.db", "--json").json
    assert (summary["images"], summary["method"], len(summary["folders"])) == (8, "extended", 2)
    assert summary["missing_folders"] == [str(Path("textures/grass").resolve())]


def test_a_bad_file_is_listed_after_the_rest_is_indexed(run, indexed):
    Path("textures/bad.png").write_text("not an image")
    outcome = run("index", "textures", "query.png", "--index", "i.db")
    assert outcome.code == 1
    assert "1 added" in outcome.out
    assert "bad.png" in outcome.err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("search query.png --index new.db", "no index at"),
        ("info --index new.db", "no index at"),
        ("remove textures --index new.db", "no index at"),
        ("index nowhere --index new.db", "no file or"),
        ("index empty --index new.db", "no images in empty"),
        ("index textures --index query.png", "not a topotex index"),
        ("index textures --index i.db --method si", "uses the method"),
        ("remove nowhere --index i.db", "holds nothing"),
        ("search nowhere.png --index i.db", "nowhere.png"),
        ("search query.png --index i.db --box 1,2,3", "--box takes"),
        ("search query.png --index i.db --box 0,0,9000,9", "does not fit"),
        ("search query.png --index i.db --html query.png", "must end in .html"),
    ],
)
def test_errors_print_one_line_and_change_nothing(run, indexed, command, message):
    def read_files():
        return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}

    Path("empty").mkdir()
    before, outcome = read_files(), run(*command.split())
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (1, "", 1)
    assert message in outcome.err
    assert read_files() == before
