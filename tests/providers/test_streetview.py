import base64
from datetime import datetime

import pytest
from aiohttp import web
from typer.testing import CliRunner

import placelens
from placelens import PlacelensError
from placelens.cli import app
from placelens.providers.streetview import compute_url_signature
from tests.providers.conftest import METRE, add_points, list_collected_files, read_photo_rows
from tests.providers.mock_services import make_grey_placeholder, make_streetview_panorama


@pytest.fixture
def road_points(store, mock_server):
    """Two points that share a panorama, one with its own, and one with none."""
    add_points(store, lon=[36, 36 + 20 * METRE, 36.1, 36.2], lat=[0.5] * 4, heading=[90.0, 93.0, 10.0, 0.0])
    mock_server.panoramas = [
        make_streetview_panorama("aB", 36 + 15 * METRE, 0.5),
        make_streetview_panorama("Ab", 36.1, 0.5, "2015"),
    ]


def test_url_signature_matches_published_example():
    url = "https://maps.googleapis.com/maps/api/geocode/json?address=New+York&client=clientID"
    assert (
        compute_url_signature(url, base64.urlsafe_b64decode("vNIXE0xscrmjlyV-12Nj_BvUPaw="))
        == "chaRF2hTJKOScPr-RQCEhZbSzIE="
    )


def test_metadata_precedes_downloads_and_shared_panorama_is_billed_once(store, mock_server, road_points):
    confirmations = []

    def record_confirmation(count, dollars):
        confirmations.append(
            (count, dollars, len(mock_server.get_requests("api")), len(mock_server.get_requests("photo")))
        )
        return True

    result = placelens.collect(store, "streetview", headings=[90, 270], confirm=record_confirmation)
    assert confirmations == [(4, 0.028, 4, 0)] and (result.cost, result.empty) == (0.028, 1)
    assert mock_server.download_counts == dict.fromkeys(["aB@183", "aB@3", "Ab@100", "Ab@280"], 1)
    assert all(entry["signature"] for entry in mock_server.request_log)
    assert all(entry["source"] == "outdoor" for entry in mock_server.get_requests("api"))
    row = read_photo_rows(store)["streetview-aB@003"]
    assert (row["lon"], row["heading"], row["taken_at"]) == (36 + 15 * METRE, 3, datetime(2020, 6, 1))
    assert (
        len({path.name.lower() for path in list_collected_files(store)}) == 4
    )  # even on a disk that ignores case


@pytest.mark.parametrize("options", [{}, {"budget": 0.01}, {"confirm": lambda count, dollars: False}])
def test_unapproved_cost_prevents_downloads(store, mock_server, road_points, options):
    with pytest.raises(PlacelensError, match=r"2 photos from Street View would cost up to \$0.01"):
        placelens.collect(store, "streetview", **options)
    assert not mock_server.get_requests("photo")


def test_cli_prompts_before_billing(store, mock_server, road_points):
    for answer, download_count in (("", 0), ("n\n", 0), ("y\n", 2)):
        result = CliRunner().invoke(app, ["collect", "streetview", "--store", store.uri], input=answer)
        assert "terms forbid" in result.stderr and "2 images will cost up to $0.01" in result.stderr
        assert (mock_server.download_counts.total(), result.exit_code == 0) == (
            download_count,
            bool(download_count),
        )


def test_panorama_ids_fetch_older_imagery_for_pairs(store, mock_server, tmp_path, monkeypatch):
    monkeypatch.delenv("GOOGLE_MAPS_SIGNING_SECRET")
    mock_server.panoramas = [
        make_streetview_panorama("old", 36, 0.5, "2008-07", older=True),
        make_streetview_panorama("new", 36, 0.5),
    ]
    points_file = tmp_path / "ids.csv"
    points_file.write_text("pano_id,heading\nold,45\nnew,45\nexpired,45\n")
    result = placelens.collect(store, "streetview", points=points_file, budget=1)
    assert (result.added, result.empty) == (2, 1)
    assert placelens.pair(store, before=2010, after=2018).pairs == 1


def test_grey_placeholder_is_not_stored(store, mock_server, road_points):
    mock_server.panoramas[0]["removed"] = True
    assert placelens.collect(store, "streetview", budget=1).failed == 1
    assert list(read_photo_rows(store)) == ["streetview-Ab@010"]
    # Nor if a gateway drops the parameter that asks for an error code.
    mock_server.persistent_faults["photo"] = lambda request: web.Response(body=make_grey_placeholder())
    mock_server.request_log.clear()
    result = placelens.collect(store, "streetview", budget=1)
    assert "grey placeholder" in result.notes[0] and result.cost == 0.007
    placelens.collect(store, "streetview", budget=1)  # it is not bought again
    assert len(list_collected_files(store)) == len(mock_server.get_requests("photo")) == 1


def test_trial_then_full_job_bills_panorama_once(store, mock_server, road_points):
    placelens.collect(store, "streetview", where="id = 'p0'", budget=1)
    placelens.collect(store, "streetview", budget=1)
    assert mock_server.download_counts == {"aB@90": 1, "Ab@10": 1}


@pytest.mark.parametrize("text", ["pano_id,heading\naB,90\naB,270", "lat,lon,heading\n0.5,36,90\n0.5,36,270"])
def test_views_of_one_panorama_share_site(store, road_points, tmp_path, text):
    points_file = tmp_path / "views.csv"
    points_file.write_text(text)
    placelens.collect(store, "streetview", points=points_file, budget=1)
    first, second = read_photo_rows(store).values()
    assert first["site"] == second["site"] is not None


def test_invalid_signing_secret_raises(store, road_points, monkeypatch):
    for secret, message in (("d3Jvbmc=", "REQUEST_DENIED"), ("not base64!", "not a signing secret")):
        monkeypatch.setenv("GOOGLE_MAPS_SIGNING_SECRET", secret)
        with pytest.raises(PlacelensError, match=message):
            placelens.collect(store, "streetview", budget=1)
