"""End-to-end tests of each study's paper variant, on few photos and for one epoch. Weights are random."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import placelens
from placelens.store.runs import open_run
from placelens.studies.spec import read_bundled_study
from placelens.synthetic.city import generate_city
from tests.training.finetuning.synthetic_inputs import save_tiny_bert, save_tiny_detr

pytestmark = pytest.mark.xdist_group("papers")
GUIDE_DIRECTORY = Path(__file__).parents[2] / "docs/studies"
# With one photo per tract and random weights, these figures have no data. test_demo.py checks them.
FILES_NEEDING_TRAINED_MODEL = {
    "figures/paper-access-attention",
    "figures/paper-gentrifying-spillover",
    "figures/dish-trends-top-map",
    "figures/word-cloud",
}


@pytest.fixture(scope="module")
def city(tmp_path_factory):
    directory = tmp_path_factory.mktemp("city") / "data"
    generate_city(directory, tracts=30)
    return directory


def save_timm_checkpoint(directory, architecture):
    """Saves a randomly initialised `architecture` in timm's format, for 64-pixel inputs."""
    torch.manual_seed(0)
    model = timm.create_model(architecture, num_classes=0)
    directory = directory / architecture
    directory.mkdir()
    save_file(model.state_dict(), directory / "model.safetensors")
    settings = model.pretrained_cfg | {"input_size": (3, 64, 64), "test_input_size": None}
    config = {"architecture": architecture, "num_classes": 0, "pretrained_cfg": settings}
    (directory / "config.json").write_text(json.dumps(config))
    return str(directory)


def write_subset(city, name, select_rows):
    rows = pd.read_csv(city / f"{name}.csv", dtype=str)
    path = city / f"short-{name}.csv"
    select_rows(rows).to_csv(path, index=False)
    return path


def run_paper(store, city, name, /, **settings):
    """Returns each run's record. Asserts that the files in the guide exist, and that a rerun is cached."""
    study = city.parent / f"{name}.toml"
    text = read_bundled_study(name).replace('verb = "report"', 'verb = "report"\npdf = false')
    study.write_text(text.replace("[steps.paper-backbone]", '[steps.paper-backbone]\nsplit = "holdout"'))
    options = {"variant": "paper", "settings": {"epochs": 1, "copies_above": 1.0} | settings}
    result = placelens.run(store, study, **options)
    guide = (GUIDE_DIRECTORY / f"{name}.md").read_text()
    report = Path(result.reports[0]).parent
    documented_files = set(re.findall(r"`((?:figures|tables|maps)/[\w.-]+)`", guide))
    assert len(documented_files) > 5
    assert {
        file for file in documented_files if not [*report.glob(file), *report.glob(f"{file}.*")]
    } <= FILES_NEEDING_TRAINED_MODEL
    rerun = placelens.run(store, study, **options)
    assert [(step.name, step.reason) for step in rerun.steps if step.status != "cached"] == []
    return {run: open_run(store, run).read_record() for run in result.runs}


def test_food_insecurity_paper_variant(store, city, tmp_path, skip_model_conversion):
    weights = timm.create_model("resnet18", num_classes=365).state_dict()
    places365 = {"arch": "resnet18", "state_dict": {f"module.{key}": value for key, value in weights.items()}}
    torch.save(places365, tmp_path / "resnet18_places365.pth.tar")
    runs = run_paper(
        store,
        city,
        "food-insecurity",
        photos=write_subset(city, "streets", lambda rows: rows[rows["id"].str.endswith("-4-2019")]),
        city="city",
        held_out_city="Eastfield",
        encoder=save_timm_checkpoint(tmp_path, "test_resnet"),
        other_encoders=[tmp_path / "resnet18_places365.pth.tar"],
        other_dropouts=[0.5],
    )
    published = {"optimiser": "adam", "learning_rate": 1e-5, "weight_decay": 1e-4, "dropout": 0.9}
    assert published.items() <= runs["paper-access"]["settings"].items()
    assert runs["paper-access"]["counts"]["tested"] == 6  # a fifth of the tracts
    assert runs["paper-backbone-resnet18_places365"]["tuning"]["layers"]["photo"]["weights"] == 11_176_512
    assert runs["paper-baseline"]["tuning"] is None
    assert runs["paper-city"]["counts"]["tested"] == 10
    assert "covariates_only" in runs["paper-income"]["baselines"]


def test_gentrification_paper_variant(store, city, tmp_path, skip_model_conversion):
    runs = run_paper(
        store,
        city,
        "gentrification",
        photos=write_subset(city, "streets", lambda rows: rows[rows["id"].str.contains("-[0-2]-")]),
        city="city",
        least_pairs=1,
        pooling_epochs=2,
        crosswalk_columns="tract_2000,tract_2010,weight",
        encoder=save_timm_checkpoint(tmp_path, "test_resnet"),
    )
    assert runs["paper-change"]["task"]["difference"] == "signed"
    assert "dates_only" in runs["paper-change"]["baselines"]

    def get_tract_ids(run, table, tested):
        rows = open_run(store, run).read_table("rows").to_pandas()
        ids = rows["id"][(rows["fold"] >= 0) == tested]
        table_rows = placelens.scan(store, table, ["id", "GEOID"]).to_pandas()
        return set(table_rows["GEOID"][table_rows["id"].isin(ids)])

    tested = get_tract_ids("paper-gentrifying", "pairs", tested=True)
    assert tested and not tested & get_tract_ids("paper-change", "paper-changes", tested=False)
    for ablation in ("paper-mean", "paper-pretrained", "paper-end-to-end"):
        assert get_tract_ids(ablation, "pairs", tested=True) == tested


