import io
import os
import sys
import zipfile

import geopandas
import pytest
import shapely
from aiohttp import web

import placelens
from placelens import PlacelensError
from tests.providers.conftest import add_points
from tests.providers.mock_services import FAKE_CREDENTIALS
from tests.servers import run_background_process, wait_until

TRACTS = ["08031000102", "08031000201", "08005004951"]
TIGER = "geo/tiger/TIGER2010/TRACT/2010/tl_2010_08_tract10.zip"
COUNTIES = """STATE|STATEFP|COUNTYFP|COUNTYNS|COUNTYNAME|CLASSFP|FUNCSTAT
CO|08|005|00198118|Arapahoe County|H1|A
CO|08|031|00198131|Denver County|H6|C
MD|24|005|01695314|Baltimore County|H1|A
MD|24|510|01702381|Baltimore city|C7|F
"""


def make_zipped_shapefile(directory, key):
    shapes = [shapely.box(-105 + index, 39, -104 + index, 40) for index in range(3)]
    geopandas.GeoDataFrame({key: TRACTS, "ALAND10": 5}, geometry=shapes, crs=4269).to_file(
        directory / "tl.shp"
    )
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for part in directory.glob("tl.*"):
            archive.write(part, part.name)
    return data.getvalue()


@pytest.fixture(autouse=True)
def colorado_data(mock_server, tmp_path):
    mock_server.files[TIGER] = make_zipped_shapefile(tmp_path, "GEOID10")
    mock_server.files["geo/docs/reference/codes2020/national_county2020.txt"] = COUNTIES.encode()
    for tract, income in zip(TRACTS, ["250001", "-666666666", None], strict=True):
        row = {"state": "08", "county": tract[2:5], "tract": tract[5:], "B19013_001E": income}
        row |= {
            "B19013_001M": "-333333333",
            "B19013_001EA": "-",
            "B25064_001E": "900",
            "B25077_001E": "300000",
        }
        mock_server.acs.append(row | {"B11001_001E": "7"} | {f"B15002_{n:03}E": str(n) for n in range(1, 61)})


def run_collect(store, service, **options):
    return placelens.collect(
        store, service, **{"state": "CO", "year": 2019 if service == "acs" else 2010} | options
    )


def test_tracts_and_estimates_join_to_points(store):
    assert run_collect(store, "tracts", state="colorado", county="Denver").added == 2
    assert run_collect(store, "tracts", state=8, county=["08005", 31]).added == 1
    assert run_collect(store, "acs").table == "acs2019"
    add_points(store, lon=[-104.5, -103.5, -102.5], lat=[39.5] * 3)
    placelens.join(store, "points", "tracts", within=True, columns=["GEOID"])
    placelens.join(store, "points", "acs2019", on="GEOID")
    assert placelens.scan(store, "points", ["GEOID", "income", "degrees"]).sort_by("GEOID").to_pydict() == {
        "GEOID": sorted(TRACTS),
        "income": [None, 250001, None],
        "degrees": [15 + 16 + 17 + 18 + 32 + 33 + 34 + 35] * 3,
    }


@pytest.mark.parametrize(
    ("year", "path", "key"),
    [
        (2009, "TIGER2010/TRACT/2000/tl_2010_08_tract00.zip", "CTIDFP00"),
        (2022, "TIGER2022/TRACT/tl_2022_08_tract.zip", "GEOID"),
    ],
)
def test_tract_year_selects_file_and_requires_own_table(store, mock_server, tmp_path, year, path, key):
    mock_server.files[f"geo/tiger/{path}"] = make_zipped_shapefile(tmp_path, key)
    run_collect(store, "tracts", year=year)
    assert sorted(placelens.scan(store, "tracts")["GEOID"].to_pylist()) == sorted(TRACTS)
    with pytest.raises(PlacelensError, match="rows that are not from 2010"):
        run_collect(store, "tracts")


