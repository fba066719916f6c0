"""The `retrain` operation."""

import itertools
import re
from dataclasses import replace
from typing import Any

import pyarrow as pa

from placelens.operations.declaration import guard_writes
from placelens.operations.review import get_reviewable_run
from placelens.operations.train import train
from placelens.query.label_history import LabelHistory, resolve_label_column
from placelens.query.scan import scan
from placelens.store import Store
from placelens.store.runs import list_run_names
from placelens.training.decision_rule import get_decision_rule
from placelens.training.hyperparameters import GRADIENT_SETTINGS, resolve_hyperparameters
from placelens.training.run_record import RunRecord
from placelens.training.run_report import RunReport
from placelens.utils.errors import PlacelensError
from placelens.utils.progress import ProgressCallback, discard_progress


@guard_writes
def retrain(
    store: Store, run: str, *, name: str | None = None, progress: ProgressCallback = discard_progress
) -> RunReport:
    """Train a new run with the options of an existing one, on the reviewed labels.

    The existing run is kept. Training runs in this process, and a tuned encoder is not tuned again.

    Parameters
    ----------
    store : Store
        The store that has the run and the labels that `label` recorded.
    run : str
        The run whose options are reused. It must classify single rows or pairs, not bags.
    name : str, optional
        The name of the new run. By default the first unused one of RUN-r2, RUN-r3 and so on.
    progress : callable, optional
        Called as ``progress(stage, completed, total)``.

    Returns
    -------
    RunReport
        The report of the new run.

    Examples
    --------
    >>> store = placelens.open("my-store")
    >>> result = placelens.label(store, "dish", "corrections.csv")
    >>> placelens.retrain(store, "dish").name
    'dish-r2'
    """
    cached_run = get_reviewable_run(store, run)
    record = cached_run.parsed_record
    table = cached_run.table
    column = resolve_label_column(store, table, record.task.label)
    labels = LabelHistory.from_store(store, table, column).training_labels
    if not labels:
        raise PlacelensError(
            f"No label of {column} has been reviewed, other than in the random sample, which never trains. "
            "Label some of the least certain rows first."
        )
    where = record.task.where and _rewrite_filter_to_reviewed(record.task.where, column)
    encoders = None
    if not record.from_run:
        encoders = [vector_set.name for vector_set in cached_run.get_inputs(store).vector_sets]
    has_same_classes = set(labels.values()) <= {None, *map(str, record.classes)}
    report = train(
        store,
        label=f"{column}_reviewed",
        name=name or _generate_run_name(store, run),
        table=table,
        where=where,
        encoder=encoders,
        from_run=record.from_run or None,
        covariates=record.task.covariates,
        weight=record.task.weight,
        label_unit=record.task.label_unit,
        kind="classes",
        positive=record.positive_class if has_same_classes else None,
        difference=record.task.difference,
        split=":".join(filter(None, [record.split.kind, record.split.argument])),
        folds=max(record.split.fold_count, 2),
        test_share=record.split.test_share,
        block_metres=record.split.block_metres,
        buffer_metres=record.split.buffer_metres,
        by=record.subgroups["column"] if record.subgroups else None,
        seed=record.seed,
        ray=False,
        progress=progress,
        **_get_hyperparameter_overrides(record),
    )
    notes = [
        "Reviewed rows are harder than most, so compare rounds by the audit, not by their held-out figures."
    ]
    if where:
        matching_rows = scan(store, table, ["id"], where, ids=pa.array(labels, pa.string()))
        if excluded_count := len(labels) - len(matching_rows):
            notes.append(f"{excluded_count:,} reviewed rows do not pass the run's filter, and were left out.")
    return replace(report, notes=report.notes + notes)


def _rewrite_filter_to_reviewed(where: str, column: str) -> str:
    """Replace references to `column` in the SQL predicate `where` with COLUMN_reviewed.

    Otherwise a filter such as `dish IS NOT NULL` would exclude every newly labelled row.
    """
    escaped_name = re.escape(column)
    quoted_replacement = '"' + f"{column}_reviewed".replace('"', '""') + '"'
    # Matches the column, unless it is called as a function. Other quoted text is matched to skip over it.
    pattern = rf"""(?P<label>"{escaped_name}"|\b{escaped_name}\b(?!\s*\())|'[^']*'|"[^"]*\""""
    return re.sub(
        pattern, lambda match: quoted_replacement if match["label"] else match[0], where, flags=re.IGNORECASE
    )


def _generate_run_name(store: Store, run: str) -> str:
    """Return the first unused name of the form RUN-rN, for N from 2."""
    stem = re.sub(r"-r\d+$", "", run)
    existing_names = list_run_names(store)
    candidates = (f"{stem}-r{round_number}" for round_number in itertools.count(2))
    return next(name for name in candidates if name not in existing_names)


def _get_hyperparameter_overrides(record: RunRecord) -> dict[str, Any]:
    """Return the run's non-default hyperparameters. The defaults are recomputed for the new task size."""
    settings = record.settings | {"decision_rule": get_decision_rule(record.settings)}
    if record.tuning:  # its other hyperparameters were for training the encoder
        return {name: settings[name] for name in ("hidden", "class_weight", "decision_rule")}
    if settings.get("solver") == "direct":  # it computes its own `members`, and rejects an override
        settings = {name: value for name, value in settings.items() if name not in GRADIENT_SETTINGS}
    overrides: dict[str, Any] = {}
    for _ in range(2):  # an override can change other defaults, as `class_weight` does `decision_rule`
        resolved = resolve_hyperparameters(
            overrides,
            row_count=record.counts.row_count,
            unit_count=record.counts.unit_count,
            feature_dim=record.head_config.feature_dim,
            is_bagged=False,
            is_paired=record.inputs.paired,
        )
        overrides |= {name: value for name, value in settings.items() if value != getattr(resolved, name)}
    return overrides
