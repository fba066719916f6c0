"""The data that the mock providers serve for the commands in docs/collecting.md."""

import shutil
import tempfile
from pathlib import Path

import geopandas
import shapely

from tests.docs.sample_files import LAT, LON
from tests.providers.mock_services import (
    make_flickr_photo,
    make_instagram_post,
    make_mapillary_image,
    make_streetview_panorama,
)

COUNTIES = {"53033": "King", "08031": "Denver", "08005": "Arapahoe"}
PLACES = ["Seattle, Washington", "Denver, Colorado", "Austin, Texas", "Boston, Massachusetts"]
CITY_POLYGON = shapely.box(LON - 0.001, LAT, LON + 0.001, LAT + 0.002)


def populate_mock_services(services, monkeypatch):
    for name, value in services.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("osmnx._nominatim.time", type("Clock", (), {"sleep": staticmethod(lambda _: None)}))
    names = [f"{code[:2]}|{code[2:]}|{name} County" for code, name in COUNTIES.items()]
    counties = "\n".join(["STATEFP|COUNTYFP|COUNTYNAME", *names])
    services.files["geo/docs/reference/codes2020/national_county2020.txt"] = counties.encode()
    with tempfile.TemporaryDirectory() as directory:
        ids = [f"{code}000100" for code in COUNTIES]
        geopandas.GeoDataFrame({"GEOID10": ids}, geometry=[CITY_POLYGON] * 3, crs=4326).to_file(
            f"{directory}/tl.shp"
        )
        archive = Path(shutil.make_archive("tiger", "zip", directory)).read_bytes()
    for state in ("53", "08"):
        services.files[f"geo/tiger/TIGER2010/TRACT/2010/tl_2010_{state}_tract10.zip"] = archive
    tables = ["B19013", "B25064", "B25077", "B11001", "B15002", "B25003", "B17001"]
    estimates = {f"{table}_{line:03}E": "7" for table in tables for line in range(1, 36)}
    services.acs = [{"state": "08", "county": "031", "tract": "000100", **estimates}]

    street = [{"type": "node", "id": n, "lon": LON, "lat": LAT + n / 2000} for n in range(5)]
    way = {"type": "way", "id": 1, "nodes": list(range(5)), "tags": {"highway": "primary"}}
    services.overpass = {"elements": [*street, way]}
    services.places = dict.fromkeys(PLACES, CITY_POLYGON)
    services.images = [make_mapillary_image(n, LON, LAT + n / 5000) for n in range(10)]
    services.panoramas = [make_streetview_panorama("here", LON, LAT + 0.001)]
    services.flickr = [make_flickr_photo(1, LON, LAT + 0.001)]
    services.hashtags = {"ugali": [make_instagram_post(1)]}
    road = shapely.LineString([(LON, LAT), (LON, LAT + 0.002)])
    for file, shape in {
        "roads.gpkg": road,
        "city.geojson": CITY_POLYGON,
        "counties.geojson": CITY_POLYGON.buffer(0.1),
    }.items():
        geopandas.GeoSeries([shape], crs=4326).to_file(file)
