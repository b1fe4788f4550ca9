"""The rules of the batch runner."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from batch_jobs import TextJob, read_rows, read_visible_files, write_files

from topotex import TopotexError
from topotex.io import digests
from topotex.io.read_options import ReadOptions
from topotex.workflows.batch.runner import run_batch
from topotex.workflows.batch.stored_results import read_results


@pytest.fixture(autouse=True)
def finished_batch(tmp_path, monkeypatch):
    """Images in in/, and their results in out/."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    write_files(Path("in"), {"a.png": "a", "day/b.png": "b"})
    run_batch(TextJob(), "in", "out")


def read_table(directory="out"):
    rows = read_rows(Path(directory, "table.csv"))
    return {row["image"]: (row["text"], row["status"].partition(":")[0]) for row in rows}


def read_outputs():
    return {k: v for k, v in read_visible_files(Path("out")).items() if k != "problems.csv"}


class UnsharedExecutor(ThreadPoolExecutor):
    """Run tasks, and discard their files as if they were on another machine's disk."""

    def submit(self, function, *arguments):
        future = super().submit(function, *arguments)
        future.result()
        for path in Path("out/.topotex-batch/staging").glob("*/*"):
            path.unlink()
        return future


def test_run_without_a_success_changes_no_result():
    expected = read_outputs()
    assert len(run_batch(TextJob("bad"), "in", "out").failures) == 2
    assert read_outputs() == expected
    assert [row["problem"] for row in read_rows(Path("out/problems.csv"))] == ["failed"] * 2
    assert all(result.reused for result in run_batch(TextJob(), "in", "out").results)
    assert not Path("out/problems.csv").exists()


def test_workers_that_do_not_share_the_output_directory_fail():
    expected = read_outputs()
    with UnsharedExecutor(1) as executor:
        batch = run_batch(TextJob("m2"), "in", "out", executor=executor)
    assert ["do not share" in message for _, message in batch.failures] == [True, True]
    assert read_outputs() == expected


def test_failed_rename_keeps_the_earlier_result(monkeypatch):
    replace_file = Path.replace

    def fail_in_labels(source, target):
        if target.parent.name == "labels":
            raise PermissionError(13, "Permission denied", str(target))
        return replace_file(source, target)

    monkeypatch.setattr(Path, "replace", fail_in_labels)
    assert len(run_batch(TextJob("m2"), "in", "out").failures) == 1
    assert read_table() == {"a.png": ("m1 a", "stale"), "day/b.png": ("m2 b", "current")}
    assert Path("out/overlays/a.png").read_text() == "m1 a"


@pytest.mark.parametrize("file", ["labels/a.png", "labels/new.png"])
def test_edited_or_foreign_file_needs_overwrite(file):
    write_files(Path(), {"in/new.png": "new", f"out/{file}": "manual"})
    ((_, message),) = run_batch(TextJob("m2"), "in", "out").failures
    assert "--overwrite" in message
    assert Path("out", file).read_text() == "manual"
    assert run_batch(TextJob("m2"), "in", "out", overwrite=True).failures == []
    assert Path("out", file).read_text().startswith("m2")


def test_edited_table_stops_the_run():
    Path("out/table.csv").write_text("my analysis")
    expected = read_outputs()
    with pytest.raises(TopotexError, match=r"table\.csv was edited"):
        run_batch(TextJob("m2"), "in", "out")
    assert read_outputs() == expected


def test_overwrite_never_replaces_an_input():
    with pytest.raises(TopotexError, match="also an input"):
        run_batch(TextJob("m2"), "in", "out", overwrite=True, other_inputs=["out/labels/a.png"])


@pytest.mark.parametrize(
    ("job", "directory", "cause"),
    [(TextJob(), "other", "a result named a.png"), (TextJob("m1", ReadOptions(1)), "in", "page 1")],
)
def test_results_of_another_directory_or_page_need_overwrite(job, directory, cause):
    write_files(Path("other"), {"a.png": "other", "z.png": "z"})
    expected = read_outputs()
    with pytest.raises(TopotexError, match=cause):
        run_batch(job, directory, "out")
    assert read_outputs() == expected
    assert not any(r.reused for r in run_batch(job, directory, "out", overwrite=True).results)


def test_run_on_a_subset_keeps_names_and_marks_the_other_rows():
    write_files(Path("in"), {"day/c.png": "c"})
    run_batch(TextJob(), "in/day/c.png", "out")
    assert {status for _, status in read_table().values()} == {"current"}
    run_batch(TextJob("m2"), "in/day", "out")
    assert read_table() == {
        "a.png": ("m1 a", "stale"),
        "day/b.png": ("m2 b", "current"),
        "day/c.png": ("m2 c", "current"),
    }


def test_run_on_the_parent_directory_lists_each_image_once():
    write_files(Path(), {"a.png": "parent"})
    run_batch(TextJob(), ".", "out")
    assert sorted(text for text, _ in read_table().values()) == ["m1 a", "m1 b", "m1 parent"]


