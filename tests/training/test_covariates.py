"""The encoding of covariates, and their coefficients."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import placelens
from placelens import PlacelensError
from placelens.store.run_redaction import redact_value
from placelens.training.covariate_effects import format_covariate_lines
from placelens.training.features import Covariate, describe_covariates, encode_covariates
from tests.training.synthetic_stores import put_embedded_rows

RNG = np.random.default_rng(0)
SMALL_INTEGERS = list(range(1, 9))
ZIP_CODES = [2138, 2139, 2140, 85255, 85262, 85266, 98101, 98102, 98103, 98104]
TRACTS = [53033000100, 53033000200, 53033000300, 53033000401, 53033000402, 53033032800]


def describe_column(name, values):
    return describe_covariates(pa.table({name: list(values) * 3}), [name])[0]


def encode_column(covariate, values):
    return encode_covariates(pa.table({covariate.column: values}), [covariate], np.arange(len(values) + 1))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *[
            (name, SMALL_INTEGERS)
            for name in [
                "zip",
                "ZIP5",
                "home_zipcode",
                "PostalCode",
                "GEOID10",
                "COUNTYFP",
                "CensusTract",
                "ward",
                "school_id",
                "census_tract",
                "business_district",
                "sales_region",
            ]
        ],
        ("zip", [98101.0, None, 98102.0]),
        ("tract", [17.01, 17.02, 18.0]),
        ("home_tract", [17.01, 17.02, 18.0, 58.41]),
        ("x", ZIP_CODES),
        ("x", [98101, 98102, 98105, 98115, 98199]),
        ("x", TRACTS),
        ("x", ["02138", "02139", "98101"]),
    ],
)
def test_codes_are_categories(name, values):
    covariate = describe_column(name, values)
    assert covariate.encoding == "code"
    assert len(covariate.levels) == len(set(values) - {None})


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *[
            (name, SMALL_INTEGERS)
            for name in [
                "beds",
                "tract_population",
                "income_tract",
                "photos_per_zip",
                "grid",
                "paid",
                "blocks",
                "n_county",
                "stores_tract",
                "crimes_district",
                "km_town",
                "rental_contract",
            ]
        ],
        ("year", range(1990, 2020)),
        ("x", RNG.integers(10_000, 99_999, 40)),
        ("x", RNG.normal(55_000, 10_000, 5_000).astype(int)),
        ("x", RNG.integers(1_500_000_000, 1_700_000_000, 5_000)),
        ("poverty_tract", [3.2, 12.5, 17.0, 28.9, 31.4]),
        ("gini_tract", [0.12, 0.19, 0.43]),
        ("day", range(19_000, 19_300)),
        ("created_at", 1_600_000_000 + np.cumsum(np.arange(1, 100) % 10 // 9 * 90_000 + 60)),
        ("zone", [0.25, 0.5, 0.125]),
        ("in_city", [True, False]),
    ],
)
def test_quantities_are_numbers(name, values):
    assert describe_column(name, values).encoding == "number"


@pytest.mark.parametrize("training_values", [[2139, 98101], ["02139", " 98101"], [2139.0, 98101.0]])
@pytest.mark.parametrize(
    "values", [[98101, 2139, 5, None], ["98101", "02139", "5", " "], [98101.0, 2139.0, 5.0, np.nan]]
)
def test_codes_match_across_types_and_unknown_codes_have_no_level(training_values, values):
    covariate = describe_column("zip", training_values)
    own_columns = encode_column(covariate, training_values)
    assert own_columns.sum(1).tolist() == [1, 1]
    assert encode_column(covariate, values).tolist() == [*own_columns[::-1].tolist(), [0, 0], [0, 0]]


def test_stored_covariates_keep_their_encoding():
    assert encode_column(Covariate("zip", None, has_gaps=False), [98101]).tolist() == [[98101]]
    assert encode_column(Covariate("zip", ["01", "1"], has_gaps=False), ["1", "01"]).tolist() == [
        [0, 1],
        [1, 0],
    ]


def test_redacted_level_still_matches():
    covariate = Covariate("owner", [redact_value("ann"), "bob"], has_gaps=False, encoding="category")
    assert encode_column(covariate, ["bob", "ann", "cy"]).tolist() == [[0, 1], [1, 0], [0, 0]]


def test_bag_encoding_is_the_mean_of_one_hot_rows():
    rows = pa.table({"ward": RNG.integers(0, 5, 60)})
    offsets = np.array([0, 1, 20, 60])
    expected = pd.get_dummies(rows["ward"].to_numpy()).groupby(np.repeat([0, 1, 2], np.diff(offsets))).mean()
    actual = encode_covariates(rows, describe_covariates(rows, ["ward"]), offsets)
    assert actual == pytest.approx(expected.to_numpy())


def test_rarest_levels_beyond_the_limit_are_pooled():
    covariate = describe_column("zip", [*range(10_000, 12_500), 12_499])
    assert (len(covariate.levels), covariate.pooled_level_count) == (2_000, 500)
    assert "12499" in covariate.levels


def test_many_numbers_stored_as_text_raise():
    with pytest.raises(PlacelensError, match="TRY_CAST"):
        describe_column("income", [f"{value:,}" for value in range(20_000, 90_000, 100)])


@pytest.mark.parametrize("options", [{}, {"bag": "house"}, {"epochs": 1}])
def test_regression_coefficients_match_least_squares(store, options):
    rng = np.random.default_rng(0)
    area = rng.normal(2_000, 500, 600)
    zip_indices = rng.integers(0, len(ZIP_CODES), 600)
    price = 150 * area + rng.normal(0, 80_000, len(ZIP_CODES))[zip_indices] + rng.normal(0, 10_000, 600)
    columns = {"area": area, "zip": np.array(ZIP_CODES)[zip_indices], "house": np.arange(600)}
    put_embedded_rows(store, rng.normal(size=(600, 8)), price=price, **columns)
    report = placelens.train(
        store, label="price", name="run", covariates=["area", "zip"], folds=2, baselines=False, **options
    )
    expected = (
        LinearRegression().fit(np.column_stack([area, np.eye(len(ZIP_CODES))[zip_indices]]), price).coef_
    )
    area_entry, zip_entry = report.covariates
    assert area_entry["coefficients"][0]["coefficient"] == pytest.approx(expected[0], rel=0.02)
    assert [entry["level"] for entry in zip_entry["coefficients"]] == list(map(str, ZIP_CODES))
    effects = np.array([entry["coefficient"] for entry in zip_entry["coefficients"]])
    assert effects - effects.mean() == pytest.approx(expected[1:] - expected[1:].mean(), abs=3_000)
    assert report.metrics["r2"] > 0.98
    area_line, zip_line = format_covariate_lines(report.covariates)
    assert area_line.startswith("Covariate area is a number. Coefficient: +1")
    assert zip_line.startswith("Covariate zip is a code, as 10 categories. Largest of 10 coefficients")


def test_classification_coefficient_is_the_log_odds_of_the_positive_class(store):
    rng = np.random.default_rng(0)
    income = rng.normal(60, 15, 2_000)
    is_low_access = rng.logistic(size=2_000) < 3 - 0.08 * income
    labels = np.where(is_low_access, "low", "other")
    put_embedded_rows(store, rng.normal(size=(2_000, 4)), y=labels, income=income)
    report = placelens.train(store, label="y", name="run", covariates="income", folds=2, baselines=False)
    (entry,) = report.covariates[0]["coefficients"]
    assert entry["class"] == "low"
    expected = LogisticRegression(C=1e9).fit(income[:, None], is_low_access).coef_[0, 0]
    assert entry["coefficient"] == pytest.approx(expected, rel=0.05)


def test_uninformative_code_with_many_levels_costs_no_accuracy(store):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(600, 4))
    put_embedded_rows(store, vectors, y=vectors[:, 0] + rng.normal(size=600), zip=rng.integers(0, 250, 600))
    options = {"label": "y", "folds": 2, "baselines": False}
    expected = placelens.train(store, name="plain", **options).metrics["r2"]
    assert placelens.train(store, name="coded", covariates="zip", **options).metrics["r2"] > expected - 0.01
