"""The `report` operation: its files, their contents and its validation."""

import html
import re
import shutil
import subprocess
from pathlib import Path

import geopandas
import matplotlib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.stats import fisher_exact
from sklearn.metrics import balanced_accuracy_score

import placelens
from placelens import PlacelensError
from placelens.reporting.document import Estimate, Table
from placelens.reporting.map_features import MapFeatures
from placelens.reporting.maps import build_map_figures
from placelens.reporting.sections.word_cloud import count_words
from placelens.reporting.tables import to_latex
from placelens.store.runs import read_run_table
from tests.photos import run_cli_json, write_photos
from tests.reporting.sample_stores import build_post_store, build_street_store
from tests.reporting.sentence_checks import check_report
from tests.training.synthetic_stores import make_ids, put_rows

FAST_TRAINING_OPTIONS = {"members": 1, "epochs": 4, "baselines": False}
SPECIAL_CHARACTER_NAMES = ["$5 \\nope{ $10", "<script>x</script>", "=cmd|1_%&#^~", "[crème] brûlée", "_ugali"]


def read_page_text(result):
    return html.unescape(re.sub(r"<[^>]*>", "", Path(result.page).read_text()))


@pytest.fixture(scope="module")
def street_store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("streets")
    store = build_street_store(
        placelens.open(directory / "store"), directory / "photos", tract_count=120, city_count=2
    )
    task = {"label": "poor", "bag": "GEOID", **FAST_TRAINING_OPTIONS}
    placelens.train(store, name="gated", split="kfold", folds=2, seed=7, **task)
    placelens.train(store, name="mean", pool="mean", split="same:gated", grid={"dropout": [0, 0.5]}, **task)
    placelens.train(store, name="brill", split="test:city = 'Brill'", **task)
    return store


@pytest.fixture(scope="module")
def sample_report(street_store, tmp_path_factory):
    comparisons = {"Pooling": {"Attention": "gated", "Mean": "mean"}, "Cities": {"Aston": {"Brill": "brill"}}}
    out = tmp_path_factory.mktemp("report")
    return placelens.report(street_store, comparisons=comparisons, out=out, by="city", synthetic=True), out


def test_report_writes_every_block_to_page_and_files(sample_report):
    result, out = sample_report
    figure_names = [
        "pooling",
        "poor-learning-curves-loss",
        "poor-confusion",
        "gated-against-mean",
        "gated-cases",
    ]
    figure_names += [
        f"gated-{name}" for name in ("sample-map", "truth-and-prediction", "discrepancy-map", "spillover")
    ]
    figure_names += ["gated-attention", "gated-attention-curves"]
    tables = [
        "poor-data",
        "pooling",
        "pooling-by-city",
        "cities",
        "mean-grid",
        "gated-classes",
        "gated-folds",
    ]
    expected = {f"figures/{name}.{kind}" for name in figure_names for kind in ("png", "pdf")}
    expected |= {f"tables/{name}.{kind}" for name in tables for kind in ("csv", "tex")}
    assert expected | {"maps/gated.gpkg", "methods.txt"} <= set(result.files) and not result.notes
    page = Path(result.page).read_text()
    assert (
        all(source.startswith("data:") for source in re.findall(r'src="(.{5})', page))
        and "<script" not in page
    )
    assert set(re.findall(r'href="([^#].*?)"', page)) == set(result.files) - {"methods.txt"}
    assert all((out / file).stat().st_size for file in result.files)
    assert b"/Type3" not in (out / "figures/pooling.pdf").read_bytes()
    assert page.count("<figcaption") == page.count("Synthetic data.")
    assert "Pooling: how do the models compare?" in check_report(result.page)


def test_tables_and_methods_match_run_records(street_store, sample_report):
    tables = sample_report[1] / "tables"
    rows = pd.read_csv(tables / "pooling.csv").set_index("Model")
    gated, mean = placelens.compare(street_store, "gated", "mean").runs
    assert rows.loc["Attention", ["AUROC low", "AUROC high"]].tolist() == pytest.approx(
        gated["intervals"]["auroc"]
    )
    assert rows.loc["Mean", "Difference"] == pytest.approx(mean["difference"]["balanced_accuracy"])
    assert rows.loc["Baseline: majority class", "Difference"] == pytest.approx(
        0.5 - gated["balanced_accuracy"]
    )
    assert rows["synthetic"].all() and rows.loc["Mean", "Encoder"] == "frozen"

    predictions = read_run_table(street_store, "gated").to_pandas()
    city = (
        placelens.scan(street_store, "tracts")
        .to_pandas()
        .set_index("GEOID")["city"][predictions["id"]]
        .to_numpy()
    )
    by_city = pd.read_csv(tables / "pooling-by-city.csv").set_index(["Model", "City"])["Balanced accuracy"]
    for name, city_predictions in predictions.groupby(city):
        assert by_city["Attention", name] == pytest.approx(
            balanced_accuracy_score(city_predictions["label"], city_predictions["prediction"])
        )
    methods = (sample_report[1] / "methods.txt").read_text()
    assert all(
        phrase in methods for phrase in ("seed 7", "960 photos in 120 bags", "toy (imported", "2-fold")
    )


