import geopandas
import numpy as np
import pyarrow as pa
import pyproj
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

import placelens
from placelens import PlacelensError
from placelens.geospatial.nearest import find_nearest_geometry, find_nearest_point
from placelens.geospatial.point_in_polygon import find_containing_polygons

WEST, EAST = shapely.box(-105, 39, -104.9, 39.1), shapely.box(-104.9, 39, -104.8, 39.1)
SEEDS = st.integers(0, 10**6)


def generate_voronoi_cells(rng, count):
    area = shapely.box(-122.5, 47.4, -122.1, 47.8)
    seeds = shapely.multipoints(rng.uniform((-122.5, 47.4), (-122.1, 47.8), (count, 2)))
    return shapely.intersection(shapely.get_parts(shapely.voronoi_polygons(seeds, extend_to=area)), area)


def generate_points(rng, count):
    return rng.uniform((-122.55, 47.35), (-122.05, 47.85), (count, 2)).T


@pytest.fixture
def denver_project(project):
    project.add_rows(
        "tracts", GEOID=["08031000201", "08031000102"], name=["east", "west"], geometry=[EAST, WEST]
    )
    return project


@settings(max_examples=8)
@given(SEEDS, st.sampled_from([2285, 32610, 3857, 5070, 4269]))
def test_projected_and_geographic_polygons_assign_the_same_tracts(create_project, seed, crs):
    project = create_project()
    rng = np.random.default_rng(seed)
    shapes = generate_voronoi_cells(rng, 30)
    lon, lat = generate_points(rng, 400)
    tracts = [f"53033{number:06}" for number in range(len(shapes))]
    project.add_rows("photos", id=[f"{n:03}" for n in range(400)], lon=lon, lat=lat)
    is_contained = shapely.contains_xy(shapes[:, None], lon, lat)
    expected = [tracts[column.argmax()] if column.any() else None for column in is_contained.T]
    for name, table_crs in (("degrees", 4326), ("projected", crs)):
        project.add_rows(name, table_crs, GEOID=tracts, geometry=shapes)
        placelens.join(project.store, "photos", name, within=True, prefix=name)
        assert project.read_column("photos", f"{name}GEOID") == expected


@settings(max_examples=8)
@given(SEEDS)
def test_join_preserves_rows(create_project, seed):
    project = create_project()
    rng = np.random.default_rng(seed)
    shapes = shapely.buffer(shapely.points(*generate_points(rng, 12)), 0.15)  # they overlap
    lon, lat = np.hstack([generate_points(rng, 50), shapely.get_coordinates(shapes)[:10].T])
    lon[rng.integers(0, 60, 5)] = np.nan
    ids = [f"{n:02}" for n in range(60)]
    project.add_rows("photos", id=ids, lon=lon, lat=lat, key=rng.choice([1, 2, 3, np.nan], 60))
    project.add_rows("areas", key=[1, 2] * 6, twice=[2, 4] * 6, geometry=shapes)
    for number, options in enumerate([{"within": True}, {"nearest": 5000}, {"on": "key"}]):
        result = placelens.join(
            project.store, "photos", "areas", columns=["twice"], prefix=f"j{number}", **options
        )
        assert project.read_column("photos", "id") == ids
        assert result.matched + result.unmatched == 60
        assert project.read_column("photos", f"j{number}twice").count(None) == result.unmatched


@given(SEEDS)
def test_find_containing_polygons_agrees_with_sjoin(seed):
    rng = np.random.default_rng(seed)
    shapes = generate_voronoi_cells(rng, 300)
    shapes[0] = shapely.union(shapes[0], shapes[150])
    shapes[1] = shapely.difference(shapes[1], shapes[1].centroid.buffer(0.002))
    shapes[2], shapes[3] = None, shapely.Polygon()
    lon, lat = np.hstack([generate_points(rng, 2000), shapely.get_coordinates(shapes)[:200].T])
    first, count = find_containing_polygons(lon, lat, pa.array(shapely.to_wkb(shapes)))
    points = geopandas.GeoDataFrame(geometry=shapely.points(lon, lat))
    sjoin_matches = (
        points.sjoin(geopandas.GeoDataFrame(geometry=shapes), how="left").groupby(level=0).index_right
    )
    assert first.tolist() == sjoin_matches.min().fillna(-1).tolist()
    assert count.tolist() == sjoin_matches.count().tolist()


@given(SEEDS, st.sampled_from([(0, 0), (179.99, -16), (20, 78)]))
def test_nearest_point_agrees_with_geodesics(seed, centre):
    rng = np.random.default_rng(seed)
    (lon, lat), (x, y) = ((centre + rng.normal(0, 0.02, (count, 2))).T for count in (100, 40))
    lon, x = (lon + 180) % 360 - 180, (x + 180) % 360 - 180
    metres = pyproj.Geod(ellps="WGS84").inv(*np.broadcast_arrays(lon[:, None], lat[:, None], x, y))[2]
    rows, distance = find_nearest_point(lon, lat, (np.tile(x, 2), np.tile(y, 2)), 600)
    assert rows.tolist() == np.where(metres.min(1) <= 600, metres.argmin(1), -1).tolist()
    assert distance[rows >= 0] == pytest.approx(metres.min(1)[rows >= 0], abs=0.001)


