"""The `compare` operation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from placelens.store import Store
from placelens.store.database import align_rows
from placelens.store.runs import open_run
from placelens.training.features import encode_categories
from placelens.training.label_changes import describe_label_changes
from placelens.training.metrics import (
    GroupBootstrap,
    parse_stored_predictions,
    select_overall_metrics,
    summarize_metrics,
)
from placelens.training.run_record import read_run_record
from placelens.utils.arrays import find_indices
from placelens.utils.errors import PlacelensError
from placelens.utils.iteration import as_list


@dataclass(frozen=True)
class CompareResult:
    """The result of `compare`.

    Attributes
    ----------
    reference : str
        The first run, from which differences are measured.
    tested : int
        The number of rows or bags that every run tested.
    runs : list of dict
        For each run: its `name`, its metrics, their `intervals`, and its paired `difference` from the
        reference, which has the same metrics and `intervals`. The reference's `difference` is None.
    notes : list of str
        Warnings about the comparison.
    """

    reference: str
    tested: int
    runs: list[dict[str, Any]]
    notes: list[str]


def compare(store: Store, runs: str | Sequence[str], *more: str) -> CompareResult:
    """Compare runs on the rows or bags that all of them tested, with paired bootstrap intervals.

    Parameters
    ----------
    store : Store
        The store that has the runs.
    runs : str or sequence of str
        The names of the runs. The first is the reference. All must have the same table, labels and classes.
    *more : str
        Further run names. There must be at least two distinct names in total.

    Returns
    -------
    CompareResult
        Each run's metrics, and its difference from the reference.

    Examples
    --------
    >>> store = placelens.open("my-store")
    >>> result = placelens.compare(store, "dish", "fused")
    >>> low, high = result.runs[1]["difference"]["intervals"]["accuracy"]
    """
    names = list(dict.fromkeys([*as_list(runs), *more]))
    if len(names) < 2:
        raise PlacelensError("Name two different runs or more to compare.")
    stored_runs = [open_run(store, name) for name in names]
    records = [read_run_record(run) for run in stored_runs]
    tables = [run.read_table("predictions") for run in stored_runs]
    classes = records[0].classes
    if len({(record.task.table, bool(record.task.bag)) for record in records}) > 1:
        raise PlacelensError(
            "These runs predict for different tables or bags, so their rows cannot be paired."
        )
    if any(record.classes != classes for record in records):
        raise PlacelensError("These runs have different classes, so their metrics cannot be compared.")

    common_ids = tables[0]["id"].combine_chunks()
    for table in tables[1:]:
        common_ids = common_ids.filter(find_indices(common_ids, table["id"]) >= 0)
    if len(common_ids) < 2:
        raise PlacelensError(f"These runs tested different rows. Train them with --split same:{names[0]}.")
    notes = []
    if any(len(table) > len(common_ids) for table in tables):
        notes.append(f"Only the {len(common_ids):,} rows or bags that every run tested are compared.")
    tables = [align_rows(table, common_ids) for table in tables]
    if not all(table["label"].equals(tables[0]["label"]) for table in tables):
        raise PlacelensError("These runs have different labels for the same rows. Train them on one label.")
    if not all(table["fold"].equals(tables[0]["fold"]) for table in tables):
        notes.append(f"The runs' folds differ, which is part of any difference. Use --split same:{names[0]}.")
    for name, record in zip(names, records, strict=True):
        if record.forgotten_row_count is not None:
            notes.append(f"Run {name} has lost rows to `forget`.")
        notes += describe_label_changes(store, name)
    weights = parse_stored_predictions(tables[0], classes).weights
    if len({record.task.weight for record in records}) > 1:
        weighting = "unweighted" if weights is None else f"weighted by {records[0].task.weight}"
        notes.append(f"The runs' sample weights differ. All metrics are {weighting}, as in run {names[0]}.")

    # The coarsest grouping gives the most conservative interval.
    bootstrap = GroupBootstrap(min((encode_categories(table["group"])[0] for table in tables), key=np.max))
    positive_class = records[0].positive_class
    positive_index = None if positive_class is None else classes.index(positive_class)
    samples_by_run = {}
    for name, table in zip(names, tables, strict=True):
        predictions = replace(parse_stored_predictions(table, classes), weights=weights)
        samples = bootstrap.score_predictions(predictions, positive_index)
        samples_by_run[name] = select_overall_metrics(samples)

    reference = names[0]
    summaries = []
    for name, samples in samples_by_run.items():
        difference = None
        if name != reference:
            differences = {metric: samples[metric] - samples_by_run[reference][metric] for metric in samples}
            difference = summarize_metrics(differences, bootstrap)
        summaries.append({"name": name, **summarize_metrics(samples, bootstrap), "difference": difference})
    return CompareResult(reference=reference, tested=len(common_ids), runs=summaries, notes=notes)