def test_map_layer_and_spillover_test_match_geopandas(street_store, sample_report):
    layer = geopandas.read_file(sample_report[1] / "maps/gated.gpkg").set_index("id")
    predictions = read_run_table(street_store, "gated").to_pandas().set_index("id")
    tracts = placelens.scan(street_store, "tracts").to_pandas().set_index("GEOID")
    assert layer["prediction"].to_dict() == predictions["prediction"].to_dict()
    assert layer.geometry.to_wkb().to_dict() == tracts["geometry"].to_dict()
    negative = layer[~layer["label"]]
    borders = negative.intersects(layer[layer["label"]].union_all().buffer(1e-6))
    counts = pd.crosstab(negative["prediction"], borders).to_numpy()
    table = pd.read_csv(sample_report[1] / "tables/gated-spillover.csv")
    assert table["Bordering"].tolist() == counts[::-1, 1].tolist()
    # The report's test is stratified by city, and Fisher's is not.
    assert table["p"][0] == pytest.approx(fisher_exact(counts, "greater").pvalue, abs=0.15)


def test_default_cases_are_highest_confidence_false_positives(street_store, sample_report):
    predictions = read_run_table(street_store, "gated").to_pandas()
    false_positive_ids = (
        predictions[predictions["prediction"] & ~predictions["label"]]
        .nlargest(4, "confidence")["id"]
        .tolist()
    )
    assert (
        re.findall(
            r"[A-D]\. GEOID (\d+): labelled “not poor”, predicted “poor”", read_page_text(sample_report[0])
        )
        == false_positive_ids
    )


def test_rewriting_report_deletes_only_obsolete_generated_files(street_store, sample_report, tmp_path):
    out = shutil.copytree(sample_report[1], tmp_path / "report")
    (out / "figures/user.png").write_text("user file")
    result = run_cli_json(
        "report", "mean", "brill", "--featured", "", "--no-pdf", "--store", street_store.uri, "--out", out
    )
    assert "“brill”, against the first row: Only the 60 bags" in (out / "report.html").read_text()
    remaining_files = {str(path.relative_to(out)) for path in out.glob("*/*")}
    assert remaining_files == {*result["files"], "figures/user.png"} - {"methods.txt"}


def test_report_handles_regression_on_pairs_without_polygons(store, tmp_path):
    build_street_store(store, tmp_path / "photos", tract_count=30)
    photos = placelens.scan(store)
    before = photos[::2]
    after = photos[1::2]
    columns = {"before_id": before["id"], "after_id": after["id"], "block": before["GEOID"]}
    put_rows(
        store, make_ids(120, "q"), "pairs", **columns, **before.select(["income", "lat", "lon"]).to_pydict()
    )
    put_rows(store, photos["id"], author=["Ann"] * 240, licence=["CC BY"] * 240)
    placelens.train(
        store,
        table="pairs",
        label="income",
        bag="block",
        name="income",
        split="holdout",
        **FAST_TRAINING_OPTIONS,
    )
    result = placelens.report(store, out=tmp_path / "one.html")
    assert not result.files and "its bags are dots" in result.notes[0]
    text = read_page_text(result)
    assert "earlier photo is on the left. Photos by Ann (CC BY)." in text and "no photo" not in text


