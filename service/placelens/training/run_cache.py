"""Caches a run's files in memory for repeated requests, and applies its head to small sets of rows."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.retrieval.read_cache import (
    NotFoundError,
    SearchContext,
    cache_by_catalog_version,
    get_table_columns,
    run_with_search_context,
)
from placelens.store import Store, VectorSet
from placelens.store.pair_tables import PAIR_ID_COLUMNS
from placelens.store.runs import list_run_names, open_run
from placelens.training.conformal import DEFAULT_COVERAGE
from placelens.training.examples import Examples, VectorSource, compute_packed_indices
from placelens.training.features import encode_covariates
from placelens.training.inputs import ModelInputs, resolve_inputs_by_fingerprint
from placelens.training.run_predictor import RunPredictor
from placelens.training.run_record import RunRecord
from placelens.training.run_statistics import load_run_statistics
from placelens.training.training_rows import RowKeys
from placelens.utils.arrays import Column
from placelens.utils.errors import format_list


def get_cached_run(store: Store, name: str, table: str | None = None) -> "CachedRun":
    """Returns run `name`, to be applied to `table`. `table=None` means the table that it was trained on."""

    def load_run() -> CachedRun:
        run_names = list_run_names(store)
        if name not in run_names:
            raise NotFoundError(f"The store has no run {name!r}. It has: {format_list(run_names)}.")
        return CachedRun(store, name, table)

    return cache_by_catalog_version(store, ("run", name, table), load_run)


class CachedRun:
    """A stored run that is bound to a table. Its tables and its head are loaded on first use."""

    def __init__(self, store: Store, name: str, table: str | None) -> None:
        self.name = name
        self._store = Store(
            store.uri
        )  # a reference to `store` would keep its cache, and so this object, alive
        self._stored_run = open_run(store, name)
        self.record = self._stored_run.read_record()  # all of `run.json`
        self.parsed_record = RunRecord.model_validate(self.record)
        task = self.parsed_record.task
        self.table = table or task.table
        self.is_training_table = self.table == task.table
        self.bag = task.bag
        self.classes = self.parsed_record.classes
        self.covariates = self.parsed_record.covariates
        self._tables: dict[str, pa.Table | None] = {}

    def get_table(self, name: str) -> pa.Table | None:
        """Returns one of the run's tables, or None. A run copied from another store has no tables."""
        if name not in self._tables:
            exists = name in self._stored_run.list_tables()
            self._tables[name] = self._stored_run.read_table(name) if exists else None
        return self._tables[name]

    def get_inputs(self, store: Store) -> ModelInputs:
        """Returns the vector sets in `store` that match those the run was trained on."""
        return cache_by_catalog_version(
            store,
            ("inputs", self.name, self.table),
            lambda: resolve_inputs_by_fingerprint(store, self.table, self.parsed_record.inputs),
        )

    def add_pair_ids(self, store: Store, rows: pa.Table) -> pa.Table:
        """Appends `before_id` and `after_id` to `rows` if the run takes pairs."""
        if self.parsed_record.inputs.paired:
            table_columns = get_table_columns(store, self.table, PAIR_ID_COLUMNS)
            for name, ids in table_columns.take_by_id(rows["id"].to_pylist(), PAIR_ID_COLUMNS).items():
                rows = rows.append_column(name, ids.cast(pa.string()))
        return rows

    @cached_property
    def _predictor(self) -> RunPredictor:
        statistics = load_run_statistics(self._store, self._stored_run, self.parsed_record, cache=False)
        return RunPredictor(self._stored_run, self.parsed_record, statistics)

    def predict_vectors(
        self,
        sources: list[VectorSource],
        covariate_rows: pa.Table,
        ids: Column | None = None,
        *,
        coverage: float = DEFAULT_COVERAGE,
    ) -> dict[str, pa.Array]:
        """Returns the columns of `predict` without their prefix. If the run pools, the rows form one bag.

        `ids` are those of stored rows, of which the run's own get their held-out predictions.
        """
        record = self.parsed_record
        row_count = len(sources[0].vector_indices)
        offsets = np.array([0, row_count]) if self.bag else np.arange(row_count + 1)
        examples = Examples.from_unlabelled(
            sources=sources,
            difference=record.task.difference if record.inputs.paired else None,
            offsets=offsets,
            covariates=encode_covariates(covariate_rows, self.covariates, offsets),
        )
        row_keys = RowKeys(self.table, "id", ids) if ids is not None else None
        return self._predictor.predict_examples(examples, row_keys, coverage=coverage)

    def predict_stored_rows(
        self, store: Store, ids: Sequence[str], *, coverage: float = DEFAULT_COVERAGE
    ) -> pa.Table:
        """Returns `id` and the prediction columns for those of `ids` that have the required vectors."""
        inputs = self.get_inputs(store)
        column_names = list(PAIR_ID_COLUMNS) if inputs.is_paired else []
        column_names += [covariate.column for covariate in self.covariates]
        columns = get_table_columns(store, self.table, column_names).take_by_id(ids, column_names)
        rows = pa.table({"id": pa.array(ids, pa.string()), **columns})
        sources = [
            read_stored_vectors(store, vector_set, rows[column].cast(pa.string()).fill_null("").to_pylist())
            for column in inputs.id_columns
            for vector_set in inputs.vector_sets
        ]
        is_usable = inputs.find_usable_rows(sources)
        rows = rows.filter(is_usable)
        if not len(rows):
            types = {
                "id": pa.string(),
                "prediction": pa.null(),
                "confidence": pa.float32(),
                "kind": pa.string(),
            }
            return pa.schema(types).empty_table()
        sources = [source.select_rows(is_usable) for source in sources]
        return pa.table(
            {"id": rows["id"], **self.predict_vectors(sources, rows, rows["id"], coverage=coverage)}
        )


def build_vector_source(vectors: NDArray[Any], is_present: NDArray[np.bool_]) -> VectorSource:
    """Wraps `vectors`, one for each row where `is_present`, rounded to float16 as in the store."""
    return VectorSource(vectors.astype(np.float16, copy=False), compute_packed_indices(is_present))


def read_stored_vectors(store: Store, vector_set: VectorSet, ids: list[str]) -> VectorSource:
    """Returns the vectors of `ids` in `vector_set`. An id may have none."""

    def read_vectors(context: SearchContext) -> VectorSource:
        indices = context.searcher.snapshot.find_row_indices(ids).astype(np.int64)
        is_present = indices >= 0
        return build_vector_source(context.searcher.take_vectors(indices[is_present]), is_present)

    return run_with_search_context(store, vector_set.table, vector_set.name, read_vectors)
