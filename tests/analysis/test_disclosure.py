"""A linear program over everything that one call of `trends` outputs cannot narrow a small cell."""

from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import optimize

import placelens
from tests.training.synthetic_stores import make_ids, put_embedded_rows, put_rows

MIN_COUNT = 10
OBJECTS = ("cake", "pizza")


def generate_photos(seed, shape):
    """Returns photos in (regions, periods, classes) of very different sizes, with objects and an audit."""
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rng.choice([0.3, 4, 40], shape, p=rng.dirichlet([2, 2, 4])))
    counts[-1] = rng.poisson(4 / counts[-1].size, shape[1:])  # a small region
    region, period, dish = np.repeat(np.indices(shape).reshape(3, -1), counts.ravel(), 1)
    photos = pd.DataFrame(
        {
            "id": make_ids(len(dish)),
            "region": [f"r{index}" for index in region],
            "period": [str(2000 + index) for index in period],
            "dish": [f"d{index}" for index in dish],
            "audited": rng.random(len(dish)) < 0.2,
        }
    )
    return photos.assign(**{name: rng.random(len(dish)) < rng.choice([0.05, 0.5, 0.9]) for name in OBJECTS})


def call_trends(store, photos, *, objects=False, audit=False):
    put_rows(
        store,
        photos["id"].tolist(),
        region=photos["region"].tolist(),
        taken_at=[f"{year}-06-01" for year in photos["period"]],
        dish=photos["dish"].tolist(),
        truth=[
            dish if is_audited else None
            for dish, is_audited in zip(photos["dish"], photos["audited"], strict=True)
        ],
    )
    options = {"audit": "truth"} if audit else {}
    if objects:
        detections = [(row_id, name) for name in OBJECTS for row_id in photos["id"][photos[name]]]
        ids, labels = map(list, zip(*detections, strict=True))
        scores = pa.repeat(1.0, len(ids))
        put_rows(store, make_ids(len(ids), "d"), "objects", photo_id=ids, label=labels, score=scores)
        options["detections"] = "objects"
    period = "year" if photos["period"].nunique() > 1 else None
    return placelens.trends(store, "dish", region="region", period=period, **options)


class OutputModel:
    """The linear constraints that a result puts on the number of photos of each kind."""

    def __init__(self, photos, result):
        columns = ["region", "period", "dish", "audited", *OBJECTS]
        self.kinds = pd.DataFrame(product(*(photos[name].unique() for name in columns)), columns=columns)
        self.names = [*photos["dish"].unique(), *(OBJECTS if result.options["detections"] else ())]
        self.equalities, self.inequalities = [], []
        for row in result.cells.to_pylist() + result.top.to_pylist():
            total = self.select(self.kinds, row["region"], row.get("period"), None)
            count = self.select(self.kinds, row["region"], row.get("period"), row["class"])
            candidates = [(count, row["count"]), (total, row["total"])]
            candidates.append((total * self.kinds["audited"].to_numpy(), row.get("audited")))
            if row["share"] is not None:
                candidates.append((count - row["share"] * total, 0))
            # Any limit or corrected proportion is taken to disclose both the count and the total exactly.
            if any(row.get(name) is not None for name in ("low", "high", "corrected", "corrected_low")):
                for weights, name in ((count, row["class"]), (total, None)):
                    candidates.append(
                        (weights, self.select(photos, row["region"], row.get("period"), name).sum())
                    )
            self.equalities += [(weights, value) for weights, value in candidates if value is not None]
        for row in result.top.to_pylist():
            top = self.select(self.kinds, row["region"], None, row["class"])
            self.inequalities += [
                self.select(self.kinds, row["region"], None, name) - top for name in self.names
            ]

    @staticmethod
    def select(frame, region, period, name):
        mask = np.ones(len(frame))
        if region:
            mask *= frame["region"].to_numpy() == region
        if period:
            mask *= frame["period"].to_numpy() == period
        if name:
            mask *= frame[name].to_numpy() if name in OBJECTS else frame["dish"].to_numpy() == name
        return mask

    def compute_range(self, region, period, name):
        weights = self.select(self.kinds, region, period, name)
        constraints = [optimize.LinearConstraint(weights, 0, 1_000)]
        if self.equalities:
            matrix, values = map(np.array, zip(*self.equalities, strict=True))
            constraints.append(optimize.LinearConstraint(matrix, values - 1e-7, values + 1e-7))
        if self.inequalities:
            constraints.append(optimize.LinearConstraint(np.array(self.inequalities), -np.inf, 0))
        low, high = (optimize.milp(sign * weights, constraints=constraints).fun for sign in (1, -1))
        return low, -high


