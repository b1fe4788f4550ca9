from pathlib import Path

import pytest
from batch_jobs import write_files

from topotex.io.annotation_matching import find_unmatched, match_by_name


@pytest.mark.parametrize(
    ("images", "files", "expected"),
    [
        (["lab/b/x.png"], ["a/x.png"], {}),
        (["lab/a/x.png", "lab/b/x.png"], ["a/x.png"], {"lab/a/x.png": "a/x.png"}),
        (["lab/b/x.png"], ["a/x.png", "b/x.png"], {"lab/b/x.png": "b/x.png"}),
        (["lab/b/a/x.png"], ["c/a/x.png"], {}),
        (["lab/x.png", "lab/b/x.png"], ["x.png"], {"lab/x.png": "x.png"}),
        (["lab/y.png", "lab/b/x.tif"], ["X.png"], {"lab/b/x.tif": "X.png"}),
        (["lab/x.tif"], ["x-strokes.png", "y.png"], {"lab/x.tif": "x-strokes.png"}),
        (["lab/x.svs"], ["x.geojson"], {"lab/x.svs": "x.geojson"}),
        (["lab/x.ome.tif"], ["x.geojson"], {"lab/x.ome.tif": "x.geojson"}),
        (["lab/x.tif"], ["x.png", "x.tif.png"], {"lab/x.tif": "x.tif.png"}),
    ],
)
def test_files_match_by_name_and_subdirectory(tmp_path, images, files, expected):
    write_files(tmp_path, dict.fromkeys(files, ""))
    matches = match_by_name(list(map(Path, images)), tmp_path, "scribbles")
    assert matches == {Path(image): tmp_path / file for image, file in expected.items()}
    unmatched = {path for path, _ in find_unmatched(tmp_path, matches)}
    assert unmatched == {tmp_path / file for file in files if file not in expected.values()}
