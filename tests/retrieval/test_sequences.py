"""Search, filters and confusions against brute force, through any sequence of changes."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import placelens
from tests.retrieval.reference_model import ReferenceModel, make_clustered_vectors

FILTERS = {
    None: lambda row: True,
    "kind = 'b'": lambda row: row["kind"] == "b",
    "number % 500 = 0": lambda row: row["number"] % 500 == 0,
    "number < 0": lambda row: False,
}
STEPS = ["add", "embed again", "relabel", "delete", "forget", "compact", "index"]


def apply_step(model, step, seed):
    affected_ids = [id for id, row in model.rows.items() if row["number"] % 7 == seed % 7]
    if step == "add":
        model.add_rows([1, 5, 300][seed % 3])
    elif step == "embed again":
        model.put_rows(affected_ids, make_clustered_vectors(len(affected_ids), seed=seed + 1000))
    elif step == "relabel":
        model.put_rows(affected_ids, kind=["abc"[seed % 3]] * len(affected_ids))
    elif step == "delete" and affected_ids:  # as when a photo changes: its vector goes, and the index stays
        model.vector_set.rows.delete_rows(
            placelens.scan(model.store, columns=["id"], where=f"id = '{affected_ids[0]}'")["id"]
        )
        model.table.delete_rows(
            placelens.scan(model.store, columns=["id"], where=f"id = '{affected_ids[0]}'")["id"]
        )
        del model.rows[affected_ids[0]]
    elif step == "forget":
        model.forget_rows(f"number % 7 = {seed % 7}", lambda row: row["number"] % 7 == seed % 7)
    elif step == "compact":
        for table in (model.table, model.vector_set.rows):
            if (dataset := table.open_dataset()) is not None:
                dataset.optimize.compact_files()
    elif step == "index":
        assert placelens.index(model.store).recall >= 0.95


@pytest.mark.parametrize("size", [0, 1, 100, 3000])
@settings(max_examples=4)
@given(steps=st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 20)), min_size=3, max_size=6))
@example(
    steps=[(step, 2) for step in ["embed again", "add", "index", "delete", "relabel", "compact", "forget"]]
)
def test_results_match_reference_after_every_change(tmp_path_factory, size, steps):
    model = ReferenceModel(placelens.open(tmp_path_factory.mktemp("store")))
    model.add_rows(size)
    reader = placelens.open(model.store.uri)  # stays open, so it must detect the other handle's writes
    for step, seed in [("index", 0), *steps]:
        apply_step(model, step, seed)
        queries = make_clustered_vectors(5, seed=seed + 5000).astype(float)
        for where, predicate in FILTERS.items():
            recalls = [
                model.measure_recall(
                    placelens.search(reader, vector=query, where=where), query, predicate=predicate
                )
                for query in queries
            ]
            assert np.mean(recalls) >= (0.9 if size > 1000 else 1)
        metric = ["l2", "cosine"][seed % 2]
        per_pair = seed % 3 == 0
        pairs = placelens.confusions(reader, label="kind", k=7, metric=metric, per_pair=per_pair)
        assert model.check_pairs(pairs, metric) == pytest.approx(
            model.compute_closest_distances(7, metric, per_pair), abs=1e-5
        )