def find_narrowed_cells(photos, result):
    """Returns the small cells, totals included, whose feasible range is not all of 0 to `MIN_COUNT`."""
    model = OutputModel(photos, result)
    periods = photos["period"].unique() if result.options["period"] else []
    narrowed = []
    for cell in product([None, *photos["region"].unique()], [None, *periods], [None, *model.names]):
        if 0 < (count := model.select(photos, *cell).sum()) < MIN_COUNT:
            low, high = model.compute_range(*cell)
            if low > 1e-4 or high < MIN_COUNT - 1e-4:
                narrowed.append((cell, count, low, high))
    return narrowed


@pytest.mark.parametrize(
    ("seed", "shape", "has_subsets"),
    [(0, (6, 1, 4), False), (1, (5, 1, 3), True), (2, (4, 3, 3), False), (3, (4, 3, 2), True)],
)
def test_no_small_cell_is_narrowed_by_one_result(store, seed, shape, has_subsets):
    photos = generate_photos(seed, shape)
    result = call_trends(store, photos, objects=has_subsets, audit=has_subsets)
    assert result.cells["count"].null_count < len(result.cells)
    assert find_narrowed_cells(photos, result) == []


def test_small_cells_of_single_periods_do_not_cost_a_region_its_top_class(store):
    rng = np.random.default_rng(0)
    photos = pd.DataFrame(
        {
            "id": make_ids(400),
            "region": [f"r{index}" for index in rng.integers(4, size=400)],
            "period": [str(2000 + index) for index in rng.integers(6, size=400)],
            "dish": [f"d{index}" for index in rng.choice(5, 400, p=np.array([16, 8, 4, 2, 1]) / 31)],
            **dict.fromkeys(["audited", *OBJECTS], False),
        }
    )
    result = call_trends(store, photos)
    expected = (photos["dish"] == "d0").groupby(photos["region"]).mean()
    assert result.top["share"].to_pylist() == pytest.approx(expected.tolist())
    assert find_narrowed_cells(photos, result) == []


def test_linear_program_narrows_cells_when_only_small_ones_are_withheld(store):
    photos = generate_photos(0, (6, 1, 4))
    call_trends(store, photos)
    result = placelens.trends(store, "dish", region="region", min_count=0)
    cells = result.cells.filter(result.cells["count"].to_numpy() >= MIN_COUNT)
    assert find_narrowed_cells(photos, type(result)(cells, result.top[:0], result.options, None, []))


def test_estimated_shares_of_an_accurate_run_do_not_stand_in_for_withheld_counts(store):
    photos = generate_photos(4, (6, 1, 3))
    classes = np.concatenate([photos["dish"].str[1:].astype(int), np.arange(300) % 3])
    vectors = 8 * np.eye(4)[classes] + np.random.default_rng(0).normal(size=(len(classes), 4))
    labels = [None] * len(photos) + [f"d{index}" for index in classes[len(photos) :]]
    put_embedded_rows(store, vectors, dish=labels, region=[*photos["region"], *[None] * 300])
    placelens.train(store, label="dish", name="run", baselines=False)
    placelens.predict(store, "run")
    result = placelens.trends(store, "run", region="region", where="dish IS NULL")
    # The estimates are near the counts, so the program takes them as exact.
    cells = result.cells.to_pandas().dropna(subset="share")
    assert np.allclose(
        cells["share"] * cells["total"], cells["count"].fillna(cells["share"] * cells["total"]), atol=2
    )
    exact = [row | {"share": None} for row in result.cells.to_pylist()]
    top = [row | {"share": None} for row in result.top.to_pylist()]
    result = type(result)(pa.Table.from_pylist(exact), pa.Table.from_pylist(top), result.options, None, [])
    assert len(cells) and find_narrowed_cells(photos, result) == []


def test_suppression_counts_authors_without_being_asked(store):
    """In county B, matoke has 30 posts by two authors."""
    dishes = ["ugali", "pilau", "chai", "matoke"] * 40 + ["ugali"] * 40 + ["matoke"] * 30
    authors = [*map(str, range(200)), *["x", "y"] * 15]
    counties = ["A"] * 160 + ["B"] * 70
    put_rows(store, make_ids(230), dish=dishes, county=counties, author=authors, post_id=make_ids(230))

    def get_county_counts(**options):
        cells = placelens.trends(store, "dish", region="county", **options).cells.to_pandas()
        return cells[cells["region"] == "B"].set_index("class")["count"].dropna().to_dict()

    assert get_county_counts() == {}
    assert get_county_counts(author="id") == {"ugali": 40, "matoke": 30}


def test_remainder_of_several_small_cells_with_the_same_authors_is_not_disclosed(store):
    dishes = ["ugali"] * 50 + ["pilau"] * 40 + ["chai", "matoke", "githeri"] * 8
    put_rows(store, make_ids(114), dish=dishes, author=[*map(str, range(90)), *"wxyz" * 6])
    cells = placelens.trends(store, "dish").cells
    assert cells["count"].drop_null().to_pylist() == [50]
