"""Tests of training on columns that are joined from an aggregate table."""

import numpy as np
import pytest

import placelens
from placelens import PlacelensError
from placelens.store.runs import read_run_table
from tests.training.prepared_tasks import prepare
from tests.training.synthetic_stores import get_folds, has_one_fold_per_key, make_ids, put_embedded_rows

RNG = np.random.default_rng(0)
# Few words, without coordinates: joined from another table, they would be taken for class names.
AREAS = np.array(["north", "south", "east", "west", "old", "new", "upper", "lower"])[np.arange(160) % 8]
COLUMNS = {"area": AREAS, "safety": RNG.normal(size=160), "greenery": RNG.random(160)}
VECTORS = RNG.normal(size=(160, 4))


@pytest.fixture
def joined_store(store):
    put_embedded_rows(store, VECTORS, **COLUMNS)
    placelens.aggregate_columns(store, ["safety", "greenery"], by="area", name="means")
    placelens.join(store, "photos", "means", on="area")
    return store


def test_joined_mean_is_split_by_its_group(joined_store):
    placelens.train(joined_store, label="safety_mean", name="safety", kind="number", baselines=False)
    assert has_one_fold_per_key(AREAS, get_folds(read_run_table(joined_store, "safety/rows"), make_ids(160)))


def test_mean_of_the_label_is_rejected_as_a_covariate(joined_store):
    placelens.derive(joined_store, "photos", "context", "safety_high + greenery_mean")
    for covariate in ("safety_mean", "context"):
        with pytest.raises(PlacelensError, match=f"'{covariate}' is computed from means of the label"):
            placelens.train(joined_store, label="safety", name="safety", covariates=covariate)
    assert prepare(joined_store, "safety", covariates=["greenery_mean", "count"]).dataset.covariates
