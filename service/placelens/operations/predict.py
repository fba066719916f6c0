"""The `predict` operation, and the recomputation of its columns."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import pyarrow as pa

from placelens.operations._prediction_columns import PredictionDefinition, PredictionJob
from placelens.operations.declaration import Inputs, declare_inputs, guard_writes
from placelens.query.incremental import update_changed_rows
from placelens.store import ComputedColumns, Store
from placelens.store.names import to_prediction_column_name
from placelens.store.runs import check_run_name, list_run_names, open_run
from placelens.training.conformal import DEFAULT_COVERAGE
from placelens.training.decision_rule import describe_decision_rule, get_decision_rule
from placelens.training.inputs import resolve_inputs_by_fingerprint
from placelens.training.label_changes import describe_label_changes
from placelens.training.run_copies import read_run_copy, save_run_copy
from placelens.training.run_record import read_run_record
from placelens.training.training_rows import HELD_OUT, IN_SAMPLE
from placelens.utils.arrays import find_indices
from placelens.utils.errors import PlacelensError
from placelens.utils.iteration import as_list
from placelens.utils.progress import ProgressCallback, discard_progress
from placelens.utils.task_map import should_use_cluster

_NOVEL_NOTE_FRACTION = 0.05


@dataclass(frozen=True)
class PredictResult:
    """The result of `predict`.

    Attributes
    ----------
    table : str
        The table that has the new columns.
    columns : list of str
        The names of the new columns.
    predicted : int
        The number of rows that were scored, including abstentions.
    abstained : int
        The number of rows whose confidence is below `min_confidence`.
    skipped : int
        The number of rows without a vector or without a bag.
    counts : dict of str to int
        The number of rows by predicted class. Empty in regression.
    notes : list of str
        Warnings about the predictions.
    decision_rule : {"most_probable", "balanced"} or None
        How the predicted class is selected from the probabilities. None in regression.
    """

    table: str
    columns: list[str]
    predicted: int
    abstained: int
    skipped: int
    counts: dict[str, int]
    notes: list[str]
    decision_rule: str | None


@declare_inputs(Inputs(tracking="self"))
@guard_writes
def predict(
    store: Store,
    run: str | None = None,
    *,
    classes: Sequence[str] | None = None,
    prompt: str = "a photo of {}.",
    table: str | None = None,
    where: str | None = None,
    name: str | None = None,
    encoder: str | Sequence[str] | None = None,
    bag: str | None = None,
    min_confidence: float = 0,
    coverage: float = DEFAULT_COVERAGE,
    run_store: Store | str | os.PathLike[str] | None = None,
    progress: ProgressCallback = discard_progress,
) -> PredictResult:
    """Add the predictions of a run, or of a zero-shot classifier, to a table as computed columns.

    The columns are NAME_prediction and, where they apply, NAME_confidence, NAME_score_CLASS and
    NAME_attention. A run also adds NAME_set or NAME_low and NAME_high (conformal sets or intervals),
    NAME_kind ("new", "held_out" or "in_sample") and NAME_novel (whether the row is unlike the training rows).
    They are recomputed when the rows, the vectors or the run change. In a Ray job, the cluster's nodes
    share the rows.

    Parameters
    ----------
    store : Store
        The store that has the table and its vectors.
    run : str, optional
        The run to apply. Give either `run` or `classes`.
    classes : sequence of str, optional
        Two or more class names for zero-shot classification, which needs an image-text encoder and no
        training.
    prompt : str, default "a photo of {}."
        The text that is embedded for each of `classes`. It must contain ``{}``, for the class name.
    table : str, optional
        The table to predict. By default the run's table, or "photos" with `classes`.
    where : str, optional
        An SQL predicate that selects the rows. The columns are null in other rows.
    name : str, optional
        The prefix of the columns. By default the run's name, or "words" with `classes`.
    encoder : str or sequence of str, optional
        The vector sets to use; only one with `classes`. By default, those with the run's fingerprints.
    bag : str, optional
        The column that groups rows into bags, for a run that was trained on bags. By default the run's.
    min_confidence : float, default 0
        The probability, from 0 to 1, below which the prediction is null.
    coverage : float, default 0.9
        The probability, between 0 and 1, with which a set or an interval contains the true value.
    run_store : Store or path, optional
        The store that has `run`, if it is not `store`. The run's weights are then copied to `store`.
    progress : callable, optional
        Called as ``progress(stage, completed, total)``.

    Returns
    -------
    PredictResult
        The names of the new columns, and row counts.

    Examples
    --------
    >>> store = placelens.open("my-store")
    >>> result = placelens.predict(store, "dish", min_confidence=0.7)
    >>> rows = placelens.scan(store, where="dish_prediction = 'chai'")

    Without a trained run:

    >>> result = placelens.predict(store, classes=["a market stall", "a supermarket"], name="shop")
    """
    if (run is None) == (classes is None):
        raise PlacelensError("Give either a run or --classes, and not both.")
    if not 0 <= min_confidence <= 1:
        raise PlacelensError("--min-confidence is a probability, from 0 to 1.")
    if not 0 < coverage < 1:
        raise PlacelensError(f"--coverage must be between 0 and 1, such as 0.9, not {coverage}.")
    encoders = as_list(encoder)
    source_notes = []
    definition = PredictionDefinition(
        verb="predict", where=where, encoders=encoders, min_confidence=min_confidence
    )
    if run is not None:
        source_store = run_store if isinstance(run_store, Store) else Store(run_store or store.uri)
        record = read_run_record(open_run(source_store, run))
        table = table or record.task.table
        name = name or run
        if min_confidence and not record.classes:
            raise PlacelensError(
                f"Run {run!r} predicts a number, which has no confidence. Leave out --min-confidence."
            )
        if bag and not record.task.bag:
            raise PlacelensError(f"Run {run!r} was trained without bags. Leave out --bag.")
        source_notes = describe_label_changes(source_store, run)
        if source_store.uri != store.uri:
            resolve_inputs_by_fingerprint(store, table, record.inputs, encoders)  # fails before copying
            _copy_run(source_store, run, store, name, table)
            run = name
        definition["run"] = run
        definition["bag"] = bag
        definition["coverage"] = coverage
    else:
        table = table or "photos"
        name = name or "words"
        class_names = list(dict.fromkeys(as_list(classes)))
        if len(class_names) < 2 or "{}" not in prompt or bag or len(encoders) > 1:
            raise PlacelensError(
                "--classes takes two names or more, one --encoder, no --bag, and {} in --prompt."
            )
        definition["encoders"] = [store.get_vector_set(table, encoders[0] if encoders else None).name]
        definition["classes"] = class_names
        definition["prompt"] = prompt
    definition["prefix"] = to_prediction_column_name(name)

    job = PredictionJob(store, table, definition)
    versions = job.get_input_versions()
    batch = job.predict_rows(use_cluster=should_use_cluster(), progress=progress)
    notes = []
    if batch.skipped_count:
        reason = f"no vector or no {job.bag_column}" if job.bag_column else "no vector"
        notes.append(f"Skipped {batch.skipped_count:,} rows with {reason}.")
    if not len(batch.ids):
        raise PlacelensError(f"There is no row to predict. {' '.join(notes) or 'Check --table and --where.'}")
    rows = job.to_table(batch)
    store.save_computed_columns(table, job.name, rows, definition=dict(definition), inputs=versions)

    column_names = rows.column_names[1:]
    decision_rule = None
    if job.record:
        notes += _describe_run_columns(
            job, batch.columns, dict(zip(batch.columns, column_names, strict=True))
        )
        if job.classes:
            decision_rule = get_decision_rule(job.record.settings)
        if decision_rule == "balanced":
            notes.append(
                f"{column_names[0]} is {describe_decision_rule(job.record.settings)}, so it overcounts rare "
                "classes. `placelens trends` estimates their true shares."
            )
    else:
        decision_rule = "most_probable"
        notes.append("Scores from words are not calibrated, and every row is given one of these classes.")
    return PredictResult(
        table=table,
        columns=[name for name in column_names if not name.startswith("_")],
        predicted=len(rows),
        abstained=batch.columns["prediction"].null_count,
        skipped=batch.skipped_count,
        counts=_count_values(batch.columns["prediction"], job.classes),
        notes=notes + source_notes,
        decision_rule=decision_rule,
    )


def recompute(store: Store, computed: ComputedColumns) -> None:
    """Refresh stale prediction columns from their stored definition: if possible, only changed rows."""
    table = computed.table
    definition = cast(PredictionDefinition, computed.definition)
    if run_name := definition.get("run"):
        versions = store.get_latest_versions(computed.inputs)
        try:
            record = read_run_record(open_run(store, run_name))
            resolve_inputs_by_fingerprint(store, table, record.inputs, definition["encoders"])
        except PlacelensError:  # the run's encoder was tuned again: the columns are null until `embed` runs
            no_rows = computed.rows.schema.empty_table()
            store.save_computed_columns(
                table, computed.name, no_rows, definition=computed.definition, inputs=versions
            )
            return
    job = PredictionJob(store, table, definition)
    versions = job.get_input_versions()
    if job.can_update(computed) and update_changed_rows(
        store,
        computed,
        partial(job.predict_affected_rows, computed),
        columns=job.input_columns,
        where=definition["where"],
        vector_sets=job.inputs.vector_sets,
    ):
        return
    rows = job.to_table(job.predict_rows())
    store.save_computed_columns(table, computed.name, rows, definition=computed.definition, inputs=versions)


def _describe_run_columns(
    job: PredictionJob, columns: dict[str, pa.Array], names: dict[str, str]
) -> list[str]:
    """Return notes on a run's `columns`. They and their full `names` are keyed by suffix."""
    notes = []
    kind_counts = _count_values(columns["kind"], [HELD_OUT, IN_SAMPLE])
    if in_sample_count := kind_counts[IN_SAMPLE]:
        notes.append(
            f"The run was trained on {in_sample_count:,} of these rows, which have no held-out prediction. "
            f"To judge its accuracy, exclude the rows where {names['kind']} is '{IN_SAMPLE}'."
        )
    if held_out_count := kind_counts[HELD_OUT]:
        notes.append(
            f"{held_out_count:,} of the run's labelled rows have their held-out prediction: "
            f"{names['kind']} is '{HELD_OUT}'."
        )
    novel_count = columns["novel"].true_count
    if novel_count > max(_NOVEL_NOTE_FRACTION * len(columns["novel"]), 2):
        notes.append(
            f"{novel_count:,} of {len(columns['novel']):,} rows are unlike the training rows "
            f"({names['novel']}). Their predictions are less reliable."
        )
    conformal_suffix = "set" if job.classes else "low"
    if columns[conformal_suffix].null_count:
        notes.append(
            f"{names[conformal_suffix]} is null: the run has too few held-out predictions for --coverage. "
            "If it is a copy, apply it again with --run-store."
        )
    return notes


def _count_values(values: pa.Array, names: Sequence[Any]) -> dict[str, int]:
    """Return the number of `values` that equal each of `names`, keyed by the name as text."""
    if not names:
        return {}
    counts = {entry["values"]: entry["counts"] for entry in values.value_counts().to_pylist()}
    return {str(name): counts.get(name, 0) for name in names}


def _copy_run(source_store: Store, source_name: str, store: Store, name: str, table: str) -> None:
    """Copy a run's record, weights and statistics, but no rows, so that `source_store` is not needed."""
    check_run_name(store, name, overwrite=True)
    if name in list_run_names(store) and read_run_record(open_run(store, name)).copied_from is None:
        raise PlacelensError(f"This store has its own run {name!r}. Choose another --name.")
    source_run = open_run(source_store, source_name)
    copy = read_run_copy(source_store, source_run)
    if "rows" in source_run.list_tables():
        trained_indices = find_indices(
            source_run.read_table("rows", ["id"])["id"], store.scan_table(table, ["id"])[0]
        )
        copy.record["has_shared_ids"] = bool((trained_indices >= 0).any())
    save_run_copy(store, name, copy, overwrite=True)
