import geopandas
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Geod
from scipy.spatial import KDTree

import placelens
from placelens import PlacelensError
from placelens.geospatial.roads import RoadNetwork
from placelens.geospatial.sampling import sample_evenly

GEOD = Geod(ellps="WGS84")


def write_map(path, shapes, crs=4326, **columns):
    geopandas.GeoDataFrame(columns, geometry=shapes, crs=crs).to_file(path)
    return path


def read_points(store, crs=4326):
    rows = placelens.scan(store, "points").to_pandas()
    return geopandas.GeoDataFrame(
        rows, geometry=geopandas.points_from_xy(rows.lon, rows.lat), crs=4326
    ).to_crs(crs)


@pytest.fixture
def map_directory(tmp_path):
    """Two tracts, and a UTM grid of ten 2 km streets, 400 m apart and split at every intersection."""
    ends = [(along, across) for across in range(200, 2000, 400) for along in (0, *range(200, 2000, 400))]
    blocks = [[(a, b), (min(a + (400 if a else 200), 2000), b)] for a, b in ends]
    lines = shapely.linestrings(np.concatenate([blocks, np.flip(blocks, 2)]) + (500_000, 6_650_000))  # noqa: RUF005
    write_map(tmp_path / "roads.gpkg", lines, 32632, tunnel=["F"] * len(lines))
    halves = [shapely.box(500_000 + x, 6_649_900, 501_100 + x, 6_652_100) for x in (-200, 900)]
    write_map(tmp_path / "tracts.gpkg", halves, 32632, GEOID=["08031000102", "08031000201"])
    return tmp_path


def test_spacing_is_continuous_through_intersections(store, map_directory):
    result = placelens.sample(store, map_directory / "roads.gpkg", every=125)
    assert result.points == 160 and result.road_km == pytest.approx(20, rel=1e-3)
    sampled = read_points(store, 32632)
    northward = sampled[(sampled.heading + 45) % 180 < 90]
    for _, street in northward.groupby(northward.geometry.x.round()):
        assert np.diff(np.sort(street.geometry.y)) == pytest.approx([125] * 15, rel=1e-3)


@given(st.integers(0, 999), st.floats(-80, 80), st.floats(5, 200))
def test_spacing_is_geodesic_along_shuffled_segments(seed, lat, every):
    rng = np.random.default_rng(seed)
    vertices = np.stack([np.cumsum(rng.uniform(1, 9, 30)), rng.normal(0, 3, 30)], 1) / 1e4 + (10, lat)
    segments = [vertices[index : index + 2][:: rng.choice([1, -1])] for index in range(29)]
    roads = RoadNetwork(shapely.linestrings(rng.permutation(segments + segments[:5])))  # five duplicates
    lon, lat, _ = roads.interpolate_points(sample_evenly(roads, every, rng))
    order = np.argsort(lon)
    offsets = [
        GEOD.line_length(*np.vstack([vertices[vertices[:, 0] < x], (x, y)]).T)
        for x, y in zip(lon[order], lat[order], strict=True)
    ]
    assert np.diff(offsets) == pytest.approx([every] * (len(lon) - 1), abs=0.1)
    assert abs(len(lon) - GEOD.line_length(*vertices.T) / every) < 1.01


def test_ring_road_headings_follow_line_direction():
    ring = RoadNetwork(np.array([shapely.LineString([(0, 0), (0, 0.01), (0.01, 0.01), (0.01, 0), (0, 0)])]))
    lon, lat, heading = ring.interpolate_points(sample_evenly(ring, 100, np.random.default_rng(0)))
    expected = np.select([lon < 1e-8, lat > 0.01 - 1e-8, lon > 0.01 - 1e-8], [0, 90, 180], 270)
    assert len(lon) in (44, 45) and list(heading.round() % 360) == list(expected)


