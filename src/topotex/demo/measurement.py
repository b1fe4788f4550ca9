"""The demo's measurement: from micrographs and scribbles to phase fractions and nodule sizes."""

from pathlib import Path
from typing import Any

import numpy as np

from topotex.demo.micrographs import GRAPHITE, MICROGRAPH_COUNT, PHASE_NAMES
from topotex.io.colors import get_label_color
from topotex.io.image import open_image, read_image
from topotex.io.scribbles import read_scribbles
from topotex.measure.fractions import measure_areas
from topotex.measure.object_summary import ObjectSummary
from topotex.measure.objects import measure_field
from topotex.measure.point_counts import estimate_fractions, sample_points
from topotex.reporting.html import encode_image_uri
from topotex.reporting.legends import build_legend, format_density, format_quantity
from topotex.reporting.object_sizes import plot_size_distribution
from topotex.reporting.overlays import render_overlay, render_rgb
from topotex.segmentation.model import SegmentationModel
from topotex.workflows.measure.point_estimates import serialize_fractions

_POINT_COUNT = 200


def run_measurement(directory: Path) -> dict[str, Any]:
    """Measure the files of `write_micrographs`. Their truth supplies the labels of the points."""
    stems = [f"field-{number}" for number in range(1, MICROGRAPH_COUNT + 1)]
    images = [open_image(directory / "images" / f"{stem}.tif") for stem in stems]
    truth = np.stack([read_image(directory / "truth" / f"{stem}.png") for stem in stems])
    scribbles = read_scribbles(directory / "scribbles" / f"{stems[0]}.png", images[0])
    model = SegmentationModel().fit(images[:1], [scribbles])
    label_images = [model.predict(image) for image in images]

    points = sample_points(label_images, _POINT_COUNT)
    estimate = estimate_fractions(points, truth[points.image_index, points.y, points.x])
    true_areas, summary = measure_areas(truth), ObjectSummary()
    for labels, image in zip(label_images, images, strict=True):
        summary.add_field(measure_field(labels, image, None, False))
    nodules = next(row for row in summary.serialize_rows() if row["label"] == GRAPHITE)
    legend = {entry.label: entry for entry in build_legend(PHASE_NAMES, PHASE_NAMES, {})}
    scribbled_image = render_rgb(images[0])
    for label in PHASE_NAMES:
        scribbled_image[scribbles == label] = get_label_color(label)
    return {
        "image_count": len(images),
        "point_count": _POINT_COUNT,
        "image_uri": encode_image_uri(render_rgb(images[0])),
        "scribbles_uri": encode_image_uri(scribbled_image),
        "labels_uri": encode_image_uri(render_overlay(images[0], label_images[0])),
        "phases": [
            (legend[row["label"]], row, true_areas.get_fraction(row["label"]))
            for row in serialize_fractions(estimate, PHASE_NAMES)
        ],
        "sizes_uri": plot_size_distribution(nodules, legend[GRAPHITE].color),
        "nodule_density": format_density(nodules["number_density"], nodules["unit"]),
        "nodule_diameter": format_quantity(nodules["d50"]),
    }


def format_measurement(measurement: dict[str, Any]) -> str:
    """Return the result of `run_measurement` as text."""
    lines = [
        f"phases in {measurement['image_count']} simulated micrographs of cast iron, "
        f"checked at {measurement['point_count']} points:"
    ]
    lines += [
        f"  {row['name']:9}{row['fraction']:6.1%}  (95% interval {row['lower']:.1%} to "
        f"{row['upper']:.1%}; true {true_fraction:.1%})"
        for _, row, true_fraction in measurement["phases"]
    ]
    density, diameter = measurement["nodule_density"], measurement["nodule_diameter"]
    return "\n".join([*lines, f"graphite nodules: {density}, median diameter {diameter} um"])
