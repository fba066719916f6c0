"""Runs the commands of docs/places.md as they are written there."""

import csv
import re
import shlex
from pathlib import Path

import geopandas
import pandas as pd
import pytest
import shapely

from placelens.cli import main
from tests.photos import make_exif, write_photo

PAGE = Path(__file__).parents[2] / "docs/places.md"
FLAGS = ["LILATracts_1And10", "LILATracts_halfAnd10", "LILATracts_1And20", "LILATracts_Vehicle"]


def write_synthetic_files(request):
    shapes = [shapely.box(-105, 39 + n / 10, -104.9, 39.1 + n / 10) for n in range(3)]
    ids = [f"0803100010{n}" for n in range(3)]
    geopandas.GeoDataFrame({"GEOID": ids}, geometry=shapes, crs=4326).to_file("tracts.geojson")
    atlas = pd.DataFrame([[0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]], columns=FLAGS)
    atlas.assign(CensusTract=list(map(int, ids)), MedianFamilyIncome=[9, 2, 3]).to_csv(
        "atlas.csv", index=False
    )


def link_real_files(request):
    data = request.getfixturevalue("real_data")
    Path("tracts.geojson").symlink_to(data / "places/king_tracts.geojson")
    Path("atlas.csv").symlink_to(data / "tables/atlas_2019_washington.csv")


@pytest.mark.parametrize("write_files", [write_synthetic_files, link_real_files])
def test_walkthrough_labels_every_photo(tmp_path, monkeypatch, request, capsys, write_files):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PLACELENS_STORE", raising=False)
    write_files(request)
    tracts = geopandas.read_file("tracts.geojson")[:40]
    flagged = pd.read_csv("atlas.csv", index_col="CensusTract")[FLAGS].any(axis=1)
    for number, (tract, point) in enumerate(zip(tracts.GEOID, tracts.representative_point(), strict=True)):
        tags = make_exif((point.y, 0, 0), "N", (-point.x, 0, 0), "W")
        write_photo(Path("photos" if number else "more-photos", f"{tract}.jpg"), number, exif=tags)

    for line in "".join(re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.S)).splitlines():
        with pytest.raises(SystemExit) as exit_info:
            main(shlex.split(line)[1:])
        assert not exit_info.value.code, line

    assert f"photos: {len(tracts) - 1} matched, 0 unmatched" in capsys.readouterr().out
    assert geopandas.read_file("labelled.gpkg").MedianFamilyIncome.count() >= len(tracts) - 2
    with open("labelled.csv", newline="") as file:
        actual = {Path(row["uri"]).stem: (row["GEOID"], row["low_access"]) for row in csv.DictReader(file)}
    assert actual == {tract: (tract, str(flagged[int(tract)]).lower()) for tract in tracts.GEOID}
    assert {label for _, label in actual.values()} == {"true", "false"}