def test_random_points_respect_spacing_and_seed(store, map_directory):
    def sample_points(seed):
        placelens.sample(store, roads=map_directory / "roads.gpkg", count=100, spacing=90, seed=seed)
        return read_points(store, 32632)

    first = sample_points(1)
    coordinates = shapely.get_coordinates(first.geometry)
    assert len(first) == 100 and KDTree(coordinates).query(coordinates, 2)[0][:, 1].min() >= 90 * 0.9996
    assert list(sample_points(1).id) == list(first.id) and not set(sample_points(2).id) & set(first.id)
    assert (
        "room for only"
        in placelens.sample(store, map_directory / "roads.gpkg", count=1000, spacing=300).notes[0]
    )


def test_random_points_are_uniform_by_length(store, tmp_path):
    lines = [
        shapely.LineString([(0, 1), (0.09, 1)]),
        shapely.segmentize(shapely.LineString([(0, 2), (0.01, 2)]), 1e-4),
    ]
    placelens.sample(store, write_map(tmp_path / "roads.geojson", lines), count=3000, spacing=0)
    assert (read_points(store).lat > 1.5).mean() == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("options", [{"every": 50}, {"count": 100}])
def test_cap_limits_points_per_tract(store, map_directory, options):
    placelens.add(store, map_directory / "tracts.gpkg", table="tracts")
    placelens.sample(store, roads=map_directory / "roads.gpkg", cap=30, **options)
    sampled = read_points(store, 32632)
    assert sampled.GEOID.value_counts().to_dict() == {"08031000102": 30, "08031000201": 30}
    assert list(sampled.GEOID == "08031000102") == list(sampled.geometry.x < 500_900)


def test_points_lie_within_the_region(store, map_directory):
    placelens.sample(
        store,
        map_directory / "tracts.gpkg",
        where="GEOID like '%201'",
        roads=map_directory / "roads.gpkg",
        count=80,
    )
    sampled = read_points(store, 32632)
    assert len(sampled) == 80 and sampled.geometry.x.min() > 500_899 and set(sampled.region) == {"tracts"}


def test_grid_excludes_holes_and_deduplicates_overlaps(store, tmp_path):
    frame = shapely.box(-0.1, -0.1, 0.1, 0.1).difference(shapely.box(0, 0, 0.04, 0.04))
    area = write_map(tmp_path / "area.geojson", [frame, shapely.box(-0.1, -0.1, -0.04, 0.12)])
    assert placelens.sample(store, [area, area], grid=0.02).points == 100 - 4 + 3
    assert set(read_points(store).cell_degrees) == {0.02} and read_points(store).lon.min() == -0.09


def test_sample_replaces_only_an_unmodified_generated_table(store, map_directory):
    placelens.sample(store, map_directory / "roads.gpkg")
    placelens.sample(store, map_directory / "tracts.gpkg", grid=0.005)
    assert "heading" not in store.list_columns("points")
    user_file = map_directory / "own.csv"
    user_file.write_text("id,lat,lon\na,1,2\n")
    placelens.add(store, user_file, table="points")
    with pytest.raises(PlacelensError, match="of yours"):
        placelens.sample(store, map_directory / "roads.gpkg")


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("roads.gpkg", {"every": 10, "count": 5}, "Choose one"),
        ("roads.gpkg", {"every": 0}, "above 0"),
        ("roads.gpkg", {"every": 1e-6}, "over the limit"),
        ("roads.gpkg", {"grid": 0.1}, "holds lines"),
        ("roads.gpkg", {"cap": 5}, "'tracts' is no file, and no table"),
        ("tracts.gpkg", {"grid": 1e-7}, "over the limit"),
        ("tracts.gpkg", {"grid": 500}, "No point fell"),
        ("absent.gpkg", {}, "no such file"),
    ],
)
def test_sample_raises_on_invalid_options(store, map_directory, source, options, message):
    with pytest.raises(PlacelensError, match=message):
        placelens.sample(store, map_directory / source, **options)


