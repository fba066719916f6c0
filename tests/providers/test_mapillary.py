import io
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from aiohttp import web
from PIL import Image

import placelens
from placelens.providers.panorama import render_perspective_views
from tests.photos import encode_image
from tests.providers.conftest import METRE, add_points, list_collected_files, read_photo_rows
from tests.providers.mock_services import make_mapillary_image


def to_lon_lat(north, east=0):
    return 36 + east * METRE, 0.5 + north * METRE


def list_service_ids(store):
    return sorted(id.removeprefix("mapillary-") for id in read_photo_rows(store))


@pytest.fixture
def point_with_history(store, mock_server):
    """A point on a road that runs north, and several years' photos around it."""
    add_points(store, lon=[36.0], lat=[0.5], heading=[0.0], region=["Town"])
    mock_server.images = [
        make_mapillary_image(1, *to_lon_lat(2), "2015-03-01", 5),
        make_mapillary_image(2, *to_lon_lat(16), "2015-03-01", 5),
        make_mapillary_image(3, *to_lon_lat(0), "2018-03-01", 180),
        make_mapillary_image(4, *to_lon_lat(-6), "2018-04-01", 355),
        make_mapillary_image(5, *to_lon_lat(20), "2022-03-01", 0),
        make_mapillary_image(6, *to_lon_lat(22, 22), "2023-03-01", 0),  # in the box, but outside the radius
        make_mapillary_image(7, *to_lon_lat(1), "2016-03-01", 92),
    ]


def test_collect_selects_best_photo_per_year(store, point_with_history):
    placelens.collect(store)
    assert list_service_ids(store) == ["1", "4", "5", "7"]
    row = read_photo_rows(store)["mapillary-4"]
    assert (row["lon"], row["lat"], row["heading"], row["taken_at"]) == (
        *to_lon_lat(-6),
        355,
        datetime(2018, 4, 1),
    )
    assert (row["author"], row["licence"], row["point_id"], row["region"]) == (
        "account-1",
        "CC BY-SA 4.0",
        "p0",
        "Town",
    )
    placelens.pair(store)
    assert placelens.scan(store, "pairs", ["before_id", "after_id"]).to_pylist() == [
        {"before_id": "mapillary-1", "after_id": "mapillary-4"}
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"limit": 1}, ["5"]),
        ({"since": 2016, "until": "2018-03"}, ["3", "7"]),
        ({"headings": [90, 270]}, ["7"]),
        ({"radius": 40, "since": 2023}, ["6"]),
        ({"before": 2015, "after": 2020}, ["2", "5"]),  # 1 is nearer the point, but too far from 5
    ],
)
def test_options_select_photos(store, point_with_history, options, expected):
    placelens.collect(store, **options)
    assert list_service_ids(store) == expected
    if "before" in options:
        assert placelens.pair(store, **options).pairs == 1


def test_computed_position_is_preferred_and_invalid_results_are_skipped(store, mock_server):
    add_points(store, lon=[36.0], lat=[0.5])
    refined = {"computed_geometry": {"coordinates": to_lon_lat(3)}, "computed_compass_angle": 12.5}
    mock_server.images = [
        make_mapillary_image(1, *to_lon_lat(0), **refined),
        make_mapillary_image(2, *to_lon_lat(0), "1970-01-01", -1),
        make_mapillary_image("../x", *to_lon_lat(0), "2011-01-01"),
        make_mapillary_image(4, *to_lon_lat(0), "2012-01-01", thumb_1024_url=None),
    ]
    result = placelens.collect(store)
    rows = read_photo_rows(store)
    assert (rows["mapillary-1"]["lat"], rows["mapillary-1"]["heading"]) == (to_lon_lat(3)[1], 12.5)
    assert rows["mapillary-2"]["taken_at"] is rows["mapillary-2"]["heading"] is None
    assert (
        len(rows) == 2 and "1 results that are malformed" in result.notes[0] and "no file" in result.notes[1]
    )


def test_expired_url_is_renewed(store, mock_server, point_with_history):
    def invalidate_urls(request):
        mock_server.epoch += 1

    mock_server.faults["photo"].append(invalidate_urls)
    assert placelens.collect(store).added == 4
    assert sorted(entry["path"] for entry in mock_server.get_requests("api")) == [
        "1",
        "4",
        "5",
        "7",
        "images",
    ]


def test_truncated_photo_is_retried(store, mock_server, point_with_history):
    mock_server.faults["photo"].append(lambda request: web.Response(body=mock_server.jpeg[:-200]))
    placelens.collect(store, limit=1)
    assert list_collected_files(store)[0].read_bytes() == mock_server.jpeg + b"5"


