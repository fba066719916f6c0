"""SQL that would silently give a wrong value is refused."""

import re
import shlex

import pyarrow as pa
import pytest

import placelens
from placelens import PlacelensError
from placelens.query.filters import FilterTable
from placelens.store import schemas
from placelens.store.sql import find_matching_rows

TRACTS = pa.table(
    {
        "id": list("abcd"),
        "Income": ["45000", "120,000", "suppressed", "9000"],
        "GEOID": ["01001000100", "01001000200", "53033000100", "53033000200"],
        "name": ["Elm", "Oak", "7", "Ash"],
        "day": ["2019-01-02", "2020-01-02", "2018-01-02", None],
    }
)


@pytest.fixture(scope="module")
def tract_store(tmp_path_factory):
    store = placelens.open(tmp_path_factory.mktemp("store"))
    store.table("tracts", create=schemas.BASE_SCHEMA).upsert_rows(TRACTS)
    return store


@pytest.mark.parametrize(
    "expression",
    [
        "income < median(income)",
        "income > 50000",
        "avg(income)",
        "ntile(2) OVER (ORDER BY tracts.INCOME DESC)",
        "nullif(trim(income), 'suppressed') BETWEEN '1' AND '5'",
        "greatest(coalesce(income, '0'), '5')",
        "arg_max(name, CASE WHEN name != 'x' THEN income END)",
        "percentile_cont(0.5) WITHIN GROUP (ORDER BY income)",
        "(SELECT max(renamed) FROM (SELECT income AS renamed FROM tracts))",
    ],
)
def test_derive_refuses_to_order_numeric_text(tract_store, expression):
    with pytest.raises(PlacelensError, match=r"'Income' is stored as text because of 'suppressed'"):
        placelens.derive(tract_store, "tracts", "x", expression, where="name != '7'")


def test_rule_refuses_to_order_numeric_text(tract_store, tmp_path):
    rule = tmp_path / "rule.toml"
    rule.write_text(
        'about = ""\nsql = "WITH t AS (SELECT id, {x} AS x FROM {table}) SELECT id, x < \'5\' FROM t"\n'
        'settings.x = { about = "" }'
    )
    with pytest.raises(PlacelensError, match="'suppressed'"):
        placelens.derive(tract_store, "tracts", "x", rule, settings={"x": "income"})


FILTERS = {
    "scan": lambda store, where: placelens.scan(store, "tracts", "id", where)["id"],
    "ids": lambda store, where: placelens.scan(store, "tracts", "id", where, ids=TRACTS["id"].chunk(0))["id"],
    "rows": lambda store, where: TRACTS["id"].take(find_matching_rows(TRACTS, where, [])),
    "search": lambda store, where: TRACTS["id"].take(FilterTable(TRACTS).filter_rows(where, [])),
}


@pytest.mark.parametrize("filter_ids", FILTERS.values(), ids=FILTERS)
def test_filters_refuse_only_alphabetical_order_of_numbers(tract_store, filter_ids):
    for where in ("income < '50000'", "id = 'a' AND '50000' >= income"):
        with pytest.raises(PlacelensError, match="'suppressed'"):
            filter_ids(tract_store, where)
    with pytest.raises(PlacelensError, match="numbers such as '01001000100' as text"):
        filter_ids(tract_store, "GEOID > '9'")
    for where, expected in {
        "TRY_CAST(income AS DOUBLE) < 50000": "ad",
        "CAST(income AS TEXT) < '50000'": "ab",
        "income = 'suppressed'": "c",
        "length(income) < 5": "d",
        "GEOID >= '53033000000'": "cd",
        "name > 'B' AND day > '2019-06'": "b",
    }.items():
        assert filter_ids(tract_store, where).to_pylist() == list(expected)


def test_column_that_becomes_text_is_not_refreshed_alphabetically(store):
    table = store.table("t", create=schemas.BASE_SCHEMA)
    table.upsert_rows(pa.table({"id": ["a", "b"], "n": ["10", "20"]}))
    placelens.derive(store, "t", "small", "n < '15'")
    table.upsert_rows(pa.table({"id": ["c"], "n": ["n/a"]}))
    with pytest.raises(PlacelensError, match="'n/a'"):
        placelens.scan(store, "t")


@pytest.fixture(scope="module")
def joined_project(create_project):
    project = create_project()
    project.add_rows("tracts", id=list("ABC"), zone=list("ABC"), income=[10, 20, 30])
    project.add_rows("shops", id=list("vwxyz"), zone=list("ABCCC"), staff=[1, 2, 3, 4, 5])
    project.add_rows("centres", id=list("xyz"), zone=list("ABC"))
    for table in ("shops", "centres"):
        placelens.join(project.store, table, "tracts", on="zone", columns="income")
    placelens.derive(project.store, "shops", "monthly", "income / 12")
    return project


@pytest.mark.parametrize(
    "expression",
    ["avg(ln(monthly))", "income / sum(income) OVER ()", "percent_rank() OVER (ORDER BY income)"],
)
def test_derive_refuses_to_weight_a_joined_row_by_its_matches(joined_project, expression):
    with pytest.raises(PlacelensError, match="placelens derive tracts x"):
        placelens.derive(joined_project.store, "shops", "x", expression)


def test_refused_aggregate_names_the_commands_that_count_each_row_once(joined_project):
    store = joined_project.store
    with pytest.raises(PlacelensError) as raised:
        placelens.derive(store, "shops", "poor", "income < median(income)")
    derive, join = (shlex.split(line) for line in str(raised.value).splitlines()[1:3])
    placelens.derive(store, *derive[2:])
    placelens.join(store, *join[2:4], on=join[5], columns=join[7])
    assert joined_project.read_column("shops", "poor") == [True, False, False, False, False]


def test_derive_refuses_to_weight_a_manifests_tract_by_its_photos(store):
    rows = {
        "id": list("vwxyz"),
        "GEOID": [f"5303300{tract}100" for tract in "12333"],
        "income": [10, 20, 30, 30, 30],
        "likes": [1, 2, 3, 4, 5],
    }
    store.table("photos", create=schemas.PHOTOS_SCHEMA).upsert_rows(pa.table(rows))
    with pytest.raises(PlacelensError, match="each tract of 'GEOID'") as raised:
        placelens.derive(store, "photos", "middle", "median(income)")
    subquery = re.search(r"as (\(.*\))\.", str(raised.value))[1].replace("...", "median(income)")
    assert placelens.derive(store, "photos", "middle", subquery).counts == {"20": 5}
    assert placelens.derive(store, "photos", "middle", "median(likes)").counts == {"3": 5}


@pytest.mark.parametrize(
    ("table", "expression", "expected"),
    [
        ("shops", "(SELECT median(income) FROM shops)", 30),
        ("shops", "(SELECT median(income) FROM tracts)", 20),
        ("shops", "max(income)", 30),
        ("shops", "sum(income * staff)", 410),
        ("shops", "count(income) OVER (PARTITION BY zone)", 1),
        ("centres", "median(income)", 20),
    ],
)
def test_aggregates_with_explicit_or_no_weights_are_accepted(joined_project, table, expression, expected):
    placelens.derive(joined_project.store, table, "value", expression)
    assert joined_project.read_column(table, "value")[0] == expected
