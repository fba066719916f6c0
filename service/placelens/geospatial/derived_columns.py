"""The stored definition of a derived column, and its computation."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, Self

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.column_types import as_numbers
from placelens.formats.dates import as_timestamps
from placelens.formats.text_columns import as_text
from placelens.geospatial.rules import BoundRule, Check
from placelens.query.computed_columns import DependencyReader
from placelens.query.expressions import find_referenced_tables, run_queries, to_derived_column
from placelens.query.incremental import update_changed_rows
from placelens.query.row_dependence import is_row_wise
from placelens.store import ComputedColumns, Store
from placelens.store.numeric_text import (
    NumericText,
    NumericTextError,
    describe_numeric_text,
    reject_ordered_numeric_text,
)
from placelens.store.sql import find_referenced_columns
from placelens.store.sql_syntax import parse_sql
from placelens.store.table import VersionNotFoundError
from placelens.utils.errors import PlacelensError, format_list, summarize_error

_MAX_COUNTED_VALUES = 12
_MAX_CHECK_VALUES = 13  # one more than `format_list` shows, so that it marks the truncation


@dataclass(frozen=True)
class DerivedColumnDefinition:
    """How to compute a derived column."""

    column: str
    expression: str  # as the user gave it: SQL, a rule's name or a path
    where: str | None
    rule: BoundRule

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        rule = BoundRule(
            query=value["query"],
            tables=value["tables"],
            checks=[Check.model_validate(check) for check in value["checks"]],
            column_kinds=value["kinds"],
        )
        return cls(value["column"], value["expression"], value["where"], rule)

    def to_json(self) -> dict[str, Any]:
        """Returns the stored form, whose keys are part of the store format."""
        return {
            "verb": "derive",
            "column": self.column,
            "expression": self.expression,
            "where": self.where,
            "query": self.rule.query,
            "tables": self.rule.tables,
            "checks": [check.model_dump() for check in self.rule.checks],
            "kinds": self.rule.column_kinds,
        }


class DerivedRows(NamedTuple):
    """The rows of the table that the query read, and its result as `id` and the derived column."""

    inputs: pa.Table
    outputs: pa.Table


def get_derived_table_name(column: str) -> str:
    """Returns the name of the computed column group that holds the derived `column`."""
    return f"derive-{column.casefold()}"


def recompute_derived_column(store: Store, computed: ComputedColumns) -> None:
    """Recomputes a stale derived column from its stored definition."""
    try:
        _recompute_rows(store, computed)
    except VersionNotFoundError:
        raise
    except PlacelensError as error:
        raise PlacelensError(
            f"Column {computed.columns[0]!r} of {computed.table!r} cannot be brought up to date. "
            f"Derive it again, or remove it with derive --drop.\n{error}"
        ) from error


def _recompute_rows(store: Store, computed: ComputedColumns) -> None:
    table = computed.table
    definition = DerivedColumnDefinition.from_json(computed.definition)
    reader = DependencyReader(store, computed)

    def compute_rows(ids: pa.Array) -> pa.Table:
        return compute_derived_column(DependencyReader(store, computed, ids), table, definition, []).outputs

    columns = find_referenced_columns(definition.rule.query, reader.list_readable_columns(table))
    if _can_update_by_row(store, table, definition) and update_changed_rows(
        store, computed, compute_rows, columns=columns, where=definition.where
    ):
        return
    rows = compute_derived_column(reader, table, definition, notes=[])
    reader.save_columns(table, computed.name, rows.outputs, computed.definition)


def _can_update_by_row(store: Store, table: str, definition: DerivedColumnDefinition) -> bool:
    """Returns whether a row's value can be computed without reading the other rows of `table`."""
    rule = definition.rule
    if rule.checks or not is_row_wise(rule.query, table, definition.where):
        return False
    # How text is parsed as numbers or dates is inferred from the whole column.
    return not store.has_text_column(table, rule.column_kinds)


def compute_derived_column(
    reader: DependencyReader, table: str, definition: DerivedColumnDefinition, notes: list[str]
) -> DerivedRows:
    """Runs the checks and the query of `definition` on `table`. A check that finds rows adds a note."""
    rule = definition.rule
    queries = [*(check.sql for check in rule.checks), rule.query]
    sql = "\n".join(queries)
    referenced_tables = find_referenced_tables(queries).intersection(reader.store.list_table_names())
    tables = {}
    for name in {table, *rule.tables, *referenced_tables}:
        columns = dict.fromkeys(["id", *find_referenced_columns(sql, reader.list_readable_columns(name))])
        tables[name] = reader.read_columns(name, list(columns), definition.where if name == table else None)
    try:
        tables[table] = _parse_typed_columns(tables[table], rule.column_kinds)
        for name, rows in tables.items():
            describe_column = cache(partial(_describe_column, reader.store, name))
            reject_ordered_numeric_text(parse_sql(rule.query), rows.schema, describe_column)
        *check_results, result = run_queries(queries, tables)
    except NumericTextError:
        raise
    except (duckdb.Error, PlacelensError) as error:
        reason = summarize_error(error)
        readable_columns = reader.list_readable_columns(table)
        downstream_columns = set(reader.store.list_columns(table)).difference(readable_columns)
        if find_referenced_columns(reason, downstream_columns):
            hint = "It would be computed from itself."
        else:
            hint = f"{table!r} has: {format_list(readable_columns, 30)}."
        raise PlacelensError(f"Cannot derive {definition.column!r}: {reason}\n{hint}") from error
    for check, violations in zip(rule.checks, check_results, strict=True):
        if len(violations):
            message = check.message.replace("{}", format_list(violations[0][:_MAX_CHECK_VALUES].to_pylist()))
            if check.stop:
                raise PlacelensError(message)
            notes.append(message)
    return DerivedRows(tables[table], to_derived_column(result, definition.column))


def _describe_column(store: Store, table: str, column: str) -> NumericText | None:
    return describe_numeric_text(store.scan_table(table, [column])[0])


def _parse_typed_columns(rows: pa.Table, column_kinds: Mapping[str, str]) -> pa.Table:
    """Converts each column of `column_kinds` to timestamps ("date") or numbers ("number")."""
    for name, kind in column_kinds.items():
        if name in rows.column_names:
            convert = as_timestamps if kind == "date" else as_numbers
            rows = rows.set_column(rows.column_names.index(name), name, convert(name, rows[name]))
    return rows


def describe_null_inputs(inputs: pa.Table, values: pa.ChunkedArray) -> list[str]:
    """Returns a note for each input column that is null in rows that have a derived value.

    `CASE ... ELSE 0` turns missing data into a negative label. That may be intended, so it is not an error.
    """
    notes = []
    for name in inputs.column_names:
        if not inputs[name].null_count:
            continue
        if count := pc.sum(pc.and_(inputs[name].is_null(), values.is_valid())).as_py():
            notes.append(f"{count:,} rows have no {name!r} and still got a value. Check that this is meant.")
    return notes


def count_values(values: pa.ChunkedArray) -> dict[str, int]:
    """Returns the row count of each value, as text, or {} if the values are many, nested or binary."""
    if pa.types.is_nested(values.type) or values.type == pa.binary():
        return {}
    counts = values.drop_null().value_counts()
    if len(counts) > _MAX_COUNTED_VALUES:
        return {}
    return dict(sorted(zip(as_text(counts.field(0)).to_pylist(), counts.field(1).to_pylist(), strict=True)))
