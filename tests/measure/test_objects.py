import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from skimage import measure

import topotex as tx
from topotex.measure import objects as objects_module
from topotex.measure.object_summary import ObjectSummary
from topotex.measure.objects import measure_field


def generate_labels(seed, shape=(70, 90)):
    """Return blobs of labels 1 and 2 on 0, with holes, diagonal contacts and single pixels."""
    rng = np.random.default_rng(seed)
    noise = ndimage.gaussian_filter(rng.normal(size=shape), rng.uniform(0.5, 3))
    labels = np.digitize(noise, np.quantile(noise, [0.45, 0.7]))
    return np.where(rng.random(shape) < 0.02, rng.integers(0, 3, shape), labels)


def draw_disks(shape, centers, radius, spacing=(1, 1)):
    y, x = np.indices(shape) * np.reshape(spacing, (2, 1, 1))
    return np.any([np.hypot(y - row, x - column) <= radius for row, column in centers], axis=0)


def summarize_fields(label_images, **options):
    summary = ObjectSummary()
    for labels in label_images:
        summary.add_field(measure_field(labels, None, None, False, **options))
    return summary.serialize_rows()


@pytest.mark.parametrize("seed", range(5))
def test_columns_match_regionprops(seed):
    labels = generate_labels(seed)
    image = np.random.default_rng(seed).random(labels.shape)
    actual = tx.measure_objects(labels, image, pixel_size=0.5)
    regions = measure.regionprops(measure.label(labels), image, spacing=0.5)
    properties = {
        "area": "area",
        "equivalent_diameter": "equivalent_diameter_area",
        "perimeter": "perimeter",
        "perimeter_crofton": "perimeter_crofton",
        "axis_major_length": "axis_major_length",
        "axis_minor_length": "axis_minor_length",
        "mean_intensity": "intensity_mean",
    }
    for column, name in properties.items():
        expected = [getattr(region, name) for region in regions]
        np.testing.assert_allclose(actual[column], expected, atol=1e-6, err_msg=column)
    np.testing.assert_allclose(actual[["centroid_y", "centroid_x"]], [r.centroid for r in regions])
    assert actual.label.tolist() == [labels[tuple(region.coords[0])] for region in regions]
    # scikit-image rasterizes the convex hull first, which can add a fraction of a pixel.
    expected = [region.feret_diameter_max for region in regions]
    np.testing.assert_allclose(actual.feret_diameter_max, expected, atol=0.25)
    angles = actual.orientation - [region.orientation for region in regions]
    assert abs(np.sin(angles[actual.aspect_ratio > 1.001])).max() < 1e-6


@pytest.mark.parametrize("spacing", [(1, 1), (0.4, 1.3)])
def test_feret_diameters_match_rotating_calipers(spacing):
    labels = generate_labels(1)
    actual = tx.measure_objects(labels, pixel_size=spacing)
    angles = np.linspace(0, np.pi, 4000)
    for row, region in zip(
        actual.itertuples(), measure.regionprops(measure.label(labels)), strict=True
    ):
        midpoints = region.coords[:, None] + [(0.5, 0), (-0.5, 0), (0, 0.5), (0, -0.5)]
        projections = (midpoints.reshape(-1, 2) * spacing) @ [np.cos(angles), np.sin(angles)]
        widths = np.ptp(projections, axis=0)
        assert row.feret_diameter_max == pytest.approx(widths.max(), rel=1e-5)
        assert row.feret_diameter_min == pytest.approx(widths.min(), rel=5e-3)


@pytest.mark.parametrize("spacing", [(0.5, 0.5), (0.25, 0.6), (0.6, 0.3)])
def test_disk_has_analytic_measures_with_any_pixel_aspect(spacing):
    disk = draw_disks((400, 400), [(50, 50)], 40, spacing)
    (row,) = tx.measure_objects(disk, pixel_size=spacing).itertuples()
    diameters = [row.equivalent_diameter, row.feret_diameter_min, row.feret_diameter_max]
    assert diameters == pytest.approx([80] * 3, rel=0.01)
    assert row.perimeter_crofton == pytest.approx(80 * np.pi, rel=0.01)
    assert row.perimeter == pytest.approx(80 * np.pi, rel=0.11)
    assert row.aspect_ratio == pytest.approx(1, abs=0.01)
    assert (row.centroid_y, row.centroid_x) == pytest.approx((50, 50), abs=0.05)


