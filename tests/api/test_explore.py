"""The /v1/explore routes, against pandas, GeoPandas and the H3 library."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import geopandas
import h3
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import shapely
from fastapi.testclient import TestClient

import placelens
from placelens.api.app import create_app
from placelens.api.explore import areas, schemas, warming
from placelens.api.explore.cache import ResultCache
from placelens.api.explore.outlines import encode_outlines
from placelens.api.settings import ServerSettings
from tests.api.explore_store import BBOX, HTML_CLASS, build_explore_store, find_cells
from tests.api.sample_store import TOKEN, copy_store
from tests.servers import wait_until

ROW_COUNT = 1500
PARKS = {"filters": [{"column": "use", "classes": ["park"]}]}


@pytest.fixture(scope="module")
def store_and_rows(tmp_path_factory):
    return build_explore_store(tmp_path_factory.mktemp("explore"), ROW_COUNT)


@pytest.fixture(scope="module")
def rows(store_and_rows):
    return store_and_rows[1]


@contextmanager
def open_client(store, **settings):
    app = create_app(store, ServerSettings(token=TOKEN, **settings))
    with TestClient(app, "http://127.0.0.1", headers={"Authorization": f"Bearer {TOKEN}"}) as client:
        client.store = store
        yield client


@pytest.fixture(scope="module")
def client(store_and_rows):
    with open_client(store_and_rows[0]) as client:
        yield client


@pytest.fixture
def isolated_client(store_and_rows, tmp_path):
    with open_client(copy_store(store_and_rows[0], tmp_path)) as client:
        yield client


def post_query(client, route, **body):
    response = client.post(f"/v1/explore/{route}", json=body)
    assert response.status_code == 200, response.text
    models = {
        "areas": schemas.Areas,
        "projection": schemas.ProjectionBins,
        "distribution": schemas.Distribution,
    }
    if route in models:
        assert set(response.json()) == set(models[route].model_validate(response.json()).model_dump())
    return response.json()


def list_selected_ids(client, selection):
    pages = (post_query(client, "rows", selection=selection, offset=offset, k=800) for offset in (0, 800))
    return [row["id"] for page in pages for row in page["rows"]]


def decode_rings(outlines):
    return [
        [np.cumsum(np.reshape(ring, (-1, 2)), axis=0) * outlines["step"] for ring in rings]
        for rings in outlines["rings"]
    ]


def assert_aggregates_equal(result, keys, groups, measure):
    """`groups` is a pandas grouping of the selected rows, and `keys` are the keys of `result`."""
    compute_expected = {
        "count": groups.size,
        "mean": groups["greenery"].mean,
        "mode": lambda: groups["use"].agg(lambda values: next(iter(values.mode()), None)),
        "share": lambda: groups["use"].agg(lambda values: values.dropna().isin(["park", "shop"]).mean()),
    }
    expected = compute_expected[measure]().reindex(keys)
    assert result["measure"] == measure
    assert result["counts"] == groups.size().reindex(keys, fill_value=0).tolist()
    if measure == "mode":
        actual = [None if value is None else result["classes"][int(value)] for value in result["values"]]
        assert actual == [None if pd.isna(value) else value for value in expected]
    else:
        np.testing.assert_allclose(np.array(result["values"], float), expected.astype(float), rtol=1e-6)


MEASURES = {
    "count": {},
    "mean": {"column": "greenery"},
    "mode": {"column": "use", "kind": "classes"},
    "share": {"column": "use", "kind": "classes", "share_of": ["park", "shop"]},
}
LOW_RISE = {"filters": [{"column": "floors", "low": None, "high": 3}]}


def test_options_list_columns_regions_projections_and_extent(client, rows):
    options = client.get("/v1/explore").json()
    kinds = {column["name"]: column["kinds"] for column in options["columns"]}
    assert (kinds["greenery"], kinds["floors"], kinds["use"]) == (
        ["numbers"],
        ["numbers", "classes"],
        ["classes"],
    )
    assert not {"id", "uri", "taken_at"} & kinds.keys()
    assert (options["regions"], options["projections"]) == (["tract", "county"], ["projection"])
    assert options["extent"] == [rows.lon.min(), rows.lat.min(), rows.lon.max(), rows.lat.max()]


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("regions", ["tract", "county", None])
def test_area_aggregates_equal_pandas(client, rows, regions, measure):
    for selection, selected in (({}, rows), (LOW_RISE, rows[rows.floors < 3])):
        result = post_query(
            client, "areas", bbox=BBOX, regions=regions, selection=selection, **MEASURES[measure]
        )
        keys = rows[regions] if regions else find_cells(rows, result["resolution"])
        assert sorted(result["ids"]) == sorted(keys.dropna().unique())
        assert_aggregates_equal(result, result["ids"], selected.groupby(keys), measure)


@pytest.mark.parametrize("seed", range(8))
def test_hexagons_at_the_edge_of_a_view_count_all_their_rows(client, rows, seed):
    rng = np.random.default_rng(seed)
    corner = rng.uniform([10, 50], [10.2, 50.2])
    bbox = [*corner, *(corner + rng.uniform(0.03, 0.2, 2))]
    max_areas = int(rng.integers(20, 400))
    result = post_query(client, "areas", bbox=bbox, max_areas=max_areas)
    counts = find_cells(rows, result["resolution"]).value_counts()
    shapes = {cell: shapely.Polygon(np.flip(h3.cell_to_boundary(cell), 1)) for cell in counts.index}
    visible_cells = [cell for cell, shape in shapes.items() if shape.intersects(shapely.box(*bbox))]
    assert dict(zip(result["ids"], result["counts"], strict=True)) == counts[visible_cells].to_dict()
    assert 0 < len(visible_cells) < 2 * max_areas
    for cell, (ring,) in zip(result["ids"], decode_rings(result["outlines"]), strict=True):
        assert shapely.hausdorff_distance(shapely.Polygon(ring), shapes[cell]) < result["outlines"]["step"]


def test_regions_are_dissolved_limited_to_the_view_and_not_sent_twice(client, monkeypatch):
    request = {"bbox": [10.01, 50.11, 10.05, 50.15], "regions": "county"}
    result = post_query(client, "areas", **request)
    ((ring,),) = decode_rings(result["outlines"])
    assert result["ids"] == ["c1"]
    assert shapely.Polygon(ring).bounds == pytest.approx((10, 50.1, 10.3, 50.2), abs=1e-4)
    repeated = post_query(client, "areas", **request, known_layout=result["layout"])
    assert repeated == result | {"ids": None, "outlines": None}

    monkeypatch.setattr(areas, "MAX_AREAS", 8)
    fallback = post_query(client, "areas", bbox=BBOX, regions="tract")
    assert fallback["omitted_region_count"] == 9 and h3.is_valid_cell(fallback["ids"][0])


def test_regions_are_mapped_without_positions(store):
    shapes = geopandas.GeoSeries(shapely.box([0, 1], 0, [1, 2], 1), crs=4326)
    placelens.add(store, geopandas.GeoDataFrame({"zone": ["a", "b"]}, geometry=shapes), table="zones")
    placelens.add(store, pd.DataFrame({"id": ["x", "y", "z"], "zone": ["b", "b", "absent"]}))
    with open_client(store) as client:
        options = client.get("/v1/explore").json()
        assert (options["regions"], options["has_positions"]) == (["zone"], False)
        assert options["extent"] == [1, 0, 2, 1]
        result = post_query(client, "areas", bbox=options["extent"], regions="zone")
        assert (result["ids"], result["counts"]) == (["b"], [2])


def test_outlines_keep_holes_and_parts_and_have_a_bounded_size():
    ring_shape = shapely.box(0, 0, 4, 4).difference(shapely.box(1, 1, 2, 2))
    shapes = np.array([shapely.MultiPolygon([ring_shape, shapely.box(5, 5, 6, 6)]), shapely.Polygon()])
    rings, no_rings = decode_rings(encode_outlines(shapes, 0.5))
    assert [shapely.Polygon(ring).area for ring in rings] == [16, 1, 1] and no_rings == []
    (ring,) = decode_rings(encode_outlines(np.array([shapely.Point(0, 0).buffer(1, 50_000)]), 1e-7))[0]
    assert len(ring) <= 50_000 and shapely.Polygon(ring).area == pytest.approx(np.pi, 1e-3)


@pytest.mark.parametrize("measure", ["count", "mean", "mode"])
def test_projection_bins_equal_pandas(client, rows, measure):
    result = post_query(client, "projection", selection=LOW_RISE, **MEASURES[measure])
    left, bottom, right, top = result["extent"]
    x = pd.cut(rows.projection_x, np.linspace(left, right, result["bins_per_axis"] + 1), labels=False)
    y = pd.cut(rows.projection_y, np.linspace(bottom, top, result["bins_per_axis"] + 1), labels=False)
    bins = y * result["bins_per_axis"] + x
    assert result["bins"] == sorted(bins.dropna().unique())
    assert_aggregates_equal(result, result["bins"], rows[rows.floors < 3].groupby(bins), measure)


def test_distributions_equal_pandas(client, rows):
    for column in ("greenery", "floors"):
        result = post_query(client, "distribution", column=column, selection=PARKS)
        assert 4 <= len(result["edges"]) <= 25
        for field, values in (("totals", rows[column]), ("counts", rows[column][rows.use == "park"])):
            counts = pd.cut(values, [-np.inf, *result["edges"], np.inf], right=False).value_counts(sort=False)
            assert result[field] == [*counts, 0, values.isna().sum()]
    result = post_query(client, "distribution", column="use", kind="classes", selection=LOW_RISE)
    assert result["classes"] == [HTML_CLASS, "home", "park", "shop"]
    values = rows.use[rows.floors < 3]
    assert result["counts"] == [*values.value_counts().sort_index(), 0, values.isna().sum()]
    result = post_query(client, "distribution", column="id", kind="classes")
    assert result["totals"] == [*[1] * 100, ROW_COUNT - 100, 0]


def find_inside_by_ray_casting(x, y, points):
    is_inside = np.zeros(len(x), bool)
    for (x1, y1), (x2, y2) in zip(points, np.roll(points, 1, axis=0), strict=True):
        is_inside ^= ((y1 > y) != (y2 > y)) & (x < x1 + (y - y1) * (x2 - x1) / (y2 - y1))
    return is_inside


@pytest.mark.parametrize("seed", range(6))
def test_selections_equal_pandas_and_pages_list_each_row_once(client, rows, seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(0, 14, (rng.integers(3, 20), 2))  # it crosses itself
    coarse_cells, fine_cells = find_cells(rows, 5), find_cells(rows, 7)
    hexagons = [
        *coarse_cells.dropna().sample(2, random_state=seed),
        *fine_cells.dropna().sample(9, random_state=seed),
    ]
    ids = [*rows.id.sample(200, random_state=seed), "absent"]
    filters = [
        {"column": "use", "classes": ["home", HTML_CLASS, None, "absent"]},
        {"column": "floors", "low": 2, "high": 5},
    ]
    parts = {
        "lasso": (
            {"points": points.tolist()},
            find_inside_by_ray_casting(rows.projection_x.to_numpy(), rows.projection_y.to_numpy(), points),
        ),
        "hexagons": (hexagons, coarse_cells.isin(hexagons) | fine_cells.isin(hexagons)),
        "ids": (ids, rows.id.isin(ids)),
        "filters": (filters, ~rows.use.isin(["park", "shop"]) & rows.floors.between(2, 4)),
    }
    for names in [[], *([name] for name in parts), ["lasso", "filters"], list(parts)]:
        is_expected = np.all([np.ones(ROW_COUNT, bool), *(parts[name][1] for name in names)], axis=0)
        selected_ids = list_selected_ids(client, {name: parts[name][0] for name in names})
        assert sorted(selected_ids) == sorted(rows.id[is_expected])


def test_antimeridian_constant_and_empty_columns(store):
    frame = pd.DataFrame(
        {"id": ["a", "b", "c"], "lon": [179.9, -179.9, 179.99999], "lat": [-17.0, -17.1, -17.05]}
    )
    frame = frame.assign(
        constant=7.5, empty=np.nan, extreme=[-1e308, 1e308, np.inf], projection_x=1.0, projection_y=1.0
    )
    placelens.add(store, frame)
    with open_client(store) as client:
        extent = client.get("/v1/explore").json()["extent"]
        assert extent == [179.9, -17.1, -179.9, -17]
        for bbox in (extent, [-180, -90, 180, 90]):
            result = post_query(client, "areas", bbox=bbox, column="constant")
            assert sum(result["counts"]) == 3 and set(result["values"]) == {7.5}
        assert post_query(client, "areas", bbox=[0, 0, 1, 1], column="constant", kind="classes")["ids"] == []
        assert post_query(client, "projection", column="constant")["values"] == [7.5]
        assert post_query(client, "distribution", column="constant")["totals"] == [3, 0, 0]
        totals = post_query(client, "distribution", column="extreme")["totals"]
        assert (totals[0], sum(totals[:-1]), totals[-1]) == (1, 2, 1)
        assert post_query(client, "distribution", column="empty", kind="classes")["totals"] == [0, 3]


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("areas", {"bbox": [0, 91, 1, 92]}, "WEST,SOUTH,EAST,NORTH"),
        ("areas", {"bbox": BBOX, "regions": "use"}, "These have: tract, county"),
        ("areas", {"bbox": BBOX, "column": "use"}, "not numbers"),
        ("areas", {"bbox": BBOX, "table": "absent"}, "no table 'absent'"),
        ("areas", {"bbox": BBOX, "table": "tracts"}, "no columns lat and lon"),
        ("distribution", {"column": "_revision"}, "no column '_revision'"),
        ("distribution", {"table": "tracts", "column": "geometry", "kind": "classes"}, "holds binary"),
        ("projection", {"projection": "absent"}, "no column 'absent_x'"),
        ("rows", {"selection": {"hexagons": ["f" * 15]}}, "not an H3 cell"),
        ("rows", {"selection": {"ids": ["a"] * 257}}, "at most 256"),
        ("rows", {"selection": {"lasso": {"points": [[0, 0]] * 101}}}, "at most 100"),
        ("columns", {"name": "a.b", "selection": PARKS}, "letters, digits or _"),
        ("columns", {"name": "GREENERY", "selection": PARKS}, "already has 'greenery'"),
        ("columns", {"name": "nothing", "selection": {"ids": ["absent"]}}, "no rows"),
    ],
)
def test_invalid_requests_are_explained(client, route, body, message):
    response = client.post(f"/v1/explore/{route}", json=body)
    assert response.status_code == 422 and message in response.json()["error"]["message"]


def test_saved_column_is_never_replaced_follows_forget_and_can_be_dropped(isolated_client, rows):
    client = isolated_client
    store = client.store
    park_ids = rows.id[rows.use == "park"].tolist()
    placelens.derive(store, "photos", "is_tall", "floors > 3")
    with open_client(store, read_only=True) as read_only_client:
        assert post_query(read_only_client, "rows", selection=PARKS)["total"] == len(park_ids)
        response = read_only_client.post("/v1/explore/columns", json={"name": "parks", "selection": PARKS})
        assert response.status_code == 403

    assert post_query(client, "columns", name="parks", selection=PARKS) == {
        "column": "parks",
        "selected": len(park_ids),
    }
    for name in ("parks", "is_tall"):
        assert (
            client.post("/v1/explore/columns", json={"name": name, "selection": LOW_RISE}).status_code == 422
        )
    saved = placelens.scan(store, "photos", ["id", "parks"]).to_pydict()
    assert dict(zip(*saved.values(), strict=True)) == dict(zip(rows.id, rows.use == "park", strict=True))

    selection = {"filters": [{"column": "parks", "classes": ["true"]}]}
    assert sorted(list_selected_ids(client, selection)) == sorted(park_ids)
    placelens.forget(store, where=f"id = '{park_ids[0]}'")
    assert sorted(list_selected_ids(client, selection)) == sorted(park_ids[1:])
    stored_ids = store.get_computed_columns("photos", "derive-parks").rows.read()["id"].to_pylist()
    assert sorted(stored_ids) == sorted(set(rows.id) - {park_ids[0]})
    placelens.derive(store, "photos", "parks", drop=True)
    assert "parks" not in store.list_columns("photos")


def test_writes_invalidate_only_what_depends_on_them(isolated_client, rows):
    client = isolated_client
    cache = client.app.state.explorer.cache

    def get_tract_means():
        result = post_query(client, "areas", bbox=BBOX, regions="tract", column="score")
        return dict(zip(result["ids"], result["values"], strict=True))

    lattice = areas.get_lattice(cache.open_table("photos"))
    for factor in (1, 2):
        placelens.derive(client.store, "photos", "score", f"{factor} * floors")
        assert get_tract_means() == pytest.approx((factor * rows.groupby("tract").floors.mean()).to_dict())
    assert areas.get_lattice(cache.open_table("photos")) is lattice

    new_row = pd.DataFrame({"id": ["new"], "lon": [10.05], "lat": [50.05], "floors": [1000]})
    client.store.table("photos").upsert_rows(pa.Table.from_pandas(new_row))
    assert get_tract_means()["t0"] == pytest.approx(2 * np.mean([*rows.floors[rows.tract == "t0"], 1000]))
    keys = [*cache.column_results._entries, *cache.transient_results._entries]
    assert all(snapshot.is_current() for _, snapshots in keys for snapshot in snapshots)


def test_pans_and_selections_do_not_grow_the_cache_of_columns(client):
    cache = client.app.state.explorer.cache
    byte_counts = set()
    for offset in (0.01, 0.02, 0.03):
        selection = {"filters": [{"column": "greenery", "low": offset, "high": None}]}
        for regions in ("tract", None):
            post_query(client, "areas", bbox=[10 + offset, *BBOX[1:]], regions=regions, selection=selection)
        byte_counts.add(cache.column_results.nbytes)
    assert len(byte_counts) == 1


def test_cache_is_bounded_computes_once_and_does_not_keep_errors():
    cache = ResultCache(max_bytes=250)
    computed_names = []

    def get_array(name):
        return cache.get_or_compute(
            (name, ()), lambda: computed_names.append(name) or np.zeros(100, np.uint8)
        )

    for name in "abacab":
        get_array(name)
    assert computed_names == ["a", "b", "c", "b"] and cache.nbytes == 200
    with pytest.raises(ZeroDivisionError):
        cache.get_or_compute(("d", ()), lambda: 1 / 0)

    barrier = threading.Barrier(4)

    def get_array_concurrently(name):
        barrier.wait()
        return get_array(name)

    with ThreadPoolExecutor(4) as pool:
        assert len(set(map(id, list(pool.map(get_array_concurrently, "dddd"))))) == 1


def test_warming_fills_the_cache_and_leaves_stale_columns(
    store_and_rows, rows, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(warming, "MIN_ROWS_TO_WARM", 1)
    store = copy_store(store_and_rows[0], tmp_path)
    placelens.derive(store, "photos", "score", "floors")
    placelens.derive(store, "photos", "grade", "score::TEXT")
    placelens.derive(store, "photos", "score", "2 * floors")
    with open_client(store) as client:
        explorer = client.app.state.explorer
        wait_until(lambda: explorer.cache.column_results.nbytes and not explorer.warmer.is_warming("photos"))
        warmed = {key for key, _ in explorer.cache.column_results._entries}
        assert {("lattice", ("lon", "lat")), (("legend", "classes"), ("use",))} <= warmed
        assert store.is_stale(store.get_computed_columns("photos", "derive-grade")) and not caplog.records
        row = client.get("/v1/row", params={"id": "p7"}).json()
        assert (row["tract"], row["grade"]) == (rows.tract[7], str(2 * rows.floors[7]))