@pytest.mark.parametrize("max_results", [float("inf"), 700])
def test_box_at_result_limit_is_subdivided(store, mock_server, max_results):
    add_points(store, lon=[36.01], lat=[0.51], cell_degrees=[0.02])
    rng = np.random.default_rng(0)
    coordinates = np.concatenate([rng.uniform(0.009, 0.011, (2100, 2)), rng.uniform(0, 0.02, (50, 2))])
    coordinates += (36, 0.5)
    # Few have a file, so that the test spends its time on the searches.
    mock_server.images = [
        make_mapillary_image(number, *position, **({"thumb_1024_url": None} if number % 20 else {}))
        for number, position in enumerate(coordinates.tolist())
    ]
    mock_server.max_results = max_results
    if max_results == 700:
        placelens.collect(store, limit=40, rate=5000)
        sampled_ids = list(map(int, list_service_ids(store)))
        assert len(sampled_ids) == 40 and 700 < np.mean(sampled_ids) < 1400
    else:
        result = placelens.collect(store, rate=5000)
        assert result.added == 108 and "2,042 results that have no file" in result.notes[0]


def test_cell_headings_are_relative_to_north_and_pairs_require_points(store, mock_server):
    add_points(store, lon=[36.0], lat=[0.5], cell_degrees=[0.002])
    panorama = make_mapillary_image(3, *to_lon_lat(0), heading=200, camera_type="spherical")
    mock_server.images = [
        make_mapillary_image(1, *to_lon_lat(0), heading=100),
        make_mapillary_image(2, *to_lon_lat(0), heading=0),
        panorama,
    ]
    placelens.collect(store, headings=[90])
    assert list_service_ids(store) == ["1", "3@090"]
    with pytest.raises(placelens.PlacelensError, match="need points along roads"):
        placelens.collect(store, before=2016, after=2020)


def make_compass_panorama(centre, width=2048):
    """Red and green are the sine and cosine of the compass direction; blue is the angle above the horizon."""
    bearing = np.radians(centre + ((np.arange(width) + 0.5) / width - 0.5) * 360)
    up = 90 - (np.arange(width // 2) + 0.5) / width * 360
    bearing, up = np.meshgrid(bearing, up)
    colours = np.stack([np.sin(bearing), np.cos(bearing), up / 90], -1)
    return encode_image(Image.fromarray((127.5 + 127.5 * colours).round().astype(np.uint8)), quality=95)


def assert_view_direction(view, heading, fov):
    """Every pixel has the direction of its own ray through a pinhole camera."""
    east, north, up = np.moveaxis(np.asarray(Image.open(io.BytesIO(view))) / 127.5 - 1, -1, 0)
    plane = ((np.arange(640) + 0.5) / 320 - 1) * np.tan(np.radians(fov / 2))
    right, down = np.meshgrid(plane, plane)
    bearing_error = (np.degrees(np.arctan2(east, north) - np.arctan(right)) - heading + 180) % 360 - 180
    height_error = up * 90 + np.degrees(np.arcsin(down / np.sqrt(1 + right**2 + down**2)))
    for error in (bearing_error, height_error):  # JPEG's noise is about a degree
        assert abs(error.mean()) < 0.2 and np.abs(error).mean() < 0.8 and np.abs(error).max() < 4


@pytest.mark.parametrize(
    ("centre", "heading", "fov"), [(0, 0, 90), (30, 210, 90), (350, 115, 120), (77, 300, 40)]
)
def test_views_match_pinhole_projection(centre, heading, fov):
    assert_view_direction(
        render_perspective_views(make_compass_panorama(centre), centre, [heading], fov)[0], heading, fov
    )


def test_panorama_is_downloaded_once_and_forget_blocks_all_views(store, mock_server):
    add_points(store, lon=[36.0, to_lon_lat(0, 15)[0]], lat=[0.5, 0.5], heading=[20.0, 21.0])
    mock_server.images = [make_mapillary_image(9, *to_lon_lat(1), heading=200, camera_type="spherical")]
    mock_server.files["9"] = make_compass_panorama(200)
    placelens.collect(store, headings=[90, -90])
    assert list_service_ids(store) == ["9@110", "9@290"] and mock_server.download_counts == {"9": 1}
    for row in read_photo_rows(store).values():
        assert_view_direction(Path(row["uri"]).read_bytes(), row["heading"], 90)
    placelens.forget(store, where="true")
    assert placelens.collect(store, headings=[80]).added == 0
    assert not list_collected_files(store) and mock_server.download_counts == {"9": 1}


@pytest.mark.parametrize("fault", ["omission", "timeout"])
def test_crowded_boxes_are_subdivided_until_every_image_is_found(store, mock_server, monkeypatch, fault):
    positions = np.random.default_rng(0).uniform(0.0001, 0.0039, (300, 2)) + np.array([36, 0])
    mock_server.images = [make_mapillary_image(n, *position) for n, position in enumerate(positions.tolist())]
    find_images = mock_server.find_images
    if fault == "omission":
        monkeypatch.setattr(mock_server, "find_images", lambda bbox: find_images(bbox)[:25])
    else:
        mock_server.persistent_faults["api"] = lambda request: (
            web.Response(status=504) if len(find_images(request.query["bbox"])) > 25 else None
        )
    add_points(store, lon=[36.002], lat=[0.002], cell_degrees=[0.004])
    result = placelens.collect(store, "mapillary", rate=5000)
    assert (result.added, result.failed, result.skipped) == (300, 0, 0)
