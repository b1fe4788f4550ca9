"""A batch job on text files, whose correct output is obvious, for the tests of the runner."""

import csv
from dataclasses import dataclass, field

from topotex import TopotexError
from topotex.io.read_options import ReadOptions
from topotex.workflows.batch.job import BatchJob


@dataclass(frozen=True)
class TextJob(BatchJob):
    """Write "MODEL CONTENT" to each output. It fails after the first if the image has "bad"."""

    kind = "text"
    table_name = "table.csv"

    model: str = "m1"
    read_options: ReadOptions = field(default_factory=ReadOptions)
    roles: tuple = ("labels", "overlays")

    @property
    def output_roles(self):
        return self.roles

    def get_output_suffix(self, role, image):
        return ".png"

    def serialize_settings(self):
        return {"model": self.model}

    def process_image(self, image, outputs, resources):
        text = f"{self.model} {image.read_text()}"
        for path in outputs.values():
            path.write_text(text)
            if "bad" in text:
                raise TopotexError(f"cannot process {text}")
        return [{"text": text}]

    def format_row(self, values, settings, score):
        return {"text": values["text"], "score": score}


def write_files(directory, contents):
    for name, text in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_visible_files(directory):
    """Return the bytes of every file below `directory` that has no hidden path component."""
    files = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {
        file.as_posix(): (directory / file).read_bytes()
        for file in files
        if not any(part.startswith(".") for part in file.parts)
    }
