"""Columns that a job computes from each photo's pixels.

They are computed columns without inputs, so a read never recomputes them, and never runs code. Like a vector,
a row is deleted before its photo is edited or removed.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from placelens.store.computed import ComputedColumns, get_computed_table
from placelens.store.database import Store
from placelens.store.names import to_slug
from placelens.store.table import Table
from placelens.store.vectors import build_failure_keys
from placelens.utils.errors import PlacelensError

QUALITY_FUNCTION_NAME = "measure_quality"
_VERB = "apply_function"


@dataclass(frozen=True)
class PhotoColumns:
    """A group of per-photo columns of `table`, which need not exist yet."""

    store: Store
    table: str
    name: str  # KIND:NAME, which is also the job's name in the table of failures
    settings: dict[str, Any]  # JSON. Values with an equal "fingerprint" are interchangeable

    @cached_property
    def rows(self) -> Table:
        """Has `id`, the columns and `revision_column`, for each processed photo."""
        return get_computed_table(self.store.uri, self.table, self.name)

    @property
    def revision_column(self) -> str:
        return f"_{to_slug(self.name)}_revision"

    @property
    def value_schema(self) -> pa.Schema:
        """The stored columns that users see."""
        return pa.schema(list(self.rows.schema)[1:-1])

    def is_stored(self) -> bool:
        """Returns whether the store has this group, with the fingerprint of `settings`."""
        stored = find_photo_columns(self.store, self.table, self.name)
        return stored is not None and stored.settings["fingerprint"] == self.settings["fingerprint"]

    def check_definition(self) -> None:
        if not self.is_stored():
            raise PlacelensError(
                f"Another job has replaced or dropped the columns of {self.name!r}, so this one has stopped."
            )

    def reset_columns(self, value_schema: pa.Schema) -> None:
        """Creates the group with no rows, in place of any that has its name."""
        schema = pa.schema([("id", pa.string()), *value_schema, (self.revision_column, pa.string())])
        definition = {"verb": _VERB, "settings": self.settings}
        self.store.save_computed_columns(
            self.table, self.name, schema.empty_table(), definition=definition, inputs={}
        )
        self.delete_failures()

    def delete_failures(self) -> None:
        failures = self.store.failures.read(["key", "table", "encoder"])
        failures = failures.filter((pc.field("table") == self.table) & (pc.field("encoder") == self.name))
        self.store.failures.delete_rows(failures["key"].combine_chunks())

    def delete_photo_results(self, ids: pa.Array) -> None:
        """Deletes the values and failures of the photos `ids`."""
        self.rows.delete_rows(ids)
        self.store.failures.delete_rows(build_failure_keys(self.table, self.name, ids))


def get_function_group_name(name: str) -> str:
    return f"function:{name}"


def get_segment_group_name(name: str) -> str:
    return f"segment:{name}"


def list_photo_columns(store: Store, table: str) -> list[PhotoColumns]:
    def open_group(computed: ComputedColumns) -> PhotoColumns:
        return PhotoColumns(store, table, computed.name, computed.definition["settings"])

    return [
        open_group(group) for group in store.list_computed_columns(table) if group.definition["verb"] == _VERB
    ]


def find_photo_columns(store: Store, table: str, name: str) -> PhotoColumns | None:
    return next((columns for columns in list_photo_columns(store, table) if columns.name == name), None)