def test_special_characters_are_escaped_in_all_formats(store, tmp_path):
    build_post_store(store, tmp_path / "photos", SPECIAL_CHARACTER_NAMES, photo_count=600, county_count=3)
    for name in ("sharp", "blurred"):
        placelens.train(
            store, label="dish", name=name, encoder=name, split="holdout", **FAST_TRAINING_OPTIONS
        )
    trends = [{"predictions": "guess", "region": "county", "min_count": 2}]
    with matplotlib.rc_context({"text.usetex": True}):  # the user's settings must be ignored
        options = {
            "comparisons": {"模型": ["sharp", "blurred"]},
            "title": SPECIAL_CHARACTER_NAMES[1],
            "words": "photos.caption",
            "trends": trends,
            "pdf": False,
        }
        result = placelens.report(store, ["sharp", "blurred"], out=tmp_path / "r", **options)
    assert "<script" not in Path(result.page).read_text() and all(
        name in read_page_text(result) for name in SPECIAL_CHARACTER_NAMES
    )
    figure_names = ("模型", "dish-examples", "sharp-nearest-confusions", "word-cloud", "guess-trends-top-map")
    assert {f"figures/{name}.png" for name in figure_names} <= set(result.files)
    assert "'=cmd|1_%&#^~" in pd.read_csv(tmp_path / "r/tables/sharp-classes.csv")["Class"].tolist()
    assert pd.read_csv(tmp_path / "r/tables/dish-data.csv")["Photos"].sum() == 600
    latex = (tmp_path / "r/tables/sharp-classes.tex").read_text()
    assert r"\$5 \textbackslash{}nope\{ \$10" in latex and "\n{[}crème" in latex
    assert "cook" not in pd.read_csv(tmp_path / "r/tables/words.csv")["word"].tolist()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_latex_tables_compile(sample_report, tmp_path):
    rows = [
        {"Name": name, "R²": Estimate(-0.5, [-1, None]), "F1": Estimate(0.5, [0, 1])}
        for name in SPECIAL_CHARACTER_NAMES
    ]
    tables = [
        to_latex(Table("", "", rows * repeat_count), " ".join(SPECIAL_CHARACTER_NAMES), f"t{repeat_count}")
        for repeat_count in (1, 20)
    ]
    tables += [path.read_text() for path in sample_report[1].glob("tables/*.tex")]
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx,longtable}\begin{document}"
    (tmp_path / "t.tex").write_text("\n".join([preamble, *tables, r"\end{document}"]))
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "-draftmode", "t"], cwd=tmp_path, input=b"", capture_output=True
    )
    assert process.returncode == 0, process.stdout[-1500:]


def test_report_draws_gradcam_and_omits_forgotten_photos(store, tmp_path, tiny_encoder):
    placelens.embed(store, write_photos(tmp_path / "photos", 24), encoder=tiny_encoder)
    ids = placelens.scan(store)["id"].to_pylist()
    put_rows(store, ids, odd=np.arange(24) % 2 == 1)
    placelens.train(store, label="odd", name="odd", folds=2, **FAST_TRAINING_OPTIONS)
    placelens.forget(store, where=f"id IN {tuple(ids[:3])}")
    result = placelens.report(store, out=tmp_path / "r", pdf=False)
    assert "figures/odd-grad-cam.png" in result.files and not result.notes
    assert "3 rows have since been forgotten" in read_page_text(result) and "no photo" not in read_page_text(
        result
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runs": "nope"}, "no run 'nope'"),
        ({"by": "nope"}, "No run's table has a column"),
        ({"cases": ["nope"]}, "Change `cases[`=]"),
        ({"regions": "photos"}, "no column 'geometry'"),
        ({"regions": "tracts.city"}, "No GEOID of 'photos' is found"),
        ({"comparisons": {"Empty": []}}, "must be a list of runs"),
        ({"trends": [{"nope": 1}]}, "takes the options"),
        ({"out": "s3://bucket/report"}, "must be a local path"),
    ],
)
def test_report_rejects_invalid_options_before_writing(street_store, tmp_path, options, message):
    with pytest.raises(PlacelensError, match=message):
        placelens.report(street_store, **{"runs": "gated", "out": tmp_path / "r"} | options)
    assert not (tmp_path / "r").exists()


def test_report_accepts_a_single_case_as_a_string(street_store, tmp_path):
    bag_id = "x" * 40  # longer than the maximum number of cases
    with pytest.raises(PlacelensError, match=f"tested {bag_id}"):
        placelens.report(street_store, "gated", cases=bag_id, out=tmp_path / "r")


def test_count_words_counts_once_per_caption_and_drops_handles_and_links():
    captions = ["Ugali ugali, the #NyamaChoma by @ann_b https://x.org/menu ann@x.org don’t भोजन"] * 10 + [
        "rare"
    ]
    assert count_words(pa.array(captions)).to_pydict() == {
        "word": ["nyamachoma", "ugali", "भोजन"],
        "captions": [10] * 3,
    }


def test_distant_clusters_get_separate_extents_and_scatter_gets_one():
    rng = np.random.default_rng(0)
    cities = MapFeatures.from_points(
        *(rng.normal(0, 0.05, (2, 90)) + np.repeat([[-122, -105, 37], [47, 40, -1]], 30, 1))
    )
    extents = cities.compute_extents(cities.has_location)
    assert len(extents) == 3
    assert len(build_map_figures("map", "", cities, extents * 8 + extents[:1])) == 9
    scatter = MapFeatures.from_points(*rng.uniform(0, 8, (2, 90)))
    assert len(scatter.compute_extents(scatter.has_location)) == 1