# Each architecture with its vector length: a small one by default, and the published ones.
@pytest.mark.parametrize(
    "backbones",
    [
        pytest.param({"densenet121": 1_024}, id="small"),
        pytest.param(
            {"resnext101_32x8d": 2_048, "resnet101": 2_048, "densenet161": 2_208},
            id="published",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_kenyan_food_paper_variant(store, city, tmp_path, skip_model_conversion, backbones):
    names = tmp_path / "names.txt"
    names.write_text("irio\n")

    def select_two_dishes(rows):
        return rows[rows["dish"].isin(["ugali", "pilau"])].groupby("dish").head(8)

    runs = run_paper(
        store,
        city,
        "kenyan-food",
        dishes=write_subset(city, "dishes", select_two_dishes),
        posts=write_subset(city, "posts", lambda rows: rows[::4]),
        dish_names=str(names),  # as --set gives it
        least_photos=8,
        least_posts=1,
        own_dataset="Local",
        foreign_dataset="",
        more_datasets=[],
        encoder=save_timm_checkpoint(tmp_path, "test_resnet"),
        other_encoders=[save_timm_checkpoint(tmp_path, name) for name in backbones],
        text_encoder=save_tiny_bert(tmp_path / "words"),
        object_detector=save_tiny_detr(tmp_path / "detr"),
        hidden=32,
        folds=2,
        detector_epochs=1,
    )
    for name, dimensions in backbones.items():
        run = runs[f"paper-backbone-{name}"]
        assert run["inputs"]["sets"][0]["dimensions"] == dimensions and run["tuning"]["layers"].keys() == {
            "photo",
            "text",
        }
    assert store.get_vector_set("posts", "paper-dish@caption").encoder["mask"] == ["irio", "pilau", "ugali"]
    assert {"food_prediction", "dish_prediction", "objects_count"} <= set(store.list_columns("posts"))


def test_kenyan_food_study_runs_on_real_photos_without_captions(food_store, real_data, tmp_path):
    store = food_store("resnet18")
    study = tmp_path / "dishes.toml"
    # The shared store has these photos' vectors in its table `photos`.
    study.write_text(read_bundled_study("kenyan-food").replace('table = "dishes"', 'table = "photos"'))
    settings = {"dishes": real_data / "food/photos.csv", "least_photos": 100, "encoder": "resnet18"}
    empty_settings = dict.fromkeys(["caption", "examples", "posts", "other_encoders"], "")
    result = placelens.run(store, study, settings=settings | empty_settings)
    record = open_run(store, "dish").read_record()
    assert result.runs == ["dish"] and Path(result.reports[0]).is_file()
    assert len(record["classes"]) == 10 and record["metrics"]["accuracy"] > 0.68


def test_kenyan_food_study_reads_the_layout_of_the_authors(store, city, tmp_path, skip_model_conversion):
    rows = pd.read_csv(city / "dishes.csv", dtype=str)
    rows = rows[rows["dish"].isin(["ugali", "pilau"])].groupby("dish").head(12).reset_index()
    expected = {}
    captions = {}
    for index, row in rows.iterrows():
        post_id = str(2 * 10**19 + 1_000 * (row["dish"] == "ugali") + index)  # beyond int64
        path = tmp_path / "Food13" / ("train", "test")[index % 2] / row["dish"] / f"{post_id}_0.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.open(city / row["file"]).save(path)
        captions[post_id] = f"a shop, {index}\n#{row['dish']}"
        expected[path.name] = (row["dish"], post_id, captions[post_id])
    pd.Series(captions).to_csv(tmp_path / "img_text4.csv", header=False)
    study = tmp_path / "dishes.toml"
    study.write_text(read_bundled_study("kenyan-food").partition("[steps.report]")[0])
    settings = {
        "dishes": tmp_path / "Food13",
        "class_directories": "true",
        "post_captions": tmp_path / "img_text4.csv",
        "least_photos": 5,
        "folds": 2,
        "copies_above": 1.0,
        "encoder": save_timm_checkpoint(tmp_path, "test_resnet"),
        "text_encoder": save_tiny_bert(tmp_path / "words"),
    }
    placelens.run(
        store, study, settings=settings | dict.fromkeys(["examples", "posts", "other_encoders"], "")
    )
    actual = placelens.scan(store, "dishes", ["uri", "dish", "post_id", "caption"]).to_pylist()
    assert {Path(row.pop("uri")).name: tuple(row.values()) for row in actual} == expected
    assert open_run(store, "dish").read_record()["classes"] == ["pilau", "ugali"]