@given(SEEDS)
def test_nearest_shape_agrees_with_a_local_projection(seed):
    rng = np.random.default_rng(seed)
    lines = shapely.linestrings(rng.uniform(-900, 900, (8, 3, 2)))
    ring = shapely.Point(0, 0).buffer(300).difference(shapely.Point(0, 0).buffer(150))
    shapes = np.array([*lines, ring, shapely.MultiPoint([(950, 950), (-950, 950)]), None])
    points = shapely.points(rng.uniform(-1000, 1000, (200, 2)))
    metres = np.nan_to_num(shapely.distance(points[:, None], shapes), nan=np.inf)
    shapes, points = (
        geopandas.GeoSeries(geometries, crs="+proj=aeqd +lat_0=47 +lon_0=8").to_crs(4326)
        for geometries in (shapes, points)
    )
    rows, distance = find_nearest_geometry(
        points.x.values, points.y.values, pa.array(list(shapes.to_wkb())), 2000
    )
    assert distance == pytest.approx(metres.min(1), abs=0.2)
    assert metres[np.arange(200), rows] == pytest.approx(metres.min(1), abs=0.4)


def test_join_assigns_border_points_to_lowest_tract_and_counts_unmatched(denver_project):
    denver_project.add_rows(
        "photos", id=list("abcd"), lon=[-104.9, -104.95, -100, None], lat=[39.05] * 4, name=list("wxyz")
    )
    result = placelens.join(denver_project.store, "photos", "tracts", within=True)
    assert denver_project.read_column("photos", "GEOID") == ["08031000102", "08031000102", None, None]
    assert denver_project.read_column("photos", "name") == list("wxyz")
    assert denver_project.read_column("photos", "tracts_name") == ["west", "west", None, None]
    assert (result.matched, result.unmatched, result.unmatched_examples) == (2, 2, ["c", "d"])
    assert (result.other_unmatched, result.other_unmatched_examples) == (1, ["08031000201"])
    for part in ("name is tracts_name", "1 rows have no position", "1 rows lie on a border"):
        assert part in " ".join(result.notes)


@pytest.mark.parametrize(
    "key", ["08031000102", 8031000102, 8031000102.0, "8031000102.0", "1400000US08031000102"]
)
def test_tract_ids_match_in_any_format(denver_project, key):
    denver_project.add_rows("labels", code=[key], label=[1])
    assert placelens.join(denver_project.store, "tracts", "labels", on="geoid=code").matched == 1


def test_join_raises_only_on_conflicting_duplicate_keys(denver_project):
    denver_project.add_rows(
        "acs", GEOID=["08031000102"] * 2, year=[2010, 2019], income=[1, 2], state=["CO"] * 2
    )
    with pytest.raises(PlacelensError, match=r"repeats 1 keys with different values \(08031000102\)"):
        placelens.join(denver_project.store, "tracts", "acs", on="GEOID")
    assert (
        "repeats 1 keys"
        in placelens.join(denver_project.store, "tracts", "acs", on="GEOID", columns=["state"]).notes[0]
    )
    placelens.join(denver_project.store, "tracts", "acs", on="GEOID", where="year = 2019")
    assert set(denver_project.read_column("tracts", "income")) == {2, None}


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"GEOID": ["17031010100"]}, "county 17031 .* 08031 .* another county"),
        ({"GEOID": ["08031000105"]}, "2010 against 2020"),
        ({"GEOID": ["000102"]}, "11 digits"),
        ({"GEOID": ["080310001021"]}, "block groups"),
        ({"lon": [104.95], "lat": [39.05]}, "wrong sign"),
        ({"lon": [-87.6], "lat": [41.9]}, "1,4.*km .* another county"),
    ],
)
def test_join_without_matches_reports_likely_cause(denver_project, columns, cause):
    denver_project.add_rows("photos", id=["a"], **columns)
    before = denver_project.store.list_columns("photos")
    with pytest.raises(PlacelensError, match=cause):
        placelens.join(
            denver_project.store,
            "photos",
            "tracts",
            **{"within": True} if "lat" in columns else {"on": "GEOID"},
        )
    assert denver_project.store.list_columns("photos") == before


def test_swapped_coordinates_are_recognised(project):
    project.add_rows("counties", name=["Nairobi"], geometry=[shapely.box(36.6, -1.5, 37.1, -1.1)])
    project.add_rows("photos", id=["a"], lat=[36.8], lon=[-1.3])
    with pytest.raises(PlacelensError, match="swapped"):
        placelens.join(project.store, "photos", "counties", within=True)


