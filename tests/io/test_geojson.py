import json

import numpy as np
import PIL.Image
import pytest
import shapely
import tifffile
from scipy import ndimage

import topotex as tx
from topotex.io.colors import ColorLegend
from topotex.io.geojson import read_geojson_mask
from topotex.io.geojson_writer import write_geojson, write_geojson_parts
from topotex.io.pixel_grid import PixelGrid
from topotex.io.polygons import rasterize_geometries
from topotex.io.scribbles import find_annotated_pages, read_scribbles
from topotex.io.truth import read_truth

SHAPE = (40, 60)
IMAGE = tx.Image(np.zeros(SHAPE, np.uint8))
RING = shapely.box(5, 5, 25, 25).difference(shapely.box(10, 10, 20, 20))


def create_feature(geometry, name=None, plane=None, **classification):
    properties = {"objectType": "annotation", "measurements": {"Area": float("nan")}}
    if name or classification:
        properties["classification"] = ({"name": name} if name else {}) | classification
    geometry = shapely.geometry.mapping(geometry) | ({"plane": plane} if plane else {})
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def write_features(path, *features, **members):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features, **members}))
    return path


def generate_labels(seed, shape=SHAPE):
    return np.random.default_rng(seed).choice(np.uint16([0, 1, 1, 1, 1, 7, 300]), shape)


def write_geotiff(path, raster_type=1):
    keys = [1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, raster_type, 3072, 0, 1, 32633]
    tags = [(33550, "d", 3, (2, 2, 0)), (33922, "d", 6, (0, 0, 0, 500_000, 4_000_000, 0))]
    tifffile.imwrite(path, IMAGE.pixels, extratags=[*tags, (34735, "H", len(keys), keys)])
    return tx.open_image(path)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), SHAPE])
@pytest.mark.parametrize("seed", range(3))
def test_export_is_valid_and_reads_back_identically(tmp_path, shape, seed):
    labels, path = generate_labels(seed, shape), tmp_path / "labels.geojson"
    write_geojson(path, labels)
    polygons = shapely.get_parts(shapely.from_geojson(path.read_text()))
    assert shapely.is_valid(polygons).all()
    assert shapely.is_ccw(shapely.get_exterior_ring(polygons)).all()
    assert shapely.area(polygons).sum() == np.count_nonzero(labels)
    assert len(polygons) == sum(ndimage.label(labels == k)[1] for k in (1, 7, 300))
    image = tx.Image(np.zeros(shape))
    assert np.array_equal(read_truth(path, image), labels)
    assert np.array_equal(read_scribbles(path, image), labels)


def test_export_keeps_names_and_colors(tmp_path):
    names, colors = {1: 'Zelle "ä"', 7: "a", 300: "a"}, {1: (1, 2, 3), 7: (9, 9, 9), 300: (0, 5, 0)}
    labels, legend = generate_labels(0), ColorLegend()
    write_geojson(path := tmp_path / "a.geojson", labels, names=names, colors=colors)
    assert np.array_equal(read_scribbles(path, IMAGE, legend), labels)
    assert (legend.names, legend.colors) == (names, colors)


def test_empty_labels_round_trip(tmp_path):
    write_geojson(tmp_path / "a.geojson", IMAGE.pixels)
    assert not read_truth(tmp_path / "a.geojson", IMAGE).any()


def test_longitudes_and_latitudes_are_not_read_as_pixels(tmp_path):
    feature = create_feature(shapely.box(15, 36.1, 15.001, 36.101), "Forest")
    path = write_features(tmp_path / "a.geojson", feature)
    with pytest.raises(tx.TopotexError, match="map coordinates"):
        read_scribbles(path, write_geotiff(tmp_path / "a.tif"))


