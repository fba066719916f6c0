"""Tables that an operation writes whole, and may replace as long as the user has not modified them."""

from collections.abc import Callable

import pyarrow as pa

from placelens.store.database import Store
from placelens.store.names import check_table_name
from placelens.store.schemas import ID_FIELD
from placelens.store.table import Table
from placelens.utils.errors import PlacelensError


def build_generated_schema(rows: pa.Table, kind: str) -> pa.Schema:
    """Returns the schema for `rows`. Its metadata lists the columns under `kind`, to detect added ones."""
    return pa.schema([ID_FIELD, *list(rows.schema)[1:]], {kind: ",".join(rows.column_names)})


def check_replaceable(
    store: Store, name: str, kind: str, has_unmodified_rows: Callable[[Table], bool]
) -> None:
    """Raises unless the table `name` is absent, empty, or an unmodified generated table of `kind`."""
    if check_table_name(name) not in store.list_table_names():
        return
    table = store.table(name)
    if not table.count_rows():
        return
    generated_columns = (table.schema.metadata or {}).get(kind.encode())
    if generated_columns != ",".join(table.schema.names).encode() or not has_unmodified_rows(table):
        raise PlacelensError(f"Table {name!r} holds rows, columns or labels of yours. Choose another --name.")
