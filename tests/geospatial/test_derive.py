from datetime import date

import pytest

import placelens
from placelens import PlacelensError
from placelens.geospatial.rules import read_rule_text


def derive_labels(project, table, expression, **options):
    placelens.derive(project.store, table, "label", expression, **options)
    return project.read_column(table, "label")


def add_tuples(project, table, names, rows):
    columns = dict(zip(names.split(), zip(*rows, strict=True), strict=False))
    project.add_rows(table, id=[f"{number:02}" for number in range(len(rows))], **columns)


@pytest.fixture
def income_project(project):
    add_tuples(
        project, "tracts", "city income homes", [("a", 10, 0), ("a", 20, 2), ("b", 90, 3), ("b", None, 1)]
    )
    return project


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("INCOME < median(income)", [True, False, False, None]),
        ("income - avg(income) OVER (PARTITION BY city)", [-5, 5, 0, None]),
        ("income / sum(income) FILTER (city = 'a') -- a comment", [1 / 3, 2 / 3, 3, None]),
        ("sum((income > min(income))::INT) + count(*)", [6] * 4),
        ("income / homes > 15", [None, False, True, None]),
        ("homes * 1.5", [0, 3, 4.5, 1.5]),
        ("(SELECT count(*) FROM tracts AS t WHERE t.homes < tracts.homes)", [0, 2, 3, 1]),
        ("'max(income)'", ["max(income)"] * 4),
    ],
)
def test_derive_evaluates_sql_expression(income_project, expression, expected):
    assert derive_labels(income_project, "tracts", expression) == expected


def test_where_limits_rows_and_aggregates(income_project):
    assert derive_labels(income_project, "tracts", "max(income)", where="city = 'a'") == [20, 20, None, None]


def test_derive_notes_values_computed_from_nulls(income_project):
    result = placelens.derive(
        income_project.store, "tracts", "poor", "CASE WHEN income < 15 THEN 1 ELSE 0 END"
    )
    assert result.counts == {"0": 3, "1": 1}
    assert "1 rows have no 'income'" in result.notes[0]


@pytest.mark.parametrize(
    ("column", "expression", "message"),
    [
        ("x", "incme > 1", "incme.*\n.*income"),
        ("x", "1; SELECT 2", "not one SQL expression"),
        ("x", "unnest([1, 2])", "one value for each row"),
        ("Income", "1", "already has"),
        ("x", "atlas", "`settings` miles_1_10="),
        ("x", "absent.toml", "Cannot read rule"),
    ],
)
def test_derive_raises_on_invalid_input_and_saves_nothing(income_project, column, expression, message):
    with pytest.raises(PlacelensError, match=message):
        placelens.derive(income_project.store, "tracts", column, expression)
    assert not income_project.store.list_computed_columns("tracts")


def test_sql_cannot_read_files(income_project):
    path = income_project.directory / "private.csv"
    path.write_text("a\n1\n")
    with pytest.raises(PlacelensError, match="disabled"):
        derive_labels(income_project, "tracts", f"(SELECT a FROM read_csv('{path}'))")


def test_redefinition_updates_dependents_and_rejects_cycles(income_project):
    placelens.derive(income_project.store, "tracts", "first", "homes")
    placelens.derive(income_project.store, "tracts", "second", "first + 1")
    placelens.derive(income_project.store, "tracts", "first", "homes * 10")
    with pytest.raises(PlacelensError, match="computed from itself"):
        placelens.derive(income_project.store, "tracts", "first", "second + 1")
    assert income_project.read_column("tracts", "second") == [1, 21, 31, 11]
    placelens.derive(income_project.store, "tracts", "second", drop=True)
    assert "second" not in income_project.store.list_columns("tracts")


def test_string_literals_and_ctes_are_not_dependencies(income_project):
    placelens.derive(income_project.store, "tracts", "poor", "if(income < 15, 'poor', 'tracts')")
    income_project.add_rows("acs", id=["00"], income=[1])
    placelens.derive(
        income_project.store, "acs", "n", "(WITH tracts AS (SELECT 1 AS homes) SELECT homes FROM tracts)"
    )
    assert list(income_project.store.list_computed_columns("acs")[0].inputs) == ["acs"]
    income_project.add_rows("tracts", id=["01"], income=[5])
    assert income_project.read_column("tracts", "poor")[:2] == ["poor", "poor"]