@pytest.mark.parametrize("tile_size", [1, 7, 25])
@pytest.mark.parametrize("seed", range(3))
def test_tiled_export_has_the_polygons_of_a_whole_export(tmp_path, tile_size, seed):
    labels = generate_labels(seed, (20, 30) if tile_size == 1 else SHAPE)
    grid = PixelGrid(labels.shape, labels.shape)
    boxes = [
        np.s_[top : top + tile_size, left : left + tile_size]
        for top in range(0, labels.shape[0], tile_size)
        for left in range(0, labels.shape[1], tile_size)
    ]
    write_geojson_parts(tmp_path / "a.json", ((labels[b], grid.crop_region(b)) for b in boxes))
    polygons = shapely.get_parts(shapely.from_geojson((tmp_path / "a.json").read_text()))
    assert shapely.is_valid(polygons).all()
    assert shapely.is_ccw(shapely.get_exterior_ring(polygons)).all()
    assert len(polygons) == sum(ndimage.label(labels == k)[1] for k in (1, 7, 300))
    assert np.array_equal(read_truth(tmp_path / "a.json", tx.Image(labels)), labels)


def test_tiles_of_a_downsampled_region_round_trip(tmp_path):
    labels, grid = generate_labels(0), PixelGrid(SHAPE, (400, 400), (80, 40), 4.0)
    boxes = [np.s_[:, :25], np.s_[:10, 25:], np.s_[10:, 25:]]
    path = tmp_path / "a.geojson"
    write_geojson_parts(path, ((labels[box], grid.crop_region(box)) for box in boxes))
    full_resolution = read_truth(path, tx.Image(np.zeros((400, 400))))
    assert np.array_equal(full_resolution[80:240, 40:280], labels.repeat(4, 0).repeat(4, 1))
    region = tx.Image(IMAGE.pixels, origin=(80, 40), downsample_factor=4.0)
    assert np.array_equal(read_truth(path, region), labels)


@pytest.mark.parametrize("seed", range(5))
def test_rasterization_matches_point_in_polygon_tests(seed):
    points = shapely.multipoints(np.random.default_rng(seed).uniform(-15, 75, (40, 2)))
    polygon = shapely.concave_hull(points, 0.2, allow_holes=True)
    y, x = np.indices(SHAPE) + 0.5
    actual = rasterize_geometries(np.array([polygon]), np.array([3]), SHAPE)
    assert np.array_equal(actual, 3 * shapely.contains_xy(polygon, x, y))


def test_qupath_polygons_lines_and_points(tmp_path):
    path = write_features(
        tmp_path / "a.geojson",
        create_feature(shapely.box(6, 6, 8, 8), names=["Tumor", "Positive"], color=[0, 0, 9]),
        create_feature(RING, "Tumor", color=[200, 0, 0]),
        create_feature(shapely.LineString([(30.5, 3.5), (99, 3.5)]), "Stroma", colorRGB=-6895466),
        create_feature(shapely.MultiPoint([(40.2, 30.7), (60, 40), (-3, 2)]), "Stroma"),
        create_feature(shapely.box(0, 0, 60, 40)),
        create_feature(shapely.box(0, 0, 50, 40), "Region*"),
    )
    expected, legend = np.zeros(SHAPE, int), ColorLegend()
    expected[5:25, 5:25], expected[10:20, 10:20], expected[6:8, 6:8] = 2, 0, 3
    expected[3, 30:] = expected[30, 40] = expected[39, 59] = 1
    assert np.array_equal(read_scribbles(path, IMAGE, legend), expected)
    assert legend.names == {1: "Stroma", 2: "Tumor", 3: "Tumor: Positive"}
    assert legend.colors == {1: (150, 200, 150), 2: (200, 0, 0), 3: (0, 0, 9)}

    path.write_text(json.dumps([create_feature(RING, "tumor")]), encoding="utf-8-sig")
    assert np.unique(read_scribbles(path, IMAGE, legend)).tolist() == [0, 2]


def test_named_and_unnamed_scribbles_cannot_be_mixed(tmp_path):
    legend = ColorLegend()
    read_scribbles(write_features(tmp_path / "a.json", create_feature(RING, "A")), IMAGE, legend)
    PIL.Image.fromarray(np.eye(*SHAPE, dtype=np.uint8)).save(tmp_path / "b.png")
    with pytest.raises(tx.TopotexError, match="one form"):
        read_scribbles(tmp_path / "b.png", IMAGE, legend)


