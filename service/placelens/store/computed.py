"""Computed columns: stored in a separate Lance table, with the definition that recomputes them."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import lance
import pyarrow as pa

from placelens.store import retention
from placelens.store.names import to_slug
from placelens.store.schemas import BASE_SCHEMA, ID_FIELD
from placelens.store.table import Table
from placelens.utils.arrays import exclude_values

_METADATA_KEY = "placelens"
# Recorded as the version of every input while the values are incomplete. No table has it.
INVALID_VERSION = -1
# The name of the group that is a whole table, rows included. Its Lance table is the table's own.
WHOLE_TABLE_GROUP = "_table"


@dataclass(frozen=True)
class ComputedColumns:
    """A group of columns of `table`, stored by id in the Lance table `rows`. A missing row reads as null."""

    table: str
    name: str
    rows: Table
    columns: list[str]
    # definition["verb"] names the operation that recomputes it, which owns the other keys.
    definition: dict[str, Any]
    # The version of each Lance table that the columns were computed from.
    inputs: dict[str, int]


def get_computed_table(root: str, table: str, name: str) -> Table:
    """Returns the Lance table that holds the computed column group `name` of `table`."""
    lance_name = table if name == WHOLE_TABLE_GROUP else f"columns.{table}.{to_slug(name)}"
    return Table(root, lance_name, BASE_SCHEMA)


def load_computed_columns(rows: Table, table: str, name: str) -> ComputedColumns:
    """Reads the column names, definition and input versions of the group `name` from its table `rows`."""
    schema = rows.schema
    metadata = _parse_metadata(schema)
    return ComputedColumns(
        table, name, rows, columns=schema.names[1:], definition=metadata["recipe"], inputs=metadata["inputs"]
    )


def _parse_metadata(schema: pa.Schema) -> Any:
    return json.loads(schema.metadata[_METADATA_KEY.encode()])


def _format_metadata(definition: dict[str, Any], inputs: dict[str, int]) -> dict[str, Any]:
    return {_METADATA_KEY: json.dumps({"recipe": definition, "inputs": inputs})}


def write_computed_columns(
    computed_table: Table,
    iterate_batches: Callable[[], Iterator[pa.Table]],
    definition: dict[str, Any],
    inputs: dict[str, int],
    *,
    build_indexes: bool = True,
) -> None:
    """Replaces the content of `computed_table` with the tables that `iterate_batches` yields.

    `definition` and `inputs` are stored in the schema, so that they change in one commit with the values.
    """
    fields = [ID_FIELD, *(field for field in next(iterate_batches()).schema if field.name != "id")]
    schema = pa.schema(fields, _format_metadata(definition, inputs))

    def open_reader() -> pa.RecordBatchReader:
        conformed = (rows.select(schema.names).cast(schema) for rows in iterate_batches())
        return pa.RecordBatchReader.from_batches(
            schema, (batch for rows in conformed for batch in rows.to_batches())
        )

    # Each version is a full copy. Readers of computed columns retry, so only the one being replaced is kept.
    if (dataset := computed_table.open_dataset()) is not None:
        with suppress(OSError):  # another process may be deleting the same files
            versions = [version for version in computed_table.list_versions() if version < dataset.version]
            if versions:
                retention.delete_versions(dataset, versions)
    computed_table.replace_rows(open_reader, build_indexes=build_indexes)


def clear_computed_columns(computed: ComputedColumns) -> None:
    """Deletes all values of `computed`. The next read recomputes every row."""
    inputs = dict.fromkeys(computed.inputs, INVALID_VERSION)
    no_rows = computed.rows.schema.empty_table()
    write_computed_columns(computed.rows, lambda: iter([no_rows]), computed.definition, inputs)


def replace_computed_rows(
    computed: ComputedColumns, ids: pa.Array, rows: pa.Table | None, inputs: dict[str, int]
) -> bool:
    """Replaces the values of `ids` with `rows`, and records `inputs`. An id without a row becomes null.

    Returns False if the columns of `rows` differ from the stored ones, or another process is writing them.
    """
    dataset = computed.rows.create_dataset()
    if _parse_metadata(dataset.schema) != {"recipe": computed.definition, "inputs": computed.inputs}:
        return False
    if rows is not None and len(rows):
        if (rows.schema.names, rows.schema.types) != (dataset.schema.names, dataset.schema.types):
            return False
        rows = rows.cast(dataset.schema)
    try:
        if len(ids):
            # Lance cannot commit rows and metadata together. After a kill, all rows are recomputed.
            invalid_inputs = dict.fromkeys(inputs, INVALID_VERSION)
            dataset.update_schema_metadata(_format_metadata(computed.definition, invalid_inputs))
            _replace_rows(dataset, ids, dataset.schema.empty_table() if rows is None else rows)
        dataset.update_schema_metadata(_format_metadata(computed.definition, inputs))
    except OSError:  # each commit conflicts with another process's update of the metadata or overwrite
        return False
    computed.rows.compact_fragments()
    return True


def _replace_rows(dataset: lance.LanceDataset, ids: pa.Array, rows: pa.Table) -> None:
    """Commits on the version that `dataset` holds, without retrying on a later one."""
    if len(rows):
        upsert = dataset.merge_insert("id").when_matched_update_all().when_not_matched_insert_all()
        upsert.conflict_retries(0).execute(rows)
    if len(deleted_ids := exclude_values(ids, rows["id"]) if len(rows) else ids):
        delete = dataset.merge_insert("id").when_matched_delete()
        delete.conflict_retries(0).execute(pa.table([deleted_ids], schema=pa.schema([ID_FIELD])))