def test_changes_propagate_through_chained_computed_columns(denver_project):
    store = denver_project.store
    denver_project.add_rows("photos", id=["a"], lon=[-104.95], lat=[39.05])
    denver_project.add_rows("acs", id=["w", "e"], tract=[8031000102, 8031000201], income=[10, 30])
    placelens.derive(store, "acs", "poor", "income < avg(income)")
    placelens.join(store, "photos", "tracts", within=True)
    placelens.join(store, "photos", "acs", on="GEOID=tract", columns=["poor"])
    denver_project.add_rows("photos", id=["b"], lon=[-104.85], lat=[39.05])
    assert denver_project.read_column("photos", "poor") == [True, False]
    denver_project.add_rows("acs", id=["w"], income=[50])
    assert denver_project.read_column("photos", "poor") == [False, True]

    assert placelens.join(store, "photos", "acs", on="GEOID=tract", columns=["income"]).columns == [
        "poor",
        "income",
    ]
    with pytest.raises(PlacelensError, match=r"photos\.poor"):
        placelens.join(store, "photos", "tracts", drop=True)
    placelens.join(store, "photos", "acs", drop=True)
    assert "poor" not in store.list_columns("photos")


def test_nearest_join_adds_distance_column(project):
    project.add_rows("photos", id=["a", "b"], lon=[0.0, 1.0], lat=[1.0, 1.0])
    project.add_rows("shops", name=["far", "near"], lon=[0.0, 0.0], lat=[1.0008, 1.0005])
    placelens.join(project.store, "photos", "shops", nearest=100)
    assert project.read_column("photos", "name") == ["near", None]
    assert project.read_column("photos", "shops_metres") == [pytest.approx(55.287, abs=0.01), None]


OLD_TRACTS = [f"0803100{number}00" for number in (10, 20, 30)]
NEW_TRACTS = [f"0803100{number}" for number in (1001, 2500, 3000)]


@pytest.fixture
def crosswalk_project(project):
    """The first old tract is split, and its smaller part merges with the second."""
    project.add_rows(
        "old", FIPS=OLD_TRACTS, people=[1000, 500, None], homes=[400, 100, 50], income=[40_000, 70_000, 1]
    )
    project.add_rows("new", id=list("abc"), GEOID=NEW_TRACTS)
    links = [
        (OLD_TRACTS[0], NEW_TRACTS[0], 75),
        (OLD_TRACTS[0], NEW_TRACTS[1], 25),
        (OLD_TRACTS[1], NEW_TRACTS[1], 100),
        (OLD_TRACTS[2], NEW_TRACTS[2], 100),
    ]
    text = "trtid10,trtid00,weight\n" + "".join(
        f"{int(new)},{int(old)},{share}\n" for old, new, share in links
    )
    (project.directory / "links.csv").write_text(text)
    return project


def test_crosswalk_sums_counts_and_weights_averages(crosswalk_project):
    links = crosswalk_project.directory / "links.csv"
    result = placelens.join(
        crosswalk_project.store,
        "new",
        "old",
        on="GEOID=FIPS",
        crosswalk=links,
        counts=["people"],
        averages=["income"],
        size="homes",
    )
    assert "from trtid00 to trtid10" in result.notes[0]
    assert crosswalk_project.read_column("new", "people") == [750, 750, None]
    assert crosswalk_project.read_column("new", "income") == [40_000, (100 * 40_000 + 100 * 70_000) / 200, 1]
    crosswalk_project.add_rows("new", id=["d"], GEOID=NEW_TRACTS[:1])
    assert crosswalk_project.read_column("new", "people")[-1] == 750


def test_crosswalk_requires_aggregation_and_checks_direction(crosswalk_project):
    options = {"on": "GEOID=FIPS", "crosswalk": crosswalk_project.directory / "links.csv"}
    with pytest.raises(PlacelensError, match=r"`counts[`=]"):
        placelens.join(crosswalk_project.store, "new", "old", **options)
    with pytest.raises(PlacelensError, match="other direction"):
        placelens.join(
            crosswalk_project.store,
            "new",
            "old",
            counts=["people"],
            crosswalk_columns=["trtid10", "trtid00", "weight"],
            **options,
        )


def test_join_accepts_a_string_for_a_list_of_columns(crosswalk_project):
    links = crosswalk_project.directory / "links.csv"
    store = crosswalk_project.store
    result = placelens.join(
        store, "new", "old", on="GEOID=FIPS", crosswalk=links, counts="people", averages="income"
    )
    assert result.columns == ["people", "income"]
    result = placelens.join(store, "new", "old", on="GEOID=FIPS", columns="homes", prefix="old_")
    assert result.columns == ["old_homes"]
    assert placelens.scan(store, "new", "people").column_names == ["people"]
