"""The public `derive` function."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from placelens.geospatial.derived_columns import (
    DerivedColumnDefinition,
    compute_derived_column,
    count_values,
    describe_null_inputs,
    get_derived_table_name,
)
from placelens.geospatial.joined_aggregates import reject_weighted_aggregates
from placelens.geospatial.rules import BoundRule, bind_rule, is_rule, list_rule_names, load_rule
from placelens.operations.declaration import Inputs, declare_inputs, guard_writes
from placelens.query.computed_columns import DependencyReader, find_computed_columns, remove_computed_columns
from placelens.query.expressions import build_expression_query
from placelens.store import Store
from placelens.store.database import align_rows
from placelens.store.names import find_column, sanitize_column_name
from placelens.utils.errors import PlacelensError, format_list


@dataclass(frozen=True)
class DeriveResult:
    """The result of `derive`. After a drop, the counts are zero.

    Attributes
    ----------
    column : str
        The name of the derived column.
    rows : int
        The number of rows that pass `where`.
    missing : int
        The number of those rows whose value is null.
    counts : dict of str to int
        The number of rows with each value. Empty if there are more than 12 distinct values.
    notes : list of str
        Non-fatal messages, such as the findings of a rule's checks.
    """

    column: str
    rows: int
    missing: int
    counts: dict[str, int]
    notes: list[str] = field(default_factory=list)


@declare_inputs(Inputs(tracking="self"))
@guard_writes
def derive(
    store: Store,
    table: str,
    column: str,
    expression: str | os.PathLike[str] | None = None,
    *,
    settings: Mapping[str, object] | None = None,
    where: str | None = None,
    drop: bool = False,
) -> DeriveResult:
    """Compute a column from a SQL expression or a label rule.

    The column is recomputed when its inputs change. Deriving it again replaces its definition.

    Parameters
    ----------
    store : Store
        The store that holds `table`.
    table : str
        The table that receives the column.
    column : str
        The name of the column. It cannot start with an underscore, or contain a dot or a backtick.
    expression : str or path-like, optional
        A SQL expression, the name of a rule ("atlas", "conversions", "gentrification" or "permits"), or
        the path of a rule's .toml file. Required unless `drop` is true. An aggregate that would count a
        joined row, such as a tract, once for each of its photos is refused.
    settings : mapping of str to object, optional
        Values for the rule's settings, such as column names or SQL expressions. Only for rules.
    where : str, optional
        A SQL predicate that limits the rows, for aggregates too. Other rows get a null.
    drop : bool, default False
        Remove the derived column instead.

    Returns
    -------
    DeriveResult
        Counts of the rows and of their values.

    Examples
    --------
    >>> result = placelens.derive(store, "tracts", "low_income", "income < median(income)")
    >>> result = placelens.derive(store, "atlas", "low_access", "atlas")
    """
    group_name = get_derived_table_name(column)
    if drop:
        remove_computed_columns(store, table, group_name, f"derived column {column!r}")
        return DeriveResult(column, rows=0, missing=0, counts={})
    previous = find_computed_columns(store, table, group_name)
    reader = DependencyReader(store, previous)
    valid_name = sanitize_column_name(column.strip())
    if column != valid_name:
        raise PlacelensError(f"A column's name cannot be {column!r}. Try {valid_name!r}.")
    if find_column(column, store.list_columns(table)) and previous is None:
        raise PlacelensError(f"Table {table!r} already has {column!r}. Choose another name.")
    expression = os.fspath(expression or "").strip()
    if not expression:
        raise PlacelensError(f"Give a SQL expression, or one of the rules: {format_list(list_rule_names())}.")

    notes: list[str] = []
    uses_rule = is_rule(expression)
    if uses_rule:
        rule = load_rule(expression)
        if rule.per_area and store.table(table).has_photos:
            raise PlacelensError(
                "This rule compares tracts, and a table of photos would count a tract once for each photo. "
                "Derive it on the table of tracts, then join that."
            )
        bound_rule = bind_rule(rule, table, reader.list_readable_columns(table), settings or {}, notes)
    elif settings:
        raise PlacelensError(
            f"--set is for rules, and {expression!r} is none of: {format_list(list_rule_names())}."
        )
    else:
        bound_rule = BoundRule(build_expression_query(expression, table))
        reject_weighted_aggregates(reader, table, column, expression)
    definition = DerivedColumnDefinition(column, expression, where, bound_rule)
    inputs, outputs = compute_derived_column(reader, table, definition, notes)
    reader.save_columns(table, group_name, outputs, definition.to_json())

    values = align_rows(outputs, inputs["id"])[column]
    if not uses_rule:
        notes += describe_null_inputs(inputs, values)
    return DeriveResult(
        column, rows=len(values), missing=values.null_count, counts=count_values(values), notes=notes
    )
