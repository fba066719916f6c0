"""Display names: their validation, their use in filters, and their place in a study."""

import numpy as np
import pandas as pd
import pytest

import placelens
from placelens import PlacelensError
from placelens.reporting.display_names import parse_display_names
from placelens.reporting.filter_text import describe_filter
from tests.photos import run_cli_json
from tests.reporting.sentence_checks import check_report
from tests.training.synthetic_stores import make_blobs, put_embedded_rows

DISPLAY = {
    "columns": {
        "taken_at": "date",
        "posts.taken_at": "upload date",
        "cost": {"name": "cost", "unit": "euros"},
    },
    "classes": {"is_shop": {"true": "a shop", "false": "a home"}},
}
STUDY = """
title = "Dishes"
[settings]
noun = "meal"
target = "dish_code"
[display]
columns."${target}" = "${noun}"
classes.dish_code = { 0 = "<b>pie</b>", 1 = "soup" }
questions = { Main = "Is it soup?", Skipped = "Does the width matter?" }
[steps.head]
verb = "train"
about = "Linear head"
label = "${target}"
folds = 2
[steps.wide]
verb = "train"
like = "head"
each = { width = [] }
[steps.report]
verb = "report"
pdf = false
gradcam = 0
display.classes.other = { a = "b" }
comparisons = { Main = ["head"], Skipped = ["head", "wide"] }
"""


@pytest.fixture
def labelled_store(store):
    labels, vectors = make_blobs(60)
    put_embedded_rows(store, vectors, dish_code=np.array(labels))
    return store


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("TAKEN_AT >= DATE '2018-01-01'", "where the date is on or after 2018-01-01"),
        ("cost < -2.5 AND NOT is_shop", "where the cost is below -2.5 euros and “is shop” is a home"),
        (
            "a IS NULL AND (b = 'x' OR b IN (1, 2))",
            "where “a” is missing and (“b” is “x” or “b” is one of 1, 2)",
        ),
        ("a BETWEEN 1 AND 2 OR is_shop = true", "where “a” is from 1 to 2 or “is shop” is a shop"),
        ("NOT (a OR b)", "selected by a filter"),
        ("a = b", "selected by a filter"),
        ("a = NULL", "selected by a filter"),
        ("a = CAST(2.5 AS INTEGER)", "selected by a filter"),
        ("a AND length(b) > 2", "selected by a filter"),
        ("not SQL at all", "selected by a filter"),
    ],
)
def test_filter_is_translated_exactly_or_not_at_all(where, expected):
    assert describe_filter(where, "photos", parse_display_names(DISPLAY)) == expected


def test_qualified_column_takes_precedence():
    assert (
        describe_filter("taken_at IS NOT NULL", "posts", parse_display_names(DISPLAY))
        == "where the upload date is known"
    )


@pytest.mark.parametrize(
    ("display", "message"),
    [
        ({"colums": {}}, r"At display\.colums: there is no such key"),
        ({"columns": {"a": {"units": "m"}}}, r"At display\.columns\.a: expected a name"),
        ({"columns": {"a": "x" * 201}}, "1 to 200 characters"),
        ({"classes": {"a": "pie"}}, r"At display\.classes\.a: expected a table"),
        ({"classes": {"a": {1: "pie", 2: "pie"}}}, "both named 'pie'"),
        ({"runs": {"a": 3}}, r"At display\.runs\.a: .* string"),
    ],
)
def test_invalid_display_is_rejected(store, tmp_path, display, message):
    with pytest.raises(PlacelensError, match=message):
        placelens.report(store, display=display, out=tmp_path / "report")


def test_class_name_that_merges_two_classes_is_rejected():
    column = parse_display_names({"classes": {"dish": {"pie": "soup"}}}).get_column("photos", "dish")
    with pytest.raises(PlacelensError, match="would both be 'soup'"):
        column.get_class_names(["pie", "soup"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("questions =", "question =", r"At display\.question:"),
        ('{ a = "b" }', "3", r"At steps\.report\.display"),
    ],
)
def test_invalid_display_in_a_study_is_rejected_before_any_step(store, tmp_path, old, new, message):
    (tmp_path / "study.toml").write_text(STUDY.replace(old, new))
    with pytest.raises(PlacelensError, match=message):
        placelens.run(store, tmp_path / "study.toml")


def test_changing_display_names_reruns_only_the_report(labelled_store, tmp_path):
    study = tmp_path / "study.toml"
    study.write_text(STUDY)
    placelens.run(labelled_store, study)
    study.write_text(STUDY.replace("Linear head", "Probe").replace("soup", "stew"))
    result = placelens.run(labelled_store, study, settings={"noun": "course"})
    assert {step.name: step.status for step in result.steps} == {"head": "cached", "report": "ran"}
    answers = check_report(result.reports[0])
    assert list(answers) == ["Is it stew?"] and "“Probe”" in answers["Is it stew?"]
    directory = tmp_path / "reports/study"
    page = (directory / "report.html").read_text()
    assert "Predicting course for each photo" in page and "<b>pie" not in page
    assert pd.read_csv(directory / "tables/head-classes.csv")["Class"].tolist() == ["<b>pie</b>", "stew"]


def test_command_reads_display_file_and_notes_a_misspelled_key(labelled_store, tmp_path):
    placelens.train(labelled_store, label="dish_code", name="head", folds=2)
    (tmp_path / "names.toml").write_text('[display]\nruns.head = "Probe"\ncolumns.dish_cod = "meal"')
    options = [
        "--display",
        tmp_path / "names.toml",
        "--out",
        tmp_path / "r.html",
        "--store",
        labelled_store.uri,
    ]
    result = run_cli_json("report", *options)
    assert "<h1>Report on Probe</h1>" in (tmp_path / "r.html").read_text()
    assert result["notes"] == ["display.columns has the unused key 'dish_cod'. Try 'dish_code'."]
