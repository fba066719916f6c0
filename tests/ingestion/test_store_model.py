"""Random sequences of writes give the table that the same steps give in pandas."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import placelens
from placelens import PlacelensError
from placelens.store.run_redaction import iterate_table_runs
from tests.ingestion.test_transactions import read_store_files

ROW_COUNT = 60
ZONES = ["01", "1.50", "north"]  # text, although a file may have only values that look like numbers
MIN_TRAINING_ROWS = 30

indices = st.sets(st.integers(0, ROW_COUNT - 1), min_size=1, max_size=6).map(sorted)
seeds = st.integers(0, 2**16)


def format_id(index):
    return f"row-{index:02}-id"


def generate_rows(row_indices, seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(0, 10, len(row_indices)) + (0.5 if seed % 3 == 2 else 0)
    zones = random.choice(ZONES[: 1 + seed % 3], len(row_indices))
    rows = {"size": sizes, "zone": zones, "kind": [["cafe", "shop"][index % 2] for index in row_indices]}
    return pd.DataFrame(rows, index=pd.Index(map(format_id, row_indices), name="id"))


class StoreModel(RuleBasedStateMachine):
    """The table `sites` has imported vectors, and joins the table `zones`."""

    def __init__(self):
        super().__init__()
        self.temporary_directory = tempfile.TemporaryDirectory()
        self.directory = Path(self.temporary_directory.name)
        self.store = placelens.open(self.directory / "store")
        self.rows = pd.DataFrame()
        self.vectors = {}
        self.rents = {}
        self.forgotten_ids = set()
        self.offset = None  # of the derived column
        self.is_joined = False
        self.run_ids = None

    def teardown(self):
        self.temporary_directory.cleanup()

    def write_csv(self, name, rows):
        rows.to_csv(self.directory / name)
        return self.directory / name

    def upsert_rows(self, rows):
        """Returns the number of new rows."""
        rows = rows.drop(index=self.forgotten_ids, errors="ignore")
        added_count = len(rows.index.difference(self.rows.index))
        self.rows = rows.combine_first(self.rows)
        return added_count

    @initialize(seed=seeds)
    def create_tables(self, seed):
        self.import_vectors(range(ROW_COUNT - 10), seed)
        self.replace_zones(dict.fromkeys(ZONES, 1))

    @rule(row_indices=indices, seed=seeds)
    def import_vectors(self, row_indices, seed):
        rows = generate_rows(row_indices, seed)
        vectors = np.random.default_rng(seed).normal(size=(len(rows), 4)).astype(np.float16)
        table = pa.Table.from_pandas(rows.reset_index()).append_column("vector", pa.array(vectors.tolist()))
        pq.write_table(table, self.directory / "vectors.parquet")
        result = placelens.add(self.store, self.directory / "vectors.parquet", table="sites", vectors="v")
        assert result.added == self.upsert_rows(rows)
        self.vectors |= zip(rows.index, vectors.tolist(), strict=True)

    @rule(files=st.lists(st.tuples(indices, seeds), min_size=1, max_size=2), has_note=st.booleans())
    def add_files(self, files, has_note):
        tables = [generate_rows(row_indices, seed) for row_indices, seed in files]
        if has_note:
            tables[-1]["note"] = "checked"
        paths = [self.write_csv(f"{index}.csv", rows) for index, rows in enumerate(tables)]
        assert placelens.add(self.store, paths, table="sites").added == sum(map(self.upsert_rows, tables))

    @rule(removed_indices=indices, seed=seeds)
    def replace_sites(self, removed_indices, seed):
        rows = generate_rows([index for index in range(ROW_COUNT) if index not in removed_indices], seed)
        rows.iloc[0, rows.columns.get_loc("zone")] = "north"  # the file alone decides the type
        placelens.add(self.store, self.write_csv("all.csv", rows), table="sites", replace=True)
        self.rows = rows.drop(index=self.forgotten_ids, errors="ignore")
        self.vectors = {row_id: vector for row_id, vector in self.vectors.items() if row_id in rows.index}

    @rule(rents=st.dictionaries(st.sampled_from(ZONES), st.integers(0, 9)))
    def replace_zones(self, rents):
        self.rents = rents | {"north": 7}
        rows = pd.DataFrame({"rent": self.rents}).rename_axis("zone")
        placelens.add(self.store, self.write_csv("zones.csv", rows), table="zones", replace=True)

    @rule(offset=st.integers(0, 3))
    def derive_column(self, offset):
        placelens.derive(self.store, "sites", "shifted", f"size + {offset}")
        self.offset = offset

    @precondition(lambda self: not self.is_joined and self.rows["zone"].isin(self.rents).any())
    @rule()
    def join_zones(self):
        placelens.join(self.store, "sites", "zones", on="zone", columns=["rent"])
        self.is_joined = True

    @precondition(lambda self: len(self.vectors.keys() & set(self.rows.index)) >= MIN_TRAINING_ROWS)
    @rule()
    def train_run(self):
        options = {"split": "holdout", "baselines": False, "epochs": 1, "overwrite": True}
        placelens.train(self.store, table="sites", label="kind", name="run", **options)
        self.run_ids = self.vectors.keys() & set(self.rows.index)

    @rule(row_indices=indices)
    def forget_rows(self, row_indices):
        ids = set(map(format_id, row_indices[:2])) & set(self.rows.index)
        where = " OR ".join(["false", *(f"id = '{row_id}'" for row_id in sorted(ids))])
        assert placelens.forget(self.store, table="sites", where=where).forgotten == len(ids)
        self.forgotten_ids |= ids
        self.rows = self.rows.drop(index=ids)
        for path, data in read_store_files(self.store).items():
            assert not any(row_id.encode() in data for row_id in ids), path

    @rule(
        row_indices=indices,
        seed=seeds,
        text=st.sampled_from(["id,size\nq,1\nq,2\n", "id,size\nq,unknown\n", "id,size\n,1\n", "id,size\n"]),
    )
    def refuse_second_file(self, row_indices, seed, text):
        accepted = self.write_csv("0.csv", generate_rows(row_indices, seed).assign(extra=1))
        (self.directory / "refused.csv").write_text(text)
        before = read_store_files(self.store)
        with pytest.raises(PlacelensError, match=r"refused\.csv"):
            placelens.add(self.store, [accepted, self.directory / "refused.csv"], table="sites")
        assert read_store_files(self.store) == before

    @rule(expression=st.sampled_from(["missing + 1", "size +"]))
    def refuse_expression(self, expression):
        with pytest.raises(PlacelensError):
            placelens.derive(self.store, "sites", "shifted", expression)

    @invariant()
    def check_table(self):
        expected = self.rows.copy()
        if self.offset is not None:
            expected["shifted"] = expected["size"] + self.offset
        if self.is_joined:
            expected["rent"] = expected["zone"].map(self.rents)
        actual = placelens.scan(self.store, "sites").to_pandas().set_index("id")
        assert actual.index.is_unique
        assert to_records(actual) == to_records(expected)

    @invariant()
    def check_vectors(self):
        ids, vectors = self.store.get_vector_set("sites").read()
        expected = {row_id: vector for row_id, vector in self.vectors.items() if row_id in self.rows.index}
        assert sorted(zip(ids.to_pylist(), vectors.tolist(), strict=True)) == sorted(expected.items())

    @precondition(lambda self: self.run_ids is not None)
    @invariant()
    def check_run(self):
        (run,) = iterate_table_runs(self.store, "sites")
        ids = run.read_table("rows")["id"].to_pylist()
        assert set(ids) == self.run_ids - self.forgotten_ids


def to_records(rows):
    return rows.astype(object).where(rows.notna(), None).to_dict("index")


@pytest.mark.parametrize(
    ("example_count", "step_count"), [(4, 15), pytest.param(30, 30, marks=pytest.mark.slow)]
)
def test_store_matches_pandas_model(example_count, step_count):
    options = settings(
        max_examples=example_count,
        stateful_step_count=step_count,
        phases=[Phase.generate],  # shrinking takes minutes
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(StoreModel, settings=options)
