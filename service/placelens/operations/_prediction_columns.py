"""Computes the columns of `predict` from their stored definition, for all rows or for some."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.query.scan import refresh_computed_columns, scan
from placelens.store import ComputedColumns, Store
from placelens.store.database import align_rows
from placelens.store.names import find_column, to_prediction_column_name
from placelens.store.runs import get_run_version_table, open_run
from placelens.store.table_snapshot import TableSnapshot
from placelens.training.conformal import DEFAULT_COVERAGE
from placelens.training.examples import Examples
from placelens.training.inference import UnitOutputs, build_unlabelled_examples, score_zero_shot
from placelens.training.inputs import ModelInputs, resolve_inputs_by_fingerprint
from placelens.training.run_predictor import RunPredictor
from placelens.training.run_record import RunRecord, read_run_record
from placelens.training.run_statistics import load_run_statistics
from placelens.training.training_rows import RowKeys, has_training_rows
from placelens.training.unit_batches import map_unit_batches
from placelens.utils.arrays import exclude_values, find_indices, release_memory, take_or_null, to_mask
from placelens.utils.errors import PlacelensError
from placelens.utils.progress import ProgressCallback, discard_progress

# A table may well have columns such as price_low. These are then renamed, and any other conflict is an error.
_RENAMED_SUFFIXES = ("set", "low", "high", "kind", "novel")
_BAG_SUFFIX = "_bag"  # a hidden column, which tells an update the bag that a row has left


class PredictionDefinition(TypedDict):
    """The definition of prediction columns in the catalog: `run` and `bag`, or `classes` and `prompt`."""

    verb: Literal["predict"]
    where: str | None
    encoders: list[str]
    min_confidence: float
    run: NotRequired[str]
    bag: NotRequired[str | None]
    coverage: NotRequired[float]  # absent in columns that were defined without held-out predictions
    classes: NotRequired[list[str]]
    prompt: NotRequired[str]
    prefix: NotRequired[str]  # always stored; it is set last


@dataclass(frozen=True)
class PredictedRows:
    """The predicted rows' ids and columns by suffix, and the number of rows without a vector or a bag."""

    ids: pa.ChunkedArray
    columns: dict[str, pa.Array]
    skipped_count: int


