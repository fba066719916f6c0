"""A report's sentences agree with its tables, and its captions, titles, legends and axes with its figures."""

import re
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from matplotlib.colors import rgb_to_hsv
from scipy.stats import beta

import placelens
from placelens.reporting import charts
from placelens.reporting.runs import LoadedRun
from placelens.reporting.sections.model_table import build_model_rows
from placelens.store.runs import open_run
from tests.reporting.captured_reports import capture_report
from tests.reporting.sample_stores import build_post_store, build_street_store
from tests.reporting.sentence_checks import check_report
from tests.training.synthetic_stores import make_ids, put_embedded_rows, put_rows

pytestmark = pytest.mark.xdist_group("findings")
FAST_TRAINING_OPTIONS = {"members": 1, "epochs": 4, "folds": 2}
DISPLAY = {
    "columns": {
        "GEOID": "tract",
        "poor": "poverty",
        "city": "town",
        "income": {"name": "median income", "unit": "US dollars"},
    },
    "classes": {"poor": {True: "deprived", False: "not deprived"}, "city": {"Brill": "Brill City"}},
    "runs": {"gated": "Attention", "east": "Tested in the east"},
    "questions": {"Pooling": "Does the pooling matter?"},
}


@pytest.fixture(scope="module")
def street_store(tmp_path_factory):
    """Has two adjacent cities. One tract has no photos, and the filter `is_surveyed` excludes another."""
    directory = tmp_path_factory.mktemp("streets")
    store = build_street_store(placelens.open(directory / "store"), directory / "photos", tract_count=80)
    placelens.forget(store, where="GEOID = '53033000000'")
    tracts = placelens.scan(store, "tracts")
    put_rows(store, tracts["id"], "tracts", city=["Aston", "Brill"] * 40)
    placelens.derive(store, "photos", "is_surveyed", "GEOID != '53033000001'")
    task = {"label": "poor", "bag": "GEOID", "where": "is_surveyed", **FAST_TRAINING_OPTIONS}
    placelens.train(store, name="gated", split="kfold", **task)
    task["baselines"] = False
    placelens.train(store, name="max", pool="max", split="same:gated", **task)
    placelens.train(store, name="mean", pool="mean", split="same:gated", **task)
    placelens.train(store, name="east", split="test:city = 'Brill'", **task)
    return store


@pytest.fixture(scope="module")
def bag_report(street_store, tmp_path_factory):
    comparisons = {
        "Pooling": ["gated", "max"],
        "Transfer": {"Aston": {"Brill": "east"}, "Both": {"Both": "gated"}},
    }
    options = {"comparisons": comparisons, "featured": ["gated", "east"], "by": "city", "display": DISPLAY}
    return capture_report(street_store, tmp_path_factory.mktemp("report"), **options)


@pytest.fixture(scope="module")
def post_store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("posts")
    dishes = [f"dish {letter}" for letter in "abcdefghijklmn"]
    return build_post_store(placelens.open(directory / "store"), directory / "photos", dishes, 1_500, 6)


def get_legend_colours(figure):
    (legend,) = figure.legends
    return {text.get_text(): handle for text, handle in zip(legend.texts, legend.legend_handles, strict=True)}


def test_bag_report_answers_each_question_from_its_table(bag_report):
    assert list(check_report(bag_report.page)) == [
        "Do the photos help to predict poverty?",
        "Is it better to weight the photos than to average them?",
        "Does the pooling matter?",
        "Is poverty predicted equally well for each town?",
        "Transfer: does the choice of data matter?",
        "Do false positives tend to border tracts labelled “deprived”?",
    ]


