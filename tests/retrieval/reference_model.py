"""A brute-force reference: a store, and a dictionary of the rows that it should contain."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.spatial.distance import cdist

import placelens
from placelens.store import schemas


def make_clustered_vectors(count, dimensions=24, seed=0, clusters=30):
    """Synthetic vectors of uneven length. Every seed draws from the same clusters."""
    centres = np.random.default_rng(99).standard_normal((clusters, dimensions)) + 0.5
    rng = np.random.default_rng(seed)
    vectors = centres[rng.integers(0, clusters, count)] + 0.5 * rng.standard_normal((count, dimensions))
    return (vectors * rng.uniform(0.8, 1.5, (count, 1))).astype(np.float16)


class ReferenceModel:
    def __init__(self, store, dimensions=24):
        self.store = store
        self.dimensions = dimensions
        self.rows = {}
        self.created_count = 0
        self.table = store.table("photos", create=schemas.PHOTOS_SCHEMA)
        self.vector_set = store.create_vector_set(
            "photos", "v", dimensions=dimensions, fingerprint="f", encoder=None
        )
        self.table.upsert_rows(pa.table({"id": ["start"], "kind": ["a"], "number": [0]}))
        self.table.delete_rows(pa.array(["start"]))

    def add_rows(self, count, vectors=None, **columns):
        numbers = np.arange(self.created_count, self.created_count + count)
        ids = [f"row-{number}" for number in numbers]
        self.created_count += count
        vectors = (
            make_clustered_vectors(count, self.dimensions, self.created_count) if vectors is None else vectors
        )
        self.put_rows(
            ids,
            vectors,
            **{"number": numbers, "kind": [["a", "b", "c", None][n % 4] for n in numbers]} | columns,
        )
        return ids

    def put_rows(self, ids, vectors=None, **columns):
        if not ids:
            return
        rows = pa.table({"id": ids, **columns})
        if columns:
            self.table.upsert_rows(rows)
        for row in rows.to_pylist():
            self.rows.setdefault(row["id"], {}).update(row)
        if vectors is not None:
            self.vector_set.write(pa.array(ids), vectors)
            for id, vector in zip(ids, vectors, strict=True):
                self.rows[id]["vector"] = vector.astype(np.float16).astype(float)

    def forget_rows(self, where, predicate):
        forgotten_ids = [id for id, row in self.rows.items() if predicate(row)]
        assert placelens.forget(self.store, where=where).forgotten == len(forgotten_ids)
        return [self.rows.pop(id) for id in forgotten_ids]

    def stack_vectors(self, rows):
        return np.array([row["vector"] for row in rows]).reshape(-1, self.dimensions)

    def measure_recall(self, hits, query, k=10, predicate=lambda row: True):
        """Asserts the invariants of a search result, and returns its recall of the true top `k`."""
        rows = [row for row in self.rows.values() if predicate(row)]
        cosines = 1 - cdist([query], self.stack_vectors(rows), "cosine")[0]
        cosine_by_id = dict(zip((row["id"] for row in rows), cosines, strict=True))
        ids, scores = hits["id"].to_pylist(), hits["score"].to_pylist()
        assert len(set(ids)) == len(ids) == min(k, len(rows))
        assert scores == sorted(scores, reverse=True)
        assert scores == pytest.approx([cosine_by_id[id] for id in ids], abs=1e-5)
        for name in {"kind", "number"} & set(hits.schema.names):
            assert hits[name].to_pylist() == [self.rows[id][name] for id in ids]
        return np.mean(np.array(scores) >= np.sort(cosines)[-len(ids)] - 1e-5) if ids else 1.0

    def compute_closest_distances(self, k, metric="l2", per_pair=False):
        """The distances of the true closest pairs that differ in `kind`, ascending."""
        kinds = sorted({row["kind"] for row in self.rows.values()} - {None})
        members = [
            self.stack_vectors([row for row in self.rows.values() if row["kind"] == kind]) for kind in kinds
        ]
        distances = [
            np.sort(cdist(first, second, {"l2": "euclidean"}.get(metric, metric)), axis=None)[:k]
            for index, first in enumerate(members)
            for second in members[:index]
        ]
        return np.sort(np.concatenate([[], *distances]))[: None if per_pair else k]

    def check_pairs(self, pairs, metric="l2"):
        """Asserts the invariants of a `confusions` result, and returns its distances."""
        rows = pairs.to_pylist()
        assert len({(row["id"], row["other_id"]) for row in rows}) == len(rows)
        for row in rows:
            first, second = self.rows[row["id"]], self.rows[row["other_id"]]
            assert first["kind"] == row["label"] < row["other_label"] == second["kind"]
            expected = cdist([first["vector"]], [second["vector"]], {"l2": "euclidean"}.get(metric, metric))
            assert row["distance"] == pytest.approx(expected.item(), abs=1e-9)
        return pairs["distance"].to_numpy()
