"""The public `find_label_errors` function."""

import os
from dataclasses import dataclass, field

import pyarrow as pa

from placelens.analysis.label_errors import rank_label_errors
from placelens.formats.writers import ExportData, get_writer, write_export
from placelens.operations.declaration import Inputs, declare_inputs
from placelens.store import Store
from placelens.store.database import align_rows
from placelens.store.pair_tables import PAIR_ID_COLUMNS
from placelens.store.runs import open_run
from placelens.training.label_changes import describe_label_changes
from placelens.training.run_record import read_run_record
from placelens.utils.errors import PlacelensError
from placelens.utils.uris import canonicalize_location


@dataclass(frozen=True)
class LabelErrorsResult:
    """The result of `find_label_errors`.

    Attributes
    ----------
    run : str
        The name of the run.
    table : str
        The table that has the rows.
    column : str
        The label column.
    rows : pyarrow.Table
        The most suspect rows first: `id`, `label` and the held-out `prediction`. A classifier adds the
        prediction's `confidence` and `label_probability`, and a regression the `residual`. Photos also have
        `uri`, and pairs `before_id` and `after_id`.
    ranked : int
        The number of rows that were ranked.
    disagreements : int or None
        The number of those whose prediction differs from their label. None for a regression.
    notes : list of str
        Non-fatal messages, such as rows that could not be ranked.
    """

    run: str
    table: str
    column: str
    rows: pa.Table
    ranked: int
    disagreements: int | None
    notes: list[str] = field(default_factory=list)


@declare_inputs(Inputs(tracking="columns"))
def find_label_errors(
    store: Store,
    run: str,
    *,
    k: int = 50,
    where: str | None = None,
    out: str | os.PathLike[str] | None = None,
) -> LabelErrorsResult:
    """List the rows that are most likely mislabelled, according to a run's held-out predictions.

    Classes are ranked by the probability of the row's label divided by that of the likeliest other class,
    and numbers by the size of the residual. Rows that were reviewed or drawn for the audit are left out.

    Parameters
    ----------
    store : Store
        The store that has the run.
    run : str
        The run whose labels to check. For a run with bags, each `id` is a bag.
    k : int, default 50
        The maximum number of rows to return.
    where : str, optional
        A SQL predicate on the run's table that limits the rows.
    out : str or path-like, optional
        A .csv or .parquet file to write the rows to.

    Returns
    -------
    LabelErrorsResult
        The rows, most likely mislabelled first.

    Examples
    --------
    >>> suspects = placelens.find_label_errors(store, "dish", k=20).rows
    >>> result = placelens.label(store, "dish", {suspects["id"][0].as_py(): "chai"}, queue="errors")
    """
    if k < 1:
        raise PlacelensError(f"-k is the number of rows to list, at least 1, not {k}.")
    writer = None if out is None else get_writer(os.fspath(out))
    ranking = rank_label_errors(store, run, k, where)
    task = read_run_record(open_run(store, run)).task
    rows = ranking.rows
    notes = list(ranking.notes)
    if task.bag:  # a bag's label is the one that the run was trained on
        notes += describe_label_changes(store, run)
    else:
        table = store.table(task.table)
        names = [name for name in ("uri", *PAIR_ID_COLUMNS) if name in table.schema.names]
        sources = align_rows(table.read(["id", *names], keys=rows["id"].combine_chunks()), rows["id"])
        for name in names:
            rows = rows.append_column(name, sources[name])
    if out is not None and writer is not None:
        write_export(ExportData("label_errors", rows, [rows]), canonicalize_location(out), writer)
    return LabelErrorsResult(
        run=run,
        table=task.table,
        column=task.label,
        rows=rows,
        ranked=ranking.ranked_count,
        disagreements=ranking.disagreement_count,
        notes=notes,
    )
