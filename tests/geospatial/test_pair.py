from collections import Counter
from datetime import datetime

import numpy as np
import pyproj
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import placelens
from placelens import PlacelensError
from placelens.geospatial.pairing import match_greedily
from tests.photos import write_photos

DEGREES_PER_METRE = 1 / 110_574  # of latitude, at the equator
GEOD = pyproj.Geod(ellps="WGS84")


def add_photos(project, rows, **columns):
    """Adds photos from rows of (id, metres north of the origin, heading, date)."""
    ids, north, heading, dates = zip(*rows, strict=True)
    times = [text and datetime.fromisoformat(text) for text in dates]
    lat = np.array(north) * DEGREES_PER_METRE
    project.add_rows(
        "photos", id=ids, lat=lat, lon=[30.0] * len(ids), heading=heading, taken_at=times, **columns
    )


def run_pair(project, *columns, **options):
    placelens.pair(project.store, **options)
    rows = placelens.scan(project.store, "pairs", ["before_id", "after_id", *columns]).to_pylist()
    return sorted(tuple(row.values()) for row in rows)


def test_pair_applies_distance_heading_and_date_limits(project):
    add_photos(
        project,
        [
            *[("a1", 0, 355, "2010-12-31 23:00"), ("a2", 4, 10, "2018-01-01"), ("a3", 9, 10, "2019-01-01")],
            *[("b1", 0, 90, "2009-05-05"), ("b2", 1, 95, "2020-05-05")],
            *[("far1", 100, 0, "2009-05-05"), ("far2", 111, 0, "2019-05-05")],
            *[("turned1", 200, 0, "2009-05-05"), ("turned2", 200, 31, "2019-05-05")],
            *[("late1", 300, 0, "2011-01-01"), ("late2", 300, 0, "2019-05-05")],
            *[("undated", 300, 0, None), ("blind", 300, None, "2009-05-05")],
        ],
    )
    assert run_pair(project, before=2010, after=2018) == [("a1", "a2"), ("b1", "b2")]
    assert len(set(project.read_column("pairs", "site"))) == 1
    assert ("late1", "late2") in run_pair(project)
    assert "1 photos have no date" in placelens.pair(project.store).notes[0]
    with pytest.raises(PlacelensError, match="date from 2009-05-05 to 2020-05-05"):
        placelens.pair(project.store, before=2005, after=2018)
    assert len(project.read_column("pairs", "id")) == 3


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.booleans())
def test_pairs_are_a_valid_maximal_matching(create_project, seed, has_date_bounds):
    project = create_project()
    rng = np.random.default_rng(seed)
    lon, lat = rng.normal((-122, 47), 0.0002, (300, 2)).T
    heading, year = rng.uniform(0, 360, 300), rng.integers(2007, 2022, 300)
    project.add_rows("photos", id=np.arange(300), lon=lon, lat=lat, heading=heading, date=year)
    near = GEOD.inv(*np.broadcast_arrays(lon[:, None], lat[:, None], lon, lat))[2] <= 10
    aligned = np.cos(np.radians(heading[:, None] - heading)) >= np.cos(np.radians(30))
    allowed = (
        near
        & aligned
        & ((year[:, None] <= 2012) & (year >= 2016) if has_date_bounds else year[:, None] < year)
    )
    actual = np.array(run_pair(project, **{"before": 2012, "after": 2016} if has_date_bounds else {}), int)
    assert allowed[actual[:, 0], actual[:, 1]].all()
    assert len(np.unique(actual)) == actual.size
    unused = np.setdiff1d(np.arange(300), actual)
    assert not allowed[np.ix_(unused, unused)].any()


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(21, 40)), max_size=200))
def test_match_greedily_agrees_with_sequential_matching(edges):
    matched_nodes = set()
    expected = []
    for number, edge in enumerate(edges):
        if not matched_nodes & set(edge):
            matched_nodes |= set(edge)
            expected.append(number)
    first, second = np.array(edges, np.int64).reshape(-1, 2).T
    assert sorted(match_greedily(first, second, np.arange(len(edges)))) == expected


def test_pair_matches_many_photos_at_one_location(project):
    add_photos(project, [(f"{year}-{n}", 0, 0, f"{year}-06-06") for n in range(500) for year in (2009, 2019)])
    assert placelens.pair(project.store).pairs >= 495


def test_cap_is_per_tract_seeded_and_spread_over_sites(project):
    views = [
        (location, heading, year) for location in range(12) for heading in (0, 180) for year in (2009, 2019)
    ]
    rows = [
        (f"{location}-{heading}-{year}", location * 50, heading, f"{year}-06-06")
        for location, heading, year in views
    ]
    add_photos(
        project, rows, GEOID=["08031000102" if location < 10 else "08031000201" for location, _, _ in views]
    )
    selected = run_pair(project, "GEOID", "site", cap=6)
    assert Counter(row[2] for row in selected) == {"08031000102": 6, "08031000201": 4}
    assert len({row[3] for row in selected}) == 6 + 2
    assert (
        run_pair(project, "GEOID", "site", cap=6)
        == selected
        != run_pair(project, "GEOID", "site", cap=6, seed=1)
    )


