"""Removes forgotten rows from stored runs, with the values that only those rows had.

A run names values as well as ids: an owner can be a fold, a covariate's level, a subgroup or a class.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from placelens.store.database import Store
from placelens.store.runs import StoredRun, list_run_names, open_run, save_run
from placelens.store.sql import find_referenced_columns
from placelens.utils.arrays import exclude_values

REDACTED_PREFIX = "forgotten-"
_SCORE_PREFIX = "score_"
# Keys of `run.json` under which a string is one value of a column.
_VALUE_KEYS = ("levels", "level", "value")
_CLASS_KEYS = ("classes", "class", "positive", "excluded_classes.name")
# Keys under which a string is a sentence or SQL, in which values are quoted or listed.
_TEXT_KEYS = ("notes", "description", "where", "argument")
_LISTED_VALUE = re.compile(
    r"(?<=')(?:[^']|'')+(?=')|(?<=\")[^\"]+(?=\")"
    r"|(?<=[:,=] )[^\s'\"](?:(?![,:] |\. | and \d).)*?(?=,|\.?$|\. | and \d)"
)
_INEXACT_COMPARISON = re.compile(r"[<>~]|like\b|\bbetween\b|\w\(|'\d", re.IGNORECASE)
# Splits whose folds are named after a column's values.
_VALUE_SPLITS = ("leave-out", "column", "same")
_PERSON_COLUMN = re.compile(r"author|owner|user|creator|photographer|person|account", re.IGNORECASE)


def redact_value(value: str) -> str:
    """Returns the placeholder for `value`. A covariate's level can still be matched through it."""
    return REDACTED_PREFIX + hashlib.sha256(value.encode()).hexdigest()[:12]


def iterate_table_runs(store: Store, table: str) -> Iterator[StoredRun]:
    """Yields the runs that were trained on `table` in this store. A copied run has no rows."""
    for name in list_run_names(store):
        run = open_run(store, name)
        if run.read_record()["task"]["table"] == table and "rows" in run.list_tables():
            yield run


def remove_rows_from_runs(store: Store, table: str, ids: pa.Array, where: str = "") -> list[str]:
    """Removes the rows `ids` from every run of `table`, and returns the names of the runs that had any.

    Call it before the rows leave `table`. `where` is the predicate that selected them. Weights and metrics
    are unchanged, and the record's `forgotten_rows` counts the removed rows.
    """
    ids = ids.cast(pa.string())
    affected_runs = []
    for run in iterate_table_runs(store, table) if len(ids) else ():
        record = run.read_record()
        removed_count = pc.sum(pc.is_in(run.read_table("rows", ["id"])["id"], ids), min_count=0).as_py()
        redactor = _Redactor(store, record, ids, where, has_removed_rows=removed_count > 0)
        redacted_record = redactor.redact_record()
        if not removed_count and redacted_record == record:
            continue
        if removed_count:
            redacted_record["forgotten_rows"] = record.get("forgotten_rows", 0) + removed_count
            affected_runs.append(run.name)
        remaining_tables = _remove_rows({part: run.read_table(part) for part in run.list_tables()}, ids)
        redacted_tables = {part: redactor.redact_table(rows) for part, rows in remaining_tables.items()}
        save_run(store, run.name, redacted_record, run.read_weights(), redacted_tables, overwrite=True)
    return affected_runs


def _remove_rows(tables: Mapping[str, pa.Table], ids: pa.Array) -> dict[str, pa.Table]:
    """Returns a run's `tables` without the rows `ids`. A bag's prediction is removed with its last row."""
    rows = tables["rows"].filter(~pc.field("id").isin(ids))
    is_remaining_unit = pc.field("id").isin(rows["unit"].combine_chunks())
    return {
        part: table.filter(is_remaining_unit if part == "predictions" else ~pc.field("id").isin(ids))
        if "id" in table.column_names
        else table
        for part, table in tables.items()
    }