@pytest.mark.parametrize("every", [20, 50, 100])
def test_manhattan_spacing_matches_geos(store, real_data, every):
    """Measured by GEOS in the city's own projection, along lines that GEOS has merged."""
    crs, path = 32118, real_data / "places/manhattan_roads.geojson"
    ways = geopandas.read_file(path).to_crs(crs)
    above = ways[ways.tunnel.isna()].geometry.to_numpy()
    result = placelens.sample(store, path, every=every)
    sampled = read_points(store, crs)
    assert result.road_km == pytest.approx(shapely.length(above).sum() / 1000, rel=1e-3)
    assert result.points == pytest.approx(shapely.length(above).sum() / every, rel=0.01)

    lines = shapely.get_parts(shapely.line_merge(shapely.MultiLineString(list(above)), directed=True))
    point, line = shapely.STRtree(lines).query_nearest(sampled.geometry, max_distance=0.02, all_matches=False)
    assert len(point) == len(sampled)  # so none lies in a tunnel
    along = shapely.line_locate_point(lines[line], sampled.geometry.to_numpy())
    order = np.lexsort([along, line])
    gaps = np.diff(along[order])[np.diff(line[order]) == 0]
    assert len(gaps) > len(sampled) / 2 and np.abs(gaps / every - 1).max() < 0.001

    ahead, behind = (
        shapely.get_coordinates(shapely.line_interpolate_point(lines[line], along + d)) for d in (0.01, 0)
    )
    drawn = np.degrees(np.arctan2(*(ahead - behind).T))
    assert (np.abs((drawn - sampled.heading + 180) % 360 - 180) < 0.5).mean() > 0.995


def test_kenya_grid_matches_brute_force(store, real_data):
    path = real_data / "places/kenya_counties.geojson"
    placelens.sample(store, path, grid=0.02)
    counties = geopandas.read_file(path).dropna(subset="COUNTY_NAM").geometry.to_numpy()
    lon, lat = (
        values.ravel() / 100 for values in np.meshgrid(np.arange(3301, 4300, 2), np.arange(-501, 600, 2))
    )
    inside = np.zeros(len(lon), bool)
    for county in counties:
        inside |= shapely.intersects_xy(county, lon, lat)
    sampled = placelens.scan(store, "points")
    expected = set(zip(lon[inside].tolist(), lat[inside].tolist(), strict=True))
    assert len(sampled) == len(expected) > 110_000
    assert set(zip(sampled["lon"].to_pylist(), sampled["lat"].to_pylist(), strict=True)) == expected


def test_points_keep_the_id_and_class_of_their_road(store, map_directory):
    roads = geopandas.read_file(map_directory / "roads.gpkg").sample(frac=1, random_state=0)
    roads["osm_id"] = roads.index // 6  # six blocks form a street
    roads["highway"] = np.where(roads.osm_id % 2, "primary", "residential")
    roads.to_file(map_directory / "streets.gpkg")
    placelens.sample(store, map_directory / "tracts.gpkg", roads=map_directory / "streets.gpkg", every=125)
    points = read_points(store, 32632)
    nearest = points.sjoin_nearest(roads)
    assert list(nearest.road_id) == list(nearest.osm_id.astype(str))
    assert list(nearest.road_class) == list(nearest.highway)

    placelens.aggregate_columns(store, "lat", table="points", by="road_id", name="means")
    lines = shapely.from_wkb(placelens.scan(store, "means")["geometry"])
    assert list(geopandas.GeoSeries(lines, crs=4326).to_crs(32632).length) == pytest.approx([2000] * 10)


def test_equal_ids_of_different_roads_stay_distinct(store, tmp_path):
    for name, lon in (("first", 10), ("second", 20)):
        write_map(tmp_path / f"{name}.gpkg", [shapely.LineString([(lon, 0), (lon, 0.01)])], road_id=["1"])

    def sample_road_ids(*names):
        placelens.sample(store, [tmp_path / f"{name}.gpkg" for name in names])
        return list(read_points(store).road_id.unique())

    first_id, second_id = sample_road_ids("first", "second")
    assert first_id == "1" and second_id.startswith("1@")
    assert sample_road_ids("second") == [second_id]
    assert store.table("sampled_roads").count_rows() == 2
