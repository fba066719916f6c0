import json
import socket

import pytest
import shapely
from aiohttp import web
from typer.testing import CliRunner

import placelens
from placelens import PlacelensError
from placelens.cli import app
from tests.providers.conftest import read_photo_rows
from tests.providers.mock_services import make_mapillary_image

osmnx = pytest.importorskip("osmnx")


@pytest.fixture(autouse=True)
def osm_data(mock_server, monkeypatch, tmp_path):
    """A two-way street that runs north through the town and beyond, and a tunnel beside it."""
    monkeypatch.setenv("PLACELENS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(
        "osmnx._nominatim.time", type("Clock", (), {"sleep": staticmethod(lambda seconds: None)})
    )
    nodes = [
        {"type": "node", "id": n, "lon": 36 + n // 20 * 0.002, "lat": 0.5 + n % 20 * 0.001} for n in range(40)
    ]
    ways = [
        {"type": "way", "id": 1, "nodes": list(range(20)), "tags": {"highway": "primary"}},
        {
            "type": "way",
            "id": 2,
            "nodes": list(range(20, 40)),
            "tags": {"highway": "primary", "tunnel": "yes"},
        },
    ]
    mock_server.overpass = {"elements": nodes + ways}
    mock_server.places = {"Town, Country": shapely.box(35.99, 0.5045, 36.01, 0.5145)}


def test_cli_samples_and_collects_from_place_name(store, mock_server, tmp_path, monkeypatch):
    def run_command(*arguments):
        result = CliRunner().invoke(app, [*arguments, "--store", store.uri, "--json"], catch_exceptions=False)
        return json.loads(result.stdout)

    working_directory = tmp_path / "work"
    working_directory.mkdir()
    monkeypatch.chdir(working_directory)
    settings = dict(vars(osmnx.settings))
    resolver = socket.getaddrinfo
    assert "Town, Country, in full" in run_command("sample", "Town, Country")["notes"][0]
    points = placelens.scan(store, "points").to_pylist()
    assert len(points) in (11, 12)  # 1,106 m
    assert {(round(row["lon"], 9), round(row["heading"]) % 360) for row in points} == {(36, 0)}
    assert (
        vars(osmnx.settings) == settings
        and socket.getaddrinfo is resolver
        and not list(working_directory.iterdir())
    )

    mock_server.images = [
        make_mapillary_image(number, row["lon"], row["lat"]) for number, row in enumerate(points)
    ]
    assert run_command("collect")["added"] == len(points)
    assert {row["region"] for row in read_photo_rows(store).values()} == {"Town, Country"}
    assert {(row["road_id"], row["road_class"]) for row in read_photo_rows(store).values()} == {
        ("1", "primary")
    }
    assert run_command("aggregate-columns", "lat", "--by", "road_id", "--name", "means")["rows"] == len(
        points
    )
    (road,) = shapely.from_wkb(placelens.scan(store, "means")["geometry"])
    assert road.geom_type == "LineString" and road.bounds == pytest.approx((36, 0.504, 36, 0.515))

    mock_server.request_log.clear()
    run_command("sample", "Town, Country")
    assert placelens.scan(store, "points").to_pylist() == points and not mock_server.request_log


def test_sample_raises_on_unknown_oversized_or_roadless_place(store, mock_server):
    with pytest.raises(PlacelensError, match="no area that OpenStreetMap knows"):
        placelens.sample(store, "Atlantis")
    mock_server.places["Country"] = shapely.box(34, -4, 41, 4)
    with pytest.raises(PlacelensError, match=r"covers 68\d,\d+ km²"):
        placelens.sample(store, "Country")
    mock_server.overpass = {"elements": []}
    with pytest.raises(PlacelensError, match="no roads there"):
        placelens.sample(store, "Town, Country")


def test_sample_raises_on_truncated_overpass_response(store, mock_server):
    mock_server.overpass["remark"] = "runtime error: Query timed out"
    with pytest.raises(PlacelensError, match="incomplete: runtime error"):
        placelens.sample(store, "Town, Country")


@pytest.mark.parametrize("status", [200, 403, 429])
def test_sample_raises_on_server_error(store, mock_server, status):
    mock_server.persistent_faults["api"] = lambda request: web.Response(status=status, text="<html>")
    with pytest.raises(PlacelensError, match="OpenStreetMap's server failed"):
        placelens.sample(store, "Town, Country")


def test_sample_matches_real_overpass_response(store, mock_server, real_data):
    mock_server.overpass = json.loads((real_data / "places/mountain_view.overpass.json").read_text())
    coordinates = {
        element["id"]: (element["lon"], element["lat"])
        for element in mock_server.overpass["elements"]
        if "lon" in element
    }
    ways = [
        element
        for element in mock_server.overpass["elements"]
        if "nodes" in element and "tunnel" not in element["tags"]
    ]
    lines = shapely.MultiLineString([[coordinates[node] for node in way["nodes"]] for way in ways])
    mock_server.places["Mountain View"] = lines.envelope
    result = placelens.sample(store, "Mountain View", every=50)
    from pyproj import Geod

    assert result.road_km == pytest.approx(Geod(ellps="WGS84").geometry_length(lines) / 1000, rel=1e-3)
    points = placelens.scan(store, "points")
    assert shapely.distance(shapely.points(points["lon"], points["lat"]), lines).max() < 1e-6