class _Redactor:
    """Replaces the values in a run that the rows `ids` had and that no other row of its table has."""

    def __init__(
        self, store: Store, record: dict[str, Any], ids: pa.Array, where: str, *, has_removed_rows: bool
    ) -> None:
        self._record = record
        task = record["task"]
        # Class names are the model's output, so they outlive their rows unless they are what was forgotten.
        redacts_classes = find_referenced_columns(where, [task["label"]]) or _PERSON_COLUMN.search(
            task["label"]
        )
        self._value_keys = {*_VALUE_KEYS, *(_CLASS_KEYS if redacts_classes else ())}
        if record["split"]["kind"] in _VALUE_SPLITS:
            self._value_keys.add("folds.name")

        columns = find_referenced_columns(
            json.dumps(record, ensure_ascii=False), store.list_columns(task["table"])
        )
        rows = store.scan_table(task["table"], ["id", *columns])
        forgotten_rows = rows.filter(pc.field("id").isin(ids))
        # A run that was saved while `forget` ran has rows whose values can no longer be read from the table.
        self._is_late = has_removed_rows and not len(forgotten_rows)
        candidates = pa.array(set(self._iterate_candidates(record)), pa.string())
        if not self._is_late:
            candidates = exclude_values(candidates, _find_absent_values(candidates, forgotten_rows))
        vanished = _find_absent_values(candidates, rows.filter(~pc.field("id").isin(ids))).to_pylist()
        self._placeholders = {
            value: redact_value(value) for value in vanished if not value.startswith(REDACTED_PREFIX)
        }
        self._class_placeholders = self._placeholders if redacts_classes else {}

    def redact_record(self) -> dict[str, Any]:
        record = self._redact(self._record)
        if merged_classes := (record.get("preparation") or {}).get("merged_classes"):
            record["preparation"]["merged_classes"] = {
                name: spellings
                for name, spellings in merged_classes.items()
                if name not in self._class_placeholders
            }
        return record

    def redact_table(self, rows: pa.Table) -> pa.Table:
        """Returns `rows` with redacted class names in its cells and in its `score_CLASS` column names."""
        for value, placeholder in self._class_placeholders.items():
            for name in {"label", "prediction"}.intersection(rows.column_names):
                if pa.types.is_string(rows[name].type):
                    redacted = pc.if_else(pc.equal(rows[name], value), placeholder, rows[name])
                    rows = rows.set_column(rows.column_names.index(name), name, redacted)
            if _SCORE_PREFIX + value in rows.column_names:
                rows = rows.rename_columns({_SCORE_PREFIX + value: _SCORE_PREFIX + placeholder})
        return rows

    def _holds_value(self, parent_key: str, key: str) -> bool:
        return key in self._value_keys or f"{parent_key}.{key}" in self._value_keys

    def _iterate_candidates(self, node: Any, parent_key: str = "", key: str = "") -> Iterator[str]:
        """Yields every string under `node` that may be a value of a column."""
        if isinstance(node, dict):
            for child_key, child in node.items():
                yield from self._iterate_candidates(child, key, child_key)
        elif isinstance(node, list):
            for child in node:
                yield from self._iterate_candidates(child, parent_key, key)
        elif isinstance(node, str) and self._holds_value(parent_key, key):
            yield node
        elif isinstance(node, str) and key in _TEXT_KEYS and (not self._is_late or _is_equality(key, node)):
            yield from (match.replace("''", "'") for match in _LISTED_VALUE.findall(node))

    def _redact(self, node: Any, parent_key: str = "", key: str = "") -> Any:
        if isinstance(node, dict):
            return {child_key: self._redact(child, key, child_key) for child_key, child in node.items()}
        if isinstance(node, list):
            return [self._redact(child, parent_key, key) for child in node]
        if isinstance(node, str) and self._holds_value(parent_key, key):
            return self._placeholders.get(node, node)
        if isinstance(node, str) and key in _TEXT_KEYS:
            if self._is_late and key == "notes" and ": " in node:
                node = node.partition(": ")[0] + "."  # the values that it lists cannot be checked
            return _LISTED_VALUE.sub(
                lambda match: self._placeholders.get(match[0].replace("''", "'"), match[0]), node
            )
        return node


def _is_equality(key: str, text: str) -> bool:
    """Returns whether `text` is SQL that only tests for equal values, so an absent one has no effect."""
    return key != "notes" and not _INEXACT_COMPARISON.search(text.replace("<>", "!="))


def _find_absent_values(values: pa.Array, rows: pa.Table) -> pa.Array:
    """Returns those of `values` that no text or integer column of `rows` has, ignoring case and padding."""

    def normalize(texts: pa.Array) -> pa.Array:
        return pc.utf8_lower(pc.utf8_trim_whitespace(texts))

    for column in rows.columns:
        if not len(values):
            break
        if pa.types.is_string(column.type) or pa.types.is_integer(column.type):
            present = normalize(column.unique().cast(pa.string()))
            values = values.filter(pc.invert(pc.is_in(normalize(values), present)))
    return values
