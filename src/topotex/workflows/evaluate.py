"""Evaluate descriptors on a directory of labeled images."""

from collections.abc import Sequence
from pathlib import Path

from topotex.features.image.config import FeatureConfig
from topotex.features.image.files import (
    DescriptionJob,
    LabeledDescriptors,
    describe_class_directories,
)
from topotex.measure.recognition import Evaluation, evaluate_method


def evaluate_directory(
    directory: Path,
    configs: Sequence[FeatureConfig],
    job: DescriptionJob,
    *,
    shot_counts: Sequence[int] | None = None,
    split_count: int = 200,
    seed: int = 0,
    grid_size: int = 1,
) -> tuple[dict[str, Evaluation], LabeledDescriptors]:
    """Return the evaluation of each method by name, and the samples.

    `job.progress` counts the described files, and then the splits of each method.
    """
    samples = describe_class_directories(directory, configs, job, grid_size)
    results = {
        config.name: evaluate_method(
            config, rows, samples.class_names, shot_counts, split_count, seed, job.progress
        )
        for config, rows in zip(configs, samples.rows, strict=True)
    }
    return results, samples
