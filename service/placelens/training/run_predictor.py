"""Applies a stored run: held-out predictions for its own rows, conformal sets and intervals, and novelty."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.store import Store
from placelens.store.runs import StoredRun
from placelens.training.batch_scorer import BatchScorer
from placelens.training.conformal import (
    build_prediction_sets,
    compute_class_thresholds,
    compute_conformal_quantile,
    find_set_members,
)
from placelens.training.examples import Examples
from placelens.training.fitted_head import FittedHead
from placelens.training.fold_heads import HeadWeights, deserialize_run_weights
from placelens.training.inference import UnitOutputs
from placelens.training.metrics import parse_stored_predictions
from placelens.training.run_record import RunRecord
from placelens.training.run_statistics import RunStatistics
from placelens.training.training_rows import (
    FOLD_SCORE_PREFIX,
    HELD_OUT,
    IN_SAMPLE,
    NEW,
    UNKNOWN_KIND,
    RowKeys,
    has_training_rows,
    look_up_run_rows,
)
from placelens.training.unit_batches import map_unit_batches
from placelens.utils.arrays import Column, IndexArray
from placelens.utils.progress import ProgressCallback, discard_progress

_KINDS = (NEW, IN_SAMPLE, HELD_OUT)
_NEW_FOLD = -2
_IN_SAMPLE_FOLD = -1


class _PredictionSets(NamedTuple):
    """The probability at which each class enters a conformal set, and each unit's set."""

    thresholds: NDArray[np.float64]
    is_member: NDArray[np.bool_]  # (units, classes)


