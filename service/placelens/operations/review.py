"""The `review` operation."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from placelens.analysis.audit import Audit, compute_audit, describe_audit
from placelens.analysis.label_errors import rank_label_errors
from placelens.formats.text_columns import as_text
from placelens.operations import _review_queues
from placelens.operations._label_events import record_draws
from placelens.operations.declaration import guard_writes
from placelens.query.label_history import LabelHistory, resolve_label_column
from placelens.retrieval.read_cache import get_table_columns
from placelens.store import Store
from placelens.store.reservations import Reservations
from placelens.training.label_changes import describe_label_changes
from placelens.training.run_cache import CachedRun, get_cached_run
from placelens.utils.class_names import unify_class_names
from placelens.utils.errors import PlacelensError, format_list
from placelens.utils.progress import ProgressCallback, discard_progress

DEFAULT_POOL_SIZE = 100_000  # takes about a second to score
DEFAULT_RESERVE_MINUTES = 480
MAX_RESERVE_MINUTES = 30 * 24 * 60
_QUEUES = ("uncertain", "errors", "random", "reviewed", "audited")
_LABELLED_QUEUES = ("reviewed", "audited")
_MAX_QUEUE_ROWS = 100_000
_MAX_CONCURRENT_REVIEWERS = 16  # each gets a full queue, even if all request one at the same moment


@dataclass(frozen=True)
class ReviewResult:
    """The result of `review`.

    Attributes
    ----------
    run : str
        The name of the run.
    table : str
        The table that has the rows.
    column : str
        The label column, to pass to `label`.
    queue : str
        The queue that was requested.
    classes : list
        The run's classes, followed by any others that reviewers have used.
    rows : pyarrow.Table
        The rows to label: `id`, and for pairs `before_id` and `after_id`. The uncertain queue adds
        `prediction`, `confidence` and `kind`, as in `predict`, and the row's current `label` if the column
        exists. The errors queue adds `label`, `prediction`, `confidence` and `label_probability`, as in
        `find_label_errors`. The reviewed and audited queues add `label` as text, `by` and `at`; and
        `replaced`, `earlier_label` and `earlier_by`, for the last different label that the row had.
    reviewed : int
        The number of rows with a reviewed label that is used for training.
    audit : Audit
        The run's accuracy on the random sample so far.
    notes : list of str
        Warnings about the queue and the audit.
    total : int or None
        For the reviewed and audited queues, the number of rows before `offset` and `k` apply.
    """

    run: str
    table: str
    column: str
    queue: str
    classes: list[Any]
    rows: pa.Table
    reviewed: int
    audit: Audit
    notes: list[str]
    total: int | None


@guard_writes
def review(
    store: Store,
    run: str,
    *,
    queue: str = "uncertain",
    k: int = 24,
    table: str | None = None,
    where: str | None = None,
    pool: int = DEFAULT_POOL_SIZE,
    by: str | None = None,
    reserve_minutes: float = DEFAULT_RESERVE_MINUTES,
    offset: int = 0,
    label: str | None = None,
    progress: ProgressCallback = discard_progress,
) -> ReviewResult:
    """Select the next rows to label, and report the run's accuracy on the random sample so far.

    Record the labels with `label`. `retrain` then trains on all but those of the random queue.

    Parameters
    ----------
    store : Store
        The store that has the run.
    run : str
        The run to review. It must classify single rows or pairs, not bags.
    queue : {"uncertain", "errors", "random", "reviewed", "audited"}, default "uncertain"
        "uncertain" selects the rows with the lowest confidence, and "errors" those that are most likely
        mislabelled. "random" draws from the whole table for the audit, records the draw, and hides the
        predictions. "reviewed" and "audited" list the rows that have a training label or an audit label,
        newest first.
    k : int, default 24
        The number of rows, from 0 to 100,000. With 0, only the audit is computed.
    table : str, optional
        By default the run's table. The random and audited queues also take another table.
    where : str, optional
        An SQL predicate that restricts any queue but the random one.
    pool : int, default 100,000
        The number of randomly selected rows that the uncertain queue scores. 0 scores all rows.
    by : str, optional
        The reviewer's name. The rows are reserved under it, so that other reviewers get different rows.
        Rows that others have reserved are skipped even without a name.
    reserve_minutes : float, default 480
        How long the reservation lasts. 0 releases the rows.
    offset : int, default 0
        The number of rows to skip in the reviewed or audited queue.
    label : str, optional
        Restricts the reviewed or audited queue to this class.
    progress : callable, optional
        Called as ``progress(stage, completed, total)``.

    Returns
    -------
    ReviewResult
        The rows to label, and the audit.

    Examples
    --------
    >>> store = placelens.open("my-store")
    >>> ids = placelens.review(store, "dish", k=10).rows["id"].to_pylist()
    >>> result = placelens.label(store, "dish", {ids[0]: "chai"}, queue="uncertain", run="dish")
    """
    _validate_options(
        queue=queue, k=k, where=where, pool=pool, offset=offset, label=label, reserve_minutes=reserve_minutes
    )
    cached_run = get_reviewable_run(store, run, table)
    task = cached_run.parsed_record.task
    if queue not in ("random", "audited") and not cached_run.is_training_table:
        raise PlacelensError(
            f"Run {run!r} learns from table {task.table!r}, so another can only audit it. Use --queue random."
        )
    table = cached_run.table
    column = resolve_label_column(store, table, task.label)
    history = LabelHistory.from_store(store, table, column)

    # Everything that can reject the run or the table comes before the first write.
    audit = compute_audit(store, cached_run, history)
    notes = [*describe_audit(audit), *describe_label_changes(store, run)]
    class_names = as_text(pa.array(cached_run.classes)).to_pylist()
    used_labels = unify_class_names(pa.array(history.list_used_labels(), pa.string()), class_names)
    new_classes = sorted(set(used_labels.to_pylist()) - {None, *class_names})

    total = None
    if queue in _LABELLED_QUEUES:
        rows = _review_queues.list_labelled_rows(
            store,
            table,
            history,
            class_names + new_classes,
            is_audit=queue == "audited",
            where=where,
            label=label,
        )
        total = len(rows)
        rows = cached_run.add_pair_ids(store, rows[offset : offset + k])
    else:
        reservations = Reservations.from_store(store, table, column)
        holders = reservations.read_holders() if k else {}
        candidate_count = len(holders) + k * (_MAX_CONCURRENT_REVIEWERS if by else 1)
        if queue == "random":
            rows = _review_queues.select_random_rows(store, cached_run, history, candidate_count)
        elif queue == "errors":
            ranking = rank_label_errors(store, run, candidate_count, where)
            rows = ranking.rows
            notes += ranking.notes
        else:
            rows = _review_queues.select_uncertain_rows(
                store,
                cached_run,
                history,
                row_count=candidate_count,
                where=where,
                pool_size=pool,
                notes=notes,
                progress=progress,
            )
        if held_count := sum(holders.get(row_id, by) != by for row_id in rows["id"][:k].to_pylist()):
            notes.append(f"Skipped {held_count:,} rows that another reviewer has reserved.")
        rows = cached_run.add_pair_ids(store, rows)
        rows = _review_queues.take_available_rows(rows, k, reservations, by, 60 * reserve_minutes)
        if queue == "random":
            rows = _draw_rows(store, cached_run, history, rows, reservations, by)
    return ReviewResult(
        run=run,
        table=table,
        column=column,
        queue=queue,
        classes=cached_run.classes + new_classes,
        rows=rows,
        reviewed=len(history.training_labels),
        audit=audit,
        notes=notes,
        total=total,
    )


@guard_writes
def renew_reservations(
    store: Store, column: str, ids: list[str], *, table: str, by: str, minutes: float
) -> list[str]:
    """Reserve `ids` for `by` for `minutes`, or with 0 release them. Return those that others hold."""
    row_indices = get_table_columns(store, table, []).snapshot.find_row_indices(ids)
    stored_ids = [row_id for row_id, index in zip(ids, row_indices, strict=True) if index >= 0]
    reservations = Reservations.from_store(store, table, resolve_label_column(store, table, column))
    reservations.reserve_rows(stored_ids, by, 60 * minutes)
    holders = reservations.read_holders()
    return [row_id for row_id in ids if holders.get(row_id, by) != by]


def get_reviewable_run(store: Store, run: str, table: str | None = None) -> CachedRun:
    """Return the cached run. Raise `PlacelensError` if it was trained on bags or is a regression."""
    cached_run = get_cached_run(store, run, table)
    if cached_run.bag or not cached_run.classes:
        reason = f"labels whole bags of {cached_run.bag}" if cached_run.bag else "predicts a number"
        raise PlacelensError(f"Review is for runs that give each row a class, and {run!r} {reason}.")
    return cached_run


def _validate_options(
    *,
    queue: str,
    k: int,
    where: str | None,
    pool: int,
    offset: int,
    label: str | None,
    reserve_minutes: float,
) -> None:
    if queue not in _QUEUES:
        raise PlacelensError(f"--queue is one of {format_list(_QUEUES)}, not {queue!r}.")
    if not 0 <= k <= _MAX_QUEUE_ROWS or pool < 0 or offset < 0:
        raise PlacelensError(f"-k is from 0 to {_MAX_QUEUE_ROWS:,}, and --pool and --offset are 0 or more.")
    if not 0 <= reserve_minutes <= MAX_RESERVE_MINUTES:
        raise PlacelensError(
            f"--reserve-minutes is from 0 to {MAX_RESERVE_MINUTES:,}, not {reserve_minutes}."
        )
    if queue == "random" and where:
        raise PlacelensError(
            "--queue random samples the whole table, so it takes no filter. Leave out --where."
        )
    if queue not in _LABELLED_QUEUES and (offset or label is not None):
        raise PlacelensError("--offset and --label apply only to --queue reviewed and --queue audited.")


def _draw_rows(
    store: Store,
    run: CachedRun,
    history: LabelHistory,
    rows: pa.Table,
    reservations: Reservations,
    reviewer: str | None,
) -> pa.Table:
    """Record the draw of `rows`, and return them without `rank`. After an error they are released."""
    ranks = dict(zip(rows["id"].to_pylist(), rows["rank"].to_pylist(), strict=True))
    population = len(get_table_columns(store, run.table, []).snapshot.ids)
    try:
        record_draws(store, run.table, history, ranks, run=run.name, population=population)
    except PlacelensError:
        if reviewer:
            reservations.reserve_rows(list(ranks), reviewer, 0)
        raise
    return rows.drop_columns("rank")
