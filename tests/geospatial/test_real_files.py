"""Tests on files as agencies publish them, against known values or values computed with pandas."""

import pandas as pd
import pyarrow as pa
import pytest

import placelens
from placelens import PlacelensError


@pytest.fixture
def add_file(store, real_data):
    def add_file(table, path):
        placelens.add(store, real_data / path, table=table)
        return placelens.scan(store, table)

    return add_file


def count_rows(store, table, where):
    return len(placelens.scan(store, table, ["id"], where))


def test_atlas_rule_labels_king_county(store, add_file):
    assert len(add_file("tracts", "places/king_tracts.geojson")) == 397
    atlas = add_file("atlas", "tables/atlas_2019_washington.csv").drop_columns(["id"])
    assert atlas.shape == (1445, 147)
    assert [field.name for field in atlas.schema if field.type == pa.string()] == [
        "CensusTract",
        "State",
        "County",
    ]
    assert placelens.derive(store, "atlas", "flagged", "atlas").counts == {"false": 1023, "true": 422}
    result = placelens.join(store, "tracts", "atlas", on="GEOID=CensusTract")
    assert (result.matched, result.unmatched, count_rows(store, "tracts", "flagged")) == (397, 0, 81)


def test_tract_ids_keep_leading_zeros(store, add_file):
    add_file("tracts", "places/colorado/cb_2018_08_tract_500k.shp")
    assert count_rows(store, "tracts", "GEOID LIKE '08031%'") == 144


def test_add_reads_counties_roads_and_a_city_boundary(store, add_file):
    add_file("counties", "places/kenya_counties.geojson")
    assert count_rows(store, "counties", "COUNTY_NAM IS NOT NULL") == 47
    assert count_rows(store, "counties", "COUNTY_NAM IS NULL AND COUNTY_COD = 0") == 1
    assert len(add_file("roads", "places/manhattan_roads.geojson")) == 1656
    assert count_rows(store, "roads", "tunnel IS NOT NULL") > 0
    assert len(add_file("city", "places/seattle_boundary.geojson")) == 1
    add_file("tracts", "places/king_tracts.geojson")
    assert 120 < placelens.join(store, "tracts", "city", within=True).matched < 160
    with pytest.raises(PlacelensError, match="not a table"):
        add_file("response", "places/mountain_view.overpass.json")


@pytest.mark.parametrize(
    ("file", "key", "income"),
    [
        ("ACSDT5Y2019.B19013-Data.csv", "GEO_ID", "B19013_001E"),
        ("ACS_17_5YR_B19013_with_ann.csv", "GEO.id", "HD01_VD01"),
    ],
)
def test_acs_incomes_are_numeric_and_other_counties_do_not_match(
    store, add_file, real_data, file, key, income
):
    add_file("acs", f"tables/{file}")
    rows = placelens.scan(store, "acs", [key, income])
    assert rows[income].type == pa.int64()
    raw = pd.read_csv(real_data / "tables" / file, dtype=str, skiprows=[1])
    special = {"-": None, "250,000+": 250_001}
    expected = {
        tract[-11:]: special[text] if text in special else int(text)
        for tract, text in raw[[key, income]].values
    }
    assert dict(zip(*rows.to_pydict().values(), strict=True)) == expected
    for table, path in (("king", "king_tracts.geojson"), ("colorado", "colorado/cb_2018_08_tract_500k.shp")):
        add_file(table, f"places/{path}")
        with pytest.raises(PlacelensError, match="another county"):
            placelens.join(store, table, "acs", on=f"GEOID={key}")


def test_gentrification_rule_on_two_seattle_censuses(store, add_file, real_data):
    add_file("old", "tables/seattle_census_2000.csv")
    add_file("new", "tables/seattle_census_2018.csv")
    old, new = (pd.read_csv(real_data / f"tables/seattle_census_{year}.csv") for year in (2000, 2018))
    assert count_rows(store, "new", "mhval_18 IS NULL") == (~(new.mhval_18 > -666666666)).sum() > 0
    result = placelens.join(store, "new", "old", on="FIPS")
    assert result.unmatched == (~new.FIPS.isin(old.FIPS)).sum() > 100
    assert result.other_unmatched == (~old.FIPS.isin(new.FIPS)).sum()
    assert "different censuses" in result.notes[-1]

    degrees = {
        year: " + ".join(frame.filter(regex=f"25_col_.*_{year}"))
        for year, frame in (("00", old), ("18", new))
    }
    settings = {"income_before": "hinc_00", "rent_before": "mrent_00", "rent_after": "mrent_18"}
    settings |= {"value_before": "mhval_00", "value_after": "mhval_18"}
    settings |= {
        "college_before": f"({degrees['00']}) / total_25_00",
        "college_after": f"({degrees['18']}) / total_25_18",
    }
    labels = placelens.derive(store, "new", "label", "gentrification", settings=settings)
    merged = new.merge(old, on="FIPS").select_dtypes("number")
    college = merged.eval(settings["college_after"]) - merged.eval(settings["college_before"])
    merged = merged.where(merged > 0)
    rent, value = merged.mrent_18 / merged.mrent_00, merged.mhval_18 / merged.mhval_00
    rising = (college > college.median()) & ((rent > rent.median()) | (value > value.median()))
    assert labels.counts["gentrifying"] == ((merged.hinc_00 < merged.hinc_00.median()) & rising).sum()
    assert labels.missing >= result.unmatched


def test_permits_rule_on_chicago_permits(store, add_file, real_data):
    permits = add_file("permits", "tables/chicago_permits.csv")
    assert (len(permits), permits["lat"].null_count) == (441, 4)
    raw = pd.read_csv(
        real_data / "tables/chicago_permits.csv", skipinitialspace=True, parse_dates=["ISSUE_DATE"]
    )
    raw = raw.dropna(subset="ISSUE_DATE")
    raw = raw[raw.PERMIT_TYPE.str.contains("NEW|ALTERATION")].assign(
        cost=raw.ESTIMATED_COST.str[1:].astype(float)
    )
    yearly = (
        raw.groupby(["LATITUDE", "LONGITUDE", raw.ISSUE_DATE.dt.year]).cost.transform("sum").fillna(raw.cost)
    )
    assert placelens.derive(store, "permits", "event", "permits").counts["true"] == (yearly >= 60_000).sum()