class PredictionJob:
    """A definition that is bound to the current run and vector sets."""

    def __init__(self, store: Store, table: str, definition: PredictionDefinition) -> None:
        self._store = store
        self._table = table
        self._definition = definition
        self._versions: dict[str, int] = {}
        self.name = f"{definition['prefix']}_prediction"
        self.record = None
        self.bag_column = None
        self.classes: list[Any]
        if run_name := definition.get("run"):
            version_table = get_run_version_table(store, run_name)
            self._versions[version_table.name] = version_table.version
            self._run = open_run(store, run_name)
            self.record = read_run_record(self._run)
            self.inputs = resolve_inputs_by_fingerprint(
                store, table, self.record.inputs, definition["encoders"]
            )
            self.classes = self.record.classes
            if self.record.task.bag:
                self.bag_column = definition["bag"] or self.record.task.bag
        else:
            self.inputs = ModelInputs(
                [store.get_vector_set(table, definition["encoders"][0])], is_paired=False
            )
            self.classes = definition["classes"]
        self._covariates = self.record.covariates if self.record else []
        self.input_columns = ["id", *self.inputs.id_columns, *filter(None, [self.bag_column])]
        self.input_columns += [covariate.column for covariate in self._covariates]
        self._label_unit_column = self._find_label_unit_column()
        self.input_columns += filter(None, [self._label_unit_column])

    def _find_label_unit_column(self) -> str | None:
        """Returns the column of the units at which the labels of a run without bags were assigned."""
        record = self.record
        if record is None or record.task.bag or "coverage" not in self._definition:
            return None
        label_unit = record.preparation and record.preparation.label_unit
        if not (label_unit and has_training_rows(self._run, record, self._table)):
            return None
        return find_column(label_unit.name, self._store.list_columns(self._table))

    def _build_row_keys(self, rows: pa.Table, record: RunRecord) -> RowKeys:
        """Identifies a new row of a trained label unit by one of that unit's rows, whose label it shares."""
        keys = RowKeys.from_rows(self._table, rows, record, self.bag_column)
        if not self._label_unit_column:
            return keys
        run_ids = self._run.read_table("rows", ["id"])["id"].combine_chunks()
        is_run_row = find_indices(rows["id"], run_ids) >= 0
        if is_run_row.all():
            return keys
        units = scan(self._store, self._table, ["id", self._label_unit_column])
        run_units = units.filter(find_indices(units["id"], run_ids) >= 0)
        indices = find_indices(align_rows(units, rows["id"])[self._label_unit_column], run_units[1])
        related_ids = take_or_null(run_units["id"], indices)
        return replace(keys, values=pc.if_else(is_run_row, rows["id"], pc.coalesce(related_ids, rows["id"])))

    def get_input_versions(self) -> dict[str, int]:
        """Refreshes the input columns, and returns the version of every input. Call it before predicting."""
        where = self._definition["where"]
        refresh_computed_columns(self._store, self._table, self.input_columns, where)
        versions = self._store.get_table_versions(self._table, self.input_columns, where)
        for computed in self._store.list_computed_columns(self._table):
            if computed.name == self.name and computed.rows.name in versions:
                raise PlacelensError("Predictions cannot depend on their own columns. Choose another --name.")
        vector_versions = {vectors.rows.name: vectors.rows.version for vectors in self.inputs.vector_sets}
        return self._versions | versions | vector_versions

    def predict_rows(
        self,
        ids: pa.Array | None = None,
        *,
        use_cluster: bool = False,
        progress: ProgressCallback = discard_progress,
    ) -> PredictedRows:
        """Predicts all selected rows, or those of `ids`, which must consist of whole bags.

        `use_cluster` divides them among the nodes of the available Ray cluster.
        """
        cluster_store = self._store if use_cluster else None
        definition = self._definition
        rows = scan(self._store, self._table, self.input_columns, definition["where"], ids=ids)
        examples, order = build_unlabelled_examples(
            rows,
            self.inputs,
            bag_column=self.bag_column,
            covariates=self._covariates,
            difference=self.record.task.difference if self.record else None,
            read_by_id=ids is not None,
            for_cluster=use_cluster,
        )
        skipped_count = len(rows) - len(order)
        rows = rows.select(list(dict.fromkeys(["id", self.bag_column or "id"]))).take(order)
        release_memory()  # matching millions of ids leaves hundreds of megabytes
        if self.record is None:
            columns = self._predict_zero_shot(examples, cluster_store, progress)
            return PredictedRows(rows["id"], columns, skipped_count)
        statistics = load_run_statistics(self._store, self._run, self.record, cache=True)
        columns = RunPredictor(self._run, self.record, statistics).predict_examples(
            examples,
            self._build_row_keys(rows, self.record),
            coverage=definition.get("coverage", DEFAULT_COVERAGE),
            min_confidence=definition["min_confidence"],
            use_stored_predictions="coverage" in definition,
            with_fold_scores=True,
            cluster_store=cluster_store,
            progress=progress,
        )
        if self.bag_column:
            columns[_BAG_SUFFIX] = rows[self.bag_column].cast(pa.string()).combine_chunks()
        return PredictedRows(rows["id"], columns, skipped_count)

    def can_update(self, computed: ComputedColumns) -> bool:
        """Returns whether `predict_affected_rows` can bring the stored columns `computed` up to date."""
        if self.bag_column and self._make_column_names([_BAG_SUFFIX])[0] not in computed.columns:
            return False
        # The columns are emptied while the run's vectors are missing, and then every row needs a prediction.
        return computed.rows.count_rows() > 0

    def predict_affected_rows(self, computed: ComputedColumns, changed_ids: pa.Array) -> pa.Table:
        """Returns `to_table` for the rows whose predictions depend on the rows or photos `changed_ids`."""
        affected_ids = [changed_ids]
        if self.inputs.is_paired:
            pairs = TableSnapshot(self._store.table(self._table))
            affected_ids += [_find_ids(pairs, column, changed_ids) for column in self.inputs.id_columns]
        ids = pa.concat_arrays(affected_ids).unique()
        if self.bag_column:
            (stored_bag_column,) = self._make_column_names([_BAG_SUFFIX])
            old_bags = computed.rows.read([stored_bag_column], keys=ids)[0]
            new_bags = scan(self._store, self._table, [self.bag_column], ids=ids)[0].cast(pa.string())
            bags = pa.chunked_array([*old_bags.chunks, *new_bags.chunks], pa.string()).drop_null().unique()
            member_ids = _find_ids(TableSnapshot(computed.rows), stored_bag_column, bags)
            ids = pa.concat_arrays([ids, member_ids]).unique()
        rows = self.to_table(self.predict_rows(ids))
        # A pair that has lost a vector is not among `changed_ids`, so it needs a row of nulls.
        cleared_ids = exclude_values(exclude_values(ids, rows["id"]), changed_ids)
        return pa.concat_tables([rows, pa.table({"id": cleared_ids})], promote_options="default")

    def to_table(self, rows: PredictedRows) -> pa.Table:
        """Returns `id` and the columns under their full names."""
        return pa.table([rows.ids, *rows.columns.values()], ["id", *self._make_column_names(rows.columns)])

    def _make_column_names(self, suffixes: Iterable[str]) -> list[str]:
        """Returns a distinct SQL identifier for each of `suffixes`."""
        other_columns = self._store.list_columns(self._table)
        for computed in self._store.list_computed_columns(self._table):
            if computed.name == self.name:
                other_columns = [name for name in other_columns if name not in computed.columns]
        names: list[str] = []
        for suffix in suffixes:
            name = to_prediction_column_name(f"{self._definition['prefix']}_{suffix}")
            if suffix.startswith("_"):
                name = f"_{name}"
            # Two classes may differ only in case or punctuation.
            while find_column(name, names + other_columns if suffix in _RENAMED_SUFFIXES else names):
                name += "_"
            names.append(name)
        return names

    def _predict_zero_shot(
        self, examples: Examples, cluster_store: Store | None, progress: ProgressCallback
    ) -> dict[str, pa.Array]:
        """Returns prediction columns from the similarity of each row to the embedded class prompts."""
        from placelens.pipeline.query_embedding import embed_texts

        prompts = [self._definition["prompt"].replace("{}", class_name) for class_name in self.classes]
        outputs = UnitOutputs(examples, len(self.classes), has_attention=False)
        score_batch = partial(score_zero_shot, embed_texts(self.inputs.vector_sets[0], prompts))
        for _, batch in map_unit_batches(score_batch, examples, cluster_store=cluster_store):
            outputs.add_batch(batch)
            progress("Predicting", int(batch.units[-1]) + 1, examples.row_count)
        return outputs.to_columns(self.classes, self._definition["min_confidence"])


def _find_ids(rows: TableSnapshot, column: str, values: pa.Array) -> pa.Array:
    """Returns the ids of the `rows` whose `column` is one of `values`, and reads no other id."""
    is_match = to_mask(pc.is_in(rows.read_column(column).cast(pa.string()), values))
    return rows.take_rows(np.flatnonzero(is_match), ["id"])["id"].combine_chunks()
