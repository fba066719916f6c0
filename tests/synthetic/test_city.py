"""The planted rates of the synthetic city, for several sizes and seeds. No photo is drawn."""

import json
from random import Random
from types import SimpleNamespace

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, balanced_accuracy_score, roc_auc_score

from placelens.synthetic.city import generate_city
from placelens.synthetic.city_files import PhotoRenderer
from placelens.synthetic.sampling import sample_systematically


def generate_tables(directory, tract_count, seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PhotoRenderer, "render_photos", lambda *_: None)
        generate_city(directory, tracts=tract_count, seed=seed)


@pytest.fixture(scope="module", params=[(60, 0), (96, 0), (96, 1), (200, 2)], ids=str)
def city(request, tmp_path_factory):
    """The ground truth by tract, and the subject of each site's photos by year."""
    directory = tmp_path_factory.mktemp("city")
    generate_tables(directory, *request.param)
    truth = json.loads((directory / "truth.json").read_text())
    tracts = pd.DataFrame(
        {name: truth[name] for name in ("low_access", "has_market", "status", "redeveloped")}
    )
    tracts["income"] = pd.read_csv(directory / "income.csv", dtype={"GEOID": str}, index_col="GEOID")
    ids = pd.read_csv(directory / "streets.csv")["id"]
    photos = ids.str.split("-", expand=True).set_axis(["tract", "site", "year"], axis=1)
    photos["subject"] = ids.map(truth["subjects"])
    return SimpleNamespace(
        tracts=tracts, sites=photos.set_index(["tract", "site", "year"])["subject"].unstack()
    )


def count_by_tract(city, site_flags):
    return site_flags.groupby("tract").sum()[city.tracts.index]


def test_markets_explain_most_labels_and_income_some(city):
    market_counts = count_by_tract(city, city.sites["2019"] == "market")
    assert market_counts.tolist() == city.tracts["has_market"].tolist()
    assert 0.82 < accuracy_score(city.tracts["low_access"], market_counts == 0) < 0.9
    assert 0.7 < roc_auc_score(city.tracts["low_access"], -city.tracts["income"]) < 0.85


def test_pairs_show_gentrification_and_single_photos_do_not(city):
    is_modern = city.sites["2019"] == "modern"
    rebuilt_counts = count_by_tract(city, is_modern & (city.sites["2009"] != "modern"))
    gentrifiable = city.tracts["status"] != "non-gentrifiable"
    labels = city.tracts["status"][gentrifiable] == "gentrifying"
    assert (rebuilt_counts > 0)[gentrifiable].equals(city.tracts["redeveloped"][gentrifiable])
    assert 0.8 < balanced_accuracy_score(labels, rebuilt_counts[gentrifiable] > 0) < 0.9
    assert 0.3 < roc_auc_score(labels, count_by_tract(city, is_modern)[gentrifiable]) < 0.7


def test_most_changes_are_unrelated_to_gentrification(city):
    has_changed = city.sites["2009"].notna() & (city.sites["2009"] != city.sites["2019"])
    is_turnover = has_changed & (city.sites["2019"] != "modern")
    gentrifiable = city.tracts["status"] != "non-gentrifiable"
    turnover_counts = count_by_tract(city, is_turnover)[gentrifiable]
    assert turnover_counts.sum() > 0.6 * count_by_tract(city, has_changed)[gentrifiable].sum()
    assert 0.3 < roc_auc_score(city.tracts["status"][gentrifiable] == "gentrifying", turnover_counts) < 0.7


def test_seed_determines_every_table(tmp_path):
    contents = []
    for name, seed in {"first": 0, "repeated": 0, "other": 1}.items():
        generate_tables(tmp_path / name, 60, seed)
        contents.append({path.name: path.read_bytes() for path in (tmp_path / name).iterdir()})
    assert contents[0] == contents[1] != contents[2]


@given(st.lists(st.floats(0, 1)), st.integers())
def test_systematic_sample_size_is_within_one_of_its_expectation(probabilities, seed):
    flags = sample_systematically(probabilities, Random(seed))
    assert len(flags) == len(probabilities)
    assert abs(sum(flags) - sum(probabilities)) <= 1
    assert not any(flag for flag, probability in zip(flags, probabilities, strict=True) if probability == 0)