def test_acs_fetches_tables_and_batches_variables(store):
    variables = [f"B15002_{line:03}E" for line in range(1, 61)]
    run_collect(store, "acs", county="031", variables=[*variables, "b19013"])
    row = placelens.scan(store, "acs2019", where="GEOID = '08031000102'").to_pylist()[0]
    assert [row[name] for name in variables] == list(range(1, 61))
    assert (row["B19013_001E"], row["B19013_001M"]) == (250001, None) and "B19013_001EA" not in row


@pytest.mark.parametrize("service", ["tracts", "acs"])
def test_census_retries_throttled_and_malformed_responses(store, mock_server, service):
    mock_server.faults["api"] += [
        lambda request: web.Response(status=429),
        lambda request: web.Response(text='[["B19013_001E","state"],["1"]]'),
        lambda request: web.Response(body=mock_server.files[TIGER][:500]),
    ]
    assert run_collect(store, service).added == 3


@pytest.mark.parametrize(
    ("service", "options", "message"),
    [
        ("tracts", {"county": "999"}, "no tracts in county 999"),
        ("acs", {"county": "999"}, "no tracts in county 999"),
        ("tracts", {"year": 2099}, "HTTP 404. Check `year[`=]"),
        ("acs", {"variables": ["B99999_001E"]}, "unknown variable 'B99999_001E'"),
        ("acs", {"variables": ["income&key=1"]}, "not an ACS table or variable"),
        ("tracts", {"state": "Colorada"}, "no state 'Colorada'"),
        ("tracts", {"county": "53033"}, "not in state 08"),
        ("tracts", {"state": "MD", "county": "Baltimore"}, "Baltimore County, Baltimore city"),
    ],
)
def test_census_raises_on_invalid_options_and_empty_responses(store, service, options, message):
    with pytest.raises(PlacelensError, match=message):
        run_collect(store, service, **options)
    assert not store.list_table_names()


def test_census_raises_on_rejected_requests(store, mock_server, monkeypatch):
    monkeypatch.setenv("CENSUS_API_KEY", "an-expired-key")
    with pytest.raises(PlacelensError, match="refused CENSUS_API_KEY"):
        run_collect(store, "acs")
    assert len(mock_server.request_log) == 1  # the redirect is not followed
    mock_server.persistent_faults["api"] = lambda request: web.Response(status=403)
    with pytest.raises(PlacelensError, match="HTTP 403"):
        run_collect(store, "tracts")


def test_killed_census_download_leaves_no_table(store, mock_server):
    mock_server.faults["api"] += [
        None,
        lambda request: web.Response(status=429, headers={"Retry-After": "600"}),
    ]
    command = [sys.executable, "-m", "placelens", "collect", "acs", "--state", "CO", "--year", "2019"]
    with run_background_process(
        [*command, "--variables", "B19013,B25064", "--store", store.uri], env=os.environ | FAKE_CREDENTIALS
    ):
        wait_until(lambda: len(mock_server.request_log) == 2)
    assert not store.list_table_names()
    assert run_collect(store, "acs", variables=["B19013", "B25064"]).added == 3


def test_margins_of_error_combine_as_the_root_of_summed_squares(store, mock_server):
    margins = [("3", "4"), ("-555555555", "12"), ("-222222222", "1")]
    mock_server.acs = [
        {
            "state": "08",
            "county": "031",
            "tract": f"00010{index}",
            "B15002_015M": first,
            "B15002_016M": second,
        }
        for index, (first, second) in enumerate(margins)
    ]
    placelens.collect(store, "acs", state="CO", year=2019, variables="margin=B15002_015M+B15002_016M")
    assert placelens.scan(store, "acs2019")["margin"].to_pylist() == [5, 12, None]
    with pytest.raises(PlacelensError, match="adds margins of error"):
        placelens.collect(store, "acs", state="CO", year=2019, variables="x=B15002_015E+B15002_016M")