def test_lines_and_single_pixels_have_finite_aspect_ratios():
    labels = np.zeros((9, 12), int)
    labels[1, 1:10], labels[3, 3], labels[4:8, 6] = 1, 1, 1
    assert tx.measure_objects(labels).aspect_ratio.tolist() == pytest.approx([9, 1, 4])


@pytest.mark.parametrize("split_touching", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_tiles_do_not_change_the_table(seed, split_touching, monkeypatch):
    labels = generate_labels(seed, (65, 81))
    pixels = np.random.default_rng(seed).random((*labels.shape, 2))
    image = tx.Image(pixels, ~draw_disks(labels.shape, [(30, 30)], 9))
    expected = measure_field(labels, image, None, split_touching, zero="background")
    monkeypatch.setattr(objects_module, "TILE_SIZE", 16)
    actual = measure_field(labels, image, None, split_touching, zero="background")
    for field in (actual, expected):  # The angle is undefined for round objects, and periodic.
        angles = field.objects.pop("orientation")
        field.objects["angle"] = np.cos(2 * angles) * (field.objects.aspect_ratio > 1.001)
    pd.testing.assert_frame_equal(actual.objects, expected.objects, atol=1e-6)
    np.testing.assert_allclose(actual.interface_lengths, expected.interface_lengths)
    assert actual.field_area == expected.field_area == image.mask.sum()


@pytest.mark.parametrize("offset", [(0, 19), (19, 0), (13.4, 13.4), (7, 17.7)])
def test_two_touching_disks_split_into_halves(offset):
    labels = draw_disks((70, 70), [(20, 20), np.add((20, 20), offset)], 12)
    assert len(tx.measure_objects(labels)) == 1
    areas = tx.measure_objects(labels, split_touching=True).area
    assert areas.sum() == labels.sum()
    assert areas.tolist() == pytest.approx([labels.sum() / 2] * 2, rel=0.025)


@pytest.mark.parametrize("spacing", [70, 32, 22], ids=["sparse", "dense", "touching"])
def test_particles_are_split_and_their_matrix_is_not(spacing):
    centers = [(y, x) for y in range(8, 150, max(spacing, 30)) for x in range(8, 150, spacing)]
    labels = 1 + draw_disks((150, 150), centers, 12).astype(np.uint8)
    whole, split = (tx.measure_objects(labels, split_touching=flag) for flag in (False, True))
    assert (split.label == 2).sum() == len(centers)
    assert split.query("label == 1").area.tolist() == whole.query("label == 1").area.tolist()
    forced = tx.measure_objects(labels, split_touching=True, split_matrix=True)
    assert (forced.label == 1).sum() > (whole.label == 1).sum()


def test_packed_particles_that_span_the_field_are_split():
    centers = [(y, x) for y in range(9, 150, 22) for x in range(9, 150, 22)]
    labels = 1 + draw_disks((150, 150), centers, 12).astype(np.uint8)
    assert (tx.measure_objects(labels).label == 2).sum() == 1
    assert (tx.measure_objects(labels, split_touching=True).label == 2).sum() == len(centers)


@pytest.mark.parametrize("seed", range(10))
def test_convex_particles_do_not_split(seed):
    rng = np.random.default_rng(seed)
    y, x = np.indices((130, 130)) - rng.uniform(64, 65, (2, 1, 1))
    rotated = (x + 1j * y) * np.exp(1j * rng.uniform(0, np.pi))
    along, across = rotated.real / rng.uniform(10, 45), rotated.imag / rng.uniform(2, 40)
    for particle in (np.hypot(along, across) < 1, np.maximum(abs(along), abs(across)) < 1):
        assert len(tx.measure_objects(particle, split_touching=True)) == 1


def test_label_zero_is_a_mask_in_a_segmentation_and_background_around_particles():
    particles = draw_disks((60, 60), [(0, 10), (20, 20), (20, 40), (47, 30)], 5)
    objects = tx.measure_objects(particles)
    assert objects.touches_border.tolist() == [True, False, False, False]
    segmentation = 1 + particles
    segmentation[50:] = 0
    objects = tx.measure_objects(segmentation).query("label == 2")
    assert objects.touches_border.tolist() == [True, False, False, True]
    assert objects.touches_mask.tolist() == [False, False, False, True]
    assert not tx.measure_objects(segmentation, zero="background").touches_mask.any()
    masked_image = tx.Image(np.ones((60, 60)), segmentation > 0)
    assert tx.measure_objects(particles, masked_image).touches_mask.tolist()[2:] == [False, True]


@pytest.mark.parametrize("field_shape", ["rectangle", "disk"])
def test_summary_is_unbiased_by_the_border(field_shape):
    """Fields are cut at random from a lattice with one large and one small disk per cell."""
    cell = 1 + draw_disks((40, 40), [(14, 14)], 12) + draw_disks((40, 40), [(33, 33)], 3)
    lattice, rng = np.tile(cell, (5, 5)), np.random.default_rng(0)
    mask = draw_disks((130, 150), [(65, 75)], 64 if field_shape == "disk" else 200)
    fields = [lattice[y : y + 130, x : x + 150] * mask for y, x in rng.integers(0, 40, (60, 2))]
    matrix, disks = summarize_fields(fields, zero="mask")
    uncut_density = (disks["count"] - disks["border_count"]) / disks["field_area"]
    assert uncut_density < 0.85 * 2 / 40**2
    assert disks["number_density"] == pytest.approx(2 / 40**2, rel=0.04)
    edges, counts = map(np.array, disks["histogram"].values())
    assert counts[edges[1:] > 12].sum() / disks["corrected_count"] == pytest.approx(0.5, abs=0.03)
    assert (disks["d10"], disks["d90"]) == pytest.approx((6, 24), rel=0.03)
    mean_chord = np.pi / 2 * (12**2 + 3**2) / (12 + 3)
    assert disks["mean_intercept_length"] == pytest.approx(mean_chord, rel=0.06)
    assert matrix["d50"] is matrix["number_density"] is None


def test_summary_includes_fields_without_objects():
    disk = draw_disks((50, 50), [(25, 25)], 4)
    (row,) = summarize_fields([disk, np.zeros_like(disk)])
    assert (row["count"], row["field_area"]) == (1, 5000)


def test_empty_labels_give_the_same_columns():
    empty = tx.measure_objects(np.zeros((5, 5), int), np.ones((5, 5)), split_touching=True)
    assert empty.empty
    assert list(empty) == list(tx.measure_objects(np.eye(5), np.ones((5, 5))))


@pytest.mark.parametrize(
    "arguments",
    [
        (np.arange(48).reshape(4, 4, 3),),
        (-np.eye(4),),
        (np.eye(4) / 2,),
        (np.eye(4), np.ones((4, 5))),
        (np.eye(4), None, 0),
        (np.eye(4), None, "1um"),
        (np.eye(4), None, (1, 2, 3)),
    ],
)
def test_invalid_arguments_are_rejected(arguments):
    with pytest.raises(tx.TopotexError):
        tx.measure_objects(*arguments)


def test_weight_in_a_rectangle_is_the_inverse_probability_of_an_uncut_position():
    labels = np.zeros((30, 50), int)
    labels[5:9, 10:30] = 1
    (weight,) = tx.measure_objects(labels).weight
    assert weight == pytest.approx(30 * 50 / ((30 - 4 - 1) * (50 - 20 - 1)))