def test_check_fails_when_any_number_in_the_summary_is_altered(bag_report, tmp_path):
    page_path = shutil.copytree(bag_report.page.parent, tmp_path / "report") / "report.html"
    page = page_path.read_text()
    answers = list(re.finditer(r"</b> <span>.*?</span>", page))
    numbers = [
        match for answer in answers for match in re.compile(r"\d+(?=[ ,;)])").finditer(page, *answer.span())
    ]
    assert len(numbers) > 25
    for match in numbers:
        altered = f"{(int(match[0]) + 2) % 10 ** len(match[0]):0{len(match[0])}}"
        page_path.write_text(page[: match.start()] + altered + page[match.end() :])
        with pytest.raises(AssertionError):
            check_report(page_path)


def test_page_uses_display_names_and_defines_each_baseline(bag_report):
    assert not re.search(
        r"GEOID|is_surveyed|\bpoor\b|\bbags?\b|'Brill'|\bgated\b(?! attention)", bag_report.text
    )
    assert "a test set of the tracts where the town is Brill City" in bag_report.text
    models = pd.read_csv(bag_report.page.parent / "tables/pooling.csv")["Model"]
    baselines = models[models.str.startswith(("Baseline", "Ablation"))].tolist()
    assert len(baselines) >= 3 and baselines == re.findall(
        "<dt>(\\w+: .*?)\\.</dt>", bag_report.page.read_text()
    )
    runs = pd.read_csv(bag_report.page.parent / "tables/runs.csv").set_index("model")
    assert runs.loc["Attention", ["run", "label", "where"]].tolist() == ["gated", "poor", "is_surveyed"]


def test_mean_pooling_appears_once_when_it_is_also_a_run(street_store):
    runs = {name: LoadedRun(open_run(street_store, name)) for name in ("gated", "max", "mean")}
    for other_name, ablation_count in {"max": 1, "mean": 0}.items():
        rows = build_model_rows({name: runs[name] for name in ("gated", other_name)}, {}, with_baselines=True)
        assert [row.kind for row in rows].count("ablation") == ablation_count


def test_error_map_colours_only_errors_and_tells_missing_from_excluded_tracts(bag_report):
    entries = get_legend_colours(bag_report.draw_figure("gated-discrepancy-map"))
    assert {"No photos", "Excluded from the analysis"} < entries.keys()
    coloured = {label for label, patch in entries.items() if rgb_to_hsv(patch.get_facecolor()[:3])[1] > 0.2}
    assert coloured and coloured == {label for label in entries if label.startswith("False")}


def test_map_title_names_every_city_that_it_shows(bag_report):
    titles = [axes.get_title("left") for axes in bag_report.draw_figure("east-truth-and-prediction").axes]
    assert titles == ["Label: Aston and Brill City", "Prediction: Aston and Brill City"]


def test_regression_on_pairs_states_units_and_agrees_with_tables(street_store, tmp_path):
    photos = placelens.scan(street_store)
    before = photos[::2]
    columns = {"before_id": before["id"], "after_id": photos["id"][1::2], "income": before["income"]}
    put_rows(street_store, make_ids(len(before), "q"), "pairs", **columns)
    placelens.train(street_store, table="pairs", label="income", name="income", **FAST_TRAINING_OPTIONS)
    report = capture_report(street_store, tmp_path, "income", display=DISPLAY)
    assert "held-out photo pairs" in check_report(report.page)["Do the photos help to predict median income?"]
    heading = "Mean absolute error (US dollars)"
    assert heading in pd.read_csv(tmp_path / "tables/results-for-income.csv")
    assert [axes.get_title("left") for axes in report.draw_figure("Results for income").axes] == [
        "R²",
        heading,
    ]
    assert report.draw_figure("income-fit").get_supxlabel() == "Actual median income (US dollars)"