def test_mask_is_the_union_of_polygons_without_ignored_ones(tmp_path):
    grid, ignored = PixelGrid.from_image(IMAGE), create_feature(shapely.box(0, 0, 8, 40), "Ignore*")
    mask = read_geojson_mask(
        write_features(tmp_path / "a.json", create_feature(RING), ignored), grid
    )
    assert mask.sum() == 300 - 3 * 20
    assert not read_geojson_mask(tmp_path / "a.json", grid.crop_region(np.s_[30:, 30:])).any()
    assert read_geojson_mask(write_features(tmp_path / "b.json", ignored), grid).sum() == 52 * 40


@pytest.mark.parametrize(("raster_type", "shift"), [(1, 0), (2, 1)])
def test_georeferenced_export_is_in_map_coordinates(tmp_path, raster_type, shift):
    image, labels = write_geotiff(tmp_path / "map.tif", raster_type), generate_labels(0)
    write_geojson(path := tmp_path / "a.geojson", labels, PixelGrid.from_image(image))
    assert json.loads(path.read_text())["crs"]["properties"]["name"].endswith("EPSG::32633")
    polygons = shapely.get_parts(shapely.from_geojson(path.read_text()))
    expected_bounds = np.array([500_000, 3_999_920, 500_120, 4_000_000]) + np.tile(
        [-shift, shift], 2
    )
    assert np.array_equal(shapely.total_bounds(polygons), expected_bounds)
    assert shapely.is_ccw(shapely.get_exterior_ring(polygons)).all()
    assert np.array_equal(read_truth(path, image), labels)
    assert np.array_equal(read_truth(path, image.read_region(np.s_[7:, :30])), labels[7:, :30])


def test_coordinate_system_of_annotations_on_a_map(tmp_path):
    image, path = write_geotiff(tmp_path / "map.tif"), tmp_path / "a.geojson"
    assert read_scribbles(write_features(path, create_feature(RING, "A")), image).sum() == 300
    feature = create_feature(shapely.box(500_010, 3_999_980, 500_020, 3_999_990))
    feature["properties"] = {"class": 4}
    assert read_scribbles(write_features(path, feature), image)[5:10, 5:10].sum() == 4 * 25
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:OGC:1.3:CRS84"}}
    with pytest.raises(tx.TopotexError, match="EPSG:4326, but the image is in EPSG:32633"):
        read_scribbles(write_features(path, feature, crs=crs), image)
    feature["geometry"] = shapely.geometry.mapping(shapely.box(15, 36, 15.1, 36.1))
    with pytest.raises(tx.TopotexError, match="map coordinates"):
        read_scribbles(write_features(path, feature), image)


def test_planes_select_pages_of_a_hyperstack(tmp_path):
    stack, path = tmp_path / "stack.tif", tmp_path / "a.geojson"
    tifffile.imwrite(stack, np.zeros((2, 3, *SHAPE), "u1"), imagej=True, metadata={"axes": "TZYX"})
    plane = {"c": -1, "z": 2, "t": 1}
    write_features(path, create_feature(RING, "A"), create_feature(RING, "B", plane))
    assert find_annotated_pages(path, stack) == [0, 5]
    images = [tx.open_image(stack, page) for page in range(6)]
    assert [read_scribbles(path, image).max() for image in images] == [1, 0, 0, 0, 0, 2]
    write_geojson(path, np.ones(SHAPE, int), PixelGrid.from_image(images[5]))
    assert json.loads(path.read_text())["features"][0]["geometry"]["plane"] == plane


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"type": "FeatureCollection", "features": [', "not valid JSON"),
        ('{"shapes": []}', "not GeoJSON"),
        ("7", "not GeoJSON"),
        ('{"type": "Point", "coordinates": [NaN, 1]}', "not GeoJSON"),
        (json.dumps(create_feature(RING)), "no classes"),
        (json.dumps(create_feature(shapely.box(70, 0, 90, 9), "A")), "outside the 60x40 image"),
    ],
)
def test_invalid_file_error_names_the_cause(tmp_path, content, cause):
    (tmp_path / "a.geojson").write_text(content)
    with pytest.raises(tx.TopotexError, match=cause):
        read_scribbles(tmp_path / "a.geojson", IMAGE)
