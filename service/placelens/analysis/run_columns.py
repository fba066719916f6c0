"""Traces a column of classes to the run that predicted it, whose held-out error `trends` corrects for."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from placelens.analysis.quantification import ClassifierError, ShareEstimator
from placelens.query.scan import refresh_computed_columns
from placelens.store import ComputedColumns, Store
from placelens.store.names import to_prediction_column_name
from placelens.store.runs import list_run_names, open_run
from placelens.training.decision_rule import describe_decision_rule
from placelens.training.label_changes import describe_label_changes
from placelens.training.run_record import read_run_record
from placelens.training.run_statistics import load_held_out_sample
from placelens.training.training_rows import (
    FOLD_SCORE_PREFIX,
    HeldOutSample,
    RowKeys,
    has_training_rows,
    list_uncertain_ids,
    look_up_run_rows,
)
from placelens.utils.arrays import IndexArray, find_indices, to_mask

_NOVEL_FRACTION_LIMIT = 0.1


class RunColumns:
    """The columns that `predict` computed from a run that classifies."""

    def __init__(self, store: Store, computed: ComputedColumns) -> None:
        self._store = store
        self._table = computed.table
        self._run = open_run(store, computed.definition["run"])
        self.record = read_run_record(self._run)
        self.min_confidence: float = computed.definition["min_confidence"]
        self.bag_column: str | None = self.record.task.bag and (
            computed.definition["bag"] or self.record.task.bag
        )
        self.confidence_column = computed.columns[1]
        fold_score_columns = [
            name for name in computed.columns if name[0] == "_" and FOLD_SCORE_PREFIX in name
        ]
        self._score_columns = fold_score_columns or computed.columns[2 : 2 + len(self.record.classes)]
        self._is_other_head = self.record.was_refitted and not fold_score_columns
        novel_name = to_prediction_column_name(f"{computed.definition['prefix']}_novel")
        self._novel_column = next((name for name in computed.columns if name.rstrip("_") == novel_name), None)

    @property
    def required_columns(self) -> list[str]:
        """The columns that the methods' `rows` must have."""
        return ["id", *self._score_columns, *filter(None, [self.bag_column, self._novel_column])]

    def build_estimator(self, rows: pa.Table) -> ShareEstimator | None:
        """Returns the estimator for the predicted `rows`, or None if the run has no held-out predictions."""
        sample = self._sample
        if sample is None or not len(sample.targets):
            return None
        # Covariates differ between regions, so with them one class's mean probabilities would too.
        if sample.vector_scores.size:
            sample = replace(sample, scores=sample.vector_scores)
        scores = [rows[name].cast(pa.float32()).to_numpy() for name in self._score_columns]
        error = ClassifierError(sample, self.min_confidence, is_other_head=self._is_other_head)
        return ShareEstimator(error, scores, self._find_labels(rows))

    @property
    def _includes_covariates(self) -> bool:
        """Whether the estimator's probabilities depend on covariates, as in a run from an earlier version."""
        return bool(self.record.covariates and self._sample and not self._sample.vector_scores.size)

    @cached_property
    def _sample(self) -> HeldOutSample | None:
        return load_held_out_sample(self._store, self._run, self.record)

    def describe_run(self, rows: pa.Table, *, is_estimated: bool) -> list[str]:
        """Returns notes on the decision rule, on novel `rows` and on changed labels."""
        notes = [f"Decision rule: a photo is counted as {describe_decision_rule(self.record.settings)}."]
        if is_estimated:
            notes[0] += (
                " Shares are estimated from the probabilities, not from the counts, and their intervals "
                "include the run's held-out error."
            )
        if is_estimated and self._includes_covariates:
            notes.append(
                f"Run {self._run.name} did not store its probabilities without covariates. Where these "
                "differ between regions or periods, shares differ too much. Train it again, or use --audit."
            )
        if self._novel_column and to_mask(rows[self._novel_column]).mean() > _NOVEL_FRACTION_LIMIT:
            notes.append(
                f"Over {_NOVEL_FRACTION_LIMIT:.0%} of these photos are unlike the run's training rows "
                f"({self._novel_column}), so its held-out error may not apply to them. Use --audit."
            )
        return notes + describe_label_changes(self._store, self._run.name)

    def _find_labels(self, rows: pa.Table) -> IndexArray:
        """Returns the class index of each of `rows` that is one of the run's labelled rows, and else -1."""
        if not has_training_rows(self._run, self.record, self._table):
            return np.full(len(rows), -1)
        keys = RowKeys.from_rows(self._table, rows, self.record, self.bag_column)
        run_rows = look_up_run_rows(self._run, "rows", keys.column, keys.values, ["label", "fold"])
        labels = find_indices(run_rows["label"], pa.array(self.record.classes).cast(run_rows["label"].type))
        # Without the rows that review selected as uncertain, the rest would be easier than the sample.
        folds = run_rows["fold"].fill_null(-1).to_numpy()
        is_held_out = folds >= 0 if self.record.was_refitted else folds == 0
        is_uncertain = find_indices(rows["id"], list_uncertain_ids(self._store, self.record)) >= 0
        return np.where(is_uncertain & is_held_out, -1, labels)


def find_run_columns(store: Store, table: str, class_column: str) -> RunColumns | None:
    """Returns the current columns of the classifier whose prediction is `class_column`, if there is one."""
    refresh_computed_columns(store, table, [class_column])  # a retrained run may have other classes
    for computed in store.list_computed_columns(table):
        run_name = computed.definition.get("run") if computed.definition["verb"] == "predict" else None
        if computed.columns[0] == class_column and run_name in list_run_names(store):
            is_classifier = bool(read_run_record(open_run(store, run_name)).classes)
            return RunColumns(store, computed) if is_classifier else None
    return None
