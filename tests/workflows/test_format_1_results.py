"""A results directory that release 0.2.0 wrote opens with all of its results."""

import json
import shutil
from pathlib import Path

import pytest
from batch_jobs import read_rows, read_visible_files

import topotex as tx
from topotex.workflows.batch.stored_results import read_results

FIXTURES = Path(__file__).parents[1] / "stored" / "format-1"
EXPECTED_COUNTS = json.loads((FIXTURES / "project-answers.json").read_text())["pixel_counts"]


@pytest.fixture(params=["results", "project/topotex-work/results"])
def results(request, tmp_path, monkeypatch):
    for name in ("project", "results"):
        shutil.copytree(FIXTURES / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    return Path(request.param)


def rerun_batch(results, **options):
    model = tx.SegmentationModel.load("project/topotex-work/segmentation.model")
    return tx.segment_files("project", model, results, **options)


@pytest.mark.parametrize("has_table", [True, False])
def test_reader_lists_every_result(results, has_table):
    if not has_table:
        (results / "fractions.csv").unlink()
    stored = read_results(results).current_results
    assert {result.name: result.rows[0]["pixel_counts"] for result in stored} == EXPECTED_COUNTS
    assert [result.rows[0]["pixel_size"] for result in stored] == [None, 0.5, None]
    assert all(path.is_file() for result in stored for path in result.files.values())


def test_rerun_gives_the_stored_table_in_the_same_files(results):
    expected_rows, files = read_rows(results / "fractions.csv"), read_visible_files(results)
    assert rerun_batch(results).failures == []
    for expected, row in zip(expected_rows, read_rows(results / "fractions.csv"), strict=True):
        assert list(row.items())[: len(expected)] == list(expected.items())
    assert read_visible_files(results).keys() - {"report.html"} == files.keys()
    assert all(result.reused for result in rerun_batch(results).results)


def test_failed_run_keeps_every_result(results):
    files = read_visible_files(results)
    assert len(rerun_batch(results, channel=7).failures) == 3
    assert all((results / file).read_bytes() == files[file] for file in files if "/" in file)
    rows = read_rows(results / "fractions.csv")
    counts = {row["image"]: {k: int(row[f"pixels_{k}"]) for k in "12"} for row in rows}
    assert counts == EXPECTED_COUNTS
    assert {row["status"] for row in rows} == {"stale: it was computed with another reader version"}


def test_edits_made_before_the_upgrade_are_kept(results):
    (results / "labels/a.png").write_bytes(b"edited")
    assert [path.name for path, _ in rerun_batch(results).failures] == ["a.png"]
    assert (results / "labels/a.png").read_bytes() == b"edited"


def test_edited_table_is_not_replaced(results):
    table = results / "fractions.csv"
    table.write_text(table.read_text().replace("6969", "7000"))
    with pytest.raises(tx.TopotexError, match="--overwrite"):
        rerun_batch(results)
