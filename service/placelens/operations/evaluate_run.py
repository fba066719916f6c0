"""The `evaluate_run` operation."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from placelens.operations.declaration import Inputs, declare_inputs
from placelens.store import Store
from placelens.store.runs import StoredRun, open_run
from placelens.training.autocorrelation import compute_residual_autocorrelation
from placelens.training.baselines.scoring import PairedScorer, merge_groups_into_regions
from placelens.training.evaluation import summarize_predictions
from placelens.training.evaluation_data import load_evaluation_dataset
from placelens.training.examples import Examples
from placelens.training.experiment import convert_head_outputs
from placelens.training.fitted_head import FittedHead
from placelens.training.fold_heads import HeadWeights, deserialize_run_weights
from placelens.training.inputs import resolve_inputs_by_fingerprint
from placelens.training.label_changes import describe_label_changes
from placelens.training.leakage import LEAKAGE_COLUMNS
from placelens.training.metrics import Predictions, parse_stored_predictions
from placelens.training.run_overlap import RunOverlap, find_run_overlap
from placelens.training.run_record import RunRecord, read_run_record
from placelens.training.spatial_blocks import compute_positions
from placelens.training.subgroups import read_subgroups, summarize_subgroups
from placelens.training.task import Dataset
from placelens.training.unit_batches import map_batches
from placelens.utils.arrays import IndexArray, find_indices
from placelens.utils.errors import PlacelensError
from placelens.utils.progress import ProgressCallback, discard_progress


@dataclass(frozen=True)
class EvaluationResult:
    """The result of `evaluate_run`.

    Attributes
    ----------
    run : str
        The run's name.
    source : {"saved_head", "held_out_predictions"}
        Whether the saved head scored rows that it has not seen, or the run's stored predictions were used.
    tested : int
        The number of rows or bags that were scored.
    excluded : dict
        The numbers of rows or bags that the saved head did not score, because it was `trained` on them, or
        because they are `related` or `near` to those.
    classes : list
        The run's classes. Empty in regression.
    positive : object
        With two classes, the one whose recall is ``metrics["recall"]``. Otherwise None.
    metrics, intervals : dict
        The metrics and their 95% intervals, as in `RunReport`.
    per_class : list of dict
        Each `class` with its `count`, `precision`, `recall`, `f1` and their `intervals`.
    confusion : list of list of int, or None
        The confusion matrix, with true classes as rows and predicted classes as columns.
    subgroups : dict or None
        With `by`, the metrics for each of its values, as in `RunReport`.
    residual_autocorrelation : dict or None
        With coordinates, Moran's I of the residuals, as in `RunReport`.
    notes : list of str
        Warnings about the rows.
    """

    run: str
    source: str
    tested: int
    excluded: dict[str, int]
    classes: list[Any]
    positive: Any
    metrics: dict[str, float | None]
    intervals: dict[str, list[float | None]]
    per_class: list[dict[str, Any]]
    confusion: list[list[int]] | None
    subgroups: dict[str, Any] | None
    residual_autocorrelation: dict[str, Any] | None
    notes: list[str]


class _ScoredUnits(NamedTuple):
    """Units with their held-out predictions, and the groups that intervals resample."""

    units: IndexArray
    predictions: Predictions
    groups: IndexArray


@declare_inputs(Inputs(tracking="tables", implicit_columns=("lat", "lon", *LEAKAGE_COLUMNS)))
def evaluate_run(
    store: Store,
    run: str,
    *,
    where: str | None = None,
    label: str | None = None,
    weight: str | None = None,
    by: str | None = None,
    buffer_metres: float | None = None,
    progress: ProgressCallback = discard_progress,
) -> EvaluationResult:
    """Score an existing run on labelled rows of its table that it has not seen.

    Rows that the run was trained on are left out, and so are rows that share a bag, label unit, site, post,
    group or copy with them, or lie within the buffer around them. If no row remains, the run's own held-out
    predictions for the selected rows are scored instead.

    Parameters
    ----------
    store : Store
        The store that has the run and the rows.
    run : str
        The run's name.
    where : str, optional
        An SQL predicate that selects the rows. By default all labelled rows, whatever the run's filter was.
    label : str, optional
        The column of true labels. By default the run's.
    weight : str, optional
        A column of sample weights. By default the run's, if it has one.
    by : str, optional
        A column with at most 200 values. The metrics are also reported for each of them.
    buffer_metres : float, optional
        Rows or bags within this distance of a training row are left out. By default the run's buffer.
    progress : callable, optional
        Called as ``progress(stage, completed, total)``.

    Returns
    -------
    EvaluationResult
        The metrics with their intervals, and the numbers of rows that were scored and left out.

    Examples
    --------
    >>> store = placelens.open("my-store")
    >>> result = placelens.evaluate_run(store, "dish")
    >>> accuracy = result.metrics["accuracy"]
    """
    if buffer_metres is not None and not 0 <= buffer_metres < np.inf:
        raise PlacelensError(f"--buffer-metres must be 0 or more, not {buffer_metres}.")
    stored_run = open_run(store, run)
    record = read_run_record(stored_run)
    if buffer_metres is None:
        buffer_metres = (record.preparation and record.preparation.buffer_metres) or 0
    task = replace(
        record.task, where=where, label=label or record.task.label, weight=weight or record.task.weight
    )
    inputs = resolve_inputs_by_fingerprint(store, task.table, record.inputs)
    dataset = load_evaluation_dataset(store, record, task, inputs)
    subgroups = read_subgroups(store, task.table, by, dataset.rows["id"], dataset.row_unit_indices)
    positions = compute_positions(dataset.rows, dataset.examples.offsets)

    overlap = find_run_overlap(store, stored_run, record, inputs, dataset, buffer_metres)
    excluded, exclusion_notes = _describe_exclusions(overlap, dataset.unit_noun, buffer_metres)
    unseen_units = np.flatnonzero(~(overlap.is_trained | overlap.is_related | overlap.is_near))
    notes = dataset.notes + describe_label_changes(store, run)
    if len(unseen_units):
        groups = overlap.groups[unseen_units]
        if positions is not None:
            groups = merge_groups_into_regions(groups, positions[unseen_units])
        predictions = _apply_saved_head(stored_run, record, dataset, unseen_units, progress)
        scored = _ScoredUnits(unseen_units, predictions, groups)
        notes += exclusion_notes
    else:
        scored = _read_held_out_predictions(stored_run, record, dataset, overlap)
        if not len(scored.units):
            raise PlacelensError(f"No selected row is held out from run {run}. {' '.join(exclusion_notes)}")
        notes.append(
            f"No selected row is new to run {run}, so these are the metrics of its own held-out predictions "
            f"for {len(scored.units):,} of the {dataset.examples.unit_count:,} {dataset.unit_noun}."
        )
    if "rows" not in stored_run.list_tables():
        notes.append(
            f"Run {run} was copied without its rows, so any that it was trained on are not excluded."
        )

    positive_index = None if record.positive_class is None else record.classes.index(record.positive_class)
    subgroup_metrics = None
    if subgroups is not None:
        bags = overlap.groups[scored.units] if task.bag else None
        subgroup_metrics = summarize_subgroups(
            subgroups, scored.units, scored.predictions, positive_index, scored.groups, bags
        )
    return EvaluationResult(
        run=run,
        source="saved_head" if len(unseen_units) else "held_out_predictions",
        tested=len(scored.units),
        excluded=excluded,
        classes=record.classes,
        positive=record.positive_class,
        subgroups=subgroup_metrics,
        residual_autocorrelation=compute_residual_autocorrelation(
            scored.predictions, None if positions is None else positions[scored.units], positive_index
        ),
        notes=notes,
        **summarize_predictions(
            PairedScorer(scored.predictions, scored.groups, positive_index), record.classes
        ),
    )


def _describe_exclusions(
    overlap: RunOverlap, unit_noun: str, buffer_metres: float
) -> tuple[dict[str, int], list[str]]:
    """Return the number of units that each reason is the first to exclude, and a note for each."""
    counts = {
        "trained": int(overlap.is_trained.sum()),
        "related": int((overlap.is_related & ~overlap.is_trained).sum()),
        "near": int((overlap.is_near & ~overlap.is_related & ~overlap.is_trained).sum()),
    }
    reasons = {
        "trained": "that the run was trained on",
        "related": "that share a group, a label unit or a copy with a training row",
        "near": f"within {buffer_metres:,.0f} m of a training row (see --buffer-metres)",
    }
    notes = [f"Left out {count:,} {unit_noun} {reasons[key]}." for key, count in counts.items() if count]
    return counts, notes


def _apply_saved_head(
    run: StoredRun, record: RunRecord, dataset: Dataset, units: IndexArray, progress: ProgressCallback
) -> Predictions:
    """Return the saved head's predictions for `units`."""
    state, _ = deserialize_run_weights(run.read_weights())
    head = FittedHead(HeadWeights(record.head_config, state))

    def compute_outputs(batch: Examples, _: IndexArray) -> NDArray[Any]:
        chunks = head.score_units(batch, np.arange(batch.unit_count))
        return np.concatenate([chunk.outputs for chunk in chunks])

    batches = []
    completed_count = 0
    unit_batches = list(dataset.examples.iter_unit_batches(units))
    for _, outputs in map_batches(compute_outputs, dataset.examples, unit_batches):
        batches.append((outputs, head.preference))
        completed_count += len(outputs)
        progress("Predicting", completed_count, len(units))
    return convert_head_outputs(dataset.examples, units, batches)


def _read_held_out_predictions(
    run: StoredRun, record: RunRecord, dataset: Dataset, overlap: RunOverlap
) -> _ScoredUnits:
    """Return the run's stored predictions for its own units in `dataset`, with their current labels."""
    table = run.read_table("predictions")
    indices = find_indices(dataset.unit_ids, table["id"])
    units = np.flatnonzero((indices >= 0) & overlap.is_trained)
    if record.preparation is None:  # its split may have divided label units
        groups = overlap.groups[units]
        group_folds = np.unique(np.stack([groups, table["fold"].to_numpy()[indices[units]]]), axis=1)
        units = units[np.bincount(group_folds[0])[groups] == 1]
    examples = dataset.examples
    predictions = replace(
        parse_stored_predictions(table, record.classes).take_units(indices[units]),
        targets=examples.targets[units],
        weights=None if examples.weights is None else examples.weights[units],
    )
    return _ScoredUnits(units, predictions, table["group"].to_numpy()[indices[units]])
