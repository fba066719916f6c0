"""Detects covariates that are group means of the label, and so contain each test row's own label."""

from collections.abc import Iterator

from placelens.query.label_history import resolve_label_column
from placelens.store import Store
from placelens.store.names import find_column
from placelens.store.sql import find_referenced_columns
from placelens.training.task import Task
from placelens.utils.errors import PlacelensError


def reject_aggregated_label(store: Store, task: Task) -> None:
    """Raises if a covariate of `task` is joined or derived from an aggregate of its label."""
    if not (task.covariates and any(map(store.is_computed_table, store.list_table_names()))):
        return
    label = resolve_label_column(store, task.table, task.label)
    for covariate in task.covariates:
        for table, column in _iterate_averaged_columns(store, task.table, covariate, set()):
            if table == task.table and resolve_label_column(store, table, column) == label:
                raise PlacelensError(
                    f"Covariate {covariate!r} is computed from means of the label {column!r}, which include "
                    "the test rows' labels. Leave it out of --covariates."
                )


def _iterate_averaged_columns(
    store: Store, table: str, column: str, visited: set[tuple[str, str]]
) -> Iterator[tuple[str, str]]:
    """Yields each (table, column) whose means `column` is joined or derived from."""
    if (table, column) in visited or table not in store.list_table_names():
        return
    visited.add((table, column))
    for computed in store.list_computed_columns(table):
        if (name := find_column(column, computed.columns)) is None:
            continue
        definition = computed.definition
        sources: list[tuple[str, str]] = []
        if definition["verb"] == "aggregate":
            averaged_column = name.rpartition("_")[0]
            sources = [
                (definition["table"], source) for source in definition["columns"] if source == averaged_column
            ]
            yield from sources
        elif definition["verb"] == "join":
            sources = [
                (definition["other"], source) for source, copy in definition["copied"].items() if copy == name
            ]
        elif definition["verb"] == "derive":
            referenced_columns = find_referenced_columns(definition["query"], store.list_columns(table))
            sources = [(table, source) for source in referenced_columns]
        for source_table, source_column in sources:
            yield from _iterate_averaged_columns(store, source_table, source_column, visited)