@pytest.fixture
def street_project(project):
    """Three locations photographed in four years, facing north and south."""
    rows = [
        (f"{location}{direction}{year}", north, heading, f"{year}-06-15")
        for location, north in (("a", 0), ("b", 500), ("c", 1000))
        for direction, heading in (("n", 0), ("s", 180))
        for year in (2008, 2011, 2015, 2019)
    ]
    add_photos(project, rows)
    return project


def add_events(project, rows):
    north, dates, counts = zip(*rows, strict=True)
    project.add_rows(
        "permits",
        lat=np.array(north) * DEGREES_PER_METRE,
        lon=[30.0] * len(rows),
        issue_date=dates,
        counts=counts,
    )


EVENT_OPTIONS = {"events": "permits", "events_where": "counts"}


def test_events_get_a_facing_positive_pair_and_an_earlier_negative(street_project):
    add_events(
        street_project,
        [
            (25, "2013-03-01", True),
            (25, "2013-09-01", True),
            (480, "2016-01-01", True),
            (1020, "2013-03-01", False),
        ],
    )
    assert run_pair(street_project, "label", negatives="before", **EVENT_OPTIONS) == [
        ("an2008", "an2011", 0),
        ("an2011", "an2015", 1),
        ("bs2011", "bs2015", 0),
        ("bs2015", "bs2019", 1),
    ]
    assert sorted(Counter(street_project.read_column("pairs", "site")).values()) == [2, 2]


def test_pair_reads_events_from_multiple_tables(street_project):
    add_events(street_project, [(25, "2013-03-01", True)])
    street_project.add_rows("shops", lat=[480 * DEGREES_PER_METRE], lon=[30.0], year=[2016], counts=[True])
    actual = run_pair(street_project, events=["permits", "shops"], events_where="counts", negatives="none")
    assert actual == [("an2011", "an2015"), ("bs2015", "bs2019")]


def test_pair_raises_instead_of_overwriting_edited_labels(street_project):
    add_events(street_project, [(25, "2013-03-01", True)])
    assert run_pair(street_project, **EVENT_OPTIONS) == run_pair(street_project, **EVENT_OPTIONS)
    street_project.add_rows("pairs", id=street_project.read_column("pairs", "id"), label=[0, 0])
    with pytest.raises(PlacelensError, match="labels of yours"):
        placelens.pair(street_project.store, **EVENT_OPTIONS)


def test_negatives_exclude_unconfirmed_events(street_project):
    add_events(street_project, [(25, "2016-03-01", True), (30, "2013-03-01", None)])
    assert run_pair(street_project, "label", negatives="before", **EVENT_OPTIONS) == [
        ("an2008", "an2011", 0),
        ("an2015", "an2019", 1),
    ]


def test_date_precision_and_margin_exclude_ambiguous_photos(street_project):
    add_events(street_project, [(25, 2015, True)])
    assert run_pair(street_project, negatives="none", **EVENT_OPTIONS) == [("an2011", "an2019")]
    with pytest.raises(PlacelensError, match="1 of 1 events"):
        placelens.pair(street_project.store, margin=1400, **EVENT_OPTIONS)


def test_default_negatives_share_the_dates_and_avoid_every_event(street_project):
    add_events(street_project, [(25, "2013-03-01", True), (520, "2001-01-01", None)])
    positive, negative = run_pair(street_project, "label", "before_at", "after_at", **EVENT_OPTIONS)
    assert (positive[:3], negative[0][0], negative[2]) == (("an2011", "an2015", 1), "c", 0)
    assert positive[3:] == negative[3:]


def test_pair_list_resolves_paths_and_file_names(project):
    placelens.add(project.store, write_photos(project.directory / "photos", 5))
    pair_list = project.directory / "list.csv"
    pair_list.write_text(
        "Before,After,Label\nphotos/0000.jpg,photos/0001.jpg,1\n0001.jpg,0002.jpg,0\n0003.jpg,0004.jpg,0\n"
    )
    result = placelens.pair(project.store, pair_list=pair_list)
    assert (result.pairs, result.sites, sorted(project.read_column("pairs", "label"))) == (3, 2, [0, 0, 1])
    pair_list.write_text("before,after\n0000.jpg,0009.jpg\n")
    with pytest.raises(PlacelensError, match=r"lacks: 0009\.jpg"):
        placelens.pair(project.store, pair_list=pair_list)


def test_pair_refreshes_computed_columns_and_preserves_user_data(street_project):
    placelens.pair(street_project.store, before=2008, after=2019, where="id LIKE 'a%'")
    placelens.derive(street_project.store, "pairs", "years", "year(after_at) - year(before_at)")
    placelens.pair(street_project.store, before=2008, after=2019)
    assert street_project.read_column("pairs", "years") == [11] * 6
    street_project.add_rows("pairs", id=street_project.read_column("pairs", "id")[:1], checked=[True])
    for name in ("pairs", "photos"):
        with pytest.raises(PlacelensError, match=r"`name[`=]"):
            placelens.pair(street_project.store, name=name)
