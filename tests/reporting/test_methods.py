"""The methods text states every setting in effect, and no other."""

import copy
import dataclasses
import re

import pytest

import placelens
from placelens.reporting.methods import format_methods_paragraph
from placelens.reporting.runs import LoadedRun
from placelens.store.runs import open_run
from placelens.training.tuning_hyperparameters import TuningHyperparameters
from tests.training.synthetic_stores import make_blobs, put_embedded_rows

# A tuned, bagged run in which every hyperparameter has an effect, and another value for each.
SETTINGS = {
    "pool": ("gated", "max"),
    "hidden": (64, 0),
    "attention_width": (32, 16),
    "members": (1, 2),
    "dropout": (0.1, 0.2),
    "weight_decay": (0.01, 0),
    "label_smoothing": (0.1, 0),
    "class_weight": ("none", "balanced"),
    "learning_rate": (0.001, 0.002),
    "batch_size": (8, 9),
    "epochs": (10, 11),
    "patience": (3, 4),
    "validation_share": (0.15, 0.2),
    "decision_rule": ("most_probable", "balanced"),
    "solver": ("gradient", "blend"),
    "optimiser": ("sgd", "adam"),
    "momentum": (0.9, 0.8),
    "decay_epochs": (0, 7),
    "weight_averaging": (True, False),
    "select_epoch": ("loss", "last"),
    "standardise": (True, False),
    "initialisation": ("zeros", "pytorch"),
    "loss": ("softmax", "sigmoid"),
    "calibrate": (True, False),
    "augment": ("jitter,rotate", "none"),
    "rotation_degrees": (15, 20),
    "hue_jitter": (0.03, 0.1),
    "encoder_learning_rate": (None, 0.5),
    "warmup_steps": (10, 0),
    "encoder_mode": ("train", "eval"),
    "photos_per_pass": (0, 64),
    "text_pooling": ("auto", "pooler"),
    "bag_sample": (0, 4),
    "warm_start": (True, False),
}


@pytest.fixture
def run(store):
    labels, vectors = make_blobs(120)
    names = ["PIE", "odd", None, *(["pie", "soup"][label] for label in labels[3:])]
    put_embedded_rows(
        store, vectors, dish=names, site=[f"s{index // 2}" for index in range(120)], income=vectors[:, 5]
    )
    placelens.train(store, label="dish", name="run", covariates="income", folds=3)
    return LoadedRun(open_run(store, "run"))


def format_methods(*runs):
    return format_methods_paragraph([runs], [])


def test_default_run_states_its_design_and_no_unused_setting(run):
    text = format_methods(run)
    for phrase in (
        "118 photos",
        "1 without a label and 1 in classes too small to learn",
        "the spellings of pie merged",
        "income (a number)",
        "solved to convergence",
        "the most probable class",
        "each site kept in one fold",
        f"1,000 bootstrap resamples of {run.record['evaluation']['groups']} test groups",
        "“majority class” and “income only”",
    ):
        assert phrase in text
    assert not re.search(r"learning rate|epoch|dropout|attention|\bbag|\bpost\b|Moran", text)
    assert not re.search(r"[a-z]_[a-z]|vectors\.|None|True", text)


def test_full_encoder_name_is_cited(run):
    run.record["inputs"]["sets"][0]["encoder"] = {"name": "dinov2-small", "revision": "0123456789abc"}
    assert re.search(r"facebook/dinov2-small \(16 dim.*revision 0123456789;.*Oquab", format_methods(run))


def test_every_hyperparameter_in_effect_is_stated(run):
    # The extent of `unfreeze` is stated through the layers that it selected.
    assert {field.name for field in dataclasses.fields(TuningHyperparameters)} == {*SETTINGS, "unfreeze"}
    layers = {"from_layer": "layer4", "weights": 10, "usual_learning_rate": 0.001}
    run.record["task"]["bag"] = "tract"
    run.record["tuning"] = {
        "frozen": run.record["inputs"]["sets"],
        "layers": {"photo": layers, "text": layers},
    }
    run.record["settings"] = {name: value for name, (value, _) in SETTINGS.items()}
    assert "the layers from layer4 on" in format_methods(run) and "was the same" in format_methods(run, run)
    for name, (_, other_value) in SETTINGS.items():
        other = copy.copy(run)
        other.record = run.record | {"settings": run.record["settings"] | {name: other_value}}
        assert "differed in having" in format_methods(run, other), name