class RunPredictor:
    """A stored run's heads and statistics."""

    def __init__(self, run: StoredRun, record: RunRecord, statistics: RunStatistics) -> None:
        self._run = run
        self._record = record
        self._statistics = statistics
        state, self._fold_weights = deserialize_run_weights(run.read_weights())
        self._head = FittedHead(HeadWeights(record.head_config, state))
        self._fold_heads = [FittedHead(weights) for weights in self._fold_weights]
        self._was_refitted = record.was_refitted
        self._has_vector_scores = bool(statistics.held_out and statistics.held_out.vector_scores.size)
        # A copy cannot tell its training rows from others, if its store had any of their ids.
        self._may_share_rows = bool(record.copied_from) and run.read_record().get("has_shared_ids", True)

    def predict_examples(
        self,
        examples: Examples,
        row_keys: RowKeys | None,
        *,
        coverage: float,
        min_confidence: float = 0,
        use_stored_predictions: bool = True,
        with_fold_scores: bool = False,
        cluster_store: Store | None = None,
        progress: ProgressCallback = discard_progress,
    ) -> dict[str, pa.Array]:
        """Returns the columns of `predict` without their prefix. `row_keys=None` means that all rows are new.

        A refitted run that has no fold heads takes its held-out predictions from its table, or, without
        `use_stored_predictions`, predicts its own rows in sample.

        `with_fold_scores` adds `FOLD_SCORE_PREFIX` + index for each class, if the run has fold heads:
        the probability from one fold's head. The held-out error is that of those heads, not the saved one.
        A run that stored `HeldOutSample.vector_scores` always gets them, and they too omit its covariates.

        `cluster_store` is as in `map_unit_batches`.
        """
        folds, unit_names = self._find_folds(examples, row_keys)
        has_fold_scores = with_fold_scores and bool(
            self._record.classes and (self._fold_weights or self._has_vector_scores)
        )
        fold_scores = (
            np.empty((len(self._record.classes), examples.unit_count), np.float16)
            if has_fold_scores
            else None
        )
        sets = None
        if self._record.classes and (sample := self._statistics.held_out):
            sets = _PredictionSets(
                thresholds=compute_class_thresholds(sample.targets, sample.scores, coverage),
                is_member=np.empty((examples.unit_count, len(self._record.classes)), bool),
            )
        outputs, is_novel = self._score_units(examples, folds, fold_scores, sets, cluster_store, progress)
        if self._was_refitted and not self._fold_weights and (folds >= 0).any():
            if use_stored_predictions:
                self._copy_stored_predictions(outputs, np.flatnonzero(folds >= 0), unit_names)
                if sets is not None:
                    sets.is_member[:] = find_set_members(outputs.scores.T, sets.thresholds)
            else:
                folds = np.minimum(folds, _IN_SAMPLE_FOLD)

        unit_columns = self._build_conformal_columns(outputs, sets, coverage)
        unit_columns["kind"] = pa.array(_KINDS).take(np.minimum(folds, 0) - _NEW_FOLD)
        if row_keys and self._may_share_rows:
            unit_columns["kind"] = pa.repeat(UNKNOWN_KIND, examples.unit_count)
        if fold_scores is not None:
            unit_columns |= {
                f"{FOLD_SCORE_PREFIX}{index}": pa.array(row) for index, row in enumerate(fold_scores)
            }
        return outputs.to_columns(self._record.classes, min_confidence, unit_columns) | {"novel": is_novel}

    def _find_folds(self, examples: Examples, row_keys: RowKeys | None) -> tuple[IndexArray, Any]:
        """Returns each unit's held-out fold, `_NEW_FOLD` or `_IN_SAMPLE_FOLD`, and its name in the run."""
        if not (
            row_keys and examples.unit_count and has_training_rows(self._run, self._record, row_keys.table)
        ):
            return np.full(examples.unit_count, _NEW_FOLD), None
        rows = look_up_run_rows(self._run, "rows", row_keys.column, row_keys.values, ["fold", "unit"])
        is_new = rows["fold"].is_null().to_numpy()
        row_folds = np.maximum(rows["fold"].fill_null(0).to_numpy().astype(np.int64), _IN_SAMPLE_FOLD)
        if not self._was_refitted:
            row_folds[row_folds != 0] = _IN_SAMPLE_FOLD
        starts = examples.offsets[:-1]
        folds = np.maximum.reduceat(np.where(is_new, _NEW_FOLD, row_folds), starts)
        # Every head was trained on a part of a bag that spans several folds.
        min_folds = np.minimum.reduceat(np.where(is_new, folds[examples.row_unit_indices], row_folds), starts)
        folds[folds != min_folds] = _IN_SAMPLE_FOLD
        if (
            self._record.task.bag
            and row_keys.column == "id"
            and self._was_refitted
            and not self._fold_weights
        ):
            folds = np.minimum(folds, _IN_SAMPLE_FOLD)  # the stored predictions are those of other bags
        return folds, rows["unit"].take(starts)

    def _score_units(
        self,
        examples: Examples,
        folds: IndexArray,
        fold_scores: NDArray[np.float16] | None,
        sets: _PredictionSets | None,
        cluster_store: Store | None,
        progress: ProgressCallback,
    ) -> tuple[UnitOutputs, pa.Array]:
        """Applies to each unit its fold's head, or else the saved head. Also returns each row's novelty.

        It fills `fold_scores` and `sets` from the fold heads, whose held-out scores set the thresholds.
        The saved head's probabilities can be much sharper or flatter than theirs.
        """
        scorer = BatchScorer(
            head=self._head,
            fold_heads=self._fold_heads,
            unit_folds=np.maximum(folds, -1) if self._fold_heads else np.full(len(folds), -1),
            class_count=len(self._record.classes),
            detector=self._statistics.novelty,
            set_thresholds=None if sets is None else sets.thresholds,
            with_fold_scores=fold_scores is not None,
            fold_scores_omit_covariates=self._has_vector_scores,
        )
        outputs = scorer.create_outputs(examples)
        is_novel = np.zeros(examples.row_count, bool)
        for units, result in map_unit_batches(scorer.score_batch, examples, cluster_store=cluster_store):
            start = int(units[0])
            stop = int(units[-1]) + 1
            outputs.copy_range(start, result.outputs)
            is_novel[examples.offsets[start] : examples.offsets[stop]] = result.is_novel
            if sets is not None:
                sets.is_member[start:stop] = result.is_set_member
            if fold_scores is not None:
                fold_scores[:, start:stop] = result.fold_scores
            progress("Predicting", int(examples.offsets[stop]), examples.row_count)
        return outputs, pa.array(is_novel) if scorer.detector else pa.nulls(len(is_novel), pa.bool_())

    def _copy_stored_predictions(self, outputs: UnitOutputs, units: IndexArray, unit_names: Column) -> None:
        """Overwrites the `outputs` of `units` with the run's table of held-out predictions."""
        classes = self._record.classes
        columns = ["label", "prediction", *(f"score_{name}" for name in classes)]
        rows = look_up_run_rows(self._run, "predictions", "id", unit_names.take(units), columns)
        stored = parse_stored_predictions(rows, classes)
        if stored.scores is None:
            outputs.scores[0, units] = stored.predicted
        else:
            outputs.scores[:, units] = stored.scores.T
            outputs.predicted_classes[units] = stored.predicted

    def _build_conformal_columns(
        self, outputs: UnitOutputs, sets: _PredictionSets | None, coverage: float
    ) -> dict[str, pa.Array]:
        """Returns each unit's `set`, or in regression `low` and `high`. They are null without a sample."""
        classes = self._record.classes
        sample = self._statistics.held_out
        unit_count = outputs.scores.shape[1]
        if classes:
            if sets is None:
                return {"set": pa.nulls(unit_count, pa.list_(pa.array(classes).type))}
            return {"set": build_prediction_sets(sets.is_member, classes)}
        margin = compute_conformal_quantile(np.abs(sample.scores[:, 0]), coverage) if sample else np.inf
        if np.isinf(margin):
            return dict.fromkeys(("low", "high"), pa.nulls(unit_count, pa.float32()))
        return {"low": pa.array(outputs.scores[0] - margin), "high": pa.array(outputs.scores[0] + margin)}
