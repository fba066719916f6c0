"""Builds the tables that are stored with a run."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from placelens.training.covariate_effects import compute_covariate_outputs
from placelens.training.experiment import Variant
from placelens.training.fit_job import FitResult, extract_head_weights
from placelens.training.splits import Split
from placelens.training.targets import apply_softmax
from placelens.training.task import Dataset
from placelens.training.training_rows import VECTOR_SCORE_PREFIX
from placelens.utils.arrays import IndexArray, release_memory

_LOSS_CURVES = ("training_loss", "validation_loss")
_ACCURACY_CURVES = ("validation_accuracy", "training_accuracy")


def build_run_tables(
    dataset: Dataset, split: Split, groups: IndexArray, head: Variant
) -> dict[str, pa.Table]:
    """Returns the tables that are stored with a run: predictions, rows, curves and, if any, attention."""
    prediction_table = _build_prediction_table(dataset, split, groups, head)
    release_memory()
    results = head.get_selected_results()
    row_units = dataset.row_unit_indices
    row_ids = dataset.rows["id"]
    unit_ids = dataset.unit_ids
    row_columns = {
        "id": row_ids,
        "unit": unit_ids.take(row_units),
        "label": _decode_labels(dataset, dataset.examples.targets[row_units]),
        "fold": split.fold_indices[row_units],
        "group": groups[row_units],
    }
    tables = {
        "predictions": prediction_table,
        "rows": pa.table(row_columns),
        "curves": _build_curve_table(results, has_classes=bool(dataset.classes)),
    }
    if all("attention" in result for result in results):
        test_rows = dataset.examples.get_row_indices(head.test_units)
        attention = {
            "id": row_ids.take(test_rows),
            "bag": unit_ids.take(row_units[test_rows]),
            "weight": np.concatenate([result["attention"] for result in results]),
        }
        tables["attention"] = pa.table(attention).sort_by([("bag", "ascending"), ("weight", "descending")])
    return tables


def _decode_labels(dataset: Dataset, targets: NDArray[Any]) -> pa.Array:
    return pa.array(dataset.classes).take(targets) if dataset.classes else pa.array(targets)


def _build_prediction_table(dataset: Dataset, split: Split, groups: IndexArray, head: Variant) -> pa.Table:
    """Returns the held-out predictions by id. Each column is built in that order, to avoid another copy."""
    order = pc.sort_indices(dataset.unit_ids.take(head.test_units)).to_numpy().astype(np.int64)
    units = head.test_units[order]
    predictions = head.get_predictions()
    predicted = predictions.predicted[order]
    columns = {
        "id": dataset.unit_ids.take(units),
        "label": _decode_labels(dataset, predictions.targets[order]),
        "prediction": _decode_labels(dataset, predicted),
        "fold": split.fold_indices[units],
        "group": groups[units],
    }
    if predictions.weights is not None:
        columns["sample_weight"] = predictions.weights[order]
    if predictions.scores is not None:
        columns["confidence"] = predictions.scores[order, predicted]
        for class_index, name in enumerate(dataset.classes):
            columns[f"score_{name}"] = predictions.scores[order, class_index]
        if dataset.covariates:
            for class_index, class_scores in enumerate(_compute_vector_scores(head).T):
                columns[f"{VECTOR_SCORE_PREFIX}{class_index}"] = class_scores[order]
    return pa.table(columns)


def _compute_vector_scores(head: Variant) -> NDArray[np.float32]:
    """Returns the probabilities of `head.test_units` with every covariate at its training mean."""
    batches = []
    for fold, result in enumerate(head.get_selected_results()):
        job = head.jobs[fold][head.select_candidate(fold)]
        weights = extract_head_weights(result)
        covariate_outputs = [
            compute_covariate_outputs(job.examples.covariates[units], job.shape, weights)
            for units in job.examples.iter_unit_batches(job.test_units)
        ]
        logits = result["outputs"] - np.concatenate(covariate_outputs)
        apply_softmax(logits.T)
        batches.append(logits.astype(np.float32))
    return np.concatenate(batches)


def _build_curve_table(results: list[FitResult], *, has_classes: bool) -> pa.Table:
    """Returns a row for each fold and epoch, with null for what was not measured."""
    epoch_counts = [len(result["curves"]) for result in results]
    columns = {
        "fold": pa.array(np.repeat(np.arange(len(results)), epoch_counts)),
        "epoch": pa.array(np.concatenate([np.arange(count) + 1 for count in epoch_counts])),
    }
    curves = np.concatenate([result["curves"] for result in results], dtype=np.float64)
    names = _LOSS_CURVES + _ACCURACY_CURVES if has_classes else _LOSS_CURVES
    for name, values in zip(names, curves.T, strict=False):
        columns[name] = pa.array(values, mask=np.isnan(values))
    return pa.table(columns)
