"""Random sequences of runs, failures, kills, edits, renames and model changes on one batch."""

import os
import shutil
import signal
import sys
import tempfile
from itertools import count
from pathlib import Path

import pytest
from batch_jobs import TextJob, read_rows, read_visible_files, write_files
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from topotex.workflows.batch.runner import run_batch
from topotex.workflows.batch.stored_results import is_results_directory, read_results

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="a killed run is a forked process"),
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]
INDICES = st.integers(0, 5)


def run_until_killed(job, images, output_directory, operation_count):
    """Run a batch in a child that receives SIGKILL before its Nth write. Return whether it did."""
    if (pid := os.fork()) == 0:
        operations = count()

        def kill_at_operation(event, arguments):
            is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            is_change = is_write or event in ("os.rename", "os.remove", "os.rmdir")
            if is_change and next(operations) == operation_count:
                os.kill(os.getpid(), signal.SIGKILL)

        exit_status = 1
        try:
            sys.addaudithook(kill_at_operation)
            run_batch(job, images, output_directory, n_jobs=1)
            exit_status = 0
        finally:
            os._exit(exit_status)
    exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert exit_code in (0, -signal.SIGKILL)
    return exit_code != 0


class BatchMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.images, self.output = self.root / "images", self.root / "results"
        self.versions = count()
        self.job = TextJob()
        self.outputs = {}  # The expected text of each file in labels/ and overlays/.
        write_files(self.images, {"a.png": "a", "b.png": "b", "day/c.png": "c"})

    def teardown(self):
        shutil.rmtree(self.root)

    def select_image(self, index):
        images = sorted(self.images.rglob("*.png"))
        return images[index % len(images)]

    def read_outputs(self):
        files = read_visible_files(self.output) if self.output.exists() else {}
        return {file: content.decode() for file, content in files.items() if "/" in file}

    def get_expected_text(self, name):
        image = self.images / name
        return f"{self.job.model} {image.read_text()}" if image.exists() else None

    def accept_successors(self, overwrite=False):
        """Assert that each file is unchanged, or was replaced by a successful result."""
        outputs = self.read_outputs()
        assert outputs.keys() >= self.outputs.keys()
        for file, text in outputs.items():
            if text != self.outputs.get(file):
                assert "bad" not in text
                assert overwrite or not self.outputs.get(file, "").startswith("edit")
                name = file.partition("/")[2]
                assert text == self.get_expected_text(name) or (name, text) in self.killed_results
        self.outputs = outputs
        # The table must describe the files beside it, even after a kill.
        for row in read_rows(self.output / "table.csv") if outputs else ():
            actual = outputs.get(f"labels/{row['image']}", "edit")
            assert row["status"] != "current" or actual == row["text"] or actual.startswith("edit")

    killed_results = frozenset()  # A later run completes the commit of one of these.

    @rule(overwrite=st.sampled_from([False, False, True]), n_jobs=st.sampled_from([1, 2]))
    def run(self, overwrite, n_jobs):
        batch = run_batch(self.job, self.images, self.output, n_jobs=n_jobs, overwrite=overwrite)
        self.accept_successors(overwrite)
        names = {path.relative_to(self.images).as_posix() for path in self.images.rglob("*.png")}
        expected_failures = {
            name
            for name in names
            if "bad" in self.get_expected_text(name)
            or any(self.outputs.get(f"{r}/{name}", "").startswith("edit") for r in self.job.roles)
        }
        assert {path for path, _ in batch.failures} == {self.images / n for n in expected_failures}
        assert {result.name for result in batch.results} == names - expected_failures
        rows = read_rows(self.output / "table.csv")
        assert {row["image"] for row in rows} == {n for n in names if f"labels/{n}" in self.outputs}
        if batch.results:
            assert {row["image"]: row["text"] for row in rows if row["status"] == "current"} == {
                name: self.get_expected_text(name) for name in names - expected_failures
            }

    @rule()
    def run_with_failing_option(self):
        assert run_batch(TextJob("bad"), self.images, self.output, n_jobs=1).results == []
        self.accept_successors()

    @rule(operation_count=st.integers(0, 70))
    def run_and_kill(self, operation_count):
        names = [path.relative_to(self.images).as_posix() for path in self.images.rglob("*.png")]
        self.killed_results |= {(name, self.get_expected_text(name)) for name in names}
        run_until_killed(self.job, self.images, self.output, operation_count)
        self.accept_successors()

    @precondition(lambda self: self.outputs)
    @rule(index=INDICES)
    def edit_output(self, index):
        file = sorted(self.outputs)[index % len(self.outputs)]
        self.outputs[file] = f"edit {next(self.versions)}"
        (self.output / file).write_text(self.outputs[file])

    @rule(index=INDICES, prefix=st.sampled_from(["image", "bad"]))
    def edit_image(self, index, prefix):
        self.select_image(index).write_text(f"{prefix} {next(self.versions)}")

    @rule(index=INDICES, name=st.sampled_from(["a.png", "b.png", "d.png", "day/a.png"]))
    def rename_image(self, index, name):
        self.select_image(index).replace(self.images / name)

    @rule(model=st.sampled_from(["m1", "m2", "m3"]))
    def change_model(self, model):
        self.job = TextJob(model)

    @invariant()
    def current_results_match_inputs(self):
        if is_results_directory(self.output):
            for result in read_results(self.output, self.job).current_results:
                expected = self.get_expected_text(result.name)
                assert result.rows == [{"text": expected}]
                assert [path.read_text() for path in result.files.values()] == [expected] * 2


TestBatchMachine = BatchMachine.TestCase
TestBatchMachine.settings = settings(
    max_examples=30,
    stateful_step_count=20,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def test_kill_at_every_write_leaves_old_or_new_results(tmp_path):
    write_files(tmp_path / "images", {"a.png": "a", "day/b.png": "b"})
    for operation_count in count():
        output = tmp_path / str(operation_count)
        run_batch(TextJob("m1"), tmp_path / "images", output, n_jobs=1)
        is_killed = run_until_killed(TextJob("m2"), tmp_path / "images", output, operation_count)
        for row in read_rows(output / "table.csv"):
            labels = (output / "labels" / row["image"]).read_text()
            assert labels[:2] in ("m1", "m2")
            assert row["status"] != "current" or labels == row["text"]
        run_batch(TextJob("bad"), tmp_path / "images", output, n_jobs=1)  # It completes a commit.
        for result in read_results(output).results:
            assert {path.read_text() for path in result.files.values()} == {result.rows[0]["text"]}
        if not is_killed:
            break
    assert operation_count > 20