def test_outputs_are_not_inputs_even_if_named():
    with pytest.raises(TopotexError, match="an output of topotex"):
        run_batch(TextJob(), "out/overlays", "other")
    batch = run_batch(TextJob(), ["in/a.png", "out/labels/a.png"], "other")
    assert (len(batch.results), [kind for _, kind, _ in batch.problems]) == (1, ["skipped"])


def test_image_that_changes_during_the_run_is_not_current():
    def change_image(completed, total):
        if completed == total:
            Path("in/a.png").write_text("changed")

    batch = run_batch(TextJob("m2"), "in", "out", progress=change_image)
    assert ([r.name for r in batch.results], len(batch.failures)) == (["day/b.png"], 1)
    assert read_table()["a.png"] == ("m2 a", "stale")


def test_new_image_with_a_used_stem_gets_its_own_files():
    write_files(Path("in"), {"a.tif": "tiff"})
    run_batch(TextJob(), "in", "out")
    assert Path("out/labels/a.png").read_text() == "m1 a"
    assert Path("out/labels/a.tif.png").read_text() == "m1 tiff"


def test_renamed_input_directory_reuses_results():
    Path("in").rename("renamed")
    Path("renamed/a.png").write_text("changed")
    assert [r.reused for r in run_batch(TextJob(), "renamed", "out").results] == [False, True]
    assert [r.status for r in read_results("out").results] == ["current"] * 2


def test_copied_project_refers_to_its_own_images():
    shutil.copytree(".", "../copy")
    Path("../copy/in/a.png").write_text("changed")
    assert [r.status for r in read_results("../copy/out").results] == ["stale", "current"]
    run_batch(TextJob(), "../copy/in", "../copy/out")
    assert read_table("../copy/out")["a.png"] == ("m1 changed", "current")


def test_deleted_image_leaves_the_table_and_keeps_its_files():
    Path("in/a.png").unlink()
    ((path, kind, _),) = run_batch(TextJob(), "in", "out").problems
    assert (path.name, kind, list(read_table())) == ("a.png", "skipped", ["day/b.png"])
    assert Path("out/labels/a.png").read_text() == "m1 a"


def test_optional_output_is_kept_while_current_and_deleted_when_outdated():
    run_batch(TextJob(roles=("labels", "overlays", "extra")), "in", "out")
    assert all(result.reused for result in run_batch(TextJob(), "in", "out").results)
    assert Path("out/extra/a.png").exists()
    run_batch(TextJob("m2"), "in", "out")
    assert not Path("out/extra/a.png").exists()


def test_canceled_run_keeps_its_finished_results():
    def cancel_after_one(completed, total):
        if completed == 1:
            raise TopotexError("canceled")

    with pytest.raises(TopotexError, match="canceled"):
        run_batch(TextJob("m2"), "in", "out", n_jobs=1, progress=cancel_after_one)
    assert read_table() == {"a.png": ("m2 a", "current"), "day/b.png": ("m1 b", "stale")}


def test_second_writer_is_refused():
    with pytest.raises(TopotexError, match="another topotex process"):
        run_batch(TextJob(), "in", "out", progress=lambda *_: run_batch(TextJob(), "in", "out"))


def test_report_is_written_only_when_outdated():
    texts = []

    def write_report(batch, path):
        texts.append(batch.results[0].rows[0]["text"])
        path.write_text(texts[-1])

    for model in ("m1", "m1", "m2"):
        run_batch(TextJob(model), "in", "out", write_report=write_report)
    assert texts == ["m1 a", "m2 a"]
    run_batch(TextJob("m3"), "in", "out")
    assert not Path("out/report.html").exists()


def test_rerun_reads_no_unchanged_file(monkeypatch):
    monkeypatch.setattr(digests, "_TIMESTAMP_RESOLUTION", -(10**9))
    run_batch(TextJob(), "in", "out")
    monkeypatch.delattr(digests.hashlib, "file_digest")
    assert [result.reused for result in run_batch(TextJob(), "in", "out").results] == [True, True]


def test_truncated_journal_line_loses_no_other_result():
    with Path("out/.topotex-batch/journal.jsonl").open("a") as file:
        file.write('{"type": "result", "name": "a.p')
    assert [result.reused for result in run_batch(TextJob(), "in", "out").results] == [True, True]


def test_record_with_a_path_outside_the_directory_is_ignored():
    journal = Path("out/.topotex-batch/journal.jsonl")
    entries = list(map(json.loads, filter(None, journal.read_text().splitlines())))
    entry = next(entry for entry in entries if entry.get("name") == "a.png")
    entry["file_digests"]["../in/a.png"] = digests.compute_digest("in/a.png")
    journal.write_text("\n".join(map(json.dumps, entries)))
    run_batch(TextJob("m2"), "in", "out", overwrite=True)
    assert Path("in/a.png").read_text() == "a"


def test_newer_format_is_refused():
    journal = Path("out/.topotex-batch/journal.jsonl")
    journal.write_text(journal.read_text().replace('"format": 2', '"format": 3'))
    with pytest.raises(TopotexError, match="newer release"):
        read_results("out")