def test_atlas_rule_and_an_edited_copy(project):
    flags = "LILATracts_1And10 LILATracts_halfAnd10 LILATracts_1And20 LILATracts_Vehicle"
    add_tuples(project, "atlas", flags, [(0, 0, 0, 0), (0, 0, 0, 1), (None, 1, 0, 0), (0, None, 0, 0)])
    assert derive_labels(project, "atlas", "atlas") == [False, True, True, None]
    edited_rule = project.directory / "edited.toml"
    edited_rule.write_text(read_rule_text("atlas").replace(" OR {vehicle} = 1", ""))
    assert derive_labels(project, "atlas", edited_rule) == [False, False, True, None]
    edited_rule.unlink()
    project.add_rows("atlas", id=["00"], LILATracts_1And10=[1])
    assert project.read_column("atlas", "label")[0] is True


def test_gentrification_rule_labels_tracts(project):
    cases = [  # income, college share at the end (from 0.2), rent and home value at the end (from 100)
        (30, 0.5, 200, 100, "gentrifying"),
        (30, 0.5, None, 200, "gentrifying"),
        (30, 0.5, 100, 100, "non-gentrifying"),
        (30, 0.2, 200, 200, "non-gentrifying"),
        (30, 0.2, None, None, "non-gentrifying"),
        (30, 0.5, 100, None, None),
        (30, None, 200, 200, None),
        (None, 0.5, 200, 200, None),
        (0, 0.5, 200, 200, None),
        (90, None, None, None, "non-gentrifiable"),
        *[(50, 0.3, 150, 150, "non-gentrifiable")] * 11,  # the median tract
    ]
    add_tuples(project, "tracts", "income_before college_after rent_after value_after", cases)
    baseline_settings = {"college_before": 0.2, "rent_before": 100, "value_before": "50 + 50"}
    assert derive_labels(project, "tracts", "gentrification", settings=baseline_settings) == [
        case[-1] for case in cases
    ]
    assert (
        derive_labels(project, "tracts", "gentrification", settings=baseline_settings | {"area_income": 60})[
            -1
        ]
        == "non-gentrifying"
    )
    with pytest.raises(PlacelensError, match="percentage"):
        derive_labels(
            project, "tracts", "gentrification", settings=baseline_settings | {"college_before": 20}
        )


def test_permits_rule_labels_permits(project):
    cases = [
        ("a", "NEW CONSTRUCTION", date(2020, 1, 5), "$35,000.00", True),
        ("a", "Renovation/Alteration", date(2020, 12, 5), "$25,000.00", True),
        ("a", "Addition", date(2021, 1, 5), "$59,000.00", None),  # the index lacks 2021
        ("b", "new", date(2010, 6, 1), "$48,000.00", True),  # 60,000 in 2020 dollars
        ("c", "new", date(2010, 6, 1), "$47,000.00", False),
        ("c", "Licence renewal", date(2010, 6, 1), "$900,000.00", False),
        ("d", "new", date(2020, 6, 1), None, None),
        ("d", "new", date(2020, 7, 1), "$1,000.00", None),
        ("e", None, date(2020, 7, 1), "$99,000.00", None),
        (None, "new", date(2020, 7, 1), "$40,000.00", None),
        (None, "new", date(2020, 7, 1), "$40,000.00", None),
    ]
    add_tuples(project, "permits", "site category date cost", cases)
    project.add_rows("cpi", month=[date(2010, 1, 1), date(2010, 7, 1), date(2020, 1, 1)], level=[79, 81, 100])
    prices = {"prices": "cpi", "price_year": "month", "price_index": "level"}
    result = placelens.derive(project.store, "permits", "label", "permits", settings=prices)
    assert project.read_column("permits", "label") == [case[-1] for case in cases]
    assert "lacks 2021" in result.notes[0]
    with pytest.raises(PlacelensError, match="No permit is of a counted category"):
        derive_labels(project, "permits", "permits", settings={"categories": "demolition's"})


def test_conversions_rule_labels_businesses(project):
    grocery, laundry, cafe, dentist = 445110, 812310, 72251505, 621210
    cases = [
        *[("a", 2010, grocery, False), ("a", 2012, cafe, True), ("a", 2013, cafe, False)],
        *[("b", 2010, cafe, None)],  # no earlier record
        *[("c", 2010, dentist, False), ("c", 2011, cafe, False)],
        *[("d", 2010, laundry, False), ("d", 2011, laundry, False), ("d", 2011, cafe, False)],
        *[("e", 2010, None, None), ("e", 2011, cafe, None)],
        *[("f", 2010, grocery, False), ("f", 2011, None, None)],
    ]
    add_tuples(project, "shops", "site year naics", cases)
    assert derive_labels(project, "shops", "conversions") == [case[-1] for case in cases]
