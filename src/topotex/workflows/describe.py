"""Describe image files and write their rows to a table."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from topotex._core.arrays import Array
from topotex._core.parallel import Failure
from topotex.features.image.config import FeatureConfig, feature_names
from topotex.features.image.files import DescriptionJob, describe_files


class DescriptorStream(NamedTuple):
    """Lazily computed rows. `failures` is complete once `rows` is exhausted."""

    column_names: list[str]
    rows: Iterator[tuple[Path, Array]] | None  # None if every file failed.
    failures: list[Failure]


def stream_descriptors(
    paths: Sequence[Path], config: FeatureConfig, job: DescriptionJob
) -> DescriptorStream:
    """Describe the image files `paths`: eagerly up to the first success, and lazily after it."""
    failures: list[Failure] = []
    rows = describe_files(paths, config, job, failures)
    first = list(islice(rows, 1))
    all_rows = chain(first, rows) if first else None
    return DescriptorStream(feature_names(config), all_rows, failures)
