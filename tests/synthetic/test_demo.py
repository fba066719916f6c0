"""The demo must recover the generator's ground truth.

Labels are noisy, so predictions are compared with what the photos show. A smaller city than the default has
too few tracts to learn from such labels.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import placelens
from placelens.store.runs import open_run, read_run_table
from placelens.studies.spec import read_bundled_study
from tests.reporting.sentence_checks import check_report

pytestmark = pytest.mark.xdist_group("demo")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Runs the demo without what test_papers.py covers: PDFs, Grad-CAM, income and the held-out city."""

    def read_shortened_study(name):
        text = read_bundled_study(name).replace("gradcam = 2", "gradcam = 0")
        text = text.replace('when = "incomes"', 'unless = "incomes"').replace(
            'when = "held_out_city"', 'unless = "held_out_city"'
        )
        return text.replace('verb = "report"', 'verb = "report"\npdf = false')

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("placelens.synthetic.demo.read_bundled_study", read_shortened_study)
        return placelens.demo(folder=tmp_path_factory.mktemp("demo"))


@pytest.fixture(scope="module")
def store(demo):
    return placelens.open(demo.store)


@pytest.fixture(scope="module")
def truth(demo):
    return json.loads(Path(demo.folder, "data/truth.json").read_text())


def read_column_by_id(store, path, column):
    rows = read_run_table(store, path)
    return dict(zip(rows["id"].to_pylist(), rows[column].to_pylist(), strict=True))


def get_top_attention_ids(store, run):
    """Maps each bag to the id of its row with the highest attention weight."""
    rows = read_run_table(store, f"{run}/attention").sort_by("weight").to_pylist()
    return {row["bag"]: row["id"] for row in rows}


def read_rebuilt_flags(store, table, truth):
    """Maps the id of each pair in `table` to whether a modern building appeared between its photos."""
    subjects = truth["subjects"]
    return {
        pair["id"]: subjects[pair["before_id"]] != "modern" and subjects[pair["after_id"]] == "modern"
        for pair in placelens.scan(store, table).to_pylist()
    }


def compute_fraction(flags):
    flags = list(flags)
    return sum(flags) / len(flags)


def test_access_run_predicts_low_access_and_attends_to_markets(store, truth):
    assert read_column_by_id(store, "access", "label") == truth["low_access"]
    predicted = read_column_by_id(store, "access", "prediction")
    assert compute_fraction(predicted[tract] != truth["has_market"][tract] for tract in predicted) >= 0.88
    top_ids = get_top_attention_ids(store, "access")
    served_tracts = [tract for tract, has_market in truth["has_market"].items() if has_market]
    assert compute_fraction(truth["subjects"][top_ids[tract]] == "market" for tract in served_tracts) >= 0.9
    assert open_run(store, "access").read_record()["photos_help"]


def test_attention_beats_mean_pooling(store):
    gain = open_run(store, "access").read_record()["baselines"]["mean_pooling"]["gain"]
    assert gain["intervals"]["balanced_accuracy"][0] > 0


def test_gentrification_run_predicts_status_and_attends_to_rebuilt_sites(store, truth):
    tracts = placelens.scan(store, "tracts", ["GEOID", "gentrification"]).to_pydict()
    assert dict(zip(map(str, tracts["GEOID"]), tracts["gentrification"], strict=True)) == truth["status"]
    predicted = read_column_by_id(store, "change", "prediction")
    is_rebuilt = read_rebuilt_flags(store, "changes", truth)
    assert compute_fraction(predicted[pair] == is_rebuilt[pair] for pair in predicted) >= 0.93

    # The census does not show the generated spillover, so those tracts are the false positives.
    rebuilt = {tract for tract, is_redeveloped in truth["redeveloped"].items() if is_redeveloped}
    predicted = read_column_by_id(store, "gentrifying", "prediction")
    assert (
        compute_fraction(
            (prediction == "gentrifying") == (tract in rebuilt) for tract, prediction in predicted.items()
        )
        >= 0.9
    )
    assert all(predicted[tract] == "gentrifying" for tract in truth["spillover"])

    top_ids = get_top_attention_ids(store, "gentrifying")
    is_rebuilt = read_rebuilt_flags(store, "pairs", truth)
    assert compute_fraction(is_rebuilt[top_ids[tract]] for tract in rebuilt) >= 0.8


def test_change_detector_improves_the_prediction_of_gentrification(store):
    names = ["gentrifying", "gentrifying-direct", "gentrifying-pretrained"]
    _, *ablations = placelens.compare(store, names).runs
    assert all(run["difference"]["auroc"] < -0.04 for run in ablations)


def test_no_run_is_perfect_or_near_chance(demo, store):
    for name in (name for study in demo.studies for name in study.runs):
        assert 0.6 < open_run(store, name).read_record()["metrics"]["balanced_accuracy"] < 1, name


def test_image_with_caption_beats_either_alone(store):
    fused, *single_modality_runs = placelens.compare(store, ["dish", "dish-image", "dish-caption"]).runs
    assert fused["accuracy"] >= 0.8
    assert all(run["difference"]["intervals"]["accuracy"][1] < 0 for run in single_modality_runs)
    assert "githeri" not in open_run(store, "dish").read_record()["classes"]  # it has too few photos


def test_cascade_recovers_favourite_dish_per_county(store, truth):
    posts = placelens.scan(store, "posts").to_pylist()
    assert (
        compute_fraction(
            row["food_prediction"] == (truth["subjects"][row["id"]] != "scenery") for row in posts
        )
        >= 0.95
    )
    assert all(
        row["food_prediction"] and row["dish_confidence"] >= 0.7 for row in posts if row["dish_prediction"]
    )
    top = placelens.trends(
        store, "dish", table="posts", where="food_prediction", region="county", min_count=2
    ).top
    assert dict(zip(top["region"].to_pylist(), top["class"].to_pylist(), strict=True)) == truth["favourites"]


def test_reports_are_marked_synthetic(demo):
    assert len(demo.reports) == 3
    for page in map(Path, demo.reports):
        assert "synthetic" in page.read_text().lower()
        assert "SHA-256" in (page.parent / "methods.txt").read_text()


def test_numbers_in_report_sentences_match_their_tables(demo):
    for page in demo.reports:
        assert len(check_report(page)) >= 4


def test_reports_include_plots_that_need_an_accurate_model(demo):
    figure_names = {path.stem for path in Path(demo.folder).glob("reports/*/figures/*.png")}
    assert figure_names >= {"access-attention", "gentrifying-spillover", "dish-trends-top-map", "word-cloud"}


def test_second_demo_uses_cache_and_imports_no_model_library(demo):
    script = (
        "import sys, placelens\n"
        "result = placelens.demo(folder=sys.argv[1])\n"
        "print([(s.name, s.reason) for study in result.studies for s in study.steps if s.status != 'cached'],"
        " sys.modules.keys() & {'torch', 'openvino', 'matplotlib'})"
    )
    process = subprocess.run([sys.executable, "-c", script, demo.folder], capture_output=True, text=True)
    assert process.stdout.strip() == "[] set()", process.stderr


def test_demo_rejects_non_empty_directory(tmp_path):
    (tmp_path / "notes.txt").write_text("user file")
    with pytest.raises(placelens.PlacelensError, match="not empty"):
        placelens.demo(folder=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