def test_perfect_score_has_no_interval_without_width_and_no_axis_beyond_one(store, tmp_path):
    labels = np.arange(60) % 2
    put_embedded_rows(
        store, np.random.default_rng(0).normal(5 * labels[:, None], 0.3, (60, 8)), odd=labels == 1
    )
    for name in ("first", "second"):
        placelens.train(store, label="odd", name=name, **FAST_TRAINING_OPTIONS)
    report = capture_report(store, tmp_path, "first", "second")
    headline, comparison = check_report(report.page).values()
    assert headline.startswith("The photos help: balanced accuracy was 1.000")
    assert comparison.startswith("No difference was detected")
    # Against a constant, the difference is as uncertain as 30 successes in 30 trials are.
    rows = pd.read_csv(tmp_path / "tables/results-for-odd.csv").set_index("Model")
    assert rows.loc["Baseline: majority class", "Difference high"] == pytest.approx(
        0.5 - beta.ppf(0.025, 30, 1)
    )
    assert not re.search(r"\[(\S+), \1\]", report.text)
    assert [axes.get_xlim()[1] for axes in report.draw_figure("Results for odd").axes] == [1, 1]


def test_learning_curve_axis_stays_within_possible_accuracies():
    curves = pa.table({"fold": [0, 0], "epoch": [1, 2], "validation_accuracy": [1.0, 1.0]})
    curves = curves.append_column("training_accuracy", pa.nulls(2, pa.float64()))
    figure = charts.plot_learning_curves({"run": (curves, [2])}, "accuracy")
    assert figure.axes[0].get_ylim()[1] == 1 and "Training" not in get_legend_colours(figure)


def test_multiclass_comparison_and_predicted_trends_agree_with_tables(post_store, tmp_path):
    names = [f"model {letter}" for letter in "vwxyz"]
    for index, encoder in enumerate(["sharp", "blurred", "sharp", "blurred", "sharp"]):
        options = {"encoder": encoder, "seed": index, "baselines": not index, **FAST_TRAINING_OPTIONS}
        placelens.train(post_store, label="dish", name=f"run{index}", **options)
    placelens.predict(post_store, "run0", min_confidence=0.5)
    report = capture_report(
        post_store,
        tmp_path,
        comparisons={"Encoders": {name: f"run{index}" for index, name in enumerate(names)}},
        by="county",
        trends=[
            {"predictions": "run0", "region": "county", "period": "quarter", "where": "county IS NOT NULL"}
        ],
        words="caption",
        display={"columns": {"run0_prediction": "dish", "county": "county"}},
    )
    answers = check_report(report.page)
    assert len(answers) == 6 and "worst other model" in answers["Encoders: how do the models compare?"]
    assert answers["Which dish is most common in each county?"].startswith("The most common dish was")


@pytest.mark.parametrize("min_count", [0, 25])
def test_trend_captions_account_for_every_class_that_a_figure_omits(
    post_store, tmp_path, monkeypatch, min_count
):
    monkeypatch.setattr("placelens.reporting.sections.trend_regions._MAX_SUMMARY_REGIONS", 1)
    options = {"predictions": "guess", "region": "county", "period": "quarter", "audit": "audit"}
    report = capture_report(post_store, tmp_path, trends=[options | {"min_count": min_count}])
    answers = check_report(report.page)
    assert "corrected share" in answers["Which class is most common in the photos?"]
    assert min_count or "regions listed" in answers["Which class is most common in each county?"]
    table_classes = set(pd.read_csv(tmp_path / "tables/guess-trends.csv")["Class"])
    drawn_by_figure = {
        "guess-trends": {
            label.get_text() for label in report.draw_figure("guess-trends").axes[0].get_yticklabels()
        },
        "guess-trends-over-time": {
            axes.get_title("left") for axes in report.draw_figure("guess-trends-over-time").axes
        },
    }
    for name, drawn in drawn_by_figure.items():
        omissions = report.figures[name].caption.partition("Not shown:")[2]
        named = set(re.findall("“(.*?)”", omissions))
        assert named <= table_classes - drawn
        assert len(table_classes - drawn) == len(named) + sum(map(int, re.findall(r"(\d+) more", omissions)))
    assert ("suppressed" in report.text.lower()) == (min_count > 0)
